//! Element types: how they mix, and what converts to what.

use raddle_value::{Scalar, ScalarType};

use super::value::{Id, Leaf, Value};
use super::{Result, StageError, Stager};
use crate::ir::BinaryOp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Typed(ScalarType),
    /// An `f64` made only from integers and literals, which rounds to an `f32` that it meets.
    Weak,
    /// Integer literals between these bounds, held as `i64` until they meet a type.
    Literal {
        low: i128,
        high: i128,
    },
}

impl Element {
    pub const I32: Self = Self::Typed(ScalarType::I32);
    pub const I64: Self = Self::Typed(ScalarType::I64);
    pub const BOOL: Self = Self::Typed(ScalarType::Bool);

    pub fn ty(self) -> ScalarType {
        match self {
            Self::Typed(ty) => ty,
            Self::Weak => ScalarType::F64,
            Self::Literal { .. } => ScalarType::I64,
        }
    }

    /// The value of a literal that is just one number.
    pub fn exact(self) -> Option<i128> {
        match self {
            Self::Literal { low, high } if low == high => Some(low),
            _ => None,
        }
    }

    /// What it is in arithmetic, where nothing is narrower than `i32`.
    pub fn promoted(self) -> Self {
        if matches!(self, Self::Typed(ScalarType::Bool | ScalarType::U8)) { Self::I32 } else { self }
    }

    pub fn as_float(self) -> Self {
        if self.ty().is_float() { self } else { Self::Weak }
    }

    /// A literal as the `i64` that it is when it meets no type.
    pub fn settled(self) -> Self {
        if let Self::Literal { .. } = self { Self::I64 } else { self }
    }

    fn mix(self, other: Self) -> Option<Self> {
        use {Element::*, ScalarType::*};
        let holds = |a: ScalarType, b: ScalarType| b.range().is_some_and(|(low, high)| fits(low, high, a));
        Some(match (self, other) {
            (Typed(Str), _) | (_, Typed(Str)) => return (self == other).then_some(self),
            (Literal { low: a, high: b }, Literal { low: c, high: d }) => match (a.min(c), b.max(d)) {
                (low, high) if fits(low, high, I64) => Literal { low, high },
                (low, _) => Typed(if low < 0 { I64 } else { U64 }),
            },
            (Typed(F64), _) | (_, Typed(F64)) => Typed(F64),
            (Typed(F32), _) | (_, Typed(F32)) => Typed(F32),
            (Weak, _) | (_, Weak) => Weak,
            (Typed(ty), Literal { low, high }) | (Literal { low, high }, Typed(ty)) => match ty {
                Bool if fits(low, high, I32) => Typed(I32),
                Bool => Typed(I64),
                // The bounds of a choice among literals may be loose, so they alone do not make an error.
                _ if low < high && !fits(low, high, ty) => return Typed(ty).mix(Typed(I64)),
                _ => Typed(ty),
            },
            (Typed(a), Typed(b)) if holds(a, b) => self,
            (Typed(a), Typed(b)) if holds(b, a) => other,
            (Typed(_), Typed(_)) => return None,
        })
    }
}

pub fn fits(low: i128, high: i128, ty: ScalarType) -> bool {
    ty.range().is_none_or(|(least, greatest)| least <= low && high <= greatest)
}

impl<'m> Stager<'m> {
    /// The first of the two, retyped as their mix would be, to pass to [`Self::convert_like`].
    pub fn mix(&self, a: Leaf, b: Leaf) -> Result<Leaf> {
        match a.element.mix(b.element) {
            Some(element) => Ok(Leaf { element, origin: if element == a.element { a.origin } else { b.origin }, ..a }),
            None => self.fail(StageError::NoMix(a.element.ty(), b.element.ty())),
        }
    }

    pub fn convert_like(&mut self, leaf: Leaf, model: Leaf) -> Result<Leaf> {
        Ok(Leaf { origin: model.origin, ..self.convert(leaf, model.element)? })
    }

