//! The one sorted dictionary of a run, in which every `str` is a position.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Array, Scalar, ScalarType};

/// No operation makes a new string, so a run has one sorted dictionary of all its inputs' strings and its literals,
/// and a `str` is a position in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputSource {
    /// The next leaf of the entry point's arguments.
    Argument,
    /// The code of a string literal.
    Literal(String),
    /// `u8[_]`: the dictionary's strings, end to end.
    DictionaryBytes,
    /// `i64[_]`: where each string starts in those bytes, and then their count.
    DictionaryOffsets,
}

#[derive(Clone)]
pub struct Dictionary(Arc<[String]>);

impl Dictionary {
    /// Merges the strings of the arguments' leaves with the program's literals.
    pub fn new<'a>(sources: impl IntoIterator<Item = &'a InputSource>, leaves: &[&Array]) -> Self {
        let literals = sources.into_iter().filter_map(|source| match source {
            InputSource::Literal(text) => Some(text),
            _ => None,
        });
        let mut strings: Vec<_> = literals.collect();
        let mut given: Vec<_> = leaves.iter().filter_map(|leaf| leaf.dictionary()).collect();
        given.dedup_by(|a, b| Arc::ptr_eq(a, b));
        // The columns of one file share a dictionary, which may be very large.
        if let [only] = *given
            && only.is_sorted_by(|a, b| a < b)
            && strings.iter().all(|text| only.binary_search(text).is_ok())
        {
            return Self(Arc::clone(only));
        }
        strings.extend(given.into_iter().flat_map(|strings| strings.iter()));
        strings.sort();
        strings.dedup();
        Self(strings.into_iter().cloned().collect())
    }

    /// A value for each of the program's inputs.
    pub fn inputs<'a>(&self, sources: impl IntoIterator<Item = &'a InputSource>, leaves: &[&Array]) -> Vec<Array> {
        let mut leaves = leaves.iter();
        let inputs = sources.into_iter().filter_map(|source| match source {
            InputSource::Argument => leaves.next().map(|leaf| self.recode(leaf)),
            InputSource::Literal(text) => {
                Some(self.attach(Scalar::from_word(ScalarType::Str, self.code(text).into()).into()))
            }
            InputSource::DictionaryBytes => {
                let bytes = self.0.concat().into_bytes();
                Some(Array::new(ScalarType::U8, vec![bytes.len()], bytes))
            }
            InputSource::DictionaryOffsets => {
                let mut offsets = vec![0];
                self.0.iter().for_each(|text| offsets.push(offsets[offsets.len() - 1] + text.len() as i64));
                Some(Array::new(ScalarType::I64, vec![offsets.len()], offsets))
            }
        });
        inputs.collect()
    }

    /// Gives an array that the program made its strings, if it has any.
    pub fn attach(&self, array: Array) -> Array {
        if array.element() == ScalarType::Str { array.with_dictionary(Arc::clone(&self.0)) } else { array }
    }

    fn code(&self, text: &String) -> u32 {
        self.0.partition_point(|other| other < text) as u32
    }

    fn recode(&self, leaf: &Array) -> Array {
        let Some(own) = leaf.dictionary().filter(|own| !Arc::ptr_eq(own, &self.0) && **own != self.0) else {
            return leaf.clone();
        };
        let codes: Vec<_> = own.iter().map(|text| self.code(text)).collect();
        let old = leaf.bytes().as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
        let recoded: Vec<_> = old.map(|old| codes[old as usize]).collect();
        self.attach(Array::new(ScalarType::Str, leaf.shape().into(), recoded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tree, print_form};

    #[test]
    fn columns_and_literals_share_one_order() {
        let column = |codes: Vec<u32>, strings: &[&str]| {
            Array::new(ScalarType::Str, vec![codes.len()], codes)
                .with_dictionary(strings.iter().map(|&text| text.into()).collect())
        };
        let (left, right) = (column(vec![1, 0, 1], &["b", "é"]), column(vec![0, 1], &["", "b"]));
        use InputSource::{Argument, DictionaryBytes, DictionaryOffsets, Literal};
        let sources = [Argument, Literal("ab".into()), Argument, DictionaryBytes, DictionaryOffsets];

        let inputs = Dictionary::new(&sources, &[&left, &right]).inputs(&sources, &[&left, &right]);
        let words: Vec<Vec<_>> = inputs.iter().map(|input| input.scalars().map(Scalar::word).collect()).collect();
        assert_eq!(words, [&[3, 2, 3][..], &[1], &[0, 2], &[97, 98, 98, 195, 169], &[0, 0, 2, 3, 5]]);
        assert_eq!(print_form(&Tree::Leaf(inputs[0].clone())), print_form(&Tree::Leaf(left)));
    }
}
