//! Lets a call that has filled the GPU start again on the CPU.

use raddle_compiler::pipeline::Compiled;

use crate::toolchain::Cxx;

/// What it takes to compile the program for the CPU alone, which is done only when it is needed.
pub struct Retreat {
    pub generate: Box<dyn FnOnce() -> Compiled + Send>,
    pub cxx: Cxx,
}

pub fn notice(why: &str) -> String {
    format!("{why}. Going on with the CPU")
}