    /// Converts both to their mix.
    pub fn unify(&mut self, a: Leaf, b: Leaf) -> Result<(Leaf, Leaf)> {
        let mix = self.mix(a, b)?;
        Ok((self.convert_like(a, mix)?, self.convert_like(b, mix)?))
    }

    /// Converts as assignment and arguments do: only to a type that mixing would give.
    pub fn widen(&mut self, leaf: Leaf, ty: ScalarType) -> Result<Leaf> {
        let is_literal = matches!(leaf.element, Element::Literal { .. }) && ty.is_integer();
        if is_literal || leaf.element.mix(Element::Typed(ty)) == Some(Element::Typed(ty)) {
            return self.convert(leaf, Element::Typed(ty));
        }
        self.fail(StageError::Narrowing { from: leaf.element.ty(), to: ty, origin: leaf.origin })
    }

    /// Converts without the program asking, so a literal must fit.
    pub fn convert(&mut self, leaf: Leaf, element: Element) -> Result<Leaf> {
        match leaf.element {
            Element::Literal { low, high } if !fits(low, high, element.ty()) => {
                let value = if fits(low, low, element.ty()) { high } else { low };
                self.fail(StageError::LiteralRange(value, element.ty(), leaf.origin))
            }
            _ => self.cast(leaf, element),
        }
    }

    pub fn cast(&mut self, leaf: Leaf, element: Element) -> Result<Leaf> {
        let ty = element.ty();
        if leaf.element == element {
            return Ok(leaf);
        }
        if leaf.element.ty() == ty {
            return Ok(Leaf { stretching: leaf.stretching, ..self.leaf(leaf.id, element) });
        }
        self.elementwise([leaf], |stager, [scalar]| {
            let id = match scalar.element.exact() {
                Some(exact) => stager.build.constant(Scalar::from_integer(ty, exact)),
                None => stager.build.cast(ty, scalar.id),
            };
            Ok(stager.leaf(id, element))
        })
    }

    /// Makes a leaf fit to keep in an array: a literal past `i64` takes a type that holds it.
    pub fn storable(&mut self, leaf: Leaf) -> Result<Leaf> {
        Ok(self.unify(leaf, leaf)?.0)
    }

    /// Gives literals and weak floats the types that they have when they meet no other.
    pub fn harden(&mut self, value: &Value<'m>) -> Result<Value<'m>> {
        self.map_leaves(value, 0, |stager, leaf| stager.convert(leaf, Element::Typed(leaf.element.ty())))
    }

    pub fn as_leaf(&self, value: &Value) -> Result<Leaf> {
        if let Value::Leaf(leaf) = value { Ok(*leaf) } else { self.expected("a scalar or an array", value) }
    }

    /// An index, a size or a bound, as an `i64`.
    pub fn as_integer(&mut self, value: &Value) -> Result<Id> {
        match *value {
            Value::Leaf(leaf) if self.rank(leaf) == 0 && leaf.element.ty().is_integer() => {
                if leaf.element.ty() == ScalarType::U64 {
                    let greatest = self.build.constant(Scalar::from_integer(ScalarType::U64, i64::MAX.into()));
                    let fits = self.build.binary(BinaryOp::Le, leaf.id, greatest);
                    self.check(fits, "{} is too large for an index or a size", &[leaf.id])?;
                }
                Ok(self.convert(leaf, Element::I64)?.id)
            }
            Value::Leaf(leaf) if leaf.element.ty().is_float() => {
                self.fail(StageError::FloatIndex(self.describe(value)))
            }
            _ => self.expected("an integer", value),
        }
    }

    /// What `keyword` tests.
    pub fn as_condition(&self, value: &Value, keyword: &'static str) -> Result<Id> {
        match *value {
            Value::Leaf(leaf) if self.rank(leaf) > 0 => {
                self.fail(StageError::ArrayCondition(keyword, self.describe(value)))
            }
            Value::Leaf(leaf) if leaf.element == Element::BOOL => Ok(leaf.id),
            _ => self.fail(StageError::NotCondition(keyword, self.describe(value))),
        }
    }
}
