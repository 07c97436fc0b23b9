//! A loop shared out among a GPU's blocks of threads.
//!
//! A block takes its rows in spans that are short enough for narrow sums. After each span it adds its copies of a
//! reduction to its partial result, and a second kernel merges those. Every order of additions is fixed by the sizes.

use itertools::Itertools;
use raddle_value::ScalarType::{F64, I64};

use crate::ir::Value;
use crate::lir::{Expr, Intrinsic, Stmt, Type};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{BLOCK_ADDS, Blocks, CHAINED_ROWS, Feeds, Home, THREADS, WARP};

/// A map's blocks stay short, so that those running at once work on neighbouring memory, and share it in cache.
const MAP_TILES: usize = 8;
const MOST_MAP_BLOCKS: usize = 1 << 30;

/// Enough for several waves on the largest GPU, so that the last one wastes little.
const MOST_BLOCKS: usize = 16384;
const MOST_REDUCING_BLOCKS: usize = 8192;

/// A block's rows should repay emptying its caches, once there are enough blocks.
const CACHING_ROWS: usize = 16384;
const LEAST_CACHING_BLOCKS: usize = 2048;

/// Partial results may always take this many cells, and more only for the sake of [`LEAST_BLOCKS`].
const PARTIAL_CELLS: usize = 2 << 20;
const MOST_PARTIAL_CELLS: usize = 64 << 20;
const LEAST_BLOCKS: usize = 512;

/// The cells of shared memory that the threads of a merging block have between them.
const MERGING_CELLS: usize = 4096;

const SCRATCH_BYTES: f64 = (512 << 20) as f64;

/// An `i32` holds this many of the small integers that are summed narrowly.
const INTEGER_ADDS: usize = 1 << 14;

/// A reduction whose copies are in shared memory.
struct Copies<'a> {
    home: Home,
    partial: Store<'a>,
    first: Store<'a>,
    count: usize,
    /// From one copy to the next.
    distance: Expr,
}

impl<'a> Lowering<'a> {
    pub fn launch_blocks(&mut self, launch: Launch<'a>, plan: &'a Blocks) {
        let (homed, running): (Vec<_>, Vec<_>) =
            self.reductions(launch).into_iter().partition(|store| plan.homes.contains_key(&store.sink.id));
        let chain = (!running.is_empty()).then(|| self.start_chain(launch, &running));
        let is_in_place = |store: &Store| plan.homes[&store.sink.id] == Home::GridAtomic;
        let (in_place, results): (Vec<_>, Vec<_>) = homed.into_iter().partition(is_in_place);
        for store in in_place {
            let cells = self.cells(&store.sink.shape);
            let blocks = self.atom("blocks", cells.clone().div_ceil(THREADS.into()).min(MOST_BLOCKS.into()));
            let written = self.write_kernel(launch, "clear", Some(THREADS), |this, block| {
                this.clear(&store, Range::new(block * THREADS + Expr::thread(), cells).by(blocks.clone() * THREADS));
            });
            self.run(written, blocks);
            self.stores.insert(store.sink.id, Store { home: Some(Home::GridAtomic), ..store });
        }
        let partials = results.iter().map(|result| self.partials(result.sink)).collect_vec();
        let rows = self.var("rows_per_block", INDEX);
        let written = self.write_kernel(launch, "", Some(THREADS), |this, block| {
            let block = chain.as_ref().map_or(block, |chain| this.join_chain(chain));
            this.block_of_rows(plan, &block, if chain.is_some() { CHAINED_ROWS.into() } else { rows.into() }, &partials)
        });
        self.chain = None;

        self.module.kernels[written.kernel].resident = plan.resident;

        let (extent, cells) = (self.get(launch.parallel.extent), self.total_cells(&results).max(1.into()));
        let within = |limit: usize| Expr::from(limit) / cells.clone();
        let most = match results.is_empty() {
            true if !plan.slots.is_empty() => {
                (extent.clone() / CACHING_ROWS).max(LEAST_CACHING_BLOCKS.into()).min(MOST_BLOCKS.into())
            }
            true if plan.has_strips => MOST_MAP_BLOCKS.into(),
            true => (extent.clone() / (MAP_TILES * plan.tile())).max(MOST_BLOCKS.into()).min(MOST_MAP_BLOCKS.into()),
            false => within(PARTIAL_CELLS)
                .min(MOST_REDUCING_BLOCKS.into())
                .max(within(MOST_PARTIAL_CELLS).min(LEAST_BLOCKS.into())),
        };
        let most = most.cast(F64).min(Expr::real(SCRATCH_BYTES) / written.scratch_bytes()).cast(I64).max(1.into());
        // A block's rows must repay emptying and adding up its copies.
        let least = if results.is_empty() {
            1.into()
        } else {
            (cells.clone() / 16 / (THREADS / plan.tile())).max((if plan.is_heavy { 1 } else { 4 } * plan.tile()).into())
        };
        let share = extent.clone().div_ceil(most).max(least).div_ceil(plan.tile().into()) * plan.tile();
        self.push(Stmt::Let(rows, if chain.is_some() { CHAINED_ROWS.into() } else { share }));
        let blocks = self.atom("blocks", extent.div_ceil(rows.into()));
        let places = partials.iter().flat_map(|store| store.places.iter().map(|place| (place.var, &store.sink.shape)));
        let buffers =
            places.map(|(var, shape)| self.provide(var, [self.get_all(shape), vec![blocks.clone()]].concat(), true));
        let buffers = buffers.collect_vec();
        self.run(written, blocks.clone());

        if !results.is_empty() {
            let mergers = self.atom("mergers", cells.min(MOST_BLOCKS.into()));
            let width: usize = partials.iter().map(|store| store.places.len()).sum();
            let threads = (MERGING_CELLS / width).clamp(1, THREADS);
            let written = self.write_kernel(launch, "merge", Some(threads), |this, merger| {
                // Each sink starts at the block after the last one's end.
                let mut first = merger;
                for (result, partial) in results.iter().zip(&partials) {
                    let count = this.cells(&result.sink.shape);
                    this.merge_partials(
                        result,
                        partial,
                        Range::new(first.clone(), count.clone()).by(mergers.clone()),
                        &blocks,
                        threads,
                    );
                    first = this.atom("first", (first + mergers.clone() - count % mergers.clone()) % mergers.clone());
                }
            });
            self.run(written, mergers);
        }
        buffers.iter().chain(chain.iter().map(|chain| &chain.buffer)).for_each(|buffer| self.release(buffer));
    }

