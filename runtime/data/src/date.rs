//! Dates written as text, as days since 1970.

use chrono::{Datelike, NaiveDate};
use raddle_value::{Scalar, ScalarType};

/// The spellings that leave no doubt which number is the month. In those with its name, any mark is a space.
const WITH_DIGITS: [&str; 4] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"];
const WITH_NAMES: [&str; 5] = ["%d %B %Y", "%B %d %Y", "%Y %B %d", "%A %B %d %Y", "%A %d %B %Y"];

pub fn days(text: &str) -> Option<i32> {
    let (date, _) = split_time(text).filter(|(_, is_midnight)| *is_midnight)?;
    iso(date.as_bytes()).or_else(|| Some(readings(date).find(has_century)?.to_epoch_days()))
}

/// A date such as `03/04/2020` or `3-4-2020`, in an order that is known.
pub fn in_order(text: &[u8], is_day_first: bool) -> Option<Scalar> {
    let (date, _) = split_time(str::from_utf8(text).ok()?).filter(|(_, is_midnight)| *is_midnight)?;
    let date = reading_in_order(date, is_day_first).filter(has_century)?;
    Some(Scalar::from_integer(ScalarType::I32, date.to_epoch_days().into()))
}

/// Why text that looks like a date does not bind to `ty`.
pub fn refusal(text: &str, ty: ScalarType) -> Option<String> {
    let (date, is_midnight) = split_time(text)?;
    let in_either_order = [false, true].into_iter().filter_map(|is_day_first| reading_in_order(date, is_day_first));
    let found: Vec<_> = readings(date).chain(in_either_order).collect();
    let is_shaped = |mark| date.split(mark).count() == 3 && date.chars().all(|own| own == mark || own.is_ascii_digit());
    Some(match () {
        _ if found.is_empty() => (is_shaped('-') || is_shaped('/')).then_some("is not a date of the calendar")?.into(),
        _ if ty != ScalarType::I32 => format!("is a date, which binds to i32, not {ty}"),
        _ if !is_midnight => "has a time of day, which a date cannot hold; `str` keeps it".into(),
        _ if !found.iter().any(has_century) => "leaves the century open; write it as 1998-09-02".into(),
        _ => "leaves the order of day and month open; write it as 1998-09-02".into(),
    })
}

fn has_century(date: &NaiveDate) -> bool {
    date.year() >= 1000
}

fn readings(date: &str) -> impl Iterator<Item = NaiveDate> {
    let has_name = date.bytes().any(|byte| byte.is_ascii_alphabetic());
    let (date, formats) = if has_name {
        (date.replace([',', '/', '.', '-'], " "), &WITH_NAMES[..])
    } else {
        (date.into(), &WITH_DIGITS[..])
    };
    formats.iter().filter_map(move |format| NaiveDate::parse_from_str(&date, format).ok())
}

fn reading_in_order(date: &str, is_day_first: bool) -> Option<NaiveDate> {
    NaiveDate::parse_from_str(&date.replace('-', "/"), if is_day_first { "%d/%m/%Y" } else { "%m/%d/%Y" }).ok()
}

/// What stands before any time of day, and whether that time is midnight in its own zone.
fn split_time(text: &str) -> Option<(&str, bool)> {
    let Some(colon) = text.find(':') else { return Some((text, true)) };
    let (date, time) = text.split_at(text[..colon].rfind([' ', 'T'])?);
    let clock = time[1..].split(['+', '-', 'Z']).next()?.trim_end_matches("UTC").trim_end();
    let after_hour = clock.strip_suffix("AM").map_or(Some(clock), |clock| clock.trim_end().strip_prefix("12"));
    Some((date, after_hour.is_some_and(|rest| rest.bytes().all(|byte| b"0:.".contains(&byte)))))
}

/// From exactly `1998-09-02`.
#[inline(always)]
pub fn iso(text: &[u8]) -> Option<i32> {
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
            assert_eq!(iso(format!("{year:04}-{month:02}-{day:02}").as_bytes()), expected);
        }
    }
}
