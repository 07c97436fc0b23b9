//! Several steps of a stencil in one launch, on a patch of cells in each GPU thread's registers.
//!
//! A thread gets the columns beside its patch by shuffles, and the rows above and below through shared memory. A block
//! that hangs over an edge takes cells from the opposite one, which is what a periodic stencil needs and others ignore.

use itertools::Itertools;
use raddle_value::ScalarType::{I32, I64};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Op, Program, Repeat, Value};
use crate::lir::{Access, Expr, Intrinsic, Stmt, Var};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::mapping::{Inland, MARGIN, Mapping, Neighbourhood, Patches, Split, Sweep, WARP, WARPS};

/// Where a step's reads find their cells.
pub struct Window {
    neighbourhood: Neighbourhood,
    indices: [Value; 2],
    /// For each array of the state, the patch with the cells around it.
    frames: Vec<(Value, Place)>,
    patches: Patches,
    /// The cell of the patch that is being computed.
    at: [Expr; 2],
    is_inland: bool,
}

/// One array of the state, in one launch.
struct Field {
    from: Place,
    to: Place,
    frame: Place,
    /// In shared memory: each warp's first and last rows, twice over so that steps can take turns.
    rims: Place,
    /// In shared memory: a row for each warp, on its way out.
    outgoing: Place,
}

/// What the threads of a block work on.
struct Block<'a, 's> {
    sweep: &'s Sweep<'a>,
    fields: Vec<Field>,
    /// The index of the sequential loop, and the steps to take.
    steps: (Value, Range),
    /// This thread's warp and lane.
    member: [Expr; 2],
    /// The tile's first row and column, which may be negative.
    corner: [Expr; 2],
}

impl Patches {
    fn frame_cells(&self) -> usize {
        (0..2).map(|axis| self.own[axis] + 2 * self.reach[axis]).product()
    }

    /// Where a frame has a cell, by its position from the start of the patch.
    fn in_frame(&self, [row, column]: [Expr; 2]) -> Expr {
        (row + self.reach[0]) * (self.own[1] + 2 * self.reach[1]) + (column + self.reach[1])
    }
}

/// The copies of inputs that need not be made, since patches only read the arrays that they start from.
pub fn needless_copies(program: &Program, mappings: &FxHashMap<Value, Mapping>) -> FxHashSet<Value> {
    let (mut copies, mut needless) = (FxHashSet::default(), FxHashSet::default());
    program.body.walk(&mut |node| match &node.op {
        Op::Copy(array) if program.interface.inputs.iter().any(|input| input.value == *array) => {
            copies.insert(node.results[0]);
        }
        Op::Repeat(repeat) if runs_in_patches(repeat, mappings) => {
            needless.extend(repeat.initial.iter().filter(|initial| copies.contains(initial)));
        }
        _ => {}
    });
    needless
}

fn runs_in_patches(repeat: &Repeat, mappings: &FxHashMap<Value, Mapping>) -> bool {
    let mut steps = repeat.body.nodes.iter().filter_map(|node| mappings.get(&node.as_loop()?.index));
    steps.any(|mapping| matches!(mapping.split, Split::Patches(_)))
}

impl<'a> Lowering<'a> {
    /// Lowers a sequential loop if it is a stencil for the GPU, and says whether it was.
    pub fn patch_steps(&mut self, repeat: &'a Repeat, results: &[Value]) -> bool {
        let Some(sweep) = runs_in_patches(repeat, self.mappings).then(|| Sweep::find(repeat, self.values)).flatten()
        else {
            return false;
        };
        let (stencil, count) = (&sweep.stencil, self.get(repeat.count));
        let launch =
            Launch { node: stencil.node, parallel: stencil.parallel, mapping: &self.mappings[&stencil.parallel.index] };
        let (checks, scalars): (Vec<_>, Vec<_>) =
            stencil.preamble.iter().copied().partition(|node| node.results.is_empty());
        self.nodes(scalars);
        self.when(Expr::from(0).less(count.clone()), |this| this.nodes(checks));
        let state = stencil.fields.iter().map(|field| {
            let (result, initial) = (results[field.current], self.arrays[&repeat.initial[field.current]].clone());
            let current = self.declare(&self.name_of(result, "grid"), initial.var.into());
            self.arrays.insert(result, Place::owned(current));
            (current, initial.is_owned)
        });
        let state = state.collect_vec();
        // With no steps, one pass still makes the result.
        let passes = self.atom("passes", ((count.clone() - 1).max(0.into()) / sweep.patches.steps) + 1);
        let (least, longer) =
            (self.atom("least", count.clone() / passes.clone()), self.atom("longer", count % passes.clone()));
        self.each("pass", Range::new(0, passes), |this, pass| {
            let first = this.atom("first_step", pass.clone() * least.clone() + pass.clone().min(longer.clone()));
            let steps = this.atom("steps", least + pass.clone().less(longer).cast(I64));
            let next = this.launch_pass(launch, repeat, &sweep, state.iter().map(|field| field.0), (first, steps));
            for (&(current, is_owned), next) in state.iter().zip(next) {
                let is_owned = if is_owned { Expr::truth(true) } else { Expr::from(0).less(pass.clone()) };
                this.when(is_owned, |this| this.push(Stmt::Release(current)));
                this.assign(current, next.into());
            }
        });
        true
    }

