//! Slices from the start of an array that the library can make for less than the whole, such as a sort's.

use itertools::Itertools;

use super::index::{Key, Selection};
use super::repeat::with_ids;
use super::value::{Id, Value};
use super::{Result, Stager};

#[derive(Clone)]
pub struct Front<'m> {
    whole: Value<'m>,
    axis: usize,
    /// Takes the slice and its length, and gives an equal array.
    make: Value<'m>,
}

/// An array's leaves, and the depth at which it was made: a loop that takes many fronts does better with the whole.
pub type FrontKey = (Vec<Id>, usize);

impl<'m> Stager<'m> {
    pub fn offer_front(&mut self, whole: &Value<'m>, axis: usize, make: &Value<'m>) {
        self.fronts.insert(self.front_key(whole), Front { whole: whole.clone(), axis, make: make.clone() });
    }

    /// `taken`, which is the selection from `array`, or an equal value that may not need the whole.
    pub fn cheaper_front(
        &mut self,
        array: &Value<'m>,
        keys: &[Key],
        selection: &Selection,
        taken: Value<'m>,
    ) -> Result<Value<'m>> {
        let front = self.fronts.get(&self.front_key(array)).filter(|front| self.is_front(keys, front.axis));
        let Some(Front { whole, axis, make }) = front.cloned() else { return Ok(taken) };
        // `array` may hold the same columns under other names.
        let arguments = vec![self.take(&whole, selection)?, self.typed(selection.shape[axis]).into()];
        let made = self.call(&make, arguments)?;
        Ok(with_ids(&taken, &made.leaves().iter().map(|leaf| leaf.id).collect_vec()))
    }

    fn front_key(&self, array: &Value<'m>) -> FrontKey {
        (array.leaves().iter().map(|leaf| leaf.id).collect(), self.build.depth())
    }

    /// Whether the keys take the start of an axis, and all of the others.
    fn is_front(&self, keys: &[Key], axis: usize) -> bool {
        let Some((Key::Slice(start, Some(_)), before)) = keys.split_last() else { return false };
        before.len() == axis
            && before.iter().all(|key| matches!(key, Key::Slice(None, None)))
            && start.is_none_or(|start| self.build.values.integer(start) == Some(0))
    }
}
