//! Sequential loops. The variables that a loop assigns are its state, whose sizes are found by fixpoint: assume that a
//! round keeps them all, and stage it again without those that it changes.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::flow::{Exit, Jump, Outcome};
use super::scope::{Meaning, Permits};
use super::value::{Id, Leaf, Value};
use super::{Result, Stager};
use crate::syntax::ast::{Expr, Pattern};

impl<'m> Stager<'m> {
    pub fn for_loop(&mut self, pattern: &'m Pattern, over: &'m Expr, body: &'m Expr) -> Result<Value<'m>> {
        let rows = self.rows(over)?;
        self.repeat(Some(rows.count), &[body], |stager, index| {
            stager.bind_row(pattern, &rows, index)?;
            stager.discard(body)
        })
    }

    pub fn while_loop(&mut self, condition: &'m Expr, body: &'m Expr) -> Result<Value<'m>> {
        self.repeat(None, &[condition, body], |stager, _| {
            let holds = stager.condition(condition, "while")?;
            stager.branch(holds, |stager, holds| if holds { stager.discard(body) } else { stager.jump(Jump::Break) })
        })
    }

    /// Runs `round`, whose source is `code`, `count` times or until it stops.
    fn repeat(
        &mut self,
        count: Option<Id>,
        code: &[&'m Expr],
        round: impl Fn(&mut Self, Id) -> Result<Value<'m>>,
    ) -> Result<Value<'m>> {
        let carried = self.assigned_variables(code);
        let before = self.frame.variables.clone();
        let state_of = |variables: &[Value<'m>]| Value::tuple(carried.iter().map(|&(slot, _)| variables[slot].clone()));
        let (start, rounds) = (state_of(&before), count.unwrap_or_else(|| self.build.integer(i64::MAX)));
        let mut changing = FxHashSet::default();
        // Whether a round returned, and what, is state too.
        let mut returning = Value::unit();
        loop {
            let mut initial = start.leaves().iter().map(|leaf| leaf.id).collect_vec();
            let own = initial.len();
            initial.extend(returning.leaves().into_iter().map(|leaf| self.placeholder(leaf)));
            let open =
                self.build.begin_repeat(rounds, &initial, |at, axis| at < own && !changing.contains(&(at, axis)));
            self.set_state(&carried, &start, &open.state);
            let permits = Permits { breaks: true, ..self.frame.permits };
            let Outcome { variables, exit, .. } = self.region(|stager| {
                stager.scoped(permits, |stager| round(stager, open.index))?;
                stager.jump(Jump::Continue)
            })?;

            let mut next = state_of(&variables).leaves();
            let assumed = (changing.len(), self.layout(&returning));
            for (at, leaf) in next.iter().enumerate() {
                let sizes = self.build.shape(leaf.id).iter().zip(self.build.shape(initial[at]));
                changing.extend(sizes.positions(|(new, old)| new != old).map(|axis| (at, axis)));
            }
            let returned = exit.result.iter().flat_map(|result| [self.typed(exit.returned).into(), result.clone()]);
            returning = Value::tuple(returned);
            returning = self.map_leaves(&returning, 0, Self::storable)?;
            self.frame.variables.clone_from(&before);
            if assumed != (changing.len(), self.layout(&returning)) {
                self.build.suspend();
                continue;
            }

            next.extend(returning.leaves());
            let last = self.build.end_repeat(open, exit.stopped, &next.iter().map(|leaf| leaf.id).collect_vec());
            self.set_state(&carried, &start, &last);
            let Some([_, result]) = returning.as_tuple() else { return Ok(Value::unit()) };
            // An array that is also a variable's needs no state of its own.
            let slot =
                |at: usize| next.iter().position(|leaf| leaf.id == next[at].id && self.rank(*leaf) > 0).unwrap_or(at);
            let result = with_ids(result, &(own + 1..next.len()).map(|at| last[slot(at)]).collect_vec());
            if count.is_none() && exit.stopped == exit.returned {
                return self.jump(Jump::Return(result));
            }
            let exit = Exit { left: last[own], stopped: last[own], returned: last[own], result: Some(result) };
            return self.proceed(Outcome { value: Some(Value::unit()), variables: self.frame.variables.clone(), exit });
        }
    }

    /// The slot and name of each variable that `code` may assign.
    fn assigned_variables(&self, code: &[&'m Expr]) -> Vec<(usize, &'m str)> {
        let names = code.iter().flat_map(|code| code.assigned_names());
        let variables = names.filter_map(|name| match self.frame.binding(name)?.meaning {
            Meaning::Variable(slot) => Some((slot, name)),
            _ => None,
        });
        variables.sorted().dedup().collect()
    }

    fn set_state(&mut self, carried: &[(usize, &str)], model: &Value<'m>, ids: &[Id]) {
        let state = with_ids(model, ids);
        for (&(slot, name), value) in carried.iter().zip(state.as_tuple().unwrap_or_default()) {
            self.label(value, name, self.span);
            self.frame.variables[slot] = value.clone();
        }
    }

    fn layout(&self, value: &Value) -> Vec<(raddle_value::ScalarType, usize)> {
        value.leaves().into_iter().map(|leaf| (leaf.element.ty(), self.rank(leaf))).collect()
    }
}

/// Other IR values in the types of `model`. Their sizes may differ from its, so no axis stretches.
pub fn with_ids<'m>(model: &Value<'m>, ids: &[Id]) -> Value<'m> {
    model.with_leaves(0, &mut model.leaves().into_iter().zip(ids).map(|(leaf, &id)| Leaf { id, stretching: 0, ..leaf }))
}
