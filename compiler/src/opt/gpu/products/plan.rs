//! Finds the products in a loop over rows, and cuts its body into stages around them.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Loop, Node, Op, Role, Sink, SinkId, Value, Values};
use crate::mapping::{COLUMN, DEPTH, Feeds, MOST_DEPTH, Product, ROW, Term, needed};

/// A block that reduces its rows runs through all their columns, so it takes this many rows to fill a GPU.
const LEAST_REDUCED_ROWS: i128 = 8192;
const FEW_COLUMNS: i128 = 256;

/// So few cells leave most of a GPU idle, unless the terms of each are shared out too.
const FEW_CELLS: i128 = 512 << 10;
const LEAST_SHARED_DEPTH: i128 = 2048;

/// Up to these sizes, a thread for each row finds a product's matrix, or its totals, in shared memory.
const CACHED_CELLS: i128 = 1536;
const SHARED_TOTALS: i128 = 1024;

/// Fewer rows than this are summed by a thread for each column, with no pieces.
const LEAST_SUMMED_ROWS: i128 = 256;

/// The most operations that are repeated to save keeping an element.
const MOST_FORMULA_COST: usize = 16;

pub struct Plan<'a> {
    /// A loop that does nothing but run the rows, and its nodes before them.
    pub batch: Option<(&'a Loop, &'a [Node])>,
    pub rows: &'a Loop,
    pub stages: Vec<Stage<'a>>,
    /// The vectors whose elements later stages compute again.
    pub formulas: FxHashMap<Value, Formula<'a>>,
}

pub enum Stage<'a> {
    /// These nodes of the row, without their products.
    Rest(Range<usize>),
    /// A product, which follows so many of the row's nodes. If `is_fused`, it also runs the next, which uses it.
    Product { found: Found<'a>, after: usize, is_fused: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// `loop column { loop depth { emit total } }`
    Dots,
    /// `loop depth { loop column { emit totals[column] } }`
    Rows,
    /// `loop row { loop column { emit totals[row, column] } }`, with the loop around it all as the depth.
    Outer,
    /// `loop column { emit totals[column] }`, likewise. It has one row, and its loop over columns stands for both.
    Columns,
}

pub struct Found<'a> {
    pub form: Form,
    /// The loops over its rows, columns and depth.
    pub loops: [&'a Loop; 3],
    pub sink: &'a Sink,
    pub term: Value,
    /// What the term needs from its two inner loops.
    pub nodes: Vec<&'a Node>,
    /// Whether each cell's terms are cut into pieces.
    pub is_deep: bool,
}

pub struct Formula<'a> {
    pub index: Value,
    pub nodes: Vec<&'a Node>,
    pub element: Value,
}

impl Found<'_> {
    /// Whether it reduces over the rows of the loop that it is in.
    pub fn sums_rows(&self) -> bool {
        matches!(self.form, Form::Outer | Form::Columns)
    }

    /// The loops over the axes of its result.
    pub fn axes(&self) -> &[&Loop] {
        &self.loops[usize::from(self.form == Form::Columns)..2]
    }

    fn is_large(&self, values: &Values) -> bool {
        let [height, width, depth] = self.loops.map(|parallel| values.estimate(parallel.extent).unwrap_or(0));
        match self.form {
            Form::Dots | Form::Rows => width * depth > CACHED_CELLS,
            Form::Outer => height * width > SHARED_TOTALS,
            Form::Columns => true,
        }
    }
}

impl<'a> Plan<'a> {
    pub fn of(node: &'a Node, values: &Values) -> Option<Self> {
        let outermost = node.as_loop()?;
        Self::within(node, None, outermost, values).or_else(|| {
            let (last, before) = outermost.body.nodes.split_last()?;
            let rows = last.as_loop().filter(|rows| rows.sinks.is_empty() && before.iter().all(Node::is_straight))?;
            Self::within(node, Some((outermost, before)), rows, values)
        })
    }

