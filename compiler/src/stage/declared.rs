//! Declared types: values convert to them, their size names bind, and their other sizes are checked.

use std::rc::Rc;

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};

use super::element::Element;
use super::value::{Id, Leaf, Value};
use super::{Result, StageError, Stager};
use crate::ir;
use crate::signature::NamedType;
use crate::syntax::ast::{BinaryOp, Definition, Expr, ExprKind, Name, Type, TypeKind};

/// Sizes to check once all parameters are bound, since `f32[n + 1]` may come before whatever binds `n`.
#[derive(Default)]
pub struct PendingSizes<'m> {
    parameters: Vec<&'m str>,
    checks: Vec<(&'m Expr, Id)>,
}

impl<'m> PendingSizes<'m> {
    pub fn new(parameters: impl Iterator<Item = &'m Name>) -> Self {
        Self { parameters: parameters.map(|name| name.text.as_str()).collect(), checks: Vec::new() }
    }
}

impl<'m> Stager<'m> {
    pub fn conform(&mut self, value: Value<'m>, ty: Option<&'m Type>) -> Result<Value<'m>> {
        let Some(ty) = ty else { return Ok(value) };
        let mut sizes = PendingSizes::default();
        let value = self.conform_elements(&value, ty, &mut sizes)?;
        self.check_sizes(sizes)?;
        Ok(value)
    }

    pub fn conform_elements(
        &mut self,
        value: &Value<'m>,
        ty: &'m Type,
        sizes: &mut PendingSizes<'m>,
    ) -> Result<Value<'m>> {
        match self.conform_part(value, ty, 0, sizes)? {
            Some(value) => Ok(value),
            None => self.fail(StageError::NotAsDeclared { found: self.describe(value), declared: ty.span }),
        }
    }

    pub fn check_sizes(&mut self, sizes: PendingSizes<'m>) -> Result<()> {
        for &(size, actual) in &sizes.checks {
            self.bind_shifted_size(size, actual, &sizes)?;
            let declared = self.integer(size)?;
            // An argument's fault is its caller's, if it has one.
            let span = if self.calls.is_empty() { size.span } else { self.span };
            self.at(span, |stager| {
                stager.same_size(actual, declared, "an axis has size {}, but its type declares {}")
            })?;
        }
        Ok(())
    }

    /// A value of type `ty` whose every scalar is `fill`.
    pub fn filled(&mut self, ty: NamedType<'m>, fill: i128) -> Result<Value<'m>> {
        let ty = match ty {
            NamedType::Alias(ty) => ty,
            NamedType::Scalar(ScalarType::Str) => return Ok(self.text("").into()),
            NamedType::Scalar(ty) => {
                let id = self.build.constant(Scalar::from_integer(ty, fill));
                return Ok(self.typed(id).into());
            }
        };
        self.at(ty.span, |stager| match &ty.kind {
            TypeKind::Named(name) => stager.filled(stager.module.named_type(name, ty.span)?, fill),
            TypeKind::Array(element, sizes) => {
                let element = stager.filled(NamedType::Alias(element), fill)?;
                let sizes: Vec<_> =
                    sizes.iter().map(|size| stager.in_new_frame(|stager| stager.eval(size))).try_collect()?;
                stager.call_library("full", [vec![element], sizes].concat())
            }
            kind => {
                let (names, types) = fields(kind);
                let fields = types.into_iter().map(|ty| stager.filled(NamedType::Alias(ty), fill)).try_collect()?;
                stager.bounded_group(names, fields)
            }
        })
    }

    /// `value` as a `ty` inside arrays of `outer_rank` axes, if it has that structure.
    fn conform_part(
        &mut self,
        value: &Value<'m>,
        ty: &'m Type,
        outer_rank: usize,
        sizes: &mut PendingSizes<'m>,
    ) -> Result<Option<Value<'m>>> {
        let shape = self.shape(value);
        match (&ty.kind, value) {
            (TypeKind::Named(name), _) => match (self.module.named_type(name, ty.span)?, value) {
                (NamedType::Scalar(element), Value::Leaf(leaf)) if shape.len() == outer_rank => {
                    let widened = self.widen(*leaf, element)?;
                    Ok(Some(Value::Leaf(Leaf { origin: ty.span, ..widened })))
                }
                (NamedType::Scalar(_), _) => Ok(None),
                (NamedType::Alias(ty), _) => self.at(self.span, |stager| stager.conform_alias(value, ty, outer_rank)),
            },
            (TypeKind::Array(element, declared), &Value::Leaf(leaf))
                if outer_rank == 0 && self.is_empty_literal(leaf) =>
            {
                let mut arguments = vec![self.filled(NamedType::Alias(element), 0)?];
                for (axis, size) in declared.iter().enumerate() {
                    let is_open = axis == 0 || self.free_name(size, sizes)?.is_some();
                    arguments.push(if is_open { self.integer_literal(0).into() } else { self.eval(size)? });
                }
                let empty = self.call_library("full", arguments)?;
                self.conform_part(&empty, ty, 0, sizes)
            }
            (TypeKind::Array(element, declared), _) if outer_rank + declared.len() <= shape.len() => {
                for (size, &actual) in declared.iter().zip(&shape[outer_rank..]) {
                    self.bind_size(size, actual, sizes)?;
                }
                self.conform_part(value, element, outer_rank + declared.len(), sizes)
            }
            (kind @ (TypeKind::Tuple(_) | TypeKind::Record(_)), Value::Group(group)) if group.rank == outer_rank => {
                let (names, types) = fields(kind);
                let Some(own) = group.fields_as(&names, types.len()) else { return Ok(None) };
                let parts =
                    own.into_iter().zip(types).map(|(field, ty)| self.conform_part(field, ty, outer_rank, sizes));
                Ok(parts.collect::<Result<Option<_>>>()?.map(|parts| Value::group(names, parts, outer_rank)))
            }
            _ => Ok(None),
        }
    }

    /// The size names inside a named type are fresh at each use.
    fn conform_alias(&mut self, value: &Value<'m>, ty: &'m Type, outer_rank: usize) -> Result<Option<Value<'m>>> {
        self.in_new_frame(|stager| {
            let mut sizes = PendingSizes::default();
            let value = stager.conform_part(value, ty, outer_rank, &mut sizes)?;
            value.map(|value| stager.check_sizes(sizes).map(|()| value)).transpose()
        })
    }

    /// `[]` has no elements to give it a type or a rank, so it takes those declared.
    fn is_empty_literal(&self, leaf: Leaf) -> bool {
        matches!(leaf.element, Element::Literal { .. })
            && self.rank(leaf) == 1
            && self.build.values.cells(&self.sizes(leaf)) == Some(0)
    }

    fn bind_size(&mut self, size: &'m Expr, actual: Id, sizes: &mut PendingSizes<'m>) -> Result<()> {
        match self.free_name(size, sizes)? {
            Some(name) => self.bind(name, size.span, Leaf { origin: size.span, ..self.typed(actual) }.into()),
            None => sizes.checks.push((size, actual)),
        }
        Ok(())
    }

    /// `n + 1` binds `n`, if nothing else has. An axis that is too short then fails its check.
    fn bind_shifted_size(&mut self, size: &'m Expr, actual: Id, sizes: &PendingSizes<'m>) -> Result<()> {
        let ExprKind::Binary(BinaryOp::Add, base, shift) = &size.kind else { return Ok(()) };
        if let (Some(name), ExprKind::Integer(_)) = (self.free_name(base, sizes)?, &shift.kind) {
            let shift = self.integer(shift)?;
            let rest = self.build.binary(ir::BinaryOp::Sub, actual, shift);
            let rest = self.build.size(rest);
            self.bind(name, base.span, Leaf { origin: base.span, ..self.typed(rest) }.into());
        }
        Ok(())
    }

    /// The name that a declared size binds, if it is one with no value yet.
    fn free_name(&self, size: &'m Expr, sizes: &PendingSizes<'m>) -> Result<Option<&'m str>> {
        let ExprKind::Name(name) = &size.kind else { return Ok(None) };
        let global = self.module.resolve(name, size.span)?;
        let is_const = global.is_some_and(|global| matches!(global.definition, Definition::Const(_)));
        let is_taken = is_const || self.frame.binding(name).is_some() || sizes.parameters.contains(&name.as_str());
        Ok((name == "_" || !is_taken).then_some(name))
    }
}

/// The names and types of a tuple's or a record's fields.
fn fields(kind: &TypeKind) -> (Rc<[String]>, Vec<&Type>) {
    match kind {
        TypeKind::Record(fields) => {
            (fields.iter().map(|field| field.0.text.clone()).collect(), fields.iter().map(|field| &field.1).collect())
        }
        TypeKind::Tuple(items) => (Rc::default(), items.iter().collect()),
        _ => Default::default(),
    }
}
