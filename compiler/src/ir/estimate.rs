//! Guesses that choose between equally right translations. No result may depend on one being true.

use super::{BinaryOp, Def, Expr, Node, Op, Value, Values};

/// How many operations deep a question looks, which keeps it cheap.
const DEPTH: usize = 8;

/// The length of a stencil's edges takes more.
const SIZE_DEPTH: usize = 14;

impl Values {
    /// The value that a size will probably have, from the inputs that the program is compiled for.
    pub fn estimate(&self, value: Value) -> Option<i128> {
        self.estimate_within(value, SIZE_DEPTH, true)
    }

    /// Like an estimate, but never a mere upper bound on something that depends on the data.
    pub fn firm_estimate(&self, value: Value) -> Option<i128> {
        self.estimate_within(value, SIZE_DEPTH, false)
    }

    pub fn estimated_cells(&self, shape: &[Value]) -> Option<usize> {
        shape.iter().try_fold(1_usize, |cells, &size| cells.checked_mul(self.estimate(size)?.try_into().ok()?))
    }

    /// Whether a scalar is seen to be computed from `source`.
    pub fn depends_on(&self, value: Value, source: Value) -> bool {
        let mut level = vec![value];
        (0..DEPTH).any(|_| {
            let found = level.contains(&source);
            for value in std::mem::take(&mut level) {
                if let Def::Scalar(expr) = self[value].def {
                    expr.map(|operand| level.push(operand));
                }
            }
            found
        })
    }

    /// Whether a scalar is `index`, or that plus something.
    pub fn follows(&self, value: Value, index: Value) -> bool {
        matches!(self[value].def, Def::Scalar(Expr::Binary(BinaryOp::Add, a, b)) if a == index || b == index)
            || value == index
    }

    fn estimate_within(&self, value: Value, depth: usize, takes_bounds: bool) -> Option<i128> {
        let Def::Scalar(expr) = self[value].def else { return self.integer(value).or(self[value].expected) };
        // Taking away a mere upper bound would say nothing.
        let is_taken_away = |operand| matches!(expr, Expr::Binary(BinaryOp::Sub, _, b) if b == operand);
        let estimate =
            |operand| self.estimate_within(operand, depth.checked_sub(1)?, takes_bounds && !is_taken_away(operand));
        match expr.map(estimate) {
            Expr::Cast(_, known) => known,
            Expr::Binary(BinaryOp::Min, Some(bound), None) | Expr::Binary(BinaryOp::Min, None, Some(bound)) => {
                takes_bounds.then_some(bound)
            }
            Expr::Binary(op, Some(a), Some(b))
                if self[value].element == raddle_value::ScalarType::I64 && !op.compares() =>
            {
                Expr::Binary(op, a, b).map(|known| (known as i64).into()).evaluate().integer()
            }
            _ => None,
        }
    }
}

impl Node {
    /// Whether it is a branch on a NaN, which is all but never taken.
    pub fn is_rare(&self, values: &Values) -> bool {
        let Op::If { condition, otherwise, .. } = &self.op else { return false };
        otherwise.nodes.is_empty()
            && matches!(values[*condition].def, Def::Scalar(Expr::Binary(BinaryOp::Ne, a, b)) if a == b)
    }
}
