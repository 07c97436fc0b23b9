//! Arrow's file format (Feather) and its stream format. Both are mapped, so unused columns are never read.

use std::fs::File;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_ipc::Block;
use arrow_ipc::reader::{FileDecoder, StreamDecoder, read_footer_length};
use bytes::Bytes;
use memmap2::Mmap;

use super::{Plan, bind_batches};
use crate::parallel::Workers;
use crate::{Binding, Fault, Input, guarded};

const TRAILER_BYTES: usize = 10;

pub fn read(file: &File, binding: Binding) -> Result<Input, Fault> {
    // SAFETY: the mapping is read-only. As with any mapped file, another process must not change it during the run.
    let contents = Buffer::from(Bytes::from_owner(unsafe { Mmap::map(file) }?));
    guarded(|| {
        if contents.starts_with(b"ARROW1") { read_file(&contents, binding) } else { read_stream(contents, binding) }
    })
}

fn damaged(why: impl std::fmt::Display) -> Fault {
    format!("not a whole .arrow file: {why}").into()
}

fn read_file(contents: &Buffer, binding: Binding) -> Result<Input, Fault> {
    let (body, trailer) = contents.split_last_chunk::<TRAILER_BYTES>().ok_or_else(|| damaged("it is cut short"))?;
    let footer_start = body.len().checked_sub(read_footer_length(*trailer).map_err(damaged)?);
    let footer =
        arrow_ipc::root_as_footer(&body[footer_start.ok_or_else(|| damaged("it is cut short"))?..]).map_err(damaged)?;
    let schema = arrow_ipc::convert::try_fb_to_schema(footer.schema().ok_or_else(|| damaged("it has no schema"))?)
        .map_err(damaged)?;
    let plan = Plan::new(&schema, binding, |_, _| false)?;
    let bytes = |block: &Block| {
        let (start, len) =
            (block.offset() as usize, (block.bodyLength() as usize).saturating_add(block.metaDataLength() as usize));
        let is_inside = start.checked_add(len).is_some_and(|end| end <= body.len());
        is_inside.then(|| contents.slice_with_length(start, len)).ok_or_else(|| damaged("a batch lies past its end"))
    };
    let mut decoder = FileDecoder::new(Arc::new(schema), footer.version()).with_projection(plan.roots.clone());
    for block in footer.dictionaries().iter().flatten() {
        decoder.read_dictionary(block, &bytes(block)?).map_err(damaged)?;
    }
    let blocks: Vec<_> = footer.recordBatches().iter().flatten().collect();
    let batches = Workers::new(binding.threads.min(blocks.len()))?
        .map(blocks, |block| guarded(|| decoder.read_record_batch(block, &bytes(block)?).map_err(damaged)));
    bind_batches(&plan, &batches.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?)
}

fn read_stream(mut contents: Buffer, binding: Binding) -> Result<Input, Fault> {
    let (mut decoder, mut batches) = (StreamDecoder::new(), Vec::new());
    while !contents.is_empty() {
        batches.extend(decoder.decode(&mut contents).map_err(damaged)?);
    }
    decoder.finish().map_err(damaged)?;
    let plan = Plan::new(&*decoder.schema().ok_or_else(|| damaged("it has no schema"))?, binding, |_, _| false)?;
    bind_batches(&plan, &batches.iter().map(|batch| batch.project(&plan.roots)).collect::<Result<Vec<_>, _>>()?)
}
