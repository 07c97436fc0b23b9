//! Finds a loop with an exit whose round is so little arithmetic that testing and jumping are much of its cost.

use super::unrolled_size;
use super::work::is_open_ended;
use crate::ir::{BinaryOp, Def, Expr, Loop, Op, Repeat, UnaryOp, Value, Values};

const MOST_WORK: usize = 32;
const ROUNDS: usize = 8;

pub struct Exit {
    /// How many rounds run between two jumps.
    pub rounds: usize,
    /// One for each value of the state.
    pub next: Vec<Next>,
    /// Whether the loop's own count may end it.
    pub is_counted: bool,
    pub counters: Vec<Counter>,
}

pub struct Next {
    pub value: Value,
    /// Whether the round that stops the loop leaves the state as it was.
    pub unless_stopped: bool,
    /// Whether the last value matters after the loop.
    pub is_used: bool,
}

/// An integer of the state that each round raises by one.
pub struct Counter {
    pub value: Value,
    pub limit: Value,
    /// `value < limit`
    pub test: Value,
}

impl Exit {
    pub fn find(repeat: &Repeat, results: &[Value], kernel: &Loop, values: &Values) -> Option<Self> {
        let (body, stop) = (&repeat.body, repeat.body.results[0]);
        let is_short = body.nodes.iter().all(|node| matches!(node.op, Op::Scalar(_)))
            && unrolled_size(body, values)? <= MOST_WORK
            && values.constant(stop).is_none()
            && !repeat.state.iter().any(|&state| values.is_array(state));
        (is_short).then_some(())?;
        let mut used = Vec::new();
        kernel.body.uses(&mut |value| used.extend(results.contains(&value).then_some(value)));
        let goes_on = |value: Value| values[stop].def == Def::Scalar(Expr::Unary(UnaryOp::Not, value));
        let next = body.results[1..].iter().zip(&repeat.state).zip(results).map(|((&next, &state), result)| {
            let changed = match values[next].def {
                Def::Scalar(Expr::Select(test, changed, kept)) if goes_on(test) && kept == state => Some(changed),
                Def::Scalar(Expr::Select(test, kept, changed)) if test == stop && kept == state => Some(changed),
                _ => None,
            };
            Next { value: changed.unwrap_or(next), unless_stopped: changed.is_some(), is_used: used.contains(result) }
        });
        let next: Vec<_> = next.collect();
        let is_inner = |value: Value| {
            value == repeat.index
                || repeat.state.contains(&value)
                || body.nodes.iter().any(|node| node.results == [value])
        };
        let counts = |value: Value| {
            let own = repeat.state.iter().position(|&state| state == value).map(|at| values[next[at].value].def);
            matches!(own, Some(Def::Scalar(Expr::Binary(BinaryOp::Add, old, step))) if old == value && values.integer(step) == Some(1))
        };
        let counters = body.nodes.iter().filter_map(|node| match node.op {
            Op::Scalar(Expr::Binary(BinaryOp::Lt, value, limit)) if counts(value) && !is_inner(limit) => {
                Some(Counter { value, limit, test: node.results[0] })
            }
            _ => None,
        });
        Some(Self { rounds: ROUNDS, counters: counters.collect(), next, is_counted: !is_open_ended(repeat, values) })
    }
}
