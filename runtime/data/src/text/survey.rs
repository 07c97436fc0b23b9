//! The layout of a text for another reader, such as Spark's, to follow.

use raddle_value::{Tree, Type};

use super::blocks::{Blocks, count_lines};
use super::layout::Layout;
use super::require_flat;
use crate::{Error, Fault, counted};

#[derive(Debug, PartialEq)]
pub struct Survey {
    /// A space stands for any run of blanks.
    pub separator: char,
    /// The lines above the rows. If there is a header, it is the last.
    pub head_lines: usize,
    pub width: usize,
    /// For each leaf of the type, the positions of its cells in a row.
    pub columns: Vec<Vec<usize>>,
    pub decimal_comma: bool,
    pub is_day_first: Option<bool>,
    pub notes: Vec<String>,
}

impl Survey {
    /// From the `start` of `file`: all of it, or whole lines that fill a block.
    pub fn of(file: &str, start: &str, parameter: &str, ty: &Type) -> Result<Self, Error> {
        Self::detect(file, start, parameter, ty).map_err(|fault| fault.in_file(file))
    }

    fn detect(file: &str, start: &str, parameter: &str, ty: &Type) -> Result<Self, Fault> {
        require_flat(ty)?;
        let mut blocks = Blocks::new(Box::new(start.as_bytes()))?;
        let block = blocks.peek()?;
        let layout = Layout::detect(block, parameter, ty)?;
        let width = layout.destinations.len();
        let positions = |leaf| (0..width).filter(|&at| layout.destinations[at] == Some(leaf)).collect();
        let columns: Vec<Vec<_>> = (0..layout.elements.len()).map(positions).collect();
        if matches!(ty, Tree::Leaf(leaf) if leaf.sizes.len() == 1) && columns[0].len() > 1 {
            let found = counted(columns[0].len(), "column");
            return Err(format!("it has {found}, but the type is a vector, which executors read from one").into());
        }
        Ok(Self {
            separator: layout.separator.into(),
            head_lines: count_lines(&block[..layout.start]),
            width,
            columns,
            decimal_comma: layout.notation.decimal_comma,
            is_day_first: layout.notation.is_day_first,
            notes: layout.notes.iter().map(|note| format!("{file}: {note}")).collect(),
        })
    }
}
