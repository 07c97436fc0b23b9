//! How many simple operations some nodes take, as a polynomial in the sizes that are known before they start.

use super::{Spread, Spreads};
use crate::ir::{Loop, Node, Op, Repeat, Value, Values};

/// The guess for the length of a loop that depends on the data.
pub const UNKNOWN_TRIPS: f64 = 32.0;

/// The guess for what a native routine does with each cell of its first argument.
const NATIVE_CELL: f64 = 20.0;

const EXTERN_CALL: f64 = 100.0;

/// Operations that take about a second, even for a whole tile of rows.
const BRIEF_ROW_STEPS: f64 = 1e9;

/// The guess for an array whose length depends on the data. Memory could not hold one that took far longer to walk.
const UNKNOWN_CELLS: i128 = 1 << 24;

#[derive(Default)]
pub struct Work {
    /// Each is a number times some sizes.
    pub terms: Vec<(f64, Vec<Value>)>,
}

impl Work {
    pub fn of(nodes: &[Node], values: &Values, is_known: &dyn Fn(Value) -> bool) -> Self {
        let mut work = Self::default();
        nodes.iter().for_each(|node| work.add(node, 1.0, &[], values, is_known));
        work
    }

    /// The work of a node in which every loop has a constant length.
    pub fn fixed(node: &Node, values: &Values) -> Option<f64> {
        Self::with_lengths(node, values, |_| None)
    }

    /// The work of a node if every loop is as long as it can be.
    pub fn at_most(node: &Node, values: &Values) -> Option<f64> {
        Self::with_lengths(node, values, |size| Some(values[size].range.1.max(0) as f64))
    }

    fn with_lengths(node: &Node, values: &Values, length: impl Fn(Value) -> Option<f64>) -> Option<f64> {
        if let Op::Native { arguments, .. } = &node.op {
            return values.cells(&values[*arguments.first()?].shape).map(|cells| cells as f64 * NATIVE_CELL);
        }
        let work = Self::of(std::slice::from_ref(node), values, &|_| true);
        let may_run_on = node.any(&mut |node| matches!(&node.op, Op::Repeat(repeat) if is_open_ended(repeat, values)));
        let term = |(factor, sizes): &(f64, Vec<Value>)| {
            Some(factor * sizes.iter().map(|&size| length(size)).product::<Option<f64>>()?)
        };
        work.terms.iter().map(term).sum::<Option<f64>>().filter(|_| !may_run_on)
    }

    /// The probable length of a loop.
    pub fn trips(size: Value, values: &Values) -> f64 {
        values.estimate(size).map_or(UNKNOWN_TRIPS, |size| size as f64)
    }

    /// With each size at its probable value.
    pub fn estimate(&self, values: &Values) -> f64 {
        let size = |&size: &Value| Self::trips(size, values);
        self.terms.iter().map(|(factor, sizes)| factor * sizes.iter().map(size).product::<f64>()).sum()
    }

    fn add(&mut self, node: &Node, times: f64, sizes: &[Value], values: &Values, is_known: &dyn Fn(Value) -> bool) {
        let own = match &node.op {
            Op::Native { arguments, .. } => {
                times
                    * NATIVE_CELL
                    * values[arguments[0]].shape.iter().map(|&size| Self::trips(size, values)).product::<f64>()
            }
            _ => times * own_cost(node),
        };
        match self.terms.iter_mut().find(|term| term.1 == sizes) {
            Some(term) => term.0 += own,
            None => self.terms.push((own, sizes.to_vec())),
        }
        let (mut times, mut sizes) = (times, sizes.to_vec());
        match &node.op {
            Op::Repeat(repeat) if is_open_ended(repeat, values) => times *= UNKNOWN_TRIPS,
            Op::Loop(Loop { extent: trips, .. }) | Op::Repeat(Repeat { count: trips, .. }) => {
                match values.integer(*trips) {
                    Some(constant) => times *= constant as f64,
                    None if is_known(*trips) => sizes.push(*trips),
                    None => times *= Self::trips(*trips, values).min(values[*trips].range.1 as f64),
                }
            }
            _ if node.is_rare(values) => return,
            _ => {}
        }
        for inner in node.blocks().into_iter().flat_map(|block| &block.nodes) {
            self.add(inner, times, &sizes, values, is_known);
        }
    }
}

/// The operations of a node, without those inside it.
pub fn own_cost(node: &Node) -> f64 {
    match &node.op {
        Op::Scalar(expr) => expr.cost() as f64,
        Op::Extern { .. } | Op::Print { .. } => EXTERN_CALL,
        Op::Vector(elements) => elements.len() as f64,
        Op::Emit { indices, .. } if !indices.is_empty() => 2.0,
        Op::Free(_) => 0.0,
        _ => 1.0,
    }
}

/// Whether it is a `while` loop.
pub fn is_open_ended(repeat: &Repeat, values: &Values) -> bool {
    values.integer(repeat.count) == Some(i64::MAX.into())
}

/// Whether a part of a row is sure to end within moments.
pub fn is_brief(node: &Node, values: &Values) -> bool {
    most_steps(node, values) <= BRIEF_ROW_STEPS
}

/// The most operations that a node takes, on inputs of about the sizes that it is compiled for.
pub(super) fn most_steps(node: &Node, values: &Values) -> f64 {
    let inner = node.blocks().into_iter().flat_map(|block| &block.nodes).map(|node| most_steps(node, values));
    match &node.op {
        Op::Loop(Loop { extent: trips, .. }) | Op::Repeat(Repeat { count: trips, .. }) => {
            let most = values.estimate(*trips).unwrap_or(values[*trips].range.1);
            let walked = node.as_loop().and_then(|own| shortest_walked_axis(own, values));
            walked.unwrap_or(most).min(most).max(1) as f64 * (1.0 + inner.sum::<f64>())
        }
        Op::Scalar(expr) => expr.cost() as f64,
        Op::Extern { .. } | Op::Print { .. } | Op::Native { .. } => f64::INFINITY,
        _ => 1.0 + inner.sum::<f64>(),
    }
}

/// A loop that uses the next cell of an axis in each iteration cannot outlast it, whatever the data.
fn shortest_walked_axis(parallel: &Loop, values: &Values) -> Option<i128> {
    let spreads = Spreads::of(parallel, values);
    let axes = parallel.body.nodes.iter().filter_map(|node| match &node.op {
        Op::Read { array, indices } => Some(indices.iter().zip(&values[*array].shape)),
        Op::Emit { sink, indices, .. } => {
            parallel.sinks.iter().find(|own| own.id == *sink).map(|own| indices.iter().zip(&own.shape))
        }
        _ => None,
    });
    let walked = axes.flatten().filter(|&(&index, _)| spreads.get(index) == Spread::Ramp);
    walked.map(|(_, &size)| values.firm_estimate(size).unwrap_or(UNKNOWN_CELLS)).min()
}
