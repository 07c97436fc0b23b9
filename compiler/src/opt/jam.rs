//! Register tiles: runs several iterations of a loop at once and joins their inner loops, so that what they share is
//! loaded, or added to memory, once for all of them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::fusion::merge;
use super::{Apart, apply};
use crate::ir::{BinaryOp, Loop, Node, Op, Operator, Pass, Program, Rewriter, Role, Sink, SinkId, Value, Values};
use crate::mapping::{Feeds, PRIVATE_CELLS, Product, Work, has_large_rows, rows_suit_lanes};

/// With four registers to a value, four copies give sixteen sums, which keeps every multiplier busy.
const COPIES: i64 = 4;

/// A few more still fit, and may leave nothing over.
const MOST_COPIES: i64 = 6;

/// Shorter inner loops are written out, and keep their operands in registers anyway.
const LEAST_TRIPS: i128 = 12;

/// Fewer cells than this are summed in registers or lanes anyway.
const LEAST_CELLS: usize = 257;
const LEAST_CELLS_IN_LANES: usize = 6;

const MOST_NODES: usize = 48;
const MOST_OUTERMOST_NODES: usize = 128;

/// With fewer rows, threads need them one by one.
const LEAST_ROWS: i128 = 256;

/// `updates` asks for loops that mostly add to a large array in memory too.
pub fn jam(program: &mut Program, updates: bool, apart: Apart) {
    let mut chooser =
        Chooser { values: &program.values, updates, sinks: FxHashMap::default(), chosen: FxHashSet::default() };
    program.body.nodes.iter().for_each(|node| chooser.visit(node, None, true));
    if !chooser.chosen.is_empty() {
        let mut jammer = Jammer { chosen: chooser.chosen };
        apply(program, &mut jammer);
        // One round for each level of a nest.
        (0..3).all(|_| merge::merge_loops(program, apart, false));
        apply(program, &mut Adder::default());
    }
}

struct Chooser<'a> {
    values: &'a Values,
    updates: bool,
    sinks: FxHashMap<SinkId, &'a Sink>,
    chosen: FxHashSet<Value>,
}

impl<'a> Chooser<'a> {
    /// `parent` is the loop around the node, if its rows could fill the lanes.
    fn visit(&mut self, node: &'a Node, parent: Option<&Loop>, is_outermost: bool) {
        // A GPU cuts a product into tiles of its own.
        if !self.updates && is_outermost && Product::find(node, self.values).is_some() {
            return;
        }
        if let Some(parallel) = node.as_loop() {
            self.sinks.extend(parallel.sinks.iter().map(|sink| (sink.id, sink)));
            let gains = parent.is_some_and(|parent| self.shares_operands(parent, parallel))
                || self.mostly_updates(parallel, parent.is_some());
            let most_nodes = match self.values[parallel.index].role {
                role if role != Role::Free => 0,
                _ if is_outermost && self.updates && self.sweeps_shared_matrix(node, parallel) => MOST_OUTERMOST_NODES,
                _ if gains => MOST_NODES,
                _ => 0,
            };
            if node.size() <= most_nodes && self.can_jam(node, parallel) {
                self.chosen.insert(parallel.index);
                return;
            }
        }
        if !node.is_rare(self.values) {
            let nodes = node.blocks().into_iter().flat_map(|block| &block.nodes);
            let parent = node.as_loop().map_or(parent, |rows| self.may_fill_lanes(node, rows).then_some(rows));
            nodes.for_each(|inner| self.visit(inner, parent, is_outermost && node.as_loop().is_none()));
        }
    }

    fn can_jam(&self, node: &Node, parallel: &Loop) -> bool {
        let feeds = Feeds::of(&parallel.body.nodes);
        let keeps_order = feeds.all.iter().all(|feed| {
            let sink = self.sinks[&feed.sink];
            let searches = matches!(sink.operator(), Some(Operator::Best { .. }));
            !feed.is_running && sink.is_commutative() && (feed.loops.is_empty() || !searches)
        });
        keeps_order && !node.prints() && self.values[parallel.extent].range.1 >= COPIES.into()
    }

    /// Whether a loop's rows could fill the lanes, which they cannot if each has a large array.
    fn may_fill_lanes(&self, node: &Node, rows: &Loop) -> bool {
        self.values[rows.index].role == Role::Free
            && (!has_large_rows(rows, self.values) || (self.updates && rows_suit_lanes(node, rows, self.values)))
    }

    /// Whether each of many rows, too large for lanes, runs through the whole of one large matrix.
    fn sweeps_shared_matrix(&self, node: &Node, rows: &Loop) -> bool {
        let inside = node.definitions(self.values);
        let is_shared = |sweep: &Loop, node: &Node| match &node.op {
            Op::Read { array, indices } if indices.len() == 2 && !inside.contains(array) => {
                indices.contains(&sweep.index)
                    && indices.iter().all(|&index| !self.values.depends_on(index, rows.index))
            }
            _ => false,
        };
        let mut sweeps = rows
            .body
            .nodes
            .iter()
            .filter_map(Node::as_loop)
            .filter(|sweep| self.values.constant(sweep.extent).is_none() && !inside.contains(&sweep.extent));
        let has_rows = self.values.estimate(rows.extent).is_some_and(|rows| rows >= LEAST_ROWS);
        has_rows
            && !self.may_fill_lanes(node, rows)
            && sweeps.any(|sweep| sweep.body.any(&mut |node| is_shared(sweep, node)))
    }

