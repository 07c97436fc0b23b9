//! How a block's threads divide their rows: one each, or a group of threads to a row, which deals out its inner loops.

use itertools::Itertools;
use raddle_value::ScalarType;

use crate::ir::{BinaryOp, Loop, Op, Operator, Value};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::place::{Cell, Place};
use crate::lower::sinks::Store;
use crate::mapping::{Blocks, Home, Split, THREADS, WARP, needs_order};

/// With wider rows, what all blocks ask for in advance would leave the cache before its use.
const NARROW_ROW_BYTES: usize = 64;

/// Threads that all run the same row.
#[derive(Clone)]
pub struct Group {
    /// This thread's number among them.
    member: Expr,
    size: usize,
    /// The index of the loop that they are dealing out, and how many of them take part in each round of it.
    dealing: Option<(Value, usize)>,
}

impl Group {
    pub fn new(member: Expr, size: usize) -> Self {
        Self { member, size, dealing: None }
    }
}

impl<'a> Lowering<'a> {
    pub fn span_of_rows(&mut self, plan: &'a Blocks, parallel: &'a Loop, rows: Range, thread: &Expr) {
        let Range { start, end, .. } = rows;
        let name = self.name_of(parallel.index, "i");
        if plan.in_order {
            let each = self.atom("rows_per_thread", (end.clone() - start.clone()).div_ceil(THREADS.into()));
            let first = self.atom("first", start + thread.clone() * each.clone());
            self.rows(parallel, Range::new(first.clone(), (first + each).min(end)));
        } else if plan.is_in_step() {
            self.rows_in_step(plan, parallel, Range::new(start, end), thread);
        } else if !plan.stages.has_late() {
            let is_flat = parallel.body.nodes.iter().all(|node| node.blocks().is_empty());
            let unroll = self.unroll(None, &parallel.body).filter(|_| is_flat).map(|rounds| rounds.min(4));
            self.each(&name, Range { unroll, ..Range::new(start + thread.clone(), end).by(THREADS) }, |this, index| {
                this.prefetch_rows(plan, parallel, &index);
                this.early_stage(plan, parallel, index);
            });
        } else if plan.is_all_late {
            self.group = Some(Group::new(self.atom("member", thread.clone() % plan.group), plan.group));
            self.each(&name, Range::new(start + thread.clone() / plan.group, end).by(plan.tile()), |this, index| {
                this.at_index(parallel, index, |this| this.nodes(&parallel.body.nodes));
            });
            self.group = None;
        } else {
            self.two_stages(plan, parallel, Range::new(start, end), thread);
        }
    }

    /// Each thread starts a row, and hands it over through shared memory. Its group then ends each of their rows.
    fn two_stages(&mut self, plan: &'a Blocks, parallel: &'a Loop, rows: Range, thread: &Expr) {
        let (body, end, name) = (&parallel.body, rows.end.clone(), self.name_of(parallel.index, "i"));
        let handed = plan.stages.handed_over(body, self.values).into_iter().map(|value| {
            let (pitch, name) =
                (Blocks::pitch(value, self.values).unwrap_or(1), format!("{}_rows", self.name_of(value, "value")));
            (value, self.shared(&name, self.values[value].element, pitch * THREADS), pitch)
        });
        let handed = handed.collect_vec();
        let barrier = if plan.spans_warps() { Intrinsic::SyncBlock } else { Intrinsic::SyncWarp };
        self.each("tile", rows.by(THREADS), |this, tile| {
            let index = this.atom(&name, tile.clone() + thread.clone());
            this.prefetch_rows(plan, parallel, &index);
            this.stage_rows(plan, parallel, &index, &end);
            this.when(index.clone().less(end.clone()), |this| {
                this.early_stage(plan, parallel, index);
                for (value, place, pitch) in &handed {
                    let own = place.lane(thread.clone() * *pitch);
                    match this.arrays.get(value).cloned() {
                        Some(array) => this.copy(&own, &array, this.cells(&this.values[*value].shape)),
                        None => this.write(&own, 0.into(), this.get(*value)),
                    }
                }
            });
            this.perform(barrier, Vec::new());
            let member = this.atom("member", thread.clone() % plan.group);
            let first = this.atom("first", thread.clone() - member.clone());
            let rows = (end - tile.clone() - first.clone()).min(plan.group.into());
            this.group = Some(Group::new(member, plan.group));
            this.each("row", Range { unroll: Some(4), ..Range::new(0, rows) }, |this, row| {
                let row = this.atom("slot", first + row);
                handed
                    .iter()
                    .for_each(|(value, place, pitch)| this.take_over(*value, place.lane(row.clone() * *pitch)));
                let index = this.atom(&name, tile + row);
                this.at_index(parallel, index, |this| this.nodes(plan.stages.late(body)));
            });
            this.group = None;
            this.perform(barrier, Vec::new());
        });
    }

