//! Strings as codes. Each thread numbers those that it meets; at the end all get their place in one sorted dictionary.

use std::sync::Arc;

use raddle_value::{Array, ScalarType};
use rustc_hash::FxHashMap;

use crate::cell;
use crate::parallel::Workers;

#[derive(Default)]
pub struct Strings {
    /// All are UTF-8.
    codes: FxHashMap<Box<[u8]>, u32>,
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
        self.codes.get(text).copied().map_or_else(|| self.add(text), Ok)
    }

    fn add(&mut self, text: &[u8]) -> Result<u32, String> {
        str::from_utf8(text).map_err(|_| format!("{} is not UTF-8; save the file as UTF-8", cell::quoted(text)))?;
        let code = self.codes.len() as u32;
        self.codes.insert(text.into(), code);
        Ok(code)
    }
}

/// Words that, with its length, tell a string of up to 24 bytes from every other. They may overlap.
#[inline(always)]
fn short_words(text: &[u8]) -> Option<[u64; 3]> {
    let len = text.len();
    match len {
        0 => Some([0; 3]),
        1..4 => Some([0, len / 2, len - 1].map(|at| text[at].into())),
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
    pub fn merge(parts: Vec<Strings>, workers: &Workers) -> Self {
        let mut final_codes: Vec<_> = parts.iter().map(|part| vec![0; part.codes.len()]).collect();
        let mut all = Vec::with_capacity(final_codes.iter().map(Vec::len).sum());
        for (part, strings) in parts.into_iter().enumerate() {
            all.extend(strings.codes.into_iter().map(|(text, code)| (prefix(&text), text, part as u32, code)));
        }
        workers.sort(&mut all);
        let mut strings = Vec::<String>::new();
        for (_, text, part, code) in all {
            if strings.last().is_none_or(|last| *last.as_bytes() != *text) {
                strings.push(String::from_utf8(text.into()).unwrap_or_default());
            }
            final_codes[part as usize][code as usize] = strings.len() as u32 - 1;
        }
        Self { strings: strings.into(), final_codes }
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
fn prefix(text: &[u8]) -> [u64; 2] {
    let mut start = [0; 16];
    start[..text.len().min(16)].copy_from_slice(&text[..text.len().min(16)]);
    bytemuck::cast::<_, [u64; 2]>(start).map(u64::from_be)
}
