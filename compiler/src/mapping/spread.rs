//! How the values in a loop differ between neighbouring iterations.

use raddle_value::ScalarType;
use rustc_hash::FxHashMap;

use crate::ir::{BinaryOp, Expr, Loop, Node, Op, Value, Values};

const TABLE_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Spread {
    Uniform,
    /// One more in each iteration.
    Ramp,
    Varying,
}

/// Arrays made in the loop, and the results of its branches and inner loops, all count as varying.
#[derive(Clone)]
pub struct Spreads(FxHashMap<Value, Spread>);

impl Spreads {
    pub fn of(parallel: &Loop, values: &Values) -> Self {
        let mut spreads = Self([(parallel.index, Spread::Ramp)].into_iter().collect());
        parallel.body.walk(&mut |node| spreads.classify(node, values));
        spreads
    }

    pub fn get(&self, value: Value) -> Spread {
        self.0.get(&value).copied().unwrap_or(Spread::Uniform)
    }

    pub fn are_uniform(&self, values: &[Value]) -> bool {
        values.iter().all(|&value| self.get(value) == Spread::Uniform)
    }

    /// Whether neighbouring iterations name neighbouring cells.
    pub fn are_adjacent(&self, indices: &[Value]) -> bool {
        indices.split_last().is_some_and(|(&last, rest)| self.get(last) == Spread::Ramp && self.are_uniform(rest))
    }

    /// Whether neighbouring iterations name the same cell of neighbouring rows.
    pub fn are_in_rows(&self, indices: &[Value]) -> bool {
        matches!(indices, [row, rest @ ..] if !rest.is_empty() && self.get(*row) == Spread::Ramp && self.are_uniform(rest))
    }

    /// The length of the row, if the lanes all choose from one row that is short enough for two registers.
    pub fn short_table(&self, array: Value, indices: &[Value], values: &Values) -> Option<usize> {
        let ((&last, rest), info) = (indices.split_last()?, &values[array]);
        let is_choice =
            self.get(last) == Spread::Varying && self.are_uniform(rest) && self.get(array) == Spread::Uniform;
        let cells = values.cells(&info.shape[rest.len()..]).filter(|_| is_choice && info.element.bytes() >= 4)?;
        (1..=TABLE_BYTES / info.element.bytes()).contains(&cells).then_some(cells)
    }

    fn classify(&mut self, node: &Node, values: &Values) {
        use Spread::*;
        let spread = match &node.op {
            Op::Scalar(expr) => match expr.map(|operand| self.get(operand)) {
                spreads if spreads.all(|spread| spread == Uniform) => return,
                Expr::Binary(BinaryOp::Add | BinaryOp::Sub, Ramp, Uniform)
                | Expr::Binary(BinaryOp::Add, Uniform, Ramp)
                    if values[node.results[0]].element == ScalarType::I64 =>
                {
                    Ramp
                }
                _ => Varying,
            },
            Op::Read { array, indices } if self.get(*array) == Uniform && self.are_uniform(indices) => return,
            _ => Varying,
        };
        // The first parameter is the index of an inner loop.
        for value in node.outputs().chain(node.parameters().into_iter().skip(1)) {
            self.0.insert(value, spread);
            self.0.extend(values.own_sizes(value).map(|(_, size)| (size, Varying)));
        }
    }
}
