//! Loads and stores, and all that is done a lane at a time in scratch arrays.

use raddle_value::Scalar;
use raddle_value::ScalarType::{self, *};

use super::{Split, Splitter};
use crate::ir::BinaryOp;
use crate::lir::{Expr, ExprKind, Intrinsic, OnJvm, Stmt, Type, Var};

/// The scratch array in which a result is put together. Operands take those before it.
const RESULT: usize = 3;

/// A vector whose lanes can be read by number, until its scratch array is used again.
pub enum Spilled {
    Uniform(Expr),
    In(Var, ScalarType),
}

impl Spilled {
    pub fn at(&self, lane: &Expr) -> Expr {
        match self {
            Self::Uniform(scalar) => scalar.clone(),
            Self::In(array, element) => cell(*array, lane.clone()).cast(*element),
        }
    }
}

pub fn cell(array: Var, at: Expr) -> Expr {
    Expr::load(Type::Scalar(array.ty.element()), array, at)
}

impl Splitter {
    pub(super) fn load(&mut self, from: Var, at: Expr, lanes: usize) -> Split {
        let (ty, count) = self.layout(from.ty.element(), lanes, false);
        let span = count * ty.lanes().unwrap_or(1);
        if span > lanes { self.load_within(from, at, lanes) } else { self.load_whole(from, at, lanes) }
    }

    /// Reads whole registers, whatever lies in their idle lanes.
    fn load_whole(&mut self, from: Var, at: Expr, lanes: usize) -> Split {
        let element = from.ty.element();
        let (ty, count) = self.layout(element, lanes, false);
        if ty.lanes().is_some() && element.bytes() == 1 && !self.has_byte_vectors() {
            return self.build(element, lanes, |_, lane| cell(from, at.clone() + lane));
        }
        let at = if count > 1 { self.atom(at) } else { at };
        let piece = |piece: usize| {
            let at = at.clone() + piece * ty.lanes().unwrap_or(1);
            match ty {
                Type::Vector(Bool, _) => Expr::load(ty.of(U8), from, at).binary(BinaryOp::Ne, zero(U8)),
                _ => Expr::load(ty, from, at),
            }
        };
        Split::new(lanes, (0..count).map(piece).collect())
    }

    /// A load of which some lanes are not wanted, and may lie outside the array.
    fn load_within(&mut self, from: Var, at: Expr, lanes: usize) -> Split {
        let (ty, count) = self.layout(from.ty.element(), lanes, false);
        let (span, at) = (count * ty.lanes().unwrap_or(1), self.atom(at));
        let length = OnJvm::Length.of(Type::Scalar(I64), [from.into()]);
        let is_inside = |at: Expr, span: usize| {
            Expr::from(0)
                .binary(BinaryOp::Le, at.clone())
                .binary(BinaryOp::And, at.binary(BinaryOp::Le, length.clone() - span))
        };
        let (source, start) = (self.declare("source", from.into()), self.declare("start", at.clone()));
        let copy = |this: &mut Self| {
            let edge = this.scratch(from.ty.element(), 0, span);
            this.each("lane", span, |this, lane| {
                let position = at.clone() + lane.clone();
                this.when(is_inside(position.clone(), 1), |this| this.write(edge, lane, cell(from, position)));
            });
            this.code.extend([Stmt::Assign(source, edge.into()), Stmt::Assign(start, 0.into())]);
        };
        self.when(is_inside(at.clone(), span).negated(), copy);
        let loaded = self.load_whole(source, start.into(), lanes);
        self.settled(loaded)
    }

    pub(super) fn store(&mut self, to: Var, at: Expr, value: &Split) {
        let is_odd = value.element().bytes() == 1 && !self.has_byte_vectors();
        if value.lanes_each() == 1 || (self.fills_registers(value) && !is_odd) {
            return self.store_whole(to, at, value);
        }
        let (at, cells) = (self.atom(at), self.spill(value, 0));
        self.each("lane", value.lanes, |this, lane| this.write(to, at + lane.clone(), cells.at(&lane)));
    }

    fn store_whole(&mut self, to: Var, at: Expr, value: &Split) {
        let is_mask = value.element() == Bool && value.lanes_each() > 1;
        let value = if is_mask { self.cast(value, U8) } else { value.clone() };
        let (at, value) = if value.pieces.len() > 1 { (self.atom(at), self.settled(value)) } else { (at, value) };
        for (number, piece) in value.pieces.iter().enumerate() {
            self.write(to, at.clone() + number * value.lanes_each(), piece.clone());
        }
    }

