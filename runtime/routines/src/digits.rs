//! Sorts as many words as fit in a cache, on one thread, from their least significant digit.

use std::ops::{Shr, Sub};

use bytemuck::Pod;

use crate::Outcome;
use crate::tasks::zeros;

/// An unsigned integer to sort. Its `payload` lowest bits need no sorting, since they ascend from word to word already.
pub trait Word: Pod + Ord + Send + Sync + Into<u64> + Sub<Output = Self> + Shr<u32, Output = Self> {
    /// The next word, or the greatest again.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    fn successor(self) -> Self;
}

impl Word for u32 {
    fn successor(self) -> Self {
        self.saturating_add(1)
    }
}

impl Word for u64 {
    fn successor(self) -> Self {
        self.saturating_add(1)
    }
}

/// Up to this many words, comparing them is less work than clearing and scanning counters.
const FEW: usize = 48;

const DIGIT_BITS: u32 = 11;
const DIGITS: usize = 1 << DIGIT_BITS;

type Counters = [u32; DIGITS];

pub fn sort<W: Word>(words: &mut [W], payload: u32) -> Outcome {
    if words.len() <= FEW {
        words.sort_unstable();
    } else {
        sort_with(words, &mut zeros(words.len())?, &mut [[0; DIGITS]; 3], payload);
    }
    Ok(())
}

pub fn bit_length(word: u64) -> u32 {
    u64::BITS - word.leading_zeros()
}

fn sort_with<W: Word>(words: &mut [W], spare: &mut [W], counters: &mut [Counters; 3], payload: u32) {
    if words.len() <= FEW {
        return words.sort_unstable();
    }
    let (least, greatest) =
        words.iter().fold((words[0], words[0]), |(low, high), &word| (low.min(word), high.max(word)));
    let bits = bit_length(((greatest >> payload) - (least >> payload)).into());
    let widest = words.len().ilog2().min(DIGIT_BITS);
    // Two digits tell most words apart, so where more than three are needed, the few ties are settled afterwards.
    let sorted_bits = if bits <= 3 * widest { bits } else { 2 * widest };
    let shift = payload + bits - sorted_bits;
    let sorted_bits = bit_length(((greatest >> shift) - (least >> shift)).into());
    let (base, spare) = (least >> shift, &mut spare[..words.len()]);
    let key = move |word: W| ((word >> shift) - base).into();
    match sorted_bits.div_ceil(widest) {
        0 => {}
        1 => passes::<W, 1>(words, spare, counters, sorted_bits, key),
        2 => passes::<W, 2>(words, spare, counters, sorted_bits, key),
        _ => passes::<W, 3>(words, spare, counters, sorted_bits, key),
    }

    let mut done = if shift == payload { words.len() } else { 0 };
    while let Some(fall) = words[done..].windows(2).position(|pair| pair[0] > pair[1]) {
        let (before, after) = words.split_at(done + fall);
        let is_tied = |word: &&W| **word >> shift == after[0] >> shift;
        let start = before.len() - before.iter().rev().take_while(is_tied).count();
        done = before.len() + after.iter().take_while(is_tied).count();
        sort_with(&mut words[start..done], spare, counters, payload);
    }
}

fn passes<W: Word, const PASSES: usize>(
    words: &mut [W],
    spare: &mut [W],
    counters: &mut [Counters; 3],
    bits: u32,
    key: impl Fn(W) -> u64,
) {
    let width = bits.div_ceil(PASSES as u32);
    let mask = ((1 << width) - 1) & (DIGITS - 1);
    let digit = |word: W, pass: usize| (key(word) >> (pass as u32 * width)) as usize & mask;
    counters[..PASSES].iter_mut().for_each(|counts| counts[..=mask].fill(0));
    for &word in &*words {
        (0..PASSES).for_each(|pass| counters[pass][digit(word, pass)] += 1);
    }
    let (mut from, mut to) = (words, spare);
    for (pass, places) in counters[..PASSES].iter_mut().enumerate() {
        places[..=mask].iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for &word in &*from {
            let place = &mut places[digit(word, pass)];
            let at = *place;
            *place = at + 1;
            to[at as usize] = word;
        }
        (from, to) = (to, from);
    }
    if PASSES % 2 == 1 {
        to.copy_from_slice(from);
    }
}
