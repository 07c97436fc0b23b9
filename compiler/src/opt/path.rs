//! The way from the top of a parallel loop's body into one of its branches.

use raddle_value::ScalarType;
use rustc_hash::FxHashSet;

use crate::ir::{BinaryOp, Block, Loop, Node, Op, Plain, Rewriter, SinkId, Value, Values};

const DEEPEST: usize = 8;

/// For each `if` on the way, its position in its block and the side taken.
pub struct Path(Vec<(usize, bool)>);

/// Judges a branch, given the values that the loop defines before it.
type Test<'a> = &'a mut dyn FnMut(&Block, &FxHashSet<Value>) -> bool;

impl Path {
    /// The first branch that passes `test`, and whose conditions can be computed again with no effect.
    pub fn find(node: &Node, parallel: &Loop, values: &Values, test: Test) -> Option<Self> {
        let mut search = Search { values, test, defined: node.parameters().into_iter().collect(), steps: Vec::new() };
        (search.block(&parallel.body, FxHashSet::default()) && !node.prints()).then_some(Self(search.steps))
    }

    pub fn branch_in<'a>(&self, node: &'a mut Node) -> &'a mut Block {
        let body = node.blocks_mut().swap_remove(0);
        self.0.iter().fold(body, |block, &(at, taken)| block.nodes[at].blocks_mut().swap_remove(usize::from(!taken)))
    }

    /// Builds a loop that gives whether any iteration of `old` goes this way.
    pub fn is_ever_taken(&self, rewriter: &mut Rewriter, old: &Loop) -> Value {
        let open = rewriter.begin_bare_loop(old);
        let sink = rewriter.build.reduce_sink(&open, BinaryOp::Or, ScalarType::Bool, &[]);
        follow(rewriter, &old.body, &self.0, sink.id, &mut FxHashSet::default());
        rewriter.build.end_loop(open);
        sink.results[0]
    }
}

fn follow(rewriter: &mut Rewriter, block: &Block, steps: &[(usize, bool)], sink: SinkId, lost: &mut FxHashSet<Value>) {
    let Some((&(at, wanted), rest)) = steps.split_first() else {
        let reached = rewriter.build.boolean(true);
        return rewriter.build.emit(sink, &[], &[reached]);
    };
    let values = &rewriter.build.values;
    let repeatable: Vec<_> = block.nodes[..at].iter().filter(|node| can_repeat(node, values, lost)).collect();
    rewriter.splice_nodes(&mut Plain, repeatable);
    if let Op::If { condition, then, otherwise } = &block.nodes[at].op {
        rewriter.branch(rewriter.get(*condition), |rewriter, taken| {
            if taken == wanted {
                follow(rewriter, if taken { then } else { otherwise }, rest, sink, lost);
            }
            Vec::new()
        });
    }
}

/// A node that feeds the loop's sinks cannot be repeated, nor can one that needs it. Their results are `lost`.
fn can_repeat(node: &Node, values: &Values, lost: &mut FxHashSet<Value>) -> bool {
    let mut can = node.outer_sinks().is_empty();
    node.uses(&mut |value| can &= !lost.contains(&values.owner(value)));
    lost.extend(node.outputs().filter(|_| !can));
    can
}

struct Search<'a> {
    values: &'a Values,
    test: Test<'a>,
    defined: FxHashSet<Value>,
    steps: Vec<(usize, bool)>,
}

impl Search<'_> {
    fn block(&mut self, block: &Block, mut lost: FxHashSet<Value>) -> bool {
        let holds_loop = |node: &Node| matches!(node.op, Op::If { .. }) && node.any(&mut |node| node.is_bulk());
        let last = block.nodes.iter().rposition(holds_loop).filter(|_| self.steps.len() < DEEPEST);
        for (at, node) in block.nodes[..last.map_or(0, |last| last + 1)].iter().enumerate() {
            if let Op::If { condition, then, otherwise } = &node.op
                && !lost.contains(condition)
            {
                for (branch, taken) in [(then, true), (otherwise, false)] {
                    self.steps.push((at, taken));
                    if (self.test)(branch, &self.defined) || self.block(branch, lost.clone()) {
                        return true;
                    }
                    self.steps.pop();
                }
            }
            can_repeat(node, self.values, &mut lost);
            self.defined.extend(node.outputs());
        }
        false
    }
}
