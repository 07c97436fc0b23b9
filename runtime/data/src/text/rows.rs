//! The rows of a block, converted into columns.

use raddle_value::{Scalar, ScalarType};

use super::blocks::count_lines;
use super::layout::Layout;
use super::records::Records;
use crate::column::Column;
use crate::{Fault, cell, counted};

pub struct Rows {
    pub columns: Vec<Column>,
    pub count: usize,
    /// The lines that these rows cover, blank ones too.
    pub lines: usize,
    missing: usize,
    /// Rows that could have been meant as comments.
    marked: usize,
}

impl Rows {
    pub fn new(layout: &Layout) -> Self {
        Self {
            columns: layout.elements.iter().copied().map(Column::new).collect(),
            count: 0,
            lines: 0,
            missing: 0,
            marked: 0,
        }
    }

    /// Gives the rows and the bytes that they cover: all, unless the block ends inside quotes.
    pub fn parse(block: &[u8], layout: &Layout) -> Result<(Self, usize), Fault> {
        let mut rows = Self::new(layout);
        let mut records = Records::new(block, layout.separator);
        while records.advance() {
            if records.commented {
                if !layout.is_data_despite_mark(&records) {
                    continue;
                } else if !records.read_as_data() {
                    break;
                }
                rows.marked += usize::from(!records.starts_with_error_cell());
            }
            rows.push(&records, layout)
                .map_err(|(column, why)| Fault::at(count_lines(&block[..records.start]) + 1, column + 1, why))?;
        }
        rows.lines = count_lines(&block[..records.start]);
        Ok((rows, records.start))
    }

    fn push(&mut self, records: &Records, layout: &Layout) -> Result<(), (usize, String)> {
        let (found, width) = (records.cells().len(), layout.destinations.len());
        // Alone on its line, `""` is a value; a row of bare separators is how a spreadsheet saves a blank line.
        if (found, width) != (1, 1) && records.cells().all(<[u8]>::is_empty) {
            return Ok(());
        }
        if !records.has_width(width) {
            let (values, first) = (counted(found, "value"), layout.first_line);
            return Err((
                found.min(width),
                format!("ragged rows: this one has {values}, but line {first} has {width}"),
            ));
        }
        for (position, (text, destination)) in records.cells().zip(&layout.destinations).enumerate() {
            let Some(column) = destination.map(|index| &mut self.columns[index]) else { continue };
            let scalar = match column.element() {
                ScalarType::Str => str::from_utf8(text)
                    .map(|text| column.intern(text))
                    .map_err(|_| (position, format!("{} is not UTF-8; save the file as UTF-8", cell::quoted(text))))?,
                element => match layout.number(text, element) {
                    Some(scalar) => scalar,
                    None if element.is_float() && cell::is_missing(text) => {
                        self.missing += 1;
                        Scalar::from_float(element, f64::NAN)
                    }
                    None => return Err((position, layout.refusal(text, element))),
                },
            };
            column.push(scalar);
        }
        self.count += 1;
        Ok(())
    }

    pub fn append(&mut self, more: Self) -> Result<(), Fault> {
        self.count += more.count;
        self.lines += more.lines;
        self.missing += more.missing;
        self.marked += more.marked;
        Ok(self.columns.iter_mut().zip(more.columns).try_for_each(|(column, more)| column.append(more))?)
    }

    /// Counts the line of a fault in the block after these rows from the start of the file.
    pub fn place_after(&self, fault: Fault) -> Fault {
        Fault { place: fault.place.map(|(line, column)| (self.lines + line, column)), ..fault }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let missing = format!("{} read as NaN", counted(self.missing, "missing value"));
        let marked =
            format!("{} starting with `#` read as data; a comment starts with `# `", counted(self.marked, "row"));
        let notes =
            [(self.count == 0, "it has no rows".into()), (self.missing > 0, missing), (self.marked > 0, marked)];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
    }
}
