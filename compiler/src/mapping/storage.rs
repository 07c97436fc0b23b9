//! How much room an array inside a kernel needs, as far as that is known before the kernel starts.

use crate::ir::{BinaryOp, Def, Expr, Value, Values};

/// The largest bound on a data-dependent size for which room is set aside.
const LARGEST_BOUND: i128 = 1024;

/// The most that a size may add to a bound. What it takes away may be nearly all, so that bound must be moderate.
const MOST_MORE: i128 = 16;
const LARGEST_LOOSE: i128 = 1 << 16;

/// An array that grows with a loop may never come near its bounds, since the loop may end early.
const MOST_SPARE_CELLS: i128 = 1 << 22;

/// On a CPU, a local vector has room for a multiple of this many cells. Its last tile is then stored with no mask, and a
/// load can take its value from that store before it reaches the cache.
pub const PADDED_LANES: usize = 32;

/// A shorter vector may be kept in registers.
const LEAST_PADDED: usize = 9;

/// The length of a vector that is padded where it is local.
pub fn padded_length(shape: &[Value], values: &Values) -> Option<usize> {
    values.cells(shape).filter(|&cells| shape.len() == 1 && cells >= LEAST_PADDED)
}

#[derive(Clone, Copy)]
pub enum Bound {
    Constant(usize),
    /// A value from outside the kernel, and so many more.
    Outer(Value, u32),
}

impl Bound {
    fn estimate(self, values: &Values) -> Option<i128> {
        match self {
            Self::Constant(size) => Some(size as i128),
            Self::Outer(size, more) => Some(values.estimate(size)? + i128::from(more)),
        }
    }
}

/// A bound for each axis. There is none if a size depends on the data.
pub fn capacity(shape: &[Value], values: &Values, is_outer: &dyn Fn(Value) -> bool) -> Option<Vec<Bound>> {
    let bounds: Vec<_> = shape.iter().map(|&size| bound(size, values, is_outer)).collect::<Option<_>>()?;
    let cells = bounds.iter().map(|bound| bound.estimate(values).unwrap_or(1)).fold(1, i128::saturating_mul);
    let grows = |&size: &Value| {
        let is_piece = matches!(values[values.unclamped(size)].def, Def::Scalar(Expr::Binary(BinaryOp::Min, ..)));
        !is_piece && !is_outer(size) && values[size].range.1 > LARGEST_BOUND && values.constant(size).is_none()
    };
    (cells <= MOST_SPARE_CELLS || !shape.iter().any(grows)).then_some(bounds)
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
            let before = bound(a, values, is_outer)?;
            (before.estimate(values)? <= LARGEST_LOOSE).then(|| match before {
                Bound::Constant(size) => Bound::Constant(size + more.max(0) as usize),
                Bound::Outer(size, extra) => Bound::Outer(size, extra + more.max(0) as u32),
            })
        }
        _ => None,
    }
}
