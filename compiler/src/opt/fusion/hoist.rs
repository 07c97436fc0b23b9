//! Moves inner loops that do not depend on an outer loop out of it. The builder does so for scalar expressions.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::FxHashSet;

use crate::ir::{BinaryOp, Block, Builder, Def, Loop, Node, Op, Pass, Plain, Program, Rewriter, Value, Values};
use crate::opt::apply;
use crate::opt::path::Path;

const DIVISION_COST: usize = 8;

/// An inner loop this long costs more than a pass to see whether any row needs it.
const LONG_LOOP: i128 = 64;

/// Which loops to move. What they need goes with them.
#[derive(Clone, Copy, PartialEq)]
pub enum Worth {
    /// Reductions and costly maps, which fusion must not tie to work that varies.
    Costly,
    Any,
}

pub fn hoist_invariants(program: &mut Program, worth: Worth) -> bool {
    let mut pass = Hoister { worth, conditions: FxHashSet::default(), changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Hoister {
    worth: Worth,
    /// Those of the branches so far.
    conditions: FxHashSet<Value>,
    changed: bool,
}

impl Pass for Hoister {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let (count, body) = match &node.op {
            Op::Loop(parallel) => (parallel.extent, &parallel.body),
            Op::Repeat(repeat) => (repeat.count, &repeat.body),
            Op::If { condition, .. } => {
                self.conditions.insert(rewriter.get(*condition));
                return rewriter.copy(self, node);
            }
            _ => return rewriter.copy(self, node),
        };
        let positions = invariants(node.parameters().into_iter().collect(), body, &rewriter.build);
        let positions = self.worthwhile(node, body, positions, &rewriter.build.values);
        if positions.is_empty() {
            let rest = node.as_loop().and_then(|parallel| self.hoist_from_branch(rewriter, node, parallel));
            return rewriter.copy(self, rest.as_ref().unwrap_or(node));
        }
        let zero = rewriter.build.integer(0);
        let runs = rewriter.build.binary(BinaryOp::Lt, zero, rewriter.get(count));
        if rewriter.build.known(runs) == Some(false) {
            return rewriter.copy(self, node);
        }
        self.changed = true;
        let hoisted = positions.iter().map(|&at| &body.nodes[at]).collect_vec();
        // What an earlier round moved behind this guard may be the check that these nodes rely on.
        if self.conditions.contains(&runs)
            && hoisted.iter().any(|node| pairs_unlike_sizes(node, &rewriter.build.values))
            || hoisted.iter().any(|node| may_misbehave(node, &rewriter.build.values))
        {
            hoist_guarded(rewriter, &hoisted, runs);
        } else {
            rewriter.splice_nodes(&mut Plain, hoisted);
        }
        let mut rest = node.clone();
        let nodes = &mut rest.blocks_mut().swap_remove(0).nodes;
        positions.iter().rev().for_each(|&at| drop(nodes.remove(at)));
        rewriter.copy(self, &rest);
    }
}

impl Hoister {
    /// Moves long work out of a branch, to run once if any row takes that branch. Gives what is left of the loop.
    fn hoist_from_branch(&mut self, rewriter: &mut Rewriter, node: &Node, parallel: &Loop) -> Option<Node> {
        let (build, mut positions) = (&rewriter.build, Vec::new());
        let is_long = |node: &Node| {
            node.as_loop().is_some_and(|inner| build.values.estimate(inner.extent).is_none_or(|rows| rows >= LONG_LOOP))
        };
        let path = Path::find(node, parallel, &build.values, &mut |branch, varying| {
            if !branch.any(&mut { is_long }) {
                return false;
            }
            positions = self.worthwhile(node, branch, invariants(varying.clone(), branch, build), &build.values);
            positions.iter().any(|&at| branch.nodes[at].any(&mut { is_long }))
        })?;
        self.changed = true;
        let (is_taken, mut rest) = (path.is_ever_taken(rewriter, parallel), node.clone());
        let nodes = &mut path.branch_in(&mut rest).nodes;
        hoist_guarded(rewriter, &positions.iter().map(|&at| &nodes[at]).collect_vec(), is_taken);
        positions.iter().rev().for_each(|&at| drop(nodes.remove(at)));
        Some(rest)
    }

    /// Those of the invariant nodes that are worth moving, or that come before one and are needed or plain.
    fn worthwhile(&self, parent: &Node, body: &Block, mut positions: Vec<usize>, values: &Values) -> Vec<usize> {
        let is_loop = |node: &Node| node.is_bulk() || matches!(node.op, Op::Repeat(_));
        let (mut needed, mut found) = (FxHashSet::default(), false);
        positions.reverse();
        positions.retain(|&at| {
            let node = &body.nodes[at];
            let is_kept = if node.any(&mut { is_loop }) {
                self.worth == Worth::Any
                    || is_costly(node, parent.as_loop().is_none(), values)
                    || node.outputs().any(|own| needed.contains(&own))
            } else {
                found
            };
            if is_kept {
                found = true;
                node.uses(&mut |value| _ = needed.insert(values.owner(value)));
            }
            is_kept
        });
        positions.reverse();
        positions
    }
}

/// Out of a sequential loop, a map is as large as the data, so it must save more than a division or a short sum.
fn is_costly(node: &Node, in_sequence: bool, values: &Values) -> bool {
    let is_short = |inner: &Node| {
        inner.as_loop().is_some_and(|row| {
            values.constant(row.extent).is_some() && !row.body.any(&mut |node| node.as_loop().is_some())
        })
    };
    let rows =
        node.as_loop().into_iter().flat_map(|map| &map.body.nodes).filter(|inner| in_sequence && is_short(inner));
    let rows = rows.collect_vec();
    node.any(&mut |node| match &node.op {
        Op::Scalar(expr) => expr.is_function() || (!in_sequence && expr.cost() >= DIVISION_COST),
        Op::Loop(_) if rows.iter().any(|&row| std::ptr::eq(row, node)) => false,
        Op::Loop(parallel) => parallel.sinks.iter().any(|sink| sink.operator().is_some()),
        op => matches!(op, Op::Repeat(_) | Op::Extern { .. } | Op::Native { .. }),
    })
}

/// Whether it could fail, or never end, where its loop would not have run. The library reads and writes unchecked at
/// indices that are valid only because some iteration runs.
fn may_misbehave(node: &Node, values: &Values) -> bool {
    let is_inside = |(&index, &size): (&Value, &Value)| {
        matches!(values[index].def, Def::Index { .. })
            || (values[index].range.0 >= 0 && values.proves_at_most(index, 1, size))
    };
    let mut counts = Vec::<Value>::new();
    node.any(&mut |node| match &node.op {
        Op::Read { array, indices } | Op::Update { array, indices, .. } => {
            !indices.iter().zip(&values[*array].shape).all(is_inside)
        }
        Op::Emit { indices, .. } => {
            counts.extend(&node.results);
            let is_plain = |index: &Value| matches!(values[*index].def, Def::Index { .. } | Def::Constant(_));
            !indices.iter().all(|index| is_plain(index) || counts.contains(index))
        }
        op => matches!(op, Op::Check { .. } | Op::Repeat(_) | Op::Extern { .. } | Op::Native { .. }),
    })
}

/// Whether it runs along an axis by the size of another, which a check has found equal.
fn pairs_unlike_sizes(node: &Node, values: &Values) -> bool {
    node.any(&mut |node| match &node.op {
        Op::Read { array, indices } => {
            !indices.iter().zip(&values[*array].shape).all(|(&index, &size)| values.proves_at_most(index, 1, size))
        }
        _ => !node.overwrites().is_empty(),
    })
}

/// The positions of the invariant nodes.
fn invariants(varying: FxHashSet<Value>, body: &Block, build: &Builder) -> Vec<usize> {
    // Hoisting an array that each round overwrites would only trade making it for copying it.
    let mut overwritten: FxHashSet<_> =
        body.results.iter().copied().filter(|&result| build.values.is_array(result)).collect();
    let candidates = independent(varying.clone(), &overwritten, body, build);
    if candidates.is_empty() {
        return candidates;
    }
    for (at, node) in body.nodes.iter().enumerate().rev() {
        if candidates.binary_search(&at).is_err() || node.outputs().any(|output| overwritten.contains(&output)) {
            node.walk(&mut |node| overwritten.extend(node.overwrites()));
        }
    }
    independent(varying, &overwritten, body, build)
}

fn independent(
    mut varying: FxHashSet<Value>,
    overwritten: &FxHashSet<Value>,
    body: &Block,
    build: &Builder,
) -> Vec<usize> {
    let mut positions = Vec::new();
    for (at, node) in body.nodes.iter().enumerate().take_while(|(_, node)| !node.is_observable(&build.interface)) {
        let mut varies = !node.outer_sinks().is_empty() || node.outputs().any(|output| overwritten.contains(&output));
        node.uses(&mut |value| varies |= varying.contains(&build.values.owner(value)));
        if varies {
            varying.extend(node.outputs());
        } else {
            positions.push(at);
        }
    }
    positions
}

/// Builds `nodes` so that they run only where they would have.
fn hoist_guarded(rewriter: &mut Rewriter, nodes: &[&Node], runs: Value) {
    let outputs = nodes.iter().flat_map(|node| node.outputs()).collect_vec();
    let zero = rewriter.build.integer(0);
    let results = rewriter.branch(runs, |rewriter, taken| {
        if taken {
            rewriter.splice_nodes(&mut Plain, nodes.iter().copied());
            return rewriter.get_all(&outputs);
        }
        // Stand-ins keep the sizes that they can, so that the loop's body still knows them.
        let stand_in = |&output: &Value| {
            let values = &rewriter.build.values;
            let kept = |&size: &Value| if outputs.contains(&values.owner(size)) { zero } else { rewriter.get(size) };
            let (shape, element) = (values[output].shape.iter().map(kept).collect_vec(), values[output].element);
            rewriter.build.tabulate(&shape, |build, _| build.constant(Scalar::from_word(element, 0)))
        };
        outputs.iter().map(stand_in).collect()
    });
    rewriter.bind_all(&outputs, &results);
}
