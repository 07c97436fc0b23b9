//! Several steps of a repeated stencil in one pass over memory, with the same arithmetic.
//!
//! Each thread takes a band of rows, which loses the stencil's reach at both ends in each stage. A second phase fills
//! the wedges between bands. Within a band, each stage trails the one before it by the reach, so its rows are in cache.

use itertools::Itertools;

use super::slots::Slots;
use crate::ir::{BinaryOp, Node, Op, Repeat};
use crate::lir::{Access, Expr, Intrinsic, Stmt, Var};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{Split, Stage, Waves};

/// The rows in use at once stay within the second-level cache of most processors, or else a core's share of the third.
const CACHE_BYTES: [usize; 2] = [448 << 10, 3 << 20];

/// Short rows advance several at a time, to repay the bookkeeping.
const STRIDE_BYTES: usize = 16 << 10;

const MOST_STEPS: usize = 32;
const FAR_STEPS: usize = 6;
const MOST_BANDS: usize = 256;

/// A band is at least this large, to repay handing it to a thread.
const BAND_BYTES: usize = 256 << 10;
const SHARED_BYTES: usize = 4 * BAND_BYTES;

/// The sizes of one pass, in rows, and which of its two phases is running.
struct Pass {
    rows: Expr,
    first_step: Expr,
    steps: Expr,
    stride: Expr,
    band: Expr,
    bands: Expr,
    is_wedge: Expr,
}

/// A sequential loop, its stages, and where their arrays are.
#[derive(Clone, Copy)]
struct Steps<'a, 'p> {
    repeat: &'a Repeat,
    waves: &'p Waves<'a>,
    slots: &'p Slots,
}

impl<'a> Lowering<'a> {
    /// Lowers a sequential loop on the host if it is a stencil for the CPU, and says whether it was.
    pub fn wavefront(&mut self, node: &'a Node, repeat: &'a Repeat) -> bool {
        let Some(waves) = self.kernel.is_none().then(|| Waves::find(repeat, self.values)).flatten() else {
            return false;
        };
        // The kernel takes its name from one loop, and polls if that does.
        let launches = waves.loops().filter_map(|node| self.launch_of(node));
        let first = launches.min_by_key(|own| own.mapping.has_brief_chunks(own.node, own.parallel, self.values));
        let Some(first) = first.filter(|first| matches!(first.mapping.split, Split::Waves)) else { return false };
        let (slots, count) = (self.slots(repeat, &waves), self.get(repeat.count));
        let mut buffers = repeat.initial.iter().map(|array| self.arrays[array].var).collect_vec();
        for &array in &slots.first[buffers.len()..] {
            buffers
                .push(self.allocate("spare", self.values[array].element, self.get_all(&self.values[array].shape)).var);
        }
        self.when(Expr::from(0).less(count.clone()), |this| {
            this.nodes(waves.preamble.iter().copied());
            if waves.timely.iter().any(|node| node.may_fail()) {
                this.each("step", Range::new(0, count.clone()), |this, step| {
                    this.scalars.insert(repeat.index, step);
                    this.nodes(waves.timely.iter().copied());
                });
            }
            let operands = this.open_operands(node, false, |array| !repeat.initial.contains(&array));
            let pointers = buffers.iter().map(|&buffer| this.open(buffer, false, Access::Update)).collect_vec();
            this.passes(first, Steps { repeat, waves: &waves, slots: &slots }, &pointers);
            this.arrays.extend(operands);
        });
        self.recycled.clear();
        let mut last = self.turned(&slots, &buffers, count).into_iter().map(Place::owned);
        self.arrays.extend(node.results.iter().copied().zip(&mut last));
        last.for_each(|spare| self.release(&spare));
        true
    }

