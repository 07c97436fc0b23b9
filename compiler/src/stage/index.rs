//! Subscripts: which cells they name, and reading those.

use std::ops::Range;

use itertools::Itertools;

use super::element::Element;
use super::value::{Id, Leaf, Value};
use super::{Result, StageError, Stager};
use crate::ir::BinaryOp;
use crate::syntax::ast::{self, Expr, ExprKind, Subscript, UnaryOp};

/// One subscript, staged.
#[derive(Clone, Copy)]
pub enum Key {
    At(Id),
    Slice(Option<Id>, Option<Id>),
    NewAxis,
    Indices(Leaf),
    Mask(Leaf),
}

/// Cells of an array's leading axes, arranged in a shape of their own.
#[derive(Default)]
pub struct Selection {
    /// One for each of those axes.
    sources: Vec<Source>,
    /// The sizes of those axes.
    pub sizes: Vec<Id>,
    pub shape: Vec<Id>,
    /// The axes of `shape` that `None` made.
    new_axes: Vec<usize>,
    /// The axes of `shape` that index arrays run along.
    gathered: Range<usize>,
}

/// Where the index into one axis comes from.
enum Source {
    Fixed(Id),
    /// `start` plus the index along an axis of the selection.
    Offset {
        start: Id,
        axis: usize,
    },
    /// An array, whose elements are in bounds and distinct if a mask made it.
    Gather {
        indices: Leaf,
        from_mask: bool,
    },
}

impl Selection {
    /// A row or an element, unchecked.
    pub fn at(indices: &[Id]) -> Self {
        Self { sources: indices.iter().copied().map(Source::Fixed).collect(), ..Self::default() }
    }

    pub fn axes(&self) -> usize {
        self.sources.len()
    }

    pub fn may_repeat_cells(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, Source::Gather { from_mask: false, .. }))
    }
}

