//! Running totals that pass from block to block within one kernel, so that a scan reads memory once.
//!
//! Blocks are numbered as they start, and form a tree with 32 branches at each level. Each announces its own total, and
//! the last of a branch also that branch's. What comes before a block is then at most 31 totals from each level, which
//! are combined in an order that its number alone decides.

use itertools::Itertools;
use raddle_value::ScalarType::{I64, U64};

use crate::ir::Value;
use crate::lir::{Expr, Intrinsic, Type, Var};
use crate::lower::Lowering;
use crate::lower::code::{INDEX, Range};
use crate::lower::kernel::Launch;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{CHAINED_ROWS, THREADS, WARP};

/// The words that hold one announced scalar.
const SLOT: usize = 2;

/// Enough for as many blocks as a launch can have.
const MOST_LEVELS: usize = 7;

/// What the blocks of a launch tell each other.
#[derive(Clone)]
pub struct Chain {
    /// The number of the next block to start, and then the slots of each component of each running total.
    pub buffer: Place,
    words: Var,
    blocks: Expr,
    /// This block's number, once it has one.
    block: Expr,
    /// The words that each component takes.
    pitch: Expr,
    pub components: Vec<Value>,
}

impl<'a> Lowering<'a> {
    /// Launches a kernel that empties the slots, and gives each total the value that it keeps if there are no rows.
    pub fn start_chain(&mut self, launch: Launch<'a>, totals: &[Store<'a>]) -> Chain {
        let components = totals.iter().flat_map(|store| store.sink.results.iter().copied()).collect_vec();
        let blocks = self.atom("blocks", self.get(launch.parallel.extent) / CHAINED_ROWS);
        let pitch = self.atom("pitch", (blocks.clone() + blocks.clone() / (WARP - 1) + MOST_LEVELS) * SLOT);
        let (words, count) =
            (self.var("chain", Type::Pointer(U64)), self.atom("words", pitch.clone() * components.len() + SLOT));
        let buffer = self.provide(words, vec![count.clone()], true);
        let written = self.write_kernel(launch, "clear", Some(THREADS), |this, block| {
            let word = this.atom("word", block * THREADS + Expr::thread());
            this.when(word.clone().less(count.clone()), |this| {
                this.write(&Place::whole(words), word.clone(), Expr::from(0).cast(U64))
            });
            this.when(word.equals(0.into()), |this| {
                totals.iter().for_each(|total| this.clear(total, Range::new(0, 1)))
            });
        });
        self.run(written, count.div_ceil(THREADS.into()));
        Chain { buffer, words, blocks, block: 0.into(), pitch, components }
    }

    /// Gives this block its number. It waits only for lower ones, which are then sure to be running.
    pub fn join_chain(&mut self, chain: &Chain) -> Expr {
        let ticket = self.shared("ticket", I64, 1);
        self.when(Expr::thread().equals(0.into()), |this| {
            this.write(&ticket, 0.into(), Expr::intrinsic(INDEX, Intrinsic::Ticket, vec![chain.words.into()]));
        });
        self.perform(Intrinsic::SyncBlock, Vec::new());
        let block = self.atom("block", ticket.read(0.into()));
        self.chain = Some(Chain { block: block.clone(), ..chain.clone() });
        block
    }

    /// Feeds each warp's values to a running total, and defines the total before them.
    pub fn emit_to_chain(&mut self, chain: &Chain, store: &Store<'a>, emitted: &[Value], running: &[Value]) {
        let (sink, warp) = (store.sink, self.atom("warp", Expr::thread() / WARP));
        let places = store.elements().into_iter().map(|element| self.shared("parts", element, CHAINED_ROWS + 1));
        let parts = Store::new(sink, places.collect());
        self.as_leader(|this| this.put(&parts, warp.clone() + 1, this.get_all(emitted)));
        self.perform(Intrinsic::SyncBlock, Vec::new());
        self.when(warp.clone().equals(0.into()), |this| {
            let total = (2..=CHAINED_ROWS)
                .fold(parts.read(&1.into()), |total, part| this.merge(sink, total, parts.read(&part.into()), true));
            let before = this.look_back(chain, store, total);
            this.as_leader(|this| this.put(&parts, 0.into(), before));
        });
        self.perform(Intrinsic::SyncBlock, Vec::new());
        let before = self.variables(store, parts.read(&0.into()));
        for part in 1..CHAINED_ROWS {
            self.when(Expr::from(part - 1).less(warp.clone()), |this| {
                let merged = this.merge(sink, before.read(&0.into()), parts.read(&part.into()), true);
                this.put(&before, 0.into(), merged);
            });
        }
        running.iter().zip(before.read(&0.into())).for_each(|(&result, before)| self.define(result, before));
        let is_last = (chain.block.clone() * THREADS + Expr::thread() + 1).equals(chain.blocks.clone() * THREADS);
        self.when(is_last, |this| {
            let whole = this.merge(sink, before.read(&0.into()), this.get_all(emitted), true);
            this.put(store, 0.into(), whole);
        });
    }

    /// For one warp of the block: announces its total, and gives that of all earlier blocks.
    fn look_back(&mut self, chain: &Chain, store: &Store<'a>, total: Vec<Expr>) -> Vec<Expr> {
        let (sink, lane) = (store.sink, self.atom("lane", Expr::thread()));
        let (before, total) = (self.variables(store, self.get_all(sink.identity())), self.variables(store, total));
        let [at, count, first] = [("at", chain.block.clone()), ("count", chain.blocks.clone()), ("first", 0.into())]
            .map(|(name, start)| self.declare(name, start));
        let ends_branch = self.declare("ends_branch", Expr::truth(true));
        let slots = |branch: Expr| {
            let slot = |result: &Value| {
                let component = chain.components.iter().position(|other| other == result).unwrap_or(0);
                Expr::offset(chain.words, chain.pitch.clone() * component + (branch.clone() + first + 1) * SLOT)
            };
            sink.results.iter().map(slot).collect_vec()
        };
        self.each("level", Range { unroll: Some(1), ..Range::new(0, MOST_LEVELS) }, |this, _| {
            this.when(Expr::from(1).less(count.into()), |this| {
                this.when(Expr::from(ends_branch).select(lane.clone().equals(0.into()), Expr::truth(false)), |this| {
                    for (slot, total) in slots(at.into()).into_iter().zip(total.read(&0.into())) {
                        this.perform(Intrinsic::Announce, vec![slot, total]);
                    }
                });
                let (place, own) =
                    (this.atom("place", Expr::from(at) % WARP), this.variables(store, this.get_all(sink.identity())));
                this.when(lane.clone().less(place.clone()), |this| {
                    let slots = slots(Expr::from(at) - place.clone() + lane.clone()).into_iter().zip(store.elements());
                    let awaited =
                        slots.map(|(slot, ty)| Expr::intrinsic(Type::Scalar(ty), Intrinsic::Await, vec![slot]));
                    this.put(&own, 0.into(), awaited.collect());
                });
                this.perform(Intrinsic::SyncWarp, Vec::new());
                let earlier = this.combine_earlier(sink, &lane, own.read(&0.into())).into_iter();
                let earlier =
                    earlier.map(|all| this.snapshot("earlier", all.in_thread((WARP - 1).into())).into()).collect_vec();
                for later in [&before, &total] {
                    let merged = this.merge(sink, earlier.clone(), later.read(&0.into()), true);
                    this.put(later, 0.into(), merged);
                }
                this.assign(
                    ends_branch,
                    place.equals((WARP - 1).into()).select(ends_branch.into(), Expr::truth(false)),
                );
                this.assign(first, Expr::from(first) + count);
                this.assign(count, Expr::from(count).div_ceil(WARP.into()));
                this.assign(at, Expr::from(at) / WARP);
            });
        });
        before.read(&0.into())
    }

    fn variables(&mut self, like: &Store<'a>, start: Vec<Expr>) -> Store<'a> {
        Store::new(like.sink, start.into_iter().map(|start| Place::whole(self.declare("total", start))).collect())
    }

    fn put(&mut self, store: &Store, cell: Expr, values: Vec<Expr>) {
        store.places.iter().zip(values).for_each(|(place, value)| self.write(place, cell.clone(), value));
    }
}
