//! Opens and ends parallel and sequential loops.

use raddle_value::ScalarType;

use super::{Builder, Scope};
use crate::ir::{BinaryOp, Block, Def, Loop, Node, Op, Repeat, Role, Value};
use crate::span::Span;

#[derive(Clone, Copy)]
pub struct OpenLoop {
    pub index: Value,
    pub extent: Value,
    pub(super) depth: usize,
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
        for (((&state, &result), &initial), &next) in state.iter().zip(&results).zip(&initial).zip(next) {
            self.limit_shrinking_sizes([state, result], initial, next);
        }
        let op = Op::Repeat(Repeat { count, index, state, initial, body });
        self.scope().nodes.push(Node { op, results: results.clone(), span });
        results
    }

    /// Notes the axes along which a loop's state, and so its result, is never longer than at first.
    fn limit_shrinking_sizes(&mut self, [state, result]: [Value; 2], initial: Value, next: Value) {
        for (axis, size) in self.values.own_sizes(state).collect::<Vec<_>>() {
            let (first, next) = (self.shape(initial)[axis], self.values.unclamped(self.shape(next)[axis]));
            if [size, first, self.values.unclamped(first)].iter().any(|&most| self.values.proves_at_most(next, 0, most))
            {
                for size in [size, self.shape(result)[axis]] {
                    self.values[size].range.1 = self.values[size].range.1.min(self.values[first].range.1);
                    self.values[size].limit = Some(first);
                }
            }
        }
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
}
