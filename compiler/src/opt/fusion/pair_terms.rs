//! Works out a cheap term of every pair of rows in each loop that reads it, as `a[:, None] - b[None, :]` asks.
//!
//! Such a matrix is far larger than what it is made from, and a GPU has no cache for even a row of it per thread.

use rustc_hash::FxHashMap;

use super::inline::inline;
use crate::ir::{Loop, Node, Op, Program, Value, Values};
use crate::mapping::Spreads;
use crate::opt::Apart;
use crate::opt::cost::{REPEATABLE_COST, cost};
use crate::opt::parallel::pieces::turn_column_totals;

const MOST_READS: usize = 3;

/// With a shorter axis, the readers do better to share one pass.
const LEAST_LENGTH: i128 = 512;

/// Turned, a total for each column is one more nest over all pairs, and needs no copies of its result.
pub fn nest_all_pairs(program: &mut Program, apart: Apart) -> bool {
    inline_pair_terms(program, apart) || turn_column_totals(program, meet_in_pairs)
}

fn inline_pair_terms(program: &mut Program, apart: Apart) -> bool {
    let (mut reads, mut matrices) = (FxHashMap::<Value, usize>::default(), Vec::new());
    program.body.walk(&mut |node| match node.op {
        Op::Read { array, .. } => *reads.entry(array).or_default() += 1,
        _ => matrices.extend(matrix_of_pairs(node, &program.values)),
    });
    if matrices.is_empty() {
        return false;
    }
    let uses = program.body.use_counts();
    matrices.retain(|matrix| reads.get(matrix).is_some_and(|&reads| reads <= MOST_READS && reads == uses[matrix]));
    // Each read may move the work, as if it were the only one.
    let chosen: FxHashMap<_, _> = matrices.into_iter().map(|matrix| (matrix, 1)).collect();
    !chosen.is_empty() && inline(program, chosen, false, apart)
}

fn matrix_of_pairs(node: &Node, values: &Values) -> Option<Value> {
    let rows = node.as_loop()?;
    let ([sink], Some(columns)) = (&rows.sinks[..], rows.body.nodes.last()?.as_loop()) else { return None };
    let cell_cost = columns.body.nodes.iter().map(|node| cost(node, values)).fold(0, usize::saturating_add);
    (sink.operator().is_none() && cell_cost <= REPEATABLE_COST && meet_in_pairs(rows, columns, values))
        .then_some(sink.results[0])
}

/// Whether both loops are long, and no read in them depends on both indices.
fn meet_in_pairs(rows: &Loop, columns: &Loop, values: &Values) -> bool {
    let is_long = |parallel: &Loop| values.estimate(parallel.extent).is_some_and(|length| length >= LEAST_LENGTH);
    is_long(rows) && is_long(columns) && {
        let spreads = [rows, columns].map(|parallel| Spreads::of(parallel, values));
        !columns.body.any(&mut |node| {
            matches!(&node.op, Op::Read { indices, .. }
                if !spreads.iter().any(|spread| spread.are_uniform(indices)))
        })
    }
}
