//! Sparse matrices, from entries in any order to the form that a type asks for.

pub mod scipy;

use raddle_value::{Array, ArrayType, ScalarType, Tree, Type};

use crate::memory::{self, Memory};
use crate::{Fault, Input, assemble, has_names, number};

/// The names that SciPy gives the parts of a matrix.
const COMPRESSED_PARTS: [(&str, Part); 4] =
    [("indptr", Part::Starts), ("indices", Part::Columns), ("data", Part::Values), ("shape", Part::Shape)];
const LISTED_PARTS: [(&str, Part); 4] =
    [("row", Part::Rows), ("col", Part::Columns), ("data", Part::Values), ("shape", Part::Shape)];

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Starts,
    Rows,
    Columns,
    Values,
    Shape,
}

/// The part that each leaf takes, and a note if that is a matter of position where it could have been one of names.
fn parts(ty: &Type) -> Result<(Vec<Part>, Option<String>), String> {
    let leaves = ty.named_leaves();
    let by_name = |known: [(&str, Part); 4]| -> Option<Vec<_>> {
        leaves.iter().map(|(name, _)| Some(known.iter().find(|(known, _)| known == name)?.1)).collect()
    };
    let is_table = matches!(ty, Tree::Table { .. });
    if leaves.iter().all(|(_, leaf)| leaf.sizes.len() == 1 && leaf.element != ScalarType::Str) {
        if let Some(parts) = by_name(COMPRESSED_PARTS).or_else(|| by_name(LISTED_PARTS)) {
            return Ok((parts, None));
        }
        if matches!(leaves.len(), 2 | 3) && (is_table || !has_names(ty)) {
            let first = if is_table { Part::Rows } else { Part::Starts };
            let note =
                format!("each entry binds by position: `{}` is its row, `{}` its column", leaves[0].0, leaves[1].0);
            return Ok(([first, Part::Columns, Part::Values][..leaves.len()].into(), has_names(ty).then_some(note)));
        }
    }
    Err("a sparse matrix binds to a dense one, to (indptr: i64[m], indices: i32[z], data: f64[z]), or to a table \
         of rows, columns and values"
        .into())
}

/// The element type that a type wants the values in, if it wants them.
pub fn value_element(ty: &Type) -> Result<Option<ScalarType>, String> {
    match ty {
        Tree::Leaf(leaf) if leaf.element != ScalarType::Str => Ok(Some(leaf.element)),
        _ => Ok(parts(ty)?.0.iter().position(|part| *part == Part::Values).map(|at| ty.leaves()[at].element)),
    }
}

/// `f64` or `i64`: what values of an element type are added up in.
pub fn widest(element: ScalarType) -> ScalarType {
    if element.is_float() { ScalarType::F64 } else { ScalarType::I64 }
}

/// What the entries that a file leaves out are, across the diagonal from those that it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Mirror {
    None,
    Same,
    Negated,
}

/// A row, a column and the bits of a value.
pub type Entry = (usize, usize, u64);
type Walk<'a> = Box<dyn Fn(&mut dyn FnMut(Entry)) + 'a>;

pub struct Entries<'a> {
    pub shape: [usize; 2],
    /// The type of the values: one that [`widest`] gives.
    pub wide: ScalarType,
    pub mirror: Mirror,
    /// Visits each entry. They lie within the shape.
    pub walk: Walk<'a>,
}

/// Each row's columns ascend, and none is repeated.
struct Compressed {
    starts: Memory,
    /// A column and a value for each entry.
    pairs: Memory,
}

