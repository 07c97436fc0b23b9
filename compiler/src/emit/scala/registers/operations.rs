//! Arithmetic, masks and conversions, a register at a time.

use itertools::{Itertools, izip};
use raddle_value::Scalar;
use raddle_value::ScalarType::{self, *};

use super::{Split, Splitter, as_var, math};
use crate::ir::Expr::{Binary, Cast, Select, Unary};
use crate::ir::{self, BinaryOp, UnaryOp};
use crate::lir::{Expr, ExprKind, Intrinsic, OnJvm, Type};
use crate::target::Cpu;

impl Splitter {
    pub(super) fn operation(&mut self, op: &ir::Expr<Expr>, wraps: bool, lanes: usize) -> Split {
        if let Some(fused) = self.fused(op, lanes) {
            return fused;
        }
        let op = op.as_ref().map(|operand| self.value(operand));
        let types = op.as_ref().map(Split::element);
        if lanes * 8 < self.bytes {
            let lane = |lane: usize| self.apply(op.as_ref().map(|operand| operand.pieces[lane].clone()), wraps);
            return Split::new(lanes, (0..lanes).map(lane).collect());
        }
        if !Cpu::jvm(8 * self.bytes).does_in_lanes(types) {
            let mut slots = 0..;
            let op = op.as_ref().map(|operand| self.spill(operand, slots.next().unwrap_or(0)));
            return self.build(types.result_type(), lanes, |_, lane| Expr::op(op.map(|each| each.at(&lane)), wraps));
        }
        let is_wide = match &op {
            Cast(to, operand) => return self.cast(operand, *to),
            Select(_, a, _) if a.element() != Bool => a.element().bytes() == 8,
            _ => self.shared_width(op.as_ref()),
        };
        let op = op.as_ref().map(|operand| self.pieces_like(operand, is_wide));
        let count = self.layout(types.result_type(), lanes, is_wide).1;
        let piece = |piece: usize| self.apply(op.as_ref().map(|pieces| pieces[piece].clone()), wraps);
        Split::new(lanes, (0..count).map(piece).collect())
    }

