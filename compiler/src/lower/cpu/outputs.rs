//! Spares a CPU from fetching the memory that a loop is about to write over, which is a third of the traffic of
//! `a + b`. A result takes the place of an operand that dies, or else, if it is large, goes past the cache.

use itertools::Itertools;

use crate::ir::{BinaryOp, Block, Def, Expr as IrExpr, Loop, Node, Op, Sink, SinkId, Value};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::kernel::Launch;
use crate::lower::place::{Cell, Place};
use crate::mapping::{Feeds, Split};

/// A loop that writes this much pushes its own first results out of most caches.
const STREAMED_BYTES: usize = 12 << 20;

/// The stores at the ends of a row go through the cache, and a line that takes both kinds is slow.
const LEAST_ROW: i128 = 256;

/// Half a cache line: the processor joins it with the next tile's.
const LEAST_TILE_BYTES: usize = 32;

impl<'a> Lowering<'a> {
    /// For each sink with no base that can have one, an array among `dying` whose cells it may write over.
    pub fn recyclable(&self, launch: Launch, dying: &[Value]) -> Vec<(SinkId, Value)> {
        let mut spare = dying.to_vec();
        let maps = launch.parallel.sinks.iter().filter(|sink| sink.operator().is_none() && sink.base().is_none());
        maps.filter_map(|sink| {
            let at = spare.iter().position(|&array| self.may_write_over(launch, sink, array))?;
            Some((sink.id, spare.remove(at)))
        })
        .collect()
    }

    /// Lets the loop among `later` write over `original` in place of its `copy`, if it can, and says whether it does.
    pub fn spare_copy(&mut self, copy: Value, original: Value, later: &[&'a Node]) -> bool {
        let Some((at, &node)) = later.iter().find_position(|node| !matches!(node.op, Op::Copy(_))) else {
            return false;
        };
        self.arrays[&original].is_owned && self.write_over_original(copy, original, node, &freed_by(&later[at + 1..]))
    }

    pub(super) fn write_over_original(
        &mut self,
        copy: Value,
        original: Value,
        node: &'a Node,
        dying: &[Value],
    ) -> bool {
        let Some(launch) = self.launch_of(node) else { return false };
        let sink = launch.parallel.sinks.iter().find(|sink| sink.base() == Some(copy));
        let sink = sink.filter(|sink| dying.contains(&original) && self.may_write_over(launch, sink, original));
        self.recycled.extend(sink.map(|sink| (sink.id, original)));
        sink.is_some()
    }

    fn may_write_over(&self, launch: Launch, sink: &Sink, array: Value) -> bool {
        let (Launch { node, parallel, mapping }, info) = (launch, &self.values[array]);
        // A late stage may read a cell after the early one has written it.
        let has_stages = |node: &Node| {
            let lanes = node.as_loop().and_then(|inner| mapping.lanes.get(&inner.index));
            lanes.is_some_and(|lanes| lanes.stages.has_late()) && node.any(&mut |node| node.emits_to(sink.id))
        };
        let mut uses = 0;
        node.uses(&mut |value| uses += usize::from(value == array));
        matches!(mapping.split, Split::Chunks | Split::Waves)
            && self.recycled.iter().all(|pair| pair.1 != array)
            && (info.element, &info.shape) == (self.values[sink.results[0]].element, &sink.shape)
            && uses > 0
            && own_cell_reads(&parallel.body, sink.id, array) == uses
            && !node.any(&mut { has_stages })
            && (sink.base().is_none() || self.writes_each_cell_once(node, sink.id))
    }

    fn writes_each_cell_once(&self, node: &Node, sink: SinkId) -> bool {
        !node.any(&mut |level| {
            let Some(own) = level.as_loop() else { return false };
            let inside = level.definitions(self.values);
            own.body.any(&mut |node| {
                matches!(&node.op, Op::Emit { indices, .. }
                    if node.emits_to(sink) && !self.values.names_own_cell(indices, own.index, &inside))
            })
        })
    }

    /// Whether a tile may repeat some iterations of the one before it.
    pub fn may_overlap(&self, parallel: &Loop) -> bool {
        let writes_over = |node: &Node| self.recycled.iter().any(|pair| node.emits_to(pair.0));
        self.kernel().mapping.lanes[&parallel.index].may_overlap && !parallel.body.any(&mut { writes_over })
    }

    /// Whether the kernel's results are large enough to go past the cache, if this one ever does.
    pub fn streams(&self, id: SinkId) -> Option<Expr> {
        let kernel = self.kernel();
        let is_fresh = |sink: &&Sink| {
            sink.operator().is_none() && sink.base().is_none() && self.recycled.iter().all(|pair| pair.0 != sink.id)
        };
        let fresh = || kernel.outermost.sinks.iter().filter(is_fresh);
        let may_stream = kernel.mapping.is_native_cpu() && matches!(kernel.mapping.split, Split::Chunks);
        fresh().find(|sink| sink.id == id).filter(|_| may_stream)?;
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

/// The arrays that the first of these nodes free.
pub fn freed_by(nodes: &[&Node]) -> Vec<Value> {
    nodes.iter().map_while(|node| if let Op::Free(array) = node.op { Some(array) } else { None }).collect()
}

/// Counts the reads of `array` that come just before a sink's one emit, and name the cell that it writes.
fn own_cell_reads(block: &Block, sink: SinkId, array: Value) -> usize {
    let emits = block.nodes.iter().positions(|node| node.any(&mut |node| node.emits_to(sink)));
    let Ok(at) = emits.exactly_one() else { return 0 };
    let cell = match &block.nodes[at].op {
        Op::Emit { indices, .. } => indices,
        Op::Loop(inner) => return own_cell_reads(&inner.body, sink, array),
        _ => return 0,
    };
    let mut reads = 0;
    for node in &block.nodes[..at] {
        node.walk(&mut |node| {
            reads +=
                usize::from(matches!(&node.op, Op::Read { array: read, indices } if *read == array && indices == cell))
        });
    }
    reads
}