    fn passes(&mut self, first: Launch<'a>, steps: Steps<'a, '_>, pointers: &[Var]) {
        let (Steps { repeat, waves, slots }, values) = (steps, self.values);
        let launches = waves.passes().filter_map(|(node, _)| self.launch_of(node)).collect_vec();
        let heights = slots.first.iter().map(|&array| values[array].shape[0]);
        let heights = heights.chain(launches.iter().map(|launch| launch.parallel.extent)).unique();
        let rows = self.atom("rows", heights.fold(1.into(), |most: Expr, height| most.max(self.get(height))));
        let bytes =
            slots.first.iter().map(|&array| self.cells(&values[array].shape[1..]) * values[array].element.bytes());
        let row_bytes = self.atom("row_bytes", bytes.fold(Expr::from(0), |sum, bytes| sum + bytes).max(1.into()));
        let (count, lag) = (self.get(repeat.count), waves.reach * waves.stages.len());
        let [near, far] = CACHE_BYTES
            .map(|bytes| (Expr::from(bytes / waves.reach.max(1)) / row_bytes.clone() - 2) / waves.stages.len());
        // Each thread needs bands of its own, if there are bytes enough for several.
        let threads = Expr::intrinsic(INDEX, Intrinsic::Threads, Vec::new());
        let in_cache = match first.mapping.is_native_cpu() {
            true => {
                let banded = self.atom("most_steps", rows.clone() / (threads * (16 * lag.max(1))));
                let is_small = rows.clone().less(Expr::from(SHARED_BYTES) / row_bytes.clone());
                // The planes of a volume outgrow the nearer cache.
                is_small.select(near.clone(), near.min(banded.clone())).max(far.min(banded).min(FAR_STEPS.into()))
            }
            false => near,
        };
        let deepest = in_cache.min((MOST_STEPS / waves.stages.len()).into()).max(1.into());
        let passes = self.atom("passes", count.clone().div_ceil(deepest));
        let depth = self.atom("steps_per_pass", count.clone().div_ceil(passes));
        let tiles = launches.iter().filter_map(|launch| launch.mapping.lanes.get(&launch.parallel.index));
        let tile = tiles.map(|lanes| lanes.count).max().unwrap_or(1);
        let stride = self.atom("stride", (Expr::from(STRIDE_BYTES) / row_bytes.clone()).max(tile.into()));
        let band = (rows.clone() / MOST_BANDS).max(Expr::from(BAND_BYTES) / row_bytes).max(depth.clone() * (8 * lag));
        let band = self.atom("band", band.max(1.into()));
        let bands = self.atom("bands", (rows.clone() / band.clone()).max(1.into()));
        self.each("step", Range::new(0, count.clone()).by(depth.clone()), |this, first_step| {
            let taken = this.atom("steps", (count - first_step.clone()).min(depth));
            this.each("phase", Range::new(0, 2), |this, is_wedge| {
                let pass = Pass {
                    rows,
                    first_step,
                    steps: taken,
                    stride,
                    band,
                    bands: bands.clone(),
                    is_wedge: is_wedge.clone(),
                };
                let written = this.write_kernel(first, "", None, |this, chunk| this.band(steps, pointers, pass, chunk));
                this.run(written, bands - is_wedge);
            });
        });
    }

