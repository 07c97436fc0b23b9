//! Builds IR. Equal expressions are shared, constants fold, and a scalar expression lands outside every loop that it
//! does not depend on, so sizes can be compared by their ids.

mod fold;
mod loops;
mod sinks;
mod sizes;

use itertools::Itertools;
use raddle_value::{Routine, Scalar, ScalarType};
use rustc_hash::FxHashMap;

pub use self::loops::{OpenLoop, OpenRepeat};
use super::{
    BinaryOp, Block, Def, Expr, Feature, Input, InputSource, Interface, Node, Op, Sink, SinkId, UnaryOp, Value, Values,
};
use crate::span::Span;

/// No array in memory has a longer axis, which lets arithmetic on sizes be proved not to wrap.
const LONGEST_AXIS: i128 = 1 << 48;

/// An `if` whose branches cost at most this becomes a select.
const SELECT_COST: usize = 6;

pub struct Builder {
    pub values: Values,
    pub interface: Interface,
    /// Given to each new node.
    pub span: Span,
    scopes: Vec<Scope>,
    /// The depth of each open sink's loop body.
    sink_depths: FxHashMap<SinkId, usize>,
    /// The elements of each [`Op::Vector`].
    vectors: FxHashMap<Value, Vec<Value>>,
}

/// A block under construction.
#[derive(Default)]
pub struct Scope {
    nodes: Vec<Node>,
    shared: FxHashMap<Key, Value>,
    sinks: Vec<Sink>,
    repeats: bool,
    /// For a loop's body, the most times that it runs.
    trips: Option<i128>,
    /// Whether it is the body of a parallel loop or of an operator.
    is_parallel: bool,
}

impl Scope {
    /// For each outer array that this block overwrites, the last array of its shape that comes of it.
    pub fn heirs(&self, values: &Values) -> FxHashMap<Value, Value> {
        let mut origins = FxHashMap::default();
        super::walk::trace_overwrites(&self.nodes, &mut origins);
        let arrays = self.nodes.iter().flat_map(Node::outputs).filter(|&made| values.is_array(made));
        let pairs = arrays.filter_map(|made| Some((*origins.get(&made)?, made)));
        pairs.filter(|&(origin, made)| values[origin].shape == values[made].shape).collect()
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Scalar(Expr),
    Read(Value, Vec<Value>),
    /// A condition that holds in this scope.
    Holds(Value),
}

impl Builder {
    pub fn new(values: Values, interface: Interface) -> Self {
        let (scopes, span) = (vec![Scope::default()], Span::default());
        Self { values, interface, span, scopes, sink_depths: FxHashMap::default(), vectors: FxHashMap::default() }
    }

    /// Closes the outermost block.
    pub fn finish(mut self, results: Vec<Value>) -> (Values, Interface, Block) {
        let body = self.end_block(results);
        (self.values, self.interface, body)
    }

    /// Adds an input. A size given as `None` is the input's own; others are constants or earlier inputs' sizes.
    pub fn input(&mut self, source: InputSource, element: ScalarType, sizes: &[Option<Value>]) -> Value {
        let value = self.fresh_array(element, sizes, 0);
        self.interface.inputs.push(Input { value, source });
        value
    }

    pub fn element(&self, value: Value) -> ScalarType {
        self.values[value].element
    }

    pub fn shape(&self, value: Value) -> &[Value] {
        &self.values[value].shape
    }

    /// Names a value for the reader of IR and generated code. The first name stays.
    pub fn name(&mut self, value: Value, name: &str) {
        if self.values.constant(value).is_none() {
            self.values[value].name.get_or_insert_with(|| name.into());
        }
    }

    // Scalars.

    pub fn constant(&mut self, scalar: Scalar) -> Value {
        self.values.intern(scalar)
    }

    pub fn integer(&mut self, value: i64) -> Value {
        self.constant(value.into())
    }

    pub fn boolean(&mut self, value: bool) -> Value {
        self.constant(value.into())
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        self.scalar(Expr::Unary(op, a))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.scalar(Expr::Binary(op, a, b))
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.scalar(Expr::Select(condition, a, b))
    }

    pub fn cast(&mut self, ty: ScalarType, a: Value) -> Value {
        self.scalar(Expr::Cast(ty, a))
    }

