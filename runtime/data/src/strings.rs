//! Strings as codes. Each thread numbers those that it meets in a column, until a [`Dictionary`] merges them all.
//!
//! [`Dictionary`]: crate::dictionary::Dictionary

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cell;
use crate::memory::Memory;

const RECENT_BITS: u32 = 9;
/// After so many searches, the share that found their string decides whether to go on searching.
const TRIAL: usize = 1 << 13;
/// Where strings seldom repeat, only those with this many zeros at the end of their hash are searched for.
const SAMPLE_BITS: u32 = 6;

/// Strings by their codes. One may be there more than once.
#[derive(Default)]
pub struct Numbered {
    /// The strings end to end, and where each ends.
    text: Memory,
    ends: Memory,
}

impl Numbered {
    pub fn count(&self) -> usize {
        self.ends.len() / size_of::<usize>()
    }

    #[inline(always)]
    pub fn get(&self, code: u32) -> &[u8] {
        let end = |code: u32| usize::from_ne_bytes(self.ends.as_chunks().0[code as usize]);
        &self.text[if code == 0 { 0 } else { end(code - 1) }..end(code)]
    }

    fn push(&mut self, text: &[u8]) -> Result<u32, String> {
        require_utf8(text)?;
        let code = i32::try_from(self.count()).map_err(|_| "it has more strings than the limit of 2^31")?;
        self.text.extend(text)?;
        self.ends.extend(&self.text.len().to_ne_bytes())?;
        Ok(code as u32)
    }
}

#[derive(Default)]
pub struct Strings {
    numbered: Numbered,
    /// By the hash of a string, or by the next number that was free.
    codes: FxHashMap<u64, u32>,
    /// Short strings that were met lately, each in the slot that its bytes choose.
    recent: Vec<([u64; 3], usize, u32)>,
    /// The searches of this trial, and how many found nothing.
    searches: usize,
    misses: usize,
    /// Searching a large table for free text would take longer than sorting its few repeats does.
    is_free_text: bool,
    is_unread: bool,
}

impl Strings {
    /// For a column that the program never reads: its strings are checked, and all become the empty one.
    pub fn unread() -> Self {
        Self { is_unread: true, ..[""].into_iter().collect() }
    }

    pub fn into_numbered(self) -> Numbered {
        self.numbered
    }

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
        if self.is_unread {
            return require_utf8(text).map(|()| 0);
        }
        let mut key = FxBuildHasher.hash_one(text);
        if self.is_free_text && key.trailing_zeros() < SAMPLE_BITS {
            return self.numbered.push(text);
        }
        // Only the sample is always in the table, so only it tells how often strings repeat.
        let is_sample = key.trailing_zeros() >= SAMPLE_BITS;
        self.searches += usize::from(is_sample);
        if self.searches == TRIAL >> SAMPLE_BITS {
            (self.is_free_text, self.searches, self.misses) = (3 * self.misses > self.searches, 0, 0);
        }
        while let Some(&code) = self.codes.get(&key) {
            if self.numbered.get(code) == text {
                return Ok(code);
            }
            key = key.wrapping_add(1);
        }
        let code = self.numbered.push(text)?;
        self.misses += usize::from(is_sample);
        self.codes.insert(key, code);
        Ok(code)
    }
}

impl<'a> FromIterator<&'a str> for Strings {
    fn from_iter<I: IntoIterator<Item = &'a str>>(texts: I) -> Self {
        let mut strings = Self::default();
        texts.into_iter().for_each(|text| drop(strings.look_up(text.as_bytes())));
        strings
    }
}

fn require_utf8(text: &[u8]) -> Result<(), String> {
    if text.is_ascii() || str::from_utf8(text).is_ok() {
        return Ok(());
    }
    Err(format!("{} is not UTF-8; save the file as UTF-8", cell::quoted(text)))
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
