//! Turns reductions into reductions of integers, whose atomics give the same result in any order.

use itertools::Itertools;
use raddle_value::Scalar;
use raddle_value::ScalarType::{self, F64, I32, I64, U32, U64};
use rustc_hash::FxHashMap;

use super::replay::Replay;
use crate::ir::BinaryOp::{self, *};
use crate::ir::{Builder, Expr, Loop, Operator, Rewriter, Sink, SinkKind, UnaryOp, Value, Values};
use crate::opt::cost::REPEATABLE_COST;

/// The most digits that one pass over the rows adds up.
const DIGITS: i64 = 4;

pub fn is_float_sum(sink: &Sink, values: &Values) -> bool {
    sink.is_sum() && values[sink.results[0]].element.is_float()
}

/// Whether its values map to integers of an atomic's size, on which the same operator works.
pub fn has_integer_form(sink: &Sink, values: &Values) -> bool {
    let is_float = values[sink.results[0]].element.is_float();
    matches!(sink.operator(), Some(&Operator::Binary(op)) if op != Mul && !(is_float && op == Add))
}

pub fn reduce_as_integers(rewriter: &mut Rewriter, rows: &Loop, moved: &[&Sink]) {
    let (mut replay, open) = Replay::begin(rewriter, rows, moved);
    let sinks = moved.iter().map(|&sink| {
        let (shape, identity) = (rewriter.get_all(&sink.shape), rewriter.get(sink.identity()[0]));
        let identity = rewriter.build.before(&open, |build| to_integer(build, sink, identity));
        let operator = sink.operator().cloned().unwrap_or(Operator::Binary(Max));
        let element = rewriter.build.element(identity);
        rewriter.build.sink(&open, SinkKind::Reduce { operator, identity: vec![identity] }, &[element], &shape)
    });
    let sinks = sinks.collect_vec();
    replay.first(rewriter, &open, usize::MAX, &mut |rewriter, at, cell, values| {
        let value = to_integer(&mut rewriter.build, moved[at], values[0]);
        rewriter.build.emit(sinks[at].id, cell, &[value]);
    });
    rewriter.build.end_loop(open);
    for (old, new) in moved.iter().zip(sinks) {
        let element = rewriter.build.element(old.results[0]);
        let result = rewriter.build.tabulate(&new.shape, |build, cell| {
            let integer = build.read(new.results[0], cell);
            if !element.is_float() {
                return build.cast(element, integer);
            }
            let bits = flip_negative(build, integer);
            build.scalar(Expr::Bitcast(element, bits))
        });
        rewriter.bind(old.results[0], result);
    }
}

/// A NaN becomes the integer that wins.
fn to_integer(build: &mut Builder, sink: &Sink, value: Value) -> Value {
    let element = build.element(value);
    if !element.is_float() {
        return build.cast(U32, value);
    }
    let signed = if element == F64 { I64 } else { I32 };
    let bits = build.scalar(Expr::Bitcast(signed, value));
    let loser = if matches!(sink.operator(), Some(Operator::Binary(Max))) { Min } else { Max };
    let (ordered, winner) = (flip_negative(build, bits), build.constant(loser.identity(signed)));
    let is_nan = build.binary(Ne, value, value);
    build.select(is_nan, winner, ordered)
}

/// Between the bits of a float and an integer of the same order, either way.
fn flip_negative(build: &mut Builder, bits: Value) -> Value {
    let last_bit = 8 * build.element(bits).bytes() as i64 - 1;
    let sign = with(build, bits, Shr, last_bit);
    let flips = with(build, sign, And, i64::MAX >> (63 - last_bit));
    build.binary(Xor, bits, flips)
}

fn with(build: &mut Builder, a: Value, op: BinaryOp, b: i64) -> Value {
    let b = build.constant(Scalar::from_integer(build.element(a), b.into()));
    build.binary(op, a, b)
}

/// The layout of a float. The *place* of a bit is the exponent field of a float whose mantissa ends in that bit.
#[derive(Clone, Copy)]
struct Format {
    bits: ScalarType,
    fraction: i64,
    bias: i64,
}

impl Format {
    fn of(element: ScalarType) -> Self {
        match element {
            F64 => Self { bits: U64, fraction: 52, bias: 1023 },
            _ => Self { bits: U32, fraction: 23, bias: 127 },
        }
    }

    fn infinity(self) -> i64 {
        (2 * self.bias + 1) << self.fraction
    }

    /// The bits without the sign, and whether they are of a finite number.
    fn magnitude(self, build: &mut Builder, value: Value) -> (Value, Value) {
        let bits = build.scalar(Expr::Bitcast(self.bits, value));
        let magnitude = with(build, bits, And, self.infinity() | ((1 << self.fraction) - 1));
        (magnitude, with(build, magnitude, Lt, self.infinity()))
    }

    fn place(self, build: &mut Builder, magnitude: Value) -> Value {
        let field = with(build, magnitude, Shr, self.fraction);
        let field = build.cast(I32, field);
        with(build, field, Max, 1)
    }
}

