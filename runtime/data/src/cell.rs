//! One value written as text, and the rule that a type must hold a value exactly.

use chrono::{Datelike, NaiveDate};
use raddle_value::{Scalar, ScalarType};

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
                ScalarType::I32 => date(text).or_else(|| whole_number(text)),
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
    let has = |mark: u8| text.iter().filter(|byte| **byte == mark).count();
    if is_missing(text) {
        format!("{shown} is a missing value, which {ty} cannot hold; a float type reads it as NaN")
    } else if ty == ScalarType::Bool {
        format!("{shown} is not true, false, 1 or 0")
    } else if is_number(text) {
        format!("{ty} cannot hold {shown}")
    } else if str::from_utf8(text).ok().and_then(date).is_some() {
        format!("{shown} is a date, which binds to i32, not {ty}")
    } else if made_of(b"/-") && (has(b'/') == 2 || has(b'-') == 2) {
        format!("{shown} is not a date, or leaves the order of day and month open; write it as 1998-09-02")
    } else if made_of(b"+-.,") && has(b',') > 0 {
        format!("the comma in {shown} may mark decimals or thousands; write a decimal point, and no thousands")
    } else {
        format!("{shown} is not a number")
    }
}

pub fn is_number(text: &[u8]) -> bool {
    fast_float2::parse::<f64, _>(text).is_ok()
}

pub fn is_missing(text: &[u8]) -> bool {
    ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"]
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

/// Days since 1970, for the spellings that leave no doubt which number is the month.
fn date(text: &str) -> Option<i128> {
    const FORMATS: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y"];
    let text = [" 00:00:00", "T00:00:00", "T00:00:00Z"].iter().find_map(|time| text.strip_suffix(time)).unwrap_or(text);
    let spelled = |format| NaiveDate::parse_from_str(text, format).ok().filter(|date| date.year() >= 1000);
    iso_date(text.as_bytes()).or_else(|| Some(FORMATS.into_iter().find_map(spelled)?.to_epoch_days())).map(i128::from)
}

/// A date such as `03/04/2020` or `3-4-2020`, in an order that is known.
pub fn ordered_date(text: &[u8], is_day_first: bool) -> Option<Scalar> {
    let text = str::from_utf8(text).ok()?.replace('-', "/");
    let date = NaiveDate::parse_from_str(&text, if is_day_first { "%d/%m/%Y" } else { "%m/%d/%Y" }).ok()?;
    (date.year() >= 1000).then(|| Scalar::from_integer(ScalarType::I32, date.to_epoch_days().into()))
}

/// Days since 1970, from exactly `1998-09-02`.
#[inline(always)]
pub fn iso_date(text: &[u8]) -> Option<i32> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let digits = [a, b, c, d, e, f, g, h].map(|byte| i32::from(byte.wrapping_sub(b'0')));
    let pair = |at: usize| 10 * digits[at] + digits[at + 1];
    let (year, month, day) = (100 * pair(0) + pair(2), pair(4), pair(6));
    let longest = *[0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31].get(month as usize)?;
    if digits.into_iter().max() > Some(9) {
        return None;
    } else if year == 0 || !(1..=longest).contains(&day) {
        return NaiveDate::from_ymd_opt(year, month as u32, day as u32).map(|date| date.to_epoch_days());
    }
    // Calls to the calendar would take a tenth of the time of a file with dates. These years start in March.
    let (year, month) = (year as u32 - u32::from(month < 3), (month as u32 + 9) % 12);
    Some((365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5) as i32 + day - 719_469)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iso_dates_are_those_of_the_calendar() {
        for (year, month, day) in [0, 1, 1900, 1969, 2000, 2023, 2024, 9999]
            .into_iter()
            .flat_map(|year| (0..14 * 33).map(move |at| (year, at / 33, at % 33)))
        {
            let expected = NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(iso_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()), expected);
        }
    }
}
