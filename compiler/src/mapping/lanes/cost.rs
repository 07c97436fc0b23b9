//! Counts the operations of a loop in lanes.

use itertools::Itertools;
use raddle_value::ScalarType;
use rustc_hash::FxHashSet;

use super::{BRANCH, Cost, Lanes, MISPREDICTION, Planner};
use crate::ir::{BinaryOp, Expr, Loop, Node, Op, SinkId, Value};
use crate::mapping::work::own_cost;
use crate::mapping::{Feeds, PADDED_LANES, Spread};

/// Among more buckets, neighbouring rows seldom meet, so adding row by row is quicker than its count of operations.
const FEW_KEYS: usize = 32;

impl Planner<'_> {
    pub(super) fn loop_cost(&self, parallel: &Loop, lanes: &Lanes, trips: f64, inner: &[Cost]) -> f64 {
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
                    + (keys + 2 * keys.saturating_sub(FEW_KEYS)) as f64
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
        let collected = lanes.collected.iter().map(|sink| self.sinks[sink].results[0]);
        for array in lanes.transposed.iter().map(|pair| pair.0).chain(collected) {
            // As long as the loops over it are taken to be.
            let width: f64 = self.values[array].shape[1..].iter().map(|&size| self.length(size, false)).product();
            let in_registers = self.registers(array, lanes) * (2.0 + width.min(lanes.native as f64).log2());
            tile += width * if self.cpu.on_jvm { 2.0 * count } else { in_registers };
        }
        let cells = lanes.private.iter().map(|sink| self.values.estimated_cells(&self.sinks[sink].shape).unwrap_or(1));
        let folding = cells.sum::<usize>() as f64 * (2.0 * count.log2() + 1.0);
        if self.usual_length(parallel).is_some() && lanes.masked {
            // The chance of one more tile, if lengths fall off exponentially.
            let more = (-count / trips).exp();
            let surprise = if lanes.always_runs { more } else { more.max(0.5) };
            return (tile + self.masking_cost(parallel, lanes)) / (1.0 - more) + surprise * MISPREDICTION + folding;
        }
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
        let is_padded =
            |sink: &SinkId| lanes.count <= PADDED_LANES && self.is_local_row(self.sinks[sink].results[0], parallel);
        let is_read_back = |sink: &SinkId| {
            !lanes.private.contains(sink)
                && (self.sinks[sink].operator().is_some()
                    || (self.values.cells(&self.sinks[sink].shape).is_some() && !is_padded(sink)))
        };
        2.0 + MISPREDICTION / 2.0 * feeds.sinks().iter().filter(|sink| is_read_back(sink)).count() as f64
    }

    /// Masked adds come four to a cycle and wait for nothing, so they count for less than other operations.
    fn keyed_cost(&self, node: &Node, lanes: &Lanes) -> f64 {
        match &node.op {
            Op::Emit { .. } => (if self.cpu.on_jvm { 2.5 } else { 0.75 }) * (lanes.count / lanes.native) as f64,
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
            _ if self.is_lane_by_lane(node, lanes) => (own_cost(node) + 5.0) * lanes.count as f64 + MISPREDICTION,
            (Op::Scalar(Expr::Binary(BinaryOp::FloorDiv | BinaryOp::Mod, ..)), &[result]) => {
                // Most `i64`s are small enough to divide as floats, where a `u64` tends to be a hash.
                let as_floats = self.values[result].element != ScalarType::U64;
                own_cost(node) * lanes.count as f64 / if as_floats { lanes.native as f64 / 2.0 } else { 1.0 }
            }
            (Op::Scalar(_), &[result]) => own_cost(node) * self.registers(result, lanes),
            (Op::Read { array, indices }, &[result]) => match lanes.transposed.contains(&(*array, indices[0])) {
                true if spreads.are_in_rows(indices) => self.registers(result, lanes),
                _ if self.cpu.vector_bytes == 64 && spreads.short_table(*array, indices, self.values).is_some() => {
                    self.registers(result, lanes)
                }
                _ if self.cpu.vector_bytes == 64 => match spreads.short_column(*array, indices, self.values) {
                    Some(cells) => cells as f64 + self.registers(result, lanes),
                    None => access(indices, result).min(1.5 * lanes.count as f64),
                },
                _ => access(indices, result),
            },
            (Op::Update { indices, value, .. }, _) => access(indices, *value),
            (Op::Emit { values, .. }, [_, ..]) if self.values.integer(values[0]) == Some(1) => 3.0,
            (Op::Emit { values, .. }, [_, ..]) => {
                values.iter().map(|&value| 2.0 * (lanes.count as f64).log2() * self.registers(value, lanes)).sum()
            }
            (Op::Emit { sink, values, .. }, _) if !self.sinks[sink].is_commutative() => {
                let levels = self.registers(values[0], lanes) + (lanes.native as f64).log2();
                levels * (2.0 * values.len() as f64 + self.operator_cost(*sink))
            }
            (Op::Emit { indices, values, .. }, _) if self.is_packed(indices) => {
                self.registers(values[0], lanes) * if self.cpu.vector_bytes == 64 { 4.0 } else { 8.0 }
            }
            (Op::Emit { sink, values, .. }, _) if lanes.collected.contains(sink) => self.registers(values[0], lanes),
            // A lane's copy is loaded and stored once for the whole tile.
            (Op::Emit { sink, indices, values }, _)
                if !indices.is_empty() && (lanes.private.contains(sink) || spreads.are_uniform(indices)) =>
            {
                values.len() as f64 * (2.0 + self.registers(values[0], lanes) / 4.0)
            }
            (Op::Emit { indices, values, .. }, _) => {
                values.iter().map(|&value| own_cost(node) * access(indices, value)).sum()
            }
            _ => {
                let inner = node.blocks().into_iter().flat_map(|block| &block.nodes);
                let round = inner.map(|node| self.lane_cost(node, lanes)).sum::<f64>() + 1.0;
                own_cost(node) + self.trips(node) * (round + self.idle_cost(node, lanes))
            }
        }
    }

    /// Where each lane walks through a run of its own, all wait for the longest, and gather at full cost while they do.
    fn idle_cost(&self, node: &Node, lanes: &Lanes) -> f64 {
        let Op::Repeat(repeat) = &node.op else { return 0.0 };
        let (mut gathers, mut walks, count) = (0.0, false, lanes.count as f64);
        repeat.body.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if self.is_outer(*array) && !lanes.spreads.are_uniform(indices) => {
                gathers += 1.0;
                walks |= indices.iter().any(|&index| self.values.follows(index, repeat.index));
            }
            _ => {}
        });
        let is_uneven = lanes.spreads.get(repeat.count) == Spread::Varying;
        if walks && is_uneven { gathers * 2.5 * count * (1.0 + count.log2()) } else { 0.0 }
    }

    /// Whether the JVM must take a node's lanes through memory, where other targets have instructions.
    fn is_lane_by_lane(&self, node: &Node, lanes: &Lanes) -> bool {
        let spreads = &lanes.spreads;
        match &node.op {
            _ if !self.cpu.on_jvm => false,
            Op::Scalar(op) => !self.cpu.does_in_lanes(op.map(|operand| self.values[operand].element)),
            Op::Read { array, indices } => {
                let is_turned = spreads.are_in_rows(indices) && lanes.transposed.contains(&(*array, indices[0]));
                !(is_turned || spreads.are_uniform(indices) || spreads.are_adjacent(indices))
            }
            Op::Emit { sink, indices, .. } => {
                node.is_running() || self.is_packed(indices) || !self.sinks[sink].is_commutative()
            }
            _ => false,
        }
    }

    /// The operations of a user's own operator.
    fn operator_cost(&self, sink: SinkId) -> f64 {
        self.sinks[&sink].lambda().into_iter().flat_map(|lambda| &lambda.body.nodes).map(own_cost).sum()
    }

    /// Whether the indices follow a filter's running count.
    fn is_packed(&self, indices: &[Value]) -> bool {
        matches!(*indices, [index] if self.counters.iter().any(|&count| self.values.depends_on(index, count)))
    }

    fn registers(&self, value: Value, lanes: &Lanes) -> f64 {
        (self.values[value].element.bytes().max(4) * lanes.count).div_ceil(self.cpu.vector_bytes) as f64
    }
}
