//! Reductions, buckets and scans: loops that feed a sink with an operator.

use itertools::Itertools;

use super::element::Element;
use super::repeat::with_ids;
use super::value::{Id, Leaf, Value};
use super::{Result, Stager};
use crate::ir::{BinaryOp, OpenLoop, Operator, Sink, SinkKind};

/// How elements combine.
pub enum Combine<'m> {
    /// Each scalar of an element on its own.
    BuiltIn(BinaryOp),
    /// Likewise, giving the position of the first best.
    Position { greatest: bool },
    /// By a function of two elements, which hold no arrays and have the type of `init`.
    Custom { op: Value<'m>, init: Value<'m> },
}

/// Sends each row to one of `count` results.
pub struct Buckets {
    pub count: Id,
    pub keys: Leaf,
}

impl<'m> Stager<'m> {
    /// Combines all that the first `axes` axes of `xs` run over, of which there is at least one.
    pub fn reduce(
        &mut self,
        combine: &Combine<'m>,
        xs: &Value<'m>,
        axes: usize,
        buckets: Option<Buckets>,
    ) -> Result<Value<'m>> {
        let shape = self.shape(xs)[..axes].to_vec();
        let custom = match combine {
            Combine::Custom { op, init } => Some((self.operator(op, init, buckets.is_some())?, init)),
            _ => None,
        };
        let nest = self.open_nest(&shape)?;
        let (open, cells) = (&nest.loops[0], Vec::from_iter(buckets.as_ref().map(|buckets| buckets.count)));
        let cell = Vec::from_iter(buckets.map(|buckets| self.checked_key(&buckets, &nest.indices)).transpose()?);
        let result = match custom {
            Some((operator, init)) => {
                let (sink, element) =
                    (self.custom_sink(open, operator, init, &cells), self.at_indices(xs, &nest.indices)?);
                let scalars = self.align(&element, init)?.iter().map(|leaf| leaf.id).collect_vec();
                self.build.emit(sink.id, &cell, &scalars);
                init.with_leaves(cells.len() as isize, &mut with_ids(init, &sink.results).leaves().into_iter())
            }
            None => self.map_leaves(xs, cells.len() as isize - axes as isize, |stager, leaf| {
                let row = stager.sizes(leaf).split_off(axes);
                let inner = stager.open_nest(&row)?;
                let scalar = stager.read(leaf, &[&nest.indices[..], &inner.indices].concat());
                let (ty, sizes, cell) =
                    (leaf.element.ty(), [&cells[..], &row].concat(), [&cell[..], &inner.indices].concat());
                let result = if let Combine::BuiltIn(op) = *combine {
                    let sink = stager.build.reduce_sink(open, op, ty, &sizes);
                    stager.build.emit(sink.id, &cell, &[scalar.id]);
                    Leaf { id: sink.results[0], element: leaf.element.settled(), stretching: 0, ..leaf }
                } else {
                    let sink = stager.build.best_sink(
                        open,
                        matches!(combine, Combine::Position { greatest: true }),
                        ty,
                        &sizes,
                    );
                    let position = stager.flat_position(&nest.indices, &shape);
                    stager.build.emit(sink.id, &cell, &[scalar.id, position]);
                    stager.typed(sink.results[1])
                };
                stager.close_nest(inner);
                Ok(result)
            })?,
        };
        self.close_nest(nest);
        Ok(result)
    }

    /// The inclusive scan of elements that hold no arrays and have the type of `init`.
    pub fn scan(&mut self, xs: &Value<'m>, init: &Value<'m>, op: &Value<'m>) -> Result<Value<'m>> {
        let (operator, count) = (self.operator(op, init, false)?, self.shape(xs)[0]);
        let row = self.shape(xs).split_off(1);
        let shape = [&[count], &row[..]].concat();
        let mut loops = row.iter().chain([&count]).map(|&size| self.build.begin_loop(size)).collect_vec();
        let mut cell = loops.iter().map(|open| open.index).collect_vec();
        cell.rotate_right(1);
        let (sink, element) = (self.custom_sink(&loops[row.len()], operator, init, &[]), self.at_indices(xs, &cell)?);
        let scalars = self.align(&element, init)?.iter().map(|leaf| leaf.id).collect_vec();
        let before = self.build.emit_running(sink.id, &scalars);
        let totals = self.combine(op, init, &before, &scalars)?;
        let result = self.map_leaves(&with_ids(init, &totals), shape.len() as isize, |stager, total| {
            let sink = stager.build.write_sink(&loops[0], total.element.ty(), &shape);
            stager.build.emit(sink.id, &cell, &[total.id]);
            Ok(stager.like(total, sink.results[0]))
        })?;
        loops.drain(..).rev().for_each(|open| self.build.end_loop(open));
        Ok(result)
    }

    /// `start`, converted to the narrowest types that hold whatever `step` makes of a value of those types.
    pub fn settle(&mut self, start: &Value<'m>, step: &Value<'m>) -> Result<Value<'m>> {
        let mut start = self.map_leaves(start, 0, Self::storable)?;
        loop {
            // The state of a loop that is then thrown away stands for any value of its type.
            let (leaves, rounds) = (start.leaves(), self.build.integer(2));
            let open = self.build.begin_repeat(rounds, &leaves.iter().map(|leaf| leaf.id).collect_vec(), |_, _| true);
            let any = self.map_leaves(&with_ids(&start, &open.state), 0, |_, leaf| match leaf.element {
                Element::Literal { low, high } => {
                    Ok(Leaf { element: Element::Literal { low: low.min(0), high: high.max(1) }, ..leaf })
                }
                _ => Ok(leaf),
            })?;
            let next = self.call(step, vec![any])?;
            let next = self.align(&next, &start)?;
            self.build.suspend();

            let mut widened = Vec::new();
            for (&leaf, next) in leaves.iter().zip(next) {
                let mix = self.mix(leaf, next)?;
                widened.push(self.convert(leaf, mix.element.settled())?);
            }
            if widened.iter().zip(&leaves).all(|(new, old)| new.element == old.element) {
                return Ok(start);
            }
            start = start.with_leaves(0, &mut widened.into_iter());
        }
    }

    fn checked_key(&mut self, buckets: &Buckets, indices: &[Id]) -> Result<Id> {
        let key = self.read(buckets.keys, indices);
        let key = self.as_integer(&key.into())?;
        let in_bounds = self.build.in_bounds(key, buckets.count);
        self.check(in_bounds, "the key {} is outside 0..{}", &[key, buckets.count]).map(|()| key)
    }

    fn operator(&mut self, op: &Value<'m>, init: &Value<'m>, commutative: bool) -> Result<Operator> {
        let sides = self.build.begin_operator(&init.leaves().iter().map(|leaf| leaf.element.ty()).collect_vec());
        let results = self.combine(op, init, &sides.0, &sides.1)?;
        Ok(self.build.end_operator(sides, results, commutative))
    }

    /// Applies `op` to the scalars of two values like `model`.
    fn combine(&mut self, op: &Value<'m>, model: &Value<'m>, left: &[Id], right: &[Id]) -> Result<Vec<Id>> {
        let result = self.call(op, vec![with_ids(model, left), with_ids(model, right)])?;
        let leaves = self.align(&result, model)?.into_iter().zip(model.leaves());
        leaves.map(|(leaf, model)| Ok(self.widen(leaf, model.element.ty())?.id)).collect()
    }

    fn custom_sink(&mut self, open: &OpenLoop, operator: Operator, init: &Value, shape: &[Id]) -> Sink {
        let (identity, elements): (Vec<_>, Vec<_>) =
            init.leaves().iter().map(|leaf| (leaf.id, leaf.element.ty())).unzip();
        self.build.sink(open, SinkKind::Reduce { operator, identity }, &elements, shape)
    }
}
