//! Makes a map of a loop that writes over every cell of an array, as `for i in 0..n { out[i] = f(i) }` does.
//!
//! What filled the array is then dead, and the map can fuse with its readers.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{Block, Loop, Node, Op, Program, Sink, SinkKind, Value};
use crate::opt::simplify;

pub fn drop_covered_bases(program: &mut Program) {
    if in_block(&mut program.body, false) {
        simplify(program);
    }
}

/// Within a kernel, an array from outside the block is written in place, where a new one would have to be copied back.
fn in_block(block: &mut Block, in_kernel: bool) -> bool {
    let (mut changed, mut made) = (false, FxHashSet::<Value>::default());
    for node in &mut block.nodes {
        if let Op::Loop(parallel) = &mut node.op {
            let is_needless = |sink: &Sink| {
                sink.base().is_some_and(|base| (!in_kernel || made.contains(&base)) && !reads(parallel, base))
                    && covers(parallel, sink, &mut Vec::new())
            };
            for at in parallel.sinks.iter().positions(is_needless).collect_vec() {
                parallel.sinks[at].kind = SinkKind::Write { base: None };
                changed = true;
            }
        }
        made.extend(node.outputs());
        let is_inside = in_kernel || node.as_loop().is_some();
        node.blocks_mut().into_iter().for_each(|inner| changed |= in_block(inner, is_inside));
    }
    changed
}

fn reads(parallel: &Loop, array: Value) -> bool {
    let mut is_read = false;
    parallel.body.uses(&mut |value| is_read |= value == array);
    is_read
}

/// Whether a nest of loops, one for each axis of the sink, emits in every iteration. `outer` has the index and the
/// extent of those entered so far.
fn covers(level: &Loop, sink: &Sink, outer: &mut Vec<(Value, Value)>) -> bool {
    outer.push((level.index, level.extent));
    let feeds = |node: &&Node| node.any(&mut |node| node.emits_to(sink.id));
    match level.body.nodes.iter().filter(feeds).exactly_one().map(|node| &node.op) {
        Ok(Op::Loop(inner)) => covers(inner, sink, outer),
        Ok(Op::Emit { indices, .. }) => {
            let axes = indices.iter().copied().zip(sink.shape.iter().copied());
            axes.sorted().eq(outer.iter().copied().sorted())
        }
        _ => false,
    }
}
