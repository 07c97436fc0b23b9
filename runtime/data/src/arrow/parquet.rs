//! Parquet. Each thread decodes rows of the wanted columns in small batches, and converts them into their place.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use raddle_value::ScalarType;
use rustix::buffer::spare_capacity;

use super::convert::always_binds;
use super::folder;
use super::{PIECE_CELLS, Piece, Plan};
use crate::shared_file::SharedFile;
use crate::{Binding, Fault, Input, guarded};

/// No writer packs more rows of a column into a byte, even where all are the same.
const MOST_ROWS_PER_BYTE: i64 = 1 << 22;

const KEPT_BYTES: usize = 16 << 20;

pub fn read(file: File, binding: Binding) -> Result<Input, Fault> {
    let file = SharedFile::new(file)?;
    bind(&[Part::new(Box::new(move || Ok(file.clone())), String::new(), Vec::new())?], binding)
}

/// The rows of all its files, which have the same columns.
pub fn read_folder(path: &Path, binding: Binding) -> Result<Input, Fault> {
    let mut parts = Vec::<Part>::new();
    for folder::Member { path, name, keys } in folder::members(path)? {
        let (open, place) = (Box::new(move || SharedFile::new(File::open(&path)?)), format!("in {name}, "));
        let part = Part::new(open, place.clone(), keys).map_err(|fault| format!("{place}{}", fault.why))?;
        if let Some(first) = parts.first().filter(|first| first.names() != part.names()) {
            let [own, others] = [&part, first].map(|part| part.names().join(", "));
            return Err(format!("{place}the columns are [{own}], but {}they are [{others}]", first.place).into());
        }
        parts.push(part);
    }
    bind(&parts, binding)
}

fn bind(parts: &[Part], binding: Binding) -> Result<Input, Fault> {
    // Once glibc has freed so large a block, it keeps smaller ones for reuse. Otherwise each page is new memory.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(KEPT_BYTES)));
    guarded(|| {
        let is_sound = |root, element| parts.iter().all(|part| part.is_sound(root, element));
        let plan = &Plan::new(&parts[0].schema, binding, is_sound)?;
        let groups = parts.iter().flat_map(|part| {
            let heights = part.stored.metadata().row_groups().iter().map(|group| group.num_rows() as usize);
            heights.enumerate().filter(|group| group.1 > 0).map(move |(group, rows)| (part, group, rows))
        });
        let first = groups.clone().next().filter(|_| plan.has_lists());
        let first = first.and_then(|(part, group, _)| part.piece(plan, group, 0, 1).batches.next());
        // Skipping to the middle of a group has a cost, so groups are cut only as far as the threads need.
        let share = groups.clone().fold(0, |rows: usize, group| rows.saturating_add(group.2)) / binding.threads.max(1);
        let most_rows =
            if binding.threads > 1 { (share / 2).max(PIECE_CELLS / plan.width()).max(1) } else { usize::MAX };
        let pieces = groups.flat_map(|(part, group, rows)| {
            let step = rows.div_ceil(rows.div_ceil(most_rows));
            (0..rows).step_by(step).map(move |start| part.piece(plan, group, start, step.min(rows - start)))
        });
        plan.bind(first.transpose()?.as_ref(), pieces.collect())
    })
}

/// A folder may have more files than a process may keep open.
type Open = Box<dyn Fn() -> io::Result<SharedFile> + Sync>;

/// One file.
struct Part {
    open: Open,
    /// What a message starts with, if the file is one of several.
    place: String,
    stored: ArrowReaderMetadata,
    /// For each top-level column that is not nested, its place among the stored columns.
    leaves: Vec<Option<usize>>,
    /// The one value of each column that its folders add.
    keys: Vec<Option<String>>,
    /// The stored columns, and then those.
    schema: Schema,
}

impl Part {
    fn new(open: Open, place: String, mut keys: Vec<(String, Option<String>)>) -> Result<Self, Fault> {
        let file = open()?;
        guarded(|| {
            let metadata = Arc::new(ParquetMetaDataReader::new().parse_and_finish(&file).map_err(damaged)?);
            check_claims(&metadata, file.len)?;
            let with = |options| ArrowReaderMetadata::try_new(Arc::clone(&metadata), options).map_err(damaged);
            // Polars may name types that Arrow lacks. The stored ones still serve.
            let plain = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let (named, leaves) =
                (with(ArrowReaderOptions::new()).or_else(|_| with(plain()))?, top_level_leaves(&metadata));
            let cheaper = named.schema().fields().iter().zip(&leaves).map(|(field, leaf)| {
                let chunk = leaf.zip(metadata.row_groups().first()).map(|(leaf, group)| group.column(leaf));
                let cheaper = chunk.and_then(|chunk| cheaper_type(field.data_type(), chunk));
                field.as_ref().clone().with_data_type(cheaper.unwrap_or_else(|| field.data_type().clone()))
            });
            let stored = with(plain().with_schema(Schema::new(cheaper.collect::<Vec<_>>()).into()))?;
            keys.retain(|(name, _)| named.schema().column_with_name(name).is_none());
            let added = keys
                .iter()
                .map(|(name, _)| Arc::new(Field::new_dictionary(name, DataType::Int32, DataType::Utf8, true)));
            let schema = Schema::new(named.schema().fields().iter().cloned().chain(added).collect::<Vec<_>>());
            Ok(Self { open, place, stored, leaves, keys: keys.into_iter().map(|key| key.1).collect(), schema })
        })
    }

    /// With those of the fields of structs.
    fn names(&self) -> Vec<String> {
        let flat = self.schema.normalize(".", None);
        flat.as_ref().unwrap_or(&self.schema).fields().iter().map(|field| field.name().clone()).collect()
    }

