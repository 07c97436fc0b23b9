//! The little that the runtime asks of a GPU.

use crate::Error;

/// A device with its own memory, one queue of work, and one program's kernels. Everything happens in the order asked.
pub trait Device: Send {
    /// Gives an address aligned to 256 bytes, or [`Error::OutOfMemory`].
    fn allocate(&mut self, bytes: usize) -> Result<u64, Error>;

    fn free(&mut self, address: u64);

    /// Has finished with `bytes` when it returns, though the write may still be queued.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error>;

    /// Fills each slice from its address, after waiting once for all queued work.
    fn read(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), Error>;

    fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<(), Error>;

    /// Queues a kernel, with a parameter for `state` and one for each of `arguments`.
    fn launch(&mut self, kernel: usize, blocks: u32, threads: u32, state: u64, arguments: &[u64]) -> Result<(), Error>;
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
