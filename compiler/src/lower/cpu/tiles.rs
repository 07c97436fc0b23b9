//! A loop in SIMD lanes, a tile of iterations at a time.

use itertools::Itertools;
use raddle_value::ScalarType;
use rustc_hash::FxHashMap;

use crate::ir::{BinaryOp, Loop, Node, Op, SinkId, Value};
use crate::lir::{Expr, Intrinsic, Stmt, Turn, Type};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::lower::place::{Cell, Place};
use crate::lower::scans::Packed;
use crate::mapping::{Feeds, Lanes, PADDED_LANES, Spread};

/// The most nodes in a late stage that is written out several times.
const SMALL_STAGE: usize = 8;

/// Outside slight branches, some lane is always active, so uniform work under a mask is work that some iteration does.
pub struct Tile<'a> {
    pub lanes: &'a Lanes,
    pub count: usize,
    pub parallel: &'a Loop,
    mask: Option<Expr>,
    /// The lanes that have an iteration, unless all do.
    present: Option<Expr>,
    columns: FxHashMap<(Value, Value), Place>,
    pub collected: FxHashMap<SinkId, Place>,
    pub prefetched: Vec<(Value, Vec<Value>)>,
    pub packed: FxHashMap<Value, Packed>,
    /// Each value so far in 16-bit lanes, if it has them.
    pub shorts: FxHashMap<Value, Option<Expr>>,
    pub key: Option<Key>,
}

impl Tile<'_> {
    /// Whether a condition has switched off some lanes that have an iteration.
    pub fn is_in_branch(&self) -> bool {
        self.mask != self.present
    }
}

/// The bucket that the late stage is filling.
#[derive(Clone)]
pub struct Key {
    pub value: Expr,
    /// The bucket of each lane, or -1.
    pub lanes: Expr,
    /// The lanes that belong to it. There may be none.
    pub mask: Expr,
    pub sinks: Vec<SinkId>,
}

impl<'a> Lowering<'a> {
    pub fn tiles(&mut self, parallel: &'a Loop, range: Range, lanes: &'a Lanes, count: usize) {
        let (body, start, end) = (&parallel.body, range.start.clone(), range.end.clone());
        self.module.has_long_chains |= lanes.has_long_chains(body, self.values);
        let early = self.may_overlap(parallel).then(|| self.misalignment(parallel, &start, count)).flatten();
        let early = early.map(|early| self.atom("early", start.clone().less(end.clone()).select(early, 0.into())));
        let range = Range { start: start.clone() - early.clone().unwrap_or(0.into()), ..range };
        let range = range.by(count).at_least_once(lanes.always_runs);
        let range = Range { unroll: self.unroll(range.trips(), body), ..range };
        self.each(&self.name_of(parallel.index, "i"), range, |this, first| {
            let first = if early.is_some() { first.max(start) } else { first };
            let first = if this.may_overlap(parallel) { first.min(end.clone() - count) } else { first };
            let first = this.atom("first", first);
            let rows = if lanes.masked { (end - first.clone()).min(count.into()) } else { count.into() };
            let rows = this.atom("rows", rows);
            let active =
                Expr::intrinsic(Type::Vector(ScalarType::Bool, count), Intrinsic::FirstLanes, vec![rows.clone()]);
            let mask = lanes.masked.then(|| this.atom("active", active));
            this.tile = Some(Tile {
                count,
                parallel,
                lanes,
                present: mask.clone(),
                mask,
                columns: FxHashMap::default(),
                collected: FxHashMap::default(),
                prefetched: Vec::new(),
                packed: FxHashMap::default(),
                shorts: FxHashMap::default(),
                key: None,
            });
            this.at_index(parallel, first.clone(), |this| {
                this.early_lanes(parallel, lanes, &first, &rows);
                match lanes.key {
                    Some((key, keys)) => this.key_by_key(parallel, lanes, key, keys),
                    None if lanes.stages.has_late() => this.as_late(|this| this.row_by_row(parallel, lanes, rows)),
                    None => {}
                }
            });
            this.tile = None;
        });
    }

    pub fn spread(&self, value: Value) -> Spread {
        self.tile.as_ref().map_or(Spread::Uniform, |tile| tile.lanes.spreads.get(value))
    }

    /// The type of a value that may differ between the iterations now running.
    pub fn lane_type(&self, element: ScalarType) -> Type {
        Type::with_lanes(element, self.tile.as_ref().map(|tile| tile.count))
    }

    /// The active lanes, unless all are.
    pub fn mask(&self) -> Option<Expr> {
        self.tile.as_ref()?.mask.clone()
    }

    /// Whether all the inactive lanes lie past the end of a padded vector.
    pub fn spills_into_padding(&self, place: &Place, cell: &Cell) -> bool {
        let (Some(tile), Cell::Adjacent(cell), Some(length)) = (&self.tile, cell, place.padded_from) else {
            return false;
        };
        !tile.is_in_branch()
            && tile.count <= PADDED_LANES
            && *cell == self.first_lane(tile.parallel.index)
            && self.values.cells(&[tile.parallel.extent]) == Some(length)
    }

