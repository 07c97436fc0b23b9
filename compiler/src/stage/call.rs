//! Calls, all of which are inlined.

use std::rc::Rc;

use itertools::Itertools;
use raddle_value::ScalarType;

use super::declared::PendingSizes;
use super::element::Element;
use super::flow::Jump;
use super::scope::{Meaning, Permits};
use super::value::Value;
use super::{Result, StageError, Stager, habits, with_stack};
use crate::diagnostic::nearest_spelling;
use crate::signature::NamedType;
use crate::syntax::ast::{self, Expr, ExprKind, Name, TypeKind};
use crate::{Span, ir};

#[derive(Clone)]
pub enum Function<'m> {
    Item(&'m Name, &'m ast::Function),
    Extern(&'m Name, &'m ast::Extern),
    Closure(Rc<Closure<'m>>),
    Primitive(&'m str),
}

pub struct Closure<'m> {
    code: &'m ast::Closure,
    captures: Vec<(&'m str, Span, Meaning<'m>)>,
}

/// Closures may hold each other to any depth.
impl Drop for Closure<'_> {
    fn drop(&mut self) {
        with_stack(|| self.captures.clear());
    }
}

type Named<'m> = Vec<(&'m Name, Value<'m>)>;

impl<'m> Stager<'m> {
    pub fn eval_call(&mut self, callee: &'m Expr, arguments: &'m [ast::Argument]) -> Result<Value<'m>> {
        let function = self.eval(callee)?;
        if let (Value::Leaf(_) | Value::Group(_), ExprKind::Name(name)) = (&function, &callee.kind)
            && let Some(binding) = self.frame.binding(name)
            && self.module.resolve(name, callee.span)?.is_some()
        {
            return self.fail(StageError::HiddenFunction(name.clone(), binding.span));
        }
        let (mut positional, mut named) = (Vec::new(), Vec::new());
        for ast::Argument { name, value } in arguments {
            match (name, self.eval(value)?) {
                (Some(name), value) => named.push((name, value)),
                (None, value) => positional.push(value),
            }
        }
        self.call_with_names(&function, positional, named)
    }

    pub fn call(&mut self, function: &Value<'m>, arguments: Vec<Value<'m>>) -> Result<Value<'m>> {
        self.call_with_names(function, arguments, Vec::new())
    }

    /// Calls a function of the prelude, which the user cannot hide.
    pub fn call_library(&mut self, name: &str, arguments: Vec<Value<'m>>) -> Result<Value<'m>> {
        let Some(global) = self.module.library(name) else { return self.unknown_name(name) };
        let function = self.global(global)?;
        self.call(&function, arguments)
    }

    pub fn closure(&mut self, code: &'m ast::Closure) -> Result<Value<'m>> {
        let sizes = code.parameters.iter().flat_map(|parameter| &parameter.1).flat_map(ast::Type::sizes);
        let names = sizes.chain([&code.body]).flat_map(Expr::mentioned_names).collect_vec();
        self.spend(names.len())?;
        let captures = names.into_iter().unique().filter_map(|name| {
            let (binding, value) = (self.frame.binding(name)?, self.frame.value(name)?.clone());
            let is_fixed = matches!(binding.meaning, Meaning::Fixed(_));
            Some((name, binding.span, if is_fixed { Meaning::Fixed(value) } else { Meaning::Captured(value) }))
        });
        Ok(Value::Function(Function::Closure(Rc::new(Closure { code, captures: captures.collect() }))))
    }

    /// Stages a function in the current frame. It has an argument, or a default, for each parameter.
    pub fn enter(&mut self, function: &'m ast::Function, arguments: Vec<Option<Value<'m>>>) -> Result<Value<'m>> {
        self.bind_parameters(function, arguments)?;
        let value = self.body(&function.body)?;
        match &function.result {
            Some(ty) => self.at(ty.span, |stager| stager.conform(value, Some(ty))),
            None => Ok(value),
        }
    }

    pub fn bind_parameters(
        &mut self,
        function: &'m ast::Function,
        arguments: Vec<Option<Value<'m>>>,
    ) -> Result<Vec<Value<'m>>> {
        let mut sizes = PendingSizes::new(function.parameters.iter().map(|parameter| &parameter.name));
        let mut bound = Vec::new();
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            let name = &parameter.name;
            let mut value = match (argument, &parameter.default) {
                (Some(value), _) => value,
                (None, Some((default, _))) => self.eval(default)?,
                (None, None) => return self.missing(name, function.parameters.iter().map(|parameter| &parameter.name)),
            };
            if let Some(ty) = &parameter.ty {
                value = self.conform_elements(&value, ty, &mut sizes)?;
            }
            if parameter.is_static && !self.is_known(&value) {
                return self.fail(StageError::NotStatic(name.text.clone(), name.span));
            }
            bound.push(value.clone());
            self.bind(&name.text, name.span, value);
        }
        self.check_sizes(sizes)?;
        Ok(bound)
    }

    fn call_with_names(
        &mut self,
        callee: &Value<'m>,
        positional: Vec<Value<'m>>,
        named: Named<'m>,
    ) -> Result<Value<'m>> {
        match (callee, named.first()) {
            (Value::Function(Function::Item(name, function)), _) => {
                let parameters = function.parameters.iter().map(|parameter| (&parameter.name, parameter.is_rest));
                let arguments = self.arrange(name, parameters.collect(), positional, named)?;
                self.inline(&name.text, |stager| stager.enter(function, arguments))
            }
            (Value::Function(Function::Extern(name, function)), _) => {
                let parameters = function.parameters.iter().map(|parameter| (&parameter.0, false));
                let arguments = self.arrange(name, parameters.collect(), positional, named)?;
                self.call_extern(name, function, arguments)
            }
            (Value::Function(_) | Value::Type(_), Some((name, _))) => {
                self.fail_at(name.span, StageError::UnknownParameter(name.text.clone(), None))
            }
            (Value::Function(Function::Closure(closure)), _) => self.call_closure(closure, positional),
            (Value::Function(Function::Primitive(name)), _) => self.primitive(name, &positional),
            (Value::Type(ty), _) => self.call_type(*ty, &positional),
            _ => self.fail(StageError::NotCallable(self.describe(callee))),
        }
    }

    /// The argument for each parameter, which is a name and whether it takes all that remain.
    fn arrange(
        &mut self,
        function: &Name,
        parameters: Vec<(&Name, bool)>,
        positional: Vec<Value<'m>>,
        named: Named<'m>,
    ) -> Result<Vec<Option<Value<'m>>>> {
        let (given, mut positional, mut arguments) = (positional.len(), positional.into_iter(), Vec::new());
        for &(_, is_rest) in &parameters {
            let rest = is_rest.then(|| self.bounded_group(Rc::default(), positional.by_ref().collect())).transpose()?;
            arguments.push(rest.or_else(|| positional.next()));
        }
        if positional.len() > 0 {
            return self.fail(StageError::Arity {
                callee: format!("`{}`", function.text),
                takes: parameters.len(),
                given,
            });
        }
        for (name, value) in named {
            let Some(position) = parameters.iter().position(|&(own, is_rest)| own.text == name.text && !is_rest) else {
                let names =
                    parameters.iter().filter(|parameter| !parameter.1).map(|parameter| parameter.0.text.as_str());
                let hint = habits::parameter(&name.text)
                    .or_else(|| nearest_spelling(&name.text, names.clone()).map(habits::did_you_mean))
                    .unwrap_or_else(|| list_parameters(names));
                return self.fail_at(name.span, StageError::UnknownParameter(name.text.clone(), Some(hint)));
            };
            if arguments[position].replace(value).is_some() {
                return self.fail_at(name.span, StageError::RepeatedArgument(name.text.clone()));
            }
        }
        Ok(arguments)
    }

    fn missing<T>(&self, name: &Name, parameters: impl Iterator<Item = &'m Name>) -> Result<T> {
        let habit = self.calls.last().and_then(|&(_, function)| habits::missing(function, &name.text));
        let hint = habit.unwrap_or_else(|| list_parameters(parameters.map(|parameter| parameter.text.as_str())));
        self.fail(StageError::MissingArgument(name.text.clone(), name.span, hint))
    }

    fn inline(&mut self, name: &'m str, body: impl FnOnce(&mut Self) -> Result<Value<'m>>) -> Result<Value<'m>> {
        self.calls.push((self.span, name));
        let result = self.in_new_frame(body);
        self.calls.pop();
        result
    }

    fn body(&mut self, body: &'m Expr) -> Result<Value<'m>> {
        let outcome = self.at(body.span, |stager| {
            stager.region(|stager| {
                let value =
                    stager.scoped(Permits { returns: true, ..Permits::default() }, |stager| stager.eval(body))?;
                stager.jump(Jump::Return(value))
            })
        })?;
        Ok(outcome.exit.result.unwrap_or_else(Value::unit))
    }

    fn call_closure(&mut self, closure: &Closure<'m>, arguments: Vec<Value<'m>>) -> Result<Value<'m>> {
        let (takes, given) = (closure.code.parameters.len(), arguments.len());
        if takes != given {
            return self.fail(StageError::Arity { callee: "the closure".to_owned(), takes, given });
        }
        self.spend(closure.captures.len())?;
        self.inline("the closure", |stager| {
            for (name, span, meaning) in &closure.captures {
                stager.frame.insert(name, *span, meaning.clone());
            }
            for ((pattern, ty), value) in closure.code.parameters.iter().zip(arguments) {
                let value = stager.conform(value, ty.as_ref())?;
                stager.bind_pattern(pattern, value, false)?;
            }
            stager.body(&closure.code.body)
        })
    }

    fn call_type(&mut self, ty: NamedType<'m>, arguments: &[Value<'m>]) -> Result<Value<'m>> {
        let ty = match ty {
            NamedType::Scalar(ty) => ty,
            NamedType::Alias(ty) => self.scalar_type(ty)?,
        };
        let [argument] = arguments else {
            return self.fail(StageError::Arity { callee: format!("`{ty}`"), takes: 1, given: arguments.len() });
        };
        let leaf = self.as_leaf(argument)?;
        if (ty == ScalarType::Str) != (leaf.element.ty() == ScalarType::Str) {
            return self.fail(StageError::NoConversion(leaf.element.ty(), ty));
        }
        Ok(self.cast(leaf, Element::Typed(ty))?.into())
    }

    fn scalar_type(&mut self, ty: &'m ast::Type) -> Result<ScalarType> {
        self.at(ty.span, |stager| match &ty.kind {
            TypeKind::Named(name) => match stager.module.named_type(name, ty.span)? {
                NamedType::Scalar(ty) => Ok(ty),
                NamedType::Alias(ty) => stager.scalar_type(ty),
            },
            _ => stager.fail(StageError::NotScalarType),
        })
    }

    fn call_extern(
        &mut self,
        name: &Name,
        function: &'m ast::Extern,
        arguments: Vec<Option<Value<'m>>>,
    ) -> Result<Value<'m>> {
        let parameters: Vec<_> =
            function.parameters.iter().map(|parameter| self.scalar_type(&parameter.1)).try_collect()?;
        let result = self.scalar_type(&function.result)?;
        if result == ScalarType::Str || parameters.contains(&ScalarType::Str) {
            return self.fail_at(name.span, StageError::ExternString);
        }
        let mut operands = Vec::new();
        for ((argument, (name, _)), &ty) in arguments.iter().zip(&function.parameters).zip(&parameters) {
            let Some(argument) = argument else {
                return self.missing(name, function.parameters.iter().map(|parameter| &parameter.0));
            };
            operands.push(self.widen(self.as_leaf(argument)?, ty)?);
        }

        let declared = ir::Extern {
            library: function.library.clone(),
            symbol: name.text.clone(),
            parameters,
            result,
            span: name.span,
        };
        let externs = &mut self.build.interface.externs;
        let position = externs.iter().position(|known| *known == declared).unwrap_or_else(|| {
            externs.push(declared);
            externs.len() - 1
        });
        let result = self.elementwise_many(&operands, |stager, scalars| {
            let id = stager.build.call_extern(position, scalars.iter().map(|scalar| scalar.id).collect());
            Ok(stager.typed(id))
        });
        result.map(Value::Leaf)
    }
}

fn list_parameters<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("the parameters are: {}", names.format(", "))
}
