//! A warp loads its threads' rows of a matrix as one run of memory, and leaves each where its thread can read it.

use crate::ir::{BinaryOp, Loop};
use crate::lir::{Expr, Intrinsic};
use crate::lower::Lowering;
use crate::lower::code::Range;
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
        for &StagedRows { array, width, pitch } in &plan.staged {
            let (from, name) = (self.arrays[&array].clone(), format!("{}_rows", self.name_of(array, "array")));
            let (rows, run) = (self.shared(&name, from.element(), pitch * THREADS), 16 / from.element().bytes());
            let own = rows.lane(self.atom("own", Expr::thread() * pitch));
            self.either((first.clone() + WARP).binary(BinaryOp::Le, end.clone()), |this, is_full| {
                if !is_full {
                    return this.when(index.clone().less(end.clone()), |this| {
                        this.each("column", Range { unroll: Some(1), ..Range::new(0, width) }, |this, column| {
                            this.write(&own, column.clone(), from.read(index.clone() * width + column));
                        });
                    });
                }
                let to = rows.lane(this.atom("start", Expr::thread() / WARP * (WARP * pitch)));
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
}
