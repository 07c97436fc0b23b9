//! The text for the words that running code reports, when it prints or fails a check.

use crate::{Array, Dictionary, Scalar, ScalarType, Tree, print_form};

impl Dictionary {
    /// A printed line without its end, given the element type and rank of each leaf of each argument.
    pub fn line(&self, arguments: &[Tree<(ScalarType, usize)>], mut words: &[u64]) -> Option<String> {
        let texts = arguments.iter().map(|argument| {
            let value = argument.try_map(&mut |&(element, rank)| self.take(&mut words, element, rank).ok_or(()));
            Some(print_form(&value.ok()?))
        });
        Some(texts.collect::<Option<Vec<_>>>()?.join(" "))
    }

    /// The message of a failed check, whose values have these types.
    pub fn fault_message(&self, template: &str, types: &[ScalarType], mut words: &[u64]) -> String {
        let values = types.iter().map_while(|&element| self.take(&mut words, element, 0));
        fill(template, values.map(|value| print_form(&Tree::Leaf(value))))
    }

    /// Reads one leaf: its sizes, then a word for each element.
    fn take(&self, words: &mut &[u64], element: ScalarType, rank: usize) -> Option<Array> {
        let shape: Vec<_> = words.split_off(..rank)?.iter().map(|&size| size as usize).collect();
        let scalars = words.split_off(..shape.iter().product())?.iter().map(|&word| Scalar::from_word(element, word));
        Some(self.attach(Array::from_scalars(element, shape, scalars)))
    }
}

/// Puts the next value in place of each `{}`; `{{` and `}}` are braces.
fn fill(template: &str, mut values: impl Iterator<Item = String>) -> String {
    let (mut message, mut characters) = (String::new(), template.chars().peekable());
    while let Some(character) = characters.next() {
        if character == '{' && characters.next_if_eq(&'}').is_some() {
            message.extend(values.next());
            continue;
        }
        characters.next_if(|&next| next == character && matches!(next, '{' | '}'));
        message.push(character);
    }
    message
}
