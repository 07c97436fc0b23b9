//! The passes from staged IR to generated source, in order.

use raddle_value::Scalar;

use crate::ir::{Interface, Program};
use crate::span::Span;
use crate::target::Target;

/// What is known about one of [`Interface::inputs`] when compiling.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Known {
    #[default]
    Nothing,
    Scalar(Scalar),
    Shape(Vec<Option<usize>>),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// One for each input; missing ones are `Nothing`.
    pub known: Vec<Known>,
    /// Makes a constant of all that is known, as `build` does. Otherwise only small sizes become constants, and the
    /// code also serves other row counts. Either way it takes every input.
    pub fix_all: bool,
}

pub struct Compiled {
    pub interface: Interface,
    /// C++ that defines `raddle_main`, or Scala.
    pub host: String,
    /// Present for CUDA, even with no kernels.
    pub device: Option<DeviceCode>,
    pub schedule: Vec<Placement>,
    /// The scheduled graph, for Graphviz.
    pub graph: String,
}

pub struct DeviceCode {
    pub source: String,
    /// The `extern "C"` name of each kernel, in the order of their numbers.
    pub kernels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu,
}

/// One scheduled node.
#[derive(Clone, Debug)]
pub struct Placement {
    /// What it computes, such as `sums, counts`.
    pub name: String,
    pub device: Device,
    pub stream: Option<usize>,
    /// The source fused into it.
    pub spans: Vec<Span>,
    /// Why it is not on the GPU or, for a CPU target, not vectorised.
    pub reason: Option<String>,
    /// Whether the GPU cannot run it, as opposed to it being too small to gain.
    pub declined: bool,
    /// How it is mapped to the hardware, a phrase each.
    pub mapping: Vec<String>,
}

/// `trace` sees the program after staging and after each pass, with the pass's name.
pub fn compile(_program: Program, _options: &Options, _trace: &mut dyn FnMut(&str, &Program)) -> Compiled {
    unimplemented!("the back ends")
}
