//! A product on a GPU: a block for each tile, with the totals in its threads' registers.
//!
//! In each step the block stores a few terms' operands in shared memory, asks for those of the next step, and
//! multiplies. Two copies of the operands take turns, so a step needs one barrier. Lines past the edge repeat the last.

mod operands;

use itertools::Itertools;
use raddle_value::ScalarType::{F32, I32, I64};

use self::operands::Staging;
use crate::ir::{BinaryOp, Loop, Node, Op, Value};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{MOST_DEPTH, Product, STEP, Tiling};

/// How many elements a thread loads or stores at once.
const QUAD: usize = 4;

/// What the threads of a block agree on.
struct Block<'a, 'p> {
    product: &'p Product<'a>,
    tiling: &'p Tiling,
    thread: Expr,
    /// The tile's first row and column.
    corner: [Expr; 2],
    /// How many terms the steps take for each cell.
    depth: Expr,
}

impl Block<'_, '_> {
    fn parallel(&self, axis: usize) -> &Loop {
        [self.product.rows, self.product.columns][axis].parallel
    }

    /// How many of a thread's lines are neighbours.
    fn run(&self) -> usize {
        if self.tiling.on_tensor_cores { 2 } else { QUAD }
    }

    /// The position in the tile of one of this thread's rows or columns.
    fn line(&self, axis: usize, own: Expr) -> Expr {
        let (grid, run) = (self.tiling.grid(), self.run());
        let member = if axis == 0 { self.thread.clone() / grid[1] } else { self.thread.clone() % grid[1] };
        member * run + own.clone() / run * (grid[axis] * run) + own % run
    }

    fn cells(&self) -> usize {
        self.tiling.own.iter().product()
    }

    /// Where a thread keeps a total, in the order that tensor cores use.
    fn cell(&self, row: Expr, column: Expr) -> Expr {
        (column.clone() / 2 * self.tiling.own[0] + row) * 2 + column % 2
    }
}

impl<'a> Lowering<'a> {
    pub fn launch_product(&mut self, launch: Launch<'a>, tiling: &Tiling) {
        let product = Product::find(launch.node, self.values).expect("the mapping found it");
        let sizes = [product.rows, product.columns].map(|level| self.get(level.parallel.extent));
        let [down, across] = [0, 1].map(|axis| sizes[axis].clone().div_ceil(tiling.tile[axis].into()));
        let (down, across) = (self.atom("down", down), if product.sweeps_columns() { 1.into() } else { across });
        let across = self.atom("across", across);
        let batches = product.batch.map_or(1.into(), |batch| self.get(batch.parallel.extent));
        let host = self.scalars.clone();
        let written = self.write_kernel(launch, "", Some(tiling.threads()), |this, block| {
            // A fault elsewhere may have sent some threads home.
            this.perform(Intrinsic::SyncBlock, Vec::new());
            this.state_alignment(launch);
            this.order = Some(0.into());
            let tile_row = this.atom("tile_row", block.clone() / across.clone());
            if let Some(batch) = product.batch {
                this.define(batch.parallel.index, tile_row.clone() / down.clone());
                this.nodes(batch.before);
            }
            let tile_row = if product.batch.is_some() { tile_row % down.clone() } else { tile_row };
            let corner = [tile_row * tiling.tile[0], block % across.clone() * tiling.tile[1]];
            let corner = corner.map(|first| this.atom("first", first));
            let thread = this.atom("thread", Expr::thread());
            let depth = this.atom("depth", this.get(product.depth.extent).min(MOST_DEPTH.into()));
            this.tiles_of_block(Block { product: &product, tiling, thread, corner, depth });
            this.order = None;
        });
        self.scalars = host;
        self.keep_resident(&written, tiling.resident());
        self.run(written, batches * down * across);
    }

    /// Rounds the sizes that are multiples of four to what they are, from which NVRTC learns that rows are aligned.
    fn state_alignment(&mut self, launch: Launch) {
        let used = launch.node.free_values(self.values);
        let sizes = used.iter().flat_map(|value| self.values[*value].shape.iter().chain([value])).copied().unique();
        for size in sizes.filter(|&size| self.values[size].is_aligned && self.values.constant(size).is_none()) {
            self.define(size, self.get(size).binary(BinaryOp::And, Expr::integer(-4)));
        }
    }

