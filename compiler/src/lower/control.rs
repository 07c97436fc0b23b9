//! Branches and sequential loops. In SIMD lanes, both run under masks.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::FxHashMap;

use super::Lowering;
use super::code::INDEX;
use super::place::Place;
use crate::ir::{self, BinaryOp, Block, Def, Repeat, UnaryOp, Value, Values, trace_overwrites};
use crate::lir::{Expr, For, Stmt, Type, Var};

/// An array of at most this many cells is copied, so that it can stay in registers.
const COPIED_CELLS: usize = 64;

/// What a block gives for one of its results.
#[derive(Clone)]
enum Outcome {
    Scalar(Expr),
    Array(Place, Vec<Expr>),
}

/// Where the outcomes of several blocks meet.
enum Meeting {
    Scalar(Var),
    /// Each array is copied here, unless it is here already.
    Fixed(Place, OwnSizes),
    /// A pointer to where each array was made, which is never where the one before it lies.
    Pointing(Place, OwnSizes),
    /// A pointer to owned memory.
    Moving(Var, OwnSizes),
}

/// A variable for each axis that has a size of its own.
type OwnSizes = Vec<(usize, Var)>;

struct Arm<'a> {
    block: &'a Block,
    mask: Option<Expr>,
    code: Vec<Stmt>,
    outcomes: Vec<Outcome>,
}