    fn within(node: &'a Node, batch: Option<(&'a Loop, &'a [Node])>, rows: &'a Loop, values: &Values) -> Option<Self> {
        let nodes = &rows.body.nodes;
        let products = (0..nodes.len()).map(|at| products_in(rows, at, batch.is_some(), values)).collect_vec();
        // A loop that reduces reads its rows again in each stage, which a small product does not repay.
        let only_writes = rows.sinks.iter().all(|sink| sink.operator().is_none());
        let inside = products
            .iter()
            .flatten()
            .any(|found| only_writes || found.is_large(values))
            .then(|| node.definitions(values))?;
        let is_outer = |size: &Value| !inside.contains(size);
        let mut sizes = nodes.iter().flat_map(Node::outputs).flat_map(|output| &values[output].shape);
        let loops = products.iter().flatten().flat_map(|found| found.loops);
        let is_regular = sizes.all(is_outer)
            && loops.map(|parallel| &parallel.extent).all(is_outer)
            && !Feeds::of(nodes).all.iter().any(|feed| feed.is_running)
            && !node.any(&mut |node| matches!(node.op, Op::Print { .. } | Op::Extern { .. }));
        let mut plan = is_regular.then(|| Self { batch, rows, stages: Vec::new(), formulas: FxHashMap::default() })?;
        plan.cut(products, values);
        plan.formulas = plan.rest().flat_map(formulas).collect();
        // Each sink must end up in exactly one of the new loops.
        let fed = plan.stages.iter().flat_map(|stage| plan.fed(stage)).sorted();
        let sinks = plan.outermost().sinks.iter().map(|sink| sink.id).filter(|&sink| plan.product(sink).is_none());
        fed.eq(sinks.sorted()).then_some(plan)
    }

    pub fn outermost(&self) -> &'a Loop {
        self.batch.map_or(self.rows, |batch| batch.0)
    }

    /// The sinks of the outermost loop that a stage feeds.
    pub fn fed(&self, stage: &Stage) -> Vec<SinkId> {
        let nodes = match *stage {
            Stage::Rest(ref range) => range.clone(),
            Stage::Product { after, is_fused, .. } => after..after + usize::from(is_fused),
        };
        let sinks = self.rows.body.nodes[nodes].iter().flat_map(Node::outer_sinks);
        sinks.filter(|&sink| self.product(sink).is_none()).unique().collect()
    }

    pub fn product(&self, sink: SinkId) -> Option<&Found<'a>> {
        self.stages.iter().find_map(|stage| match stage {
            Stage::Product { found, .. } if found.sink.id == sink => Some(found),
            _ => None,
        })
    }

    /// At most how much is kept for one iteration of the outermost loop.
    pub fn kept_bytes(&self, values: &Values) -> i128 {
        let size = |size: &Value| values.estimate(*size).unwrap_or(i32::MAX.into()).max(1);
        let bytes = |value: Value, shape: &[Value]| {
            shape.iter().map(size).fold(values[value].element.bytes() as i128, i128::saturating_mul)
        };
        let (mut arrays, mut total) = (FxHashSet::default(), 0_i128);
        arrays.extend(self.rows.body.nodes.iter().flat_map(Node::outputs).filter(|&output| values.is_array(output)));
        for stage in &self.stages {
            if let Stage::Product { found, is_fused, .. } = stage {
                arrays.remove(&found.sink.results[0]);
                if !is_fused && !found.sums_rows() {
                    total += bytes(found.term, &[found.loops[1].extent]);
                }
            }
        }
        let arrays = arrays.into_iter().filter(|array| !self.formulas.contains_key(array));
        let total = arrays.map(|array| bytes(array, &values[array].shape)).fold(total, i128::saturating_add);
        total.saturating_mul(self.batch.map_or(1, |_| size(&self.rows.extent)))
    }

    /// The nodes that are not fused with a product.
    fn rest(&self) -> impl Iterator<Item = &'a Node> {
        self.stages.iter().flat_map(|stage| match stage {
            Stage::Rest(range) => &self.rows.body.nodes[range.clone()],
            Stage::Product { .. } => &[],
        })
    }

    fn cut(&mut self, products: Vec<Vec<Found<'a>>>, values: &Values) {
        let (count, mut placed) = (products.len(), Vec::new());
        for (at, in_node) in products.into_iter().enumerate() {
            let is_alone = in_node.len() == 1;
            placed.extend(in_node.into_iter().map(|found| match self.consumer(&found, at, values) {
                _ if found.sums_rows() => (count, false, found),
                Some(consumer) if is_alone => (consumer, true, found),
                _ => (at, false, found),
            }));
        }
        // One loop can be fused with one product, once the others that it uses are there.
        let mut placed = placed.into_iter().sorted_by_key(|&(after, is_fused, _)| (after, is_fused)).peekable();
        let mut start = 0;
        while let Some((after, is_fused, found)) = placed.next() {
            let is_fused = is_fused && placed.peek().is_none_or(|next| next.0 != after);
            self.stages.extend((start < after).then_some(Stage::Rest(start..after)));
            self.stages.push(Stage::Product { found, after, is_fused });
            start = after + usize::from(is_fused);
        }
        self.stages.extend((start < count).then_some(Stage::Rest(start..count)));
    }

    /// The position of the loop that is the only one to use a product, a column at a time.
    fn consumer(&self, found: &Found, at: usize, values: &Values) -> Option<usize> {
        let (nodes, result, [_, columns, depth]) = (&self.rows.body.nodes, found.sink.results[0], found.loops);
        let uses = |node: &Node| {
            let mut uses = 0;
            node.uses(&mut |value| uses += usize::from(value == result));
            uses
        };
        let at = if found.form == Form::Dots {
            at
        } else {
            nodes.iter().positions(|node| uses(node) > 0).exactly_one().ok()?
        };
        let consumer = nodes[at].as_loop().filter(|consumer| consumer.extent == columns.extent)?;
        let mut reads = 0;
        nodes[at].walk(&mut |node| {
            reads += usize::from(
                matches!(&node.op, Op::Read { array, indices } if *array == result && indices[..] == [consumer.index]),
            );
        });
        let is_product = |node: &Node| {
            node.as_loop().is_some_and(|inner| inner.index == depth.index && inner.sinks.len() == 1)
                && node.outer_sinks().is_empty()
        };
        let only_writes =
            |id: &SinkId| self.outermost().sinks.iter().any(|sink| sink.id == *id && sink.operator().is_none());
        let rows = [self.rows].into_iter().chain(self.batch.map(|batch| batch.0));
        let rows = rows.map(|rows| values.estimate(rows.extent).unwrap_or(1)).fold(1, i128::saturating_mul);
        let is_narrow = values.estimate(columns.extent).is_some_and(|columns| columns <= FEW_COLUMNS);
        let can_fuse = (found.form == Form::Dots || reads == uses(&nodes[at]))
            && !found.is_deep
            && Product::can_consume(consumer, consumer.body.nodes.iter().filter(|node| !is_product(node)), values)
            && nodes[at].outer_sinks().iter().all(only_writes)
            && (rows >= LEAST_REDUCED_ROWS || is_narrow || consumer.sinks.iter().all(|sink| sink.operator().is_none()));
        can_fuse.then_some(at)
    }
}

