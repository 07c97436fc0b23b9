//! Maps a loop to a GPU: a block of threads for each chunk, and a home for each reduction's cells.
//!
//! No float is ever added atomically, so each cell of each copy has one thread that owns it.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::batches::Batch;
use super::rows::{StagedRows, staged_rows};
use super::teams::{Dealer, Teamwork, arrays_to_share};
use super::warps::{cache_slots, can_combine, helped_loops, helped_resident};
use super::{BLOCK_ADDS, Feeds, Stages, Work, unrolled_size};
use crate::ir::{BinaryOp, Expr, Loop, Node, Op, Operator, Role, Sink, SinkId, Value, Values};
use crate::target::Gpu;

pub const THREADS: usize = 128;

pub const WARP: usize = 32;

/// In a loop whose blocks pass running totals on, each block has a row for each warp, and no more or fewer.
pub const CHAINED_ROWS: usize = THREADS / WARP;

/// What every GPU gives a block, less room for alignment.
pub(super) const SHARED_BYTES: usize = 63 << 10;
const ALIGNMENT_BYTES: usize = 1 << 10;
const SINK_BYTES: usize = 32 << 10;
const STAGED_BYTES: usize = 36 << 10;
const CACHE_BYTES: usize = 6 << 10;

/// A row with no more columns than this stays in registers unasked.
const KEPT_COLUMNS: i128 = 32;

/// Where each thread has its own copy of every sink, no rows are handed over, and the sinks may take that room too.
const PRIVATE_BYTES: usize = 40 << 10;

/// All that the sinks may take where each warp has a copy of some.
const WARP_COPIES_BYTES: usize = 48 << 10;

/// The operations below which a row mostly waits for its reads.
const LIGHT_WORK: f64 = 256.0;

const HEAVY_WORK: f64 = 16384.0;

/// The most cells that a thread keeps in registers for its group.
const REGISTER_CELLS: usize = 64;

/// The most operations in a row of a map that is written out for a whole batch.
const SHORT_ROW: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    /// A copy for each thread, in registers until the block adds the copies up.
    Registers,
    /// A copy for each thread, in shared memory.
    Thread,
    /// Integers: one copy in shared memory, changed atomically.
    BlockAtomic,
    /// Integers: the result itself, changed atomically.
    GridAtomic,
    /// A copy for each warp, in shared memory. Its threads first combine what their rows give to the same cell.
    Warp,
    /// A copy for each group of threads, in shared memory. A thread owns every so many columns.
    Group,
    /// Likewise, with each thread's columns in its registers until the block adds the copies up.
    Columns,
    /// Like `Group`, with the whole block as the group and its partial result as the copy.
    Partial,
}

pub struct Blocks {
    pub homes: FxHashMap<SinkId, Home>,
    /// The early stage has a thread for each row. The late stage has a group of threads, which all run it.
    pub stages: Stages,
    pub is_all_late: bool,
    pub group: usize,
    /// Whether a thread of a group owns rows of the grouped sinks. Otherwise it owns columns.
    pub owns_rows: bool,
    pub teamwork: Teamwork,
    /// Whether each thread must take a run of neighbouring rows, since an operator is not commutative.
    pub in_order: bool,
    /// Small arrays that each block copies into shared memory.
    pub cached: Vec<Value>,
    /// Matrices whose row each thread copies, since it reads that row again and again.
    pub kept_rows: Vec<Value>,
    pub staged: Vec<StagedRows>,
    /// The inner loops, by their indices, that a row's whole warp runs where they are long.
    pub helped: Vec<Value>,
    /// Whether one row for each thread repays a block's start and end.
    pub is_heavy: bool,
    /// Whether each row is a strip of a stencil's cells.
    pub has_strips: bool,
    /// Whether a thread reads for several rows at once.
    pub is_batched: bool,
    /// How many blocks a multiprocessor should have registers for.
    pub resident: Option<usize>,
    /// The size of a block's cache for each sink that is changed in place.
    pub slots: FxHashMap<SinkId, usize>,
}

