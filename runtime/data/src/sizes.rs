//! The rule that sizes of one name agree, across all parameters.

use std::collections::HashMap;

use raddle_value::{Size, Tree, Type, Value};

use crate::Error;

/// The named sizes met so far, each with where it came from.
#[derive(Default)]
pub struct Sizes {
    known: HashMap<String, (usize, String)>,
}

impl Sizes {
    /// Gives a size its value before any argument does.
    pub fn fix(&mut self, size: &str, len: usize) {
        self.known.insert(size.into(), (len, format!("`{size}={len}`")));
    }

    /// Holds the argument of `parameter` against its type, and against the arguments checked before it.
    pub fn check(&mut self, parameter: &str, ty: &Type, value: &Value) -> Result<(), Error> {
        check_tables(parameter, value)?;
        for ((field, declared), array) in ty.named_leaves().into_iter().zip(value.leaves()) {
            let dot = if field.is_empty() { "" } else { "." };
            let origin = format!("`{parameter}{dot}{field}`, of shape {:?}", array.shape());
            for (axis, (size, &len)) in declared.sizes.iter().zip(array.shape()).enumerate() {
                match size {
                    Size::Fixed(fixed) if *fixed != len => {
                        let why = format!("{origin}, has size {len} on axis {axis}, where its type asks for {fixed}");
                        return Err(Error::Size(why));
                    }
                    Size::Named(name) => {
                        let (first, source) = self.known.entry(name.clone()).or_insert((len, origin.clone()));
                        if *first != len {
                            return Err(Error::Size(format!(
                                "size `{name}` is {first} in {source}, but {len} in {origin}"
                            )));
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// The columns of a table have one length, even where its type leaves that unnamed.
fn check_tables(path: &str, value: &Value) -> Result<(), Error> {
    if let Tree::Table { rank, row } = value {
        for pair in row.named_leaves().windows(2) {
            let [(left, left_rows), (right, right_rows)] = [0, 1].map(|at| (&pair[at].0, &pair[at].1.shape()[..*rank]));
            if left_rows != right_rows {
                return Err(Error::Size(format!(
                    "the columns of `{path}` differ in length: `{left}` has {left_rows:?} rows, `{right}` {right_rows:?}"
                )));
            }
        }
    }
    value.fields().into_iter().try_for_each(|(name, field)| check_tables(&format!("{path}.{name}"), field))
}
