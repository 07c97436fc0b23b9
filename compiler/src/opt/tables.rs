//! Computes once, into a table, costly work in an inner loop that is the same for every row of the kernel.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::apply;
use super::cone::Cone;
use super::cost::cost;
use crate::ir::{Loop, Node, Op, Pass, Program, Rewriter, Value, Values};

/// Less than a division is no dearer than reading a table.
pub(super) const LEAST_COST: usize = 8;

const LEAST_ROWS: i128 = 16;
const MOST_CELLS: usize = 1 << 16;

pub fn tabulate_invariants(program: &mut Program) {
    apply(program, &mut Tabulator);
}

struct Tabulator;

impl Pass for Tabulator {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(rows) = &node.op else { return rewriter.copy(self, node) };
        let values = &rewriter.build.values;
        let mut finder = Finder::new(node, values);
        if values.estimate(rows.extent).is_none_or(|rows| rows >= LEAST_ROWS) {
            finder.visit(&rows.body.nodes);
        }
        let tables = finder.tables().into_iter().map(|(value, cone, axes)| {
            let shape = axes.iter().map(|axis| rewriter.get(axis.extent)).collect_vec();
            let open = axes.iter().map(|axis| rewriter.begin_bare_loop(axis)).collect_vec();
            let (element, build) = (cone.build(rewriter), &mut rewriter.build);
            let table = build.write_sink(&open[0], build.element(element), &shape);
            build.emit(table.id, &open.iter().map(|level| level.index).collect_vec(), &[element]);
            open.into_iter().rev().for_each(|level| build.end_loop(level));
            (value, (table.results[0], axes.iter().map(|axis| axis.index).collect()))
        });
        let tables: FxHashMap<_, _> = tables.collect();
        rewriter.copy(&mut LookUp(&tables), node);
    }
}

struct Finder<'a, 'v> {
    values: &'v Values,
    inside: FxHashSet<Value>,
    /// The inner loops whose lengths are the same for every row.
    axes: Vec<&'a Loop>,
    /// The nodes that need only their indices and what is outside the kernel, and that cannot read out of bounds.
    steady: Vec<&'a Node>,
    made: FxHashSet<Value>,
    /// What the other nodes use.
    wanted: FxHashSet<Value>,
}

impl<'a, 'v> Finder<'a, 'v> {
    fn new(node: &Node, values: &'v Values) -> Self {
        let (axes, steady, made, wanted) = Default::default();
        Self { values, inside: node.definitions(values), axes, steady, made, wanted }
    }

    fn is_outer(&self, value: Value) -> bool {
        !self.inside.contains(&value)
    }

    fn visit(&mut self, nodes: &'a [Node]) {
        for node in nodes.iter().filter(|node| !node.is_rare(self.values)) {
            let mut is_steady = match &node.op {
                Op::Read { array, indices } => indices.iter().zip(&self.values[*array].shape).all(|(&index, &size)| {
                    self.values[index].range.0 >= 0 && self.values.proves_at_most(index, 1, size)
                }),
                op => matches!(op, Op::Scalar(_)),
            };
            node.operands(&mut |&operand| is_steady &= self.is_outer(operand) || self.made.contains(&operand));
            if is_steady {
                self.made.insert(node.results[0]);
                self.steady.push(node);
                continue;
            }
            node.operands(&mut |&operand| _ = self.wanted.insert(operand));
            if let Some(inner) = node.as_loop().filter(|inner| self.is_outer(inner.extent)) {
                self.made.insert(inner.index);
                self.axes.push(inner);
            }
            node.blocks().into_iter().for_each(|block| self.visit(&block.nodes));
        }
    }

    /// Each value that deserves a table, with its work and the table's axes.
    fn tables(&self) -> Vec<(Value, Cone<'a>, Vec<&'a Loop>)> {
        let wanted = self.steady.iter().map(|node| node.results[0]).filter(|value| self.wanted.contains(value));
        let tables = wanted.filter(|&value| self.values[value].element.is_float()).filter_map(|value| {
            let cone = Cone::of(value, self.steady.iter().copied());
            let axes = self.axes.iter().copied().filter(|axis| cone.leaves.contains(&axis.index)).collect_vec();
            let cells = self.values.estimated_cells(&axes.iter().map(|axis| axis.extent).collect_vec())?;
            let is_costly = cone.nodes.iter().any(|node| cost(node, self.values) >= LEAST_COST);
            (is_costly && !axes.is_empty() && cells <= MOST_CELLS).then_some((value, cone, axes))
        });
        tables.collect()
    }
}

/// For a value, its table and the indices into it.
pub(super) struct LookUp<'a>(pub &'a FxHashMap<Value, (Value, Vec<Value>)>);

impl Pass for LookUp<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Some((table, indices)) = node.results.first().and_then(|result| self.0.get(result)) else {
            return rewriter.copy(self, node);
        };
        let element = rewriter.build.read(*table, &rewriter.get_all(indices));
        rewriter.bind(node.results[0], element);
    }
}
