//! What the language's operators mean, in terms of the IR's.

use raddle_value::{Scalar, ScalarType};

use super::element::{Element, fits};
use super::value::{Leaf, Value};
use super::{Result, StageError, Stager};
use crate::ir;
use crate::syntax::ast::{BinaryOp, UnaryOp};

impl<'m> Stager<'m> {
    pub fn unary(&mut self, op: UnaryOp, operand: &Value<'m>) -> Result<Value<'m>> {
        if op == UnaryOp::Not {
            self.as_condition(operand, "not")?;
        }
        let leaf = match *operand {
            Value::Leaf(leaf)
                if leaf.element.ty() != ScalarType::Str && (op == UnaryOp::Negate || !leaf.element.ty().is_float()) =>
            {
                leaf
            }
            _ => return self.fail(StageError::Operand(op.to_string(), self.describe(operand))),
        };
        let result = self.elementwise([leaf], |stager, [a]| match (op, a.element) {
            (_, Element::Literal { .. }) => {
                let minuend = stager.integer_literal(if op == UnaryOp::Negate { 0 } else { -1 });
                stager.scalar_binary(BinaryOp::Subtract, minuend, a)
            }
            (UnaryOp::Negate, element) => stager.apply_unary(ir::UnaryOp::Neg, a, element.promoted()),
            (_, element) => stager.apply_unary(ir::UnaryOp::Not, a, element),
        });
        result.map(Value::Leaf)
    }

    pub fn binary(&mut self, op: BinaryOp, a: &Value<'m>, b: &Value<'m>) -> Result<Value<'m>> {
        match (a, b) {
            _ if op == BinaryOp::Product => self.call_library("matrix_product", vec![a.clone(), b.clone()]),
            (Value::Leaf(a), Value::Leaf(b)) => self.leaf_binary(op, *a, *b).map(Value::Leaf),
            (Value::Group(_), Value::Group(_)) if comparison(op).is_some() => {
                self.compare_fields(op, a, b).map(Value::Leaf)
            }
            (Value::None, _) | (_, Value::None) if matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) => {
                Ok(self.boolean(matches!((a, b), (Value::None, Value::None)) == (op == BinaryOp::Equal)).into())
            }
            _ => self.fail(StageError::Operands(op, self.describe(a), self.describe(b))),
        }
    }

    pub fn leaf_binary(&mut self, op: BinaryOp, a: Leaf, b: Leaf) -> Result<Leaf> {
        use BinaryOp::*;
        let accepts = |ty: ScalarType| match op {
            BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => ty.is_integer() || ty == ScalarType::Bool,
            _ => ty != ScalarType::Str || comparison(op).is_some(),
        };
        if !accepts(a.element.ty()) || !accepts(b.element.ty()) {
            return self.fail(StageError::Operands(op, self.describe(&a.into()), self.describe(&b.into())));
        }
        self.elementwise([a, b], |stager, [a, b]| stager.scalar_binary(op, a, b))
    }

    /// An IR operation on a scalar, converted to `element`.
    pub fn apply_unary(&mut self, op: ir::UnaryOp, a: Leaf, element: Element) -> Result<Leaf> {
        let a = self.convert(a, element)?;
        let id = self.build.unary(op, a.id);
        Ok(self.like(a, id))
    }

    /// An IR operation on two scalars, converted to `element`.
    pub fn apply_binary(&mut self, op: ir::BinaryOp, a: Leaf, b: Leaf, element: Element) -> Result<Leaf> {
        let origin =
            [a, b].iter().find(|operand| operand.element == element).map_or(self.build.span, |operand| operand.origin);
        let (x, y) = (self.convert(a, element)?, self.convert(b, element)?);
        let id = self.build.binary(op, x.id, y.id);
        Ok(if op.compares() { self.typed(id) } else { Leaf { origin, ..self.leaf(id, element) } })
    }

    fn scalar_binary(&mut self, op: BinaryOp, a: Leaf, b: Leaf) -> Result<Leaf> {
        use BinaryOp::*;
        if let Some(known) = self.fold_known(op, a, b)? {
            return Ok(known);
        }
        if let ShiftLeft | ShiftRight = op {
            return self.shift(op == ShiftLeft, a, b);
        }
        let mix = self.mix(a, b)?.element;
        if let Some((compare, swapped)) = comparison(op) {
            return if swapped { self.apply_binary(compare, b, a, mix) } else { self.apply_binary(compare, a, b, mix) };
        }
        let number = mix.promoted().settled();
        let is_float = number.ty().is_float();
        match op {
            BitAnd => self.apply_binary(ir::BinaryOp::And, a, b, mix.settled()),
            BitOr => self.apply_binary(ir::BinaryOp::Or, a, b, mix.settled()),
            BitXor => self.apply_binary(ir::BinaryOp::Xor, a, b, mix.settled()),
            Add => {
                self.apply_binary(ir::BinaryOp::Add, a, b, literal_bounds(a, b, i128::checked_add).unwrap_or(number))
            }
            Subtract => {
                self.apply_binary(ir::BinaryOp::Sub, a, b, literal_bounds(a, b, i128::checked_sub).unwrap_or(number))
            }
            Multiply => {
                self.apply_binary(ir::BinaryOp::Mul, a, b, literal_bounds(a, b, i128::checked_mul).unwrap_or(number))
            }
            Divide => self.apply_binary(ir::BinaryOp::Div, a, b, mix.as_float()),
            Power if is_float => self.apply_binary(ir::BinaryOp::Pow, a, b, number),
            Power => self.apply_library("integer_power", a, b, number),
            FloorDivide if is_float => self.apply_library("float_quotient", a, b, number),
            Modulo if is_float => self.apply_library("float_remainder", a, b, number),
            _ => {
                let zero = self.integer_literal(0);
                let is_divisor = self.apply_binary(ir::BinaryOp::Ne, b, zero, number)?;
                self.check(is_divisor.id, &format!("the divisor of an integer `{op}` is zero"), &[])?;
                self.apply_binary(if op == Modulo { ir::BinaryOp::Mod } else { ir::BinaryOp::FloorDiv }, a, b, number)
            }
        }
    }

    fn apply_library(&mut self, name: &str, a: Leaf, b: Leaf, element: Element) -> Result<Leaf> {
        let arguments = vec![self.convert(a, element)?.into(), self.convert(b, element)?.into()];
        self.call_library(name, arguments).and_then(|result| self.as_leaf(&result))
    }

    /// Compares known strings, and computes exactly with integer literals. The builder folds all else.
    fn fold_known(&mut self, op: BinaryOp, a: Leaf, b: Leaf) -> Result<Option<Leaf>> {
        use BinaryOp::*;
        let (x, y) = match (self.texts.get(&a.id).zip(self.texts.get(&b.id)), a.element.exact().zip(b.element.exact()))
        {
            (Some((a, b)), _) => (a.cmp(b) as i128, 0),
            (_, Some(integers)) => integers,
            _ => return Ok(None),
        };
        let remainder =
            || x.checked_rem(y).map(|rest| if rest != 0 && (rest < 0) != (y < 0) { rest + y } else { rest });
        let exact = match op {
            Equal => return Ok(Some(self.boolean(x == y))),
            NotEqual => return Ok(Some(self.boolean(x != y))),
            Less => return Ok(Some(self.boolean(x < y))),
            LessEqual => return Ok(Some(self.boolean(x <= y))),
            Greater => return Ok(Some(self.boolean(x > y))),
            GreaterEqual => return Ok(Some(self.boolean(x >= y))),
            Divide => return Ok(Some(self.float_literal(x as f64 / y as f64))),
            Power if y < 0 => return Ok(Some(self.float_literal((x as f64).powf(y as f64)))),
            FloorDivide | Modulo if y == 0 => return Ok(None),
            ShiftLeft if !(0..64).contains(&y) => Some(0),
            ShiftRight if y < 0 => Some(x >> 127),
            Product => return Ok(None),
            Add => x.checked_add(y),
            Subtract => x.checked_sub(y),
            Multiply => x.checked_mul(y),
            FloorDivide => remainder().and_then(|rest| x.checked_sub(rest)?.checked_div(y)),
            Modulo => remainder(),
            Power => u32::try_from(y).ok().and_then(|y| x.checked_pow(y)),
            BitAnd => Some(x & y),
            BitOr => Some(x | y),
            BitXor => Some(x ^ y),
            ShiftLeft => u32::try_from(y).ok().and_then(|y| x.checked_mul(2_i128.checked_pow(y)?)),
            ShiftRight => Some(x >> y.min(127)),
        };
        match exact {
            Some(exact) => Ok(Some(self.integer_literal(exact))),
            None => self.fail(StageError::LiteralOverflow),
        }
    }

    fn shift(&mut self, leftwards: bool, a: Leaf, count: Leaf) -> Result<Leaf> {
        let element = match a.element {
            Element::Literal { .. } if count.element.ty() == ScalarType::U64 => count.element,
            Element::BOOL => Element::I32,
            element => element.settled(),
        };
        // The IR shifts only words, and takes the count modulo their width.
        let (wide, bits) = (element.promoted(), 8 * element.ty().bytes() as i64);
        let (a, count) = (self.convert(a, wide)?, self.convert(count, Element::I64)?.id);
        let width = self.build.integer(bits);
        let in_range = self.build.in_bounds(count, width);
        let count = self.build.cast(wide.ty(), count);
        let op = if leftwards { ir::BinaryOp::Shl } else { ir::BinaryOp::Shr };
        let shifted = self.build.binary(op, a.id, count);
        let emptied = if leftwards || !fits(-1, -1, element.ty()) {
            self.build.constant(Scalar::from_integer(wide.ty(), 0))
        } else {
            let sign_bit = self.build.constant(Scalar::from_integer(wide.ty(), (bits - 1).into()));
            self.build.binary(op, a.id, sign_bit)
        };
        let result = self.build.select(in_range, shifted, emptied);
        self.cast(self.like(a, result), element)
    }

    /// The first field in which two tuples or records differ decides. Tables compare row by row.
    fn compare_fields(&mut self, op: BinaryOp, a: &Value<'m>, b: &Value<'m>) -> Result<Leaf> {
        let (left, right) = (a.leaves(), self.align_fields(b, a)?);
        let holds_arrays =
            |value, leaves: &[Leaf]| leaves.iter().any(|&leaf| self.rank(leaf) > self.shape(value).len());
        if holds_arrays(a, &left) || holds_arrays(b, &right) {
            return self.fail(StageError::Operands(op, self.describe(a), self.describe(b)));
        }
        let when_equal = self.boolean(matches!(op, BinaryOp::Equal | BinaryOp::LessEqual | BinaryOp::GreaterEqual));
        left.into_iter().zip(right).try_rfold(when_equal, |rest, (a, b)| {
            let (equal, own) = (self.leaf_binary(BinaryOp::Equal, a, b)?, self.leaf_binary(op, a, b)?);
            self.select(equal, rest, own)
        })
    }

    /// `where(condition, a, b)`.
    pub fn select(&mut self, condition: Leaf, a: Leaf, b: Leaf) -> Result<Leaf> {
        if condition.element != Element::BOOL {
            return self.fail(StageError::NotCondition("where", self.describe(&condition.into())));
        }
        self.elementwise([condition, a, b], |stager, [condition, a, b]| {
            let (mix, (a, b)) = (stager.mix(a, b)?, stager.unify(a, b)?);
            let id = stager.build.select(condition.id, a.id, b.id);
            Ok(stager.like(mix, id))
        })
    }
}

/// The IR's comparison, and whether it takes the operands the other way round.
fn comparison(op: BinaryOp) -> Option<(ir::BinaryOp, bool)> {
    Some(match op {
        BinaryOp::Equal => (ir::BinaryOp::Eq, false),
        BinaryOp::NotEqual => (ir::BinaryOp::Ne, false),
        BinaryOp::Less => (ir::BinaryOp::Lt, false),
        BinaryOp::LessEqual => (ir::BinaryOp::Le, false),
        BinaryOp::Greater => (ir::BinaryOp::Lt, true),
        BinaryOp::GreaterEqual => (ir::BinaryOp::Le, true),
        _ => return None,
    })
}

/// Arithmetic on arrays of literals gives literals too.
fn literal_bounds(a: Leaf, b: Leaf, op: fn(i128, i128) -> Option<i128>) -> Option<Element> {
    let (Element::Literal { low: a, high: b }, Element::Literal { low: c, high: d }) = (a.element, b.element) else {
        return None;
    };
    let corners = [op(a, c)?, op(a, d)?, op(b, c)?, op(b, d)?];
    let (low, high) = (corners.into_iter().min()?, corners.into_iter().max()?);
    fits(low, high, ScalarType::I64).then_some(Element::Literal { low, high })
}
