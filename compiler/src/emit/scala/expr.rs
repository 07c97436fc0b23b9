//! Scala for LIR expressions.
//!
//! The JVM has no unsigned types. A `u32` is an `Int` and a `u64` a `Long` with the same bits; a `u8` is an `Int` from
//! 0 to 255, and a `Byte` in an array.

use std::fmt::{self, Display};

use itertools::Itertools;
use raddle_value::Scalar;
use raddle_value::ScalarType::{self, *};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::names::Names;
use crate::ir::{self, BinaryOp, UnaryOp};
use crate::lir::{Expr, ExprKind, Intrinsic, OnJvm, Type, Var};

pub struct Expressions {
    pub names: Names,
    /// The `i64` loop counters that are held in an `Int`, with which the JVM makes faster loops.
    pub narrow: FxHashSet<Var>,
    /// The lanes that each mask selects, unless they are integers.
    pub masks: FxHashMap<Var, ScalarType>,
    pub vector_bytes: usize,
}

pub struct Code {
    text: String,
    binding: Binding,
}

/// How tightly an expression holds together. Scala ranks the bitwise operators unlike C, so they get parentheses.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Loose,
    Comparison,
    Sum,
    Product,
    Prefix,
    Atom,
}

impl Expressions {
    pub fn value(&self, expr: &Expr) -> Code {
        match &expr.kind {
            _ if expr.ty.lanes().is_some() => self.vector(expr),
            ExprKind::Constant(scalar) => constant(*scalar),
            ExprKind::Var(var) if self.narrow.contains(var) => Code::atom(self.names.get(*var)).member("toLong"),
            ExprKind::Var(var) => Code::atom(self.names.get(*var)),
            ExprKind::Load { from, at } => wrapped(expr.ty.element(), self.cell(*from, at)),
            ExprKind::Op { op, wraps } => match &**op {
                ir::Expr::Binary(op @ (BinaryOp::FloorDiv | BinaryOp::Mod), a, b)
                    if !wraps && matches!(a.ty.element(), I32 | I64) =>
                {
                    self.value(a).infix(if *op == BinaryOp::Mod { "%" } else { "/" }, Binding::Product, self.value(b))
                }
                ir::Expr::Unary(op, a) => unary(*op, a.ty.element(), self.value(a)),
                ir::Expr::Binary(op, a, b) => binary(*op, a.ty.element(), self.value(a), self.value(b)),
                ir::Expr::Select(condition, a, b) => choice(self.value(condition), self.value(a), self.value(b)),
                ir::Expr::Cast(I32 | U32, a) if a.ty.element().is_integer() => self.int(a),
                ir::Expr::Cast(to, a) => cast(a.ty.element(), *to, self.value(a)),
                ir::Expr::Bitcast(to, a) => bitcast(a.ty.element(), *to, self.value(a)),
            },
            ExprKind::Intrinsic(intrinsic, arguments) => match intrinsic {
                Intrinsic::Jvm(OnJvm::Fma) => Code::call("Math.fma", [0, 1, 2].map(|at| self.value(&arguments[at]))),
                Intrinsic::Jvm(OnJvm::Length) => self.value(&arguments[0]).member("length.toLong"),
                Intrinsic::Any => self.value(&arguments[0]).member("anyTrue()"),
                Intrinsic::Count => self.value(&arguments[0]).member("trueCount().toLong"),
                Intrinsic::FirstLane => self.value(&arguments[0]).member("firstTrue().toLong"),
                _ => Code::atom(NATIVE_ONLY),
            },
            ExprKind::Extern { .. } => Code::atom(NATIVE_ONLY),
        }
    }

    pub fn cell(&self, array: Var, at: &Expr) -> Code {
        Code::call(self.names.get(array), [self.int(at)])
    }

    /// The value as an array holds it.
    pub fn stored(&self, expr: &Expr) -> Code {
        if expr.ty.element() == U8 { self.value(expr).member("toByte") } else { self.value(expr) }
    }

