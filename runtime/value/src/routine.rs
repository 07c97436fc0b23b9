//! Native routines: the parts of the library that the CPU runs as compiled Rust, and the form of a call to one.

use crate::ScalarType;

/// Matrices are `f64`, unless it is said otherwise. A routine gives the same bits for every thread count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Takes an array of scalars. Gives it with each line along its last axis ascending, NaN last.
    /// A second result of the same size is room to work in.
    Sort,
    /// Takes arrays of `u32` or `u64` of one shape, of which the first counts most. Gives the `i64` positions that sort
    /// each line stably.
    Order,
    /// Takes a vector of `u32`, and one of any 32-bit scalars. Gives both as `u32`, in the order that sorts the first stably.
    Carry,
    /// Takes one to three vectors of `u32` or `u64`, which together are keys. Gives a `u32` code for each row, in order
    /// of first occurrence; the `i64` first row of each code; and one `i64` count of codes. That is -1, and all else is
    /// 0, if the second result is too short for them.
    Number,
    /// Takes two vectors of one 32-bit or 64-bit type. Gives one `bool`, whether the first's words are distinct, and
    /// if they are, the `i32` position there of each of the second's, or -1. Otherwise those are all -1.
    /// A third result is room to work in: `u32`s, over four for each of the first's words and one more.
    Find,
    /// Takes a vector, `i64` positions in it, and a value for each. Gives the vector after those writes, in order.
    Scatter,
    /// Takes a square matrix. Gives U with the multipliers below it, and the `i64` row that each step exchanged with its
    /// own. All that follows a zero pivot is arbitrary.
    Eliminate,
    /// Takes the two results of `Eliminate`, and a matrix of right sides. Gives the solutions.
    Substitute,
    /// Takes a square matrix, and reads its lower triangle. Gives the lower factor, whose diagonal is zero from the
    /// first pivot that is not positive.
    Cholesky,
    /// Takes a finite symmetric matrix. Gives its eigenvalues ascending, and an eigenvector in each row.
    Eigh,
    /// Takes a finite matrix that is not wide. Gives `u`, `s` and `vt` in the reduced form.
    Svd,
    /// Takes two matrices, both of `f32` or both of `f64`, and for each a `bool` that transposes it. Gives the product.
    Product,
}

impl Routine {
    pub const ALL: [Self; 12] = [
        Self::Sort,
        Self::Order,
        Self::Carry,
        Self::Number,
        Self::Find,
        Self::Scatter,
        Self::Eliminate,
        Self::Substitute,
        Self::Cholesky,
        Self::Eigh,
        Self::Svd,
        Self::Product,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// An array in row-major order, whose `bytes` are aligned for its elements.
pub struct Operand<Bytes> {
    pub element: ScalarType,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
}

impl<'a> Operand<&'a mut [u8]> {
    pub fn shared(self) -> Operand<&'a [u8]> {
        Operand { element: self.element, shape: self.shape, bytes: self.bytes }
    }
}

/// The routine overwrites all of each result.
pub struct RoutineCall<'a> {
    pub routine: Routine,
    pub arguments: Vec<Operand<&'a [u8]>>,
    pub results: Vec<Operand<&'a mut [u8]>>,
    pub workers: Workers<'a>,
}

#[derive(Clone, Copy)]
pub struct Workers<'a> {
    pub threads: usize,
    /// Runs a task on each of `0..count`, in any order and on any threads, and waits. No task may call it.
    pub run: &'a dyn Fn(usize, Task),
}

pub type Task<'a> = &'a (dyn Fn(usize) + Sync);

impl Workers<'static> {
    pub const ALONE: Self = Self { threads: 1, run: &|count, task| (0..count).for_each(task) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoutineError {
    OutOfMemory {
        bytes: usize,
    },
    /// The call does not have the operands that its routine takes.
    Misused,
}
