//! Turns a `for` loop that only accumulates into a reduction, which can fuse and fill lanes.
//!
//! The answer stays the same in every bit, so a float sum or product is left to run in its written order.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{
    BinaryOp, Builder, Def, Expr, Node, Op, OpenLoop, Operator, Pass, Program, Repeat, Rewriter, Sink, SinkKind, Value,
    Values,
};
use crate::opt::apply;

pub fn find_reductions(program: &mut Program) {
    apply(program, &mut Finder { in_kernel: false });
}

struct Finder {
    in_kernel: bool,
}

/// How one value of a loop's state changes in a round.
#[derive(Clone, Copy)]
enum Step {
    /// `if guard { state = op(state, term) }`
    Combine { op: BinaryOp, term: Value, guard: Option<Value> },
    /// `if candidate < state { state = candidate }`, or the other way round.
    Improve { candidate: Value, greatest: bool },
    /// Beside the improvement of the state at `leader`: `state = label`, which the round's index decides.
    Follow { leader: usize, label: Value },
}

impl Pass for Finder {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        // Outside a kernel, the loops within are the ones to run in parallel.
        if let Op::Repeat(repeat) = &node.op
            && (self.in_kernel || !repeat.body.any(&mut |node| node.is_bulk()))
            && let Some((steps, work)) = analyse(repeat, &rewriter.build.values).filter(|_| !node.prints())
        {
            let results = self.reduce(rewriter, repeat, &steps, work);
            return rewriter.bind_all(&node.results, &results);
        }
        let outer = self.in_kernel;
        self.in_kernel |= node.as_loop().is_some();
        rewriter.copy(self, node);
        self.in_kernel = outer;
    }
}

impl Finder {
    fn reduce(&mut self, rewriter: &mut Rewriter, repeat: &Repeat, steps: &[Step], work: Vec<&Node>) -> Vec<Value> {
        let open = rewriter.build.begin_loop(rewriter.get(repeat.count));
        rewriter.bind(repeat.index, open.index);
        rewriter.splice_nodes(self, work);
        let totals = steps.iter().map(|&step| feed(rewriter, &open, step)).collect_vec();
        rewriter.build.end_loop(open);

        let (initial, mut results) = (rewriter.get_all(&repeat.initial), Vec::new());
        for (at, &step) in steps.iter().enumerate() {
            let (leader, found) = match step {
                Step::Combine { op, .. } => {
                    results.push(rewriter.build.binary(op, initial[at], totals[at][0]));
                    continue;
                }
                Step::Improve { .. } => (at, totals[at][0]),
                Step::Follow { leader, label } => (leader, at_round(rewriter, label, repeat.index, totals[leader][1])),
            };
            let (build, start, best) = (&mut rewriter.build, initial[leader], totals[leader][0]);
            let greatest = matches!(steps[leader], Step::Improve { greatest: true, .. });
            // A search that finds nothing gives the worst value and position 0, which may be where this one starts.
            let starts_alike = start == worst(build, greatest, best)
                && (at == leader || (found == totals[leader][1] && build.values.integer(initial[at]) == Some(0)));
            let (low, high) = if greatest { (start, best) } else { (best, start) };
            let is_better = build.binary(BinaryOp::Lt, low, high);
            results.push(if starts_alike { found } else { build.select(is_better, found, initial[at]) });
        }
        results
    }
}

/// Adds the sink and the emit of one step, and gives the sink's results.
fn feed(rewriter: &mut Rewriter, open: &OpenLoop, step: Step) -> Vec<Value> {
    let (sink, values): (Sink, _) = match step {
        Step::Combine { op, term, guard } => {
            let (term, guard, build) =
                (rewriter.get(term), guard.map(|guard| rewriter.get(guard)), &mut rewriter.build);
            let sink = build.reduce_sink(open, op, build.element(term), &[]);
            let value = guard.map_or(term, |guard| build.select(guard, term, sink.identity()[0]));
            (sink, vec![value])
        }
        Step::Improve { candidate, greatest } => {
            let (candidate, build) = (rewriter.get(candidate), &mut rewriter.build);
            let identity = vec![worst(build, greatest, candidate), build.integer(0)];
            let kind = SinkKind::Reduce { operator: Operator::Best { greatest, nan_wins: false }, identity };
            let elements = [candidate, open.index].map(|value| build.element(value));
            (build.sink(open, kind, &elements, &[]), vec![candidate, open.index])
        }
        Step::Follow { .. } => return Vec::new(),
    };
    rewriter.build.emit(sink.id, &[], &values);
    sink.results
}

