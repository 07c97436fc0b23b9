//! Algebraic simplification, applied to each scalar expression as it is built. Every rule but those for powers keeps IEEE results.

use raddle_value::{Scalar, ScalarType};

use super::Builder;
use crate::ir::{BinaryOp, Def, Expr, UnaryOp, Value};

/// The largest constant power of a float that becomes products. Each factor can add half an ulp of error.
const SMALL_POWER: f64 = 8.0;

/// The largest constant power, negative or with a half, that becomes a root and products or quotients.
const ROOTED_POWER: f64 = 3.0;

impl Builder {
    /// A simpler value that equals `expr`.
    pub(super) fn fold(&mut self, expr: Expr) -> Option<Value> {
        if expr.all(|operand| self.values.constant(operand).is_some()) {
            let constants = expr.map(|operand| self.values.constant(operand).unwrap_or(false.into()));
            return Some(self.constant(constants.evaluate()));
        }
        match expr {
            Expr::Unary(op @ (UnaryOp::Not | UnaryOp::Neg), a) => match self.values[a].def {
                Def::Scalar(Expr::Unary(inner, b)) if inner == op => Some(b),
                _ => None,
            },
            Expr::Unary(..) => None,
            Expr::Binary(op, a, b) => self.fold_binary(op, a, b),
            Expr::Select(condition, a, b) => self.fold_select(condition, a, b),
            Expr::Cast(ty, a) | Expr::Bitcast(ty, a) if self.element(a) == ty => Some(a),
            Expr::Cast(ty, a) => self.widened(a).map(|narrow| self.cast(ty, narrow)),
            Expr::Bitcast(..) => None,
        }
    }

    /// A length such as `len(x[k:]) + len(x[:k])` as `len(x)`, where the checks so far show that no part is clamped at 0.
    pub fn without_clamps(&mut self, length: Value) -> Value {
        let zero = self.integer(0);
        let sum = self.values.unclamped_sum(length, &|part| self.is_assumed(Expr::Binary(BinaryOp::Le, zero, part)));
        match sum.terms[..] {
            [(whole, 1)] if sum.constant == 0 && self.values[whole].range.0 >= 0 => whole,
            _ => length,
        }
    }

    fn widened(&self, value: Value) -> Option<Value> {
        Some(self.values.unwidened(value)).filter(|&source| source != value)
    }

    fn fold_select(&mut self, condition: Value, a: Value, b: Value) -> Option<Value> {
        if let Some(known) = self.values.integer(condition) {
            return Some(if known == 1 { a } else { b });
        }
        let is_bool = self.element(a) == ScalarType::Bool;
        match (self.values.integer(a), self.values.integer(b)) {
            _ if a == b => Some(a),
            (Some(1), _) if is_bool => Some(self.binary(BinaryOp::Or, condition, b)),
            (Some(0), Some(1)) if is_bool => Some(self.unary(UnaryOp::Not, condition)),
            (_, Some(0)) if is_bool => Some(self.binary(BinaryOp::And, condition, a)),
            _ => None,
        }
    }

