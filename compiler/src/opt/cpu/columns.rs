//! Stores a tall matrix by column once, where every iteration of a loop would otherwise turn all its rows into columns.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::ir::{Loop, Node, Op, Pass, Program, Rewriter, Value, Values};
use crate::mapping::rows_suit_lanes;
use crate::opt::apply;

/// With more columns, each row fills lanes by itself.
const MOST_COLUMNS: usize = 48;

/// The copy must be read this many times to repay making it.
const LEAST_READS: i128 = 16;

pub fn store_by_column(program: &mut Program) {
    apply(program, &mut Transposer::default());
}

#[derive(Default)]
struct Transposer {
    in_kernel: bool,
    /// For a matrix and the index that runs over its rows, the copy to read.
    copies: FxHashMap<(Value, Value), Value>,
}

impl Pass for Transposer {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Read { array, indices } if self.copies.contains_key(&(*array, indices[0])) => {
                let swapped = rewriter.get_all(&[indices[1], indices[0]]);
                let value = rewriter.build.read(self.copies[&(*array, indices[0])], &swapped);
                rewriter.bind(node.results[0], value);
            }
            Op::Loop(parallel) if !self.in_kernel => {
                let mut made = FxHashMap::default();
                for (matrix, row) in swept_matrices(node, parallel, &rewriter.build.values) {
                    let copy = *made.entry(matrix).or_insert_with(|| transposed(rewriter, matrix));
                    self.copies.insert((matrix, row), copy);
                }
                self.in_kernel = true;
                rewriter.copy(self, node);
                self.in_kernel = false;
            }
            _ => rewriter.copy(self, node),
        }
    }
}

/// The matrices that an inner loop reads a row at a time, where the outer loop has too much local data for lanes.
fn swept_matrices(node: &Node, parallel: &Loop, values: &Values) -> Vec<(Value, Value)> {
    let is_large = |array: Value| values.cells(&values[array].shape).is_none();
    let is_repeated = values.estimate(parallel.extent).is_some_and(|rows| rows >= LEAST_READS);
    if !is_repeated
        || rows_suit_lanes(node, parallel, values)
        || !parallel.body.any(&mut |node| node.outputs().any(is_large))
    {
        return Vec::new();
    }
    let (inside, mut found) = (node.definitions(values), Vec::new());
    for sweep in
        parallel.body.nodes.iter().filter_map(Node::as_loop).filter(|sweep| values.constant(sweep.extent).is_none())
    {
        let is_tall = |array: Value| matches!(values[array].shape[..], [rows, columns] if rows == sweep.extent && values.cells(&[columns]).is_some_and(|columns| columns <= MOST_COLUMNS));
        sweep.body.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if indices[0] == sweep.index && !inside.contains(array) && is_tall(*array) => {
                found.push((*array, sweep.index));
            }
            _ => {}
        });
    }
    found.into_iter().unique().collect()
}

fn transposed(rewriter: &mut Rewriter, old: Value) -> Value {
    let (matrix, build) = (rewriter.get(old), &mut rewriter.build);
    let (rows, columns) = (build.shape(matrix)[0], build.shape(matrix)[1]);
    let (outer, inner) = (build.begin_loop(rows), build.begin_loop(columns));
    let sink = build.write_sink(&outer, build.element(matrix), &[columns, rows]);
    let value = build.read(matrix, &[outer.index, inner.index]);
    build.emit(sink.id, &[inner.index, outer.index], &[value]);
    build.end_loop(inner);
    build.end_loop(outer);
    sink.results[0]
}
