//! What running Raddle code calls: buffers, threads and the GPU, as `compiler/support/abi.h` declares them.
//!
//! A [`Machine`] holds a program's inputs, calls its entry point and hands out its results.

mod buffer;
mod caller_state;
mod calls;
mod cuda;
mod device;
mod float_mode;
mod fresh_lines;
mod gpu;
mod heap;
mod loan;
mod log;
mod machine;
mod native;
mod pool;
mod processor;
pub mod profile;
mod shelf;
mod threads;
mod workplace;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use buffer::Place;
pub use caller_state::CallerState;
pub use cuda::{CallerGpu, Cuda, GpuInfo, HeadStart};
pub use device::{Action, Batch, Device, DeviceState, SharedContext, Step};
pub use fresh_lines::FreshLines;
pub use gpu::GpuLimits;
pub use heap::spare_memory;
pub use machine::{Entry, Machine};
pub use native::Routines;
pub use processor::processor_features;
pub use shelf::Shelf;
pub use workplace::release_idle_memory;

/// Takes each printed line as its site and its words.
pub type Sink<'a> = dyn FnMut(usize, &[u64]) -> io::Result<()> + 'a;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A failed check. `values` may have more words than the site uses.
    #[error("check {site} failed")]
    Fault { site: usize, values: Vec<u64> },
    #[error("out of {place} memory: the program needs {} more{}", size(*bytes), left.map_or(String::new(), |left| format!(", and {} is left", size(left))))]
    OutOfMemory { place: &'static str, bytes: u64, left: Option<u64> },
    /// The driver had too little of the GPU's memory for its own needs.
    #[error("out of GPU memory: too little is left to {0}")]
    DeviceFull(&'static str),
    #[error("cannot start the worker threads: {0}")]
    Threads(String),
    #[error("{0}")]
    Device(String),
    #[error(transparent)]
    Output(io::Error),
    #[error("the call was stopped")]
    Stopped,
    /// Generated code broke the contract in `abi.h`.
    #[error("internal error: the generated code {0}")]
    Contract(&'static str),
}

impl Error {
    /// Whether the cause lies with the system or with Raddle, and not with the program or its data.
    pub fn is_environmental(&self) -> bool {
        matches!(self, Self::Threads(_) | Self::Device(_) | Self::Contract(_))
    }

    pub fn is_lack_of_gpu_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { place: "GPU", .. } | Self::DeviceFull(_))
    }
}

fn size(bytes: u64) -> String {
    let units = ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"];
    match bytes.max(1).ilog(1000) {
        0 => format!("{bytes} bytes"),
        power => format!("{:.1} {}", bytes as f64 / 1000_f64.powi(power as i32), units[power as usize]),
    }
}

/// No lock is held across code that can unwind and leave its data half changed, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
