//! Blocks and their statements.

use super::flow::Jump;
use super::value::Value;
use super::{Result, StageError, Stager};
use crate::syntax::ast::{Expr, ExprKind, Statement, StatementKind};

impl<'m> Stager<'m> {
    /// Gives the value of the last statement, if `is_used` and that is an expression.
    pub fn block(&mut self, statements: &'m [Statement], is_used: bool) -> Result<Value<'m>> {
        self.scoped(self.frame.permits, |stager| {
            let mut value = Value::unit();
            for (position, statement) in statements.iter().enumerate() {
                value = match &statement.kind {
                    StatementKind::Expr(last) if is_used && position + 1 == statements.len() => stager.eval(last)?,
                    kind => stager.at(statement.span, |stager| stager.statement(kind))?,
                };
            }
            Ok(value)
        })
    }

    /// Stages an expression for its effects, and gives `()`.
    pub fn discard(&mut self, expr: &'m Expr) -> Result<Value<'m>> {
        self.at(expr.span, |stager| match &expr.kind {
            ExprKind::Block(statements) => stager.block(statements, false),
            ExprKind::If(condition, then, otherwise) => {
                stager.choice(condition, then, otherwise.as_deref(), Self::discard)
            }
            _ => {
                let effects = |stager: &Self| (stager.effects, stager.frame.assignments, stager.frame.guards.len());
                let before = effects(stager);
                if stager.eval(expr)?.is_unit() || effects(stager) != before {
                    return Ok(Value::unit());
                }
                stager.fail(StageError::Unused(super::habits::unused(expr)))
            }
        })
    }

    /// An `if`, with its branches staged by `stage`.
    pub fn choice(
        &mut self,
        condition: &'m Expr,
        then: &'m Expr,
        otherwise: Option<&'m Expr>,
        stage: fn(&mut Self, &'m Expr) -> Result<Value<'m>>,
    ) -> Result<Value<'m>> {
        let condition = self.condition(condition, "if")?;
        self.branch(condition, |stager, taken| match (taken, otherwise) {
            (true, Some(_)) => stage(stager, then),
            (true, None) => stager.discard(then),
            (false, Some(otherwise)) => stage(stager, otherwise),
            (false, None) => Ok(Value::unit()),
        })
    }

    fn statement(&mut self, statement: &'m StatementKind) -> Result<Value<'m>> {
        let permits = self.frame.permits;
        let misplaced = |keyword| match permits.outer_variables {
            Some(_) => StageError::LeavesComprehension(keyword),
            None => StageError::NothingToLeave(keyword),
        };
        match statement {
            StatementKind::Declare { mutable, pattern, ty, value } => {
                let value = self.eval(value)?;
                let value = self.conform(value, ty.as_ref())?;
                self.bind_pattern(pattern, value, *mutable).map(|()| Value::unit())
            }
            StatementKind::Assign { target, op, value } => {
                let value = self.eval(value)?;
                self.assign(target, *op, value).map(|()| Value::unit())
            }
            StatementKind::For { pattern, over, body } => self.for_loop(pattern, over, body),
            StatementKind::While { condition, body } => self.while_loop(condition, body),
            StatementKind::Break if !permits.breaks => self.fail(misplaced("break")),
            StatementKind::Break => self.jump(Jump::Break),
            StatementKind::Continue if !permits.breaks => self.fail(misplaced("continue")),
            StatementKind::Continue => self.jump(Jump::Continue),
            StatementKind::Return(_) if !permits.returns => self.fail(misplaced("return")),
            StatementKind::Return(value) => {
                let value = value.as_ref().map_or(Ok(Value::unit()), |value| self.eval(value))?;
                self.jump(Jump::Return(value))
            }
            StatementKind::Expr(expr) => self.discard(expr),
        }
    }
}
