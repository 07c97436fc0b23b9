//! The threads of one read. They end with it, so a process may fork afterwards.

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::Fault;

/// More threads than this only wait for memory.
const MOST_THREADS: usize = 64;

pub struct Workers(Option<rayon::ThreadPool>);

impl Workers {
    /// The calling thread.
    pub const ALONE: Self = Self(None);

    pub fn new(threads: usize) -> Result<Self, Fault> {
        let pool = (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads.min(MOST_THREADS)).build());
        Ok(Self(pool.transpose()?))
    }

    /// The outcomes, in the order of the items.
    pub fn map<T: Send, U: Send>(&self, items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
        match &self.0 {
            Some(pool) if items.len() > 1 => {
                pool.install(|| items.into_par_iter().with_max_len(1).map(&work).collect())
            }
            _ => items.into_iter().map(work).collect(),
        }
    }

    /// Sorts the items, and then works on each run of them that has one key.
    pub fn sort_into_runs<T: Send>(
        &self,
        items: &mut [T],
        key: impl Fn(&T) -> u64 + Sync,
        work: impl Fn(&mut [T]) + Sync,
    ) {
        let same = |a: &T, b: &T| key(a) == key(b);
        match &self.0 {
            Some(pool) => pool.install(|| {
                items.par_sort_unstable_by_key(&key);
                items.par_chunk_by_mut(same).for_each(&work);
            }),
            None => {
                items.sort_unstable_by_key(&key);
                items.chunk_by_mut(same).for_each(work);
            }
        }
    }
}
