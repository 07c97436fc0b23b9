//! Adds sinks to open loops and emits to them, and follows the range of their cells.

use raddle_value::ScalarType;

use super::{Builder, LONGEST_AXIS, OpenLoop, Scope};
use crate::ir::{BinaryOp, Lambda, Op, Operator, Sink, SinkId, SinkKind, Value};

impl Builder {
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

    pub(in crate::ir) fn open_sink(&self, id: SinkId) -> &Sink {
        let sink = self.scopes[self.sink_depths[&id]].sinks.iter().rfind(|sink| sink.id == id);
        sink.expect("an emit is inside its sink's loop")
    }
}
