//! Answers what the library asks about the target, such as whether to call a native routine.

use super::apply;
use crate::ir::{Feature, Node, Op, Pass, Program, Rewriter};

pub fn answer_offers(program: &mut Program, has: &dyn Fn(Feature) -> bool) {
    if program.body.any(&mut |node| matches!(node.op, Op::Offers { .. })) {
        apply(program, &mut Answerer(has));
    }
}

struct Answerer<'a>(&'a dyn Fn(Feature) -> bool);

impl Pass for Answerer<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Offers { feature, margin } = node.op else { return rewriter.copy(self, node) };
        let pays = rewriter.build.values.estimate(rewriter.get(margin)).is_some_and(|margin| margin >= 0);
        let answer = rewriter.build.boolean(pays && (feature == Feature::Any || self.0(feature)));
        rewriter.bind(node.results[0], answer);
    }
}
