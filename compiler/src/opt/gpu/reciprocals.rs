//! Turns an `f32` division by what a loop does not change into a product in `f64`, where that is the faster.
//!
//! The result has the same bits: a quotient of two `f32`s is never within 2^-49 of halfway between two others, and the
//! product is within 2^-52 of the quotient. Zeros, infinities and NaN carry over, and no reciprocal leaves an `f64`'s range.

use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashSet;

use crate::ir::{BinaryOp, Expr, Node, Op, Pass, Program, Rewriter, Value};
use crate::mapping::Quotients;
use crate::opt::apply;

pub fn multiply_by_reciprocals(program: &mut Program) {
    apply(program, &mut Inverter { chosen: None });
}

struct Inverter {
    /// In a kernel, the quotients to turn. Lowering has a quicker way with those that are only squared.
    chosen: Option<FxHashSet<Value>>,
}

impl Pass for Inverter {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Loop(_) if self.chosen.is_none() => {
                rewriter.copy(&mut Self { chosen: Some(Quotients::of(node, &rewriter.build.values).others) }, node)
            }
            &Op::Scalar(Expr::Binary(BinaryOp::Div, a, b))
                if self.chosen.as_ref().is_some_and(|chosen| chosen.contains(&node.results[0])) =>
            {
                let [a, b] = [a, b].map(|operand| rewriter.build.cast(ScalarType::F64, rewriter.get(operand)));
                let build = &mut rewriter.build;
                let one = build.constant(Scalar::from_float(ScalarType::F64, 1.0));
                let reciprocal = build.binary(BinaryOp::Div, one, b);
                let product = build.binary(BinaryOp::Mul, a, reciprocal);
                let quotient = build.cast(ScalarType::F32, product);
                rewriter.bind(node.results[0], quotient);
            }
            _ => rewriter.copy(self, node),
        }
    }
}
