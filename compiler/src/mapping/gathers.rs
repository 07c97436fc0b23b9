//! Finds the indices that a loop takes from a vector, one after another. The rows that they name can be fetched early.

use rustc_hash::FxHashMap;

use crate::ir::{Node, Op, Value, Values};

/// A smaller array stays in the second-level cache.
const LEAST_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Gathers {
    /// For each such index, its vector and its position there.
    sources: FxHashMap<Value, (Value, Value)>,
    /// For each scalar, the longest chain of reads that leads to it.
    hops: FxHashMap<Value, usize>,
}

impl Gathers {
    /// A smaller array is near enough for SIMD lanes to gather from it unaided.
    pub const FAR_BYTES: usize = 8 << 20;

    pub fn of(node: &Node, values: &Values) -> Self {
        let (inside, mut loops, mut found) = (node.definitions(values), Vec::new(), Self::default());
        node.walk(&mut |node| match &node.op {
            Op::Loop(parallel) => loops.push(parallel.index),
            Op::Scalar(expr) => {
                let mut most = 0;
                expr.map(|operand| most = most.max(found.hops(operand)));
                found.hops.insert(node.results[0], most);
            }
            Op::Read { array, indices } => {
                let before = indices.iter().map(|&index| found.hops(index)).max().unwrap_or(0);
                found.hops.insert(node.results[0], before + 1);
                if let [position] = indices[..]
                    && !inside.contains(array)
                    && loops.iter().any(|&index| values.follows(position, index))
                {
                    found.sources.insert(node.results[0], (*array, position));
                }
            }
            _ => {}
        });
        found
    }

    /// Where the first index into a large array comes from.
    pub fn source(&self, array: Value, row: Value, values: &Values) -> Option<(Value, Value)> {
        self.sources.get(&values.unwidened(row)).copied().filter(|_| Self::outgrows_cache(array, values))
    }

    /// Whether the keys after a loop's own may never be visited. Ragged rows in order cost one read, and follow on.
    pub fn jumps(&self, position: Value) -> bool {
        self.hops(position) > 1
    }

    pub fn outgrows_cache(array: Value, values: &Values) -> bool {
        Self::may_reach(LEAST_BYTES, array, values)
    }

    pub fn may_reach(bytes: usize, array: Value, values: &Values) -> bool {
        let cells = values.estimated_cells(&values[array].shape);
        cells.is_none_or(|cells| cells.saturating_mul(values[array].element.bytes()) >= bytes)
    }

    fn hops(&self, value: Value) -> usize {
        self.hops.get(&value).copied().unwrap_or(0)
    }
}
