//! Writes values to given positions. Each thread owns a range of the result and sees every write, so the last one wins.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use raddle_value::{Operand, Workers};

use crate::Outcome;
use crate::distribute::prefetch;
use crate::tasks::{self, share};

/// With more owners than this, reading the positions again takes most of the time.
const MOST_OWNERS: usize = 16;

/// The writes that an owner sifts at a time, and how many writes ahead it fetches a cell.
const BATCH: usize = 2048;
const LOOKAHEAD: usize = 32;

pub fn scatter(arguments: [&Operand<&[u8]>; 3], result: &mut Operand<&mut [u8]>, workers: Workers) -> Outcome {
    let [base, positions, values] = arguments.map(|argument| argument.bytes);
    let positions = cast_slice(positions);
    match result.element.bytes() {
        1 => scatter_as::<u8>(base, positions, values, result.bytes, workers),
        4 => scatter_as::<u32>(cast_slice(base), positions, cast_slice(values), cast_slice_mut(result.bytes), workers),
        _ => scatter_as::<u64>(cast_slice(base), positions, cast_slice(values), cast_slice_mut(result.bytes), workers),
    }
}

fn scatter_as<T: Pod + Send + Sync>(
    base: &[T],
    positions: &[u64],
    values: &[T],
    out: &mut [T],
    workers: Workers,
) -> Outcome {
    let length = out.len().div_ceil(workers.threads.min(MOST_OWNERS)).max(share(out.len(), workers));
    tasks::each(workers, out.chunks_mut(length).zip(base.chunks(length)).enumerate(), |(owner, (cells, base))| {
        cells.copy_from_slice(base);
        let mut own = vec![(0, T::zeroed()); BATCH.min(positions.len())];
        for (positions, values) in positions.chunks(BATCH).zip(values.chunks(BATCH)) {
            let mut count = 0;
            for (&position, &value) in positions.iter().zip(values) {
                let at = (position as usize).wrapping_sub(owner * length);
                own[count] = (at, value);
                count += usize::from(at < cells.len());
            }
            for (done, &(at, value)) in own[..count].iter().enumerate() {
                prefetch(&cells[own[(done + LOOKAHEAD).min(count - 1)].0], 0);
                cells[at] = value;
            }
        }
        Ok(())
    })
}
