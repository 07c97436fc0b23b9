//! Swaps a map and a reduction.
//!
//! A map of long reductions becomes one reduction of arrays, so that the long axis is walked once and can fuse. A short
//! reduction of long rows becomes a map of reductions, for the same reason.

mod choice;
mod nest;
mod rows;

use self::choice::{compares_with, find};
use self::nest::LookUp;
use self::rows::{reduce_each_cell, reduced_row};
use super::bucket::Keys;
use crate::ir::{Block, Loop, Node, Op, Pass, Program, Rewriter, Values};
use crate::opt::apply;

/// An extent above this is long.
const SHORT: i128 = 4096;

pub fn interchange(program: &mut Program, on_cpu: bool) -> bool {
    let keys = Keys::of(program);
    let mut pass = Interchange { keys: &keys, on_cpu, in_kernel: false, changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Interchange<'a> {
    keys: &'a Keys,
    on_cpu: bool,
    in_kernel: bool,
    changed: bool,
}

impl Pass for Interchange<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(parallel) = &node.op else { return rewriter.copy(self, node) };
        let (in_kernel, keys) = (std::mem::replace(&mut self.in_kernel, true), self.keys);
        if let Some(row) = reduced_row(node, in_kernel, &rewriter.build) {
            self.changed = true;
            reduce_each_cell(rewriter, parallel, row);
        } else if !in_kernel
            && let Some(nest) =
                find(&mut vec![parallel], &node.definitions(&rewriter.build.values), self, &rewriter.build.values)
            && !node.prints()
        {
            self.changed = true;
            let totals = nest.reduce_all(rewriter);
            rewriter.copy(&mut LookUp { nest: &nest, totals }, node);
        } else if in_kernel && keys.shrink(self, rewriter, node, parallel) {
            self.changed = true;
        } else {
            self.in_kernel = in_kernel || !(self.on_cpu && has_heavy_rows(node, &rewriter.build.values));
            rewriter.copy(self, node);
        }
        self.in_kernel = in_kernel;
    }
}

pub(super) fn is_short(level: &Loop, values: &Values) -> bool {
    values[level.extent].range.1 <= SHORT
}

/// Whether a few rows, or one for each key, each filter a long array, as in `[fit(x[y == c]) for c in 0..k]`. Their loops then fuse as outermost ones do.
pub(super) fn has_heavy_rows(node: &Node, values: &Values) -> bool {
    node.as_loop().is_some_and(|rows| {
        filters_long_rows(&rows.body, values) && (is_short(rows, values) || compares_with(rows, rows.index, values))
    })
}

pub(super) fn filters_long_rows(body: &Block, values: &Values) -> bool {
    body.nodes.iter().filter_map(Node::as_loop).any(|inner| {
        values.firm_estimate(inner.extent).is_some_and(|length| length > SHORT)
            && inner.sinks.iter().any(|sink| inner.is_filtered(sink))
    })
}

/// Whether `reduction` runs down a column that `map` picks, and whether it runs along a row that `map` picks.
fn strides(reduction: &Loop, map: &Loop) -> (bool, bool) {
    let (mut by_column, mut by_row) = (false, false);
    reduction.body.walk(&mut |node| {
        if let Op::Read { indices, .. } = &node.op {
            let axis_of = |index| indices.iter().position(|&other| other == index);
            if let Some((reduced, picked)) = axis_of(reduction.index).zip(axis_of(map.index)) {
                by_column |= reduced < picked;
                by_row |= reduced > picked;
            }
        }
    });
    (by_column, by_row)
}

/// Whether it may be repeated freely.
fn is_cheap(node: &Node) -> bool {
    matches!(node.op, Op::Read { .. } | Op::Check { .. }) || matches!(node.op, Op::Scalar(expr) if expr.cost() == 1)
}
