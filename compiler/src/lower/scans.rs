//! Running totals across SIMD lanes or the threads of a warp, and the packed stores of a filter.

use itertools::Itertools;
use raddle_value::ScalarType;

use super::Lowering;
use super::code::Range;
use super::gpu::warps::{ballot, popcount, word};
use super::place::Place;
use super::sinks::Store;
use crate::ir::{self, BinaryOp, Loop, Value};
use crate::lir::{Expr, Intrinsic, Type};
use crate::mapping::{Spread, WARP, needs_order};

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

    /// Feeds a tile's values to a scalar total whose operator needs their order, by combining neighbours.
    pub(super) fn fold_in_order(&mut self, store: &Store<'a>, emitted: &[Value]) {
        let own = emitted.iter().zip(store.sink.identity()).map(|(&value, &identity)| {
            let value = self.get(value).spread(self.lane_type(ScalarType::Bool));
            self.atom("", self.mask().unwrap_or(Expr::truth(true)).select(value, self.get(identity)))
        });
        let mut totals = own.collect_vec();
        for level in (0..totals[0].ty.lanes().unwrap_or(1).ilog2()).rev() {
            let [left, right] = [0, 1].map(|first| {
                let half = |total: &Expr| {
                    let [whole, half] = [2, 1].map(|lanes| Type::Vector(total.ty.element(), lanes << level));
                    match total.clone().spread(whole) {
                        total if level == 0 => total.lane(first.into()),
                        total => Expr::intrinsic(half, Intrinsic::Alternate(first), vec![total]),
                    }
                };
                totals.iter().map(half).collect()
            });
            totals = self.merge(store.sink, left, right, true);
        }
        for (place, total) in store.places.iter().zip(self.merge(store.sink, store.read(&0.into()), totals, true)) {
            self.write(place, 0.into(), total);
        }
    }

    /// Some rounds of a loop that a warp deals out and scans. The threads past its end take part only in the scans.
    pub(super) fn rounds_of_scan(&mut self, inner: &'a Loop, rounds: Range, member: &Expr) {
        let end = self.atom("end", (rounds.end * WARP).min(self.get(inner.extent)));
        let scanned =
            |node: &ir::Node| inner.sinks.iter().any(|sink| node.emits_to(sink.id) && needs_order(inner, sink));
        let (batch, range) = (self.batch(inner), Range::new(rounds.start * WARP, end.clone()).by(WARP));
        self.in_batches(inner, batch, range, member, &|_, index| index, &mut |this, index, exists| {
            let exists = this.atom("exists", exists);
            let any_exists = if exists.as_constant().is_some() {
                exists.clone()
            } else {
                (index.clone() - member.clone()).less(end.clone())
            };
            let round = |this: &mut Self| {
                for part in inner.body.nodes.split_inclusive(scanned) {
                    match part.split_last() {
                        Some((last @ ir::Node { op: ir::Op::Emit { sink, values, .. }, .. }, before))
                            if scanned(last) =>
                        {
                            this.nodes_where(&exists, before);
                            this.scan_warp(
                                &this.stores[sink].clone(),
                                (member.clone(), &exists),
                                values,
                                &last.results,
                            );
                        }
                        _ => this.when(exists.clone(), |this| this.nodes(part)),
                    }
                }
            };
            this.when(any_exists, |this| this.at_index(inner, index, round));
        });
    }

    /// Their results are scalars, and zero in the threads that skip them.
    fn nodes_where(&mut self, condition: &Expr, nodes: &'a [ir::Node]) {
        if condition.as_constant().is_some() {
            return self.nodes(nodes);
        }
        let kept = nodes.iter().flat_map(ir::Node::outputs).map(|value| {
            (value, self.declare(&self.name_of(value, "value"), Expr::from(0).cast(self.values[value].element)))
        });
        let kept = kept.collect_vec();
        self.when(condition.clone(), |this| {
            this.nodes(nodes);
            kept.iter().for_each(|&(value, var)| this.assign(var, this.get(value)));
        });
        self.scalars.extend(kept.into_iter().map(|(value, var)| (value, var.into())));
    }

    /// Feeds each thread's values to a total that they all hold, and defines the total before this thread's.
    fn scan_warp(&mut self, store: &Store<'a>, (member, exists): (Expr, &Expr), emitted: &[Value], running: &[Value]) {
        self.perform(Intrinsic::SyncWarp, Vec::new());
        let (sink, (least, most)) = (store.sink, self.values[emitted[0]].range);
        let is_integer_sum = sink.is_sum() && self.values[emitted[0]].element.is_integer();
        let is_narrow =
            is_integer_sum && least.abs().max(most.abs()) < 1 << 26 && store.elements() == [ScalarType::I64];
        let types = if is_narrow { vec![ScalarType::I32] } else { store.elements() };
        let typed = |this: &Self, values: &[Value]| {
            values.iter().zip(&types).map(|(&value, &ty)| this.get(value).cast(ty)).collect_vec()
        };
        let identity = typed(self, sink.identity());
        let own = typed(self, emitted).into_iter().zip(&identity);
        let own = own.map(|(own, identity)| self.atom("", exists.clone().select(own, identity.clone()))).collect_vec();
        let [before, whole] = match is_integer_sum {
            true => self.sum_in_warp(store, &member, own[0].clone(), least >= 0 && most <= 1).map(|total| vec![total]),
            false => {
                let totals = self.combine_earlier(sink, &member, own);
                let before = totals.iter().zip(identity).map(|(total, identity)| {
                    let other = self.snapshot("earlier", total.clone().in_thread(member.clone() + (WARP - 1)));
                    member.clone().equals(0.into()).select(identity, other.into())
                });
                let before = before.collect();
                [
                    before,
                    totals
                        .into_iter()
                        .map(|total| self.snapshot("whole", total.in_thread((WARP - 1).into())).into())
                        .collect(),
                ]
            }
        };
        let widened =
            |values: Vec<Expr>| values.into_iter().zip(store.elements()).map(|(value, ty)| value.cast(ty)).collect();
        self.advance(store, widened(before), widened(whole), running);
    }

    /// The sums of integers over the earlier threads, and over all. Votes count bits, and find the rounds of only zeros.
    fn sum_in_warp(&mut self, store: &Store<'a>, member: &Expr, own: Expr, is_bit: bool) -> [Expr; 2] {
        let own = self.atom("", own);
        let (ty, voters) = (own.ty.element(), self.atom("voters", ballot(own.clone().cast(ScalarType::Bool))));
        if is_bit {
            let earlier = word(1).binary(BinaryOp::Shl, member.clone().cast(ScalarType::U32)) - word(1);
            let count = |bits: Expr| popcount(bits).cast(ty);
            return [count(voters.clone().binary(BinaryOp::And, earlier)), count(voters)];
        }
        let [before, whole] = ["before", "whole"].map(|name| self.declare(name, Expr::from(0).cast(ty)));
        self.when(word(0).less(voters), |this| {
            let total = this.combine_earlier(store.sink, member, vec![own.clone()]).remove(0);
            this.assign(before, Expr::op(ir::Expr::Binary(BinaryOp::Sub, total.clone(), own), true));
            this.assign(whole, total.in_thread((WARP - 1).into()));
        });
        [before.into(), whole.into()]
    }

    /// Each thread's values, combined with those of all earlier threads.
    pub(super) fn combine_earlier(&mut self, sink: &'a ir::Sink, member: &Expr, mut totals: Vec<Expr>) -> Vec<Expr> {
        for distance in (0..WARP.ilog2()).map(|step| 1 << step) {
            let earlier = totals.iter().map(|total| {
                self.snapshot("earlier", total.clone().in_thread(member.clone() + (WARP - distance))).into()
            });
            let earlier = earlier.collect();
            let merged = self.merge(sink, earlier, totals.clone(), true);
            let kept = totals
                .into_iter()
                .zip(merged)
                .map(|(own, merged)| member.clone().less(distance.into()).select(own, merged));
            totals = kept.map(|total| self.atom("total", total)).collect();
        }
        totals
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
