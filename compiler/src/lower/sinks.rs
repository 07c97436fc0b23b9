//! Sinks: how each is started, fed, merged with another copy of itself, and finished.

use itertools::Itertools;
use raddle_value::ScalarType;

use super::Lowering;
use super::code::Range;
use super::place::{Cell, Place};
use crate::ir::{BinaryOp, Operator, Sink, SinkId, Value};
use crate::lir::{Expr, Intrinsic, Type};
use crate::mapping::{Gathers, Home};

/// Where the emits to a sink go for now.
#[derive(Clone)]
pub struct Store<'a> {
    pub sink: &'a Sink,
    /// One for each component.
    pub places: Vec<Place>,
    /// Whether it is a float sum with too many terms to add one after another in its own type.
    pub is_long: bool,
    /// For a reduction that the threads of a GPU share.
    pub home: Option<Home>,
}

impl<'a> Store<'a> {
    pub fn new(sink: &'a Sink, places: Vec<Place>) -> Self {
        Self { sink, places, is_long: false, home: None }
    }

    pub fn read(&self, cell: &Expr) -> Vec<Expr> {
        self.places.iter().map(|place| place.read(cell.clone())).collect()
    }

    pub fn elements(&self) -> Vec<ScalarType> {
        self.places.iter().map(Place::element).collect()
    }

    /// The same cells, `distance` elements further on.
    pub fn shifted(&self, distance: &Expr) -> Self {
        let shifted = |place: &Place| Place { offset: place.offset.clone() + distance.clone(), ..place.clone() };
        Self { places: self.places.iter().map(shifted).collect(), ..self.clone() }
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn is_float_sum(&self, sink: &Sink) -> bool {
        sink.is_sum() && self.values[sink.results[0]].element.is_float()
    }

    /// The types of a reduction's components, with a long sum in `f64`.
    pub(super) fn total_types(&self, sink: &Sink, is_long: bool) -> Vec<ScalarType> {
        sink.results.iter().map(|&result| if is_long { ScalarType::F64 } else { self.values[result].element }).collect()
    }

    /// A new copy of a reduction, holding its identity.
    pub(super) fn start(
        &mut self,
        sink: &'a Sink,
        role: &str,
        types: &[ScalarType],
        lanes: Option<usize>,
    ) -> Store<'a> {
        let places = sink.results.iter().zip(types).zip(sink.identity()).map(|((&result, &element), &identity)| {
            let name = format!("{}{role}", self.name_of(result, kind_of(sink, result)));
            let start = self.get(identity).cast(element).spread(Type::with_lanes(element, lanes));
            if sink.shape.is_empty() {
                return Place { mask: self.mask(), ..Place::whole(self.declare(&name, start)) };
            }
            let place = self.new_local(&name, element, &sink.shape, lanes);
            self.fill(&place, self.cells(&sink.shape), start);
            place
        });
        Store::new(sink, places.collect())
    }

    /// Sets some cells of a reduction to its identity.
    pub(super) fn clear(&mut self, store: &Store, cells: Range) {
        self.each("cell", cells, |this, cell| {
            for (place, &identity) in store.places.iter().zip(store.sink.identity()) {
                this.write(place, cell.clone(), this.get(identity).cast(place.element()));
            }
        });
    }

