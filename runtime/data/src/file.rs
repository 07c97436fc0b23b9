//! Opens a file or a pipe, unpacks it, and hands it to the reader of its format.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::format::{Format, GZIP_SIGNATURE};
use crate::{Binding, Fault, Input, arff, arrow, extension, matrix_market, npy, npz, picture, text};

/// A `.gz` file may unpack to this many bytes, and beyond that to so many times its own size.
const ALWAYS_UNPACKED: u64 = 1 << 30;
const GREATEST_EXPANSION: u64 = 500;

pub type Stream<'a> = Box<dyn Read + Send + 'a>;

pub fn read(path: &Path, binding: Binding) -> Result<Input, Fault> {
    if path.is_dir() {
        return arrow::read_parquet_folder(path, binding);
    }
    let file =
        if path == Path::new("-") { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
    let (named, is_named_gzip) = Format::of_name(path);
    // Pipes have no extension.
    if named == Some(Format::Json) || (named.is_none() && !is_named_gzip && !extension(path).is_empty()) {
        let (extension, known) = (extension(path), Format::list());
        return Err(format!("reading .{extension} files is not supported; Raddle reads {known}, also as .gz").into());
    }
    let metadata = file.metadata()?;
    binding.expect_work(metadata.len());
    let (mut start, mut stream) = peek(Box::new(Counted { source: &file, bytes: 0, binding }))?;
    let is_gzip = start.starts_with(GZIP_SIGNATURE);
    match (is_gzip, is_named_gzip) {
        (true, false) if named.is_some() => return Err("it is compressed; end its name in .gz".into()),
        (false, true) => return Err("it is not compressed with gzip; take .gz off its name".into()),
        (true, _) => {
            let source = Counted { source: stream, bytes: 0, binding: Binding { progress: None, ..binding } };
            (start, stream) = peek(Box::new(Unpacked { decoder: MultiGzDecoder::new(source), bytes: 0 }))?;
        }
        (false, false) => {}
    }
    let whole = |stream| if metadata.is_file() && !is_gzip { rewound(&file) } else { spooled(stream) };
    match agreed(named, Format::of_contents(&start))? {
        Format::Delimited(_) | Format::Json => text::read(stream, binding),
        Format::Arff => arff::read(stream, binding),
        Format::MatrixMarket => matrix_market::read(stream, binding),
        Format::Npy => npy::read_file(&whole(stream)?, binding.ty).map(Input::from),
        Format::Npz => npz::read(whole(stream)?, binding),
        Format::Parquet => arrow::read_parquet(whole(stream)?, binding),
        Format::Arrow => arrow::read_ipc(&whole(stream)?, binding),
        Format::Image(format) => picture::read(&whole(stream)?, format, binding.ty),
    }
}

fn agreed(named: Option<Format>, found: Option<Format>) -> Result<Format, String> {
    match (named, found) {
        (Some(named), Some(found)) if named != found => {
            let zip = if found == Format::Npz { ", or another zip archive such as a spreadsheet" } else { "" };
            Err(format!("its name does not match its contents, which are those of a .{} file{zip}", found.extension()))
        }
        _ => Ok(named.or(found).unwrap_or(Format::Delimited(b','))),
    }
}

/// The first bytes of a stream, and the whole stream again.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    stream.by_ref().take(16).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn rewound(mut file: &File) -> io::Result<File> {
    file.rewind()?;
    file.try_clone()
}

/// A nameless copy, for the formats that are not read from front to back.
fn spooled(mut stream: Stream) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut stream, &mut file)?;
    rewound(&file)
}

struct Counted<'a, R> {
    source: R,
    bytes: u64,
    binding: Binding<'a>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.bytes += count as u64;
        self.binding.advance(count);
        Ok(count)
    }
}

struct Unpacked<'a> {
    decoder: MultiGzDecoder<Counted<'a, Stream<'a>>>,
    bytes: u64,
}

impl Read for Unpacked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |why| io::Error::other(format!("its compressed data is cut short or damaged: {why}"));
        let count = self.decoder.read(buffer).map_err(damaged)?;
        self.bytes += count as u64;
        if self.bytes > ALWAYS_UNPACKED.max(self.decoder.get_ref().bytes * GREATEST_EXPANSION) {
            let limit = format!("{} GiB and {GREATEST_EXPANSION} times its size", ALWAYS_UNPACKED >> 30);
            return Err(io::Error::other(format!("it unpacks to more than the limit of {limit}; unpack it first")));
        }
        Ok(count)
    }
}
