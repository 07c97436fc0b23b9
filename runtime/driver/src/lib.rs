//! Finds toolchains, compiles a Raddle program with them, and calls it.
//!
//! Open a [`Source`], choose an entry point, and make a [`Request`] to check, prepare, explain or build it.

mod build;
pub mod cache;
pub mod config;
mod debug;
mod doctor;
mod drafts;
mod error;
mod explain;
pub mod externs;
mod fit;
mod folders;
mod forecast;
mod interpreted;
mod jar;
mod jvm;
mod library;
mod native;
mod options;
mod prepare;
mod report;
mod retreat;
mod source;
mod spark;
mod staging;
mod targets;
pub mod toolchain;
mod watch;

pub use doctor::{Health, doctor, setup};
pub use error::Error;
pub use explain::{ExplainedNode, Explanation, SourceLine};
pub use forecast::Forecast;
pub use options::{Options, Target};
pub use prepare::Prepared;
pub use raddle_compiler::{Parameter, Signature};
pub use raddle_host::profile;
pub use raddle_host::{GpuLimits, HeadStart};
use raddle_value::Value;
pub use source::Source;
pub use spark::SparkOptions;
pub use watch::{Needs, Site, Timings};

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