/// How the terms of one sum are cut into digits, from the top of the largest to the bottom of the least.
struct Digits {
    format: Format,
    /// The place above the first digit.
    top: Value,
    /// So few bits that no sum of digits overflows.
    bits: Value,
    count: Value,
    /// How many a round takes. If a term is not finite, two more count the terms that are not -inf, and not +inf.
    in_round: Value,
    planes: Value,
}

/// A first run finds the range of each sum's terms. Each further run adds up some digits of every term, which is exact.
/// All but the widest ranges take one such run, in which most digits are zero.
pub fn sum_exactly(rewriter: &mut Rewriter, rows: &Loop, moved: &[&Sink]) {
    let formats = moved.iter().map(|sink| Format::of(rewriter.build.element(sink.results[0]))).collect_vec();
    let (mut replay, open) = Replay::begin(rewriter, rows, moved);
    let surveys = formats.iter().map(|format| {
        [(Max, format.bits), (Min, format.bits), (Max, format.bits), (Add, I64)]
            .map(|(op, element)| rewriter.build.reduce_sink(&open, op, element, &[]))
    });
    let surveys = surveys.collect_vec();
    replay.first(rewriter, &open, REPEATABLE_COST, &mut |rewriter, at, _, values| {
        let build = &mut rewriter.build;
        let (magnitude, is_finite) = formats[at].magnitude(build, values[0]);
        let zero = build.constant(Scalar::from_word(formats[at].bits, 0));
        // Zero wraps round, and so is never the least.
        let terms =
            [build.select(is_finite, magnitude, zero), with(build, magnitude, Sub, 1), magnitude, build.integer(1)];
        surveys[at].iter().zip(terms).for_each(|(sink, term)| build.emit(sink.id, &[], &[term]));
    });
    rewriter.build.end_loop(open);

    let shapes = moved.iter().map(|sink| rewriter.get_all(&sink.shape)).collect_vec();
    let identities = moved.iter().map(|sink| rewriter.get(sink.identity()[0])).collect_vec();
    let (extent, build) = (rewriter.get(rows.extent), &mut rewriter.build);
    let surveyed = formats.iter().zip(&surveys);
    let digits =
        surveyed.map(|(&format, survey)| Digits::new(build, format, survey.each_ref().map(|sink| sink.results[0])));
    let digits = digits.collect_vec();
    let one = build.integer(1);
    let most = digits.iter().fold(one, |most, digits| build.binary(Max, most, digits.count));
    let rounds = build.pieces(most, DIGITS);
    let initial =
        shapes.iter().zip(identities).map(|(shape, identity)| build.tabulate(shape, |_, _| identity)).collect_vec();

    let repeat = build.begin_repeat(rounds, &initial, |_, _| true);
    let (round, open) = (repeat.index, build.begin_loop(extent));
    let sinks = digits.iter().zip(&shapes);
    let sinks =
        sinks.map(|(digits, shape)| build.reduce_sink(&open, Add, I64, &[&[digits.planes], &shape[..]].concat()));
    let (sinks, none) = (sinks.collect_vec(), FxHashMap::default());
    replay.again(rewriter, open.index, (&none, &none), &mut |rewriter, at, cell, values| {
        let plane = rewriter.build.begin_loop(digits[at].planes);
        let digit = digits[at].of_term(&mut rewriter.build, values[0], round, plane.index);
        let counts = with(&mut rewriter.build, digit, Ne, 0);
        rewriter.branch(counts, |rewriter, counts| {
            if counts {
                rewriter.build.emit(sinks[at].id, &[&[plane.index], cell].concat(), &[digit]);
            }
            Vec::new()
        });
        rewriter.build.end_loop(plane);
    });
    let build = &mut rewriter.build;
    build.end_loop(open);
    let next = (0..moved.len()).map(|at| {
        build.tabulate(&shapes[at], |build, cell| {
            let plane = build.begin_loop(digits[at].planes);
            let total = build.reduce_sink(&plane, Add, F64, &[]);
            let sum = build.read(sinks[at].results[0], &[&[plane.index], cell].concat());
            let worth = digits[at].worth(build, sum, round, plane.index);
            build.emit(total.id, &[], &[worth]);
            build.end_loop(plane);
            let (before, total) = (build.read(repeat.state[at], cell), total.results[0]);
            let total = build.cast(build.element(before), total);
            build.binary(Add, before, total)
        })
    });
    let (next, never) = (next.collect_vec(), build.boolean(false));
    let totals = build.end_repeat(repeat, never, &next);
    moved.iter().zip(totals).for_each(|(sink, total)| rewriter.bind(sink.results[0], total));
}

