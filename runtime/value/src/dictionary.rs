//! The one sorted dictionary of a run, in which every `str` is a position.

use serde::{Deserialize, Serialize};

use crate::{Array, Scalar, ScalarType, Texts};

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
pub struct Dictionary(Texts);

impl Dictionary {
    /// Merges the strings of the arguments' leaves with the program's literals.
    pub fn new<'a>(sources: impl IntoIterator<Item = &'a InputSource>, leaves: &[&Array]) -> Self {
        let literals = sources.into_iter().filter_map(|source| match source {
            InputSource::Literal(text) => Some(text.as_str()),
            _ => None,
        });
        let literals: Vec<_> = literals.collect();
        let mut given: Vec<_> = leaves.iter().filter_map(|leaf| leaf.dictionary()).collect();
        given.dedup();
        // The columns of one file share a dictionary, which may be very large.
        if let [only] = *given
            && literals.iter().all(|text| only.code(text).is_some())
        {
            return Self(only.clone());
        }
        Self(literals.into_iter().chain(given.into_iter().flat_map(Texts::iter)).collect())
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
                let bytes = self.0.iter().collect::<String>().into_bytes();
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
        if array.element() == ScalarType::Str { array.with_dictionary(self.0.clone()) } else { array }
    }

    fn code(&self, text: &str) -> u32 {
        self.0.code(text).unwrap_or_default()
    }

    fn recode(&self, leaf: &Array) -> Array {
        let Some(own) = leaf.dictionary().filter(|own| **own != self.0) else {
            return leaf.clone();
        };
        // Both ascend.
        let mut all = self.0.iter().zip(0u32..);
        let codes: Vec<_> =
            own.iter().map(|text| all.find(|(same, _)| *same == text).map_or(0, |pair| pair.1)).collect();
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
            Array::new(ScalarType::Str, vec![codes.len()], codes).with_dictionary(strings.iter().copied().collect())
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
