//! Where the GPU's pool gets its blocks, and which of them it reuses.

use super::queue::{Block, Queue};
use crate::pool::{LARGE, SMALLEST, Supplier};
use crate::{DeviceState, Error};

/// One allocation starts with the [`DeviceState`], and lends the rest of its cells as the smallest blocks. So the one
/// read that looks for a fault also brings every scalar.
const PAGE_BYTES: usize = 64 * CELL_BYTES;
const CELL_BYTES: usize = 256;

/// How many small blocks of one size may lie idle because other streams are still using them.
const MOST_SPARES: usize = 32;

const _: () = assert!(size_of::<DeviceState>() <= CELL_BYTES);

pub struct Memory {
    pub queue: Queue,
    /// The most bytes to hold.
    pub limit: usize,
    page: Option<Block>,
    /// How far into the page its cells have been lent. One that the pool gives up is not lent again.
    page_used: usize,
}

impl Memory {
    pub fn new(queue: Queue) -> Self {
        Self { queue, limit: usize::MAX, page: None, page_used: CELL_BYTES }
    }

    /// The page's first cell, and how many of its bytes are in use.
    pub fn page(&mut self) -> Result<(Block, usize), Error> {
        let page = match self.page {
            Some(page) => page,
            None => {
                let address = self.queue.allocate(PAGE_BYTES)?;
                *self.page.insert(self.queue.track(address))
            }
        };
        Ok((page, self.page_used))
    }

    fn is_cell(&self, block: Block) -> bool {
        self.page.is_some_and(|page| (page.address..page.address + PAGE_BYTES as u64).contains(&block.address))
    }
}

impl Supplier for Memory {
    type Block = Block;

    fn obtain(&mut self, capacity: usize, held: usize) -> Result<Block, Error> {
        let left = self.limit.saturating_sub(held);
        let address = if capacity > left {
            return Err(Error::OutOfMemory { place: "GPU", bytes: capacity as u64, left: Some(left as u64) });
        } else if capacity == SMALLEST && self.page_used < PAGE_BYTES {
            let (page, used) = self.page()?;
            self.page_used += CELL_BYTES;
            page.address + used as u64
        } else {
            self.queue.allocate(capacity)?
        };
        Ok(self.queue.track(address))
    }

    fn give_up(&mut self, block: Block) {
        self.queue.forget(block);
        if !self.is_cell(block) {
            self.queue.free(block.address);
        }
    }

    /// The oldest, so that calls and rounds meet the same addresses again. A new small block costs less than making
    /// two streams wait for each other.
    fn choose(&self, capacity: usize, idle: &[(u64, Block)]) -> Option<usize> {
        let ranked = idle.iter().enumerate().map(|(at, &(_, block))| (self.queue.is_contended(block), block.key, at));
        let may_add = capacity <= 2 * LARGE && idle.len() < MOST_SPARES;
        ranked.min().filter(|&(is_contended, ..)| !(is_contended && may_add)).map(|best| best.2)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(page) = self.page {
            self.queue.free(page.address);
        }
    }
}
