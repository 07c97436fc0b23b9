//! The one sorted dictionary of a run, in which every `str` is a position.

use std::sync::Arc;

use itertools::Itertools;
use raddle_compiler::ir::{InputSource, Interface};
use raddle_value::{Array, Scalar, ScalarType};

#[derive(Clone)]
pub struct Dictionary(Arc<[String]>);

impl Dictionary {
    /// Merges the strings of the arguments' leaves with the program's literals.
    pub fn new(interface: &Interface, leaves: &[&Array]) -> Self {
        let literals = interface.inputs.iter().filter_map(|input| match &input.source {
            InputSource::Literal(text) => Some(text),
            _ => None,
        });
        let given = leaves.iter().filter_map(|leaf| leaf.dictionary()).flat_map(|strings| strings.iter());
        Self(given.chain(literals).sorted().dedup().cloned().collect())
    }

    /// A value for each of the program's inputs.
    pub fn inputs(&self, interface: &Interface, leaves: &[&Array]) -> Vec<Array> {
        let mut leaves = leaves.iter();
        let inputs = interface.inputs.iter().filter_map(|input| match &input.source {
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
        let Some(own) = leaf.dictionary().filter(|own| **own != self.0) else { return leaf.clone() };
        let codes = own.iter().map(|text| self.code(text)).collect_vec();
        let recoded = leaf.scalars().map(|old| codes[old.word() as usize]).collect_vec();
        self.attach(Array::new(ScalarType::Str, leaf.shape().into(), recoded))
    }
}

#[cfg(test)]
mod tests {
    use raddle_compiler::ir::{Input, Values};
    use raddle_value::{Tree, print_form};

    use super::*;

    #[test]
    fn columns_and_literals_share_one_order() {
        let column = |codes: Vec<u32>, strings: &[&str]| {
            Array::new(ScalarType::Str, vec![codes.len()], codes)
                .with_dictionary(strings.iter().map(|&text| text.into()).collect())
        };
        let (left, right) = (column(vec![1, 0, 1], &["b", "é"]), column(vec![0, 1], &["", "b"]));
        use InputSource::{Argument, DictionaryBytes, DictionaryOffsets, Literal};
        let value = Values::default().add(ScalarType::Str, Vec::new());
        let sources = [Argument, Literal("ab".into()), Argument, DictionaryBytes, DictionaryOffsets];
        let interface =
            Interface { inputs: sources.map(|source| Input { value, source }).into(), ..Interface::default() };

        let inputs = Dictionary::new(&interface, &[&left, &right]).inputs(&interface, &[&left, &right]);
        let words = inputs.iter().map(|input| input.scalars().map(Scalar::word).collect_vec()).collect_vec();
        assert_eq!(words, [&[3, 2, 3][..], &[1], &[0, 2], &[97, 98, 98, 195, 169], &[0, 0, 2, 3, 5]]);
        assert_eq!(print_form(&Tree::Leaf(inputs[0].clone())), print_form(&Tree::Leaf(left)));
    }
}
