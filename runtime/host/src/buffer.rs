//! Arrays' memory, and which of the host and the GPU holds the current copy of each.

use std::ptr::{self, NonNull};
use std::{mem, slice};

use raddle_value::{Array, Storage};
use slab::Slab;

use crate::Error;
use crate::gpu::{self, Gpu};
use crate::heap::{Block, Heap};
use crate::loan::Loan;
use crate::pool::Lease;
use crate::threads::Threads;

/// Moving one element takes as long as moving this many bytes in bulk.
const BYTES_PER_ROUND_TRIP: usize = 64 << 10;

/// As `abi.h` promises.
const GPU_ALIGNMENT: u64 = 256;

const RETURNED: Error = Error::Contract("returned an input");

/// The start of some memory of the caller's.
#[derive(Clone, Copy)]
pub enum Place {
    Host(*mut u8),
    Gpu(u64),
}

/// `rd_access`.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Overwrite,
    Update,
}

/// `rd_buffer`. While neither side is current, the contents are undefined.
#[repr(C)]
pub struct Buffer {
    readable: *mut u8,
    writable: *mut u8,
    bytes: usize,
    /// Present if it is one, on either side.
    input: Option<Array>,
    host: HostSide,
    device: Option<DeviceSide>,
    device_is_current: bool,
    /// Elements moved one at a time since the GPU last used the array.
    round_trips: usize,
    key: usize,
}

enum HostSide {
    Absent,
    Input(*const u8),
    Pooled(Lease<Block>),
}

enum DeviceSide {
    Input(gpu::Block),
    Pooled(Lease<gpu::Block>),
}

impl DeviceSide {
    fn block(&self) -> gpu::Block {
        match self {
            Self::Input(block) | Self::Pooled(Lease { block, .. }) => *block,
        }
    }

    fn release(self, gpu: &mut Gpu) {
        match self {
            Self::Input(block) => gpu.forget(block),
            Self::Pooled(lease) => gpu.release(lease),
        }
    }
}

/// Owns every buffer. They are boxed and known by address, because generated code reads their first fields.
pub struct Buffers {
    gpu: Option<Gpu>,
    live: Slab<NonNull<Buffer>>,
}

impl Buffer {
    fn set_current(&mut self, on_host: bool, on_device: bool) {
        let (start, is_owned) = match &self.host {
            HostSide::Input(start) if on_host => (start.cast_mut(), false),
            HostSide::Pooled(lease) if on_host => (lease.block.start.as_ptr(), true),
            _ => (ptr::null_mut(), false),
        };
        self.readable = start;
        self.writable = if is_owned && !on_device { start } else { ptr::null_mut() };
        self.device_is_current = on_device;
    }

    fn host_is_current(&self) -> bool {
        !self.readable.is_null()
    }

    fn current_on_device(&self) -> Option<gpu::Block> {
        self.device.as_ref().filter(|_| self.device_is_current).map(DeviceSide::block)
    }

    fn allow(&self, access: Access) -> Result<(), Error> {
        match self.input {
            Some(_) if access != Access::Read => Err(Error::Contract("wrote to an input")),
            _ => Ok(()),
        }
    }

    /// Counts a move of one element, and says whether such moves have so far cost less than moving everything.
    fn affords_round_trip(&mut self, allowance: usize) -> bool {
        self.round_trips += 1;
        self.round_trips <= allowance + self.bytes / BYTES_PER_ROUND_TRIP
    }

    fn shorten(&mut self, bytes: usize) -> Result<(), Error> {
        self.check_range(0, bytes).map(|()| self.bytes = bytes)
    }

    fn check_range(&self, offset: usize, bytes: usize) -> Result<(), Error> {
        if offset.saturating_add(bytes) <= self.bytes { Ok(()) } else { Err(Error::Contract("overran a buffer")) }
    }
}

impl Buffers {
    pub fn new(gpu: Option<Gpu>) -> Self {
        Self { gpu, live: Slab::new() }
    }

    pub fn gpu(&mut self) -> Result<&mut Gpu, Error> {
        self.gpu.as_mut().ok_or(Error::Contract("used a GPU, and there is none"))
    }

