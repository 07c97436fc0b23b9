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
            _ if self.float().is_infinite() => write!(f, "{}", self.float()),
            // Unlike Rust's own formatting, Ryu settles a tie between two shortest forms as Python does: to even.
            (ScalarType::F32, _) => respell(f, ryu::Buffer::new().format_finite(self.float() as f32)),
            _ => respell(f, ryu::Buffer::new().format_finite(self.float())),
        }
    }
}

/// Writes a finite float with an exponent only below 1e-4 and from 1e16.
fn respell(f: &mut fmt::Formatter, float: &str) -> fmt::Result {
    let (sign, size) = float.split_at(float.starts_with('-').into());
    let (mantissa, exponent) = size.split_once('e').unwrap_or((size, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = [whole, fraction].concat();
    let digits = all_digits.trim_matches('0');
    let Some(first) = all_digits.find(|digit| digit != '0') else { return write!(f, "{sign}0.0") };
    let exponent = exponent.parse().unwrap_or(0) + whole.len() as i32 - first as i32 - 1;
    let places = exponent.unsigned_abs() as usize + 1;
    match exponent {
        -4..0 => write!(f, "{sign}0.{}{digits}", &"000"[..places - 2]),
        0..16 if digits.len() <= places => write!(f, "{sign}{digits:0<places$}.0"),
        0..16 => write!(f, "{sign}{}.{}", &digits[..places], &digits[places..]),
        _ if digits.len() == 1 => write!(f, "{sign}{digits}e{exponent:+03}"),
        _ => write!(f, "{sign}{}.{}e{exponent:+03}", &digits[..1], &digits[1..]),
    }
}
