//! Calls a program through the IR's interpreter.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use raddle_compiler::interp::{self, Host, Stop};
use raddle_compiler::ir::Program;
use raddle_value::{Array, RoutineCall, RoutineError, Scalar};

use crate::Error;
use crate::externs::Externs;
use crate::prepare::Runner;
use crate::report::Reporter;

pub struct Interpreted {
    pub program: Program,
    pub inputs: Vec<Array>,
    pub externs: Externs,
    pub results: Option<Vec<Array>>,
    pub stop: Option<&'static AtomicBool>,
}

impl Runner for Interpreted {
    fn call(&mut self, reporter: &Reporter, output: &mut dyn Write) -> Result<(), Error> {
        self.results = None;
        let mut host = Surroundings { reporter, output, externs: &self.externs, written: Ok(()), stop: self.stop };
        let outcome = interp::run(&self.program, &self.inputs, &mut host);
        host.written.map_err(Error::Output)?;
        self.results = Some(outcome.map_err(|stop| match stop {
            Stop::Fault { site, values } => reporter.fault(site, &values),
            Stop::OutOfMemory { bytes } => Error::Data(format!("out of memory: an array needs {bytes} bytes")),
            Stop::Interrupted => Error::Stopped,
            Stop::Internal(why) => Error::Toolchain(format!("internal error: {why}")),
        })?);
        Ok(())
    }

    fn take_results(&mut self, _: &Reporter) -> Result<Option<Vec<Array>>, Error> {
        Ok(self.results.take())
    }

    fn bind(&mut self, inputs: Vec<Array>, stop: Option<&'static AtomicBool>) -> bool {
        (self.inputs, self.stop) = (inputs, stop);
        true
    }

    fn rest(&mut self) {
        self.inputs.clear();
    }
}

struct Surroundings<'a> {
    reporter: &'a Reporter,
    output: &'a mut dyn Write,
    externs: &'a Externs,
    written: io::Result<()>,
    stop: Option<&'a AtomicBool>,
}

impl Host for Surroundings<'_> {
    fn print(&mut self, site: usize, words: &[u64]) -> ControlFlow<()> {
        self.written = self.reporter.print(site, words, self.output);
        if self.written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn wants_to_stop(&self) -> bool {
        self.stop.is_some_and(|flag| flag.load(Relaxed))
    }

    fn call_native(&mut self, call: RoutineCall) -> Result<(), RoutineError> {
        raddle_routines::run(call)
    }

    fn call_extern(&mut self, function: usize, arguments: &[Scalar]) -> Scalar {
        self.externs.call(function, arguments)
    }
}