    fn is_sound(&self, root: usize, element: ScalarType) -> bool {
        let has_no_null = |chunk: &ColumnChunkMetaData| {
            chunk.column_descr().max_def_level() == 0
                || chunk.statistics().and_then(|counts| counts.null_count_opt()) == Some(0)
        };
        let groups = self.stored.metadata().row_groups();
        let leaf = self.leaves.get(root).copied().flatten();
        leaf.is_some_and(|leaf| groups.iter().all(|group| has_no_null(group.column(leaf))))
            && always_binds(self.schema.field(root).data_type(), element)
    }

    /// Nothing is opened until the first batch is asked for, on the thread that takes the piece.
    fn piece<'a>(&'a self, plan: &'a Plan, group: usize, start: usize, rows: usize) -> Piece<'a> {
        let mut opened = None;
        let next = move || match opened.get_or_insert_with(|| self.reader(plan, group, start, rows)) {
            Ok(batches) => batches.next().map(|batch| self.with_keys(batch.map_err(damaged)?, plan)),
            Err(fault) => Some(Err(fault.why.clone().into())),
        };
        let before = self.stored.metadata().row_groups()[..group].iter().map(|group| group.num_rows() as usize);
        Piece {
            place: &self.place,
            start: before.sum::<usize>() + start,
            rows,
            batches: Box::new(std::iter::from_fn(next)),
        }
    }

    fn reader(&self, plan: &Plan, group: usize, start: usize, rows: usize) -> Result<ParquetRecordBatchReader, Fault> {
        let roots = plan.roots.iter().copied().filter(|&root| root < self.leaves.len());
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata((self.open)()?, self.stored.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::roots(self.stored.parquet_schema(), roots))
            .with_batch_size(plan.batch_rows());
        let is_whole = rows as i64 == self.stored.metadata().row_group(group).num_rows();
        if is_whole { builder } else { builder.with_offset(start).with_limit(rows) }.build().map_err(damaged)
    }

    fn with_keys(&self, batch: RecordBatch, plan: &Plan) -> Result<RecordBatch, Fault> {
        let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
        for &root in plan.roots.iter().filter(|&&root| root >= self.leaves.len()) {
            let value = self.keys[root - self.leaves.len()].as_deref();
            let codes = if value.is_some() {
                Int32Array::from_value(0, batch.num_rows())
            } else {
                Int32Array::new_null(batch.num_rows())
            };
            columns
                .push(Arc::new(DictionaryArray::try_new(codes, Arc::new(StringArray::from(vec![value])))?) as ArrayRef);
            fields.push(Arc::clone(&self.schema.fields()[root]));
        }
        Ok(if columns.len() == batch.num_columns() {
            batch
        } else {
            RecordBatch::try_new(Schema::new(fields).into(), columns)?
        })
    }
}

fn damaged(why: impl std::fmt::Display) -> Fault {
    format!("not a whole .parquet file: {}", why.to_string().rsplit("Parquet error: ").next().unwrap_or_default())
        .into()
}

fn check_claims(metadata: &ParquetMetaData, file_len: u64) -> Result<(), Fault> {
    let mut all_rows = 0i64;
    for group in metadata.row_groups() {
        let rows = group.num_rows();
        let holds_them = |chunk: &ColumnChunkMetaData| {
            let bytes = chunk.compressed_size();
            bytes as u64 <= file_len && rows <= chunk.num_values().min(bytes.saturating_mul(MOST_ROWS_PER_BYTE))
        };
        if rows < 0 || !group.columns().iter().all(holds_them) {
            return Err(damaged(format!("a row group claims {rows} rows, which it does not hold")));
        }
        all_rows = all_rows.saturating_add(rows);
    }
    match metadata.file_metadata().num_rows() {
        claimed if claimed == all_rows => Ok(()),
        claimed => Err(damaged(format!("it claims {claimed} rows, but its row groups have {all_rows}"))),
    }
}

fn top_level_leaves(metadata: &ParquetMetaData) -> Vec<Option<usize>> {
    let schema = metadata.file_metadata().schema_descr();
    let mut leaves = vec![None; schema.root_schema().get_fields().len()];
    for leaf in (0..schema.num_columns()).filter(|&leaf| schema.get_column_root(leaf).is_primitive()) {
        leaves[schema.get_column_root_idx(leaf)] = Some(leaf);
    }
    leaves
}

/// A type that holds the same values and is nearer to how they are stored.
fn cheaper_type(data_type: &DataType, chunk: &ColumnChunkMetaData) -> Option<DataType> {
    let is_encoded = |encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
    let has_only_dictionary = match chunk.page_encoding_stats_mask() {
        Some(mask) => mask.encodings().all(is_encoded),
        None => chunk.encodings().any(is_encoded),
    };
    match (data_type, chunk.column_type()) {
        (DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View, _) if has_only_dictionary => {
            Some(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))
        }
        (&DataType::Decimal128(precision @ ..=9, scale), Physical::INT32) => {
            Some(DataType::Decimal32(precision, scale))
        }
        (&DataType::Decimal128(precision @ ..=18, scale), Physical::INT64) => {
            Some(DataType::Decimal64(precision, scale))
        }
        _ => None,
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    /// This reads only the headers of pages.
    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(512, Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len {
            return Err(ParquetError::EOF(format!("{length} bytes at {start} lie past its end")));
        }
        // Unlike the standard library's, this read takes memory that has not been cleared.
        let mut bytes = Vec::with_capacity(length.max(1));
        rustix::io::pread(&self.file, spare_capacity(&mut bytes), start).map_err(io::Error::from)?;
        let read = bytes.len().min(length);
        bytes.resize(length, 0);
        self.file.read_exact_at(&mut bytes[read..], start + read as u64)?;
        Ok(bytes.into())
    }
}
