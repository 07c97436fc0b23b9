//! Keeps a CUDA graph for each batch that has come twice.
//!
//! On an H100 a kernel costs 3 µs to launch alone, 1 µs within a graph, and 4.5 µs to put into one.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::handles::Graph;
use crate::device::{Action, Step};

const MOST_GRAPHS: usize = 256;

/// How many batches are remembered, and for how many an unused graph keeps its place.
const MEMORY: usize = 4096;

#[derive(Default)]
pub struct Graphs {
    /// By the hash of their steps.
    known: FxHashMap<u64, Known>,
    met_once: FxHashSet<u64>,
    clock: usize,
}

struct Known {
    steps: Vec<Step>,
    /// Absent if the driver would not make it.
    graph: Option<Graph>,
    last_used: usize,
}

impl Graphs {
    pub fn find(&mut self, steps: &[Step], make: impl FnOnce() -> Option<Graph>) -> Option<&Graph> {
        // The staging memory of a write is soon used for another.
        if steps.iter().any(|step| matches!(step.action, Action::Write { .. })) {
            return None;
        }
        self.clock += 1;
        if self.clock.is_multiple_of(MEMORY) {
            self.met_once.clear();
            self.known.retain(|_, known| known.last_used + MEMORY > self.clock);
        }
        let hash = FxBuildHasher.hash_one(steps);
        if !self.known.contains_key(&hash) && !self.met_once.insert(hash) && self.known.len() < MOST_GRAPHS {
            self.known.insert(hash, Known { steps: steps.into(), graph: make(), last_used: 0 });
        }
        let known = self.known.get_mut(&hash).filter(|known| known.steps == steps)?;
        known.last_used = self.clock;
        known.graph.as_ref()
    }
}
