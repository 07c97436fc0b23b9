//! Which columns a type takes, and the filling of its arrays from pieces of a table, side by side.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Schema};
use raddle_value::{Array, ArrayType, ScalarType, Size};

use super::convert::{self, Converter, is_list};
use crate::dictionary::Dictionary;
use crate::memory::{self, Memory};
use crate::parallel::Workers;
use crate::strings::Strings;
use crate::{Binding, Fault, Input, assemble, choose_columns, counted, guarded, missing_note, number};

/// A batch of about this many cells stays in the cache between decoding and converting.
const BATCH_CELLS: usize = 1 << 16;

/// Consecutive rows, which one thread decodes.
pub struct Piece<'a> {
    /// What a message about them starts with, and how many rows of their file come before them.
    pub place: &'a str,
    pub start: usize,
    pub rows: usize,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, Fault>> + Send + 'a>,
}

pub struct Plan<'a> {
    binding: Binding<'a>,
    /// The top-level columns that are needed, in order.
    pub roots: Vec<usize>,
    /// For each leaf of the type, the columns that lie side by side in it. One that is left as zeros has none.
    sources: Vec<Vec<Source>>,
}

#[derive(Clone)]
struct Source {
    name: String,
    data_type: DataType,
    /// Among the columns of the roots, once structs are flattened.
    position: usize,
}

/// What a piece met, apart from values.
#[derive(Default)]
pub struct Findings {
    /// For each array of strings that is filled.
    pub strings: Vec<Strings>,
    pub missing_numbers: usize,
    pub missing_strings: usize,
}

impl<'a> Plan<'a> {
    /// `is_sound` says whether a root is known to bind to an element type without a fault or a note.
    pub fn new(
        schema: &Schema,
        binding: Binding<'a>,
        is_sound: impl Fn(usize, ScalarType) -> bool,
    ) -> Result<Self, Fault> {
        let mut columns = Vec::new();
        for (root, field) in schema.fields().iter().enumerate() {
            let flat = Schema::new(vec![field.clone()]).normalize(".", None)?;
            columns.extend(flat.fields().iter().map(|field| (root, field.clone())));
        }
        let names: Vec<_> = columns.iter().map(|(_, field)| field.name().trim_start_matches('.').to_owned()).collect();
        let mut chosen = choose_columns(&names, binding, |at| is_list(columns[at].1.data_type()))?;
        if chosen.iter().any(Vec::is_empty) {
            return Err("it has no columns".into());
        }
        for (leaf, (own, ty)) in chosen.iter_mut().zip(binding.ty.leaves()).enumerate() {
            if is_sound(columns[own[0]].0, ty.element) && binding.is_unread(leaf) {
                own.clear();
            }
        }
        let mut is_needed = vec![false; schema.fields().len()];
        chosen.iter().flatten().for_each(|&at| is_needed[columns[at].0] = true);
        let positions = columns
            .iter()
            .scan(0, |before, (root, _)| Some(std::mem::replace(before, *before + usize::from(is_needed[*root]))));
        let positions: Vec<_> = positions.collect();
        let source = |&at: &usize| Source {
            name: names[at].clone(),
            data_type: columns[at].1.data_type().clone(),
            position: positions[at],
        };
        let sources = chosen.iter().map(|own| own.iter().map(source).collect()).collect();
        Ok(Self { binding, roots: (0..is_needed.len()).filter(|&root| is_needed[root]).collect(), sources })
    }

    pub fn width(&self) -> usize {
        self.sources.iter().map(Vec::len).sum::<usize>().max(1)
    }

    /// An odd number of 64 rows, since columns whose size is a power of two would collide in the cache.
    pub fn batch_rows(&self) -> usize {
        let cells = if self.has_lists() { BATCH_CELLS / 64 } else { BATCH_CELLS };
        64 * ((cells / self.width() / 64).clamp(4, 126) | 1)
    }

    pub fn has_lists(&self) -> bool {
        self.sources.iter().flatten().any(|source| is_list(&source.data_type))
    }

