//! How a product's operands come from memory to where they are multiplied.
//!
//! A thread loads *quads*: four of a line's terms in a step. They are neighbours if the line lies along the depth, and
//! otherwise four apart, with neighbouring lines in neighbouring threads.

use itertools::Itertools;
use raddle_value::Scalar;
use raddle_value::ScalarType::{self, I32, I64, U64};

use super::{Block, QUAD};
use crate::ir::{BinaryOp, Node, Op, Value};
use crate::lir::{Expr, Intrinsic, Var};
use crate::lower::Lowering;
use crate::lower::place::{Cell, Place};
use crate::mapping::{COLUMN, ROW, STEP, Side, Stream, Tiling};

/// One side's way through a block.
pub struct Staging<'a> {
    pub axis: usize,
    pub side: Side<'a>,
    /// Each operand. Tensor cores take the rows' from registers, and all others are in shared memory.
    pub operands: Vec<Place>,
    fetched: Vec<Fetched>,
    /// For how many terms all streams stay inside their arrays, if only later checks say that they do.
    limit: Option<Var>,
    /// The place of this thread's first quad.
    own: Slot<Expr>,
    /// From there to each of its quads.
    quads: Vec<Slot<usize>>,
    /// From one term of a quad to the next.
    spacing: usize,
    /// Whether this thread has any quad.
    takes_part: Expr,
}

/// A stream's registers.
struct Fetched {
    /// For each quad, where its first step starts.
    starts: Place,
    elements: Place,
}

#[derive(Clone, Copy)]
struct Slot<T> {
    line: T,
    term: T,
}

impl Block<'_, '_> {
    fn is_in_registers(&self, axis: usize) -> bool {
        self.tiling.on_tensor_cores && axis == 0
    }

    /// The cells that one step's copy of an operand takes in shared memory.
    fn room(&self, axis: usize, element: ScalarType) -> usize {
        let lines = self.tiling.tile[axis];
        STEP * if self.tiling.on_tensor_cores { lines * 8 / element.bytes() } else { Tiling::pitch(lines) }
    }

    pub(super) fn copy_of(&self, axis: usize, operand: &Place, copy: &Expr) -> Place {
        operand.lane(copy.clone() * self.room(axis, operand.element()))
    }

    /// Where a copy has an operand. It is linear in the parts that a thread and its quads add to a slot.
    fn position(&self, axis: usize, Slot { line, term }: Slot<Expr>) -> Expr {
        let lines = self.tiling.tile[axis];
        match self.tiling.on_tensor_cores {
            true => (term.clone() % QUAD * lines + line) * QUAD + term / QUAD,
            false => term * Tiling::pitch(lines) + line,
        }
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn staging(&mut self, block: &Block<'a, '_>, axis: usize) -> Staging<'a> {
        let (side, thread) = (block.product.term.side([ROW, COLUMN][axis]), block.thread.clone());
        let (lines, threads) = (block.tiling.tile[axis], block.tiling.threads());
        let along_depth = side.lies_along_depth || block.is_in_registers(axis);
        let (line, term) = match along_depth {
            true if block.is_in_registers(axis) => (block.line(axis, 0.into()), thread.clone() % QUAD * QUAD),
            true => (thread.clone() / QUAD, thread.clone() % QUAD * QUAD),
            false => (thread.clone() % lines, thread.clone() / lines % QUAD),
        };
        let quads = (0..lines * QUAD).step_by(threads).map(|at| match along_depth {
            true if block.is_in_registers(axis) => Slot { line: at / threads, term: 0 },
            true => Slot { line: at / QUAD, term: 0 },
            false => Slot { line: at % lines, term: at / lines },
        });
        let (quads, has_checks) = (quads.collect_vec(), side.nodes.iter().any(|node| is_check(node)));
        let fetched = side.streams.iter().map(|stream| Fetched {
            starts: self.registers("starts", I64, quads.len()),
            elements: self.registers("fetched", self.values[stream.array].element, quads.len() * QUAD),
        });
        let fetched = fetched.collect();
        let operands = side.operands.iter().map(|&operand| {
            let (name, element) = (["left", "right"][axis], self.values[operand].element);
            match block.is_in_registers(axis) {
                true => self.registers(name, element, STEP),
                false => self.shared(name, element, 2 * block.room(axis, element)),
            }
        });
        Staging {
            axis,
            operands: operands.collect(),
            side,
            fetched,
            limit: has_checks.then(|| self.declare("limit", 0.into())),
            own: Slot { line: self.atom("line", line), term: self.atom("term", term) },
            quads,
            spacing: if along_depth { 1 } else { QUAD },
            takes_part: if threads <= lines * QUAD { Expr::truth(true) } else { thread.less((lines * QUAD).into()) },
        }
    }

