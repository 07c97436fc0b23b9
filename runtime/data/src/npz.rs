//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};

use raddle_value::{Array, ArrayType, ScalarType, Size, Tree, Value};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::sparse::scipy;
use crate::{Binding, Fault, Input, find_name, npy, read_leaves};

/// Deflate cannot shrink data by more than this.
const GREATEST_EXPANSION: u64 = 1032;

/// Reads an entry for each field. A lone array is the only entry, or the one named as its parameter is.
pub fn read(file: &File, Binding { name: parameter, ty, .. }: Binding) -> Result<Input, Fault> {
    let zip = ZipArchive::new(BufReader::new(file)).map_err(|why| format!("not a whole .npz file: {why}"))?;
    let names = zip.file_names().map(|name| Ok(name?.trim_end_matches(".npy").into())).collect::<Result<_, Fault>>()?;
    let mut archive = Archive { zip, names, file_len: file.metadata()?.len() };
    if let Some(entries) = scipy::entries(&mut archive, ty)? {
        return entries.bind(ty);
    }
    let value = read_leaves(ty, |field, leaf| {
        let index = match ty {
            Tree::Leaf(_) if archive.names.len() == 1 => 0,
            Tree::Leaf(_) => find_name(&archive.names, parameter)?,
            _ => find_name(&archive.names, field)
                .or_else(|why| find_name(&archive.names, &format!("arr_{field}")).map_err(|_| why))?,
        };
        archive.read(index, leaf)
    });
    value.map(Input::from)
}

pub struct Archive<'a> {
    zip: ZipArchive<BufReader<&'a File>>,
    names: Vec<String>,
    file_len: u64,
}

impl Archive<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }

    pub fn entry(&mut self, name: &str, element: ScalarType, rank: usize) -> Result<Array, Fault> {
        self.read(find_name(&self.names, name)?, &ArrayType { element, sizes: vec![Size::Any; rank] })
    }

    fn read(&mut self, index: usize, ty: &ArrayType) -> Result<Array, Fault> {
        self.unpack(index, ty).map_err(|fault| format!("entry `{}`: {}", self.names[index], fault.why).into())
    }

    fn unpack(&mut self, index: usize, ty: &ArrayType) -> Result<Array, Fault> {
        let mut entry = self.zip.by_index(index)?;
        let expansion = if entry.compression() == CompressionMethod::Stored { 1 } else { GREATEST_EXPANSION };
        let len = entry.size().min(entry.compressed_size().min(self.file_len).saturating_mul(expansion));
        let array = npy::read_stream(&mut entry, len, ty)?;
        // The checksum is compared at the end of the entry.
        io::copy(&mut entry, &mut io::sink())?;
        Ok(array)
    }
}

pub fn write(out: impl Write + Seek, value: &Value) -> io::Result<()> {
    let mut zip = ZipWriter::new(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, array) in value.named_leaves() {
        zip.start_file(format!("{}.npy", if name.is_empty() { "result" } else { &name }), options)?;
        npy::write(&mut zip, array)?;
    }
    zip.finish()?;
    Ok(())
}
