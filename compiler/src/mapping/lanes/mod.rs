//! Chooses which loops run in SIMD lanes, and how many lanes, by counting the operations of each choice.

mod cost;
mod obstacles;
mod slight;
mod width;

use itertools::Itertools;
pub use obstacles::{PRIVATE_CELLS, has_large_rows, rows_suit_lanes};
use raddle_value::ScalarType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::work::{UNKNOWN_TRIPS, Work, is_open_ended, own_cost};
use super::{Feeds, Mapping, Spread, Spreads, Stages, is_written_out, padded_length};
use crate::ir::{Block, Expr, Loop, Node, Op, Role, Sink, SinkId, SinkKind, Value, Values};
use crate::target::Cpu;

/// The guess for a length that is unknown but the same throughout a kernel.
const LONG_TRIPS: f64 = 4096.0;

/// Operations below which a whole kernel is not worth the time to compile it with lanes.
const LEAST_WORK: f64 = 2000.0;

/// On the JVM, lanes are slow until they have run often enough to be compiled.
const LEAST_JVM_WORK: f64 = 100_000.0;

/// Operations lost when a loop ends where the processor did not expect.
const MISPREDICTION: f64 = 40.0;

/// A branch on the data, which is mispredicted now and then.
const BRANCH: f64 = MISPREDICTION / 4.0;

/// A tile whose rows are filtered is long, since the end of those that remain is mispredicted.
const FILTERED_LANES: usize = 64;

/// So is one whose rows go on one by one, so that the first need not wait for the lanes to reach memory.
const HANDED_LANES: usize = 32;

/// Beside so many tiles, the rows left over cost little. An inner loop leaves some each time.
const LONG_TILES: i128 = 64;
const LONG_INNER_TILES: i128 = 256;

const OVERLAPPED_CALLS: usize = 2;
const OVERLAPPED_STEP: f64 = 32.0;

/// The most bytes in a tile of rows that is turned into columns.
const TILE_BYTES: usize = 256 << 10;

/// The most bytes in all the local arrays of a tile that is wider than a register.
const LOCAL_BYTES: usize = 2 << 20;

/// A loop that runs a tile of `count` iterations at a time: its early stage in lanes, then its late stage.
#[derive(Clone)]
pub struct Lanes {
    pub count: usize,
    /// The lanes of one register.
    pub native: usize,
    /// Whether the last tile may be partly empty. Otherwise what is left over runs without lanes.
    pub masked: bool,
    /// Whether an empty loop runs one tile with no active lane, which is cheaper than a branch that is mispredicted.
    pub always_runs: bool,
    /// Whether running an iteration twice does no harm, so that the last tile can overlap the one before.
    pub may_overlap: bool,
    pub spreads: Spreads,
    pub stages: Stages,
    /// With a key, the late stage runs in lanes once for each of its values. Otherwise it runs once for each row.
    pub key: Option<(Value, usize)>,
    /// Whether the late stage is one branch, so that only the rows that take it need be visited.
    pub is_filtered: bool,
    /// The arrays, with the index of a row, whose rows in the tile are turned into columns.
    pub transposed: Vec<(Value, Value)>,
    /// The results whose rows are written as columns, and turned at the end of the tile.
    pub collected: Vec<SinkId>,
    /// The reductions of which each lane has a copy.
    pub private: Vec<SinkId>,
}

impl Lanes {
    /// The widths of the tiles that take what is left over of a constant length. Reductions would pay to fold each.
    pub fn narrower(&self, left: usize) -> impl Iterator<Item = usize> {
        let is_simple = self.private.is_empty()
            && self.transposed.is_empty()
            && self.collected.is_empty()
            && !self.stages.has_late();
        [32, 16, 8, 4].into_iter().filter(move |width| is_simple && left & width != 0)
    }

