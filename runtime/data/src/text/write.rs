//! Values as delimited text.

use std::fmt::Write as _;
use std::io::Write;

use raddle_value::{ScalarType, Tree, Value};

use crate::output::Sheet;
use crate::{Fault, cell};

/// Writes the leaves, of at most two axes, side by side. All but a lone array have a header.
pub fn write(out: impl Write, value: &Value, separator: u8) -> Result<(), Fault> {
    let sheet = Sheet::new(value)?;
    let mut csv = csv::WriterBuilder::new().delimiter(separator).comment(Some(b'#')).from_writer(out);
    if !matches!(value, Tree::Leaf(_)) && !sheet.leaves.is_empty() {
        csv.write_record(sheet.columns().map(|(name, _)| name))?;
    }
    let mut text = String::new();
    for row in 0..sheet.height {
        for (array, position) in sheet.row(row) {
            text.clear();
            match array.element() {
                ScalarType::Str if is_formula(array.text(position)) => write!(text, "'{}", array.text(position)),
                ScalarType::Str => text.write_str(array.text(position)),
                _ => write!(text, "{}", array.get(position)),
            }?;
            csv.write_field(&text)?;
        }
        csv.write_record(None::<&[u8]>)?;
    }
    Ok(csv.flush()?)
}

/// Whether a spreadsheet would evaluate the text. An apostrophe before it keeps it text.
fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@']) && !cell::is_number(text.as_bytes())
}
