//! Parquet. Each thread decodes rows of the wanted columns in small batches, and converts them into their place.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use rustix::buffer::spare_capacity;

use super::convert::is_same;
use super::{PIECE_CELLS, Piece, Plan};
use crate::{Binding, Fault, Input, guarded};

/// No writer packs more rows of a column into a byte, even where all are the same.
const MOST_ROWS_PER_BYTE: i64 = 1 << 22;

const KEPT_BYTES: usize = 16 << 20;

pub fn read(file: File, binding: Binding) -> Result<Input, Fault> {
    let source = Source { len: file.metadata()?.len(), file: file.into(), position: 0 };
    // Once glibc has freed so large a block, it keeps smaller ones for reuse. Otherwise each page is new memory.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(KEPT_BYTES)));
    guarded(|| {
        let stored = ArrowReaderMetadata::load(&source, ArrowReaderOptions::new()).map_err(damaged)?;
        let (metadata, leaves) = (stored.metadata(), top_level_leaves(stored.metadata()));
        check_claims(metadata, source.len)?;
        let chunks = |root: usize| {
            Some(leaves[root]?).map(|leaf| metadata.row_groups().iter().map(move |group| group.column(leaf)))
        };
        let plan = Plan::new(stored.schema(), binding, |root, element| {
            let has_no_null = |chunk: &ColumnChunkMetaData| {
                chunk.column_descr().max_def_level() == 0
                    || chunk.statistics().and_then(|counts| counts.null_count_opt()) == Some(0)
            };
            is_same(stored.schema().field(root).data_type(), element)
                && chunks(root).is_some_and(|mut chunks| chunks.all(has_no_null))
        })?;
        let fields = stored.schema().fields().iter().enumerate().map(|(root, field)| {
            let cheaper = chunks(root).and_then(|chunks| cheaper_type(field.data_type(), chunks));
            field.as_ref().clone().with_data_type(cheaper.unwrap_or_else(|| field.data_type().clone()))
        });
        let options = ArrowReaderOptions::new().with_schema(Schema::new(fields.collect::<Vec<_>>()).into());
        let reader = Reader {
            source: &source,
            metadata: ArrowReaderMetadata::try_new(Arc::clone(metadata), options).map_err(damaged)?,
            plan: &plan,
        };

        let groups =
            metadata.row_groups().iter().map(|group| group.num_rows() as usize).enumerate().filter(|group| group.1 > 0);
        let first = groups
            .clone()
            .next()
            .filter(|_| plan.has_lists())
            .and_then(|(group, _)| reader.piece(group, 0, 1).batches.next());
        // Skipping to the middle of a group has a cost, so groups are cut only as far as the threads need.
        let share = metadata.file_metadata().num_rows() as usize / binding.threads.max(1);
        let most_rows =
            if binding.threads > 1 { (share / 2).max(PIECE_CELLS / plan.width()).max(1) } else { usize::MAX };
        let reader = &reader;
        let pieces = groups.flat_map(|(group, rows)| {
            let step = rows.div_ceil(rows.div_ceil(most_rows));
            (0..rows).step_by(step).map(move |start| reader.piece(group, start, step.min(rows - start)))
        });
        plan.bind(first.transpose()?.as_ref(), pieces.collect())
    })
}

fn damaged(why: impl std::fmt::Display) -> Fault {
    let why = why.to_string();
    match why.rsplit("Parquet error: ").next().unwrap_or_default() {
        why if why.ends_with("brotli") => {
            "Brotli is not supported; compress it with Snappy, gzip, LZ4 or Zstandard".into()
        }
        why => format!("not a whole .parquet file: {why}").into(),
    }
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

/// For each top-level column that is not nested, its place among the stored columns.
fn top_level_leaves(metadata: &ParquetMetaData) -> Vec<Option<usize>> {
    let schema = metadata.file_metadata().schema_descr();
    let mut leaves = vec![None; schema.root_schema().get_fields().len()];
    for leaf in (0..schema.num_columns()).filter(|&leaf| schema.get_column_root(leaf).is_primitive()) {
        leaves[schema.get_column_root_idx(leaf)] = Some(leaf);
    }
    leaves
}

/// A type that holds the same values and is nearer to how they are stored.
fn cheaper_type<'a>(
    data_type: &DataType,
    mut chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
) -> Option<DataType> {
    let chunk = chunks.next()?;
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

struct Reader<'a> {
    source: &'a Source,
    metadata: ArrowReaderMetadata,
    plan: &'a Plan<'a>,
}

impl Reader<'_> {
    /// Nothing is opened until the first batch is asked for, on the thread that takes the piece.
    fn piece(&self, group: usize, start: usize, rows: usize) -> Piece<'_> {
        let mut opened = None;
        let next = move || -> Option<Result<RecordBatch, Fault>> {
            let open = || {
                let builder =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(self.source.clone(), self.metadata.clone());
                let columns = ProjectionMask::roots(self.metadata.parquet_schema(), self.plan.roots.iter().copied());
                let builder = builder
                    .with_row_groups(vec![group])
                    .with_projection(columns)
                    .with_batch_size(self.plan.batch_rows());
                let is_whole = rows as i64 == self.metadata.metadata().row_group(group).num_rows();
                if is_whole { builder } else { builder.with_offset(start).with_limit(rows) }.build()
            };
            match opened.get_or_insert_with(open) {
                Ok(batches) => batches.next().map(|batch| batch.map_err(damaged)),
                Err(why) => Some(Err(damaged(why))),
            }
        };
        Piece { rows, batches: Box::new(std::iter::from_fn(next)) }
    }
}

/// A file that threads read at once. Clones of a `File` would share one position.
#[derive(Clone)]
struct Source {
    file: Arc<File>,
    len: u64,
    position: u64,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|count| self.position += *count as u64)
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Source {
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
