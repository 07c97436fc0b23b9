//! Chooses the kernels of a sort on the GPU, from `support/sort.cuh`, and their sizes.

use raddle_value::Routine;

use crate::ir::{Node, Op, Value, Values};
use crate::target::Gpu;

/// Shorter lines are cut into small tiles, so that there are enough blocks.
const LONG_LINE: i128 = 1 << 21;

/// A native sort of the lines of one array.
pub struct Sort {
    pub keys: Value,
    /// The one that the scheduler has given it.
    pub stream: Option<usize>,
    /// Whether something moves with each key: its position, or else its cell of a column that is carried.
    pub is_ordered: bool,
    pub carries: bool,
    /// Whether a line may be short enough for the network.
    pub has_network: bool,
    /// The radix sorts for longer lines. Each takes what the one before cannot count.
    pub radixes: Vec<Radix>,
}

#[derive(Clone, Copy)]
pub struct Radix {
    /// Whether it counts in 64 bits.
    pub is_wide: bool,
    pub threads: usize,
    /// The keys that a thread holds.
    pub items: usize,
}

impl Sort {
    pub const NETWORK_THREADS: usize = 512;
    pub const NETWORK_KEYS: usize = 8 * Self::NETWORK_THREADS;
    pub const COUNTING_THREADS: usize = 512;

    /// The keys of a node that is such a sort.
    pub fn keys_of(node: &Node) -> Option<Value> {
        match &node.op {
            Op::Native { routine: Routine::Sort | Routine::Order, arguments, .. } if arguments.len() == 1 => {
                Some(arguments[0])
            }
            Op::Native { routine: Routine::Carry, arguments, .. } => Some(arguments[0]),
            _ => None,
        }
    }

    pub fn plan(node: &Node, values: &Values, gpu: Gpu) -> Option<Self> {
        let keys = Self::keys_of(node)?;
        let (&length, outer) = values[keys].shape.split_last()?;
        let carries = matches!(node.op, Op::Native { routine: Routine::Carry, .. });
        let is_ordered = carries || matches!(node.op, Op::Native { routine: Routine::Order, .. });
        let ((least, most), expected) = (values[length].range, values.estimate(length));
        let expects_over = |limit: i128| expected.is_some_and(|length| length > limit);
        let (short, narrow) = (Self::NETWORK_KEYS as i128, i32::MAX.into());
        // Large tiles write long runs of each digit. A sort that is all but never used should compile quickly instead.
        let radix = |is_wide: bool, is_likely: bool| {
            let position_bytes = usize::from(is_ordered) * if is_wide { 8 } else { 4 };
            let items = 128_usize.div_ceil(values[keys].element.bytes().max(4) + position_bytes).next_multiple_of(4);
            let threads = if gpu.shared_bytes() > 96 << 10 { 512 } else { 256 };
            match is_likely {
                true if expected.is_none() || expects_over(LONG_LINE) => Radix { is_wide, threads, items },
                true => Radix { is_wide, threads: 256, items: (items / 2).next_multiple_of(4) },
                false => Radix { is_wide, threads: 256, items: 4 },
            }
        };
        let radixes = [
            (most > short && !expects_over(narrow)).then(|| radix(false, expected.is_none() || expects_over(short))),
            (most > narrow).then(|| radix(true, expects_over(narrow))),
        ];
        // A radix sort is right for any length, but takes too much memory for many short lines.
        let has_network = most <= short || (least <= short && !(outer.is_empty() && expects_over(short)));
        Some(Self {
            keys,
            stream: None,
            is_ordered,
            carries,
            has_network,
            radixes: radixes.into_iter().flatten().collect(),
        })
    }

    pub fn describe(&self) -> Vec<String> {
        let network = format!("a bitonic network for up to {} keys", Self::NETWORK_KEYS);
        let sort = if self.carries { "a radix sort that carries a column," } else { "a radix sort" };
        let radix = self.radixes.first().map(|radix| format!("{sort} in tiles of {}", radix.tile()));
        self.has_network.then_some(network).into_iter().chain(radix).collect()
    }
}

impl Radix {
    pub fn tile(self) -> usize {
        self.threads * self.items
    }
}
