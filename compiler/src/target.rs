//! What the compiler knows about the machine that will run a program.

use raddle_value::{Routine, ScalarType};

use crate::ir::{BinaryOp, Expr, Feature, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Cpp(Cpu),
    /// The CPU runs the control flow, and the nodes that the GPU declines.
    Cuda(Cpu, Gpu),
    /// With a CPU, it uses `jdk.incubator.vector`.
    Scala(Option<Cpu>),
}

impl Target {
    /// A GPU has sorts of its own. Beside it, the CPU's routines take only the work that has too many short steps for it.
    pub fn has(self, feature: Feature) -> bool {
        match self {
            Self::Cpp(_) => matches!(feature, Feature::Routine(_) | Feature::Local),
            Self::Cuda(..) => matches!(
                feature,
                Feature::Gpu | Feature::Routine(Routine::Sort | Routine::Order | Routine::Eigh | Routine::Svd)
            ),
            Self::Scala(_) => matches!(feature, Feature::Routine(Routine::Sort | Routine::Order)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpu {
    /// 64 for AVX-512, 32 for AVX2, 16 for NEON and SSE.
    pub vector_bytes: usize,
    /// 32 for AVX-512 and NEON, else 16.
    pub vector_registers: usize,
    /// The JVM moves values between lanes only through memory, and does some operations a lane at a time.
    pub on_jvm: bool,
}

impl Cpu {
    /// Vectors of 128 bits are taken for NEON's.
    pub fn jvm(bits: usize) -> Self {
        Self { vector_bytes: bits / 8, vector_registers: if bits == 256 { 16 } else { 32 }, on_jvm: true }
    }

    /// Whether an operation takes a register at a time. On the JVM, these are the ones that Java 17 can.
    pub(crate) fn does_in_lanes(self, op: Expr<ScalarType>) -> bool {
        use {BinaryOp::*, Expr::*, ScalarType::*, UnaryOp::*};
        match op {
            _ if !self.on_jvm => true,
            Unary(op, _) => !matches!(op, Expm1 | Log1p | Log10 | Sin | Cos | Tan | Asin | Acos | Atan),
            Binary(op, ..) => !matches!(op, Fmod | Pow | Atan2 | FloorDiv | Mod),
            Cast(to, F32 | F64) => !to.is_integer(),
            Cast(F32 | F64, U64) | Cast(F32, U32) => false,
            Cast(F32 | F64, I64 | U32) => self.vector_bytes == 64,
            Select(..) | Cast(..) | Bitcast(..) => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    /// The least compute capability to support, as in `sm_90`.
    pub arch: u32,
}

impl Gpu {
    /// Whether it has tensor cores for TF32 and `f64`.
    pub fn has_tensor_cores(self) -> bool {
        self.arch >= 80
    }

    /// Whether `f64` runs at half the rate of `f32`, as in data centres. Elsewhere it is 32 or 64 times slower.
    pub fn has_fast_f64(self) -> bool {
        matches!(self.arch, 80 | 90 | 100)
    }

    /// The most shared memory that a block can have on this arch and on every later one.
    pub fn shared_bytes(self) -> usize {
        if self.arch < 80 { 64 << 10 } else { 99 << 10 }
    }
}
