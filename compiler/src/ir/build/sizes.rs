//! Arithmetic on sizes, spelled one way so that equal ones get one id.

use super::Builder;
use crate::ir::{BinaryOp, Expr, Value};

impl Builder {
    /// `max(count, 0)`. Make every extent and size this way, so that equal ones get one id.
    pub fn size(&mut self, count: Value) -> Value {
        let zero = self.integer(0);
        self.binary(BinaryOp::Max, count, zero)
    }

    /// How many pieces of `length` it takes to cover a size.
    pub fn pieces(&mut self, size: Value, length: i64) -> Value {
        let length = self.integer(length);
        self.pieces_of_length(size, length)
    }

    pub fn pieces_of_length(&mut self, size: Value, length: Value) -> Value {
        let less = self.integer(-1);
        let padding = self.binary(BinaryOp::Add, length, less);
        let padded = self.binary(BinaryOp::Add, size, padding);
        let pieces = self.binary(BinaryOp::FloorDiv, padded, length);
        self.size(pieces)
    }

    /// The product of two sizes. One that would wrap is instead too large for any memory or any loop's end.
    pub fn cells_of(&mut self, rows: Value, mut columns: Value) -> Value {
        if self.values.bounds(Expr::Binary(BinaryOp::Mul, rows, columns)).is_none() {
            let (one, most) = (self.integer(1), self.integer(i64::MAX));
            let some_rows = self.binary(BinaryOp::Max, rows, one);
            let most = self.binary(BinaryOp::FloorDiv, most, some_rows);
            columns = self.binary(BinaryOp::Min, columns, most);
        }
        let cells = self.binary(BinaryOp::Mul, rows, columns);
        self.size(cells)
    }

    /// Where one of those pieces starts, and how long it is.
    pub fn piece(&mut self, number: Value, size: Value, length: i64) -> (Value, Value) {
        let most = self.integer(length);
        self.piece_of_length(number, size, most)
    }

    pub fn piece_of_length(&mut self, number: Value, size: Value, most: Value) -> (Value, Value) {
        let start = self.binary(BinaryOp::Mul, number, most);
        let left = self.binary(BinaryOp::Sub, size, start);
        let count = if self.values.integer(most) == Some(1) { most } else { self.binary(BinaryOp::Min, left, most) };
        (start, self.size(count))
    }

    /// `0 <= index < size`.
    pub fn in_bounds(&mut self, index: Value, size: Value) -> Value {
        let zero = self.integer(0);
        let (low, high) = (self.binary(BinaryOp::Le, zero, index), self.binary(BinaryOp::Lt, index, size));
        self.binary(BinaryOp::And, low, high)
    }
}
