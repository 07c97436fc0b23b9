//! Writes out what a JVM needs to word a program's faults and printed lines by itself. `Report.scala` reads it.

use std::fmt::Write;

use itertools::Itertools;
use raddle_value::{ScalarType, Tree};

use crate::ir::Interface;
use crate::{Sources, Span};

/// Scala text for one method, which then stays far below 64 KB of code.
const RUN_BYTES: usize = 20_000;

/// A constant holds 64 KB, and a character takes up to six.
const LITERAL_CHARACTERS: usize = 10_000;

/// An expression that makes a `raddle.Sites`. Files are named without their folders, which are the builder's own.
pub fn sites(interface: &Interface, sources: &Sources) -> String {
    let place = |span: Span| {
        let location = sources.location(span);
        (location.file.rsplit('/').next().unwrap_or_default().to_owned(), location.line)
    };
    let checks = interface.faults.iter().map(|site| {
        let places = site.chain.iter().filter(|span| !span.in_prelude()).map(|&span| place(span)).dedup();
        let places: String = places.map(|(file, line)| format!(", ({}, {line})", literal(&file))).collect();
        format!("new Check({}, \"{}\"{places})", literal(&site.message), site.types.iter().join(" "))
    });
    let prints = interface.prints.iter().map(|site| {
        let warns_at = site.warns_at.map(place).map(|(file, line)| format!("{file}:{line}")).unwrap_or_default();
        let forms: String = site.arguments.iter().map(|argument| format!(", {}", form(argument, 0))).collect();
        format!("new Print({}{forms})", literal(&warns_at))
    });
    format!("new Sites({}, {})", runs(checks), runs(prints))
}

fn runs(items: impl Iterator<Item = String>) -> String {
    let mut bytes = 0;
    let runs = items.chunk_by(|item| {
        bytes += item.len();
        bytes / RUN_BYTES
    });
    let runs = runs.into_iter().map(|(_, mut run)| format!("() => Seq(\n    {}\n  )", run.join(",\n    ")));
    format!("Seq({})", runs.format(", "))
}

fn form(tree: &Tree<(ScalarType, usize)>, rank: usize) -> String {
    match tree {
        Tree::Leaf((element, rank)) => format!("Form.leaf(\"{element}\", {rank})"),
        Tree::Table { rank: own, row } => form(row, rank + own),
        Tree::Tuple(_) | Tree::Record(_) => {
            let field = |(name, part): (String, _)| {
                let name = if matches!(tree, Tree::Record(_)) { name } else { String::new() };
                format!(", ({}, {})", literal(&name), form(part, rank))
            };
            format!("Form.group({rank}{})", tree.fields().into_iter().map(field).join(""))
        }
    }
}

/// Scala for a string, in ASCII.
pub fn literal(text: &str) -> String {
    let mut code = String::from('"');
    for (position, character) in text.chars().enumerate() {
        if position > 0 && position % LITERAL_CHARACTERS == 0 {
            code += if position == LITERAL_CHARACTERS { "\".concat(\"" } else { "\").concat(\"" };
        }
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => code.extend(character.escape_default()),
            ' '..='~' => code.push(character),
            _ => character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(code, "\\u{unit:04x}")),
        }
    }
    code + if text.chars().count() > LITERAL_CHARACTERS { "\")" } else { "\"" }
}
