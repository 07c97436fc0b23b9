//! Scalar types and values.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScalarType {
    Bool,
    U8,
    I32,
    I64,
    U32,
    U64,
    F32,
    F64,
    /// Stored as an `i32` position in a sorted dictionary, so that codes compare as their strings do.
    Str,
}

impl ScalarType {
    pub const ALL: [Self; 9] =
        [Self::Bool, Self::U8, Self::I32, Self::I64, Self::U32, Self::U64, Self::F32, Self::F64, Self::Str];

    pub fn name(self) -> &'static str {
        ["bool", "u8", "i32", "i64", "u32", "u64", "f32", "f64", "str"][self as usize]
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::I32 | Self::U32 | Self::F32 | Self::Str => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I32 | Self::I64 | Self::U32 | Self::U64)
    }

    /// The least and greatest value of a type that is not a float.
    pub fn range(self) -> Option<(i128, i128)> {
        match self {
            Self::Bool => Some((0, 1)),
            Self::U8 => Some((0, u8::MAX.into())),
            Self::I32 | Self::Str => Some((i32::MIN.into(), i32::MAX.into())),
            Self::I64 => Some((i64::MIN.into(), i64::MAX.into())),
            Self::U32 => Some((0, u32::MAX.into())),
            Self::U64 => Some((0, u64::MAX.into())),
            Self::F32 | Self::F64 => None,
        }
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A typed scalar. Equality is by bits, so a NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    ty: ScalarType,
    word: u64,
}

impl Scalar {
    /// The scalar whose bytes are the low bytes of `word`: the form in which scalars cross to generated code.
    pub fn from_word(ty: ScalarType, word: u64) -> Self {
        Self { ty, word: word & (u64::MAX >> (64 - 8 * ty.bytes())) }
    }

    /// Wraps to an integer type, rounds to a float type, and is true when not zero.
    pub fn from_integer(ty: ScalarType, value: i128) -> Self {
        match ty {
            ScalarType::Bool => (value != 0).into(),
            ScalarType::F32 => Self::from_word(ty, (value as f32).to_bits().into()),
            ScalarType::F64 => Self::from_word(ty, (value as f64).to_bits()),
            _ => Self::from_word(ty, value as u64),
        }
    }

    /// Rounds to a float type; truncates and saturates to an integer type, with NaN as 0.
    pub fn from_float(ty: ScalarType, value: f64) -> Self {
        match (ty, ty.range()) {
            (ScalarType::Bool, _) => (value != 0.0).into(),
            (_, Some((least, greatest))) => Self::from_integer(ty, (value as i128).clamp(least, greatest)),
            (ScalarType::F32, _) => Self::from_word(ty, (value as f32).to_bits().into()),
            _ => Self::from_word(ty, value.to_bits()),
        }
    }

    pub fn ty(self) -> ScalarType {
        self.ty
    }

    pub fn word(self) -> u64 {
        self.word
    }

    /// The exact value, unless this is a float.
    pub fn integer(self) -> Option<i128> {
        match self.ty {
            ScalarType::F32 | ScalarType::F64 => None,
            ScalarType::I32 | ScalarType::Str => Some((self.word as i32).into()),
            ScalarType::I64 => Some((self.word as i64).into()),
            _ => Some(self.word.into()),
        }
    }

    /// The value as an `f64`, which rounds only large integers.
    pub fn float(self) -> f64 {
        match (self.ty, self.integer()) {
            (_, Some(integer)) => integer as f64,
            (ScalarType::F32, _) => f32::from_bits(self.word as u32).into(),
            _ => f64::from_bits(self.word),
        }
    }

    /// Converts as the language's `f32(x)` or `i32(x)` does.
    pub fn cast(self, ty: ScalarType) -> Self {
        match self.integer() {
            Some(integer) => Self::from_integer(ty, integer),
            None => Self::from_float(ty, self.float()),
        }
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self { ty: ScalarType::Bool, word: value.into() }
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self { ty: ScalarType::I64, word: value as u64 }
    }
}
