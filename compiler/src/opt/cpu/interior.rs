//! Splits a loop into its edges and its interior, where no index is clamped, wraps round or is tested for the border.
//!
//! In the interior, neighbouring iterations read neighbouring cells with no branch, so SIMD lanes load them whole.

use raddle_value::ScalarType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Builder, Expr, Loop, Node, Op, Operator, Pass, Program, Rewriter, SinkId, Value, Values};
use crate::mapping::Feeds;
use crate::opt::apply;

/// The guess for a size of which nothing is known.
const LIKELY_SIZE: i128 = 4096;

const LEAST_TRIPS: i128 = 32;
const MOST_NODES: usize = 256;

/// The outermost loop is shared out among threads in pieces of this length.
const PIECE: i64 = 4096;

/// Sums of a few values this small cannot wrap.
const LARGEST_TERM: i128 = 1 << 50;

pub fn split_interiors(program: &mut Program) {
    apply(program, &mut Splitter { in_kernel: false, ordered: FxHashSet::default(), decided: FxHashMap::default() });
}

struct Splitter {
    in_kernel: bool,
    /// The sinks whose emits must keep their order.
    ordered: FxHashSet<SinkId>,
    /// What some results are in the interior that is being written.
    decided: FxHashMap<Value, Decision>,
}

#[derive(Clone, Copy)]
enum Decision {
    Truth(bool),
    Operand(Value),
}

/// `slope × index + Σ factor × term + offset`, where the terms come from outside the loop, and the offset has bounds.
#[derive(Clone, Default)]
struct Line {
    slope: i128,
    terms: Vec<(Value, i128)>,
    offset: (i128, i128),
}

struct Survey<'a> {
    values: &'a Values,
    parallel: &'a Loop,
    inside: FxHashSet<Value>,
    trips: i128,
    lines: FxHashMap<Value, Line>,
    /// Each is at least zero throughout the interior.
    borders: Vec<Line>,
    decided: FxHashMap<Value, Decision>,
}

impl Pass for Splitter {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let Some((&result, &decision)) = node.results.first().and_then(|result| self.decided.get_key_value(result)) {
            let value = match decision {
                Decision::Truth(truth) => rewriter.build.constant(truth.into()),
                Decision::Operand(operand) => rewriter.get(operand),
            };
            return rewriter.bind(result, value);
        }
        let Some(old) = node.as_loop() else { return rewriter.copy(self, node) };
        let is_ordered =
            |sink: &&crate::ir::Sink| !sink.is_commutative() || matches!(sink.operator(), Some(Operator::Best { .. }));
        self.ordered.extend(old.sinks.iter().filter(is_ordered).map(|sink| sink.id));
        let is_outermost = !std::mem::replace(&mut self.in_kernel, true);
        let is_free =
            || Feeds::of(&old.body.nodes).all.iter().all(|feed| !feed.is_running && !self.ordered.contains(&feed.sink));
        match Survey::of(node, old, &rewriter.build.values).filter(|_| is_free()) {
            Some((borders, decided)) => self.split(rewriter, old, &borders, decided, is_outermost),
            None => rewriter.copy(self, node),
        }
        self.in_kernel = !is_outermost;
    }
}

