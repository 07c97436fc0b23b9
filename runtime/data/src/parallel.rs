//! The threads of one read. They end with it, so a process may fork afterwards.

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::Fault;

/// More threads than this only wait for memory.
const MOST_THREADS: usize = 64;

/// By default, the calling thread alone.
#[derive(Default)]
pub struct Workers(Option<rayon::ThreadPool>);

impl Workers {
    pub fn new(threads: usize) -> Result<Self, Fault> {
        let pool = (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads.min(MOST_THREADS)).build());
        Ok(Self(pool.transpose()?))
    }

    /// The outcomes, in the order of the items.
    pub fn map<T: Send, U: Send>(&self, items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
        match &self.0 {
            Some(pool) => pool.install(|| items.into_par_iter().with_max_len(1).map(&work).collect()),
            None => items.into_iter().map(work).collect(),
        }
    }

    pub fn sort<T: Ord + Send>(&self, items: &mut [T]) {
        match &self.0 {
            Some(pool) => pool.install(|| items.par_sort_unstable()),
            None => items.sort_unstable(),
        }
    }
}
