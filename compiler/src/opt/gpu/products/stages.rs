//! Builds a loop for each stage of a plan.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::plan::{Form, Found, Plan, Stage};
use crate::ir::{BinaryOp, Builder, Loop, Node, Op, OpenLoop, Pass, Plain, Rewriter, Role, Sink, SinkId, Value};
use crate::mapping::{MOST_DEPTH, STEP};

/// A deep product is cut into enough pieces to have this many partial results, which fills a GPU.
const PARTIAL_CELLS: i128 = 8 << 20;
const MOST_PIECES: i128 = 4096;
const SHORTEST_PIECE: i64 = 128;

pub fn build(rewriter: &mut Rewriter, plan: &Plan) {
    let (kept, copies) = (Vec::new(), FxHashMap::default());
    let mut stager = Stager { plan, kept, copies, done: 0, row: Vec::new(), fused: None };
    for stage in &plan.stages {
        match *stage {
            Stage::Rest(ref range) => stager.rest(rewriter, range.clone(), &plan.fed(stage)),
            Stage::Product { ref found, after, is_fused } => {
                stager.done = after;
                match is_fused {
                    true => stager.fused_product(rewriter, found, &plan.fed(stage)),
                    false => stager.lone_product(rewriter, found),
                }
            }
        }
    }
}

/// Every stage keeps all that it makes and takes up all that came before. What no one uses is removed afterwards.
struct Stager<'a> {
    plan: &'a Plan<'a>,
    /// Each old value of the row that an earlier stage made, and the new array that has it for all rows.
    kept: Vec<(Value, Value)>,
    /// For each old sink whose cells this stage keeps as they are written, the sink that keeps them.
    copies: FxHashMap<SinkId, SinkId>,
    /// How many of the row's nodes came before this stage.
    done: usize,
    /// The new indices of the batch and the row.
    row: Vec<Value>,
    /// The old result of the product that this stage computes, and its new total for the current column.
    fused: Option<(Value, Value)>,
}

impl Pass for Stager<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Read { array, indices } => match self.element(rewriter, *array, &rewriter.get_all(indices)) {
                Some(element) => rewriter.bind(node.results[0], element),
                None => rewriter.copy(self, node),
            },
            Op::Emit { sink, .. } if self.plan.product(*sink).is_some() => {}
            Op::Emit { sink, indices, values } => {
                if let Some(&copy) = self.copies.get(sink) {
                    let cell = [&self.row[..], &rewriter.get_all(indices)].concat();
                    rewriter.build.emit(copy, &cell, &rewriter.get_all(values));
                }
                rewriter.copy(self, node);
            }
            Op::Loop(parallel) => {
                let open = self.begin_loop(rewriter, parallel);
                rewriter.splice(self, &parallel.body);
                rewriter.build.end_loop(open);
                let products = parallel.sinks.iter().filter_map(|sink| self.plan.product(sink.id));
                for found in products.filter(|found| found.form == Form::Dots) {
                    let (result, column) = (found.sink.results[0], rewriter.get(found.loops[1].index));
                    self.element(rewriter, result, &[column])
                        .into_iter()
                        .for_each(|total| rewriter.bind(result, total));
                }
            }
            _ => rewriter.copy(self, node),
        }
    }
}

