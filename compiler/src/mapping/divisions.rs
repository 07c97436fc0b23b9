//! Finds the float divisions that a GPU does faster from a reciprocal, because many share their divisor.

use rustc_hash::FxHashSet;

use crate::ir::{BinaryOp, Expr, Loop, Node, Op, Value, Values};

/// Fewer divisions do not repay working out the reciprocal.
const LEAST_TRIPS: i128 = 3;

/// Gives their quotients.
pub(super) fn with_shared_divisors(parallel: &Loop, values: &Values) -> FxHashSet<Value> {
    let mut found = FxHashSet::default();
    let mut collect = |node: &Node, is_shared: &dyn Fn(Value) -> bool| {
        node.walk(&mut |node| match node.op {
            Op::Scalar(Expr::Binary(BinaryOp::Div, _, divisor)) if is_shared(divisor) => found.extend(&node.results),
            _ => {}
        })
    };
    parallel.body.walk(&mut |node| {
        let trips = match &node.op {
            Op::Loop(inner) => inner.extent,
            Op::Repeat(repeat) => repeat.count,
            _ => return,
        };
        if values[trips].range.1 >= LEAST_TRIPS {
            let inside = node.definitions(values);
            collect(node, &|divisor| !inside.contains(&divisor));
        }
    });
    parallel.body.nodes.iter().for_each(|node| collect(node, &|divisor| values.constant(divisor).is_some()));
    found
}