    /// Gives the buffers that hold the state after some steps.
    fn launch_pass(
        &mut self,
        launch: Launch<'a>,
        repeat: &Repeat,
        sweep: &Sweep<'a>,
        state: impl Iterator<Item = Var>,
        (first, steps): (Expr, Expr),
    ) -> Vec<Var> {
        let (patches, shape) = (sweep.patches, self.get_all(sweep.shape()));
        self.push(Stmt::Stream(launch.mapping.stream));
        let buffers = self.open_operands(launch.node, true, |array| !repeat.state.contains(&array));
        let pointers = state.map(|current| {
            let next = self.allocate("next", current.ty.element(), shape.clone()).var;
            (next, [self.open(current, true, Access::Read), self.open(next, true, Access::Overwrite)])
        });
        let (next, pointers): (Vec<_>, Vec<_>) = pointers.unzip();
        let rim = [0, 1].map(|axis| self.atom("rim", steps.clone() * patches.reach[axis]));
        let kept = [0, 1].map(|axis| self.atom("kept", Expr::from(patches.tile()[axis]) - rim[axis].clone() * 2));
        let [down, across] = [0, 1].map(|axis| self.atom("tiles", shape[axis].clone().div_ceil(kept[axis].clone())));
        let written = self.write_kernel(launch, "", Some(WARPS * WARP), |this, block| {
            let tile = [block.clone() / across.clone(), block % across.clone()];
            let corner =
                [0, 1].map(|axis| this.atom("corner", tile[axis].clone() * kept[axis].clone() - rim[axis].clone()));
            let member = [this.atom("warp", Expr::thread() / WARP), this.atom("lane", Expr::thread() % WARP)];
            let fields = pointers.iter().map(|&[from, to]| {
                let (element, row) = (from.ty.element(), WARPS * patches.tile()[1]);
                Field {
                    from: Place::whole(from),
                    to: Place::whole(to),
                    frame: this.registers("frame", element, patches.frame_cells()),
                    rims: this.shared("rims", element, 4 * patches.reach[0] * row),
                    outgoing: this.shared("outgoing", element, row),
                }
            });
            let steps = (repeat.index, Range { unroll: Some(1), ..Range::new(first.clone(), first + steps) });
            let block = Block { sweep, fields: fields.collect(), steps, member, corner };
            this.run_tile(&block, repeat);
            this.store_tile(&block, rim);
        });
        self.keep_resident(&written, patches.resident);
        self.run(written, down * across);
        self.arrays.extend(buffers);
        next
    }

    fn run_tile(&mut self, block: &Block<'a, '_>, repeat: &Repeat) {
        let (sweep, patches) = (block.sweep, block.sweep.patches);
        let arrays = sweep.stencil.fields.iter().map(|field| repeat.state[field.current]);
        let frames = arrays.zip(block.fields.iter().map(|field| field.frame.clone())).collect_vec();
        let edges =
            (0..2).flat_map(|axis| [(axis, Expr::integer(-1), true), (axis, self.get(sweep.shape()[axis]), false)]);
        let borders =
            sweep.neighbourhood.borders.iter().map(|border| (border.axis, self.get(border.limit), border.is_before));
        let is_clear = edges.chain(borders).map(|(axis, limit, is_before)| match is_before {
            true => limit.less(block.corner[axis].clone() - MARGIN as usize),
            false => (block.corner[axis].clone() + (patches.tile()[axis] + MARGIN as usize)).less(limit),
        });
        let condition = is_clear.fold(Expr::truth(true), |all, is_clear| is_clear.binary(BinaryOp::And, all));
        self.either(condition, |this, is_inland| {
            let (indices, at) = ([sweep.stencil.parallel.index, sweep.columns.index], [0.into(), 0.into()]);
            let neighbourhood = sweep.neighbourhood.clone();
            this.window = Some(Window { neighbourhood, indices, frames: frames.clone(), patches, at, is_inland });
            this.take_steps(block, is_inland);
        });
        self.window = None;
    }