impl Stager<'_> {
    fn rest(&mut self, rewriter: &mut Rewriter, range: std::ops::Range<usize>, fed: &[SinkId]) {
        self.done = range.start;
        self.over_rows(rewriter, &self.plan.rows.body.nodes[range], fed, |this, rewriter, nodes| {
            rewriter.splice_nodes(this, nodes);
        });
    }

    fn fused_product(&mut self, rewriter: &mut Rewriter, found: &Found, fed: &[SinkId]) {
        let nodes = &self.plan.rows.body.nodes[self.done..=self.done];
        let Some(consumer) = nodes[0].as_loop() else { return };
        self.over_rows(rewriter, nodes, fed, |this, rewriter, _| {
            let open = this.begin_loop(rewriter, consumer);
            rewriter.bind(found.loops[1].index, open.index);
            let total = this.total(rewriter, found, None);
            this.fused = Some((found.sink.results[0], total));
            rewriter.splice(this, &consumer.body);
            this.fused = None;
            rewriter.build.end_loop(open);
        });
    }

    /// A loop over the rows that keeps the results of `nodes`, which `write` builds.
    fn over_rows(
        &mut self,
        rewriter: &mut Rewriter,
        nodes: &[Node],
        fed: &[SinkId],
        write: impl FnOnce(&mut Self, &mut Rewriter, &[Node]),
    ) {
        let mut loops = self.begin_batch(rewriter).into_iter().collect_vec();
        loops.push(rewriter.begin_bare_loop(self.plan.rows));
        for sink in self.plan.outermost().sinks.iter().filter(|sink| fed.contains(&sink.id)) {
            rewriter.copy_sink(&mut Plain, &loops[0], sink, &rewriter.get_all(&sink.shape));
        }
        self.take_up_row(rewriter);
        let (height, mut kept, mut copied) = (loops.iter().map(|open| open.extent).collect_vec(), vec![], vec![]);
        for node in nodes.iter().filter(|node| !node.is_straight()) {
            for old in node.outputs().filter(|old| !self.plan.formulas.contains_key(old)) {
                let source = node.as_loop().and_then(|inner| inner.sinks.iter().find(|sink| sink.results[0] == old));
                let shape = [&height[..], &rewriter.get_all(rewriter.build.shape(old))].concat();
                let sink = rewriter.build.write_sink(&loops[0], rewriter.build.element(old), &shape);
                match source {
                    Some(source) if self.plan.product(source.id).is_some() => continue,
                    Some(source) if source.operator().is_none() && source.base().is_none() => {
                        self.copies.insert(source.id, sink.id);
                    }
                    _ => copied.push((old, sink.id)),
                }
                kept.push((old, sink.results[0]));
            }
        }
        write(self, rewriter, nodes);
        for (old, sink) in copied {
            let new = rewriter.get(old);
            let shape = rewriter.build.shape(new).to_vec();
            rewriter.build.each_cell(&shape, |build, cell| {
                let element = build.read(new, cell);
                build.emit(sink, &[&self.row[..], cell].concat(), &[element]);
            });
        }
        loops.into_iter().rev().for_each(|open| rewriter.build.end_loop(open));
        self.kept.extend(kept);
    }

    /// A loop that stores a whole product.
    fn lone_product(&mut self, rewriter: &mut Rewriter, found: &Found) {
        let shape = found.axes().iter().map(|parallel| rewriter.get(parallel.extent)).collect_vec();
        let depth = rewriter.get(found.loops[2].extent);
        let pieces = found.is_deep.then(|| cut_depth(&mut rewriter.build, &shape, depth));
        let outermost =
            pieces.map(|(count, _)| rewriter.build.begin_loop(count)).or_else(|| self.begin_batch(rewriter));
        let piece = pieces
            .zip(outermost.as_ref())
            .map(|((_, length), open)| rewriter.build.piece_of_length(open.index, depth, length));
        let mut loops = outermost.into_iter().collect_vec();
        loops.extend((found.form != Form::Columns).then(|| rewriter.begin_bare_loop(found.loops[0])));
        if !found.sums_rows() {
            self.take_up_row(rewriter);
        }
        loops.push(rewriter.begin_bare_loop(found.loops[1]));
        let total = self.total(rewriter, found, piece);
        let cells = rewriter.build.end_table(loops, total);
        let product = match pieces {
            None => cells,
            Some((count, _)) => rewriter.build.tabulate(&shape, |build, cell| {
                let open = build.begin_loop(count);
                let part = build.read(cells, &[&[open.index], cell].concat());
                reduce(build, open, found.sink, part)
            }),
        };
        match found.sums_rows() {
            true => rewriter.bind(found.sink.results[0], product),
            false => self.kept.push((found.sink.results[0], product)),
        }
    }

    /// One cell of a product, over all its terms or over the first and the count of `piece`.
    fn total(&mut self, rewriter: &mut Rewriter, found: &Found, piece: Option<(Value, Value)>) -> Value {
        let depth = found.loops[2];
        let role = if piece.is_some() { Role::Stepped } else { rewriter.build.values[depth.index].role };
        let open = rewriter.build.begin_loop_as(piece.map_or(rewriter.get(depth.extent), |piece| piece.1), role);
        let index = piece.map_or(open.index, |(first, _)| rewriter.build.binary(BinaryOp::Add, first, open.index));
        rewriter.bind(depth.index, index);
        if found.sums_rows() {
            self.take_up_row(rewriter);
        }
        rewriter.splice_nodes(self, found.nodes.iter().copied());
        let term = rewriter.get(found.term);
        reduce(&mut rewriter.build, open, found.sink, term)
    }

    fn begin_batch(&self, rewriter: &mut Rewriter) -> Option<OpenLoop> {
        let (batch, nodes) = self.plan.batch?;
        let open = rewriter.begin_bare_loop(batch);
        rewriter.splice_nodes(&mut Plain, nodes);
        Some(open)
    }

    /// Opens a loop like `old`, without the sinks of products.
    fn begin_loop(&self, rewriter: &mut Rewriter, old: &Loop) -> OpenLoop {
        let open = rewriter.begin_bare_loop(old);
        for sink in old.sinks.iter().filter(|sink| self.plan.product(sink.id).is_none()) {
            rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape));
        }
        open
    }

    /// Binds all that the row has made so far. Its checks are made again, since they may guard this stage's reads.
    fn take_up_row(&mut self, rewriter: &mut Rewriter) {
        let (batch, rows) = (self.plan.batch.map(|batch| batch.0), self.plan.rows);
        self.row = batch.into_iter().chain([rows]).map(|parallel| rewriter.get(parallel.index)).collect();
        for (at, node) in rows.body.nodes.iter().enumerate() {
            if node.is_straight() {
                let done = (at < self.done).then_some(node);
                rewriter.splice_nodes(self, done);
                continue;
            }
            for old in node.outputs().filter(|&old| self.is_made(old)).collect_vec() {
                let shape = rewriter.get_all(rewriter.build.shape(old));
                let loops = shape.iter().map(|&size| rewriter.build.begin_loop(size)).collect_vec();
                let cell = loops.iter().map(|open| open.index).collect_vec();
                let element = self.element(rewriter, old, &cell).unwrap_or(old);
                let new = rewriter.build.end_table(loops, element);
                rewriter.bind(old, new);
            }
        }
    }

    fn is_made(&self, old: Value) -> bool {
        let makes = |node: &Node| node.outputs().contains(&old);
        self.kept.iter().any(|kept| kept.0 == old)
            || (self.plan.formulas.contains_key(&old) && self.plan.rows.body.nodes[..self.done].iter().any(makes))
    }

    /// A cell of what an earlier stage made.
    fn element(&mut self, rewriter: &mut Rewriter, old: Value, cell: &[Value]) -> Option<Value> {
        if let Some((_, total)) = self.fused.filter(|fused| fused.0 == old) {
            return Some(total);
        }
        if let Some(&(_, array)) = self.kept.iter().find(|kept| kept.0 == old) {
            return Some(rewriter.build.read(array, &[&self.row[..], cell].concat()));
        }
        let formula = self.plan.formulas.get(&old).filter(|_| self.is_made(old))?;
        rewriter.bind(formula.index, cell[0]);
        rewriter.splice_nodes(self, formula.nodes.iter().copied());
        Some(rewriter.get(formula.element))
    }
}