impl Home {
    pub fn is_grouped(self) -> bool {
        matches!(self, Self::Group | Self::Columns | Self::Partial)
    }

    pub fn is_shared(self) -> bool {
        !matches!(self, Self::GridAtomic | Self::Partial)
    }
}

impl Blocks {
    pub(super) fn plan(node: &Node, parallel: &Loop, values: &Values, gpu: Gpu) -> Self {
        Self::plan_groups(node, parallel, values, gpu, false)
    }

    /// With `in_warps`, a warp runs each row from its start, and its threads own rows of the sinks, however long.
    fn plan_groups(node: &Node, parallel: &Loop, values: &Values, gpu: Gpu, in_warps: bool) -> Self {
        let (body, feeds) = (&parallel.body, Feeds::of(&parallel.body.nodes));
        let copy_bytes = |sink: &Sink| {
            let narrow = Self::block_type(sink, &feeds, values).map(|ty| ty.bytes());
            let wide = |&result: &Value| if sink.is_sum() { 8 } else { values[result].element.bytes().max(4) };
            let cell = narrow.unwrap_or_else(|| sink.results.iter().map(wide).sum());
            values.cells(&sink.shape).map_or(usize::MAX, |cells| cells.saturating_mul(cell))
        };
        let is_chained = values[parallel.index].role == Role::Chained;
        let runs = |sink: &Sink| feeds.to(sink.id).any(|feed| feed.is_running);
        let reductions = parallel.sinks.iter().filter(|sink| sink.operator().is_some() && !runs(sink));
        let reductions = reductions.sorted_by_key(|sink| copy_bytes(sink)).collect_vec();
        // If one large sink needs groups anyway, the others leave it the room.
        let private_bytes = reductions.iter().map(|sink| copy_bytes(sink)).fold(0, usize::saturating_add);
        let all_fit = private_bytes <= PRIVATE_BYTES / THREADS;
        let budget = if all_fit { SINK_BYTES.max(private_bytes * THREADS) } else { SINK_BYTES };
        let (mut homes, mut grouped, mut room) = (FxHashMap::default(), Vec::new(), budget);
        let mut take = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        let by_column = reductions.iter().filter(|sink| !sink.shape.is_empty() && feeds.is_dense(sink.id, values));
        let by_column = by_column.map(|sink| (sink.id, Home::Group)).collect();
        let (shared, none) = (arrays_to_share(node, values), FxHashSet::default());
        let dealer = Dealer { rows: parallel, values, homes: &by_column, group: WARP, owns_rows: false, shared: &none };
        let is_team = is_chained
            || shared.is_some()
            || (reductions.iter().all(|sink| sink.is_commutative()) && dealer.repays_team());
        for &sink in &reductions {
            let is_dense = feeds.is_dense(sink.id, values);
            let all_fit = all_fit && !(is_team && is_dense);
            let home = if (all_fit || sink.shape.is_empty()) && take(copy_bytes(sink).saturating_mul(THREADS)) {
                if is_dense { Home::Registers } else { Home::Thread }
            } else if is_atomic(sink, values)
                && !is_dense
                && copy_bytes(sink) <= SINK_BYTES / 2
                && take(copy_bytes(sink))
            {
                Home::BlockAtomic
            } else if is_atomic(sink, values) && !is_dense && !node.prints() {
                Home::GridAtomic
            } else {
                grouped.push(sink);
                continue;
            };
            homes.insert(sink.id, home);
        }

        let bytes = grouped.iter().map(|sink| copy_bytes(sink)).fold(0, usize::saturating_add);
        let is_plain = !is_team && !node.prints() && reductions.iter().all(|sink| sink.is_commutative());
        let fits = bytes <= (WARP_COPIES_BYTES - (budget - room)) / (THREADS / WARP);
        let mut warp_bytes = 0;
        if is_plain && fits && can_combine(&grouped, &feeds) {
            warp_bytes = bytes * (THREADS / WARP);
            homes.extend(grouped.drain(..).map(|sink| (sink.id, Home::Warp)));
        }

        // Only a single group sees the rows of a block in order.
        let ordered = reductions.iter().filter(|sink| !sink.is_commutative()).collect_vec();
        let is_serial = !grouped.is_empty() && !ordered.is_empty();
        let bytes = grouped.iter().map(|sink| copy_bytes(sink)).fold(0, usize::saturating_add);
        let is_by_rows = !is_team && !is_serial && are_fed_by_rows(&grouped, &feeds, values);
        let cells_in = |group: usize| grouped.iter().map(|sink| own_cells(sink, group, values)).sum::<Option<usize>>();
        let fits_registers = |group: usize| cells_in(group).is_some_and(|cells| cells <= REGISTER_CELLS);
        let owns_rows = in_warps || (is_by_rows && bytes <= room && fits_registers(WARP));
        let owned = |sink: &Sink| Self::owner(&sink.shape, owns_rows);
        let columns = grouped.iter().map(|sink| owned(sink).and_then(|size| values.cells(&[size]))).max().flatten();
        let least = if is_serial {
            THREADS
        } else {
            columns.filter(|_| !is_team).unwrap_or(WARP).next_power_of_two().min(WARP)
        };
        // With two rows of the sinks to a thread, what it loads of a row serves twice as many cells.
        let has_room = owns_rows && !in_warps && least >= 8 && fits_registers(least / 2);
        let least = if has_room { least / 2 } else { least };
        let mut sizes = std::iter::successors(Some(least), |group| (*group < THREADS).then_some(group * 2));
        let group = sizes.find(|group| in_warps || bytes.saturating_mul(THREADS / group) <= room);
        let home = if group.is_some() { Home::Group } else { Home::Partial };
        homes.extend(grouped.iter().map(|sink| (sink.id, home)));
        homes.extend(ordered.iter().filter(|_| is_serial).map(|sink| (sink.id, Home::Partial)));

        let (group, in_order) = (group.unwrap_or(THREADS), !ordered.is_empty() && !is_serial);
        let used = budget - room + if home == Home::Group { bytes * (THREADS / group) } else { 0 };
        let is_grouped = |sink: &SinkId| homes.get(sink).is_some_and(|home| home.is_grouped());
        let mut stages = Stages::split(body, values, |node| is_team || node.outer_sinks().iter().any(is_grouped));
        // Fewer blocks at once cost far less than a whole group that repeats the early stage.
        let whole = gpu.shared_bytes() - ALIGNMENT_BYTES;
        if in_warps || (stages.has_late() && !can_hand_over(&stages, parallel, values, whole - CACHE_BYTES - used)) {
            // Only a warp can share out the reductions within a row.
            let fits = bytes.saturating_mul(THREADS / WARP) <= whole - CACHE_BYTES - (budget - room);
            let is_tall = |sink: &&Sink| values.cells(&sink.shape[..1]) >= Some(2 * WARP);
            if !in_warps && is_by_rows && fits && grouped.iter().all(is_tall) {
                return Self::plan_groups(node, parallel, values, gpu, true);
            }
            stages = Stages::split(body, values, |_| true);
        }
        let shared = &shared.filter(|_| group == WARP).unwrap_or_default();
        let dealer = Dealer { rows: parallel, values, homes: &homes, group, owns_rows, shared };
        let mut teamwork = dealer.deal(&stages.late(body).collect_vec());

        let mut registers = REGISTER_CELLS;
        for sink in grouped.into_iter().filter(|sink| home == Home::Group && feeds.is_dense(sink.id, values)) {
            let is_dealt = feeds.to(sink.id).all(|feed| {
                Self::owner(feed.indices, owns_rows).is_some_and(|column| teamwork.loops.contains_key(&column))
            });
            let columns = owned(sink).and_then(|size| values.cells(&[size])).unwrap_or(1).max(1);
            let cells = values.cells(&sink.shape).unwrap_or(0) / columns * columns.div_ceil(group) * sink.results.len();
            if let Some(left) = registers.checked_sub(cells).filter(|_| is_dealt) {
                registers = left;
                homes.insert(sink.id, Home::Columns);
            }
        }
        let kept_rows = kept_rows(stages.early(body), node, parallel, values);
        let is_all_late = stages.has_late() && stages.early(body).next().is_none();
        let is_in_step = is_plain && !stages.has_late();
        let helped = if is_in_step { helped_loops(node, parallel, values) } else { Vec::new() };
        teamwork.loops.extend(helped.iter().map(|&index| (index, WARP)));
        // Long work hides the time that its reads take. A batch works out each index twice, which a flattened
        // nest repays only if NVRTC could not move its reads past a branch.
        let is_flat = !body.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_)));
        let may_branch = body.any(&mut |node| match node.op {
            Op::Scalar(expr) => expr.cost() > 1 && values[node.results[0]].element.is_float(),
            _ => matches!(node.op, Op::Check { .. } | Op::If { .. }),
        });
        let divides_index = body.any(&mut |node| matches!(node.op, Op::Scalar(Expr::Binary(BinaryOp::FloorDiv, ..))));
        let is_short_map = is_flat
            && (may_branch || !divides_index)
            && unrolled_size(body, values).is_some_and(|size| size <= SHORT_ROW);
        let work = Work::of(&body.nodes, values, &|_| true).estimate(values);
        let is_light = work < LIGHT_WORK;
        let is_batched = is_in_step && helped.is_empty() && if reductions.is_empty() { is_short_map } else { is_light };
        let taken = handed_bytes(&stages, parallel, values).unwrap_or(SHARED_BYTES) + used + CACHE_BYTES;
        let can_stage = if stages.has_late() { !is_serial } else { is_in_step && helped.is_empty() }
            && !homes.values().any(|home| matches!(home, Home::Warp | Home::GridAtomic));
        let room = if can_stage { gpu.shared_bytes().saturating_sub(taken).min(STAGED_BYTES) } else { 0 };
        let slots = cache_slots(
            parallel,
            &homes,
            gpu.shared_bytes().saturating_sub(taken + warp_bytes + ALIGNMENT_BYTES),
            values,
        );
        teamwork.shared_bytes = if slots.is_empty() { whole.saturating_sub(taken) } else { 0 };
        Self {
            staged: staged_rows(stages.early(body), node, parallel, values, room),
            resident: helped_resident(parallel, &helped),
            helped,
            has_strips: values[parallel.index].role == Role::Strips,
            is_heavy: work > HEAVY_WORK,
            is_batched: is_batched && Batch::of(parallel, false, values, &|_| true).is_some(),
            slots,
            homes,
            stages,
            is_all_late,
            group,
            owns_rows,
            teamwork,
            in_order,
            kept_rows,
            cached: cached(node, parallel, values),
        }
    }

    /// The index, or the size, along the axis that a group's threads share out.
    pub fn owner(indices: &[Value], owns_rows: bool) -> Option<Value> {
        if owns_rows { indices.first().copied() } else { indices.last().copied() }
    }

    /// The rows that a block works on at once.
    pub fn tile(&self) -> usize {
        if self.is_all_late { THREADS / self.group } else { THREADS }
    }

    /// The room that a value takes among those of a tile's rows. A row of an odd number of 16-byte pieces is stored and
    /// loaded in vectors, with no two threads meeting in a bank.
    pub fn pitch(value: Value, values: &Values) -> Option<usize> {
        values.cells(&values[value].shape).map(|cells| Self::padded(cells, values[value].element.bytes()))
    }

    pub(super) fn padded(cells: usize, bytes: usize) -> usize {
        let piece = 16 / bytes;
        if cells < piece { cells | 1 } else { (cells.div_ceil(piece) | 1) * piece }
    }

    /// The type of a sum's copies, where that is not the type of its total.
    pub fn block_type(sink: &Sink, feeds: &Feeds, values: &Values) -> Option<raddle_value::ScalarType> {
        feeds.block_type(sink, values).filter(|_| feeds.adds(sink.id, values) <= BLOCK_ADDS / THREADS)
    }

    /// How many copies of a sink a block has.
    pub fn copies(&self, home: Home) -> usize {
        match home {
            Home::Registers | Home::Thread => THREADS,
            Home::Warp => THREADS / WARP,
            Home::Group | Home::Columns => THREADS / self.group,
            Home::BlockAtomic | Home::GridAtomic | Home::Partial => 1,
        }
    }

    /// Whether the threads of a warp start and end their rows together.
    pub fn is_in_step(&self) -> bool {
        let stages_rows = !self.staged.is_empty() && !self.stages.has_late();
        stages_rows || self.is_batched || !self.helped.is_empty() || self.homes.values().any(|&home| home == Home::Warp)
    }

    /// Whether a thread has few rounds of each inner loop, or not as many as its neighbours, so that none should be unrolled.
    pub fn has_brief_loops(&self) -> bool {
        self.has_strips || !self.teamwork.shared.is_empty()
    }

    /// Whether a group is more than a warp, so that its threads meet only at a block's barrier.
    pub fn spans_warps(&self) -> bool {
        self.group > WARP
    }

    pub(super) fn describe(&self, parallel: &Loop, values: &Values) -> Vec<String> {
        let mut phrases = vec![match self.is_all_late {
            true => format!("a row for each {} threads, which deal out its inner loops", self.group),
            false if self.has_strips => format!("a strip of cells for each thread, in blocks of {THREADS}"),
            false => format!("a row for each thread, in blocks of {THREADS}"),
        }];
        let name = |value: Value| values[value].name.as_deref().unwrap_or("an array").to_owned();
        phrases.extend(self.cached.iter().map(|&array| format!("{} cached in shared memory", name(array))));
        phrases.extend(self.staged.iter().map(|rows| format!("rows of {} loaded by whole warps", name(rows.array))));
        phrases.extend((!self.teamwork.shared.is_empty()).then(|| "one copy of the row's long arrays".to_owned()));
        phrases.extend((!self.helped.is_empty()).then(|| "long inner loops run by the row's warp".to_owned()));
        for sink in &parallel.sinks {
            let place = match self.homes.get(&sink.id) {
                None if sink.operator().is_some() => "one pass, from block to block".to_owned(),
                None => continue,
                Some(Home::Registers) => "each thread's registers".to_owned(),
                Some(Home::Thread) => "shared memory, a copy for each thread".to_owned(),
                Some(Home::Warp) => "shared memory, a copy for each warp".to_owned(),
                Some(Home::BlockAtomic) => "shared memory, by integer atomics".to_owned(),
                Some(Home::GridAtomic) => "place, by integer atomics".to_owned(),
                Some(Home::Group) => {
                    format!("shared memory, a copy for each {} threads, which share out its columns", self.group)
                }
                Some(Home::Columns) => {
                    format!("the registers of each {} threads, which share out its columns", self.group)
                }
                Some(Home::Partial) => "a copy for each block, whose threads share out its columns".to_owned(),
            };
            phrases.push(format!("{} reduced in {place}", name(sink.results[0])));
        }
        phrases
    }
}

