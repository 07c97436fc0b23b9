//! Turns a tile's rows into columns, and back.

use super::Splitter;
use super::memory::{cell, zero};
use crate::ir::BinaryOp;
use crate::lir::{Expr, Var};

/// The copying of a row of so few cells is written out.
const NARROW: i128 = 8;

impl Splitter {
    pub(super) fn columns(&mut self, to: Var, matrix: Var, lanes: usize, [first, rows, width]: [Expr; 3]) {
        let exist = |first: Expr, count: usize| {
            let is_natural = Expr::from(0).binary(BinaryOp::Le, first.clone());
            is_natural.binary(BinaryOp::And, (first + count).binary(BinaryOp::Le, rows.clone()))
        };
        let fill = |this: &mut Self, lane: &Expr, value: &dyn Fn(Expr) -> Expr| {
            let copy =
                |this: &mut Self, column: Expr| this.write(to, column.clone() * lanes + lane.clone(), value(column));
            match width.as_integer() {
                Some(width @ ..=NARROW) => (0..width).for_each(|column| copy(this, Expr::integer(column))),
                _ => this.each("column", width.clone(), copy),
            }
        };
        let copy = |this: &mut Self, lane: Expr| {
            fill(this, &lane, &|column| cell(matrix, (first.clone() + lane.clone()) * width.clone() + column));
        };
        let at_edge = |this: &mut Self, lane: Expr| {
            let clear = |this: &mut Self| fill(this, &lane, &|_| zero(to.ty.element()));
            this.either(exist(first.clone() + lane.clone(), 1), |this| copy(this, lane.clone()), clear);
        };
        self.either(
            exist(first.clone(), lanes),
            |this| this.each("lane", lanes, copy),
            |this| this.each("lane", lanes, at_edge),
        );
    }

    pub(super) fn rows(
        &mut self,
        (matrix, at): (Var, Expr),
        from: Var,
        lanes: usize,
        [first, count, width]: [Expr; 3],
    ) {
        self.each("lane", count.min(lanes.into()), |this, lane| {
            let start = this.atom(at + (first + lane.clone()) * width.clone());
            this.each("column", width, |this, column| {
                this.write(matrix, start + column.clone(), cell(from, column * lanes + lane));
            });
        });
    }
}