    /// The low 32 bits of an integer, which are all of an index. Sums and products need only their operands' low bits.
    pub fn int(&self, expr: &Expr) -> Code {
        match &expr.kind {
            _ if expr.ty.element().bytes() < 8 => self.value(expr),
            ExprKind::Constant(scalar) => constant(scalar.cast(I32)),
            ExprKind::Var(var) if self.narrow.contains(var) => Code::atom(self.names.get(*var)),
            ExprKind::Op { op, .. } => match &**op {
                ir::Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), a, b) => {
                    binary(*op, I32, self.int(a), self.int(b))
                }
                ir::Expr::Cast(_, a) if a.ty.element().is_integer() => self.int(a),
                _ => self.value(expr).member("toInt"),
            },
            _ => self.value(expr).member("toInt"),
        }
    }

    /// The `Int` that is nearest to an `i64`.
    pub fn saturated(&self, expr: &Expr) -> Code {
        match expr.kind {
            ExprKind::Constant(scalar) => constant(Scalar::from_float(I32, scalar.float())),
            _ => Code::call("Rd.saturate", [self.value(expr)]),
        }
    }

    /// A scalar's bytes in a `Long`, as `support/abi.h` has it.
    pub fn word(&self, expr: &Expr) -> Code {
        match expr.ty {
            Type::Scalar(I64 | U64) | Type::Buffer(_) => self.value(expr),
            _ => Code::call("Rd.word", [self.value(expr)]),
        }
    }

    /// The product of `sizes`, checked against the JVM's limit.
    pub fn length(&self, sizes: &[Expr]) -> Code {
        let small = |size: &Expr| i32::try_from(size.as_integer()?).ok();
        match sizes.iter().try_fold(1_i32, |product, size| product.checked_mul(small(size)?)) {
            Some(product) => Code::atom(product),
            None => {
                let product = sizes.iter().map(|size| self.value(size)).reduce(|a, b| Code::call("Rd.times", [a, b]));
                Code::call("Rd.length", [product.unwrap_or(Code::atom(1))])
            }
        }
    }
}

/// Stands for what only native code can do. The driver refuses such a program before it compiles it.
pub const NATIVE_ONLY: &str = "Rd.nativeOnly()";

pub fn type_name(ty: Type) -> String {
    match ty {
        Type::Scalar(element) | Type::Vector(element, _) => scalar_name(element).into(),
        Type::Pointer(U8) | Type::Buffer(U8) => "Array[Byte]".into(),
        Type::Pointer(element) | Type::Buffer(element) => format!("Array[{}]", scalar_name(element)),
    }
}

/// What a variable holds before it is assigned.
pub fn blank(ty: Type) -> Code {
    if let Type::Scalar(element) = ty { constant(Scalar::from_word(element, 0)) } else { Code::atom("null") }
}

pub fn input(ty: Type, word: usize) -> Code {
    let Type::Scalar(element) = ty else {
        return Code::call(&format!("rd_array[{}]", type_name(ty)), [Code::atom(word)]);
    };
    from_word(element, Code::call("rd_word", [Code::atom(word)]))
}

pub fn from_word(element: ScalarType, word: Code) -> Code {
    let bits = [U8, U32, U64][element.bytes() / 4];
    bitcast(bits, element, cast(U64, bits, word))
}

pub fn scalar_name(ty: ScalarType) -> &'static str {
    match ty {
        Bool => "Boolean",
        U8 | I32 | U32 | Str => "Int",
        I64 | U64 => "Long",
        F32 => "Float",
        F64 => "Double",
    }
}

pub fn constant(scalar: Scalar) -> Code {
    let (word, float, class) = (scalar.word(), scalar.float(), scalar_name(scalar.ty()));
    let text = match scalar.ty() {
        Bool => (word != 0).to_string(),
        U8 | I32 | U32 | Str => (word as i32).to_string(),
        I64 | U64 => format!("{}L", word as i64),
        _ if float.is_nan() => format!("{class}.NaN"),
        _ if float.is_infinite() => format!("{class}.{}Infinity", if float > 0.0 { "Positive" } else { "Negative" }),
        F32 => format!("{:?}f", float as f32),
        F64 => format!("{float:?}"),
    };
    Code { binding: if text.starts_with('-') { Binding::Prefix } else { Binding::Atom }, text }
}

fn unary(op: UnaryOp, ty: ScalarType, a: Code) -> Code {
    use UnaryOp::*;
    let name = match op {
        Neg => return wrapped(ty, a.prefixed('-')),
        Not if ty == Bool => return a.prefixed('!'),
        Not => return wrapped(ty, a.prefixed('~')),
        Abs if matches!(ty, Bool | U8 | U32 | U64) => return a,
        Abs => return Code::call("Math.abs", [a]),
        Popcount => return Code::call("Rd.popcount", [a]),
        Round => "Math.rint".into(),
        Rsqrt | Log2 | Erf => format!("Rd.{}", op.name()),
        _ => format!("Math.{}", op.name()),
    };
    in_doubles(ty, &name, [a])
}