/// The products whose two inner loops are the row's node `at` and a loop directly in it.
fn products_in<'a>(rows: &'a Loop, at: usize, in_batch: bool, values: &Values) -> Vec<Found<'a>> {
    let (row, mut found) = (&rows.body.nodes, Vec::new());
    let Some(outer) = row[at].as_loop() else { return found };
    found.extend((0..outer.body.nodes.len()).filter_map(|last| columns_at(rows, &row[..at], outer, last, values)));
    for (position, inner) in outer.body.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, node.as_loop()?))) {
        for (last, emit) in inner.body.nodes.iter().enumerate() {
            let before = [&row[..at], &outer.body.nodes[..position], &inner.body.nodes[..last]];
            let product = product_at(emit, [rows, outer, inner], before, values);
            found.extend(product.filter(|found| !in_batch || !found.is_deep));
        }
    }
    found
}

/// The totals of columns that are too many for shared memory, if node `last` of their loop feeds them.
fn columns_at<'a>(
    rows: &'a Loop,
    before: &'a [Node],
    columns: &'a Loop,
    last: usize,
    values: &Values,
) -> Option<Found<'a>> {
    let Op::Emit { sink, indices, values: emitted } = &columns.body.nodes[last].op else { return None };
    let sink = rows.sinks.iter().find(|own| own.id == *sink && own.shape == [columns.extent])?;
    let [depth, width] = [rows, columns].map(|parallel| values.estimate(parallel.extent).unwrap_or(0));
    let fits = indices[..] == [columns.index]
        && width > SHARED_TOTALS
        && depth >= LEAST_SUMMED_ROWS
        && Product::can_reduce(sink, values)
        && is_fed_once(rows, sink);
    let is_given = |value: Value| before.iter().any(|node| node.outputs().contains(&value));
    let nodes = needed(&fits.then(|| columns.body.nodes[..last].iter().collect_vec())?, emitted, is_given, |_| true)?;
    Some(Found { form: Form::Columns, loops: [columns, columns, rows], sink, term: emitted[0], nodes, is_deep: true })
}

