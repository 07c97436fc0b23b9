//! A loop shared out among CPU threads. Wherever chunk borders could change a result they depend on sizes alone, and
//! partial results merge in order, so every thread count gives the same bits.

use itertools::Itertools;
use raddle_value::ScalarType::{F64, I64};

use crate::ir::{Operator, SinkId};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{Processor, Work};

/// The operations that repay handing a chunk to another thread.
const GRAIN: f64 = 40_000.0;

/// A chunk also does at least this many operations for each cell of its partial results.
const WORK_PER_CELL: f64 = 8.0;

/// Beyond this many, chunks grow until their partial results cost next to nothing.
const FEW_CHUNKS: usize = 8;
const AMPLE_WORK_PER_CELL: f64 = 128.0;

/// With more cells than this, clearing and merging a copy costs more than uneven shares do.
const MANY_CELLS: usize = 32 << 10;

/// The cells that are merged at once, where there are lanes.
const MERGED_LANES: usize = 8;

const MOST_CHUNKS: usize = 2048;
const MOST_REDUCING_CHUNKS: usize = 256;

/// The most cells in all chunks' partial results.
const PARTIAL_CELLS: usize = 4 << 20;

/// Partial results lie this many cells apart or more, so that no two threads write to one cache line.
const PADDING: usize = 128;

impl<'a> Lowering<'a> {
    pub fn launch_chunks(&mut self, launch: Launch<'a>) {
        let (parallel, results) = (launch.parallel, self.reductions(launch));
        let (extent, cells) = (self.get(parallel.extent), self.total_cells(&results));
        let most = match results.is_empty() {
            true => MOST_CHUNKS.into(),
            false => {
                (Expr::from(PARTIAL_CELLS) / cells.clone().max(1.into())).min(MOST_REDUCING_CHUNKS.into()).max(1.into())
            }
        };
        let row_work = self.atom("row_work", self.row_work(launch));
        let [few, many] = [WORK_PER_CELL, AMPLE_WORK_PER_CELL].map(|work_per_cell| {
            let grain = Expr::real(GRAIN).max(cells.clone().cast(F64) * Expr::real(work_per_cell));
            extent.clone() / (grain / row_work.clone()).cast(I64).min(Expr::integer(1_u64 << 40)).max(1.into())
        });
        let tile = launch.mapping.lanes.get(&parallel.index).map_or(1, |lanes| lanes.count);
        // A few chunks divide evenly among threads only if they are a power of two.
        let wanted = self.atom("wanted", few.min(FEW_CHUNKS.into()).max(many).min(most));
        let wanted = [8, 4, 2]
            .into_iter()
            .fold(wanted.clone(), |fewer, limit| wanted.clone().less(limit.into()).select((limit / 2).into(), fewer));
        let wanted = match self.counts_threads(launch, &results) {
            true => {
                let threads = Expr::intrinsic(wanted.ty, Intrinsic::Threads, Vec::new());
                Expr::from(MANY_CELLS).less(cells.clone()).select(wanted.clone().min(threads), wanted)
            }
            false => wanted,
        };
        let rows = extent.clone().div_ceil(wanted).max(1.into()).div_ceil(tile.into()) * tile;
        let rows = self.atom("rows_per_chunk", rows);
        let chunks =
            self.atom("chunks", extent.clone().div_ceil(rows.clone()).max(usize::from(!results.is_empty()).into()));

        let (mut partials, mut buffers) = (Vec::new(), Vec::new());
        for result in &results {
            let store = self.partials(result.sink);
            let cells = self.cells(&result.sink.shape);
            let pitch = self.atom("pitch", if result.sink.shape.is_empty() { cells } else { cells + PADDING });
            buffers.extend(
                store.places.iter().map(|place| self.provide(place.var, vec![chunks.clone(), pitch.clone()], false)),
            );
            partials.push((store, pitch));
        }
        let written = self.write_kernel(launch, "", None, |this, chunk| this.chunk(launch, &chunk, rows, &partials));
        self.run(written, chunks.clone());
        if !results.is_empty() {
            let work = cells * chunks.clone();
            let mergers = self.atom("mergers", (work / GRAIN as usize).min(MOST_REDUCING_CHUNKS.into()).max(1.into()));
            let written = self.write_kernel(launch, "merge", None, |this, merger| {
                for (result, (partial, pitch)) in results.iter().zip(&partials) {
                    this.merge_chunks(result, (partial, pitch), &chunks, (&merger, &mergers));
                }
            });
            self.run(written, mergers);
        }
        buffers.iter().for_each(|buffer| self.release(buffer));
    }

