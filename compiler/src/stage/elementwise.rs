//! Loops over the elements of arrays, and how arrays of different ranks line up.

use itertools::Itertools;

use super::value::{Id, Leaf};
use super::{Result, Stager};
use crate::ir::{BinaryOp, OpenLoop, SinkId};

/// Open parallel loops, one inside another.
pub struct Nest {
    pub loops: Vec<OpenLoop>,
    pub indices: Vec<Id>,
}

const SIZES_DIFFER: &str = "an axis of size {} meets one of size {} (axes line up from the last; only one made by `None` stretches, never a size of 1)";

impl Stager<'_> {
    /// Applies a function of scalars to each element.
    pub fn elementwise<const N: usize>(
        &mut self,
        operands: [Leaf; N],
        apply: impl FnOnce(&mut Self, [Leaf; N]) -> Result<Leaf>,
    ) -> Result<Leaf> {
        self.elementwise_many(&operands, |stager, scalars| apply(stager, std::array::from_fn(|at| scalars[at])))
    }

    pub fn elementwise_many(
        &mut self,
        operands: &[Leaf],
        apply: impl FnOnce(&mut Self, Vec<Leaf>) -> Result<Leaf>,
    ) -> Result<Leaf> {
        let (shape, stretching) = self.broadcast(operands)?;
        let result = self.tabulate(&shape, |stager, indices| {
            let scalars = operands.iter().map(|&operand| stager.read_repeated(operand, indices)).collect();
            apply(stager, scalars)
        })?;
        Ok(Leaf { stretching, ..result })
    }

    /// The shape that `operands` have together, and which of its axes still stretch.
    pub fn broadcast(&mut self, operands: &[Leaf]) -> Result<(Vec<Id>, u64)> {
        let rank = operands.iter().map(|&operand| self.rank(operand)).max().unwrap_or(0);
        let (mut shape, mut stretching) = (Vec::new(), 0_u64);
        for from_last in (0..rank).rev() {
            let firm = operands.iter().filter(|operand| !operand.stretches(from_last));
            let sizes = firm
                .filter_map(|operand| self.build.shape(operand.id).iter().rev().nth(from_last).copied())
                .collect_vec();
            stretching = stretching << 1 | u64::from(sizes.is_empty());
            let first = sizes.first().copied().unwrap_or_else(|| self.build.integer(1));
            shape.push(sizes.into_iter().try_fold(first, |a, b| self.same_size(a, b, SIZES_DIFFER))?);
        }
        Ok((shape, stretching))
    }

    /// Checks that `leaf`, which has no more axes than `shape`, repeats to fill it.
    pub fn check_repeats(&mut self, leaf: Leaf, shape: &[Id]) -> Result<()> {
        for (from_last, (size, &wanted)) in self.sizes(leaf).into_iter().rev().zip(shape.iter().rev()).enumerate() {
            if !leaf.stretches(from_last) {
                self.same_size(size, wanted, SIZES_DIFFER)?;
            }
        }
        Ok(())
    }

    /// Checks that two sizes are equal, and gives the one that is known earlier.
    pub fn same_size(&mut self, a: Id, b: Id, message: &str) -> Result<Id> {
        let equal = self.build.binary(BinaryOp::Eq, a, b);
        self.check(equal, message, &[a, b])?;
        Ok(std::cmp::min_by_key(a, b, |&size| (self.build.values.constant(size).is_none(), size)))
    }

    /// The array that holds `element(indices)` at each position. With no axes, that scalar.
    pub fn tabulate(&mut self, shape: &[Id], element: impl FnOnce(&mut Self, &[Id]) -> Result<Leaf>) -> Result<Leaf> {
        let nest = self.open_nest(shape)?;
        let scalar = element(self, &nest.indices)?;
        let Some(outermost) = nest.loops.first() else { return Ok(scalar) };
        let scalar = self.storable(scalar)?;
        let sink = self.build.write_sink(outermost, scalar.element.ty(), shape);
        self.build.emit(sink.id, &nest.indices, &[scalar.id]);
        self.close_nest(nest);
        Ok(self.like(scalar, sink.results[0]))
    }

    /// Emits each element of `leaf`, repeated to fill `shape`, to the cells that start with `cell`.
    pub fn emit_all(&mut self, sink: SinkId, cell: &[Id], leaf: Leaf, shape: &[Id]) -> Result<()> {
        let nest = self.open_nest(shape)?;
        let scalar = self.read_repeated(leaf, &nest.indices);
        self.build.emit(sink, &[cell, &nest.indices].concat(), &[scalar.id]);
        self.close_nest(nest);
        Ok(())
    }

    pub fn open_nest(&mut self, shape: &[Id]) -> Result<Nest> {
        let loops = shape.iter().map(|&size| self.build.begin_loop(size)).collect_vec();
        self.spend(shape.len())?;
        Ok(Nest { indices: loops.iter().map(|open| open.index).collect(), loops })
    }

    pub fn close_nest(&mut self, nest: Nest) {
        nest.loops.into_iter().rev().for_each(|open| self.build.end_loop(open));
    }

    /// An element, unchecked.
    pub fn read(&mut self, leaf: Leaf, indices: &[Id]) -> Leaf {
        let id = self.build.read(leaf.id, indices);
        self.like(leaf, id)
    }

    /// The element that lines up with a position in an array of the same or a higher rank.
    pub fn read_repeated(&mut self, leaf: Leaf, indices: &[Id]) -> Leaf {
        let (own, zero) = (&indices[indices.len() - self.rank(leaf)..], self.build.integer(0));
        let own = own
            .iter()
            .enumerate()
            .map(|(axis, &index)| if leaf.stretches(own.len() - 1 - axis) { zero } else { index });
        self.read(leaf, &own.collect_vec())
    }

    /// The row-major position of `indices` in `shape`.
    pub fn flat_position(&mut self, indices: &[Id], shape: &[Id]) -> Id {
        indices.iter().zip(shape).fold(self.build.integer(0), |position, (&index, &size)| {
            let start = self.build.binary(BinaryOp::Mul, position, size);
            self.build.binary(BinaryOp::Add, start, index)
        })
    }
}
