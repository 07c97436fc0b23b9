//! How a file writes numbers and dates, where some of its values prove that.

use raddle_value::{Scalar, ScalarType};

use crate::{cell, date};

/// These can only mark thousands.
const GROUP_MARKS: [char; 4] = ['\'', '’', '\u{a0}', '\u{202f}'];

#[derive(Clone, Copy, Default)]
pub struct Notation {
    pub decimal_comma: bool,
    /// Whether the other of comma and point marks thousands.
    has_groups: bool,
    /// The order in dates such as `03/04/2020`.
    pub is_day_first: Option<bool>,
}

/// What the values so far prove.
#[derive(Default)]
pub struct Evidence {
    /// Whether some number reads only with a decimal point, and some only with a decimal comma.
    marks: [bool; 2],
    has_groups: bool,
    /// For each cell of a row, how many dates read with the month first, and how many with the day first.
    dates: Vec<[usize; 2]>,
}

impl Evidence {
    pub fn add(&mut self, position: usize, text: &[u8], element: ScalarType) {
        let is_needed = |mark: u8, is_proved: bool| text.contains(&mark) && !is_proved;
        if element == ScalarType::Str {
            return;
        } else if is_needed(b'.', self.marks[0]) || is_needed(b',', self.marks[1] && self.has_groups) {
            let reads = [false, true].map(|decimal_comma| respelled(text, decimal_comma).is_some());
            if reads[0] != reads[1] {
                self.marks[usize::from(reads[1])] = true;
                self.has_groups |= text.contains(&group_mark(reads[1]));
            }
        }
        if element == ScalarType::I32 && text.iter().skip(1).take(2).any(|byte| b"/-".contains(byte)) {
            self.dates.resize(self.dates.len().max(position + 1), [0; 2]);
            for (count, is_day_first) in self.dates[position].iter_mut().zip([false, true]) {
                *count += usize::from(date::in_order(text, is_day_first).is_some());
            }
        }
    }

    /// Takes the marks from weaker evidence, if this has none.
    pub fn or(self, weaker: Self) -> Self {
        if self.marks == [false; 2] { Self { dates: self.dates, ..weaker } } else { self }
    }

    /// Dates have an order only if each column of them has a day above 12.
    pub fn conclude(self) -> Notation {
        let dates = self.dates.iter().filter(|counts| **counts != [0, 0]);
        let mut orders = dates.map(|[months, days]| (months != days).then_some(days > months));
        let is_day_first = orders.next().flatten().filter(|first| orders.all(|order| order == Some(*first)));
        let has_groups = self.has_groups && self.marks != [true, true];
        Notation { decimal_comma: self.marks == [false, true], has_groups, is_day_first }
    }
}

impl Notation {
    #[inline]
    pub fn parse(self, text: &[u8], element: ScalarType) -> Option<Scalar> {
        let as_written = (!self.has_stray_point(text)).then(|| cell::parse(text, element)).flatten();
        as_written
            .or_else(|| cell::parse(self.respelled(text)?.as_bytes(), element))
            .or_else(|| date::in_order(text, self.is_day_first.filter(|_| element == ScalarType::I32)?))
    }

    pub fn refusal(self, text: &[u8], element: ScalarType) -> String {
        match self.respelled(text) {
            Some(plain) => cell::refusal(plain.as_bytes(), element),
            None if self.has_stray_point(text) => {
                format!("{} has a point, but other numbers here have decimal commas", cell::quoted(text))
            }
            None => cell::refusal(text, element),
        }
    }

    fn has_stray_point(self, text: &[u8]) -> bool {
        self.decimal_comma && text.contains(&b'.') && cell::is_number(text)
    }

    fn respelled(self, text: &[u8]) -> Option<String> {
        respelled(text, self.decimal_comma)
            .filter(|_| self.has_groups || !text.contains(&group_mark(self.decimal_comma)))
    }
}

/// Whether the text is a number in some notation.
pub fn is_numeric(text: &str) -> bool {
    [false, true].into_iter().any(|decimal_comma| respelled(text.as_bytes(), decimal_comma).is_some())
}

fn group_mark(decimal_comma: bool) -> u8 {
    if decimal_comma { b'.' } else { b',' }
}

/// The same number with a decimal point, a plain minus, and no marks for thousands.
fn respelled(text: &[u8], decimal_comma: bool) -> Option<String> {
    let text = str::from_utf8(text).ok()?;
    let (sign, size) = text.strip_prefix(['-', '−']).map_or(("", text), |size| ("-", size));
    let (whole, fraction) = size.split_at(size.find(char::from(group_mark(!decimal_comma))).unwrap_or(size.len()));
    let mut groups = whole.split(|mark| mark == char::from(group_mark(decimal_comma)) || GROUP_MARKS.contains(&mark));
    let (first, mut plain) = (groups.next()?, String::with_capacity(text.len()));
    plain.extend([sign, first]);
    for group in groups {
        let is_digits = [first, group].iter().all(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
        (is_digits && matches!(first.len(), 1..=3) && !first.starts_with('0') && group.len() == 3).then_some(())?;
        plain += group;
    }
    plain.extend(fraction.get(1..).into_iter().flat_map(|digits| [".", digits]));
    cell::is_number(plain.as_bytes()).then_some(plain)
}
