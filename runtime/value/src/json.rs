//! Values as JSON.

use std::fmt::{self, Display, Write};

use crate::print::write_items;
use crate::view::{Level, View};
use crate::{ScalarType, Value};

/// The value as one line of JSON, as Python's `json` would write it. Nothing is buffered, so `write!` streams it.
pub fn json_form(value: &Value) -> impl Display {
    Json(View::new(value))
}

struct Json<'a>(View<'a>);

impl Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.level() {
            Level::Scalar(scalar) if !scalar.ty().is_float() => scalar.fmt(f),
            Level::Scalar(scalar) => match scalar.float() {
                f64::INFINITY => f.write_str("Infinity"),
                f64::NEG_INFINITY => f.write_str("-Infinity"),
                float if float.is_nan() => f.write_str("NaN"),
                // A JSON reader takes every float as an f64, so an f32 needs the digits of its exact value.
                _ => scalar.cast(ScalarType::F64).fmt(f),
            },
            Level::Text(text) => write_string(f, text),
            Level::List(rows) => write_items(f, "[", rows.iter(), "]", |f, row| Json(row).fmt(f)),
            Level::Tuple(items) => write_items(f, "[", items, "]", |f, item| Json(item).fmt(f)),
            Level::Record(fields) => write_items(f, "{", fields, "}", |f, (name, field)| {
                write_string(f, name)?;
                write!(f, ": {}", Json(field))
            }),
        }
    }
}

fn write_string(f: &mut fmt::Formatter, text: &str) -> fmt::Result {
    f.write_char('"')?;
    for character in text.chars() {
        match character {
            '"' | '\\' => write!(f, "\\{character}")?,
            // Some readers end a line at the last three.
            '\0'..' ' | '\u{85}' | '\u{2028}' | '\u{2029}' => write!(f, "\\u{:04x}", character as u32)?,
            _ => f.write_char(character)?,
        }
    }
    f.write_char('"')
}
