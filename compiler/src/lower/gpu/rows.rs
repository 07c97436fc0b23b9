//! A warp loads its threads' rows of a matrix as one run of memory, and leaves each where its thread can read it.

use raddle_value::ScalarType;

use crate::ir::{BinaryOp, Loop};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::place::Place;
use crate::mapping::{Blocks, StagedRows, THREADS, WARP};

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
            let own = rows.lane(self.atom("own", Expr::thread() * pitch));
            let length = self.get(self.values[array].shape[1]);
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
                let to = rows.lane(this.atom("start", Expr::thread() / WARP * (WARP * pitch)));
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

    /// Rows of any length up to their bound may start anywhere, so each thread loads one element in a round.
    fn stage_padded_rows(&mut self, rows: &StagedRows, to: &Place, from: &Place, lane: &Expr) {
        let &StagedRows { array, width, pitch } = rows;
        let narrow = |number: Expr| number.cast(ScalarType::U32);
        let length = self.atom("length", narrow(self.get(self.values[array].shape[1])));
        let loaded = self.registers("loaded", from.element(), width);
        for is_loading in [true, false] {
            self.each_of("round", width, |this, round| {
                let cell = this.atom("cell", narrow(round.clone() * WARP + lane.clone()));
                let row = this.atom("row", cell.clone() / narrow(width.into()));
                let column = this.atom("column", cell % narrow(width.into()));
                if is_loading {
                    let cell = row * length.clone() + column.min(length.clone() - narrow(1.into()));
                    this.write(&loaded, round, from.read(cell.cast(ScalarType::I64)));
                } else {
                    this.write(to, (row * narrow(pitch.into()) + column).cast(ScalarType::I64), loaded.read(round));
                }
            });
        }
    }
}