    /// Waits for the GPU, if it has work, and reports its fault.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.gpu.as_mut().map_or(Ok(()), Gpu::finish)
    }

    /// Forgets every copy on the GPU, so the host must have all that is still wanted.
    pub fn leave_gpu(&mut self) {
        let Some(mut gpu) = self.gpu.take() else { return };
        for (_, buffer) in &mut self.live {
            // SAFETY: it is live, and no generated code is running.
            let buffer = unsafe { buffer.as_mut() };
            buffer.device.take().into_iter().for_each(|side| side.release(&mut gpu));
            buffer.set_current(buffer.host_is_current(), false);
        }
    }

    /// Sets the GPU going, if it has work.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.gpu.as_mut().map_or(Ok(()), Gpu::flush)
    }

    pub fn allocate(&mut self, bytes: usize) -> NonNull<Buffer> {
        self.insert(bytes, None, HostSide::Absent, None)
    }

    pub fn borrow(&mut self, input: &Array) -> NonNull<Buffer> {
        let (host, block) = match (input.gpu_address(), &mut self.gpu) {
            (None, _) => (HostSide::Input(input.bytes().as_ptr()), None),
            (Some(address), Some(gpu)) => (HostSide::Absent, Some(gpu.track(address))),
            // Any use of it fails, for want of a GPU.
            (Some(address), None) => (HostSide::Absent, Some(gpu::Block { address, key: 0 })),
        };
        self.insert(input.byte_count(), Some(input.clone()), host, block.map(DeviceSide::Input))
    }

    fn insert(
        &mut self,
        bytes: usize,
        input: Option<Array>,
        host: HostSide,
        device: Option<DeviceSide>,
    ) -> NonNull<Buffer> {
        let (readable, writable, key) = (ptr::null_mut(), ptr::null_mut(), self.live.vacant_key());
        let mut buffer =
            Buffer { readable, writable, bytes, input, host, device, device_is_current: false, round_trips: 0, key };
        buffer.set_current(true, buffer.device.is_some());
        let address = NonNull::from(Box::leak(Box::new(buffer)));
        self.live.insert(address);
        address
    }

    /// # Safety
    /// `buffer` is live, and is not used again.
    pub unsafe fn release(&mut self, buffer: NonNull<Buffer>, heap: Option<&Heap>) {
        // SAFETY: `insert` boxed it.
        let buffer = unsafe { Box::from_raw(buffer.as_ptr()) };
        self.live.remove(buffer.key);
        if let (HostSide::Pooled(lease), Some(heap)) = (buffer.host, heap) {
            heap.release(lease);
        }
        if let (Some(side), Some(gpu)) = (buffer.device, &mut self.gpu) {
            side.release(gpu);
        }
    }

    /// # Safety
    /// No buffer is used again, but those whose addresses are in `kept`.
    pub unsafe fn release_all_but(&mut self, kept: &[NonNull<Buffer>], heap: Option<&Heap>) {
        let unwanted: Vec<_> = self.live.iter().map(|entry| *entry.1).filter(|buffer| !kept.contains(buffer)).collect();
        for buffer in unwanted {
            // SAFETY: it is live, and the caller has done with it.
            unsafe { self.release(buffer, heap) };
        }
    }

    pub fn on_host(&mut self, buffer: &mut Buffer, access: Access, heap: &Heap) -> Result<*mut u8, Error> {
        buffer.allow(access)?;
        if let HostSide::Absent = buffer.host {
            buffer.host = HostSide::Pooled(heap.lease(buffer.bytes)?);
        }
        if let (HostSide::Pooled(lease), Some(block)) = (&buffer.host, buffer.current_on_device())
            && !buffer.host_is_current()
            && access != Access::Overwrite
        {
            // SAFETY: the block holds `bytes` bytes, and nothing reads a copy that is not current.
            let into = unsafe { slice::from_raw_parts_mut(lease.block.start.as_ptr(), buffer.bytes) };
            self.gpu()?.read(block.address, into)?;
        }
        buffer.set_current(true, buffer.device_is_current && access == Access::Read);
        Ok(buffer.readable)
    }

    pub fn on_device(&mut self, buffer: &mut Buffer, access: Access) -> Result<gpu::Block, Error> {
        buffer.allow(access)?;
        let is_aligned = |block: gpu::Block| block.address > 0 && block.address.is_multiple_of(GPU_ALIGNMENT);
        let block = match buffer.device.as_ref().map(DeviceSide::block) {
            Some(block) if is_aligned(block) => block,
            _ => {
                let gpu = self.gpu()?;
                let lease = gpu.lease(buffer.bytes)?;
                let block = lease.block;
                if let Some(DeviceSide::Input(from)) = buffer.device.replace(DeviceSide::Pooled(lease)) {
                    let copied = gpu.copy(block, from, buffer.bytes);
                    gpu.forget(from);
                    copied?;
                }
                block
            }
        };
        if buffer.host_is_current() && !buffer.device_is_current && access != Access::Overwrite {
            // SAFETY: the host's copy holds `bytes` bytes.
            self.gpu()?.write(block, 0, unsafe { slice::from_raw_parts(buffer.readable, buffer.bytes) })?;
        }
        buffer.set_current(buffer.host_is_current() && access == Access::Read, true);
        buffer.round_trips = 0;
        self.gpu()?.open(block, access != Access::Read);
        Ok(block)
    }

    /// Copies on the GPU if the array is there, and on the host if it is only there or is small.
    pub fn duplicate(&mut self, from: &Buffer, heap: &Heap, threads: &mut Threads) -> Result<NonNull<Buffer>, Error> {
        let mut address = self.allocate(from.bytes);
        // SAFETY: nobody else has the address yet.
        let copy = unsafe { address.as_mut() };
        let on_host = from.host_is_current() && (!from.device_is_current || from.bytes <= BYTES_PER_ROUND_TRIP);
        if on_host {
            let to = self.on_host(copy, Access::Overwrite, heap)?;
            // SAFETY: the host's copy holds `bytes` bytes, and the new block is as long.
            unsafe { threads.copy(to, slice::from_raw_parts(from.readable, from.bytes)) }?;
        }
        if let Some(source) = from.current_on_device() {
            self.gpu()?.start_node(None);
            let to = self.on_device(copy, Access::Overwrite)?;
            self.gpu()?.copy(to, source, from.bytes)?;
        }
        copy.set_current(on_host, from.device_is_current);
        Ok(address)
    }

    pub fn peek(&mut self, buffer: &mut Buffer, offset: usize, into: &mut [u8], heap: &Heap) -> Result<(), Error> {
        buffer.check_range(offset, into.len())?;
        if let (false, Some(block)) = (buffer.host_is_current(), buffer.current_on_device())
            && buffer.affords_round_trip(0)
        {
            return self.gpu()?.read(block.address + offset as u64, into);
        }
        let start = self.on_host(buffer, Access::Read, heap)?;
        // SAFETY: the range was checked.
        into.copy_from_slice(unsafe { slice::from_raw_parts(start.add(offset), into.len()) });
        Ok(())
    }

    pub fn poke(&mut self, buffer: &mut Buffer, offset: usize, from: &[u8], heap: &Heap) -> Result<(), Error> {
        buffer.allow(Access::Update)?;
        buffer.check_range(offset, from.len())?;
        // A few writes are queued without waiting for the GPU, which bringing even a small array home would do.
        match buffer.current_on_device().filter(|_| buffer.affords_round_trip(4)) {
            Some(block) => self.gpu()?.write(block, offset, from)?,
            None => _ = self.on_host(buffer, Access::Update, heap)?,
        }
        if buffer.host_is_current() {
            // SAFETY: the range was checked, and the memory is not an input's.
            unsafe { buffer.readable.add(offset).copy_from(from.as_ptr(), from.len()) };
        }
        Ok(())
    }

    /// Takes away the host memory of a result, which uses the first `bytes` of its buffer.
    pub fn take(&mut self, buffer: &mut Buffer, bytes: usize, heap: &Heap) -> Result<impl Storage + use<>, Error> {
        buffer.shorten(bytes)?;
        self.on_host(buffer, Access::Update, heap)?;
        let HostSide::Pooled(lease) = mem::replace(&mut buffer.host, HostSide::Absent) else { return Err(RETURNED) };
        buffer.set_current(false, false);
        Ok(Taken { start: lease.block.start.as_ptr().expose_provenance(), bytes, _loan: heap.lend(lease) })
    }

    /// Queues the work that [`Self::take_on_gpu`] would otherwise wait for.
    pub fn offer_on_gpu(&mut self, buffer: &mut Buffer, bytes: usize) -> Result<(), Error> {
        match &mut buffer.device {
            Some(DeviceSide::Pooled(lease)) if buffer.device_is_current => self.gpu()?.make_lendable(lease, bytes),
            _ => Ok(()),
        }
    }

    /// Takes away the memory of a result on the GPU.
    pub fn take_on_gpu(&mut self, buffer: &mut Buffer, bytes: usize) -> Result<impl Storage + use<>, Error> {
        buffer.shorten(bytes)?;
        self.gpu()?.start_node(None);
        self.on_device(buffer, Access::Update)?;
        let Some(DeviceSide::Pooled(lease)) = buffer.device.take() else { return Err(RETURNED) };
        buffer.set_current(false, false);
        self.gpu()?.lend(lease, bytes)
    }

    /// Copies a result from wherever it is, and waits.
    ///
    /// # Safety
    /// `to` has room for `bytes` bytes, and nothing else uses them meanwhile.
    pub unsafe fn copy_out(
        &mut self,
        buffer: &mut Buffer,
        bytes: usize,
        to: Place,
        threads: &mut Threads,
    ) -> Result<(), Error> {
        buffer.shorten(bytes)?;
        // SAFETY: a current copy on the host holds `bytes` bytes.
        let on_host = buffer.host_is_current().then(|| unsafe { slice::from_raw_parts(buffer.readable, bytes) });
        match (to, on_host, buffer.current_on_device()) {
            _ if bytes == 0 => Ok(()),
            // SAFETY: the caller's promise.
            (Place::Host(to), Some(from), _) => unsafe { threads.copy(to, from) },
            (Place::Host(to), None, Some(from)) => {
                // SAFETY: the caller's promise.
                self.gpu()?.read(from.address, unsafe { slice::from_raw_parts_mut(to, bytes) })
            }
            (Place::Gpu(to), on_host, on_device) => {
                let gpu = self.gpu()?;
                gpu.start_node(None);
                let to = gpu.track(to);
                let queued = match on_device {
                    Some(from) => gpu.copy(to, from, bytes),
                    None => gpu.write(to, 0, on_host.unwrap_or_default()),
                };
                gpu.forget(to);
                queued.and(gpu.finish())
            }
            (_, None, None) => Err(Error::Contract("left a result undefined")),
        }
    }
}

struct Taken {
    start: usize,
    bytes: usize,
    _loan: Loan<Block>,
}

impl Storage for Taken {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the block is at least this long, and the runtime writes to it no more.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start), self.bytes) }
    }
}
