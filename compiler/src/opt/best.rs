//! Makes `argmin`, `argmax` and sums of small integers cheap.
//!
//! Positions and sums that fit are kept in 32 bits, which doubles the lanes. An inner search ignores NaN and also adds up its
//! values; only when that sum is NaN is it run again with the exact rule.

use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashMap;

use super::apply;
use crate::ir::{
    BinaryOp, Expr, Loop, Node, Op, Operator, Pass, Plain, Program, Rewriter, Sink, SinkId, SinkKind, Value, Values,
};

/// The largest search that is worth having twice.
const SPECULATED_NODES: usize = 64;

/// A GPU does not gain by a search that `speculates`, since the exact rule costs it no more.
pub fn tune_best(program: &mut Program, speculates: bool) {
    if speculates {
        apply(program, &mut Speculator { in_kernel: false, watched: None });
    }
    apply(program, &mut Narrower::default());
}

struct Speculator {
    in_kernel: bool,
    /// The old sink being searched, and the new sum of its values.
    watched: Option<(SinkId, SinkId)>,
}

impl Pass for Speculator {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let (Op::Emit { sink, values, .. }, Some((watched, sum))) = (&node.op, self.watched)
            && *sink == watched
        {
            rewriter.build.emit(sum, &[], &[rewriter.get(values[0])]);
        }
        let Op::Loop(parallel) = &node.op else { return rewriter.copy(self, node) };
        let is_inner = std::mem::replace(&mut self.in_kernel, true);
        let is_simple = || node.size() <= SPECULATED_NODES && node.outer_sinks().is_empty() && !node.prints();
        match &parallel.sinks[..] {
            [
                sink @ Sink {
                    kind: SinkKind::Reduce { operator: Operator::Best { greatest, nan_wins: true }, .. }, ..
                },
            ] if is_inner && self.watched.is_none() && sink.shape.is_empty() && is_simple() => {
                self.speculate(rewriter, node, parallel, *greatest);
            }
            _ => rewriter.copy(self, node),
        }
        self.in_kernel = is_inner;
    }
}

impl Speculator {
    fn speculate(&mut self, rewriter: &mut Rewriter, node: &Node, search: &Loop, greatest: bool) {
        let (open, sink) = (rewriter.begin_bare_loop(search), &search.sinks[0]);
        let kind = SinkKind::Reduce {
            operator: Operator::Best { greatest, nan_wins: false },
            identity: sink.identity().to_vec(),
        };
        let quick = rewriter.copy_sink(self, &open, &Sink { kind, ..sink.clone() }, &[]).results;
        let sum = rewriter.build.reduce_sink(&open, BinaryOp::Add, rewriter.build.element(quick[0]), &[]);
        self.watched = Some((sink.id, sum.id));
        rewriter.splice(self, &search.body);
        self.watched = None;
        rewriter.build.end_loop(open);

        let met_nan = rewriter.build.binary(BinaryOp::Ne, sum.results[0], sum.results[0]);
        let results = rewriter.branch(met_nan, |rewriter, taken| {
            if !taken {
                return quick.clone();
            }
            rewriter.copy(&mut Plain, node);
            rewriter.get_all(&sink.results)
        });
        rewriter.bind_all(&sink.results, &results);
    }
}

#[derive(Default)]
struct Narrower {
    /// With the types of their new components.
    sinks: FxHashMap<SinkId, Vec<ScalarType>>,
}

