//! Moves inner loops that do not depend on an outer loop out of it. The builder does so for scalar expressions.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::FxHashSet;

use super::apply;
use crate::ir::{BinaryOp, Block, Builder, Node, Op, Pass, Plain, Program, Rewriter, Value};

pub fn hoist_invariants(program: &mut Program) -> bool {
    let mut pass = Hoister { changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Hoister {
    changed: bool,
}

impl Pass for Hoister {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let (count, body) = match &node.op {
            Op::Loop(parallel) => (parallel.extent, &parallel.body),
            Op::Repeat(repeat) => (repeat.count, &repeat.body),
            _ => return rewriter.copy(self, node),
        };
        let positions = invariants(node, body, &rewriter.build);
        if positions.is_empty() {
            return rewriter.copy(self, node);
        }
        self.changed = true;
        let hoisted = positions.iter().map(|&at| &body.nodes[at]).collect_vec();
        let may_misbehave = |node: &Node| matches!(node.op, Op::Check { .. } | Op::Repeat(_) | Op::Extern { .. });
        if hoisted.iter().any(|node| node.any(&mut { may_misbehave })) {
            hoist_guarded(rewriter, &hoisted, rewriter.get(count));
        } else {
            rewriter.splice_nodes(&mut Plain, hoisted);
        }
        let mut rest = node.clone();
        let nodes = &mut rest.blocks_mut().swap_remove(0).nodes;
        positions.iter().rev().for_each(|&at| drop(nodes.remove(at)));
        rewriter.copy(self, &rest);
    }
}

/// The positions of the invariant nodes, up to the last that holds a loop.
fn invariants(node: &Node, body: &Block, build: &Builder) -> Vec<usize> {
    let has_loop = |node: &Node| node.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_)));
    let mut varying: FxHashSet<_> = node.parameters().into_iter().collect();
    // Hoisting an array that each round overwrites would only trade making it for copying it.
    let mut overwritten: FxHashSet<_> =
        body.results.iter().copied().filter(|&result| build.values.is_array(result)).collect();
    body.walk(&mut |node| overwritten.extend(node.overwrites()));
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
    let end = positions.iter().rposition(|&at| has_loop(&body.nodes[at])).map_or(0, |last| last + 1);
    positions.truncate(end);
    positions
}

/// Builds `nodes` so that they run only if their loop would have.
fn hoist_guarded(rewriter: &mut Rewriter, nodes: &[&Node], count: Value) {
    let outputs = nodes.iter().flat_map(|node| node.outputs()).collect_vec();
    let zero = rewriter.build.integer(0);
    let runs = rewriter.build.binary(BinaryOp::Lt, zero, count);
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
