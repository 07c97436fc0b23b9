//! Arrays' memory, and which of the host and the GPU holds the current copy of each.

use std::ptr::{self, NonNull};
use std::slice;

use raddle_value::{Array, Storage};
use slab::Slab;

use crate::Error;
use crate::gpu::{self, Gpu};
use crate::heap::{Block, Heap};
use crate::pool::Lease;
use crate::threads::Threads;

/// Moving one element takes as long as moving this many bytes in bulk.
const BYTES_PER_ROUND_TRIP: usize = 64 << 10;

const BYTES_PER_COPY_CHUNK: usize = 2 << 20;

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
    host: HostSide,
    device: Option<Lease<gpu::Block>>,
    device_is_current: bool,
    /// Elements moved one at a time since the GPU last used the array.
    round_trips: usize,
    key: usize,
}

enum HostSide {
    Absent,
    Input(Array),
    Pooled(Lease<Block>),
}

/// Owns every buffer. They are boxed and known by address, because generated code reads their first fields.
pub struct Buffers {
    gpu: Option<Gpu>,
    live: Slab<NonNull<Buffer>>,
}

impl Buffer {
    fn set_current(&mut self, on_host: bool, on_device: bool) {
        let (start, is_owned) = match &self.host {
            HostSide::Input(array) if on_host => (array.bytes().as_ptr().cast_mut(), false),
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
        self.device.as_ref().filter(|_| self.device_is_current).map(|lease| lease.block)
    }

    fn allow(&self, access: Access) -> Result<(), Error> {
        match self.host {
            HostSide::Input(_) if access != Access::Read => Err(Error::Contract("wrote to an input")),
            _ => Ok(()),
        }
    }

    /// Counts a move of one element, and says whether such moves have so far cost less than moving everything.
    fn affords_round_trip(&mut self, allowance: usize) -> bool {
        self.round_trips += 1;
        self.round_trips <= allowance + self.bytes / BYTES_PER_ROUND_TRIP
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
            buffer.device.take().into_iter().for_each(|lease| gpu.release(lease));
            buffer.set_current(buffer.host_is_current(), false);
        }
    }

    /// Sets the GPU going, if it has work.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.gpu.as_mut().map_or(Ok(()), Gpu::flush)
    }

    pub fn allocate(&mut self, bytes: usize) -> NonNull<Buffer> {
        self.insert(bytes, HostSide::Absent)
    }

    pub fn borrow(&mut self, input: &Array) -> NonNull<Buffer> {
        self.insert(input.bytes().len(), HostSide::Input(input.clone()))
    }

    fn insert(&mut self, bytes: usize, host: HostSide) -> NonNull<Buffer> {
        let (readable, writable, key) = (ptr::null_mut(), ptr::null_mut(), self.live.vacant_key());
        let mut buffer =
            Buffer { readable, writable, bytes, host, device: None, device_is_current: false, round_trips: 0, key };
        buffer.set_current(true, false);
        let address = NonNull::from(Box::leak(Box::new(buffer)));
        self.live.insert(address);
        address
    }

    /// # Safety
    /// `buffer` is live, and is not used again.
    pub unsafe fn release(&mut self, buffer: NonNull<Buffer>, heap: &Heap) {
        // SAFETY: `insert` boxed it.
        let buffer = unsafe { Box::from_raw(buffer.as_ptr()) };
        self.live.remove(buffer.key);
        if let HostSide::Pooled(lease) = buffer.host {
            heap.release(lease);
        }
        if let (Some(lease), Some(gpu)) = (buffer.device, &mut self.gpu) {
            gpu.release(lease);
        }
    }

    /// # Safety
    /// No buffer is used again, but those whose addresses are in `kept`.
    pub unsafe fn release_all_but(&mut self, kept: &[NonNull<Buffer>], heap: &Heap) {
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
        let block = match &mut buffer.device {
            Some(lease) => lease.block,
            empty => empty.insert(self.gpu()?.lease(buffer.bytes)?).block,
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
            let to = self.on_host(copy, Access::Overwrite, heap)?.expose_provenance();
            // SAFETY: the host's copy holds `bytes` bytes.
            let from = unsafe { slice::from_raw_parts(from.readable, from.bytes) };
            threads.run(from.len().div_ceil(BYTES_PER_COPY_CHUNK), &|chunk| {
                let start = chunk * BYTES_PER_COPY_CHUNK;
                let piece = &from[start..from.len().min(start + BYTES_PER_COPY_CHUNK)];
                // SAFETY: the new block is as long as the old, and each chunk writes its own part.
                unsafe { piece.as_ptr().copy_to(ptr::with_exposed_provenance_mut(to + start), piece.len()) };
                true
            })?;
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
        buffer.check_range(0, bytes)?;
        buffer.bytes = bytes;
        self.on_host(buffer, Access::Update, heap)?;
        let HostSide::Pooled(lease) = std::mem::replace(&mut buffer.host, HostSide::Absent) else {
            return Err(Error::Contract("returned an input"));
        };
        buffer.set_current(false, false);
        Ok(Taken { block: heap.detach(lease), bytes })
    }
}

struct Taken {
    block: Block,
    bytes: usize,
}

impl Storage for Taken {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the block is at least this long, and nothing writes to it any more.
        unsafe { slice::from_raw_parts(self.block.start.as_ptr(), self.bytes) }
    }
}
