//! Builds the loop that runs the pieces, and the loop over rows that merges them.

use itertools::Itertools;

use super::Nest;
use crate::ir::{BinaryOp, Builder, Op, OpenLoop, Plain, Rewriter, Sink, Value};
use crate::mapping::Feeds;

/// So the copies of all pieces take less room than the rows do, and one piece can be longer than any row.
const ITERATIONS_PER_BUCKET: i64 = 4;
const LONGEST_PIECE: i64 = 1 << 56;

impl Nest<'_> {
    pub(super) fn cut_evenly(&self, rewriter: &mut Rewriter, length: i64) {
        let (rows, count) = (rewriter.get(self.rows.extent), rewriter.get(self.inner.extent));
        let stretched = self.stretched(rewriter, length);
        let each = rewriter.build.pieces_of_length(count, stretched);
        let all = rewriter.build.cells_of(rows, each);
        let partials = self.run_pieces(rewriter, all, length, |build, piece| {
            // Where there is a piece, a row has at least one. Saying so makes the division a plain one.
            let one = build.integer(1);
            let each = build.binary(BinaryOp::Max, each, one);
            (build.binary(BinaryOp::FloorDiv, piece, each), build.binary(BinaryOp::Mod, piece, each))
        });
        self.merge_even_pieces(rewriter, &partials, each);
    }

    /// At least `length` iterations, and enough to repay a copy of the inner loop's buckets.
    pub(super) fn stretched(&self, rewriter: &mut Rewriter, length: i64) -> Value {
        let (feeds, mut length) = (Feeds::of(&self.inner.body.nodes), rewriter.build.integer(length));
        let most = rewriter.build.integer(LONGEST_PIECE);
        for sink in &self.inner.sinks {
            if !feeds.is_dense(sink.id, &rewriter.build.values) {
                let (shape, build) = (rewriter.get_all(&sink.shape), &mut rewriter.build);
                let each = build.integer(ITERATIONS_PER_BUCKET);
                let needed = shape.into_iter().fold(each, |cells, size| build.cells_of(cells, size));
                let needed = build.binary(BinaryOp::Min, needed, most);
                length = build.binary(BinaryOp::Max, length, needed);
            }
        }
        length
    }

    pub(super) fn merge_even_pieces(&self, rewriter: &mut Rewriter, partials: &[Value], each: Value) {
        self.run_rows(rewriter, |rewriter, row| {
            let first = rewriter.build.binary(BinaryOp::Mul, row, each);
            self.merge(rewriter, partials, first, each)
        });
    }

    /// Gives an array of partial results for each result of the inner loop. `locate` gives a piece's row, and its
    /// number in that row.
    pub(super) fn run_pieces(
        &self,
        rewriter: &mut Rewriter,
        all: Value,
        length: i64,
        locate: impl FnOnce(&mut Builder, Value) -> (Value, Value),
    ) -> Vec<Value> {
        let open = rewriter.build.begin_loop(all);
        self.copy_sinks(rewriter, &open, true);
        let (row, number) = locate(&mut rewriter.build, open.index);
        self.begin_row(rewriter, row);
        let length = self.stretched(rewriter, length);
        let (start, count) = rewriter.build.piece_of_length(number, rewriter.get(self.inner.extent), length);
        let totals = self.run_span(rewriter, Some(start), count);
        let build = &mut rewriter.build;
        let partials = totals.into_iter().map(|total| {
            let sink = Self::partial_sink(build, &open, all, total);
            Self::keep_partial(build, &sink, open.index, total);
            sink.results[0]
        });
        let partials = partials.collect();
        build.end_loop(open);
        partials
    }

    pub(super) fn partial_sink(build: &mut Builder, open: &OpenLoop, pieces: Value, total: Value) -> Sink {
        build.write_sink(open, build.element(total), &[&[pieces], build.shape(total)].concat())
    }

    pub(super) fn keep_partial(build: &mut Builder, sink: &Sink, piece: Value, total: Value) {
        build.each_cell(&sink.shape[1..], |build, cell| {
            let value = build.read(total, cell);
            build.emit(sink.id, &[&[piece], cell].concat(), &[value]);
        });
    }

    /// The inner loop over `count` of its iterations.
    pub(super) fn run_span(&self, rewriter: &mut Rewriter, start: Option<Value>, count: Value) -> Vec<Value> {
        let is_single = rewriter.build.values.integer(count) == Some(1) && self.inner.sinks.is_empty();
        if let Some(index) = start.filter(|_| is_single) {
            rewriter.bind(self.inner.index, index);
            return rewriter.splice(&mut Plain, &self.inner.body);
        }
        let open = rewriter.build.begin_loop(count);
        let index = start.map_or(open.index, |start| rewriter.build.binary(BinaryOp::Add, start, open.index));
        rewriter.bind(self.inner.index, index);
        let totals = self.run_body(rewriter, &open);
        rewriter.build.end_loop(open);
        totals
    }

    /// The inner loop's body, with sinks of its own in `open`.
    pub(super) fn run_body(&self, rewriter: &mut Rewriter, open: &OpenLoop) -> Vec<Value> {
        let sinks = self.inner.sinks.iter();
        let totals =
            sinks.flat_map(|sink| rewriter.copy_sink(&mut Plain, open, sink, &rewriter.get_all(&sink.shape)).results);
        let totals = totals.collect();
        rewriter.splice(&mut Plain, &self.inner.body);
        totals
    }

    /// The outer loop, with `totals` in place of the inner one.
    pub(super) fn run_rows(&self, rewriter: &mut Rewriter, totals: impl FnOnce(&mut Rewriter, Value) -> Vec<Value>) {
        let open = rewriter.begin_bare_loop(self.rows);
        self.copy_sinks(rewriter, &open, false);
        rewriter.splice_nodes(&mut Plain, self.preamble);
        let totals = totals(rewriter, open.index);
        rewriter.bind_all(&self.node.outputs().collect_vec(), &totals);
        rewriter.splice_nodes(&mut Plain, self.rest);
        rewriter.build.end_loop(open);
    }

    pub(super) fn merge(&self, rewriter: &mut Rewriter, partials: &[Value], first: Value, count: Value) -> Vec<Value> {
        let (open, mut partials, mut totals) = (rewriter.build.begin_loop(count), partials.iter(), Vec::new());
        let piece = rewriter.build.binary(BinaryOp::Add, first, open.index);
        for sink in &self.inner.sinks {
            let sink = rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape));
            let arrays = partials.by_ref().take(sink.results.len()).collect_vec();
            rewriter.build.each_cell(&sink.shape, |build, cell| {
                let values = arrays.iter().map(|&&array| build.read(array, &[&[piece], cell].concat())).collect_vec();
                build.emit(sink.id, cell, &values);
            });
            totals.extend(sink.results);
        }
        rewriter.build.end_loop(open);
        totals
    }

    pub(super) fn begin_row(&self, rewriter: &mut Rewriter, row: Value) {
        rewriter.bind(self.rows.index, row);
        rewriter.splice_nodes(&mut Plain, self.preamble.iter().filter(|node| !matches!(node.op, Op::Emit { .. })));
    }

    pub(super) fn copy_sinks(&self, rewriter: &mut Rewriter, open: &OpenLoop, fed: bool) {
        for sink in self.rows.sinks.iter().filter(|sink| self.fed.contains(&sink.id) == fed) {
            rewriter.copy_sink(&mut Plain, open, sink, &rewriter.get_all(&sink.shape));
        }
    }
}
