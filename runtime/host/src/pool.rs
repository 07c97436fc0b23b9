//! Keeps released blocks for reuse, on the host or the GPU, without raising the peak of memory in use by much.

use std::collections::BTreeMap;

use crate::Error;

/// From this size on, a block is whole huge pages.
pub const LARGE: usize = 2 << 20;

pub const SMALLEST: usize = 64;

/// Where a [`Pool`] gets its blocks.
pub trait Supplier {
    type Block;

    /// `held` is how many bytes the pool already has from this supplier.
    fn obtain(&mut self, capacity: usize, held: usize) -> Result<Self::Block, Error>;

    fn give_up(&mut self, block: Self::Block);

    /// The position of the block to reuse, among idle ones in order of release. The last is likeliest to be in cache.
    fn choose(&self, _capacity: usize, idle: &[(u64, Self::Block)]) -> Option<usize> {
        idle.len().checked_sub(1)
    }
}

pub struct Lease<B> {
    pub block: B,
    capacity: usize,
}

impl<B> Lease<B> {
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn map<C>(self, change: impl FnOnce(B) -> C) -> Lease<C> {
        Lease { block: change(self.block), capacity: self.capacity }
    }
}

pub struct Pool<S: Supplier> {
    pub supplier: S,
    /// By capacity, each with the time of its release.
    idle: BTreeMap<usize, Vec<(u64, S::Block)>>,
    clock: u64,
    /// Bytes on lease or idle.
    held: usize,
    leased: usize,
    most_leased: usize,
    /// How far `held` may pass `most_leased`, so that a loop whose blocks are not all in use at once still settles.
    slack: usize,
}

impl<S: Supplier> Pool<S> {
    pub fn new(supplier: S, slack: usize) -> Self {
        Self { supplier, idle: BTreeMap::new(), clock: 0, held: 0, leased: 0, most_leased: 0, slack }
    }

    pub fn lease(&mut self, bytes: usize) -> Result<Lease<S::Block>, Error> {
        let capacity = match bytes {
            0..LARGE => bytes.next_power_of_two().max(SMALLEST),
            _ => bytes.checked_next_multiple_of(LARGE).unwrap_or(usize::MAX),
        };
        let mut close_fits = self.idle.range_mut(capacity..=capacity.saturating_add(capacity / 4));
        let reused = close_fits
            .find_map(|(&capacity, blocks)| Some((capacity, blocks.remove(self.supplier.choose(capacity, blocks)?))));
        let lease = match reused {
            Some((capacity, (_, block))) => Lease { block, capacity },
            None => Lease { block: self.obtain(capacity)?, capacity },
        };
        self.leased += lease.capacity;
        self.most_leased = self.most_leased.max(self.leased);
        Ok(lease)
    }

    pub fn release(&mut self, lease: Lease<S::Block>) {
        self.leased -= lease.capacity;
        self.clock += 1;
        self.idle.entry(lease.capacity).or_default().push((self.clock, lease.block));
    }

    /// Lets a block leave the pool.
    pub fn detach(&mut self, lease: &Lease<S::Block>) {
        self.leased -= lease.capacity;
        self.held -= lease.capacity;
    }

    /// Takes back a block that left, as an idle one.
    pub fn adopt(&mut self, lease: Lease<S::Block>) {
        self.leased += lease.capacity;
        self.held += lease.capacity;
        self.release(lease);
        self.shrink_to(self.allowance(self.most_leased));
    }

    /// The most to hold, given the most that is in use at once.
    fn allowance(&self, peak: usize) -> usize {
        peak.saturating_add(peak / 32 + self.slack)
    }

    fn obtain(&mut self, capacity: usize) -> Result<S::Block, Error> {
        let peak = self.most_leased.max(self.leased.saturating_add(capacity));
        self.shrink_to(self.allowance(peak) - capacity);
        let block = self.supplier.obtain(capacity, self.held).or_else(|_| {
            self.shrink_to(0);
            self.supplier.obtain(capacity, self.held)
        })?;
        self.held += capacity;
        Ok(block)
    }

    /// Gives up idle blocks, the longest unused first.
    fn shrink_to(&mut self, bytes: usize) {
        while self.held > bytes {
            self.idle.retain(|_, blocks| !blocks.is_empty());
            let Some((capacity, blocks)) = self.idle.iter_mut().min_by_key(|(_, blocks)| blocks[0].0) else { return };
            self.held -= capacity;
            self.supplier.give_up(blocks.remove(0).1);
        }
    }
}

impl<S: Supplier> Drop for Pool<S> {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    #[derive(Default)]
    struct Ledger {
        limit: usize,
        obtained: usize,
        most_held: usize,
    }

    impl Supplier for Ledger {
        type Block = ();

        fn obtain(&mut self, capacity: usize, held: usize) -> Result<(), Error> {
            if held.saturating_add(capacity) > self.limit {
                return Err(Error::OutOfMemory { place: "host", bytes: capacity as u64, left: None });
            }
            self.obtained += 1;
            self.most_held = self.most_held.max(held + capacity);
            Ok(())
        }

        fn give_up(&mut self, (): ()) {}
    }

    fn pool(limit: usize) -> Pool<Ledger> {
        Pool::new(Ledger { limit, ..Ledger::default() }, 32 * MB)
    }

    fn use_once(pool: &mut Pool<Ledger>, bytes: usize) {
        let lease = pool.lease(bytes).unwrap();
        pool.release(lease);
    }

    #[test]
    fn a_steady_loop_obtains_nothing_after_its_first_round() {
        let mut pool = pool(usize::MAX);
        for _ in 0..100 {
            for bytes in [0, 100, 5000, 3 * MB, 400 * MB, 20 * MB] {
                use_once(&mut pool, bytes);
            }
        }
        assert_eq!(pool.supplier.obtained, 6);
    }

    #[test]
    fn idle_blocks_do_not_raise_the_peak() {
        let mut pool = pool(usize::MAX);
        for bytes in (1..=100).chain((1..=100).rev()) {
            use_once(&mut pool, bytes * 10 * MB);
        }
        assert!(pool.supplier.most_held <= 1064 * MB);
    }

    #[test]
    fn idle_blocks_make_way_when_memory_is_short() {
        let mut pool = pool(20 * MB);
        use_once(&mut pool, 8 * MB);
        use_once(&mut pool, 16 * MB);
        assert!(pool.lease(22 * MB).is_err() && pool.lease(usize::MAX).is_err());
    }
}
