//! Strings as codes. Each thread numbers those that it meets; at the end all get their place in one sorted dictionary.

use std::hash::BuildHasher;
use std::sync::Arc;

use raddle_value::{Array, ScalarType};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cell;
use crate::parallel::Workers;

#[derive(Default)]
pub struct Strings {
    /// The strings end to end, and where each ends.
    text: String,
    ends: Vec<usize>,
    /// By the hash of a string, or by the next number that was free.
    codes: FxHashMap<u64, u32>,
    /// Short strings that were met lately, each in the slot that its bytes choose.
    recent: Vec<([u64; 3], usize, u32)>,
}

const RECENT_BITS: u32 = 9;

impl Strings {
    #[inline(always)]
    pub fn code(&mut self, text: &[u8]) -> Result<u32, String> {
        let Some(words) = short_words(text) else { return self.look_up(text) };
        let mixed = words[0] ^ words[1].rotate_left(21) ^ words[2].rotate_left(42);
        let slot = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize;
        match self.recent.get(slot) {
            Some(&(known, len, code)) if (0..3).all(|at| known[at] == words[at]) && len == text.len() => Ok(code),
            _ => {
                let code = self.look_up(text)?;
                self.recent.resize(1 << RECENT_BITS, ([0; 3], usize::MAX, 0));
                self.recent[slot] = (words, text.len(), code);
                Ok(code)
            }
        }
    }

    #[inline(never)]
    fn look_up(&mut self, text: &[u8]) -> Result<u32, String> {
        let mut key = FxBuildHasher.hash_one(text);
        while let Some(&code) = self.codes.get(&key) {
            if self.get(code).as_bytes() == text {
                return Ok(code);
            }
            key = key.wrapping_add(1);
        }
        let refusal = |_| format!("{} is not UTF-8; save the file as UTF-8", cell::quoted(text));
        let code = self.ends.len() as u32;
        self.text += str::from_utf8(text).map_err(refusal)?;
        self.ends.push(self.text.len());
        self.codes.insert(key, code);
        Ok(code)
    }

    fn get(&self, code: u32) -> &str {
        let start = code.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start..self.ends[code as usize]]
    }
}

impl FromIterator<String> for Strings {
    fn from_iter<I: IntoIterator<Item = String>>(texts: I) -> Self {
        let mut strings = Self::default();
        texts.into_iter().for_each(|text| drop(strings.look_up(text.as_bytes())));
        strings
    }
}

/// Words that, with its length, tell a string of up to 24 bytes from every other. They may overlap.
#[inline(always)]
fn short_words(text: &[u8]) -> Option<[u64; 3]> {
    let len = text.len();
    match len {
        0 => Some([0; 3]),
        1..4 => Some([text[0].into(), text[len / 2].into(), text[len - 1].into()]),
        4..8 => {
            Some([u32::from_le_bytes(*text.first_chunk()?).into(), u32::from_le_bytes(*text.last_chunk()?).into(), 0])
        }
        8..=24 => Some(
            [*text.first_chunk()?, *text[len / 2 - 4..].first_chunk()?, *text.last_chunk()?].map(u64::from_le_bytes),
        ),
        _ => None,
    }
}

pub struct Dictionary {
    strings: Arc<[String]>,
    /// For each part, the final code of each of its own.
    final_codes: Vec<Vec<u32>>,
}

impl Dictionary {
    pub fn merge(mut parts: Vec<Strings>, workers: &Workers) -> Self {
        parts.iter_mut().for_each(|part| part.codes = FxHashMap::default());
        let mut final_codes: Vec<_> = parts.iter().map(|part| vec![0; part.ends.len()]).collect();
        let mut all = Vec::with_capacity(final_codes.iter().map(Vec::len).sum());
        for (part, strings) in (0u32..).zip(&parts) {
            all.extend(
                (0..strings.ends.len() as u32).map(|code| (prefix(strings.get(code)), strings.get(code), part, code)),
            );
        }
        workers.sort(&mut all);
        let mut distinct = Vec::new();
        for same in all.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            same.iter().for_each(|&(.., part, code)| final_codes[part as usize][code as usize] = distinct.len() as u32);
            distinct.push(same[0].1);
        }
        drop(all);
        let runs = workers
            .map(distinct.chunks(1 << 14).collect(), |run| run.iter().map(|&text| text.to_owned()).collect::<Vec<_>>());
        let mut strings = runs.into_iter().flatten();
        Self { strings: (0..distinct.len()).map(|_| strings.next().unwrap_or_default()).collect(), final_codes }
    }

    /// Replaces the codes that one part gave.
    pub fn recode(&self, part: usize, codes: &mut [u8]) {
        let final_codes = &self.final_codes[part];
        bytemuck::cast_slice_mut(codes).iter_mut().for_each(|code: &mut u32| *code = final_codes[*code as usize]);
    }

    pub fn attach(&self, array: Array) -> Array {
        if array.element() == ScalarType::Str { array.with_dictionary(Arc::clone(&self.strings)) } else { array }
    }
}

/// Orders most strings without a look at their own memory.
fn prefix(text: &str) -> [u64; 2] {
    let mut start = [0; 16];
    start[..text.len().min(16)].copy_from_slice(&text.as_bytes()[..text.len().min(16)]);
    bytemuck::cast::<_, [u64; 2]>(start).map(u64::from_be)
}
