//! Tuples, records and tables over any kind of leaf.

use serde::{Deserialize, Serialize};

/// The structure of a value or a type. Generated code sees only the leaves, in the order of [`Tree::leaves`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tree<L> {
    Leaf(L),
    Tuple(Vec<Tree<L>>),
    Record(Vec<(String, Tree<L>)>),
    /// An array of tuples or records, stored by column: every leaf of `row` starts with the same `rank` axes.
    Table {
        rank: usize,
        row: Box<Tree<L>>,
    },
}

impl<L> Tree<L> {
    pub fn leaves(&self) -> Vec<&L> {
        let mut leaves = Vec::new();
        self.map(&mut |leaf| leaves.push(leaf));
        leaves
    }

    /// The parts of a record by name, or of a tuple by position; those of a table are its row's.
    pub fn fields(&self) -> Vec<(String, &Self)> {
        match self {
            Self::Leaf(_) => Vec::new(),
            Self::Tuple(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Self::Record(fields) => fields.iter().map(|(name, field)| (name.clone(), field)).collect(),
            Self::Table { row, .. } => row.fields(),
        }
    }

    /// Each leaf with the fields that lead to it, joined by dots. A lone leaf has the empty name.
    pub fn named_leaves(&self) -> Vec<(String, &L)> {
        if let Self::Leaf(leaf) = self {
            return vec![(String::new(), leaf)];
        }
        let mut leaves = Vec::new();
        for (outer, field) in self.fields() {
            for (inner, leaf) in field.named_leaves() {
                leaves.push((if inner.is_empty() { outer.clone() } else { format!("{outer}.{inner}") }, leaf));
            }
        }
        leaves
    }

    /// The same structure over other leaves, visited from left to right.
    pub fn map<'a, M>(&'a self, change: &mut impl FnMut(&'a L) -> M) -> Tree<M> {
        match self.try_map(&mut |leaf| Ok::<M, std::convert::Infallible>(change(leaf))) {
            Ok(tree) => tree,
        }
    }

    pub fn try_map<'a, M, E>(&'a self, change: &mut impl FnMut(&'a L) -> Result<M, E>) -> Result<Tree<M>, E> {
        Ok(match self {
            Self::Leaf(leaf) => Tree::Leaf(change(leaf)?),
            Self::Tuple(items) => Tree::Tuple(items.iter().map(|item| item.try_map(change)).collect::<Result<_, E>>()?),
            Self::Record(fields) => Tree::Record(
                fields
                    .iter()
                    .map(|(name, field)| Ok((name.clone(), field.try_map(change)?)))
                    .collect::<Result<_, E>>()?,
            ),
            Self::Table { rank, row } => Tree::Table { rank: *rank, row: Box::new(row.try_map(change)?) },
        })
    }
}