    fn band(&mut self, steps: Steps<'a, '_>, pointers: &[Var], pass: Pass, chunk: Expr) {
        let (reach, stages) = (steps.waves.reach, steps.waves.stages.len());
        self.kernel.iter_mut().for_each(|kernel| kernel.is_cached = true);
        let is_wedge = self.atom("is_wedge", pass.is_wedge.clone().equals(1.into()));
        let is_last = self.atom("is_last", (chunk.clone() + 1).equals(pass.bands));
        let top = self.atom("top", (chunk.clone() + pass.is_wedge) * pass.band.clone());
        let bottom = self.atom("bottom", is_last.clone().select(pass.rows.clone(), (chunk.clone() + 1) * pass.band));
        // How fast each end moves inwards. The ends of the whole array stay where they are.
        let mut inwards = |stays: Expr| {
            self.atom(
                "inwards",
                is_wedge.clone().select(Expr::integer(-(reach as i64)), stays.select(0.into(), reach.into())),
            )
        };
        let (top_rate, bottom_rate) = (inwards(chunk.equals(0.into())), inwards(is_last));
        let fronts =
            Range::new(top.clone(), bottom.clone() + pass.steps.clone() * (2 * reach * stages)).by(pass.stride.clone());
        self.each("front", fronts, |this, front| {
            this.each("later", Range::new(0, pass.steps), |this, later| {
                let step = this.var("step", INDEX);
                this.push(Stmt::Let(step, pass.first_step + later.clone()));
                this.scalars.insert(steps.repeat.index, step.into());
                let places = this.turned(steps.slots, pointers, step.into());
                this.arrays.extend(steps.slots.of.iter().map(|&(array, slot)| (array, Place::whole(places[slot]))));
                for (number, stage) in steps.waves.stages.iter().enumerate() {
                    let level = this.atom("level", later.clone() * stages + number);
                    let trailing = this.atom("trailing", front.clone() - level.clone() * reach);
                    let start =
                        this.atom("start", trailing.clone().max(top.clone() + level.clone() * top_rate.clone()));
                    let end = (trailing + pass.stride.clone()).min(bottom.clone() - level * bottom_rate.clone());
                    this.part_of_stage(steps.waves, stage, Range::new(start, end), &pass.rows);
                }
            });
        });
    }

    /// Runs the part of a stage that lies in `range`.
    fn part_of_stage(&mut self, waves: &Waves<'a>, stage: &Stage<'a>, Range { start, end, .. }: Range, rows: &Expr) {
        let timely = waves.timely.iter().copied().filter(|node| !node.may_fail());
        match stage {
            Stage::Rows(node, _) => {
                let height = node.as_loop().map_or_else(|| self.values[node.results[0]].shape[0], |rows| rows.extent);
                let end = self.atom("end", end.min(self.get(height)));
                self.when(start.clone().less(end.clone()), |this| {
                    this.nodes(timely);
                    this.enter(waves, node, &[]);
                    this.rows_of(node, start, end);
                });
            }
            Stage::Pinned(row, nodes) => {
                let row = self.atom("row", self.get(*row).min(rows.clone() - 1).max(0.into()));
                let is_here = start.less(row.clone() + 1).binary(BinaryOp::And, row.less(end));
                self.when(is_here, |this| {
                    this.nodes(timely);
                    for &node in nodes {
                        this.enter(waves, node, nodes);
                        this.nodes([node]);
                    }
                });
            }
        }
    }

    fn rows_of(&mut self, node: &'a Node, start: Expr, end: Expr) {
        let place = |this: &Self, array| this.arrays[array].clone();
        match &node.op {
            Op::Loop(parallel) => {
                for sink in &parallel.sinks {
                    self.stores.insert(sink.id, Store::new(sink, vec![place(self, &sink.results[0])]));
                }
                self.iterate(parallel, start, end, usize::MAX);
            }
            Op::Copy(original) if self.arrays[original].var == self.arrays[&node.results[0]].var => {}
            Op::Copy(original) => {
                let width = self.cells(&self.values[*original].shape[1..]);
                let [to, from] = [&node.results[0], original]
                    .map(|array| Place { offset: start.clone() * width.clone(), ..place(self, array) });
                self.copy(&to, &from, (end - start) * width);
            }
            _ => unreachable!("a pass is a loop or a copy"),
        }
    }

    /// Makes the open kernel follow the mapping of one of its nodes, beside which `others` stand.
    fn enter(&mut self, waves: &Waves<'a>, node: &'a Node, others: &[&'a Node]) {
        let (launch, values) = (self.launch_of(node), self.values);
        let Some(kernel) = &mut self.kernel else { return };
        let own = waves.timely.iter().chain(others).chain([&node]);
        kernel.inside = own.flat_map(|node| node.definitions(values)).collect();
        (kernel.mapping, kernel.outermost) =
            launch.map_or((kernel.mapping, kernel.outermost), |own| (own.mapping, own.parallel));
    }
}
