//! What is known about integers: numeric bounds, and sums of other values. It proves checks and equates sizes.

use raddle_value::ScalarType;
use rustc_hash::FxHashSet;

use super::{BinaryOp, Def, Expr, UnaryOp, Value, Values};

/// How many operations deep a [`Linear`] form looks, which keeps building linear in the program's size.
const LINEAR_DEPTH: usize = 6;

/// `constant + Σ factor × value`, in `i64`.
#[derive(Default)]
pub(super) struct Linear {
    pub terms: Vec<(Value, i64)>,
    pub constant: i64,
    /// Some step may wrap, so the form is right only modulo 2^64.
    may_wrap: bool,
}

impl Values {
    /// Bounds on an integer expression, unless it may wrap or nothing is known.
    pub fn bounds(&self, expr: Expr) -> Option<(i128, i128)> {
        use BinaryOp::*;
        let (least, greatest) = expr.map(|operand| self[operand].element).result_type().range()?;
        let (low, high) = match expr.map(|operand| self[operand].range) {
            Expr::Binary(Add, a, b) => (a.0 + b.0, a.1 + b.1),
            Expr::Binary(Sub, a, b) => (a.0 - b.1, a.1 - b.0),
            Expr::Binary(Mul, a, b) => {
                let corners =
                    [a.0.checked_mul(b.0)?, a.0.checked_mul(b.1)?, a.1.checked_mul(b.0)?, a.1.checked_mul(b.1)?];
                (corners.into_iter().min()?, corners.into_iter().max()?)
            }
            Expr::Binary(Min, a, b) => (a.0.min(b.0), a.1.min(b.1)),
            Expr::Binary(Max, a, b) => (a.0.max(b.0), a.1.max(b.1)),
            Expr::Binary(FloorDiv, a, b) if a.0 >= 0 && b.0 > 0 => (a.0 / b.1, a.1 / b.0),
            Expr::Binary(Mod, _, b) if b.0 >= 0 => (0, (b.1 - 1).max(0)),
            Expr::Binary(And, a, b) | Expr::Binary(And, b, a) if b.0 >= 0 && (a.0 < 0 || b.1 <= a.1) => (0, b.1),
            Expr::Binary(Shr, a, b) if b.0 == b.1 && (0..32).contains(&b.0) => (a.0 >> b.0, a.1 >> b.0),
            Expr::Unary(UnaryOp::Abs, a) => (a.0.max(-a.1).max(0), a.1.max(-a.0)),
            Expr::Unary(UnaryOp::Neg, a) => (-a.1, -a.0),
            Expr::Select(_, a, b) => (a.0.min(b.0), a.1.max(b.1)),
            Expr::Cast(_, a) => a,
            _ => return None,
        };
        (least <= low && high <= greatest).then_some((low, high))
    }

    /// The most that `min(i + a, n) - max(i - b, 0)` can be.
    pub(super) fn window_width(&self, expr: Expr) -> Option<i128> {
        let Expr::Binary(BinaryOp::Sub, end, start) = expr else { return None };
        let choices = |value: Value, op| match self[value].def {
            Def::Scalar(Expr::Binary(own, a, b)) if own == op && self[value].element == ScalarType::I64 => [a, b],
            _ => [value; 2],
        };
        let (ends, starts) = (choices(end, BinaryOp::Min), choices(start, BinaryOp::Max));
        if (ends[0], starts[0]) == (end, start) {
            return None;
        }
        let widths = ends.into_iter().flat_map(|end| starts.map(|start| self.difference(end, start)));
        widths.filter(|width| width.terms.is_empty() && !width.may_wrap).map(|width| width.constant.into()).min()
    }

    /// The operand of an integer conversion that changes no value, else `value` itself.
    pub fn unwidened(&self, value: Value) -> Value {
        match self[value].def {
            Def::Scalar(expr @ Expr::Cast(_, source)) if self.bounds(expr).is_some() => source,
            _ => value,
        }
    }

    /// Whether it is an `i64` scalar that an `i32` could hold.
    pub fn fits_i32(&self, value: Value) -> bool {
        let (low, high) = self[value].range;
        self[value].element == ScalarType::I64
            && !self.is_array(value)
            && low >= i32::MIN.into()
            && high <= i32::MAX.into()
    }

    /// Whether dividing two `i64`s as `i32`s gives the same.
    pub fn divides_narrowly(&self, a: Value, b: Value) -> bool {
        self.fits_i32(a) && self.fits_i32(b) && self[b].range.0 >= 0
    }

