//! A row for each GPU thread, with the threads of a warp in step, so that they can work together.

use itertools::Itertools;
use raddle_value::ScalarType::{Bool, I32, I64, U32};

use super::teams::Group;
use crate::ir::{BinaryOp, Loop, Node, Op, UnaryOp, Value};
use crate::lir::{Expr, For, Intrinsic, Stmt, Type, Var};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::lower::sinks::Store;
use crate::mapping::{Batch, Blocks, LEAST_QUARTERED, OWN_TRIPS, QUARTER, QUARTERED_TRIPS, THREADS, WARP, needs_order};

/// The emits of a row to one cell of some sinks, which wait for the row's end.
pub struct Waiting<'a> {
    /// The sinks' shape, and then the emits' indices.
    name: Vec<Value>,
    /// One more than the cell, or 0 if there was no emit.
    cell: Var,
    emits: Vec<(Store<'a>, Vec<Var>)>,
}

impl<'a> Lowering<'a> {
    pub fn rows_in_step(&mut self, plan: &'a Blocks, parallel: &'a Loop, rows: Range, thread: &Expr) {
        let batch = self.batch(parallel).filter(|_| plan.is_batched);
        let last = rows.end.clone() - 1;
        self.in_batches(parallel, batch, rows.by(THREADS), thread, &|_, index| index, &mut |this, index, exists| {
            this.stage_rows(plan, parallel, &index, &(last.clone() + 1));
            let body = this.nested(|this| match plan.helped.is_empty() {
                true => this.when(exists, |this| this.early_stage(plan, parallel, index)),
                // A thread past the end runs the last row in silence, so as to be there to help.
                false => {
                    this.row_exists = Some(this.atom("exists", exists));
                    let index = this.atom(&this.name_of(parallel.index, "i"), index.min(last.clone()));
                    this.early_stage(plan, parallel, index);
                    this.row_exists = None;
                }
            });
            let all_waiting = std::mem::take(&mut this.waiting);
            for Waiting { cell, emits, .. } in &all_waiting {
                this.push(Stmt::Declare(*cell, Some(word(0))));
                for (store, vars) in emits {
                    for (&var, &identity) in vars.iter().zip(store.sink.identity()) {
                        this.push(Stmt::Declare(var, Some(this.get(identity).cast(var.ty.element()))));
                    }
                }
            }
            this.code.extend(body);
            all_waiting.iter().for_each(|waiting| this.combine_in_warp(waiting));
        });
    }

