//! Expressions and names.

use itertools::Itertools;

use super::call::Function;
use super::value::{Group, Id, Value};
use super::{Printing, Result, StageError, Stager, habits};
use crate::diagnostic::nearest_spelling;
use crate::module::Global;
use crate::signature::{NamedType, scalar_type};
use crate::syntax::ast::{Definition, Expr, ExprKind, Name};

impl<'m> Stager<'m> {
    pub fn eval(&mut self, expr: &'m Expr) -> Result<Value<'m>> {
        self.at(expr.span, |stager| stager.eval_kind(&expr.kind))
    }

    pub fn condition(&mut self, expr: &'m Expr, keyword: &'static str) -> Result<Id> {
        let value = self.eval(expr)?;
        self.at(expr.span, |stager| stager.as_condition(&value, keyword))
    }

    pub fn integer(&mut self, expr: &'m Expr) -> Result<Id> {
        let value = self.eval(expr)?;
        self.at(expr.span, |stager| stager.as_integer(&value))
    }

    /// The group that `value` is, and the position of one of its fields.
    pub fn find_field<'v>(&mut self, value: &'v Value<'m>, field: &Name) -> Result<(&'v Group<'m>, usize)> {
        let mut hint = None;
        if let Value::Group(group) = value {
            if let Some(position) = group.position(&field.text) {
                return Ok((group, position));
            }
            hint = nearest_spelling(&field.text, group.names.iter().map(String::as_str)).map(habits::did_you_mean);
        }
        let is_function = self.module.visible_names(field.span).contains(field.text.as_str());
        let hint = hint.or_else(|| habits::attribute(&field.text, is_function));
        self.fail_at(field.span, StageError::NoField { ty: self.describe(value), field: field.text.clone(), hint })
    }

    pub fn unknown_name<T>(&self, name: &str) -> Result<T> {
        let names = self.frame.names().chain(self.module.visible_names(self.span));
        let hint = habits::name(name).or_else(|| nearest_spelling(name, names).map(habits::did_you_mean));
        self.fail(StageError::UnknownName(name.to_owned(), hint))
    }

    fn eval_kind(&mut self, kind: &'m ExprKind) -> Result<Value<'m>> {
        match kind {
            ExprKind::Integer(value) => Ok(self.integer_literal(*value).into()),
            ExprKind::Float(value) => Ok(self.float_literal(*value).into()),
            ExprKind::Bool(value) => Ok(self.boolean(*value).into()),
            ExprKind::Text(text) => Ok(self.text(text).into()),
            ExprKind::Name(name) => self.lookup(name),
            ExprKind::Tuple(items) => self.eval_group([], items),
            ExprKind::Record(fields) => {
                self.eval_group(fields.iter().map(|field| &field.0), fields.iter().map(|field| &field.1))
            }
            ExprKind::Array(items) => self.array_literal(items),
            ExprKind::Comprehension(element, clauses) => self.comprehension(element, clauses),
            ExprKind::Unary(op, operand) => self.eval(operand).and_then(|operand| self.unary(*op, &operand)),
            ExprKind::Binary(op, a, b) => {
                let (a, b) = (self.eval(a)?, self.eval(b)?);
                self.binary(*op, &a, &b)
            }
            ExprKind::And(a, b) => self.short_circuit("and", a, b, false),
            ExprKind::Or(a, b) => self.short_circuit("or", a, b, true),
            ExprKind::Range(start, end) => self.range(start, end),
            ExprKind::Call(callee, arguments) => self.eval_call(callee, arguments),
            ExprKind::Index(array, subscripts) => {
                let (array, keys) = (self.eval(array)?, self.keys(subscripts)?);
                self.index(&array, &keys)
            }
            ExprKind::Field(record, field) => {
                let record = self.eval(record)?;
                self.find_field(&record, field).map(|(group, position)| group.fields[position].clone())
            }
            ExprKind::If(condition, then, otherwise) => self.choice(condition, then, otherwise.as_deref(), Self::eval),
            ExprKind::Block(statements) => self.block(statements, true),
            ExprKind::Closure(closure) => self.closure(closure),
        }
    }

    fn eval_group(
        &mut self,
        names: impl IntoIterator<Item = &'m Name>,
        fields: impl IntoIterator<Item = &'m Expr>,
    ) -> Result<Value<'m>> {
        let fields = fields.into_iter().map(|field| self.eval(field)).try_collect()?;
        self.bounded_group(names.into_iter().map(|name| name.text.clone()).collect(), fields)
    }

    /// `b` is staged only where `a` is not `decisive`.
    fn short_circuit(&mut self, keyword: &'static str, a: &'m Expr, b: &'m Expr, decisive: bool) -> Result<Value<'m>> {
        let a = self.condition(a, keyword)?;
        self.branch(a, |stager, holds| {
            let id = if holds == decisive { stager.build.boolean(decisive) } else { stager.condition(b, keyword)? };
            Ok(stager.typed(id).into())
        })
    }

    fn lookup(&mut self, name: &'m str) -> Result<Value<'m>> {
        if let Some(value) = self.frame.value(name) {
            return Ok(value.clone());
        }
        if let Some(global) = self.module.resolve(name, self.span)? {
            return self.global(global);
        }
        Ok(match (name, scalar_type(name)) {
            (_, Some(ty)) => Value::Type(NamedType::Scalar(ty)),
            ("None", _) => Value::None,
            ("pi", _) => self.float_literal(std::f64::consts::PI).into(),
            ("inf", _) => self.float_literal(f64::INFINITY).into(),
            ("nan", _) => self.float_literal(f64::NAN).into(),
            _ if self.span.in_prelude() && name.starts_with("__") => Value::Function(Function::Primitive(name)),
            _ => return self.unknown_name(name),
        })
    }

    pub fn global(&mut self, Global { name, definition }: &'m Global) -> Result<Value<'m>> {
        match definition {
            Definition::Function(function) => Ok(Value::Function(Function::Item(name, function))),
            Definition::Extern(function) => Ok(Value::Function(Function::Extern(name, function))),
            Definition::Type(ty) => Ok(Value::Type(NamedType::Alias(ty))),
            Definition::Const(value) => self.constant(name, value),
        }
    }

    /// A `const` is staged once, in the outermost block, from where every later use can see it.
    fn constant(&mut self, name: &Name, value: &'m Expr) -> Result<Value<'m>> {
        match self.constants.get(&name.span) {
            Some(Some(value)) => return Ok(value.clone()),
            Some(None) => return self.fail(StageError::CyclicConstant(name.text.clone())),
            None => self.constants.insert(name.span, None),
        };
        let open = (0..self.build.depth()).map(|_| self.build.suspend()).collect_vec();
        let value = self.with_printing(Printing::Refused("a `const`".into()), |stager| {
            stager.in_new_frame(|stager| stager.eval(value))
        })?;
        open.into_iter().rev().for_each(|scope| self.build.resume(scope));
        self.label(&value, &name.text, name.span);
        self.constants.insert(name.span, Some(value.clone()));
        Ok(value)
    }
}
