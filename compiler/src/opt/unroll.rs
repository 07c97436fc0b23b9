//! Writes out a reduction of a short list, such as `min([a, b, c])`, so that it is plain arithmetic.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::apply;
use crate::ir::{Loop, Node, Op, Operator, Pass, Plain, Program, Rewriter, Value};

const MOST_TERMS: usize = 8;

pub fn unroll_lists(program: &mut Program) {
    apply(program, &mut Unroller::default());
}

#[derive(Default)]
struct Unroller {
    lists: FxHashSet<Value>,
}

impl Pass for Unroller {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        self.lists.extend(matches!(node.op, Op::Vector(_)).then(|| node.results[0]));
        let terms =
            |reduction: &Loop| rewriter.build.values.cells(&[reduction.extent]).filter(|&terms| terms <= MOST_TERMS);
        let Some((reduction, terms)) =
            node.as_loop().filter(|_| self.reduces_list(node)).and_then(|found| Some((found, terms(found)?)))
        else {
            return rewriter.copy(self, node);
        };
        let mut totals = reduction.sinks.iter().map(|sink| rewriter.get_all(sink.identity())).collect_vec();
        for term in 0..terms {
            let index = rewriter.build.integer(term as i64);
            rewriter.bind(reduction.index, index);
            for node in &reduction.body.nodes {
                match (&node.op, reduction.sinks.iter().position(|sink| node.emits_to(sink.id))) {
                    (Op::Emit { values, .. }, Some(at)) => {
                        totals[at] = rewriter.combine(&reduction.sinks[at], &totals[at], &rewriter.get_all(values))
                    }
                    _ => rewriter.splice_nodes(&mut Plain, [node]),
                }
            }
        }
        reduction.sinks.iter().zip(totals).for_each(|(sink, total)| rewriter.bind_all(&sink.results, &total));
    }
}

impl Unroller {
    fn reduces_list(&self, node: &Node) -> bool {
        let Some(Loop { index, sinks, body, .. }) = node.as_loop() else { return false };
        let is_plain =
            |node: &Node| matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Emit { .. }) && !node.is_running();
        let reads_list = |node: &Node| matches!(&node.op, Op::Read { array, indices } if self.lists.contains(array) && indices[..] == [*index]);
        sinks.iter().all(|sink| sink.shape.is_empty() && matches!(sink.operator(), Some(Operator::Binary(_))))
            && body.nodes.iter().all(is_plain)
            && body.nodes.iter().any(reads_list)
            && node.outer_sinks().is_empty()
    }
}
