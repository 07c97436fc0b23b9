//! Scala for expressions on one register, in terms of `jdk.incubator.vector` and the constants of `Lanes.scala`.

use raddle_value::ScalarType::{self, *};

use super::expr::{Code, Expressions};
use crate::ir::{self, BinaryOp, UnaryOp};
use crate::lir::{Expr, ExprKind, Intrinsic, OnJvm, Type, Var};

impl Expressions {
    pub fn vector(&self, expr: &Expr) -> Code {
        let element = expr.ty.element();
        let (class, species) = (vector_class(element), species(element));
        match &expr.kind {
            _ if element == Bool => self.mask(expr, self.mask_element(expr)),
            ExprKind::Var(var) => Code::atom(self.names.get(*var)),
            ExprKind::Load { from, at } if from.ty.element().bytes() == 1 => {
                let load = if from.ty.element() == Bool { "fromBooleanArray" } else { "fromArray" };
                let bytes =
                    Code::atom(format_args!("ByteVector.{load}(Bytes, {}, {})", self.names.get(*from), self.int(at)));
                wrapped(U8, Code::atom(format_args!("{bytes}.convertShape(B2I, Ints, 0).asInstanceOf[IntVector]")))
            }
            ExprKind::Load { from, at } => {
                Code::atom(format_args!("{class}.fromArray({species}, {}, {})", self.names.get(*from), self.int(at)))
            }
            ExprKind::Op { op, .. } => self.vector_operation(op, element),
            ExprKind::Intrinsic(intrinsic, arguments) => {
                let (kind, argument) = (kind(element), |at: usize| self.value(&arguments[at]));
                match intrinsic {
                    Intrinsic::Splat => Code::atom(format_args!("{class}.broadcast({species}, {})", argument(0))),
                    Intrinsic::Iota => Code::atom(format_args!("{kind}Iota")),
                    Intrinsic::Jvm(OnJvm::Fma) => argument(0).method("fma", [argument(1), argument(2)]),
                    Intrinsic::Jvm(OnJvm::SwapHalves) => swapped(element, argument(0)),
                    _ => argument(0)
                        .method("blend", [swapped(element, argument(1)), Code::atom(format_args!("{kind}High"))]),
                }
            }
            ExprKind::Constant(_) | ExprKind::Extern { .. } => unreachable!("these are scalars"),
        }
    }

    fn vector_operation(&self, op: &ir::Expr<Expr>, element: ScalarType) -> Code {
        use {BinaryOp::*, UnaryOp::*};
        match op {
            ir::Expr::Unary(op @ (Neg | Not), a) => wrapped(element, self.vector(a).method(&op.name(), [])),
            ir::Expr::Unary(op, a) => self.vector(a).method(&op.name(), []),
            ir::Expr::Binary(op @ (Xor | Shl | Shr), a, b) => {
                let operator = match op {
                    Xor => "XOR",
                    Shl => "LSHL",
                    _ if matches!(element, I32 | I64) => "ASHR",
                    _ => "LSHR",
                };
                // One count for all lanes has an instruction of its own.
                let b = match &b.kind {
                    ExprKind::Intrinsic(Intrinsic::Splat, count) if *op != Xor => self.value(&count[0]),
                    _ => self.vector(b),
                };
                self.vector(a).method("lanewise", [Code::atom(operator), b])
            }
            ir::Expr::Binary(op, a, b) => {
                let result = self.vector(a).method(&op.name(), [self.vector(b)]);
                if matches!(op, Add | Sub | Mul) { wrapped(element, result) } else { result }
            }
            ir::Expr::Select(mask, a, b) => self.vector(b).method("blend", [self.vector(a), self.mask(mask, element)]),
            ir::Expr::Cast(_, a) | ir::Expr::Bitcast(_, a) if kind(a.ty.element()) == kind(element) => {
                wrapped(element, self.vector(a))
            }
            ir::Expr::Cast(_, a) => {
                let (letter, class) = (|element| &kind(element)[..1], vector_class(element));
                let conversion =
                    format!("convert({}2{}, 0).asInstanceOf[{class}]", letter(a.ty.element()), letter(element));
                wrapped(element, self.vector(a).member(&conversion))
            }
            ir::Expr::Bitcast(_, a) if element.is_float() => self.vector(a).method("viewAsFloatingLanes", []),
            ir::Expr::Bitcast(_, a) => self.vector(a).method("viewAsIntegralLanes", []),
        }
    }