    /// `first` starts the table. It gives the lengths of lists; if it is the whole table, its memory may be shared.
    pub fn bind(&self, first: Option<&RecordBatch>, pieces: Vec<Piece>) -> Result<Input, Fault> {
        let height =
            pieces.iter().try_fold(0usize, |rows, piece| rows.checked_add(piece.rows)).ok_or("it has too many rows")?;
        let first = first.map(flatten).transpose()?;
        let (leaves, mut targets) = (self.binding.ty.leaves(), Vec::new());
        for (ty, sources) in leaves.iter().zip(&self.sources) {
            let start = first.as_ref().zip(sources.first()).map(|(columns, source)| &columns[source.position]);
            targets.push(Target::new(ty, sources, height, start)?);
        }
        let copied = targets.iter().filter(|target| target.is_filled());
        let bytes =
            copied.map(|target| memory::byte_count(target.element, &target.shape)).collect::<Result<Vec<_>, _>>()?;
        memory::require(bytes.into_iter().fold(0, usize::saturating_add))?;
        let memories = targets.iter().map(|target| {
            Memory::for_cells(target.element, if target.shared.is_some() { &[0] } else { &target.shape })
        });
        let mut memories = memories.collect::<Result<Vec<_>, _>>()?;

        if let Some(listener) = self.binding.outline {
            let zeros = targets.iter().map(|Target { element, shape, .. }| {
                Memory::for_cells(*element, shape).map(|memory| Array::new(*element, shape.clone(), memory))
            });
            let zeros =
                zeros.collect::<Result<Vec<_>, _>>().ok().and_then(|zeros| assemble(self.binding.ty, zeros).ok());
            zeros.into_iter().for_each(|outline| drop(listener.send(outline)));
        }

        let heights: Vec<_> = pieces.iter().map(|piece| piece.rows).collect();
        let has_work = targets.iter().any(Target::is_filled);
        let is_large = has_work && height.saturating_mul(self.width()) > BATCH_CELLS;
        let workers = Workers::new(if is_large { self.binding.threads.min(pieces.len()) } else { 1 })?;
        self.binding.expect_work(height as u64);
        let tasks = pieces.into_iter().zip(share_out(&mut memories, &targets, &heights));
        let findings = workers.map(tasks.filter(|_| has_work).collect(), |(piece, outs)| {
            let place = piece.place;
            guarded(|| self.fill(piece, &targets, outs)).map_err(|fault| format!("{place}{}", fault.why))
        });
        let findings = findings.into_iter().collect::<Result<Vec<_>, _>>()?;

        let missing_strings = findings.iter().map(|found| found.missing_strings).sum();
        let empty =
            (missing_strings > 0).then(|| format!("{} read as \"\"", counted(missing_strings, "missing string")));
        let missing = missing_note(findings.iter().map(|found| found.missing_numbers).sum());
        // The zeros of an array that is not filled must be the codes of some string.
        let zero =
            targets.iter().any(|target| target.element == ScalarType::Str && !target.is_filled()).then(Strings::unread);
        let parts =
            findings.into_iter().flat_map(|found| found.strings).chain(self.binding.hinted_strings()).chain(zero);
        let dictionary = Dictionary::merge(parts.collect(), &workers)?;
        let outs =
            share_out(&mut memories, &targets, &heights).into_iter().flat_map(|outs| outs.into_iter().zip(&targets));
        let codes = outs.filter(|(_, target)| target.takes_strings()).map(|(codes, _)| codes);
        workers.map(codes.enumerate().collect(), |(part, codes)| dictionary.recode(part, codes));
        let units = targets.iter().flat_map(|target| {
            target.sources.iter().filter_map(|source| {
                Some(format!(
                    "column `{}` is read as {}",
                    source.name,
                    convert::time_unit(&source.data_type, target.element)?
                ))
            })
        });
        let notes: Vec<_> =
            units.chain(missing).chain(empty).chain((height == 0).then(|| "it has no rows".into())).collect();
        let arrays =
            targets.into_iter().zip(memories).map(|(Target { element, shape, shared, .. }, memory)| match shared {
                Some(shared) => Array::new(element, shape, shared),
                None => dictionary.attach(Array::new(element, shape, memory)),
            });
        Ok(Input::from(assemble(self.binding.ty, arrays)?).with_notes(notes))
    }

