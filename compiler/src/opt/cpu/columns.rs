//! Stores a tall matrix by column once, where a loop would otherwise walk down its columns again and again.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::ir::{Loop, Node, Op, Pass, Program, Repeat, Rewriter, Value, Values};
use crate::mapping::{has_large_rows, rows_suit_lanes};
use crate::opt::apply;

/// With more columns, each row fills lanes by itself.
const MOST_COLUMNS: usize = 48;

/// The copy must be read this many times to repay making it.
const LEAST_READS: i128 = 16;

/// A walk down a column fetches up to this much of each row, and the copy is worth so many fetches of the whole matrix.
const CACHE_LINE: usize = 64;
const PASSES_PER_COPY: usize = 8;

/// The columns of a shorter matrix stay in cache.
const LEAST_ROWS: i128 = 4096;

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
            Op::Loop(_) | Op::Repeat(_) if !self.in_kernel => {
                let values = &rewriter.build.values;
                let swept = node.as_loop().map_or_else(Vec::new, |parallel| swept_matrices(node, parallel, values));
                let mut made = FxHashMap::default();
                for (matrix, row) in swept.into_iter().chain(walked_matrices(node, values)) {
                    let copy = || *made.entry(matrix).or_insert_with(|| transposed(rewriter, matrix));
                    self.copies.entry((matrix, row)).or_insert_with(copy);
                }
                self.in_kernel = node.as_loop().is_some();
                rewriter.copy(self, node);
                self.in_kernel = false;
            }
            _ => rewriter.copy(self, node),
        }
    }
}

/// The matrices that an inner loop reads a row at a time, where the outer loop has too much local data for lanes.
fn swept_matrices(node: &Node, parallel: &Loop, values: &Values) -> Vec<(Value, Value)> {
    let is_repeated = values.estimate(parallel.extent).is_some_and(|rows| rows >= LEAST_READS);
    if !is_repeated || rows_suit_lanes(node, parallel, values) || !has_large_rows(parallel, values) {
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

/// The matrices from before `node` of which it reads single columns, often enough to repay a copy.
fn walked_matrices(node: &Node, values: &Values) -> Vec<(Value, Value)> {
    let mut walks = Vec::new();
    find_walks(node, 1, values, &mut walks);
    if walks.is_empty() {
        return Vec::new();
    }
    let inside = node.definitions(values);
    let repays = |matrix: Value| {
        let (info, own) = (&values[matrix], walks.iter().filter(|walk| walk.matrix == matrix));
        let times = own.map(|walk| walk.times).fold(0, usize::saturating_add);
        values.estimated_cells(&info.shape[1..]).is_some_and(|columns| {
            let row = columns.saturating_mul(info.element.bytes());
            let spared = row.min(CACHE_LINE).saturating_sub(info.element.bytes());
            times.saturating_mul(spared) > row.saturating_mul(PASSES_PER_COPY)
        })
    };
    let chosen = walks.iter().filter(|walk| !inside.contains(&walk.matrix) && repays(walk.matrix));
    chosen.map(|walk| (walk.matrix, walk.row)).collect()
}

struct Walk {
    matrix: Value,
    row: Value,
    times: usize,
}

fn find_walks(node: &Node, times: usize, values: &Values, walks: &mut Vec<Walk>) {
    let rounds = match &node.op {
        Op::Loop(Loop { extent: count, .. }) | Op::Repeat(Repeat { count, .. }) => *count,
        _ => return,
    };
    let rounds = values.firm_estimate(rounds).filter(|&rounds| rounds < i64::MAX.into()).unwrap_or(1);
    let nodes = || node.blocks().into_iter().flat_map(|block| &block.nodes);
    if let Some(rows) = node.as_loop().filter(|_| rounds >= LEAST_ROWS) {
        let (inside, mut reads) = (node.definitions(values), Vec::new());
        node.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if indices.len() == 2 && indices[0] == rows.index => {
                reads.push((*array, indices[1]))
            }
            _ => {}
        });
        // A loop that also takes whole rows, or fixed fields of them, has fetched the column anyway.
        let is_picked = |column: Value| !inside.contains(&column) && values.constant(column).is_none();
        let is_walked = |matrix: &Value| {
            values.estimate(values[*matrix].shape[0]).is_some_and(|height| height <= 2 * rounds)
                && reads.iter().all(|read| read.0 != *matrix || is_picked(read.1))
        };
        let walked = reads.iter().map(|read| read.0).unique().filter(is_walked);
        return walks.extend(walked.map(|matrix| Walk { matrix, row: rows.index, times }));
    }
    // Many iterations of a parallel loop fill lanes with neighbouring columns.
    if node.as_loop().is_none() || rounds <= MOST_COLUMNS as i128 {
        nodes().for_each(|inner| find_walks(inner, times.saturating_mul(rounds.max(0) as usize), values, walks));
    }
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
