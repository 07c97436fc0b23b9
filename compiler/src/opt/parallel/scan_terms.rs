//! A split scan computes what it adds up twice. Where that is costly, a loop of its own computes and stores it first.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{Block, Expr, Loop, Node, Op, Pass, Plain, Program, Rewriter, Value, Values};
use crate::mapping::Gathers;
use crate::opt::apply;
use crate::opt::cost::{Costly, REPEATABLE_COST, cost};
use crate::opt::running::Running;

/// From eight bytes a row, a filter's test is better kept as one.
const COST_PER_BYTE: usize = REPEATABLE_COST / 8;

pub fn store_costly_terms(program: &mut Program, on_gpu: bool) {
    apply(program, &mut Storer { on_gpu });
}

struct Storer {
    on_gpu: bool,
}

impl Pass for Storer {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(parallel) = &node.op else { return rewriter.copy(self, node) };
        // Gathering from a large array takes longer than storing and loading. A list of unknown length tends to be
        // short, and a CPU gathers that from its cache the second time.
        let is_long = self.on_gpu || rewriter.build.values.estimate(parallel.extent).is_some();
        let gathers = if is_long { Gathers::of(node, &rewriter.build.values) } else { Gathers::default() };
        let tested = tested_columns(parallel);
        let cost = |node: &Node, values: &Values| match &node.op {
            Op::Read { array, .. } if tested.contains(&node.results[0]) => {
                values[*array].element.bytes() * COST_PER_BYTE
            }
            Op::Read { array, indices } if gathers.source(*array, indices[0], values).is_some() => REPEATABLE_COST,
            _ => cost(node, values),
        };
        let Some(work) = repeated_work(parallel, &rewriter.build.values, cost) else {
            return rewriter.copy(&mut Plain, node);
        };
        let open = rewriter.begin_bare_loop(parallel);
        let (mut costly, mut stored) = (Costly::default(), Vec::new());
        for &at in &work {
            let node = &parallel.body.nodes[at];
            rewriter.splice_nodes(&mut Plain, [node]);
            let values = &rewriter.build.values;
            if costly.note(node, cost(node, values) as f64, values)
                && node.outputs().all(|output| !values.is_array(output))
            {
                // Those that nothing reads go with the dead code.
                let arrays = node.outputs().map(|output| rewriter.keep(&open, output));
                stored.push((at, arrays.collect_vec()));
            }
        }
        rewriter.build.end_loop(open);

        let (open, mut stored) = (rewriter.begin_loop(&mut Plain, parallel), stored.into_iter().peekable());
        for (at, node) in parallel.body.nodes.iter().enumerate() {
            let Some((_, arrays)) = stored.next_if(|entry| entry.0 == at) else {
                rewriter.splice_nodes(&mut Plain, [node]);
                continue;
            };
            for (output, array) in node.outputs().zip(arrays) {
                let element = rewriter.build.read(array, &[open.index]);
                rewriter.bind(output, element);
            }
        }
        rewriter.build.end_loop(open);
    }
}

/// What a filter reads from its own row only to compare it.
fn tested_columns(parallel: &Loop) -> FxHashSet<Value> {
    let nodes = &parallel.body.nodes;
    let is_filter = nodes.iter().any(|node| matches!(node.op, Op::If { .. }) && node.any(&mut Node::is_running));
    let reads = nodes
        .iter()
        .filter(|node| is_filter && matches!(&node.op, Op::Read { indices, .. } if *indices == [parallel.index]));
    let mut tested: FxHashSet<_> = reads.map(|node| node.results[0]).collect();
    for node in nodes.iter().filter(|node| !matches!(node.op, Op::Scalar(Expr::Binary(op, ..)) if op.compares())) {
        node.uses(&mut |value| _ = tested.remove(&value));
    }
    tested
}

/// The positions of the nodes that the running totals need, if they are costly and can stand alone.
fn repeated_work(parallel: &Loop, values: &Values, cost: impl Fn(&Node, &Values) -> usize) -> Option<Vec<usize>> {
    let running = Some(Running::of(parallel)).filter(|running| !running.sinks.is_empty())?;
    let positions = needed(&parallel.body, &running, &mut FxHashSet::default(), values);
    let mut work = positions.iter().map(|&at| &parallel.body.nodes[at]);
    let is_costly = work.clone().map(|node| cost(node, values)).fold(0, usize::saturating_add) >= REPEATABLE_COST;
    (is_costly && work.all(|node| node.outer_sinks().is_empty() && !node.prints())).then_some(positions)
}

/// Adds what the running totals need from `block` to `wanted`, and gives the nodes that make it.
fn needed(block: &Block, running: &Running, wanted: &mut FxHashSet<Value>, values: &Values) -> Vec<usize> {
    let mut positions = Vec::new();
    for (at, node) in block.nodes.iter().enumerate().rev() {
        let may_guard = !positions.is_empty() && matches!(node.op, Op::Check { .. }) && !running.affects(node);
        if running.is_fed_by(node) {
            node.blocks().into_iter().for_each(|inner| drop(needed(inner, running, wanted, values)));
            node.operands(&mut |&operand| _ = wanted.insert(values.owner(operand)));
        } else if may_guard || node.outputs().any(|output| wanted.contains(&output)) {
            node.uses(&mut |value| _ = wanted.insert(values.owner(value)));
            positions.push(at);
        }
    }
    positions.reverse();
    positions
}