impl Splitter {
    fn split(
        &mut self,
        rewriter: &mut Rewriter,
        old: &Loop,
        borders: &[Line],
        decided: FxHashMap<Value, Decision>,
        is_outermost: bool,
    ) {
        use BinaryOp::*;
        let count = rewriter.get(old.extent);
        let (mut start, mut end) = (rewriter.build.integer(0), count);
        let whole = (is_outermost || !old.sinks.is_empty()).then(|| {
            let build = &mut rewriter.build;
            let pieces = if is_outermost { build.pieces(count, PIECE) } else { build.integer(1) };
            let (open, length) = (build.begin_loop(pieces), build.integer(PIECE));
            if is_outermost {
                start = build.binary(Mul, open.index, length);
                let next = build.binary(Add, start, length);
                end = build.binary(Min, next, count);
            }
            old.sinks
                .iter()
                .for_each(|sink| drop(rewriter.copy_sink(self, &open, sink, &rewriter.get_all(&sink.shape))));
            open
        });
        let (mut low, mut high) = (start, end);
        for border in borders {
            let terms = border.terms.iter().map(|&(term, factor)| (rewriter.get(term), factor)).collect::<Vec<_>>();
            let build = &mut rewriter.build;
            if border.slope == 1 {
                let first = weighted_sum(build, &terms, border.offset.0, -1);
                low = build.binary(Max, low, first);
            } else {
                let after_last = weighted_sum(build, &terms, border.offset.0 + 1, 1);
                high = build.binary(Min, high, after_last);
            }
        }
        let build = &mut rewriter.build;
        let low = build.binary(Min, low, end);
        let high = build.binary(Max, high, low);
        let (width, before, all) =
            (build.binary(Sub, high, low), build.binary(Sub, low, start), build.binary(Sub, end, start));
        // The minimum tells later passes how long it will probably be.
        let width = build.binary(Min, width, count);
        let (width, edges) = (build.size(width), build.binary(Sub, all, width));

        let interior = build.begin_loop(width);
        let index = build.binary(Add, low, interior.index);
        rewriter.bind(old.index, index);
        self.decided = decided;
        rewriter.splice(self, &old.body);
        self.decided.clear();
        rewriter.build.end_loop(interior);

        let build = &mut rewriter.build;
        let edges = build.size(edges);
        let edge = build.begin_loop(edges);
        let is_before = build.binary(Lt, edge.index, before);
        let after = build.binary(Add, start, width);
        let first = build.select(is_before, start, after);
        let index = build.binary(Add, first, edge.index);
        rewriter.bind(old.index, index);
        rewriter.splice(self, &old.body);
        rewriter.build.end_loop(edge);
        whole.into_iter().for_each(|open| rewriter.build.end_loop(open));
    }
}

fn weighted_sum(build: &mut Builder, terms: &[(Value, i128)], offset: i128, sign: i128) -> Value {
    let start = build.integer((sign * offset) as i64);
    terms.iter().fold(start, |sum, &(term, factor)| {
        let factor = build.integer((sign * factor) as i64);
        let term = build.binary(BinaryOp::Mul, term, factor);
        build.binary(BinaryOp::Add, sum, term)
    })
}

impl Line {
    fn plus(mut self, other: &Self, sign: i128) -> Self {
        self.slope += sign * other.slope;
        self.terms.extend(other.terms.iter().map(|&(term, factor)| (term, sign * factor)));
        let (low, high) = if sign > 0 { other.offset } else { (-other.offset.1, -other.offset.0) };
        Self { offset: (self.offset.0 + low, self.offset.1 + high), ..self }
    }

    fn constant(value: i128) -> Self {
        Self { offset: (value, value), ..Self::default() }
    }
}

impl<'a> Survey<'a> {
    /// The borders of a loop's interior and what is decided within them, if that saves more than checks.
    fn of(node: &Node, parallel: &'a Loop, values: &'a Values) -> Option<(Vec<Line>, FxHashMap<Value, Decision>)> {
        let trips = values.estimate(parallel.extent).unwrap_or(LIKELY_SIZE).min(values[parallel.extent].range.1);
        let is_long = |node: &Node| match &node.op {
            Op::Loop(inner) => values[inner.extent].range.1 >= LEAST_TRIPS,
            op => matches!(op, Op::Repeat(_) | Op::Print { .. }),
        };
        if trips < LEAST_TRIPS || node.size() > MOST_NODES || parallel.body.any(&mut { is_long }) {
            return None;
        }
        let lines = [(parallel.index, Line { slope: 1, ..Line::default() })].into_iter().collect();
        let mut survey = Self {
            values,
            parallel,
            inside: node.definitions(values),
            trips,
            lines,
            borders: Vec::new(),
            decided: FxHashMap::default(),
        };
        let (mut gains, mut follows) = (false, FxHashSet::default());
        parallel.body.walk(&mut |node| match node.op {
            Op::Scalar(expr) => {
                let decision = survey.follow(expr, node.results[0]);
                survey.decided.extend(decision.map(|decision| (node.results[0], decision)));
                gains |= matches!(decision, Some(Decision::Operand(_)));
                let is_logic = values[node.results[0]].element == ScalarType::Bool;
                follows.extend(
                    (is_logic && (decision.is_some() || !expr.all(|operand| !follows.contains(&operand))))
                        .then_some(node.results[0]),
                );
            }
            Op::If { condition, .. } => gains |= follows.contains(&condition),
            _ => {}
        });
        gains.then_some((survey.borders, survey.decided))
    }