    /// A mask as one that selects lanes of `element`.
    pub fn mask(&self, expr: &Expr, element: ScalarType) -> Code {
        use BinaryOp::*;
        let own = match &expr.kind {
            ExprKind::Intrinsic(_, value) => {
                return Code::atom(species(element)).method("maskAll", [self.value(&value[0])]);
            }
            ExprKind::Var(var) => Code::atom(self.names.get(*var)),
            ExprKind::Op { op, .. } => match &**op {
                ir::Expr::Unary(_, a) => return self.mask(a, element).method("not", []),
                ir::Expr::Binary(op @ (And | Or), a, b) => {
                    return self.mask(a, element).method(&op.name(), [self.mask(b, element)]);
                }
                ir::Expr::Binary(op, a, b) => {
                    self.vector(a).method("compare", [Code::atom(op.name().to_uppercase()), self.vector(b)])
                }
                _ => unreachable!("splitting leaves no other operation on masks"),
            },
            _ => unreachable!("masks are loaded as numbers"),
        };
        if kind(self.mask_element(expr)) == kind(element) {
            own
        } else {
            own.method("cast", [Code::atom(species(element))])
        }
    }

    /// The lanes that a mask selects if it is not cast.
    pub fn mask_element(&self, expr: &Expr) -> ScalarType {
        match &expr.kind {
            ExprKind::Var(var) if self.masks.contains_key(var) => self.masks[var],
            ExprKind::Op { op, .. } => match &**op {
                ir::Expr::Binary(_, a, _) if a.ty.element() != Bool => a.ty.element(),
                ir::Expr::Binary(_, _, a) | ir::Expr::Unary(_, a) => self.mask_element(a),
                _ => self.integer_like(expr.ty),
            },
            _ => self.integer_like(expr.ty),
        }
    }

    /// The integer type that has as many lanes in a register.
    pub fn integer_like(&self, ty: Type) -> ScalarType {
        if ty.lanes() == Some(self.vector_bytes / 8) { I64 } else { I32 }
    }

    /// The value for a variable that is assigned, or shared between methods.
    pub fn assignable(&self, expr: &Expr) -> Code {
        let Type::Vector(Bool, _) = expr.ty else { return self.value(expr) };
        let element = self.integer_like(expr.ty);
        let is_logical = matches!(&expr.kind, ExprKind::Op { op, .. } if matches!(**op, ir::Expr::Binary(BinaryOp::And | BinaryOp::Or, ..)));
        // Java 17 merges masks in a register only if they all come from logical operations.
        match self.mask(expr, element) {
            mask if is_logical => mask,
            mask => mask.method("and", [Code::atom(species(element)).method("maskAll", [Code::atom(true)])]),
        }
    }

    /// The cast tells the JIT the vector's class, without which it may leave the store to slow Java code.
    pub fn store_vector(&self, to: &str, element: ScalarType, at: Code, value: Code) -> Code {
        let store = if element == Bool { "intoBooleanArray" } else { "intoArray" };
        let exact = match element {
            Bool | U8 => Code::call("ByteClass.cast", [value.member("convertShape(I2B, Bytes, 0)")]),
            _ => Code::call(&format!("{}Class.cast", kind(element)), [value]),
        };
        exact.method(store, [Code::atom(to), at])
    }

    /// The type of the array in which a vector passes from one method to another.
    pub fn kept_element(&self, var: Var) -> ScalarType {
        match var.ty.element() {
            Bool => self.integer_like(var.ty),
            U8 => I32,
            element => element,
        }
    }

    pub fn keep(&self, var: Var) -> Code {
        let (element, name) = (self.kept_element(var), self.names.get(var));
        let (class, species) = (vector_class(element), species(element));
        let value = match var.ty.element() {
            Bool => Code::atom(format_args!("{class}.zero({species}).blend({class}.broadcast({species}, 1), {name})")),
            _ => Code::atom(name),
        };
        self.store_vector(&format!("{name}__kept"), element, Code::atom(0), value)
    }

    pub fn kept(&self, var: Var) -> Code {
        let (class, species) = (vector_class(self.kept_element(var)), species(self.kept_element(var)));
        let value = Code::atom(format_args!("{class}.fromArray({species}, {}__kept, 0)", self.names.get(var)));
        match var.ty.element() {
            Bool => value.member(&format!("compare(NE, {class}.zero({species})).and({species}.maskAll(true))")),
            _ => value,
        }
    }
}

fn kind(element: ScalarType) -> &'static str {
    super::expr::scalar_name(element)
}

fn vector_class(element: ScalarType) -> String {
    format!("{}Vector", kind(element))
}

fn species(element: ScalarType) -> String {
    format!("{}s", kind(element))
}

fn swapped(element: ScalarType, vector: Code) -> Code {
    vector.method("rearrange", [Code::atom(format_args!("{}Swap", kind(element)))])
}

fn wrapped(element: ScalarType, vector: Code) -> Code {
    if element == U8 { vector.member("and(IntVector.broadcast(Ints, 0xff))") } else { vector }
}