    /// Whether the chunks may depend on the threads, since no grouping can change the results.
    fn counts_threads(&self, launch: Launch, results: &[Store]) -> bool {
        // The order in which lanes merge their copies could choose between two zeros.
        let is_in_order = |sink: SinkId| launch.mapping.lanes.values().all(|lanes| !lanes.private.contains(&sink));
        let is_exact = |result: &Store| {
            let element = result.elements()[0];
            matches!(result.sink.operator(), Some(Operator::Binary(op)) if op.reduces_exactly(element))
                && (!element.is_float() || is_in_order(result.sink.id))
        };
        launch.mapping.is_native_cpu()
            && results.iter().all(is_exact)
            && results.iter().any(|result| !result.sink.shape.is_empty())
    }

    /// Merges one merger's share of the cells.
    fn merge_chunks(
        &mut self,
        result: &Store<'a>,
        (partial, pitch): (&Store<'a>, &Expr),
        chunks: &Expr,
        (merger, mergers): (&Expr, &Expr),
    ) {
        let (total, scale) = self.several_at_once(partial);
        let cells = self.cells(&result.sink.shape);
        let border = |merger: Expr| cells.clone().div_ceil(scale.into()) * merger / mergers.clone();
        let own = Range::new(self.atom("first", border(merger.clone())), self.atom("last", border(merger.clone() + 1)));
        self.each("part", Range::new(1, chunks.clone()), |this, part| {
            let later = total.shifted(&(part * pitch.clone()));
            this.each("cell", own.clone(), |this, cell| this.merge_cell(&total, &later, &cell));
        });
        let own = Range::new(own.start * scale, (own.end * scale).min(cells));
        self.each("cell", own, |this, cell| this.move_cell((&result.places, &cell), (partial, &cell)));
    }

    /// A partial result as vectors, where that suits, and the cells in each. The last may run over into the padding.
    fn several_at_once(&self, partial: &Store<'a>) -> (Store<'a>, usize) {
        let is_plain =
            matches!(partial.sink.operator(), Some(Operator::Binary(_))) && partial.elements()[0].bytes() >= 4;
        let has_lanes = matches!(self.kernel().mapping.processor, Processor::Simd(_));
        let is_long = self.values.cells(&partial.sink.shape).is_none_or(|cells| cells >= PADDING);
        let lanes = (is_plain && has_lanes && is_long).then_some(MERGED_LANES);
        let scale = lanes.unwrap_or(1);
        let places = partial.places.iter().map(|place| Place { lanes, scale, ..place.clone() });
        (Store { places: places.collect(), ..partial.clone() }, scale)
    }

    fn chunk(&mut self, launch: Launch<'a>, chunk: &Expr, rows: Expr, partials: &[(Store<'a>, Expr)]) {
        let start = self.atom("start", chunk.clone() * rows.clone());
        let end = self.atom("end", (start.clone() + rows).min(self.get(launch.parallel.extent)));
        let own = partials
            .iter()
            .map(|(store, pitch)| store.shifted(&self.atom("own", chunk.clone() * pitch.clone())))
            .collect_vec();
        for store in &own {
            let total = match store.sink.shape.is_empty() {
                true => Store { is_long: store.is_long, ..self.start(store.sink, "", &store.elements(), None) },
                false => {
                    let (vectors, scale) = self.several_at_once(store);
                    self.clear(&vectors, Range::new(0, self.cells(&store.sink.shape).div_ceil(scale.into())));
                    store.clone()
                }
            };
            self.stores.insert(store.sink.id, total);
        }
        self.iterate(launch.parallel, start, end, usize::MAX);
        for store in own.iter().filter(|store| store.sink.shape.is_empty()) {
            self.move_cell((&store.places, &0.into()), (&self.stores[&store.sink.id].clone(), &0.into()));
        }
    }

    /// Held below any overflow: a size past the limit fails to allocate anyway.
    pub fn total_cells(&mut self, stores: &[Store]) -> Expr {
        let cells =
            stores.iter().map(|store| self.cells(&store.sink.shape).max(0.into()).min(Expr::integer(1_u64 << 40)));
        let total = cells.fold(Expr::from(0), |sum, cells| sum + cells);
        self.atom("cells", total)
    }

    /// The operations of one iteration, as a float.
    fn row_work(&self, launch: Launch) -> Expr {
        let inside = launch.node.definitions(self.values);
        let work = Work::of(&launch.parallel.body.nodes, self.values, &|size| !inside.contains(&size));
        let terms = work.terms.iter().map(|(factor, sizes)| {
            let sizes = sizes.iter().map(|&size| self.get(size).max(0.into()).cast(F64));
            sizes.fold(Expr::real(factor / launch.mapping.speedup), |product, size| product * size)
        });
        terms.fold(Expr::real(0.125), |sum, term| sum + term)
    }
}
