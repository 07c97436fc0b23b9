//! Gives each large product in a loop over rows a loop of its own, in the form that a GPU cuts into tiles.
//!
//! The rest of the row runs in loops before and after it, and what they hand on is kept for all rows. A loop that only
//! reduces or stores a row of the product stays with it, so that row is never kept.

mod plan;
mod rounds;
mod running;
mod stages;

use self::plan::Plan;
use crate::ir::{Node, Op, Pass, Plain, Program, Rewriter};
use crate::opt::apply;

/// What the stages of one loop may hand on. A loop with more rows than that allows runs in several rounds.
const KEPT_BYTES: i128 = 1 << 30;

pub fn separate_products(program: &mut Program) {
    running::find_running_sums(&mut program.body, &mut program.values);
    let mut has_product = false;
    program.body.walk(&mut |node| has_product = has_product || Plan::of(node, &program.values).is_some());
    if has_product {
        apply(program, &mut Separator { in_rounds: true });
        apply(program, &mut Separator { in_rounds: false });
    }
}

struct Separator {
    in_rounds: bool,
}

impl Pass for Separator {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(outermost) = &node.op else { return rewriter.copy(self, node) };
        let values = &rewriter.build.values;
        let Some(plan) = Plan::of(node, values) else { return rewriter.copy(&mut Plain, node) };
        let (all, each) = (values.estimate(outermost.extent).unwrap_or(0), plan.kept_bytes(values));
        let fitting = KEPT_BYTES / each.max(1);
        match self.in_rounds {
            true if all > fitting && fitting > 0 && rounds::can_merge(outermost) => {
                rounds::run_in_rounds(rewriter, outermost, 1 << fitting.ilog2());
            }
            false if all <= fitting => stages::build(rewriter, &plan),
            _ => rewriter.copy(&mut Plain, node),
        }
    }
}
