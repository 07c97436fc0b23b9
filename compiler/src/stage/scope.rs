//! The names and variables of one call.

use rustc_hash::FxHashMap;

use super::flow::{Exit, Guard};
use super::value::Value;
use super::{Result, StageError, Stager};
use crate::Span;
use crate::syntax::ast::{Name, Pattern};

#[derive(Default)]
pub struct Frame<'m> {
    bindings: Vec<Binding<'m>>,
    positions: FxHashMap<&'m str, usize>,
    /// The current value of each `var`.
    pub variables: Vec<Value<'m>>,
    pub permits: Permits,
    pub guards: Vec<Guard<'m>>,
    /// Set while a [`Stop::Exit`](super::Stop::Exit) unwinds.
    pub exit: Option<Exit<'m>>,
    pub assignments: usize,
}

/// What the statements at this point may do.
#[derive(Clone, Copy, Default)]
pub struct Permits {
    pub returns: bool,
    pub breaks: bool,
    /// Inside a comprehension, how many variables were declared outside it.
    pub outer_variables: Option<usize>,
}

pub struct Binding<'m> {
    name: &'m str,
    pub span: Span,
    pub meaning: Meaning<'m>,
    hides: Option<usize>,
}

#[derive(Clone)]
pub enum Meaning<'m> {
    Fixed(Value<'m>),
    /// The value that a variable had when a closure was made.
    Captured(Value<'m>),
    /// A position in [`Frame::variables`].
    Variable(usize),
}

impl<'m> Frame<'m> {
    pub fn binding(&self, name: &str) -> Option<&Binding<'m>> {
        self.positions.get(name).map(|&position| &self.bindings[position])
    }

    pub fn value(&self, name: &str) -> Option<&Value<'m>> {
        self.binding(name).map(|binding| match &binding.meaning {
            Meaning::Fixed(value) | Meaning::Captured(value) => value,
            Meaning::Variable(slot) => &self.variables[*slot],
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &'m str> {
        self.positions.keys().copied()
    }

    pub fn insert(&mut self, name: &'m str, span: Span, meaning: Meaning<'m>) {
        let hides = self.positions.insert(name, self.bindings.len());
        self.bindings.push(Binding { name, span, meaning, hides });
    }
}

impl<'m> Stager<'m> {
    /// Runs `body`, then forgets what it declared.
    pub fn scoped<T>(&mut self, permits: Permits, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (bindings, variables) = (self.frame.bindings.len(), self.frame.variables.len());
        let outer = std::mem::replace(&mut self.frame.permits, permits);
        let result = body(self);
        self.frame.permits = outer;
        self.frame.variables.truncate(variables);
        for Binding { name, hides, .. } in self.frame.bindings.drain(bindings..).rev() {
            match hides {
                Some(hidden) => self.frame.positions.insert(name, hidden),
                None => self.frame.positions.remove(name),
            };
        }
        result
    }

    /// Runs `body` where no local name is visible.
    pub fn in_new_frame<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::take(&mut self.frame);
        let result = body(self);
        self.frame = outer;
        result
    }

    pub fn bind_pattern(&mut self, pattern: &'m Pattern, value: Value<'m>, mutable: bool) -> Result<()> {
        match pattern {
            Pattern::Name(Name { text, span }) if mutable => {
                let value = self.harden(&value)?;
                self.label(&value, text, *span);
                self.frame.insert(text, *span, Meaning::Variable(self.frame.variables.len()));
                self.frame.variables.push(value);
            }
            Pattern::Name(name) => self.bind(&name.text, name.span, value),
            Pattern::Tuple(patterns, span) => {
                let parts = self.at(*span, |stager| stager.unpack(&value, patterns.len()))?;
                for (pattern, part) in patterns.iter().zip(parts) {
                    self.bind_pattern(pattern, part, mutable)?;
                }
            }
        }
        Ok(())
    }

    pub fn bind(&mut self, name: &'m str, span: Span, value: Value<'m>) {
        if name != "_" {
            self.label(&value, name, span);
            self.frame.insert(name, span, Meaning::Fixed(value));
        }
    }

    /// The `count` fields of a tuple or a record.
    pub fn unpack(&self, value: &Value<'m>, count: usize) -> Result<Vec<Value<'m>>> {
        match value {
            Value::Group(group) if group.rank == 0 && group.fields.len() == count => Ok(group.fields.clone()),
            _ => self.fail(StageError::Unpack(count, self.describe(value))),
        }
    }

    /// Gives IR values a name that the user wrote at `span`.
    pub fn label(&mut self, value: &Value, name: &str, span: Span) {
        match value {
            _ if span.in_prelude() => {}
            Value::Leaf(leaf) => self.build.name(leaf.id, name),
            Value::Group(group) => {
                self.steps += group.fields.len();
                for (position, field) in group.fields.iter().enumerate() {
                    let suffix = group.names.get(position).cloned().unwrap_or_else(|| position.to_string());
                    self.label(field, &format!("{name}_{suffix}"), span);
                }
            }
            _ => {}
        }
    }
}
