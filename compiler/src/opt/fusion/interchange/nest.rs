//! Rebuilds a map of reductions as one reduction of arrays, which the map then looks up.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::is_cheap;
use crate::ir::{Builder, Loop, Node, Op, Pass, Plain, Rewriter, SinkId, Value};

/// A reduction, and the loops around it with the nodes of each that it needs.
pub(super) struct Nest<'a> {
    pub levels: Vec<(&'a Loop, Vec<&'a Node>)>,
    pub reduction: &'a Loop,
    /// The reads that each row makes once for all positions, such as that of its key.
    pub shared: Vec<&'a Node>,
    /// Whether the position follows the reduction's own indices, so that a bucket is a row with a cell for each.
    pub fills_rows: bool,
}

/// Copies nodes without their emits to some sinks.
struct Mute(Vec<SinkId>);

impl Pass for Mute {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if !self.0.iter().any(|&sink| node.emits_to(sink)) {
            rewriter.copy(self, node);
        }
    }
}

/// A view of some cells of an array.
fn part(build: &mut Builder, array: Value, shape: &[Value], cell_of: impl Fn(&[Value]) -> Vec<Value>) -> Value {
    build.tabulate(shape, |build, cell| build.read(array, &cell_of(cell)))
}

impl Nest<'_> {
    /// For each result of the outermost level's costly nodes, the array of it at every position.
    fn keep_costly(&self, rewriter: &mut Rewriter) -> FxHashMap<Value, Value> {
        let (level, nodes) = &self.levels[0];
        let open = rewriter.begin_bare_loop(level);
        rewriter
            .splice_nodes(&mut Mute(nodes.iter().flat_map(|node| node.outer_sinks()).collect()), nodes.iter().copied());
        let kept = nodes.iter().filter(|node| !is_cheap(node)).flat_map(|node| node.outputs()).map(|old| {
            let (own, build) = (rewriter.get(old), &mut rewriter.build);
            let shape = build.shape(own).to_vec();
            let table = build.write_sink(&open, build.element(own), &[&[open.extent], &shape[..]].concat());
            build.each_cell(&shape, |build, cell| {
                let element = if cell.is_empty() { own } else { build.read(own, cell) };
                build.emit(table.id, &[&[open.index], cell].concat(), &[element]);
            });
            (old, table.results[0])
        });
        let kept = kept.collect();
        rewriter.build.end_loop(open);
        kept
    }

    fn position(&self, rewriter: &Rewriter) -> Vec<Value> {
        self.levels.iter().map(|(level, _)| rewriter.get(level.index)).collect()
    }

    fn beside(&self, position: &[Value], own: &[Value]) -> Vec<Value> {
        if self.fills_rows { [own, position] } else { [position, own] }.concat()
    }

    /// Builds the reduction outermost, and gives for each of its results the array of that result at every position.
    pub fn reduce_all(&self, rewriter: &mut Rewriter) -> Vec<Value> {
        let kept = self.keep_costly(rewriter);
        let mut open = vec![rewriter.begin_bare_loop(self.reduction)];
        let mut totals = Vec::new();
        for sink in &self.reduction.sinks {
            let shape = self.beside(&self.levels.iter().map(|(level, _)| level.extent).collect_vec(), &sink.shape);
            totals.extend(rewriter.copy_sink(&mut Plain, &open[0], sink, &rewriter.get_all(&shape)).results);
        }
        rewriter.splice_nodes(&mut Plain, self.shared.iter().copied());
        for (level, nodes) in &self.levels {
            open.push(rewriter.begin_bare_loop(level));
            for &node in nodes {
                rewriter.splice_nodes(&mut Plain, is_cheap(node).then_some(node));
                for (old, &table) in node.outputs().filter_map(|old| Some((old, kept.get(&old)?))) {
                    let (position, shape) = (rewriter.get(level.index), rewriter.build.shape(table)[1..].to_vec());
                    let own = part(&mut rewriter.build, table, &shape, |cell| [&[position], cell].concat());
                    rewriter.bind(old, own);
                }
            }
        }
        rewriter.splice(&mut Widen(self), &self.reduction.body);
        open.into_iter().rev().for_each(|open| rewriter.build.end_loop(open));
        totals
    }
}

/// Puts the map's position beside the indices of the reduction's emits.
struct Widen<'a>(&'a Nest<'a>);

impl Pass for Widen<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, indices, values } if self.0.reduction.sinks.iter().any(|own| own.id == *sink) => {
                let indices = self.0.beside(&self.0.position(rewriter), &rewriter.get_all(indices));
                rewriter.build.emit(rewriter.sink(*sink), &indices, &rewriter.get_all(values));
            }
            _ => rewriter.copy(self, node),
        }
    }
}

/// Replaces the reduction by views of its finished totals.
pub(super) struct LookUp<'a> {
    pub nest: &'a Nest<'a>,
    pub totals: Vec<Value>,
}

impl Pass for LookUp<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if node.as_loop().is_none_or(|inner| inner.index != self.nest.reduction.index) {
            return rewriter.copy(self, node);
        }
        let position = self.nest.position(rewriter);
        for (old, &total) in node.outputs().zip(&self.totals) {
            let shape = rewriter.get_all(rewriter.build.shape(old));
            let view = part(&mut rewriter.build, total, &shape, |cell| self.nest.beside(&position, cell));
            rewriter.bind(old, view);
        }
    }
}
