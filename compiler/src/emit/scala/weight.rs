//! Estimates how much of a method's room some code takes.
//!
//! The JVM refuses a method of 64 KB, and by default only interprets one of 8,000 bytes. Its compiler stops inlining
//! after a few hundred operations on vectors, and each that is left then allocates its result.

use crate::ir;
use crate::lir::{Expr, ExprKind, Intrinsic, OnJvm, Printed, Stmt, Var};

/// The most weight in a method. A unit takes about three bytes.
pub const MAX: usize = 1600;

const VECTOR_OPERATION: usize = 2;

/// The first-tier compiler gives up at about 90 loads and stores, and the method may then never be compiled again.
pub const VECTOR_ACCESS: usize = 22;
const BROADCAST: usize = 9;

/// These go through much more of the module's code.
const SHUFFLE: usize = 20;
const CONVERSION: usize = 32;
const REINTERPRETATION: usize = 56;

/// Sees the weight of each operand and operation, with its variable if it has one.
pub type Visitor<'v> = &'v mut dyn FnMut(usize, Option<Var>);

pub fn of_block(block: &[Stmt]) -> usize {
    let mut total = 0;
    block.iter().for_each(|statement| visit_statement(statement, &mut |weight, _| total += weight));
    total
}

pub fn visit_statement(stmt: &Stmt, see: Visitor) {
    match stmt {
        Stmt::Let(var, value) | Stmt::Assign(var, value) => visit_all([*var], [value], see),
        Stmt::Declare(var, value) => visit_all([*var], value, see),
        Stmt::Store { to, at, value } => {
            see(if value.ty.lanes().is_some() { VECTOR_ACCESS } else { 0 }, None);
            visit_all([*to], [at, value], see);
        }
        Stmt::Fault { order, values, .. } => {
            // Building the exception and each of its words takes code too.
            see(4 + 3 * values.len(), None);
            visit_all([], values.iter().chain([order]), see);
        }
        Stmt::Print { order, items, .. } => {
            visit_all([], [order], see);
            items.iter().for_each(|item| match item {
                Printed::Scalar(value) => visit_all([], [value], see),
                Printed::Array { pointer, sizes } => visit_all([*pointer], sizes, see),
            });
        }
        Stmt::Allocate { var, sizes } => visit_all([*var], sizes, see),
        Stmt::Array { var, .. } | Stmt::Release(var) | Stmt::Input { var, .. } => visit_all([*var], [], see),
        Stmt::Duplicate { var, of } | Stmt::Open { var, buffer: of, .. } => visit_all([*var, *of], [], see),
        Stmt::Output { value, .. } | Stmt::Run { chunks: value, .. } => visit_all([], [value], see),
        Stmt::Do(_, arguments) => arguments.iter().for_each(|argument| visit_expr(argument, see)),
        Stmt::Native { operands, .. } => operands.iter().for_each(|(pointer, sizes)| visit_all([*pointer], sizes, see)),
        Stmt::If { condition, then, otherwise } => {
            visit_all([], [condition], see);
            then.iter().chain(otherwise).for_each(|inner| visit_statement(inner, see));
        }
        Stmt::For(header) => header.body.iter().for_each(|inner| visit_statement(inner, see)),
        Stmt::Source(_) | Stmt::Stream(_) => {}
    }
}

pub fn visit_all<'a>(vars: impl IntoIterator<Item = Var>, exprs: impl IntoIterator<Item = &'a Expr>, see: Visitor) {
    see(1, None);
    vars.into_iter().for_each(|var| see(1, Some(var)));
    exprs.into_iter().for_each(|expr| visit_expr(expr, see));
}

fn visit_expr(expr: &Expr, see: Visitor) {
    let in_lanes = |weight: usize| if expr.ty.lanes().is_some() { weight } else { 1 };
    match &expr.kind {
        ExprKind::Var(var) => see(1, Some(*var)),
        ExprKind::Load { from, at } => {
            see(
                in_lanes(if from.ty.element().bytes() == 1 { CONVERSION + VECTOR_ACCESS } else { VECTOR_ACCESS }) - 1,
                None,
            );
            visit_all([*from], [&**at], see);
        }
        ExprKind::Op { op, .. } => {
            let weight = match &**op {
                ir::Expr::Bitcast(..) => REINTERPRETATION,
                ir::Expr::Cast(to, from) if to.is_float() || to.bytes().max(4) != from.ty.element().bytes().max(4) => {
                    CONVERSION
                }
                _ => VECTOR_OPERATION,
            };
            see(in_lanes(weight), None);
            (**op).as_ref().map(|operand| visit_expr(operand, see));
        }
        ExprKind::Intrinsic(intrinsic, arguments) => {
            let weight = match intrinsic {
                Intrinsic::Jvm(OnJvm::SwapHalves | OnJvm::JoinHalves) => SHUFFLE,
                Intrinsic::Splat => BROADCAST,
                _ => VECTOR_OPERATION,
            };
            see(in_lanes(weight), None);
            arguments.iter().for_each(|argument| visit_expr(argument, see));
        }
        ExprKind::Constant(_) | ExprKind::Extern { .. } => see(1, None),
    }
}
