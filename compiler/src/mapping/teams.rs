//! Which inner loops the GPU threads that run one row deal out among themselves.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{Blocks, Home, WARP};
use super::team_arrays::{made_each_round, most_cells, team_arrays};
use super::warps::{can_scan, needs_order};
use super::work::{UNKNOWN_TRIPS, is_open_ended, own_cost};
use super::{Feeds, Spreads, Work};
use crate::ir::{Block, Def, Expr, Loop, Node, Op, Repeat, Sink, SinkId, Value, Values};

/// A shorter reduction is done sooner by one thread than a warp can add up its parts.
const LEAST_TRIPS: i128 = 24;

/// From this length on, neighbouring threads would each stream through a row of their own, which caches cannot hold.
const STREAM_TRIPS: i128 = 64;

/// With fewer rows than this, a thread for each leaves most of a GPU idle.
const FEW_ROWS: i128 = 32768;

/// The most cells of a reduction that a warp adds up.
const WARP_CELLS: usize = 16;

/// A warp that shares a row's arrays must end it this many times sooner than a thread with all the memory it needs.
const LEAST_SPEEDUP: f64 = 10.0;

#[derive(Default)]
pub struct Teamwork {
    /// For each loop that is dealt out, by its index, the number of threads that share it.
    pub loops: FxHashMap<Value, usize>,
    /// The local vectors of which each thread holds only the cells that it is dealt.
    pub arrays: FxHashSet<Value>,
    /// The local arrays of which the warp has one copy, and the shared memory that a block can spare for them.
    pub shared: FxHashSet<Value>,
    pub shared_bytes: usize,
    /// Those among them that take two places by turns, each with the index of its sequential loop.
    pub turns: FxHashMap<Value, Value>,
}

pub(super) struct Dealer<'a> {
    pub rows: &'a Loop,
    pub values: &'a Values,
    pub homes: &'a FxHashMap<SinkId, Home>,
    pub group: usize,
    pub owns_rows: bool,
    /// The local arrays of which the warp could have one copy.
    pub shared: &'a FxHashSet<Value>,
}

/// Whether each row of a kernel should have a warp, which shares the row's long arrays.
pub fn shares_arrays(kernel: &Node, values: &Values) -> bool {
    arrays_to_share(kernel, values).is_some()
}

pub(super) fn arrays_to_share(kernel: &Node, values: &Values) -> Option<FxHashSet<Value>> {
    let rows = kernel.as_loop().filter(|rows| rows.sinks.iter().all(Sink::is_commutative))?;
    let (shared, inside) = (team_arrays(kernel, rows, values)?, kernel.definitions(values));
    let dealer = Dealer { rows, values, homes: &FxHashMap::default(), group: WARP, owns_rows: false, shared: &shared };
    let teamwork = dealer.deal(&rows.body.nodes.iter().collect_vec());
    let [alone, together] = [1, WARP].map(|threads| {
        let trips = |node: &Node| {
            let (Op::Loop(Loop { extent: trips, index, .. }) | Op::Repeat(Repeat { count: trips, index, .. })) =
                node.op
            else {
                return 1.0;
            };
            let most = most_cells(&[trips], &inside, values).map_or(UNKNOWN_TRIPS, |trips| trips as f64);
            let most = if values.integer(trips) == Some(i64::MAX.into()) { UNKNOWN_TRIPS } else { most };
            if teamwork.loops.contains_key(&index) { (most / threads as f64).ceil() } else { most }
        };
        steps(&rows.body, &trips)
    });
    (alone >= LEAST_SPEEDUP * together).then_some(shared)
}

/// The operations that one thread runs, given how often it runs what is inside each node.
fn steps(block: &Block, trips: &dyn Fn(&Node) -> f64) -> f64 {
    let inner = |node: &Node| node.blocks().into_iter().map(|block| steps(block, trips)).sum::<f64>();
    block.nodes.iter().map(|node| own_cost(node) + trips(node) * inner(node)).sum()
}

