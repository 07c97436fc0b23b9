//! Joins `x[i // w, i % w]` into one run of memory, `x[0, i]`.
//!
//! The second index is then out of its axis's range. Lowering only adds indices up, but the interpreter would refuse it,
//! so this comes after the last pass.

use raddle_value::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Block, Def, Expr, Op, Program, Value, Values};

pub fn join_indices(program: &mut Program) {
    let (mut written, zero) = (FxHashMap::default(), program.values.intern(Scalar::from(0_i64)));
    let values = &program.values;
    program.body.walk_mut(&mut |node| match &mut node.op {
        Op::Loop(parallel) => {
            written.extend(
                parallel
                    .sinks
                    .iter()
                    .filter(|sink| sink.operator().is_none())
                    .map(|sink| (sink.id, sink.shape.clone())),
            );
        }
        Op::Read { array, indices } => join(indices, &values[*array].shape, values, zero),
        Op::Emit { sink, indices, .. } => {
            written.get(sink).into_iter().for_each(|shape| join(indices, shape, values, zero))
        }
        _ => {}
    });
    let mut used = program.body.results.iter().copied().collect();
    drop_unused_divisions(&mut program.body, values, &mut used);
}

impl Values {
    /// Whether an index may be one that was joined, and so run on past the end of its axis.
    pub(crate) fn may_run_on(&self, cell: &[Value], shape: &[Value], axis: usize) -> bool {
        axis > 0 && self.integer(cell[axis - 1]) == Some(0) && !self.proves_at_most(cell[axis], 1, shape[axis])
    }
}

fn join(indices: &mut [Value], shape: &[Value], values: &Values, zero: Value) {
    for axis in 1..indices.len() {
        if let Some(whole) = dividend(indices[axis - 1], indices[axis], shape[axis], values) {
            (indices[axis - 1], indices[axis]) = (zero, whole);
        }
    }
}

/// The number whose quotient and remainder by `size` these are.
fn dividend(quotient: Value, remainder: Value, size: Value, values: &Values) -> Option<Value> {
    use BinaryOp::*;
    let (Def::Scalar(Expr::Binary(high, whole, by)), Def::Scalar(Expr::Binary(low, same, rest))) =
        (values[quotient].def, values[remainder].def)
    else {
        return None;
    };
    let divides = match (high, low) {
        // A cell is being named, so the size is at least one.
        (FloorDiv, Mod) => by == rest && unclamped(by, values) == unclamped(size, values),
        (Shr, And) => values.integer(size).is_some_and(|size| {
            values.integer(rest) == Some(size - 1)
                && values.integer(by).is_some_and(|bits| (0..63).contains(&bits) && 1 << bits == size)
        }),
        _ => false,
    };
    (divides && whole == same).then_some(whole)
}

fn unclamped(size: Value, values: &Values) -> Value {
    match values[size].def {
        Def::Scalar(Expr::Binary(BinaryOp::Max, size, least)) if matches!(values.integer(least), Some(0 | 1)) => {
            unclamped(size, values)
        }
        _ => size,
    }
}

fn drop_unused_divisions(block: &mut Block, values: &Values, used: &mut FxHashSet<Value>) {
    used.extend(&block.results);
    block.nodes.reverse();
    block.nodes.retain_mut(|node| {
        let is_division = matches!(node.op, Op::Scalar(Expr::Binary(BinaryOp::FloorDiv | BinaryOp::Mod, ..)));
        if is_division && !used.contains(&node.results[0]) {
            return false;
        }
        node.blocks_mut().into_iter().for_each(|inner| drop_unused_divisions(inner, values, used));
        node.operands(&mut |&operand| _ = used.insert(operand));
        used.extend(node.outputs().chain(node.parameters()).flat_map(|value| &values[value].shape));
        true
    });
    block.nodes.reverse();
}
