//! Gives a repeated stencil two arrays to alternate between.
//!
//! `g[1:n] = f(g)` must read all of `g` before it writes, so it needs a temporary and a second pass. If every round
//! writes the same cells, the array from two rounds back has the right border, and `f` can write straight over that.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{Block, Node, Op, Program, Repeat, SinkKind, Value, Values};
use crate::opt::simplify;

pub fn alternate_buffers(program: &mut Program) -> bool {
    let changed = in_block(&mut program.body, &mut program.values);
    if changed {
        simplify(program);
    }
    changed
}

/// Only loops that run once are changed, since the second array starts as a copy.
fn in_block(block: &mut Block, values: &mut Values) -> bool {
    let mut changed = false;
    for node in &mut block.nodes {
        match &mut node.op {
            Op::If { then, otherwise, .. } => changed |= in_block(then, values) | in_block(otherwise, values),
            Op::Repeat(repeat) => {
                for at in 0..repeat.state.len() {
                    let Some((writer, sink)) = stencil(repeat, at, values) else { continue };
                    let info = values[repeat.state[at]].clone();
                    let [spare, last] = [(); 2].map(|()| values.add(info.element, info.shape.clone()));
                    if let Op::Loop(parallel) = &mut repeat.body.nodes[writer].op {
                        parallel.sinks[sink].kind = SinkKind::Write { base: Some(spare) };
                    }
                    repeat.body.results.push(oldest(repeat, at));
                    repeat.state.push(spare);
                    repeat.initial.push(repeat.initial[at]);
                    node.results.push(last);
                    changed = true;
                }
            }
            _ => {}
        }
    }
    changed
}

/// The array that is free after a round: this one, or its earlier self if the state keeps that too, with the same border.
fn oldest(repeat: &Repeat, at: usize) -> Value {
    let mut lags = (0..repeat.state.len()).filter(|&other| repeat.initial[other] == repeat.initial[at]);
    repeat.state[lags.find(|&other| repeat.body.results[other + 1] == repeat.state[at]).unwrap_or(at)]
}

/// The positions of the loop and its sink that make the next state by writing fixed cells of this one, from values read
/// out of it.
fn stencil(repeat: &Repeat, at: usize, values: &Values) -> Option<(usize, usize)> {
    let (state, next, nodes) = (repeat.state[at], repeat.body.results[at + 1], &repeat.body.nodes);
    let position = nodes.iter().position(|node| node.outputs().any(|output| output == next))?;
    let (writer, sinks) = (&nodes[position], &nodes[position].as_loop()?.sinks);
    let (number, sink) = sinks.iter().find_position(|sink| sink.results == [next] && sink.base() == Some(state))?;
    let maps_state = |node: &Node| {
        node.as_loop()
            .is_some_and(|map| map.sinks.iter().any(|sink| sink.operator().is_none() && sink.base().is_none()))
            && node.free_values(values).contains(&state)
    };
    let sources: FxHashSet<_> =
        nodes[..position].iter().filter(|node| maps_state(node)).flat_map(Node::outputs).collect();
    let is_stencil =
        writer.any(&mut |node| matches!(node.op, Op::Read { array, .. } if array == state || sources.contains(&array)));

    let mut varying: FxHashSet<Value> = repeat.state.iter().copied().chain([repeat.index]).collect();
    varying.extend(nodes.iter().flat_map(Node::outputs));
    let mut moves = false;
    writer.walk(&mut |node| {
        let varies = |value: &Value| varying.contains(&values.owner(*value));
        let is_fixed = match &node.op {
            Op::Scalar(expr) => expr.all(|operand| !varies(&operand)),
            Op::Emit { indices, .. } if node.emits_to(sink.id) => !indices.iter().any(varies),
            Op::Loop(parallel) => !varies(&parallel.extent),
            _ => false,
        };
        moves |= !is_fixed && node.any(&mut |node| node.emits_to(sink.id));
        if !is_fixed || node.as_loop().is_some() {
            varying.extend(node.outputs());
        }
    });
    (is_stencil && !moves && values.own_sizes(state).next().is_none()).then_some((position, number))
}
