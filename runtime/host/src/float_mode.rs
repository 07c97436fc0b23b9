//! How a thread treats subnormal floats.
//!
//! On x86 a subnormal result can cost fifty times a normal one, so generated code flushes such results to zero, while
//! subnormal operands keep their value. Arm cannot flush one without the other and is not slowed, so it is left alone.

/// Holds the calling thread in one mode, and puts back the former mode when dropped.
pub struct FloatMode {
    former: u32,
}

/// Rounding to nearest, every exception masked, no flushing.
const IEEE: u32 = 0x1f80;
const FLUSH_TO_ZERO: u32 = 0x8000;

impl FloatMode {
    pub fn for_kernels() -> Self {
        Self { former: exchange(IEEE | FLUSH_TO_ZERO) }
    }

    pub fn exact() -> Self {
        Self { former: exchange(IEEE) }
    }
}

impl Drop for FloatMode {
    fn drop(&mut self) {
        exchange(self.former);
    }
}

#[cfg(target_arch = "x86_64")]
fn exchange(mode: u32) -> u32 {
    let mut former = 0_u32;
    // SAFETY: both operands are live words, and `mode` sets no reserved bit. No Rust code computes with floats
    // while flushing is on: the runtime only moves bytes, and calls the sink and the routines under `exact`.
    unsafe {
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut former, in(reg) &raw const mode, options(nostack));
    }
    former
}

#[cfg(not(target_arch = "x86_64"))]
fn exchange(mode: u32) -> u32 {
    mode
}
