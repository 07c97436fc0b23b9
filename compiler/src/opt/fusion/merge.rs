//! Chooses the loops of a block to join: siblings over one extent, a consumer with its producer, and a consumer with
//! its filter. Branches on one condition are joined too, so that the loops in them can meet.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::join::{can_join, join, reads_only_rows};
use crate::ir::{Block, Def, Loop, Node, Op, Operator, Program, SinkId, Value, Values};
use crate::opt::{Apart, simplify};

/// How many nodes back a partner may be, which keeps the pass linear.
const REACH: usize = 256;

/// Joining stops at this many nodes, or sinks, for the same reason.
const MOST_NODES: usize = 4096;
const MOST_SINKS: usize = 96;

/// An inner loop this long takes the lanes itself.
const LONG_ROW: i128 = 2048;

pub fn merge_loops(program: &mut Program, apart: Apart, on_cpu: bool) -> bool {
    let mut merger = Merger {
        values: &mut program.values,
        apart,
        on_cpu,
        reductions: FxHashSet::default(),
        commuting: FxHashSet::default(),
        changed: false,
    };
    merger.block(&mut program.body);
    let changed = merger.changed;
    if changed {
        simplify(program);
    }
    changed
}

struct Merger<'a> {
    values: &'a mut Values,
    apart: Apart<'a>,
    on_cpu: bool,
    reductions: FxHashSet<SinkId>,
    /// Those whose emits may change places.
    commuting: FxHashSet<SinkId>,
    changed: bool,
}

struct Entry {
    node: Node,
    /// The owners of its free values.
    uses: FxHashSet<Value>,
    outer_sinks: Vec<SinkId>,
    overwrites: Vec<Value>,
    prints: bool,
    is_full: bool,
}

