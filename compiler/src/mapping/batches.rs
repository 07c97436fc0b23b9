//! The reads that a GPU thread makes for several iterations at once, before anything that could branch.

use itertools::Itertools;

use crate::ir::{Block, Loop, Node, Op, Value, Values};

/// So many bytes in flight for each thread keep the memory busy.
const BATCH_BYTES: usize = 96;
const LONGEST_BATCH: usize = 8;
const MOST_STAGES: usize = 3;

/// Reads behind a filter join a batch only if it stays so long.
const SHORTEST_FILTERED: usize = 4;

/// Runs so many of a batch's nodes, for the results of some more reads. A guard lies between two stages.
type Stage = (usize, Vec<Value>);

#[derive(Default)]
pub struct Batch<'a> {
    pub size: usize,
    /// The reads, what they need, and the checks and filters that guard them.
    pub nodes: Vec<&'a Node>,
    pub stages: Vec<Stage>,
}

impl<'a> Batch<'a> {
    pub fn of(
        parallel: &'a Loop,
        is_helped: bool,
        values: &Values,
        is_in_memory: &dyn Fn(Value) -> bool,
    ) -> Option<Self> {
        let is_streamed = |node: &Node| match &node.op {
            Op::Read { array, indices } => {
                is_in_memory(*array)
                    && indices[..] == [parallel.index]
                    && values.proves_at_most(parallel.index, 1, values[*array].shape[0])
            }
            _ => false,
        };
        let nodes = early_nodes(&parallel.body, &is_streamed);
        let mut stages = stages_of(&nodes, is_in_memory);
        let unfiltered = nodes.iter().take_while(|node| !matches!(node.op, Op::If { .. })).count();
        let size_of = |stages: &[Stage]| {
            let bytes_of = |(count, reads): &Stage| {
                let all: usize = reads.iter().map(|&read| values[read].element.bytes().max(4)).sum();
                // A filter is taken to keep half.
                if *count > unfiltered { all / 2 } else { all }
            };
            let bytes: usize = stages.iter().map(bytes_of).sum();
            // Most rows are short there, so a long batch is mostly empty, and its registers cost warps.
            let longest = if is_helped && bytes > 4 { LONGEST_BATCH / 2 } else { LONGEST_BATCH };
            let trips = values[parallel.extent].range.1.clamp(1, longest as i128) as usize;
            BATCH_BYTES.checked_div(bytes).and_then(|most| most.min(trips).checked_ilog2()).map_or(1, |log| 1 << log)
        };
        while stages.last().is_some_and(|stage| stage.0 > unfiltered) && size_of(&stages) < SHORTEST_FILTERED {
            stages.pop();
        }
        let size = size_of(&stages);
        (size > 1).then_some(Self { size, nodes, stages })
    }
}

fn stages_of(nodes: &[&Node], is_in_memory: &dyn Fn(Value) -> bool) -> Vec<Stage> {
    let (mut stages, mut is_guarded) = (Vec::<Stage>::new(), true);
    for (at, node) in nodes.iter().enumerate() {
        match node.op {
            Op::Check { .. } | Op::If { .. } => is_guarded = true,
            Op::Read { array, .. } if is_in_memory(array) => {
                let mut reads = stages.pop_if(|_| !is_guarded).map_or(Vec::new(), |stage| stage.1);
                reads.push(node.results[0]);
                stages.push((at + 1, reads));
                is_guarded = false;
            }
            _ => {}
        }
    }
    stages.truncate(MOST_STAGES);
    stages
}

/// The nodes that can run ahead of their iteration. If a filter comes next, so do it and those that it guards.
fn early_nodes<'a>(block: &'a Block, is_streamed: &dyn Fn(&Node) -> bool) -> Vec<&'a Node> {
    let (mut nodes, others): (Vec<_>, Vec<_>) = block.nodes.iter().partition(|node| is_streamed(node));
    let mut others = others.into_iter().filter(|node| !(matches!(node.op, Op::Emit { .. }) && node.results.is_empty()));
    nodes.extend(others.take_while_ref(|node| matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Check { .. })));
    if let Some(filter @ Node { op: Op::If { then, otherwise, .. }, .. }) = others.next()
        && otherwise.nodes.is_empty()
    {
        nodes.push(filter);
        nodes.extend(early_nodes(then, is_streamed));
    }
    nodes
}
