//! Every way in which the driver fails, sorted by the exit status that the failure earns.

use std::io;
use std::sync::Arc;

use raddle_compiler::{Diagnostic, Sources};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault at a place in the program, found while compiling or running it.
    #[error("{}", sources.render(diagnostic, false).trim_start_matches("error: ").trim_end())]
    Program { diagnostic: Box<Diagnostic>, sources: Arc<Sources> },
    /// A fault with no place in the program: a file that cannot be read or written, or too little memory.
    #[error("{0}")]
    Data(String),
    /// The GPU ran out of memory. A prepared program goes on without it.
    #[error("{0}")]
    GpuFull(String),
    /// Printed lines could not be written.
    #[error("cannot write the program's output: {0}")]
    Output(io::Error),
    /// The caller set the flag that stops a call.
    #[error("the call was stopped")]
    Stopped,
    /// A wrong option or argument.
    #[error("{0}")]
    Usage(String),
    /// A missing or broken toolchain, configuration or device.
    #[error("{0}")]
    Toolchain(String),
}

impl Error {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Program { .. } | Self::Data(_) | Self::GpuFull(_) | Self::Output(_) | Self::Stopped => 1,
            Self::Usage(_) => 2,
            Self::Toolchain(_) => 3,
        }
    }

    /// The whole report for a terminal, from `error:` to the last line end.
    pub fn render(&self, color: bool) -> String {
        match self {
            Self::Program { diagnostic, sources } => sources.render(diagnostic, color),
            other => format!("error: {other}\n"),
        }
    }
}

/// The innermost of a chain of errors, which is where the loader and the XML reader put what went wrong.
pub(crate) fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
