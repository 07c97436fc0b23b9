//! Gives an inner loop its own total where all its emits to an outer reduction name one cell, so that the total can
//! live in registers, fill lanes, and be blocked for accuracy.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::apply;
use crate::ir::{BinaryOp, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkId, Value, Values};

pub fn localize(program: &mut Program) {
    apply(program, &mut Localizer::default());
}

#[derive(Default)]
struct Localizer {
    reductions: FxHashMap<SinkId, Sink>,
    /// The sinks whose emits now go to a scalar of the innermost loop that has claimed them.
    claimed: Vec<SinkId>,
}

impl Pass for Localizer {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let parallel = match &node.op {
            Op::Emit { sink, values, .. } if self.claimed.contains(sink) => {
                return rewriter.build.emit(rewriter.sink(*sink), &[], &rewriter.get_all(values));
            }
            Op::Loop(parallel) => parallel,
            _ => return rewriter.copy(self, node),
        };
        let own = parallel.sinks.iter().filter(|sink| sink.operator().is_some());
        self.reductions.extend(own.map(|sink| (sink.id, sink.clone())));
        let outer = node.outer_sinks().into_iter().filter_map(|sink| self.reductions.get(&sink));
        let cells = outer
            .filter_map(|sink| Some((sink.clone(), sole_cell(node, sink.id, &rewriter.build.values)?)))
            .collect_vec();

        let (open, claimed) = (rewriter.begin_loop(self, parallel), self.claimed.len());
        let mut flushes = Vec::new();
        for (sink, cell) in cells {
            let cell = if self.claimed.contains(&sink.id) { Vec::new() } else { rewriter.get_all(&cell) };
            let outer = Sink { id: rewriter.sink(sink.id), results: rewriter.get_all(&sink.results), ..sink.clone() };
            let local = rewriter.copy_sink(&mut Plain, &open, &sink, &[]);
            self.claimed.push(sink.id);
            flushes.push((sink, outer, cell, local.results));
        }
        rewriter.splice(self, &parallel.body);
        rewriter.build.end_loop(open);
        self.claimed.truncate(claimed);
        for (sink, outer, cell, totals) in flushes {
            rewriter.bind_sink(&sink, &outer);
            // The loop may have tested the cell, or had no iterations. Then it emitted nothing to one that does not exist.
            let (shape, build) = (rewriter.get_all(&sink.shape), &mut rewriter.build);
            let exists = cell.iter().zip(shape).fold(build.boolean(true), |so_far, (&index, size)| {
                let is_inside = build.in_bounds(index, size);
                build.binary(BinaryOp::And, so_far, is_inside)
            });
            rewriter.branch(exists, |rewriter, taken| {
                if taken {
                    rewriter.build.emit(outer.id, &cell, &totals);
                }
                Vec::new()
            });
        }
    }
}

/// The one cell of `target` that `node` emits to, if it is chosen outside.
fn sole_cell(node: &Node, target: SinkId, values: &Values) -> Option<Vec<Value>> {
    let mut cells = Vec::new();
    node.walk(&mut |node| match &node.op {
        Op::Emit { indices, .. } if node.emits_to(target) => cells.push((!node.is_running()).then_some(indices)),
        _ => {}
    });
    let (cell, inside) = (cells.into_iter().all_equal_value().ok()??, node.definitions(values));
    cell.iter().all(|index| !inside.contains(index)).then(|| cell.clone())
}