    /// Points the streams at a tile's first step. Checks come later, so reads here test their own indices.
    pub(super) fn start_streams(&mut self, block: &Block<'a, '_>, staging: &Staging<'a>) {
        staging.limit.into_iter().for_each(|limit| self.assign(limit, block.depth.clone()));
        for (quad, slot) in staging.quads.iter().enumerate() {
            self.bind_line(block, staging.axis, staging.own.line.clone() + slot.line);
            self.define(block.product.depth.index, staging.own.term.clone() + slot.term);
            let mut is_checked = false;
            for &node in &staging.side.nodes {
                match &node.op {
                    Op::Check { .. } => is_checked = true,
                    Op::Read { array, indices } if is_checked => {
                        let zero = Scalar::from_word(self.values[*array].element, 0);
                        let cells = self.cells(&self.values[*array].shape).cast(U64);
                        let is_inside = self.position_of(*array, indices).cast(U64).less(cells);
                        let element = is_inside.select(self.read(*array, indices), zero.into());
                        self.define(node.results[0], element);
                    }
                    _ => self.nodes([node]),
                }
            }
            for (&Stream { array, indices, axis, .. }, fetched) in staging.side.streams.iter().zip(&staging.fetched) {
                let shape = &self.values[array].shape;
                self.write(&fetched.starts, quad.into(), self.position_of(array, indices));
                if let Some(limit) = staging.limit {
                    let left = self.get(shape[axis]) - self.get(indices[axis]) + self.get(block.product.depth.index);
                    self.assign(limit, self.is_inside(array, indices).select(left, 0.into()).min(limit.into()));
                }
            }
        }
    }

    fn position_of(&self, array: Value, indices: &[Value]) -> Expr {
        let Cell::Same(cell) = self.cell(&self.values[array].shape, indices) else {
            unreachable!("a GPU has no lanes")
        };
        cell
    }

    fn is_inside(&self, array: Value, indices: &[Value]) -> Expr {
        let axes = indices.iter().zip(&self.values[array].shape);
        let tests = axes.map(|(&index, &size)| self.get(index).cast(U64).less(self.get(size).cast(U64)));
        tests.fold(Expr::truth(true), |all, test| test.binary(BinaryOp::And, all))
    }

    /// Whether the step that starts at term `first` can be fetched with no test of each term.
    fn is_whole(&self, block: &Block, staging: &Staging, first: &Expr) -> Expr {
        let limit = staging.limit.map_or(block.depth.clone(), Expr::from);
        match limit.as_integer() {
            Some(limit) if limit < STEP as i128 => Expr::truth(false),
            _ => (first.clone() + STEP).cast(I32).binary(BinaryOp::Le, limit.cast(I32)),
        }
    }

