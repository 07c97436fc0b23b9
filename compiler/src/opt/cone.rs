//! The straight-line work that makes a value, so that a pass can do it again somewhere else.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{Node, Op, Plain, Rewriter, Value};

pub struct Cone<'a> {
    /// Scalar operations and reads, in order.
    pub nodes: Vec<&'a Node>,
    /// What they use, and do not make.
    pub leaves: FxHashSet<Value>,
    root: Value,
}

impl<'a> Cone<'a> {
    pub fn of(root: Value, among: impl DoubleEndedIterator<Item = &'a Node>) -> Self {
        let (mut leaves, mut nodes) = (FxHashSet::from_iter([root]), Vec::new());
        for node in among.rev().filter(|node| matches!(node.op, Op::Scalar(_) | Op::Read { .. })) {
            if leaves.remove(&node.results[0]) {
                node.operands(&mut |&operand| _ = leaves.insert(operand));
                nodes.push(node);
            }
        }
        nodes.reverse();
        Self { nodes, leaves, root }
    }

    /// The part that makes one of its values.
    pub fn part(&self, root: Value) -> Self {
        Self::of(root, self.nodes.iter().copied())
    }

    /// The part that varies with all of `sources`.
    pub fn varying_with(&self, sources: &[Value]) -> Self {
        let followers = sources.iter().map(|&source| self.followers(source)).collect_vec();
        let varies = |node: &&Node| followers.iter().all(|followers| followers.contains(&node.results[0]));
        Self::of(self.root, self.nodes.iter().copied().filter(varies))
    }

    /// Builds it from whatever its leaves are bound to.
    pub fn build(&self, rewriter: &mut Rewriter) -> Value {
        rewriter.splice_nodes(&mut Plain, self.nodes.iter().copied());
        rewriter.get(self.root)
    }

    fn followers(&self, source: Value) -> FxHashSet<Value> {
        let mut followers = FxHashSet::from_iter([source]);
        for node in &self.nodes {
            let mut follows = false;
            node.operands(&mut |operand| follows |= followers.contains(operand));
            followers.extend(follows.then_some(node.results[0]));
        }
        followers
    }
}
