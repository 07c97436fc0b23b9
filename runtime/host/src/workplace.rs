//! The threads and host memory that a call works with. All the programs in a process share the idle ones.

use corosensei::stack::DefaultStack;

use crate::Shelf;
use crate::heap::Heap;
use crate::threads::Threads;

static IDLE: Shelf<Box<Workplace>> = Shelf::new();

pub struct Workplace {
    pub heap: Heap,
    pub threads: Threads,
    /// The caller's own may be small, and mapping one for each call would take longer than a small call does.
    pub stack: Option<DefaultStack>,
}

// SAFETY: a stack that no code runs on is only memory.
unsafe impl Send for Workplace {}

impl Workplace {
    pub fn take(threads: usize) -> Box<Self> {
        let fresh = || Box::new(Self { heap: Heap::new(threads), threads: Threads::new(threads), stack: None });
        IDLE.take(|idle| idle.threads.count() == threads).unwrap_or_else(fresh)
    }

    pub fn leave(self: Box<Self>) {
        IDLE.put(self);
    }
}

/// Frees the host memory, and ends the threads, that resting machines have left for later calls.
pub fn release_idle_memory() {
    while IDLE.take(|_| true).is_some() {}
}
