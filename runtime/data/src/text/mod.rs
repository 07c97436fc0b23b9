//! Delimited text. The start of a file decides its [`Layout`]; blocks of lines are then parsed side by side, so only
//! the finished columns grow with the file.

mod blocks;
mod digits;
mod head;
mod layout;
mod notation;
mod plain;
mod records;
mod rows;
mod sample;
mod survey;
mod table;
mod write;

use raddle_value::{Tree, Type};

use crate::file::Stream;
use crate::{Binding, Fault, Input};
pub use blocks::Blocks;
pub use layout::Layout;
pub use records::{BLANKS, Dialect};
pub use survey::Survey;
pub use table::Table;
pub use write::write;

pub fn read(source: Stream, binding: Binding) -> Result<Input, Fault> {
    require_flat(binding.ty)?;
    let mut blocks = Blocks::new(source)?;
    let layout = Layout::detect(blocks.peek()?, binding.name, binding.ty)?;
    blocks.skip(layout.start);
    Table::read(blocks, &layout, binding)?.bind(binding.ty)
}

pub fn require_flat(ty: &Type) -> Result<(), Fault> {
    match ty {
        Tree::Leaf(leaf) if leaf.sizes.len() <= 2 => Ok(()),
        Tree::Table { .. } | Tree::Record(_) | Tree::Tuple(_)
            if ty.leaves().iter().all(|leaf| leaf.sizes.len() == 1) =>
        {
            Ok(())
        }
        _ => Err("text holds a vector, a matrix or a table of scalars; this type needs .npy, .npz or .parquet".into()),
    }
}
