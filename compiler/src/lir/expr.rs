//! LIR expressions. Their constructors fold constants, so that index arithmetic reads as a person would write it.

use std::ops::{Add, Div, Mul, Rem, Sub};

use raddle_value::{Scalar, ScalarType};

use super::{Type, Var};
use crate::ir::{self, BinaryOp, UnaryOp};

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub ty: Type,
    pub kind: ExprKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Constant(Scalar),
    Var(Var),
    /// Has the IR's meaning, lane by lane. No `bool` is an operand of `Min`, `Max`, `Lt` or `Le`. Unless it `wraps`,
    /// signed arithmetic does not overflow, and an integer division has no negative operand and no zero divisor.
    Op {
        op: Box<ir::Expr<Expr>>,
        wraps: bool,
    },
    /// Reads a scalar from a pointer or buffer, or a vector from consecutive elements.
    Load {
        from: Var,
        at: Box<Expr>,
    },
    Extern {
        function: usize,
        arguments: Vec<Expr>,
    },
    Intrinsic(Intrinsic, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub lanes: usize,
    /// Zero unless it is a constant.
    pub width: usize,
    /// Whether to ask for the rows of a later tile.
    pub prefetches: bool,
}

/// What only lanes or a GPU need. Each is a function of the same name in the support code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    /// `(pointer, at)`: a pointer further on.
    Offset,
    /// `(pointer)`
    Prefetch,
    /// `(pointer)`: the same for one lane of a later gather, on processors that gain from it.
    PrefetchLane,
    /// `(scalar)`
    Splat,
    /// `()`: each lane's number.
    Iota,
    /// `(count)`: a mask of so many lanes, from the first.
    FirstLanes,
    /// `(vector, lane)`
    Lane,
    /// `(mask)`
    Any,
    /// `(mask)`: the number of the first lane that is set.
    FirstLane,
    /// `(mask)`: how many lanes are set.
    Count,
    /// `(vector, scalar)`: each lane moved up by so many, with the scalar in the lowest.
    Shift(usize),
    /// `(pointer, vector, mask)`: stores the active lanes side by side.
    Pack,
    /// `(vector)`: one of its equal parts.
    Part(usize),
    /// `(vector)`: its even lanes, or from 1 its odd ones.
    Alternate(usize),
    /// `(pointer, mask)`
    LoadMasked,
    /// `(pointer)`
    LoadByHalves,
    /// `(pointer, vector, mask)`
    StoreMasked,
    /// `(pointer, vector, streams)`, and perhaps a mask: a store that goes past the cache if `streams` and it is aligned.
    StoreStreaming,
    /// `(pointer, indices, stride, mask)`
    Gather,
    /// A gather from so few cells that they may fit in registers: two with a stride of 1, and else one.
    Lookup(usize),
    /// `(pointer, indices, stride, vector, mask)`: lanes that name the same cell must have the same value.
    Scatter,
    /// A scatter of one scalar, which leaves alone the cells that hold it already.
    Mark,
    /// `(to, matrix, first, rows, width)`: turns a row for each lane, from `first` on, into a vector for each column. A lane
    /// whose row is outside `0..rows` gets zeros.
    Columns(Turn),
    /// `(matrix, from, first, count, width, streams)`: the reverse, for the first `count` lanes.
    Rows(Turn),
    /// `()`: how many threads the CPU's chunks run on.
    Threads,
    /// `()`: this thread's number in its block.
    Thread,
    /// Also ends the block if one of its threads has met a fault.
    SyncBlock,
    /// Likewise for a warp.
    SyncWarp,
    /// For a block whose threads are all sure to come.
    Barrier,
    /// `(scalar, thread)`: its value in another thread of the warp, whose number is taken modulo 32.
    Shuffle,
    /// `(pointer, value)`, on integers.
    Atomic(BinaryOp),
    /// `(scalar)`: its total over the warp, for a 32-bit integer.
    Across(BinaryOp),
    /// `(vote)`: a `u32` with a bit for each thread of the warp.
    Ballot,
    /// `(u32)`: likewise, for the threads whose number is the same in so many low bits.
    Peers(usize),
    /// `(pointer, tag)`: atomically puts a tag that is not 0 where there is a 0, and tells whether it is now there.
    Claim,
    /// `(pointer)`: atomically adds 1 to a word, and gives what it held.
    Ticket,
    /// `(pointer, scalar)`: puts it in two empty words, for other blocks.
    Announce,
    /// `(pointer)`: waits for that scalar. The thread ends instead if the run has met a fault.
    Await,
    /// `(f32)`: takes a subnormal operand for zero.
    FlushedRsqrt,
    /// `(f32)`: what a divisor needs for the next.
    ScaledReciprocal,
    /// `(f32, f32, reciprocal)`: the magnitude of a quotient, exact unless its square overflows or vanishes.
    QuotientToSquare,
    /// `(index, size, reciprocal)`: `FloorDiv` or `Mod` by a size below 2^31, given 2^64 - 1 over it.
    BySize(BinaryOp),
    /// `(f32, f32)`: `Min` or `Max`, which of two zeros may give either.
    Extreme(BinaryOp),
    /// `(pointer, value)`: stores an operand for tensor cores, in pieces so far apart. `support/tensor.cuh` has the layouts.
    Split {
        apart: usize,
    },
    /// `(pointer)`: comes between those stores and the barrier that follows them.
    Publish,
    /// `(sums, left, right)`: one step of a block's product on tensor cores.
    Multiply {
        columns: usize,
        rows: usize,
    },
    /// The whole work of a block in a sort.
    Sort(SortStep),
    Short(Short),
    Jvm(OnJvm),
}

