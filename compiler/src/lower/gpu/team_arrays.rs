//! The arrays of which a warp has one copy, while all its threads run one row.
//!
//! Any thread may read any cell, so the warp meets before and after each change.

use crate::ir::{BinaryOp, Loop, Repeat, Value};
use crate::lir::{Expr, Intrinsic, Stmt, Type};
use crate::lower::Lowering;
use crate::lower::code::Range;
use crate::lower::place::{Cell, Place};
use crate::mapping::{THREADS, WARP};

/// What an array in shared memory may waste.
const ALIGNMENT: usize = 16;

impl Lowering<'_> {
    pub fn is_team_array(&self, array: Value) -> bool {
        self.blocks().is_some_and(|plan| plan.teamwork.shared.contains(&array))
    }

    /// Whether each round makes this array of a loop's state anew, in two places by turns.
    pub fn alternates(&self, repeat: &Repeat, state: Value) -> bool {
        let mut pairs = repeat.state.iter().zip(&repeat.body.results[1..]);
        pairs.any(|(&own, &next)| own == state && self.turn_of(next) == Some(repeat.index))
    }

    fn turn_of(&self, array: Value) -> Option<Value> {
        self.blocks()?.teamwork.turns.get(&array).copied()
    }

    /// In shared memory while that lasts, and then in scratch.
    pub fn new_team_array(&mut self, array: Value) -> Place {
        let room = self.blocks().map_or(0, |plan| plan.teamwork.shared_bytes) - self.kernel().team_bytes;
        self.team_array_within(array, room)
    }

    /// A loop that runs no round gives back its first state, which must not lie where an outer loop or branch keeps its own.
    pub fn first_state_for_team(&mut self, state: Value, initial: &Place, sizes: &[Expr]) -> Place {
        let own = self.team_array_within(state, 0);
        self.copy_for_team(&own, initial, Expr::product(sizes.to_vec()));
        own
    }

    fn team_array_within(&mut self, array: Value, room: usize) -> Place {
        let (info, name, turn) = (&self.values[array], self.name_of(array, "array"), self.turn_of(array));
        let (element, copies, warp) = (info.element, if turn.is_some() { 2 } else { 1 }, Expr::thread() / WARP);
        let copy = warp * copies + turn.map_or(0.into(), |round| self.get(round).binary(BinaryOp::And, 1.into()));
        let (mut sizes, copies) = (self.capacities(&info.shape).unwrap_or_default(), copies * (THREADS / WARP));
        let cells = sizes.iter().try_fold(1_usize, |cells, size| cells.checked_mul(size.as_integer()? as usize));
        let bytes = |cells: usize| cells.saturating_mul(copies * element.bytes()).saturating_add(ALIGNMENT);
        let start = match cells.filter(|&cells| bytes(cells) <= room) {
            Some(cells) => {
                self.kernel.iter_mut().for_each(|kernel| kernel.team_bytes += bytes(cells));
                Expr::offset(self.shared(&format!("{name}_of_warps"), element, cells * copies).var, copy * cells)
            }
            None => {
                // Scratch is counted for each thread.
                sizes.last_mut().into_iter().for_each(|size| *size = size.clone().div_ceil(WARP.into()));
                let all = self.var(&format!("{name}_of_warps"), Type::Pointer(element));
                let own = [sizes.clone(), vec![(copies / (THREADS / WARP)).into()]].concat();
                self.kernel.iter_mut().for_each(|kernel| kernel.scratch.push((all, own.clone())));
                Expr::offset(all, (Expr::from(self.kernel().chunk) * copies + copy) * WARP * Expr::product(sizes))
            }
        };
        Place { is_for_team: true, ..Place::whole(self.snapshot(&name, start)) }
    }

    pub fn loop_of_team(&mut self, inner: &Loop, write: impl FnOnce(&mut Self)) {
        match inner.sinks.iter().any(|sink| self.is_team_array(sink.results[0])) {
            true => self.between_meetings(write),
            false => write(self),
        }
    }

    pub fn update_for_team(&mut self, place: &Place, cell: Cell, value: Expr) {
        self.between_meetings(|this| this.as_leader(|this| this.store(place, cell, value)));
    }

    pub fn copy_for_team(&mut self, to: &Place, from: &Place, cells: Expr) {
        self.between_meetings(|this| {
            let rounds = Range::cells(cells.clone().div_ceil(WARP.into()));
            this.each("round", rounds, |this, round| {
                let cell = this.atom("cell", round * WARP + Expr::thread() % WARP);
                this.when(cell.clone().less(cells), |this| this.write(to, cell.clone(), from.read(cell)));
            });
        });
    }

    fn between_meetings(&mut self, write: impl FnOnce(&mut Self)) {
        let last = self.code.iter().rfind(|statement| !matches!(statement, Stmt::Source(_)));
        if !matches!(last, Some(Stmt::Do(Intrinsic::SyncWarp, _))) {
            self.perform(Intrinsic::SyncWarp, Vec::new());
        }
        write(self);
        self.perform(Intrinsic::SyncWarp, Vec::new());
    }
}
