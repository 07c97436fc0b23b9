//! Chooses which loops run in SIMD lanes, and how many lanes, by counting the operations of each choice.

use itertools::Itertools;
use raddle_value::ScalarType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::work::{UNKNOWN_TRIPS, Work, is_open_ended, own_cost};
use super::{Feeds, Mapping, Spread, Spreads, Stages, capacity};
use crate::ir::{BinaryOp, Expr, Lambda, Loop, Node, Op, Sink, SinkId, Value, Values};
use crate::target::Cpu;

/// The guess for a length that is unknown but the same throughout a kernel.
const LONG_TRIPS: f64 = 4096.0;

/// Operations below which a whole kernel is not worth the time to compile it with lanes.
const LEAST_WORK: f64 = 2000.0;

/// Operations lost when a loop ends where the processor did not expect.
const MISPREDICTION: f64 = 40.0;

/// A branch on the data, which is mispredicted now and then.
const BRANCH: f64 = MISPREDICTION / 4.0;

/// A tile whose rows are filtered is long, since the end of those that remain is mispredicted.
const FILTERED_LANES: usize = 64;

/// The values that an expression holds while it is evaluated.
const TEMPORARIES: usize = 3;

/// An array of at most this many cells stays in registers.
const SHORT_ROW: usize = 8;

/// The most cells of a sink for which each lane keeps its own copy. More would not fit the first-level cache.
pub const PRIVATE_CELLS: usize = 768;

/// The most bytes in a tile of rows that is turned into columns.
const TILE_BYTES: usize = 256 << 10;

/// A loop that runs a tile of `count` iterations at a time: its early stage in lanes, then its late stage.
#[derive(Clone)]
pub struct Lanes {
    pub count: usize,
    /// The lanes of one register.
    pub native: usize,
    /// Whether the last tile may be partly empty. Otherwise what is left over runs without lanes.
    pub masked: bool,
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
    /// The reductions of which each lane has a copy.
    pub private: Vec<SinkId>,
}

impl Lanes {
    /// The widths of the tiles that take what is left over of a constant length. Reductions would pay to fold each.
    pub fn narrower(&self, left: usize) -> impl Iterator<Item = usize> {
        let is_simple = self.private.is_empty() && self.transposed.is_empty() && !self.stages.has_late();
        [32, 16, 8, 4].into_iter().filter(move |width| is_simple && left & width != 0)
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
    if Work::fixed(node, values).is_some_and(|work| work < LEAST_WORK) {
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
        inside: node.definitions(),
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

struct Planner<'a> {
    values: &'a Values,
    cpu: Cpu,
    sinks: FxHashMap<SinkId, &'a Sink>,
    outermost: Value,
    inside: FxHashSet<Value>,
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
        if let Op::Loop(parallel) = &node.op {
            let without_own_lanes = cost.best;
            for lanes in self.candidates(node, parallel) {
                let in_lanes = self.loop_cost(parallel, &lanes, self.trips(node), &inner);
                // A small gain is not worth the time that it takes to compile.
                if in_lanes < cost.best.min(0.9 * without_own_lanes) {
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
            Op::Loop(parallel) => parallel.extent,
            _ if node.is_rare(self.values) => return 0.01,
            _ => return 1.0,
        };
        let guess = if self.is_often_short(trips) { UNKNOWN_TRIPS } else { LONG_TRIPS };
        self.values.integer(trips).map_or(guess.min(self.values[trips].range.1 as f64), |constant| constant as f64)
    }

    /// Whether a length depends on the data, with no bound to show that it is a piece of a long loop.
    fn is_often_short(&self, trips: Value) -> bool {
        !self.is_outer(trips) && self.values.estimate(trips).is_none()
    }

    fn is_outer(&self, value: Value) -> bool {
        !self.inside.contains(&self.values.owner(value))
    }

    fn candidates(&mut self, node: &Node, parallel: &Loop) -> Vec<Lanes> {
        if node.prints() {
            self.obstacle = Some("it prints, and lines must come in order");
            return Vec::new();
        }
        // A loop with a register tile steps over several rows at a time, and its inner loops are meant to have the lanes.
        let steps_over = |node: &Node| matches!(node.op, Op::Scalar(Expr::Binary(BinaryOp::Mul, index, _)) if index == parallel.index);
        if parallel.body.nodes.iter().any(steps_over)
            && parallel.body.any(&mut |node| node.as_loop().is_some() && !Feeds::of([node]).all.is_empty())
        {
            return Vec::new();
        }
        let (body, spreads) = (&parallel.body, Spreads::of(parallel, self.values));
        let feeds = Feeds::of(&body.nodes);
        let blocked: FxHashMap<_, _> = feeds
            .sinks()
            .into_iter()
            .filter_map(|sink| Some((sink, self.sink_obstacle(sink, &feeds, &spreads, 0)?)))
            .collect();
        let mut first_obstacle = None;
        let stages = Stages::split(body, self.values, |node| {
            let obstacle = node.outer_sinks().iter().find_map(|sink| blocked.get(sink).copied());
            let obstacle = obstacle.or_else(|| self.node_obstacle(node, &spreads));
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
                    && !feeds.to(*sink).all(|feed| feed.is_running || spreads.are_adjacent(feed.indices))
            };
            let private = feeds.sinks().into_iter().filter(is_private).collect_vec();
            let only_writes =
                !stages.has_late() && feeds.sinks().iter().all(|sink| self.sinks[sink].operator().is_none());
            let native = self.cpu.vector_bytes / self.main_width(&in_lanes, &spreads);
            let has_loops =
                in_lanes.iter().any(|node| node.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_))));
            let is_filtered = key.is_none()
                && stages.sole_branch(body).is_some_and(|(condition, _)| spreads.get(condition) == Spread::Varying);
            let widest = if is_filtered { FILTERED_LANES } else { 0 };
            let widest = widest.max(
                native
                    * self.registers_per_value(
                        &in_lanes,
                        self.cpu.vector_bytes / native,
                        has_loops || (!private.is_empty() && !self.is_often_short(parallel.extent)),
                    ),
            );
            for count in std::iter::successors(Some(widest), |count| (*count > 4).then_some(count / 2)) {
                let fills = self.values.cells(&[parallel.extent]).is_some_and(|trips| trips % count == 0);
                let may_be_short =
                    self.values.constant(parallel.extent).is_some() || self.is_often_short(parallel.extent);
                let may_mask = !fills && (has_loops || (count >= native && may_be_short));
                // Rows left to run without lanes are rare where an inner loop's last tile overlaps.
                let is_overlapped =
                    only_writes && parallel.index != self.outermost && !self.is_often_short(parallel.extent);
                let masks = [(fills || !has_loops || is_overlapped).then_some(false), may_mask.then_some(true)];
                candidates.extend(masks.into_iter().flatten().map(|masked| Lanes {
                    count,
                    native: native.min(count),
                    masked,
                    may_overlap: !masked
                        && !fills
                        && only_writes
                        && self.values.cells(&[parallel.extent]).is_none_or(|trips| trips > count),
                    spreads: spreads.clone(),
                    stages: stages.clone(),
                    key,
                    is_filtered,
                    transposed: self.transposed(parallel, &in_lanes, &spreads, count),
                    private: private.clone(),
                }));
            }
        }
        candidates
    }

