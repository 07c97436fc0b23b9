//! Cuts a loop's body in two, so that a tile of iterations can run each half under a mapping of its own.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Spreads;
use crate::ir::{Block, Node, Op, Value, Values};

/// For each node of the body, whether it runs in the late stage. Each outer sink is fed by one stage only.
#[derive(Clone, Default)]
pub struct Stages(Vec<bool>);

pub struct Keyed<'a> {
    /// What runs before the filter.
    pub operands: Vec<&'a Node>,
    pub filter: Option<Value>,
    /// What runs under it once for a tile, and then what runs for each bucket.
    pub once: Vec<&'a Node>,
    pub each: Vec<&'a Node>,
}

impl Stages {
    /// Makes late the nodes that `must_wait`, and all that have to follow them.
    pub fn split(body: &Block, values: &Values, must_wait: impl FnMut(&Node) -> bool) -> Self {
        let mut stages = Self(body.nodes.iter().map(must_wait).collect());
        let local: FxHashSet<_> = body.nodes.iter().flat_map(Node::outputs).collect();
        if stages.has_late() {
            while stages.delay_followers(body, values, &local) {}
            stages.delay_cheap_operands(body, &local);
        }
        stages
    }

    pub fn has_late(&self) -> bool {
        self.0.contains(&true)
    }

    pub fn early<'a>(&self, body: &'a Block) -> impl Iterator<Item = &'a Node> {
        body.nodes.iter().zip(&self.0).filter(|pair| !pair.1).map(|pair| pair.0)
    }

    pub fn late<'a>(&self, body: &'a Block) -> impl Iterator<Item = &'a Node> {
        body.nodes.iter().zip(&self.0).filter(|pair| *pair.1).map(|pair| pair.0)
    }

    /// The condition and the body of the late stage, if all that it does is one `if` on something known early.
    pub fn sole_branch<'a>(&self, body: &'a Block) -> Option<(Value, &'a Block)> {
        let branch =
            self.late(body).filter(|node| !matches!(node.op, Op::Scalar(_) | Op::Read { .. })).exactly_one().ok()?;
        let Op::If { condition, then, otherwise } = &branch.op else { return None };
        let is_early = self.early(body).any(|node| node.results.contains(condition));
        (is_early && otherwise.nodes.is_empty() && branch.results.is_empty()).then_some((*condition, then))
    }

    /// The late stage, for lanes that fill one bucket at a time. A filter around it becomes a part of their masks.
    pub fn keyed<'a>(&self, body: &'a Block) -> Keyed<'a> {
        let branch = self.sole_branch(body);
        let operands = self.late(body).filter(|node| branch.is_some() && node.blocks().is_empty()).collect();
        let nodes = branch.map_or(self.late(body).collect_vec(), |(_, then)| then.nodes.iter().collect());
        let mut repeated = FxHashSet::default();
        let (each, once) = nodes.into_iter().partition(|node| {
            let mut repeats = !matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Check { .. });
            node.operands(&mut |operand| repeats |= repeated.contains(operand));
            repeated.extend(node.outputs().filter(|_| repeats));
            repeats
        });
        Keyed { operands, filter: branch.map(|branch| branch.0), once, each }
    }

    /// What the early stage makes and the late one uses.
    pub fn handed_over(&self, body: &Block, values: &Values) -> Vec<Value> {
        let made: FxHashSet<_> = self.early(body).flat_map(Node::outputs).collect();
        let mut used = Vec::new();
        self.late(body).for_each(|node| node.uses(&mut |value| used.push(value)));
        let sizes = used.iter().flat_map(|&value| &values[value].shape);
        sizes.chain(&used).copied().filter(|&value| made.contains(&values.owner(value))).unique().collect()
    }

    /// The early reads of neighbouring cells, and their widenings, whose results the late stage uses. Doing them again
    /// costs less than taking them out of the lanes.
    pub fn redone<'a>(&self, body: &'a Block, values: &Values, spreads: &Spreads) -> Vec<&'a Node> {
        let maker = |value: Value| self.early(body).find(|node| node.results == [value]);
        let steps = |value: Value| {
            let read = maker(values.unwidened(value))?;
            let Op::Read { array, indices } = &read.op else { return None };
            (spreads.are_uniform(&[*array]) && spreads.are_adjacent(indices)).then_some([read, maker(value)?])
        };
        self.handed_over(body, values)
            .into_iter()
            .filter_map(steps)
            .flatten()
            .unique_by(|node| node.results[0])
            .collect()
    }

    fn delay_followers(&mut self, body: &Block, values: &Values, local: &FxHashSet<Value>) -> bool {
        let sinks: FxHashSet<_> = self.late(body).flat_map(Node::outer_sinks).collect();
        // A local array that the late stage uses must not be overwritten early.
        let (mut pinned, mut is_guarded, mut changed) = (FxHashSet::default(), false, false);
        for (node, late) in body.nodes.iter().zip(&mut self.0) {
            if !*late {
                *late = is_guarded && !matches!(node.op, Op::Scalar(_));
                *late |= node.outer_sinks().iter().any(|sink| sinks.contains(sink));
                node.uses(&mut |value| *late |= pinned.contains(&values.owner(value)));
                changed |= *late;
            }
            if *late {
                pinned.extend(node.outputs());
                node.uses(&mut |value| {
                    pinned.extend((values.is_array(value) && local.contains(&value)).then_some(value))
                });
                is_guarded |= node.any(&mut |node| matches!(node.op, Op::Check { .. } | Op::Print { .. }));
            }
        }
        changed
    }

    /// Handing a value over costs more than one cheap operation.
    fn delay_cheap_operands(&mut self, body: &Block, local: &FxHashSet<Value>) {
        let mut used_early = FxHashSet::default();
        for (node, late) in body.nodes.iter().zip(&mut self.0).rev() {
            let is_cheap = match &node.op {
                Op::Scalar(crate::ir::Expr::Cast(..)) => true,
                Op::Read { array, .. } => !local.contains(array),
                _ => false,
            };
            *late |= is_cheap && !used_early.contains(&node.results[0]);
            if !*late {
                node.uses(&mut |value| _ = used_early.insert(value));
            }
        }
    }
}
