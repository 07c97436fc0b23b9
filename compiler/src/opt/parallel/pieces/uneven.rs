//! Rows whose lengths depend on the data. The long ones are cut, and the others stay as they are.

use raddle_value::ScalarType;

use super::Nest;
use crate::ir::{BinaryOp, Builder, Op, Rewriter, Value, Values};

/// A CPU thread keeps a row of up to so many pieces.
const KEPT_PIECES: i64 = 4;

/// With fewer elements in all, no row holds a CPU's other threads up for long.
const LEAST_ELEMENTS: i128 = 1 << 20;

impl Nest<'_> {
    /// Whether this row is longer than `short`, and then the number of its pieces.
    fn pieces_of_row(&self, rewriter: &mut Rewriter, short: i64, length: i64) -> (Value, Value) {
        let [short, length] = [short, length].map(|length| self.stretched(rewriter, length));
        let (count, build) = (rewriter.get(self.inner.extent), &mut rewriter.build);
        let (none, pieces) = (build.integer(0), build.pieces_of_length(count, length));
        let is_long = build.binary(BinaryOp::Lt, short, count);
        let pieces = build.select(is_long, pieces, none);
        (is_long, build.size(pieces))
    }

    /// Runs the pieces of the rows that are longer than `short`. With `among`, only the rows that it lists are looked at.
    /// Gives the first piece of each row that is looked at, and the partial results.
    pub(super) fn run_long_rows(
        &self,
        rewriter: &mut Rewriter,
        among: Option<Value>,
        short: i64,
        length: i64,
    ) -> (Value, Vec<Value>) {
        let rows = among.map_or(rewriter.get(self.rows.extent), |list| rewriter.build.shape(list)[0]);
        let row_at = |build: &mut Builder, at: Value| among.map_or(at, |list| build.read(list, &[at]));
        let open = rewriter.build.begin_loop(rows);
        let row = row_at(&mut rewriter.build, open.index);
        self.begin_row(rewriter, row);
        let (pieces, build) = (self.pieces_of_row(rewriter, short, length).1, &mut rewriter.build);
        let index = build.element(pieces);
        let counter = build.reduce_sink(&open, BinaryOp::Add, index, &[]);
        let firsts = build.write_sink(&open, index, &[rows]);
        let first = build.emit_running(counter.id, &[pieces])[0];
        build.emit(firsts.id, &[open.index], &[first]);
        build.end_loop(open);

        let (firsts, all) = (firsts.results[0], build.size(counter.results[0]));
        let owners = build.tabulate(&[all], |build, piece| {
            let next = build.first_where(rows, |build, row| {
                let first = build.read(firsts, &[row]);
                build.binary(BinaryOp::Lt, piece[0], first)
            });
            let one = build.integer(1);
            let row = build.binary(BinaryOp::Sub, next, one);
            build.size(row)
        });
        let partials = self.run_pieces(rewriter, all, length, |build, piece| {
            let row = build.read(owners, &[piece]);
            let first = build.read(firsts, &[row]);
            (row_at(build, row), build.binary(BinaryOp::Sub, piece, first))
        });
        (firsts, partials)
    }

    pub(super) fn cut_long_rows(&self, rewriter: &mut Rewriter, short: i64, length: i64) {
        let (firsts, partials) = self.run_long_rows(rewriter, None, short, length);
        self.run_rows(rewriter, |rewriter, row| {
            let (is_long, pieces) = self.pieces_of_row(rewriter, short, length);
            // Both loops stand outside the branch, where a whole warp reaches them. One of them is empty.
            let (short, zero) = (self.stretched(rewriter, short), rewriter.build.integer(0));
            let (count, build) = (rewriter.get(self.inner.extent), &mut rewriter.build);
            let count = build.binary(BinaryOp::Min, count, short);
            let count = build.select(is_long, zero, count);
            let first = rewriter.branch(is_long, |rewriter, is_long| {
                vec![if is_long { rewriter.build.read(firsts, &[row]) } else { zero }]
            });
            let (own, merged) =
                (self.run_span(rewriter, None, count), self.merge(rewriter, &partials, first[0], pieces));
            rewriter.branch(is_long, |_, is_long| if is_long { merged.clone() } else { own.clone() })
        });
    }

    /// Whether the inner loop walks along a large array.
    pub(super) fn may_have_giants(&self, values: &Values) -> bool {
        self.inner.body.nodes.iter().any(|node| match &node.op {
            Op::Read { array, indices } if values.follows(indices[0], self.inner.index) => {
                values.estimate(values[*array].shape[0]).is_none_or(|length| length >= LEAST_ELEMENTS)
            }
            _ => false,
        })
    }

    /// For a CPU, where so few rows are cut that a list of them costs less than a word for every row.
    pub(super) fn cut_giant_rows(&self, rewriter: &mut Rewriter, length: i64) {
        let short = KEPT_PIECES * length;
        let giants = self.list_long_rows(rewriter, short, length);
        let (firsts, partials) = self.run_long_rows(rewriter, Some(giants), short, length);
        self.run_rows(rewriter, |rewriter, row| {
            let (is_long, pieces) = self.pieces_of_row(rewriter, short, length);
            let (count, zero) = (rewriter.get(self.inner.extent), rewriter.build.integer(0));
            let count = rewriter.build.select(is_long, zero, count);
            let own = self.run_span(rewriter, None, count);
            rewriter.branch(is_long, |rewriter, is_long| {
                if !is_long {
                    return own.clone();
                }
                let build = &mut rewriter.build;
                let at = build.first_where(build.shape(giants)[0], |build, at| {
                    let giant = build.read(giants, &[at]);
                    build.binary(BinaryOp::Le, row, giant)
                });
                let first = build.read(firsts, &[at]);
                self.merge(rewriter, &partials, first, pieces)
            })
        });
    }

    fn list_long_rows(&self, rewriter: &mut Rewriter, short: i64, length: i64) -> Value {
        let open = rewriter.build.begin_loop(rewriter.get(self.rows.extent));
        self.begin_row(rewriter, open.index);
        let (is_long, _) = self.pieces_of_row(rewriter, short, length);
        let counter = rewriter.build.reduce_sink(&open, BinaryOp::Add, ScalarType::I64, &[]);
        let list = rewriter.build.write_sink(&open, ScalarType::I64, &counter.results);
        rewriter.branch(is_long, |rewriter, is_long| {
            if is_long {
                let one = rewriter.build.integer(1);
                let at = rewriter.build.emit_running(counter.id, &[one]);
                rewriter.build.emit(list.id, &at, &[open.index]);
            }
            Vec::new()
        });
        rewriter.build.end_loop(open);
        list.results[0]
    }
}
