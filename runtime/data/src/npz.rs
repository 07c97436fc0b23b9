//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;
use raddle_value::{Array, ArrayType, ScalarType, Size, Tree, Value};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::parallel::Workers;
use crate::shared_file::SharedFile;
use crate::sparse::scipy;
use crate::{Binding, Fault, Input, assemble, find_name, npy};

/// Deflate cannot shrink data by more than this.
const GREATEST_EXPANSION: u64 = 1032;
/// The bytes that one thread reads: a few huge pages, and a part of them that is still in the cache for its checksum.
const SHARE_BYTES: usize = 8 << 20;
const STEP_BYTES: usize = 1 << 18;

/// Reads an entry for each field. A lone array is the only entry, or the one named as its parameter is.
pub fn read(file: File, binding @ Binding { name: parameter, ty, .. }: Binding) -> Result<Input, Fault> {
    let file = SharedFile::new(file)?;
    let zip = ZipArchive::new(file.clone()).map_err(|why| format!("not a whole .npz file: {why}"))?;
    let names = zip.file_names().map(|name| Ok(name?.trim_end_matches(".npy").into())).collect::<Result<_, Fault>>()?;
    let workers = Workers::new(if file.len > STEP_BYTES as u64 { binding.threads } else { 1 })?;
    let archive = Archive { zip, names, file, workers };
    if let Some(entries) = scipy::entries(&archive, ty)? {
        return entries.bind(ty);
    }
    let entries = ty.named_leaves().into_iter().map(|(field, leaf)| {
        let index = match ty {
            Tree::Leaf(_) if archive.names.len() == 1 => 0,
            Tree::Leaf(_) => find_name(&archive.names, parameter)?,
            _ => find_name(&archive.names, &field)
                .or_else(|why| find_name(&archive.names, &format!("arr_{field}")).map_err(|_| why))?,
        };
        Ok((index, leaf))
    });
    let arrays =
        archive.workers.map(entries.collect::<Result<_, String>>()?, |(index, leaf)| archive.read(index, leaf));
    assemble(ty, arrays.into_iter().collect::<Result<Vec<_>, _>>()?).map(Input::from)
}

pub struct Archive {
    zip: ZipArchive<SharedFile>,
    names: Vec<String>,
    file: SharedFile,
    workers: Workers,
}

impl Archive {
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }

    pub fn entry(&self, name: &str, element: ScalarType, rank: usize) -> Result<Array, Fault> {
        self.read(find_name(&self.names, name)?, &ArrayType { element, sizes: vec![Size::Any; rank] })
    }

    fn read(&self, index: usize, ty: &ArrayType) -> Result<Array, Fault> {
        self.unpack(index, ty).map_err(|fault| format!("entry `{}`: {}", self.names[index], fault.why).into())
    }

    fn unpack(&self, index: usize, ty: &ArrayType) -> Result<Array, Fault> {
        let mut zip = self.zip.clone();
        let mut entry = zip.by_index(index)?;
        let (packed_len, checksum) = (entry.compressed_size().min(self.file.len), entry.crc32());
        let Some(start) = entry.data_start().filter(|_| entry.compression() == CompressionMethod::Stored) else {
            let len = entry.size().min(packed_len.saturating_mul(GREATEST_EXPANSION));
            return read_whole(&mut entry, len, ty);
        };
        let mut stored = Stored { archive: self, position: start, checksum: Hasher::new() }.take(packed_len);
        let array = read_whole(&mut stored, packed_len, ty)?;
        if stored.into_inner().checksum.finalize() == checksum {
            Ok(array)
        } else {
            Err("its checksum is wrong".into())
        }
    }
}

/// A checksum covers its entry to the end.
fn read_whole(entry: &mut impl Read, len: u64, ty: &ArrayType) -> Result<Array, Fault> {
    let array = npy::read_stream(&mut *entry, len, ty)?;
    io::copy(entry, &mut io::sink())?;
    Ok(array)
}

/// An entry that is not compressed. Its elements are not aligned, so it cannot be mapped; threads share a long read.
struct Stored<'a> {
    archive: &'a Archive,
    position: u64,
    checksum: Hasher,
}

impl Read for Stored<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Archive { file, workers, .. }, len) = (self.archive, buffer.len());
        let shares = buffer.chunks_mut(SHARE_BYTES).zip((self.position..).step_by(SHARE_BYTES));
        let checksums = workers.map(shares.collect(), |(share, start)| {
            let mut checksum = Hasher::new();
            for (step, position) in share.chunks_mut(STEP_BYTES).zip((start..).step_by(STEP_BYTES)) {
                file.file.read_exact_at(step, position)?;
                checksum.update(step);
            }
            io::Result::Ok(checksum)
        });
        checksums.into_iter().try_for_each(|checksum| checksum.map(|part| self.checksum.combine(&part)))?;
        self.position += len as u64;
        Ok(len)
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
