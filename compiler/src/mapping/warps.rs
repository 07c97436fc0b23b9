//! What the threads of a warp do together while each has a row of its own, and which buckets a GPU is slow at.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{Home, WARP, is_atomic};
use super::{Feed, Feeds};
use crate::ir::{Lambda, Loop, Node, Operator, Role, Sink, SinkId, Value, Values};

/// A longer inner loop is run by the whole warp of its row.
pub const OWN_TRIPS: usize = 32;

/// If so many of a warp's rows are longer than that but still short, a quarter of the warp runs each.
pub const LEAST_QUARTERED: usize = 20;
pub const QUARTERED_TRIPS: usize = 128;
pub const QUARTER: usize = 8;

/// The most that a warp keeps of buckets that get a scalar from each row.
const WARP_BYTES: usize = 10 << 10;

/// The most that a block keeps of buckets whose rows give each of so many threads a column, and of any others.
const WIDE_ROW: i128 = 16;
const WIDE_BYTES: usize = 32 << 10;
const NARROW_BYTES: usize = 4 << 10;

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

/// Whether a reduction must get its values in order. A warp that deals out its loop then scans them in each round.
pub fn needs_order(inner: &Loop, sink: &Sink) -> bool {
    !sink.is_commutative() || inner.body.any(&mut |node| node.is_running() && node.emits_to(sink.id))
}

/// Whether a whole warp can reach a sink's emit together, with only scalars in hand.
pub(super) fn can_scan(inner: &Loop, sink: &Sink, values: &Values) -> bool {
    let feeds = inner.body.nodes.iter().positions(|node| node.outer_sinks().contains(&sink.id));
    let Ok(at) = feeds.exactly_one() else { return false };
    let is_whole = values.cells(&[inner.extent]).is_some_and(|trips| trips % WARP == 0);
    inner.body.nodes[at].emits_to(sink.id)
        && sink.shape.is_empty()
        && sink.lambda().is_none_or(Lambda::is_plain)
        && (is_whole || inner.body.nodes[..at].iter().flat_map(Node::outputs).all(|output| !values.is_array(output)))
}

/// Whether a warp can run an inner loop in the place of one thread, as far as its own sinks go.
pub fn can_help(inner: &Loop, values: &Values) -> bool {
    inner.sinks.iter().all(|sink| match needs_order(inner, sink) {
        true => can_scan(inner, sink, values),
        false => sink.operator().is_some() && sink.shape.is_empty() && sink.is_plainly_commutative(),
    })
}

/// Whether an inner loop may be long in some rows alone. `row` is what the outermost loop defines.
pub fn is_uneven(inner: &Loop, row: &FxHashSet<Value>, values: &Values) -> bool {
    row.contains(&inner.extent) && values[inner.extent].range.1 > 2 * OWN_TRIPS as i128 && can_help(inner, values)
}

/// The loops directly in a row whose lengths depend on the row, and that its warp can help with.
pub(super) fn helped_loops(node: &Node, parallel: &Loop, values: &Values) -> Vec<Value> {
    let inside = node.definitions(values);
    let is_local = |value: Value| inside.contains(&value);
    // A search takes the first of equal values, so one thread's positions must rise.
    let takes_any_order = |id: SinkId| {
        parallel.sinks.iter().all(|sink| sink.id != id || !matches!(sink.operator(), Some(Operator::Best { .. })))
    };
    let helped = parallel.body.nodes.iter().filter_map(|node| {
        let inner = node
            .as_loop()
            .filter(|inner| is_uneven(inner, &inside, values) && values[inner.index].role == Role::Free)?;
        let is_free = Feeds::of([node]).all.iter().all(|feed| !feed.is_running)
            && node.outer_sinks().into_iter().all(takes_any_order)
            && !node.free_values(values).into_iter().any(|value| values.is_array(value) && is_local(value));
        is_free.then_some(inner.index)
    });
    helped.collect()
}

/// A warp takes its long rows one by one. Where those do little but read, it waits, and more warps help.
pub(super) fn helped_resident(parallel: &Loop, helped: &[Value]) -> Option<usize> {
    let inner = || parallel.body.nodes.iter().filter_map(Node::as_loop);
    let only_reads = |inner: &Loop| helped.contains(&inner.index) && inner.body.nodes.len() <= 4;
    (!helped.is_empty() && inner().all(only_reads)).then_some(12)
}

/// How many cells a block caches of each sink that is changed in place. The keys that come first get a slot, and a hot
/// key is likely to be among them.
pub(super) fn cache_slots(
    parallel: &Loop,
    homes: &FxHashMap<SinkId, Home>,
    free_bytes: usize,
    values: &Values,
) -> FxHashMap<SinkId, usize> {
    let sinks = parallel.sinks.iter().filter(|sink| homes.get(&sink.id) == Some(&Home::GridAtomic)).collect_vec();
    let slots = |sink: &Sink| {
        let cells = sink.shape.iter().try_fold(1_i128, |cells, &size| cells.checked_mul(values.estimate(size)?));
        let room = CACHE_BYTES << usize::from(cells.is_none_or(|cells| cells <= MOSTLY_CACHED) || sinks.len() > 1);
        1 << (room.min(free_bytes) / sinks.len() / (4 + values[sink.results[0]].element.bytes())).max(WARP).ilog2()
    };
    sinks.iter().map(|sink| (sink.id, slots(sink))).collect()
}
