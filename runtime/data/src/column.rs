//! An array under construction.

use std::collections::TryReserveError;

use raddle_value::{Array, Scalar, ScalarType};
use rustc_hash::FxHashMap;

pub struct Column {
    element: ScalarType,
    words: Words,
    /// The strings met so far, numbered in that order until [`Column::finish`] sorts them.
    codes: FxHashMap<String, u32>,
}

enum Words {
    One(Vec<u8>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
}

/// Runs `$body` on the vector inside, whatever its width.
macro_rules! with_words {
    ($words:expr, $vector:ident => $body:expr) => {
        match $words {
            Words::One($vector) => $body,
            Words::Four($vector) => $body,
            Words::Eight($vector) => $body,
        }
    };
}

impl Column {
    pub fn new(element: ScalarType) -> Self {
        let words = match element.bytes() {
            1 => Words::One(Vec::new()),
            4 => Words::Four(Vec::new()),
            _ => Words::Eight(Vec::new()),
        };
        Self { element, words, codes: FxHashMap::default() }
    }

    pub fn zeroed(element: ScalarType, len: usize) -> Result<Self, TryReserveError> {
        let mut column = Self::new(element);
        with_words!(&mut column.words, words => {
            words.try_reserve_exact(len)?;
            words.resize(len, 0);
        });
        Ok(column)
    }

    pub fn element(&self) -> ScalarType {
        self.element
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        with_words!(&mut self.words, words => bytemuck::cast_slice_mut(words))
    }

    #[inline]
    pub fn push(&mut self, scalar: Scalar) {
        with_words!(&mut self.words, words => words.push(scalar.word() as _))
    }

    #[inline]
    pub fn set(&mut self, position: usize, scalar: Scalar) {
        with_words!(&mut self.words, words => words[position] = scalar.word() as _)
    }

    /// The scalar that stands for `text` in this column.
    pub fn intern(&mut self, text: &str) -> Scalar {
        let code = self.codes.get(text).copied().unwrap_or_else(|| {
            let code = self.codes.len() as u32;
            self.codes.insert(text.into(), code);
            code
        });
        Scalar::from_word(ScalarType::Str, code.into())
    }

    /// Adds the elements of a column of the same type.
    pub fn append(&mut self, mut other: Self) -> Result<(), TryReserveError> {
        let strings = std::mem::take(&mut other.codes);
        other.recode(strings.iter().map(|(text, &code)| (code, self.intern(text).word() as u32)));
        with_words!(&mut self.words, words => {
            let more = bytemuck::cast_slice(other.bytes_mut());
            words.try_reserve(more.len())?;
            words.extend_from_slice(more);
        });
        Ok(())
    }

    pub fn finish(mut self, shape: Vec<usize>) -> Array {
        let mut strings: Vec<_> = std::mem::take(&mut self.codes).into_iter().collect();
        strings.sort_unstable();
        self.recode(strings.iter().enumerate().map(|(sorted, &(_, code))| (code, sorted as u32)));
        let array = with_words!(self.words, words => Array::new(self.element, shape, words));
        match self.element {
            ScalarType::Str => array.with_dictionary(strings.into_iter().map(|(text, _)| text).collect()),
            _ => array,
        }
    }

    /// Renumbers the strings, given the old and the new code of each.
    fn recode(&mut self, changes: impl ExactSizeIterator<Item = (u32, u32)>) {
        if let (ScalarType::Str, Words::Four(codes)) = (self.element, &mut self.words) {
            let mut new_codes = vec![0; changes.len()];
            changes.for_each(|(old, new)| new_codes[old as usize] = new);
            codes.iter_mut().for_each(|code| *code = new_codes[*code as usize]);
        }
    }
}
