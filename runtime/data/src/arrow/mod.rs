//! Arrow's columns, in memory, in Arrow files and in Parquet files.

mod convert;
mod folder;
mod ipc;
mod parquet;
mod plan;
mod write;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use raddle_value::Type;

use crate::{Binding, Error, Fault, Input, named};
pub use ipc::read as read_ipc;
pub use parquet::{read as read_parquet, read_folder as read_parquet_folder};
use plan::{Piece, Plan};
pub use write::{to_batch, write_ipc, write_parquet};

/// Enough work to be worth a thread.
const PIECE_CELLS: usize = 1 << 20;

/// The value of the parameter `name`. A column of one batch shares its memory, if it has the declared type and no null.
pub fn from_batches(
    name: &str,
    schema: &Schema,
    batches: &[RecordBatch],
    ty: &Type,
    threads: usize,
) -> Result<Input, Error> {
    let binding = Binding::new(name, ty, threads);
    let input = Plan::new(schema, binding, |_, _| false).and_then(|plan| {
        let batches = batches.iter().map(|batch| batch.project(&plan.roots)).collect::<Result<Vec<_>, _>>()?;
        bind_batches(&plan, &batches)
    });
    named(&format!("`{name}`"), input)
}

/// The same, from the chunks of one array. Structs are rows of a table, and lists of one length are further axes.
pub fn from_arrays(
    name: &str,
    data_type: &DataType,
    chunks: &[ArrayRef],
    ty: &Type,
    threads: usize,
) -> Result<Input, Error> {
    // The fields of a struct with no name keep their own.
    let column = if let DataType::Struct(_) = data_type { "" } else { name };
    let schema = Arc::new(Schema::new(vec![Field::new(column, data_type.clone(), true)]));
    let batches = chunks.iter().map(|chunk| RecordBatch::try_new(Arc::clone(&schema), vec![Arc::clone(chunk)]));
    let batches =
        batches.collect::<Result<Vec<_>, _>>().map_err(|why| Fault::from(why).in_file(format!("`{name}`")))?;
    from_batches(name, &schema, &batches, ty, threads)
}

/// The batches hold the plan's roots, and no others.
fn bind_batches(plan: &Plan, batches: &[RecordBatch]) -> Result<Input, Fault> {
    let step = plan.batch_rows();
    let per_piece = (PIECE_CELLS / plan.width() / step).max(1) * step;
    let starts = batches.iter().scan(0, |before, batch| Some(std::mem::replace(before, *before + batch.num_rows())));
    let pieces = batches.iter().zip(starts).flat_map(|(batch, before)| {
        (0..batch.num_rows()).step_by(per_piece).map(move |start| {
            let end = batch.num_rows().min(start + per_piece);
            let slices = (start..end).step_by(step).map(move |at| Ok(batch.slice(at, step.min(end - at))));
            Piece { place: "", start: before + start, rows: end - start, batches: Box::new(slices) }
        })
    });
    let first = batches.iter().find(|batch| batch.num_rows() > 0);
    plan.bind(first, pieces.collect())
}
