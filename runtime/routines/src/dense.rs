//! Dense linear algebra, on faer.
//!
//! faer's rounding depends on how many threads it is told of. So the factorisations call it with one, in parallel over
//! strips of a fixed size, and `eigh` and `svd` name a number that the matrix's size decides.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::matmul::matmul;
use faer::linalg::{evd, svd, triangular_solve};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};
use raddle_value::{Operand, RoutineError, Workers};

use crate::Outcome;
use crate::tasks::{self, ranges, zeros};

/// The columns that one step of a factorisation finishes, and the columns or rows that one task then updates.
const PANEL: usize = 128;
const STRIP: usize = 192;

/// A matrix with k times this many cells is worth √k threads.
const CELLS_PER_SHARE: usize = 160 * 160;

const STACK_BYTES: usize = 8 << 20;

pub type Argument<'a> = Operand<&'a [u8]>;
pub type Output<'a> = Operand<&'a mut [u8]>;

pub fn eliminate(a: &Argument, factors: &mut Output, exchanges: &mut Output, workers: Workers) -> Outcome {
    let (mut rest, exchanges) = (filled_from(a, factors, workers)?, cast_slice_mut::<u8, i64>(exchanges.bytes));
    let size = rest.nrows();
    let mut columns = zeros(size * PANEL.min(size))?;
    for step in ranges(size, PANEL) {
        // Pivots are sought down columns, so the panel is factored in a copy that has them contiguous.
        let (height, width) = (rest.nrows(), step.len());
        let (left, others) = rest.rb_mut().split_at_col_mut(step.start);
        let (mut own, right) = others.split_at_col_mut(width);
        let mut panel = MatMut::from_column_major_slice_mut(&mut columns[..height * width], height, width);
        panel.copy_from(own.rb());
        let swaps = &mut exchanges[step.clone()];
        factor_panel(panel.rb_mut(), swaps)?;
        own.copy_from(panel.rb());

        let (top, below) = own.rb().split_at_row(width);
        let sides = strips(right).map(|strip| (strip, true)).chain(strips(left).map(|strip| (strip, false)));
        tasks::each(workers, sides, |(mut strip, is_right)| {
            exchange_rows(strip.rb_mut(), swaps);
            if is_right {
                let (mut upper, lower) = strip.split_at_row_mut(width);
                triangular_solve::solve_unit_lower_triangular_in_place(top, upper.rb_mut(), Par::Seq);
                matmul(lower, Accum::Add, below, upper.rb(), -1.0, Par::Seq);
            }
            Ok(())
        })?;
        swaps.iter_mut().for_each(|row| *row += step.start as i64);
        rest = rest.split_at_row_mut(width).1;
    }
    Ok(())
}

/// Sets each of `swaps` to the row that its step exchanges with its own.
fn factor_panel(panel: MatMut<f64>, swaps: &mut [i64]) -> Outcome {
    let (height, width) = panel.shape();
    let (mut sources, mut places) = (vec![0_usize; height], vec![0; height]);
    let need = lu::lu_in_place_scratch::<usize, f64>(height, width, Par::Seq, Default::default());
    with_scratch(need, |stack| {
        _ = lu::lu_in_place(panel, &mut sources, &mut places, Par::Seq, stack, Default::default())
    })?;
    for (step, swap) in swaps.iter_mut().enumerate() {
        // A row moves down each time that it stands in the place of an earlier step's pivot.
        places[step] = sources[step];
        while places[step] < step {
            places[step] = places[places[step]];
        }
        *swap = places[step] as i64;
    }
    Ok(())
}

pub fn substitute(factors: &Argument, exchanges: &Argument, b: &Argument, x: &mut Output, workers: Workers) -> Outcome {
    let factors = matrix::<f64>(factors)?;
    tasks::each(workers, strips(filled_from(b, x, workers)?), |mut strip| {
        exchange_rows(strip.rb_mut(), cast_slice(exchanges.bytes));
        triangular_solve::solve_unit_lower_triangular_in_place(factors, strip.rb_mut(), Par::Seq);
        triangular_solve::solve_upper_triangular_in_place(factors, strip, Par::Seq);
        Ok(())
    })
}

pub fn cholesky(a: &Argument, lower: &mut Output, workers: Workers) -> Outcome {
    let mut whole = filled_from(a, lower, workers)?;
    let size = whole.nrows();
    for step in ranges(size, PANEL) {
        let rest = whole.rb_mut().get_mut(step.start.., step.start..);
        let (mut corner, _, mut below, trailing) = rest.split_at_mut(step.len(), step.len());
        let mut copy = corner.to_owned();
        let need = llt::cholesky_in_place_scratch::<f64>(step.len(), Par::Seq, Default::default());
        let factor = |stack: &mut MemStack| {
            llt::cholesky_in_place(copy.as_mut(), Default::default(), Par::Seq, stack, Default::default())
        };
        if let Err(llt::LltError::NonPositivePivot { index }) = with_scratch(need, factor)? {
            (step.start..size).for_each(|row| whole[(row, row)] = f64::from(row < step.start + index));
            break;
        }
        corner.copy_from(&copy);
        tasks::each(workers, strips(below.rb_mut().transpose_mut()), |strip| {
            triangular_solve::solve_lower_triangular_in_place(copy.as_ref(), strip, Par::Seq);
            Ok(())
        })?;
        // The longest rows go first, and each strip stops at the diagonal.
        let (below, rows) = (below.rb(), strips(trailing.transpose_mut()).enumerate().collect::<Vec<_>>());
        tasks::each(workers, rows.into_iter().rev(), |(at, strip)| {
            let (start, end) = (at * STRIP, at * STRIP + strip.ncols());
            matmul(
                strip.get_mut(..end, ..),
                Accum::Add,
                below.get(..end, ..),
                below.get(start..end, ..).transpose(),
                -1.0,
                Par::Seq,
            );
            Ok(())
        })?;
    }
    (0..size).for_each(|row| whole.rb_mut().get_mut(row, row + 1..).fill(0.0));
    Ok(())
}