/// Whether a thread that owns whole rows of each sink can share out all the work of the loop over those rows.
fn are_fed_by_rows(sinks: &[&Sink], feeds: &Feeds, values: &Values) -> bool {
    sinks.iter().all(|sink| {
        let is_outermost = feeds
            .to(sink.id)
            .all(|feed| feed.loops.first().is_some_and(|rows| feed.indices.first() == Some(&rows.index)));
        let has_rows = sink.shape.get(..1).and_then(|height| values.cells(height)) >= Some(8);
        has_rows && is_outermost && feeds.is_dense(sink.id, values)
    })
}

/// What a thread holds of a sink whose rows a group shares out.
fn own_cells(sink: &Sink, group: usize, values: &Values) -> Option<usize> {
    Some(values.cells(sink.shape.get(..1)?)?.div_ceil(group) * values.cells(&sink.shape[1..])? * sink.results.len())
}

pub(super) fn is_atomic(sink: &Sink, values: &Values) -> bool {
    let element = values[sink.results[0]].element;
    matches!(sink.operator(), Some(Operator::Binary(op)) if *op != BinaryOp::Mul)
        && !element.is_float()
        && element.bytes() >= 4
}

fn handed_bytes(stages: &Stages, parallel: &Loop, values: &Values) -> Option<usize> {
    let handed = stages.handed_over(&parallel.body, values).into_iter();
    handed.map(|value| Blocks::pitch(value, values)?.checked_mul(values[value].element.bytes() * THREADS)).sum()
}

