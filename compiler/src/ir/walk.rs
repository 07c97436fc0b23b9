//! Traversals: what a node contains, uses and defines.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Block, Interface, Node, Op, Operator, SinkId, SinkKind, Value, Values};

/// The shared and the mutable traversal from one text.
macro_rules! traversals {
    ($blocks:ident, $operands:ident $(, $mutable:tt)?) => {
        /// The blocks directly inside, operators' bodies included.
        pub fn $blocks(&$($mutable)? self) -> Vec<&$($mutable)? Block> {
            match &$($mutable)? self.op {
                Op::If { then, otherwise, .. } => vec![then, otherwise],
                Op::Repeat(repeat) => vec![&$($mutable)? repeat.body],
                Op::Loop(parallel) => {
                    let mut blocks = vec![&$($mutable)? parallel.body];
                    for sink in &$($mutable)? parallel.sinks {
                        if let SinkKind::Reduce { operator: Operator::Custom(lambda), .. } = &$($mutable)? sink.kind {
                            blocks.push(&$($mutable)? lambda.body);
                        }
                    }
                    blocks
                }
                _ => Vec::new(),
            }
        }

        /// Visits the values that the node itself names, and none in its blocks.
        pub fn $operands(&$($mutable)? self, visit: &mut impl FnMut(&$($mutable)? Value)) {
            use super::Expr::*;
            match &$($mutable)? self.op {
                Op::Scalar(Unary(_, a) | Cast(_, a) | Bitcast(_, a)) | Op::Copy(a) | Op::Free(a) => visit(a),
                Op::Scalar(Binary(_, a, b)) => [a, b].into_iter().for_each(visit),
                Op::Scalar(Select(a, b, c)) => [a, b, c].into_iter().for_each(visit),
                Op::Read { array: first, indices: rest } | Op::Check { condition: first, values: rest, .. } => {
                    [first].into_iter().chain(rest).for_each(visit)
                }
                Op::Vector(values) | Op::Print { values, .. } | Op::Extern { arguments: values, .. } => {
                    IntoIterator::into_iter(values).for_each(visit)
                }
                Op::Offers { margin, .. } => visit(margin),
                Op::Native { arguments, shapes, .. } => {
                    IntoIterator::into_iter(arguments).chain(IntoIterator::into_iter(shapes).flatten()).for_each(visit)
                }
                Op::Update { array, indices, value } => [array, value].into_iter().chain(indices).for_each(visit),
                Op::Emit { indices, values, .. } => IntoIterator::into_iter(indices).chain(values).for_each(visit),
                Op::If { condition, .. } => visit(condition),
                Op::Repeat(repeat) => {
                    [&$($mutable)? repeat.count].into_iter().chain(&$($mutable)? repeat.initial).for_each(visit)
                }
                Op::Loop(parallel) => {
                    visit(&$($mutable)? parallel.extent);
                    for sink in &$($mutable)? parallel.sinks {
                        IntoIterator::into_iter(&$($mutable)? sink.shape).for_each(&mut *visit);
                        match &$($mutable)? sink.kind {
                            SinkKind::Write { base } => IntoIterator::into_iter(base).for_each(&mut *visit),
                            SinkKind::Reduce { identity, .. } => IntoIterator::into_iter(identity).for_each(&mut *visit),
                        }
                    }
                }
            }
        }
    };
}

impl Node {
    traversals!(blocks, operands);
    traversals!(blocks_mut, operands_mut, mut);

    /// Whether it is arithmetic, a read or a check, which can all be done again at will.
    pub fn is_straight(&self) -> bool {
        matches!(self.op, Op::Scalar(_) | Op::Read { .. } | Op::Check { .. })
    }

    /// The values that later nodes can use.
    pub fn outputs(&self) -> impl Iterator<Item = Value> {
        let sinks = self.as_loop().into_iter().flat_map(|parallel| &parallel.sinks);
        self.results.iter().chain(sinks.flat_map(|sink| &sink.results)).copied()
    }

    /// The values that only its own blocks can use.
    pub fn parameters(&self) -> Vec<Value> {
        match &self.op {
            Op::Repeat(repeat) => [&[repeat.index], &repeat.state[..]].concat(),
            Op::Loop(parallel) => {
                let mut parameters = vec![parallel.index];
                for sink in &parallel.sinks {
                    if let Some(Operator::Custom(lambda)) = sink.operator() {
                        parameters.extend(lambda.left.iter().chain(&lambda.right));
                    }
                }
                parameters
            }
            _ => Vec::new(),
        }
    }

