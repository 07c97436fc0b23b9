//! Sharing out work, and finding memory for it.

use std::ops::Range;
use std::sync::Mutex;

use bytemuck::Zeroable;
use once_cell::sync::OnceCell;
use raddle_value::{RoutineError, Workers};

use crate::Outcome;

/// Runs `work` on each part in parallel, and gives the results in order.
pub fn map<Part: Send, T: Send + Sync>(
    workers: Workers,
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> Outcome<T> + Sync,
) -> Outcome<Vec<T>> {
    let slots: Vec<_> = parts.into_iter().map(|part| (Mutex::new(Some(part)), OnceCell::new())).collect();
    (workers.run)(slots.len(), &|at| {
        let (part, outcome) = &slots[at];
        if let Some(part) = part.lock().ok().and_then(|mut part| part.take()) {
            outcome.get_or_init(|| work(part));
        }
    });
    slots.into_iter().map(|slot| slot.1.into_inner().unwrap_or(Err(RoutineError::Misused))).collect()
}

pub fn each<Part: Send>(
    workers: Workers,
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> Outcome + Sync,
) -> Outcome {
    if workers.threads == 1 { parts.into_iter().try_for_each(work) } else { map(workers, parts, work).map(drop) }
}

/// The length of each of the parts that keep all threads busy on `count` cheap steps.
pub fn share(count: usize, workers: Workers) -> usize {
    count.div_ceil(4 * workers.threads).max(1 << 14)
}

pub fn ranges(count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(length).map(move |start| start..count.min(start + length))
}

/// Sets each element to `element(its position)`.
pub fn fill<T: Send>(out: &mut [T], workers: Workers, element: impl Fn(usize) -> T + Sync) -> Outcome {
    let length = share(out.len(), workers);
    each(workers, out.chunks_mut(length).enumerate(), |(part, out)| {
        out.iter_mut().zip(part * length..).for_each(|(cell, at)| *cell = element(at));
        Ok(())
    })
}

pub fn copy_of<T: Copy + Send + Sync + Zeroable>(items: &[T], workers: Workers) -> Outcome<Vec<T>> {
    let mut copy = zeros(items.len())?;
    fill(&mut copy, workers, |at| items[at]).map(|()| copy)
}

pub fn zeros<T: Zeroable>(count: usize) -> Outcome<Vec<T>> {
    bytemuck::try_zeroed_vec(count)
        .map_err(|()| RoutineError::OutOfMemory { bytes: count.saturating_mul(size_of::<T>()) })
}
