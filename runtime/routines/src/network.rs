//! Sorts up to sixteen AVX-512 registers of words, by a bitonic network.
//!
//! While it runs, neighbours in the order sit in one lane of neighbouring registers, so most steps need no shuffle.

use std::arch::x86_64::*;

use crate::digits::Word;

pub const MOST_REGISTERS: usize = 16;

pub const fn lanes<W>() -> usize {
    64 / size_of::<W>()
}

/// Sorts `from` into `to`, or in place without one.
#[target_feature(enable = "avx512f")]
pub fn sort<W: Word>(from: &mut [W], to: Option<&mut [W]>) {
    match from.len().div_ceil(lanes::<W>()) {
        0..=1 => sort_in::<W, 1>(from, to),
        2 => sort_in::<W, 2>(from, to),
        3..=4 => sort_in::<W, 4>(from, to),
        5..=8 => sort_in::<W, 8>(from, to),
        _ => sort_in::<W, MOST_REGISTERS>(from, to),
    }
}

#[target_feature(enable = "avx512f")]
fn sort_in<W: Word, const R: usize>(from: &mut [W], to: Option<&mut [W]>) {
    let mut v = [_mm512_setzero_si512(); R];
    for (at, register) in v.iter_mut().enumerate() {
        *register = load(from, at * lanes::<W>());
    }
    macro_rules! merges {
        ($($top:literal: $($bit:literal)*;)*) => {$(
            if $top < R * lanes::<W>() {
                exchange::<W, R, $top, { 2 * $top - 1 }>(&mut v);
                $(exchange::<W, R, $bit, $bit>(&mut v);)*
            }
        )*};
    }
    merges!(1:; 2: 1; 4: 2 1; 8: 4 2 1; 16: 8 4 2 1; 32: 16 8 4 2 1; 64: 32 16 8 4 2 1; 128: 64 32 16 8 4 2 1;);
    for _ in 0..R.ilog2() {
        v = interleaved::<W, R>(v);
    }
    let to = to.unwrap_or(from);
    for (at, register) in v.into_iter().enumerate() {
        store(to, at * lanes::<W>(), register);
    }
}

/// Orders each place `i` with the place `i ^ FLIP`. Of the two, the one that has the bit `UPPER` takes the greater.
#[inline(always)]
fn exchange<W, const R: usize, const UPPER: usize, const FLIP: usize>(v: &mut [__m512i; R]) {
    let (old, halves) = (*v, size_of::<W>() / 4);
    let upper_lanes = const { lanes_with_bit(UPPER / R) };
    for (at, register) in v.iter_mut().enumerate() {
        let upper = if at & UPPER == 0 { upper_lanes } else { u16::MAX };
        // SAFETY: only `sort_in` calls this, which has the feature. The attribute would forbid forced inlining.
        unsafe {
            let partners = _mm512_xor_si512(counting(), _mm512_set1_epi32((FLIP / R * halves) as i32));
            let (a, b) = (old[at], _mm512_permutexvar_epi32(partners, old[at ^ (FLIP % R)]));
            *register = match halves {
                1 => _mm512_mask_max_epu32(_mm512_min_epu32(a, b), upper, a, b),
                _ => _mm512_mask_max_epu64(_mm512_min_epu64(a, b), upper as u8, a, b),
            };
        }
    }
}

const fn lanes_with_bit(bit: usize) -> u16 {
    match bit {
        1 => 0xaaaa,
        2 => 0xcccc,
        4 => 0xf0f0,
        8 => 0xff00,
        _ => 0,
    }
}

/// Takes words from the first and second half of the registers in turn.
#[inline]
#[target_feature(enable = "avx512f")]
fn interleaved<W, const R: usize>(old: [__m512i; R]) -> [__m512i; R] {
    let low = match size_of::<W>() {
        4 => _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
        _ => _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23),
    };
    let mut v = old;
    for (at, register) in v.iter_mut().enumerate() {
        let sources = _mm512_add_epi32(low, _mm512_set1_epi32(at as i32 % 2 * 8));
        *register = _mm512_permutex2var_epi32(old[at / 2], sources, old[at / 2 + R / 2]);
    }
    v
}

#[inline]
#[target_feature(enable = "avx512f")]
pub fn counting() -> __m512i {
    _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
}

/// The 32-bit lanes of a register at `start` that lie within `words`.
fn within<W>(words: &[W], start: usize) -> u16 {
    ((1_u32 << (words.len().saturating_sub(start).min(lanes::<W>()) * size_of::<W>() / 4)) - 1) as u16
}

/// Past the end of `words`, the lanes hold the greatest word.
#[inline]
#[target_feature(enable = "avx512f")]
pub fn load<W: Word>(words: &[W], start: usize) -> __m512i {
    // SAFETY: the mask leaves out every lane that is outside the slice.
    unsafe {
        _mm512_mask_loadu_epi32(_mm512_set1_epi32(-1), within(words, start), words.as_ptr().wrapping_add(start).cast())
    }
}

/// Stores the lanes that fit.
#[inline]
#[target_feature(enable = "avx512f")]
pub fn store<W: Word>(words: &mut [W], start: usize, register: __m512i) {
    // SAFETY: as for `load`.
    unsafe { _mm512_mask_storeu_epi32(words.as_mut_ptr().wrapping_add(start).cast(), within(words, start), register) }
}