impl Digits {
    fn new(build: &mut Builder, format: Format, [largest, below_least, widest, terms]: [Value; 4]) -> Self {
        let (top, bottom) = (format.place(build, largest), format.place(build, below_least));
        let top = with(build, top, Add, format.fraction + 1);
        let terms = with(build, terms, Max, 1);
        let terms = build.cast(F64, terms);
        let wide = Format::of(F64);
        let terms = wide.magnitude(build, terms).0;
        let (exponent, spare) =
            (wide.place(build, terms), build.constant(Scalar::from_integer(I32, (62 + wide.bias).into())));
        let bits = build.binary(Sub, spare, exponent);
        let bits = with(build, bits, Max, 1);

        let span = build.binary(Sub, top, bottom);
        let span = with(build, span, Max, 1);
        let last = with(build, span, Sub, 1);
        let last = build.binary(FloorDiv, last, bits);
        let count = with(build, last, Add, 1);
        let count = build.cast(I64, count);
        let in_round = with(build, count, Min, DIGITS);
        let (all_finite, with_flags) = (with(build, widest, Lt, format.infinity()), with(build, in_round, Add, 2));
        let planes = build.select(all_finite, in_round, with_flags);
        let planes = with(build, planes, Min, DIGITS + 2);
        Self { format, top, bits, count, in_round, planes: build.size(planes) }
    }

    /// The place of a digit's last bit.
    fn place(&self, build: &mut Builder, round: Value, plane: Value) -> Value {
        let before = with(build, round, Mul, DIGITS);
        let number = build.binary(Add, before, plane);
        let number = build.cast(I32, number);
        let number = with(build, number, Add, 1);
        let below = build.binary(Mul, number, self.bits);
        build.binary(Sub, self.top, below)
    }

    /// What a term adds to a plane.
    fn of_term(&self, build: &mut Builder, term: Value, round: Value, plane: Value) -> Value {
        let (format, zero) = (self.format, build.integer(0));
        let (magnitude, is_finite) = format.magnitude(build, term);
        let (own, place) = (format.place(build, magnitude), self.place(build, round, plane));
        // Taking away all but one of the exponent leaves the mantissa's leading bit, if it has one.
        let exponent = with(build, own, Sub, 1);
        let exponent = build.cast(format.bits, exponent);
        let exponent = with(build, exponent, Shl, format.fraction);
        let mantissa = build.binary(Sub, magnitude, exponent);
        let mantissa = build.cast(U64, mantissa);
        let digit = [(Shl, own, place), (Shr, place, own)].into_iter().fold(mantissa, |digit, (op, above, below)| {
            let distance = build.binary(Sub, above, below);
            let distance = with(build, distance, Max, 0);
            let distance = with(build, distance, Min, 63);
            let distance = build.cast(U64, distance);
            build.binary(op, digit, distance)
        });
        let (one, bits) = (build.constant(Scalar::from_word(U64, 1)), build.cast(U64, self.bits));
        let limit = build.binary(Shl, one, bits);
        let mask = with(build, limit, Sub, 1);
        let digit = build.binary(And, digit, mask);
        let digit = build.cast(I64, digit);
        let nothing = build.constant(Scalar::from_word(build.element(term), 0));
        let (is_negative, negated) = (build.binary(Lt, term, nothing), build.unary(UnaryOp::Neg, digit));
        let digit = build.select(is_negative, negated, digit);

        let (is_digit, is_upper) = (build.binary(Lt, plane, self.in_round), build.binary(Eq, plane, self.in_round));
        let is_positive = build.binary(Lt, nothing, term);
        let is_opposite = build.select(is_upper, is_negative, is_positive);
        let is_unflagged = build.binary(Or, is_finite, is_opposite);
        let is_flagged = build.unary(UnaryOp::Not, is_unflagged);
        let (digit, flag) = (build.select(is_finite, digit, zero), build.cast(I64, is_flagged));
        build.select(is_digit, digit, flag)
    }

    /// What a plane's sum stands for, as an `f64`.
    fn worth(&self, build: &mut Builder, sum: Value, round: Value, plane: Value) -> Value {
        let (place, wide) = (self.place(build, round, plane), Format::of(F64));
        let power = with(build, place, Sub, self.format.bias + self.format.fraction);
        // A digit below the least float is zero. The power itself may be no normal float, but its halves are.
        let power = with(build, power, Max, -2000);
        let half = with(build, power, Shr, 1);
        let halves = [half, build.binary(Sub, power, half)];
        let unscaled = build.cast(F64, sum);
        let scaled = halves.into_iter().fold(unscaled, |product, half| {
            let field = with(build, half, Add, wide.bias);
            let field = build.cast(I64, field);
            let bits = with(build, field, Shl, wide.fraction);
            let factor = build.scalar(Expr::Bitcast(F64, bits));
            build.binary(Mul, product, factor)
        });
        let [upper, lower] =
            [f64::INFINITY, f64::NEG_INFINITY].map(|limit| build.constant(Scalar::from_float(F64, limit)));
        let (is_digit, is_upper) = (build.binary(Lt, plane, self.in_round), build.binary(Eq, plane, self.in_round));
        let (is_empty, limit) = (with(build, sum, Eq, 0), build.select(is_upper, upper, lower));
        let is_finite = build.binary(Or, is_digit, is_empty);
        build.select(is_finite, scaled, limit)
    }
}
