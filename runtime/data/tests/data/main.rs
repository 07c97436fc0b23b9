//! Reading and writing through the crate's public interface.

mod columns;
mod damage;
mod habits;
mod literals;
mod numpy;
mod output;
mod pictures;
mod sparse;
mod text;

use raddle_data::{Error, Input, Output, read_value};
use raddle_value::{ArrayType, ScalarType, Size, Tree, Type, Value, print_form};

fn array(element: ScalarType, rank: usize) -> Type {
    Tree::Leaf(ArrayType { element, sizes: vec![Size::Any; rank] })
}

fn table(columns: &[(&str, ScalarType)]) -> Type {
    Tree::Table { rank: 1, row: Box::new(record(columns)) }
}

fn record(vectors: &[(&str, ScalarType)]) -> Type {
    Tree::Record(vectors.iter().map(|&(name, element)| (name.into(), array(element, 1))).collect())
}

fn value(literal: &str, ty: &Type) -> Value {
    read_value("x", literal, ty, 1).expect("a good literal").value
}

/// The contents of the file that `--out` makes.
fn written(name: &str, value: &Value) -> Result<Vec<u8>, Error> {
    let folder = tempfile::tempdir().expect("a scratch folder");
    Output::new(&folder.path().join(name))?.write(value)?;
    Ok(std::fs::read(folder.path().join(name)).expect("the file just written"))
}

fn read_file(name: &str, contents: impl AsRef<[u8]>, ty: &Type) -> Result<Input, Error> {
    let folder = tempfile::tempdir().expect("a scratch folder");
    let path = folder.path().join(name);
    std::fs::write(&path, contents).expect("a scratch file");
    read_value("x", &path.to_string_lossy(), ty, 3)
}

/// The value as `print` shows it, or the error.
fn outcome(read: Result<Input, Error>) -> String {
    read.map_or_else(|error| error.to_string(), |input| print_form(&input.value))
}

#[track_caller]
fn assert_refused(read: Result<Input, Error>, cause: &str) {
    let message = read.expect_err("the input is wrong").to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
