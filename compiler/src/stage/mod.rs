//! Staging, which is also the type checker: it runs the program once on symbols, and what is left over is the IR.
//!
//! Calls, closures, tuples, records and types end here. Every array operation becomes a small loop of its own, for the
//! optimiser to fuse.

mod assign;
mod call;
mod comprehension;
mod declared;
mod effects;
mod element;
mod elementwise;
mod entry;
mod error;
mod expr;
mod flow;
mod front;
mod habits;
mod index;
mod operators;
mod primitives;
mod reduce;
mod repeat;
mod scope;
mod statement;
mod value;

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::ir::{Builder, Interface, Program, Values};
use crate::{Diagnostic, Module, Span};
use error::StageError;
use front::{Front, FrontKey};
use scope::Frame;
use value::{Id, Value};

/// Stages one entry point, with an argument for each of its parameters.
pub fn stage(module: &Module, entry: &str, arguments: &[Argument]) -> Result<Program, Diagnostic> {
    with_stack(|| Stager::new(module).entry(entry, arguments, None))
}

/// Stages only the parameters of an entry point. The program's result is the value of the one at `position`.
pub fn stage_default(
    module: &Module,
    entry: &str,
    arguments: &[Argument],
    position: usize,
) -> Result<Program, Diagnostic> {
    with_stack(|| Stager::new(module).entry(entry, arguments, Some(position)))
}

#[derive(Clone, Debug)]
pub enum Argument {
    /// The default that the source gives.
    Default,
    /// Given at run time: its leaves are the program's next inputs.
    Input,
    Static(raddle_value::Value),
}

const MAX_STEPS: usize = 4_000_000;
const MAX_VALUES: usize = 1_000_000;
const MAX_EXPRESSION_DEPTH: usize = 20_000;
const MAX_CALL_DEPTH: usize = 2_000;
/// Loops and branches, one inside another, after all calls are inlined.
const MAX_BLOCK_DEPTH: usize = 500;

struct Stager<'m> {
    module: &'m Module,
    /// Its span is the innermost place in the user's own files.
    build: Builder,
    frame: Frame<'m>,
    /// The expression being staged.
    span: Span,
    /// The place and the callee's name of each call in progress, outermost first.
    calls: Vec<(Span, &'m str)>,
    /// By the span of their names. `None` while one is being staged.
    constants: FxHashMap<Span, Option<Value<'m>>>,
    text_codes: FxHashMap<Rc<str>, Id>,
    texts: FxHashMap<Id, Rc<str>>,
    fronts: FxHashMap<FrontKey, Front<'m>>,
    printing: Printing,
    /// How many prints and asserts have been staged.
    effects: usize,
    steps: usize,
    depth: usize,
}

#[derive(Clone)]
enum Printing {
    Allowed,
    /// The code is staged a second time, and prints there.
    Dropped,
    /// Inside the thing named.
    Refused(Rc<str>),
}

/// Why staging did not reach the end of an expression.
enum Stop {
    Error(Box<Diagnostic>),
    /// Every path took a `break`, `continue` or `return`, which the frame records.
    Exit,
}

type Result<T, E = Stop> = std::result::Result<T, E>;

impl From<Diagnostic> for Stop {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Error(diagnostic.into())
    }
}

impl<'m> Stager<'m> {
    fn new(module: &'m Module) -> Self {
        Self {
            module,
            build: Builder::new(Values::default(), Interface::default()),
            frame: Frame::default(),
            span: Span::default(),
            calls: Vec::new(),
            constants: FxHashMap::default(),
            text_codes: FxHashMap::default(),
            texts: FxHashMap::default(),
            fronts: FxHashMap::default(),
            printing: Printing::Allowed,
            effects: 0,
            steps: 0,
            depth: 0,
        }
    }

    /// Takes one step of staging, at `span`. All recursion passes through here.
    fn at<T>(&mut self, span: Span, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = (self.span, self.build.span);
        self.span = span;
        if !span.in_prelude() {
            self.build.span = span;
        }
        self.depth += 1;
        let result = self.spend(1).and_then(|()| with_stack(|| step(self)));
        self.depth -= 1;
        (self.span, self.build.span) = outer;
        result
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS || self.build.values.count() > MAX_VALUES {
            return self.fail(StageError::TooMuchWork);
        }
        if self.depth > MAX_EXPRESSION_DEPTH
            || self.calls.len() > MAX_CALL_DEPTH
            || self.build.depth() > MAX_BLOCK_DEPTH
        {
            return self.fail(match self.calls.iter().duplicates_by(|call| call.0).next() {
                Some(call) => StageError::EndlessRecursion(call.1.to_owned()),
                None => StageError::TooDeep,
            });
        }
        Ok(())
    }

    fn fail<T>(&self, error: StageError) -> Result<T> {
        Err(error.diagnostic(self.chain(), self.library_function()).into())
    }

    fn fail_at<T>(&mut self, span: Span, error: StageError) -> Result<T> {
        self.at(span, |stager| stager.fail(error))
    }

    /// The current expression, then each call that led to it.
    fn chain(&self) -> Vec<Span> {
        [self.span].into_iter().chain(self.calls.iter().rev().map(|call| call.0)).dedup().collect()
    }

    /// Inside the library, the function by which the user's code entered it.
    fn library_function(&self) -> Option<&'m str> {
        let call = self.calls.iter().rfind(|call| !call.0.in_prelude());
        call.filter(|_| self.span.in_prelude()).map(|call| call.1)
    }
}

/// Runs `work` with enough stack to walk the largest value.
fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(16 << 20, 64 << 20, work)
}
