//! What a product adds up, and along which of its three axes each part of that varies.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Expr, Node, Op, Value};

/// A set of axes, a bit for each.
pub type Axes = u8;

pub const ROW: Axes = 1;
pub const COLUMN: Axes = 2;
pub const DEPTH: Axes = 4;
const BOTH: Axes = ROW | COLUMN;

/// The most values that one side hands to each term.
const MOST_OPERANDS: usize = 3;

/// The most operations in a term, once its operands are there.
const MOST_JOINT_COST: usize = 64;

pub struct Term<'a> {
    pub value: Value,
    /// All that it needs, and the checks that come before it, in order.
    pub nodes: Vec<&'a Node>,
    axes: FxHashMap<Value, Axes>,
}

/// The part of a term that all of a row, or all of a column, has in common.
pub struct Side<'a> {
    pub nodes: Vec<&'a Node>,
    pub operands: Vec<Value>,
    pub streams: Vec<Stream<'a>>,
    /// Whether neighbours in memory differ in depth. Otherwise they are of neighbouring rows, or columns.
    pub lies_along_depth: bool,
}

/// A read that moves along one axis of its array with the depth, and so can be made a step ahead.
pub struct Stream<'a> {
    pub result: Value,
    pub array: Value,
    pub indices: &'a [Value],
    pub axis: usize,
}

impl<'a> Term<'a> {
    /// `before` holds the nodes that run before the term is emitted, and `given` the values that need none of them.
    /// Gives nothing unless each read is the same for all rows or for all columns.
    pub fn of(value: Value, before: &[&'a Node], given: impl IntoIterator<Item = (Value, Axes)>) -> Option<Self> {
        let mut axes: FxHashMap<_, _> = given.into_iter().collect();
        let nodes = needed(before, &[value], |value| axes.contains_key(&value), |_| true)?;
        let (mut reads, mut joint_cost) = (FxHashSet::default(), 0);
        for node in &nodes {
            let mut own = 0;
            node.operands(&mut |operand| own |= axes.get(operand).copied().unwrap_or(0));
            axes.extend(node.results.iter().map(|&result| (result, own)));
            match node.op {
                Op::Scalar(expr) if own & BOTH == BOTH => joint_cost += expr.cost(),
                _ if own & BOTH == BOTH => return None,
                Op::Read { .. } => _ = reads.insert(own),
                _ => {}
            }
        }
        let term = Self { value, nodes, axes };
        let has_side = |axis: Axes| reads.contains(&(axis | DEPTH)) && term.operands(axis).len() <= MOST_OPERANDS;
        (has_side(ROW) && has_side(COLUMN) && (1..=MOST_JOINT_COST).contains(&joint_cost)).then_some(term)
    }

    /// The nodes that differ from cell to cell.
    pub fn joint(&self) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().copied().filter(|node| node.results.iter().any(|&result| self.axes(result) & BOTH == BOTH))
    }

    pub fn side(&self, axis: Axes) -> Side<'a> {
        let operands = self.operands(axis);
        let is_own = |check: &Node| self.axes_of(check) & BOTH & !axis == 0;
        let nodes = needed(&self.nodes, &operands, |_| false, is_own).unwrap_or_default();
        let streams = nodes.iter().filter_map(|&node| {
            let Op::Read { array, indices } = &node.op else { return None };
            let axis = indices.iter().positions(|&index| self.axes(index) & DEPTH != 0).exactly_one().ok()?;
            self.follows_depth(indices[axis]).then_some(Stream {
                result: node.results[0],
                array: *array,
                indices,
                axis,
            })
        });
        let streams = streams.collect_vec();
        let lies_along_depth = streams
            .iter()
            .any(|stream| self.axes(stream.result) & axis != 0 && stream.axis + 1 == stream.indices.len());
        Side { nodes, operands, streams, lies_along_depth }
    }

    /// Whether an index that varies with the depth is one more for each term.
    fn follows_depth(&self, index: Value) -> bool {
        let moves = |value: Value| self.axes(value) & DEPTH != 0;
        match self.nodes.iter().find(|node| node.results == [index]).map(|node| &node.op) {
            None => true,
            Some(&Op::Scalar(Expr::Binary(BinaryOp::Add | BinaryOp::Sub, a, b))) if !moves(b) => self.follows_depth(a),
            Some(&Op::Scalar(Expr::Binary(BinaryOp::Add, a, b))) if !moves(a) => self.follows_depth(b),
            Some(_) => false,
        }
    }

    /// What varies with neither rows nor columns is handed over by the rows.
    fn operands(&self, axis: Axes) -> Vec<Value> {
        let mut used = Vec::new();
        self.joint().for_each(|node| node.operands(&mut |&operand| used.push(operand)));
        let is_made_here = |value: &Value| self.axes.contains_key(value);
        let side = |value: Value| (self.axes(value) & BOTH).max(ROW);
        used.into_iter().filter(|value| is_made_here(value) && side(*value) == axis).unique().collect()
    }

    fn axes(&self, value: Value) -> Axes {
        self.axes.get(&value).copied().unwrap_or(0)
    }

    fn axes_of(&self, node: &Node) -> Axes {
        let mut axes = 0;
        node.operands(&mut |&operand| axes |= self.axes(operand));
        axes
    }
}

/// Those of `nodes` that compute `wanted`, with the checks that `is_kept` chooses. Gives nothing if one of them is more
/// than arithmetic or a read.
pub fn needed<'a>(
    nodes: &[&'a Node],
    wanted: &[Value],
    is_given: impl Fn(Value) -> bool,
    is_kept: impl Fn(&Node) -> bool,
) -> Option<Vec<&'a Node>> {
    let (mut wanted, mut kept): (FxHashSet<_>, _) = (wanted.iter().copied().collect(), Vec::new());
    for &node in nodes.iter().rev() {
        let is_wanted = match node.op {
            Op::Check { .. } => is_kept(node),
            _ => node.outputs().any(|output| wanted.contains(&output) && !is_given(output)),
        };
        if is_wanted {
            node.is_straight().then_some(())?;
            node.operands(&mut |&operand| _ = wanted.insert(operand));
            kept.push(node);
        }
    }
    kept.reverse();
    Some(kept)
}
