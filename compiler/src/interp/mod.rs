//! Runs the IR at any stage, plainly and in order: the reference for every other target.
//!
//! It also checks what the verifier cannot, such as the indices of unchecked reads, so a wrong pass gives
//! [`Stop::Internal`] rather than a wrong result.

mod buffer;
mod lifetimes;
mod machine;
mod native;
mod sink;

use std::ops::ControlFlow;

use raddle_value::{Array, RoutineCall, RoutineError, Scalar};

use crate::ir::Program;

/// Runs a program on one array for each of its interface's inputs, and gives the leaves of its result.
/// Arrays of `str` come back as bare codes.
pub fn run(program: &Program, inputs: &[Array], host: &mut dyn Host) -> Result<Vec<Array>, Stop> {
    machine::Machine::run(program, inputs, host)
}

/// What a program asks of whoever runs it.
pub trait Host {
    /// Takes one line, in the words of `abi.h`: a scalar is a word; an array is its sizes, then a word for each
    /// element. `site` indexes the interface's prints. A break ends the run with [`Stop::Interrupted`].
    fn print(&mut self, site: usize, words: &[u64]) -> ControlFlow<()>;

    /// `function` indexes the interface's externs.
    fn call_extern(&mut self, function: usize, arguments: &[Scalar]) -> Scalar;

    /// The interpreter offers every native routine.
    fn call_native(&mut self, call: RoutineCall) -> Result<(), RoutineError>;

    /// Asked before each round of a loop. Yes ends the run with [`Stop::Interrupted`].
    fn wants_to_stop(&self) -> bool {
        false
    }
}

/// Why a run gave no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A check failed. `site` indexes the interface's faults, and each value is a word.
    Fault { site: usize, values: Vec<u64> },
    /// `bytes` saturates.
    OutOfMemory { bytes: u64 },
    /// The host would not take a line, or wanted to stop.
    Interrupted,
    /// The IR, or an input, broke one of its promises: a bug in Raddle.
    Internal(String),
}