    fn take_steps(&mut self, block: &Block<'a, '_>, is_inland: bool) {
        let (sweep, patches, shape) = (block.sweep, block.sweep.patches, self.get_all(block.sweep.shape()));
        // The row or column that each of the patch's stands for.
        let lines = [0, 1].map(|axis| {
            let first = self.atom("first", block.corner[axis].clone() + block.member[axis].clone() * patches.own[axis]);
            let (size, lines) = (shape[axis].clone(), self.registers("lines", I32, patches.own[axis]));
            let (lead, tile) = (size.clone() * patches.tile()[axis], first.clone());
            let line = if is_inland { tile } else { (first + lead) % size.clone() };
            let line = self.declare("line", line.cast(I32));
            self.each_of("own", patches.own[axis], |this, own| {
                this.write(&lines, own, line.into());
                let next = this.atom("next", Expr::from(line) + Expr::from(1).cast(I32));
                let wraps = if is_inland { Expr::truth(false) } else { next.clone().equals(size.cast(I32)) };
                this.assign(line, wraps.select(Expr::from(0).cast(I32), next));
            });
            lines
        });
        let index = |axis: usize, at: &[Expr; 2]| lines[axis].read(at[axis].clone()).cast(I64);
        self.each_own_cell(patches, |this, at| {
            for field in &block.fields {
                let element = field.from.read(index(0, &at) * shape[1].clone() + index(1, &at));
                this.write(&field.frame, patches.in_frame(at.clone()), element);
            }
        });
        self.each("step", block.steps.1.clone(), |this, step| {
            this.scalars.insert(block.steps.0, step.clone());
            this.order = Some(0.into());
            this.trade_rows(block, &step);
            let next =
                block.fields.iter().map(|field| this.registers("next", field.frame.element(), patches.frame_cells()));
            let next = next.collect_vec();
            // Each row is shuffled just before its first use, which saves registers.
            let lead = if patches.looks_diagonally { patches.reach[0] } else { 0 };
            this.each_of("row", 2 * lead, |this, row| this.trade_columns(block, row - lead));
            this.each_own_cell(patches, |this, at| {
                this.when(at[1].clone().equals(0.into()), |this| this.trade_columns(block, at[0].clone() + lead));
                this.define(sweep.stencil.parallel.index, index(0, &at));
                this.define(sweep.columns.index, index(1, &at));
                this.window.iter_mut().for_each(|window| window.at = at.clone());
                for &node in &sweep.nodes {
                    let field = sweep.stencil.parallel.sinks.iter().position(|sink| node.emits_to(sink.id));
                    match (&node.op, field) {
                        (Op::Emit { values, .. }, Some(field)) => {
                            this.write(&next[field], patches.in_frame(at.clone()), this.get(values[0]))
                        }
                        _ => this.nodes([node]),
                    }
                }
            });
            this.each_own_cell(patches, |this, at| {
                let cell = this.atom("cell", patches.in_frame(at));
                block
                    .fields
                    .iter()
                    .zip(&next)
                    .for_each(|(field, next)| this.write(&field.frame, cell.clone(), next.read(cell.clone())));
            });
            this.order = None;
        });
    }

    fn each_own_cell(&mut self, patches: Patches, write: impl FnOnce(&mut Self, [Expr; 2])) {
        self.each_of("row", patches.own[0], |this, row| {
            this.each_of("column", patches.own[1], |this, column| write(this, [row, column]));
        });
    }

    /// Fills the frames' rows above and below the patch.
    fn trade_rows(&mut self, block: &Block, step: &Expr) {
        let (patches, [warp, lane]) = (block.sweep.patches, block.member.clone());
        let ([height, width], reach) = (patches.own, patches.reach[0]);
        let each_rim_cell = |this: &mut Self, visit: &dyn Fn(&mut Self, &Field, usize, Expr, Expr)| {
            this.each_own_cell(Patches { own: [reach, width], ..patches }, |this, [row, column]| {
                block
                    .fields
                    .iter()
                    .cartesian_product(0..2)
                    .for_each(|(field, side)| visit(this, field, side, row.clone(), column.clone()));
            });
        };
        let in_rims = |warp: Expr, side: usize, row: Expr, column: Expr| {
            ((((step.clone() % 2 * WARPS + warp) * 2 + side) * reach + row) * WARP + lane.clone()) * width + column
        };
        each_rim_cell(self, &|this, field, side, row, column| {
            let own = patches.in_frame([row.clone() + side * (height - reach), column.clone()]);
            this.write(&field.rims, in_rims(warp.clone(), side, row, column), field.frame.read(own));
        });
        self.perform(Intrinsic::SyncBlock, Vec::new());
        each_rim_cell(self, &|this, field, side, row, column| {
            let (other, outside) = match side {
                0 => (warp.clone() + 1, row.clone() + height),
                _ => (warp.clone() + (WARPS - 1), row.clone() - reach),
            };
            let element = field.rims.read(in_rims(other % WARPS, side, row, column.clone()));
            this.write(&field.frame, patches.in_frame([outside, column]), element);
        });
    }