impl<'a> Lowering<'a> {
    pub(super) fn branch(&mut self, condition: Value, blocks: [&'a Block; 2], results: &[Value]) {
        let (condition, first_inner_var) = (self.get(condition), self.module.names.len() as u32);
        let diverges = condition.ty.lanes().is_some();
        let mut arms =
            [(blocks[0], condition.clone()), (blocks[1], condition.clone().negated())].map(|(block, taken)| {
                let mask = if diverges { Some(self.atom("taken", self.among_active(taken))) } else { self.mask() };
                let mut code = Vec::new();
                let outcomes = self.writing(&mut code, |this| this.under(mask.clone(), |this| this.block(block)));
                Arm { block, mask, code, outcomes }
            });
        let meetings = results.iter().enumerate().map(|(at, &result)| {
            let reused = self.reusable(&arms, at).filter(|place| place.var.id < first_inner_var);
            self.meeting(result, reused, None)
        });
        let meetings = meetings.collect_vec();

        // An arm with no work goes first, where it needs neither a test nor a mask.
        if diverges && blocks[1].nodes.is_empty() {
            arms.reverse();
        }
        let [first, second] = [0, 1].map(|at| arms[at].block);
        let is_idle = arms[0].code.is_empty();
        for (position, arm) in arms.iter_mut().enumerate() {
            let kept = arm.mask.clone().filter(|_| diverges && position == 1);
            let (mask, outcomes) = (arm.mask.clone(), std::mem::take(&mut arm.outcomes));
            let (whole, masked): (Vec<_>, Vec<_>) = (meetings.iter().zip(outcomes).enumerate())
                .partition(|(at, _)| kept.is_some() && self.fallback(second, *at) == Some(first.results[*at]));
            self.writing(&mut arm.code, |this| {
                this.under(mask, |this| {
                    this.meet(whole.into_iter().map(|pair| pair.1), None);
                    this.meet(masked.into_iter().map(|pair| pair.1), kept);
                })
            });
        }
        if !diverges {
            let [then, otherwise] = arms.map(|arm| arm.code);
            return self.push(Stmt::If { condition, then, otherwise });
        }
        for (position, Arm { block, mask, code, .. }) in arms.into_iter().enumerate() {
            let is_sure = (is_idle && position == 0) || self.runs_untested(block);
            let test = mask.filter(|_| !is_sure).map_or(Expr::truth(true), Expr::any);
            self.when(test, |this| this.code.extend(code));
        }
    }

    fn runs_untested(&self, block: &Block) -> bool {
        let tile = self.tile.as_ref().filter(|tile| tile.key.is_none() && self.kernel().mapping.is_native_cpu());
        tile.is_some_and(|tile| tile.lanes.is_slight(block, self.values))
    }

    /// What a block's result holds in the lanes that skip the block, if a branch in it leaves them as they were.
    fn fallback(&self, block: &Block, at: usize) -> Option<Value> {
        block.nodes.iter().find_map(|node| {
            let ir::Op::If { condition, then, otherwise } = &node.op else { return None };
            let at = node.results.iter().position(|&result| result == block.results[at])?;
            let idle = [otherwise, then].into_iter().find(|side| side.nodes.is_empty())?;
            (self.get(*condition).ty.lanes().is_some() && !self.values.is_array(node.results[at]))
                .then(|| idle.results[at])
        })
    }

    pub(super) fn repeat(&mut self, repeat: &'a Repeat, results: &[Value]) {
        let meetings = repeat.state.iter().zip(&repeat.initial).map(|(&state, &initial)| {
            let initial = self.outcome(initial);
            let reused = match &initial {
                Outcome::Array(place, sizes) if place.is_for_team && self.alternates(repeat, state) => {
                    return self.pointing(state, place, sizes);
                }
                Outcome::Array(place, _) if self.may_trade_places(repeat, state, place) => {
                    Some(Place { var: self.declare(&self.name_of(state, "array"), place.var.into()), ..place.clone() })
                }
                Outcome::Array(place, _) => Some(place.clone()),
                Outcome::Scalar(_) => None,
            };
            self.meeting(state, reused, Some(initial))
        });
        let meetings = meetings.collect_vec();
        let (count, stop) = (self.get(repeat.count), repeat.body.results[0]);
        let (index, may_stop) =
            (self.var(&self.name_of(repeat.index, "round"), INDEX), self.values.integer(stop) != Some(0));
        self.scalars.insert(repeat.index, index.into());

        let counts_vary = count.ty.lanes().is_some();
        let has_rounds = |done: Expr| if counts_vary { done.less(count.clone()) } else { Expr::truth(true) };
        let alive = (self.tile.is_some() && (may_stop || counts_vary))
            .then(|| self.declare("alive", self.among_active(has_rounds(0.into()))));
        let is_over = |alive: Var| Expr::from(alive).any().negated();
        let until = (may_stop || counts_vary).then(|| self.declare("done", alive.map_or(Expr::truth(false), is_over)));
        let body = self.nested(|this| {
            let mask = alive.map(|alive| Expr::from(this.snapshot("active", alive.into())));
            this.under(mask.clone().or(this.mask()), |this| {
                this.nodes(&repeat.body.nodes);
                let stays = Expr::from(this.snapshot("", this.opposite(stop)));
                let unless_stopped = next_unless_stopped(repeat, this.values);
                let next = unless_stopped.as_deref().unwrap_or(&repeat.body.results[1..]);
                let loose = this.loose_state(repeat, results);
                let next = next.iter().zip(&loose).map(|(&next, loose)| loose.unwrap_or(next));
                let mut next = next.map(|next| this.outcome(next)).collect_vec();
                let trades = this.trades(repeat, &meetings, &mut next);
                let next = next
                    .into_iter()
                    .enumerate()
                    .map(|(at, next)| this.set_aside(next, at, &meetings, repeat.state[at]));
                let next = meetings.iter().zip(next.collect_vec()).zip(loose);
                let (loose, held): (Vec<_>, Vec<_>) = next.partition(|(_, loose)| loose.is_some());
                let [loose, held] = [loose, held].map(|part| part.into_iter().map(|(pair, _)| pair));
                let goes_on =
                    alive.map(|alive| this.atom("goes_on", Expr::from(alive).binary(BinaryOp::And, stays.clone())));
                this.meet(loose, None);
                match (unless_stopped, &goes_on) {
                    (None, _) => this.meet(held, mask),
                    (Some(_), Some(_)) => this.meet(held, goes_on.clone()),
                    (Some(_), None) => this.when(stays.clone(), |this| this.meet(held, None)),
                }
                trades.into_iter().for_each(|(pointer, other)| this.assign(pointer, other.into()));
                if let Some((alive, goes_on)) = alive.zip(goes_on) {
                    this.assign(alive, goes_on.binary(BinaryOp::And, has_rounds(Expr::from(index) + 1)));
                }
                until.into_iter().for_each(|until| this.assign(until, alive.map_or(stays.clone().negated(), is_over)));
            });
        });
        let unroll =
            self.unroll(count.as_integer().map(|count| count as usize), &repeat.body).filter(|_| until.is_none());
        let end = if counts_vary { Expr::integer(i64::MAX) } else { count };
        self.push(Stmt::For(For { index, start: 0.into(), end, step: 1.into(), until, unroll, body }));
        results.iter().zip(&meetings).for_each(|(&result, meeting)| self.bind_meeting(result, meeting));
    }

    fn opposite(&self, condition: Value) -> Expr {
        match self.values[condition].def {
            Def::Scalar(ir::Expr::Unary(UnaryOp::Not, inner)) => self.get(inner),
            _ => self.get(condition).negated(),
        }
    }

    /// For each scalar of the state that nothing reads after the loop, its next value if the loop goes on. It may as well
    /// take that in lanes that have ended, so that the next round need not wait for the test.
    fn loose_state(&self, repeat: &Repeat, results: &[Value]) -> Vec<Option<Value>> {
        let (values, stop) = (self.values, repeat.body.results[0]);
        // Values that run away would send a function down its slow path.
        let has_function = repeat.body.any(&mut |node| matches!(node.op, ir::Op::Scalar(expr) if expr.is_function()));
        let next = results.iter().zip(&repeat.body.results[1..]).map(|(result, &next)| {
            (!has_function && !values.is_array(next) && !self.used.contains(result)).then(|| match values[next].def {
                Def::Scalar(ir::Expr::Select(condition, _, staying)) if condition == stop => staying,
                Def::Scalar(ir::Expr::Select(condition, staying, _))
                    if values[stop].def == Def::Scalar(ir::Expr::Unary(UnaryOp::Not, condition)) =>
                {
                    staying
                }
                _ => next,
            })
        });
        next.collect()
    }

    /// Whether a loop's state is a large array with a twin, for which it could be swapped by its pointer.
    fn may_trade_places(&self, repeat: &Repeat, state: Value, place: &Place) -> bool {
        let shape = &self.values[state].shape;
        let has_twin = repeat.state.iter().any(|&other| other != state && self.values[other].shape == *shape);
        let mut origins = FxHashMap::default();
        trace_overwrites(&repeat.body.nodes, &mut origins);
        let mut pairs = repeat.state.iter().zip(&repeat.body.results[1..]);
        has_twin
            && pairs.any(|(&own, next)| own == state && origins.get(next) != Some(&state))
            && !place.is_owned
            && place.lanes.is_none()
            && self.values.cells(shape).is_none_or(|cells| cells > COPIED_CELLS)
    }

    /// Finds the arrays of the state that only change places among themselves, and gives the pointer that each takes.
    /// Their outcomes are set to what needs no copy.
    fn trades(&mut self, repeat: &Repeat, meetings: &[Meeting], next: &mut [Outcome]) -> Vec<(Var, Var)> {
        let tradable = |at: usize| match &meetings[at] {
            Meeting::Fixed(place, _) if self.may_trade_places(repeat, repeat.state[at], place) => Some(place),
            _ => None,
        };
        let source = |at: usize| {
            let (own, Outcome::Array(from, _)) = (tradable(at)?, &next[at]) else { return None };
            let is_alike = |other: usize| self.values[repeat.state[other]].shape == self.values[repeat.state[at]].shape;
            (0..meetings.len()).find(|&other| {
                other != at
                    && is_alike(other)
                    && tradable(other).is_some_and(|place| place.var == from.var && place.scale == own.scale)
            })
        };
        let moves = (0..meetings.len()).filter_map(|at| Some((at, source(at)?))).collect_vec();
        if !moves.iter().map(|pair| pair.0).eq(moves.iter().map(|pair| pair.1).sorted()) {
            return Vec::new();
        }
        let places =
            moves.iter().filter_map(|&(at, from)| Some((at, tradable(at)?.clone(), tradable(from)?.var))).collect_vec();
        let trades = places.into_iter().map(|(at, own, other)| {
            let pointer = own.var;
            next[at] = Outcome::Array(own, Vec::new());
            (pointer, self.snapshot("other", other.into()))
        });
        trades.collect()
    }

    fn block(&mut self, block: &'a Block) -> Vec<Outcome> {
        self.nodes(&block.nodes);
        block.results.iter().map(|&result| self.outcome(result)).collect()
    }

    fn outcome(&self, value: Value) -> Outcome {
        match self.values.is_array(value) {
            true => Outcome::Array(self.arrays[&value].clone(), self.get_all(&self.values[value].shape)),
            false => Outcome::Scalar(self.get(value)),
        }
    }

    /// An array that one arm gives for a result, and neither gives for another.
    fn reusable(&self, arms: &[Arm; 2], at: usize) -> Option<Place> {
        let places = || {
            let outcomes = arms.iter().flat_map(|arm| arm.outcomes.iter().enumerate());
            outcomes.filter_map(
                |(at, outcome)| if let Outcome::Array(place, _) = outcome { Some((at, place)) } else { None },
            )
        };
        let is_free = |place: &Place| places().all(|(other, held)| other == at || held.var != place.var);
        places()
            .filter(|&(own, place)| own == at && is_free(place))
            .map(|pair| pair.1)
            .min_by_key(|place| place.var.id)
            .cloned()
    }

    fn meeting(&mut self, value: Value, reused: Option<Place>, initial: Option<Outcome>) -> Meeting {
        let (element, name) = (self.values[value].element, self.name_of(value, "result"));
        let axes = self.values.own_sizes(value).map(|(axis, _)| axis).collect_vec();
        let sizes = axes.into_iter().map(|axis| (axis, self.declare("size", 0.into()))).collect_vec();
        let meeting = if !self.values.is_array(value) {
            let start = if let Some(Outcome::Scalar(start)) = &initial {
                start.clone()
            } else {
                Scalar::from_word(element, 0).into()
            };
            Meeting::Scalar(self.declare(&name, start.spread(self.lane_type(element))))
        } else if !self.has_fixed_room(value)
            || (sizes.is_empty() && reused.as_ref().is_some_and(|place| place.is_owned))
        {
            let ty = if self.kernel.is_some() { Type::Pointer(element) } else { Type::Buffer(element) };
            let pointer = self.var(&name, ty);
            self.push(Stmt::Declare(pointer, None));
            let meeting = Meeting::Moving(pointer, sizes);
            self.meet(initial.map(|initial| (&meeting, initial)), None);
            meeting
        } else if sizes.is_empty() {
            Meeting::Fixed(reused.unwrap_or_else(|| self.new_array(value)), sizes)
        } else {
            // An array that is given may have less room than a later one needs.
            let meeting = Meeting::Fixed(self.new_array(value), sizes);
            self.meet(initial.map(|initial| (&meeting, initial)), None);
            meeting
        };
        self.bind_meeting(value, &meeting);
        meeting
    }

    fn pointing(&mut self, state: Value, first: &Place, sizes: &[Expr]) -> Meeting {
        let first = self.first_state_for_team(state, first, sizes);
        let pointer = Place { var: self.declare(&self.name_of(state, "array"), first.var.into()), ..first };
        let axes = self.values.own_sizes(state).map(|(axis, _)| axis).collect_vec();
        let sizes = axes.into_iter().map(|axis| (axis, self.declare("size", sizes[axis].clone()))).collect();
        let meeting = Meeting::Pointing(pointer, sizes);
        self.bind_meeting(state, &meeting);
        meeting
    }

    fn bind_meeting(&mut self, value: Value, meeting: &Meeting) {
        let (place, sizes) = match meeting {
            Meeting::Scalar(var) => return self.scalars.extend([(value, (*var).into())]),
            Meeting::Fixed(place, sizes) | Meeting::Pointing(place, sizes) => (place.clone(), sizes),
            Meeting::Moving(pointer, sizes) => (Place::owned(*pointer), sizes),
        };
        self.arrays.insert(value, place);
        for (axis, size) in self.values.own_sizes(value) {
            self.scalars.extend(sizes.iter().find(|own| own.0 == axis).map(|own| (size, own.1.into())));
        }
    }

    /// Moves the next value of a loop's state out of the way of the assignments to the rest of the state.
    fn set_aside(&mut self, next: Outcome, at: usize, meetings: &[Meeting], state: Value) -> Outcome {
        let mut keep =
            |value: Expr| if value.as_constant().is_some() { value } else { self.snapshot("", value).into() };
        let (place, sizes) = match next {
            Outcome::Scalar(value) => return Outcome::Scalar(keep(value)),
            Outcome::Array(place, sizes) => (place, sizes.into_iter().map(keep).collect_vec()),
        };
        let is_other = |(other, meeting): (usize, &Meeting)| {
            other != at
                && matches!(meeting, Meeting::Fixed(Place { var, .. }, _) | Meeting::Pointing(Place { var, .. }, _) | Meeting::Moving(var, _) if *var == place.var)
        };
        let place = match &meetings[at] {
            _ if !meetings.iter().enumerate().any(is_other) => place,
            _ if place.is_owned => Place::owned(self.snapshot("next", place.var.into())),
            Meeting::Moving(..) => self.make_owned(place, sizes.clone()),
            _ => {
                let aside = match self.is_team_array(state) {
                    true => self.new_team_array(state),
                    false => self.new_local("next", place.element(), &self.values[state].shape, place.lanes),
                };
                self.copy(&aside, &place, Expr::product(sizes.clone()));
                aside
            }
        };
        Outcome::Array(place, sizes)
    }

    /// Scalars change only in the lanes of `mask`.
    fn meet<'m>(&mut self, outcomes: impl IntoIterator<Item = (&'m Meeting, Outcome)>, mask: Option<Expr>) {
        for (meeting, outcome) in outcomes {
            match (meeting, outcome) {
                (&Meeting::Scalar(var), Outcome::Scalar(value)) => {
                    self.assign(var, mask.clone().unwrap_or(Expr::truth(true)).select(value, var.into()));
                }
                (Meeting::Fixed(to, own_sizes), Outcome::Array(from, sizes)) if to.var != from.var => {
                    self.copy(to, &from, Expr::product(sizes.clone()));
                    self.release(&from);
                    own_sizes.iter().for_each(|&(axis, size)| self.assign(size, sizes[axis].clone()));
                }
                (Meeting::Pointing(to, own_sizes), Outcome::Array(from, sizes)) => {
                    self.assign(to.var, from.var.into());
                    own_sizes.iter().for_each(|&(axis, size)| self.assign(size, sizes[axis].clone()));
                }
                (Meeting::Moving(pointer, own_sizes), Outcome::Array(from, sizes)) => {
                    let owned = self.make_owned(from, sizes.clone());
                    self.assign(*pointer, owned.var.into());
                    own_sizes.iter().for_each(|&(axis, size)| self.assign(size, sizes[axis].clone()));
                }
                _ => {}
            }
        }
    }

    fn make_owned(&mut self, place: Place, sizes: Vec<Expr>) -> Place {
        if place.is_owned {
            return place;
        }

        let owned = self.allocate("moved", place.element(), sizes.clone());
        self.copy(&owned, &place, Expr::product(sizes));
        owned
    }
}

/// The next state of a `while` loop whose last round changes nothing, without the selections that say so.
fn next_unless_stopped(repeat: &Repeat, values: &Values) -> Option<Vec<Value>> {
    let Def::Scalar(ir::Expr::Unary(UnaryOp::Not, goes_on)) = values[repeat.body.results[0]].def else { return None };
    let next = repeat.body.results[1..].iter().zip(&repeat.state).map(|(&next, &state)| match values[next].def {
        Def::Scalar(ir::Expr::Select(condition, next, old)) if condition == goes_on && old == state => Some(next),
        _ => None,
    });
    next.collect()
}
