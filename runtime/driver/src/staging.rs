//! From a request's arguments to a staged program, and to all that the compiler may know about its inputs.

use std::sync::Arc;

use raddle_compiler::ir::{Input, InputSource, Program};
use raddle_compiler::pipeline::{self, Compiled, Known};
use raddle_compiler::size_classes::SizeClass;
use raddle_compiler::{Argument, Sources, target};
use raddle_value::{Array, ArrayType, ScalarType, Size};

use crate::fit::Fit;
use crate::{Error, Request};

pub struct Staged<'a> {
    pub program: Program,
    /// The leaves of those arguments that were given, and are inputs.
    pub leaves: Vec<&'a Array>,
    /// The parameter of each leaf that is an input, given or not.
    pub parameters: Vec<&'a str>,
    sources: &'a Arc<Sources>,
    /// One for each of the program's inputs.
    pub known: Vec<Known>,
    fix_all: bool,
}

/// What becomes of a parameter that has no argument and is not `static`.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    /// Takes its default, and must have one.
    Refused,
    /// Takes its default, or else stays open.
    Defaulted,
    /// Stays open, for whoever calls the compiled code.
    Open,
}

struct Leaf<'a> {
    parameter: &'a str,
    ty: &'a ArrayType,
    given: Option<&'a Array>,
}

impl<'a> Request<'a> {
    /// Stages the entry point, and so finds every fault that does not depend on data.
    pub fn check(self) -> Result<(), Error> {
        let mut bound = self.entry.parameters.iter().zip(self.arguments);
        if let Some((open, _)) = bound.find(|(open, given)| open.is_static && open.default.is_none() && given.is_none())
        {
            let (entry, name) = (&self.entry.name, &open.name);
            (self.notes)(&format!("`{entry}` is only parsed, as `{name}` is static: add --entry {entry} {name}=VALUE"));
            return Ok(());
        }
        self.stage(Missing::Open)?;
        self.stage(Missing::Defaulted).map(drop)
    }

    pub(crate) fn stage(self, missing: Missing) -> Result<Staged<'a>, Error> {
        let (mut arguments, mut leaves) = (Vec::new(), Vec::new());
        for (position, parameter) in self.entry.parameters.iter().enumerate() {
            let (name, given) = (parameter.name.as_str(), self.arguments.get(position).and_then(Option::as_ref));
            let argument = match (given, parameter.is_static) {
                (Some(value), true) => Argument::Static(value.clone()),
                (Some(_), false) => Argument::Input,
                (None, false) if missing == Missing::Open || self.options.spark.reads(name) => Argument::Input,
                (None, _) if parameter.default.is_some() => Argument::Default,
                (None, false) if missing == Missing::Defaulted => Argument::Input,
                (None, _) => return Err(Error::Usage(format!("no value is given for `{name}`: add {name}=VALUE"))),
            };
            if let Argument::Input = argument {
                let (types, given) = (parameter.ty.leaves(), given.map(|value| value.leaves()));
                if given.as_ref().is_some_and(|given| given.len() != types.len()) {
                    return Err(misfit(name));
                }
                let given = |index: usize| given.as_ref().map(|given| given[index]);
                leaves.extend(types.into_iter().enumerate().map(|(index, ty)| Leaf {
                    parameter: name,
                    ty,
                    given: given(index),
                }));
            }
            arguments.push(argument);
        }
        let program = raddle_compiler::stage(&self.source.module, &self.entry.name, &arguments);
        let mut program = program.map_err(|diagnostic| self.source.fault(diagnostic))?;
        // The command never sets the flag, but a poll changes which products the C++ compiler fuses with sums. So it
        // runs the same code as Python, and gets the same bits.
        program.interface.is_stoppable = missing != Missing::Open;
        if let Some(at) = Fit::new(&program).first_misfit(leaves.iter().map(|leaf| leaf.given)) {
            return Err(misfit(leaves[at].parameter));
        }

        let mut remaining = leaves.iter();
        let known = program.interface.inputs.iter().map(|input| {
            is_argument(&input).then(|| remaining.next()).flatten().map_or(Known::Nothing, |leaf| self.known(leaf))
        });
        let parameters = leaves.iter().map(|leaf| leaf.parameter).collect();
        let (known, leaves) = (known.collect(), leaves.iter().filter_map(|leaf| leaf.given).collect());
        Ok(Staged {
            program,
            leaves,
            parameters,
            sources: &self.source.sources,
            known,
            fix_all: missing == Missing::Open,
        })
    }

    fn known(self, leaf: &Leaf) -> Known {
        let fixed = |size: &Size| match size {
            Size::Named(name) => self.sizes.iter().find(|(fixed, _)| fixed == name).map(|(_, size)| *size),
            Size::Fixed(size) => Some(*size),
            Size::Any => None,
        };
        match (leaf.given, leaf.ty.sizes.as_slice()) {
            // A string's code depends on the other inputs.
            (Some(array), []) if array.element() != ScalarType::Str => Known::Scalar(array.get(0)),
            (_, []) => Known::Nothing,
            (Some(array), _) => Known::Shape(array.shape().iter().copied().map(Some).collect()),
            (None, sizes) => Known::Shape(sizes.iter().map(fixed).collect()),
        }
    }
}

impl Staged<'_> {
    pub fn compile(&self, target: target::Target, trace: &mut dyn FnMut(&str, &Program)) -> Compiled {
        pipeline::compile(self.program.clone(), self.sources, &self.options(target), trace)
    }

    pub fn compile_for(&self, class: &SizeClass, target: target::Target) -> Compiled {
        let (mut program, mut options) = (self.program.clone(), self.options(target));
        class.apply(&mut program, &mut options.known);
        pipeline::compile(program, self.sources, &options, &mut |_, _| {})
    }

    /// As `compile`, for after the request has gone.
    pub fn compile_later(&self, target: target::Target) -> impl FnOnce() -> Compiled + Send + use<> {
        let (program, sources, options) = (self.program.clone(), Arc::clone(self.sources), self.options(target));
        move || pipeline::compile(program, &sources, &options, &mut |_, _| {})
    }

    pub fn options(&self, target: target::Target) -> pipeline::Options {
        pipeline::Options { target, known: self.known.clone(), fix_all: self.fix_all }
    }

    pub fn has_all_inputs(&self) -> bool {
        self.program.interface.inputs.iter().filter(is_argument).count() == self.leaves.len()
    }

    pub fn input_bytes(&self) -> usize {
        self.leaves.iter().map(|leaf| leaf.byte_count()).sum()
    }

    /// The element type and rank of each leaf of the result.
    pub fn result_types(&self) -> Vec<(ScalarType, usize)> {
        let leaves = self.program.body.results.iter().map(|&result| &self.program.values[result]);
        leaves.map(|leaf| (leaf.element, leaf.shape.len())).collect()
    }
}

fn is_argument(input: &&Input) -> bool {
    input.source == InputSource::Argument
}

fn misfit(parameter: &str) -> Error {
    Error::Data(format!("the value given for `{parameter}` does not have its declared type and sizes"))
}
