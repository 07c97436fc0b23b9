//! A short loop with an exit, in a GPU thread, which jumps only once in several rounds.
//!
//! Rounds after the last do pure arithmetic to no effect, so only the state that is used afterwards has to be held back.

use itertools::Itertools;
use raddle_value::Scalar;

use crate::ir::{BinaryOp, Repeat, Value};
use crate::lir::{Expr, For, Stmt, Var};
use crate::lower::Lowering;
use crate::lower::code::INDEX;
use crate::mapping::Exit;

/// The variables of such a loop.
struct Variables {
    state: Vec<Var>,
    index: Var,
    done: Var,
}

impl<'a> Lowering<'a> {
    /// Lowers a sequential loop if the mapping writes its rounds out, and says whether it does.
    pub fn rounds_between_jumps(&mut self, repeat: &'a Repeat, results: &[Value]) -> bool {
        let kernel = self.kernel.as_ref().filter(|kernel| kernel.mapping.on_gpu());
        let Some(exit) = kernel.and_then(|kernel| Exit::find(repeat, results, kernel.outermost, self.values)) else {
            return false;
        };
        let state = repeat.state.iter().zip(&repeat.initial).zip(results).map(|((&state, &initial), &result)| {
            let var = self.declare(&self.name_of(state, "state"), self.get(initial));
            self.scalars.extend([(state, var.into()), (result, var.into())]);
            var
        });
        let (state, index) = (state.collect_vec(), self.declare(&self.name_of(repeat.index, "round"), 0.into()));
        let variables = Variables { state, index, done: self.declare("done", Expr::truth(false)) };
        self.scalars.insert(repeat.index, index.into());
        // Each counter, and the value that ends the loop.
        let counted = exit.is_counted.then(|| (Expr::from(index), self.get(repeat.count)));
        let counters = exit.counters.iter().map(|counter| (self.get(counter.value), self.get(counter.limit)));
        let counters = counters.chain(counted.clone()).collect_vec();
        let has_room = counters.iter().fold(Expr::truth(true), |all, (counter, limit)| {
            // No counter is below the least integer, so this is also right where the subtraction would wrap.
            let [rounds, least] = [0, limit.ty.element().range().map_or(0, |range| range.0)]
                .map(|base| Expr::from(Scalar::from_integer(limit.ty.element(), base + exit.rounds as i128)));
            let last = self.atom("last", limit.clone().max(least) - rounds);
            counter.clone().less(last).binary(BinaryOp::And, all)
        });
        self.until(variables.done, has_room, |this| {
            this.each_of("round", exit.rounds, |this, _| this.round(repeat, &exit, &variables, true));
        });
        if !counters.is_empty() {
            let has_round = counted.map_or(Expr::truth(true), |(index, count)| index.less(count));
            self.until(variables.done, has_round, |this| this.round(repeat, &exit, &variables, false));
        }
        true
    }

    /// Repeats something until `done`, and only while `may_go_on`.
    fn until(&mut self, done: Var, may_go_on: Expr, write: impl FnOnce(&mut Self)) {
        let is_over = may_go_on.negated().binary(BinaryOp::Or, done.into());
        let (index, over) = (self.var("jump", INDEX), self.declare("over", is_over.clone()));
        let body = self.nested(|this| {
            write(this);
            this.assign(over, is_over);
        });
        let end = Expr::integer(i64::MAX);
        self.push(Stmt::For(For {
            index,
            start: 0.into(),
            end,
            step: 1.into(),
            until: Some(over),
            unroll: None,
            body,
        }));
    }

    /// One round. If `has_room`, no counter is at its limit.
    fn round(&mut self, repeat: &'a Repeat, exit: &Exit, Variables { state, index, done }: &Variables, has_room: bool) {
        for node in &repeat.body.nodes {
            match exit.counters.iter().find(|counter| has_room && node.results == [counter.test]) {
                Some(counter) => self.define(counter.test, Expr::truth(true)),
                None => self.nodes([node]),
            }
        }
        let next = exit.next.iter().map(|next| self.snapshot("", self.get(next.value))).collect_vec();
        let was_done = self.snapshot("was_done", (*done).into());
        self.assign(*done, Expr::from(*done).binary(BinaryOp::Or, self.get(repeat.body.results[0])));
        for ((&var, value), next) in state.iter().zip(next).zip(&exit.next) {
            let is_over = if next.unless_stopped { *done } else { was_done };
            self.assign(
                var,
                if next.is_used { Expr::from(is_over).select(var.into(), value.into()) } else { value.into() },
            );
        }
        self.assign(*index, Expr::from(*index) + 1);
    }
}