    /// Whether some block has more calls of functions, one after another, than a processor overlaps by itself, or is
    /// a long step of a recurrence on several registers, such as a differential equation's.
    pub fn has_long_chains(&self, block: &Block, values: &Values) -> bool {
        let is_long_step = |node: &Node| match &node.op {
            Op::Repeat(steps) if self.count > self.native && values.integer(steps.body.results[0]) == Some(0) => {
                Work::of(&steps.body.nodes, values, &|_| true).estimate(values) > OVERLAPPED_STEP
            }
            _ => false,
        };
        let is_call = |node: &&Node| matches!(node.op, Op::Scalar(expr) if expr.is_function() && self.spreads.get(node.results[0]) == Spread::Varying);
        block.nodes.iter().filter(is_call).count() > OVERLAPPED_CALLS
            || block.nodes.iter().any(is_long_step)
            || block.nodes.iter().flat_map(Node::blocks).any(|inner| self.has_long_chains(inner, values))
    }

    pub(super) fn describe(&self, which: &str) -> Vec<String> {
        let mut phrases = vec![format!("{which} in {} SIMD lanes", self.count)];
        phrases.extend((!self.transposed.is_empty()).then(|| "rows turned into columns, a tile at a time".to_owned()));
        phrases.extend(match self.key {
            Some((_, keys)) => Some(format!("{keys} buckets in every lane, filled under masks")),
            None if self.is_filtered => Some("then the rows that pass its filter, one by one".to_owned()),
            None => self.stages.has_late().then(|| "then the rest of the tile row by row".to_owned()),
        });
        phrases
    }
}

pub(super) fn plan(node: &Node, parallel: &Loop, values: &Values, cpu: Cpu, mapping: &mut Mapping) {
    if Work::fixed(node, values).is_some_and(|work| work < if cpu.on_jvm { LEAST_JVM_WORK } else { LEAST_WORK }) {
        mapping.refusal = Some("it is too small to gain from SIMD".into());
        return;
    }
    let mut sinks = FxHashMap::default();
    node.walk(&mut |node| {
        sinks.extend(node.as_loop().into_iter().flat_map(|inner| &inner.sinks).map(|sink| (sink.id, sink)))
    });
    let mut counters = Vec::new();
    node.walk(&mut |node| counters.extend(node.results.first().filter(|_| node.is_running())));
    let mut planner = Planner {
        values,
        cpu,
        sinks,
        outermost: parallel.index,
        inside: node.definitions(values),
        results: node.outputs().collect(),
        counters,
        chosen: FxHashMap::default(),
        obstacle: None,
    };
    let cost = planner.best(node);
    mapping.speedup = (cost.plain / cost.best).max(1.0);
    mapping.lanes = planner.chosen;
    if mapping.lanes.is_empty() {
        mapping.refusal = Some(format!("not vectorised: {}", planner.obstacle.unwrap_or("lanes would be no faster")));
    }
}

/// Whether a node may run with no lane active.
fn is_harmless(node: &Node, spreads: &Spreads) -> bool {
    match &node.op {
        Op::Read { indices, .. } => spreads.are_adjacent(indices),
        Op::Emit { indices, .. } => !node.is_running() && (indices.is_empty() || spreads.are_adjacent(indices)),
        op => matches!(op, Op::Scalar(_) | Op::Check { .. }),
    }
}

struct Planner<'a> {
    values: &'a Values,
    cpu: Cpu,
    sinks: FxHashMap<SinkId, &'a Sink>,
    outermost: Value,
    inside: FxHashSet<Value>,
    /// What the kernel itself makes.
    results: Vec<Value>,
    /// The running counts of filters.
    counters: Vec<Value>,
    chosen: FxHashMap<Value, Lanes>,
    obstacle: Option<&'static str>,
}

/// Operations without any lanes, and with the best choice of them.
#[derive(Clone, Copy, Default)]
struct Cost {
    plain: f64,
    best: f64,
}

