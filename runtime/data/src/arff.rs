//! Weka's ARFF: a header that names the columns, then dense or sparse rows.

use std::io::Write;

use raddle_value::{ScalarType, Tree, Value};

use crate::file::Stream;
use crate::number::Misfit;
use crate::output::Sheet;
use crate::text::{self, Blocks, Dialect, Layout, Table};
use crate::{Binding, Fault, Input, cell, choose_columns};

pub fn read(source: Stream, binding: Binding) -> Result<Input, Fault> {
    text::require_flat(binding.ty)?;
    let mut blocks = Blocks::new(source)?;
    let (mut names, mut defaults) = (Vec::new(), Vec::new());
    loop {
        let line = blocks.next_line()?.ok_or("it ends before its @data line")?;
        let keyword_len = line.trim_ascii().iter().take_while(|byte| !byte.is_ascii_whitespace()).count();
        let (keyword, rest) = line.trim_ascii().split_at(keyword_len);
        match &*keyword.to_ascii_lowercase() {
            b"@data" => break,
            b"@attribute" => {
                let (name, default) = attribute(rest).map_err(|why| Fault::at(blocks.lines, 1, why))?;
                names.push(name);
                defaults.push(default);
            }
            b"@relation" | [] | [b'%', ..] => {}
            _ => {
                let why = format!("expected @relation, @attribute or @data, not {}", cell::quoted(keyword));
                return Err(Fault::at(blocks.lines, 1, why));
            }
        }
    }
    let mut destinations = vec![None; names.len()];
    for (leaf, columns) in choose_columns(&names, binding, |_| false)?.into_iter().enumerate() {
        columns.into_iter().for_each(|column| destinations[column] = Some(leaf));
    }
    let elements = binding.ty.leaves().iter().map(|leaf| leaf.element).collect();
    let layout = Layout::declared(Dialect::Arff(defaults), b',', blocks.lines, destinations, elements);
    Table::read(blocks, &layout, binding)?.bind(binding.ty)
}

/// The name in a declaration, and the value that sparse rows leave out.
fn attribute(mut rest: &[u8]) -> Result<(String, Vec<u8>), String> {
    let (mut name, mut default) = (Vec::new(), Vec::new());
    take_value(&mut rest, b" \t{", &mut name)?;
    let starts_with = |word: &str| rest.to_ascii_lowercase().starts_with(word.as_bytes());
    if let [b'{', labels @ ..] = rest {
        take_value(&mut &*labels, b",}", &mut default)?;
    } else if ["numeric", "real", "integer", "date"].into_iter().any(starts_with) {
        default.push(b'0');
    } else if !starts_with("string") {
        return Err(format!("the type {} is not numeric, string, date or a set of labels", cell::quoted(rest)));
    }
    Ok((String::from_utf8_lossy(&name).into(), default))
}

/// Replaces `text` by the values of a row, and `cells` by where each lies in it.
pub fn split_row(
    line: &[u8],
    defaults: &[Vec<u8>],
    text: &mut Vec<u8>,
    cells: &mut Vec<(usize, usize)>,
) -> Result<(), Misfit> {
    text.clear();
    cells.clear();
    let sparse = line.trim_ascii().strip_prefix(b"{").map(<[u8]>::trim_ascii);
    let mut rest = sparse.unwrap_or(line);
    let pad = |width: usize, text: &mut Vec<u8>, cells: &mut Vec<_>| {
        for default in &defaults[cells.len()..width] {
            cells.push((text.len(), text.len() + default.len()));
            text.extend_from_slice(default);
        }
    };
    while sparse.is_none() || !rest.starts_with(b"}") {
        if sparse.is_some() {
            let mut index = Vec::new();
            take_value(&mut rest, b" \t,}", &mut index).map_err(|why| (cells.len(), why))?;
            let column = cell::parse(&index, ScalarType::U32).map(|column| column.word() as usize);
            let Some(column) = column.filter(|column| (cells.len()..defaults.len()).contains(column)) else {
                let (index, width) = (cell::quoted(&index), defaults.len());
                return Err((cells.len(), format!("{index} is no index here: they ascend, and stay below {width}")));
            };
            pad(column, text, cells);
        }
        let start = text.len();
        take_value(&mut rest, if sparse.is_some() { b",}" } else { b",%" }, text).map_err(|why| (cells.len(), why))?;
        cells.push((start, text.len()));
        match (rest, sparse) {
            ([b',', after @ ..], _) => rest = after.trim_ascii_start(),
            ([] | [b'%', ..], None) => return Ok(()),
            ([b'}', ..], Some(_)) => {}
            ([], Some(_)) => return Err((cells.len() - 1, "the row has no closing brace".into())),
            _ => return Err((cells.len() - 1, format!("expected a comma at {}", cell::quoted(rest)))),
        }
    }
    if !matches!(rest[1..].trim_ascii(), [] | [b'%', ..]) {
        return Err((cells.len(), format!("expected the end of the row at {}", cell::quoted(&rest[1..]))));
    }
    pad(defaults.len(), text, cells);
    Ok(())
}

/// Adds to `out` the quoted value that `rest` starts with, or else all before one of `stops`. Skips blanks around it.
fn take_value(rest: &mut &[u8], stops: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let after = match rest.trim_ascii_start() {
        [quote @ (b'\'' | b'"'), inside @ ..] => {
            let mut bytes = inside.iter();
            loop {
                match bytes.next().ok_or("a quote is never closed")? {
                    byte if byte == quote => break bytes.as_slice(),
                    b'\\' => out.extend(bytes.next().map(|escaped| match escaped {
                        b'n' => b'\n',
                        b'r' => b'\r',
                        b't' => b'\t',
                        other => *other,
                    })),
                    byte => out.push(*byte),
                }
            }
        }
        bare => {
            let (value, after) = bare.split_at(bare.iter().take_while(|byte| !stops.contains(byte)).count());
            out.extend_from_slice(value.trim_ascii());
            after
        }
    };
    *rest = after.trim_ascii_start();
    Ok(())
}

pub fn write(mut out: impl Write, value: &Value) -> Result<(), Fault> {
    let quoted = |text: &str| {
        let escapes = [("\\", "\\\\"), ("'", "\\'"), ("\n", "\\n"), ("\r", "\\r")];
        format!("'{}'", escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to)))
    };
    let sheet = Sheet::new(value)?;
    writeln!(out, "@relation {}", if let Tree::Leaf(_) = value { "array" } else { "table" })?;
    for (name, element) in sheet.columns() {
        let ty = match element {
            ScalarType::Str => "string",
            ScalarType::Bool => "{false,true}",
            _ => "numeric",
        };
        writeln!(out, "@attribute {} {ty}", quoted(&name))?;
    }
    writeln!(out, "@data")?;
    for row in 0..sheet.height {
        let cells = sheet.row(row).map(|(array, position)| match array.get(position) {
            _ if array.element() == ScalarType::Str => quoted(array.text(position)),
            number if number.float().is_nan() => "?".into(),
            number => number.to_string().replace("inf", "Infinity"),
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join(","))?;
    }
    Ok(())
}
