//! The two sorting routines, each as a sort of unsigned words.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use raddle_value::{Operand, RoutineError, ScalarType, Workers};

use crate::Outcome;
use crate::digits::{Word, bit_length};
use crate::distribute::Sorter;
use crate::tasks::{self, copy_of, ranges, share};

/// Ties up to this many are settled by comparing their keys.
const FEW_TIES: usize = 24;

/// Sorts the floats whose bits are a `$word`. Turning the words by the count of negative NaNs puts those last too.
macro_rules! sort_floats {
    ($word:ty, $float:ty, $keys:expr, $sorted:expr, $workers:expr) => {{
        const TOP: u32 = <$word>::BITS - 1;
        const NEGATIVE_NANS: $word = !<$float>::NEG_INFINITY.to_bits();
        let flips = |is_negative: $word| is_negative.wrapping_neg() | 1 << TOP;
        let encode = move |bits: $word| (bits ^ flips(bits >> TOP)).wrapping_sub(NEGATIVE_NANS);
        let decode = move |word: $word| {
            let word = word.wrapping_add(NEGATIVE_NANS);
            word ^ flips(!word >> TOP)
        };
        sort_as($keys, $sorted, encode, decode, $workers)
    }};
}

pub fn sort(keys: &Operand<&[u8]>, sorted: [&mut Operand<&mut [u8]>; 2], workers: Workers) -> Outcome {
    let is_signed = keys.element.range().is_some_and(|range| range.0 < 0);
    let (narrow, wide) = (|bits: u32| bits ^ u32::from(is_signed) << 31, |bits: u64| bits ^ u64::from(is_signed) << 63);
    match (keys.element, keys.element.bytes()) {
        (ScalarType::F32, _) => sort_floats!(u32, f32, keys, sorted, workers),
        (ScalarType::F64, _) => sort_floats!(u64, f64, keys, sorted, workers),
        (_, 4) => sort_as(keys, sorted, narrow, narrow, workers),
        (_, 8) => sort_as(keys, sorted, wide, wide, workers),
        _ => sort_bytes(keys.bytes, sorted[0], workers),
    }
}

fn sort_bytes(keys: &[u8], sorted: &mut Operand<&mut [u8]>, workers: Workers) -> Outcome {
    each_line::<u8>(sorted, &mut [], workers, &|start, [mut out, _], workers| {
        let counts = tasks::map(workers, keys[start..][..out.len()].chunks(share(out.len(), workers)), |part| {
            let mut counts = [0; 256];
            part.iter().for_each(|&key| counts[usize::from(key)] += 1);
            Ok(counts)
        })?;
        let total = |key: u8| counts.iter().map(|counts| counts[usize::from(key)]).sum();
        let runs = (0..=u8::MAX).filter_map(|key| Some((key, out.split_off_mut(..total(key))?)));
        tasks::each(if counts.len() > 1 { workers } else { Workers::ALONE }, runs, |(key, run)| {
            run.fill(key);
            Ok(())
        })
    })
}

fn sort_as<W: Word>(
    keys: &Operand<&[u8]>,
    [sorted, spare]: [&mut Operand<&mut [u8]>; 2],
    encode: impl Fn(W) -> W + Copy + Sync,
    decode: impl Fn(W) -> W + Copy + Sync,
    workers: Workers,
) -> Outcome {
    let finish = |words: &mut [W], workers: Workers| {
        tasks::each(workers, words.chunks_mut(share(words.len(), workers)), |part| {
            part.iter_mut().for_each(|word| *word = decode(*word));
            Ok(())
        })
    };
    each_line(sorted, cast_slice_mut(spare.bytes), workers, &|start, [out, _spare], workers| {
        let line = &cast_slice(keys.bytes)[start..][..out.len()];
        #[cfg(target_arch = "x86_64")]
        if let Some(quick) = crate::quick::Quick::detect() {
            return quick.sort(line, [out, &mut _spare[..line.len()]], (encode, decode), workers);
        }
        Sorter { payload: 0, finish: &finish }.sort(move |at| encode(line[at]), out, workers)
    })
}

pub fn order(columns: &[Operand<&[u8]>], positions: &mut Operand<&mut [u8]>, workers: Workers) -> Outcome {
    each_line::<u64>(positions, &mut [], workers, &|start, [out, _], workers| {
        let columns = columns.iter().map(|column| Column::of(column, start));
        let ranking = Ranking { columns: &columns.collect::<Vec<_>>(), payload: bit_length(out.len() as u64) };
        ranking.arrange(|at| at, out, workers)
    })
}

pub fn carry(columns: &[Operand<&[u8]>], sorted: [&mut Operand<&mut [u8]>; 2], workers: Workers) -> Outcome {
    let mut positions = tasks::zeros::<u64>(columns[0].bytes.len() / 4)?;
    let (element, shape, bytes) = (ScalarType::I64, columns[0].shape.clone(), cast_slice_mut(&mut positions));
    order(&columns[..1], &mut Operand { element, shape, bytes }, workers)?;
    columns.iter().zip(sorted).try_for_each(|(column, sorted)| {
        let words: &[u32] = cast_slice(column.bytes);
        tasks::fill(cast_slice_mut(sorted.bytes), workers, |at| words[positions[at] as usize])
    })
}

/// Takes where a line starts, the line and spare room, and the threads that it may use.
type LineWork<'a, W> = &'a (dyn Fn(usize, [&mut [W]; 2], Workers) -> Outcome + Sync);