/// What only the Scala emitter makes, as it cuts vectors into registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnJvm {
    /// `(a, b, c)`: `a * b + c`, rounded once.
    Fma,
    /// `(pointer)`: the length of its array.
    Length,
    /// `(register)`
    SwapHalves,
    /// `(register, register)`: their low halves.
    JoinHalves,
    /// `(register)`: makes the JIT find its class here.
    Pin,
}

impl OnJvm {
    pub fn of(self, ty: Type, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::intrinsic(ty, Intrinsic::Jvm(self), arguments.into())
    }
}

/// A function of `support/lane_shorts.h`, on 16-bit lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Short {
    /// `(scalar)`
    Splat,
    /// `(pointer to bytes)`
    Load,
    /// `(pointer to bytes, shorts)`
    Store,
    /// `(shorts)`: the same numbers as `i32`s.
    Widen {
        is_signed: bool,
    },
    Binary {
        op: BinaryOp,
        is_signed: bool,
    },
    /// `(truths, shorts, shorts)`
    Select,
}

/// A function of `support/sort.cuh`, with the constants that it is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortStep {
    Network { is_ordered: bool, threads: usize },
    Count { threads: usize },
    Sweep { is_ordered: bool, threads: usize, items: usize },
}

impl SortStep {
    pub fn name(self) -> &'static str {
        match self {
            Self::Network { .. } => "sort_network",
            Self::Count { .. } => "count_digits",
            Self::Sweep { .. } => "sweep",
        }
    }
}

impl Expr {
    pub fn integer(value: impl TryInto<i64>) -> Self {
        Scalar::from(value.try_into().unwrap_or(i64::MAX)).into()
    }

    pub fn real(value: f64) -> Self {
        Scalar::from_float(ScalarType::F64, value).into()
    }

    pub fn truth(value: bool) -> Self {
        Scalar::from(value).into()
    }

    pub fn iota(ty: Type) -> Self {
        Self::intrinsic(ty, Intrinsic::Iota, Vec::new())
    }

    pub fn thread() -> Self {
        Self::intrinsic(Type::Scalar(ScalarType::I64), Intrinsic::Thread, Vec::new())
    }

    pub fn in_thread(self, thread: Self) -> Self {
        Self::intrinsic(self.ty, Intrinsic::Shuffle, vec![self, thread])
    }

    pub fn any(self) -> Self {
        Self::intrinsic(Type::Scalar(ScalarType::Bool), Intrinsic::Any, vec![self])
    }

    /// A scalar is its own every lane.
    pub fn lane(self, lane: Self) -> Self {
        match self.ty {
            Type::Vector(element, _) => Self::intrinsic(Type::Scalar(element), Intrinsic::Lane, vec![self, lane]),
            _ => self,
        }
    }

    /// The run of `lanes` lanes with the given number.
    pub fn part(self, number: usize, lanes: usize) -> Self {
        match self.ty {
            _ if lanes == 1 => self.lane(number.into()),
            Type::Vector(element, all) if all > lanes => {
                Self::intrinsic(Type::Vector(element, lanes), Intrinsic::Part(number), vec![self])
            }
            _ => self,
        }
    }

    pub fn intrinsic(ty: Type, intrinsic: Intrinsic, arguments: Vec<Self>) -> Self {
        Self { ty, kind: ExprKind::Intrinsic(intrinsic, arguments) }
    }

    pub fn load(ty: Type, from: Var, at: Self) -> Self {
        Self { ty, kind: ExprKind::Load { from, at: Box::new(at) } }
    }

