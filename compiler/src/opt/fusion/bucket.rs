//! Shrinks an inner loop over `j` that does nothing unless `key == j` to that one iteration, which leaves a bucket.

use raddle_value::ScalarType;
use rustc_hash::FxHashSet;

use crate::ir::{BinaryOp, Block, Def, Expr, Loop, Node, Op, Pass, Program, Rewriter, SinkId, Value, Values};

/// How many parts of a condition are looked at.
const MOST_CONJUNCTS: usize = 32;

/// Recognises emits that happen, or add more than zero, only where some key equals an index.
pub struct Keys {
    sums: FxHashSet<SinkId>,
}

impl Keys {
    pub fn of(program: &Program) -> Self {
        let mut sums = FxHashSet::default();
        program.body.walk(&mut |node| {
            let sinks = node.as_loop().into_iter().flat_map(|parallel| &parallel.sinks);
            sums.extend(sinks.filter(|sink| sink.is_sum()).map(|sink| sink.id));
        });
        Self { sums }
    }

    /// The key, if every emit out of `block` needs it to equal `index`.
    pub fn guarding(&self, block: &Block, index: Value, values: &Values) -> Option<Value> {
        let mut keys = block.nodes.iter().filter(|node| !node.outer_sinks().is_empty()).map(|node| match &node.op {
            Op::If { condition, otherwise, .. } if otherwise.nodes.is_empty() && node.results.is_empty() => {
                compared_with(*condition, index, values)
            }
            Op::Emit { sink, values: emitted, .. } if self.sums.contains(sink) && !node.is_running() => {
                let is_zero = |value| values.constant(value).is_some_and(|constant| constant.word() == 0);
                match values[emitted[0]].def {
                    Def::Scalar(Expr::Cast(_, condition)) => compared_with(condition, index, values),
                    Def::Scalar(Expr::Select(condition, _, zero)) if is_zero(zero) => {
                        compared_with(condition, index, values)
                    }
                    _ => None,
                }
            }
            Op::Loop(inner)
                if inner.sinks.is_empty()
                    && inner.body.nodes.iter().all(|node| {
                        is_plain(node) || matches!(node.op, Op::If { .. }) && !node.outer_sinks().is_empty()
                    }) =>
            {
                self.guarding(&inner.body, index, values)
            }
            _ => None,
        });
        let first = keys.next()?;
        keys.all(|key| key == first).then_some(first?)
    }

    /// Builds only the iteration whose index is the key, if the others do nothing.
    pub fn shrink(&self, pass: &mut dyn Pass, rewriter: &mut Rewriter, node: &Node, parallel: &Loop) -> bool {
        let Some(key) = self.guarding(&parallel.body, parallel.index, &rewriter.build.values) else { return false };
        let (varying, fixed) = partition_by_index(parallel, &rewriter.build.values);
        let can_skip = |node: &&Node| {
            (is_plain(node) || matches!(node.op, Op::Check { .. }) || !node.outer_sinks().is_empty())
                && !node.definitions(&rewriter.build.values).contains(&key)
        };
        if !parallel.sinks.is_empty() || !varying.iter().all(can_skip) || node.is_observable(&rewriter.build.interface)
        {
            return false;
        }
        let (extent, zero) = (rewriter.get(parallel.extent), rewriter.build.integer(0));
        let has_any = rewriter.build.binary(BinaryOp::Lt, zero, extent);
        rewriter.branch(has_any, |rewriter, taken| {
            if taken {
                rewriter.splice_nodes(pass, fixed.iter().copied());
                let key = rewriter.build.cast(ScalarType::I64, rewriter.get(key));
                let in_bounds = rewriter.build.in_bounds(key, extent);
                rewriter.bind(parallel.index, key);
                rewriter.branch(in_bounds, |rewriter, taken| {
                    rewriter.splice_nodes(pass, varying.iter().copied().filter(|_| taken));
                    Vec::new()
                });
            }
            Vec::new()
        });
        true
    }
}

fn is_plain(node: &Node) -> bool {
    matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Emit { .. })
}

/// The key, if `condition` needs `key == index`.
pub fn compared_with(condition: Value, index: Value, values: &Values) -> Option<Value> {
    let mut parts = vec![condition];
    for _ in 0..MOST_CONJUNCTS {
        match values[parts.pop()?].def {
            Def::Scalar(Expr::Binary(BinaryOp::And, a, b)) => parts.extend([a, b]),
            Def::Scalar(Expr::Binary(BinaryOp::Eq, a, b)) if values.unwidened(a) == index => return Some(b),
            Def::Scalar(Expr::Binary(BinaryOp::Eq, a, b)) if values.unwidened(b) == index => return Some(a),
            _ => {}
        }
    }
    None
}

/// A loop's nodes that depend on its index or emit, and the others.
fn partition_by_index<'a>(parallel: &'a Loop, values: &Values) -> (Vec<&'a Node>, Vec<&'a Node>) {
    let mut varying = FxHashSet::from_iter([parallel.index]);
    parallel.body.nodes.iter().partition(|node| {
        let mut varies = !node.outer_sinks().is_empty();
        node.uses(&mut |value| varies |= varying.contains(&values.owner(value)));
        varying.extend(node.outputs().filter(|_| varies));
        varies
    })
}