/// `spare` is as large as the result, or empty.
fn each_line<W: Pod + Send>(
    result: &mut Operand<&mut [u8]>,
    spare: &mut [W],
    workers: Workers,
    work: LineWork<W>,
) -> Outcome {
    let (length, words) = (*result.shape.last().ok_or(RoutineError::Misused)?, cast_slice_mut::<u8, W>(result.bytes));
    let work_through = |start: usize, [words, spare]: [&mut [W]; 2], workers: Workers| {
        words
            .chunks_mut(length)
            .enumerate()
            .try_for_each(|(line, out)| work(start + line * length, [out, spare], workers))
    };
    let part = share(words.len(), workers).next_multiple_of(length);
    if length > share(words.len(), workers).max(1 << 16) || part >= words.len() {
        return work_through(0, [words, spare], workers);
    }
    let mut spares = spare.chunks_mut(part);
    let parts = words.chunks_mut(part).map(|words| [words, spares.next().unwrap_or_default()]);
    tasks::each(workers, parts.enumerate(), |(at, rooms)| work_through(at * part, rooms, Workers::ALONE))
}

#[derive(Clone, Copy)]
pub enum Column<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

impl<'a> Column<'a> {
    pub fn of(words: &Operand<&'a [u8]>, start: usize) -> Self {
        match words.element.bytes() {
            4 => Self::Narrow(&cast_slice(words.bytes)[start..]),
            _ => Self::Wide(&cast_slice(words.bytes)[start..]),
        }
    }

    #[inline]
    pub fn get(self, position: usize) -> u64 {
        match self {
            Self::Narrow(words) => words[position].into(),
            Self::Wide(words) => words[position],
        }
    }
}

/// Puts each position at its rank, and says whether that has filled `out`, as the ranks of a permutation do.
fn invert(
    rank: impl Fn(usize) -> u64 + Sync,
    position: impl Fn(usize) -> usize + Sync,
    out: &mut [u64],
    workers: Workers,
) -> Outcome<bool> {
    let count = out.len();
    let parts = || ranges(count, share(count, workers));
    let cells = tasks::shared(out, u64::MAX, workers)?;
    tasks::each(workers, parts(), |part| {
        let placed = part.filter_map(|at| Some((cells.get(rank(at) as usize)?, position(at) as u64)));
        placed.for_each(|(cell, position)| cell.store(position, Relaxed));
        Ok(())
    })?;
    let are_full =
        tasks::map(workers, parts(), |part| Ok(cells[part].iter().all(|cell| cell.load(Relaxed) != u64::MAX)))?;
    Ok(!are_full.contains(&false))
}

/// A position is the payload of a word whose other bits are the leading bits of its key. Ties are then arranged again.
#[derive(Clone, Copy)]
struct Ranking<'a> {
    columns: &'a [Column<'a>],
    payload: u32,
}

impl<'a> Ranking<'a> {
    /// Fills `out` with `position(0)`, `position(1)` and so on, which ascend, in the order of their keys.
    fn arrange(self, position: impl Fn(usize) -> usize + Copy + Sync, out: &mut [u64], workers: Workers) -> Outcome {
        let (count, payload) = (out.len(), self.payload);
        let span = |column: Column<'a>| {
            let (least, greatest) = tasks::bounds(count, workers, |at| column.get(position(at)))?;
            Ok((column, least, greatest - least))
        };
        // Where the first column leaves room, the leading bits of the second follow it.
        let (first, first_least, first_span) = span(self.columns[0])?;
        let rank = |at| self.columns[0].get(position(at)) - first_least;
        if first_span == count as u64 - 1 && invert(rank, position, out, workers)? {
            return Ok(());
        }
        let room = (u64::BITS - payload).saturating_sub(bit_length(first_span));
        let second = self.columns.get(1).filter(|_| room > 0).map(|&second| span(second)).transpose()?;
        let (last, least, last_span) = second.unwrap_or((first, first_least, first_span));
        let bits = bit_length(last_span);
        let kept = bits.min(if second.is_some() { room } else { u64::BITS - payload });
        let rest =
            Self { columns: &self.columns[usize::from(second.is_some()) + usize::from(kept == bits)..], payload };
        let word = move |at| {
            let leading = if second.is_some() { (first.get(position(at)) - first_least) << kept } else { 0 };
            (leading | (last.get(position(at)) - least) >> (bits - kept)) << payload | position(at) as u64
        };
        Sorter { payload, finish: &|words, workers| rest.settle_ties(words, workers) }.sort(word, out, workers)
    }

    /// Turns sorted words into positions.
    fn settle_ties(self, words: &mut [u64], workers: Workers) -> Outcome {
        let mask = (1 << self.payload) - 1;
        if self.columns.is_empty() {
            return tasks::each(workers, words.chunks_mut(share(words.len(), workers)), |part| {
                part.iter_mut().for_each(|word| *word &= mask);
                Ok(())
            });
        }
        for ties in words.chunk_by_mut(|a, b| a ^ b <= mask) {
            if ties.len() > FEW_TIES {
                let copy = &copy_of(ties, workers)?[..];
                self.arrange(|at| (copy[at] & mask) as usize, ties, workers)?;
                continue;
            }
            ties.iter_mut().for_each(|word| *word &= mask);
            let key = |&position: &u64| self.columns.iter().map(move |column| column.get(position as usize));
            ties.sort_by(|a, b| key(a).cmp(key(b)));
        }
        Ok(())
    }
}
