//! The Matrix Market exchange format: a banner, a line of sizes, then entries or the values of each column.

use std::io::Write;

use bytemuck::cast_slice;
use raddle_value::{Array, ScalarType, Tree, Value};

use crate::file::Stream;
use crate::sparse::{self, Entries, Entry, Mirror};
use crate::text::{BLANKS, Blocks, Dialect, Layout, Table};
use crate::{Binding, Fault, Input, cell, counted};

struct Header {
    is_listed: bool,
    has_values: bool,
    mirror: Mirror,
    shape: [usize; 2],
    /// The lines of data that must follow.
    count: u128,
}

pub fn read(source: Stream, binding: Binding) -> Result<Input, Fault> {
    let mut blocks = Blocks::new(source)?;
    let header = Header::read(&mut blocks)?;
    let Header { is_listed, has_values, mirror, shape, count } = header;
    let element = sparse::value_element(binding.ty)?.unwrap_or(ScalarType::F64);
    let (wide, sizes_line) = (sparse::widest(element), blocks.lines);

    let mut elements = vec![ScalarType::I64; if is_listed { 2 } else { 0 }];
    elements.extend(has_values.then_some(wide));
    let destinations = (0..elements.len()).map(Some).collect();
    let mut layout = Layout::declared(Dialect::MatrixMarket, BLANKS, 1, destinations, elements);
    let (least, most) = element.range().unwrap_or_default();
    layout.bounds.fill(least as i64..=most.min(i64::MAX.into()) as i64);
    if is_listed {
        layout.bounds.splice(..2, shape.map(|len| 1..=len as i64));
    }
    let table = Table::read(blocks, &layout, binding)?;
    if table.height as u128 != count {
        let why = format!("the header promises {count} lines of data, but the file has {}", table.height);
        return Err(Fault::at(sizes_line, if is_listed { 3 } else { 1 }, why));
    }

    let column = |at: usize| table.columns.get(at).map_or(&[][..], |(_, memory)| cast_slice::<_, u64>(memory));
    let one = if wide == ScalarType::F64 { 1f64.to_bits() } else { 1 };
    let keeps_zeros = matches!(binding.ty, Tree::Leaf(_));
    let walk = Box::new(|visit: &mut dyn FnMut(Entry)| {
        if is_listed {
            let values = column(2).iter().chain(std::iter::repeat(&one));
            let entries = column(0).iter().zip(column(1)).zip(values);
            entries.for_each(|((&row, &column), &value)| visit((row as usize - 1, column as usize - 1, value)));
        } else {
            let entries = column(0).iter().zip(header.places()).filter(|(value, _)| keeps_zeros || **value != 0);
            entries.for_each(|(&value, (row, column))| visit((row, column, value)));
        }
    });
    Ok(Entries { shape, wide, mirror, walk }.bind(binding.ty)?.with_notes(table.notes.iter().cloned()))
}

impl Header {
    fn read(blocks: &mut Blocks) -> Result<Self, Fault> {
        let banner = String::from_utf8_lossy(&blocks.next_line()?.unwrap_or_default()).to_lowercase();
        let words: Vec<_> = banner.split_whitespace().collect();
        let choose = |position: usize, known: &[&str]| {
            let word = words.get(position).copied().unwrap_or_default();
            known.iter().position(|known| known.eq_ignore_ascii_case(word)).ok_or_else(|| {
                let why = format!("expected {}, not {}", known.join(" or "), cell::quoted(word.as_bytes()));
                Fault::at(1, position + 1, why)
            })
        };
        choose(0, &["%%MatrixMarket", "%MatrixMarket"])?;
        choose(1, &["matrix"])?;
        let is_listed = choose(2, &["coordinate", "array"])? == 0;
        let fields = ["real", "double", "integer", "unsigned-integer", "pattern"];
        let has_values = choose(3, &fields[..4 + usize::from(is_listed)])? < 4;
        let symmetry = choose(4, &["general", "symmetric", "hermitian", "skew-symmetric"])?;
        let mirror = [Mirror::None, Mirror::Same, Mirror::Same, Mirror::Negated][symmetry];

        let sizes = read_sizes(blocks, 2 + usize::from(is_listed))?;
        let (height, width) = (sizes[0] as u128, sizes[1] as u128);
        if mirror != Mirror::None && height != width {
            return Err(Fault::at(blocks.lines, 2, format!("a symmetric matrix cannot be {height} by {width}")));
        }
        let count = match mirror {
            _ if is_listed => sizes[2] as u128,
            Mirror::None => height * width,
            Mirror::Same => height * (height + 1) / 2,
            Mirror::Negated => height * height.saturating_sub(1) / 2,
        };
        Ok(Self { is_listed, has_values, mirror, shape: [sizes[0], sizes[1]], count })
    }

