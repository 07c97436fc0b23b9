//! Finds the indices that a loop takes from a vector, one after another. The rows that they name can be fetched early.

use rustc_hash::FxHashMap;

use crate::ir::{Node, Op, Value, Values};

/// A smaller array stays in the second-level cache.
const LEAST_BYTES: usize = 512 << 10;

/// For each such index, its vector and its position there.
#[derive(Default)]
pub struct Gathers(FxHashMap<Value, (Value, Value)>);

impl Gathers {
    pub fn of(node: &Node, values: &Values) -> Self {
        let (inside, mut loops, mut found) = (node.definitions(values), Vec::new(), FxHashMap::default());
        node.walk(&mut |node| match &node.op {
            Op::Loop(parallel) => loops.push(parallel.index),
            Op::Read { array, indices } if indices.len() == 1 && !inside.contains(array) => {
                let moves = loops.iter().any(|&index| values.follows(indices[0], index));
                found.extend(moves.then_some((node.results[0], (*array, indices[0]))));
            }
            _ => {}
        });
        Self(found)
    }

    /// Where the first index into a large array comes from.
    pub fn source(&self, array: Value, row: Value, values: &Values) -> Option<(Value, Value)> {
        self.0.get(&values.unwidened(row)).copied().filter(|_| Self::outgrows_cache(array, values))
    }

    pub fn outgrows_cache(array: Value, values: &Values) -> bool {
        let cells = values.estimated_cells(&values[array].shape);
        cells.is_none_or(|cells| cells.saturating_mul(values[array].element.bytes()) >= LEAST_BYTES)
    }
}
