//! Which matrices a GPU warp loads for all its threads at once.
//!
//! Threads that each load their own wide row touch a different line of memory apiece, and the cache serves one line at a time.

use itertools::Itertools;

use super::{Blocks, THREADS};
use crate::ir::{Def, Loop, Node, Op, Value, Values};

/// A row that takes fewer loads than this costs less than the detour through shared memory.
const LEAST_LOADS: usize = 6;

pub struct StagedRows {
    pub array: Value,
    /// Of a row whose length is padded, the bound.
    pub width: usize,
    /// From one row to the next in shared memory.
    pub pitch: usize,
}

/// Of the matrices whose whole row the `early` nodes read, those that fit in `room` bytes.
pub(super) fn staged_rows<'a>(
    early: impl Iterator<Item = &'a Node>,
    node: &Node,
    parallel: &Loop,
    values: &Values,
    mut room: usize,
) -> Vec<StagedRows> {
    let (inside, mut arrays) = (node.definitions(values), Vec::new());
    for inner in early.filter(|node| node.as_loop().is_some()) {
        inner.walk(&mut |node| {
            if let Op::Read { array, indices } = &node.op
                && let (&[row, column], &[height, width]) = (&indices[..], &values[*array].shape[..])
                && row == parallel.index
                && (values[width].is_padded || values[column].def == (Def::Index { extent: width }))
                && !inside.contains(array)
                && values.proves_at_most(row, 1, height)
            {
                arrays.push(*array);
            }
        });
    }
    let staged = arrays.into_iter().unique().filter_map(|array| {
        let (row, bytes) = (&values[array].shape[1..], values[array].element.bytes());
        let (width, is_padded) = (values.padded_cells(row)?, values[row[0]].is_padded);
        let alignment = if is_padded { bytes } else { 1 << (width * bytes).trailing_zeros().min(4) };
        // Rows that are no whole number of vectors spread over the banks as they are.
        let pitch = if alignment == 16 { Blocks::padded(width, bytes) } else { width | usize::from(is_padded) };
        let left = room.checked_sub(pitch * bytes * THREADS).filter(|_| width * bytes / alignment >= LEAST_LOADS)?;
        room = left;
        Some(StagedRows { array, width, pitch })
    });
    staged.collect()
}