    fn block_of_rows(&mut self, plan: &'a Blocks, block: &Expr, rows: Expr, partials: &[Store<'a>]) {
        let parallel = self.kernel().outermost;
        let (thread, feeds) = (self.atom("thread", Expr::thread()), Feeds::of(&parallel.body.nodes));
        let spread_over = |cells: Expr| Range::new(thread.clone(), cells).by(THREADS);
        let originals = plan.cached.iter().map(|&array| (array, self.arrays[&array].clone())).collect_vec();
        for (array, from) in &originals {
            let cells = self.values.cells(&self.values[*array].shape).unwrap_or(0);
            let cache = self.shared(&format!("{}_cache", self.name_of(*array, "array")), from.element(), cells);
            self.each("cell", spread_over(cells.into()), |this, cell| {
                this.write(&cache, cell.clone(), from.read(cell))
            });
            self.arrays.insert(*array, cache);
        }
        let (mut all_copies, mut span) = (Vec::new(), None::<usize>);
        for partials in partials {
            let (sink, home) = (partials.sink, plan.homes[&partials.sink.id]);
            let partial = partials.shifted(&self.atom("own", block.clone() * self.cells(&sink.shape)));
            self.clear(&partial, spread_over(self.cells(&sink.shape)));
            self.stores.insert(sink.id, Store { home: Some(home), ..partial.clone() });
            if home.is_shared() {
                let (narrow, count) = (Blocks::block_type(sink, &feeds, self.values), plan.copies(home));
                let adds = narrow.map(|ty| if ty.is_float() { BLOCK_ADDS } else { INTEGER_ADDS } / feeds.adds(sink.id, self.values).max(1));
                // In the late stage, one thread of a group may do the adding for all.
                let in_use = if plan.stages.has_late() { count.min(THREADS / plan.group) } else { count };
                // A warp adds to a cell once for all its rows.
                let in_use =
                    if home == Home::Warp && narrow.is_some_and(|ty| ty.is_float()) { THREADS } else { in_use };
                span = span.into_iter().chain(adds.map(|adds| adds * in_use / THREADS * THREADS)).min();
                all_copies.push(self.copies(partial, home, count, narrow.map(|ty| vec![ty])));
            }
        }
        let start = self.atom("start", block.clone() * rows.clone());
        let end = self.atom("end", (start.clone() + rows).min(self.get(parallel.extent)));
        self.open_caches(plan);
        let needs_barrier = !partials.is_empty() || !originals.is_empty() || !plan.slots.is_empty();
        let run = |this: &mut Self, rows: Range| {
            all_copies.iter().for_each(|copies| this.start_copies(copies, &thread, plan.group));
            this.when(Expr::truth(needs_barrier), |this| this.perform(Intrinsic::SyncBlock, Vec::new()));
            this.span_of_rows(plan, parallel, rows, &thread);
            this.add_up_copies(&all_copies, &thread);
        };
        match span {
            Some(span) => self.each("span", Range::new(start, end.clone()).by(span), |this, first| {
                let last = this.atom("span_end", (first.clone() + span).min(end));
                run(this, Range::new(first, last));
            }),
            None => run(self, Range::new(start, end)),
        }
        self.close_caches();
        self.arrays.extend(originals);
    }

    pub fn shared(&mut self, name: &str, element: raddle_value::ScalarType, cells: usize) -> Place {
        let var = self.var(name, Type::Pointer(element));
        self.push(Stmt::Array { var, cells: cells.max(1), shared: true });
        Place::whole(var)
    }

    /// Threads' copies are interleaved, so that no two threads of a warp meet in a bank.
    fn copies(
        &mut self,
        partial: Store<'a>,
        home: Home,
        count: usize,
        narrow: Option<Vec<raddle_value::ScalarType>>,
    ) -> Copies<'a> {
        let (sink, cells) = (partial.sink, self.values.cells(&partial.sink.shape).unwrap_or(0));
        let (scale, distance) = if home.is_grouped() || home == Home::Warp { (1, cells) } else { (count, 1) };
        let places = sink.results.iter().zip(narrow.unwrap_or_else(|| partial.elements())).map(|(&result, element)| {
            Place { scale, ..self.shared(&format!("{}_copies", self.name_of(result, "total")), element, cells * count) }
        });
        let first = Store { home: Some(home), ..Store::new(sink, places.collect()) };
        Copies { home, partial, first, count, distance: distance.into() }
    }

    fn start_copies(&mut self, copies: &Copies<'a>, thread: &Expr, group: usize) {
        let (sink, first) = (copies.first.sink, &copies.first);
        let own = match copies.home {
            Home::Registers => self.start(sink, "", &first.elements(), None),
            Home::Columns => {
                let name = self.name_of(sink.results[0], "total");
                let places =
                    first.elements().into_iter().map(|element| self.new_dealt(&name, element, &sink.shape, group));
                let own = Store { places: places.collect(), ..first.clone() };
                let [before, along, after] = self.around_dealt_axis(&sink.shape);
                self.clear(&own, Range::unrolled(before * along.div_ceil(group.into()) * after));
                own
            }
            home => {
                let flat = Store::new(sink, first.places.iter().map(|place| Place::whole(place.var)).collect());
                self.clear(&flat, Range::new(thread.clone(), self.cells(&sink.shape) * copies.count).by(THREADS));
                match home {
                    Home::Thread => first.shifted(thread),
                    Home::Warp => first.shifted(&self.atom("copy", thread.clone() / WARP * copies.distance.clone())),
                    Home::Group => first.shifted(&self.atom("copy", thread.clone() / group * copies.distance.clone())),
                    _ => first.clone(),
                }
            }
        };
        self.stores.insert(sink.id, own);
    }

    /// The cells before the axis that a group deals out, along it, and after it.
    fn around_dealt_axis(&self, shape: &[Value]) -> [Expr; 3] {
        let (before, rest) = shape.split_at(self.dealt_axis(shape));
        let (along, after) = rest.split_at(rest.len().min(1));
        [before, along, after].map(|sizes| self.cells(sizes))
    }

    fn add_up_copies(&mut self, all_copies: &[Copies<'a>], thread: &Expr) {
        for copies in all_copies.iter().filter(|copies| matches!(copies.home, Home::Registers | Home::Columns)) {
            // A thread on its own is a group of one.
            let (registers, group) = (self.stores[&copies.first.sink.id].clone(), THREADS / copies.count);
            let copy = copies.first.shifted(&(thread.clone() / group * copies.distance.clone()));
            let [before, along, after] = self.around_dealt_axis(&copy.sink.shape);
            let rounds = along.clone().div_ceil(group.into());
            self.each("cell", Range::unrolled(before * rounds.clone() * after.clone()), |this, cell| {
                let line = cell.clone() / after.clone();
                let own = line.clone() % rounds.clone() * group + thread.clone() % group;
                let to = (line / rounds * along.clone() + own.clone()) * after.clone() + cell.clone() % after;
                this.when(own.less(along), |this| this.move_cell((&copy.places, &to), (&registers, &cell)));
            });
        }
        self.when(Expr::truth(!all_copies.is_empty()), |this| {
            this.perform(Intrinsic::SyncBlock, Vec::new());
            for Copies { partial, first, count, distance, .. } in all_copies {
                this.each(
                    "cell",
                    Range::new(thread.clone(), this.cells(&first.sink.shape)).by(THREADS),
                    |this, cell| {
                        // Each cell starts from a different copy, and so from a different bank.
                        let turn = if first.sink.is_commutative() { cell.clone() } else { 0.into() };
                        let total = this.fold(partial.read(&cell), partial, Range::new(0, *count), |copy| {
                            first.shifted(&((copy + turn) % *count * distance.clone())).read(&cell)
                        });
                        partial
                            .places
                            .iter()
                            .zip(total)
                            .for_each(|(place, total)| this.write(place, cell.clone(), total));
                    },
                );
            }
            this.perform(Intrinsic::SyncBlock, Vec::new());
        });
    }

    /// Merges `item(i)` for each `i` in a range into `start`, in the types of `like`.
    fn fold(
        &mut self,
        start: Vec<Expr>,
        like: &Store<'a>,
        range: Range,
        item: impl FnOnce(Expr) -> Vec<Expr>,
    ) -> Vec<Expr> {
        let cast =
            |values: Vec<Expr>| values.into_iter().zip(like.elements()).map(|(value, ty)| value.cast(ty)).collect_vec();
        let totals = cast(start).into_iter().map(|start| self.declare("total", start)).collect_vec();
        let held = totals.iter().map(|&total| Expr::from(total)).collect_vec();
        self.each("part", Range { unroll: Some(8), ..range }, |this, at| {
            let merged = this.merge(like.sink, held.clone(), cast(item(at)), false);
            totals.iter().zip(merged).for_each(|(&total, merged)| this.assign(total, merged));
        });
        held
    }

    /// A block for each cell: each thread merges a run of the partial results, and the first thread merges the runs.
    fn merge_partials(
        &mut self,
        result: &Store<'a>,
        partials: &Store<'a>,
        cells: Range,
        blocks: &Expr,
        threads: usize,
    ) {
        let (sink, thread) = (result.sink, Expr::thread());
        let runs = self.copies_of_one_cell(partials, threads);
        let (pitch, each) = (self.cells(&sink.shape), self.atom("each", blocks.clone().div_ceil(threads.into())));
        self.each("cell", cells, |this, cell| {
            let first = this.atom("first", thread.clone() * each.clone());
            let run = Range::new(first.clone(), (first + each).min(blocks.clone()));
            let total = this.fold(this.get_all(sink.identity()), partials, run, |block| {
                partials.shifted(&(block * pitch)).read(&cell)
            });
            runs.places.iter().zip(total).for_each(|(place, total)| this.write(place, thread.clone(), total));
            this.perform(Intrinsic::SyncBlock, Vec::new());
            this.when(thread.equals(0.into()), |this| {
                let range = Range::new(1, blocks.clone().min(threads.into()));
                let total = this.fold(runs.read(&0.into()), partials, range, |run| runs.read(&run));
                result
                    .places
                    .iter()
                    .zip(total)
                    .for_each(|(place, total)| this.write(place, cell.clone(), total.cast(place.element())));
            });
            this.perform(Intrinsic::SyncBlock, Vec::new());
        });
    }

    fn copies_of_one_cell(&mut self, like: &Store<'a>, threads: usize) -> Store<'a> {
        Store::new(
            like.sink,
            like.elements().into_iter().map(|element| self.shared("runs", element, threads)).collect(),
        )
    }
}
