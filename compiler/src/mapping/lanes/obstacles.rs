//! What keeps part of a loop's body out of the lanes.

use itertools::Itertools;

use super::{LONG_TRIPS, Planner};
use crate::ir::{Lambda, Loop, Node, Op, SinkId, Value};
use crate::mapping::{Feeds, Spread, Spreads, Stages, capacity};

/// The most cells of a sink for which each lane keeps its own copy. More would not fit the first-level cache.
pub const PRIVATE_CELLS: usize = 768;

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
        let is_small = self.values.cells(&sink.shape).is_some_and(|cells| cells <= PRIVATE_CELLS);
        if feeds.to(id).any(|feed| feed.is_running) {
            let is_plain = sink.lambda().is_none_or(Lambda::is_plain) && feeds.to(id).all(|feed| feed.loops.is_empty());
            (!is_plain).then_some("each iteration needs the running total of those before it")
        } else if !sink.is_plainly_commutative() {
            Some("its operator is not a plain commutative one")
        } else if keyed == 0 && feeds.to(id).all(|feed| spreads.are_adjacent(feed.indices)) {
            None
        } else if !feeds.to(id).all(|feed| spreads.are_uniform(&feed.indices[keyed..])) {
            Some("two lanes could add to the same bucket")
        } else {
            (!is_small).then_some("its result is too large for each lane to have a copy")
        }
    }

    pub(super) fn node_obstacle(&self, node: &Node, spreads: &Spreads) -> Option<&'static str> {
        let mut obstacle = None;
        node.walk(&mut |node| {
            let is_sized = |array: Value| {
                let shape = &self.values[array].shape;
                spreads.are_uniform(shape) && capacity(shape, self.values, &|size| self.is_outer(size)).is_some()
            };
            let is_modest = |array: Value| {
                self.values.cells(&self.values[array].shape).is_some_and(|cells| cells <= LONG_TRIPS as usize)
            };
            obstacle = obstacle.or(match &node.op {
                Op::Extern { .. } => Some("it calls an extern function"),
                Op::Loop(inner) if spreads.get(inner.extent) != Spread::Uniform => {
                    Some("an inner loop's length varies")
                }
                _ if !node.outputs().chain(node.parameters()).all(|value| is_sized(value) && is_modest(value)) => {
                    Some("a local array is large, or its size is not a constant")
                }
                _ => None,
            });
        });
        obstacle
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
            !has_effects && self.node_obstacle(node, spreads).is_none()
        };
        let source = [self.values.unwidened(key), key].into_iter().find(|&source| {
            stages.early(&parallel.body).any(|node| node.outputs().contains(&source))
                && spreads.get(source) == Spread::Varying
        });
        let can_feed = |sink: &SinkId| is_reduction(sink) && self.sink_obstacle(*sink, &feeds, spreads, 1).is_none();
        let keyed = stages.keyed(&parallel.body);
        let can_precede = |node: &Node| matches!(node.op, Op::Check { .. }) || can_repeat(node);
        (feeds.sinks().iter().all(can_feed)
            && keyed.once.iter().all(can_precede)
            && keyed.each.into_iter().all(can_repeat))
        .then_some((source?, keys))
    }
}
