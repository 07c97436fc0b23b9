//! A warp loads its threads' rows of a matrix as one run of memory, and leaves each where its thread can read it.

use raddle_value::ScalarType;

use crate::ir::{BinaryOp, Loop};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::place::Place;
use crate::mapping::{Blocks, StagedRows, THREADS, WARP};

/// With so many, a product gives the exact row of any cell in a warp's run of rows up to 1,024 long, within 32 bits.
const FRACTION_BITS: usize = 26;

impl Lowering<'_> {
    /// All threads of a warp come here, each with the `index` of its row, which may be past `end`.
    pub fn stage_rows(&mut self, plan: &Blocks, parallel: &Loop, index: &Expr, end: &Expr) {
        if plan.staged.is_empty() {
            return;
        }
        let (lane, first) = (Expr::thread() % WARP, index.clone().binary(BinaryOp::And, Expr::integer(-(WARP as i64))));
        let (lane, first) = (self.atom("lane", lane), self.atom("first", first));
        self.perform(Intrinsic::SyncWarp, Vec::new());
        for staged @ &StagedRows { array, width, pitch } in &plan.staged {
            let (from, name) = (self.arrays[&array].clone(), format!("{}_rows", self.name_of(array, "array")));
            let (rows, run) = (self.shared(&name, from.element(), pitch * THREADS), 16 / from.element().bytes());
            let length = self.get(self.values[array].shape[1]);
            let spacing = match length.as_integer() {
                Some(_) => pitch.into(),
                None => self.atom("pitch", length.clone().binary(BinaryOp::Or, 1.into())),
            };
            let own = rows.lane(self.atom("own", Expr::thread() * spacing.clone()));
            self.either((first.clone() + WARP).binary(BinaryOp::Le, end.clone()), |this, is_full| {
                if !is_full {
                    return this.when(index.clone().less(end.clone()), |this| {
                        this.each(
                            "column",
                            Range { unroll: Some(1), ..Range::new(0, length.clone()) },
                            |this, column| {
                                this.write(&own, column.clone(), from.read(index.clone() * length.clone() + column));
                            },
                        );
                    });
                }
                let to = rows.lane(this.atom("start", Expr::thread() / WARP * (spacing.clone() * WARP)));
                if length.as_integer().is_none() {
                    let from = from.lane(this.atom("source", first.clone() * length.clone()));
                    return this.stage_padded_rows(staged, &to, &from, &lane);
                }
                let rounds = width.div_ceil(run);
                let loaded = this.registers("loaded", from.element(), rounds * run);
                for is_loading in [true, false] {
                    this.each_of("round", rounds, |this, round| {
                        let cell = this.atom("cell", (round.clone() * WARP + lane.clone()) * run);
                        this.when(cell.clone().less((WARP * width).into()), |this| {
                            let padded = this.atom("padded", cell.clone() + cell.clone() / width * (pitch - width));
                            this.each_of("within", run, |this, within| match is_loading {
                                true => this.write(
                                    &loaded,
                                    round * run + within.clone(),
                                    from.read(first.clone() * width + cell + within),
                                ),
                                false => this.write(&to, padded + within.clone(), loaded.read(round * run + within)),
                            });
                        });
                    });
                }
            });
            self.kept_rows.insert((array, parallel.index), own);
        }
        self.perform(Intrinsic::SyncWarp, Vec::new());
    }

    /// The run has a round for each column. Rows of an even length get a gap after each, to spread over the banks.
    fn stage_padded_rows(
        &mut self,
        &StagedRows { array, width, .. }: &StagedRows,
        to: &Place,
        from: &Place,
        lane: &Expr,
    ) {
        let (narrow, size) = (|number: Expr| number.cast(ScalarType::U32), self.values[array].shape[1]);
        let (length, least) = (self.get(size), Expr::integer(self.values[size].range.0));
        let per_row = narrow(length.clone() + ((1 << FRACTION_BITS) - 1)) / narrow(length.clone());
        let gaps = self.atom("gaps", (length.clone() % 2).equals(0.into()).select(per_row, narrow(0.into())));
        let loaded = self.registers("loaded", from.element(), width);
        for is_loading in [true, false] {
            self.each_of("round", width, |this, round| {
                let exists = round.clone().less(least.clone()).binary(BinaryOp::Or, round.clone().less(length.clone()));
                let cell = this.atom("cell", round.clone() * WARP + lane.clone());
                this.when(exists, |this| {
                    if is_loading {
                        return this.write(&loaded, round, from.read(cell));
                    }
                    let before = narrow(cell.clone()) * gaps.clone() / narrow((1 << FRACTION_BITS).into());
                    this.write(to, (narrow(cell) + before).cast(ScalarType::I64), loaded.read(round));
                });
            });
        }
    }
}