    fn is_multiple(&self, size: Value, factor: usize) -> bool {
        let known = self.values.integer(size).map(|size| size as usize);
        known.or(self.values[size].is_aligned.then_some(4)).unwrap_or(1).is_multiple_of(factor)
    }

    fn tiles_of_block(&mut self, mut block: Block<'a, '_>) {
        let (product, tiling) = (block.product, block.tiling);
        let (stagings, turn) = ([0, 1].map(|axis| self.staging(&block, axis)), self.declare("turn", 0.into()));
        let sinks = &product.columns.parallel.sinks;
        let rows = (0..tiling.own[0]).map(|_| {
            let start = |sink| self.start(sink, "", &self.total_types(sink, self.is_float_sum(sink)), None);
            sinks.iter().map(start).collect_vec()
        });
        let rows = rows.collect_vec();
        let columns = match product.sweeps_columns() {
            true => Range::new(0, self.get(product.columns.parallel.extent)).by(tiling.tile[1]),
            false => Range::new(0, 1),
        };
        self.each("first_column", Range { unroll: Some(1), ..columns }, |this, first| {
            block.corner[1] = block.corner[1].clone() + first;
            let totals = this.multiply_tile(&block, &stagings, &Place::whole(turn));
            this.mend_totals(&block, &totals);
            rows.iter().enumerate().for_each(|(row, stores)| this.use_totals(&block, &totals, row, stores));
        });
        if product.sweeps_columns() {
            self.perform(Intrinsic::SyncWarp, Vec::new());
            let (width, member) = (tiling.grid()[1], block.thread.clone());
            rows.iter().flatten().for_each(|store| self.merge_in_warp(store, &member, width));
            rows.iter().enumerate().for_each(|(row, stores)| self.end_row(&block, row, stores));
        }
    }

