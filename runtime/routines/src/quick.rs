//! A parallel quicksort for processors with AVX-512, where it beats dealing by digits. It is not stable.
//!
//! Memory is passed over twice. First each block is split, within a cache, by pivots that all blocks share. Then each
//! bucket collects its piece of every block, and is sorted within a cache.

use std::arch::x86_64::*;
use std::ops::Range;

use raddle_value::Workers;

use crate::Outcome;
use crate::digits::Word;
use crate::distribute::{prefetch, sample};
use crate::network::{self, MOST_REGISTERS, counting, lanes, load, store};
use crate::tasks::{self, share, zeros};

/// What a thread works on at once. It takes as much again for spare room.
const BLOCK_BYTES: usize = 256 << 10;

const MOST_BUCKETS: usize = 1024;
const SAMPLES_PER_BUCKET: usize = 32;

/// Pivots that are unlucky this often give way to a sort that has no bad case.
const MOST_LEVELS: u32 = 48;

/// Proof that the processor has the instructions.
#[derive(Clone, Copy)]
pub struct Quick(());

impl Quick {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("popcnt")).then_some(Self(()))
    }

    /// Sorts `keys` into `out` as the words that `encode` makes of them. All three slices have one length.
    pub fn sort<W: Word>(
        self,
        keys: &[W],
        [out, spare]: [&mut [W]; 2],
        (encode, decode): (impl Fn(W) -> W + Copy + Sync, impl Fn(W) -> W + Copy + Sync),
        workers: Workers,
    ) -> Outcome {
        let count = keys.len();
        let encode_into =
            |words: &mut [W], keys: &[W]| words.iter_mut().zip(keys).for_each(|(word, &key)| *word = encode(key));
        let decode_all = |words: &mut [W]| words.iter_mut().for_each(|word| *word = decode(*word));
        if size_of_val(keys) <= BLOCK_BYTES {
            encode_into(out, keys);
            self.sort_bucket(out, spare);
            decode_all(out);
            return Ok(());
        }

        let buckets = (size_of_val(keys) / BLOCK_BYTES).max(4 * workers.threads).min(count >> 12).min(MOST_BUCKETS);
        let pivots =
            self.pivots(sample(|at| encode(keys[at]), count, buckets.next_power_of_two() * SAMPLES_PER_BUCKET));
        let block = (BLOCK_BYTES / size_of::<W>()).min(share(count, workers));
        let part = share(count, workers).next_multiple_of(block);
        let borders =
            tasks::map(workers, keys.chunks(part).zip(spare.chunks_mut(part)).enumerate(), |(at, (keys, split))| {
                let (mut room, mut borders) = (zeros(block)?, Vec::new());
                for (number, (keys, split)) in keys.chunks(block).zip(split.chunks_mut(block)).enumerate() {
                    // Each level moves the words to the other side, and the last must leave them in `split`.
                    let room = &mut room[..keys.len()];
                    let (from, to) =
                        if pivots.len().count_ones().is_multiple_of(2) { (split, room) } else { (room, split) };
                    encode_into(from, keys);
                    let mut own = vec![at * part + number * block];
                    self.split(from, to, &pivots, &mut own);
                    borders.push(own);
                }
                Ok(borders)
            })?;

        let (borders, split, mut rest) = (&borders.into_iter().flatten().collect::<Vec<_>>(), &*spare, out);
        let pieces = |bucket: usize| borders.iter().map(move |own| own[bucket]..own[bucket + 1]);
        let rooms =
            (0..=pivots.len()).filter_map(|bucket| rest.split_off_mut(..pieces(bucket).map(|piece| piece.len()).sum()));
        let mut rooms: Vec<_> = rooms.enumerate().collect();
        let group = rooms.len().div_ceil(16 * workers.threads);
        tasks::each(workers, rooms.chunks_mut(group), |group| {
            let mut room = Vec::new();
            for (bucket, words) in group {
                collect(split, pieces(*bucket), words);
                if words.iter().any(|&word| word != words[0]) {
                    if room.len() < words.len() {
                        room = zeros(words.len() * 3 / 2)?;
                    }
                    self.sort_bucket(words, &mut room);
                }
                decode_all(words);
            }
            Ok(())
        })
    }

    /// One less than a power of two. A key that repeats among them gets a bucket to itself.
    fn pivots<W: Word>(self, mut sample: Vec<W>) -> Vec<W> {
        let mut spare = sample.clone();
        self.sort_bucket(&mut sample, &mut spare);
        let pivots = sample.into_iter().step_by(SAMPLES_PER_BUCKET).skip(1);
        let rising = pivots.scan(W::zeroed(), |least, pivot| {
            let pivot = pivot.max(*least);
            *least = pivot.successor();
            Some(pivot)
        });
        rising.collect()
    }

    /// Adds the end of each bucket to `borders`, whose last is where `from` starts.
    fn split<W: Word>(self, from: &mut [W], to: &mut [W], pivots: &[W], borders: &mut Vec<usize>) {
        let Some(&pivot) = pivots.get(pivots.len() / 2) else {
            return borders.push(borders[borders.len() - 1] + from.len());
        };
        // SAFETY: `self` proves the features.
        let lower = unsafe { partition(from, to, pivot) };
        let (from, to) = (from.split_at_mut(lower), to.split_at_mut(lower));
        self.split(to.0, from.0, &pivots[..pivots.len() / 2], borders);
        self.split(to.1, from.1, &pivots[pivots.len() / 2 + 1..], borders);
    }

    pub fn sort_bucket<W: Word>(self, words: &mut [W], spare: &mut [W]) {
        // SAFETY: `self` proves the features.
        unsafe { quicksort(words, &mut spare[..words.len()], true, 0) }
    }
}