    pub fn among_active(&self, condition: Expr) -> Expr {
        let condition = condition.spread(self.lane_type(ScalarType::Bool));
        self.mask().into_iter().fold(condition, |condition, mask| mask.binary(BinaryOp::And, condition))
    }

    pub fn under<R>(&mut self, mask: Option<Expr>, write: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.tile.as_mut().and_then(|tile| std::mem::replace(&mut tile.mask, mask));
        let result = write(self);
        self.tile.iter_mut().for_each(|tile| tile.mask.clone_from(&outer));
        result
    }

    /// The tile's rows of an array, if they have been turned into columns and these indices read them.
    pub fn columns(&self, array: Value, indices: &[Value]) -> Option<&Place> {
        let tile = self.tile.as_ref().filter(|tile| tile.lanes.spreads.are_in_rows(indices))?;
        tile.columns.get(&(array, indices[0]))
    }

    fn in_lanes(&mut self, nodes: impl Iterator<Item = &'a Node>) {
        for node in nodes {
            self.transpose_for(node);
            self.nodes([node]);
        }
    }

    fn transpose_for(&mut self, node: &Node) {
        let Some(tile) = &self.tile else { return };
        let (lanes, inside) = (tile.lanes, node.definitions(self.values));
        let is_needed = |&&(array, row): &&(Value, Value)| {
            let reads = node.any(&mut |node| matches!(&node.op, Op::Read { array: read, indices } if *read == array && indices[0] == row));
            reads && !inside.contains(&row) && !tile.columns.contains_key(&(array, row))
        };
        for (array, row) in lanes.transposed.iter().filter(is_needed).copied().collect_vec() {
            let (columns, turn, width) = self.new_columns(array, lanes.count);
            let (from, rows) = (self.arrays[&array].var, self.get(self.values[array].shape[0]));
            self.perform(
                Intrinsic::Columns(turn),
                vec![columns.var.into(), from.into(), self.first_lane(row), rows, width],
            );
            self.tile.iter_mut().for_each(|tile| _ = tile.columns.insert((array, row), columns.clone()));
        }
    }

    /// Room for a tile of an array's rows as columns, and the width of a row.
    fn new_columns(&mut self, array: Value, lanes: usize) -> (Place, Turn, Expr) {
        let (info, name) = (&self.values[array], format!("{}_columns", self.name_of(array, "tile")));
        let turn = Turn {
            lanes,
            width: self.values.cells(&info.shape[1..]).unwrap_or(0),
            // Beside a lookahead too, or memory would lie idle while the tile is turned.
            prefetches: self.is_streamed(array),
        };
        (self.new_local(&name, info.element, &info.shape[1..], Some(lanes)), turn, self.cells(&info.shape[1..]))
    }

    /// Runs the early stage, whose results' rows are written as columns and then turned.
    fn early_lanes(&mut self, parallel: &'a Loop, lanes: &'a Lanes, first: &Expr, rows: &Expr) {
        let sinks = parallel.sinks.iter().filter(|sink| lanes.collected.contains(&sink.id));
        let collected = sinks.map(|sink| (sink.id, self.new_columns(sink.results[0], lanes.count))).collect_vec();
        let places = collected.iter().map(|(sink, (columns, ..))| (*sink, columns.clone()));
        self.tile.iter_mut().for_each(|tile| tile.collected.extend(places.clone()));
        self.in_lanes(lanes.stages.early(&parallel.body));
        for (sink, (columns, turn, width)) in collected {
            let place = &self.stores[&sink].places[0];
            let matrix = Expr::offset(place.var, place.offset.clone());
            let streams = self.streams(sink).unwrap_or(Expr::truth(false));
            let arguments = vec![matrix, columns.var.into(), first.clone(), rows.clone(), width, streams];
            self.perform(Intrinsic::Rows(turn), arguments);
        }
    }

    fn key_by_key(&mut self, parallel: &'a Loop, lanes: &'a Lanes, key: Value, keys: usize) {
        let late = || lanes.stages.late(&parallel.body);
        late().for_each(|node| self.transpose_for(node));
        let (key, nowhere) = (self.narrowed(key).cast(ScalarType::I32), Expr::integer(-1).cast(ScalarType::I32));
        let keyed = lanes.stages.keyed(&parallel.body);
        self.nodes(keyed.operands);
        let kept = keyed.filter.map(|condition| self.atom("keeps", self.among_active(self.get(condition))));
        let active = kept.clone().or(self.mask());
        let key = self.atom("key", active.clone().unwrap_or(Expr::truth(true)).select(key, nowhere));
        let fill = |this: &mut Self| {
            this.nodes(keyed.once);
            this.each("bucket", Range::new(0, keys), |this, value| {
                let mask = this.atom("belongs", key.clone().equals(value.clone().cast(ScalarType::I32)));
                let key = Key { value, lanes: key, mask, sinks: Feeds::of(late()).sinks() };
                this.tile.iter_mut().for_each(|tile| tile.key = Some(key.clone()));
                this.nodes(keyed.each);
            });
        };
        self.when(kept.map_or(Expr::truth(true), Expr::any), |this| this.under(active, fill));
    }

