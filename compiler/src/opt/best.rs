//! Makes `argmin`, `argmax` and sums of small integers cheap.
//!
//! Positions and sums that fit are kept in 32 bits, which doubles the lanes. An inner search ignores NaN and also adds up its
//! values; only when that sum is NaN is it run again with the exact rule.

use raddle_value::{Scalar, ScalarType};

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
    sinks: Vec<SinkId>,
}

impl Pass for Narrower {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, indices, values } if self.sinks.contains(sink) => {
                let mut values = rewriter.get_all(values);
                values.last_mut().into_iter().for_each(|last| *last = rewriter.build.cast(ScalarType::I32, *last));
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
                    let elements: Vec<_> = identity.iter().map(|&start| build.element(start)).collect();
                    let new =
                        build.sink(&open, SinkKind::Reduce { operator: operator.clone(), identity }, &elements, &[]);
                    rewriter.bind_sink(sink, &new);
                    positions.push((sink.results[last], new.results[last]));
                    self.sinks.push(sink.id);
                }
                _ => drop(rewriter.copy_sink(self, &open, sink, &rewriter.get_all(&sink.shape))),
            }
        }
        rewriter.splice(self, &parallel.body);
        rewriter.build.end_loop(open);
        for (old, narrow) in positions {
            let wide = rewriter.build.cast(ScalarType::I64, narrow);
            rewriter.bind(old, wide);
        }
    }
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
