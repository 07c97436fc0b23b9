//! The product of two large matrices, on faer. Each task takes a tile of a fixed size.

use bytemuck::Pod;
use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};
use raddle_value::{ScalarType, Workers};

use crate::Outcome;
use crate::dense::{Argument, Output, column_strips, matrix, matrix_mut};
use crate::tasks::{self, ranges, zeros};

const TILE: usize = 384;

/// Sums must not drift. So terms are added in runs, the runs in a span, and the spans in pairs.
const RUN: usize = 512;
const SPAN: usize = 64 * RUN;

pub fn product(a: &Argument, b: &Argument, result: &mut Output, workers: Workers) -> Outcome {
    match result.element {
        ScalarType::F32 => in_tiles::<f32>(matrix(a)?, matrix(b)?, matrix_mut(result)?, workers),
        _ => in_tiles::<f64>(matrix(a)?, matrix(b)?, matrix_mut(result)?, workers),
    }
}

fn in_tiles<T: RealField + Pod>(a: MatRef<T>, b: MatRef<T>, result: MatMut<T>, workers: Workers) -> Outcome {
    // faer's kernels run down columns, so it is given the product of the transposes.
    let (left, right, result) = (b.transpose(), a.transpose(), result.transpose_mut());
    let tiles = column_strips(result, TILE).zip(ranges(right.ncols(), TILE)).flat_map(|(strip, columns)| {
        let tiles = column_strips(strip.transpose_mut(), TILE).zip(ranges(left.nrows(), TILE));
        tiles.map(move |(tile, rows)| (tile.transpose_mut(), left.get(rows, ..), right.get(.., columns.clone())))
    });
    tasks::each(workers, tiles, |(tile, left, right)| multiply(tile, left, right))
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
