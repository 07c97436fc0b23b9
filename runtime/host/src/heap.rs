//! Host memory: blocks for buffers, and scratch for any thread.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Mutex;

use memmap2::MmapMut;
use slab::Slab;
use sysinfo::System;

use crate::loan::{Lender, Loan};
use crate::pool::{LARGE, Lease, Pool, Supplier};
use crate::{Error, lock};

const ALIGNMENT: usize = 64;

/// A program that holds less than this is not worth asking the system about.
const TRIFLE: usize = 32 << 20;

pub struct Heap {
    shared: Mutex<Pool<HostMemory>>,
    /// One for each thread, so that their locks are never contended.
    scratch: Box<[Scratch]>,
    lender: Lender<Block>,
}

#[repr(align(128))]
struct Scratch(Mutex<ScratchBlocks>);

struct ScratchBlocks {
    small: Pool<HostMemory>,
    /// Each with whether it came from the shared pool.
    live: Slab<(Lease<Block>, bool)>,
}

/// Stands before scratch memory, because `release_local` gets nothing but an address.
#[derive(Clone, Copy)]
struct Header {
    owner: usize,
    key: usize,
}

impl Heap {
    pub fn new(threads: usize) -> Self {
        let pool = |slack| Pool::new(HostMemory { budget: None }, slack);
        let scratch = |_| Scratch(Mutex::new(ScratchBlocks { small: pool(2 * LARGE), live: Slab::new() }));
        Self { shared: Mutex::new(pool(TRIFLE)), scratch: (0..threads).map(scratch).collect(), lender: Lender::new() }
    }

    pub fn lease(&self, bytes: usize) -> Result<Lease<Block>, Error> {
        lock(&self.shared).lease(bytes)
    }

    pub fn release(&self, lease: Lease<Block>) {
        lock(&self.shared).release(lease);
    }

    pub fn lend(&self, lease: Lease<Block>) -> Loan<Block> {
        lock(&self.shared).detach(&lease);
        self.lender.lend(lease)
    }

    pub fn collect_loans(&self) {
        self.lender.collect().into_iter().for_each(|lease| lock(&self.shared).adopt(lease));
    }

    pub fn allocate_scratch(&self, bytes: usize) -> Result<*mut u8, Error> {
        let owner = rayon::current_thread_index().map_or(0, |helper| helper + 1) % self.scratch.len();
        let mut blocks = lock(&self.scratch[owner].0);
        let bytes = bytes.saturating_add(ALIGNMENT);
        let is_shared = bytes > LARGE / 2;
        let lease = if is_shared { self.lease(bytes) } else { blocks.small.lease(bytes) }?;
        let start = lease.block.start.as_ptr();
        let key = blocks.live.insert((lease, is_shared));
        // SAFETY: the block is aligned, and has `ALIGNMENT` bytes to spare, which hold a header.
        unsafe {
            start.cast::<Header>().write(Header { owner, key });
            Ok(start.add(ALIGNMENT))
        }
    }

    /// # Safety
    /// `address` came from [`Self::allocate_scratch`], and has not been released.
    pub unsafe fn release_scratch(&self, address: *mut u8) {
        // SAFETY: `allocate_scratch` wrote the header there.
        let Header { owner, key } = unsafe { address.sub(ALIGNMENT).cast::<Header>().read() };
        let mut blocks = lock(&self.scratch[owner].0);
        let block = blocks.live.remove(key);
        self.return_scratch(&mut blocks.small, block);
    }

    /// Takes back the scratch that a failed call left, and forgets how much memory the system had to spare.
    pub fn end_call(&self) {
        for scratch in &self.scratch {
            let ScratchBlocks { small, live } = &mut *lock(&scratch.0);
            live.drain().for_each(|block| self.return_scratch(small, block));
        }
        lock(&self.shared).supplier.budget = None;
    }

    fn return_scratch(&self, small: &mut Pool<HostMemory>, (lease, is_shared): (Lease<Block>, bool)) {
        if is_shared { self.release(lease) } else { small.release(lease) }
    }
}

/// Initialised memory, aligned to a cache line.
pub struct Block {
    pub start: NonNull<u8>,
    origin: Origin,
}

enum Origin {
    Allocator(Layout),
    Mapping { _pages: MmapMut },
}

// SAFETY: a block owns its memory, and gives out only its address.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn new(capacity: usize) -> Option<Self> {
        if capacity < LARGE {
            let layout = Layout::from_size_align(capacity.max(1), ALIGNMENT).ok()?;
            // SAFETY: the layout is not empty.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
            return Some(Self { start, origin: Origin::Allocator(layout) });
        }
        let mut pages = MmapMut::map_anon(capacity).ok()?;
        // Only advice: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        Some(Self { start: NonNull::new(pages.as_mut_ptr())?, origin: Origin::Mapping { _pages: pages } })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Origin::Allocator(layout) = self.origin {
            // SAFETY: `new` allocated it with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

/// The system promises memory that it does not have and kills whoever touches it, so this keeps its own account.
struct HostMemory {
    /// The most that the pool may hold. It is measured once in a call, since untouched pages still look free.
    budget: Option<usize>,
}

impl Supplier for HostMemory {
    type Block = Block;

    fn obtain(&mut self, capacity: usize, held: usize) -> Result<Block, Error> {
        let refusal = |left| Error::OutOfMemory { place: "host", bytes: capacity as u64, left };
        if held.saturating_add(capacity) > TRIFLE {
            let left = self.budget.get_or_insert_with(|| spare_memory().saturating_add(held)).saturating_sub(held);
            if capacity > left {
                return Err(refusal(Some(left as u64)));
            }
        }
        Block::new(capacity).ok_or_else(|| refusal(None))
    }

    fn give_up(&mut self, _: Block) {}
}

/// The bytes that this process could still fill, in its container if it has one.
pub fn spare_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    if system.total_memory() == 0 {
        return usize::MAX;
    }
    let in_container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    (system.available_memory().min(in_container) + system.free_swap()) as usize
}
