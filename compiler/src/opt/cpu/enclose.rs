//! Makes one kernel of a sequential loop whose steps are all small, such as descent by one example at a time.
//!
//! Its arrays then live on the stack, and no step pays for a launch or an allocation.

use itertools::Itertools;

use crate::ir::{Node, Op, Pass, Plain, Program, Repeat, Rewriter, Role, Values};
use crate::mapping::is_for_one_thread;
use crate::opt::apply;
use crate::opt::cost::repays_a_pass;

pub fn enclose_small_steps(program: &mut Program) {
    apply(program, &mut Encloser { is_repeated: false });
}

struct Encloser {
    is_repeated: bool,
}

impl Pass for Encloser {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Loop(_) => rewriter.copy(&mut Plain, node),
            Op::Repeat(repeat) if self.pays(node, repeat, &rewriter.build.values) => enclose(rewriter, node),
            Op::Repeat(_) => rewriter.copy(&mut Self { is_repeated: true }, node),
            _ => rewriter.copy(self, node),
        }
    }
}

impl Encloser {
    fn pays(&self, node: &Node, repeat: &Repeat, values: &Values) -> bool {
        let is_obstacle = |node: &Node| match node.op {
            Op::Loop(_) => !is_for_one_thread(node, values),
            // A kernel's lines appear only when it ends.
            Op::Print { .. } | Op::Native { .. } => true,
            _ => node.outputs().any(|array| values.own_sizes(array).next().is_some()),
        };
        // The state is copied in and out.
        let repays = |&state| !self.is_repeated || repays_a_pass(repeat, state, values);
        node.any(&mut Node::is_bulk) && !node.any(&mut { is_obstacle }) && repeat.state.iter().all(repays)
    }
}

fn enclose(rewriter: &mut Rewriter, node: &Node) {
    let (zero, one) = (rewriter.build.integer(0), rewriter.build.integer(1));
    let once = rewriter.build.begin_loop_as(one, Role::Stepped);
    rewriter.copy(&mut Plain, node);
    let (last, build) = (rewriter.get_all(&node.results), &mut rewriter.build);
    let kept = last.into_iter().map(|value| {
        let shape = build.shape(value).to_vec();
        let sink = build.write_sink(
            &once,
            build.element(value),
            if shape.is_empty() { std::slice::from_ref(&one) } else { &shape },
        );
        build.each_cell(&shape, |build, cell| {
            let element = build.read(value, cell);
            build.emit(sink.id, if cell.is_empty() { std::slice::from_ref(&once.index) } else { cell }, &[element]);
        });
        sink.results[0]
    });
    let kept = kept.collect_vec();
    build.end_loop(once);
    for (&result, array) in node.results.iter().zip(kept) {
        let value = if rewriter.build.values.is_array(result) { array } else { rewriter.build.read(array, &[zero]) };
        rewriter.bind(result, value);
    }
}
