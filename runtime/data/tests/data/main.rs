//! Reading and writing through the crate's public interface.

mod literals;
mod numpy;
mod output;
mod text;

use raddle_data::{Error, Input, read_value};
use raddle_value::{ArrayType, ScalarType, Size, Tree, Type, print_form};

fn array(element: ScalarType, rank: usize) -> Type {
    Tree::Leaf(ArrayType { element, sizes: vec![Size::Any; rank] })
}

fn table(columns: &[(&str, ScalarType)]) -> Type {
    let fields = columns.iter().map(|&(name, element)| (name.into(), array(element, 1))).collect();
    Tree::Table { rank: 1, row: Box::new(Tree::Record(fields)) }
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
