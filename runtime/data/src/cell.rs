//! One value written as text, and the rule that a type must hold a value exactly.

use raddle_value::{Scalar, ScalarType};

use crate::date;

/// Reads a number, a truth value or a date as `ty`.
#[inline]
pub fn parse(text: &[u8], ty: ScalarType) -> Option<Scalar> {
    // Only a spelled-out infinity is one: `1e99` is too large for an f32.
    let no_overflow = |infinite: bool| !infinite || !text.iter().any(u8::is_ascii_digit);
    match ty {
        ScalarType::F32 => (fast_float2::parse::<f32, _>(text).ok())
            .filter(|float| no_overflow(float.is_infinite()))
            .map(|float| Scalar::from_word(ty, float.to_bits().into())),
        ScalarType::F64 => (fast_float2::parse::<f64, _>(text).ok())
            .filter(|float| no_overflow(float.is_infinite()))
            .map(|float| Scalar::from_word(ty, float.to_bits())),
        _ => {
            let text = str::from_utf8(text).ok()?;
            let integer = text.parse::<i64>().ok().map(i128::from).or_else(|| match ty {
                ScalarType::Bool => truth(text).or_else(|| whole_number(text)),
                ScalarType::I32 => whole_number(text).or_else(|| date::days(text).map(i128::from)),
                _ => whole_number(text),
            })?;
            hold_integer(integer, ty)
        }
    }
}

/// NaN, if the text marks a missing value and `ty` can say so. It is then added to `count`.
pub fn missing(text: &[u8], ty: ScalarType, count: &mut usize) -> Option<Scalar> {
    (ty.is_float() && is_missing(text)).then(|| {
        *count += 1;
        Scalar::from_float(ty, f64::NAN)
    })
}

/// The same number as `ty`, if that type can hold it. Floats round, but do not overflow.
#[inline]
pub fn hold(number: Scalar, ty: ScalarType) -> Option<Scalar> {
    let float = number.float();
    match number.integer() {
        Some(integer) => hold_integer(integer, ty),
        None if ty.is_float() => Some(number.cast(ty)).filter(|held| held.float().is_finite() == float.is_finite()),
        None if float.fract() == 0.0 => hold_integer(float as i128, ty),
        None => None,
    }
}

#[inline]
fn hold_integer(integer: i128, ty: ScalarType) -> Option<Scalar> {
    let fits = ty.range().is_none_or(|(least, greatest)| (least..=greatest).contains(&integer));
    fits.then(|| Scalar::from_integer(ty, integer))
}

/// Why [`parse`] refused `text`.
pub fn refusal(text: &[u8], ty: ScalarType) -> String {
    let shown = quoted(text);
    let made_of = |marks: &[u8]| text.iter().all(|byte| byte.is_ascii_digit() || marks.contains(byte));
    if is_missing(text) {
        format!("{shown} is a missing value, which {ty} cannot hold; a float type reads it as NaN")
    } else if ty == ScalarType::Bool {
        format!("{shown} is not true, false, 1 or 0")
    } else if is_number(text) {
        format!("{ty} cannot hold {shown}")
    } else if let Some(why) = str::from_utf8(text).ok().and_then(|text| date::refusal(text, ty)) {
        format!("{shown} {why}")
    } else if made_of(b"+-.,") && text.contains(&b',') {
        format!("the comma in {shown} may mark decimals or thousands; write a decimal point, and no thousands")
    } else {
        format!("{shown} is not a number")
    }
}

pub fn is_number(text: &[u8]) -> bool {
    fast_float2::parse::<f64, _>(text).is_ok()
}

pub fn is_missing(text: &[u8]) -> bool {
    ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n"]
        .iter()
        .any(|mark| text.eq_ignore_ascii_case(mark.as_bytes()))
}

/// The text for a message: quoted, escaped and cut short.
pub fn quoted(text: &[u8]) -> String {
    const LONGEST: usize = 60;
    let start = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    format!("{start:?}{}", if text.len() > LONGEST { "..." } else { "" })
}

fn truth(text: &str) -> Option<i128> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    is_one_of(["true", "t", "yes"]).then_some(1).or(is_one_of(["false", "f", "no"]).then_some(0))
}

/// An integer in any decimal notation, such as `3.00` or `59e3`. Going through a float would round long ones.
fn whole_number(text: &str) -> Option<i128> {
    if !is_number(text.as_bytes()) {
        return None;
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    if matches!(significant, "" | "+" | "-") {
        return Some(0);
    }
    let power = i64::from(exponent.parse::<i32>().ok()?) + whole.len() as i64 - significant.len() as i64;
    significant.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(power.try_into().ok()?)?)
}