    pub fn offset(pointer: Var, at: Self) -> Self {
        if at.as_integer() == Some(0) {
            return pointer.into();
        }
        Self::intrinsic(pointer.ty, Intrinsic::Offset, vec![pointer.into(), at])
    }

    pub fn as_constant(&self) -> Option<Scalar> {
        match self.kind {
            ExprKind::Constant(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i128> {
        self.as_constant()?.integer()
    }

    /// Whether repeating it costs nothing.
    pub fn is_atom(&self) -> bool {
        matches!(self.kind, ExprKind::Constant(_) | ExprKind::Var(_))
    }

    /// A scalar in every lane of `ty`, if that has lanes.
    pub fn spread(self, ty: Type) -> Self {
        match (self.ty, ty.lanes()) {
            (Type::Scalar(element), Some(_)) => Self::intrinsic(ty.of(element), Intrinsic::Splat, vec![self]),
            _ => self,
        }
    }

    pub fn op(op: ir::Expr<Self>, wraps: bool) -> Self {
        use BinaryOp::*;
        match op {
            ir::Expr::Binary(op @ (Min | Max | Lt | Le), a, b) if a.ty.element() == ScalarType::Bool => match op {
                Min => a.binary(And, b),
                Max => a.binary(Or, b),
                Lt => a.negated().binary(And, b),
                _ => a.negated().binary(Or, b),
            },
            ir::Expr::Cast(ty, a) if a.ty.element() == ty => a,
            ir::Expr::Binary(FloorDiv, a, b) if a.ty.element().is_float() => a.binary(Div, b),
            ir::Expr::Binary(Add, a, b) if a.as_integer() == Some(0) => b,
            ir::Expr::Binary(Add | Sub, a, b) if b.as_integer() == Some(0) => a,
            ir::Expr::Binary(Mul | FloorDiv, a, b) if b.as_integer() == Some(1) => a,
            ir::Expr::Binary(Mul, a, b) if a.as_integer() == Some(1) || b.as_integer() == Some(0) => b,
            ir::Expr::Binary(Mul, a, _) if a.as_integer() == Some(0) => a,
            ir::Expr::Binary(Mod, _, b) if b == Self::integer(1) => Self::integer(0),
            ir::Expr::Binary(And, a, b) if b == Self::truth(true) => a,
            _ if op.as_ref().all(|operand| operand.as_constant().is_some()) => {
                op.as_ref().map(|operand| operand.as_constant().unwrap_or(false.into())).evaluate().into()
            }
            _ => {
                let element = op.as_ref().map(|operand| operand.ty.element()).result_type();
                let mut ty = Type::Scalar(element);
                op.as_ref().map(|operand| ty = if operand.ty.lanes().is_some() { operand.ty.of(element) } else { ty });
                Self { ty, kind: ExprKind::Op { op: Box::new(op.map(|operand| operand.spread(ty))), wraps } }
            }
        }
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        Self::op(ir::Expr::Binary(op, self, other), false)
    }

    pub fn cast(self, ty: ScalarType) -> Self {
        Self::op(ir::Expr::Cast(ty, self), false)
    }

    pub fn negated(self) -> Self {
        Self::op(ir::Expr::Unary(UnaryOp::Not, self), false)
    }

    pub fn select(self, a: Self, b: Self) -> Self {
        match self.as_integer() {
            Some(known) => {
                if known == 1 {
                    a
                } else {
                    b
                }
            }
            None => Self::op(ir::Expr::Select(self, a, b), false),
        }
    }

    pub fn min(self, other: Self) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: Self) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn less(self, other: Self) -> Self {
        self.binary(BinaryOp::Lt, other)
    }

    pub fn equals(self, other: Self) -> Self {
        self.binary(BinaryOp::Eq, other)
    }

    /// For a count that is not negative and a positive divisor.
    pub fn div_ceil(self, divisor: Self) -> Self {
        (self + (divisor.clone() - 1)) / divisor
    }

    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        factors.into_iter().fold(Self::integer(1), Mul::mul)
    }
}

impl From<Scalar> for Expr {
    fn from(scalar: Scalar) -> Self {
        Self { ty: Type::Scalar(scalar.ty()), kind: ExprKind::Constant(scalar) }
    }
}

impl From<Var> for Expr {
    fn from(var: Var) -> Self {
        Self { ty: var.ty, kind: ExprKind::Var(var) }
    }
}

impl From<usize> for Expr {
    fn from(value: usize) -> Self {
        Self::integer(value)
    }
}

/// Index arithmetic, which never overflows.
macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Expr>> $name<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other.into())
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div FloorDiv, Rem rem Mod);