    fn as_late(&mut self, write: impl FnOnce(&mut Self)) {
        let was_late = self.kernel.as_mut().is_some_and(|kernel| std::mem::replace(&mut kernel.is_late, true));
        write(self);
        self.kernel.iter_mut().for_each(|kernel| kernel.is_late = was_late);
    }

    fn row_by_row(&mut self, parallel: &'a Loop, lanes: &'a Lanes, rows: Expr) {
        let redone = lanes.stages.redone(&parallel.body, self.values, &lanes.spreads);
        let mut handed = lanes.stages.handed_over(&parallel.body, self.values);
        redone.iter().for_each(|node| node.uses(&mut |value| handed.push(value)));
        handed.retain(|&value| redone.iter().all(|node| node.results != [value]));
        let (varying, regular): (Vec<_>, Vec<_>) =
            handed.into_iter().partition(|&value| self.spread(value) == Spread::Varying);
        let ramps = regular
            .into_iter()
            .chain([parallel.index])
            .filter(|&value| self.spread(value) == Spread::Ramp)
            .unique()
            .collect_vec();
        let places = varying.iter().map(|&value| {
            if self.values.is_array(value) {
                return self.arrays[&value].clone();
            }
            let name = format!("{}_lanes", self.name_of(value, "value"));
            let place = self.new_local(&name, self.values[value].element, &[], Some(lanes.count));
            self.write(&place, 0.into(), self.get(value));
            place
        });
        let places = places.collect_vec();
        let branch = lanes.stages.sole_branch(&parallel.body).filter(|_| lanes.is_filtered);
        let (kept, count) = match branch {
            Some((condition, _)) => self.kept_rows(condition),
            None => (None, rows.clone()),
        };
        // Only what is indexed by the loop's own index is sure to be defined by now.
        for node in lanes.stages.late(&parallel.body) {
            node.walk(&mut |node| match &node.op {
                Op::Read { array, indices } if indices[..] == [parallel.index] => self.prefetch_stream(*array, indices),
                _ => {}
            });
        }
        self.tile = None;
        let is_small = lanes.stages.late(&parallel.body).all(|node| node.size() <= SMALL_STAGE);
        let is_inner = parallel.index != self.kernel().outermost.index;
        let visit = |this: &mut Self, kept: Option<&Place>, rows: Expr| {
            // Written out in full, rows that name cells of their own find them at constant offsets.
            let whole = rows.as_integer().map(|rows| rows as usize);
            let whole = whole.filter(|&rows| rows <= 32 && is_inner);
            let firsts = ramps.iter().map(|&ramp| (ramp, this.get(ramp))).collect_vec();
            this.each(
                "row",
                Range { unroll: is_small.then_some(whole.unwrap_or(4)), ..Range::new(0, rows) },
                |this, row| {
                    let row =
                        kept.map_or(row.clone(), |kept| this.atom("kept_row", kept.read(row).cast(ScalarType::I64)));
                    firsts.iter().for_each(|(ramp, first)| this.define(*ramp, first.clone() + row.clone()));
                    varying
                        .iter()
                        .zip(&places)
                        .for_each(|(&value, place)| this.take_over(value, place.lane(row.clone())));
                    this.nodes(redone.iter().copied());
                    let late =
                        lanes.stages.late(&parallel.body).filter(|node| branch.is_none() || node.blocks().is_empty());
                    this.nodes(late.chain(branch.iter().flat_map(|(_, then)| &then.nodes)));
                },
            );
            this.scalars.extend(firsts);
        };
        // A filter within a row mostly guards an index, and keeps every cell.
        if kept.is_some() && is_small && is_inner && self.kernel().mapping.is_native_cpu() {
            let count = self.atom("count", count);
            let then = self.nested(|this| visit(this, None, rows.clone()));
            let otherwise = self.nested(|this| visit(this, kept.as_ref(), count.clone()));
            return self.push(Stmt::If { condition: count.equals(rows), then, otherwise });
        }
        visit(self, kept.as_ref(), count);
    }

    /// The numbers of the active lanes in which a condition holds, and how many there are.
    fn kept_rows(&mut self, condition: Value) -> (Option<Place>, Expr) {
        let (keeps, numbers) =
            (self.atom("keeps", self.among_active(self.get(condition))), self.lane_type(ScalarType::I32));
        let kept = self.new_local("kept", ScalarType::I32, &[], numbers.lanes()).var;
        self.perform(Intrinsic::Pack, vec![kept.into(), Expr::iota(numbers), keeps.clone()]);
        (Some(Place::whole(kept)), Expr::intrinsic(INDEX, Intrinsic::Count, vec![keeps]))
    }
}