pub fn eigh(a: &Argument, values: &mut Output, vectors: &mut Output, workers: Workers) -> Outcome {
    let (a, mut values, columns) =
        (matrix::<f64>(a)?.transpose(), diagonal(values), matrix_mut(vectors)?.transpose_mut());
    let shares = shares_for(a.nrows(), a.ncols());
    let need =
        evd::self_adjoint_evd_scratch::<f64>(a.nrows(), evd::ComputeEigenvectors::Yes, shares, Default::default());
    let solve = |stack: &mut MemStack| {
        evd::self_adjoint_evd(a, values.rb_mut(), Some(columns), shares, stack, Default::default())
    };
    if on_own_threads(shares, workers, || with_scratch(need, solve))??.is_err() {
        values.fill(f64::NAN);
    }
    Ok(())
}

pub fn svd(a: &Argument, u: &mut Output, s: &mut Output, vt: &mut Output, workers: Workers) -> Outcome {
    let (a, mut values, v) = (matrix::<f64>(a)?, diagonal(s), matrix_mut(vt)?.transpose_mut());
    let ((height, width), thin) = (a.shape(), svd::ComputeSvdVectors::Thin);
    let mut columns = zeros(height * width)?;
    let mut left = MatMut::from_column_major_slice_mut(&mut columns, height, width);
    let shares = shares_for(height, width);
    let need = svd::svd_scratch::<f64>(height, width, thin, thin, shares, Default::default());
    let solve = |stack: &mut MemStack| {
        svd::svd(a, values.rb_mut(), Some(left.rb_mut()), Some(v), shares, stack, Default::default())
    };
    if on_own_threads(shares, workers, || with_scratch(need, solve))??.is_err() {
        values.fill(f64::NAN);
    }
    matrix_mut::<f64>(u)?.copy_from(left);
    Ok(())
}

fn shares_for(height: usize, width: usize) -> Par {
    match (height * width / CELLS_PER_SHARE).isqrt() {
        0 | 1 => Par::Seq,
        shares => Par::rayon(shares.next_multiple_of(2)),
    }
}

/// faer cannot borrow the host's threads. These end with the call, so a forked process misses none.
fn on_own_threads<T: Send>(shares: Par, workers: Workers, work: impl FnOnce() -> T + Send) -> Outcome<T> {
    if shares == Par::Seq {
        return Ok(work());
    }
    let threads = workers.threads.min(shares.degree());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
    Ok(pool.map_err(|_| RoutineError::OutOfMemory { bytes: threads * STACK_BYTES })?.install(work))
}

fn with_scratch<T>(need: StackReq, work: impl FnOnce(&mut MemStack) -> T) -> Outcome<T> {
    let mut memory = MemBuffer::try_new(need).map_err(|_| RoutineError::OutOfMemory { bytes: need.size_bytes() })?;
    Ok(work(MemStack::new(&mut memory)))
}

fn exchange_rows(mut rows: MatMut<f64>, swaps: &[i64]) {
    swaps.iter().enumerate().for_each(|(own, &other)| faer::perm::swap_rows_idx(rows.rb_mut(), own, other as usize));
}

fn strips(matrix: MatMut<'_, f64>) -> impl Iterator<Item = MatMut<'_, f64>> {
    column_strips(matrix, STRIP)
}

pub fn column_strips<T>(matrix: MatMut<'_, T>, width: usize) -> impl Iterator<Item = MatMut<'_, T>> {
    let mut rest = Some(matrix);
    std::iter::from_fn(move || {
        let whole = rest.take().filter(|whole| whole.ncols() > 0)?;
        let width = whole.ncols().min(width);
        let (strip, others) = whole.split_at_col_mut(width);
        rest = Some(others);
        Some(strip)
    })
}

fn filled_from<'a>(source: &Argument, target: &'a mut Output, workers: Workers) -> Outcome<MatMut<'a, f64>> {
    let numbers: &[f64] = cast_slice(source.bytes);
    tasks::fill(cast_slice_mut(target.bytes), workers, |at| numbers[at])?;
    matrix_mut(target)
}

pub fn matrix<'a, T: Pod>(operand: &Argument<'a>) -> Outcome<MatRef<'a, T>> {
    let &[height, width] = &operand.shape[..] else { return Err(RoutineError::Misused) };
    Ok(MatRef::from_row_major_slice(cast_slice(operand.bytes), height, width))
}

pub fn matrix_mut<'a, T: Pod>(operand: &'a mut Output) -> Outcome<MatMut<'a, T>> {
    let &[height, width] = &operand.shape[..] else { return Err(RoutineError::Misused) };
    Ok(MatMut::from_row_major_slice_mut(cast_slice_mut(operand.bytes), height, width))
}

fn diagonal<'a>(operand: &'a mut Output) -> DiagMut<'a, f64> {
    DiagMut::from_slice_mut(cast_slice_mut(operand.bytes))
}