    /// Whether `a + gap <= b` always holds.
    pub fn proves_at_most(&self, a: Value, gap: i64, b: Value) -> bool {
        if self[a].element.is_float() {
            return false;
        }
        if self[a].range.1 + i128::from(gap) <= self[b].range.0 {
            return true;
        }
        if self[a].element != ScalarType::I64 {
            return false;
        }
        let mut slack = self.difference(b, a);
        let mut least = i128::from(slack.constant) - i128::from(gap);
        // An index is at most its extent less one, which may cancel against other terms.
        for (value, factor) in slack.terms.clone() {
            if let (Def::Index { extent }, ..0) = (self[value].def, factor) {
                let before = slack.constant;
                self.accumulate(&mut slack, value, factor.wrapping_neg(), 0);
                self.accumulate(&mut slack, self.unclamped(extent), factor, LINEAR_DEPTH);
                least += i128::from(slack.constant) - i128::from(before) - i128::from(factor);
            }
        }
        for &(value, factor) in &slack.terms {
            let (low, high) = self[value].range;
            least = least.saturating_add(i128::from(factor) * if factor > 0 { low } else { high });
        }
        !slack.may_wrap && least >= 0
    }

    /// Whether no two rounds of a loop, which defines `inside`, name this cell.
    pub fn names_own_cell(&self, cell: &[Value], index: Value, inside: &FxHashSet<Value>) -> bool {
        cell.iter().any(|&place| match self[place].def {
            Def::Scalar(Expr::Binary(BinaryOp::Add, a, b)) => {
                (a == index && !inside.contains(&b)) || (b == index && !inside.contains(&a))
            }
            _ => place == index,
        })
    }

    /// Inside a loop over `max(n, 0)`, the extent is `n`.
    pub fn unclamped(&self, extent: Value) -> Value {
        match self[extent].def {
            Def::Scalar(Expr::Binary(BinaryOp::Max, size, zero)) if self.integer(zero) == Some(0) => size,
            _ => extent,
        }
    }

    /// `a - b`, if that is a constant.
    pub fn distance(&self, a: Value, b: Value) -> Option<i64> {
        let difference = self.difference(a, b);
        difference.terms.is_empty().then_some(difference.constant)
    }

    pub(super) fn difference(&self, a: Value, b: Value) -> Linear {
        let mut sum = Linear::default();
        self.accumulate(&mut sum, a, 1, LINEAR_DEPTH);
        self.accumulate(&mut sum, b, -1, LINEAR_DEPTH);
        sum
    }

    /// `value` as a sum, with `x` for each `max(x, 0)` of which `is_positive(x)`.
    pub(super) fn unclamped_sum(&self, value: Value, is_positive: &dyn Fn(Value) -> bool) -> Linear {
        let mut sum = Linear::default();
        self.accumulate(&mut sum, value, 1, LINEAR_DEPTH);
        for _ in 0..LINEAR_DEPTH {
            let opens = |term: Value| self.unclamped(term) != term && is_positive(self.unclamped(term));
            let Some(at) = sum.terms.iter().position(|term| opens(term.0)) else { break };
            let (term, factor) = sum.terms.remove(at);
            self.accumulate(&mut sum, self.unclamped(term), factor, LINEAR_DEPTH);
        }
        sum
    }

    fn accumulate(&self, sum: &mut Linear, value: Value, factor: i64, depth: usize) {
        let exact = |sum: &mut Linear, wide: i128| {
            sum.may_wrap |= i64::try_from(wide).is_err();
            wide as i64
        };
        match self[value].def {
            Def::Constant(scalar) => {
                let wide = i128::from(sum.constant) + i128::from(factor) * i128::from(scalar.word() as i64);
                sum.constant = exact(sum, wide);
            }
            Def::Scalar(expr @ Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b)) if depth > 0 => {
                sum.may_wrap |= self.bounds(expr).is_none();
                let second = exact(sum, i128::from(factor) * if op == BinaryOp::Add { 1 } else { -1 });
                self.accumulate(sum, a, factor, depth - 1);
                self.accumulate(sum, b, second, depth - 1);
            }
            Def::Scalar(expr @ Expr::Binary(BinaryOp::Mul, a, b)) if depth > 0 && self.integer(b).is_some() => {
                sum.may_wrap |= self.bounds(expr).is_none();
                let scaled = exact(sum, i128::from(factor) * self[b].range.0);
                self.accumulate(sum, a, scaled, depth - 1);
            }
            _ => {
                let before = sum.terms.iter().position(|term| term.0 == value).map_or(0, |at| sum.terms.remove(at).1);
                let total = exact(sum, i128::from(before) + i128::from(factor));
                sum.terms.extend((total != 0).then_some((value, total)));
            }
        }
    }
}