/// The threads of a group read one copy of what a row hands over, so it must be small and never overwritten.
fn can_hand_over(stages: &Stages, parallel: &Loop, values: &Values, room: usize) -> bool {
    let handed = stages.handed_over(&parallel.body, values);
    let fits = !parallel.body.nodes.iter().any(Node::prints)
        && handed_bytes(stages, parallel, values).is_some_and(|bytes| bytes <= room);
    let takes_over = |node: &Node| {
        let results = node.blocks().into_iter().flat_map(|block| block.results.clone());
        node.overwrites().into_iter().chain(results).any(|array| values.is_array(array) && handed.contains(&array))
    };
    fits && !stages.late(&parallel.body).any(|node| node.any(&mut |node| takes_over(node)))
}

/// The matrices with wide rows of which a nest of two inner loops reads this iteration's. In a thread's own memory,
/// neighbouring threads' cells lie side by side.
fn kept_rows<'a>(early: impl Iterator<Item = &'a Node>, node: &Node, parallel: &Loop, values: &Values) -> Vec<Value> {
    let (inside, mut arrays) = (node.definitions(values), Vec::new());
    for middle in early.filter_map(Node::as_loop).filter(|middle| values[middle.extent].range.1 >= 4) {
        for inner in middle.body.nodes.iter().filter(|node| !node.blocks().is_empty()) {
            inner.walk(&mut |node| match &node.op {
                Op::Read { array, indices } if matches!(indices[..], [row, column] if row == parallel.index && !values.depends_on(column, middle.index)) => {
                    let shape = &values[*array].shape;
                    let is_wide = values.estimate(shape[1]).is_some_and(|width| width > KEPT_COLUMNS);
                    arrays.extend((is_wide && !inside.contains(array) && values.proves_at_most(parallel.index, 1, shape[0])).then_some(*array));
                }
                _ => {}
            });
        }
    }
    arrays.into_iter().unique().collect()
}

/// The small arrays from outside that inner loops read.
fn cached(node: &Node, parallel: &Loop, values: &Values) -> Vec<Value> {
    let (inside, mut arrays, mut room) = (node.definitions(values), Vec::new(), CACHE_BYTES);
    for inner in parallel.body.nodes.iter().filter(|node| !node.blocks().is_empty()) {
        inner.walk(&mut |node| match node.op {
            Op::Read { array, .. } if !inside.contains(&array) && !arrays.contains(&array) => {
                let bytes = values
                    .cells(&values[array].shape)
                    .map(|cells| (cells * values[array].element.bytes()).next_multiple_of(16));
                if let Some(bytes) =
                    bytes.filter(|bytes| (1..=room).contains(bytes) && values.constant(parallel.extent).is_none())
                {
                    room -= bytes;
                    arrays.push(array);
                }
            }
            _ => {}
        });
    }
    arrays
}