    pub fn early_stage(&mut self, plan: &'a Blocks, parallel: &'a Loop, index: Expr) {
        for &array in &plan.kept_rows {
            let (info, from) = (&self.values[array], self.arrays[&array].clone());
            let (row, width) = (
                self.new_local(&format!("{}_row", self.name_of(array, "array")), info.element, &info.shape[1..], None),
                self.get(info.shape[1]),
            );
            let unroll = width.as_integer().map(|width| width.min(256) as usize);
            let staged = self.kept_rows.get(&(array, parallel.index)).cloned();
            let from = staged.unwrap_or_else(|| from.lane(self.atom("first", index.clone() * width.clone())));
            self.each("column", Range { unroll, ..Range::new(0, width) }, |this, column| {
                this.write(&row, column.clone(), from.read(column))
            });
            self.kept_rows.insert((array, parallel.index), row);
        }
        self.at_index(parallel, index, |this| this.nodes(plan.stages.early(&parallel.body)));
        self.kept_rows.clear();
    }

    /// Asks for the rows of this thread's next iteration, which hides their latency behind inner loops.
    fn prefetch_rows(&mut self, plan: &Blocks, parallel: &Loop, index: &Expr) {
        let (mut arrays, mut has_loops) = (Vec::new(), false);
        parallel.body.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if indices[0] == parallel.index => arrays.push(*array),
            op => has_loops |= matches!(op, Op::Loop(_)),
        });
        let is_narrow = |array: Value| {
            self.values
                .padded_cells(&self.values[array].shape[1..])
                .is_some_and(|cells| cells * self.values[array].element.bytes() <= NARROW_ROW_BYTES)
        };
        arrays.retain(|array| {
            has_loops && is_narrow(*array) && self.kernel().is_outer(*array) && !plan.cached.contains(array)
        });
        for array in arrays.into_iter().unique() {
            let (shape, pointer, next) = (&self.values[array].shape, self.arrays[&array].var, index.clone() + THREADS);
            self.when(next.clone().less(self.get(shape[0])), |this| {
                this.perform(Intrinsic::Prefetch, vec![Expr::offset(pointer, next * this.cells(&shape[1..]))]);
            });
        }
    }

    pub fn blocks(&self) -> Option<&'a Blocks> {
        match &self.kernel.as_ref()?.mapping.split {
            Split::Blocks(plan) => Some(plan),
            _ => None,
        }
    }

    /// Starts to deal out a loop if the mapping says so, and gives the number of rounds that this thread runs.
    pub fn begin_dealing(&mut self, inner: &Loop) -> Option<Expr> {
        let (width, extent) = (*self.blocks()?.teamwork.loops.get(&inner.index)?, self.get(inner.extent));
        let group = self.group.as_mut()?;
        let width = width.min(group.size);
        group.dealing = Some((inner.index, width));
        let is_scan = inner.sinks.iter().any(|sink| needs_order(inner, sink));
        let skipped = if extent.as_constant().is_some() || is_scan { 0.into() } else { group.member.clone() % width };
        let ty = if self.values[inner.extent].range.1 < 1 << 30 { ScalarType::U32 } else { ScalarType::I64 };
        let [extent, padding, skipped, width] =
            [extent, (width - 1).into(), skipped, width.into()].map(|number| number.cast(ty));
        Some(self.atom("rounds", ((extent + padding - skipped) / width).cast(ScalarType::I64)))
    }

    pub fn dealing_width(&self) -> Option<usize> {
        Some(self.group.as_ref()?.dealing?.1)
    }

    /// This thread's index in a round of a loop, and whether that is one of the loop's iterations.
    pub fn dealt_index(&self, inner: &Loop, round: Expr) -> (Expr, Expr) {
        let Some((group, (_, width))) =
            self.group.as_ref().and_then(|group| Some((group, group.dealing.filter(|loop_| loop_.0 == inner.index)?)))
        else {
            return (round, Expr::truth(true));
        };
        let (index, extent) = (round * width + group.member.clone() % width, self.get(inner.extent));
        let is_ragged = extent.as_integer().is_some_and(|extent| extent % width as i128 != 0);
        (index.clone(), if is_ragged { index.less(extent) } else { Expr::truth(true) })
    }

    /// Gives every thread the totals of a loop that was dealt out.
    pub fn end_dealing(&mut self, inner: &'a Loop) {
        let Some((member, (_, width))) =
            self.group.as_mut().and_then(|group| Some((group.member.clone(), group.dealing.take()?)))
        else {
            return;
        };
        let reductions =
            inner.sinks.iter().filter(|sink| sink.operator().is_some() && !needs_order(inner, sink)).collect_vec();
        self.when(Expr::truth(!reductions.is_empty()), |this| this.perform(Intrinsic::SyncWarp, Vec::new()));
        reductions.into_iter().for_each(|sink| self.merge_in_warp(&self.stores[&sink.id].clone(), &member, width));
    }

    /// Gives each run of `width` threads of a warp the total of their copies.
    pub fn merge_in_warp(&mut self, store: &Store<'a>, member: &Expr, width: usize) {
        self.each("cell", Range::cells(self.cells(&store.sink.shape)), |this, cell| {
            let mut totals = store.read(&cell);
            if let Some(ops) = this.warp_instructions(store).filter(|_| width == WARP) {
                for ((place, total), op) in store.places.iter().zip(totals).zip(ops) {
                    this.write(place, cell.clone(), Expr::intrinsic(total.ty, Intrinsic::Across(op), vec![total]));
                }
                return;
            }
            for distance in std::iter::successors(Some(width / 2), |distance| (*distance > 1).then_some(distance / 2)) {
                let other = |total: &Expr| this.snapshot("other", total.clone().in_thread(member.clone() + distance));
                let others = totals.iter().map(other).map(Expr::from).collect();
                totals = this.merge(store.sink, totals, others, false);
            }
            for (place, total) in store.places.iter().zip(totals) {
                this.write(place, cell.clone(), total.in_thread(member.clone() / width * width));
            }
        });
    }

    /// The operator of each component, if a warp has an instruction for each.
    fn warp_instructions(&self, store: &Store) -> Option<Vec<BinaryOp>> {
        let ops = match store.sink.operator()? {
            Operator::Binary(op) => vec![*op],
            Operator::Custom(lambda) => lambda.built_ins(self.values)?,
            Operator::Best { .. } => return None,
        };
        let is_narrow = store.elements().iter().all(|element| matches!(element, ScalarType::I32 | ScalarType::U32));
        (is_narrow && !ops.contains(&BinaryOp::Mul)).then_some(ops)
    }

    /// This thread's number in its warp, if the warp is dealing out a loop.
    pub fn dealing_member(&self, inner: &Loop) -> Option<Expr> {
        let group = self.group.as_ref()?;
        group.dealing.filter(|dealing| dealing.0 == inner.index).map(|(_, width)| group.member.clone() % width)
    }

    /// Room for this thread's share of an array that its group deals out.
    pub fn new_dealt(&mut self, name: &str, element: ScalarType, shape: &[Value], width: usize) -> Place {
        let (mut sizes, axis) = (self.capacities(shape).unwrap_or_default(), self.dealt_axis(shape));
        sizes[axis] = sizes[axis].clone().div_ceil(width.into());
        Place { dealt: Some((axis, width)), ..self.new_sized(name, element, sizes, None) }
    }

    pub fn dealt_axis(&self, shape: &[Value]) -> usize {
        if self.blocks().is_some_and(|plan| plan.owns_rows) { 0 } else { shape.len().saturating_sub(1) }
    }

    pub fn dealt_width(&self, array: Value) -> Option<usize> {
        self.blocks().filter(|plan| plan.teamwork.arrays.contains(&array)).map(|plan| plan.group)
    }

    /// The cell that some indices name in a place, which may hold only this thread's columns.
    pub fn cell_in(&self, place: &Place, shape: &[Value], indices: &[Value]) -> Cell {
        let Some((dealt, width)) = place.dealt else { return self.cell(shape, indices) };
        let axes = self.get_all(shape).into_iter().zip(self.get_all(indices)).enumerate();
        Cell::Same(axes.fold(0.into(), |cell, (axis, (size, index))| match axis == dealt {
            true => cell * size.div_ceil(width.into()) + index / width,
            false => cell * size + index,
        }))
    }

    /// In a group, leaves an emit to the one thread that owns its cell.
    pub fn as_owner(&mut self, store: &Store, indices: &[Value], write: impl FnOnce(&mut Self)) {
        let is_outermost = self.kernel().outermost.sinks.iter().any(|sink| sink.id == store.sink.id);
        match (&self.group, indices.get(self.dealt_axis(indices))) {
            (Some(group), _) if group.dealing.is_some() => write(self),
            (Some(group), Some(&column)) if store.home.is_some_and(Home::is_grouped) => {
                self.when((self.get(column) % group.size).equals(group.member.clone()), write);
            }
            _ if is_outermost || store.places[0].is_for_team => self.as_leader(write),
            _ => write(self),
        }
    }

    /// In a group, leaves something to the first thread. Otherwise, to a thread that has a row.
    pub fn as_leader(&mut self, write: impl FnOnce(&mut Self)) {
        let leads = self.group.as_ref().map(|group| group.member.clone().equals(0.into()));
        self.when(leads.or(self.row_exists.clone()).unwrap_or(Expr::truth(true)), write);
    }
}
