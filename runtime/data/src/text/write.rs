//! Values as CSV.

use std::fmt::Write as _;
use std::io::Write;

use raddle_value::{Array, ScalarType, Tree, Value};

use crate::{Fault, cell, counted};

/// Writes the leaves, of at most two axes, side by side. All but a lone array have a header.
pub fn write(out: impl Write, value: &Value) -> Result<(), Fault> {
    let leaves = value.named_leaves();
    let extent = |array: &Array, axis: usize| array.shape().get(axis).copied().unwrap_or(1);
    let Some((first_name, height)) = leaves.first().map(|(name, array)| (name, extent(array, 0))) else {
        return Ok(());
    };
    if let Some((name, array)) = leaves.iter().find(|(_, array)| extent(array, 0) != height) {
        let (rows, other) = (counted(height, "row"), extent(array, 0));
        let why =
            format!("CSV holds one table, but `{first_name}` has {rows} and `{name}` {other}; write .npz or .json");
        return Err(why.into());
    }
    let mut csv = csv::WriterBuilder::new().comment(Some(b'#')).from_writer(out);
    if !matches!(value, Tree::Leaf(_)) {
        // Bare positions would read back as a row of numbers.
        let prefix = |name: &str| if name.starts_with(|first: char| first.is_ascii_digit()) { "result." } else { "" };
        csv.write_record(leaves.iter().flat_map(|(name, array)| match array.shape() {
            [_, width] => (0..*width).map(|column| format!("{}{name}.{column}", prefix(name))).collect(),
            _ => vec![format!("{}{name}", prefix(name))],
        }))?;
    }
    let mut text = String::new();
    for row in 0..height {
        for (_, array) in &leaves {
            for position in row * extent(array, 1)..(row + 1) * extent(array, 1) {
                text.clear();
                match array.element() {
                    ScalarType::Str if is_formula(array.text(position)) => write!(text, "'{}", array.text(position)),
                    ScalarType::Str => text.write_str(array.text(position)),
                    _ => write!(text, "{}", array.get(position)),
                }?;
                csv.write_field(&text)?;
            }
        }
        csv.write_record(None::<&[u8]>)?;
    }
    Ok(csv.flush()?)
}

/// Whether a spreadsheet would evaluate the text. An apostrophe before it keeps it text.
fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@']) && !cell::is_number(text.as_bytes())
}
