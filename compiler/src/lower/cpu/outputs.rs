//! Spares a CPU from fetching the memory that a loop is about to write over, which is a third of the traffic of
//! `a + b`. A result takes the place of an operand that dies, or else, if it is large, goes past the cache.

use itertools::Itertools;

use crate::ir::{BinaryOp, Def, Expr as IrExpr, Loop, Op, Sink, SinkId, Value};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::kernel::Launch;
use crate::lower::place::{Cell, Place};
use crate::mapping::{Feeds, Processor, Split};

/// A loop that writes this much pushes its own first results out of most caches.
const STREAMED_BYTES: usize = 12 << 20;

/// The stores at the ends of a row go through the cache, and a line that takes both kinds is slow.
const LEAST_ROW: i128 = 256;

/// Half a cache line: the processor joins it with the next tile's.
const LEAST_TILE_BYTES: usize = 32;

impl<'a> Lowering<'a> {
    /// For each sink that can have one, an array among `dying` whose cells it may write over.
    pub fn recyclable(&self, launch: Launch, dying: &[Value]) -> Vec<(SinkId, Value)> {
        let (parallel, mapping) = (launch.parallel, launch.mapping);
        // A late stage may read a cell after the early one has written it.
        let has_stages = mapping.lanes.get(&parallel.index).is_some_and(|lanes| lanes.stages.has_late());
        if !matches!(mapping.split, Split::Chunks) || has_stages {
            return Vec::new();
        }
        let is_owned = |array: &Value| self.arrays.get(array).is_some_and(|place| place.is_owned);
        let mut spare = dying.iter().copied().filter(is_owned).collect_vec();
        let maps = parallel.sinks.iter().filter(|sink| sink.operator().is_none() && sink.base().is_none());
        maps.filter_map(|sink| {
            let at = spare.iter().position(|&array| self.reads_only_own_cell(parallel, sink, array))?;
            Some((sink.id, spare.remove(at)))
        })
        .collect()
    }

    /// Whether each iteration needs only the cell of `array` that it writes in `sink`, and needs it before that.
    fn reads_only_own_cell(&self, parallel: &Loop, sink: &Sink, array: Value) -> bool {
        let (info, nodes) = (&self.values[array], &parallel.body.nodes);
        let emits = nodes.iter().positions(|node| node.any(&mut |node| node.emits_to(sink.id)));
        let Ok(at) = emits.exactly_one() else { return false };
        let Op::Emit { indices: cell, .. } = &nodes[at].op else { return false };
        let (mut uses, mut reads) = (0, 0);
        parallel.body.uses(&mut |value| uses += usize::from(value == array));
        nodes[..at].iter().for_each(|node| {
            node.walk(&mut |node| {
                reads += usize::from(
                    matches!(&node.op, Op::Read { array: read, indices } if *read == array && indices == cell),
                )
            })
        });
        let is_in_operator = parallel.sinks.iter().filter_map(Sink::lambda).any(|lambda| !lambda.is_plain());
        (info.element, &info.shape) == (self.values[sink.results[0]].element, &sink.shape)
            && reads > 0
            && reads == uses
            && !is_in_operator
    }

    /// Whether a tile may repeat some iterations of the one before it.
    pub fn may_overlap(&self, parallel: &Loop) -> bool {
        let kernel = self.kernel();
        kernel.mapping.lanes[&parallel.index].may_overlap
            && (parallel.index != kernel.outermost.index || self.recycled.is_empty())
    }

    /// Whether the kernel's results are large enough to go past the cache, if this one ever does.
    pub fn streams(&self, id: SinkId) -> Option<Expr> {
        let kernel = self.kernel();
        let is_fresh = |sink: &&Sink| {
            sink.operator().is_none() && sink.base().is_none() && self.recycled.iter().all(|pair| pair.0 != sink.id)
        };
        let fresh = || kernel.outermost.sinks.iter().filter(is_fresh);
        let is_native = matches!(kernel.mapping.processor, Processor::Simd(cpu) if !cpu.on_jvm);
        fresh().find(|sink| sink.id == id).filter(|_| is_native && matches!(kernel.mapping.split, Split::Chunks))?;
        let bytes = |sink: &Sink| self.cells(&sink.shape) * self.values[sink.results[0]].element.bytes();
        let is_large = Expr::from(STREAMED_BYTES).less(fresh().map(bytes).fold(0.into(), |sum: Expr, more| sum + more));
        (is_large != Expr::truth(false)).then_some(is_large)
    }

    fn streams_tiles(&self, id: SinkId, place: &Place, parallel: &Loop, count: usize) -> Option<Expr> {
        let is_long = parallel.index == self.kernel().outermost.index
            || self.values.estimate(parallel.extent).is_some_and(|length| length >= LEAST_ROW)
            || self.values.cells(&[parallel.extent]).is_some_and(|length| length % count == 0);
        let is_wide = place.element().bytes() >= 4 && count * place.element().bytes() >= LEAST_TILE_BYTES;
        self.streams(id).filter(|_| is_long && is_wide)
    }

    /// Stores a tile's values, past the cache if they prove aligned, and says whether it has.
    pub fn store_streaming(&mut self, id: SinkId, place: &Place, cell: &Cell, value: &Expr) -> bool {
        let (Some(tile), Cell::Adjacent(cell)) = (&self.tile, cell) else { return false };
        let Some(streams) = self.streams_tiles(id, place, tile.parallel, tile.count) else { return false };
        let (pointer, value) = (
            Expr::offset(place.var, place.position(cell.clone())),
            value.clone().spread(self.lane_type(place.element())),
        );
        self.perform(Intrinsic::StoreStreaming, [pointer, value, streams].into_iter().chain(self.mask()).collect());
        true
    }

    /// How many iterations before `start` the tiles of a long row should begin, for their stores to be aligned.
    pub fn misalignment(&self, parallel: &Loop, start: &Expr, count: usize) -> Option<Expr> {
        self.values.estimate(parallel.extent).filter(|&length| length >= LEAST_ROW)?;
        let inside: Vec<_> = parallel.body.nodes.iter().flat_map(|node| node.outputs()).collect();
        let is_outer = |value: &Value| *value != parallel.index && !inside.contains(value);
        let feeds = Feeds::of(parallel.body.nodes.iter().filter(|node| node.blocks().is_empty()));
        feeds.all.iter().find_map(|feed| {
            let (store, (&column, rows)) = (&self.stores[&feed.sink], feed.indices.split_last()?);
            let offset = match self.values[column].def {
                _ if column == parallel.index => 0.into(),
                Def::Scalar(IrExpr::Binary(BinaryOp::Add, a, b)) if a == parallel.index || b == parallel.index => {
                    self.get([a, b].into_iter().find(is_outer)?)
                }
                _ => return None,
            };
            (!rows.is_empty() && rows.iter().all(is_outer)).then_some(())?;
            let streams = self.streams_tiles(feed.sink, &store.places[0], parallel, count)?;
            let Cell::Same(row) = self.cell(&store.sink.shape, rows) else { return None };
            let cell = row * self.get(store.sink.shape[rows.len()]) + offset + start.clone();
            Some(streams.select(cell % count, 0.into()))
        })
    }
}
