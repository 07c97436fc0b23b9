//! The low-level IR: loops, variables and flat memory, with every decision made. Emitters only print it.
//!
//! A part marked *lanes* appears only for a target with SIMD, and one marked *GPU* only for a target with a GPU.

mod expr;
mod open;
mod tidy;

pub use expr::{Expr, ExprKind, Intrinsic, OnJvm, Short, SortStep, Turn};
use raddle_value::{Routine, ScalarType};
pub(crate) use tidy::walk;

use crate::span::Span;

#[derive(Clone, Debug, Default)]
pub struct Module {
    pub name: String,
    /// The name of each [`Var`]: the user's where there is one. Names repeat, so emitters make them unique.
    pub names: Vec<String>,
    /// The inputs that are sizes of arrays.
    pub sizes: Vec<Var>,
    pub kernels: Vec<Kernel>,
    /// The host's control flow.
    pub main: Vec<Stmt>,
    /// The variables made for each scheduled node, with its key. Where ranges nest, the inner comes first.
    pub makers: Vec<(std::ops::Range<u32>, crate::ir::Value)>,
    /// Whether some SIMD loop calls several functions in a row.
    pub has_long_chains: bool,
    /// The variables of each kernel, or part of one, that is sure to end within moments.
    pub brief: Vec<std::ops::Range<u32>>,
}

/// A function of a chunk's number. It sees only its parameters, which are scalars and pointers.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    /// *GPU*: a chunk is a block of this many threads. Otherwise one CPU thread runs it.
    pub threads: Option<usize>,
    /// *GPU*: registers are rationed so that this many blocks fit a multiprocessor.
    pub resident: Option<usize>,
    /// The same variables that the host holds where it runs the kernel.
    pub parameters: Vec<Var>,
    pub chunk: Var,
    pub body: Vec<Stmt>,
    pub prints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    pub id: u32,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Scalar(ScalarType),
    /// *Lanes*: this many, a power of two.
    Vector(ScalarType, usize),
    /// Memory that a kernel reads and writes. Without lanes or a GPU, it is always the start of an allocation.
    Pointer(ScalarType),
    /// The host's handle on an array, wherever its memory is.
    Buffer(ScalarType),
}

#[derive(Clone, Debug)]
pub enum Stmt {
    /// What follows comes from this source.
    Source(Span),
    Let(Var, Expr),
    /// A variable that may be assigned. With no value, it is assigned before it is read.
    Declare(Var, Option<Expr>),
    Assign(Var, Expr),
    /// Writes a scalar to a pointer or buffer, or a vector to consecutive elements.
    Store {
        to: Var,
        at: Expr,
        value: Expr,
    },
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    For(For),
    /// Stops the run. `order` is the iteration of the kernel's loop.
    Fault {
        site: usize,
        order: Expr,
        values: Vec<Expr>,
    },
    Print {
        site: usize,
        order: Expr,
        items: Vec<Printed>,
    },
    /// An intrinsic that has no result.
    Do(Intrinsic, Vec<Expr>),

    /// Declares a pointer to memory that lasts to the end of the enclosing block, with undefined contents.
    /// `shared` is *GPU*: one copy for the block. A kernel may have as much as `Gpu::shared_bytes` says.
    Array {
        var: Var,
        cells: usize,
        shared: bool,
    },
    /// Declares a buffer on the host, or a pointer in a kernel, with undefined contents and the product of `sizes`
    /// for its length. That product may overflow, which is a lack of memory.
    Allocate {
        var: Var,
        sizes: Vec<Expr>,
    },
    /// Ends what [`Stmt::Allocate`] or [`Stmt::Duplicate`] made.
    Release(Var),

    // The rest are for the host.
    /// Declares a scalar or buffer from the entry point's input words; `support/abi.h` gives their order.
    Input {
        var: Var,
        word: usize,
    },
    Output {
        word: usize,
        value: Expr,
    },
    /// Declares a copy of a buffer.
    Duplicate {
        var: Var,
        of: Var,
    },
    /// *GPU*: starts a node on this stream, or on any. Its kernels use only the buffers that are opened after this.
    Stream(Option<usize>),
    /// Declares a pointer to a buffer's memory.
    Open {
        var: Var,
        buffer: Var,
        on_gpu: bool,
        access: Access,
    },
    /// Calls a native routine, on a target that offers it. Each operand is a pointer and its sizes; results come last.
    Native {
        routine: Routine,
        operands: Vec<(Var, Vec<Expr>)>,
        results: usize,
    },
    /// Runs chunks `0..chunks` of [`Module::kernels`]`[kernel]` in parallel. There may be none.
    Run {
        kernel: usize,
        chunks: Expr,
    },
}

/// Runs `body` for `index = start, start + step, ...` while it is below `end`. `start` is not negative, `step` is
/// positive, and the body changes neither it nor `end`.
#[derive(Clone, Debug)]
pub struct For {
    pub index: Var,
    pub start: Expr,
    pub end: Expr,
    pub step: Expr,
    /// A `bool` variable that ends the loop, tested before each round.
    pub until: Option<Var>,
    /// How many rounds to unroll, where it matters.
    pub unroll: Option<usize>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub enum Printed {
    Scalar(Expr),
    Array { pointer: Var, sizes: Vec<Expr> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Overwrite,
    Update,
}

impl Module {
    /// With an empty name, it is a temporary that may be inlined.
    pub fn add_var(&mut self, name: &str, ty: Type) -> Var {
        self.names.push(name.to_owned());
        Var { id: self.names.len() as u32 - 1, ty }
    }
}

impl Kernel {
    pub fn new(name: String, threads: Option<usize>, chunk: Var, body: Vec<Stmt>) -> Self {
        Self { name, threads, resident: None, parameters: Vec::new(), chunk, body, prints: false }
    }
}

impl Type {
    pub fn element(self) -> ScalarType {
        match self {
            Self::Scalar(ty) | Self::Vector(ty, _) | Self::Pointer(ty) | Self::Buffer(ty) => ty,
        }
    }

    pub fn lanes(self) -> Option<usize> {
        match self {
            Self::Vector(_, lanes) => Some(lanes),
            _ => None,
        }
    }

    /// A scalar or vector like this one, of another element.
    pub fn of(self, element: ScalarType) -> Self {
        Self::with_lanes(element, self.lanes())
    }

    pub fn with_lanes(element: ScalarType, lanes: Option<usize>) -> Self {
        lanes.map_or(Self::Scalar(element), |lanes| Self::Vector(element, lanes))
    }
}
