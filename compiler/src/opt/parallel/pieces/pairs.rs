//! Cuts a nest in which every row runs through the same long array, as all pairs of particles do.
//!
//! A GPU thread takes one piece of that array for several rows, so that what it loads serves them all, and
//! neighbouring threads take the same piece, so that they load the same.

use itertools::Itertools;

use super::Nest;
use crate::ir::{BinaryOp, Def, Node, Op, Operator, Rewriter, Role, Sink, Value, Values};
use crate::mapping::Spreads;

const ROWS: i64 = 4;

/// Enough for several waves on the largest GPU.
const THREADS: i128 = 1 << 19;

const LEAST_ROWS: i128 = 128;
const LEAST_TRIPS: i128 = 512;
const SHORTEST_PIECE: i128 = 128;

/// The limits on what is written out for each row.
const MOST_NODES: usize = 64;
const MOST_CELLS: usize = 8;

impl Nest<'_> {
    /// The most iterations of the inner loop, if the nest is of this kind. In a triangle, that is the number of rows.
    pub(super) fn pairs_per_row(&self, is_even: bool, values: &Values) -> Option<Value> {
        let [across, along] = [self.rows, self.inner].map(|parallel| Spreads::of(parallel, values));
        let (mut shares, mut is_small) = (false, self.node.size() <= MOST_NODES);
        let inside = self.node.definitions(values);
        // In an upper triangle, neighbouring rows start at neighbouring elements.
        let is_shifted = |index: Value| !along.are_uniform(&[index]) && matches!(values[index].def, Def::Scalar(_));
        self.node.walk(&mut |node| {
            if let Op::Read { array, indices } = &node.op
                && !inside.contains(array)
                && !along.are_uniform(indices)
            {
                shares = true;
                is_small &= across.are_uniform(indices)
                    || (!is_even && is_shifted(indices[0]) && across.are_uniform(&indices[1..]));
            }
            let is_short = |size| values.cells(size).is_some_and(|cells| cells <= MOST_CELLS);
            is_small &= node.outputs().all(|output| is_short(&values[output].shape));
            is_small &= !matches!(node.op, Op::Repeat(_)) && !node.is_running();
            is_small &= node
                .as_loop()
                .is_none_or(|inner| inner.index == self.inner.index || values.constant(inner.extent).is_some());
        });
        let reaches = |extent, least| values.estimate(extent).is_some_and(|size| size >= least);
        let most = if is_even { self.inner.extent } else { self.rows.extent };
        let takes_any_order = |sink: &Sink| {
            !self.fed.contains(&sink.id)
                || (sink.shape.is_empty() && matches!(sink.operator(), Some(Operator::Binary(_))))
        };
        let fits = shares
            && is_small
            && (is_even || values.proves_at_most(values.unclamped(self.inner.extent), 0, most))
            && self.rows.sinks.iter().all(takes_any_order)
            && !self.preamble.iter().chain(self.rest).any(|node| node.any(&mut |node| node.is_running()))
            && reaches(self.rows.extent, LEAST_ROWS)
            && reaches(most, LEAST_TRIPS);
        fits.then_some(most)
    }

    pub(super) fn cut_pairs(&self, rewriter: &mut Rewriter, most: Value) {
        // The last row stands in for those past the end, which must not feed anything twice.
        let copies = if most == self.inner.extent && self.fed.is_empty() { ROWS } else { 1 };
        let (rows, most, build) = (rewriter.get(self.rows.extent), rewriter.get(most), &mut rewriter.build);
        let [height, trips] = [rows, most].map(|size| build.values.estimate(size).unwrap_or(1));
        let length = (height * trips / THREADS / i128::from(copies)).min(trips).max(SHORTEST_PIECE);
        let length = (length as u64).next_power_of_two() as i64;
        let (groups, each) = (build.pieces(rows, copies), build.pieces(most, length));
        let [one, less, all_copies] = [1, -1, copies].map(|constant| build.integer(constant));
        let all = build.binary(BinaryOp::Mul, groups, each);
        let (all, divisor, last) =
            (build.size(all), build.binary(BinaryOp::Max, groups, one), build.binary(BinaryOp::Add, rows, less));
        let cells = build.binary(BinaryOp::Mul, all, all_copies);

        let open = build.begin_loop(all);
        let (number, group) =
            (build.binary(BinaryOp::FloorDiv, open.index, divisor), build.binary(BinaryOp::Mod, open.index, divisor));
        self.copy_sinks(rewriter, &open, true);
        let known = self.preamble.iter().flat_map(Node::outputs).chain([self.rows.index]).collect_vec();
        let started = (0..copies).map(|copy| {
            let build = &mut rewriter.build;
            let copy = build.integer(copy);
            let skipped = build.binary(BinaryOp::Mul, groups, copy);
            let wanted = build.binary(BinaryOp::Add, skipped, group);
            let row = build.binary(BinaryOp::Min, wanted, last);
            self.begin_row(rewriter, row);
            (wanted, rewriter.get_all(&known))
        });
        let started = started.collect_vec();
        let (first, trips) = rewriter.build.piece(number, rewriter.get(self.inner.extent), length);
        let inner = rewriter.build.begin_loop_as(trips, Role::Stepped);
        let index = rewriter.build.binary(BinaryOp::Add, first, inner.index);
        rewriter.bind(self.inner.index, index);
        let totals = started.iter().map(|(_, row)| {
            rewriter.bind_all(&known, row);
            self.run_body(rewriter, &inner)
        });
        let totals = totals.collect_vec();
        let build = &mut rewriter.build;
        build.end_loop(inner);
        let sinks = totals[0].iter().map(|&total| Self::partial_sink(build, &open, cells, total)).collect_vec();
        for ((row, _), totals) in started.iter().zip(totals) {
            let first = build.binary(BinaryOp::Mul, *row, each);
            let piece = build.binary(BinaryOp::Add, first, number);
            sinks.iter().zip(totals).for_each(|(sink, total)| Self::keep_partial(build, sink, piece, total));
        }
        build.end_loop(open);
        self.merge_even_pieces(rewriter, &sinks.iter().map(|sink| sink.results[0]).collect_vec(), each);
    }
}
