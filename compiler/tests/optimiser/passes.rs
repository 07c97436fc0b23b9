//! Interprets a program after each pass, and compares what it does with what the staged program does.
//! It generates the code too, which shows that no back end panics.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};

use raddle_compiler::Sources;
use raddle_compiler::interp::{self, Host, Stop};
use raddle_compiler::ir::{InputSource, Program};
use raddle_compiler::pipeline::{self, Known, Options};
use raddle_compiler::size_classes::size_classes;
use raddle_compiler::target::Target;
use raddle_value::{Array, RoutineCall, RoutineError, Scalar, ScalarType};

pub struct Comparison<'a> {
    staged: &'a Program,
    sources: &'a Sources,
    inputs: Vec<Array>,
    /// The relative difference allowed between floats.
    tolerance: f64,
    expected: Outcome,
    /// The text of each program that has been run. Most passes leave most programs as they are.
    seen: HashSet<String>,
}

/// What the optimiser is told about the inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Knowledge {
    Nothing,
    Sizes,
    Everything,
    /// Those of the first class of a built library that takes them.
    Bounds,
}

struct Outcome {
    result: Result<Vec<Array>, Stop>,
    lines: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub fn new(staged: &'a Program, sources: &'a Sources, arguments: &[Array], tolerance: f64) -> Result<Self, String> {
        staged.verify()?;
        let inputs = inputs(staged, arguments);
        match run(staged, &inputs) {
            Outcome { result: Err(Stop::Internal(why)), .. } => Err(format!("as staged: {why}")),
            expected => {
                Ok(Self { staged, sources, inputs, tolerance, expected, seen: HashSet::from([staged.to_string()]) })
            }
        }
    }

    /// Why the staged program gives no result.
    pub fn stop(&self) -> Option<&Stop> {
        self.expected.result.as_ref().err()
    }

    /// Interprets the passes before the last only to find the one at fault.
    pub fn at_the_end(&mut self, target: Target, knowledge: Knowledge) -> Result<(), String> {
        self.after(|pass| pass == "memory", target, knowledge)
            .map_err(|why| self.after_each_pass(target, knowledge).err().unwrap_or(why))
    }

    pub fn after_each_pass(&mut self, target: Target, knowledge: Knowledge) -> Result<(), String> {
        self.after(|_| true, target, knowledge)
    }

    fn after(&mut self, is_chosen: fn(&str) -> bool, target: Target, knowledge: Knowledge) -> Result<(), String> {
        let known = |input: &Array| match input.shape() {
            _ if matches!(knowledge, Knowledge::Nothing | Knowledge::Bounds) => Known::Nothing,
            [] => Known::Scalar(input.get(0)),
            shape => Known::Shape(shape.iter().copied().map(Some).collect()),
        };
        let fix_all = matches!(knowledge, Knowledge::Everything | Knowledge::Bounds);
        let mut options = Options { target, known: self.inputs.iter().map(known).collect(), fix_all };
        let (mut verdict, mut copy, sources) = (Ok(()), self.staged.clone(), self.sources);
        if knowledge == Knowledge::Bounds {
            self.narrow_to_class(&mut copy, &mut options);
        }
        let mut trace = |pass: &str, program: &Program| {
            if verdict.is_ok() && is_chosen(pass) && self.seen.insert(program.to_string()) {
                let agreement = program.verify().and_then(|()| self.compare(&run(program, &self.inputs)));
                verdict = agreement.map_err(|why| format!("after `{pass}`: {why}"));
            }
        };
        let compile = AssertUnwindSafe(|| drop(pipeline::compile(copy, sources, &options, &mut trace)));
        let finished = panic::catch_unwind(compile).map_err(|why| format!("{:?}", why.downcast_ref::<String>()));
        verdict.and(finished).map_err(|why| format!("{why}, for {target:?} knowing {knowledge:?}"))
    }

