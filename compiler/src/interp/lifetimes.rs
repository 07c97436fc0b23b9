//! Finds each array's last use. The machine lets go of it there, so a write to an array that nothing else needs
//! finds it unshared, and happens in place.

use rustc_hash::FxHashSet;

use crate::ir::{Block, Node, Op, Value, Values};

/// A block with the arrays to release along the way.
pub struct Plan<'a> {
    /// Those that it is given and never uses.
    pub unused: Vec<Value>,
    pub steps: Vec<Step<'a>>,
    pub results: &'a [Value],
    /// Those whose last use is as a result.
    pub returned: Vec<Value>,
}

pub struct Step<'a> {
    pub node: &'a Node,
    /// One for each of [`Node::blocks`].
    pub blocks: Vec<Plan<'a>>,
    /// The arrays that it overwrites and does not otherwise use: to release once it holds them.
    pub taken: Vec<Value>,
    /// To release when it is done.
    pub dead: Vec<Value>,
}

impl<'a> Plan<'a> {
    /// The block releases its own arrays, and those among `given`.
    pub fn new(values: &Values, block: &'a Block, given: &[Value]) -> Self {
        let defined = block.nodes.iter().flat_map(Node::outputs);
        let owned = given.iter().copied().chain(defined).filter(|&value| values.is_array(value));
        // Going backwards, the first use that is met is the last.
        let mut unmet: FxHashSet<_> = owned.collect();
        let returned = block.results.iter().copied().filter(|result| unmet.remove(result)).collect();
        let mut steps: Vec<_> = block.nodes.iter().rev().map(|node| Step::new(values, node, &mut unmet)).collect();
        steps.reverse();
        Self { unused: unmet.into_iter().collect(), steps, results: &block.results, returned }
    }
}

impl<'a> Step<'a> {
    fn new(values: &Values, node: &'a Node, unmet: &mut FxHashSet<Value>) -> Self {
        let mut dead = Vec::new();
        for block in node.blocks() {
            block.uses(&mut |value| dead.extend(unmet.take(&value)));
        }
        let taken = node.overwrites().into_iter().filter(|array| unmet.remove(array)).collect();
        node.operands(&mut |value| dead.extend(unmet.take(value)));
        // A branch runs once, so it can release what dies with its `if`. A loop's body must leave that to the loop.
        let given = if matches!(node.op, Op::If { .. }) { std::mem::take(&mut dead) } else { node.parameters() };
        let blocks = node.blocks().into_iter().map(|block| Plan::new(values, block, &given)).collect();
        dead.extend(node.outputs().filter(|output| unmet.remove(output)));
        Self { node, blocks, taken, dead }
    }
}
