//! Copies IR through a [`Builder`], which simplifies it again. A pass overrides the nodes that it cares about.

use rustc_hash::FxHashMap;

use super::{
    BinaryOp, Block, Builder, Loop, Node, Op, OpenLoop, Operator, Program, Repeat, Sink, SinkId, SinkKind, Value,
};

pub trait Pass {
    /// Builds the replacement for `node`, and binds its results.
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node);
}

/// The pass that changes nothing itself.
pub struct Plain;

impl Pass for Plain {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        rewriter.copy(self, node);
    }
}

/// Old and new values share one table. A value that is not bound stands for itself, so new IR can be copied too.
pub struct Rewriter {
    pub build: Builder,
    values: FxHashMap<Value, Value>,
    sinks: FxHashMap<SinkId, SinkId>,
}

impl Program {
    pub fn rewrite(&mut self, pass: &mut dyn Pass) {
        self.rewrite_with(pass, |_| {});
    }

    /// `prepare` may bind inputs to other values first.
    pub fn rewrite_with(&mut self, pass: &mut dyn Pass, prepare: impl FnOnce(&mut Rewriter)) {
        let build = Builder::new(std::mem::take(&mut self.values), std::mem::take(&mut self.interface));
        let mut rewriter = Rewriter { build, values: FxHashMap::default(), sinks: FxHashMap::default() };
        prepare(&mut rewriter);
        let results = rewriter.splice(pass, &self.body);
        (self.values, self.interface, self.body) = rewriter.build.finish(results);
    }
}

impl Rewriter {
    pub fn get(&self, old: Value) -> Value {
        self.values.get(&old).copied().unwrap_or(old)
    }

