//! Functions of floats as arithmetic on a register, by the methods and with the fits of `support/math.h`.
//!
//! The vector module's own give other bits once they are compiled than before. Scalars take the same steps as lanes.

use raddle_value::Scalar;
use raddle_value::ScalarType::{self, *};

use super::Splitter;
use super::operations::negative;
use crate::ir::BinaryOp::{self, *};
use crate::ir::UnaryOp::{self, *};
use crate::ir::{self};
use crate::lir::{Expr, OnJvm};

/// What differs between `f32` and `f64`. Polynomials start with their constant term.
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
    /// (exp r - 1 - r) / r^2
    exp_tail: &'static [f64],
    /// log(1 - erf a) / a + 1
    erf: &'static [f64],
    log: &'static [f64],
}

#[rustfmt::skip]
const SINGLE: Format = Format {
    word: I32,
    fraction_bits: 23,
    bias: 127.0,
    ln2: [0.693145751953125, 1.4286068203094173e-06],
    exp_range: [-87.33654, 88.72283],
    erf_limit: 4.0,
    exp_tail: &[0.49999997, 0.16666545, 0.041667465, 0.008366423, 0.0013868322],
    erf: &[-0.12837917, -0.63661957, -0.102776304, 0.019147824, 0.00016949655, -0.0016756583, 0.0006373456,
        -0.00011885353, 9.386715e-06],
    log: &[-0.5, 0.3333345, -0.2500011, 0.1999085, -0.1664688, 0.14477612, -0.13163893, 0.10472575, -0.045153096],
};

#[rustfmt::skip]
const DOUBLE: Format = Format {
    word: I64,
    fraction_bits: 52,
    bias: 1023.0,
    ln2: [0.693147180559663, 2.8235290563031577e-13],
    exp_range: [-708.3964185322641, 709.782712893384],
    erf_limit: 6.0,
    exp_tail: &[0.5000000000000006, 0.16666666666666632, 0.0416666666665751, 0.008333333333368808, 0.0013888888931898387,
        0.00019841269754803412, 2.4801504927039143e-05, 2.755738089830621e-06, 2.762617778209176e-07, 2.50610616570898e-08],
    erf: &[-0.12837916709551256, -0.6366197723675898, -0.10277260330135765, 0.01912844699381499, 0.000209194846936208,
        -0.0016962076267416967, 0.000590132248288225, -2.5903949862758224e-05, -6.442170561013378e-05,
        2.957777207889843e-05, -3.1724515940665726e-06, -3.130081773301679e-06, 2.03482573837429e-06,
        -5.690894945047539e-07, 1.0904064953077563e-08, 6.60676999825212e-08, -3.469505241377765e-08,
        1.080193563819807e-08, -2.3662609538485537e-09, 3.769458719699567e-10, -4.3115089062287344e-11,
        3.371776365170513e-12, -1.6183468789314256e-13, 3.5996910258430325e-15],
    log: &[0.6666666666667271, 0.3999999999616073, 0.2857142939543709, 0.2222213848969985, 0.18186356566350645,
        0.1525017832987512, 0.15368273098294474],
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
        let tail = self.polynomial(&r, self.format.exp_tail);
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
        let fit = self.polynomial(&a, self.format.erf);
        let size = self.one_minus_exp(fma(a.clone(), fit, negative(a)));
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
            fma(f.clone() * f.clone(), self.polynomial(&f, self.format.log), f)
        } else {
            // It is 2 atanh s, and 2 s = f - s f.
            let s = self.keep(f.clone().binary(Div, f.clone() + self.real(2.0)));
            let z = self.keep(s.clone() * s.clone());
            fma(s, fma(z.clone(), self.polynomial(&z, self.format.log), negative(f.clone())), f)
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
        let grown = fma(r.clone() * r.clone(), self.polynomial(&r, self.format.exp_tail), r);
        self.keep(fma(negative(power.clone()), grown, self.real(1.0) - power))
    }

    /// For `x = n log 2 + r`: a float with `n` plus `bias` in its low bits, and `r`.
    fn reduce_by_ln2(&mut self, x: &Expr, bias: f64) -> (Expr, Expr) {
        let rounder = self.real(1.5 * 2f64.powi(self.format.fraction_bits as i32) + bias);
        let count = self.keep(fma(x.clone(), self.real(std::f64::consts::LOG2_E), rounder.clone()));
        let (n, [high, low]) = (self.keep(count.clone() - rounder), self.format.ln2.map(|part| self.real(-part)));
        (count, self.keep(fma(n.clone(), low, fma(n, high, x.clone()))))
    }

    fn polynomial(&mut self, x: &Expr, coefficients: &[f64]) -> Expr {
        let terms: Vec<_> = coefficients.iter().rev().map(|&coefficient| self.real(coefficient)).collect();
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

fn absolute(x: &Expr) -> Expr {
    Expr::op(ir::Expr::Unary(Abs, x.clone()), false)
}