impl Merger<'_> {
    fn block(&mut self, block: &mut Block) {
        for node in &mut block.nodes {
            let sinks = node.as_loop().into_iter().flat_map(|parallel| &parallel.sinks);
            self.commuting.extend(
                sinks.clone().filter(|sink| matches!(sink.operator(), Some(Operator::Binary(_)))).map(|sink| sink.id),
            );
            self.reductions.extend(sinks.filter(|sink| sink.operator().is_some()).map(|sink| sink.id));
            node.blocks_mut().into_iter().for_each(|inner| self.block(inner));
        }
        if block.nodes.iter().all(|node| node.blocks().is_empty()) {
            return;
        }
        let nodes = self.lift_filter_consumers(std::mem::take(&mut block.nodes));
        let mut pending: VecDeque<_> = nodes.into_iter().map(|node| self.entry(node)).collect();
        let mut done: Vec<Entry> = Vec::new();
        while let Some(entry) = pending.pop_front() {
            let Some((at, follows)) = self.partner(&done, &entry) else {
                done.push(entry);
                continue;
            };
            let between = done.split_off(at + 1);
            let (after, before): (Vec<_>, Vec<_>) = between.into_iter().zip(follows).partition(|pair| pair.1);
            let first = done.remove(at);
            done.extend(before.into_iter().map(|pair| pair.0));
            after.into_iter().rev().for_each(|pair| pending.push_front(pair.0));
            let joined = join(self.values, first.node, entry.node);
            pending.push_front(self.entry(joined));
            self.changed = true;
        }
        block.nodes = done.into_iter().map(|entry| entry.node).collect();
    }

    fn entry(&self, node: Node) -> Entry {
        let uses = node.free_values(self.values).into_iter().map(|value| self.values.owner(value)).collect();
        let mut overwrites = Vec::new();
        node.walk(&mut |node| overwrites.extend(node.overwrites()));
        let is_full =
            node.size() > MOST_NODES || node.as_loop().is_some_and(|parallel| parallel.sinks.len() > MOST_SINKS);
        Entry { uses, outer_sinks: node.outer_sinks(), overwrites, prints: node.prints(), is_full, node }
    }

    /// Moves a filter's consumers out of `if len(kept) > 0`: over no rows they do nothing, and outside they can fuse.
    fn lift_filter_consumers(&mut self, nodes: Vec<Node>) -> Vec<Node> {
        let mut lifted: Vec<Node> = Vec::new();
        for mut node in nodes {
            if let Op::If { then, otherwise, .. } = &mut node.op {
                let arrays_of = |side: &Block| {
                    let mut arrays = FxHashSet::default();
                    side.uses(&mut |value| arrays.extend(self.values.is_array(value).then_some(value)));
                    arrays
                };
                let others = [arrays_of(otherwise), arrays_of(then)];
                for (side, read_by_other) in [then, otherwise].into_iter().zip(others) {
                    let mut inside = FxHashSet::default();
                    let mut guarded = false;
                    for inner in std::mem::take(&mut side.nodes) {
                        let is_filter = |first: &Node| match (first.as_loop(), inner.as_loop()) {
                            (Some(a), Some(b)) => a.extent != b.extent && reads_only_rows(first, &inner),
                            _ => false,
                        };
                        let is_total = |node: &Node| {
                            node.as_loop()
                                .is_some_and(|consumer| consumer.sinks.iter().all(|sink| sink.operator().is_some()))
                                && !node.any(&mut |node| {
                                    !matches!(node.op, Op::Loop(_) | Op::Scalar(_) | Op::Emit { .. } | Op::Read { .. })
                                })
                                && node.outer_sinks().is_empty()
                        };
                        let free = || inner.free_values(self.values).into_iter();
                        let filter = lifted.iter().rev().take(REACH).find(|first| is_filter(first));
                        let can_lift = !guarded
                            && filter.is_some_and(|filter| {
                                is_total(&inner)
                                    // Where both sides read the rows, they are alternatives, and only one should run.
                                    && filter.outputs().all(|own| !read_by_other.contains(&own))
                                    && free().all(|value| !inside.contains(&self.values.owner(value)))
                                    && free().all(|value| {
                                        !self.values.is_array(value) || filter.outputs().any(|own| own == value)
                                    })
                            });
                        if can_lift {
                            lifted.push(inner);
                            self.changed = true;
                        } else {
                            guarded |= matches!(inner.op, Op::Check { .. });
                            inside.extend(inner.outputs());
                            side.nodes.push(inner);
                        }
                    }
                }
            }
            lifted.push(node);
        }
        lifted
    }

    /// The nearest loop that `second` can join, and which of the nodes between must stay after that loop.
    fn partner(&mut self, done: &[Entry], second: &Entry) -> Option<(usize, Vec<bool>)> {
        if second.prints || !matches!(second.node.op, Op::Loop(_) | Op::If { .. }) {
            return None;
        }
        let candidates = done.iter().enumerate().rev().take(REACH).take_while(|(_, entry)| !entry.prints);
        // What `second` needs by way of the nodes passed so far. It cannot join what makes any of that.
        let mut upstream = FxHashSet::<Value>::default();
        for (at, first) in candidates {
            let is_upstream = first.node.outputs().any(|output| upstream.contains(&output));
            if is_upstream || first.node.outputs().any(|output| second.uses.contains(&output)) {
                upstream.extend(&first.uses);
            }
            let may_join = match (&first.node.op, &second.node.op) {
                _ if is_upstream || first.is_full => false,
                (Op::Loop(a), Op::Loop(b)) => {
                    (a.extent == b.extent || first.node.outputs().any(|output| output == b.extent))
                        && self.pays(first, second)
                }
                (Op::If { condition: a, .. }, Op::If { condition: b, .. }) => {
                    a == b && first.node.outputs().all(|output| self.values.own_sizes(output).next().is_none())
                }
                _ => false,
            };
            if may_join
                && let Some(follows) = self.reorder(first, &done[at + 1..], second)
                && can_join(self.values, &first.node, &second.node)
            {
                return Some((at, follows));
            }
        }
        None
    }

    fn reorder(&self, first: &Entry, between: &[Entry], second: &Entry) -> Option<Vec<bool>> {
        let mut made: FxHashSet<_> = first.node.outputs().collect();
        let mut made_between = FxHashSet::default();
        let mut read = first.uses.clone();
        let mut sinks = first.outer_sinks.clone();
        let conflicts = |entry: &Entry, read: &FxHashSet<Value>, sinks: &[SinkId]| {
            entry.overwrites.iter().any(|array| read.contains(array))
                || entry.outer_sinks.iter().any(|sink| sinks.contains(sink) && !self.commuting.contains(sink))
        };
        let mut follows = Vec::new();
        for entry in between {
            let must_follow = !entry.uses.is_disjoint(&made) || conflicts(entry, &read, &sinks);
            if must_follow {
                // The check may guard anything after it.
                if matches!(entry.node.op, Op::Check { .. }) {
                    return None;
                }
                made.extend(entry.node.outputs());
                made_between.extend(entry.node.outputs());
                read.extend(&entry.uses);
                sinks.extend(&entry.outer_sinks);
            }
            follows.push(must_follow);
        }
        (second.uses.is_disjoint(&made_between) && !conflicts(second, &read, &sinks)).then_some(follows)
    }

    fn pays(&self, first: &Entry, second: &Entry) -> bool {
        let shares = |value: &Value| self.values.is_array(*value) && first.uses.contains(value);
        let is_related = first.node.outputs().any(|output| second.uses.contains(&output))
            || second.uses.iter().any(shares)
            || first.outer_sinks.iter().any(|sink| self.commuting.contains(sink) && second.outer_sinks.contains(sink));
        // Accumulating into an outer loop's cells may need a mapping of its own, which would hold the rest back.
        let accumulates = |entry: &Entry| entry.outer_sinks.iter().any(|sink| self.reductions.contains(sink));
        // So may a bucket's row, where a plain total could stay in the lanes of the outer loop.
        let is_keyed = |entry: &Entry| {
            entry.node.any(&mut |node| {
                matches!(&node.op, Op::Emit { sink, indices, .. } if entry.outer_sinks.contains(sink) && self.reductions.contains(sink)
                    && indices.iter().any(|&index| !matches!(self.values[index].def, Def::Index { .. })))
            })
        };
        // A GPU cannot keep an order while its threads share cells.
        let sinks =
            || [first, second].into_iter().filter_map(|entry| entry.node.as_loop()).flat_map(|each| &each.sinks);
        let clashes = || {
            sinks().any(|sink| !sink.is_commutative())
                && sinks().any(|sink| sink.operator().is_some() && !sink.shape.is_empty())
        };
        // A long row needs no mapping of its own to accumulate, and would otherwise be stored.
        let is_long = |row: &Loop| self.values.firm_estimate(row.extent).is_some_and(|length| length >= LONG_ROW);
        let spares_long_row = self.on_cpu
            && second.node.as_loop().is_some_and(is_long)
            && first.node.outputs().any(|output| self.values.is_array(output) && second.uses.contains(&output));
        is_related
            && !clashes()
            && (accumulates(first) == accumulates(second) || spares_long_row)
            && (!self.on_cpu || is_keyed(first) == is_keyed(second))
            && (self.apart)(&first.node, self.values) == (self.apart)(&second.node, self.values)
    }
}
