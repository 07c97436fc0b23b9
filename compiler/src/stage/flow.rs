//! Branches, and `break`, `continue` and `return`, which the IR does not have.
//!
//! After `if c { return a }`, all that follows is built inside the other branch, which stays open as a [`Guard`] until
//! its region ends: the enclosing branch, round of a loop, or function. There the paths merge, and flags tell which
//! way control left.

use itertools::Itertools;
use raddle_value::Scalar;

use super::value::{Id, Leaf, Value};
use super::{Result, Stager, Stop};
use crate::ir::{Scope, UnaryOp};

/// How control left a region. Each flag is a `bool` that implies the one before.
#[derive(Clone)]
pub struct Exit<'m> {
    /// By `continue`, `break` or `return`.
    pub left: Id,
    /// By `break` or `return`.
    pub stopped: Id,
    pub returned: Id,
    /// What was returned, if any path returns.
    pub result: Option<Value<'m>>,
}

pub struct Outcome<'m> {
    /// Its value, if any path reaches its end.
    pub value: Option<Value<'m>>,
    pub variables: Vec<Value<'m>>,
    pub exit: Exit<'m>,
}

/// An `if` with one side built, and the other still open.
pub struct Guard<'m> {
    condition: Id,
    open_side: bool,
    closed: Side<'m>,
}

struct Side<'m> {
    scope: Scope,
    outcome: Outcome<'m>,
}

pub enum Jump<'m> {
    Continue,
    Break,
    Return(Value<'m>),
}

