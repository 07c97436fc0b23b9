//! Builds IR. Equal expressions are shared, constants fold, and a scalar expression lands outside every loop that it
//! does not depend on, so sizes can be compared by their ids.

use itertools::Itertools;
use raddle_value::{Routine, Scalar, ScalarType};
use rustc_hash::FxHashMap;

use super::{
    BinaryOp, Block, Def, Expr, Feature, Input, InputSource, Interface, Lambda, Loop, Node, Op, Operator, Repeat, Role,
    Sink, SinkId, SinkKind, UnaryOp, Value, Values,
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

#[derive(Clone, Copy)]
pub struct OpenLoop {
    pub index: Value,
    pub extent: Value,
    depth: usize,
    span: Span,
}

pub struct OpenRepeat {
    pub index: Value,
    pub state: Vec<Value>,
    count: Value,
    initial: Vec<Value>,
    span: Span,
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

    /// `max(count, 0)`. Make every extent and size this way, so that equal ones get one id.
    pub fn size(&mut self, count: Value) -> Value {
        let zero = self.integer(0);
        self.binary(BinaryOp::Max, count, zero)
    }

    /// How many pieces of `length` it takes to cover a size.
    pub fn pieces(&mut self, size: Value, length: i64) -> Value {
        let length = self.integer(length);
        self.pieces_of_length(size, length)
    }

    pub fn pieces_of_length(&mut self, size: Value, length: Value) -> Value {
        let less = self.integer(-1);
        let padding = self.binary(BinaryOp::Add, length, less);
        let padded = self.binary(BinaryOp::Add, size, padding);
        let pieces = self.binary(BinaryOp::FloorDiv, padded, length);
        self.size(pieces)
    }

    /// The product of two sizes. One that would wrap is instead too large for any memory or any loop's end.
    pub fn cells_of(&mut self, rows: Value, mut columns: Value) -> Value {
        if self.values.bounds(Expr::Binary(BinaryOp::Mul, rows, columns)).is_none() {
            let (one, most) = (self.integer(1), self.integer(i64::MAX));
            let some_rows = self.binary(BinaryOp::Max, rows, one);
            let most = self.binary(BinaryOp::FloorDiv, most, some_rows);
            columns = self.binary(BinaryOp::Min, columns, most);
        }
        let cells = self.binary(BinaryOp::Mul, rows, columns);
        self.size(cells)
    }

    /// Where one of those pieces starts, and how long it is.
    pub fn piece(&mut self, number: Value, size: Value, length: i64) -> (Value, Value) {
        let most = self.integer(length);
        self.piece_of_length(number, size, most)
    }

    pub fn piece_of_length(&mut self, number: Value, size: Value, most: Value) -> (Value, Value) {
        let start = self.binary(BinaryOp::Mul, number, most);
        let left = self.binary(BinaryOp::Sub, size, start);
        let count = if self.values.integer(most) == Some(1) { most } else { self.binary(BinaryOp::Min, left, most) };
        (start, self.size(count))
    }

    /// `0 <= index < size`.
    pub fn in_bounds(&mut self, index: Value, size: Value) -> Value {
        let zero = self.integer(0);
        let (low, high) = (self.binary(BinaryOp::Le, zero, index), self.binary(BinaryOp::Lt, index, size));
        self.binary(BinaryOp::And, low, high)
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

    pub(super) fn is_assumed(&self, condition: Expr) -> bool {
        self.lookup(&Key::Scalar(condition)).is_some_and(|condition| self.known(condition) == Some(true))
    }

    /// Records that `condition` holds for the rest of the innermost block.
    pub fn assume(&mut self, condition: Value) {
        self.scope().shared.insert(Key::Holds(condition), condition);
    }

    /// An `if` of two blocks whose results agree in element type and rank.
    pub fn branch(&mut self, condition: Value, then: Block, otherwise: Block) -> Vec<Value> {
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

    // Parallel loops.

    pub fn begin_loop(&mut self, extent: Value) -> OpenLoop {
        self.begin_loop_as(extent, Role::Free)
    }

    pub fn begin_loop_as(&mut self, extent: Value, role: Role) -> OpenLoop {
        let index = self.begin_repeating(extent);
        self.values[index].role = role;
        self.scope().is_parallel = true;
        OpenLoop { index, extent, depth: self.depth(), span: self.span }
    }

    pub fn is_in_parallel(&self) -> bool {
        self.scopes.iter().any(|scope| scope.is_parallel)
    }

    /// Whether `value` is defined outside `open`, so that its sinks may name it.
    pub fn is_outside(&self, value: Value, open: &OpenLoop) -> bool {
        self.values[value].depth < open.depth
    }

    /// Builds just before an open loop, from anywhere inside it.
    pub fn before<R>(&mut self, open: &OpenLoop, build: impl FnOnce(&mut Self) -> R) -> R {
        let inner = self.leave(open);
        let result = build(self);
        self.reenter(inner);
        result
    }

    /// The two halves of [`Self::before`], for a caller that cannot use a closure.
    pub fn leave(&mut self, open: &OpenLoop) -> Vec<Scope> {
        self.scopes.split_off(open.depth)
    }

    /// Sets aside the loops that were opened since all of `values` were defined, and the blocks inside them.
    pub fn leave_to(&mut self, values: impl Iterator<Item = Value>) -> Vec<Scope> {
        let depth = values.map(|value| self.values[value].depth).max().unwrap_or(0);
        self.scopes.split_off(self.outermost_loop_inside(depth))
    }

    pub fn reenter(&mut self, scopes: Vec<Scope>) {
        self.scopes.extend(scopes);
    }

    /// Adds a sink to an open loop, from anywhere inside it. Its results may be used once the loop has ended.
    pub fn sink(&mut self, open: &OpenLoop, kind: SinkKind, elements: &[ScalarType], shape: &[Value]) -> Sink {
        let sizes: Vec<_> = shape.iter().copied().map(Some).collect();
        let results: Vec<_> = elements.iter().map(|&ty| self.fresh_array(ty, &sizes, open.depth - 1)).collect();
        if let SinkKind::Reduce { operator: Operator::Best { .. }, .. } = kind {
            self.values[results[1]].range = (0, 0);
        }
        let sink = Sink { id: self.values.add_sink(), kind, shape: shape.to_vec(), results };
        if self.follows_emits(&sink) {
            self.values[sink.results[0]].range = (0, 0);
        }
        self.sink_depths.insert(sink.id, open.depth);
        self.scopes[open.depth].sinks.push(sink.clone());
        sink
    }

    pub fn write_sink(&mut self, open: &OpenLoop, element: ScalarType, shape: &[Value]) -> Sink {
        self.sink(open, SinkKind::Write { base: None }, &[element], shape)
    }

    pub fn reduce_sink(&mut self, open: &OpenLoop, op: BinaryOp, element: ScalarType, shape: &[Value]) -> Sink {
        let identity = vec![self.constant(op.identity(element))];
        self.sink(open, SinkKind::Reduce { operator: Operator::Binary(op), identity }, &[element], shape)
    }

    /// For `argmin` and `argmax`: its results are the best value and its position.
    pub fn best_sink(&mut self, open: &OpenLoop, greatest: bool, element: ScalarType, shape: &[Value]) -> Sink {
        let worst = if greatest { BinaryOp::Max } else { BinaryOp::Min }.identity(element);
        let identity = vec![self.constant(worst), self.integer(0)];
        let operator = Operator::Best { greatest, nan_wins: element.is_float() };
        self.sink(open, SinkKind::Reduce { operator, identity }, &[element, ScalarType::I64], shape)
    }

    /// Opens a user's operator, giving its left and right components. Build it before its loop.
    pub fn begin_operator(&mut self, elements: &[ScalarType]) -> (Vec<Value>, Vec<Value>) {
        self.scopes.push(Scope { repeats: true, is_parallel: true, ..Scope::default() });
        let mut side = || elements.iter().map(|&element| self.fresh_array(element, &[], self.depth())).collect();
        (side(), side())
    }

    /// `commutative` is the user's promise; it is also inferred where each component is a built-in reduction.
    pub fn end_operator(
        &mut self,
        sides: (Vec<Value>, Vec<Value>),
        results: Vec<Value>,
        commutative: bool,
    ) -> Operator {
        let ((left, right), body) = (sides, self.end_block(results));
        let lambda = Lambda { commutative, left, right, body };
        match lambda.built_ins(&self.values).as_deref() {
            Some(&[op]) if lambda.body.nodes.len() == 1 => Operator::Binary(op),
            ops => Operator::Custom(Box::new(Lambda { commutative: commutative || ops.is_some(), ..lambda })),
        }
    }

    pub fn emit(&mut self, sink: SinkId, indices: &[Value], values: &[Value]) {
        let target = self.open_sink(sink);
        if let Some(Operator::Best { .. }) = target.operator() {
            let position = target.results[1];
            self.values[position].range.1 = self.values[position].range.1.max(self.values[values[1]].range.1);
        }
        self.widen_range(sink, values[0]);
        self.push(Op::Emit { sink, indices: indices.to_vec(), values: values.to_vec() }, Vec::new());
    }

    /// Whether the range of an integer sink's cells is built up from its emits.
    fn follows_emits(&self, sink: &Sink) -> bool {
        let adds_to_zero = sink.is_sum() && self.values.integer(sink.identity()[0]) == Some(0);
        self.element(sink.results[0]).is_integer()
            && (adds_to_zero || matches!(sink.kind, SinkKind::Write { base: None }))
    }

    fn widen_range(&mut self, id: SinkId, value: Value) {
        let sink = self.open_sink(id);
        let (result, (low, high)) = (sink.results[0], self.values[value].range);
        let (held, Some(whole)) =
            (self.values[result].range, self.element(result).range().filter(|_| self.follows_emits(sink)))
        else {
            return;
        };
        let times =
            self.scopes[self.sink_depths[&id]..].iter().filter_map(|scope| scope.trips).fold(1, i128::saturating_mul);
        let after = |held: i128, term: i128| held.saturating_add(term.saturating_mul(times));
        let wider = if sink.is_sum() {
            (after(held.0, low.min(0)), after(held.1, high.max(0)))
        } else {
            (held.0.min(low), held.1.max(high))
        };
        self.values[result].range = if whole.0 <= wider.0 && wider.1 <= whole.1 { wider } else { whole };
    }

    /// Emits to a scalar reduction, and gives its running total from before these values. A sink takes one such emit
    /// and no other. To filter, emit 1 to an `i64` sum: the result is the row to write, the sum the first size.
    pub fn emit_running(&mut self, sink: SinkId, values: &[Value]) -> Vec<Value> {
        let totals = self.open_sink(sink).results.clone();
        let results: Vec<_> =
            totals.iter().map(|&total| self.fresh_array(self.element(total), &[], self.depth())).collect();
        self.widen_range(sink, values[0]);
        let one = self.integer(1);
        if self.open_sink(sink).is_sum() && values == [one] {
            let starts_at_zero = matches!(&self.open_sink(sink).kind,
                SinkKind::Reduce { identity, .. } if self.values.integer(identity[0]) == Some(0));
            let most = self.values[totals[0]].range.1.min(LONGEST_AXIS);
            for count in [results[0], totals[0]].into_iter().filter(|_| starts_at_zero) {
                self.values[count].range = (0, most);
            }
        }
        self.push(Op::Emit { sink, indices: Vec::new(), values: values.to_vec() }, results.clone());
        results
    }

    pub fn end_loop(&mut self, open: OpenLoop) {
        let Scope { nodes, sinks, .. } = self.suspend();
        let body = Block { nodes, results: Vec::new() };
        let op = Op::Loop(Loop { extent: open.extent, index: open.index, sinks, body });
        self.scope().nodes.push(Node { op, results: Vec::new(), span: open.span });
    }

    /// An array whose element at each position is `element(position)`. With no axes, that scalar.
    pub fn tabulate(&mut self, shape: &[Value], element: impl FnOnce(&mut Self, &[Value]) -> Value) -> Value {
        let loops: Vec<_> = shape.iter().map(|&size| self.begin_loop(size)).collect();
        let indices: Vec<_> = loops.iter().map(|open| open.index).collect();
        let value = element(self, &indices);
        self.end_table(loops, value)
    }

    /// Ends a nest of loops, and gives the array of what `value` was in each iteration.
    pub fn end_table(&mut self, loops: Vec<OpenLoop>, value: Value) -> Value {
        let Some(outermost) = loops.first() else { return value };
        let (indices, shape): (Vec<_>, Vec<_>) = loops.iter().map(|open| (open.index, open.extent)).unzip();
        let sink = self.write_sink(outermost, self.element(value), &shape);
        self.emit(sink.id, &indices, &[value]);
        loops.into_iter().rev().for_each(|open| self.end_loop(open));
        sink.results[0]
    }

    /// A nest of loops over every position in a shape.
    pub fn each_cell(&mut self, shape: &[Value], visit: impl FnOnce(&mut Self, &[Value])) {
        let loops: Vec<_> = shape.iter().map(|&size| self.begin_loop(size)).collect();
        visit(self, &loops.iter().map(|open| open.index).collect::<Vec<_>>());
        loops.into_iter().rev().for_each(|open| self.end_loop(open));
    }

    // Sequential loops.

    /// `keeps_size(state position, axis)` promises that every round gives that size unchanged. The caller compares
    /// the shapes of the next state, and on a broken promise discards the body and begins again.
    pub fn begin_repeat(
        &mut self,
        count: Value,
        initial: &[Value],
        keeps_size: impl Fn(usize, usize) -> bool,
    ) -> OpenRepeat {
        let index = self.begin_repeating(count);
        let state = initial.iter().enumerate().map(|(at, &value)| {
            let sizes = self.shape(value).iter().enumerate().map(|(axis, &size)| keeps_size(at, axis).then_some(size));
            self.fresh_array(self.element(value), &sizes.collect::<Vec<_>>(), self.depth())
        });
        OpenRepeat { index, state: state.collect(), count, initial: initial.to_vec(), span: self.span }
    }

    /// Ends a sequential loop, which stops after a round in which `stop` is true, and gives its last state.
    pub fn end_repeat(&mut self, open: OpenRepeat, stop: Value, next: &[Value]) -> Vec<Value> {
        let OpenRepeat { index, state, count, initial, span } = open;
        let body = self.end_block([&[stop], next].concat());
        let results: Vec<_> = state.iter().zip(&initial).map(|(&a, &b)| self.fresh_union(a, b)).collect();
        let op = Op::Repeat(Repeat { count, index, state, initial, body });
        self.scope().nodes.push(Node { op, results: results.clone(), span });
        results
    }

    /// The first of `0..count` that passes `test`, or else `count`. All after it pass too.
    pub fn first_where(&mut self, count: Value, test: impl FnOnce(&mut Self, Value) -> Value) -> Value {
        let [zero, one, most] = [0, 1, 64].map(|number| self.integer(number));
        let rounds = self.binary(BinaryOp::Min, count, most);
        let open = self.begin_repeat(rounds, &[zero, count], |_, _| true);
        let (low, high) = (open.state[0], open.state[1]);
        let sum = self.binary(BinaryOp::Add, low, high);
        let middle = self.binary(BinaryOp::Shr, sum, one);
        let (passes, after) = (test(self, middle), self.binary(BinaryOp::Add, middle, one));
        let (low, high) = (self.select(passes, low, after), self.select(passes, middle, high));
        let stop = self.binary(BinaryOp::Le, high, low);
        let found = self.end_repeat(open, stop, &[low, high])[0];
        // This changes nothing, but gives it a range.
        let found = self.binary(BinaryOp::Min, found, count);
        self.size(found)
    }

    fn begin_repeating(&mut self, extent: Value) -> Value {
        self.scopes.push(Scope { repeats: true, trips: Some(self.values[extent].range.1.max(0)), ..Scope::default() });
        let index = self.fresh_array(ScalarType::I64, &[], self.depth());
        self.values[index].def = Def::Index { extent };
        self.values[index].range = (0, (self.values[extent].range.1 - 1).max(0));
        index
    }

    pub(super) fn open_sink(&self, id: SinkId) -> &Sink {
        let sink = self.scopes[self.sink_depths[&id]].sinks.iter().rfind(|sink| sink.id == id);
        sink.expect("an emit is inside its sink's loop")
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