    /// Gives this thread's totals for the tile.
    fn multiply_tile(&mut self, block: &Block<'a, '_>, stagings: &[Staging<'a>; 2], turn: &Place) -> Place {
        let (sink, depth, cells) = (block.product.sink(), block.depth.clone(), block.cells());
        let element = self.values[sink.results[0]].element;
        let sums = Store::new(sink, vec![self.registers("totals", element, cells)]);
        self.clear(&sums, Range::unrolled(cells.into()));
        // The sums of earlier spans wait in shared memory, which leaves the registers to a second block.
        let earlier =
            block.tiling.span.map(|span| (span, self.shared("earlier", element, cells * block.tiling.threads())));
        let in_earlier =
            |cell: Expr| (cell.clone() / QUAD * block.tiling.threads() + block.thread.clone()) * QUAD + cell % QUAD;
        let add_earlier = |this: &mut Self, end: &Expr| {
            let Some((span, earlier)) = &earlier else { return };
            this.when(Expr::from(*span).less(end.clone()), |this| {
                this.each_of("cell", cells, |this, cell| {
                    this.write(
                        &sums.places[0],
                        cell.clone(),
                        sums.places[0].read(cell.clone()) + earlier.read(in_earlier(cell)),
                    );
                });
            });
        };
        let may_fault = self.kernel().outermost.body.any(&mut |node| matches!(node.op, Op::Check { .. }));
        let barrier = if may_fault { Intrinsic::SyncBlock } else { Intrinsic::Barrier };
        let step = |this: &mut Self, first: Expr| {
            let copy: Expr = this.snapshot("copy", turn.read(0.into())).into();
            this.write(turn, 0.into(), Expr::from(1) - copy.clone());
            stagings.iter().for_each(|staging| this.stage(block, staging, &first, &copy));
            if block.tiling.on_tensor_cores {
                this.perform(Intrinsic::Publish, vec![stagings[1].operands[0].var.into()]);
            }
            let next = this.atom("next", first.clone() + STEP);
            stagings.iter().for_each(|staging| this.fetch(block, staging, &next));
            this.perform(barrier, Vec::new());
            this.multiply_step(block, stagings, &sums, &first, &copy);
            if let Some((span, earlier)) = &earlier {
                this.when(
                    (next.clone() % *span).equals(0.into()).binary(BinaryOp::And, next.clone().less(depth.clone())),
                    |this| {
                        add_earlier(this, &next);
                        this.each_of("cell", cells, |this, cell| {
                            this.write(earlier, in_earlier(cell.clone()), sums.places[0].read(cell))
                        });
                        this.clear(&sums, Range::unrolled(cells.into()));
                    },
                );
            }
        };
        self.when(Expr::from(0).less(depth.clone()), |this| {
            for staging in stagings {
                this.start_streams(block, staging);
                this.fetch(block, staging, &0.into());
            }
            this.each("first_term", Range { unroll: Some(1), ..Range::new(0, depth.clone()).by(STEP) }, step);
        });
        add_earlier(self, &depth);
        sums.places[0].clone()
    }

    /// How many terms a step has.
    fn terms_from(&mut self, block: &Block, first: &Expr) -> Expr {
        let [depth, first, step] = [block.depth.clone(), first.clone(), STEP.into()].map(|count| count.cast(I32));
        if self.is_multiple(block.product.depth.extent, STEP) {
            step
        } else {
            self.atom("terms", (depth - first).min(step))
        }
    }

    /// Binds the index of a line of the tile, and says whether it is before the edge.
    fn bind_line(&mut self, block: &Block, axis: usize, line: Expr) -> Expr {
        let (parallel, index) = (block.parallel(axis), block.corner[axis].clone() + line);
        if self.is_multiple(parallel.extent, block.tiling.tile[axis]) {
            self.define(parallel.index, index);
            return Expr::truth(true);
        }
        let (index, extent) = (self.atom("wanted", index), self.get(parallel.extent));
        self.define(parallel.index, index.clone().min(extent.clone() - 1));
        index.less(extent)
    }

    fn multiply_step(
        &mut self,
        block: &Block<'a, '_>,
        stagings: &[Staging; 2],
        sums: &Store<'a>,
        first: &Expr,
        copy: &Expr,
    ) {
        let (tiling, term) = (block.tiling, &block.product.term);
        let staged = |axis: usize, place: &Place| block.copy_of(axis, place, copy);
        if tiling.on_tensor_cores {
            let (left, right) = (&stagings[0].operands[0], staged(1, &stagings[1].operands[0]));
            let arguments = vec![sums.places[0].var.into(), left.var.into(), Expr::offset(right.var, right.offset)];
            return self.perform(Intrinsic::Multiply { columns: tiling.tile[1], rows: tiling.tile[0] }, arguments);
        }
        let terms = self.terms_from(block, first).cast(I64);
        self.each("term", Range { unroll: Some(QUAD), ..Range::new(0, terms) }, |this, at| {
            let bind = |this: &mut Self, axis: usize, own: &Expr| {
                let cell = at.clone() * Tiling::pitch(tiling.tile[axis]) + block.line(axis, own.clone());
                for (&operand, place) in stagings[axis].side.operands.iter().zip(&stagings[axis].operands) {
                    this.define(operand, staged(axis, place).read(cell.clone()));
                }
            };
            this.each_of("row", tiling.own[0], |this, row| {
                bind(this, 0, &row);
                this.each_of("column", tiling.own[1], |this, column| {
                    bind(this, 1, &column);
                    this.nodes(term.joint());
                    let cell = this.atom("cell", block.cell(row, column));
                    let merged = this.merge(sums.sink, sums.read(&cell), vec![this.get(term.value)], true);
                    this.write(&sums.places[0], cell, merged[0].clone());
                });
            });
        });
    }

    /// Works out again, term by term, the totals that may be wrong. An infinite operand splits into a NaN, and a depth
    /// far beyond what was expected was cut short.
    fn mend_totals(&mut self, block: &Block<'a, '_>, totals: &Place) {
        let (product, cells) = (block.product, block.cells());
        let may_be_deep = self.values[product.depth.extent].range.1 > MOST_DEPTH as i128;
        let is_deep =
            if may_be_deep { Expr::from(MOST_DEPTH).less(self.get(product.depth.extent)) } else { Expr::truth(false) };
        let is_split = block.tiling.on_tensor_cores && totals.element() == F32;
        let is_wrong = |total: Expr| match is_split {
            true => (total.clone() - total)
                .binary(BinaryOp::Ne, Expr::real(0.0).cast(F32))
                .binary(BinaryOp::Or, is_deep.clone()),
            false => is_deep.clone(),
        };
        let sum = self.declare("sum", totals.read(0.into()));
        if is_split {
            self.each("cell", Range { start: 1.into(), ..Range::unrolled(cells.into()) }, |this, cell| {
                this.assign(sum, Expr::from(sum) + totals.read(cell))
            });
        }
        self.when(is_wrong(sum.into()), |this| {
            let mended = this.registers("mended", totals.element(), cells);
            this.each_of("cell", cells, |this, cell| this.write(&mended, cell.clone(), totals.read(cell)));
            this.each("own", Range { unroll: Some(1), ..Range::new(0, cells) }, |this, own| {
                let [row, column] = [own.clone() / block.tiling.own[1], own % block.tiling.own[1]];
                let cell = this.atom("cell", block.cell(row.clone(), column.clone()));
                this.when(is_wrong(mended.read(cell.clone())), |this| {
                    this.bind_line(block, 0, block.line(0, row));
                    this.bind_line(block, 1, block.line(1, column));
                    this.nodes(product.rows.before.iter().chain(product.columns.before));
                    this.inner_loop(product.depth);
                    this.write(&mended, cell, this.get(product.sink().results[0]));
                });
            });
            this.each_of("cell", cells, |this, cell| this.write(totals, cell.clone(), mended.read(cell)));
        });
    }

    /// Runs the loop over columns for one of this thread's rows, on its totals.
    fn use_totals(&mut self, block: &Block<'a, '_>, totals: &Place, row: usize, stores: &[Store<'a>]) {
        let (rows, columns) = (block.product.rows, block.product.columns);
        let exists = self.bind_line(block, 0, block.line(0, row.into()));
        let only_reduces =
            columns.after.iter().flat_map(Node::outer_sinks).all(|id| stores.iter().any(|store| store.sink.id == id));
        self.when(if only_reduces { Expr::truth(true) } else { exists }, |this| {
            this.nodes(rows.before);
            let parts = stores.iter().map(|store| match this.is_float_sum(store.sink) {
                true => this.start(store.sink, "_part", &this.total_types(store.sink, false), None),
                false => store.clone(),
            });
            let parts = parts.collect_vec();
            this.stores.extend(parts.iter().map(|part| (part.sink.id, part.clone())));
            // A test for a whole run lets it be stored as one vector.
            let extent = columns.parallel.extent;
            let run = Some(block.run()).filter(|&run| this.is_multiple(extent, run)).unwrap_or(1);
            this.each_of("run", block.tiling.own[1] / run, |this, first| {
                let index = this.atom("column", block.corner[1].clone() + block.line(1, first.clone() * run));
                let exists = if this.is_multiple(extent, block.tiling.tile[1]) {
                    Expr::truth(true)
                } else {
                    index.clone().less(this.get(extent))
                };
                this.when(exists, |this| {
                    this.each_of("within", run, |this, within| {
                        this.define(columns.parallel.index, index + within.clone());
                        this.nodes(columns.before);
                        this.define(
                            block.product.sink().results[0],
                            totals.read(block.cell(row.into(), first * run + within)),
                        );
                        this.nodes(columns.after);
                    });
                });
            });
            for (store, part) in
                stores.iter().zip(&parts).filter(|(store, part)| store.places[0].var != part.places[0].var)
            {
                this.merge_cell(store, part, &0.into());
            }
        });
    }

    /// The first of a row's threads runs what follows the loop over columns.
    fn end_row(&mut self, block: &Block<'a, '_>, row: usize, stores: &[Store<'a>]) {
        let exists = self.bind_line(block, 0, block.line(0, row.into()));
        let is_first = (block.thread.clone() % block.tiling.grid()[1]).equals(0.into());
        self.when(is_first.binary(BinaryOp::And, exists), |this| {
            this.nodes(block.product.rows.before);
            for store in stores {
                this.stores.insert(store.sink.id, store.clone());
                this.close_sink(store.sink);
            }
            this.nodes(block.product.rows.after);
        });
    }
}