impl<'m> Stager<'m> {
    /// Stages `side(true)` where `condition` holds and `side(false)` elsewhere; only one, if it is known.
    pub fn branch(
        &mut self,
        condition: Id,
        mut side: impl FnMut(&mut Self, bool) -> Result<Value<'m>>,
    ) -> Result<Value<'m>> {
        if let Some(taken) = self.build.values.integer(condition) {
            return side(self, taken == 1);
        }
        let before = self.frame.variables.clone();
        let mut stage_side = |stager: &mut Self, taken| -> Result<Side<'m>> {
            stager.frame.variables.clone_from(&before);
            stager.open_side(condition, taken);
            let outcome = stager.region(|stager| side(stager, taken))?;
            Ok(Side { scope: stager.build.suspend(), outcome })
        };
        let (then, otherwise) = (stage_side(self, true)?, stage_side(self, false)?);
        let never = self.build.boolean(false);
        let goes_on = |side: &Side| side.outcome.exit.left == never;
        let (open, closed, open_side) = match (&then.outcome.value, &otherwise.outcome.value) {
            (_, None) if goes_on(&then) => (then, otherwise, true),
            (None, _) if goes_on(&otherwise) => (otherwise, then, false),
            _ => {
                let outcome = self.merge(condition, then, otherwise)?;
                return self.proceed(outcome);
            }
        };
        self.build.resume(open.scope);
        self.frame.guards.push(Guard { condition, open_side, closed });
        self.proceed(open.outcome)
    }

    pub fn jump<T>(&mut self, jump: Jump<'m>) -> Result<T> {
        let flags = [true, !matches!(jump, Jump::Continue), matches!(jump, Jump::Return(_))];
        let [left, stopped, returned] = flags.map(|flag| self.build.boolean(flag));
        let result = if let Jump::Return(value) = jump { Some(value) } else { None };
        self.frame.exit = Some(Exit { left, stopped, returned, result });
        Err(Stop::Exit)
    }

    /// Stages `body`, and merges every path through it.
    pub fn region(&mut self, body: impl FnOnce(&mut Self) -> Result<Value<'m>>) -> Result<Outcome<'m>> {
        let guards = self.frame.guards.len();
        let value = match body(self) {
            Ok(value) => Some(value),
            Err(Stop::Exit) => None,
            Err(error) => return Err(error),
        };
        let exit = self.frame.exit.take().unwrap_or_else(|| self.no_exit());
        self.spend(self.frame.variables.len())?;
        let mut outcome = Outcome { value, variables: self.frame.variables.clone(), exit };
        for Guard { condition, open_side, closed } in self.frame.guards.split_off(guards).into_iter().rev() {
            let open = Side { scope: self.build.suspend(), outcome };
            let (then, otherwise) = if open_side { (open, closed) } else { (closed, open) };
            outcome = self.merge(condition, then, otherwise)?;
        }
        Ok(outcome)
    }

    /// Goes on after a region, along the paths that reached its end.
    pub fn proceed(&mut self, Outcome { value, variables, exit }: Outcome<'m>) -> Result<Value<'m>> {
        self.frame.variables = variables;
        let Some(value) = value else {
            self.frame.exit = Some(exit);
            return Err(Stop::Exit);
        };
        let condition = exit.left;
        if condition != self.build.boolean(false) {
            let always = self.build.boolean(true);
            let settle = |flag| if flag == condition { always } else { flag };
            let exit = Exit { left: always, stopped: settle(exit.stopped), returned: settle(exit.returned), ..exit };
            let outcome = Outcome { value: None, variables: self.frame.variables.clone(), exit };
            self.frame.guards.push(Guard {
                condition,
                open_side: false,
                closed: Side { scope: Scope::default(), outcome },
            });
            self.open_side(condition, false);
        }
        Ok(value)
    }

    pub fn no_exit(&mut self) -> Exit<'m> {
        let never = self.build.boolean(false);
        Exit { left: never, stopped: never, returned: never, result: None }
    }

    pub fn open_side(&mut self, condition: Id, taken: bool) {
        let holds = if taken { condition } else { self.build.unary(UnaryOp::Not, condition) };
        self.build.begin_block();
        self.build.assume(holds);
    }

    /// A value of `model`'s type and rank, for a path that never uses it.
    pub fn placeholder(&mut self, model: Leaf) -> Id {
        let empty = vec![self.build.integer(0); self.rank(model)];
        self.build.tabulate(&empty, |build, _| build.constant(Scalar::from_word(model.element.ty(), 0)))
    }

    fn merge(&mut self, condition: Id, then: Side<'m>, otherwise: Side<'m>) -> Result<Outcome<'m>> {
        let (then, otherwise) = (self.give_up_variables(then), self.give_up_variables(otherwise));
        let (a, b) = (then.outcome, otherwise.outcome);
        let variables = a.variables.into_iter().zip(b.variables).map(|(a, b)| [Some(a), Some(b)]);
        let pairs = [[a.value, b.value], [a.exit.result, b.exit.result]].into_iter().chain(variables).collect_vec();
        let mut joins: Vec<_> = pairs.iter().map(|pair| self.join(pair)).try_collect()?;
        if let [_, result, variables @ ..] = &mut joins[..] {
            result.iter_mut().for_each(|join| self.follow_variable(join, variables.iter().flatten()));
        }
        let joins = joins.into_iter().flatten().collect_vec();

        let mut finish = |scope, side: usize, flags: [Id; 3]| -> Result<_> {
            self.build.resume(scope);
            let mut results = flags.to_vec();
            for join in &joins {
                results.push(match join.sides[side] {
                    Some(leaf) => self.convert(leaf, join.model.element)?.id,
                    None => self.placeholder(join.model),
                });
            }
            Ok(self.build.end_block(results))
        };
        let then = finish(then.scope, 0, [a.exit.left, a.exit.stopped, a.exit.returned])?;
        let otherwise = finish(otherwise.scope, 1, [b.exit.left, b.exit.stopped, b.exit.returned])?;
        let results = self.build.branch(condition, then, otherwise);

        let mut leaves = joins.iter().zip(&results[3..]).map(|(join, &id)| Leaf { id, ..join.model });
        let mut merged = pairs.into_iter().map(|[a, b]| a.or(b).map(|model| model.with_leaves(0, &mut leaves)));
        let (value, result) = (merged.next().flatten(), merged.next().flatten());
        let exit = Exit { left: results[0], stopped: results[1], returned: results[2], result };
        Ok(Outcome { value, variables: merged.flatten().collect(), exit })
    }

    /// Nothing reads a variable after `return`. So that `return f(a)` need not keep `a`, it becomes what `f` wrote over it.
    fn give_up_variables(&self, mut side: Side<'m>) -> Side<'m> {
        if self.build.values.integer(side.outcome.exit.returned) == Some(1) {
            let heirs = side.scope.heirs(&self.build.values);
            for variable in &mut side.outcome.variables {
                let leaves = variable.leaves().into_iter();
                let mut leaves = leaves.map(|leaf| Leaf { id: *heirs.get(&leaf.id).unwrap_or(&leaf.id), ..leaf });
                *variable = variable.with_leaves(0, &mut leaves);
            }
        }
        side
    }

    /// Where one side returns a variable's array and the other goes on, the two stay one value, and neither is a copy.
    fn follow_variable<'j>(&self, result: &mut Join, mut variables: impl Iterator<Item = &'j Join>) {
        let Some((side, returned)) = result.sides.iter().enumerate().find_map(|(side, leaf)| Some((side, (*leaf)?)))
        else {
            return;
        };
        if self.rank(returned) > 0
            && result.sides[1 - side].is_none()
            && let Some(variable) =
                variables.find(|variable| variable.sides[side].is_some_and(|leaf| leaf.id == returned.id))
        {
            result.sides[1 - side] = variable.sides[1 - side].map(|other| Leaf { id: other.id, ..returned });
        }
    }

    fn join(&mut self, pair: &[Option<Value<'m>>; 2]) -> Result<Vec<Join>> {
        let Some(model) = pair.iter().flatten().next() else { return Ok(Vec::new()) };
        let mut joins = self.data(model)?.into_iter().map(|model| Join { model, sides: [None; 2] }).collect_vec();
        for (side, value) in pair.iter().enumerate() {
            let Some(value) = value else { continue };
            for (join, leaf) in joins.iter_mut().zip(self.align(value, model)?) {
                join.model =
                    Leaf { stretching: join.model.stretching & leaf.stretching, ..self.mix(join.model, leaf)? };
                join.sides[side] = Some(leaf);
            }
        }
        Ok(joins)
    }
}

/// One leaf as each side of an `if` has it, and the type that both convert to.
struct Join {
    model: Leaf,
    sides: [Option<Leaf>; 2],
}
