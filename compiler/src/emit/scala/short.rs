//! Finds the loops that can count in an `Int`. The JVM drops index checks from those, and vectorises them.

use std::iter;

use raddle_value::ScalarType;
use rustc_hash::FxHashSet;

use crate::ir::{self, BinaryOp};
use crate::lir::{Expr, ExprKind, For, Module, Stmt, Var, walk};

/// The `i64` variables that are known to be no greater than the greatest `Int`.
pub struct Short(FxHashSet<Var>);

impl Short {
    /// No array on the JVM has a greater size.
    pub fn new(module: &mut Module) -> Self {
        let mut short = Self(module.sizes.iter().copied().collect());
        for body in iter::once(&mut module.main).chain(module.kernels.iter_mut().map(|kernel| &mut kernel.body)) {
            walk(body, &mut |statement| match statement {
                Stmt::Let(var, bound) | Stmt::For(For { index: var, end: bound, .. }) => short.note(*var, bound),
                _ => {}
            });
        }
        short
    }

    /// Learns from a variable that is never above `bound`.
    fn note(&mut self, var: Var, bound: &Expr) {
        if self.holds(bound) {
            self.0.insert(var);
        }
    }

    /// Whether the counter stays in an `Int`, after its last step too.
    pub fn fits(&self, header: &For) -> bool {
        let is_small = |bound: &Expr| bound.as_integer().is_some_and(|bound| bound < 1 << 30);
        match header.step.as_integer() {
            Some(1) => self.holds(&header.end),
            _ => is_small(&header.end) && is_small(&header.step),
        }
    }

    fn holds(&self, expr: &Expr) -> bool {
        let is_natural = |expr: &Expr| match &expr.kind {
            ExprKind::Op { op, wraps: false } => matches!(**op, ir::Expr::Binary(BinaryOp::Mod, ..)),
            _ => expr.as_integer() >= Some(0),
        };
        match &expr.kind {
            _ if expr.ty.element() != ScalarType::I64 => matches!(expr.ty.element(), ScalarType::U8 | ScalarType::I32),
            ExprKind::Constant(scalar) => scalar.integer() <= Some(i32::MAX.into()),
            ExprKind::Var(var) => self.0.contains(var),
            ExprKind::Op { op, wraps } => match &**op {
                ir::Expr::Binary(BinaryOp::Min, a, b) => self.holds(a) || self.holds(b),
                ir::Expr::Binary(BinaryOp::Max, a, b) | ir::Expr::Select(_, a, b) => self.holds(a) && self.holds(b),
                ir::Expr::Binary(BinaryOp::Sub, a, b) => !wraps && self.holds(a) && is_natural(b),
                ir::Expr::Binary(BinaryOp::Add, a, b) => {
                    !wraps && self.holds(a) && b.as_integer().is_some_and(|b| b <= 0)
                }
                ir::Expr::Binary(BinaryOp::FloorDiv, a, b) => self.holds(a) && b.as_integer() > Some(0),
                ir::Expr::Cast(_, a) => self.holds(a),
                _ => false,
            },
            _ => false,
        }
    }
}