    fn narrow_to_class(&self, program: &mut Program, options: &mut Options) {
        options.known = self.inputs.iter().map(|input| Known::Shape(vec![None; input.shape().len()])).collect();
        let inputs = program.interface.sources().zip(&self.inputs);
        let arguments: Vec<_> = inputs.filter(|pair| *pair.0 == InputSource::Argument).map(|pair| pair.1).collect();
        let classes = size_classes(program, &options.known, matches!(options.target, Target::Cuda(..)));
        let mut classes = classes.narrow.into_iter().chain(classes.broad);
        let class = classes.find(|class| class.conditions(program).iter().all(|own| own.holds(arguments[own.input])));
        class.expect("the last class takes all sizes").apply(program, &mut options.known);
    }

    fn compare(&self, found: &Outcome) -> Result<(), String> {
        let (wanted, leaves) = match (&self.expected.result, &found.result) {
            (Ok(wanted), Ok(leaves)) => (wanted, leaves),
            // Of several faults, any one may be reported.
            (Err(_), Err(Stop::Fault { .. } | Stop::OutOfMemory { .. })) => return Ok(()),
            (wanted, found) => return Err(format!("it gives {found:?}, not {wanted:?}")),
        };
        if found.lines != self.expected.lines {
            return Err("it prints other lines".into());
        }
        for (leaf, (found, wanted)) in leaves.iter().zip(wanted).enumerate() {
            if (found.element(), found.shape()) != (wanted.element(), wanted.shape()) {
                return Err(format!("leaf {leaf} is {found:?}, not {wanted:?}"));
            }
            let mut pairs = found.scalars().zip(wanted.scalars()).enumerate();
            if let Some((at, (a, b))) = pairs.find(|&(_, (a, b))| !is_close(a, b, self.tolerance)) {
                return Err(format!("element {at} of leaf {leaf} is {}, not {}", a.float(), b.float()));
            }
        }
        Ok(())
    }
}

fn is_close(a: Scalar, b: Scalar, tolerance: f64) -> bool {
    let (x, y) = (a.float(), b.float());
    let is_near = x == y || (x.is_nan() && y.is_nan()) || (x - y).abs() < tolerance * x.abs().max(y.abs());
    a == b || (a.ty().is_float() && is_near)
}

/// Both sides of a comparison get the same dictionary, so any will do: in this one, each string is one byte.
fn inputs(program: &Program, arguments: &[Array]) -> Vec<Array> {
    const STRINGS: usize = 1 << 12;
    let mut arguments = arguments.iter().cloned();
    let inputs = program.interface.inputs.iter().filter_map(|input| match &input.source {
        InputSource::Argument => arguments.next(),
        InputSource::Literal(text) => Some(Scalar::from_word(ScalarType::Str, text.len() as u64).into()),
        InputSource::DictionaryBytes => Some(Array::new(ScalarType::U8, vec![STRINGS], vec![b'a'; STRINGS])),
        InputSource::DictionaryOffsets => {
            Some(Array::new(ScalarType::I64, vec![STRINGS + 1], Vec::from_iter(0..=STRINGS as i64)))
        }
    });
    inputs.collect()
}

fn run(program: &Program, inputs: &[Array]) -> Outcome {
    let mut host = Recorder { program, lines: Vec::new() };
    Outcome { result: interp::run(program, inputs, &mut host), lines: host.lines }
}

struct Recorder<'a> {
    program: &'a Program,
    lines: Vec<String>,
}

impl Host for Recorder<'_> {
    fn print(&mut self, site: usize, words: &[u64]) -> ControlFlow<()> {
        self.lines.push(format!("{site} {words:?}"));
        ControlFlow::Continue(())
    }

    /// Stands in for every function with the sum of its arguments.
    fn call_native(&mut self, call: RoutineCall) -> Result<(), RoutineError> {
        raddle_routines::run(call)
    }

    fn call_extern(&mut self, function: usize, arguments: &[Scalar]) -> Scalar {
        let result = self.program.interface.externs[function].result;
        Scalar::from_float(result, arguments.iter().map(|argument| argument.float()).sum())
    }
}