    /// Visits this node, then every node inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        self.blocks().into_iter().for_each(|block| block.walk(visit));
    }

    /// Whether this node or one inside it passes `test`.
    pub fn any(&self, test: &mut impl FnMut(&Node) -> bool) -> bool {
        test(self) || self.blocks().iter().any(|block| block.any(test))
    }

    /// Visits every use of a value, here or inside.
    pub fn uses(&self, visit: &mut impl FnMut(Value)) {
        self.walk(&mut |node| {
            node.operands(&mut |&value| visit(value));
            node.blocks().iter().flat_map(|block| &block.results).for_each(|&value| visit(value));
        });
    }

    /// Every value that it defines, at any depth, with the sizes that are known only once its arrays exist.
    pub fn definitions(&self, values: &Values) -> FxHashSet<Value> {
        let mut defined = FxHashSet::default();
        self.walk(&mut |node| {
            for value in node.outputs().chain(node.parameters()) {
                defined.insert(value);
                defined.extend(values.own_sizes(value).map(|(_, size)| size));
            }
        });
        defined
    }

    /// How many nodes it is made of.
    pub fn size(&self) -> usize {
        let mut size = 0;
        self.walk(&mut |_| size += 1);
        size
    }

    /// The values from outside that it uses, in order of first use, without constants.
    pub fn free_values(&self, values: &Values) -> Vec<Value> {
        let defined = self.definitions(values);
        let (mut free, mut seen) = (Vec::new(), FxHashSet::default());
        self.uses(&mut |value| {
            if values.constant(value).is_none() && !defined.contains(&value) && seen.insert(value) {
                free.push(value);
            }
        });
        free
    }

    /// The sinks of enclosing loops that it emits to.
    pub fn outer_sinks(&self) -> Vec<SinkId> {
        let (mut own, mut outer) = (FxHashSet::default(), Vec::new());
        self.walk(&mut |node| match &node.op {
            Op::Loop(parallel) => own.extend(parallel.sinks.iter().map(|sink| sink.id)),
            Op::Emit { sink, .. } if own.insert(*sink) => outer.push(*sink),
            _ => {}
        });
        outer
    }

    /// Whether it is an emit that gives a running total, so that its loops carry a value between iterations.
    pub fn is_running(&self) -> bool {
        matches!(self.op, Op::Emit { .. }) && !self.results.is_empty()
    }

    /// Whether it is itself work on whole arrays that the host shares out: a parallel loop or a native routine.
    pub fn is_bulk(&self) -> bool {
        matches!(self.op, Op::Loop(_) | Op::Native { .. })
    }

    /// Whether it is itself an emit to `target`.
    pub fn emits_to(&self, target: SinkId) -> bool {
        matches!(self.op, Op::Emit { sink, .. } if sink == target)
    }

    /// Whether it may stop the run, and so may be what makes later work safe.
    pub fn may_fail(&self) -> bool {
        self.any(&mut |node| matches!(node.op, Op::Check { .. }))
    }

    pub fn prints(&self) -> bool {
        self.any(&mut |node| matches!(node.op, Op::Print { .. }))
    }

    /// Whether it prints or asserts, and so must run even if nothing uses its results.
    pub fn is_observable(&self, interface: &Interface) -> bool {
        self.any(&mut |node| match node.op {
            Op::Print { .. } => true,
            Op::Check { site, .. } => interface.faults[site].is_assert,
            _ => false,
        })
    }

    /// The arrays that it overwrites, given the chance.
    pub fn overwrites(&self) -> Vec<Value> {
        match &self.op {
            Op::Update { array, .. } => vec![*array],
            Op::Loop(parallel) => parallel.sinks.iter().filter_map(|sink| sink.base()).collect(),
            Op::Repeat(repeat) => repeat.initial.clone(),
            _ => Vec::new(),
        }
    }
}

/// For each array that `nodes` make by overwriting another, the array from before them that it goes back to.
pub fn trace_overwrites(nodes: &[Node], origins: &mut FxHashMap<Value, Value>) {
    for node in nodes {
        let sources = match &node.op {
            Op::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|side| trace_overwrites(&side.nodes, origins));
                let written = |(&a, &b)| if origins.contains_key(&a) { Some(a) } else { Some(b) };
                then.results.iter().zip(&otherwise.results).map(written).collect()
            }
            Op::Loop(parallel) => {
                parallel.sinks.iter().flat_map(|sink| sink.results.iter().map(|_| sink.base())).collect()
            }
            _ => node.overwrites().into_iter().map(Some).collect::<Vec<_>>(),
        };
        for (made, source) in node.outputs().zip(sources) {
            origins.extend(source.map(|source| (made, *origins.get(&source).unwrap_or(&source))));
        }
    }
}

impl Block {
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        self.nodes.iter().for_each(|node| node.walk(visit));
    }

    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Node)) {
        for node in &mut self.nodes {
            visit(node);
            node.blocks_mut().into_iter().for_each(|block| block.walk_mut(visit));
        }
    }

    pub fn any(&self, test: &mut impl FnMut(&Node) -> bool) -> bool {
        self.nodes.iter().any(|node| node.any(test))
    }

    /// Visits every use of a value, its results included.
    pub fn uses(&self, visit: &mut impl FnMut(Value)) {
        self.nodes.iter().for_each(|node| node.uses(visit));
        self.results.iter().for_each(|&value| visit(value));
    }

    pub fn use_counts(&self) -> FxHashMap<Value, usize> {
        let mut counts = FxHashMap::default();
        self.uses(&mut |value| *counts.entry(value).or_default() += 1);
        counts
    }

    /// Changes every use of a value. Shapes and definitions in the table go stale until the next rewrite.
    pub fn substitute(&mut self, change: &mut impl FnMut(&mut Value)) {
        self.walk_mut(&mut |node| {
            node.operands_mut(change);
            node.blocks_mut().into_iter().flat_map(|block| &mut block.results).for_each(&mut *change);
        });
        self.results.iter_mut().for_each(change);
    }
}
