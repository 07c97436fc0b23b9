//! Turns a row's sum of scaled vectors into a dot product for each cell, where the rows will fill the lanes.
//!
//! Each cell of the sum then takes several registers, so the cells cannot all stay in them. One cell at a time can.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkId, Value, Values};
use crate::mapping::rows_suit_lanes;
use crate::opt::apply;
use crate::opt::cone::Cone;

/// A shorter sum is written out, and one of fewer cells stays in registers as it is.
const LEAST_TERMS: i128 = 12;
const LEAST_CELLS: i128 = 6;

/// Each cell passes over all the terms again.
const MOST_TERMS: i128 = 4096;

pub fn sum_by_cell(program: &mut Program) {
    apply(program, &mut Turner::default());
}

#[derive(Default)]
struct Turner {
    /// Inside a kernel, whether its rows suit lanes.
    in_lanes: Option<bool>,
    turned: Vec<SinkId>,
}

/// `loop k { loop j { emit sink[j] <- term } }`
struct Sum<'a> {
    sink: &'a Sink,
    cells: &'a Loop,
    term: Cone<'a>,
    /// What the term takes from each `k` that is too costly to make again.
    kept: Vec<Value>,
}

impl Pass for Turner {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match (&node.op, self.in_lanes) {
            (Op::Emit { sink, .. }, _) if self.turned.contains(sink) => {}
            (Op::Loop(rows), None) => {
                self.in_lanes = Some(rows_suit_lanes(node, rows, &rewriter.build.values));
                rewriter.copy(self, node);
                self.in_lanes = None;
            }
            (Op::Loop(terms), Some(true)) => self.turn(rewriter, node, terms),
            _ => rewriter.copy(self, node),
        }
    }
}

impl Turner {
    fn turn(&mut self, rewriter: &mut Rewriter, node: &Node, terms: &Loop) {
        let sums = terms.sinks.iter().filter_map(|sink| Sum::of(node, terms, sink, &rewriter.build.values));
        let sums = sums.collect_vec();
        self.turned.extend(sums.iter().map(|sum| sum.sink.id));
        let open = rewriter.begin_loop(self, terms);
        rewriter.splice(self, &terms.body);
        let kept = sums.iter().flat_map(|sum| &sum.kept).unique().map(|&value| (value, rewriter.keep(&open, value)));
        let kept = kept.collect_vec();
        rewriter.build.end_loop(open);

        for Sum { sink, cells, term, .. } in sums {
            let outer = rewriter.begin_bare_loop(cells);
            let inner = rewriter.begin_bare_loop(terms);
            let total = rewriter.copy_sink(&mut Plain, &inner, sink, &[]);
            for &(value, array) in &kept {
                let element = rewriter.build.read(array, &[inner.index]);
                rewriter.bind(value, element);
            }
            let term = term.build(rewriter);
            rewriter.build.emit(total.id, &[], &[term]);
            rewriter.build.end_loop(inner);
            let result = rewriter.build.write_sink(&outer, rewriter.build.element(term), &[outer.extent]);
            rewriter.build.emit(result.id, &[outer.index], &total.results);
            rewriter.build.end_loop(outer);
            rewriter.bind(sink.results[0], result.results[0]);
        }
    }
}

impl<'a> Sum<'a> {
    fn of(node: &Node, terms: &'a Loop, sink: &'a Sink, values: &Values) -> Option<Self> {
        let feeds = |node: &&Node| node.any(&mut |node| node.emits_to(sink.id));
        let cells = terms.body.nodes.iter().filter(feeds).exactly_one().ok()?.as_loop()?;
        let Op::Emit { indices, values: emitted, .. } = &cells.body.nodes.iter().filter(feeds).exactly_one().ok()?.op
        else {
            return None;
        };
        let is_large = values[terms.extent].range.1 >= LEAST_TERMS && values[cells.extent].range.1 >= LEAST_CELLS;
        let fits_cache = values.estimate(terms.extent).is_some_and(|terms| terms <= MOST_TERMS);
        let is_checked = node.any(&mut |node| matches!(node.op, Op::Check { .. }));
        if !(sink.is_sum()
            && sink.shape == [cells.extent]
            && indices[..] == [cells.index]
            && is_large
            && fits_cache
            && !is_checked)
        {
            return None;
        }
        let reads = terms.body.nodes.iter().filter(|node| matches!(node.op, Op::Read { .. }));
        let term = Cone::of(emitted[0], reads.chain(&cells.body.nodes));
        let (own, inside): (FxHashSet<_>, _) =
            (terms.body.nodes.iter().flat_map(Node::outputs).collect(), node.definitions(values));
        let is_index = |value: &Value| [terms.index, cells.index].contains(value);
        let kept = term.leaves.iter().copied().filter(|leaf| inside.contains(leaf) && !is_index(leaf));
        let kept = kept.sorted().collect_vec();
        kept.iter().all(|&value| own.contains(&value) && !values.is_array(value)).then_some(Self {
            sink,
            cells,
            term,
            kept,
        })
    }
}
