//! Moves a row's inner loop of uneven length out of the branches around it, so that a GPU can share it out.
//!
//! The branch is cut in two, and the loop stands between the halves. It is empty where the branch is not taken.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::FxHashSet;

use crate::ir::{Block, Node, Op, Pass, Plain, Program, Rewriter, UnaryOp, Value, Values};
use crate::mapping::is_uneven;
use crate::opt::apply;

/// Each round moves loops out of one more branch.
const ROUNDS: usize = 4;

pub fn unguard_uneven_loops(program: &mut Program) {
    for _ in 0..ROUNDS {
        let mut pass = Unguarder { row: None, changed: false };
        apply(program, &mut pass);
        if !pass.changed {
            break;
        }
    }
}

struct Unguarder {
    /// What the outermost loop defines.
    row: Option<FxHashSet<Value>>,
    changed: bool,
}

impl Pass for Unguarder {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match (&node.op, &self.row) {
            (Op::Loop(_), None) => {
                self.row = Some(node.definitions(&rewriter.build.values));
                rewriter.copy(self, node);
                self.row = None;
            }
            (Op::If { condition, then, otherwise }, Some(row)) => {
                let found =
                    [(true, then, otherwise), (false, otherwise, then)].into_iter().find_map(|(taken, own, other)| {
                        Some((taken, own, other, movable_loop(own, row, &rewriter.build.values)?))
                    });
                let Some((taken, own, other, at)) = found else { return rewriter.copy(self, node) };
                let condition = rewriter.get(*condition);
                let condition = if taken { condition } else { rewriter.build.unary(UnaryOp::Not, condition) };
                let results = cut(rewriter, condition, own, other, at);
                rewriter.bind_all(&node.results, &results);
                self.changed = true;
            }
            (_, Some(_)) => rewriter.copy(&mut Plain, node),
            _ => rewriter.copy(self, node),
        }
    }
}

fn movable_loop(block: &Block, row: &FxHashSet<Value>, values: &Values) -> Option<usize> {
    let at = block.nodes.iter().position(|node| node.as_loop().is_some_and(|inner| is_uneven(inner, row, values)))?;
    block.nodes[..at].iter().flat_map(Node::outputs).all(|output| !values.is_array(output)).then_some(at)
}

fn cut(rewriter: &mut Rewriter, condition: Value, own: &Block, other: &Block, at: usize) -> Vec<Value> {
    let (before, after) = (&own.nodes[..at], &own.nodes[at + 1..]);
    let Op::Loop(inner) = &own.nodes[at].op else { return Vec::new() };
    let handed = before.iter().flat_map(Node::outputs).chain([inner.extent]).collect_vec();
    let mut made = rewriter.branch(condition, |rewriter, taken| {
        if taken {
            rewriter.splice_nodes(&mut Plain, before);
            return rewriter.get_all(&handed);
        }
        let build = &mut rewriter.build;
        handed.iter().map(|&value| build.constant(Scalar::from_word(build.element(value), 0))).collect()
    });
    let count = made.pop().unwrap_or(inner.extent);
    rewriter.bind_all(&handed, &made);

    let count = rewriter.build.size(count);
    let open = rewriter.build.begin_loop(count);
    rewriter.bind(inner.index, open.index);
    inner.sinks.iter().for_each(|sink| drop(rewriter.copy_sink(&mut Plain, &open, sink, &[])));
    rewriter.splice(&mut Plain, &inner.body);
    rewriter.build.end_loop(open);
    rewriter.branch(condition, |rewriter, taken| {
        if !taken {
            return rewriter.splice(&mut Plain, other);
        }
        rewriter.splice_nodes(&mut Plain, after);
        rewriter.get_all(&own.results)
    })
}
