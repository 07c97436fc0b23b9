//! Takes the costly work that needs no earlier round out of a long sequential loop, such as the terms of a float sum.
//!
//! A parallel loop does it for a block of rounds, and the sequential loop then reads the results in its written order.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Node, Op, Pass, Plain, Program, Repeat, Rewriter, Value, Values};
use crate::mapping::Work;
use crate::opt::cost::{Costly, Surroundings};
use crate::opt::{Appetite, apply};

const LEAST_ROUNDS: i128 = 1024;

/// A loop of unknown length is taken to be long if a round has too few operations to be shared out itself.
const LIGHT_ROUND: f64 = 10_000.0;

/// The operations of a round that must move, to repay storing what they give.
const LEAST_WORK: f64 = 24.0;

pub fn part_sequential_loops(program: &mut Program, appetite: &Appetite) -> bool {
    let mut pass = Parter { block: appetite.stored_rounds, surroundings: Surroundings::default(), changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Parter {
    block: i64,
    surroundings: Surroundings,
    changed: bool,
}

/// Nodes of the body, by their positions.
struct Parts {
    /// Those that need no earlier round.
    free: Vec<usize>,
    /// Those of them whose results are stored, and the nodes that stay in the sequential loop.
    stored: FxHashSet<usize>,
    kept: FxHashSet<usize>,
}

impl Pass for Parter {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Loop(_) => rewriter.copy(&mut Plain, node),
            Op::Repeat(repeat) => match Parts::of(node, repeat, &rewriter.build.values)
                .filter(|_| !self.surroundings.is_often_short(repeat, &rewriter.build.values))
            {
                Some(parts) => {
                    self.changed = true;
                    let results = parts.build(rewriter, repeat, self.block);
                    rewriter.bind_all(&node.results, &results);
                }
                None => {
                    self.surroundings.enter(node, &rewriter.build.values);
                    rewriter.copy(self, node);
                }
            },
            _ => rewriter.copy(self, node),
        }
    }
}

impl Parts {
    fn of(node: &Node, repeat: &Repeat, values: &Values) -> Option<Self> {
        let has_light_rounds = || Work::of(&repeat.body.nodes, values, &|_| true).estimate(values) <= LIGHT_ROUND;
        let is_fit = values.firm_estimate(repeat.count).map_or_else(has_light_rounds, |rounds| rounds >= LEAST_ROUNDS)
            && !node.span.in_prelude()
            && values.integer(repeat.body.results[0]) == Some(0)
            && repeat.state.iter().all(|&state| values.own_sizes(state).next().is_none())
            && !node.any(&mut |node| matches!(node.op, Op::Print { .. } | Op::Native { .. } | Op::Extern { .. }));
        is_fit.then_some(())?;
        let nodes = &repeat.body.nodes;
        let work = |at: usize| Work::of(&nodes[at..=at], values, &|_| true).estimate(values);
        let (mut carried, mut costly) = (FxHashSet::from_iter(repeat.state.iter().copied()), Costly::default());
        let (mut free, mut may_be_guarded) = (Vec::new(), false);
        for (at, node) in nodes.iter().enumerate() {
            let used = node.free_values(values).into_iter().map(|value| values.owner(value)).collect_vec();
            if used.iter().any(|value| carried.contains(value)) || (may_be_guarded && !matches!(node.op, Op::Scalar(_)))
            {
                carried.extend(node.outputs());
                may_be_guarded |= node.may_fail();
            } else {
                costly.note(node, work(at), values);
                free.push(at);
            }
        }

        let (mut stored, mut kept) = (FxHashSet::default(), FxHashSet::default());
        let mut wanted: FxHashSet<Value> = repeat.body.results.iter().copied().collect();
        for (at, node) in nodes.iter().enumerate().rev() {
            let (is_free, mut outputs) =
                (free.binary_search(&at).is_ok(), node.outputs().filter(|own| wanted.contains(own)).peekable());
            let is_wanted = outputs.peek().is_some();
            if is_free && is_wanted && outputs.all(|own| costly.contains(own) && !values.is_array(own)) {
                stored.insert(at);
            } else if !is_free || is_wanted || matches!(node.op, Op::Check { .. }) {
                kept.insert(at);
                node.uses(&mut |value| _ = wanted.insert(values.owner(value)));
            }
        }
        let (staying, moving): (Vec<_>, Vec<_>) = (0..nodes.len()).partition(|at| kept.contains(at));
        let [staying, moving] = [staying, moving].map(|part| part.into_iter().map(work).sum::<f64>());
        (!stored.is_empty() && moving >= LEAST_WORK.max(staying)).then_some(Self { free, stored, kept })
    }

    fn build(&self, rewriter: &mut Rewriter, repeat: &Repeat, block: i64) -> Vec<Value> {
        let (nodes, count) = (&repeat.body.nodes, rewriter.get(repeat.count));
        let (blocks, initial) = (rewriter.build.pieces(count, block), rewriter.get_all(&repeat.initial));
        let outer = rewriter.build.begin_repeat(blocks, &initial, |_, _| true);
        let (first, length) = rewriter.build.piece(outer.index, count, block);
        let start_round = |rewriter: &mut Rewriter, round: Value| {
            let index = rewriter.build.binary(BinaryOp::Add, first, round);
            rewriter.bind(repeat.index, index);
        };

        let open = rewriter.build.begin_loop(length);
        start_round(rewriter, open.index);
        rewriter.splice_nodes(&mut Plain, self.free.iter().map(|&at| &nodes[at]));
        let scalars = self.stored.iter().sorted().flat_map(|&at| nodes[at].outputs());
        let scalars = scalars.filter(|&output| !rewriter.build.values.is_array(output)).collect_vec();
        let lists: FxHashMap<_, _> = scalars.into_iter().map(|output| (output, rewriter.keep(&open, output))).collect();
        rewriter.build.end_loop(open);

        let inner = rewriter.build.begin_repeat(length, &outer.state, |_, _| true);
        start_round(rewriter, inner.index);
        rewriter.bind_all(&repeat.state, &inner.state);
        for (at, node) in nodes.iter().enumerate() {
            rewriter.splice_nodes(&mut Plain, self.kept.contains(&at).then_some(node));
            for (output, &list) in node.outputs().filter_map(|output| Some((output, lists.get(&output)?))) {
                let element = rewriter.build.read(list, &[inner.index]);
                rewriter.bind(output, element);
            }
        }
        let (never, next) = (rewriter.build.boolean(false), rewriter.get_all(&repeat.body.results[1..]));
        let next = rewriter.build.end_repeat(inner, never, &next);
        rewriter.build.end_repeat(outer, never, &next)
    }
}
