//! Shares out by column a reduction down the columns of a wide matrix.

use itertools::Itertools;

use super::Nest;
use crate::ir::{Node, Op, Pass, Plain, Rewriter, Sink, SinkId};
use crate::mapping::Feeds;

impl Nest<'_> {
    /// Whether all that the nest does is reduce each column of a matrix.
    pub(super) fn reduces_columns(&self) -> bool {
        let feeds = Feeds::of([self.node]);
        let is_by_column = |sink: &Sink| {
            sink.operator().is_some()
                && sink.shape == [self.inner.extent]
                && feeds.to(sink.id).all(|feed| feed.indices == [self.inner.index])
        };
        let is_bare = self.inner.sinks.is_empty() && self.rest.is_empty() && self.fed.len() == self.rows.sinks.len();
        is_bare
            && self.rows.sinks.iter().all(is_by_column)
            && !self.preamble.iter().any(|node| matches!(node.op, Op::Check { .. }))
    }

    /// Runs the rows inside the columns.
    pub(super) fn turn(&self, rewriter: &mut Rewriter) {
        let columns = rewriter.begin_bare_loop(self.inner);
        let rows = rewriter.begin_bare_loop(self.rows);
        let totals = self
            .rows
            .sinks
            .iter()
            .flat_map(|sink| rewriter.copy_sink(&mut Plain, &rows, sink, &[]).results)
            .collect_vec();
        rewriter.splice_nodes(&mut Plain, self.preamble);
        rewriter.splice(&mut ToScalars(&self.fed), &self.inner.body);
        rewriter.build.end_loop(rows);
        for (&result, total) in self.rows.sinks.iter().flat_map(|sink| &sink.results).zip(totals) {
            let sink =
                rewriter.build.write_sink(&columns, rewriter.build.element(total), &[rewriter.get(self.inner.extent)]);
            rewriter.build.emit(sink.id, &[columns.index], &[total]);
            rewriter.bind(result, sink.results[0]);
        }
        rewriter.build.end_loop(columns);
    }
}

/// Sends the emits to some sinks to their only cell.
struct ToScalars<'a>(&'a [SinkId]);

impl Pass for ToScalars<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, values, .. } if self.0.contains(sink) => {
                rewriter.build.emit(rewriter.sink(*sink), &[], &rewriter.get_all(values))
            }
            _ => rewriter.copy(self, node),
        }
    }
}
