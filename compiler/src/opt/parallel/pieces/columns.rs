//! Shares out by column a reduction down the columns of a wide matrix.

use itertools::Itertools;

use super::Nest;
use crate::ir::{Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkId, Values};
use crate::mapping::Feeds;
use crate::opt::apply;

/// Turns each such reduction whose loops over the rows and the columns are `wanted`, and says whether there was one.
pub fn turn_column_totals(program: &mut Program, wanted: fn(&Loop, &Loop, &Values) -> bool) -> bool {
    let mut pass = Turner { wanted, changed: false };
    if program.body.any(&mut |node| pass.nest(node, &program.values).is_some()) {
        apply(program, &mut pass);
    }
    pass.changed
}

struct Turner {
    wanted: fn(&Loop, &Loop, &Values) -> bool,
    changed: bool,
}

impl Turner {
    fn nest<'a>(&self, node: &'a Node, values: &Values) -> Option<Nest<'a>> {
        let rows = node
            .as_loop()
            .filter(|rows| rows.sinks.iter().any(|sink| sink.operator().is_some() && sink.shape.len() == 1))?;
        let nest = Nest::of(node, rows, values)
            .filter(|nest| nest.reduces_columns() && (self.wanted)(rows, nest.inner, values));
        nest.filter(|_| !node.any(&mut Node::is_running))
    }
}

impl Pass for Turner {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match self.nest(node, &rewriter.build.values) {
            Some(nest) => {
                self.changed = true;
                nest.turn(rewriter);
            }
            None if node.as_loop().is_some() => rewriter.copy(&mut Plain, node),
            None => rewriter.copy(self, node),
        }
    }
}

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
