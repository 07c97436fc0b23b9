//! Literals, files and Arrow data to values of a declared type, and values to files.

mod arff;
mod arrow;
mod cell;
mod column;
mod date;
mod dictionary;
mod file;
mod format;
mod guard;
mod literal;
mod matrix_market;
mod memory;
mod npy;
mod npz;
mod number;
mod output;
mod parallel;
mod picture;
mod shared_file;
mod sizes;
mod sparse;
mod strings;
mod text;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;

use raddle_value::{ScalarType, Tree, Type, Value};
pub use {arrow_array, arrow_schema};

pub use arrow::{from_arrays, from_batches, to_batch};
pub use cell::hold;
use format::Format;
use guard::guarded;
pub use output::{Output, abandon_drafts, replace_file};
pub use sizes::Sizes;
use strings::Strings;
pub use text::Survey;

/// Gives the value that `NAME=VALUE` stands for. Its ranks are those of `ty`; [`Sizes`] checks its sizes.
pub fn read_value(name: &str, text: &str, ty: &Type, threads: usize) -> Result<Input, Error> {
    Binding::new(name, ty, threads).read(text)
}

/// A parameter to read a value for.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub name: &'a str,
    pub ty: &'a Type,
    pub threads: usize,
    pub progress: Option<&'a Progress>,
    /// Called only by a reader that can use them.
    pub hints: &'a (dyn Fn() -> Hints + Sync),
    /// Hears of a value of the same shapes, if a reader knows them long before the elements.
    pub outline: Option<&'a Sender<Value>>,
}

/// What is known of the program that a value is for.
#[derive(Default)]
pub struct Hints {
    /// For each leaf, whether its elements are never read. A reader may leave such a leaf as zeros, if it holds no fault.
    pub unread: Vec<bool>,
    /// Strings that the dictionary should have too, so that its codes need not change again.
    pub strings: Vec<String>,
}

impl<'a> Binding<'a> {
    pub fn new(name: &'a str, ty: &'a Type, threads: usize) -> Self {
        Self { name, ty, threads, progress: None, hints: &Hints::default, outline: None }
    }

    /// As [`read_value`].
    pub fn read(self, text: &str) -> Result<Input, Error> {
        if is_literal(text, self.ty) {
            let value = literal::read(text, self.ty).map_err(|why| Error::Literal { name: self.name.into(), why })?;
            return Ok(value.into());
        }
        named(if text == "-" { "standard input" } else { text }, file::read(Path::new(text), self))
    }

    fn hinted_strings(&self) -> Option<Strings> {
        let has_strings = self.ty.leaves().iter().any(|leaf| leaf.element == ScalarType::Str);
        has_strings.then(|| (self.hints)().strings.iter().map(String::as_str).collect())
    }

    /// Whether a leaf is a column whose elements the program never reads.
    fn is_unread(&self, leaf: usize) -> bool {
        self.ty.leaves()[leaf].sizes.len() == 1 && (self.hints)().unread.get(leaf) == Some(&true)
    }

    fn expect_work(&self, total: u64) {
        if let Some(progress) = self.progress {
            progress.done.store(0, Relaxed);
            progress.total.store(total, Relaxed);
        }
    }

    fn advance(&self, amount: usize) {
        if let Some(progress) = self.progress {
            progress.done.fetch_add(amount as u64, Relaxed);
        }
    }
}

/// How far the reading of one file has come, for another thread to watch.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// From 0 to 1, if the end is known.
    pub fn share(&self) -> Option<f64> {
        let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
        (total > 0).then(|| (done as f64 / total as f64).min(1.0))
    }
}

/// A value, with what its user should be told about how it was read.
#[derive(Debug)]
pub struct Input {
    pub value: Value,
    pub notes: Vec<String>,
    /// The height and width of the image that the value has a row for each pixel of.
    pub picture: Option<(usize, usize)>,
}

impl Input {
    fn with_notes(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }
}

impl From<Value> for Input {
    fn from(value: Value) -> Self {
        Self { value, notes: Vec::new(), picture: None }
    }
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

/// Puts the name of its source before each note or fault.
fn named(source: &str, outcome: Result<Input, Fault>) -> Result<Input, Error> {
    let mut input = outcome.map_err(|fault| fault.in_file(source))?;
    input.notes.iter_mut().for_each(|note| *note = format!("{source}: {note}"));
    Ok(input)
}

pub fn is_literal(text: &str, ty: &Type) -> bool {
    match ty {
        Tree::Leaf(leaf) if leaf.sizes.is_empty() => {
            leaf.element == ScalarType::Str || (text != "-" && Format::of_name(Path::new(text)).0.is_none())
        }
        _ => {
            let is_numbers = || text.split(',').all(|item| item.trim().parse::<f64>().is_ok());
            (text.is_empty() || text.trim_start().starts_with(['[', '(']) || is_numbers()) && !Path::new(text).exists()
        }
    }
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

    /// The same fault, in text that follows so many lines.
    fn after(self, lines: usize) -> Self {
        Self { place: self.place.map(|(line, column)| (lines + line, column)), ..self }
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

fn missing_note(count: usize) -> Option<String> {
    (count > 0).then(|| format!("{} read as NaN", counted(count, "missing value")))
}

/// Tuples have positions, not names.
fn has_names(ty: &Type) -> bool {
    match ty {
        Tree::Table { row, .. } => has_names(row),
        _ => matches!(ty, Tree::Record(_)),
    }
}

/// The structure of `ty` over `arrays`, one for each leaf.
fn assemble(ty: &Type, arrays: impl IntoIterator<Item = raddle_value::Array>) -> Result<Value, Fault> {
    let mut arrays = arrays.into_iter();
    Ok(ty.try_map(&mut |_| arrays.next().ok_or("internal error: a column is lost"))?)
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
pub fn find_name(names: &[String], wanted: &str) -> Result<usize, String> {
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

/// Whether this is a name that pandas gives to its index, or to an index that it has read back as a column.
fn is_index(name: &str) -> bool {
    matches!(name, "" | "Unnamed: 0") || name.starts_with("Unnamed: 0.") || name.starts_with("__index_level_")
}

/// For each leaf of the type, the named columns that it takes. A matrix takes all, unless one is a column of lists.
fn choose_columns(
    names: &[String],
    binding: Binding,
    has_lists: impl Fn(usize) -> bool,
) -> Result<Vec<Vec<usize>>, String> {
    let data: Vec<_> = (0..names.len()).filter(|&at| names.len() == 1 || !is_index(&names[at])).collect();
    let Tree::Leaf(leaf) = binding.ty else {
        let mut columns = Vec::new();
        for (position, (name, _)) in binding.ty.named_leaves().into_iter().enumerate() {
            let none_left =
                || format!("no column is left for `{name}`: there are only {}", counted(data.len(), "column"));
            let column = if has_names(binding.ty) {
                find_name(names, &name)?
            } else {
                *data.get(position).ok_or_else(none_left)?
            };
            if columns.contains(&vec![column]) {
                return Err(format!("the column `{}` would bind to two fields", names[column]));
            }
            columns.push(vec![column]);
        }
        return Ok(columns);
    };
    if data.len() == 1 || (leaf.sizes.len() == 2 && !data.iter().any(|&at| has_lists(at))) {
        return Ok(vec![data]);
    }
    let several = |why| {
        format!("it has {}, so this type takes the one named as its parameter; {why}", counted(data.len(), "column"))
    };
    Ok(vec![vec![find_name(names, binding.name).map_err(several)?]])
}