impl Dealer<'_> {
    pub fn deal(&self, nodes: &[&Node]) -> Teamwork {
        let mut dealt = Vec::new();
        nodes.iter().for_each(|node| self.collect(node, &mut dealt));
        let arrays = |inner: &Loop| {
            let written = inner.sinks.iter().filter(|sink| sink.operator().is_none()).map(|sink| sink.results[0]);
            written.filter(|array| !self.shared.contains(array)).collect_vec()
        };
        while let Some(at) =
            dealt.iter().position(|(inner, _)| !arrays(inner).into_iter().all(|array| self.stays_dealt(array, &dealt)))
        {
            dealt.remove(at);
        }
        // Within a loop that is dealt out, each thread has arrays of its own.
        let mut shared = self.shared.clone();
        for (inner, _) in &dealt {
            inner
                .body
                .walk(&mut |node| node.outputs().chain(node.parameters()).for_each(|own| _ = shared.remove(&own)));
        }
        Teamwork {
            turns: made_each_round(self.rows, &shared),
            shared,
            shared_bytes: 0,
            loops: dealt.iter().map(|(inner, width)| (inner.index, *width)).collect(),
            arrays: dealt.iter().flat_map(|(inner, _)| arrays(inner)).collect(),
        }
    }

    /// Whether each row should have a whole group of threads from its start.
    pub fn repays_team(&self) -> bool {
        let (body, values) = (&self.rows.body, self.values);
        let (teamwork, across_rows) =
            (self.deal(&body.nodes.iter().collect::<Vec<_>>()), Spreads::of(self.rows, values));
        let is_long = |inner: &Loop| {
            teamwork.loops.contains_key(&inner.index) && values.estimate(inner.extent).unwrap_or(0) >= STREAM_TRIPS
        };
        let streams = |inner: &Loop| {
            let along = Spreads::of(inner, values);
            inner.body.any(&mut |node| match &node.op {
                Op::Read { indices, .. } | Op::Emit { indices, .. } => {
                    along.are_adjacent(&indices.iter().map(|&index| unpadded(index, values)).collect_vec())
                        && indices.iter().any(|&index| across_rows.parts_a_warp(index, values))
                }
                _ => false,
            })
        };
        let work = |nodes: &[Node]| Work::of(nodes, values, &|size| values.estimate(size).is_some()).estimate(values);
        let (mut shared, mut gaining, mut pending) =
            (0.0, 0.0, body.nodes.iter().map(|node| (node, 1.0)).collect_vec());
        while let Some((node, times)) = pending.pop() {
            match &node.op {
                Op::Loop(inner) if is_long(inner) => {
                    let gains = streams(inner) || inner.sinks.iter().any(|sink| needs_order(inner, sink));
                    let own = times * work(std::slice::from_ref(node));
                    (shared, gaining) = (shared + own, if gains { gaining + own } else { gaining });
                }
                Op::Repeat(repeat) if !is_open_ended(repeat, values) => {
                    let rounds = values.estimate(repeat.count).unwrap_or(0) as f64;
                    pending.extend(repeat.body.nodes.iter().map(|node| (node, times * rounds)));
                }
                _ => {}
            }
        }
        let is_wanted =
            values.estimate(self.rows.extent).is_some_and(|rows| rows < FEW_ROWS) || gaining > 0.25 * shared;
        is_wanted && shared > 0.75 * work(&body.nodes)
    }

    fn collect<'n>(&self, node: &'n Node, dealt: &mut Vec<(&'n Loop, usize)>) {
        match (&node.op, node.as_loop().and_then(|inner| self.width(node, inner))) {
            (Op::Loop(inner), Some(width)) => dealt.push((inner, width)),
            (Op::Loop(inner), None) => inner.body.nodes.iter().for_each(|node| self.collect(node, dealt)),
            _ => node.blocks().into_iter().flat_map(|block| &block.nodes).for_each(|node| self.collect(node, dealt)),
        }
    }

    /// How many threads can share a loop.
    fn width(&self, node: &Node, inner: &Loop) -> Option<usize> {
        let (feeds, outer) = (Feeds::of(&inner.body.nodes), Feeds::of([node]));
        let can_feed = outer.all.iter().all(|feed| match self.homes.get(&feed.sink) {
            Some(home) if home.is_grouped() => Blocks::owner(feed.indices, self.owns_rows) == Some(inner.index),
            _ => self.rows.sinks.iter().any(|sink| sink.id == feed.sink) || self.is_shared(feed.sink),
        });
        let can_own = |sink: &Sink| match sink.operator() {
            Some(_) => {
                let is_small = self.values.cells(&sink.shape).is_some_and(|cells| cells <= WARP_CELLS);
                match needs_order(inner, sink) {
                    true => can_scan(inner, sink, self.values),
                    false => is_small && sink.is_plainly_commutative(),
                }
            }
            None if !self.shared.is_empty() => self.shared.contains(&sink.results[0]),
            None => {
                let by_index = feeds.to(sink.id).all(|feed| feed.indices == [inner.index]);
                self.group == WARP && sink.base().is_none() && sink.shape == [inner.extent] && by_index
            }
        };
        let is_long = self.values.estimate(inner.extent).is_none_or(|trips| trips >= LEAST_TRIPS);
        match self.group {
            _ if !can_feed || node.prints() || outer.all.iter().any(|feed| feed.is_running) => None,
            group if inner.sinks.is_empty() => Some(group),
            // Only a warp can add up its parts without memory.
            group if group < WARP || (group > WARP && !outer.all.is_empty()) => None,
            _ => (is_long && inner.sinks.iter().all(can_own)).then_some(WARP),
        }
    }

    fn is_shared(&self, id: SinkId) -> bool {
        let is_it = |sink: &Sink| sink.id == id && self.shared.contains(&sink.results[0]);
        !self.shared.is_empty()
            && self.rows.body.any(&mut |node| node.as_loop().is_some_and(|inner| inner.sinks.iter().any(is_it)))
    }

    /// Whether each cell of a vector is read only by the thread that wrote it.
    fn stays_dealt(&self, array: Value, dealt: &[(&Loop, usize)]) -> bool {
        let (mut uses, mut own) = (0, 0);
        self.rows.body.uses(&mut |value| uses += usize::from(value == array));
        self.rows.body.walk(&mut |node| {
            own += usize::from(match &node.op {
                Op::Read { array: read, indices } => {
                    *read == array && dealt.iter().any(|(inner, _)| indices[..] == [inner.index])
                }
                Op::Free(freed) => *freed == array,
                _ => false,
            });
        });
        uses == own
    }
}

/// The spare rounds of a padded loop read its first cell.
fn unpadded(index: Value, values: &Values) -> Value {
    match values[index].def {
        Def::Scalar(Expr::Select(_, real, spare)) if values.integer(spare) == Some(0) => real,
        _ => index,
    }
}
