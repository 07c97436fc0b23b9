//! Atomics on a GPU's memory, through a cache in each block. Without it, those on a hot key would take turns.

use raddle_value::ScalarType::{Bool, I64, U32};

use super::warps::word;
use crate::ir::{BinaryOp, Operator};
use crate::lir::{Expr, Intrinsic, Type};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::place::Place;
use crate::lower::sinks::Store;
use crate::mapping::{Blocks, THREADS};

/// Each tag's cells start at another slot, so that keys a power of two apart do not meet.
const TAG_TURN: usize = 40503;

/// A slot belongs to the first cell that comes to it, until the block ends.
#[derive(Clone)]
pub struct Cache {
    slots: usize,
    /// One more than each slot's cell divided by `slots`, or 0.
    tags: Place,
    totals: Place,
}

impl<'a> Lowering<'a> {
    /// A barrier must follow.
    pub fn open_caches(&mut self, plan: &Blocks) {
        for sink in &self.kernel().outermost.sinks {
            let Some(&slots) = plan.slots.get(&sink.id) else { continue };
            let (name, element) = (self.name_of(sink.results[0], "total"), self.values[sink.results[0]].element);
            let (tags, totals) = (
                self.shared(&format!("{name}_tags"), U32, slots),
                self.shared(&format!("{name}_cache"), element, slots),
            );
            self.each("slot", Range::new(Expr::thread(), slots).by(THREADS), |this, slot| {
                this.write(&tags, slot.clone(), word(0));
                this.write(&totals, slot, this.get(sink.identity()[0]));
            });
            self.caches.insert(sink.id, Cache { slots, tags, totals });
        }
    }

    pub fn close_caches(&mut self) {
        self.when(Expr::truth(!self.caches.is_empty()), |this| this.perform(Intrinsic::SyncBlock, Vec::new()));
        for sink in &self.kernel().outermost.sinks {
            let Some(Cache { slots, tags, totals }) = self.caches.remove(&sink.id) else { continue };
            self.each("slot", Range::new(Expr::thread(), slots).by(THREADS), |this, slot| {
                let tag = this.atom("tag", tags.read(slot.clone()).cast(I64));
                this.when(Expr::from(0).less(tag.clone()), |this| {
                    let within = (slot.clone() - tag.clone() * TAG_TURN).binary(BinaryOp::And, (slots - 1).into());
                    this.change_atomically(
                        &this.stores[&sink.id].clone(),
                        (tag - 1) * slots + within,
                        totals.read(slot),
                    );
                });
            });
        }
    }

    pub fn change_atomically(&mut self, store: &Store, cell: Expr, value: Expr) {
        let Some(&Operator::Binary(op)) = store.sink.operator() else { return };
        let change = |this: &mut Self, place: &Place, cell: Expr, value: Expr| {
            this.perform(Intrinsic::Atomic(op), vec![Expr::offset(place.var, place.position(cell)), value]);
        };
        let Some(Cache { slots, tags, totals }) = self.caches.get(&store.sink.id).cloned() else {
            return change(self, &store.places[0], cell, value);
        };
        let (cell, value) = (self.atom("cell", cell), self.atom("", value));
        let tag =
            self.atom("tag", cell.clone().binary(BinaryOp::Shr, (slots.ilog2() as usize).into()).cast(U32) + word(1));
        let slot = (cell.clone().cast(U32) + tag.clone() * word(TAG_TURN)).binary(BinaryOp::And, word(slots - 1));
        let slot = self.atom("slot", slot.cast(I64));
        let claim =
            Expr::intrinsic(Type::Scalar(Bool), Intrinsic::Claim, vec![Expr::offset(tags.var, slot.clone()), tag]);
        let is_cached = self.atom("is_cached", claim);
        self.when(is_cached.clone(), |this| change(this, &totals, slot, value.clone()));
        self.when(is_cached.negated(), |this| change(this, &store.places[0], cell, value));
    }
}