    /// Whether it is the middle loop of a product: its inner reduction reads one operand that does not depend on it,
    /// and another that does not depend on its parent.
    fn shares_operands(&self, parent: &Loop, middle: &Loop) -> bool {
        middle.body.nodes.iter().filter_map(Node::as_loop).any(|inner| {
            let reads = |with: Value, without: Value| {
                let uses = |indices: &[Value], index| indices.iter().any(|&value| self.values.depends_on(value, index));
                inner.body.nodes.iter().any(|node| {
                    matches!(&node.op, Op::Read { indices, .. } if uses(indices, inner.index) && uses(indices, with) && !uses(indices, without))
                })
            };
            let is_long = self.values[inner.extent].range.1 >= LEAST_TRIPS && !self.values.depends_on(inner.extent, middle.index);
            let reduces = !inner.sinks.is_empty() && inner.sinks.iter().all(|sink| sink.shape.is_empty());
            is_long && reduces && reads(inner.index, middle.index) && reads(middle.index, parent.index)
        })
    }

    /// Whether most of its work is inner loops that add to every cell of an array in memory. With its parent in lanes,
    /// even a short array is there.
    fn mostly_updates(&self, parallel: &Loop, parent_in_lanes: bool) -> bool {
        let work = |nodes: &[Node]| Work::of(nodes, self.values, &|_| true).estimate(self.values);
        let least = if parent_in_lanes && self.values[parallel.extent].range.1 >= LEAST_TRIPS {
            LEAST_CELLS_IN_LANES
        } else {
            LEAST_CELLS
        };
        let updates = |node: &&Node| {
            let feeds = Feeds::of([*node]);
            let is_dense = |id: &SinkId| self.sinks[id].is_sum() && feeds.is_dense(*id, self.values);
            let is_large = |id: &SinkId| {
                // Rows that do not fill registers are better added with a copy in each lane, where that fits.
                let shape = &self.sinks[id].shape;
                let is_ragged =
                    shape.last().and_then(|&size| self.values.integer(size)).is_some_and(|size| size % 8 != 0);
                let least = if is_ragged && least == LEAST_CELLS { PRIVATE_CELLS + 1 } else { least };
                self.values.most_cells(shape).is_none_or(|most| most > PRIVATE_CELLS.max(least))
                    || self.values.estimated_cells(shape).is_none_or(|cells| cells >= least)
            };
            node.as_loop().is_some() && feeds.sinks().iter().all(is_dense) && feeds.sinks().iter().any(is_large)
        };
        let updating: f64 =
            parallel.body.nodes.iter().filter(updates).map(|node| work(std::slice::from_ref(node))).sum();
        self.updates && updating > 0.7 * work(&parallel.body.nodes)
    }
}

struct Jammer {
    chosen: FxHashSet<Value>,
}

impl Pass for Jammer {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Some(old) = node.as_loop().filter(|old| self.chosen.contains(&old.index)) else {
            return rewriter.copy(self, node);
        };
        let (count, build) = (rewriter.get(old.extent), &mut rewriter.build);
        let divides = |copies: &i64| build.values.integer(count).is_some_and(|count| count % i128::from(*copies) == 0);
        let even = (COPIES..=MOST_COPIES).find(divides);
        let each = even.unwrap_or(COPIES);
        let (copies, groups) = (build.integer(each), build.pieces(count, each));
        let open = build.begin_loop_as(groups, Role::Stepped);
        for sink in &old.sinks {
            rewriter.copy_sink(self, &open, sink, &rewriter.get_all(&sink.shape));
        }
        let build = &mut rewriter.build;
        let first = build.binary(BinaryOp::Mul, open.index, copies);
        let left = build.binary(BinaryOp::Sub, count, first);
        let is_full = if even.is_some() { build.boolean(true) } else { build.binary(BinaryOp::Le, copies, left) };
        rewriter.branch(is_full, |rewriter, is_full| {
            let mut iteration = |rewriter: &mut Rewriter, offset: Value| {
                let index = rewriter.build.binary(BinaryOp::Add, first, offset);
                rewriter.bind(old.index, index);
                rewriter.splice(self, &old.body);
            };
            if is_full {
                for copy in 0..each {
                    let offset = rewriter.build.integer(copy);
                    iteration(rewriter, offset);
                }
            } else {
                let left = rewriter.build.binary(BinaryOp::Mod, count, copies);
                let rest = rewriter.build.begin_loop(left);
                iteration(rewriter, rest.index);
                rewriter.build.end_loop(rest);
            }
            Vec::new()
        });
        rewriter.build.end_loop(open);
    }
}

/// Combines what one iteration of a loop gives to one cell of an array, so that the cell is loaded and stored once.
#[derive(Default)]
struct Adder {
    operators: FxHashMap<SinkId, BinaryOp>,
}

impl Pass for Adder {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Some(old) = node.as_loop() else { return rewriter.copy(self, node) };
        self.operators.extend(old.sinks.iter().filter_map(|sink| match sink.operator() {
            Some(&Operator::Binary(op)) if !sink.shape.is_empty() => Some((sink.id, op)),
            _ => None,
        }));
        let open = rewriter.begin_loop(self, old);
        let mut cells = Vec::<(SinkId, &[Value], Value)>::new();
        for node in &old.body.nodes {
            match &node.op {
                Op::Emit { sink, indices, values } if self.operators.contains_key(sink) => {
                    let (op, term) = (self.operators[sink], rewriter.get(values[0]));
                    match cells.iter_mut().find(|cell| cell.0 == *sink && cell.1 == indices) {
                        Some(cell) => cell.2 = rewriter.build.binary(op, cell.2, term),
                        None => cells.push((*sink, indices, term)),
                    }
                }
                _ => rewriter.splice_nodes(self, [node]),
            }
        }
        for (sink, indices, total) in cells {
            rewriter.build.emit(rewriter.sink(sink), &rewriter.get_all(indices), &[total]);
        }
        rewriter.build.end_loop(open);
    }
}
