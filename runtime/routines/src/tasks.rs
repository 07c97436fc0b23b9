//! Sharing out work, and finding memory for it.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64};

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

/// The least and the greatest of `word(0)`, `word(1)` and so on.
pub fn bounds(count: usize, workers: Workers, word: impl Fn(usize) -> u64 + Sync) -> Outcome<(u64, u64)> {
    let widen = |(low, high): (u64, u64), (least, greatest)| (low.min(least), high.max(greatest));
    let parts = map(workers, ranges(count, share(count, workers)), |part| {
        Ok(part.map(&word).map(|word| (word, word)).fold((u64::MAX, 0), widen))
    })?;
    Ok(parts.into_iter().fold((u64::MAX, 0), widen))
}

/// A word that several threads can write at once.
///
/// # Safety
/// `Atomic` has its size and alignment.
pub unsafe trait Shared: Copy + Send + Sync {
    type Atomic;
}

// SAFETY: so they have on the 64-bit processors that Raddle runs on.
unsafe impl Shared for u32 {
    type Atomic = AtomicU32;
}
// SAFETY: the same.
unsafe impl Shared for u64 {
    type Atomic = AtomicU64;
}

/// Sets every cell to `start`, and lends them to all threads.
pub fn shared<'a, W: Shared>(cells: &'a mut [W], start: W, workers: Workers) -> Outcome<&'a [W::Atomic]> {
    fill(cells, workers, |_| start)?;
    // SAFETY: the trait's promise, and the borrow is exclusive.
    Ok(unsafe { &*(std::ptr::from_mut(cells) as *const [W::Atomic]) })
}

pub fn copy_of<T: Copy + Send + Sync + Zeroable>(items: &[T], workers: Workers) -> Outcome<Vec<T>> {
    let mut copy = zeros(items.len())?;
    fill(&mut copy, workers, |at| items[at]).map(|()| copy)
}

pub fn zeros<T: Zeroable>(count: usize) -> Outcome<Vec<T>> {
    bytemuck::try_zeroed_vec(count)
        .map_err(|()| RoutineError::OutOfMemory { bytes: count.saturating_mul(size_of::<T>()) })
}
