//! The values that Raddle programs take and give, and their types.

mod array;
mod assumption;
mod dictionary;
mod json;
mod print;
mod routine;
mod scalar;
mod summary;
mod texts;
mod tree;
mod view;
mod words;

pub use array::{Array, Storage};
pub use assumption::Assumption;
pub use dictionary::{Dictionary, InputSource};
pub use json::json_form;
pub use print::print_form;
pub use routine::{Operand, Routine, RoutineCall, RoutineError, Task, Workers};
pub use scalar::{Scalar, ScalarType};
pub use summary::summary_form;
pub use texts::{Ascending, Texts};
pub use tree::Tree;

/// An argument or a result. A scalar is an array of rank 0.
pub type Value = Tree<Array>;

/// The declared type of an entry point's parameter.
pub type Type = Tree<ArrayType>;

/// The type of one leaf. Inside a table, `sizes` starts with the table's own.
#[derive(Clone, Debug, PartialEq)]
pub struct ArrayType {
    pub element: ScalarType,
    pub sizes: Vec<Size>,
}

/// One axis of a declared type.
#[derive(Clone, Debug, PartialEq)]
pub enum Size {
    Fixed(usize),
    /// Sizes of one name must agree, across all parameters.
    Named(String),
    /// `_`, or an expression that the program checks for itself.
    Any,
}
