//! Functions of floats as arithmetic on a register, by the methods and with the fits of `support/math.h`.
//!
//! The vector module's own give other bits once they are compiled than before. Scalars take the same steps as lanes.

use itertools::Itertools;
use raddle_value::Scalar;
use raddle_value::ScalarType::{self, *};

use super::Splitter;
use super::operations::negative;
use crate::ir::BinaryOp::{self, *};
use crate::ir::UnaryOp::{self, *};
use crate::ir::{self};
use crate::lir::{Expr, OnJvm};

/// What differs between `f32` and `f64`.
struct Format {
    word: ScalarType,
    fraction_bits: i128,
    bias: f64,
    /// An exponent times the first part is exact.
    ln2: [f64; 2],
    /// Where `exp` is a normal float. Below, it is flushed to 0.
    exp_range: [f64; 2],
    /// Beyond this, `erf` is 1.
    erf_limit: f64,
}

const SINGLE: Format = Format {
    word: I32,
    fraction_bits: 23,
    bias: 127.0,
    ln2: [0.693145751953125, 1.4286068203094173e-06],
    exp_range: [-87.33654, 88.72283],
    erf_limit: 4.0,
};

const DOUBLE: Format = Format {
    word: I64,
    fraction_bits: 52,
    bias: 1023.0,
    ln2: [0.693147180559663, 2.8235290563031577e-13],
    exp_range: [-708.3964185322641, 709.782712893384],
    erf_limit: 6.0,
};

pub fn has(op: UnaryOp) -> bool {
    matches!(op, Floor | Ceil | Round) || is_inexact(op)
}

pub fn is_inexact(op: UnaryOp) -> bool {
    matches!(op, Exp | Log | Log2 | Tanh | Erf)
}

pub fn fma(a: Expr, b: Expr, c: Expr) -> Expr {
    let ty = [&a, &b, &c].iter().map(|term| term.ty).max_by_key(|ty| ty.lanes()).unwrap_or(a.ty);
    OnJvm::Fma.of(ty, [a, b, c].map(|term| term.spread(ty)))
}

impl Splitter {
    pub(super) fn function(&mut self, op: UnaryOp, x: Expr) -> Expr {
        let (element, x) = (x.ty.element(), self.atom(x));
        let mut steps = Steps { splitter: self, element, format: if element == F32 { &SINGLE } else { &DOUBLE } };
        match op {
            Exp => steps.exp(&x),
            Log | Log2 => steps.log(&x, op == Log2),
            Tanh => steps.tanh(&x),
            Erf => steps.erf(&x),
            _ => steps.integer(&x, op),
        }
    }
}

struct Steps<'a> {
    splitter: &'a mut Splitter,
    element: ScalarType,
    format: &'static Format,
}