    /// Loads the streams' elements for a step, if it is whole.
    pub(super) fn fetch(&mut self, block: &Block<'a, '_>, staging: &Staging<'a>, first: &Expr) {
        let is_whole = self.is_whole(block, staging, first).binary(BinaryOp::And, staging.takes_part.clone());
        self.when(is_whole, |this| {
            for (stream, Fetched { starts, elements }) in staging.side.streams.iter().zip(&staging.fetched) {
                let stride = this.atom("stride", this.cells(&this.values[stream.array].shape[stream.axis + 1..]));
                this.each_of("quad", staging.quads.len(), |this, quad| {
                    let cursor = this.atom("cursor", starts.read(quad.clone()) + first.clone() * stride.clone());
                    this.each_of("term", QUAD, |this, own| {
                        let element = this.arrays[&stream.array].read(cursor + own.clone() * staging.spacing * stride);
                        this.write(elements, quad * QUAD + own, element);
                    });
                });
            }
        });
    }

    /// Works out a step's operands, and leaves them where they are multiplied.
    pub(super) fn stage(&mut self, block: &Block<'a, '_>, staging: &Staging<'a>, first: &Expr, copy: &Expr) {
        let (Staging { axis, side, operands, .. }, slots) = (staging, staging.slots().collect_vec());
        self.when(staging.takes_part.clone(), |this| {
            let held = operands.iter().map(|operand| this.registers("operands", operand.element(), slots.len()));
            let held = held.collect_vec();
            let always_whole = staging.limit.is_none() && this.is_multiple(block.product.depth.extent, STEP);
            let is_whole = if always_whole { Expr::truth(true) } else { this.is_whole(block, staging, first) };
            this.either(is_whole, |this, is_whole| {
                for (number, slot) in slots.iter().enumerate() {
                    // Tensor cores take whole steps, so a short one is filled with zeros.
                    for held in held.iter().filter(|_| !is_whole) {
                        this.write(held, number.into(), Scalar::from_word(held.element(), 0).into());
                    }
                    this.bind_line(block, *axis, staging.own.line.clone() + slot.line.clone());
                    let term = this.atom("term", first.clone() + staging.own.term.clone() + slot.term.clone());
                    this.when(
                        if is_whole { Expr::truth(true) } else { term.clone().less(block.depth.clone()) },
                        |this| {
                            this.define(block.product.depth.index, term);
                            for &node in &side.nodes {
                                match side.streams.iter().position(|stream| is_whole && node.results == [stream.result])
                                {
                                    Some(at) => {
                                        this.define(node.results[0], staging.fetched[at].elements.read(number.into()))
                                    }
                                    None => this.nodes([node]),
                                }
                            }
                            side.operands
                                .iter()
                                .zip(&held)
                                .for_each(|(&operand, held)| this.write(held, number.into(), this.get(operand)));
                        },
                    );
                }
            });
            let start = this.atom("start", block.position(*axis, staging.own.clone()));
            for ((operand, held), (number, slot)) in
                operands.iter().zip(&held).cartesian_product(slots.iter().enumerate())
            {
                let (place, cell, apart) = match block.is_in_registers(*axis) {
                    true => (operand.clone(), number.into(), slots.len()),
                    false => {
                        let place = block.copy_of(*axis, operand, copy).lane(start.clone());
                        (place, block.position(*axis, slot.clone()), STEP * block.tiling.tile[*axis])
                    }
                };
                let (pointer, element) =
                    (Expr::offset(place.var, place.position(cell.clone())), held.read(number.into()));
                match block.tiling.on_tensor_cores {
                    true => this.perform(Intrinsic::Split { apart }, vec![pointer, element]),
                    false => this.write(&place, cell, element),
                }
            }
        });
    }
}

impl Staging<'_> {
    /// From this thread's first term to each of them.
    fn slots(&self) -> impl Iterator<Item = Slot<Expr>> {
        let terms = self.quads.iter().cartesian_product(0..QUAD);
        terms.map(|(quad, own)| Slot { line: quad.line.into(), term: (quad.term + own * self.spacing).into() })
    }
}

fn is_check(node: &Node) -> bool {
    matches!(node.op, Op::Check { .. })
}
