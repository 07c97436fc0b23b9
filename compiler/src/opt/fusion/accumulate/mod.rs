//! Turns a `for` loop that only accumulates into reductions, which can fuse and fill lanes. Where its body also uses
//! a variable's value so far, that reduction is a scan.
//!
//! The answer stays the same in every bit, so a float sum or product is left to run in its written order.

mod steps;

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashMap;

use self::steps::{Analysis, Step, Variables, analyse, as_extreme, operand_on_path};
use crate::ir::{
    BinaryOp, Block, Builder, Def, Expr, Node, Op, OpenLoop, Operator, Pass, Program, Repeat, Rewriter, Sink, SinkKind,
    UnaryOp, Value,
};
use crate::opt::apply;
use crate::opt::cost::Surroundings;

pub fn find_reductions(program: &mut Program) {
    apply(program, &mut Finder { in_kernel: false, surroundings: Surroundings::default() });
}

struct Finder {
    in_kernel: bool,
    surroundings: Surroundings,
}

impl Pass for Finder {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        // Outside a kernel, the loops within are the ones to run in parallel.
        if let Op::Repeat(repeat) = &node.op
            && (self.in_kernel || !repeat.body.any(&mut |node| node.is_bulk()))
            && let Some(analysis) = analyse(node, repeat, &rewriter.build.values).filter(|_| !node.prints())
            // A scan takes three launches.
            && (self.in_kernel || analysis.running == 0 || !self.surroundings.is_often_short(repeat, &rewriter.build.values))
        {
            let changes = FxHashMap::default();
            let mut converter = Converter { finder: self, repeat, analysis: &analysis, known: 0, stage: 0, changes };
            let results = converter.convert(rewriter);
            return rewriter.bind_all(&node.results, &results);
        }
        self.surroundings.enter(node, &rewriter.build.values);
        let outer = self.in_kernel;
        self.in_kernel |= node.as_loop().is_some();
        rewriter.copy(self, node);
        self.in_kernel = outer;
    }
}

/// What some rounds, or a part of one, do to a variable: a `bool` for whether they set it, and then its new value, or
/// else the term that they combine with it.
type Change = [Value; 2];

struct Converter<'a> {
    finder: &'a mut Finder,
    repeat: &'a Repeat,
    analysis: &'a Analysis,
    /// The variables whose values so far are bound, and those whose changes are being worked out.
    known: Variables,
    stage: Variables,
    /// From the start of the round to each version of a variable.
    changes: FxHashMap<Value, Change>,
}