fn collect<W: Word>(words: &[W], pieces: impl Iterator<Item = Range<usize>> + Clone, mut into: &mut [W]) {
    let mut ahead = pieces.clone().skip(2);
    for piece in pieces {
        ahead
            .next()
            .into_iter()
            .flat_map(|later| later.step_by(lanes::<W>()).take(32))
            .for_each(|at| prefetch(&words[at], 0));
        into.split_off_mut(..piece.len()).unwrap_or_default().copy_from_slice(&words[piece]);
    }
}

/// Leaves the sorted words in `words` if they `stay`, else in `other`.
#[target_feature(enable = "avx512f,popcnt")]
fn quicksort<W: Word>(words: &mut [W], other: &mut [W], stay: bool, level: u32) {
    if words.len() <= MOST_REGISTERS * lanes::<W>() {
        return network::sort(words, (!stay).then_some(other));
    }
    if level > MOST_LEVELS {
        words.sort_unstable();
        return other.copy_from_slice(words);
    }
    let stride = words.len() / 9;
    let median = |a: W, b: W, c: W| a.min(b).max(a.max(b).min(c));
    let third = |at: usize| median(words[at * stride], words[(at + 3) * stride], words[(at + 6) * stride]);
    let pivot = median(third(0), third(1), third(2));

    let mut lower = partition(words, other, pivot);
    let is_least = lower == 0;
    if is_least {
        lower = if pivot.successor() == pivot { words.len() } else { partition(words, other, pivot.successor()) };
    }
    let (words, other) = (words.split_at_mut(lower), other.split_at_mut(lower));
    if is_least {
        words.0.fill(pivot);
    } else {
        quicksort(other.0, words.0, !stay, level + 1);
    }
    quicksort(other.1, words.1, !stay, level + 1);
}

/// Moves the words below `pivot` to the start of `to` and the others to its end, and counts the former.
#[target_feature(enable = "avx512f,popcnt")]
fn partition<W: Word>(from: &[W], to: &mut [W], pivot: W) -> usize {
    let (lanes, to, pivot) = (lanes::<W>(), &mut to[..from.len()], pivot.into());
    let (odd, whole) = from.split_at(from.len() % lanes);
    // The padding is never below the pivot, so it comes last, and falls off the end.
    let (lower, upper, mut low) = sides::<W>(load(odd, 0), pivot);
    let mut high = to.len() - (odd.len() - low);
    store(to, 0, lower);
    store(to, high, upper);
    let backwards = _mm512_xor_si512(counting(), _mm512_set1_epi32(16 - size_of::<W>() as i32 / 4));
    for words in whole.chunks_exact(lanes) {
        // SAFETY: `low..high` has room for just the words that are left, which fill one register or more. So the two
        // stores lie within it, and are the same or do not overlap.
        unsafe {
            let (lower, upper, count) = sides::<W>(_mm512_loadu_si512(words.as_ptr().cast()), pivot);
            let both = _mm512_or_si512(lower, _mm512_permutexvar_epi32(backwards, upper));
            _mm512_storeu_si512(to.as_mut_ptr().add(low).cast(), both);
            _mm512_storeu_si512(to.as_mut_ptr().add(high - lanes).cast(), both);
            (low, high) = (low + count, high + count - lanes);
        }
    }
    low
}

/// The words below `pivot` and the others, each followed by zeros, and the count of the former.
#[inline]
#[target_feature(enable = "avx512f,popcnt")]
fn sides<W>(words: __m512i, pivot: u64) -> (__m512i, __m512i, usize) {
    if size_of::<W>() == 4 {
        let below = _mm512_cmplt_epu32_mask(words, _mm512_set1_epi32(pivot as i32));
        (
            _mm512_maskz_compress_epi32(below, words),
            _mm512_maskz_compress_epi32(!below, words),
            below.count_ones() as usize,
        )
    } else {
        let below = _mm512_cmplt_epu64_mask(words, _mm512_set1_epi64(pivot as i64));
        (
            _mm512_maskz_compress_epi64(below, words),
            _mm512_maskz_compress_epi64(!below, words),
            below.count_ones() as usize,
        )
    }
}