    pub(super) fn emit(&mut self, sink: SinkId, indices: &[Value], values: &[Value], running: &[Value]) {
        let store = self.stores[&sink].clone();
        if let Some(chain) = self.chain.clone().filter(|chain| chain.components.contains(&store.sink.results[0])) {
            return self.emit_to_chain(&chain, &store, values, running);
        }
        if !running.is_empty() && self.tile.is_some() && store.places[0].lanes.is_none() {
            return self.scan_lanes(&store, values, running);
        }
        if self.tile.is_some() && store.places[0].lanes.is_none() && !store.sink.is_commutative() {
            return self.fold_in_order(&store, values);
        }
        if let Some(columns) = self.tile.as_ref().and_then(|tile| tile.collected.get(&sink).cloned()) {
            return self.store(&columns, self.cell(&store.sink.shape[1..], &indices[1..]), self.get(values[0]));
        }
        self.prefetch_gathered(store.sink.results[0], &store.places[0], indices);
        let key = self.tile.as_ref().and_then(|tile| tile.key.clone()).filter(|key| key.sinks.contains(&sink));
        let shape = &store.sink.shape;
        let cell = match key.as_ref().map(|key| (key, self.cell(&shape[1..], &indices[1..]))) {
            Some((key, Cell::Same(rest))) => Cell::Same(key.value.clone() * self.cells(&shape[1..]) + rest),
            _ => self.cell_in(&store.places[0], shape, indices),
        };
        if store.sink.operator().is_none() && self.store_short(&store.places[0], &cell, values[0]) {
            return;
        }
        let narrowed = |(&value, place): (&Value, &Place)| match place.element() {
            ScalarType::I32 => self.narrowed(value).cast(ScalarType::I32),
            element => self.get(value).cast(element),
        };
        let values = values.iter().zip(&store.places).map(narrowed).collect_vec();
        let mask = key.map(|key| key.mask).or_else(|| self.lanes_to_change(&store.places[0]));
        self.as_owner(&store, indices, |this| match (store.sink.operator(), store.home, cell) {
            (None, ..) if this.store_packed(&store.places[0], indices, &values[0]) => {}
            (None, _, cell) if this.store_streaming(sink, &store.places[0], &cell, &values[0]) => {}
            (None, _, cell @ Cell::Each { .. }) if this.marks_shared_array(&store, &values[0]) => {
                // Looking at a cell before writing it stalls, unless its line is at hand.
                let array = store.sink.results[0];
                let is_cached = !Gathers::outgrows_cache(array, this.values);
                match is_cached || this.try_prefetch_lanes(array, &store.places[0], indices) {
                    true => this.mark(&store.places[0], cell, values[0].clone()),
                    false => this.store(&store.places[0], cell, values[0].clone()),
                }
            }
            (None, _, cell) => this.store(&store.places[0], cell, values[0].clone()),
            (_, Some(Home::BlockAtomic | Home::GridAtomic), Cell::Same(cell)) => {
                this.change_atomically(&store, cell, values[0].clone());
            }
            (_, Some(Home::Warp), Cell::Same(cell)) => this.wait_for_warp(&store, indices, cell, &values),
            (_, _, cell) => {
                let held = store.places.iter().map(|place| this.load(place, cell.clone())).collect_vec();
                let keep = |held| if running.is_empty() { this.atom("", held) } else { this.snapshot("", held).into() };
                let held = held.into_iter().map(keep).collect_vec();
                for (&result, before) in running.iter().zip(&held) {
                    this.define(result, before.clone().cast(this.values[result].element));
                }
                this.accumulate(&store, cell, held, &values, mask);
            }
        });
    }

    /// Whether the CPU's threads write one value over parts of an array, and so may keep naming the same cells.
    fn marks_shared_array(&self, store: &Store, value: &Expr) -> bool {
        let kernel = self.kernel();
        let is_shared = store.sink.base().is_some() && kernel.outermost.sinks.iter().any(|own| own.id == store.sink.id);
        is_shared && value.ty.lanes().is_none() && kernel.mapping.is_native_cpu()
    }

    /// A copy with fewer lanes than the tile takes the tile's values a register at a time.
    fn accumulate(&mut self, store: &Store<'a>, cell: Cell, mut held: Vec<Expr>, values: &[Expr], mask: Option<Expr>) {
        let values = values.iter().map(|value| self.atom("", value.clone())).collect_vec();
        let (Cell::Same(cell), Some(lanes), Some(tile)) = (&cell, store.places[0].lanes, &self.tile) else {
            let merged = self.merge(store.sink, held, values, true);
            return store.places.iter().zip(merged).for_each(|(place, value)| self.store(place, cell.clone(), value));
        };
        let key = tile.key.clone().filter(|key| key.sinks.contains(&store.sink.id));
        for part in 0..tile.count / lanes {
            let values = values.iter().map(|value| value.clone().part(part, lanes)).collect();
            let merged = self.merge(store.sink, held.clone(), values, true);
            // Comparing again, in the width of the cells, costs less than cutting and widening a mask.
            let width = if store.places[0].element().bytes() == 8 { ScalarType::I64 } else { ScalarType::I32 };
            let mask = match key.clone() {
                Some(key) => key.lanes.part(part, lanes).cast(width).equals(key.value.cast(width)),
                None => mask.clone().map_or(Expr::truth(true), |mask| mask.part(part, lanes)),
            };
            held =
                merged.into_iter().zip(held).map(|(new, old)| self.atom("", mask.clone().select(new, old))).collect();
        }
        store.places.iter().zip(held).for_each(|(place, value)| self.write(place, cell.clone(), value));
    }

