//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};

use raddle_value::{Array, ArrayType, ScalarType, Tree, Type, Value};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Fault, find_name, npy, read_leaves};

/// Deflate cannot shrink data by more than this.
const GREATEST_EXPANSION: u64 = 1032;

/// Reads an entry for each field. A lone array is the only entry, or the one named as its `parameter` is.
pub fn read(file: &File, parameter: &str, ty: &Type) -> Result<Value, Fault> {
    let zip = ZipArchive::new(BufReader::new(file)).map_err(|why| format!("not a whole .npz file: {why}"))?;
    let names = zip.file_names().map(|name| Ok(name?.trim_end_matches(".npy").into())).collect::<Result<_, Fault>>()?;
    let mut archive = Archive { zip, names, file_len: file.metadata()?.len() };
    archive.require_compressed_rows()?;
    read_leaves(ty, |field, leaf| {
        let index = match ty {
            Tree::Leaf(_) if archive.names.len() == 1 => 0,
            Tree::Leaf(_) => find_name(&archive.names, parameter)?,
            _ => find_name(&archive.names, field)
                .or_else(|why| find_name(&archive.names, &format!("arr_{field}")).map_err(|_| why))?,
        };
        archive.read(index, leaf).map_err(|fault| format!("entry `{}`: {}", archive.names[index], fault.why).into())
    })
}

struct Archive<'a> {
    zip: ZipArchive<BufReader<&'a File>>,
    names: Vec<String>,
    file_len: u64,
}

impl Archive<'_> {
    fn read(&mut self, index: usize, ty: &ArrayType) -> Result<Array, Fault> {
        let mut entry = self.zip.by_index(index)?;
        let expansion = if entry.compression() == CompressionMethod::Stored { 1 } else { GREATEST_EXPANSION };
        let len = entry.size().min(entry.compressed_size().min(self.file_len).saturating_mul(expansion));
        let array = npy::read_stream(&mut entry, len, ty)?;
        // The checksum is compared at the end of the entry.
        io::copy(&mut entry, &mut io::sink())?;
        Ok(array)
    }

    /// SciPy saves compressed columns under the same names as compressed rows: that would bind as the transpose.
    fn require_compressed_rows(&mut self) -> Result<(), Fault> {
        let (Ok(index), Ok(_)) = (find_name(&self.names, "format"), find_name(&self.names, "indptr")) else {
            return Ok(());
        };
        match self.read(index, &ArrayType { element: ScalarType::Str, sizes: Vec::new() })?.text(0) {
            "csr" => Ok(()),
            other => Err(format!("a sparse matrix in {other} form is not supported; save `matrix.tocsr()`").into()),
        }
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
