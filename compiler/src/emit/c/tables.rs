//! The tables of `support/doubles.cuh`, as macros. Each row is two words, and that file's functions assume these lengths.

use std::f64::consts::FRAC_2_SQRT_PI;

use itertools::Itertools;

/// The fraction bits of the fixed-point logarithms.
const POINT: u32 = 100;
/// Rounded to so many fraction bits, a logarithm adds exactly to a multiple of the high part of log 2.
const HIGH_POINT: u32 = 43;
/// The point of the first row. `rd_log_parts_of` counts from half a step below it.
const LEAST_MANTISSA: u64 = 0x3fe6_a000 << 32;
/// The bits of a logarithm's low part that hold its inverse instead. `rd_log_parts_of` shifts them to the top.
const INVERSE_BITS: u32 = 20;

/// What the functions so named need.
pub fn definitions(is_used: impl Fn(&str) -> bool) -> String {
    let tables = [
        (is_used("exp") || is_used("pow")).then(|| table("EXP", (0..64).map(exp_row))),
        (is_used("log") || is_used("pow")).then(|| table("LOG", (0..128).map(log_row))),
        is_used("erf").then(|| table("ERF", (0..=6 * 128).map(erf_row))),
    ];
    tables.into_iter().flatten().collect()
}

fn table(name: &str, rows: impl Iterator<Item = [u64; 2]>) -> String {
    let rows = rows.map(|[first, second]| format!("{{{first:#x}, {second:#x}}}")).collect_vec();
    format!("#define RD_{name}_ROWS \\\n  {}\n", rows.chunks(3).map(|line| line.join(", ")).join(", \\\n  "))
}

/// 2^(step / 64), and its relative error, which six squarings in two floats bring out.
fn exp_row(step: u32) -> [u64; 2] {
    let power = libm::exp2(f64::from(step) / 64.0);
    let square = |(high, low): (f64, f64), _| (high * high, high.mul_add(high, -high * high) + 2.0 * high * low);
    let (high, low) = (0..6).fold((power, 0.0), square);
    [power, ((1u64 << step) as f64 - high - low) / high / 64.0].map(f64::to_bits)
}

/// For the mantissas around a point: an inverse so short that its products with them, less 1, are exact, and minus its
/// logarithm in two parts. The inverse is stored as the step from 1 to it, so that the row of 1 is all zeros.
fn log_row(step: u32) -> [u64; 2] {
    let point = f64::from_bits(LEAST_MANTISSA + (u64::from(step) << 45));
    let denominator = if point < 1.0 { 128.0 } else { 256.0 };
    let numerator = (denominator / point).round();
    let log = fixed_log(denominator as i128, numerator as i128);
    let high = log >> (POINT - HIGH_POINT) << (POINT - HIGH_POINT);
    let [high, low] = [high, log - high].map(|part| (part as f64 / (1u128 << POINT) as f64).to_bits());
    let inverse = (numerator / denominator).to_bits().wrapping_sub(1f64.to_bits());
    [high, low >> INVERSE_BITS << INVERSE_BITS | inverse >> (64 - INVERSE_BITS)]
}

/// log(a / b), by the series of 2 atanh((a - b) / (a + b)).
fn fixed_log(a: i128, b: i128) -> i128 {
    let times_ratio = |value: i128| value * (a - b) / (a + b);
    let powers = std::iter::successors(Some(times_ratio(2 << POINT)), |&power| Some(times_ratio(times_ratio(power))));
    powers.take_while(|&power| power != 0).zip((1..).step_by(2)).map(|(power, odd)| power / odd).sum()
}

/// The value and the slope at step / 128.
fn erf_row(step: u32) -> [u64; 2] {
    let point = f64::from(step) / 128.0;
    [libm::erf(point), FRAC_2_SQRT_PI * libm::exp(-point * point)].map(f64::to_bits)
}