    pub fn batch(&self, parallel: &'a Loop) -> Option<Batch<'a>> {
        let plan = self.blocks()?;
        let is_in_memory = |array| self.kernel().is_outer(array) && !plan.cached.contains(&array);
        Batch::of(parallel, !plan.helped.is_empty(), self.values, &is_in_memory)
    }

    /// Calls `write` with the index for each round of a range plus `own`, and whether that is still in the range.
    /// A batch's reads wait in a queue of registers.
    pub fn in_batches(
        &mut self,
        parallel: &'a Loop,
        batch: Option<Batch<'a>>,
        rounds: Range,
        own: &Expr,
        index_of: &dyn Fn(&Self, Expr) -> Expr,
        write: &mut dyn FnMut(&mut Self, Expr, Expr),
    ) {
        let Batch { size, nodes, stages } = batch.unwrap_or(Batch { size: 1, ..Batch::default() });
        let (step, end, name) = (rounds.step.clone(), rounds.end.clone(), self.name_of(parallel.index, "i"));
        let is_even = rounds.trips().is_some_and(|trips| trips % size == 0)
            && (own.as_integer() == Some(0)
                || ((end.clone() - rounds.start.clone()) % step.clone()).as_integer() == Some(0));
        self.each("batch", Range { unroll: Some(1), ..rounds.by(step.clone() * size) }, |this, first| {
            let is_short = this.values[parallel.extent].range.1 <= i32::MAX.into();
            let left = if is_short { end - first.clone() } else { (end - first.clone()).min(step.clone() * size) };
            let left = this.atom("left", (left - own.clone()).cast(I32));
            // Each turn finds its reads at the heads of the queues, and sends them to the back.
            let begin_turn = |this: &mut Self, queues: &[(Value, Vec<Var>)], turn: Expr| {
                for (read, queue) in queues {
                    let head = this.snapshot(&this.name_of(*read, "loaded"), queue[0].into());
                    queue.iter().chain([&head]).tuple_windows().for_each(|(&to, &from)| this.assign(to, from.into()));
                    this.loaded.insert(*read, head.into());
                }
                let ahead = turn * step.clone();
                let index = this.atom(&name, index_of(this, first.clone() + own.clone() + ahead.clone()));
                (index, if is_even { Expr::truth(true) } else { ahead.cast(I32).less(left.clone()) })
            };
            let mut queues = Vec::new();
            for (count, reads) in &stages {
                for &read in reads {
                    let (name, nothing) = (this.name_of(read, "loaded"), Expr::from(0).cast(this.values[read].element));
                    queues.push((read, (0..size).map(|_| this.declare(&name, nothing.clone())).collect_vec()));
                }
                this.each("turn", Range::unrolled(size.into()), |this, turn| {
                    let (index, exists) = begin_turn(this, &queues, turn);
                    reads.iter().for_each(|read| drop(this.loaded.remove(read)));
                    let backs = queues.iter().filter(|queue| reads.contains(&queue.0));
                    let backs = backs.map(|(read, queue)| (*read, queue[size - 1])).collect_vec();
                    this.when(exists, |this| {
                        this.at_index(parallel, index, |this| this.read_ahead(&nodes[..*count], &backs))
                    });
                });
            }
            let unroll = this.unroll(Some(size), &parallel.body).or(Some(1));
            this.each("turn", Range { unroll, ..Range::new(0, size) }, |this, turn| {
                let (index, exists) = begin_turn(this, &queues, turn);
                write(this, index, exists);
            });
            queues.iter().for_each(|(read, _)| drop(this.loaded.remove(read)));
        });
    }

    /// Stops at a filter or a check that fails. The iteration itself reports the latter, in its turn.
    fn read_ahead(&mut self, nodes: &[&'a Node], into: &[(Value, Var)]) {
        for (at, &node) in nodes.iter().enumerate() {
            if let Op::Check { condition, .. } | Op::If { condition, .. } = node.op {
                return self.when(self.get(condition), |this| this.read_ahead(&nodes[at + 1..], into));
            }
            self.nodes([node]);
        }
        into.iter().for_each(|&(read, var)| self.assign(var, self.get(read)));
    }

    /// Each thread runs its own loop if that is short. Quarters of the warp, or all of it, then run each of the others.
    pub fn helped_loop(&mut self, node: &'a Node, inner: &'a Loop) {
        let (exists, and) = (self.row_exists.take(), |a: Expr, b: Expr| a.binary(BinaryOp::And, b));
        let (count, most) = (self.get(inner.extent), QUARTERED_TRIPS);
        let wanted = self.atom("count", exists.clone().unwrap_or(Expr::truth(true)).select(count.clone(), 0.into()));
        let is_middling = and(Expr::from(OWN_TRIPS).less(wanted.clone()), wanted.clone().less((most + 1).into()));
        let is_middling = self.atom("is_middling", is_middling);
        self.perform(Intrinsic::SyncWarp, Vec::new());
        let is_scan = inner.sinks.iter().any(|sink| needs_order(inner, sink));
        let are_many = self.atom("are_many", word(LEAST_QUARTERED - 1).less(popcount(ballot(is_middling.clone()))));
        let is_quartered =
            self.atom("is_quartered", if is_scan { Expr::truth(false) } else { and(are_many, is_middling) });
        let is_long =
            self.atom("is_long", and(Expr::from(OWN_TRIPS).less(wanted.clone()), is_quartered.clone().negated()));
        let own =
            self.atom("own_count", is_long.clone().binary(BinaryOp::Or, is_quartered.clone()).select(0.into(), wanted));
        self.scalars.insert(inner.extent, own);
        self.short_inner_loop(inner, OWN_TRIPS);
        self.scalars.insert(inner.extent, count);
        let totals = node.outputs().map(|total| (total, self.declare(&self.name_of(total, "total"), self.get(total))));
        let totals = totals.collect_vec();
        self.when(Expr::truth(!is_scan), |this| this.help(node, inner, (QUARTER, most), is_quartered, &totals));
        self.help(
            node,
            inner,
            (WARP, self.values[inner.extent].range.1.try_into().unwrap_or(usize::MAX)),
            is_long,
            &totals,
        );
        self.scalars.extend(totals.into_iter().map(|(total, var)| (total, var.into())));
        self.row_exists = exists;
    }

    /// Each `width` threads deal out the loops of those among them that ask, one after another.
    fn help(
        &mut self,
        node: &'a Node,
        inner: &'a Loop,
        (width, most_trips): (usize, usize),
        asks: Expr,
        totals: &[(Value, Var)],
    ) {
        let is_own = |value: &Value| !self.kernel().is_outer(*value);
        let own = node
            .free_values(self.values)
            .into_iter()
            .filter(is_own)
            .map(|value| (value, self.get(value)))
            .collect_vec();
        let (lane, order) = (self.atom("lane", Expr::thread() % WARP), self.order.clone());
        self.perform(Intrinsic::SyncWarp, Vec::new());
        let all = self.declare("asking", ballot(asks));
        let first = if width == WARP { word(0) } else { (lane.clone() / width * width).cast(U32) };
        let near = word(u32::MAX as usize >> (WARP - width)).binary(BinaryOp::Shl, first);
        let queue = self.declare("queue", Expr::from(all).binary(BinaryOp::And, near));
        self.while_any(all, |this| {
            let owner = this.atom("owner", first_lane(queue.into()));
            this.assign(queue, Expr::from(queue).binary(BinaryOp::And, Expr::from(queue) - word(1)));
            for (value, held) in &own {
                let element = held.ty.element();
                let narrow = held.clone().cast(if this.values.fits_i32(*value) { I32 } else { element });
                let shared =
                    this.snapshot(&this.name_of(*value, "shared"), narrow.in_thread(owner.clone()).cast(element));
                this.scalars.insert(*value, shared.into());
            }
            let has_row = if width == WARP { Expr::truth(true) } else { owner.clone().less(WARP.into()) };
            let count = this.atom("count", has_row.select(this.get(inner.extent), 0.into()));
            this.scalars.insert(inner.extent, count);
            this.order = order.clone().map(|order| order - lane.clone() + owner.clone());
            this.group = Some(Group::new(lane.clone(), width));
            this.short_inner_loop(inner, most_trips);
            this.group = None;
            this.when(Expr::truth(totals.is_empty()), |this| this.perform(Intrinsic::SyncWarp, Vec::new()));
            this.when(lane.clone().equals(owner), |this| {
                totals.iter().for_each(|&(total, var)| this.assign(var, this.get(total)))
            });
            if width == WARP { queue.into() } else { ballot(word(0).less(queue.into())) }
        });
        self.scalars.extend(own);
        self.order = order;
    }

    /// Leaves an emit to [`Self::combine_in_warp`].
    pub fn wait_for_warp(&mut self, store: &Store<'a>, indices: &[Value], cell: Expr, values: &[Expr]) {
        let name = [&store.sink.shape, indices].concat();
        let at = self.waiting.iter().position(|waiting| waiting.name == name).unwrap_or_else(|| {
            let cell = self.var("cell", Type::Scalar(U32));
            self.waiting.push(Waiting { name, cell, emits: Vec::new() });
            self.waiting.len() - 1
        });
        self.assign(self.waiting[at].cell, (cell + 1).cast(U32));
        let vars = values.iter().map(|value| {
            let var = self.var("term", value.ty);
            self.assign(var, value.clone());
            var
        });
        let vars = vars.collect();
        self.waiting[at].emits.push((store.clone(), vars));
    }

    /// The threads that name one cell combine their values in a tree, and the first of them changes the cell.
    fn combine_in_warp(&mut self, Waiting { cell, emits, .. }: &Waiting<'a>) {
        let bits = self.values.cells(&emits[0].0.sink.shape).unwrap_or(0).max(1).ilog2() as usize + 1;
        self.perform(Intrinsic::SyncWarp, Vec::new());
        let (lane, is_idle) =
            ((Expr::thread() % WARP).cast(U32), self.atom("is_idle", Expr::from(*cell).equals(word(0))));
        let peers = self.atom("peers", Expr::intrinsic(cell.ty, Intrinsic::Peers(bits), vec![(*cell).into()]));
        let earlier = self.atom("earlier", word(1).binary(BinaryOp::Shl, lane) - word(1));
        let not = |bits: Expr| Expr::op(crate::ir::Expr::Unary(UnaryOp::Not, bits), false);
        let rank = popcount(peers.clone().binary(BinaryOp::And, earlier.clone()));
        let rank = self.declare("rank", rank);
        let leads =
            self.atom("leads", Expr::from(rank).equals(word(0)).binary(BinaryOp::And, is_idle.clone().negated()));
        let later = peers.binary(BinaryOp::And, not(earlier).binary(BinaryOp::Shl, word(1)));
        let later = self.declare("later", is_idle.select(word(0), later));
        let has_later = || word(0).less(later.into());
        let busy = self.declare("busy", ballot(has_later()));
        self.while_any(busy, |this| {
            let next = this.atom("next", first_lane(later.into()));
            for (store, vars) in emits {
                let held = vars.iter().map(|&var| Expr::from(var)).collect_vec();
                let others = held
                    .iter()
                    .map(|held| this.snapshot("other", held.clone().in_thread(next.clone())).into())
                    .collect();
                let merged = this.merge(store.sink, held, others, false);
                vars.iter()
                    .zip(merged)
                    .for_each(|(&var, merged)| this.assign(var, has_later().select(merged, var.into())));
            }
            let taken = this.atom("taken", ballot(Expr::from(rank).binary(BinaryOp::And, word(1)).cast(Bool)));
            this.assign(later, Expr::from(later).binary(BinaryOp::And, not(taken)));
            this.assign(rank, Expr::from(rank).binary(BinaryOp::Shr, word(1)));
            ballot(has_later())
        });
        self.when(leads, |this| {
            let cell = this.atom("cell", (Expr::from(*cell) - word(1)).cast(I64));
            for (store, vars) in emits {
                let merged =
                    this.merge(store.sink, store.read(&cell), vars.iter().map(|&var| var.into()).collect(), false);
                store.places.iter().zip(merged).for_each(|(place, value)| this.write(place, cell.clone(), value));
            }
        });
    }

    /// Runs `write` while some bit is set, first of `bits` and then of what it gives.
    fn while_any(&mut self, bits: Var, write: impl FnOnce(&mut Self) -> Expr) {
        let is_empty = |bits: Expr| bits.equals(word(0));
        let (done, index) = (self.declare("done", is_empty(bits.into())), self.var("round", INDEX));
        let body = self.nested(|this| {
            let bits = write(this);
            this.assign(done, is_empty(bits));
        });
        let (start, end, step) = (0.into(), Expr::integer(i64::MAX), 1.into());
        self.push(Stmt::For(For { index, start, end, step, until: Some(done), unroll: Some(1), body }));
    }
}

pub fn ballot(vote: Expr) -> Expr {
    Expr::intrinsic(Type::Scalar(U32), Intrinsic::Ballot, vec![vote])
}

fn first_lane(bits: Expr) -> Expr {
    Expr::intrinsic(INDEX, Intrinsic::FirstLane, vec![bits])
}

pub fn popcount(bits: Expr) -> Expr {
    Expr::op(crate::ir::Expr::Unary(UnaryOp::Popcount, bits), false)
}

pub fn word(number: usize) -> Expr {
    Expr::from(number).cast(U32)
}