    fn fold_binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let ty = self.element(a);
        let commutes = op.reduces() || matches!(op, BinaryOp::Eq | BinaryOp::Ne);
        if commutes && self.values.constant(a).is_some() {
            return Some(self.binary(op, b, a));
        }
        if ty.is_float() {
            return self.fold_floats(op, a, self.values.constant(b)?.float());
        }
        if op.compares() {
            return self.fold_comparison(op, a, b);
        }
        use BinaryOp::*;
        let right = self.values.constant(b);
        let non_negative = self.values[a].range.0 >= 0;
        match (op, right.and_then(Scalar::integer)) {
            _ if op.reduces() && right == Some(op.identity(ty)) => Some(a),
            (Sub | Shl | Shr, Some(0)) | (FloorDiv, Some(1)) => Some(a),
            (Mul | And, Some(0)) => Some(b),
            (Or, _) if right == Some(And.identity(ty)) => Some(b),
            (And | Or, _) if a == b => Some(a),
            (Min | Max, _) if self.values.proves_at_most(a, 0, b) => Some(if op == Min { a } else { b }),
            (Min | Max, _) if self.values.proves_at_most(b, 0, a) => Some(if op == Min { b } else { a }),
            (Mod, _) if non_negative && self.values.proves_at_most(a, 1, b) => Some(a),
            (FloorDiv | Mod, Some(divisor @ 1..)) if divisor.count_ones() == 1 && ty.bytes() >= 4 => {
                let (op, right) = if op == Mod { (And, divisor - 1) } else { (Shr, divisor.trailing_zeros().into()) };
                let right = self.constant(Scalar::from_integer(ty, right));
                Some(self.binary(op, a, right))
            }
            (Add | Sub, _) if ty == ScalarType::I64 => self.fold_offset(op, a, b),
            _ => None,
        }
    }

    /// Gives sizes such as `(i + 3) - i` and `(n - 1) - 1` one spelling.
    fn fold_offset(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        if op == BinaryOp::Add {
            let Def::Scalar(Expr::Binary(BinaryOp::Add, base, first)) = self.values[a].def else { return None };
            let total = self.integer((self.values.integer(first)? + self.values.integer(b)?) as i64);
            return Some(self.binary(op, base, total));
        }
        let difference = self.values.difference(a, b);
        let constant = self.integer(difference.constant);
        match difference.terms[..] {
            [] => Some(constant),
            [(base, 1)] => Some(self.binary(BinaryOp::Add, base, constant)),
            _ => None,
        }
    }

    fn fold_comparison(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let at_most = |a, gap, b| self.values.proves_at_most(a, gap, b);
        let known = match op {
            _ if a == b => Some(matches!(op, BinaryOp::Eq | BinaryOp::Le)),
            BinaryOp::Lt | BinaryOp::Le if at_most(a, i64::from(op == BinaryOp::Lt), b) => Some(true),
            BinaryOp::Lt | BinaryOp::Le if at_most(b, i64::from(op == BinaryOp::Le), a) => Some(false),
            BinaryOp::Eq | BinaryOp::Ne if at_most(a, 1, b) || at_most(b, 1, a) => Some(op == BinaryOp::Ne),
            _ => None,
        };
        if let Some(known) = known {
            return Some(self.boolean(known));
        }
        // Comparing in the narrower type fills more lanes.
        let narrow = self.element(self.widened(a).or(self.widened(b))?);
        let (least, greatest) = narrow.range().filter(|_| narrow.bytes() == 4 && self.element(a).bytes() == 8)?;
        [a, b].iter().all(|&side| least <= self.values[side].range.0 && self.values[side].range.1 <= greatest).then(
            || {
                let (a, b) = (self.cast(narrow, a), self.cast(narrow, b));
                self.binary(op, a, b)
            },
        )
    }

    fn fold_floats(&mut self, op: BinaryOp, a: Value, b: f64) -> Option<Value> {
        match op {
            BinaryOp::Mul | BinaryOp::Div | BinaryOp::Pow if b == 1.0 => Some(a),
            BinaryOp::Pow if b == 0.0 => Some(self.constant(Scalar::from_float(self.element(a), 1.0))),
            BinaryOp::Pow if b.fract() == 0.0 && (2.0..=SMALL_POWER).contains(&b) => {
                let square = self.binary(BinaryOp::Mul, a, a);
                let half = self.constant(Scalar::from_float(self.element(a), (b / 2.0).floor()));
                let even = self.binary(BinaryOp::Pow, square, half);
                Some(if b % 2.0 == 0.0 { even } else { self.binary(BinaryOp::Mul, even, a) })
            }
            // The steps' errors add up to under 4 ulp. Each moves towards the result, so this overflows with `pow`.
            BinaryOp::Pow if (2.0 * b).fract() == 0.0 && b.abs() <= ROOTED_POWER => {
                let ty = self.element(a);
                let [one, infinity, least] =
                    [1.0, f64::INFINITY, f64::NEG_INFINITY].map(|x| self.constant(Scalar::from_float(ty, x)));
                let (step, mut base, mut power) = (if b < 0.0 { BinaryOp::Div } else { BinaryOp::Mul }, a, one);
                if b.fract() != 0.0 {
                    let is_least = self.binary(BinaryOp::Eq, a, least);
                    base = self.select(is_least, infinity, a);
                    power = if (-2.0..0.0).contains(&b) {
                        self.unary(UnaryOp::Rsqrt, base)
                    } else {
                        let root = self.unary(UnaryOp::Sqrt, base);
                        self.binary(step, one, root)
                    };
                }
                let power = (0..b.abs() as usize).fold(power, |power, _| self.binary(step, power, base));
                Some(if b.fract() == 0.0 { power } else { self.unary(UnaryOp::Abs, power) })
            }
            // The reciprocal of a power of two is exact.
            BinaryOp::Div if b.to_bits() << 12 == 0 && (1e-30..1e30).contains(&b.abs()) => {
                let reciprocal = self.constant(Scalar::from_float(self.element(a), 1.0 / b));
                Some(self.binary(BinaryOp::Mul, a, reciprocal))
            }
            _ => None,
        }
    }
}
