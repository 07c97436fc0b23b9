//! Asks early for memory that a loop is about to read.

use itertools::Itertools;
use raddle_value::ScalarType;

use crate::ir::{BinaryOp, Def, Loop, Value};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::place::{Cell, Place};
use crate::mapping::{Gathers, Spread};

const CACHE_LINE: usize = 64;
const PREFETCH_BYTES: usize = 3072;

/// How many iterations early a gathered row is asked for, and a single cell.
const ROW_DISTANCE: usize = 24;
const CELL_DISTANCE: usize = 64;
const LANES_DISTANCE: usize = 256;

/// Keys that lie this near one another probably move along in order, which the processor sees for itself.
const NEAR_BYTES: usize = 256 << 10;

impl Lowering<'_> {
    /// At the start of an iteration: aims the kernel's cursors at the next rows, or moves them on.
    pub fn look_ahead(&mut self, parallel: &Loop, index: &Expr) {
        let Some(plan) = &self.kernel().mapping.lookahead else { return };
        if parallel.index == self.kernel().outermost.index {
            let starts = plan.streams.iter().map(|stream| index.clone() * stream.pace + stream.distance);
            let cursors = starts.map(|start| self.declare("ahead", start)).collect_vec();
            self.kernel.iter_mut().for_each(|kernel| kernel.cursors.clone_from(&cursors));
        } else if parallel.index == plan.carrier {
            for (stream, cursor) in plan.streams.iter().zip(self.kernel().cursors.clone()) {
                for line in (0..stream.step).step_by(stream.line) {
                    self.prefetch(stream.matrix, Expr::from(cursor) + line);
                }
                self.assign(cursor, Expr::from(cursor) + stream.step);
            }
        }
    }

    /// Asks for what a later tile will read from a large array. The processor would, but not across the end of a page.
    pub fn prefetch_stream(&mut self, array: Value, indices: &[Value]) {
        let Some(tile) = self.tile.as_ref().filter(|tile| tile.lanes.spreads.are_adjacent(indices)) else { return };
        // A window that an inner loop slides along the row would ask for the same line again and again.
        let column = indices[indices.len() - 1];
        if column != tile.parallel.index && tile.parallel.body.nodes.iter().all(|node| node.results != [column]) {
            return;
        }
        let (info, row) = (&self.values[array], (array, indices[..indices.len() - 1].to_vec()));
        let is_gathered = row.1.iter().any(|&index| self.values[self.values.unwidened(index)].def == Def::Other);
        if self.is_streamed(array)
            && !self.kernel().mapping.lookahead.as_ref().is_some_and(|plan| plan.covers(array))
            && !is_gathered
            && !tile.prefetched.contains(&row)
            && let Cell::Adjacent(cell) = self.cell(&info.shape, indices)
        {
            let bytes = info.element.bytes();
            for line in (0..tile.count * bytes).step_by(CACHE_LINE) {
                self.prefetch(array, cell.clone() + (PREFETCH_BYTES + line) / bytes);
            }
            self.tile.iter_mut().for_each(|tile| tile.prefetched.push(row.clone()));
        }
    }

    /// Asks for the same cells of the row that a later iteration will name, where rows are named by a vector.
    pub fn prefetch_gathered(&mut self, array: Value, place: &Place, indices: &[Value]) {
        let (Some(kernel), Some((&row, rest))) = (&self.kernel, indices.split_first()) else { return };
        let Some((keys, position)) = kernel.mapping.gathers.source(array, row, self.values) else { return };
        let shape = &self.values[array].shape;
        let lanes = match (&self.tile, self.cell(&shape[1..], rest)) {
            (Some(tile), Cell::Adjacent(column)) if self.spread(row) == Spread::Uniform => Some((column, tile.count)),
            (None, Cell::Same(column)) if rest.is_empty() => Some((column, 1)),
            _ => None,
        };
        let Some((column, lanes)) = lanes.filter(|_| place.lanes.is_none()) else { return };
        // An earlier stage may have read the key in lanes, and not handed its position over.
        let Some(position) = self.scalars.get(&position).filter(|position| position.ty.lanes().is_none()) else {
            return;
        };
        let distance = if lanes == 1 { CELL_DISTANCE } else { ROW_DISTANCE };
        let later = (position.clone() + distance).min(self.get(self.values[keys].shape[0]) - 1);
        let later = self.atom("later", self.key(keys, later));
        for line in (0..lanes).step_by(CACHE_LINE / place.element().bytes()) {
            let cell = place.position(later.clone() * self.cells(&shape[1..]) + column.clone() + line);
            self.perform(Intrinsic::Prefetch, vec![Expr::offset(place.var, cell)]);
        }
    }

    /// Asks for the cells that a later tile will name, if a vector holds their positions.
    pub fn try_prefetch_lanes(&mut self, array: Value, place: &Place, indices: &[Value]) -> bool {
        let (Some(tile), &[cell], None) = (&self.tile, indices, self.mask()) else { return false };
        let source = self.kernel().mapping.gathers.source(array, cell, self.values);
        let Some((keys, position)) = source.filter(|source| source.1 == tile.parallel.index) else { return false };
        let (lanes, length) = (tile.count, self.get(self.values[keys].shape[0]));
        let later = self.atom("later", (self.first_lane(position) + CELL_DISTANCE).min(length - lanes));
        for lane in 0..lanes {
            let cell = self.key(keys, later.clone() + lane);
            self.perform(Intrinsic::Prefetch, vec![Expr::offset(place.var, place.position(cell))]);
        }
        true
    }

    /// Asks for what a later tile will gather from an array beyond the caches.
    pub fn prefetch_far_lanes(&mut self, array: Value, indices: &[Value]) {
        let (Some(tile), Some((&row, rest))) = (&self.tile, indices.split_first()) else { return };
        let (gathers, info) = (&self.kernel().mapping.gathers, &self.values[array]);
        let Some((keys, position)) = gathers.source(array, row, self.values) else { return };
        if !Gathers::may_reach(Gathers::FAR_BYTES, array, self.values)
            || !self.kernel().is_outer(array)
            || self.spread(position) != Spread::Ramp
            || !tile.lanes.spreads.are_uniform(rest)
            || tile.is_in_branch()
            || tile.prefetched.contains(&(array, vec![row]))
        {
            return;
        }
        let Cell::Each { base, stride, .. } = self.cell(&info.shape, indices) else { return };
        let (cells_in, lanes) = (|bytes: usize| Expr::from(bytes / info.element.bytes()), tile.count);
        let reaches = |from, end| (self.first_lane(from) + (LANES_DISTANCE + lanes - 1)).less(self.get(end));
        let walks_row = tile.parallel.body.any(&mut |node| node.as_loop().is_some_and(|it| rest.contains(&it.index)));
        let conditions = [
            Some(cells_in(Gathers::FAR_BYTES).less(self.cells(&info.shape))),
            Some(reaches(position, self.values[keys].shape[0])),
            gathers.jumps(position).then(|| reaches(tile.parallel.index, tile.parallel.extent)),
            walks_row.then(|| (base.clone() % cells_in(CACHE_LINE)).equals(0.into())),
        ];
        let condition = conditions.into_iter().flatten().fold(Expr::truth(true), |a, b| a.binary(BinaryOp::And, b));
        self.tile.iter_mut().for_each(|tile| tile.prefetched.push((array, vec![row])));
        self.when(condition, |this| {
            let later = this.atom("later", this.first_lane(position) + LANES_DISTANCE);
            let [first, middle, last] = [0, lanes / 2, lanes - 1].map(|lane| this.key(keys, later.clone() + lane));
            let span = first.clone().max(middle.clone()).max(last.clone()) - first.min(middle).min(last);
            this.when(cells_in(NEAR_BYTES).less(span * stride.clone()), |this| {
                this.each_of("lane", lanes, |this, lane| {
                    let (place, cell) = (&this.arrays[&array], base + this.key(keys, later + lane) * stride);
                    this.perform(Intrinsic::PrefetchLane, vec![Expr::offset(place.var, place.position(cell))]);
                });
            });
        });
    }

    fn key(&self, keys: Value, position: Expr) -> Expr {
        self.arrays[&keys].read(position).cast(ScalarType::I64)
    }

    /// Whether an array is large, and comes from memory at the moment that it is read.
    pub fn is_streamed(&self, array: Value) -> bool {
        let kernel = self.kernel();
        self.values.cells(&self.values[array].shape).is_none() && kernel.is_outer(array) && !kernel.is_cached
    }

    fn prefetch(&mut self, array: Value, cell: Expr) {
        self.perform(Intrinsic::Prefetch, vec![Expr::offset(self.arrays[&array].var, cell)]);
    }
}
