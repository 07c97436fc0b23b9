//! Writes LIR statements.

use raddle_value::ScalarType;

use super::Lowering;
use crate::ir::Value;
use crate::lir::{Expr, For, Intrinsic, Stmt, Type, Var};

pub const INDEX: Type = Type::Scalar(ScalarType::I64);

/// The most cells that a plain loop over an array is written out for.
const UNROLLED_CELLS: i128 = 32;

/// `start, start + step, ...` below `end`.
#[derive(Clone)]
pub struct Range {
    pub start: Expr,
    pub end: Expr,
    pub step: Expr,
    pub unroll: Option<usize>,
}

impl Range {
    pub fn new(start: impl Into<Expr>, end: impl Into<Expr>) -> Self {
        Self { start: start.into(), end: end.into(), step: 1.into(), unroll: None }
    }

    /// Over the cells of an array, which can stay in registers only if every index becomes a constant.
    pub fn cells(count: Expr) -> Self {
        let unroll = count.as_integer().filter(|&count| count <= UNROLLED_CELLS).map(|count| count as usize);
        Self { unroll, ..Self::new(0, count) }
    }

    pub fn unrolled(count: Expr) -> Self {
        Self { unroll: count.as_integer().map(|count| count as usize), ..Self::new(0, count) }
    }

    pub fn by(self, step: impl Into<Expr>) -> Self {
        Self { step: step.into(), ..self }
    }

    pub fn at_least_once(self, is_wanted: bool) -> Self {
        Self { end: if is_wanted { self.end.max(self.start.clone() + 1) } else { self.end }, ..self }
    }

    pub fn trips(&self) -> Option<usize> {
        let length = self.end.as_integer()? - self.start.as_integer()?;
        Some((length.max(0) as usize).div_ceil(self.step.as_integer()? as usize))
    }
}

impl Lowering<'_> {
    pub(super) fn push(&mut self, statement: Stmt) {
        self.code.push(statement);
    }

    /// With an empty name, it is a temporary that may be inlined.
    pub(super) fn var(&mut self, name: &str, ty: Type) -> Var {
        self.module.add_var(name, ty)
    }

    pub(super) fn name_of(&self, value: Value, otherwise: &str) -> String {
        self.values[value].name.as_deref().unwrap_or(otherwise).to_owned()
    }

    pub(super) fn var_for(&mut self, value: Value, ty: Type) -> Var {
        self.var(&self.name_of(value, if self.values.is_array(value) { "array" } else { "value" }), ty)
    }

    /// Something that can be repeated at no cost.
    pub(super) fn atom(&mut self, name: &str, value: Expr) -> Expr {
        if value.is_atom() { value } else { self.snapshot(name, value).into() }
    }

    /// The value as it is now, whatever is assigned later.
    pub(super) fn snapshot(&mut self, name: &str, value: Expr) -> Var {
        let var = self.var(name, value.ty);
        self.push(Stmt::Let(var, value));
        var
    }

    pub(super) fn declare(&mut self, name: &str, value: Expr) -> Var {
        let var = self.var(name, value.ty);
        self.push(Stmt::Declare(var, Some(value)));
        var
    }

    pub(super) fn assign(&mut self, var: Var, value: Expr) {
        if value != var.into() {
            self.push(Stmt::Assign(var, value.spread(var.ty)));
        }
    }

    pub(super) fn perform(&mut self, intrinsic: Intrinsic, arguments: Vec<Expr>) {
        self.push(Stmt::Do(intrinsic, arguments));
    }

    /// Appends to `code` in place of the current block.
    pub(super) fn writing<R>(&mut self, code: &mut Vec<Stmt>, write: impl FnOnce(&mut Self) -> R) -> R {
        std::mem::swap(&mut self.code, code);
        let result = write(self);
        std::mem::swap(&mut self.code, code);
        result
    }

    pub(super) fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let mut code = Vec::new();
        self.writing(&mut code, write);
        code
    }

    pub(super) fn when(&mut self, condition: Expr, write: impl FnOnce(&mut Self)) {
        match condition.as_integer() {
            Some(0) => {}
            Some(_) => write(self),
            None => {
                let then = self.nested(write);
                self.push(Stmt::If { condition, then, otherwise: Vec::new() });
            }
        }
    }

    /// `write` is told which arm it is writing.
    pub(super) fn either(&mut self, condition: Expr, mut write: impl FnMut(&mut Self, bool)) {
        if let Some(known) = condition.as_integer() {
            return write(self, known != 0);
        }
        let [then, otherwise] = [true, false].map(|holds| self.nested(|this| write(this, holds)));
        self.push(Stmt::If { condition, then, otherwise });
    }

    /// A loop that is written out, so that the arrays that it indexes can stay in registers.
    pub(super) fn each_of(&mut self, name: &str, count: usize, write: impl FnOnce(&mut Self, Expr)) {
        self.each(name, Range::unrolled(count.into()), write);
    }

    pub(super) fn each(&mut self, name: &str, range: Range, write: impl FnOnce(&mut Self, Expr)) {
        match range.trips() {
            Some(0) => {}
            Some(1) => write(self, range.start),
            _ => {
                let (index, end) = (self.var(name, INDEX), self.atom("end", range.end));
                let body = self.nested(|this| write(this, index.into()));
                let Range { start, step, unroll, .. } = range;
                self.push(Stmt::For(For { index, start, end, step, until: None, unroll, body }));
            }
        }
    }
}
