//! Finds the rows that take many steps over long arrays of their own, as an option's tree or a small simulation does.
//!
//! With a thread for each row, those arrays would fit in no cache. A warp takes the row instead, and has one copy.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Bound, capacity};
use crate::ir::{Loop, Node, Op, Value, Values};

/// A loop's state of this many cells needs a warp, which then shares each array that could keep most of it busy.
const LEAST_CARRIED: i128 = 64;
const LEAST_SHARED: i128 = 24;

/// The cells that an array in a kernel may have, on inputs like those at hand.
pub fn most_cells(shape: &[Value], inside: &FxHashSet<Value>, values: &Values) -> Option<i128> {
    let bounds = capacity(shape, values, &|size| !inside.contains(&size))?;
    bounds.into_iter().try_fold(1_i128, |cells, bound| match bound {
        Bound::Constant(size) => cells.checked_mul(size as i128),
        Bound::Outer(size, more) => cells.checked_mul(values.estimate(size)? + i128::from(more)),
    })
}

pub fn is_long_state(array: Value, inside: &FxHashSet<Value>, values: &Values) -> bool {
    most_cells(&values[array].shape, inside, values).is_some_and(|cells| cells >= LEAST_CARRIED)
}

/// The long arrays of such a row. Arrays of one shape are all among them or none, since they may take each other's room.
pub(super) fn team_arrays(kernel: &Node, rows: &Loop, values: &Values) -> Option<FxHashSet<Value>> {
    let inside = kernel.definitions(values);
    let carries = rows.body.any(&mut |node| {
        matches!(&node.op, Op::Repeat(repeat) if repeat.state.iter().any(|&state| is_long_state(state, &inside, values)))
    });
    (carries && !kernel.prints()).then_some(())?;
    let is_long =
        |array: &Value| most_cells(&values[*array].shape, &inside, values).is_none_or(|cells| cells >= LEAST_SHARED);
    let (mut arrays, mut is_shareable) = (FxHashSet::default(), true);
    rows.body.walk(&mut |node| {
        arrays.extend(node.outputs().chain(node.parameters()).filter(is_long));
        is_shareable &= match &node.op {
            Op::Loop(inner) => inner.sinks.iter().all(|sink| sink.operator().is_none() || !is_long(&sink.results[0])),
            Op::Vector(_) => !is_long(&node.results[0]),
            _ => true,
        };
    });
    is_shareable.then_some(arrays)
}

/// The arrays that a sequential loop makes anew for its next round, each with that loop's index.
pub(super) fn made_each_round(rows: &Loop, shared: &FxHashSet<Value>) -> FxHashMap<Value, Value> {
    let mut made = FxHashMap::default();
    rows.body.walk(&mut |node| {
        let Op::Repeat(repeat) = &node.op else { return };
        let sinks = repeat.body.nodes.iter().filter_map(Node::as_loop).flat_map(|inner| &inner.sinks);
        let fresh = sinks.filter(|sink| sink.base().is_none()).map(|sink| sink.results[0]);
        let next = fresh.filter(|array| shared.contains(array) && repeat.body.results.contains(array));
        made.extend(next.map(|array| (array, repeat.index)));
    });
    made
}