impl Entries<'_> {
    pub fn bind(self, ty: &Type) -> Result<Input, Fault> {
        if let Tree::Leaf(leaf) = ty {
            return Ok(Tree::Leaf(self.dense(leaf)?).into());
        }
        let (parts, note) = parts(ty)?;
        let Compressed { mut starts, mut pairs } = self.compress()?;
        let starts = &*starts.cells_mut::<u64>();
        let pairs = &pairs.cells_mut::<[u64; 2]>()[..starts[self.shape[0]] as usize];
        let arrays = parts.into_iter().zip(ty.named_leaves()).map(|(part, (name, leaf))| {
            let rows = (0..).zip(starts.windows(2)).flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row));
            let index = ScalarType::I64;
            match part {
                Part::Starts => narrowed(starts.iter().copied(), index, leaf.element, starts.len()),
                Part::Rows => narrowed(rows, index, leaf.element, pairs.len()),
                Part::Columns => narrowed(pairs.iter().map(|pair| pair[0]), index, leaf.element, pairs.len()),
                Part::Values => narrowed(pairs.iter().map(|pair| pair[1]), self.wide, leaf.element, pairs.len()),
                Part::Shape => narrowed(self.shape.into_iter().map(|len| len as u64), index, leaf.element, 2),
            }
            .map_err(|why| format!("in `{name}`, {why}"))
        });
        Ok(Input::from(assemble(ty, arrays.collect::<Result<Vec<_>, _>>()?)?).with_notes(note))
    }

    fn for_each(&self, mut visit: impl FnMut(Entry)) {
        (self.walk)(&mut |(row, column, value)| {
            visit((row, column, value));
            match (self.mirror, self.wide) {
                _ if row == column => {}
                (Mirror::None, _) => {}
                (Mirror::Same, _) => visit((column, row, value)),
                (Mirror::Negated, ScalarType::F64) => visit((column, row, (0.0 - f64::from_bits(value)).to_bits())),
                (Mirror::Negated, _) => visit((column, row, value.wrapping_neg())),
            }
        });
    }

    /// Repeated entries add up, as in SciPy.
    fn add(&self, total: &mut u64, value: u64, overflows: &mut bool) {
        *total = if self.wide == ScalarType::F64 {
            (f64::from_bits(*total) + f64::from_bits(value)).to_bits()
        } else {
            let (sum, overflowed) = (*total as i64).overflowing_add(value as i64);
            *overflows |= overflowed;
            sum as u64
        };
    }

    fn dense(&self, ty: &ArrayType) -> Result<Array, Fault> {
        let [height, width] = self.shape;
        let shape = match ty.sizes.len() {
            2 => vec![height, width],
            1 if height == 1 || width == 1 => vec![height * width],
            0 if self.shape == [1, 1] => vec![],
            rank => return Err(format!("it is a matrix of {height} by {width}, but the type has rank {rank}").into()),
        };
        let too_large = |why| format!("as a dense matrix of {height} by {width}, {why}");
        let mut wide = Memory::for_cells(self.wide, &self.shape).map_err(too_large)?;
        let (cells, mut overflows) = (wide.cells_mut::<u64>(), false);
        self.for_each(|(row, column, value)| match &mut cells[row * width + column] {
            // Adding would lose the sign of a zero.
            cell @ 0 => *cell = value,
            cell => self.add(cell, value, &mut overflows),
        });
        refuse_overflow(overflows)?;
        if ty.element == self.wide {
            return Ok(Array::new(ty.element, shape, wide));
        }
        let mut memory = Memory::for_cells(ty.element, &shape).map_err(too_large)?;
        number::convert_bytes(&wide, self.wide, ty.element, &mut memory)
            .map_err(|(at, why)| format!("at index [{}, {}]: {why}", at / width, at % width))?;
        Ok(Array::new(ty.element, shape, memory))
    }

    fn compress(&self) -> Result<Compressed, Fault> {
        let height = self.shape[0];
        memory::require(height.saturating_mul(16))?;
        let mut starts = Memory::for_cells(ScalarType::I64, &[height + 1])?;
        let ends = starts.cells_mut::<u64>();
        self.for_each(|(row, ..)| ends[row] += 1);
        let count = ends.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        let mut memory = Memory::for_cells(ScalarType::I64, &[count as usize, 2])?;
        let pairs = memory.cells_mut::<[u64; 2]>();
        self.for_each(|(row, column, value)| {
            pairs[ends[row] as usize] = [column as u64, value];
            ends[row] += 1;
        });
        let (mut start, mut kept, mut overflows) = (0, 0, false);
        for end in ends {
            let (row, first) = (start..*end as usize, kept);
            (start, *end) = (row.end, kept as u64);
            pairs[row.clone()].sort_by_key(|pair| pair[0]);
            for at in row {
                let pair @ [column, value] = pairs[at];
                if kept > first && pairs[kept - 1][0] == column {
                    self.add(&mut pairs[kept - 1][1], value, &mut overflows);
                } else {
                    pairs[kept] = pair;
                    kept += 1;
                }
            }
        }
        refuse_overflow(overflows)?;
        Ok(Compressed { starts, pairs: memory })
    }
}

fn refuse_overflow(overflows: bool) -> Result<(), Fault> {
    if overflows { Err("its repeated entries add up to more than an i64 holds".into()) } else { Ok(()) }
}

/// A vector of `len` words of the type `wide`, as `element`.
fn narrowed(
    mut words: impl Iterator<Item = u64>,
    wide: ScalarType,
    element: ScalarType,
    len: usize,
) -> Result<Array, String> {
    const RUN: usize = 4096;
    let (mut memory, mut run) = (Memory::for_cells(element, &[len])?, Vec::new());
    for out in memory.chunks_mut(RUN * element.bytes()) {
        run.clear();
        run.extend(words.by_ref().take(RUN));
        number::convert_bytes(bytemuck::cast_slice(&run), wide, element, out).map_err(|(_, why)| why)?;
    }
    Ok(Array::new(element, vec![len], memory))
}
