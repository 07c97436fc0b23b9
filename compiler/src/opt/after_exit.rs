//! Moves what a sequential loop works out only as it ends, such as the value of a `return`, to after the loop.
//!
//! SIMD lanes and GPU threads end in different rounds, so inside the loop that work would run again for each of them.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::FxHashSet;

use super::apply;
use super::cost::cost;
use crate::ir::{Block, Node, Op, Pass, Plain, Program, Repeat, Rewriter, Value, Values};

/// Less work than this is cheaper than carrying its operands.
const LEAST_COST: usize = 12;

pub fn defer_exit_work(program: &mut Program) {
    apply(program, &mut Deferrer);
}

struct Deferrer;

/// The last node of a round: a branch, one side of which is plain arithmetic and always ends the loop.
struct ExitWork<'a> {
    before: &'a [Node],
    condition: Value,
    results: &'a [Value],
    leaves_if: bool,
    leaving: &'a Block,
    staying: &'a Block,
    /// What the leaving side needs from its round.
    operands: Vec<Value>,
}

impl Pass for Deferrer {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Repeat(repeat) = &node.op else { return rewriter.copy(self, node) };
        match ExitWork::of(node, repeat, &rewriter.build.values).filter(|_| rewriter.build.is_in_parallel()) {
            Some(work) => work.defer(rewriter, repeat, &node.results),
            None => rewriter.copy(self, node),
        }
    }
}

impl<'a> ExitWork<'a> {
    fn of(node: &Node, repeat: &'a Repeat, values: &Values) -> Option<Self> {
        let (last, before) = repeat.body.nodes.split_last()?;
        let Op::If { condition, then, otherwise } = &last.op else { return None };
        let stop = last.results.iter().position(|&result| result == repeat.body.results[0]);
        let (leaves_if, leaving, staying) =
            [(true, then, otherwise), (false, otherwise, then)].into_iter().find(|&(taken, side, _)| {
                let ends = stop.map_or(taken && *condition == repeat.body.results[0], |at| {
                    values.integer(side.results[at]) == Some(1)
                });
                ends && side.nodes.iter().all(|node| matches!(node.op, Op::Scalar(_)))
                    && side.nodes.iter().map(|node| cost(node, values)).sum::<usize>() >= LEAST_COST
            })?;
        let (inside, mut operands) = (node.definitions(values), Vec::new());
        let own: FxHashSet<_> = leaving.nodes.iter().flat_map(Node::outputs).collect();
        leaving.nodes.iter().for_each(|node| node.operands(&mut |&operand| operands.push(operand)));
        operands.retain(|operand| inside.contains(operand) && !own.contains(operand));
        let keeps_sizes = repeat.state.iter().all(|&state| values.own_sizes(state).next().is_none());
        let operands = operands.into_iter().unique().collect();
        keeps_sizes.then_some(Self {
            before,
            condition: *condition,
            results: &last.results,
            leaves_if,
            leaving,
            staying,
            operands,
        })
    }

    /// The loop also carries the condition and the operands, whose last values are those of the round that left.
    fn defer(&self, rewriter: &mut Rewriter, old: &Repeat, results: &[Value]) {
        let is_deferred = |value: &Value| self.leaving.nodes.iter().any(|node| node.results.contains(value));
        let zero = |rewriter: &mut Rewriter, like: Value| {
            rewriter.build.constant(Scalar::from_word(rewriter.build.element(like), 0))
        };
        let mut initial = rewriter.get_all(&old.initial);
        initial.push(rewriter.build.boolean(!self.leaves_if));
        initial.extend(self.operands.iter().map(|&operand| zero(rewriter, operand)));
        let open = rewriter.build.begin_repeat(rewriter.get(old.count), &initial, |_, _| true);
        rewriter.bind(old.index, open.index);
        rewriter.bind_all(&old.state, &open.state);
        rewriter.splice_nodes(&mut Deferrer, self.before);
        let sides = rewriter.branch(rewriter.get(self.condition), |rewriter, taken| match taken == self.leaves_if {
            true => self
                .leaving
                .results
                .iter()
                .map(|result| if is_deferred(result) { zero(rewriter, *result) } else { rewriter.get(*result) })
                .collect(),
            false => rewriter.splice(&mut Deferrer, self.staying),
        });
        rewriter.bind_all(self.results, &sides);
        let next = rewriter.get_all(&[&old.body.results[..], &[self.condition], &self.operands].concat());
        let last = rewriter.build.end_repeat(open, next[0], &next[1..]);

        let (state, condition, operands) = (&last[..results.len()], last[results.len()], &last[results.len() + 1..]);
        rewriter.bind_all(&self.operands, operands);
        let results_now = rewriter.branch(condition, |rewriter, taken| {
            if taken != self.leaves_if {
                return state.to_vec();
            }
            rewriter.splice_nodes(&mut Plain, &self.leaving.nodes);
            let late = old.body.results[1..].iter().map(|next| {
                Some(self.leaving.results[self.results.iter().position(|result| result == next)?]).filter(is_deferred)
            });
            late.zip(state).map(|(late, &kept)| late.map_or(kept, |late| rewriter.get(late))).collect()
        });
        rewriter.bind_all(results, &results_now);
    }
}
