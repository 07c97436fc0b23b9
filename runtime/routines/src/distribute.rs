//! Sorts any number of words in parallel: one pass deals them into buckets that fit in a cache, and a thread sorts each.
//!
//! A sample places the buckets' borders, so skewed keys such as floats fill them evenly.

use raddle_value::Workers;

use crate::Outcome;
use crate::digits::{self, Word, bit_length};
use crate::tasks::{self, copy_of, ranges, share, zeros};

/// The bytes that a bucket should hold, and the most words that one thread sorts as a whole.
const BUCKET_BYTES: usize = 32 << 10;
const LARGEST_BUCKET: usize = 1 << 18;

/// More than this would not leave a cache line for each.
const MOST_BUCKETS: usize = 1024;

const SAMPLES_PER_BUCKET: usize = 16;
const MOST_CELL_BITS: u32 = 16;

/// Keys that mislead the sample this many times over are sorted by comparison.
const MOST_LEVELS: usize = 8;

/// Takes each sorted part while it is in the cache. Words that are equal above their payload come in one part.
pub type Finish<'a, W> = &'a (dyn Fn(&mut [W], Workers) -> Outcome + Sync);

#[derive(Clone, Copy)]
pub struct Sorter<'a, W> {
    pub payload: u32,
    pub finish: Finish<'a, W>,
}

impl<W: Word> Sorter<'_, W> {
    /// Fills `out` with `word(0)`, `word(1)` and so on, in ascending order.
    pub fn sort(self, word: impl Fn(usize) -> W + Copy + Sync, out: &mut [W], workers: Workers) -> Outcome {
        if size_of_val(out) > 4 * BUCKET_BYTES {
            return self.distribute(word, out, workers, 1);
        }
        out.iter_mut().enumerate().for_each(|(at, cell)| *cell = word(at));
        self.sort_bucket(out)
    }

    fn sort_bucket(self, words: &mut [W]) -> Outcome {
        digits::sort(words, self.payload)?;
        (self.finish)(words, Workers::ALONE)
    }

    fn distribute(
        self,
        word: impl Fn(usize) -> W + Copy + Sync,
        mut out: &mut [W],
        workers: Workers,
        level: usize,
    ) -> Outcome {
        let sizes = deal(word, &Borders::new(word, out.len(), self.payload)?, out, workers)?;
        let buckets = sizes.into_iter().filter_map(|size| out.split_off_mut(..size));
        let (small, large): (Vec<_>, Vec<_>) = buckets.partition(|bucket| bucket.len() <= LARGEST_BUCKET);
        tasks::each(workers, small, |bucket| self.sort_bucket(bucket))?;
        large.into_iter().try_for_each(|bucket| self.sort_large_bucket(bucket, workers, level))
    }

    fn sort_large_bucket(self, words: &mut [W], workers: Workers, level: usize) -> Outcome {
        let first = words[0] >> self.payload;
        let is_even = |part: &[W]| Ok(part.iter().all(|&word| word >> self.payload == first));
        if tasks::map(workers, words.chunks(share(words.len(), workers)), is_even)?.contains(&false) {
            if level < MOST_LEVELS {
                let copy = &copy_of(words, workers)?[..];
                return self.distribute(|at| copy[at], words, workers, level + 1);
            }
            words.sort_unstable();
        }
        (self.finish)(words, workers)
    }
}

/// One item from each of `size` equal runs of `0..count`, at scrambled offsets that keep out of step with any pattern.
pub fn sample<T>(item: impl Fn(usize) -> T, count: usize, size: usize) -> Vec<T> {
    let stride = count / size;
    (0..size)
        .map(|at| item(at * stride + ((at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % stride))
        .collect()
}

/// The sample's range is cut into equal cells, with one more on each side, and a bucket is a run of cells.
struct Borders {
    shift: u32,
    first_cell: u64,
    bucket_of_cell: Vec<u16>,
}

impl Borders {
    fn new<W: Word>(word: impl Fn(usize) -> W, count: usize, payload: u32) -> Outcome<Self> {
        let samples = (count * size_of::<W>() / BUCKET_BYTES).min(MOST_BUCKETS) * SAMPLES_PER_BUCKET;
        let sample: Vec<u64> = sample(|at| word(at).into(), count, samples);
        let (least, greatest) = sample.iter().fold((u64::MAX, 0), |(low, high), &word| (low.min(word), high.max(word)));
        let shift = payload.max(bit_length(greatest - least).saturating_sub(MOST_CELL_BITS.min(count.ilog2() - 3)));
        let cells = ((greatest >> shift) - (least >> shift)) as usize + 3;
        let mut borders = Self { shift, first_cell: (least >> shift).saturating_sub(1), bucket_of_cell: zeros(cells)? };

        for word in sample {
            let cell = borders.cell(word);
            borders.bucket_of_cell[cell] += 1;
        }
        // A full cell gets a bucket to itself, so that a key that repeats is soon alone.
        let (mut bucket, mut held) = (0, 0);
        for cell in &mut borders.bucket_of_cell {
            let own = usize::from(*cell);
            if held >= SAMPLES_PER_BUCKET || own >= SAMPLES_PER_BUCKET {
                (bucket, held) = (bucket + 1, 0);
            }
            (*cell, held) = (bucket, held + own);
        }
        Ok(borders)
    }

    fn cell(&self, word: u64) -> usize {
        (word >> self.shift).saturating_sub(self.first_cell).min(self.bucket_of_cell.len() as u64 - 1) as usize
    }

    fn bucket(&self, word: impl Word) -> usize {
        self.bucket_of_cell[self.cell(word.into())].into()
    }
}

/// Writes the words to `out` bucket by bucket, each in its former order, and gives the buckets' sizes.
fn deal<W: Word>(
    word: impl Fn(usize) -> W + Copy + Sync,
    borders: &Borders,
    out: &mut [W],
    workers: Workers,
) -> Outcome<Vec<usize>> {
    let buckets = borders.bucket_of_cell.last().map_or(0, |&last| usize::from(last) + 1);
    let parts = || ranges(out.len(), share(out.len(), workers));
    let counts = tasks::map(workers, parts(), move |part| {
        let mut counts = vec![0; buckets];
        part.for_each(|at| counts[borders.bucket(word(at))] += 1);
        Ok(counts)
    })?;

    let mut parts: Vec<_> = parts().map(|part| (part, Vec::with_capacity(buckets))).collect();
    let mut rest = out;
    for bucket in 0..buckets {
        for ((_, rooms), counts) in parts.iter_mut().zip(&counts) {
            rooms.push(rest.split_off_mut(..counts[bucket]).unwrap_or_default().iter_mut());
        }
    }
    tasks::each(workers, parts, move |(part, mut rooms)| {
        let rooms = &mut rooms[..];
        for word in part.map(word) {
            if let Some(cell) = rooms[borders.bucket(word)].next() {
                *cell = word;
                prefetch(cell, 1);
            }
        }
        Ok(())
    })?;
    Ok((0..buckets).map(|bucket| counts.iter().map(|counts| counts[bucket]).sum()).collect())
}

/// Asks for the cache line `lines` after that of `cell`, since a processor follows only a few dozen streams by itself.
pub fn prefetch<W>(cell: &W, lines: usize) {
    let next = std::ptr::from_ref(cell).cast::<i8>().wrapping_add(64 * lines);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accepts any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(next);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = next;
}