    pub fn get_all(&self, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.get(value)).collect()
    }

    pub fn bind(&mut self, old: Value, new: Value) {
        self.values.insert(old, new);
        let table = &mut self.build.values;
        self.values.extend(table.own_sizes(old).map(|(axis, size)| (size, table[new].shape[axis])));
        if table[new].name.is_none() && table.constant(new).is_none() {
            table[new].name = table[old].name.clone();
        }
    }

    pub fn bind_all(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.bind(old, new));
    }

    pub fn sink(&self, old: SinkId) -> SinkId {
        self.sinks.get(&old).copied().unwrap_or(old)
    }

    /// Sends the emits of `old` to `new`, and binds its results to those of `new`.
    pub fn bind_sink(&mut self, old: &Sink, new: &Sink) {
        self.sinks.insert(old.id, new.id);
        self.bind_all(&old.results, &new.results);
    }

    /// Rewrites a block's nodes into the open block, and gives its results.
    pub fn splice(&mut self, pass: &mut dyn Pass, block: &Block) -> Vec<Value> {
        self.splice_nodes(pass, &block.nodes);
        self.get_all(&block.results)
    }

    pub fn splice_nodes<'a>(&mut self, pass: &mut dyn Pass, nodes: impl IntoIterator<Item = &'a Node>) {
        let span = self.build.span;
        for node in nodes {
            self.build.span = node.span;
            pass.visit(self, node);
        }
        self.build.span = span;
    }

    /// Builds `node` as it is, with `pass` applied inside it.
    pub fn copy(&mut self, pass: &mut dyn Pass, node: &Node) {
        let results = match &node.op {
            Op::Scalar(expr) => vec![self.build.scalar(expr.map(|operand| self.get(operand)))],
            Op::Read { array, indices } => vec![self.build.read(self.get(*array), &self.get_all(indices))],
            Op::Vector(elements) => vec![self.build.vector(self.get_all(elements))],
            Op::Update { array, indices, value } => {
                vec![self.build.update(self.get(*array), &self.get_all(indices), self.get(*value))]
            }
            Op::Extern { function, arguments } => vec![self.build.call_extern(*function, self.get_all(arguments))],
            Op::Offers { feature, margin } => vec![self.build.offers(*feature, self.get(*margin))],
            Op::Native { routine, arguments, shapes } => {
                let results = node.results.iter().zip(shapes);
                let results = results.map(|(&result, shape)| (self.build.element(result), self.get_all(shape)));
                self.build.call_native(*routine, self.get_all(arguments), results.collect::<Vec<_>>())
            }
            Op::Emit { sink, values, .. } if node.is_running() => {
                self.build.emit_running(self.sink(*sink), &self.get_all(values))
            }
            Op::Emit { sink, indices, values } => {
                return self.build.emit(self.sink(*sink), &self.get_all(indices), &self.get_all(values));
            }
            Op::Check { condition, site, values } => {
                return self.build.check(self.get(*condition), self.get_all(values), |_| *site);
            }
            Op::Print { site, values } => return self.build.print(*site, self.get_all(values)),
            Op::Loop(parallel) => {
                let open = self.begin_loop(pass, parallel);
                self.splice(pass, &parallel.body);
                return self.build.end_loop(open);
            }
            Op::If { condition, then, otherwise } => self.copy_branch(pass, self.get(*condition), then, otherwise),
            Op::Repeat(repeat) => self.copy_repeat(pass, repeat),
            Op::Copy(array) => vec![self.get(*array)],
            Op::Free(_) => return,
        };
        self.bind_all(&node.results, &results);
    }

    /// Opens a loop like `old`, with its index and sinks bound.
    pub fn begin_loop(&mut self, pass: &mut dyn Pass, old: &Loop) -> OpenLoop {
        let open = self.begin_bare_loop(old);
        for sink in &old.sinks {
            self.copy_sink(pass, &open, sink, &self.get_all(&sink.shape));
        }
        open
    }

    /// Opens a loop like `old` with no sinks yet.
    pub fn begin_bare_loop(&mut self, old: &Loop) -> OpenLoop {
        let open = self.build.begin_loop_as(self.get(old.extent), self.build.values[old.index].role);
        self.bind(old.index, open.index);
        open
    }

    /// Opens a loop over `count` iterations of `old`, from `first` on, with no sinks.
    pub fn begin_span(&mut self, old: &Loop, first: Value, count: Value) -> OpenLoop {
        let open = self.build.begin_loop(count);
        let index = self.build.binary(BinaryOp::Add, first, open.index);
        self.bind(old.index, index);
        open
    }

    /// The vector of what an old scalar is in each iteration of an open loop.
    pub fn keep(&mut self, open: &OpenLoop, old: Value) -> Value {
        let sink = self.build.write_sink(open, self.build.element(old), &[open.extent]);
        self.build.emit(sink.id, &[open.index], &[self.get(old)]);
        sink.results[0]
    }

    /// Adds a sink like `old` but of the given shape, and binds it.
    pub fn copy_sink(&mut self, pass: &mut dyn Pass, open: &OpenLoop, old: &Sink, shape: &[Value]) -> Sink {
        let elements: Vec<_> = old.results.iter().map(|&result| self.build.element(result)).collect();
        let kind = match &old.kind {
            SinkKind::Write { base } => SinkKind::Write { base: base.map(|base| self.get(base)) },
            SinkKind::Reduce { operator: Operator::Custom(lambda), identity } => {
                let inner = self.build.leave(open);
                let sides = self.build.begin_operator(&elements);
                self.bind_all(&lambda.left, &sides.0);
                self.bind_all(&lambda.right, &sides.1);
                let results = self.splice(pass, &lambda.body);
                let operator = self.build.end_operator(sides, results, lambda.commutative);
                self.build.reenter(inner);
                SinkKind::Reduce { operator, identity: self.get_all(identity) }
            }
            SinkKind::Reduce { operator, identity } => {
                SinkKind::Reduce { operator: operator.clone(), identity: self.get_all(identity) }
            }
        };
        let sink = self.build.sink(open, kind, &elements, shape);
        self.bind_sink(old, &sink);
        sink
    }

    /// Applies the operator of an old scan to new values.
    pub fn combine(&mut self, old: &Sink, left: &[Value], right: &[Value]) -> Vec<Value> {
        match old.operator() {
            Some(Operator::Binary(op)) => vec![self.build.binary(*op, left[0], right[0])],
            Some(Operator::Custom(lambda)) => {
                self.bind_all(&lambda.left, left);
                self.bind_all(&lambda.right, right);
                self.splice(&mut Plain, &lambda.body)
            }
            _ => unreachable!("a scan has a binary operator or the user's own"),
        }
    }

    /// Builds an `if` from two functions that each build a branch and give its results.
    pub fn branch(&mut self, condition: Value, mut side: impl FnMut(&mut Self, bool) -> Vec<Value>) -> Vec<Value> {
        if let Some(taken) = self.build.known(condition) {
            return side(self, taken);
        }
        let [then, otherwise] = [true, false].map(|taken| {
            self.build.begin_block();
            if taken {
                self.build.assume(condition);
            }
            let results = side(self, taken);
            self.build.end_block(results)
        });
        self.build.branch(condition, then, otherwise)
    }

    fn copy_branch(&mut self, pass: &mut dyn Pass, condition: Value, then: &Block, otherwise: &Block) -> Vec<Value> {
        self.branch(condition, |rewriter, taken| rewriter.splice(pass, if taken { then } else { otherwise }))
    }

    fn copy_repeat(&mut self, pass: &mut dyn Pass, old: &Repeat) -> Vec<Value> {
        let table = &self.build.values;
        let changing: Vec<Vec<_>> = old.state.iter().map(|&state| table.own_sizes(state).collect()).collect();
        let keeps_size = |at: usize, axis| changing[at].iter().all(|size| size.0 != axis);
        let open = self.build.begin_repeat(self.get(old.count), &self.get_all(&old.initial), keeps_size);
        self.bind(old.index, open.index);
        self.bind_all(&old.state, &open.state);
        // What was known of the next round's sizes still holds, and bounds this round's.
        for ((&state, &initial), &next) in open.state.iter().zip(&old.initial).zip(&old.body.results[1..]) {
            self.build.values.bound_own_sizes(state, [initial, next]);
        }
        let results = self.splice(pass, &old.body);
        self.build.end_repeat(open, results[0], &results[1..])
    }
}
