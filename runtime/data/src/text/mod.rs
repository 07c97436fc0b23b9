//! Delimited text. The start of a file decides its [`Layout`]; blocks of lines are then parsed side by side, so only
//! the finished columns grow with the file.

mod blocks;
mod layout;
mod records;
mod rows;
mod write;

use std::io::Read;
use std::thread;

use encoding_rs_io::DecodeReaderBytesBuilder;
use raddle_value::{Size, Tree, Type};

use crate::{Fault, Input, counted};
use blocks::{Blocks, LONGEST_LINE};
use layout::Layout;
use rows::Rows;
pub use write::write;

/// More threads than this would only hold more blocks in memory while waiting for the reader.
const MOST_THREADS: usize = 16;

pub fn read(source: impl Read, parameter: &str, ty: &Type, threads: usize) -> Result<Input, Fault> {
    match ty {
        Tree::Leaf(leaf) if leaf.sizes.len() <= 2 => {}
        Tree::Table { .. } | Tree::Record(_) | Tree::Tuple(_)
            if ty.leaves().iter().all(|leaf| leaf.sizes.len() == 1) => {}
        _ => return Err("text holds a vector, a matrix or a table of scalars; this type needs .npy or .npz".into()),
    }
    let mut blocks = Blocks::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source));
    let mut first = blocks.next_block()?.unwrap_or_default();
    if first.contains(&0) {
        return Err("it is not text, or is UTF-16 with no byte-order mark".into());
    }
    let mut layout = Layout::detect(&first, parameter, ty)?;
    let mut rows = Rows::new(&layout);
    rows.lines = blocks::count_lines(&first[..layout.start]);
    first.drain(..layout.start);

    let mut batch = vec![first];
    // The start of a row whose quotes run on into the next block.
    let mut open = Vec::new();
    loop {
        while batch.len() < threads.clamp(1, MOST_THREADS) {
            let Some(block) = blocks.next_block()? else { break };
            batch.push(block);
        }
        if batch.is_empty() {
            break;
        }
        for (mut parsed, mut block) in parse_all(&batch, &layout).into_iter().zip(batch.drain(..)) {
            if !open.is_empty() {
                block = [open, block].concat();
                parsed = Rows::parse(&block, &layout);
            }
            let (more, used) = parsed.map_err(|fault| rows.place_after(fault))?;
            rows.append(more)?;
            open = block.split_off(used);
            if open.len() > LONGEST_LINE / 4 {
                return Err(open_quote(&rows));
            }
        }
    }
    if !open.is_empty() {
        return Err(open_quote(&rows));
    }
    layout.notes.extend(rows.notes());
    finish(rows, layout, ty)
}

fn parse_all(blocks: &[Vec<u8>], layout: &Layout) -> Vec<Result<(Rows, usize), Fault>> {
    thread::scope(|scope| {
        let others: Vec<_> = blocks[1..].iter().map(|block| scope.spawn(|| Rows::parse(block, layout))).collect();
        let first = Rows::parse(&blocks[0], layout);
        let others = others.into_iter().map(|other| other.join().unwrap_or_else(|why| std::panic::resume_unwind(why)));
        [first].into_iter().chain(others).collect()
    })
}

fn open_quote(rows: &Rows) -> Fault {
    format!("line {} opens a quote that is never closed", rows.lines + 1).into()
}

fn finish(rows: Rows, layout: Layout, ty: &Type) -> Result<Input, Fault> {
    let (height, width) = (rows.count, layout.destinations.iter().flatten().count());
    let shape = match ty {
        Tree::Leaf(leaf) => match *leaf.sizes {
            [] if height * width == 1 => vec![],
            [_] if height <= 1 || width == 1 => vec![height * width],
            [_, Size::Fixed(fixed)] if width == 0 => vec![0, fixed],
            [_, _] => vec![height, width],
            _ => {
                let wanted = if leaf.sizes.is_empty() { "one value" } else { "a vector: one column, or one row" };
                let (height, width) = (counted(height, "row"), counted(width, "column"));
                return Err(format!("it has {height} and {width}, but the type is {wanted}").into());
            }
        },
        _ => vec![height],
    };
    let mut columns = rows.columns.into_iter();
    let value = ty.try_map(&mut |_| columns.next().map(|column| column.finish(shape.clone())).ok_or("no column"))?;
    Ok(Input { value, notes: layout.notes })
}