impl<'m> Stager<'m> {
    pub fn keys(&mut self, subscripts: &'m [Subscript]) -> Result<Vec<Key>> {
        let key = |subscript: &'m Subscript| match subscript {
            Subscript::At(index) => self.at(index.span, |stager| stager.key(index)),
            Subscript::Slice(start, end) => {
                let mut bound = |bound: &'m Option<Expr>| {
                    bound
                        .as_ref()
                        .map(|bound| self.refuse_negative(bound).and_then(|()| self.integer(bound)))
                        .transpose()
                };
                Ok(Key::Slice(bound(start)?, bound(end)?))
            }
        };
        subscripts.iter().map(key).collect()
    }

    pub fn index(&mut self, array: &Value<'m>, keys: &[Key]) -> Result<Value<'m>> {
        match (array.as_tuple(), keys) {
            (Some(fields), &[key @ Key::At(_)]) => Ok(fields[self.tuple_range(fields.len(), key)?.start].clone()),
            (Some(fields), &[key]) => Ok(Value::tuple(fields[self.tuple_range(fields.len(), key)?].to_vec())),
            (_, &[Key::Mask(mask)]) => {
                self.check_mask(mask, array, 0)?;
                self.call_library("kept_by", vec![array.clone(), mask.into()])
            }
            _ => {
                let selection = self.selection(array, keys)?;
                let taken = self.take(array, &selection)?;
                self.cheaper_front(array, keys, &selection, taken)
            }
        }
    }

    /// A row or an element, unchecked.
    pub fn at_indices(&mut self, array: &Value<'m>, indices: &[Id]) -> Result<Value<'m>> {
        self.take(array, &Selection::at(indices))
    }

    pub fn take(&mut self, array: &Value<'m>, selection: &Selection) -> Result<Value<'m>> {
        let (axes, rank) = (selection.axes(), selection.shape.len());
        self.map_leaves(array, rank as isize - axes as isize, |stager, leaf| {
            let sizes = stager.sizes(leaf);
            let shape = [&selection.shape, &sizes[axes..]].concat();
            let taken = stager.tabulate(&shape, |stager, indices| {
                let cell = stager.locate(selection, &indices[..rank])?;
                Ok(stager.read(leaf, &[&cell, &indices[rank..]].concat()))
            })?;
            // An axis that stretched still does, if it is taken whole.
            let whole = selection.sources.iter().enumerate().filter_map(|(own, source)| match *source {
                Source::Offset { axis, .. } if shape[axis] == sizes[own] => Some((own, axis)),
                _ => None,
            });
            let kept =
                whole.chain((axes..sizes.len()).zip(rank..)).filter(|(own, _)| leaf.stretches(sizes.len() - 1 - own));
            let stretching = kept.map(|(_, axis)| axis).chain(selection.new_axes.iter().copied());
            Ok(Leaf {
                stretching: stretching.map(|axis| 1_u64.unbounded_shl((shape.len() - 1 - axis) as u32)).sum(),
                ..taken
            })
        })
    }

    /// The cell that stands at a position in the selection.
    pub fn locate(&mut self, selection: &Selection, position: &[Id]) -> Result<Vec<Id>> {
        let index = |(own, source): (usize, &Source)| match *source {
            Source::Fixed(index) => Ok(index),
            Source::Offset { start, axis } => Ok(self.build.binary(BinaryOp::Add, start, position[axis])),
            Source::Gather { indices, from_mask } => {
                let index = self.read_repeated(indices, &position[selection.gathered.clone()]);
                let index = self.as_integer(&index.into())?;
                if from_mask { Ok(index) } else { self.checked_index(index, selection.sizes[own]) }
            }
        };
        selection.sources.iter().enumerate().map(index).collect()
    }

    /// Checks all but the elements of index arrays, which [`Self::locate`] checks.
    pub fn selection(&mut self, array: &Value<'m>, keys: &[Key]) -> Result<Selection> {
        let mut sizes = self.shape(array);
        let axes = keys.iter().map(|&key| self.axes_taken(key)).sum();
        if axes > sizes.len() || sizes.is_empty() && !matches!(array, Value::Leaf(_)) {
            return self.fail(StageError::TooManySubscripts(self.describe(array), sizes.len()));
        }
        sizes.truncate(axes);
        let mut selection = Selection { sizes, ..Selection::default() };
        // Where among the other axes each index or index array stands.
        let mut places = Vec::new();
        for &key in keys {
            let own = selection.axes();
            match key {
                Key::At(index) => {
                    selection.sources.push(Source::Fixed(self.checked_index(index, selection.sizes[own])?))
                }
                Key::Indices(indices) => selection.sources.push(Source::Gather { indices, from_mask: false }),
                Key::Mask(mask) => {
                    self.check_mask(mask, array, own)?;
                    let positions = self.true_positions(mask)?;
                    selection
                        .sources
                        .extend(positions.into_iter().map(|indices| Source::Gather { indices, from_mask: true }));
                }
                Key::NewAxis => {
                    selection.new_axes.push(selection.shape.len());
                    selection.shape.push(self.build.integer(1));
                    continue;
                }
                Key::Slice(start, end) => {
                    let (start, size) = self.checked_slice(start, end, selection.sizes[own])?;
                    selection.sources.push(Source::Offset { start, axis: selection.shape.len() });
                    selection.shape.push(size);
                    continue;
                }
            }
            places.push(selection.shape.len());
        }
        // As in NumPy, the axes of index arrays go first if a slice stands between two of them.
        self.insert_gathered_axes(&mut selection, places.into_iter().all_equal_value().unwrap_or(0))?;
        Ok(selection)
    }

    pub fn check_mask(&mut self, mask: Leaf, array: &Value, first_axis: usize) -> Result<()> {
        let shape = self.shape(array);
        if first_axis + self.rank(mask) > shape.len() {
            return self.fail(StageError::TooManySubscripts(self.describe(array), shape.len()));
        }
        for (own, &size) in self.sizes(mask).into_iter().zip(&shape[first_axis..]) {
            self.same_size(own, size, "a mask of size {} does not fit an axis of size {}")?;
        }
        Ok(())
    }

    /// The fields of a tuple of `count` that a known index or slice names.
    pub fn tuple_range(&self, count: usize, key: Key) -> Result<Range<usize>> {
        let known = |id| self.build.values.integer(id).and_then(|position| usize::try_from(position).ok());
        let bounds = match key {
            Key::At(index) => known(index).map(|position| (position, position + 1)),
            Key::Slice(start, end) => start.map_or(Some(0), known).zip(end.map_or(Some(count), known)),
            _ => None,
        };
        match bounds {
            Some((start, end)) if start <= end && end <= count => Ok(start..end),
            _ => self.fail(StageError::TupleIndex(count)),
        }
    }

    fn key(&mut self, index: &'m Expr) -> Result<Key> {
        self.refuse_negative(index)?;
        match self.eval(index)? {
            Value::None => Ok(Key::NewAxis),
            Value::Leaf(leaf) if self.rank(leaf) > 0 && leaf.element == Element::BOOL => Ok(Key::Mask(leaf)),
            Value::Leaf(leaf) if self.rank(leaf) > 0 && leaf.element.ty().is_integer() => Ok(Key::Indices(leaf)),
            value => self.as_integer(&value).map(Key::At),
        }
    }

    fn refuse_negative(&mut self, index: &Expr) -> Result<()> {
        if let ExprKind::Unary(UnaryOp::Negate, inner) = &index.kind
            && let ExprKind::Integer(back @ 1..) = inner.kind
        {
            return self.fail_at(index.span, StageError::NegativeIndex(back));
        }
        Ok(())
    }

    fn axes_taken(&self, key: Key) -> usize {
        match key {
            Key::NewAxis => 0,
            Key::Mask(mask) => self.rank(mask),
            _ => 1,
        }
    }

    fn checked_index(&mut self, index: Id, size: Id) -> Result<Id> {
        let in_bounds = self.build.in_bounds(index, size);
        let message = match self.build.values.integer(index) {
            Some(..0) => "index {} is outside 0..{}; to count from the end, write `x[len(x) - 1]`",
            _ => "index {} is outside 0..{}",
        };
        self.check(in_bounds, message, &[index, size]).map(|()| index)
    }

    /// A slice's start and size.
    fn checked_slice(&mut self, start: Option<Id>, end: Option<Id>, size: Id) -> Result<(Id, Id)> {
        let zero = self.build.integer(0);
        let (start, end) = (start.unwrap_or(zero), end.unwrap_or(size));
        if (start, end) == (zero, size) {
            return Ok((start, end));
        }
        let in_order = [(zero, start), (start, end), (end, size)].map(|(a, b)| self.build.binary(BinaryOp::Le, a, b));
        let fits = in_order.into_iter().fold(self.build.boolean(true), |a, b| self.build.binary(BinaryOp::And, a, b));
        self.check(fits, "the slice {}:{} does not fit an axis of size {}", &[start, end, size])?;
        let length = self.build.binary(BinaryOp::Sub, end, start);
        let is_positive = self.build.binary(BinaryOp::Le, zero, length);
        self.build.assume(is_positive);
        Ok((start, self.build.size(length)))
    }

    /// For each axis of `mask`, the indices of its true elements.
    fn true_positions(&mut self, mask: Leaf) -> Result<Vec<Leaf>> {
        let flat = self.call_library("flatten", vec![mask.into()])?;
        let flat = self.call_library("nonzero", vec![flat])?;
        let (mut rest, mut positions) = (self.as_leaf(&flat)?, Vec::new());
        for size in self.sizes(mask).into_iter().skip(1).rev() {
            positions.push(self.leaf_binary(ast::BinaryOp::Modulo, rest, self.typed(size))?);
            rest = self.leaf_binary(ast::BinaryOp::FloorDivide, rest, self.typed(size))?;
        }
        Ok(positions.into_iter().chain([rest]).rev().collect())
    }

    /// Index arrays line up with each other as operands do, and their shape goes in at `place`.
    fn insert_gathered_axes(&mut self, selection: &mut Selection, place: usize) -> Result<()> {
        let arrays = selection.sources.iter().filter_map(|source| match source {
            Source::Gather { indices, .. } => Some(*indices),
            _ => None,
        });
        let (shape, _) = self.broadcast(&arrays.collect_vec())?;
        let offsets = selection.sources.iter_mut().filter_map(|source| match source {
            Source::Offset { axis, .. } => Some(axis),
            _ => None,
        });
        offsets.chain(&mut selection.new_axes).filter(|axis| **axis >= place).for_each(|axis| *axis += shape.len());
        selection.gathered = place..place + shape.len();
        selection.shape.splice(place..place, shape);
        Ok(())
    }
}
