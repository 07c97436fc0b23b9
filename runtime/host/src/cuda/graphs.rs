//! Keeps a CUDA graph for each batch that has come twice, or that has come twice but for a few kernels' arguments.
//!
//! On an H100 a kernel costs 3 µs to launch alone, 1 µs within a graph, and 4.5 µs to put into one.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::handles::Graph;
use crate::device::{Action, Step};

const MOST_GRAPHS: usize = 256;

/// How many batches are remembered, and for how many an unused graph keeps its place.
const MEMORY: usize = 4096;

#[derive(Default)]
pub struct Graphs {
    /// By the hash of their steps, or of their outline.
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
    /// Gives a graph, and the steps that it holds. A few of its launches may have to be brought up to date.
    pub fn find(&mut self, steps: &[Step], make: impl FnOnce() -> Option<Graph>) -> Option<(&Graph, &mut [Step])> {
        // The staging memory of a write is soon used for another.
        if steps.iter().any(|step| matches!(step.action, Action::Write { .. })) {
            return None;
        }
        self.clock += 1;
        if self.clock.is_multiple_of(MEMORY) {
            self.met_once.clear();
            self.known.retain(|_, known| known.last_used + MEMORY > self.clock);
        }
        let mut hasher = FxBuildHasher.build_hasher();
        steps.iter().for_each(|step| outline(step).hash(&mut hasher));
        let hash = [FxBuildHasher.hash_one(steps), hasher.finish()].into_iter().find(|&hash| {
            self.known.contains_key(&hash) || (!self.met_once.insert(hash) && self.known.len() < MOST_GRAPHS)
        })?;
        let known =
            self.known.entry(hash).or_insert_with(|| Known { steps: steps.into(), graph: make(), last_used: 0 });
        let changed = known.steps.iter().zip(steps).filter(|(old, new)| old != new).count();
        if 2 * changed > steps.len() || !known.steps.iter().map(outline).eq(steps.iter().map(outline)) {
            return None;
        }
        known.last_used = self.clock;
        Some((known.graph.as_ref()?, &mut known.steps))
    }
}

/// What cannot change in a graph: a step's stream, and its kernel or else its whole action.
fn outline(step: &Step) -> (usize, Result<usize, &Action>) {
    (step.stream, step.action.kernel().ok_or(&step.action))
}
