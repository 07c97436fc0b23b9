//! A parallel loop that one thread runs: its sinks, its blocks of partial sums, and its iterations.

use itertools::Itertools;
use raddle_value::ScalarType;

use super::Lowering;
use super::code::Range;
use super::sinks::Store;
use crate::ir::{Block, Loop, Op, Sink, SinkId};
use crate::lir::Expr;
use crate::mapping::{BLOCK_ADDS, Feeds, Lanes, needs_order};

/// A copy in lanes with more cells than this would not fit in registers.
const REGISTER_CELLS: i128 = 4;

/// A copy of a reduction that lasts for one block of iterations.
struct Private {
    sink: SinkId,
    types: Vec<ScalarType>,
    lanes: Option<usize>,
    /// The most iterations that it can take before it loses accuracy or overflows.
    span: Option<usize>,
}

impl<'a> Lowering<'a> {
    pub(super) fn inner_loop(&mut self, parallel: &'a Loop) {
        self.short_inner_loop(parallel, self.values[parallel.extent].range.1.try_into().unwrap_or(0));
    }

    pub(super) fn short_inner_loop(&mut self, parallel: &'a Loop, most_trips: usize) {
        let (feeds, rounds) = (Feeds::of(&parallel.body.nodes), self.begin_dealing(parallel));
        let most_trips = most_trips.div_ceil(rounds.as_ref().and(self.dealing_width()).unwrap_or(1));
        let most_trips = rounds.as_ref().and_then(Expr::as_integer).map_or(most_trips, |rounds| rounds as usize);
        for sink in &parallel.sinks {
            let is_long =
                self.is_float_sum(sink) && feeds.adds(sink.id, self.values).saturating_mul(most_trips) > BLOCK_ADDS;
            let store = self.open_sink(sink, is_long);
            self.stores.insert(sink.id, Store { is_long, ..store });
        }
        self.iterate(parallel, 0.into(), rounds.clone().unwrap_or_else(|| self.get(parallel.extent)), most_trips);
        if rounds.is_some() {
            self.end_dealing(parallel);
        }
        parallel.sinks.iter().for_each(|sink| self.close_sink(sink));
    }