    pub fn scalar(&mut self, expr: Expr) -> Value {
        if let Some(simpler) = self.fold(expr).or_else(|| self.lookup(&Key::Scalar(expr))) {
            return simpler;
        }
        let element = expr.map(|operand| self.element(operand)).result_type();
        let mut depth = 0;
        expr.map(|operand| depth = depth.max(self.values[operand].depth));
        // Costly float work stays in its branch, unless moving it out saves repeating it.
        if element.is_float() {
            depth = self.outermost_loop_inside(depth) - 1;
        }
        let value = self.fresh_array(element, &[], depth);
        self.values[value].def = Def::Scalar(expr);
        if let Some((low, high)) = self.values.bounds(expr) {
            self.values[value].range =
                (low, self.values.window_width(expr).map_or(high, |width| width.clamp(low, high)));
        }
        self.scopes[depth].nodes.push(Node { op: Op::Scalar(expr), results: vec![value], span: self.span });
        self.scopes[depth].shared.insert(Key::Scalar(expr), value);
        value
    }

    // Arrays.

    /// With no indices, gives the scalar itself.
    pub fn read(&mut self, array: Value, indices: &[Value]) -> Value {
        let Some(&first) = indices.first() else { return array };
        let position = self.values.integer(first).and_then(|position| usize::try_from(position).ok());
        if let Some(&element) = position.and_then(|position| self.vectors.get(&array)?.get(position)) {
            return element;
        }
        let key = Key::Read(array, indices.to_vec());
        self.lookup(&key).unwrap_or_else(|| {
            let value = self.push_one(Op::Read { array, indices: indices.to_vec() }, self.element(array), Vec::new());
            self.values[value].range = self.values[array].range;
            self.scope().shared.insert(key, value);
            value
        })
    }

    pub fn vector(&mut self, elements: Vec<Value>) -> Value {
        let (element, size) = (self.element(elements[0]), self.integer(elements.len() as i64));
        let value = self.push_one(Op::Vector(elements.clone()), element, vec![size]);
        let ranges = elements.iter().map(|&element| self.values[element].range);
        self.values[value].range =
            ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or(self.values[value].range);
        self.vectors.insert(value, elements);
        value
    }

    pub fn update(&mut self, array: Value, indices: &[Value], value: Value) -> Value {
        let op = Op::Update { array, indices: indices.to_vec(), value };
        self.push_one(op, self.element(array), self.shape(array).to_vec())
    }

    // Effects.

    /// `site` is called, to add to [`Interface::faults`], only if the check can fail.
    pub fn check(&mut self, condition: Value, values: Vec<Value>, site: impl FnOnce(&mut Interface) -> usize) {
        if self.values.integer(condition) == Some(1) {
            return;
        }
        let site = site(&mut self.interface);
        // An assert cannot lean on an earlier check, which may be dropped with its loop.
        if self.known(condition) != Some(true) || self.interface.faults[site].is_assert {
            self.push(Op::Check { condition, site, values }, Vec::new());
            self.assume(condition);
        }
    }

    pub fn print(&mut self, site: usize, values: Vec<Value>) {
        self.push(Op::Print { site, values }, Vec::new());
    }

    pub fn call_extern(&mut self, function: usize, arguments: Vec<Value>) -> Value {
        self.push_one(Op::Extern { function, arguments }, self.interface.externs[function].result, Vec::new())
    }

    pub fn offers(&mut self, feature: Feature, margin: Value) -> Value {
        self.push_one(Op::Offers { feature, margin }, ScalarType::Bool, Vec::new())
    }

    pub fn call_native(
        &mut self,
        routine: Routine,
        arguments: Vec<Value>,
        results: impl IntoIterator<Item = (ScalarType, Vec<Value>)>,
    ) -> Vec<Value> {
        let (elements, shapes): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let results = elements.into_iter().zip(&shapes).map(|(element, shape)| {
            self.fresh_array(element, &shape.iter().copied().map(Some).collect::<Vec<_>>(), self.depth())
        });
        let results: Vec<_> = results.collect();
        self.push(Op::Native { routine, arguments, shapes }, results.clone());
        results
    }

    // Branches.