    fn fills_registers(&self, value: &Split) -> bool {
        value.lanes * value.element().bytes().max(4) >= self.bytes
    }

    /// Java has no vector of four bytes.
    fn has_byte_vectors(&self) -> bool {
        self.bytes > 16
    }

    /// Evaluates it now.
    fn settled(&mut self, value: Split) -> Split {
        Split { pieces: value.pieces.into_iter().map(|piece| self.atom(piece)).collect(), ..value }
    }

    fn scratch(&mut self, element: ScalarType, slot: usize, lanes: usize) -> Var {
        let (ty, wanted) = (Type::Pointer(element), lanes + self.bytes / 4);
        if let Some((var, _, cells)) = self.scratch.iter_mut().find(|known| (known.0.ty, known.1) == (ty, slot)) {
            *cells = wanted.max(*cells);
            return *var;
        }
        let var = self.module.add_var(&format!("{element}_lanes"), ty);
        self.scratch.push((var, slot, wanted));
        var
    }

    pub(super) fn spill(&mut self, value: &Split, slot: usize) -> Spilled {
        if let Some(scalar) = &value.uniform {
            return Spilled::Uniform(scalar.clone());
        }
        let held = self.cast(value, held_as(value.element()));
        let array = self.scratch(held.element(), slot, value.lanes);
        let last_change = self.code.iter().rfind(|statement| !matches!(statement, Stmt::Let(..)));
        let is_there = matches!((last_change, &held.pieces[..]), (Some(Stmt::Store { to, at, value }), [piece])
            if *to == array && at.as_integer() == Some(0) && value == piece && piece.is_atom());
        if !is_there {
            self.store_whole(array, 0.into(), &held);
        }
        Spilled::In(array, value.element())
    }

    fn reload(&mut self, array: Var, at: usize, element: ScalarType, lanes: usize) -> Split {
        let held = self.load_whole(array, at.into(), lanes);
        let held = self.settled(held);
        self.cast(&held, element)
    }

    /// A vector from a function of each lane's number.
    pub(super) fn build(
        &mut self,
        element: ScalarType,
        lanes: usize,
        of: impl FnOnce(&mut Self, Expr) -> Expr,
    ) -> Split {
        let array = self.scratch(held_as(element), RESULT, lanes);
        self.each("lane", lanes, |this, lane| {
            let value = of(this, lane.clone()).cast(held_as(element));
            this.write(array, lane, value);
        });
        self.reload(array, 0, element, lanes)
    }

    /// The operands are all worked out before the first takes a scratch array.
    fn spill_all<const N: usize>(&mut self, vectors: [&Expr; N]) -> [Spilled; N] {
        let (values, mut slots) = (vectors.map(|vector| self.value(vector)), 0..);
        values.map(|value| self.spill(&value, slots.next().unwrap_or(0)))
    }

    fn atoms<const N: usize>(&mut self, scalars: [Expr; N]) -> [Expr; N] {
        scalars.map(|scalar| self.atom(scalar))
    }

    pub(super) fn read(
        &mut self,
        intrinsic: Intrinsic,
        element: ScalarType,
        lanes: usize,
        arguments: &[Expr],
    ) -> Split {
        match (intrinsic, arguments) {
            (Intrinsic::LoadMasked, [pointer, _]) => {
                let (from, at) = self.address(pointer);
                self.load_within(from, at, lanes)
            }
            (Intrinsic::Gather | Intrinsic::Lookup(_), [pointer, indices, stride, mask]) => {
                let ((from, at), stride) = (self.address(pointer), self.scalar(stride));
                let ([at, stride], [indices, mask]) = (self.atoms([at, stride]), self.spill_all([indices, mask]));
                self.build(element, lanes, |_, lane| {
                    mask.at(&lane).select(cell(from, at + indices.at(&lane).cast(I64) * stride), zero(element))
                })
            }
            (Intrinsic::Shift(by), [vector, fill]) => {
                let [fill, vector] = [&fill.clone().spread(vector.ty), vector].map(|value| self.value(value));
                let array = self.scratch(held_as(element), 0, 2 * lanes);
                for (at, value) in [(0, fill), (lanes, vector)] {
                    let held = self.cast(&value, held_as(element));
                    self.store_whole(array, at.into(), &held);
                }
                self.reload(array, lanes - by, element, lanes)
            }
            (Intrinsic::Alternate(first), [vector]) => {
                let [cells] = self.spill_all([vector]);
                self.build(element, lanes, |_, lane| cells.at(&(lane * 2 + first)))
            }
            _ => unreachable!("only a GPU has the others"),
        }
    }

