//! The sides of branches that run whether or not a lane takes them, since a test would be mispredicted too often.

use super::Lanes;
use crate::ir::{Block, Node, Op, Value, Values};
use crate::mapping::work::own_cost;

/// The most operations that are wasted where no lane takes the side.
const SLIGHT_COST: f64 = 24.0;

impl Lanes {
    /// Whether a block is cheap, and does no harm with no lane active.
    pub fn is_slight(&self, block: &Block, values: &Values) -> bool {
        let mut cost = 0.0;
        block.walk(&mut |node| cost += own_cost(node));
        cost <= SLIGHT_COST && !block.any(&mut |node| !self.may_run_idly(node, values))
    }

    fn may_run_idly(&self, node: &Node, values: &Values) -> bool {
        let spreads = &self.spreads;
        match &node.op {
            Op::Scalar(expr) => !expr.is_function(),
            Op::If { .. } => node.results.iter().all(|&result| !values.is_array(result)),
            Op::Emit { sink, indices, .. } => indices.is_empty() && self.private.contains(sink),
            Op::Read { array, indices } => {
                let exists = |(&index, &size): (&Value, &Value)| {
                    values[index].range.0 >= 0 && values.proves_at_most(index, 1, size)
                };
                let is_turned = spreads.are_in_rows(indices) && self.transposed.contains(&(*array, indices[0]));
                (spreads.are_uniform(indices) || spreads.are_adjacent(indices) || is_turned)
                    && indices.iter().zip(&values[*array].shape).all(exists)
            }
            _ => false,
        }
    }
}
