//! How much room an array inside a kernel needs, as far as that is known before the kernel starts.

use crate::ir::{BinaryOp, Def, Expr, Value, Values};

/// The largest bound on a data-dependent size for which room is set aside.
const LARGEST_BOUND: i128 = 1024;

#[derive(Clone, Copy)]
pub enum Bound {
    Constant(usize),
    /// A value from outside the kernel.
    Outer(Value),
}

/// A bound for each axis. There is none if a size depends on the data.
pub fn capacity(shape: &[Value], values: &Values, is_outer: &dyn Fn(Value) -> bool) -> Option<Vec<Bound>> {
    shape.iter().map(|&size| bound(size, values, is_outer)).collect()
}

fn bound(size: Value, values: &Values, is_outer: &dyn Fn(Value) -> bool) -> Option<Bound> {
    let greatest = values[size].range.1;
    if values.constant(size).is_some() || greatest <= LARGEST_BOUND {
        return Some(Bound::Constant(greatest.try_into().unwrap_or(0)));
    }
    match values[size].def {
        _ if is_outer(size) => Some(Bound::Outer(size)),
        Def::Index { extent } => bound(extent, values, is_outer),
        Def::Scalar(Expr::Binary(BinaryOp::Min, a, b)) => [a, b].into_iter().find(|&x| is_outer(x)).map(Bound::Outer),
        Def::Scalar(Expr::Binary(BinaryOp::Max, a, zero)) if values.integer(zero) == Some(0) => {
            bound(a, values, is_outer)
        }
        _ => None,
    }
}