    fn fill(&self, piece: Piece, targets: &[Target], mut outs: Vec<&mut [u8]>) -> Result<Findings, Fault> {
        let (mut findings, mut scratch, mut done) = (Findings::default(), Vec::<u64>::new(), 0);
        let converters = targets.iter().map(|target| {
            let slot = findings.strings.len();
            findings.strings.extend(target.takes_strings().then(Strings::default));
            target.sources.iter().map(|_| Converter::new(target.element, slot)).collect()
        });
        let mut converters: Vec<Vec<_>> = converters.collect();
        let miscounted = || {
            format!(
                "its contents are damaged: from row {}, it does not have the {} that it claims",
                piece.start + 1,
                counted(piece.rows, "row")
            )
        };
        for batch in piece.batches {
            let batch = batch?;
            let (columns, rows) = (flatten(&batch)?, batch.num_rows());
            for ((target, out), converters) in
                targets.iter().zip(&mut outs).zip(&mut converters).filter(|((target, _), _)| target.is_filled())
            {
                let out = out.split_off_mut(..rows * target.row_bytes()).ok_or_else(miscounted)?;
                let width = target.sources.len();
                scratch.resize(scratch.len().max(if width > 1 { out.len().div_ceil(8) } else { 0 }), 0);
                let by_column =
                    if width > 1 { &mut bytemuck::cast_slice_mut(&mut scratch)[..out.len()] } else { &mut *out };
                let column_bytes = by_column.len() / width;
                for (at, (source, converter)) in target.sources.iter().zip(converters).enumerate() {
                    let fault =
                        |(row, why)| format!("row {}, column `{}`: {why}", piece.start + done + row + 1, source.name);
                    let cells = convert::unnest(&columns[source.position], &target.lists).map_err(fault)?;
                    (converter.convert(&cells, &mut by_column[at * column_bytes..][..column_bytes], &mut findings))
                        .map_err(|(cell, why)| fault((cell / target.lists.iter().product::<usize>().max(1), why)))?;
                }
                if width > 1 {
                    number::transpose(&bytemuck::cast_slice(&scratch)[..out.len()], target.element, width, out);
                }
            }
            done += rows;
            self.binding.advance(rows);
        }
        if done == piece.rows { Ok(findings) } else { Err(miscounted().into()) }
    }
}

/// One array of the value.
struct Target<'a> {
    element: ScalarType,
    shape: Vec<usize>,
    sources: &'a [Source],
    /// The length of the lists in its column, at each depth.
    lists: Vec<usize>,
    shared: Option<convert::Shared>,
}

impl<'a> Target<'a> {
    fn new(ty: &ArrayType, sources: &'a [Source], height: usize, start: Option<&ArrayRef>) -> Result<Self, Fault> {
        let fixed = |axis: usize| if let Some(Size::Fixed(len)) = ty.sizes.get(axis) { *len } else { 0 };
        let depth = sources.first().map_or(0, |source| convert::list_depth(&source.data_type));
        let lists = start.map_or_else(|| (1..=depth).map(fixed).collect(), convert::list_lengths);
        let shape = match (ty.sizes.len(), depth) {
            (0, 0) if height == 1 => vec![],
            (2, 0) => vec![height, sources.len()],
            (rank, _) if rank == depth + 1 => [&[height], &*lists].concat(),
            (rank, _) => {
                let Source { name, data_type, .. } = &sources[0];
                return Err(format!(
                    "column `{name}` has {} of {data_type}, but the type has rank {rank}",
                    counted(height, "row")
                )
                .into());
            }
        };
        let whole = start.filter(|start| start.len() == height && sources.len() == 1);
        let shared = whole.and_then(|whole| convert::share(&convert::unnest(whole, &lists).ok()?, ty.element));
        Ok(Self { element: ty.element, shape, sources, lists, shared })
    }

    fn is_filled(&self) -> bool {
        self.shared.is_none() && !self.sources.is_empty()
    }

    fn takes_strings(&self) -> bool {
        self.element == ScalarType::Str && self.is_filled()
    }

    fn row_bytes(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * self.element.bytes()
    }
}

/// For each piece, its rows of each array.
fn share_out<'m>(memories: &'m mut [Memory], targets: &[Target], heights: &[usize]) -> Vec<Vec<&'m mut [u8]>> {
    let mut rests: Vec<_> = memories.iter_mut().map(|memory| &mut memory[..]).collect();
    let mut piece = |rows: usize| {
        rests
            .iter_mut()
            .zip(targets)
            .map(|(rest, target)| rest.split_off_mut(..rows * target.row_bytes()).unwrap_or_default())
            .collect()
    };
    heights.iter().map(|&rows| piece(rows)).collect()
}

fn flatten(batch: &RecordBatch) -> Result<Vec<ArrayRef>, Fault> {
    let has_structs = batch.columns().iter().any(|column| matches!(column.data_type(), DataType::Struct(_)));
    Ok(if has_structs { batch.normalize(".", None)?.columns().into() } else { batch.columns().into() })
}
