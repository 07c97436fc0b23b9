//! A row for each GPU thread, with the threads of a warp in step, so that they can work together.

use itertools::Itertools;
use raddle_value::ScalarType::{Bool, I32, I64, U32};

use super::Lowering;
use super::code::{INDEX, Range};
use super::sinks::Store;
use super::teams::Group;
use crate::ir::{BinaryOp, Loop, Node, UnaryOp, Value};
use crate::lir::{Expr, For, Intrinsic, Stmt, Type, Var};
use crate::mapping::{Batch, Blocks, OWN_TRIPS, THREADS, WARP};

/// The emits of a row to one cell of some sinks, which wait for the row's end.
pub struct Waiting<'a> {
    /// The sinks' shape, and then the emits' indices.
    name: Vec<Value>,
    /// One more than the cell, or 0 if there was no emit.
    cell: Var,
    emits: Vec<(Store<'a>, Vec<Var>)>,
}

impl<'a> Lowering<'a> {
    pub(super) fn rows_in_step(&mut self, plan: &'a Blocks, parallel: &'a Loop, rows: Range, thread: &Expr) {
        let batch = self.batch(parallel).filter(|_| plan.is_batched);
        let last = rows.end.clone() - 1;
        self.in_batches(parallel, batch, rows.by(THREADS), thread, &|_, index| index, &mut |this, index, exists| {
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
                this.push(Stmt::Declare(*cell, Some(Expr::from(0).cast(U32))));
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

    pub(super) fn batch(&self, parallel: &'a Loop) -> Option<Batch<'a>> {
        let cached = &self.blocks()?.cached;
        Batch::of(parallel, self.values, &|array| {
            self.kernel().is_outer(array, self.values) && !cached.contains(&array)
        })
    }

    /// Calls `write` with the index for each round of a range plus `own`, and whether that is still in the range.
    /// A batch's reads wait in a queue of registers.
    pub(super) fn in_batches(
        &mut self,
        parallel: &'a Loop,
        batch: Option<Batch<'a>>,
        rounds: Range,
        own: &Expr,
        index_of: &dyn Fn(&Self, Expr) -> Expr,
        write: &mut dyn FnMut(&mut Self, Expr, Expr),
    ) {
        let Batch { size, nodes, reads } = batch.unwrap_or(Batch { size: 1, nodes: Vec::new(), reads: Vec::new() });
        let (step, end, name) = (rounds.step.clone(), rounds.end.clone(), self.name_of(parallel.index, "i"));
        self.each("batch", Range { unroll: Some(1), ..rounds.by(step.clone() * size) }, |this, first| {
            let left = this.atom("left", ((end - first.clone()).min(step.clone() * size) - own.clone()).cast(I32));
            let place = |this: &mut Self, turn: Expr| {
                let ahead = turn * step.clone();
                let index = this.atom(&name, index_of(this, first.clone() + own.clone() + ahead.clone()));
                (index, ahead.cast(I32).less(left.clone()))
            };
            let mut queue = |&read: &Value| {
                let nothing = Expr::from(0).cast(this.values[read].element);
                (0..size).map(|_| this.declare(&this.name_of(read, "loaded"), nothing.clone())).collect_vec()
            };
            let queues = reads.iter().map(&mut queue).collect_vec();
            let advance = |this: &mut Self| {
                queues
                    .iter()
                    .flat_map(|queue| queue.iter().tuple_windows())
                    .for_each(|(&to, &from)| this.assign(to, from.into()));
            };
            this.each("turn", Range::unrolled(size.into()), |this, turn| {
                let (index, exists) = place(this, turn);
                advance(this);
                for queue in &queues {
                    this.assign(queue[size - 1], Expr::from(0).cast(queue[0].ty.element()));
                }
                this.when(exists, |this| {
                    this.at_index(parallel, index, |this| this.nodes(nodes.iter().copied()));
                    reads.iter().zip(&queues).for_each(|(&read, queue)| this.assign(queue[size - 1], this.get(read)));
                });
            });
            let unroll = this.unroll(Some(size), &parallel.body).or(Some(1));
            this.each("turn", Range { unroll, ..Range::new(0, size) }, |this, turn| {
                for (&read, queue) in reads.iter().zip(&queues) {
                    let head = this.snapshot(&this.name_of(read, "loaded"), queue[0].into());
                    this.loaded.insert(read, head.into());
                }
                advance(this);
                let (index, exists) = place(this, turn);
                write(this, index, exists);
            });
            reads.iter().for_each(|read| drop(this.loaded.remove(read)));
        });
    }

    /// Each thread runs its own loop if that is short. The warp then runs each of the others.
    pub(super) fn helped_loop(&mut self, node: &'a Node, inner: &'a Loop) {
        let (exists, order) = (self.row_exists.take(), self.order.clone());
        let count = self.get(inner.extent);
        let wanted = self.atom("count", exists.clone().unwrap_or(Expr::truth(true)).select(count.clone(), 0.into()));
        let is_long = self.atom("is_long", Expr::from(OWN_TRIPS).less(wanted.clone()));
        let own = self.atom("own_count", is_long.clone().select(0.into(), wanted));
        self.scalars.insert(inner.extent, own);
        self.short_inner_loop(inner, OWN_TRIPS);
        self.scalars.insert(inner.extent, count);
        let totals = node
            .outputs()
            .map(|total| (total, self.declare(&self.name_of(total, "total"), self.get(total))))
            .collect_vec();

        let is_own = |value: &Value| !self.kernel().is_outer(*value, self.values);
        let own = node
            .free_values(self.values)
            .into_iter()
            .filter(is_own)
            .map(|value| (value, self.get(value)))
            .collect_vec();
        let lane = self.atom("lane", Expr::thread() % WARP);
        self.perform(Intrinsic::SyncWarp, Vec::new());
        let long = self.declare("long_rows", ballot(is_long));
        self.while_any(long, |this| {
            let owner = this.atom("owner", first_lane(long.into()));
            this.assign(long, Expr::from(long).binary(BinaryOp::And, Expr::from(long) - Expr::from(1).cast(U32)));
            for (value, held) in &own {
                let shared = this.snapshot(&this.name_of(*value, "shared"), held.clone().in_thread(owner.clone()));
                this.scalars.insert(*value, shared.into());
            }
            this.order = order.clone().map(|order| order - lane.clone() + owner.clone());
            this.group = Some(Group::new(lane.clone(), WARP));
            this.inner_loop(inner);
            this.group = None;
            this.when(Expr::truth(totals.is_empty()), |this| this.perform(Intrinsic::SyncWarp, Vec::new()));
            this.when(lane.clone().equals(owner), |this| {
                totals.iter().for_each(|&(total, var)| this.assign(var, this.get(total)))
            });
            long.into()
        });
        self.scalars.extend(own.into_iter().chain(totals.into_iter().map(|(total, var)| (total, var.into()))));
        (self.row_exists, self.order) = (exists, order);
    }

    /// Leaves an emit to [`Self::combine_in_warp`].
    pub(super) fn wait_for_warp(&mut self, store: &Store<'a>, indices: &[Value], cell: Expr, values: &[Expr]) {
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
        let word = |number: usize| Expr::from(number).cast(U32);
        let bits = self.values.cells(&emits[0].0.sink.shape).unwrap_or(0).max(1).ilog2() as usize + 1;
        self.perform(Intrinsic::SyncWarp, Vec::new());
        let (lane, is_idle) =
            ((Expr::thread() % WARP).cast(U32), self.atom("is_idle", Expr::from(*cell).equals(word(0))));
        let peers = self.atom("peers", Expr::intrinsic(cell.ty, Intrinsic::Peers(bits), vec![(*cell).into()]));
        let earlier = self.atom("earlier", word(1).binary(BinaryOp::Shl, lane) - word(1));
        let not = |bits: Expr| Expr::op(crate::ir::Expr::Unary(UnaryOp::Not, bits), false);
        let rank = Expr::op(
            crate::ir::Expr::Unary(UnaryOp::Popcount, peers.clone().binary(BinaryOp::And, earlier.clone())),
            false,
        );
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
        let is_empty = |bits: Expr| bits.equals(Expr::from(0).cast(U32));
        let (done, index) = (self.declare("done", is_empty(bits.into())), self.var("round", INDEX));
        let body = self.nested(|this| {
            let bits = write(this);
            this.assign(done, is_empty(bits));
        });
        let (start, end, step) = (0.into(), Expr::integer(i64::MAX), 1.into());
        self.push(Stmt::For(For { index, start, end, step, until: Some(done), unroll: Some(1), body }));
    }
}

fn ballot(vote: Expr) -> Expr {
    Expr::intrinsic(Type::Scalar(U32), Intrinsic::Ballot, vec![vote])
}

fn first_lane(bits: Expr) -> Expr {
    Expr::intrinsic(INDEX, Intrinsic::FirstLane, vec![bits])
}