impl Planner<'_> {
    fn best(&mut self, node: &Node) -> Cost {
        let nodes = node.blocks().into_iter().flat_map(|block| &block.nodes);
        let inner = nodes.map(|node| self.best(node)).collect_vec();
        let total =
            |part: fn(&Cost) -> f64| own_cost(node) + self.trips(node) * (inner.iter().map(part).sum::<f64>() + 1.0);
        let mut cost = match node.blocks().is_empty() {
            true => Cost { plain: own_cost(node), best: own_cost(node) },
            false => Cost { plain: total(|cost| cost.plain), best: total(|cost| cost.best) },
        };
        if matches!(node.op, Op::If { .. }) && !node.is_rare(self.values) {
            cost = Cost { plain: cost.plain + BRANCH, best: cost.best + BRANCH };
        }
        // Without lanes, the C++ compiler tends to choose between floats by a branch.
        if matches!(node.op, Op::Scalar(Expr::Select(..))) && self.values[node.results[0]].element.is_float() {
            cost = Cost { plain: cost.plain + BRANCH / 2.0, best: cost.best + BRANCH / 2.0 };
        }
        if let Op::Loop(parallel) = &node.op {
            if self.usual_length(parallel).is_some() {
                cost = Cost { plain: cost.plain + MISPREDICTION, best: cost.best + MISPREDICTION };
            }
            let without_own_lanes = cost.best;
            for lanes in self.candidates(node, parallel) {
                let in_lanes = self.loop_cost(parallel, &lanes, self.trips(node), &inner);
                // A small gain is not worth the time that it takes to compile.
                if in_lanes < cost.best.min(if self.cpu.on_jvm { 0.7 } else { 0.9 } * without_own_lanes) {
                    cost.best = in_lanes;
                    self.chosen.insert(parallel.index, lanes);
                }
            }
        }
        cost
    }

    fn trips(&self, node: &Node) -> f64 {
        let trips = match &node.op {
            Op::Repeat(repeat) if is_open_ended(repeat, self.values) => return UNKNOWN_TRIPS,
            Op::Repeat(repeat) => repeat.count,
            Op::Loop(parallel) => match self.usual_length(parallel) {
                Some(usual) => return usual,
                None => parallel.extent,
            },
            _ if node.is_rare(self.values) => return 0.01,
            _ => return 1.0,
        };
        self.length(trips, node.parameters().first() == Some(&self.outermost))
    }

    fn length(&self, trips: Value, is_outermost: bool) -> f64 {
        let guess = match self.values.estimate(trips) {
            _ if self.is_often_short(trips) => UNKNOWN_TRIPS,
            // Such as the border of a stencil.
            Some(few) if !is_outermost && (few as f64) < UNKNOWN_TRIPS => {
                few.max(1).cast_unsigned().next_power_of_two() as f64
            }
            _ => LONG_TRIPS,
        };
        self.values.integer(trips).map_or(guess.min(self.values[trips].range.1 as f64), |constant| constant as f64)
    }

    fn usual_length(&self, parallel: &Loop) -> Option<f64> {
        if let Role::Segment { usual } = self.values[parallel.index].role { Some(usual as f64) } else { None }
    }

    /// Whether a length depends on the data, with no bound to show that it is a piece of a long loop.
    fn is_often_short(&self, trips: Value) -> bool {
        !self.is_outer(trips) && self.values.estimate(trips).is_none()
    }

    fn is_outer(&self, value: Value) -> bool {
        !self.inside.contains(&value)
    }

    /// Whether an array is a padded vector of this kernel's, with a cell for each iteration of a loop.
    fn is_local_row(&self, array: Value, parallel: &Loop) -> bool {
        let shape = &self.values[array].shape;
        !self.cpu.on_jvm
            && *shape == [parallel.extent]
            && padded_length(shape, self.values).is_some()
            && !self.is_outer(array)
            && !self.results.contains(&array)
    }

    fn candidates(&mut self, node: &Node, parallel: &Loop) -> Vec<Lanes> {
        if node.prints() {
            self.obstacle = Some("it prints, and lines must come in order");
            return Vec::new();
        }
        if self.values[parallel.index].role == Role::Stepped {
            return Vec::new();
        }
        let (body, spreads) = (&parallel.body, Spreads::of(parallel, self.values));
        let (feeds, is_segment) = (Feeds::of(&body.nodes), self.usual_length(parallel).is_some());
        let blocked: FxHashMap<_, _> = feeds
            .sinks()
            .into_iter()
            .filter_map(|sink| Some((sink, self.sink_obstacle(sink, &feeds, &spreads, 0)?)))
            .collect();
        let mut first_obstacle = None;
        let stages = Stages::split(body, self.values, |node| {
            let obstacle = node.outer_sinks().iter().find_map(|sink| blocked.get(sink).copied());
            let obstacle = obstacle.or_else(|| self.node_obstacle(node, parallel, &spreads));
            first_obstacle = first_obstacle.or(obstacle);
            obstacle.is_some()
        });
        self.obstacle = first_obstacle.or(self.obstacle);

        let mut candidates = Vec::new();
        for key in [None, self.key(parallel, &stages, &spreads)].into_iter().dedup() {
            let in_lanes =
                body.nodes.iter().filter(|_| key.is_some()).chain(stages.early(body).filter(|_| key.is_none()));
            let in_lanes = in_lanes.collect_vec();
            let feeds = Feeds::of(in_lanes.iter().copied());
            let is_private = |sink: &SinkId| {
                self.sinks[sink].operator().is_some()
                    && self.sinks[sink].is_commutative()
                    && !feeds.to(*sink).all(|feed| feed.is_running || spreads.are_adjacent(feed.indices))
            };
            let private = feeds.sinks().into_iter().filter(is_private).collect_vec();
            let only_writes =
                !stages.has_late() && feeds.sinks().iter().all(|sink| self.sinks[sink].operator().is_none());
            // A load that straddles two stores waits for both to reach the cache.
            let mut arrays = feeds.sinks().iter().map(|sink| self.sinks[sink].results[0]).collect_vec();
            body.uses(&mut |value| arrays.push(value));
            let may_overlap = only_writes && !arrays.iter().any(|&array| self.is_local_row(array, parallel));
            let native = self.cpu.vector_bytes / self.main_width(&in_lanes, &spreads);
            let has_loops =
                in_lanes.iter().any(|node| node.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_))));
            let is_filtered = key.is_none()
                && stages.sole_branch(body).is_some_and(|(condition, _)| spreads.get(condition) == Spread::Varying);
            let keeps_order = feeds.all.iter().any(|feed| !feed.is_running && !self.sinks[&feed.sink].is_commutative());
            let carries = has_loops
                || ((keeps_order || !private.is_empty()) && (is_segment || !self.is_often_short(parallel.extent)));
            let widest = native * self.registers_per_value(&in_lanes, self.cpu.vector_bytes / native, carries);
            let widest = if is_filtered { widest.max(FILTERED_LANES) } else { widest };
            let is_handed_over = key.is_none() && stages.has_late() && !has_loops && !self.cpu.on_jvm;
            let widest = if is_handed_over { widest.max(HANDED_LANES) } else { widest };
            let widest = if has_loops { widest } else { widest.max(self.lanes_for_bytes(&in_lanes)) };
            // The JVM fills a register with 32-bit lanes at little cost, and does few lanes one by one.
            let (widest, least) =
                if self.cpu.on_jvm { (widest.max(self.cpu.vector_bytes / 4), native) } else { (widest, 4) };
            let local_bytes = self.local_bytes(&in_lanes);
            let counts = std::iter::successors(Some(widest), |count| (*count > least).then_some(count / 2));
            for count in counts.filter(|count| *count <= native || count * local_bytes <= LOCAL_BYTES) {
                let fills = self.values.cells(&[parallel.extent]).is_some_and(|trips| trips % count == 0);
                let may_be_short = is_segment
                    || self.values.constant(parallel.extent).is_some()
                    || self.is_often_short(parallel.extent);
                let may_mask = !fills && (has_loops || (count >= native && may_be_short));
                // Rows left to run without lanes are rare where an inner loop's last tile overlaps.
                let is_overlapped =
                    may_overlap && parallel.index != self.outermost && !self.is_often_short(parallel.extent);
                // A mask costs the JVM several instructions at each use, so a long loop does without.
                // So does one whose inner loops are written out, where it would part products from their sums.
                let least_tiles = match parallel.index == self.outermost {
                    true => Some(self.values.estimate(parallel.extent).map_or(0, |_| LONG_TILES)),
                    false => (!self.cpu.on_jvm).then_some(LONG_INNER_TILES),
                };
                let is_long = (self.cpu.on_jvm || (has_loops && is_written_out(body, self.values)))
                    && least_tiles.is_some_and(|tiles| {
                        self.values.estimate(parallel.extent).unwrap_or(0) >= tiles * count as i128
                    });
                let may_mask = may_mask && !is_long;
                let masks =
                    [(fills || !has_loops || is_overlapped || is_long).then_some(false), may_mask.then_some(true)];
                candidates.extend(masks.into_iter().flatten().map(|masked| Lanes {
                    count,
                    native: native.min(count),
                    masked,
                    always_runs: masked
                        && is_segment
                        && !stages.has_late()
                        && body.nodes.iter().all(|node| is_harmless(node, &spreads)),
                    may_overlap: !masked
                        && !fills
                        && may_overlap
                        && self.values.cells(&[parallel.extent]).is_none_or(|trips| trips > count),
                    spreads: spreads.clone(),
                    stages: stages.clone(),
                    key,
                    is_filtered,
                    transposed: self.transposed(parallel, &in_lanes, &spreads, count),
                    collected: self.collected(parallel, &feeds, &spreads, count),
                    private: private.clone(),
                }));
            }
        }
        candidates
    }

    fn transposed(&self, parallel: &Loop, nodes: &[&Node], spreads: &Spreads, count: usize) -> Vec<(Value, Value)> {
        let is_ready =
            |row: Value| row == parallel.index || parallel.body.nodes.iter().any(|node| node.results == [row]);
        let mut found = Vec::new();
        for node in nodes {
            node.walk(&mut |node| match &node.op {
                Op::Read { array, indices }
                    if spreads.are_in_rows(indices)
                        && self.is_outer(*array)
                        && is_ready(indices[0])
                        && self.may_turn(*array, count) =>
                {
                    found.push((*array, indices[0]));
                }
                _ => {}
            });
        }
        found.into_iter().unique().collect()
    }

    fn collected(&self, parallel: &Loop, feeds: &Feeds, spreads: &Spreads, count: usize) -> Vec<SinkId> {
        let is_by_row = |sink: &&Sink| {
            let mut own = feeds.to(sink.id).peekable();
            matches!(sink.kind, SinkKind::Write { base: None })
                && own.peek().is_some()
                && own.all(|feed| spreads.are_in_rows(feed.indices) && feed.indices[0] == parallel.index)
                && self.values[sink.results[0]].element != ScalarType::Bool
                && self.may_turn(sink.results[0], count)
        };
        parallel.sinks.iter().filter(is_by_row).map(|sink| sink.id).collect()
    }

    /// Whether a tile of an array's rows is small enough to turn.
    fn may_turn(&self, array: Value, count: usize) -> bool {
        let info = &self.values[array];
        let width = self
            .values
            .estimated_cells(&info.shape[1..])
            .filter(|_| info.shape[1..].iter().all(|&size| self.is_outer(size)));
        let bytes = width.map(|width| width.saturating_mul(count * info.element.bytes()));
        (info.element != ScalarType::Bool || !self.cpu.on_jvm)
            && bytes.is_some_and(|bytes| (1..=TILE_BYTES).contains(&bytes))
    }
}
