//! Literals and files to values of a declared type, and values to files.

mod cell;
mod column;
mod literal;
mod npy;
mod npz;
mod output;
mod sizes;
mod text;

use std::fs::File;
use std::io;
use std::path::Path;

use raddle_value::{ScalarType, Tree, Type, Value};

pub use output::Output;
pub use sizes::Sizes;

/// Gives the value that `NAME=VALUE` stands for. Its ranks are those of `ty`; [`Sizes`] checks its sizes.
pub fn read_value(name: &str, text: &str, ty: &Type, threads: usize) -> Result<Input, Error> {
    if is_literal(text, ty) {
        let value = literal::read(text, ty).map_err(|why| Error::Literal { name: name.into(), why })?;
        return Ok(Input { value, notes: Vec::new() });
    }
    let file = if text == "-" { "standard input" } else { text };
    let mut input = read_file(Path::new(text), name, ty, threads).map_err(|fault| fault.in_file(file))?;
    input.notes.iter_mut().for_each(|note| *note = format!("{file}: {note}"));
    Ok(input)
}

/// A value, with what its user should be told about how it was read.
#[derive(Debug)]
pub struct Input {
    pub value: Value,
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the value given for `{name}` is wrong: {why}")]
    Literal { name: String, why: String },
    #[error("{file}{}: {why}", place.map_or(String::new(), |(line, column)| format!(", line {line}, column {column}")))]
    File { file: String, place: Option<(usize, usize)>, why: String },
    #[error("{0}")]
    Size(String),
}

const TEXT_EXTENSIONS: [&str; 5] = ["csv", "tsv", "txt", "dat", "tbl"];

fn is_literal(text: &str, ty: &Type) -> bool {
    match ty {
        Tree::Leaf(leaf) if leaf.sizes.is_empty() => {
            let extension = extension(Path::new(text));
            let is_file = text == "-" || ["npy", "npz"].iter().chain(&TEXT_EXTENSIONS).any(|known| *known == extension);
            leaf.element == ScalarType::Str || !is_file
        }
        _ => {
            let is_numbers = || text.split(',').all(|item| item.trim().parse::<f64>().is_ok());
            (text.is_empty() || text.trim_start().starts_with(['[', '(']) || is_numbers()) && !Path::new(text).exists()
        }
    }
}

fn read_file(path: &Path, name: &str, ty: &Type, threads: usize) -> Result<Input, Fault> {
    if path == Path::new("-") {
        return text::read(io::stdin().lock(), name, ty, threads);
    }
    let file = File::open(path)?;
    let value = match &*extension(path) {
        "npy" => npy::read_file(&file, ty)?,
        "npz" => npz::read(&file, name, ty)?,
        // Pipes have no extension.
        other if other.is_empty() || TEXT_EXTENSIONS.contains(&other) => return text::read(file, name, ty, threads),
        other => {
            let text = TEXT_EXTENSIONS.join(", .");
            return Err(format!("reading .{other} files is not supported; Raddle reads .npy, .npz, .{text}").into());
        }
    };
    Ok(Input { value, notes: Vec::new() })
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What is wrong with a file, before its name is known.
#[derive(Debug)]
struct Fault {
    /// A line and a column of values, counted from 1.
    place: Option<(usize, usize)>,
    why: String,
}

impl Fault {
    fn at(line: usize, column: usize, why: String) -> Self {
        Self { place: Some((line, column)), why }
    }

    fn in_file(self, file: impl ToString) -> Error {
        Error::File { file: file.to_string(), place: self.place, why: self.why }
    }
}

impl<T: std::fmt::Display> From<T> for Fault {
    fn from(why: T) -> Self {
        Self { place: None, why: why.to_string() }
    }
}

/// `count` and `noun`, in the plural where it needs one.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The same structure as `ty`, with what `read` gives for each leaf and its dotted name.
fn read_leaves<E>(
    ty: &Type,
    mut read: impl FnMut(&str, &raddle_value::ArrayType) -> Result<raddle_value::Array, E>,
) -> Result<Value, E> {
    let mut names = ty.named_leaves().into_iter().map(|(name, _)| name);
    ty.try_map(&mut |leaf| read(&names.next().unwrap_or_default(), leaf))
}

/// Which of a file's `names` is the field `wanted`. If none is spelled the same, letter case is ignored, and a space
/// or hyphen stands for an underscore.
fn find_name(names: &[String], wanted: &str) -> Result<usize, String> {
    let plain = |name: &str| name.to_lowercase().replace([' ', '-'], "_");
    let matches = |same: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| same(&names[at])).collect::<Vec<_>>();
    let exact = matches(&|name| name == wanted);
    match *if exact.is_empty() { matches(&|name| plain(name) == plain(wanted)) } else { exact } {
        [position] => Ok(position),
        [] => {
            let shown: Vec<_> = names.iter().take(30).map(|name| cell::quoted(name.as_bytes())).collect();
            let more = if names.len() > shown.len() { ", ..." } else { "" };
            Err(format!("nothing is named `{wanted}`; the names are [{}{more}]", shown.join(", ")))
        }
        _ => Err(format!("the name `{wanted}` occurs more than once")),
    }
}
