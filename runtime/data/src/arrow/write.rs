//! Values as Arrow batches, Arrow files and Parquet files.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, FixedSizeListArray, LargeStringArray, RecordBatch, StringArray, make_array};
use arrow_buffer::Buffer;
use arrow_ipc::writer::FileWriter;
use arrow_schema::{ArrowError, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use raddle_value::{Array, ScalarType, Tree, Value};

use super::convert::number_type;
use crate::Fault;
use crate::output::Sheet;

/// A column for each leaf, whose further axes are lists; a lone matrix has its own columns. Numbers are not copied.
pub fn to_batch(value: &Value) -> Result<RecordBatch, String> {
    let sheet = Sheet::new(value)?;
    let columns: Vec<_> = match value {
        Tree::Leaf(matrix) if matches!(matrix.shape(), [_, (1..)]) => {
            let columns = sheet.columns().enumerate().map(|(column, (name, element))| {
                let cells = (column..matrix.len()).step_by(matrix.shape()[1]).map(|at| matrix.get(at));
                let column = Array::from_scalars(element, vec![sheet.height], cells);
                (name, matrix.dictionary().into_iter().cloned().fold(column, Array::with_dictionary))
            });
            columns.collect()
        }
        _ => sheet.leaves.iter().map(|(name, array)| (name.clone(), (*array).clone())).collect(),
    };
    if columns.is_empty() {
        return Ok(RecordBatch::new_empty(Schema::empty().into()));
    }
    let columns = columns.into_iter().map(|(name, array)| Ok((name, column(array)?)));
    columns
        .collect::<Result<Vec<_>, _>>()
        .and_then(RecordBatch::try_from_iter)
        .map_err(|why: ArrowError| why.to_string())
}

struct Lent(Array);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

fn column(array: Array) -> Result<ArrayRef, ArrowError> {
    let texts = || (0..array.len()).map(|at| array.text(at));
    let mut column: ArrayRef = match number_type(array.element()) {
        Some(data_type) => {
            let values = Buffer::from(Bytes::from_owner(Lent(array.clone())));
            let empty = arrow_array::new_empty_array(&data_type).to_data();
            make_array(empty.into_builder().len(array.len()).buffers(vec![values]).align_buffers(true).build()?)
        }
        None if array.element() == ScalarType::Bool => {
            Arc::new(array.bytes().iter().map(|&truth| truth != 0).collect::<BooleanArray>())
        }
        None if texts().map(str::len).sum::<usize>() > i32::MAX as usize => {
            Arc::new(LargeStringArray::from_iter_values(texts()))
        }
        None => Arc::new(StringArray::from_iter_values(texts())),
    };
    for (axis, &len) in array.shape().iter().enumerate().skip(1).rev() {
        let item = Arc::new(Field::new_list_field(column.data_type().clone(), false));
        let len =
            len.try_into().map_err(|_| ArrowError::InvalidArgumentError(format!("a list cannot have {len} items")))?;
        column = Arc::new(FixedSizeListArray::try_new_with_length(
            item,
            len,
            column,
            None,
            array.shape()[..axis].iter().product(),
        )?);
    }
    Ok(column)
}

pub fn write_ipc(out: impl Write, value: &Value) -> Result<(), Fault> {
    let batch = to_batch(value)?;
    let mut writer = FileWriter::try_new(out, &batch.schema())?;
    writer.write(&batch)?;
    Ok(writer.finish()?)
}

pub fn write_parquet(out: impl Write + Send, value: &Value) -> Result<(), Fault> {
    let batch = to_batch(value)?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, batch.schema(), Some(properties))?;
    writer.write(&batch)?;
    writer.close()?;
    Ok(())
}
