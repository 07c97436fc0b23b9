//! Finds words among distinct keys, through a table that all threads fill. Keys in a narrow range index it directly.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use foldhash::fast::RandomState;
use raddle_value::{Operand, RoutineError, Workers};

use crate::Outcome;
use crate::dense::Output;
use crate::distribute::prefetch;
use crate::tasks::{self, share};

/// How many words ahead a slot is fetched.
const LOOKAHEAD: usize = 32;

/// A hashed slot has its holder, a spare cell, and the two halves of its key.
const SLOT_CELLS: usize = 4;

pub fn find([keys, probes]: [&Operand<&[u8]>; 2], results: [&mut Output; 3], workers: Workers) -> Outcome {
    let [distinct, found, room] = results.map(|result| &mut *result.bytes);
    let (found, room) = (cast_slice_mut(found), cast_slice_mut(room));
    let are_distinct = match keys.element.bytes() {
        4 => find_words::<u32>(cast_slice(keys.bytes), cast_slice(probes.bytes), found, room, workers),
        _ => find_words::<u64>(cast_slice(keys.bytes), cast_slice(probes.bytes), found, room, workers),
    }?;
    distinct.fill(are_distinct.into());
    if are_distinct { Ok(()) } else { tasks::fill(found, workers, |_| -1) }
}

trait Word: Pod + Ord + Sync + Into<u64> {}
impl<W: Pod + Ord + Sync + Into<u64>> Word for W {}

fn find_words<W: Word>(
    keys: &[W],
    probes: &[W],
    found: &mut [i32],
    room: &mut [u32],
    workers: Workers,
) -> Outcome<bool> {
    if room.len() <= keys.len() * SLOT_CELLS + SLOT_CELLS || i32::try_from(keys.len()).is_err() {
        return Err(RoutineError::Misused);
    }
    let (least, greatest) = tasks::bounds(keys.len(), workers, |at| keys[at].into())?;
    let span = greatest.saturating_sub(least);
    if span < room.len() as u64 - 1 {
        let cells = tasks::shared(&mut room[..span as usize + 2], 0, workers)?;
        fill_and_probe(&Direct { cells, least }, keys, probes, found, workers)
    } else {
        let slots = tasks::shared(room, 0, workers)?.as_chunks().0;
        fill_and_probe(&Hashed { slots, keys, hasher: RandomState::default() }, keys, probes, found, workers)
    }
}

fn fill_and_probe<W: Word>(
    table: &impl Table,
    keys: &[W],
    probes: &[W],
    found: &mut [i32],
    workers: Workers,
) -> Outcome<bool> {
    let (are_distinct, length) = (AtomicBool::new(true), share(keys.len(), workers));
    tasks::each(workers, keys.chunks(length).enumerate(), |(part, keys)| {
        let mut holders = fetched(table, keys).zip((part * length) as u32 + 1..);
        if !(are_distinct.load(Relaxed) && holders.all(|(key, holder)| table.insert(key, holder))) {
            are_distinct.store(false, Relaxed);
        }
        Ok(())
    })?;
    let (are_distinct, length) = (are_distinct.into_inner(), share(probes.len(), workers));
    let parts = found.chunks_mut(length).zip(probes.chunks(length)).filter(|_| are_distinct);
    tasks::each(workers, parts, |(found, probes)| {
        found.iter_mut().zip(fetched(table, probes)).for_each(|(at, probe)| *at = table.holder(probe) as i32 - 1);
        Ok(())
    })?;
    Ok(are_distinct)
}

/// The words in order, each after the slot of a later one has been asked for.
fn fetched<W: Word>(table: &impl Table, words: &[W]) -> impl Iterator<Item = u64> {
    words.iter().enumerate().map(|(at, &word)| {
        words.get(at + LOOKAHEAD).inspect(|&&later| prefetch(table.first_cell(later.into()), 0));
        word.into()
    })
}

/// A key's holder is one more than its position, and 0 marks an empty slot.
trait Table: Sync {
    fn first_cell(&self, word: u64) -> &AtomicU32;
    /// Tells whether the key is new.
    fn insert(&self, key: u64, holder: u32) -> bool;
    fn holder(&self, word: u64) -> u32;
}

/// The last cell stays empty, and stands for all words out of range.
struct Direct<'a> {
    cells: &'a [AtomicU32],
    least: u64,
}

impl Table for Direct<'_> {
    fn first_cell(&self, word: u64) -> &AtomicU32 {
        &self.cells[word.wrapping_sub(self.least).min(self.cells.len() as u64 - 1) as usize]
    }

    fn insert(&self, key: u64, holder: u32) -> bool {
        self.first_cell(key).swap(holder, Relaxed) == 0
    }

    fn holder(&self, word: u64) -> u32 {
        self.first_cell(word).load(Relaxed)
    }
}

/// Open addressing, with more slots than keys.
struct Hashed<'a, W> {
    slots: &'a [[AtomicU32; SLOT_CELLS]],
    keys: &'a [W],
    hasher: RandomState,
}

impl<W> Hashed<'_, W> {
    fn home(&self, word: u64) -> usize {
        ((u128::from(self.hasher.hash_one(word)) * self.slots.len() as u128) >> 64) as usize
    }

    fn after(&self, slot: usize) -> usize {
        if slot + 1 < self.slots.len() { slot + 1 } else { 0 }
    }
}

impl<W: Word> Table for Hashed<'_, W> {
    fn first_cell(&self, word: u64) -> &AtomicU32 {
        &self.slots[self.home(word)][0]
    }

    fn insert(&self, key: u64, own: u32) -> bool {
        let mut slot = self.home(key);
        while let Err(holder) = self.slots[slot][0].compare_exchange(0, own, Relaxed, Relaxed) {
            // The holder may not have written its key to the slot yet.
            if self.keys[holder as usize - 1].into() == key {
                return false;
            }
            slot = self.after(slot);
        }
        self.slots[slot][2].store(key as u32, Relaxed);
        self.slots[slot][3].store((key >> 32) as u32, Relaxed);
        true
    }

    fn holder(&self, word: u64) -> u32 {
        let mut slot = self.home(word);
        loop {
            let [holder, _, low, high] = self.slots[slot].each_ref().map(|cell| cell.load(Relaxed));
            let difference = (u64::from(high) << 32 | u64::from(low)) ^ word;
            // One branch, so that hits and misses in any mix are not mispredicted.
            if difference.min(holder.into()) == 0 {
                return holder;
            }
            slot = self.after(slot);
        }
    }
}
