//! Asks early for memory that a loop is about to read.

use itertools::Itertools;
use raddle_value::ScalarType;

use crate::ir::{Def, Loop, Value};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::place::{Cell, Place};
use crate::mapping::Spread;

const CACHE_LINE: usize = 64;
const PREFETCH_BYTES: usize = 3072;

/// How many iterations early a gathered row is asked for, and a single cell.
const ROW_DISTANCE: usize = 24;
const CELL_DISTANCE: usize = 64;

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
        let later = self.atom("later", self.arrays[&keys].read(later).cast(ScalarType::I64));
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
            let cell = self.arrays[&keys].read(later.clone() + lane).cast(ScalarType::I64);
            self.perform(Intrinsic::Prefetch, vec![Expr::offset(place.var, place.position(cell))]);
        }
        true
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
