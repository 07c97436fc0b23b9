//! Moves a cheap map into the one later loop that reads it, though that reads each element a few times.

use rustc_hash::FxHashMap;

use super::inline::inline;
use crate::ir::{Def, Node, Op, Program, Value, Values};
use crate::opt::Apart;

/// The most operations that a stencil repeats for one cell, in place of storing an array and reading it back.
const STENCIL_COST: usize = 64;

pub fn inline_into_stencils(program: &mut Program, apart: Apart) -> bool {
    let (values, uses, mut chosen) = (&program.values, program.body.use_counts(), FxHashMap::default());
    let mut blocks = vec![&program.body];
    while let Some(block) = blocks.pop() {
        let mut costs = FxHashMap::default();
        for node in &block.nodes {
            blocks.extend(node.blocks());
            let Some(parallel) = node.as_loop() else { continue };
            let mut reads = FxHashMap::<Value, usize>::default();
            node.walk(&mut |node| {
                if let Op::Read { array, .. } = node.op {
                    *reads.entry(array).or_default() += 1;
                }
            });
            let is_cheap =
                |array: &Value, reads: usize| costs.get(array).is_some_and(|cost| cost * reads <= STENCIL_COST);
            let own = reads.into_iter().filter(|(array, reads)| uses[array] == *reads && is_cheap(array, *reads));
            chosen.extend(own.map(|(array, _)| (array, 1)));
            if let [sink] = &parallel.sinks[..]
                && values.cells(&sink.shape).is_none()
            {
                costs.extend(cell_cost(node, sink.shape.len(), values).map(|cost| (sink.results[0], cost)));
            }
        }
    }
    !chosen.is_empty() && inline(program, chosen, true, apart)
}

/// The work for one cell of a map of so many axes, if that is plain arithmetic with no gather.
fn cell_cost(node: &Node, axes: usize, values: &Values) -> Option<usize> {
    let nodes = &node.as_loop()?.body.nodes;
    if axes > 1 {
        return cell_cost(nodes.last()?, axes - 1, values);
    }
    let is_gathered = |&index: &Value| values[values.unwidened(index)].def == Def::Other;
    let own = |node: &Node| match &node.op {
        Op::Scalar(expr) if !expr.is_function() => Some(expr.cost()),
        Op::Read { indices, .. } => (!indices.iter().any(is_gathered)).then_some(2),
        Op::Emit { .. } | Op::Check { .. } => Some(0),
        _ => None,
    };
    nodes.iter().map(own).sum()
}
