//! Makes a reduction of a `for` loop that adds up a product's terms. Its tiles keep the written order.

use super::plan::Plan;
use crate::ir::{BinaryOp, Block, Expr, Loop, Node, Op, Operator, Role, Sink, SinkKind, Values};

pub fn find_running_sums(block: &mut Block, values: &mut Values) {
    for node in &mut block.nodes {
        if node.as_loop().is_none() {
            node.blocks_mut().into_iter().for_each(|inner| find_running_sums(inner, values));
            continue;
        }
        let mut candidates = Vec::new();
        node.walk(&mut |node| candidates.extend(as_reduction(node, values).map(|sum| (node.results[0], sum))));
        for (result, sum) in candidates {
            let (mut tried, Some(Loop { index, sinks, .. })) = (node.clone(), sum.as_loop()) else { continue };
            for body in tried.blocks_mut() {
                body.walk_mut(&mut |node| node.clone_from(if node.results == [result] { &sum } else { return }));
            }
            values[*index].role = Role::InOrder;
            match Plan::of(&tried, values).is_some_and(|plan| plan.product(sinks[0].id).is_some()) {
                true => *node = tried,
                false => values[*index].role = Role::Free,
            }
        }
    }
}

/// The same values, made by a parallel loop.
fn as_reduction(node: &Node, values: &mut Values) -> Option<Node> {
    let Op::Repeat(repeat) = &node.op else { return None };
    let (&[state], &[start], &[stop, next]) = (&repeat.state[..], &repeat.initial[..], &repeat.body.results[..]) else {
        return None;
    };
    let (last, before) = repeat.body.nodes.split_last().filter(|(last, _)| last.results == [next])?;
    let Op::Scalar(Expr::Binary(BinaryOp::Add, a, b)) = last.op else { return None };
    let term = [(a, b), (b, a)].into_iter().find(|&(held, term)| held == state && term != state)?.1;
    let is_plain = values.integer(stop) == Some(0)
        && values.constant(start).is_some_and(|start| start.word() == 0)
        && before.iter().all(|node| node.is_straight() && !node.free_values(values).contains(&state));
    let kind = SinkKind::Reduce { operator: Operator::Binary(BinaryOp::Add), identity: vec![start] };
    let sink =
        is_plain.then(|| Sink { id: values.add_sink(), kind, shape: Vec::new(), results: node.results.clone() })?;
    let emit = Op::Emit { sink: sink.id, indices: Vec::new(), values: vec![term] };
    let nodes = before.iter().cloned().chain([Node { op: emit, results: Vec::new(), span: last.span }]).collect();
    let body = Block { nodes, results: Vec::new() };
    let op = Op::Loop(Loop { extent: repeat.count, index: repeat.index, sinks: vec![sink], body });
    Some(Node { op, results: Vec::new(), span: node.span })
}