fn is_fed_once(owner: &Loop, sink: &Sink) -> bool {
    let mut emits = 0;
    owner.body.walk(&mut |node| emits += usize::from(node.emits_to(sink.id)));
    emits == 1
}

/// `before` has the nodes that precede an emit in each loop of its nest.
fn product_at<'a>(emit: &Node, nest: [&'a Loop; 3], before: [&'a [Node]; 3], values: &Values) -> Option<Found<'a>> {
    let (Op::Emit { sink, indices, values: emitted }, [rows, outer, inner]) = (&emit.op, nest) else { return None };
    let (level, sink) = nest
        .iter()
        .enumerate()
        .find_map(|(level, owner)| Some((level, owner.sinks.iter().find(|own| own.id == *sink)?)))?;
    let (form, loops, axes) = match level {
        2 => (Form::Dots, nest, Vec::new()),
        1 => (Form::Rows, [rows, inner, outer], vec![inner]),
        _ if indices.first() == Some(&outer.index) => (Form::Outer, [outer, inner, rows], vec![outer, inner]),
        _ => (Form::Outer, [inner, outer, rows], vec![inner, outer]),
    };
    let fits = is_fed_once(nest[level], sink)
        && !emit.is_running()
        && axes.iter().map(|axis| (&axis.index, &axis.extent)).eq(indices.iter().zip(&sink.shape))
        && Product::can_reduce(sink, values)
        && Product::repays(loops.map(|parallel| parallel.extent), form == Form::Outer, values);
    let made = fits.then(|| before[0].iter().filter(|node| !node.is_straight()).flat_map(Node::outputs))?;
    let along_rows = if form == Form::Outer { DEPTH } else { ROW };
    let given = loops.iter().map(|parallel| parallel.index).zip([ROW, COLUMN, DEPTH]);
    let given = given.chain(made.map(|value| (value, along_rows)));
    let term = Term::of(emitted[0], &before.into_iter().flatten().collect_vec(), given)?;
    let nodes = term.nodes.into_iter().filter(|&node| !before[0].iter().any(|early| std::ptr::eq(early, node)));
    let [height, width, depth] = loops.map(|parallel| values.estimate(parallel.extent).unwrap_or(0));
    let is_deep = depth > MOST_DEPTH as i128 || (height * width < FEW_CELLS && depth >= LEAST_SHARED_DEPTH);
    (!is_deep || values[loops[2].index].role != Role::InOrder).then_some(())?;
    Some(Found { form, loops, sink, term: emitted[0], nodes: nodes.collect(), is_deep })
}

/// The vectors that a loop makes by a few operations for each element.
fn formulas(node: &Node) -> Vec<(Value, Formula<'_>)> {
    let Some(parallel) = node.as_loop() else { return Vec::new() };
    let nodes = parallel.body.nodes.iter().collect_vec();
    let formula = |(at, node): (usize, &&Node)| {
        let Op::Emit { sink, indices, values: emitted } = &node.op else { return None };
        let sink = parallel.sinks.iter().find(|own| own.id == *sink && own.operator().is_none())?;
        let is_map = sink.base().is_none() && indices[..] == [parallel.index] && sink.shape == [parallel.extent];
        let nodes = needed(&nodes[..at], emitted, |_| false, |_| true).filter(|_| is_map)?;
        let cost = nodes.iter().map(|node| if let Op::Scalar(expr) = node.op { expr.cost() } else { 1 });
        let is_cheap = cost.sum::<usize>() <= MOST_FORMULA_COST;
        is_cheap.then_some((sink.results[0], Formula { index: parallel.index, nodes, element: emitted[0] }))
    };
    nodes.iter().enumerate().filter_map(formula).collect()
}