    /// Why lanes cannot feed a sink, given that the first `keyed` indices of each emit are made uniform.
    fn sink_obstacle(&self, id: SinkId, feeds: &Feeds, spreads: &Spreads, keyed: usize) -> Option<&'static str> {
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

    fn node_obstacle(&self, node: &Node, spreads: &Spreads) -> Option<&'static str> {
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
    fn key(&self, parallel: &Loop, stages: &Stages, spreads: &Spreads) -> Option<(Value, usize)> {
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

    fn transposed(&self, parallel: &Loop, nodes: &[&Node], spreads: &Spreads, count: usize) -> Vec<(Value, Value)> {
        let is_ready =
            |row: Value| row == parallel.index || parallel.body.nodes.iter().any(|node| node.results == [row]);
        let mut found = Vec::new();
        for node in nodes {
            node.walk(&mut |node| match &node.op {
                Op::Read { array, indices }
                    if spreads.are_in_rows(indices) && self.is_outer(*array) && is_ready(indices[0]) =>
                {
                    let info = &self.values[*array];
                    let bytes = self.values.cells(&info.shape[1..]).map(|width| width * count * info.element.bytes());
                    if info.element != ScalarType::Bool && bytes.is_some_and(|bytes| (1..=TILE_BYTES).contains(&bytes))
                    {
                        found.push((*array, indices[0]));
                    }
                }
                _ => {}
            });
        }
        found.into_iter().unique().collect()
    }

    /// The bytes in a lane of the type that most of the arithmetic has.
    fn main_width(&self, nodes: &[&Node], spreads: &Spreads) -> usize {
        let mut lead_of_wide = 0;
        for node in nodes {
            node.walk(&mut |node| match (&node.op, &node.results[..]) {
                (Op::Scalar(_) | Op::Read { .. }, &[result])
                    if spreads.get(result) == Spread::Varying && self.values.unwidened(result) == result =>
                {
                    lead_of_wide += match self.values[result].element {
                        ScalarType::F64 => 4,
                        ScalarType::F32 => -4,
                        ScalarType::Bool => 0,
                        element => {
                            if element.bytes() == 8 {
                                1
                            } else {
                                -1
                            }
                        }
                    };
                }
                _ => {}
            });
        }
        if lead_of_wide > 0 { 8 } else { 4 }
    }

    /// Several registers hide the latency of a carried value, until the body is long enough to run out of them.
    fn registers_per_value(&self, nodes: &[&Node], lane_bytes: usize, carries: bool) -> usize {
        let straight = |nodes: &mut dyn Iterator<Item = &Node>| nodes.map(own_cost).sum::<f64>();
        let mut longest = straight(&mut nodes.iter().copied());
        for node in nodes {
            node.walk(&mut |node| {
                node.blocks().iter().for_each(|block| longest = longest.max(straight(&mut block.nodes.iter())))
            });
        }
        let live = nodes.iter().map(|node| self.live_values(node, lane_bytes)).max().unwrap_or(0) + TEMPORARIES;
        let most = (1 << (self.cpu.vector_registers / live).max(2).ilog2()).min(self.cpu.vector_registers / 8);
        match longest {
            _ if !carries => 1,
            ..32.0 => most,
            ..96.0 => most / 2,
            _ => 1,
        }
    }

    /// How many values the busiest loop carries or keeps in short arrays, once its short inner loops are written out.
    fn live_values(&self, node: &Node, lane_bytes: usize) -> usize {
        let inner = || node.blocks().into_iter().flat_map(|block| &block.nodes);
        let is_short = |node: &Node| {
            node.as_loop().is_some_and(|inner| {
                self.trips(node) <= SHORT_ROW as f64 && inner.body.nodes.iter().all(|node| node.blocks().is_empty())
            })
        };
        if node.is_rare(self.values) {
            return 0;
        }
        if inner().any(|node| !node.blocks().is_empty() && !is_short(node)) {
            return inner().map(|node| self.live_values(node, lane_bytes)).max().unwrap_or(0);
        }
        let held = node.outputs().chain(inner().filter(|node| !node.blocks().is_empty()).flat_map(Node::outputs));
        let registers = |value: Value| {
            let cells = self.values.cells(&self.values[value].shape).filter(|&cells| cells <= SHORT_ROW)?;
            Some(cells * self.values[value].element.bytes().div_ceil(lane_bytes))
        };
        held.filter_map(registers).sum()
    }

    fn loop_cost(&self, parallel: &Loop, lanes: &Lanes, trips: f64, inner: &[Cost]) -> f64 {
        let (body, count) = (&parallel.body, lanes.count as f64);
        let row_cost = |nodes: &mut dyn Iterator<Item = &Node>| {
            let chosen: FxHashSet<_> = nodes.map(std::ptr::from_ref).collect();
            let costs = body.nodes.iter().zip(inner).filter(|pair| chosen.contains(&std::ptr::from_ref(pair.0)));
            costs.map(|pair| pair.1.best).sum::<f64>() + 1.0
        };
        let mut tile = 2.0 + lanes.stages.early(body).map(|node| self.lane_cost(node, lanes)).sum::<f64>();
        tile += match lanes.key {
            Some((key, keys)) => {
                let keyed = lanes.stages.keyed(body);
                let late = keyed.each.into_iter().filter(|node| !node.outer_sinks().is_empty());
                keyed.operands.into_iter().chain(keyed.once).map(|node| self.lane_cost(node, lanes)).sum::<f64>()
                    + keys as f64
                        * (self.registers(key, lanes) + late.map(|node| self.keyed_cost(node, lanes)).sum::<f64>())
            }
            // A row's adds may wait for those of the row before, through memory.
            None if lanes.stages.has_late() => {
                let handed = lanes.stages.handed_over(body, self.values).len() as f64;
                let (saved, once) = if lanes.is_filtered { (BRANCH - 1.0, MISPREDICTION) } else { (0.0, 0.0) };
                count * (row_cost(&mut lanes.stages.late(body)) + handed - saved) + once
            }
            None => 0.0,
        };
        for &(array, _) in &lanes.transposed {
            let width = self.values.cells(&self.values[array].shape[1..]).unwrap_or(1) as f64;
            tile += width * self.registers(array, lanes) * (2.0 + width.min(lanes.native as f64).log2());
        }
        let cells = lanes.private.iter().map(|sink| self.values.cells(&self.sinks[sink].shape).unwrap_or(1));
        let folding = cells.sum::<usize>() as f64 * (2.0 * count.log2() + 1.0);
        let is_exact = self.values.constant(parallel.extent).is_some();
        let left = if is_exact { trips % count } else { trips.min(count / 2.0) };
        let last = match lanes.masked {
            true => {
                tile * f64::from(u8::from(left > 0.0)) + self.masking_cost(parallel, lanes) * (trips / count).ceil()
            }
            false if lanes.may_overlap && (is_exact || !self.is_often_short(parallel.extent)) => tile,
            false if is_exact => {
                let narrower = lanes.narrower(left as usize).collect_vec();
                let tiles = narrower.iter().map(|&width| tile * width.max(lanes.native) as f64 / count).sum::<f64>();
                tiles + (left - narrower.iter().sum::<usize>() as f64) * row_cost(&mut body.nodes.iter())
            }
            false => left * row_cost(&mut body.nodes.iter()) + MISPREDICTION,
        };
        (trips - left) / count * tile + last + folding
    }

    /// A load cannot take its value from a masked store that is still on its way.
    fn masking_cost(&self, parallel: &Loop, lanes: &Lanes) -> f64 {
        let feeds = Feeds::of(lanes.stages.early(&parallel.body));
        let is_read_back = |sink: &SinkId| {
            !lanes.private.contains(sink)
                && (self.sinks[sink].operator().is_some() || self.values.cells(&self.sinks[sink].shape).is_some())
        };
        2.0 + MISPREDICTION / 2.0 * feeds.sinks().iter().filter(|sink| is_read_back(sink)).count() as f64
    }

    /// Masked adds come four to a cycle and wait for nothing, so they count for less than other operations.
    fn keyed_cost(&self, node: &Node, lanes: &Lanes) -> f64 {
        match &node.op {
            Op::Emit { .. } => 0.75 * (lanes.count / lanes.native) as f64,
            Op::Read { array, indices }
                if indices.first().is_some_and(|&row| lanes.transposed.contains(&(*array, row))) =>
            {
                0.0
            }
            Op::Loop(inner) => {
                self.trips(node) * inner.body.nodes.iter().map(|node| self.keyed_cost(node, lanes)).sum::<f64>()
            }
            _ => self.lane_cost(node, lanes),
        }
    }

    /// The operations that a node takes for one tile.
    fn lane_cost(&self, node: &Node, lanes: &Lanes) -> f64 {
        let (spreads, one_by_one) = (&lanes.spreads, 2.5 * lanes.count as f64);
        let access =
            |indices: &[Value], value: Value| match spreads.are_uniform(indices) || spreads.are_adjacent(indices) {
                true => self.registers(value, lanes),
                false => one_by_one,
            };
        match (&node.op, &node.results[..]) {
            (Op::Scalar(_) | Op::Read { .. }, &[result]) if spreads.get(result) != Spread::Varying => own_cost(node),
            (Op::Scalar(Expr::Binary(BinaryOp::FloorDiv | BinaryOp::Mod | BinaryOp::Fmod, ..)), _) => {
                own_cost(node) * lanes.count as f64
            }
            (Op::Scalar(_), &[result]) => own_cost(node) * self.registers(result, lanes),
            (Op::Read { array, indices }, &[result]) => match lanes.transposed.contains(&(*array, indices[0])) {
                true if spreads.are_in_rows(indices) => self.registers(result, lanes),
                _ if self.cpu.vector_bytes == 64 => access(indices, result).min(1.5 * lanes.count as f64),
                _ => access(indices, result),
            },
            (Op::Update { indices, value, .. }, _) => access(indices, *value),
            (Op::Emit { values, .. }, [_, ..]) if self.values.integer(values[0]) == Some(1) => 3.0,
            (Op::Emit { values, .. }, [_, ..]) => {
                values.iter().map(|&value| 2.0 * (lanes.count as f64).log2() * self.registers(value, lanes)).sum()
            }
            (Op::Emit { indices, values, .. }, _) if matches!(indices[..], [index] if self.counters.iter().any(|&count| self.values.depends_on(index, count))) => {
                self.registers(values[0], lanes) * if self.cpu.vector_bytes == 64 { 4.0 } else { 8.0 }
            }
            // A lane's copy is loaded and stored once for the whole tile.
            (Op::Emit { sink, indices, values }, _) if !indices.is_empty() && lanes.private.contains(sink) => {
                values.len() as f64 * (2.0 + self.registers(values[0], lanes) / 4.0)
            }
            (Op::Emit { indices, values, .. }, _) => {
                values.iter().map(|&value| own_cost(node) * access(indices, value)).sum()
            }
            _ => {
                let inner = node.blocks().into_iter().flat_map(|block| &block.nodes);
                own_cost(node) + self.trips(node) * (inner.map(|node| self.lane_cost(node, lanes)).sum::<f64>() + 1.0)
            }
        }
    }

    fn registers(&self, value: Value, lanes: &Lanes) -> f64 {
        (self.values[value].element.bytes().max(4) * lanes.count).div_ceil(self.cpu.vector_bytes) as f64
    }
}
