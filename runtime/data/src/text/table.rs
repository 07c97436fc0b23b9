//! All the rows of a text. Each thread reads a block, parses it, and adds it to the columns when its turn comes.

use std::mem;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use raddle_value::{Array, ScalarType, Size, Tree, Type};

use super::blocks::{Blocks, LONGEST_LINE};
use super::layout::Layout;
use super::rows::{Rows, Tally};
use crate::dictionary::Dictionary;
use crate::memory::{Memory, Page};
use crate::parallel::Workers;
use crate::strings::Strings;
use crate::{Binding, Fault, Input, assemble, counted};

/// More threads than this would only wait for the one that is reading.
const MOST_THREADS: usize = 32;
/// Fewer codes than this are not worth starting threads for.
const MANY_ROWS: usize = 1 << 16;

pub struct Table {
    pub columns: Vec<(ScalarType, Memory)>,
    pub height: usize,
    /// How many cells of a row are kept.
    width: usize,
    pub notes: Vec<String>,
    dictionary: Dictionary,
}

#[derive(Default)]
struct Growing {
    columns: Vec<(ScalarType, Memory)>,
    tally: Tally,
    /// For each block so far, the thread that parsed it and its number of rows.
    blocks: Vec<(usize, usize)>,
    /// The start of a row whose quotes run on into the next block.
    open: Vec<u8>,
    /// For the thread that added the last block to prepare.
    pages: Vec<Page>,
    fault: Option<Fault>,
}

struct Shared<'a> {
    layout: &'a Layout,
    /// The columns of strings that the program never reads.
    unread: Vec<usize>,
    /// With how many have been taken.
    blocks: Mutex<(Blocks<'a>, usize)>,
    growing: Mutex<Growing>,
    turn_changed: Condvar,
}

impl Table {
    pub fn read<'a>(blocks: Blocks<'a>, layout: &'a Layout, binding: Binding) -> Result<Self, Fault> {
        let threads = if blocks.has_read_all() { 1 } else { binding.threads.clamp(1, MOST_THREADS) };
        let columns = layout.elements.iter().map(|&element| (element, Memory::default())).collect();
        let growing =
            Growing { columns, tally: Tally { lines: blocks.lines, ..Tally::default() }, ..Growing::default() };
        let texts = (0..layout.elements.len()).filter(|&column| layout.elements[column] == ScalarType::Str);
        let unread = texts.filter(|&column| binding.is_unread(column)).collect();
        let shared = Shared {
            layout,
            unread,
            blocks: (blocks, 0).into(),
            growing: growing.into(),
            turn_changed: Condvar::new(),
        };
        let mut strings: Vec<_> = (0..threads).map(|_| shared.rows().strings).collect();
        thread::scope(|scope| {
            let mut works = strings.iter_mut().enumerate().map(|(worker, strings)| {
                let shared = &shared;
                move || *strings = shared.work(worker)
            });
            let own = works.next();
            // A thread that cannot start leaves its blocks to the others.
            works.for_each(|work| drop(thread::Builder::new().spawn_scoped(scope, work)));
            own.into_iter().for_each(|mut work| work());
        });
        let strings = strings.into_iter().flatten().chain(binding.hinted_strings()).collect();
        shared.growing.into_inner().unwrap_or_else(PoisonError::into_inner).finish(strings, layout, threads)
    }

    /// As a vector, a matrix or the columns of a table.
    pub fn bind(self, ty: &Type) -> Result<Input, Fault> {
        let Self { columns, height, width, notes, dictionary } = self;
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
        let arrays = columns.into_iter().map(|(element, memory)| Array::new(element, shape.clone(), memory));
        let empty = (height == 0).then(|| "it has no rows".into());
        let value = assemble(ty, arrays.map(|array| dictionary.attach(array)))?;
        Ok(Input::from(value).with_notes(notes).with_notes(empty))
    }
}

impl Shared<'_> {
    fn rows(&self) -> Rows<'_> {
        let mut rows = Rows::new(self.layout);
        self.unread.iter().for_each(|&column| rows.strings[column] = Strings::unread());
        rows
    }

    fn work(&self, worker: usize) -> Vec<Strings> {
        let (mut block, mut rows) = (Vec::new(), self.rows());
        loop {
            let (filled, turn) = {
                let (blocks, taken) = &mut *self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
                *taken += 1;
                (blocks.fill(&mut block), *taken - 1)
            };
            if filled.is_ok() && block.is_empty() {
                return rows.strings;
            }
            let parsed = filled.map(|()| rows.parse(&block));
            let growing = self.growing.lock().unwrap_or_else(PoisonError::into_inner);
            let is_early = |growing: &mut Growing| growing.blocks.len() < turn && growing.fault.is_none();
            let mut growing = self.turn_changed.wait_while(growing, is_early).unwrap_or_else(PoisonError::into_inner);
            if growing.fault.is_none() {
                let added = parsed.and_then(|parsed| growing.add(&mut block, parsed, &mut rows, worker));
                growing.fault = added.err().map(|fault| fault.after(growing.tally.lines));
                self.turn_changed.notify_all();
            }
            if growing.fault.is_some() {
                return rows.strings;
            }
            let pages = mem::take(&mut growing.pages);
            drop(growing);
            pages.into_iter().for_each(Page::prepare);
        }
    }
}

impl Growing {
    fn add(
        &mut self,
        block: &mut Vec<u8>,
        mut parsed: Result<usize, Fault>,
        rows: &mut Rows,
        worker: usize,
    ) -> Result<(), Fault> {
        if !self.open.is_empty() {
            block.splice(..0, mem::take(&mut self.open));
            parsed = rows.parse(block);
        }
        self.open = block[parsed?..].to_vec();
        for ((_, column), words) in self.columns.iter_mut().zip(&mut rows.columns) {
            self.pages.extend(column.extend(words.bytes_mut())?);
        }
        self.tally.add(&rows.tally);
        self.blocks.push((worker, rows.tally.rows));
        if self.open.len() > LONGEST_LINE / 4 { Err(self.open_quote()) } else { Ok(()) }
    }

    fn open_quote(&self) -> Fault {
        format!("line {} opens a quote that is never closed", self.tally.lines + 1).into()
    }

    fn finish(mut self, strings: Vec<Strings>, layout: &Layout, threads: usize) -> Result<Table, Fault> {
        if let Some(fault) = self.fault.take().or_else(|| (!self.open.is_empty()).then(|| self.open_quote())) {
            return Err(fault);
        }
        let (height, count) = (self.tally.rows, self.columns.len());
        let has_many_strings = height > MANY_ROWS && layout.elements.contains(&ScalarType::Str);
        let workers = Workers::new(if has_many_strings { threads } else { 1 })?;
        let dictionary = Dictionary::merge(strings, &workers)?;
        let mut runs = Vec::new();
        for (at, (_, column)) in self.columns.iter_mut().enumerate().filter(|(_, column)| column.0 == ScalarType::Str) {
            let (row_bytes, mut rest) = (column.len() / height.max(1), &mut column[..]);
            runs.extend(
                self.blocks
                    .iter()
                    .filter_map(|&(worker, rows)| Some((worker * count + at, rest.split_off_mut(..rows * row_bytes)?))),
            );
        }
        workers.map(runs, |(part, codes)| dictionary.recode(part, codes));

        let notes = layout.notes.iter().cloned().chain(self.tally.notes()).collect();
        let width = layout.destinations.iter().flatten().count();
        Ok(Table { columns: self.columns, height, width, notes, dictionary })
    }
}
