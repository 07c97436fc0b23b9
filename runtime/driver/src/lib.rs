//! Finds toolchains, compiles a Raddle program with them, and calls it.
//!
//! Open a [`Source`], choose an entry point, and make a [`Request`] to prepare, explain or build.
#![allow(unused)]

pub mod cache;
pub mod config;
mod doctor;
mod error;
mod folders;
mod options;
mod source;
pub mod toolchain;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use doctor::{Health, doctor, setup};
pub use error::Error;
pub use options::{Options, Target};
pub use raddle_compiler::{Parameter, Signature};
use raddle_value::Value;
pub use source::Source;

/// Takes lines that the user should see but that are no failure, such as a fallback to the CPU.
pub type Notes<'a> = &'a dyn Fn(&str);

/// One entry point with its arguments.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub source: &'a Source,
    pub entry: &'a Signature,
    /// One for each parameter. `None` takes the default; to explain or build, it may also leave the value open.
    pub arguments: &'a [Option<Value>],
    /// Sizes to fix by name, such as `d = 3`, when no argument gives them.
    pub sizes: &'a [(String, usize)],
    pub options: &'a Options,
    pub notes: Notes<'a>,
}

impl Request<'_> {
    /// Stages the entry point, and so finds every fault that does not depend on data.
    pub fn check(self) -> Result<(), Error> {
        Err(no_back_end())
    }

    /// Compiles, or finds in the cache, and loads.
    pub fn prepare(self) -> Result<Prepared, Error> {
        Err(no_back_end())
    }

    /// Says where each node runs. It needs no toolchain and no GPU.
    pub fn explain(self) -> Result<Explanation, Error> {
        Err(no_back_end())
    }

    /// Writes the generated sources and the compiled kernels into `folder`, and lists them.
    pub fn build(self, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        Err(no_back_end())
    }
}

/// A loaded program with its arguments.
pub struct Prepared {
    /// Where it really runs: never [`Target::Auto`].
    pub target: Target,
    /// Staging, optimising, generating and compiling.
    pub compile_time: Duration,
    /// Starting the device, and loading the compiled code.
    pub load_time: Duration,
}

impl Prepared {
    /// One whole call, which ends when every result is complete on the target. Printed lines go to `output`.
    pub fn call(&mut self, output: &mut dyn Write) -> Result<(), Error> {
        Err(no_back_end())
    }

    /// Takes the last call's result, bringing it from the GPU if it is there.
    pub fn result(&mut self) -> Result<Value, Error> {
        Err(no_back_end())
    }
}

pub struct Explanation {
    pub target: Target,
    pub nodes: Vec<ExplainedNode>,
}

pub struct ExplainedNode {
    /// What the node is, in a few words.
    pub title: String,
    /// How many sequential loops and branches enclose it.
    pub depth: usize,
    pub on_gpu: bool,
    /// The source lines fused into it.
    pub lines: Vec<SourceLine>,
    /// Why it is not on the GPU, or not vectorised.
    pub reason: Option<String>,
}

pub struct SourceLine {
    pub file: String,
    pub number: usize,
    pub text: String,
}

fn no_back_end() -> Error {
    Error::Toolchain("this build of Raddle has no back end".into())
}
