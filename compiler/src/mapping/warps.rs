//! What the threads of a warp do together while each has a row of its own, and which buckets a GPU is slow at.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{Home, is_atomic};
use super::{Feed, Feeds};
use crate::ir::{Loop, Node, Op, Operator, Sink, SinkId, Value, Values};

/// A longer inner loop is run by the whole warp of its row.
pub const OWN_TRIPS: usize = 32;

/// The most that a warp keeps of buckets that get a scalar from each row.
const WARP_BYTES: usize = 10 << 10;

/// The most that a block keeps of buckets whose rows give each of so many threads a column, and of any others.
const WIDE_ROW: i128 = 16;
const WIDE_BYTES: usize = 32 << 10;
const NARROW_BYTES: usize = 4 << 10;

/// A thread asks for about this much at once, which is enough to keep the memory busy.
const BATCH_BYTES: usize = 96;
const LONGEST_BATCH: usize = 8;

/// What a block spends on caches of atomic cells, and up to how many cells twice as much would hold a good share.
const CACHE_BYTES: usize = 12 << 10;
const MOSTLY_CACHED: i128 = 16384;

/// The sinks that need atomics that a GPU does not have, since their copies would not fit on its chip.
pub fn crowded_sinks<'a>(parallel: &'a Loop, values: &Values) -> Vec<&'a Sink> {
    let may_scatter = |sink: &&Sink| sink.operator().is_some() && !sink.shape.is_empty() && sink.is_commutative();
    let mut sinks = parallel.sinks.iter().filter(may_scatter).filter(|sink| !is_atomic(sink, values)).collect_vec();
    if sinks.is_empty() {
        return sinks;
    }
    let feeds = Feeds::of(&parallel.body.nodes);
    sinks.retain(|sink| !feeds.is_dense(sink.id, values));
    let is_wide = |feed: &Feed| {
        let columns = feed.loops.iter().find(|inner| feed.indices.last() == Some(&inner.index));
        columns.is_some_and(|inner| values.estimate(inner.extent).is_some_and(|width| width >= WIDE_ROW))
    };
    let room = match () {
        () if can_combine(&sinks, &feeds) => WARP_BYTES,
        () if sinks.iter().all(|sink| feeds.to(sink.id).all(is_wide)) => WIDE_BYTES,
        () => NARROW_BYTES,
    };
    let bytes = |sink: &&Sink| {
        let cell: usize = sink.results.iter().map(|&result| values[result].element.bytes().max(4)).sum();
        values.cells(&sink.shape).map_or(usize::MAX, |cells| cells.saturating_mul(cell))
    };
    // Sinks of one shape mostly have one key, and so go together.
    let all_up_to = |sink: &&Sink| {
        let lesser = sinks.iter().filter(|other| other.shape == sink.shape || bytes(other) <= bytes(sink));
        lesser.map(bytes).fold(0, usize::saturating_add)
    };
    sinks.iter().copied().filter(|sink| all_up_to(sink) > room).collect()
}

/// Whether each emit can wait for the end of its row, where the warp combines those that name the same cell.
pub(super) fn can_combine(sinks: &[&Sink], feeds: &Feeds) -> bool {
    sinks.iter().all(|sink| sink.is_plainly_commutative() && feeds.to(sink.id).all(|feed| feed.loops.is_empty()))
}

/// Whether a warp can run an inner loop in the place of one thread, as far as its own sinks go.
pub fn can_help(inner: &Loop) -> bool {
    inner.sinks.iter().all(|sink| sink.operator().is_some() && sink.shape.is_empty() && sink.is_plainly_commutative())
}

/// Whether an inner loop may be long in some rows alone. `row` is what the outermost loop defines.
pub fn is_uneven(inner: &Loop, row: &FxHashSet<Value>, values: &Values) -> bool {
    row.contains(&values.owner(inner.extent)) && values[inner.extent].range.1 > 2 * OWN_TRIPS as i128 && can_help(inner)
}

/// The loops directly in a row whose lengths depend on the row, and that its warp can help with.
pub(super) fn helped_loops(node: &Node, parallel: &Loop, values: &Values) -> Vec<Value> {
    let inside = node.definitions();
    let is_local = |value: Value| inside.contains(&values.owner(value));
    // A search takes the first of equal values, so one thread's positions must rise.
    let takes_any_order = |id: SinkId| {
        parallel.sinks.iter().all(|sink| sink.id != id || !matches!(sink.operator(), Some(Operator::Best { .. })))
    };
    let helped = parallel.body.nodes.iter().filter_map(|node| {
        let inner = node.as_loop().filter(|inner| is_uneven(inner, &inside, values))?;
        let is_free = !node.any(&mut |inner| inner.is_running())
            && node.outer_sinks().into_iter().all(takes_any_order)
            && !node.free_values(values).into_iter().any(|value| values.is_array(value) && is_local(value));
        is_free.then_some(inner.index)
    });
    helped.collect()
}

/// The reads that a thread makes for several iterations at once, before anything that could branch.
pub struct Batch<'a> {
    pub size: usize,
    /// The reads and what they need.
    pub nodes: Vec<&'a Node>,
    pub reads: Vec<Value>,
}

impl<'a> Batch<'a> {
    pub fn of(parallel: &'a Loop, values: &Values, is_in_memory: &dyn Fn(Value) -> bool) -> Option<Self> {
        let leading =
            parallel.body.nodes.iter().take_while(|node| matches!(node.op, Op::Scalar(_) | Op::Read { .. })).count();
        let is_streamed = |node: &&Node| match &node.op {
            Op::Read { array, indices } => {
                is_in_memory(*array)
                    && indices[..] == [parallel.index]
                    && values.proves_at_most(parallel.index, 1, values[*array].shape[0])
            }
            _ => false,
        };
        let (first, rest) = parallel.body.nodes.split_at(leading);
        let nodes = first.iter().chain(rest.iter().filter(is_streamed)).collect_vec();
        let reads = nodes.iter().filter(|node| matches!(node.op, Op::Read { array, .. } if is_in_memory(array)));
        let reads = reads.map(|node| node.results[0]).collect_vec();
        let bytes: usize = reads.iter().map(|&read| values[read].element.bytes().max(4)).sum();
        let trips = values[parallel.extent].range.1.clamp(1, LONGEST_BATCH as i128) as usize;
        let size = 1 << BATCH_BYTES.checked_div(bytes)?.min(trips).checked_ilog2()?;
        (size > 1).then_some(Self { size, nodes, reads })
    }
}

/// How many cells a block caches of each sink that is changed in place. The keys that come first get a slot, and a hot
/// key is likely to be among them.
pub(super) fn cache_slots(
    parallel: &Loop,
    homes: &FxHashMap<SinkId, Home>,
    values: &Values,
) -> FxHashMap<SinkId, usize> {
    let sinks = parallel.sinks.iter().filter(|sink| homes.get(&sink.id) == Some(&Home::GridAtomic)).collect_vec();
    let slots = |sink: &Sink| {
        let cells = sink.shape.iter().try_fold(1_i128, |cells, &size| cells.checked_mul(values.estimate(size)?));
        let room = CACHE_BYTES << usize::from(cells.is_none_or(|cells| cells <= MOSTLY_CACHED) || sinks.len() > 1);
        1 << (room / sinks.len() / (4 + values[sink.results[0]].element.bytes())).max(1).ilog2()
    };
    sinks.iter().map(|sink| (sink.id, slots(sink))).collect()
}
