//! Finds words among distinct keys, through a table that all threads fill. Keys in a narrow range index it directly,
//! those in a wider one are marked by bits, and the rest are hashed.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use foldhash::fast::RandomState;
use raddle_value::{Operand, RoutineError, Workers};

use crate::Outcome;
use crate::dense::Output;
use crate::distribute::prefetch;
use crate::tasks::{self, ranges, share};

/// How many words ahead a slot is fetched.
const LOOKAHEAD: usize = 32;

/// A direct table of more cells than this would miss the cache where bits do not.
const CACHED_CELLS: u64 = 1 << 17;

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
    let runs = (span / u64::from(u32::BITS)).saturating_add(2);
    if span < (room.len() as u64 - 1).min(CACHED_CELLS) {
        let cells = tasks::shared(&mut room[..span as usize + 2], 0, workers)?;
        fill_and_probe(&Direct { cells, least }, keys, probes, found, workers)
    } else if runs <= (room.len() - keys.len() - 1) as u64 / 2 {
        let table = Marked::of(keys, least, runs as usize, room, workers)?;
        table.map_or(Ok(false), |table| probe(&table, probes, found, workers).map(|()| true))
    } else {
        let slots = tasks::shared(room, 0, workers)?.as_chunks().0;
        fill_and_probe(&Hashed { slots, keys, hasher: RandomState::default() }, keys, probes, found, workers)
    }
}

fn fill_and_probe<W: Word>(
    table: &impl Slots,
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
    if are_distinct.into_inner() { probe(table, probes, found, workers).map(|()| true) } else { Ok(false) }
}

fn probe<W: Word>(table: &impl Table, probes: &[W], found: &mut [i32], workers: Workers) -> Outcome {
    let length = share(probes.len(), workers);
    tasks::each(workers, found.chunks_mut(length).zip(probes.chunks(length)), |(found, probes)| {
        found.iter_mut().zip(fetched(table, probes)).for_each(|(at, probe)| *at = table.holder(probe) as i32 - 1);
        Ok(())
    })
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
    fn holder(&self, word: u64) -> u32;
}

/// A table that takes its keys one at a time.
trait Slots: Table {
    /// Tells whether the key is new.
    fn insert(&self, key: u64, holder: u32) -> bool;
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

    fn holder(&self, word: u64) -> u32 {
        self.first_cell(word).load(Relaxed)
    }
}

impl Slots for Direct<'_> {
    fn insert(&self, key: u64, holder: u32) -> bool {
        self.first_cell(key).swap(holder, Relaxed) == 0
    }
}

/// For each run of 32 words, a bit for each that is a key, and the count of the keys before the run. The last run stays
/// empty, and stands for all words out of range.
struct Marked<'a> {
    runs: &'a [[AtomicU32; 2]],
    least: u64,
    /// By rank, unless the keys ascend.
    holders: Option<&'a [AtomicU32]>,
}

impl<'a> Marked<'a> {
    /// None, if a key repeats.
    fn of<W: Word>(
        keys: &[W],
        least: u64,
        runs: usize,
        room: &'a mut [u32],
        workers: Workers,
    ) -> Outcome<Option<Self>> {
        let (cells, rest) = room.split_at_mut(2 * runs);
        let mut table = Self { runs: tasks::shared(cells, 0, workers)?.as_chunks().0, least, holders: None };
        let parts = || ranges(keys.len(), share(keys.len(), workers));
        let ascend = tasks::map(workers, parts(), |part| {
            for neighbours in keys[part.clone()].chunk_by(|&a, &b| (a.into() - least) ^ (b.into() - least) < 32) {
                let bits = neighbours.iter().fold(0, |bits, &key| bits | table.bit(key.into()));
                table.first_cell(neighbours[0].into()).fetch_or(bits, Relaxed);
            }
            Ok(keys[part.start.saturating_sub(1)..part.end].is_sorted())
        })?;
        if table.count_before_runs(workers)? < keys.len() {
            return Ok(None);
        }
        if ascend.contains(&false) {
            let holders = tasks::shared(&mut rest[..=keys.len()], 0, workers)?;
            tasks::each(workers, parts(), |part| {
                for (key, at) in fetched(&table, &keys[part.clone()]).zip(part) {
                    holders[table.holder(key) as usize].store(at as u32 + 1, Relaxed);
                }
                Ok(())
            })?;
            table.holders = Some(holders);
        }
        Ok(Some(table))
    }

    /// Gives the count of all the bits.
    fn count_before_runs(&self, workers: Workers) -> Outcome<usize> {
        let (parts, count) = (self.runs.chunks(share(self.runs.len(), workers)), |run: &[AtomicU32; 2]| {
            run[0].load(Relaxed).count_ones()
        });
        let counts = tasks::map(workers, parts.clone(), |runs| Ok(runs.iter().map(count).sum::<u32>()))?;
        let starts = counts.iter().scan(0, |total, own| Some(std::mem::replace(total, *total + own)));
        tasks::each(workers, parts.zip(starts), |(runs, mut before)| {
            for run in runs {
                run[1].store(before, Relaxed);
                before += count(run);
            }
            Ok(())
        })?;
        Ok(counts.iter().sum::<u32>() as usize)
    }

    fn run(&self, word: u64) -> &[AtomicU32; 2] {
        &self.runs[(word.wrapping_sub(self.least) / 32).min(self.runs.len() as u64 - 1) as usize]
    }

    fn bit(&self, word: u64) -> u32 {
        1 << (word.wrapping_sub(self.least) % 32)
    }
}

impl Table for Marked<'_> {
    fn first_cell(&self, word: u64) -> &AtomicU32 {
        &self.run(word)[0]
    }

    fn holder(&self, word: u64) -> u32 {
        let ([bits, before], bit) = (self.run(word).each_ref().map(|cell| cell.load(Relaxed)), self.bit(word));
        let rank = select_unpredictable(bits & bit == 0, 0, before + (bits & (bit - 1)).count_ones() + 1);
        self.holders.map_or(rank, |holders| holders[rank as usize].load(Relaxed))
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

impl<W: Word> Slots for Hashed<'_, W> {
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
}