/// Ends a loop that reduces `term` by the operator of `like`, and gives the total.
fn reduce(build: &mut Builder, open: OpenLoop, like: &Sink, term: Value) -> Value {
    let sink = build.sink(&open, like.kind.clone(), &[build.element(term)], &[]);
    build.emit(sink.id, &[], &[term]);
    build.end_loop(open);
    sink.results[0]
}

/// The number of pieces, and their length.
fn cut_depth(build: &mut Builder, shape: &[Value], depth: Value) -> (Value, Value) {
    let cells: i128 = shape.iter().map(|&size| build.values.estimate(size).unwrap_or(1)).product();
    let wanted = 1 << (PARTIAL_CELLS / cells.max(1)).clamp(1, MOST_PIECES).ilog2();
    let steps = build.pieces(depth, wanted * STEP as i64);
    let [step, least, most, less] =
        [STEP as i64, SHORTEST_PIECE, MOST_DEPTH as i64, -1].map(|size| build.integer(size));
    let length = build.binary(BinaryOp::Mul, steps, step);
    let length = build.binary(BinaryOp::Max, length, least);
    let length = build.binary(BinaryOp::Min, length, most);
    let padding = build.binary(BinaryOp::Add, length, less);
    let padded = build.binary(BinaryOp::Add, depth, padding);
    let count = build.binary(BinaryOp::FloorDiv, padded, length);
    (build.size(count), length)
}
