//! Writes out short reductions, so that they are plain arithmetic.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::apply;
use crate::ir::{Loop, Node, Op, Operator, Pass, Program, Rewriter, Value, Values};

const LIST_TERMS: usize = 8;
const WINDOW_TERMS: usize = 49;

/// For the reductions of a list, such as `min([a, b, c])`.
pub fn unroll_lists(program: &mut Program) {
    apply(program, &mut Lists::default());
}

/// For those of a window that slides over an array. What a row of windows shares, such as a wrapped or clamped index,
/// then leaves the loop along that row.
pub fn unroll_windows(program: &mut Program) {
    apply(program, &mut Windows::default());
}

#[derive(Default)]
struct Lists(FxHashSet<Value>);

impl Pass for Lists {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        self.0.extend(matches!(node.op, Op::Vector(_)).then(|| node.results[0]));
        let reduces_list = |Loop { index, body, .. }: &Loop| {
            body.nodes.iter().any(|node| reads_list(node, &self.0, *index))
                && !body.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Check { .. }))
        };
        let is_short = || terms(node, &rewriter.build.values).is_some_and(|terms| terms <= LIST_TERMS);
        match node.as_loop().is_some_and(reduces_list) && is_short() {
            true => WriteOut.visit(rewriter, node),
            false => rewriter.copy(self, node),
        }
    }
}

#[derive(Default)]
struct Windows {
    /// The indices of the enclosing loops.
    around: Vec<Value>,
    lists: FxHashSet<Value>,
}

impl Pass for Windows {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        self.lists.extend(matches!(node.op, Op::Vector(_)).then(|| node.results[0]));
        let (Some(parallel), values) = (node.as_loop(), &rewriter.build.values) else {
            return rewriter.copy(self, node);
        };
        // A window's offsets are counted, or taken from a list.
        let listed = parallel.body.nodes.iter().filter(|node| reads_list(node, &self.lists, parallel.index));
        let offsets = listed.map(|read| read.results[0]).chain([parallel.index]).collect_vec();
        let slides = |&index: &Value| {
            [&offsets, &self.around]
                .iter()
                .all(|sources| sources.iter().any(|&source| values.depends_on(index, source)))
        };
        if terms(node, values).is_some_and(|terms| terms <= WINDOW_TERMS)
            && node.any(&mut |node| matches!(&node.op, Op::Read { indices, .. } if indices.iter().any(slides)))
        {
            return WriteOut.visit(rewriter, node);
        }
        self.around.push(parallel.index);
        rewriter.copy(self, node);
        self.around.pop();
    }
}

fn reads_list(node: &Node, lists: &FxHashSet<Value>, index: Value) -> bool {
    matches!(&node.op, Op::Read { array, indices } if lists.contains(array) && indices[..] == [index])
}

/// How many terms a nest of reductions to scalars has, if that is a constant and they do nothing else.
fn terms(node: &Node, values: &Values) -> Option<usize> {
    let Loop { extent, sinks, body, .. } = node.as_loop()?;
    let trips = values.cells(&[*extent]).filter(|&trips| trips <= WINDOW_TERMS)?;
    let inner = body.nodes.iter().map(|node| match &node.op {
        Op::Scalar(_) | Op::Read { .. } | Op::Check { .. } => Some(0),
        Op::Emit { sink, .. } => (!node.is_running() && sinks.iter().any(|own| own.id == *sink)).then_some(0),
        _ => terms(node, values),
    });
    let is_plain =
        sinks.iter().all(|sink| sink.shape.is_empty() && matches!(sink.operator(), Some(Operator::Binary(_))));
    inner.sum::<Option<usize>>().filter(|_| is_plain)?.max(1).checked_mul(trips)
}

/// Takes only what has [`terms`].
struct WriteOut;

impl Pass for WriteOut {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Some(reduction) = node.as_loop() else { return rewriter.copy(self, node) };
        let mut totals = reduction.sinks.iter().map(|sink| rewriter.get_all(sink.identity())).collect_vec();
        for term in 0..rewriter.build.values.cells(&[reduction.extent]).unwrap_or(0) {
            let index = rewriter.build.integer(term as i64);
            rewriter.bind(reduction.index, index);
            for node in &reduction.body.nodes {
                match (&node.op, reduction.sinks.iter().position(|sink| node.emits_to(sink.id))) {
                    (Op::Emit { values, .. }, Some(at)) => {
                        totals[at] = rewriter.combine(&reduction.sinks[at], &totals[at], &rewriter.get_all(values))
                    }
                    _ => rewriter.splice_nodes(self, [node]),
                }
            }
        }
        reduction.sinks.iter().zip(totals).for_each(|(sink, total)| rewriter.bind_all(&sink.results, &total));
    }
}
