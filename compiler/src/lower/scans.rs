//! Running totals across SIMD lanes or the threads of a warp, and the packed stores of a filter.

use itertools::Itertools;
use raddle_value::ScalarType;

use super::Lowering;
use super::place::Place;
use super::sinks::Store;
use crate::ir::{self, BinaryOp, Value};
use crate::lir::{Expr, Intrinsic};
use crate::mapping::{Spread, WARP};

/// A value that is one more in each lane of `mask` than in the one before.
#[derive(Clone)]
pub struct Packed {
    first: Expr,
    mask: Option<Expr>,
}

impl<'a> Lowering<'a> {
    /// Feeds a tile's values to a scalar total, and defines the total before each lane.
    pub(super) fn scan_lanes(&mut self, store: &Store<'a>, emitted: &[Value], running: &[Value]) {
        let (sink, active) = (store.sink, self.among_active(Expr::truth(true)));
        let lanes = active.ty.lanes().unwrap_or(1);
        let carried =
            store.read(&0.into()).into_iter().map(|total| Expr::from(self.snapshot("carried", total))).collect_vec();
        let counts =
            sink.is_sum() && self.values.integer(emitted[0]) == Some(1) && carried[0].ty.element() == ScalarType::I64;
        let types = if counts { vec![ScalarType::I32] } else { store.elements() };
        let identity = self
            .get_all(sink.identity())
            .into_iter()
            .zip(&types)
            .map(|(identity, &ty)| identity.cast(ty))
            .collect_vec();
        let shifted = |values: &[Expr], by: usize| {
            let shift = |(value, fill): (&Expr, &Expr)| {
                Expr::intrinsic(value.ty, Intrinsic::Shift(by), vec![value.clone(), fill.clone()])
            };
            values.iter().zip(&identity).map(shift).collect_vec()
        };
        let own = emitted.iter().zip(&identity).map(|(&value, identity)| {
            let value = self.get(value).cast(identity.ty.element()).spread(active.ty);
            self.atom("", self.mask().unwrap_or(Expr::truth(true)).select(value, identity.clone()))
        });
        let mut totals = own.collect_vec();
        for step in 0..lanes.ilog2() {
            totals = self.merge(sink, shifted(&totals, 1 << step), totals, true);
        }
        let widened = |values: Vec<Expr>| {
            values.into_iter().zip(store.elements()).map(|(value, ty)| value.cast(ty)).collect_vec()
        };
        let before = widened(shifted(&totals, 1));
        let whole = match counts {
            true => vec![Expr::intrinsic(carried[0].ty, Intrinsic::Count, vec![active])],
            false => totals.into_iter().map(|total| total.lane((lanes - 1).into())).collect(),
        };
        let packed = counts.then(|| (running[0], Packed { first: carried[0].clone(), mask: self.mask() }));
        self.tile.iter_mut().for_each(|tile| tile.packed.extend(packed.clone()));
        self.advance(store, before, whole, running);
    }

    /// Feeds each thread's values to a total that they all hold, and defines the total before this thread's.
    pub(super) fn scan_warp(&mut self, store: &Store<'a>, member: Expr, emitted: &[Value], running: &[Value]) {
        let (sink, types) = (store.sink, store.elements());
        let typed = |this: &Self, values: &[Value]| {
            values.iter().zip(&types).map(|(&value, &ty)| this.get(value).cast(ty)).collect_vec()
        };
        let (mut totals, identity) = (typed(self, emitted), typed(self, sink.identity()));
        let shifted = |this: &mut Self, totals: &[Expr], by: usize| {
            let earlier = totals.iter().zip(&identity).map(|(total, identity)| {
                let other = this.snapshot("earlier", total.clone().in_thread(member.clone() + (WARP - by)));
                member.clone().less(by.into()).select(identity.clone(), other.into())
            });
            earlier.collect_vec()
        };
        self.perform(Intrinsic::SyncWarp, Vec::new());
        for step in 0..WARP.ilog2() {
            let earlier = shifted(self, &totals, 1 << step);
            totals = self.merge(sink, earlier, totals, true);
        }
        let before = shifted(self, &totals, 1);
        let whole =
            totals.into_iter().map(|total| self.snapshot("whole", total.in_thread((WARP - 1).into())).into()).collect();
        self.advance(store, before, whole, running);
    }

    /// Defines the running totals from those within a round, and adds the whole round to the store.
    fn advance(&mut self, store: &Store<'a>, before: Vec<Expr>, whole: Vec<Expr>, running: &[Value]) {
        let carried = store.read(&0.into());
        let spread = carried.iter().map(|total| total.clone().spread(before[0].ty)).collect();
        for (&result, before) in running.iter().zip(self.merge(store.sink, spread, before, true)) {
            self.define(result, before.cast(self.values[result].element));
        }
        for (place, total) in store.places.iter().zip(self.merge(store.sink, carried, whole, true)) {
            self.write(place, 0.into(), total);
        }
    }

    /// Notes that adding a uniform value to a packed one leaves it packed.
    pub(super) fn follow_packed(&mut self, expr: ir::Expr, result: Value) {
        let (Some(tile), ir::Expr::Binary(BinaryOp::Add, a, b)) = (&self.tile, expr) else { return };
        let moved = [(a, b), (b, a)].into_iter().find_map(|(packed, shift)| {
            let packed = tile.packed.get(&packed).filter(|_| self.spread(shift) == Spread::Uniform)?;
            Some((result, Packed { first: packed.first.clone() + self.get(shift), mask: packed.mask.clone() }))
        });
        self.tile.iter_mut().for_each(|tile| tile.packed.extend(moved.clone()));
    }

    /// Writes the active lanes side by side, if that is what the indices say, and tells whether it is.
    pub(super) fn store_packed(&mut self, place: &Place, indices: &[Value], value: &Expr) -> bool {
        let (Some(tile), &[index]) = (&self.tile, indices) else { return false };
        let is_plain = place.lanes.is_none() && place.scale == 1;
        let Some(packed) = tile.packed.get(&index).filter(|packed| is_plain && packed.mask == self.mask()) else {
            return false;
        };
        let (pointer, active) =
            (Expr::offset(place.var, place.position(packed.first.clone())), self.among_active(Expr::truth(true)));
        self.perform(Intrinsic::Pack, vec![pointer, value.clone().spread(active.ty), active]);
        true
    }
}