impl Pass for Narrower {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, indices, values } if self.sinks.contains_key(sink) => {
                let parts = rewriter.get_all(values).into_iter().zip(&self.sinks[sink]);
                let values: Vec<_> = parts.map(|(part, &element)| rewriter.build.cast(element, part)).collect();
                rewriter.build.emit(rewriter.sink(*sink), &rewriter.get_all(indices), &values);
            }
            &Op::Scalar(Expr::Binary(op, a, b))
                if is_narrow(op, rewriter.get_all(&[a, b]), node.results[0], &rewriter.build.values) =>
            {
                let [a, b] = [a, b].map(|operand| rewriter.build.cast(ScalarType::I32, rewriter.get(operand)));
                let narrow = rewriter.build.binary(op, a, b);
                let wide = rewriter.build.cast(ScalarType::I64, narrow);
                rewriter.bind(node.results[0], wide);
            }
            Op::Loop(parallel) => self.narrow_loop(rewriter, parallel),
            // A choice between positions is made in 32 bits too.
            Op::If { condition, then, otherwise } => {
                let values = &rewriter.build.values;
                let fits: Vec<_> = node.results.iter().map(|&result| values.fits_i32(result)).collect();
                let results = rewriter.branch(rewriter.get(*condition), |rewriter, taken| {
                    let results = rewriter.splice(self, if taken { then } else { otherwise });
                    let narrowed =
                        |(result, &fits)| if fits { rewriter.build.cast(ScalarType::I32, result) } else { result };
                    results.into_iter().zip(&fits).map(narrowed).collect()
                });
                for ((&old, new), fits) in node.results.iter().zip(results).zip(fits) {
                    let new = if fits { rewriter.build.cast(ScalarType::I64, new) } else { new };
                    rewriter.bind(old, new);
                }
            }
            _ => rewriter.copy(self, node),
        }
    }
}

impl Narrower {
    fn narrow_loop(&mut self, rewriter: &mut Rewriter, parallel: &Loop) {
        let (open, mut positions) = (rewriter.begin_bare_loop(parallel), Vec::new());
        for sink in &parallel.sinks {
            let last = sink.results.len() - 1;
            let is_running = || parallel.body.any(&mut |node| node.is_running() && node.emits_to(sink.id));
            match sink.operator() {
                Some(operator @ (Operator::Best { .. } | Operator::Binary(BinaryOp::Add)))
                    if rewriter.build.values.fits_i32(sink.results[last]) && !is_running() =>
                {
                    let (build, mut identity) = (&mut rewriter.build, sink.identity().to_vec());
                    identity[last] = build.constant(Scalar::from_word(ScalarType::I32, 0));
                    if let Operator::Best { greatest, .. } = operator
                        && compares_narrow_values(parallel, sink, &build.values)
                    {
                        let worst = if *greatest { BinaryOp::Max } else { BinaryOp::Min };
                        identity[0] = build.constant(worst.identity(ScalarType::I32));
                    }
                    let elements: Vec<_> = identity.iter().map(|&start| build.element(start)).collect();
                    let new =
                        build.sink(&open, SinkKind::Reduce { operator: operator.clone(), identity }, &elements, &[]);
                    rewriter.bind_sink(sink, &new);
                    positions.extend(sink.results.iter().copied().zip(new.results));
                    self.sinks.insert(sink.id, elements);
                }
                _ => drop(rewriter.copy_sink(self, &open, sink, &rewriter.get_all(&sink.shape))),
            }
        }
        rewriter.splice(self, &parallel.body);
        rewriter.build.end_loop(open);
        for (old, narrow) in positions {
            let wide = rewriter.build.cast(rewriter.build.element(old), narrow);
            rewriter.bind(old, wide);
        }
    }
}

/// Whether a search is sure to meet a value, and each is an `i64` that beats the worst `i32`.
fn compares_narrow_values(search: &Loop, sink: &Sink, values: &Values) -> bool {
    let is_narrow = |node: &Node| {
        matches!(&node.op, Op::Emit { values: emitted, .. } if node.emits_to(sink.id) && values.fits_i32(emitted[0])
            && values[emitted[0]].range.0 > i32::MIN.into() && values[emitted[0]].range.1 < i32::MAX.into())
    };
    values[search.extent].range.0 > 0
        && search.body.nodes.iter().any(is_narrow)
        && !search.body.any(&mut |node| node.emits_to(sink.id) && !is_narrow(node))
}

/// Whether an `i64` operation on what were narrower integers could be done in 32 bits.
fn is_narrow(op: BinaryOp, operands: Vec<Value>, result: Value, values: &Values) -> bool {
    let was_narrow = |&operand: &Value| values.constant(operand).is_some() || values.unwidened(operand) != operand;
    let shifts_alike = !matches!(op, BinaryOp::Shl | BinaryOp::Shr)
        || values.integer(operands[1]).is_some_and(|count| (0..32).contains(&count));
    values.fits_i32(result)
        && shifts_alike
        && operands.iter().all(|operand| was_narrow(operand) && values.fits_i32(*operand))
}
