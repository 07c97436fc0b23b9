//! An array that is built one element at a time.

use raddle_value::{Array, Scalar, ScalarType};

use crate::dictionary::Dictionary;
use crate::memory;
use crate::parallel::Workers;
use crate::strings::Strings;

/// The bits of elements of one width.
pub enum Words {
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

impl Words {
    pub fn zeroed(element: ScalarType, len: usize) -> Self {
        match element.bytes() {
            1 => Self::One(vec![0; len]),
            4 => Self::Four(vec![0; len]),
            _ => Self::Eight(vec![0; len]),
        }
    }

    /// Keeps as many of the low bits as an element has.
    #[inline(always)]
    pub fn push(&mut self, word: u64) {
        with_words!(self, words => words.push(word as _))
    }

    pub fn truncate(&mut self, len: usize) {
        with_words!(self, words => words.truncate(len))
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        with_words!(self, words => bytemuck::cast_slice_mut(words))
    }
}

pub struct Column {
    element: ScalarType,
    words: Words,
    strings: Strings,
}

impl Column {
    pub fn new(element: ScalarType) -> Self {
        Self { element, words: Words::zeroed(element, 0), strings: Strings::default() }
    }

    pub fn zeroed(element: ScalarType, len: usize) -> Result<Self, String> {
        memory::require(memory::byte_count(element, &[len])?)?;
        Ok(Self { words: Words::zeroed(element, len), ..Self::new(element) })
    }

    pub fn element(&self) -> ScalarType {
        self.element
    }

    pub fn push(&mut self, scalar: Scalar) {
        self.words.push(scalar.word());
    }

    #[inline]
    pub fn set(&mut self, position: usize, scalar: Scalar) {
        with_words!(&mut self.words, words => words[position] = scalar.word() as _)
    }

    /// The scalar that stands for `text` in this column.
    pub fn intern(&mut self, text: &str) -> Result<Scalar, String> {
        Ok(Scalar::from_word(ScalarType::Str, self.strings.code(text.as_bytes())?.into()))
    }

    pub fn finish(mut self, shape: Vec<usize>) -> Result<Array, String> {
        let dictionary = Dictionary::merge(vec![self.strings], &Workers::ALONE)?;
        if self.element == ScalarType::Str {
            dictionary.recode(0, self.words.bytes_mut());
        }
        Ok(dictionary.attach(with_words!(self.words, words => Array::new(self.element, shape, words))))
    }
}
