//! NumPy's `.npy` format.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use memmap2::{Mmap, MmapOptions};
use npyz::{DType, Endianness, NpyHeader, Order, TimeUnits, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use raddle_value::{Array, ArrayType, Scalar, ScalarType, Storage, Tree, Type, Value};

use crate::column::Column;
use crate::memory::Memory;
use crate::{Fault, cell, find_name, number, read_leaves};

/// NumPy's own limit.
const LONGEST_HEADER: u64 = 10_240;
const CHUNK_BYTES: usize = 1 << 18;

/// Reads an array, or a table from an array with named fields. Elements that need no change are mapped, not copied.
pub fn read_file(mut file: &File, ty: &Type) -> Result<Value, Fault> {
    let file_len = file.metadata()?.len();
    read_leaves(ty, |field, leaf| {
        file.rewind()?;
        let field = (!matches!(ty, Tree::Leaf(_))).then_some(field);
        let stored = Stored::from_header(&mut file, file_len, field, leaf)?;
        if !stored.is_ready_as(leaf.element) || stored.len == 0 || stored.start % stored.stride as u64 != 0 {
            return stored.read(file, leaf.element);
        }
        // SAFETY: the mapping is read-only and within the file. As with any mapped file, another process must not
        // change it during the run; Raddle's own output replaces a file, and never writes into one.
        let map = unsafe { MmapOptions::new().offset(stored.start).len(stored.len * stored.stride).map(file) }?;
        Ok(Array::new(leaf.element, stored.shape, Mapped(map)))
    })
}

/// Reads an array from a stream of at most `stream_len` bytes.
pub fn read_stream(mut stream: impl Read, stream_len: u64, ty: &ArrayType) -> Result<Array, Fault> {
    Stored::from_header(&mut stream, stream_len, None, ty)?.read(stream, ty.element)
}

struct Mapped(Mmap);

impl Storage for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Where and how the wanted elements lie.
struct Stored {
    item: TypeStr,
    shape: Vec<usize>,
    len: usize,
    column_major: bool,
    /// The position of the first record in the file.
    start: u64,
    /// The bytes in a record, and where among them the element lies.
    stride: usize,
    offset: usize,
}

impl Stored {
    fn from_header(stream: impl Read, stream_len: u64, field: Option<&str>, ty: &ArrayType) -> Result<Self, Fault> {
        let mut limited = stream.take(LONGEST_HEADER);
        let header = NpyHeader::from_reader(&mut limited).map_err(|why| format!("not a whole .npy file: {why}"))?;
        let start = LONGEST_HEADER - limited.limit();
        if header.uses_pickled_array() {
            return Err("it holds pickled Python objects; save numbers, or strings made with `astype(str)`".into());
        }
        let (item, offset) = locate(header.dtype(), field)?;
        let shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
        if shape.len() != ty.sizes.len() {
            let (rank, wanted) = (shape.len(), ty.sizes.len());
            return Err(format!("its shape {shape:?} has rank {rank}, but the type has rank {wanted}").into());
        }
        let stride = header.dtype().num_bytes().unwrap_or(usize::MAX).max(1);
        let available = stream_len.saturating_sub(start);
        let product = shape.iter().filter(|len| **len > 0).try_fold(stride, |bytes, len| bytes.checked_mul(*len));
        let Some(bytes) = product.map(|bytes| if shape.contains(&0) { 0 } else { bytes }) else {
            return Err(format!("its header is damaged: no array has shape {shape:?}").into());
        };
        if bytes as u64 > available {
            return Err(format!("it is cut short: shape {shape:?} needs {bytes} bytes, but it has {available}").into());
        }
        let column_major = header.order() == Order::Fortran && shape.iter().filter(|len| **len > 1).count() > 1;
        Ok(Self { item, shape, len: bytes / stride, column_major, start, stride, offset })
    }

    /// Whether the bytes are already those of an array of `element`. A `bool` might be neither 0 nor 1.
    fn is_ready_as(&self, element: ScalarType) -> bool {
        self.has_numbers_of(element) && !self.column_major
    }

    fn has_numbers_of(&self, element: ScalarType) -> bool {
        (element.is_float() || element.is_integer())
            && self.item.to_string() == type_code(element, 0)
            && self.stride == element.bytes()
    }

    fn read(self, mut stream: impl Read, element: ScalarType) -> Result<Array, Fault> {
        let kind = Kind::of(&self.item, element)?;
        let numbers = ScalarType::ALL.into_iter().find(|stored| self.has_numbers_of(*stored));
        if let Some(stored) = numbers.filter(|_| !self.column_major || self.shape.len() == 2) {
            let mut memory = self.read_numbers(stream, stored, element)?;
            // As a matrix that comes from a pandas frame is.
            if self.column_major {
                let columns = std::mem::replace(&mut memory, Memory::for_cells(element, &self.shape)?);
                number::transpose(&columns, element, self.shape[1], &mut memory);
            }
            return Ok(Array::new(element, self.shape, memory));
        }
        let mut column = Column::zeroed(element, self.len)?;
        let (width, big_endian) = (self.item.num_bytes().unwrap_or(0), self.item.endianness() == Endianness::Big);
        let per_chunk = (CHUNK_BYTES / self.stride).max(1);
        let mut chunk = Vec::new();
        for first in (0..self.len).step_by(per_chunk) {
            chunk.resize(per_chunk.min(self.len - first) * self.stride, 0);
            stream.read_exact(&mut chunk)?;
            for (ordinal, record) in (first..).zip(chunk.chunks_exact(self.stride)) {
                let position = self.row_major(ordinal);
                let scalar = (kind.decode(&record[self.offset..][..width], big_endian, &mut column))
                    .map_err(|why| format!("at index {:?}: {why}", self.index(position)))?;
                column.set(position, scalar);
            }
        }
        Ok(column.finish(self.shape)?)
    }

    /// Reads plain numbers of the type `stored`, many at a time and in their stored order.
    fn read_numbers(&self, mut stream: impl Read, stored: ScalarType, element: ScalarType) -> Result<Memory, Fault> {
        let mut memory = Memory::for_cells(element, &self.shape)?;
        if stored == element {
            stream.read_exact(&mut memory)?;
            return Ok(memory);
        }
        let per_chunk = CHUNK_BYTES / self.stride;
        let mut chunk = Memory::for_cells(stored, &[per_chunk.min(self.len)])?;
        for (first, out) in (0..).step_by(per_chunk).zip(memory.chunks_mut(per_chunk * element.bytes())) {
            let chunk = &mut chunk[..out.len() / element.bytes() * self.stride];
            stream.read_exact(chunk)?;
            number::convert_bytes(chunk, stored, element, out)
                .map_err(|(at, why)| format!("at index {:?}: {why}", self.index(self.row_major(first + at))))?;
        }
        Ok(memory)
    }

    #[inline]
    fn row_major(&self, ordinal: usize) -> usize {
        if !self.column_major {
            return ordinal;
        }
        self.shape.iter().fold((0, ordinal), |(position, rest), len| (position * len + rest % len, rest / len)).0
    }

    fn index(&self, position: usize) -> Vec<usize> {
        let inner = |axis: usize| self.shape[axis + 1..].iter().product::<usize>();
        (0..self.shape.len()).map(|axis| position / inner(axis) % self.shape[axis]).collect()
    }
}

/// The type of the wanted element of a record, and its offset there.
fn locate(dtype: DType, field: Option<&str>) -> Result<(TypeStr, usize), String> {
    match (dtype, field) {
        (DType::Plain(item), None) => Ok((item, 0)),
        (DType::Record(fields), Some(wanted)) => {
            let at = find_name(&fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>(), wanted)?;
            let offset = fields[..at].iter().filter_map(|field| field.dtype.num_bytes()).sum();
            match &fields[at].dtype {
                DType::Plain(item) => Ok((item.clone(), offset)),
                _ => Err(format!("its field `{wanted}` is nested; save an array for each field in a .npz file")),
            }
        }
        (_, None) => Err("it has named fields, which bind to a table, not to an array".into()),
        (_, Some(_)) => Err("it holds one plain array, but the type has fields; save them in a .npz file".into()),
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Date { ticks_per_day: i64 },
    Bytes,
    Unicode,
}

impl Kind {
    fn of(item: &TypeStr, element: ScalarType) -> Result<Self, String> {
        let is_text = element == ScalarType::Str;
        let ticks_per_day = match item.time_units() {
            Some(TimeUnits::Day) => 1,
            Some(TimeUnits::Second) => 86_400,
            Some(TimeUnits::Millisecond) => 86_400_000,
            Some(TimeUnits::Microsecond) => 86_400_000_000,
            Some(TimeUnits::Nanosecond) => 86_400_000_000_000,
            _ => 0,
        };
        Ok(match item.type_char() {
            TypeChar::ByteStr if is_text => Self::Bytes,
            TypeChar::UnicodeStr if is_text => Self::Unicode,
            TypeChar::DateTime if element == ScalarType::I32 && ticks_per_day > 0 => Self::Date { ticks_per_day },
            TypeChar::Bool if !is_text => Self::Bool,
            TypeChar::Int if !is_text => Self::Signed,
            TypeChar::Uint if !is_text => Self::Unsigned,
            TypeChar::Float if !is_text && item.size_field() <= 8 => Self::Float,
            _ => return Err(format!("its dtype `{item}` does not convert to {element}")),
        })
    }

    #[inline]
    fn decode(self, bytes: &[u8], big_endian: bool, column: &mut Column) -> Result<Scalar, String> {
        let number = match (self, bytes.len()) {
            (Self::Bytes | Self::Unicode, _) => {
                let text = match self {
                    Self::Bytes => String::from_utf8(bytes.to_vec()).ok(),
                    _ => bytes.chunks(4).map(|letter| char::from_u32(word(letter, big_endian) as u32)).collect(),
                };
                return column.intern(text.ok_or("the string is not valid Unicode")?.trim_end_matches('\0'));
            }
            (Self::Bool, _) => Scalar::from(bytes != [0]),
            (Self::Unsigned, _) => Scalar::from_word(ScalarType::U64, word(bytes, big_endian)),
            (Self::Signed, width) => {
                let unused = 64 - 8 * width;
                Scalar::from((word(bytes, big_endian) << unused) as i64 >> unused)
            }
            (Self::Float, 2) => Scalar::from_float(ScalarType::F32, half_float(word(bytes, big_endian))),
            (Self::Float, 4) => Scalar::from_word(ScalarType::F32, word(bytes, big_endian)),
            (Self::Float, _) => Scalar::from_word(ScalarType::F64, word(bytes, big_endian)),
            (Self::Date { ticks_per_day }, _) => match word(bytes, big_endian) as i64 {
                i64::MIN => return Err("the date is missing (NaT)".into()),
                ticks if ticks % ticks_per_day != 0 => return Err("the date has a time of day".into()),
                ticks => Scalar::from(ticks / ticks_per_day),
            },
        };
        cell::hold(number, column.element()).ok_or_else(|| format!("{} cannot hold {number}", column.element()))
    }
}

#[inline]
fn word(bytes: &[u8], big_endian: bool) -> u64 {
    let little = match *bytes {
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    if big_endian { little.swap_bytes() >> (64 - 8 * bytes.len()) } else { little }
}

fn half_float(bits: u64) -> f64 {
    let fraction = (bits & 0x3ff) as f64 / 1024.0;
    let magnitude = match bits >> 10 & 0x1f {
        0 => fraction / 16384.0,
        0x1f if fraction == 0.0 => f64::INFINITY,
        0x1f => f64::NAN,
        exponent => (1.0 + fraction) * (1u64 << exponent) as f64 / 32768.0,
    };
    if bits >> 15 == 0 { magnitude } else { -magnitude }
}

/// NumPy's name for the type; strings hold `letters` characters.
fn type_code(element: ScalarType, letters: usize) -> String {
    match element {
        ScalarType::Bool => "|b1".into(),
        ScalarType::U8 => "|u1".into(),
        ScalarType::Str => format!("<U{letters}"),
        _ => format!("<{}{}", &element.name()[..1], element.bytes()),
    }
}

pub fn write(mut out: impl Write, array: &Array) -> io::Result<()> {
    let strings = || (0..array.len()).map(|position| array.text(position));
    let is_text = array.element() == ScalarType::Str;
    let letters = if is_text { strings().fold(1, |most, text| text.chars().count().max(most)) } else { 0 };
    let dtype = DType::Plain(type_code(array.element(), letters).parse().map_err(io::Error::other)?);
    let shape: Vec<u64> = array.shape().iter().map(|&len| len as u64).collect();
    WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(&mut out).write_header_only()?;
    if !is_text {
        return out.write_all(array.bytes());
    }
    strings().try_for_each(|text| {
        let padded = text.chars().chain(std::iter::repeat('\0')).take(letters);
        out.write_all(&padded.flat_map(|letter| u32::from(letter).to_le_bytes()).collect::<Vec<_>>())
    })
}
