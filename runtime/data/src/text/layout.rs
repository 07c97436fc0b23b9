//! How a text file is laid out, judged from its first block: where the rows start, and what takes each cell.

use std::ops::RangeInclusive;

use raddle_value::{ScalarType, Tree, Type};

use super::head::Head;
use super::notation::{Evidence, Notation};
use super::records::{Dialect, Records};
use super::sample::{Line, Sample};
use crate::{Fault, counted, find_name, has_names, is_index};

pub struct Layout {
    pub dialect: Dialect,
    pub separator: u8,
    /// Where the rows start in the first block.
    pub start: usize,
    /// The line that set the width: the header, or the first row.
    pub first_line: usize,
    /// For each cell of a row, the column that takes it. A matrix has one column, which takes all.
    pub destinations: Vec<Option<usize>>,
    pub elements: Vec<ScalarType>,
    /// For each column of integers, the values that it may have.
    pub bounds: Vec<RangeInclusive<i64>>,
    pub notes: Vec<String>,
    pub notation: Notation,
}

impl Layout {
    /// The layout of rows that a header on `first_line` describes.
    pub fn declared(
        dialect: Dialect,
        separator: u8,
        first_line: usize,
        destinations: Vec<Option<usize>>,
        elements: Vec<ScalarType>,
    ) -> Self {
        let (bounds, notation) = (vec![i64::MIN..=i64::MAX; elements.len()], Notation::default());
        Self { dialect, separator, start: 0, first_line, destinations, elements, bounds, notes: Vec::new(), notation }
    }

    pub fn detect(block: &[u8], parameter: &str, ty: &Type) -> Result<Self, Fault> {
        let elements: Vec<_> = ty.leaves().iter().map(|leaf| leaf.element).collect();
        let sample = Sample::take(block, ty);
        let Head { titles, rows, header, doubt } = Head::find(&sample, parameter, ty);
        let (above, body) = sample.rows.split_at(rows);
        let first = header.as_ref().or(body.first());
        // A separator at the end of every line starts no column.
        let used = body.iter().chain(first).map(|line| line.used_width()).max().unwrap_or(0);
        let width = first.map_or(0, |line| line.cells.len().min(used.max(elements.len())));

        let first_line = first.map_or(1, |line| line.number);
        let skipped = match &above[..titles] {
            [] => None,
            [title] => Some(format!("the text on line {} is skipped as a title", title.number)),
            [first, .., last] => Some(format!("lines {} to {} are skipped as titles", first.number, last.number)),
        };
        let mut layout = Self {
            start: above.last().or(header.as_ref()).map_or(0, |line| line.end),
            notes: skipped.into_iter().chain(doubt).collect(),
            ..Self::declared(Dialect::Delimited, sample.separator, first_line, vec![None; width], elements)
        };
        layout.assign_columns(header.as_ref(), parameter, ty)?;
        layout.notation = layout.find_notation(&block[layout.start..]);
        Ok(layout)
    }

    fn find_notation(&self, rows: &[u8]) -> Notation {
        let mut records = Records::new(rows, self.separator, &self.dialect);
        let (mut evidence, mut unused) = (Evidence::default(), Evidence::default());
        while records.advance() {
            let cells = records.cells().zip(&self.destinations).enumerate().filter(|_| !records.commented);
            for (position, (text, column)) in cells {
                match *column {
                    Some(column) => evidence.add(position, text, self.elements[column]),
                    None => unused.add(position, text, ScalarType::F64),
                }
            }
        }
        evidence.or(unused).conclude()
    }

    fn assign_columns(&mut self, header: Option<&Line>, parameter: &str, ty: &Type) -> Result<(), Fault> {
        let width = self.destinations.len();
        let names = header.map_or(&[][..], |header| &header.cells[..width]);
        let indices = names.iter().take_while(|name| is_index(name)).count().min(width.saturating_sub(1));
        if let Tree::Leaf(leaf) = ty {
            let named = find_name(names, parameter).ok().filter(|_| leaf.sizes.len() == 1 && width > indices + 1);
            self.notes.extend(named.map(|at| format!("the vector is the column `{}`", names[at])));
            self.destinations[named.map_or(indices..width, |at| at..at + 1)].fill(Some(0));
            return Ok(());
        }
        for (column, (name, _)) in ty.named_leaves().iter().enumerate() {
            let position = match header {
                Some(header) if has_names(ty) => find_name(&header.cells, name)
                    .map_err(|why| format!("in the header on line {}, {why}", header.number))?,
                _ => column + indices,
            };
            match self.destinations.get_mut(position) {
                Some(destination @ None) => *destination = Some(column),
                _ if width == 0 => {}
                _ => {
                    let why = format!("no column is left for `{name}`: there are only {}", counted(width, "column"));
                    return Err(Fault::at(self.first_line, position + 1, why));
                }
            }
        }
        Ok(())
    }

    /// Whether a line that starts with `#` has the cells of a row whose first may be any text.
    pub fn could_be_row(&self, record: &Records) -> bool {
        let is_text = |column: &Option<usize>| column.is_none_or(|column| self.elements[column] == ScalarType::Str);
        matches!(self.dialect, Dialect::Delimited)
            && self.destinations.first().is_some_and(is_text)
            && record.has_width(self.destinations.len())
    }

    /// Whether such a line is a row, as with `#N/A` or the text `#ff0000`.
    pub fn is_data_despite_mark(&self, record: &Records) -> bool {
        record.starts_with_error_cell() || (self.could_be_row(record) && record.mark_touches_text())
    }
}