impl Steps<'_> {
    fn exp(&mut self, x: &Expr) -> Expr {
        let [least, greatest] = self.format.exp_range.map(|limit| self.real(limit));
        let (count, r) = self.reduce_by_ln2(x, 0.0);
        let tail = self.polynomial(&r, "EXP_TAIL");
        let near_one = fma(fma(tail, r.clone(), self.real(1.0)), r, self.real(1.0));
        let scaled = self.bits(near_one) + self.word_op(self.bits(count), Shl, self.format.fraction_bits);
        let large = x.clone().binary(Le, greatest).select(self.float(scaled), x.clone() + self.real(f64::INFINITY));
        x.clone().less(least).select(self.real(0.0), large)
    }

    fn tanh(&mut self, x: &Expr) -> Expr {
        let doubled = self.at_most(&absolute(x), 20.0) * self.real(-2.0);
        let t = self.one_minus_exp(doubled);
        self.with_sign_of(x, t.clone().binary(Div, self.real(2.0) - t))
    }

    fn erf(&mut self, x: &Expr) -> Expr {
        let a = self.at_most(&absolute(x), self.format.erf_limit);
        let fitted = self.polynomial(&a, "ERF");
        let size = self.one_minus_exp(fma(a.clone(), fitted, negative(a)));
        self.with_sign_of(x, size)
    }

    fn log(&mut self, x: &Expr, is_binary: bool) -> Expr {
        let Format { fraction_bits, bias, .. } = *self.format;
        let is_small = self.keep(x.clone().less(self.real(2f64.powi(-64))));
        let scaled = is_small.clone().select(x.clone() * self.real(2f64.powi(64)), x.clone());
        // x = 2^e (1 + f), with f in [-1/4, 1/2).
        let least = self.bits(self.real(0.75));
        let moved = self.keep(self.bits(scaled) + (self.bits(self.real(1.0)) - least.clone()));
        let mantissa = self.word_op(moved.clone(), And, (1 << fraction_bits) - 1) + least;
        let f = self.keep(self.float(mantissa) - self.real(1.0));
        let whole = 2f64.powi(fraction_bits as i32);
        let field = self.word_op(moved, Shr, fraction_bits).binary(Or, self.bits(self.real(whole)));
        let e = self.float(field) - is_small.select(self.real(whole + bias + 64.0), self.real(whole + bias));

        let near_one = if self.element == F32 {
            fma(f.clone() * f.clone(), self.polynomial(&f, "LOG"), f)
        } else {
            // It is 2 atanh s, and 2 s = f - s f.
            let s = self.keep(f.clone().binary(Div, f.clone() + self.real(2.0)));
            let z = self.keep(s.clone() * s.clone());
            fma(s, fma(z.clone(), self.polynomial(&z, "LOG"), negative(f.clone())), f)
        };
        let finite = self.keep(match is_binary {
            true => fma(near_one, self.real(std::f64::consts::LOG2_E), e),
            false => fma(e, self.real(std::f64::consts::LN_2), near_one),
        });
        let positive = x.clone().less(self.real(f64::INFINITY)).select(finite, x.clone());
        let otherwise = x.clone().equals(self.real(0.0)).select(self.real(f64::NEG_INFINITY), self.real(f64::NAN));
        self.real(0.0).less(x.clone()).select(positive, otherwise)
    }

    fn integer(&mut self, x: &Expr, op: UnaryOp) -> Expr {
        let (whole, size) = (self.real(2f64.powi(self.format.fraction_bits as i32)), self.keep(absolute(x)));
        let rounded = self.keep(size.clone() + whole.clone() - whole.clone());
        let nearest = self.with_sign_of(x, rounded);
        let nearest = self.keep(size.less(whole).select(nearest, x.clone()));
        // Each step gives a zero the sign of `x`.
        match op {
            Floor => x.clone().less(nearest.clone()).select(nearest.clone() - self.real(1.0), nearest),
            Ceil => nearest.clone().less(x.clone()).select(negative(self.real(-1.0) - nearest.clone()), nearest),
            _ => nearest,
        }
    }

    /// For `x` from -40 to 0.
    fn one_minus_exp(&mut self, x: Expr) -> Expr {
        let x = self.keep(x);
        let (count, r) = self.reduce_by_ln2(&x, self.format.bias);
        let power = self.keep(self.float(self.word_op(self.bits(count), Shl, self.format.fraction_bits)));
        let grown = fma(r.clone() * r.clone(), self.polynomial(&r, "EXP_TAIL"), r);
        self.keep(fma(negative(power.clone()), grown, self.real(1.0) - power))
    }

    /// For `x = n log 2 + r`: a float with `n` plus `bias` in its low bits, and `r`.
    fn reduce_by_ln2(&mut self, x: &Expr, bias: f64) -> (Expr, Expr) {
        let rounder = self.real(1.5 * 2f64.powi(self.format.fraction_bits as i32) + bias);
        let count = self.keep(fma(x.clone(), self.real(std::f64::consts::LOG2_E), rounder.clone()));
        let (n, [high, low]) = (self.keep(count.clone() - rounder), self.format.ln2.map(|part| self.real(-part)));
        (count, self.keep(fma(n.clone(), low, fma(n, high, x.clone()))))
    }

    fn polynomial(&mut self, x: &Expr, name: &str) -> Expr {
        let terms: Vec<_> = fit(name, self.element).into_iter().rev().map(|term| self.real(term)).collect();
        terms.into_iter().reduce(|sum, term| self.keep(fma(x.clone(), sum, term))).unwrap_or_else(|| self.real(0.0))
    }

    /// Keeps a NaN.
    fn at_most(&mut self, x: &Expr, limit: f64) -> Expr {
        let x = self.keep(x.clone());
        self.keep(self.real(limit).less(x.clone()).select(self.real(limit), x))
    }

    /// For an odd function.
    fn with_sign_of(&mut self, x: &Expr, size: Expr) -> Expr {
        let size = self.keep(size);
        let unless_negative = self.real(0.0).less(x.clone()).select(size.clone(), x.clone());
        x.clone().less(self.real(0.0)).select(negative(size), unless_negative)
    }

    fn word_op(&self, word: Expr, op: BinaryOp, constant: i128) -> Expr {
        word.binary(op, Scalar::from_integer(self.format.word, constant).into())
    }

    fn bits(&self, x: Expr) -> Expr {
        Expr::op(ir::Expr::Bitcast(self.format.word, x), false)
    }

    fn float(&self, bits: Expr) -> Expr {
        Expr::op(ir::Expr::Bitcast(self.element, bits), false)
    }

    fn real(&self, value: f64) -> Expr {
        Scalar::from_float(self.element, value).into()
    }

    fn keep(&mut self, value: Expr) -> Expr {
        self.splitter.atom(value)
    }
}

/// The coefficients that `math.h` defines under this name, from the constant term on.
fn fit(name: &str, element: ScalarType) -> Vec<f64> {
    let start = format!("#define RD_FIT_{name}_{} ", element.name().to_uppercase());
    let rest = include_str!("../../../../support/math.h").split_once(&start).map_or("", |(_, rest)| rest);
    let lines = rest.lines().take_while_inclusive(|line| line.ends_with('\\'));
    lines.flat_map(|line| line.split(',')).filter_map(|word| word.trim().trim_end_matches('f').parse().ok()).collect()
}

fn absolute(x: &Expr) -> Expr {
    Expr::op(ir::Expr::Unary(Abs, x.clone()), false)
}
