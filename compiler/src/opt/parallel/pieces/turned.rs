//! Flattens a nest of maps that reads a matrix down its columns, in an order that suits both the reads and the writes.

use super::Nest;
use crate::ir::{BinaryOp, Op, Rewriter, Values};
use crate::mapping::Spreads;

/// The rows and columns of a patch. A GPU warp writes one row of it, and the others find what it read in cache.
const PATCH: [i64; 2] = [32, 32];

impl Nest<'_> {
    pub(super) fn reads_down_columns(&self, values: &Values) -> bool {
        let [across, along] = [self.rows, self.inner].map(|parallel| Spreads::of(parallel, values));
        let is_wide = |extent| values.estimate(extent).is_some_and(|size| size >= 4 * i128::from(PATCH[0]));
        let is_turned = |op: &Op| match op {
            Op::Read { indices, .. } => across.are_adjacent(indices) && !along.are_uniform(indices),
            _ => false,
        };
        let only_writes = self.rows.sinks.iter().all(|sink| sink.operator().is_none());
        only_writes
            && is_wide(self.rows.extent)
            && is_wide(self.inner.extent)
            && self.inner.body.nodes.iter().any(|node| is_turned(&node.op))
    }

    pub(super) fn cut_into_patches(&self, rewriter: &mut Rewriter) {
        let (sizes, build) =
            ([self.rows, self.inner].map(|parallel| rewriter.get(parallel.extent)), &mut rewriter.build);
        let [down, across] = [0, 1].map(|axis| build.pieces(sizes[axis], PATCH[axis]));
        let ([height, width], cells, one) =
            (PATCH.map(|size| build.integer(size)), build.integer(PATCH[0] * PATCH[1]), build.integer(1));
        let patches = build.binary(BinaryOp::Mul, down, across);
        let all = build.binary(BinaryOp::Mul, patches, cells);
        let (all, across) = (build.size(all), build.binary(BinaryOp::Max, across, one));
        let open = build.begin_loop(all);
        let mut divide = |whole, by| [BinaryOp::FloorDiv, BinaryOp::Mod].map(|op| build.binary(op, whole, by));
        let [patch, cell] = divide(open.index, cells);
        let (corner, within) = (divide(patch, across), divide(cell, width));
        let [(row, has_row), (column, has_column)] = [0, 1].map(|axis| {
            let first = build.binary(BinaryOp::Mul, corner[axis], [height, width][axis]);
            let index = build.binary(BinaryOp::Add, first, within[axis]);
            (index, build.binary(BinaryOp::Lt, index, sizes[axis]))
        });
        let exists = build.binary(BinaryOp::And, has_row, has_column);
        self.copy_sinks(rewriter, &open, true);
        rewriter.branch(exists, |rewriter, exists| {
            if exists {
                self.begin_row(rewriter, row);
                self.run_span(rewriter, Some(column), one);
            }
            Vec::new()
        });
        rewriter.build.end_loop(open);
        self.run_rows(rewriter, |_, _| Vec::new());
    }
}