    /// A product that meets a sum. Scalars are fused too, so that a row's result is the same in lanes and out of them.
    fn fused(&mut self, op: &ir::Expr<Expr>, lanes: usize) -> Option<Split> {
        // A sum with fewer lanes than the tile takes a product part by part.
        let factors = |term: &Expr| match &term.kind {
            ExprKind::Intrinsic(Intrinsic::Part(number), whole) => {
                Some(self.products.get(&as_var(&whole[0])?)?.clone().map(|factor| factor.part(*number, lanes)))
            }
            _ => factors(term),
        };
        let Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) = op else { return None };
        let signed = |term: &Expr| if *op == BinaryOp::Sub { negative(term.clone()) } else { term.clone() };
        let terms = match (factors(left), factors(right)) {
            (_, Some([a, b])) => [signed(&a), b, left.clone()],
            (Some([a, b]), None) => [a, b, signed(right)],
            (None, None) => return None,
        };
        let [a, b, c] = terms.map(|term| self.value(&term).pieces);
        Some(Split::new(lanes, izip!(a, b, c).map(|(a, b, c)| math::fma(a, b, c)).collect()))
    }

    /// Whether the operands' registers hold 64-bit lanes, or for masks, had better.
    fn shared_width(&self, op: ir::Expr<&Split>) -> bool {
        let mut widths = Vec::new();
        op.map(|operand| widths.extend(operand.other.is_none().then(|| operand.lanes_each() * 8 == self.bytes)));
        widths.into_iter().all_equal_value().unwrap_or(self.prefers_wide)
    }

    /// The pieces of a value, and of a mask in the form that selects lanes of this width.
    pub(super) fn pieces_like(&mut self, value: &Split, is_wide: bool) -> Vec<Expr> {
        if value.element() != Bool || self.layout(Bool, value.lanes, is_wide).0 == value.pieces[0].ty {
            return value.pieces.clone();
        }
        if let Some(other) = &value.other {
            return other.clone();
        }
        let (from, to) = if is_wide { (I32, I64) } else { (I64, I32) };
        let numbers = self.cast(value, from);
        let numbers = self.cast(&numbers, to);
        self.cast(&numbers, Bool).pieces
    }

    /// On scalars, or on one register.
    fn apply(&mut self, op: ir::Expr<Expr>, wraps: bool) -> Expr {
        use {BinaryOp::*, UnaryOp::*};
        let in_lanes = !op.as_ref().all(|operand| operand.ty.lanes().is_none());
        match op {
            Unary(op, a) if math::has(op) && (in_lanes || math::is_inexact(op)) => self.function(op, a),
            Unary(Rsqrt, a) => number(&a, 1).binary(Div, Expr::op(Unary(Sqrt, a), false)),
            _ if !in_lanes => Expr::op(op, wraps),
            Unary(Abs, a) if !a.ty.element().is_float() => {
                let (is_signed, a) = (matches!(a.ty.element(), I32 | I64), self.atom(a));
                if is_signed { a.clone().max(negative(a)) } else { a }
            }
            Binary(op @ (Min | Max), a, b) if matches!(a.ty.element(), F32 | F64 | U32 | U64) => {
                let (a, b) = (self.atom(a), self.atom(b));
                let (low, high) = if op == Min { (a.clone(), b.clone()) } else { (b.clone(), a.clone()) };
                let mut wins = self.apply(Binary(Lt, low, high), false);
                if a.ty.element().is_float() {
                    wins = wins.binary(Or, a.clone().binary(Ne, a.clone()));
                }
                wins.select(a, b)
            }
            Binary(op @ (Lt | Le), a, b) if matches!(a.ty.element(), U32 | U64) => {
                let ty = if a.ty.element() == U32 { I32 } else { I64 };
                let least = Expr::from(Scalar::from_word(ty, 1 << (8 * ty.bytes() - 1)));
                a.cast(ty).binary(Xor, least.clone()).binary(op, b.cast(ty).binary(Xor, least))
            }
            Binary(op @ (Eq | Ne | Xor), a, b) if a.ty.element() == Bool => {
                let b = self.atom(b);
                let choices = [b.clone().negated(), b];
                self.apply(
                    Select(a, choices[usize::from(op == Eq)].clone(), choices[usize::from(op != Eq)].clone()),
                    false,
                )
            }
            Select(condition, a, b) if a.ty.element() == Bool => {
                let condition = self.atom(condition);
                condition.clone().binary(And, a).binary(Or, condition.negated().binary(And, b))
            }
            Unary(Not, a) => negated(a),
            Unary(Popcount, a) => self.count_bits(a),
            _ => Expr::op(op, wraps),
        }
    }

    /// Adds neighbouring bits, then pairs, then nibbles, then bytes.
    fn count_bits(&mut self, value: Expr) -> Expr {
        let ty = value.ty.element();
        let word = if ty.bytes() == 8 { U64 } else { U32 };
        let constant = |bits: u64| Expr::from(Scalar::from_integer(word, bits.into()));
        let mut sums = value.cast(word);
        for shift in [1, 2, 4] {
            let (all, mask) = (self.atom(sums), constant(u64::MAX / ((1 << shift) + 1)));
            let high = all.clone().binary(BinaryOp::Shr, constant(shift));
            sums = all.binary(BinaryOp::And, mask.clone()) + high.binary(BinaryOp::And, mask);
        }
        (sums * constant(u64::MAX / 255)).binary(BinaryOp::Shr, constant(8 * word.bytes() as u64 - 8)).cast(ty)
    }

    pub(super) fn cast(&mut self, value: &Split, to: ScalarType) -> Split {
        let (from, (ty, count)) = (value.element(), self.layout(to, value.lanes, false));
        let converted =
            |piece: Expr, ty| Expr { ty, kind: ExprKind::Op { op: Box::new(Cast(to, piece)), wraps: false } };
        let each = |pieces: Vec<Expr>, change: &dyn Fn(Expr) -> Expr| pieces.into_iter().map(change).collect_vec();
        let pieces = match (from.bytes() == 8, to.bytes() == 8) {
            _ if from == to || ty.lanes().is_none() => each(value.pieces.clone(), &|piece| piece.cast(to)),
            (_, is_wide) if from == Bool => {
                let [one, zero] = [1, 0].map(|value| Expr::from(Scalar::from_integer(to, value)));
                each(self.pieces_like(value, is_wide), &|mask| mask.select(one.clone(), zero.clone()))
            }
            _ if to == Bool => each(value.pieces.clone(), &|piece| number(&piece, 0).binary(BinaryOp::Ne, piece)),
            (false, true) if from == U32 => {
                let signed = self.cast(value, I32);
                let low = |piece: Expr| piece.binary(BinaryOp::And, Expr::integer(u32::MAX)).cast(to);
                each(self.cast(&signed, I64).pieces, &low)
            }
            (false, true) => {
                let halves = value.pieces.iter().flat_map(|piece| {
                    let piece = self.atom(piece.clone());
                    [piece.clone(), OnJvm::SwapHalves.of(piece.ty, [piece])]
                });
                halves.take(count).map(|half| converted(half, ty)).collect()
            }
            (true, false) => {
                let halves = value.pieces.iter().map(|piece| converted(piece.clone(), ty)).collect_vec();
                let joined = |pair: &[Expr]| match pair {
                    [low, high] => OnJvm::JoinHalves.of(ty, [low.clone(), high.clone()]),
                    _ => pair[0].clone(),
                };
                halves.chunks(2).map(joined).collect()
            }
            _ => each(value.pieces.clone(), &|piece| piece.cast(to)),
        };
        Split::new(value.lanes, pieces)
    }

    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, ty: Type, arguments: &[Expr]) -> Split {
        let (element, lanes) = (ty.element(), ty.lanes().unwrap_or(1));
        let scalar = |value| Split::new(1, vec![value]);
        match (intrinsic, arguments) {
            (Intrinsic::Splat, [value]) => {
                let value = self.scalar(value);
                let value = self.atom(value);
                let splat = self.in_both_widths(element, lanes, |this, ty, count| {
                    vec![if count > 1 { this.atom(value.clone().spread(ty)) } else { value.clone().spread(ty) }; count]
                });
                Split { uniform: Some(value), ..splat }
            }
            (Intrinsic::Iota, _) => {
                let (ty, count) = self.layout(element, lanes, false);
                Split::new(lanes, (0..count).map(|piece| numbers_from(ty, piece)).collect())
            }
            (Intrinsic::FirstLanes, [count]) => {
                let count = self.scalar(count);
                let count = self.atom(count);
                self.in_both_widths(Bool, lanes, |this, ty, pieces| {
                    let ty = ty.of(if ty.lanes() == Some(this.bytes / 4) { I32 } else { I64 });
                    let left = |piece| (count.clone() - piece * ty.lanes().unwrap_or(1)).cast(ty.element());
                    (0..pieces).map(|piece| numbers_from(ty, 0).less(left(piece))).collect()
                })
            }
            (Intrinsic::Lane, [vector, lane]) => {
                let lane = self.scalar(lane);
                scalar(self.lane(vector, &lane))
            }
            (Intrinsic::Any | Intrinsic::Count | Intrinsic::FirstLane, [mask]) => {
                let mask = self.value(mask);
                scalar(self.survey(intrinsic, &mask))
            }
            (Intrinsic::Part(number), [vector]) => {
                let vector = self.value(vector);
                self.part(&vector, number, lanes)
            }
            _ => self.read(intrinsic, element, lanes, arguments),
        }
    }

    fn in_both_widths(
        &mut self,
        element: ScalarType,
        lanes: usize,
        make: impl Fn(&mut Self, Type, usize) -> Vec<Expr>,
    ) -> Split {
        let mut form = |is_wide| {
            let (ty, count) = self.layout(element, lanes, is_wide);
            make(self, ty, count)
        };
        Split { other: (element == Bool).then(|| form(true)), ..Split::new(lanes, form(false)) }
    }

    /// Works from the lanes of the operands, so that a vector that is needed only to report a fault is never made.
    fn lane(&mut self, vector: &Expr, lane: &Expr) -> Expr {
        let source = as_var(vector).and_then(|var| self.widened.get(&var)).unwrap_or(vector).clone();
        match &source.kind {
            ExprKind::Intrinsic(Intrinsic::Splat, value) => self.scalar(&value[0]),
            ExprKind::Intrinsic(Intrinsic::Iota, _) => lane.clone().cast(vector.ty.element()),
            ExprKind::Op { op, wraps } if !vector.ty.element().is_float() => {
                Expr::op((**op).as_ref().map(|operand| self.lane(operand, lane)), *wraps)
            }
            _ => match (self.value(&source), lane.as_integer()) {
                (split, Some(lane)) if split.lanes_each() == 1 => split.pieces[lane as usize].clone(),
                (split, _) => {
                    let value = self.spill(&split, 0).at(lane);
                    self.bind("", value)
                }
            },
        }
    }

    /// `Any`, `Count` or `FirstLane` of a mask.
    pub(super) fn survey(&mut self, question: Intrinsic, mask: &Split) -> Expr {
        // Only the wide form of half a register has no idle lanes.
        let pieces = self.pieces_like(mask, mask.lanes * 8 == self.bytes || mask.lanes_each() * 8 == self.bytes);
        let each = pieces[0].ty.lanes().unwrap_or(1);
        let ask = |piece: Expr| match question {
            _ if each > 1 => Expr::intrinsic(Type::Scalar(I64), question, vec![piece]),
            Intrinsic::Count => piece.cast(I64),
            _ => piece.negated().cast(I64),
        };
        match question {
            Intrinsic::Any => {
                let either = pieces.into_iter().tree_reduce(|a, b| a.binary(BinaryOp::Or, b));
                let any = either.map(|mask| if each > 1 { mask.any() } else { mask });
                // With a name it stays out of the condition of an `if`, whose arms may become methods.
                self.bind("any", any.unwrap_or(Expr::truth(false)))
            }
            Intrinsic::Count => self.bind("count", pieces.into_iter().map(ask).fold(0.into(), |sum: Expr, n| sum + n)),
            _ => pieces.into_iter().rev().fold(0.into(), |later: Expr, piece| {
                let first = self.bind("first", ask(piece));
                first.clone().less(each.into()).select(first, later + each)
            }),
        }
    }

    fn part(&mut self, vector: &Split, number: usize, lanes: usize) -> Split {
        let (first, each) = (number * lanes, vector.lanes_each());
        if each > 1 && lanes * 8 < self.bytes {
            let cells = self.spill(vector, 0);
            return Split::new(
                lanes,
                (first..first + lanes).map(|lane| self.bind("", cells.at(&lane.into()))).collect(),
            );
        }
        if lanes < each && vector.element() == Bool {
            let wide = Split::new(vector.lanes, self.pieces_like(vector, true));
            return self.part(&wide, number, lanes);
        }
        let cut = |pieces: &Vec<Expr>| {
            let each = pieces[0].ty.lanes().unwrap_or(1);
            let own = pieces[first / each..(first + lanes).div_ceil(each)].iter().cloned();
            own.map(|piece| if first % each == 0 { piece } else { OnJvm::SwapHalves.of(piece.ty, [piece]) }).collect()
        };
        let other = vector.other.as_ref().filter(|_| lanes * 4 >= self.bytes).map(cut);
        Split { lanes, pieces: cut(&vector.pieces), other, uniform: vector.uniform.clone() }
    }
}

pub(super) fn factors(expr: &Expr) -> Option<[Expr; 2]> {
    let ExprKind::Op { op, .. } = &expr.kind else { return None };
    let Binary(BinaryOp::Mul, a, b) = &**op else { return None };
    expr.ty.element().is_float().then(|| [a.clone(), b.clone()])
}

fn negated(value: Expr) -> Expr {
    if let ExprKind::Op { op, .. } = &value.kind
        && let Unary(UnaryOp::Not, inner) = &**op
    {
        return inner.clone();
    }
    value.negated()
}

/// The numbers of the lanes in one piece of a vector.
fn numbers_from(ty: Type, piece: usize) -> Expr {
    let first = Expr::from(piece * ty.lanes().unwrap_or(1)).cast(ty.element());
    if ty.lanes().is_some() { Expr::iota(ty) + first } else { first }
}

fn number(like: &Expr, value: i128) -> Expr {
    Scalar::from_integer(like.ty.element(), value).into()
}

pub(super) fn negative(value: Expr) -> Expr {
    match value.kind {
        ExprKind::Intrinsic(Intrinsic::Splat, mut scalar) => negative(scalar.swap_remove(0)).spread(value.ty),
        _ => Expr::op(Unary(UnaryOp::Neg, value), true),
    }
}