fn binary(op: BinaryOp, ty: ScalarType, a: Code, b: Code) -> Code {
    use {BinaryOp::*, Binding::*};
    let unsigned = matches!(ty, U32 | U64);
    let (symbol, binding) = match op {
        Add => return wrapped(ty, a.infix("+", Sum, b)),
        Sub => return wrapped(ty, a.infix("-", Sum, b)),
        Mul => return wrapped(ty, a.infix("*", Product, b)),
        Pow => return in_doubles(ty, "Rd.pow", [a, b]),
        Atan2 => return in_doubles(ty, "Math.atan2", [a, b]),
        Min | Max | FloorDiv | Mod | Lt | Le if unsigned => {
            return Code::call(&format!("Unsigned.{}", op.name()), [a, b]);
        }
        Min | Max if !ty.is_float() => return Code::call(&format!("Math.{}", op.name()), [a, b]),
        Min | Max | FloorDiv | Mod => return Code::call(&format!("Rd.{}", op.name()), [a, b]),
        Div => ("/", Product),
        Fmod => ("%", Product),
        And => (if ty == Bool { "&&" } else { "&" }, Loose),
        Or => (if ty == Bool { "||" } else { "|" }, Loose),
        Xor => ("^", Loose),
        Shl => ("<<", Loose),
        Shr => (if unsigned { ">>>" } else { ">>" }, Loose),
        Eq => ("==", Comparison),
        Ne => ("!=", Comparison),
        Lt => ("<", Comparison),
        Le => ("<=", Comparison),
    };
    a.infix(symbol, binding, b)
}

/// Java's own conversions of floats to `Int` and `Long` saturate, and give 0 for NaN.
fn cast(from: ScalarType, to: ScalarType, a: Code) -> Code {
    let number = |ty, value| constant(Scalar::from_integer(ty, value));
    match (from, to) {
        (Bool, _) => choice(a, number(to, 1), number(to, 0)),
        (_, Bool) => a.infix("!=", Binding::Comparison, number(from, 0)),
        (F32 | F64, U8 | U32 | U64) => Code::call(&format!("Unsigned.{to}"), [cast(from, F64, a)]),
        (U32, I64 | U64 | F32 | F64) => cast(I64, to, Code::call("Integer.toUnsignedLong", [a])),
        (U64, F32 | F64) => Code::call(&format!("Unsigned.to{}", scalar_name(to)), [a]),
        _ if scalar_name(from) == scalar_name(to) => wrapped(to, a),
        _ => wrapped(to, a.member(&format!("to{}", scalar_name(to)))),
    }
}

fn bitcast(from: ScalarType, to: ScalarType, a: Code) -> Code {
    match (from.is_float(), to.is_float()) {
        _ if from == to => a,
        (true, _) => Code::call("Rd.bits", [a]),
        (_, true) => Code::call("Rd.fromBits", [a]),
        _ => cast(from, to, a),
    }
}

fn choice(condition: Code, a: Code, b: Code) -> Code {
    Code { text: format!("if ({condition}) {} else {b}", a.at_least(Binding::Comparison)), binding: Binding::Loose }
}

/// Brings an `Int` or a `Byte` into the range of `ty`.
fn wrapped(ty: ScalarType, a: Code) -> Code {
    if ty == U8 { a.infix("&", Binding::Loose, Code::atom("0xff")) } else { a }
}

/// Calls a function that takes and gives `Double`s.
fn in_doubles<const N: usize>(ty: ScalarType, name: &str, arguments: [Code; N]) -> Code {
    cast(F64, ty, Code::call(name, arguments.map(|argument| cast(ty, F64, argument))))
}

impl Code {
    pub fn atom(text: impl Display) -> Self {
        Self { text: text.to_string(), binding: Binding::Atom }
    }

    pub fn call<const N: usize>(name: &str, arguments: [Self; N]) -> Self {
        Self::atom(format_args!("{name}({})", arguments.iter().format(", ")))
    }

    pub fn method<const N: usize>(self, name: &str, arguments: [Self; N]) -> Self {
        self.member(&Self::call(name, arguments).text)
    }

    pub fn member(self, name: &str) -> Self {
        Self::atom(format_args!("{}.{name}", self.at_least(Binding::Atom)))
    }

    fn prefixed(self, symbol: char) -> Self {
        Self { text: format!("{symbol}{}", self.at_least(Binding::Atom)), binding: Binding::Prefix }
    }

    fn infix(self, symbol: &str, binding: Binding, other: Self) -> Self {
        let (left, right) = match binding {
            Binding::Sum => (Binding::Sum, Binding::Product),
            Binding::Product => (Binding::Product, Binding::Prefix),
            _ if matches!(symbol, "&&" | "||") => (Binding::Comparison, Binding::Comparison),
            _ => (Binding::Sum, Binding::Sum),
        };
        Self { text: format!("{} {symbol} {}", self.at_least(left), other.at_least(right)), binding }
    }

    fn at_least(self, binding: Binding) -> String {
        if self.binding < binding { format!("({})", self.text) } else { self.text }
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
