//! How the values in a loop differ between neighbouring iterations.

use raddle_value::ScalarType;
use rustc_hash::FxHashMap;

use super::WARP;
use crate::ir::{BinaryOp, Def, Expr, Loop, Node, Op, Value, Values};

const TABLE_BYTES: usize = 128;
const CACHED_TABLE_BYTES: usize = 32 << 10;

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

    /// Whether a value differs within most runs of a GPU warp's iterations. A large quotient of the index does not.
    pub fn parts_a_warp(&self, value: Value, values: &Values) -> bool {
        self.parts_within(value, values, 8)
    }

    fn parts_within(&self, value: Value, values: &Values, depth: usize) -> bool {
        let is_below = |size, bound: usize| values.estimate(size).is_none_or(|size| size < bound as i128);
        match values[value].def {
            _ if self.get(value) == Spread::Uniform => false,
            Def::Scalar(Expr::Binary(BinaryOp::FloorDiv, a, b)) if self.get(a) == Spread::Ramp => is_below(b, WARP),
            Def::Scalar(Expr::Binary(BinaryOp::Shr, a, b)) if self.get(a) == Spread::Ramp => {
                is_below(b, WARP.ilog2() as usize)
            }
            Def::Scalar(expr) if depth > 0 => !expr.all(|operand| !self.parts_within(operand, values, depth - 1)),
            _ => true,
        }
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
        self.cached_table(array, indices, values).filter(|cells| cells * values[array].element.bytes() <= TABLE_BYTES)
    }

    /// The same, for a row that is short enough for the nearest cache.
    pub fn cached_table(&self, array: Value, indices: &[Value], values: &Values) -> Option<usize> {
        let ((&last, rest), info) = (indices.split_last()?, &values[array]);
        let is_choice =
            self.get(last) == Spread::Varying && self.are_uniform(rest) && self.get(array) == Spread::Uniform;
        let cells = values.cells(&info.shape[rest.len()..]).filter(|_| is_choice && info.element.bytes() >= 4)?;
        let may_run_on = values.may_run_on(indices, &info.shape, rest.len());
        (!may_run_on && (1..=CACHED_TABLE_BYTES / info.element.bytes()).contains(&cells)).then_some(cells)
    }

    /// The height of a matrix, if the lanes all choose from one column that is short enough for a register.
    pub fn short_column(&self, array: Value, indices: &[Value], values: &Values) -> Option<usize> {
        let (info, spreads) = (&values[array], [&[array], indices].concat().into_iter().map(|value| self.get(value)));
        let is_choice = spreads.eq([Spread::Uniform, Spread::Varying, Spread::Uniform]) && info.element.bytes() >= 4;
        let fits = |cells: &usize| (1..=TABLE_BYTES / 2 / info.element.bytes()).contains(cells);
        values.cells(&info.shape[..1]).filter(|cells| is_choice && fits(cells))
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
