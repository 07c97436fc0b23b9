//! A value seen from the outside in, a row at a time, although tables are stored by column.

use crate::{Array, Scalar, ScalarType, Tree, Value};

/// The part of a value that indexing its first `depth` axes selects.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    tree: &'a Value,
    depth: usize,
    /// The row-major position within the axes already indexed.
    position: usize,
    /// How many of the indexed axes belong to the table at `tree`.
    table_depth: usize,
}

/// The outermost level of a [`View`].
pub(crate) enum Level<'a> {
    Scalar(Scalar),
    Text(&'a str),
    List(Rows<'a>),
    Tuple(Vec<View<'a>>),
    Record(Vec<(&'a str, View<'a>)>),
}

#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    parent: View<'a>,
    pub len: usize,
}

impl<'a> View<'a> {
    pub fn new(tree: &'a Value) -> Self {
        Self { tree, depth: 0, position: 0, table_depth: 0 }
    }

    pub fn level(self) -> Level<'a> {
        let inner = |tree| Self { tree, table_depth: 0, ..self };
        let rows = |array: &Array| Level::List(Rows { parent: self, len: array.shape()[self.depth] });
        match self.tree {
            Tree::Leaf(array) if self.depth < array.shape().len() => rows(array),
            Tree::Leaf(array) if array.element() == ScalarType::Str => Level::Text(array.text(self.position)),
            Tree::Leaf(array) => Level::Scalar(array.get(self.position)),
            Tree::Tuple(items) => Level::Tuple(items.iter().map(inner).collect()),
            Tree::Record(fields) => Level::Record(fields.iter().map(|(name, field)| (&**name, inner(field))).collect()),
            Tree::Table { rank, row } if self.table_depth == *rank => inner(row).level(),
            Tree::Table { row, .. } => match row.leaves().first() {
                Some(column) => rows(column),
                None => Level::List(Rows { parent: self, len: 0 }),
            },
        }
    }
}

impl<'a> Rows<'a> {
    pub fn get(self, index: usize) -> View<'a> {
        let View { tree, depth, position, table_depth } = self.parent;
        View { tree, depth: depth + 1, position: position * self.len + index, table_depth: table_depth + 1 }
    }

    pub fn iter(self) -> impl Iterator<Item = View<'a>> {
        (0..self.len).map(move |index| self.get(index))
    }
}

impl Array {
    /// The string at a row-major position of an array of `str`, which must have its dictionary.
    pub fn text(&self, position: usize) -> &str {
        let dictionary = self.dictionary().expect("an array of str has a dictionary");
        dictionary.get(self.get(position).word() as usize)
    }
}
