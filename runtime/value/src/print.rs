//! The text that the language's `print` gives a value.

use std::fmt;

use crate::view::{Level, View};
use crate::{Scalar, ScalarType, Value};

/// One argument of `print`: `true`, `2.0`, `[1, 2]`, `(a = 1)`, a bare string.
pub fn print_form(value: &Value) -> String {
    View::new(value).to_string()
}

impl fmt::Display for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.level() {
            Level::Scalar(scalar) => scalar.fmt(f),
            Level::Text(text) => f.write_str(text),
            Level::List(rows) => write_items(f, "[", rows.iter(), "]", |f, row| row.fmt(f)),
            Level::Tuple(items) => {
                let close = if items.len() == 1 { ",)" } else { ")" };
                write_items(f, "(", items, close, |f, item| item.fmt(f))
            }
            Level::Record(fields) => write_items(f, "(", fields, ")", |f, (name, field)| write!(f, "{name} = {field}")),
        }
    }
}

/// Writes `items` apart by commas, between `open` and `close`.
pub(crate) fn write_items<T>(
    f: &mut fmt::Formatter,
    open: &str,
    items: impl IntoIterator<Item = T>,
    close: &str,
    mut write: impl FnMut(&mut fmt::Formatter, T) -> fmt::Result,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.into_iter().enumerate() {
        f.write_str(if index == 0 { "" } else { ", " })?;
        write(f, item)?;
    }
    f.write_str(close)
}

/// A float has the fewest digits that read back exactly in its own type, spelled as Python's `repr` spells them.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.ty(), self.integer()) {
            (ScalarType::Bool, _) => write!(f, "{}", self.word() != 0),
            (_, Some(integer)) => write!(f, "{integer}"),
            _ if self.float().is_nan() => f.write_str("nan"),
            // Rust's debug form changes to an exponent at the same sizes as Python does.
            (ScalarType::F32, _) => f.write_str(&pad_exponent(format!("{:?}", self.float() as f32))),
            _ => f.write_str(&pad_exponent(format!("{:?}", self.float()))),
        }
    }
}

/// Gives the exponent of a float, if it has one, a sign and two digits.
pub(crate) fn pad_exponent(float: String) -> String {
    match float.split_once('e') {
        None => float,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(magnitude) => format!("{digits}e-{magnitude:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    }
}
