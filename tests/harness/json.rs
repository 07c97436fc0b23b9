//! Comparing JSON results.

use serde_json::Value;

const RELATIVE_TOLERANCE: f64 = 1e-5;

/// Reads JSON as Python writes it. `NaN` and the infinities become objects, which agree only with themselves.
pub fn parse(text: &str) -> Result<Value, String> {
    let escapes_hidden = text.replace(r"\\", r"\u005c").replace(r#"\""#, r"\u0022");
    let parts = escapes_hidden.split('"').enumerate().map(|(position, part)| match position % 2 {
        0 => (part.replace("NaN", r#"{"": "nan"}"#).replace("-Infinity", r#"{"": "-inf"}"#))
            .replace("Infinity", r#"{"": "inf"}"#),
        _ => part.into(),
    });
    serde_json::from_str(&parts.collect::<Vec<_>>().join("\"")).map_err(|why| format!("not JSON ({why}): {text:.600}"))
}

/// Where a float is wanted, a number close to it agrees; all else must be equal.
pub fn agrees(got: &Value, want: &Value) -> bool {
    match (got, want) {
        (Value::Object(got), Value::Object(want)) => {
            got.keys().eq(want.keys()) && got.values().zip(want.values()).all(|(got, want)| agrees(got, want))
        }
        (Value::Array(got), Value::Array(want)) => {
            got.len() == want.len() && got.iter().zip(want).all(|(got, want)| agrees(got, want))
        }
        _ => match (got.as_f64(), want.as_f64().filter(|_| want.is_f64())) {
            (Some(got), Some(want)) => (got - want).abs() <= RELATIVE_TOLERANCE * got.abs().max(want.abs()),
            _ => got == want,
        },
    }
}

/// Whether `whole` has at least the fields, items and text of `part`.
pub fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part.iter().all(|(key, part)| includes(&whole[key], part)),
        (Value::Array(whole), Value::Array(part)) => {
            part.iter().all(|part| whole.iter().any(|item| includes(item, part)))
        }
        (Value::String(whole), Value::String(part)) => whole.contains(part),
        _ => whole == part,
    }
}
