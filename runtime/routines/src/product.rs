//! The product of two large matrices, on faer. Each task takes a tile whose size depends on the matrices alone.

use bytemuck::Pod;
use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};
use raddle_value::{RoutineError, ScalarType, Workers};

use crate::Outcome;
use crate::dense::{Argument, Output, column_strips, matrix, matrix_mut};
use crate::tasks::{self, ranges, zeros};

const TILE: usize = 384;
const KERNEL_SIDE: usize = 64;

/// So large a product still has tiles for many threads when they are twice as wide, and its operands are packed less often.
const MANY_CELLS: usize = 4 << 20;

/// The rows that are transposed together.
const MIRRORED: usize = 16;

/// Sums must not drift. So terms are added in runs, the runs in a span, and the spans in pairs.
const RUN: usize = 512;
const SPAN: usize = 64 * RUN;

pub fn product(operands: [&Argument; 2], turned: &Argument, result: &mut Output, workers: Workers) -> Outcome {
    let &[a_is_turned, b_is_turned] = turned.bytes else { return Err(RoutineError::Misused) };
    let operands = [(operands[0], a_is_turned != 0), (operands[1], b_is_turned != 0)];
    match result.element {
        ScalarType::F32 => in_tiles::<f32>(operands, matrix_mut(result)?, workers),
        _ => in_tiles::<f64>(operands, matrix_mut(result)?, workers),
    }
}

fn in_tiles<T: RealField + Pod>(operands: [(&Argument, bool); 2], mut result: MatMut<T>, workers: Workers) -> Outcome {
    let [a, b] =
        operands.map(|(given, is_turned)| matrix::<T>(given).map(|m| if is_turned { m.transpose() } else { m }));
    let (a, b, [(first, a_is_turned), (second, b_is_turned)]) = (a?, b?, operands);
    // Half of a matrix's product with its own transpose gives the rest.
    let is_symmetric =
        a_is_turned != b_is_turned && std::ptr::eq(first.bytes, second.bytes) && first.shape == second.shape;
    // faer's kernels run down columns, so it is given the product of the transposes.
    let (left, right) = (b.transpose(), a.transpose());
    let side = if !is_symmetric && a.nrows() * b.ncols() >= MANY_CELLS { 2 * TILE } else { TILE };
    let (height, width) = (even_side(left.nrows(), side), even_side(right.ncols(), side));
    let tiles = column_strips(result.rb_mut().transpose_mut(), width).zip(ranges(right.ncols(), width));
    let tiles = tiles.flat_map(|(strip, columns)| {
        let tiles = column_strips(strip.transpose_mut(), height).zip(ranges(left.nrows(), height));
        let first = columns.start;
        let wanted = tiles.filter(move |(_, rows)| !is_symmetric || rows.start <= first);
        wanted.map(move |(tile, rows)| (tile.transpose_mut(), left.get(rows, ..), right.get(.., columns.clone())))
    });
    tasks::each(workers, tiles, |(tile, left, right)| multiply(tile, left, right))?;
    for start in (width..result.nrows()).step_by(width).filter(|_| is_symmetric) {
        let (_, above, below, _) = result.rb_mut().split_at_mut(start, start);
        let (above, below) = (above.subrows_mut(start - width, width), below.subcols_mut(start - width, width));
        let blocks = column_strips(above, MIRRORED).zip(column_strips(below.transpose_mut(), MIRRORED));
        tasks::each(workers, blocks, |(mut to, from)| {
            to.copy_from(from);
            Ok(())
        })?;
    }
    Ok(())
}

/// A multiple of the kernels' block that cuts `length` into nearly equal pieces of at most `side`.
fn even_side(length: usize, side: usize) -> usize {
    length.div_ceil(length.div_ceil(side).max(1)).next_multiple_of(KERNEL_SIDE).max(KERNEL_SIDE)
}

fn multiply<T: RealField + Pod>(mut tile: MatMut<T>, left: MatRef<T>, right: MatRef<T>) -> Outcome {
    let (inner, (height, width)) = (left.ncols(), tile.shape());
    if inner > SPAN {
        let (left, right, mut cells) =
            (left.split_at_col(inner / 2), right.split_at_row(inner / 2), zeros(height * width)?);
        let mut rest = MatMut::from_column_major_slice_mut(&mut cells, height, width);
        multiply(tile.rb_mut(), left.0, right.0)?;
        multiply(rest.rb_mut(), left.1, right.1)?;
        tile += rest;
        return Ok(());
    }
    tile.fill(T::zero());
    for run in ranges(inner, RUN) {
        matmul(tile.rb_mut(), Accum::Add, left.get(.., run.clone()), right.get(run, ..), T::one(), Par::Seq);
    }
    Ok(())
}