    /// The row and column of each value of an `array` file.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.shape[1]).flat_map(|column| {
            let top =
                if self.mirror == Mirror::None { 0 } else { column + usize::from(self.mirror == Mirror::Negated) };
            (top..self.shape[0]).map(move |row| (row, column))
        })
    }
}

fn read_sizes(blocks: &mut Blocks, count: usize) -> Result<Vec<usize>, Fault> {
    let line = loop {
        let line = blocks.next_line()?.ok_or("it ends before its line of sizes")?;
        if !matches!(line.trim_ascii(), [] | [b'%', ..]) {
            break line;
        }
    };
    let words: Vec<_> = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    if words.len() != count {
        let why = format!("expected {count} sizes, but the line has {}", counted(words.len(), "value"));
        return Err(Fault::at(blocks.lines, words.len().min(count) + 1, why));
    }
    let sizes = words.into_iter().enumerate().map(|(position, word)| {
        let size = cell::parse(word, ScalarType::I64).and_then(|size| usize::try_from(size.word() as i64).ok());
        size.ok_or_else(|| Fault::at(blocks.lines, position + 1, format!("{} is not a size", cell::quoted(word))))
    });
    sizes.collect()
}

/// Writes a dense matrix or vector, or compressed rows.
pub fn write(mut out: impl Write, value: &Value) -> Result<(), Fault> {
    let leaves = value.named_leaves();
    let part =
        |name: &str| leaves.iter().find(|(own, array)| own == name && array.shape().len() == 1).map(|pair| pair.1);
    let field = |array: &Array| match array.element() {
        ScalarType::Str => Err("Matrix Market holds numbers, not strings"),
        element => Ok(if element.is_float() { "real" } else { "integer" }),
    };
    let number = |array: &Array, at: usize| {
        if array.element() == ScalarType::Bool { array.get(at).cast(ScalarType::U8) } else { array.get(at) }
    };
    if let Tree::Leaf(array) = value {
        let [height, width] = [0, 1].map(|axis| array.shape().get(axis).copied().unwrap_or(1));
        writeln!(out, "%%MatrixMarket matrix array {} general\n{height} {width}", field(array)?)?;
        return (0..array.len())
            .try_for_each(|at| Ok(writeln!(out, "{}", number(array, at % height * width + at / height))?));
    }
    let not_sparse =
        "Matrix Market holds one matrix, or the `indptr`, `indices`, `data` and `shape` of compressed rows";
    let indices = |name: &str| -> Option<Vec<usize>> {
        part(name)?.scalars().map(|index| index.integer()?.try_into().ok()).collect()
    };
    let (Some(starts), Some(columns), Some(data)) = (indices("indptr"), indices("indices"), part("data")) else {
        return Err(not_sparse.into());
    };
    let used = columns.iter().max().map_or(0, |last| last + 1);
    let height = starts.len().saturating_sub(1);
    let shape = indices("shape");
    let width = shape.as_ref().and_then(|shape| shape.get(1).copied()).unwrap_or(used.max(height));
    let covers_all = starts.first() == Some(&0) && starts.last() == Some(&data.len()) && starts.is_sorted();
    if !covers_all || columns.len() != data.len() || width < used || leaves.len() != 3 + usize::from(shape.is_some()) {
        return Err(not_sparse.into());
    }
    writeln!(out, "%%MatrixMarket matrix coordinate {} general\n{height} {width} {}", field(data)?, data.len())?;
    for (row, ends) in starts.windows(2).enumerate() {
        (ends[0]..ends[1]).try_for_each(|at| writeln!(out, "{} {} {}", row + 1, columns[at] + 1, number(data, at)))?;
    }
    Ok(())
}
