//! The rows of a block, converted into columns.

use raddle_value::{Scalar, ScalarType};

use super::blocks::{count_empty_lines, count_lines};
use super::layout::Layout;
use super::plain::Step;
use super::records::{Dialect, Records};
use crate::column::Words;
use crate::strings::Strings;
use crate::{Fault, cell, counted, memory, missing_note};

/// Sparse rows can stand for far more cells than a block has bytes, so memory is checked once for this many.
const CHECKED_CELLS: usize = 1 << 24;

pub struct Rows<'a> {
    pub layout: &'a Layout,
    pub steps: Vec<Step>,
    pub columns: Vec<Words>,
    /// For each column, those of all blocks so far.
    pub strings: Vec<Strings>,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub rows: usize,
    /// The lines that these rows cover, blank ones too.
    pub lines: usize,
    pub missing: usize,
    /// Rows that could have been meant as comments.
    pub marked: usize,
    /// Comments that could have been meant as rows.
    pub commented: usize,
    /// Lines that could have been meant as rows of missing values.
    pub empty: usize,
}

impl Tally {
    pub fn add(&mut self, more: &Self) {
        self.rows += more.rows;
        self.lines += more.lines;
        self.missing += more.missing;
        self.marked += more.marked;
        self.commented += more.commented;
        self.empty += more.empty;
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let doubts = [
            (self.marked, "row", "starting with `#` read as data; a comment starts with `# `"),
            (self.commented, "comment", "with as many values as a row skipped; quote a value that starts with `# `"),
            (self.empty, "empty row", "skipped; a row of missing values needs NA in it"),
        ];
        let doubts = doubts.into_iter().filter(|doubt| doubt.0 > 0);
        missing_note(self.missing)
            .into_iter()
            .chain(doubts.map(|(count, noun, why)| format!("{} {why}", counted(count, noun))))
    }
}

impl<'a> Rows<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let columns = layout.elements.iter().map(|&element| Words::zeroed(element, 0)).collect();
        let strings = layout.elements.iter().map(|_| Strings::default()).collect();
        Self { layout, steps: Step::plan(layout), columns, strings, tally: Tally::default() }
    }

    /// Replaces the rows by those of `block`, and gives the bytes that they cover: all, unless it ends inside quotes.
    pub fn parse(&mut self, block: &[u8]) -> Result<usize, Fault> {
        self.tally = Tally::default();
        self.drop_partial_row();
        let mut records = Records::new(block, self.layout.separator, &self.layout.dialect);
        loop {
            records.end = self.read_plain(block, records.end);
            if !records.advance() {
                break;
            }
            if records.commented {
                if !self.layout.is_data_despite_mark(&records) {
                    self.tally.commented += usize::from(self.layout.could_be_row(&records));
                    continue;
                } else if !records.read_as_data() {
                    break;
                }
                self.tally.marked += usize::from(!records.starts_with_error_cell());
            }
            (records.fault.take().map_or_else(|| self.push(&records), Err))
                .map_err(|(column, why)| Fault::at(count_lines(&block[..records.start]) + 1, column + 1, why))?;
        }
        self.tally.lines = count_lines(&block[..records.start]);
        // In one column, this is how Polars and DuckDB write a missing value.
        if let (Dialect::Delimited, [_]) = (&self.layout.dialect, &*self.layout.destinations) {
            self.tally.empty += count_empty_lines(&block[..records.start]);
        }
        Ok(records.start)
    }

    pub fn drop_partial_row(&mut self) {
        let per_row = if self.columns.len() == 1 { self.layout.destinations.iter().flatten().count() } else { 1 };
        self.columns.iter_mut().for_each(|column| column.truncate(self.tally.rows * per_row));
    }

    fn push(&mut self, records: &Records) -> Result<(), (usize, String)> {
        let layout = self.layout;
        let (found, width) = (records.cells().len(), layout.destinations.len());
        // Alone on its line, `""` is a value; a row of bare separators is how a spreadsheet saves a blank line.
        if (found, width) != (1, 1) && records.cells().all(<[u8]>::is_empty) {
            self.tally.empty += 1;
            return Ok(());
        }
        if !records.has_width(width) {
            let (values, first) = (counted(found, "value"), layout.first_line);
            let model = if let Dialect::Delimited = layout.dialect {
                format!("line {first} has")
            } else {
                "the header asks for".into()
            };
            return Err((found.min(width), format!("ragged rows: this one has {values}, but {model} {width}")));
        }
        for (position, (text, destination)) in records.cells().zip(&layout.destinations).enumerate() {
            if let Some(column) = *destination {
                self.push_cell(column, text).map_err(|why| (position, why))?;
            }
        }
        self.tally.rows += 1;
        let cells = self.tally.rows * width;
        if cells % CHECKED_CELLS < width {
            memory::require(cells * 16).map_err(|why| (0, why))?;
        }
        Ok(())
    }

    pub fn push_cell(&mut self, column: usize, text: &[u8]) -> Result<(), String> {
        let word = match self.layout.elements[column] {
            ScalarType::Str => self.strings[column].code(text)?.into(),
            element => {
                let number = self
                    .layout
                    .notation
                    .parse(text, element)
                    .or_else(|| cell::missing(text, element, &mut self.tally.missing));
                self.within_bounds(column, number.ok_or_else(|| self.layout.notation.refusal(text, element))?)?.word()
            }
        };
        self.columns[column].push(word);
        Ok(())
    }

    fn within_bounds(&self, column: usize, number: Scalar) -> Result<Scalar, String> {
        let bounds = &self.layout.bounds[column];
        if number.ty() == ScalarType::I64 && !bounds.contains(&(number.word() as i64)) {
            return Err(format!("{number} is not from {} to {}", bounds.start(), bounds.end()));
        }
        Ok(number)
    }
}
