//! The first lines of a text, and the separator that they show.

use raddle_value::{ScalarType, Type};

use super::blocks::count_lines;
use super::notation::is_numeric;
use super::records::{BLANKS, Dialect, Records};
use crate::{cell, find_name, has_names};

/// Commas come late because other files hold them in numbers and in text.
const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', BLANKS];
const SAMPLE_ROWS: usize = 100;

#[derive(Clone)]
pub struct Line {
    pub cells: Vec<String>,
    pub number: usize,
    pub end: usize,
    pub starts_with_quote: bool,
    /// Whether it starts with `#`.
    pub marked: bool,
}

impl Line {
    pub fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether this can only be a header or a title: it has a word, and no number.
    pub fn is_words(&self) -> bool {
        let has_number = self.cells.iter().any(|text| is_numeric(text));
        !has_number && self.cells.iter().any(|text| is_word(text))
    }

    pub fn has_word(&self) -> bool {
        self.cells.iter().flat_map(|text| text.split_whitespace()).any(is_word)
    }

    /// How many of a table's fields it names.
    pub fn names_found(&self, ty: &Type) -> usize {
        ty.named_leaves().iter().filter(|(name, _)| find_name(&self.cells, name).is_ok()).count()
    }

    pub fn names_all(&self, ty: &Type) -> bool {
        has_names(ty) && self.names_found(ty) == ty.leaves().len()
    }
}

fn is_word(text: &str) -> bool {
    !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
        && !cell::is_missing(text.as_bytes())
        && !is_numeric(text)
        && cell::parse(text.as_bytes(), ScalarType::I32).is_none()
}

pub struct Sample {
    pub separator: u8,
    /// Those above the first row, where `numpy.savetxt` puts its header.
    pub comments: Vec<Line>,
    /// The first that are not empty.
    pub rows: Vec<Line>,
}

impl Sample {
    /// With the first separator that splits most rows, unless another that does so gives the header of the table.
    pub fn take(block: &[u8], ty: &Type) -> Self {
        let mut samples = Vec::from(SEPARATORS.map(|separator| Self::split_by(block, separator, ty)));
        let column = if let [leaf] = *ty.leaves() { (leaf.sizes.len() == 1).then_some(leaf.element) } else { None };
        let with = |samples: &[Self], separator| samples.iter().position(|sample| sample.separator == separator);
        if column == Some(ScalarType::Str) {
            samples.retain(|sample| sample.separator != BLANKS);
        }
        let alone = column.and_then(|element| {
            let at = with(&samples, if element == ScalarType::Str { b',' } else { b';' })?;
            samples[at].is_one_column(element, ty).then_some(at)
        });
        let splits_filled = |sample: &Self| sample.splits_most(Line::filled);
        let splits = |sample: &Self| sample.splits_most(|line| line.cells.len());
        let has_header = |sample: &Self| splits(sample) && sample.rows.iter().any(|line| line.names_all(ty));
        let tests: [&dyn Fn(&Self) -> bool; 3] = [&has_header, &splits_filled, &splits];
        let chosen = match alone.or_else(|| tests.into_iter().find_map(|test| samples.iter().position(test))) {
            Some(at) if samples[at].separator == b'\t' && samples[at].has_spaced_numbers() => with(&samples, BLANKS),
            chosen => chosen,
        };
        samples.swap_remove(chosen.or(with(&samples, b',')).unwrap_or(0))
    }

    fn split_by(block: &[u8], separator: u8, ty: &Type) -> Self {
        let starts_with_text = ty.leaves().first().is_some_and(|leaf| leaf.element == ScalarType::Str);
        let (mut records, mut comments) = (Records::new(block, separator, &Dialect::Delimited), Vec::new());
        let (mut rows, mut counted_to, mut number) = (Vec::<Line>::new(), 0, 1);
        while rows.len() < SAMPLE_ROWS && records.advance() {
            number += count_lines(&block[counted_to..records.start]);
            counted_to = records.start;
            if records.starts_with_error_cell() && !records.read_as_data() {
                break;
            }
            let cells = records.cells().map(|cell| String::from_utf8_lossy(cell).into()).collect();
            let starts_with_quote = block[records.start] == b'"';
            // A record ends between the two bytes of a CRLF.
            let end = records.end + usize::from(block[records.end - 1..].starts_with(b"\r\n"));
            let line = Line { cells, number, end, starts_with_quote, marked: records.commented };
            match records.commented && !(starts_with_text && records.mark_touches_text()) {
                _ if line.filled() == 0 => {}
                false => rows.push(line),
                true => comments.extend(rows.is_empty().then_some(line)),
            }
        }
        let width = rows.iter().rev().find(|line| !line.marked).or(rows.last()).map_or(0, |line| line.cells.len());
        rows.retain(|line| !line.marked || line.cells.len() == width);
        Self { separator, comments, rows }
    }

    fn splits_most(&self, width: fn(&Line) -> usize) -> bool {
        let (all, split) = (self.rows.len(), self.rows.iter().filter(|line| width(line) > 1).count());
        2 * split > all || (2 * split == all && self.rows.last().is_some_and(|line| width(line) > 1))
    }

    /// Whether it is text under its one name, or else numbers with commas that some line shows to be no separators.
    fn is_one_column(&self, element: ScalarType, ty: &Type) -> bool {
        let Some(first) = self.rows.first().filter(|line| line.cells.len() == 1) else { return false };
        if element == ScalarType::Str {
            return first.names_all(ty);
        }
        let body = &self.rows[usize::from(first.is_words())..];
        body.len() > 1
            && body.iter().all(|line| matches!(&*line.cells, [text] if is_numeric(text)))
            && self.rows.iter().any(|line| !line.cells[0].contains(','))
            && body.iter().any(|line| line.cells[0].contains(','))
    }

    fn has_spaced_numbers(&self) -> bool {
        self.rows.iter().any(|line| {
            line.cells.iter().any(|text| text.contains(' '))
                && line.cells.iter().flat_map(|text| text.split_whitespace()).all(is_numeric)
        })
    }
}
