//! Arithmetic on bytes in 16-bit lanes, of which a register holds twice as many, as far as ranges prove that it fits.
//!
//! Such a value is lowered both ways, and whichever goes unused is dropped. The LIR has no 16-bit type, so two lanes
//! travel in each lane of a `u32` vector. A `bool` is 0 or -1.

use raddle_value::ScalarType;

use crate::ir::{self, BinaryOp, Node, Op, UnaryOp, Value};
use crate::lir::{Expr, Intrinsic, Short, Type};
use crate::lower::Lowering;
use crate::lower::place::{Cell, Place};
use crate::mapping::{Processor, Spread};

impl Lowering<'_> {
    /// Follows the usual lowering of a node.
    pub fn shorten(&mut self, node: &Node) {
        let (Some(count), &[result]) = (self.short_lanes(), &node.results[..]) else { return };
        let short = match &node.op {
            _ if self.spread(result) != Spread::Varying => None,
            Op::Read { array, indices } => self.short_read(*array, indices, count),
            Op::Scalar(expr) => self.short_scalar(*expr, result, count),
            _ => None,
        };
        let short = short.map(|short| self.atom("", short));
        let is_number = self.values[result].element != ScalarType::Bool;
        if let Some(short) = short.clone().filter(|_| is_number && matches!(node.op, Op::Scalar(ir::Expr::Binary(..))))
        {
            let widen = Short::Widen { is_signed: self.values[result].range.0 < 0 };
            let wide = Expr::intrinsic(Type::Vector(ScalarType::I32, count), Intrinsic::Short(widen), vec![short]);
            self.define(result, wide.cast(self.values[result].element));
        }
        self.tile.iter_mut().for_each(|tile| _ = tile.shorts.insert(result, short.clone()));
    }

    /// Stores bytes straight from their short lanes, and says whether it has.
    pub fn store_short(&mut self, place: &Place, cell: &Cell, value: Value) -> bool {
        let short = self.tile.as_ref().and_then(|tile| tile.shorts.get(&value)?.clone());
        let Some((short, pointer)) = short.zip(self.bytes_at(place, cell)) else { return false };
        self.perform(Intrinsic::Short(Short::Store), vec![pointer, short]);
        true
    }

    fn short_lanes(&self) -> Option<usize> {
        let (count, Processor::Simd(cpu)) = (self.tile.as_ref()?.count, self.kernel().mapping.processor) else {
            return None;
        };
        (!cpu.on_jvm && 2 * count >= cpu.vector_bytes).then_some(count)
    }

    fn bytes_at(&self, place: &Place, cell: &Cell) -> Option<Expr> {
        let Cell::Adjacent(cell) = cell else { return None };
        (place.element() == ScalarType::U8 && place.scale == 1 && place.lanes.is_none() && self.mask().is_none())
            .then(|| Expr::offset(place.var, place.position(cell.clone())))
    }

    fn short_read(&self, array: Value, indices: &[Value], count: usize) -> Option<Expr> {
        let pointer = self.bytes_at(self.arrays.get(&array)?, &self.cell(&self.values[array].shape, indices))?;
        Some(short(Short::Load, count, vec![pointer]))
    }

    fn short_scalar(&self, expr: ir::Expr, result: Value, count: usize) -> Option<Expr> {
        use BinaryOp::*;
        let splat = |scalar: Expr| short(Short::Splat, count, vec![scalar.cast(ScalarType::I32)]);
        let get = |value: Value| match (self.spread(value), self.values[value].element) {
            (Spread::Varying, _) => self.tile.as_ref()?.shorts.get(&value)?.clone(),
            (Spread::Uniform, element) if element.is_integer() => Some(splat(self.get(value))),
            _ => None,
        };
        let apply = |op, is_signed, a, b| short(Short::Binary { op, is_signed }, count, vec![a, b]);
        self.sign_that_holds(&[result])?;
        Some(match expr {
            ir::Expr::Cast(_, a) if self.values[a].element == ScalarType::Bool => {
                apply(And, true, get(a)?, splat(1.into()))
            }
            ir::Expr::Cast(ScalarType::U8, a) => apply(And, true, get(a)?, splat(255.into())),
            ir::Expr::Cast(ty, a) if ty.is_integer() && self.values.bounds(expr).is_some() => get(a)?,
            ir::Expr::Unary(UnaryOp::Not, a) if self.values[a].element == ScalarType::Bool => {
                apply(Xor, true, get(a)?, splat(Expr::integer(-1)))
            }
            // The low 16 bits of these depend only on those of their operands.
            ir::Expr::Binary(op @ (Add | Sub | Mul | And | Or | Xor), a, b)
                if self.values[a].element != ScalarType::U8 =>
            {
                apply(op, true, get(a)?, get(b)?)
            }
            ir::Expr::Binary(Shr, a, b) if self.values.integer(b).is_some_and(|bits| (0..16).contains(&bits)) => {
                apply(Shr, self.sign_that_holds(&[a])?, get(a)?, get(b)?)
            }
            ir::Expr::Binary(op @ (Min | Max | Eq | Ne | Lt | Le), a, b) if self.values[a].element.is_integer() => {
                apply(op, self.sign_that_holds(&[a, b])?, get(a)?, get(b)?)
            }
            ir::Expr::Select(condition, a, b) => short(Short::Select, count, vec![get(condition)?, get(a)?, get(b)?]),
            _ => return None,
        })
    }

    /// Whether 16 bits need a sign to hold these values, if they can.
    fn sign_that_holds(&self, values: &[Value]) -> Option<bool> {
        let all_within = |least: i128| {
            values
                .iter()
                .map(|&value| self.values[value].range)
                .all(|(low, high)| least <= low && high <= least + 0xffff)
        };
        [(true, -0x8000), (false, 0)].into_iter().find(|&(_, least)| all_within(least)).map(|pair| pair.0)
    }
}

fn short(operation: Short, count: usize, arguments: Vec<Expr>) -> Expr {
    Expr::intrinsic(Type::Vector(ScalarType::U32, count / 2), Intrinsic::Short(operation), arguments)
}