    fn open_sink(&mut self, sink: &'a Sink, is_long: bool) -> Store<'a> {
        let types = self.total_types(sink, is_long);
        if let Some(base) = sink.base() {
            return Store::new(sink, vec![self.arrays[&base].clone()]);
        }
        if sink.shape.is_empty() || types != self.total_types(sink, false) {
            let role = if sink.shape.is_empty() && !is_long { "" } else { "_wide" };
            return self.start(sink, role, &types, self.tile.as_ref().map(|tile| tile.count));
        }
        let store = Store::new(sink, sink.results.iter().map(|&result| self.new_array(result)).collect());
        if sink.operator().is_some() {
            self.clear(&store, Range::cells(self.cells(&sink.shape)));
        }
        store
    }

    pub(super) fn close_sink(&mut self, sink: &Sink) {
        for (&result, place) in sink.results.iter().zip(self.stores[&sink.id].places.clone()) {
            let element = self.values[result].element;
            if sink.shape.is_empty() {
                self.define(result, Expr::from(place.var).cast(element));
            } else if place.element() == element {
                self.arrays.insert(result, place);
            } else {
                let narrow = self.new_array(result);
                self.copy(&narrow, &place, self.cells(&sink.shape));
                self.release(&place);
            }
        }
    }

    /// Runs iterations `start..end`, of which there are at most `most_trips`, into the open sinks.
    pub(super) fn iterate(&mut self, parallel: &'a Loop, start: Expr, end: Expr, most_trips: usize) {
        let lanes = self.kernel().mapping.lanes.get(&parallel.index).filter(|_| self.tile.is_none());
        let tiled_end = match lanes {
            Some(lanes) if self.may_overlap(parallel) => self.atom(
                "tiled_end",
                (end.clone() - start.clone()).less(lanes.count.into()).select(start.clone(), end.clone()),
            ),
            Some(lanes) if !lanes.masked => {
                self.atom("tiled_end", end.clone() - (end.clone() - start.clone()) % lanes.count)
            }
            _ => end.clone(),
        };
        let feeds = Feeds::of(&parallel.body.nodes);
        let privates =
            feeds.sinks().into_iter().filter_map(|sink| self.private(sink, parallel, &feeds, lanes)).collect_vec();
        match privates.iter().filter_map(|private| private.span).min().filter(|&span| span < most_trips) {
            Some(span) => self.each(
                "block",
                Range::new(start, tiled_end.clone())
                    .by(span)
                    .at_least_once(lanes.is_some_and(|lanes| lanes.always_runs)),
                |this, block| {
                    let block_end = this.atom("block_end", (block.clone() + span).min(tiled_end.clone()));
                    this.run_block(parallel, Range::new(block, block_end), &privates, lanes);
                },
            ),
            None => self.run_block(parallel, Range::new(start, tiled_end.clone()), &privates, lanes),
        }
        let mut rest = Range::new(tiled_end, end);
        for (lanes, width) in lanes
            .zip(rest.trips())
            .into_iter()
            .flat_map(|(lanes, left)| lanes.narrower(left).map(move |width| (lanes, width)))
        {
            self.tiles(parallel, Range::new(rest.start.clone(), rest.start.clone() + width), lanes, width);
            rest.start = rest.start + width;
        }
        if rest.start != rest.end {
            self.rows(parallel, rest);
        }
    }

    fn private(&self, id: SinkId, parallel: &Loop, feeds: &Feeds, lanes: Option<&Lanes>) -> Option<Private> {
        let (store, tile) = (&self.stores[&id], lanes.map_or(1, |lanes| lanes.count));
        let in_lanes = lanes.filter(|lanes| lanes.private.contains(&id));
        let copies = in_lanes.map(|lanes| if store.sink.shape.is_empty() { lanes.count } else { lanes.native });
        let tiles = BLOCK_ADDS / feeds.adds(id, self.values).saturating_mul(tile / copies.unwrap_or(1)).max(1);
        let narrow =
            feeds.block_type(store.sink, self.values).filter(|ty| tiles > 0 && (store.is_long || !ty.is_float()));
        let is_own = parallel.sinks.iter().any(|sink| sink.id == id);
        let is_blocked = store.is_long && narrow.is_some() && is_own && feeds.repays_blocks(store.sink, self.values);
        (in_lanes.is_some() || is_blocked).then(|| Private {
            sink: id,
            types: narrow.map_or_else(|| store.elements(), |ty| vec![ty]),
            lanes: copies.or(store.places[0].lanes),
            span: narrow.map(|_| tiles * tile),
        })
    }

    fn run_block(&mut self, parallel: &'a Loop, range: Range, privates: &[Private], lanes: Option<&'a Lanes>) {
        let totals = privates.iter().map(|private| self.stores[&private.sink].clone()).collect_vec();
        for (private, total) in privates.iter().zip(&totals) {
            let copy = self.start(total.sink, "_part", &private.types, private.lanes);
            self.stores.insert(private.sink, Store { is_long: total.is_long && private.span.is_none(), ..copy });
        }
        match lanes {
            Some(lanes) => self.tiles(parallel, range, lanes, lanes.count),
            None => self.rows(parallel, range),
        }
        for total in totals {
            let copy = self.stores[&total.sink.id].clone();
            let cells = self.cells(&total.sink.shape);
            // Folding lanes is much code, but a copy stays in registers only if no cell is named by a variable.
            let is_long =
                copy.places[0].lanes.is_some() && cells.as_integer().is_none_or(|cells| cells > REGISTER_CELLS);
            let cells = if is_long { Range::new(0, cells) } else { Range::cells(cells) };
            self.each("cell", cells, |this, cell| this.merge_cell(&total, &copy, &cell));
            copy.places.iter().for_each(|place| self.release(place));
            self.stores.insert(total.sink.id, total);
        }
    }

    /// One iteration at a time.
    pub(super) fn rows(&mut self, parallel: &'a Loop, range: Range) {
        let is_flat = !parallel.body.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_)));
        // Few threads are at work where a warp has a row, and the CUDA compiler may not move their reads together.
        let is_in_dealt_loop = self.dealing_width().is_some() && self.dealing_member(parallel).is_none();
        let is_uneven = !self.kernel().is_outer(parallel.extent);
        let is_scanned_run = is_in_dealt_loop && self.chain.is_some();
        let reads_ahead = is_flat && (is_scanned_run || range.trips().is_none() && (is_uneven || is_in_dealt_loop));
        let is_scan = parallel.sinks.iter().any(|sink| needs_order(parallel, sink));
        if let Some(member) = self.dealing_member(parallel).filter(|_| is_scan) {
            return self.rounds_of_scan(parallel, range, &member);
        }
        if self.values[parallel.extent].range.1 == 1
            && range.trips().is_none()
            && self.blocks().is_some()
            && self.order.is_some()
        {
            let exists = range.start.clone().less(range.end);
            return self
                .when(exists, |this| this.at_index(parallel, range.start, |this| this.nodes(&parallel.body.nodes)));
        }
        let stays_rolled = range.trips().is_none() && self.blocks().is_some_and(|plan| plan.has_brief_loops());
        if let Some(batch) = self.batch(parallel).filter(|_| reads_ahead && self.order.is_some() && !stays_rolled) {
            let index_of = |this: &Self, round| this.dealt_index(parallel, round).0;
            return self.in_batches(parallel, Some(batch), range, &0.into(), &index_of, &mut |this, index, exists| {
                this.when(exists, |this| this.at_index(parallel, index, |this| this.nodes(&parallel.body.nodes)));
            });
        }
        let range =
            Range { unroll: if stays_rolled { Some(1) } else { self.unroll(range.trips(), &parallel.body) }, ..range };
        self.each(&self.name_of(parallel.index, "i"), range, |this, round| {
            let (index, exists) = this.dealt_index(parallel, round);
            this.when(exists, |this| {
                let index = this.atom("column", index);
                this.at_index(parallel, index, |this| this.nodes(&parallel.body.nodes));
            });
        });
    }

    pub(super) fn at_index(&mut self, parallel: &Loop, index: Expr, write: impl FnOnce(&mut Self)) {
        let order = self.order.clone();
        self.order.get_or_insert_with(|| index.clone());
        self.look_ahead(parallel, &index);
        self.scalars.insert(parallel.index, index);
        write(self);
        self.order = order;
    }

    pub(super) fn unroll(&self, trips: Option<usize>, body: &Block) -> Option<usize> {
        self.kernel.as_ref()?.mapping.unroll(trips, body, self.values)
    }
}
