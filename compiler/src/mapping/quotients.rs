//! Finds the `f32` quotients whose divisor a loop does not change, which can be worked out from its reciprocal.

use raddle_value::ScalarType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Def, Expr, Node, Op, UnaryOp, Value, Values};

/// A quotient may be scaled by so much, either way, before it is multiplied by itself.
const MOST_SCALE: f64 = 1024.0;

#[derive(Default)]
pub struct Quotients {
    /// Those that are only squared, and whose divisor the whole kernel shares. Their sign does not matter, and nor do
    /// the last bits of a tiny or a huge one.
    pub squared: FxHashSet<Value>,
    pub others: FxHashSet<Value>,
}

impl Quotients {
    pub fn of(kernel: &Node, values: &Values) -> Self {
        let mut found = Self::default();
        found.collect(kernel, &FxHashSet::default(), values);
        if found.others.is_empty() {
            return found;
        }
        let (mut users, mut given) = (FxHashMap::<Value, Vec<&Node>>::default(), FxHashSet::<Value>::default());
        kernel.walk(&mut |node| {
            node.operands(&mut |&operand| users.entry(operand).or_default().push(node));
            given.extend(node.blocks().iter().flat_map(|block| &block.results));
        });
        let users = |value: Value| users.get(&value).into_iter().flatten().copied();
        let inside = kernel.definitions(values);
        let is_squared = |quotient: &Value| {
            let is_shared =
                matches!(values[*quotient].def, Def::Scalar(Expr::Binary(_, _, by)) if !inside.contains(&by));
            let scaled = users(*quotient).filter(|user| scales(user, values)).map(|user| user.results[0]);
            let multiples: Vec<_> = scaled.chain([*quotient]).collect();
            let is_square = |user: &Node| match user.op {
                Op::Scalar(Expr::Binary(BinaryOp::Mul, a, b)) => multiples.contains(&a) && multiples.contains(&b),
                _ => false,
            };
            let is_multiple = |user: &Node| user.results.first().is_some_and(|result| multiples.contains(result));
            let stays = |&value: &Value| users(value).all(|user| is_square(user) || is_multiple(user));
            is_shared && multiples.iter().all(|value| !given.contains(value) && stays(value))
        };
        found.squared = found.others.extract_if(is_squared).collect();
        found
    }

    /// A CPU divides beside its other work, so products gain only where the divisions take longer than that.
    pub fn in_lanes(kernel: &Node, values: &Values) -> Self {
        let lead = |node: &Node| match node.op {
            Op::Scalar(expr @ Expr::Binary(BinaryOp::Div, ..)) => expr.cost() as isize,
            Op::Scalar(expr) if values[node.results[0]].element.is_float() => -(expr.cost() as isize),
            _ => 0,
        };
        let mut bound = FxHashSet::<Value>::default();
        kernel.walk(&mut |node| {
            for block in node.blocks().into_iter().filter(|block| block.nodes.iter().map(lead).sum::<isize>() > 0) {
                bound.extend(block.nodes.iter().flat_map(|node| &node.results));
            }
        });
        Self { squared: &Self::of(kernel, values).squared & &bound, ..Self::default() }
    }

    /// `varying` is what the innermost loop defines.
    fn collect(&mut self, node: &Node, varying: &FxHashSet<Value>, values: &Values) {
        if let Op::Scalar(Expr::Binary(BinaryOp::Div, _, divisor)) = node.op
            && values[divisor].element == ScalarType::F32
            && !varying.contains(&divisor)
        {
            self.others.insert(node.results[0]);
        }
        let own = matches!(node.op, Op::Loop(_) | Op::Repeat(_)).then(|| node.definitions(values));
        for inner in node.blocks().into_iter().flat_map(|block| &block.nodes) {
            self.collect(inner, own.as_ref().unwrap_or(varying), values);
        }
    }
}

fn scales(node: &Node, values: &Values) -> bool {
    match node.op {
        Op::Scalar(Expr::Unary(UnaryOp::Neg, _)) => true,
        Op::Scalar(Expr::Binary(BinaryOp::Mul, _, factor)) => {
            values.constant(factor).is_some_and(|by| (1.0 / MOST_SCALE..=MOST_SCALE).contains(&by.float().abs()))
        }
        _ => false,
    }
}
