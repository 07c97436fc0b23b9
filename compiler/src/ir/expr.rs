//! Scalar operations and their meaning, shared by constant folding and the interpreter.

use raddle_value::{Scalar, ScalarType};

use super::Value;

const FUNCTION_COST: usize = 24;

/// A pure operation that cannot fail, so it may run anywhere that its operands exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expr<T = Value> {
    Unary(UnaryOp, T),
    /// Both operands have one type.
    Binary(BinaryOp, T, T),
    Select(T, T, T),
    Cast(ScalarType, T),
    /// The same bits as another type of the same width.
    Bitcast(ScalarType, T),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    /// Logical on `bool`, bitwise on integers.
    Not,
    Abs,
    /// On integers; keeps the type.
    Popcount,
    // The rest take floats.
    Floor,
    Ceil,
    /// Ties go to even.
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Log10,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Tanh,
    Erf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    // On integers, which wrap, and floats.
    Add,
    Sub,
    Mul,
    // On any type; a NaN wins.
    Min,
    Max,
    // On floats. `Fmod` has the sign of the dividend, as in C.
    Div,
    Fmod,
    Pow,
    Atan2,
    // On integers, rounding down. A zero divisor gives 0.
    FloorDiv,
    Mod,
    // On integers and `bool`.
    And,
    Or,
    Xor,
    // On 32-bit and 64-bit integers. The count is taken modulo the width.
    Shl,
    Shr,
    // On any type.
    Eq,
    Ne,
    Lt,
    Le,
}

impl<T> Expr<T> {
    pub fn as_ref(&self) -> Expr<&T> {
        match self {
            Self::Unary(op, a) => Expr::Unary(*op, a),
            Self::Binary(op, a, b) => Expr::Binary(*op, a, b),
            Self::Select(condition, a, b) => Expr::Select(condition, a, b),
            Self::Cast(ty, a) => Expr::Cast(*ty, a),
            Self::Bitcast(ty, a) => Expr::Bitcast(*ty, a),
        }
    }

    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Expr<U> {
        match self {
            Self::Unary(op, a) => Expr::Unary(op, change(a)),
            Self::Binary(op, a, b) => Expr::Binary(op, change(a), change(b)),
            Self::Select(condition, a, b) => Expr::Select(change(condition), change(a), change(b)),
            Self::Cast(ty, a) => Expr::Cast(ty, change(a)),
            Self::Bitcast(ty, a) => Expr::Bitcast(ty, change(a)),
        }
    }

    pub fn all(self, mut holds: impl FnMut(T) -> bool) -> bool {
        let mut all = true;
        self.map(|operand| all &= holds(operand));
        all
    }

    /// Whether it is a function such as `exp`, which takes a polynomial.
    pub fn is_function(self) -> bool {
        self.cost() >= FUNCTION_COST
    }

    /// Roughly how many simple instructions it takes.
    pub fn cost(self) -> usize {
        use {BinaryOp::*, UnaryOp::*};
        match self {
            Self::Unary(Sqrt | Rsqrt, _) | Self::Binary(Div | FloorDiv | Mod, ..) => 8,
            Self::Unary(Neg | Not | Abs | Popcount | Floor | Ceil | Round, _) => 1,
            Self::Unary(..) | Self::Binary(Fmod | Pow | Atan2, ..) => FUNCTION_COST,
            _ => 1,
        }
    }
}

impl Expr<ScalarType> {
    pub fn result_type(self) -> ScalarType {
        match self {
            Self::Binary(op, ..) if op.compares() => ScalarType::Bool,
            Self::Unary(_, ty) | Self::Binary(_, ty, _) | Self::Select(_, ty, _) => ty,
            Self::Cast(ty, _) | Self::Bitcast(ty, _) => ty,
        }
    }
}

impl Expr<Scalar> {
    pub fn evaluate(self) -> Scalar {
        match self {
            Self::Unary(op, a) => match a.integer() {
                Some(integer) => Scalar::from_integer(a.ty(), op.on_integer(a, integer)),
                None => Scalar::from_float(a.ty(), op.on_float(a.float())),
            },
            Self::Binary(op, a, b) => match (a.integer(), b.integer()) {
                (Some(x), Some(y)) if op.compares() => op.compare(x, y).into(),
                (Some(x), Some(y)) => Scalar::from_integer(a.ty(), op.on_integers(a.ty(), x, y)),
                _ if op.compares() => op.compare(a.float(), b.float()).into(),
                // An f64 has over twice the digits of an f32, so rounding twice gives the f32 operation's result.
                _ => Scalar::from_float(a.ty(), op.on_floats(a.float(), b.float())),
            },
            Self::Select(condition, a, b) => [b, a][condition.word() as usize],
            Self::Cast(ty, a) => a.cast(ty),
            Self::Bitcast(ty, a) => Scalar::from_word(ty, a.word()),
        }
    }
}

impl UnaryOp {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn on_integer(self, scalar: Scalar, x: i128) -> i128 {
        match self {
            Self::Neg => -x,
            Self::Not if scalar.ty() == ScalarType::Bool => 1 - x,
            Self::Not => !x,
            Self::Abs => x.abs(),
            Self::Popcount => scalar.word().count_ones().into(),
            _ => unreachable!("{self:?} takes a float"),
        }
    }

    fn on_float(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Log2 => x.log2(),
            Self::Log10 => x.log10(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Tanh => x.tanh(),
            Self::Erf => libm::erf(x),
            Self::Not | Self::Popcount => unreachable!("{self:?} takes an integer"),
        }
    }
}

impl BinaryOp {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// Whether it is associative and commutative, and so can be a sink's operator.
    pub fn reduces(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max | Self::And | Self::Or | Self::Xor)
    }

    /// Whether, on this type, the order of a reduction's terms cannot change its result.
    pub fn reduces_exactly(self, ty: ScalarType) -> bool {
        self.reduces() && (!ty.is_float() || matches!(self, Self::Min | Self::Max))
    }

    /// The value that a reduction by this operator starts from.
    pub fn identity(self, ty: ScalarType) -> Scalar {
        match self {
            Self::Mul => Scalar::from_integer(ty, 1),
            Self::And => Scalar::from_integer(ty, -1),
            Self::Min => Scalar::from_float(ty, f64::INFINITY),
            Self::Max if ty != ScalarType::Bool => Scalar::from_float(ty, f64::NEG_INFINITY),
            _ => Scalar::from_integer(ty, 0),
        }
    }

    fn compare<T: PartialOrd>(self, x: T, y: T) -> bool {
        match self {
            Self::Eq => x == y,
            Self::Ne => x != y,
            Self::Lt => x < y,
            _ => x <= y,
        }
    }

    fn on_integers(self, ty: ScalarType, x: i128, y: i128) -> i128 {
        let count = y & (8 * ty.bytes() as i128 - 1);
        let quotient = || x / y - i128::from(x % y != 0 && (x < 0) != (y < 0));
        match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x.wrapping_mul(y),
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::FloorDiv | Self::Mod if y == 0 => 0,
            Self::FloorDiv => quotient(),
            Self::Mod => x - y * quotient(),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::Shl => x << count,
            Self::Shr => x >> count,
            _ => unreachable!("{self:?} takes floats"),
        }
    }

    fn on_floats(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Min if x < y || x.is_nan() => x,
            Self::Max if x > y || x.is_nan() => x,
            Self::Min | Self::Max => y,
            Self::Div => x / y,
            Self::Fmod => x % y,
            Self::Pow => x.powf(y),
            Self::Atan2 => x.atan2(y),
            _ => unreachable!("{self:?} takes integers"),
        }
    }
}
