//! Rebuilds a reduction of rows as a map of reductions, one for each cell.

use super::{is_cheap, is_short, strides};
use crate::ir::{Builder, Loop, Node, Op, Pass, Plain, Rewriter, Sink, SinkId};

/// The loop over a row's cells, if `node` reduces rows and would be better inside that loop.
pub(super) fn reduced_row<'a>(node: &'a Node, in_kernel: bool, build: &Builder) -> Option<&'a Loop> {
    let (reduction, values) = (node.as_loop()?, &build.values);
    let ([sink], (last, before)) = (&reduction.sinks[..], reduction.body.nodes.split_last()?) else { return None };
    let row = last.as_loop().filter(|row| row.sinks.is_empty() && sink.shape == [row.extent])?;
    let (emit, work) = row.body.nodes.split_last()?;
    let pays = match in_kernel {
        true => strides(reduction, row) == (false, true),
        false => is_short(reduction, values) && !is_short(row, values),
    };
    let is_swappable = sink.operator().is_some()
        && matches!(&emit.op, Op::Emit { indices, .. } if emit.emits_to(sink.id) && indices == &[row.index])
        && before.iter().all(|node| is_cheap(node) && !matches!(node.op, Op::Check { .. }))
        && work.iter().all(|node| node.outer_sinks().is_empty());
    (pays && is_swappable && !node.is_observable(&build.interface)).then_some(row)
}

pub(super) fn reduce_each_cell(rewriter: &mut Rewriter, reduction: &Loop, row: &Loop) {
    let (sink, outer) = (&reduction.sinks[0], rewriter.begin_bare_loop(row));
    let inner = rewriter.begin_bare_loop(reduction);
    let Sink { results: totals, .. } = rewriter.copy_sink(&mut Plain, &inner, sink, &[]);
    rewriter.splice_nodes(&mut Plain, &reduction.body.nodes[..reduction.body.nodes.len() - 1]);
    rewriter.splice(&mut Narrow(sink.id), &row.body);
    rewriter.build.end_loop(inner);
    for (&old, total) in sink.results.iter().zip(totals) {
        let cells = rewriter.build.write_sink(&outer, rewriter.build.element(total), &[outer.extent]);
        rewriter.build.emit(cells.id, &[outer.index], &[total]);
        rewriter.bind(old, cells.results[0]);
    }
    rewriter.build.end_loop(outer);
}

/// Drops the indices of the emits to one sink.
struct Narrow(SinkId);

impl Pass for Narrow {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, values, .. } if *sink == self.0 => {
                rewriter.build.emit(rewriter.sink(*sink), &[], &rewriter.get_all(values));
            }
            _ => rewriter.copy(self, node),
        }
    }
}
