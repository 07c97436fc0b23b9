//! The little that the runtime asks of a GPU.

use std::sync::Arc;

use crate::Error;
use crate::profile::Profile;

/// As many as `abi.h` promises.
pub const STREAMS: usize = 8;

/// A device with its own memory, some streams of work, and one program's kernels. Each stream keeps its own order.
pub trait Device: Send {
    /// Gives an address aligned to 256 bytes, or [`Error::OutOfMemory`].
    fn allocate(&mut self, bytes: usize) -> Result<u64, Error>;

    /// Waits for all queued work first.
    fn free(&mut self, address: u64);

    fn submit(&mut self, batch: &Batch) -> Result<(), Error>;

    /// Fills memory that no queued work uses, beside that work, and returns when the bytes are there.
    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error>;

    /// Fills each slice from its address, after waiting once for all queued work.
    fn read(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), Error>;

    /// Present if results can stay on it, for other code in the process to use.
    fn shared_context(&self) -> Option<Arc<dyn SharedContext>> {
        None
    }

    /// Makes it time its work and its transfers, until the profile is taken.
    fn start_profile(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Tells one that keeps a profile that a call has ended.
    fn end_call(&mut self) {}

    fn take_profile(&mut self) -> Profile {
        Profile::default()
    }
}

/// What keeps a device's memory alive, after the device has been dropped too.
pub trait SharedContext: Send + Sync {
    /// Waits for the work that any code in the process has queued.
    fn wait_for_all(&self) -> Result<(), Error>;

    /// Waits for all such work first.
    fn free(&self, address: u64);
}

/// Work that is queued all at once.
#[derive(Default)]
pub struct Batch {
    /// Pairs of streams. The first waits for all that earlier batches gave to the second.
    pub first_waits: Vec<(usize, usize)>,
    pub steps: Vec<Step>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Step {
    pub stream: usize,
    pub action: Action,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Action {
    /// There is a word for each of the kernel's parameters.
    Launch {
        kernel: usize,
        blocks: u32,
        threads: u32,
        words: Vec<u64>,
    },
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    /// Of at most [`Action::LARGEST_WRITE`] bytes.
    Write {
        to: u64,
        bytes: Vec<u8>,
    },
    /// For the step at this earlier position in the batch.
    Wait(usize),
}

impl Action {
    pub const LARGEST_WRITE: usize = 128 << 10;

    pub fn kernel(&self) -> Option<usize> {
        if let Self::Launch { kernel, .. } = self { Some(*kernel) } else { None }
    }
}

/// `rd_device_state`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct DeviceState {
    pub faulted: u32,
    pub fault_site: u32,
    /// Starts as the greatest order, for an atomic minimum to lower.
    pub fault_order: i64,
    pub fault_values: [u64; 8],
    pub log_used: u64,
    pub log_capacity: u64,
    pub log: u64,
}