    /// Fills the frames' cells to the left and right of one row.
    fn trade_columns(&mut self, block: &Block, row: Expr) {
        let (patches, lane) = (block.sweep.patches, &block.member[1]);
        let at = |column: i128| patches.in_frame([row.clone(), Expr::integer(column)]);
        for (field, far) in block.fields.iter().cartesian_product(0..patches.reach[1] as i128) {
            let width = patches.own[1] as i128;
            for (from, to, other) in [(width - 1 - far, -1 - far, WARP - 1), (far, width + far, 1)] {
                self.write(&field.frame, at(to), field.frame.read(at(from)).in_thread(lane.clone() + other));
            }
        }
    }

    /// Stores the cells that are not stale. Each row goes through shared memory, so that a warp writes it in one run.
    fn store_tile(&mut self, block: &Block, rim: [Expr; 2]) {
        let (patches, shape, [warp, lane]) =
            (block.sweep.patches, self.get_all(block.sweep.shape()), block.member.clone());
        let ends = [0, 1].map(|axis| {
            let end = (Expr::from(patches.tile()[axis]) - rim[axis].clone())
                .min(shape[axis].clone() - block.corner[axis].clone());
            [self.atom("start", rim[axis].clone().cast(I32)), self.atom("end", end.cast(I32))]
        });
        let is_kept = |axis: usize, line: &Expr| {
            let (line, [start, end]) = (line.clone().cast(I32), ends[axis].clone());
            start.binary(BinaryOp::Le, line.clone()).binary(BinaryOp::And, line.less(end))
        };
        let own = self.atom("own", warp.clone() * patches.tile()[1]);
        self.each_of("row", patches.own[0], |this, row| {
            let line = this.atom("line", warp * patches.own[0] + row.clone());
            this.perform(Intrinsic::SyncWarp, Vec::new());
            this.each_of("column", patches.own[1], |this, column| {
                let (cell, at) =
                    (patches.in_frame([row, column.clone()]), own.clone() + lane.clone() * patches.own[1] + column);
                block
                    .fields
                    .iter()
                    .for_each(|field| this.write(&field.outgoing, at.clone(), field.frame.read(cell.clone())));
            });
            this.perform(Intrinsic::SyncWarp, Vec::new());
            let first = this
                .atom("first", (block.corner[0].clone() + line.clone()) * shape[1].clone() + block.corner[1].clone());
            this.each_of("run", patches.own[1], |this, run| {
                let column = this.atom("column", run * WARP + lane);
                this.when(is_kept(0, &line).binary(BinaryOp::And, is_kept(1, &column)), |this| {
                    for field in &block.fields {
                        this.write(
                            &field.to,
                            first.clone() + column.clone(),
                            field.outgoing.read(own.clone() + column.clone()),
                        );
                    }
                });
            });
        });
    }

    /// A read of the state, from the frame.
    pub fn read_window(&self, array: Value, indices: &[Value]) -> Option<Expr> {
        let window = self.window.as_ref()?;
        let (_, frame) = window.frames.iter().find(|frame| frame.0 == array)?;
        // Registers need constant indices, so a distance that changes at a border chooses among all that it may be.
        let along = |axis: usize, read: &dyn Fn(Expr) -> Expr| {
            let (near, own) = (window.neighbourhood.near[&indices[axis]], window.at[axis].clone());
            let offset = self.get(near.unwrapped.unwrap_or(indices[axis])) - self.get(window.indices[axis]);
            if !near.is_clamped || window.is_inland {
                return read(own + offset);
            }
            let at = |distance: i128| read(own.clone() + Expr::integer(distance));
            let choose = |other, distance| offset.clone().equals(Expr::integer(distance)).select(at(distance), other);
            (near.offsets.0..near.offsets.1).fold(at(near.offsets.1), choose)
        };
        Some(along(0, &|row| along(1, &|column| frame.read(window.patches.in_frame([row.clone(), column])))))
    }

    /// What a scalar is sure to come to in this tile.
    pub fn known_in_window(&self, value: Value) -> Option<Expr> {
        let window = self.window.as_ref()?;
        Some(match *window.neighbourhood.inland.get(&value)? {
            Inland::Always => Expr::truth(true),
            _ if !window.is_inland => return None,
            Inland::Truth(truth) => Expr::truth(truth),
            Inland::Same(other) => self.get(other),
        })
    }
}