    fn follow(&mut self, expr: Expr, result: Value) -> Option<Decision> {
        use BinaryOp::*;
        let Expr::Binary(op, a, b) = expr else { return None };
        let (left, right) = (self.line(a)?, self.line(b)?);
        let (gap, one) = (right.clone().plus(&left, -1), Line::constant(1));
        let operand = match op {
            Add | Sub => {
                let sum = left.plus(&right, if op == Add { 1 } else { -1 });
                self.lines.extend((sum.terms.len() <= 4 && sum.slope.abs() <= 1).then_some((result, sum)));
                return None;
            }
            Le => return self.side(gap).map(Decision::Truth),
            Lt => return self.side(gap.plus(&one, -1)).map(Decision::Truth),
            Eq | Ne => {
                let below = left.plus(&right, -1).plus(&one, -1);
                return (self.require(gap.plus(&one, -1)) || self.require(below)).then_some(Decision::Truth(op == Ne));
            }
            Min | Max => [b, a][usize::from(self.side(gap)? == (op == Min))],
            Mod if right.slope == 0 && self.require(left) && self.require(gap.plus(&one, -1)) => a,
            _ => return None,
        };
        self.lines.extend(self.line(operand).map(|line| (result, line)));
        Some(Decision::Operand(operand))
    }

    fn line(&self, value: Value) -> Option<Line> {
        let (low, high) = self.values[value].range;
        match self.lines.get(&value) {
            Some(line) => Some(line.clone()),
            None if self.values[value].element != ScalarType::I64 || low < -LARGEST_TERM || high > LARGEST_TERM => None,
            None if low == high || self.inside.contains(&value) => {
                Some(Line { offset: (low, high), ..Line::default() })
            }
            None => Some(Line { terms: vec![(value, 1)], ..Line::default() }),
        }
    }

    /// Whether a line is at least zero in the interior, or below it, if a border near either end makes it so.
    fn side(&mut self, line: Line) -> Option<bool> {
        let opposite = Line::constant(-1).plus(&line, -1);
        [(line, true), (opposite, false)].into_iter().find(|(line, _)| self.require(line.clone())).map(|found| found.1)
    }

    /// Keeps the interior to where a line is at least zero, if that probably leaves nearly all of the loop.
    fn require(&mut self, line: Line) -> bool {
        let guess = |term: Value| if term == self.parallel.extent { Some(self.trips) } else { self.guess(term, 4) };
        let level = line.terms.iter().try_fold(line.offset.0, |sum, &(term, factor)| Some(sum + factor * guess(term)?));
        let lost = level.map(|level| if line.slope == 1 { -level } else { self.trips - 1 - level });
        let is_near = line.slope.abs() == 1 && lost.is_some_and(|lost| lost <= self.trips / 8);
        self.borders.extend(is_near.then_some(line));
        is_near
    }

    fn guess(&self, value: Value, depth: usize) -> Option<i128> {
        use crate::ir::Def;
        self.values.estimate(value).or_else(|| match self.values[value].def {
            Def::Size { .. } => Some(LIKELY_SIZE),
            Def::Scalar(Expr::Binary(BinaryOp::Add, size, shift)) => {
                Some(self.guess(size, depth.checked_sub(1)?)? + self.values.integer(shift)?)
            }
            _ => None,
        })
    }
}
