//! Follows a stencil's two indices to the cells that it reads, and to the borders that it tests for.

use rustc_hash::FxHashMap;

use crate::ir::{BinaryOp, Def, Expr, Node, Op, Value, Values};

/// The farthest from an index that a value is followed.
pub const MARGIN: i128 = 4;

/// A value that stays close to the index along one axis.
#[derive(Clone, Copy)]
pub struct Near {
    pub axis: usize,
    /// Bounds on its distance from the index.
    pub offsets: (i128, i128),
    /// Whether that distance changes at a border.
    pub is_clamped: bool,
    /// For a remainder by the axis's size, what was divided.
    pub unwrapped: Option<Value>,
}

/// A value that indices are compared with.
#[derive(Clone, Copy, PartialEq)]
pub struct Border {
    pub axis: usize,
    pub limit: Value,
    /// Whether most indices are greater.
    pub is_before: bool,
}

/// What a scalar comes to, more than [`MARGIN`] away from every border and edge.
#[derive(Clone, Copy)]
pub enum Inland {
    /// It is true near them too.
    Always,
    Truth(bool),
    Same(Value),
}

#[derive(Clone, Default)]
pub struct Neighbourhood {
    pub near: FxHashMap<Value, Near>,
    pub borders: Vec<Border>,
    pub inland: FxHashMap<Value, Inland>,
}

impl Neighbourhood {
    pub fn of(nest: &Node, indices: [Value; 2], shape: &[Value], values: &Values) -> Self {
        let (mut found, inside) = (Self::default(), nest.definitions(values));
        for (axis, index) in indices.into_iter().enumerate() {
            found.near.insert(index, Near { axis, offsets: (0, 0), is_clamped: false, unwrapped: None });
        }
        nest.walk(&mut |node| {
            let Op::Scalar(Expr::Binary(op, a, b)) = node.op else { return };
            for (moving, other) in [(a, b), (b, a)] {
                let Some(&near) = found.near.get(&moving) else { continue };
                let (result, index, size) = (node.results[0], indices[near.axis], shape[near.axis]);
                let ((low, high), range, is_first) = (near.offsets, values[other].range, moving == a);
                let is_fixed = !inside.contains(&other);
                let clamped = |offsets| Near { offsets, is_clamped: true, ..near };
                let next = match op {
                    BinaryOp::Lt if is_first && other == size && near.unwrapped.is_some() => {
                        found.inland.insert(result, Inland::Always);
                        return;
                    }
                    _ if op.compares() && is_fixed => {
                        let Some((at, size)) = values.estimate(other).zip(values.estimate(size)) else { return };
                        let border = Border { axis: near.axis, limit: other, is_before: 2 * at < size };
                        return found.compare(result, op, is_first, border);
                    }
                    _ if near.unwrapped.is_some() => continue,
                    BinaryOp::Add if is_counted(other, values) => {
                        Near { offsets: (low + range.0, high + range.1), ..near }
                    }
                    BinaryOp::Sub if is_first && is_counted(other, values) => {
                        Near { offsets: (low - range.1, high - range.0), ..near }
                    }
                    BinaryOp::Mod if is_first && other == size => Near { unwrapped: Some(moving), ..near },
                    BinaryOp::Min if is_fixed && values.proves_at_most(index, 0, other) => clamped((low.min(0), high)),
                    BinaryOp::Max if is_fixed && values.proves_at_most(other, 0, index) => clamped((low, high.max(0))),
                    _ => continue,
                };
                if -MARGIN <= next.offsets.0 && next.offsets.1 <= MARGIN {
                    found.near.insert(result, next);
                    if !matches!(op, BinaryOp::Add | BinaryOp::Sub) {
                        found.inland.insert(result, Inland::Same(moving));
                    }
                }
            }
        });
        found
    }

    /// `is_first` says that the border is the comparison's second operand.
    fn compare(&mut self, result: Value, op: BinaryOp, is_first: bool, border: Border) {
        let truth = match op {
            BinaryOp::Eq | BinaryOp::Ne => op == BinaryOp::Ne,
            _ => border.is_before != is_first,
        };
        self.inland.insert(result, Inland::Truth(truth));
        if !self.borders.contains(&border) {
            self.borders.push(border);
        }
    }
}

/// Whether a value is a constant once the short loops around it are written out.
fn is_counted(value: Value, values: &Values) -> bool {
    let (low, high) = values[value].range;
    let is_small = -2 * MARGIN <= low && high <= 2 * MARGIN;
    match values[value].def {
        Def::Constant(_) => is_small,
        Def::Index { extent } => is_small && values.constant(extent).is_some(),
        Def::Scalar(expr) => is_small && expr.all(|operand| is_counted(operand, values)),
        _ => false,
    }
}