    /// Applies a reduction's operator. Unless `in_order`, the positions of a search may come either way round.
    pub(super) fn merge(&mut self, sink: &'a Sink, left: Vec<Expr>, right: Vec<Expr>, in_order: bool) -> Vec<Expr> {
        use BinaryOp::*;
        let [left, right] = [left, right].map(|side| side.into_iter().map(|value| self.atom("", value)).collect_vec());
        let merged = match sink.operator() {
            Some(&Operator::Binary(op @ (Min | Max)))
                if left[0].ty == Type::Scalar(ScalarType::F32) && self.kernel().mapping.on_gpu() =>
            {
                vec![Expr::intrinsic(left[0].ty, Intrinsic::Extreme(op), vec![left[0].clone(), right[0].clone()])]
            }
            Some(&Operator::Binary(op)) => {
                vec![Expr::op(crate::ir::Expr::Binary(op, left[0].clone(), right[0].clone()), true)]
            }
            Some(&Operator::Best { greatest, nan_wins }) => {
                let (held, new) = (|| left[0].clone(), || right[0].clone());
                let is_nan = |value: Expr| value.clone().binary(Ne, value);
                let mut wins = if greatest { held().less(new()) } else { new().less(held()) };
                let mut ties = held().equals(new());
                if nan_wins && held().ty.element().is_float() {
                    let loses = if greatest { new().binary(Le, held()) } else { held().binary(Le, new()) };
                    wins = loses.negated().binary(And, held().equals(held()));
                    ties = ties.binary(Or, is_nan(new()));
                }
                if !in_order {
                    wins = wins.binary(Or, ties.binary(And, right[1].clone().less(left[1].clone())));
                }
                let wins = self.atom("better", wins);
                right.iter().zip(&left).map(|(new, held)| wins.clone().select(new.clone(), held.clone())).collect()
            }
            Some(Operator::Custom(lambda)) => {
                let lanes = left[0].ty;
                let right = right.into_iter().map(|value| self.atom("", value.spread(lanes))).collect_vec();
                self.scalars
                    .extend(lambda.left.iter().chain(&lambda.right).copied().zip(left.into_iter().chain(right)));
                self.nodes(&lambda.body.nodes);
                self.get_all(&lambda.body.results)
            }
            None => right,
        };
        // An operator may give back one of its operands, which the assignment of another result could change.
        merged.into_iter().map(|value| self.snapshot("", value).into()).collect()
    }

    /// Adds one cell of a copy, in all its lanes, to the same cell of `total`.
    pub(super) fn merge_cell(&mut self, total: &Store<'a>, copy: &Store<'a>, cell: &Expr) {
        let mut values = copy.read(cell);
        while let Some(lanes) = values[0].ty.lanes().filter(|&lanes| Some(lanes) != total.places[0].lanes) {
            let whole = values.into_iter().map(|value| self.atom("", value)).collect_vec();
            let [low, high] =
                [0, 1].map(|half| whole.iter().map(|value| value.clone().part(half, lanes / 2)).collect());
            values = self.merge(total.sink, low, high, false);
        }
        let values = values.into_iter().zip(&total.places).map(|(value, place)| value.cast(place.element())).collect();
        let merged = self.merge(total.sink, total.read(cell), values, false);
        total.places.iter().zip(merged).for_each(|(place, value)| self.write(place, cell.clone(), value));
    }

    /// Writes one cell of `from` to `to`, in the latter's types.
    pub(super) fn move_cell(&mut self, to: (&[Place], &Expr), from: (&Store, &Expr)) {
        for (place, value) in to.0.iter().zip(from.0.read(from.1)) {
            self.write(place, to.1.clone(), value.cast(place.element()));
        }
    }
}

/// A name for a reduction's result that the user has not named.
fn kind_of(sink: &Sink, result: Value) -> &'static str {
    match sink.operator() {
        Some(Operator::Binary(BinaryOp::Add)) => "sum",
        Some(Operator::Binary(BinaryOp::Min)) => "least",
        Some(Operator::Binary(BinaryOp::Max)) => "greatest",
        Some(Operator::Best { .. }) if result == sink.results[0] => "best",
        Some(Operator::Best { .. }) => "best_at",
        _ => "total",
    }
}
