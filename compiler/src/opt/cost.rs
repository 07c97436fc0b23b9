//! What work costs, for the passes that choose between repeating it and storing it.

use rustc_hash::FxHashSet;

use crate::ir::{Node, Op, Repeat, Value, Values};

/// Less work than this for each element is faster done twice than written and read back.
pub const REPEATABLE_COST: usize = 64;

/// A pass takes about as long over so many cells as the least round of a sequential loop.
const CELLS_PER_ROUND: i128 = 4;

/// Roughly how many simple instructions a node takes. Work of unknown length counts as costly.
pub fn cost(node: &Node, values: &Values) -> usize {
    let times = |count| values.cells(&[count]).unwrap_or(REPEATABLE_COST);
    let times = match &node.op {
        Op::Scalar(expr) => return expr.cost(),
        Op::Extern { .. } => return REPEATABLE_COST,
        Op::Loop(parallel) => times(parallel.extent),
        Op::Repeat(repeat) => times(repeat.count),
        _ => 1,
    };
    let inside = node.blocks().into_iter().flat_map(|block| &block.nodes).map(|node| cost(node, values));
    inside.fold(1, usize::saturating_add).saturating_mul(times)
}

/// Whether a sequential loop has enough rounds to hide one pass over an array.
pub fn repays_a_pass(repeat: &Repeat, array: Value, values: &Values) -> bool {
    if values.cells(&values[array].shape).is_some_and(|cells| cells <= REPEATABLE_COST) {
        return true;
    }
    let cells = values.estimated_cells(&values[array].shape);
    let rounds = values.firm_estimate(repeat.count).filter(|_| values.integer(repeat.body.results[0]) == Some(0));
    cells.zip(rounds).is_some_and(|(cells, rounds)| cells as i128 / CELLS_PER_ROUND <= rounds)
}

/// The values that are worth storing: those that take more than one operation, and those made from them.
#[derive(Default)]
pub struct Costly(FxHashSet<Value>);

impl Costly {
    /// Takes the next node and its operations, and says whether its results are worth storing.
    pub fn note(&mut self, node: &Node, operations: f64, values: &Values) -> bool {
        let mut is_costly = operations > 1.0;
        node.uses(&mut |value| is_costly |= self.0.contains(&values.owner(value)));
        self.0.extend(node.outputs().filter(|_| is_costly));
        is_costly
    }

    pub fn contains(&self, value: Value) -> bool {
        self.0.contains(&value)
    }
}

/// What the sequential loops that a pass has entered define.
#[derive(Default)]
pub struct Surroundings(FxHashSet<Value>);

impl Surroundings {
    pub fn enter(&mut self, node: &Node, values: &Values) {
        if matches!(&node.op, Op::Repeat(repeat) if !self.0.contains(&repeat.index)) {
            self.0.extend(node.definitions(values));
        }
    }

    /// Whether a loop's length depends on the data, and on the round of a loop around it.
    pub fn is_often_short(&self, repeat: &Repeat, values: &Values) -> bool {
        self.0.contains(&repeat.count) && values.firm_estimate(repeat.count).is_none()
    }
}
