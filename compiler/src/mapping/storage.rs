//! How much room an array inside a kernel needs, as far as that is known before the kernel starts.

use crate::ir::{BinaryOp, Def, Expr, Value, Values};

/// The largest bound on a data-dependent size for which room is set aside.
const LARGEST_BOUND: i128 = 1024;

/// The most that a size may add to a bound. What it takes away may be nearly all, so that bound must be moderate.
const MOST_MORE: i128 = 16;
const LARGEST_LOOSE: i128 = 1 << 16;

#[derive(Clone, Copy)]
pub enum Bound {
    Constant(usize),
    /// A value from outside the kernel, and so many more.
    Outer(Value, u32),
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
        _ if is_outer(size) => Some(Bound::Outer(size, 0)),
        Def::Size { .. } => bound(values[size].limit?, values, is_outer),
        Def::Index { extent } => bound(extent, values, is_outer),
        Def::Scalar(Expr::Binary(BinaryOp::Min, a, b)) => {
            [a, b].into_iter().find(|&x| is_outer(x)).map(|x| Bound::Outer(x, 0))
        }
        Def::Scalar(Expr::Binary(BinaryOp::Max, a, zero)) if values.integer(zero) == Some(0) => {
            bound(a, values, is_outer)
        }
        Def::Scalar(expr @ Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b))
            if values.bounds(expr).is_some() =>
        {
            let more = if op == BinaryOp::Add { values[b].range.1 } else { -values[b].range.0 };
            (more <= MOST_MORE).then_some(())?;
            match bound(a, values, is_outer)? {
                Bound::Constant(size) => Some(Bound::Constant(size + more.max(0) as usize)),
                Bound::Outer(size, before) => {
                    (values.estimate(size)? <= LARGEST_LOOSE).then(|| Bound::Outer(size, before + more.max(0) as u32))
                }
            }
        }
        _ => None,
    }
}