    /// Opens one side of an `if`.
    pub fn begin_block(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn end_block(&mut self, results: Vec<Value>) -> Block {
        Block { nodes: self.suspend().nodes, results }
    }

    /// Sets the innermost block aside, to resume it once the other branch has settled the types. Dropping it instead
    /// discards the block, be it a branch or the body of an open loop.
    pub fn suspend(&mut self) -> Scope {
        self.scopes.pop().unwrap_or_default()
    }

    pub fn resume(&mut self, scope: Scope) {
        self.scopes.push(scope);
    }

    /// Whether `condition` is known to hold, or not to, at this point.
    pub fn known(&self, condition: Value) -> Option<bool> {
        let constant = self.values.integer(condition).map(|value| value == 1);
        constant.or_else(|| self.lookup(&Key::Holds(condition)).map(|_| true))
    }

    fn is_assumed(&self, condition: Expr) -> bool {
        self.lookup(&Key::Scalar(condition)).is_some_and(|condition| self.known(condition) == Some(true))
    }

    /// Records that `condition` holds for the rest of the innermost block.
    pub fn assume(&mut self, condition: Value) {
        self.scope().shared.insert(Key::Holds(condition), condition);
    }

    /// An `if` of two blocks whose results agree in element type and rank.
    pub fn branch(&mut self, condition: Value, mut then: Block, otherwise: Block) -> Vec<Value> {
        // One test of both conditions is one filter, which lanes can apply.
        if let [Node { op: Op::If { condition: second, then: inner, otherwise: rest }, .. }] = &mut then.nodes[..]
            && then.results.is_empty()
            && otherwise.nodes.is_empty()
            && rest.nodes.is_empty()
            && inner.results.is_empty()
        {
            let both = self.binary(BinaryOp::And, condition, *second);
            return self.branch(both, std::mem::take(inner), otherwise);
        }
        let pairs: Vec<_> = then.results.iter().copied().zip(otherwise.results.iter().copied()).collect();
        let cost = |node: &Node| if let Op::Scalar(expr) = node.op { expr.cost() } else { SELECT_COST + 1 };
        let is_cheap = then.nodes.iter().chain(&otherwise.nodes).map(cost).sum::<usize>() <= SELECT_COST;
        if is_cheap && pairs.iter().all(|&(a, b)| a == b || !self.values.is_array(a)) {
            for node in then.nodes.into_iter().chain(otherwise.nodes) {
                self.values[node.results[0]].depth = self.depth();
                self.scope().nodes.push(node);
            }
            return pairs.iter().map(|&(a, b)| if a == b { a } else { self.select(condition, a, b) }).collect();
        }
        let differing: Vec<_> = pairs.iter().copied().filter(|(a, b)| a != b).unique().collect();
        let results: Vec<_> = differing.iter().map(|&(a, b)| self.fresh_union(a, b)).collect();
        let then = Block { results: differing.iter().map(|pair| pair.0).collect(), ..then };
        let otherwise = Block { results: differing.iter().map(|pair| pair.1).collect(), ..otherwise };
        self.push(Op::If { condition, then, otherwise }, results.clone());
        let results: FxHashMap<_, _> = differing.into_iter().zip(results).collect();
        pairs.iter().map(|pair| results.get(pair).copied().unwrap_or(pair.0)).collect()
    }

    /// How many blocks are open inside the outermost.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// The nodes built so far in the innermost block.
    pub fn nodes(&self) -> &[Node] {
        &self.scopes[self.depth()].nodes
    }

    /// The depth of its body, or else one more than the innermost block's.
    fn outermost_loop_inside(&self, depth: usize) -> usize {
        (depth + 1..self.scopes.len()).find(|&inner| self.scopes[inner].repeats).unwrap_or(self.scopes.len())
    }

    fn scope(&mut self) -> &mut Scope {
        let depth = self.depth();
        &mut self.scopes[depth]
    }

    fn lookup(&self, key: &Key) -> Option<Value> {
        self.scopes.iter().rev().find_map(|scope| scope.shared.get(key).copied())
    }

    fn push(&mut self, op: Op, results: Vec<Value>) {
        let span = self.span;
        self.scope().nodes.push(Node { op, results, span });
    }

    fn push_one(&mut self, op: Op, element: ScalarType, shape: Vec<Value>) -> Value {
        let value = self.values.add(element, shape);
        self.values[value].depth = self.depth();
        self.push(op, vec![value]);
        value
    }

    /// A value that may be either `a` or `b`.
    fn fresh_union(&mut self, a: Value, b: Value) -> Value {
        let sizes: Vec<_> = self.shape(a).iter().zip(self.shape(b)).map(|(x, y)| (x == y).then_some(*x)).collect();
        let value = self.fresh_array(self.element(a), &sizes, self.depth());
        self.values.bound_own_sizes(value, [a, b]);
        let (x, y) = (self.values[a].range, self.values[b].range);
        self.values[value].range = (x.0.min(y.0), x.1.max(y.1));
        value
    }

    fn fresh_array(&mut self, element: ScalarType, sizes: &[Option<Value>], depth: usize) -> Value {
        let array = self.values.add(element, Vec::new());
        self.values[array].depth = depth;
        for (axis, size) in sizes.iter().enumerate() {
            let size = size.unwrap_or_else(|| {
                let size = self.fresh_array(ScalarType::I64, &[], depth);
                self.values[size].def = Def::Size { array, axis };
                self.values[size].range = (0, LONGEST_AXIS);
                size
            });
            self.values[array].shape.push(size);
        }
        array
    }
}
