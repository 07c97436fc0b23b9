//! The five layouts that `scipy.sparse.save_npz` writes.

use bytemuck::cast_slice;
use raddle_value::{Array, ScalarType, Tree, Type};

use super::{Entries, Mirror, Walk, value_element, widest};
use crate::npz::Archive;
use crate::{Fault, has_names};

/// Gives nothing unless the archive is a sparse matrix whose entries must be rearranged for the type.
pub fn entries(archive: &Archive, ty: &Type) -> Result<Option<Entries<'static>>, Fault> {
    if !["format", "shape", "data"].iter().all(|name| archive.has(name)) {
        return Ok(None);
    }
    let layout = archive.entry("format", ScalarType::Str, 0)?.text(0).to_owned();
    let is_stored = !matches!(ty, Tree::Table { .. })
        && has_names(ty)
        && ty.named_leaves().iter().all(|(name, _)| archive.has(name));
    // The other compressed layouts use the same names for other things.
    if is_stored && layout == "csr" {
        return Ok(None);
    }
    let shape = match *cast_slice::<_, i64>(archive.entry("shape", ScalarType::I64, 1)?.bytes()) {
        [height, width] if height.min(width) >= 0 => [height as usize, width as usize],
        ref other => return Err(format!("its shape {other:?} is not that of a matrix").into()),
    };
    let wide = widest(value_element(ty)?.unwrap_or(ScalarType::F64));
    let rank = [("dia", 2), ("bsr", 3)].iter().find(|(name, _)| *name == layout).map_or(1, |pair| pair.1);
    let data = archive.entry("data", wide, rank)?;
    let walk = match &*layout {
        "csr" | "bsr" => compressed(archive, data, shape, false),
        "csc" => compressed(archive, data, [shape[1], shape[0]], true),
        "coo" => listed(archive, data, shape),
        "dia" => diagonals(archive, data, shape),
        other => Err(format!("the sparse layout {other:?} is none of csr, csc, bsr, coo and dia").into()),
    }?;
    Ok(Some(Entries { shape, wide, mirror: Mirror::None, walk }))
}

fn words(array: &Array) -> &[u64] {
    cast_slice(array.bytes())
}

fn require(holds: bool, entries: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(format!("it is damaged: {entries} and the matrix's shape do not agree").into()) }
}

fn all_below(indices: &[u64], limit: usize) -> bool {
    indices.iter().all(|&index| index < limit as u64)
}

/// Compressed rows of single values, or of the blocks that `data` has as its inner axes.
fn compressed(
    archive: &Archive,
    data: Array,
    [height, width]: [usize; 2],
    is_turned: bool,
) -> Result<Walk<'static>, Fault> {
    let (starts, indices) =
        (archive.entry("indptr", ScalarType::I64, 1)?, archive.entry("indices", ScalarType::I64, 1)?);
    let [tall, wide] = [1, 2].map(|axis| data.shape().get(axis).copied().unwrap_or(1));
    require(tall * wide > 0 && indices.len() == data.shape()[0], "`data`")?;
    let covers_all = words(&starts).first() == Some(&0) && words(&starts).last() == Some(&(indices.len() as u64));
    require(starts.len() == height / tall + 1 && covers_all && words(&starts).is_sorted(), "`indptr`")?;
    require(all_below(words(&indices), width / wide), "`indices`")?;
    Ok(Box::new(move |visit| {
        let (indices, data) = (words(&indices), words(&data));
        for (line, ends) in words(&starts).windows(2).enumerate() {
            for at in ends[0] as usize..ends[1] as usize {
                for (down, values) in data[at * tall * wide..][..tall * wide].chunks(wide).enumerate() {
                    for (across, &value) in values.iter().enumerate() {
                        let (row, column) = (line * tall + down, indices[at] as usize * wide + across);
                        visit(if is_turned { (column, row, value) } else { (row, column, value) });
                    }
                }
            }
        }
    }))
}

fn listed(archive: &Archive, data: Array, [height, width]: [usize; 2]) -> Result<Walk<'static>, Fault> {
    let (rows, columns) = (archive.entry("row", ScalarType::I64, 1)?, archive.entry("col", ScalarType::I64, 1)?);
    require(rows.len() == data.len() && all_below(words(&rows), height), "`row`")?;
    require(columns.len() == data.len() && all_below(words(&columns), width), "`col`")?;
    Ok(Box::new(move |visit| {
        let entries = words(&rows).iter().zip(words(&columns)).zip(words(&data));
        entries.for_each(|((&row, &column), &value)| visit((row as usize, column as usize, value)));
    }))
}

/// The zeros on a diagonal are padding, not entries.
fn diagonals(archive: &Archive, data: Array, [height, width]: [usize; 2]) -> Result<Walk<'static>, Fault> {
    let offsets = archive.entry("offsets", ScalarType::I64, 1)?;
    require(offsets.len() == data.shape()[0], "`offsets`")?;
    Ok(Box::new(move |visit| {
        for (&offset, diagonal) in words(&offsets).iter().zip(words(&data).chunks(data.shape()[1].max(1))) {
            for (column, &value) in diagonal.iter().enumerate().take(width) {
                let row = column.wrapping_sub(offset as usize);
                if row < height && value != 0 {
                    visit((row, column, value));
                }
            }
        }
    }))
}
