//! What keeps part of a loop's body out of the lanes.

use itertools::Itertools;

use super::Planner;
use crate::ir::{Lambda, Loop, Node, Op, Role, SinkId, Value, Values};
use crate::mapping::{Feeds, Spread, Spreads, Stages, capacity};

/// The most cells of a sink for which each lane keeps its own copy. More would not fit the first-level cache.
pub const PRIVATE_CELLS: usize = 768;

/// The most cells in a local array of which each lane has a copy, and the most if all lanes always name the same cell.
const LOCAL_CELLS: usize = 4096;
const LOCKSTEP_CELLS: usize = 32 << 10;

/// With fewer rows, threads need them one by one.
const LEAST_ROWS: i128 = 64;

/// Whether a kernel's rows are many, and nothing in them keeps them out of lanes.
pub fn rows_suit_lanes(node: &Node, rows: &Loop, values: &Values) -> bool {
    let (inside, spreads) = (node.definitions(values), Spreads::of(rows, values));
    let is_outer = |size: Value| !inside.contains(&size);
    values.estimate(rows.extent).is_none_or(|rows| rows >= LEAST_ROWS)
        && values[rows.index].role == Role::Free
        && !node.prints()
        && !sweeps_into_large_total(rows, values)
        && rows.body.nodes.iter().all(|node| node_obstacle(node, &spreads, values, &is_outer, LOCAL_CELLS).is_none())
}

/// Whether each of a kernel's rows has an array, or adds to one, of which lanes may be unable to have a copy each.
pub fn has_large_rows(rows: &Loop, values: &Values) -> bool {
    let is_large = |array: Value| values.cells(&values[array].shape).is_none();
    rows.body.any(&mut |node| node.outputs().any(is_large)) || sweeps_into_large_total(rows, values)
}

/// Whether an inner loop that makes the row's results also feeds a large total, and so cannot be left to a late stage.
fn sweeps_into_large_total(rows: &Loop, values: &Values) -> bool {
    let mut large = rows.sinks.iter().filter(|sink| sink.operator().is_some() && values.cells(&sink.shape).is_none());
    let sweeps = rows.body.nodes.iter().filter(|node| node.as_loop().is_some_and(|inner| !inner.sinks.is_empty()));
    large.any(|sink| sweeps.clone().any(|sweep| sweep.outer_sinks().contains(&sink.id)))
}

fn node_obstacle(
    node: &Node,
    spreads: &Spreads,
    values: &Values,
    is_outer: &dyn Fn(Value) -> bool,
    most_cells: usize,
) -> Option<&'static str> {
    let fits = |array: Value| {
        let shape = &values[array].shape;
        spreads.are_uniform(shape)
            && capacity(shape, values, is_outer).is_some()
            && values.estimated_cells(shape).is_some_and(|cells| cells <= most_cells)
    };
    let mut obstacle = None;
    node.walk(&mut |node| {
        obstacle = obstacle.or(match &node.op {
            Op::Extern { .. } => Some("it calls an extern function"),
            Op::Native { .. } => Some("it calls a native routine"),
            Op::Loop(inner) if spreads.get(inner.extent) != Spread::Uniform => Some("an inner loop's length varies"),
            _ if !node.outputs().chain(node.parameters()).all(fits) => {
                Some("a local array is large, or its size is not known")
            }
            _ => None,
        });
    });
    obstacle
}

impl Planner<'_> {
    /// Why lanes cannot feed a sink, given that the first `keyed` indices of each emit are made uniform.
    pub(super) fn sink_obstacle(
        &self,
        id: SinkId,
        feeds: &Feeds,
        spreads: &Spreads,
        keyed: usize,
    ) -> Option<&'static str> {
        let sink = self.sinks[&id];
        sink.operator()?;
        let is_small = self.values.most_cells(&sink.shape).is_some_and(|cells| cells <= PRIVATE_CELLS);
        if feeds.to(id).any(|feed| feed.is_running) {
            let is_plain = sink.lambda().is_none_or(Lambda::is_plain) && feeds.to(id).all(|feed| feed.loops.is_empty());
            (!is_plain).then_some("each iteration needs the running total of those before it")
        } else if !sink.is_plainly_commutative() {
            let is_once = feeds.to(id).exactly_one().is_ok_and(|feed| feed.loops.is_empty() && feed.indices.is_empty());
            (!is_once || !sink.lambda().is_some_and(Lambda::is_plain))
                .then_some("its operator must run one value at a time")
        } else if keyed == 0 && feeds.to(id).all(|feed| spreads.are_adjacent(feed.indices)) {
            None
        } else if !feeds.to(id).all(|feed| spreads.are_uniform(&feed.indices[keyed..])) {
            Some("two lanes could add to the same bucket")
        } else {
            (!is_small).then_some("its result is too large for each lane to have a copy")
        }
    }

    pub(super) fn node_obstacle(&self, node: &Node, parallel: &Loop, spreads: &Spreads) -> Option<&'static str> {
        let is_scattered = |node: &Node| match &node.op {
            Op::Read { array, indices } | Op::Update { array, indices, .. } => {
                !self.is_outer(*array) && !spreads.are_uniform(indices)
            }
            Op::Emit { indices, .. } => indices.iter().any(|&index| spreads.get(index) == Spread::Varying),
            _ => false,
        };
        let obstacle = |most_cells| node_obstacle(node, spreads, self.values, &|size| self.is_outer(size), most_cells);
        let first = obstacle(LOCAL_CELLS)?;
        obstacle(LOCKSTEP_CELLS).or_else(|| parallel.body.any(&mut { is_scattered }).then_some(first))
    }

    /// The one index that keeps the late stage out of lanes, with the number of its values.
    pub(super) fn key(&self, parallel: &Loop, stages: &Stages, spreads: &Spreads) -> Option<(Value, usize)> {
        let late = || stages.late(&parallel.body);
        let feeds = Feeds::of(late());
        let key = *feeds.all.iter().map(|feed| feed.indices.first()).all_equal_value().ok()??;
        let keys = feeds
            .sinks()
            .iter()
            .map(|sink| self.values.cells(&self.sinks[sink].shape[..1]))
            .all_equal_value()
            .ok()??;
        let is_reduction = |sink: &SinkId| self.sinks[sink].operator().is_some();
        let can_repeat = |node: &Node| {
            let has_effects = node.any(&mut |node| {
                !matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Emit { .. } | Op::Loop(_) | Op::Free(_))
                    || !node.overwrites().is_empty()
            });
            !has_effects && self.node_obstacle(node, parallel, spreads).is_none()
        };
        let source = [self.values.unwidened(key), key].into_iter().find(|&source| {
            stages.early(&parallel.body).any(|node| node.outputs().contains(&source))
                && spreads.get(source) == Spread::Varying
        });
        let can_feed = |sink: &SinkId| is_reduction(sink) && self.sink_obstacle(*sink, &feeds, spreads, 1).is_none();
        let keyed = stages.keyed(&parallel.body);
        let can_precede = |node: &Node| matches!(node.op, Op::Check { .. }) || can_repeat(node);
        (feeds.sinks().iter().all(can_feed)
            && keyed.once.into_iter().all(can_precede)
            && keyed.each.into_iter().all(can_repeat))
        .then_some((source?, keys))
    }
}