impl Converter<'_> {
    fn convert(&mut self, rewriter: &mut Rewriter) -> Vec<Value> {
        let (repeat, analysis, initial) = (self.repeat, self.analysis, rewriter.get_all(&self.repeat.initial));
        let open = rewriter.build.begin_loop(rewriter.get(repeat.count));
        rewriter.bind(repeat.index, open.index);
        let (mut totals, mut waiting) = (vec![Vec::new(); initial.len()], repeat.body.nodes.iter().collect_vec());
        for stage in [analysis.running, !analysis.running].into_iter().filter(|&stage| stage != 0) {
            self.stage = stage;
            self.copy(rewriter, waiting.iter().copied());
            waiting.retain(|node| !self.is_known(analysis.needs.of_node(node)));
            for at in (0..initial.len()).filter(|at| stage >> at & 1 == 1) {
                totals[at] = self.feed(rewriter, &open, at, initial[at]);
            }
            self.known = analysis.running;
        }
        rewriter.build.end_loop(open);
        (0..initial.len()).map(|at| self.result(rewriter, at, &initial, &totals)).collect()
    }

    fn is_known(&self, needs: Variables) -> bool {
        needs & !self.known == 0
    }

    /// Copies all that needs only known variables, and works out the changes of this stage's.
    fn copy<'n>(&mut self, rewriter: &mut Rewriter, nodes: impl Iterator<Item = &'n Node>) {
        let (needs, span) = (&self.analysis.needs, rewriter.build.span);
        for node in nodes {
            rewriter.build.span = node.span;
            match &node.op {
                _ if self.is_known(needs.of_node(node)) => rewriter.splice_nodes(self.finder, [node]),
                Op::If { condition, then, otherwise } if self.is_known(needs.of_entry(node)) => {
                    self.copy_branch(rewriter, node, *condition, [then, otherwise])
                }
                Op::Scalar(expr) => {
                    if let Some(at) = self.variable_of(node.results[0]) {
                        let change = self.apply(rewriter, at, as_extreme(*expr, &rewriter.build.values));
                        self.changes.insert(node.results[0], change);
                    }
                }
                _ => {}
            }
        }
        rewriter.build.span = span;
    }

    fn copy_branch(&mut self, rewriter: &mut Rewriter, node: &Node, condition: Value, arms: [&Block; 2]) {
        let results = || node.results.iter().copied().enumerate();
        let plain = results().filter(|&(_, result)| self.is_known(self.analysis.needs.of(result))).collect_vec();
        let changed =
            results().filter_map(|(position, result)| Some((position, self.variable_of(result)?))).collect_vec();
        let given = rewriter.branch(rewriter.get(condition), |rewriter, taken| {
            let arm = arms[usize::from(!taken)];
            self.copy(rewriter, arm.nodes.iter());
            let mut given = plain.iter().map(|&(position, _)| rewriter.get(arm.results[position])).collect_vec();
            given.extend(changed.iter().flat_map(|&(position, at)| self.change(rewriter, at, arm.results[position])));
            given
        });
        plain.iter().zip(&given).for_each(|(&(_, result), &new)| rewriter.bind(result, new));
        let pairs = changed.iter().zip(given[plain.len()..].iter().tuples());
        self.changes.extend(pairs.map(|(&(position, _), (&is_set, &term))| (node.results[position], [is_set, term])));
    }

    /// The variable of this stage of which a value is a version.
    fn variable_of(&self, value: Value) -> Option<usize> {
        let has_version = |step: &Step| matches!(step, Step::Fold { versions, .. } if versions.contains(&value));
        self.analysis.steps.iter().positions(has_version).find(|at| self.stage >> at & 1 == 1)
    }

    fn op(&self, at: usize) -> Option<BinaryOp> {
        if let Step::Fold { op, .. } = self.analysis.steps[at] { op } else { None }
    }

    fn change(&self, rewriter: &mut Rewriter, at: usize, version: Value) -> Change {
        match self.variable_of(version) == Some(at) {
            true if version == self.repeat.state[at] => no_change(&mut rewriter.build, self.op(at), version),
            true => self.changes[&version],
            false => [rewriter.build.boolean(true), rewriter.get(version)],
        }
    }

    fn apply(&self, rewriter: &mut Rewriter, at: usize, expr: Expr) -> Change {
        match expr {
            Expr::Select(condition, a, b) => {
                let (condition, [a, b]) = (rewriter.get(condition), [a, b].map(|side| self.change(rewriter, at, side)));
                [0, 1].map(|part| rewriter.build.select(condition, a[part], b[part]))
            }
            Expr::Binary(op, a, b) => {
                let (earlier, term) = if self.variable_of(a) == Some(at) { (a, b) } else { (b, a) };
                let ([is_set, so_far], term) = (self.change(rewriter, at, earlier), rewriter.get(term));
                let term = if op == BinaryOp::Sub { rewriter.build.unary(UnaryOp::Neg, term) } else { term };
                [is_set, rewriter.build.binary(self.op(at).unwrap_or(op), so_far, term)]
            }
            _ => unreachable!("a version is a choice, or takes a term"),
        }
    }

    /// Adds the sink and the emit of one variable, and gives the sink's results.
    fn feed(&self, rewriter: &mut Rewriter, open: &OpenLoop, at: usize, initial: Value) -> Vec<Value> {
        let (element, mut cell) = (rewriter.build.element(initial), Vec::new());
        let (sink, terms): (Sink, _) = match &self.analysis.steps[at] {
            &Step::Fold { op, is_ever_set, .. } => {
                let change = self.change(rewriter, at, self.repeat.body.results[at + 1]);
                match op.filter(|_| !is_ever_set) {
                    Some(op) => (rewriter.build.reduce_sink(open, op, element, &[]), vec![change[1]]),
                    None => (sink_of_changes(&mut rewriter.build, open, op, initial), change.to_vec()),
                }
            }
            &Step::Improve { candidate, greatest } => {
                let (candidate, build) = (rewriter.get(candidate), &mut rewriter.build);
                let identity = vec![worst(build, greatest, candidate), build.integer(0)];
                let kind = SinkKind::Reduce { operator: Operator::Best { greatest, nan_wins: false }, identity };
                (build.sink(open, kind, &[element, ScalarType::I64], &[]), vec![candidate, open.index])
            }
            Step::Follow { .. } => return Vec::new(),
            Step::Write { cell: indices, value } => {
                let (shape, kind) = (rewriter.build.shape(initial).to_vec(), SinkKind::Write { base: Some(initial) });
                cell = rewriter.get_all(indices);
                (rewriter.build.sink(open, kind, &[element], &shape), vec![rewriter.get(*value)])
            }
        };
        if self.analysis.running >> at & 1 == 1 {
            let before = rewriter.build.emit_running(sink.id, &terms);
            let so_far = changed(&mut rewriter.build, self.op(at), initial, &before);
            rewriter.bind(self.repeat.state[at], so_far);
        } else {
            rewriter.build.emit(sink.id, &cell, &terms);
        }
        sink.results
    }

    fn result(&self, rewriter: &mut Rewriter, at: usize, initial: &[Value], totals: &[Vec<Value>]) -> Value {
        let steps = &self.analysis.steps;
        let (leader, found) = match steps[at] {
            Step::Fold { op, .. } => return changed(&mut rewriter.build, op, initial[at], &totals[at]),
            Step::Write { .. } => return totals[at][0],
            Step::Improve { .. } => (at, totals[at][0]),
            Step::Follow { leader, label } => (leader, at_round(rewriter, label, self.repeat.index, totals[leader][1])),
        };
        let (build, start, best) = (&mut rewriter.build, initial[leader], totals[leader][0]);
        let greatest = matches!(steps[leader], Step::Improve { greatest: true, .. });
        // A search that finds nothing gives the worst value and position 0, which may be where this one starts.
        let starts_alike = start == worst(build, greatest, best)
            && (at == leader || (found == totals[leader][1] && build.values.integer(initial[at]) == Some(0)));
        let (low, high) = if greatest { (start, best) } else { (best, start) };
        let is_better = build.binary(BinaryOp::Lt, low, high);
        if starts_alike { found } else { build.select(is_better, found, initial[at]) }
    }
}

fn no_change(build: &mut Builder, op: Option<BinaryOp>, like: Value) -> Change {
    let element = build.element(like);
    [build.boolean(false), build.constant(op.map_or(Scalar::from_word(element, 0), |op| op.identity(element)))]
}

/// The value after a change, which is only a term if nothing ever sets the variable.
fn changed(build: &mut Builder, op: Option<BinaryOp>, start: Value, change: &[Value]) -> Value {
    let term = change[change.len() - 1];
    let combined = op.map_or(start, |op| build.binary(op, start, term));
    if let [is_set, _] = *change { build.select(is_set, term, combined) } else { combined }
}

fn sink_of_changes(build: &mut Builder, open: &OpenLoop, op: Option<BinaryOp>, like: Value) -> Sink {
    let elements = [ScalarType::Bool, build.element(like)];
    let operator = build.before(open, |build| {
        let (first, second) = build.begin_operator(&elements);
        let both = vec![build.binary(BinaryOp::Or, first[0], second[0]), changed(build, op, first[1], &second)];
        build.end_operator((first, second), both, false)
    });
    let identity = no_change(build, op, like).to_vec();
    build.sink(open, SinkKind::Reduce { operator, identity }, &elements, &[])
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