    pub(super) fn perform(&mut self, intrinsic: Intrinsic, arguments: &[Expr]) {
        if intrinsic == Intrinsic::Prefetch {
            return;
        }
        let (to, at) = self.address(&arguments[0]);
        let at = self.atom(at);
        match (intrinsic, &arguments[1..]) {
            (Intrinsic::StoreMasked, [value, mask]) => {
                let [value, mask] = [value, mask].map(|vector| self.value(vector));
                let [value, mask] = [value, mask].map(|vector| self.settled(vector));
                let is_whole = self.survey(Intrinsic::Count, &mask).equals(mask.lanes.into());
                let some = |this: &mut Self| {
                    let (cells, active) = (this.spill(&value, 0), this.spill(&mask, 1));
                    this.each("lane", mask.lanes, |this, lane| {
                        this.when(active.at(&lane), |this| this.write(to, at.clone() + lane.clone(), cells.at(&lane)));
                    });
                };
                self.either(is_whole, |this| this.store(to, at.clone(), &value), some);
            }
            (Intrinsic::Scatter, [indices, stride, value, mask]) => {
                let (lanes, stride) = (mask.ty.lanes().unwrap_or(1), self.scalar(stride));
                let ([stride], [indices, cells, mask]) = (self.atoms([stride]), self.spill_all([indices, value, mask]));
                self.each("lane", lanes, |this, lane| {
                    let position = at + indices.at(&lane).cast(I64) * stride;
                    this.when(mask.at(&lane), |this| this.write(to, position, cells.at(&lane)));
                });
            }
            // The numbers of a tile's rows go to an array with room for them all.
            (Intrinsic::Pack, [Expr { kind: ExprKind::Intrinsic(Intrinsic::Iota, _), .. }, mask])
                if at.as_integer() == Some(0) =>
            {
                let [active] = self.spill_all([mask]);
                self.pack(to, &active, mask.ty, |lane| lane.clone().cast(I32));
            }
            (Intrinsic::Pack, [value, mask]) => {
                let [cells, active] = self.spill_all([value, mask]);
                let packed = self.scratch(to.ty.element(), RESULT, mask.ty.lanes().unwrap_or(1));
                let count = self.pack(packed, &active, mask.ty, |lane| cells.at(lane));
                self.each("lane", count, |this, lane| this.write(to, at + lane.clone(), cell(packed, lane)));
            }
            (Intrinsic::Columns(turn) | Intrinsic::Rows(turn), [from, first, rows, width, ..]) => {
                let (from, sizes) = (self.address(from).0, [first, rows, width].map(|size| self.scalar(size)));
                let sizes = self.atoms(sizes);
                match intrinsic {
                    Intrinsic::Columns(_) => self.columns(to, from, turn.lanes, sizes),
                    _ => self.rows((to, at), from, turn.lanes, sizes),
                }
            }
            _ => unreachable!("only a GPU has the others"),
        }
    }

    /// Without a branch: a lane that is not kept is written over by the next. Gives the count of those kept.
    fn pack(&mut self, to: Var, active: &Spilled, ty: Type, value: impl Fn(&Expr) -> Expr) -> Expr {
        let kept = self.declare("kept", zero(I32));
        self.each("lane", ty.lanes().unwrap_or(1), |this, lane| {
            this.write(to, Expr::from(kept).cast(I64), value(&lane));
            this.code.push(Stmt::Assign(kept, Expr::from(kept) + active.flag(&lane)));
        });
        Expr::from(kept).cast(I64)
    }

    pub(super) fn when(&mut self, condition: Expr, write: impl FnOnce(&mut Self)) {
        self.either(condition, write, |_| {});
    }

    pub(super) fn write(&mut self, to: Var, at: Expr, value: Expr) {
        self.code.push(Stmt::Store { to, at, value });
    }
}

impl Spilled {
    /// A mask's lane as 0 or 1.
    fn flag(&self, lane: &Expr) -> Expr {
        if let Self::In(array, _) = self { cell(*array, lane.clone()) } else { self.at(lane).cast(I32) }
    }
}

fn held_as(element: ScalarType) -> ScalarType {
    if element.bytes() == 1 { I32 } else { element }
}

pub fn zero(element: ScalarType) -> Expr {
    Scalar::from_word(element, 0).into()
}