fn worst(build: &mut Builder, greatest: bool, like: Value) -> Value {
    build.constant(if greatest { BinaryOp::Max } else { BinaryOp::Min }.identity(build.element(like)))
}

/// What `label`, a cast or an offset of `index`, is in the given round.
fn at_round(rewriter: &mut Rewriter, label: Value, index: Value, round: Value) -> Value {
    match rewriter.build.values[label].def {
        Def::Scalar(expr) if label != index => {
            let path = operand_on_path(expr, index, &rewriter.build.values);
            let expr = expr.map(|operand| {
                if Some(operand) == path { at_round(rewriter, operand, index, round) } else { rewriter.get(operand) }
            });
            rewriter.build.scalar(expr)
        }
        _ => round,
    }
}

/// The operand that leads to `index`, if `expr` casts it or adds a constant to it.
fn operand_on_path(expr: Expr, index: Value, values: &Values) -> Option<Value> {
    match expr {
        Expr::Binary(BinaryOp::Add, operand, offset) if operand == index => values.constant(offset).map(|_| operand),
        Expr::Cast(_, operand) => match values[operand].def {
            Def::Scalar(inner @ Expr::Binary(..)) => operand_on_path(inner, index, values).map(|_| operand),
            _ => (operand == index).then_some(operand),
        },
        _ => None,
    }
}

/// The step of each value of the state, and the nodes that do not touch the state.
fn analyse<'a>(repeat: &'a Repeat, values: &Values) -> Option<(Vec<Step>, Vec<&'a Node>)> {
    let expr = |value: Value| if let Def::Scalar(expr) = values[value].def { Some(expr) } else { None };
    let (&stop, next) = repeat.body.results.split_first()?;
    let mut carried: FxHashSet<_> = repeat.state.iter().chain(next).copied().collect();
    let test_of = |at: usize| match expr(next[at])? {
        Expr::Select(test, taken, kept) if kept == repeat.state[at] => Some((test, taken)),
        _ => None,
    };
    let improvement = |at: usize| {
        let ((test, candidate), state) = (test_of(at)?, repeat.state[at]);
        let greatest = expr(test)? == Expr::Binary(BinaryOp::Lt, state, candidate);
        (greatest || expr(test)? == Expr::Binary(BinaryOp::Lt, candidate, state)).then_some((test, candidate, greatest))
    };
    let (mut steps, mut inputs) = (Vec::new(), Vec::new());
    for (at, &state) in repeat.state.iter().enumerate() {
        let (guard, taken) = test_of(at).map_or((None, next[at]), |(test, taken)| (Some(test), taken));
        let leader = (0..next.len()).find(|&other| guard.is_some() && improvement(other).map(|found| found.0) == guard);
        steps.push(if let Some((test, candidate, greatest)) = improvement(at) {
            carried.insert(test);
            inputs.push(candidate);
            Step::Improve { candidate, greatest }
        } else if let Some(leader) = leader {
            (taken == repeat.index || operand_on_path(expr(taken)?, repeat.index, values).is_some()).then_some(())?;
            Step::Follow { leader, label: taken }
        } else {
            let Expr::Binary(op, a, b) = expr(taken)? else { return None };
            let is_exact = op.reduces_exactly(values[state].element);
            let term = [(a, b), (b, a)].into_iter().find(|pair| is_exact && pair.0 == state)?.1;
            carried.insert(taken);
            inputs.extend([term].into_iter().chain(guard));
            Step::Combine { op, term, guard }
        });
    }
    let work = repeat.body.nodes.iter().filter(|node| !node.outputs().any(|own| carried.contains(&own))).collect_vec();
    work.iter().for_each(|node| node.uses(&mut |value| inputs.push(value)));
    (values.integer(stop) == Some(0) && inputs.iter().all(|input| !carried.contains(input))).then_some((steps, work))
}
