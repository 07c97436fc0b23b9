//! Swaps a map and a reduction.
//!
//! A map of long reductions becomes one reduction of arrays, so that the long axis is walked once and can fuse. A short
//! reduction of long rows becomes a map of reductions, for the same reason.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bucket::{Keys, compared_with};
use super::wide::{MOST_TOTALS, rereads_long_rows};
use crate::ir::{Block, Builder, Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkId, Value, Values};
use crate::mapping::Work;
use crate::opt::apply;

/// A map this small cannot keep a machine busy, so any long reduction inside it goes outside.
const FEW_CELLS: usize = 64;

/// A few rows of totals with no more cells than this stay in a cache, or in a GPU's shared memory.
const CACHED_CELLS: usize = 4096;

/// The most cells in buckets that are filled by rows, of which each thread keeps copies.
const BUCKET_CELLS: usize = 1 << 16;

/// The least rows and cells of a sum of outer products that repay tiles.
const TILED_ROWS: i128 = 24;
const TILED_CELLS: usize = 256;

/// So many long rows can be read side by side, a cell at a time.
const STREAMS: usize = 256;

/// The most cells that each position keeps for a later reduction, which takes so many times the work.
const KEPT_CELLS: usize = 1024;
const SLIGHT_SHARE: f64 = 16.0;

/// An extent above this is long.
const SHORT: i128 = 4096;

pub fn interchange(program: &mut Program, on_cpu: bool) -> bool {
    let keys = Keys::of(program);
    let mut pass = Interchange { keys: &keys, on_cpu, in_kernel: false, changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Interchange<'a> {
    keys: &'a Keys,
    on_cpu: bool,
    in_kernel: bool,
    changed: bool,
}

/// A reduction, and the loops around it with the nodes of each that it needs.
struct Nest<'a> {
    levels: Vec<(&'a Loop, Vec<&'a Node>)>,
    reduction: &'a Loop,
    /// Whether the position follows the reduction's own indices, so that a bucket is a row with a cell for each.
    fills_rows: bool,
}

impl Pass for Interchange<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(parallel) = &node.op else { return rewriter.copy(self, node) };
        let (in_kernel, keys) = (std::mem::replace(&mut self.in_kernel, true), self.keys);
        if let Some(row) = reduced_row(node, in_kernel, &rewriter.build) {
            self.changed = true;
            reduce_each_cell(rewriter, parallel, row);
        } else if !in_kernel
            && let Some(nest) =
                find(&mut vec![parallel], &node.definitions(&rewriter.build.values), self, &rewriter.build.values)
            && !node.prints()
        {
            self.changed = true;
            let totals = nest.reduce_all(rewriter);
            rewriter.copy(&mut LookUp { nest: &nest, totals }, node);
        } else if in_kernel && keys.shrink(self, rewriter, node, parallel) {
            self.changed = true;
        } else {
            self.in_kernel = in_kernel || !(self.on_cpu && has_heavy_rows(node, &rewriter.build.values));
            rewriter.copy(self, node);
        }
        self.in_kernel = in_kernel;
    }
}

pub(super) fn is_short(level: &Loop, values: &Values) -> bool {
    values[level.extent].range.1 <= SHORT
}

/// Whether a few rows each filter a long array, as in `[fit(x[y == c]) for c in 0..k]`. Their loops then fuse as outermost ones do.
pub(super) fn has_heavy_rows(node: &Node, values: &Values) -> bool {
    node.as_loop().is_some_and(|rows| is_short(rows, values) && filters_long_rows(&rows.body, values))
}

pub(super) fn filters_long_rows(body: &Block, values: &Values) -> bool {
    body.nodes.iter().filter_map(Node::as_loop).any(|inner| {
        values.firm_estimate(inner.extent).is_some_and(|length| length > SHORT)
            && inner.sinks.iter().any(|sink| inner.is_filtered(sink))
    })
}

/// The loop over a row's cells, if `node` reduces rows and would be better inside that loop.
fn reduced_row<'a>(node: &'a Node, in_kernel: bool, build: &Builder) -> Option<&'a Loop> {
    let (reduction, values) = (node.as_loop()?, &build.values);
    let ([sink], (last, before)) = (&reduction.sinks[..], reduction.body.nodes.split_last()?) else { return None };
    let row = last.as_loop().filter(|row| row.sinks.is_empty() && sink.shape == [row.extent])?;
    let (emit, work) = row.body.nodes.split_last()?;
    let pays = match in_kernel {
        true => strides(reduction, row) == (false, true),
        false => is_short(reduction, values) && !is_short(row, values),
    };
    let is_swappable = sink.operator().is_some()
        && matches!(&emit.op, Op::Emit { indices, .. } if emit.emits_to(sink.id) && indices == &[row.index])
        && before.iter().all(|node| is_cheap(node) && !matches!(node.op, Op::Check { .. }))
        && work.iter().all(|node| node.outer_sinks().is_empty());
    (pays && is_swappable && !node.is_observable(&build.interface)).then_some(row)
}

fn reduce_each_cell(rewriter: &mut Rewriter, reduction: &Loop, row: &Loop) {
    let (sink, outer) = (&reduction.sinks[0], rewriter.begin_bare_loop(row));
    let inner = rewriter.begin_bare_loop(reduction);
    let Sink { results: totals, .. } = rewriter.copy_sink(&mut Plain, &inner, sink, &[]);
    rewriter.splice_nodes(&mut Plain, &reduction.body.nodes[..reduction.body.nodes.len() - 1]);
    rewriter.splice(&mut Narrow(sink.id), &row.body);
    rewriter.build.end_loop(inner);
    for (&old, total) in sink.results.iter().zip(totals) {
        let cells = rewriter.build.write_sink(&outer, rewriter.build.element(total), &[outer.extent]);
        rewriter.build.emit(cells.id, &[outer.index], &[total]);
        rewriter.bind(old, cells.results[0]);
    }
    rewriter.build.end_loop(outer);
}

/// Drops the indices of the emits to one sink.
struct Narrow(SinkId);

impl Pass for Narrow {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, values, .. } if *sink == self.0 => {
                rewriter.build.emit(rewriter.sink(*sink), &[], &rewriter.get_all(values));
            }
            _ => rewriter.copy(self, node),
        }
    }
}

/// Whether `reduction` runs down a column that `map` picks, and whether it runs along a row that `map` picks.
fn strides(reduction: &Loop, map: &Loop) -> (bool, bool) {
    let (mut by_column, mut by_row) = (false, false);
    reduction.body.walk(&mut |node| {
        if let Op::Read { indices, .. } = &node.op {
            let axis_of = |index| indices.iter().position(|&other| other == index);
            if let Some((reduced, picked)) = axis_of(reduction.index).zip(axis_of(map.index)) {
                by_column |= reduced < picked;
                by_row |= reduced > picked;
            }
        }
    });
    (by_column, by_row)
}

/// Whether it may be repeated freely.
fn is_cheap(node: &Node) -> bool {
    matches!(node.op, Op::Read { .. } | Op::Check { .. }) || matches!(node.op, Op::Scalar(expr) if expr.cost() == 1)
}

/// Looks for a reduction to move outside `path`, whose outermost loop defines `inside`.
fn find<'a>(
    path: &mut Vec<&'a Loop>,
    inside: &FxHashSet<Value>,
    pass: &Interchange,
    values: &Values,
) -> Option<Nest<'a>> {
    let is_outside = |value: &Value| !inside.contains(value);
    for node in &path[path.len() - 1].body.nodes {
        let Some(inner) = node.as_loop().filter(|inner| is_outside(&inner.extent)) else { continue };
        let is_movable = !inner.sinks.is_empty()
            && inner.sinks.iter().all(|sink| {
                let mut captures = false;
                if let Some(lambda) = sink.lambda() {
                    let own: FxHashSet<_> =
                        lambda.body.nodes.iter().flat_map(|node| node.definitions(values)).collect();
                    let is_own =
                        |value| own.contains(&value) || lambda.left.contains(&value) || lambda.right.contains(&value);
                    lambda.body.uses(&mut |value| captures |= !is_outside(&value) && !is_own(value));
                }
                sink.operator().is_some()
                    && sink.is_commutative()
                    && !captures
                    && sink.shape.iter().chain(sink.identity()).all(is_outside)
            })
            && node.outer_sinks().is_empty()
            && !node.any(&mut Node::is_running);
        if is_movable
            && (pays(path, inner, pass.keys, values)
                || (pass.on_cpu
                    && (rereads_long_rows(path, inner, values) || sums_outer_products(path, inner, values))))
            && let Some(levels) = prerequisites(path, node, pass.on_cpu, values)
        {
            return Some(Nest { levels, reduction: inner, fills_rows: shares_keys(path, inner) });
        }
        path.push(inner);
        if let Some(nest) = find(path, inside, pass, values) {
            return Some(nest);
        }
        path.pop();
    }
    None
}

fn pays(path: &[&Loop], reduction: &Loop, keys: &Keys, values: &Values) -> bool {
    let innermost = path[path.len() - 1];
    let is_bucket = |at: usize| {
        let key = keys.guarding(&reduction.body, path[at].index, values);
        key.is_some_and(|key| !varying_with(&path[at..], reduction).contains(&key))
    };
    if (0..path.len()).any(is_bucket) {
        return true;
    }
    if is_short(reduction, values) {
        return false;
    }
    let extents = path.iter().map(|level| level.extent).collect_vec();
    let sizes = reduction.sinks.iter().flat_map(|sink| &sink.shape).copied();
    let at_most = |shape: &[Value], most: usize| values.cells(shape).is_some_and(|cells| cells <= most);
    let all_sizes = extents.iter().copied().chain(sizes).collect_vec();
    let most_columns = if strides(reduction, innermost).1 { STREAMS } else { SHORT as usize };
    if shares_keys(path, reduction) && at_most(&extents, most_columns) && at_most(&all_sizes, BUCKET_CELLS) {
        return true;
    }
    // Each position would read all the rows again, as in a product with a one-hot matrix.
    let rereads_rows = all_sizes.len() > extents.len()
        && (at_most(&extents, FEW_CELLS) || compares_with(reduction, innermost.index, values))
        && path.iter().all(|level| !strides(reduction, level).1);
    if at_most(&all_sizes, if rereads_rows { CACHED_CELLS } else { FEW_CELLS }) {
        return true;
    }
    // Otherwise only where the reduction strides down columns that every level of the map picks.
    path.iter().all(|level| strides(reduction, level) == (true, false))
}

/// Whether a short reduction, as over a batch, still has enough rows and cells for a CPU's register tiles.
fn sums_outer_products(path: &[&Loop], reduction: &Loop, values: &Values) -> bool {
    let ([level], [sink]) = (path, &reduction.sinks[..]) else { return false };
    let walks_column = |node: &Node| {
        matches!(&node.op, Op::Read { indices, .. }
            if matches!(indices[..], [row, column] if values.follows(row, reduction.index) && column == level.index))
    };
    let cells = values.estimated_cells(&[&[level.extent], &sink.shape[..]].concat());
    sink.shape.len() == 1
        && is_short(level, values)
        && cells.is_some_and(|cells| (TILED_CELLS..=MOST_TOTALS).contains(&cells))
        && values.firm_estimate(reduction.extent).is_some_and(|rows| rows >= TILED_ROWS)
        && reduction.body.any(&mut { walks_column })
}

/// What may differ between the positions of a map, for one row of a reduction inside it.
fn varying_with(path: &[&Loop], reduction: &Loop) -> FxHashSet<Value> {
    let mut varying = FxHashSet::from_iter(path.iter().map(|level| level.index));
    path[0].body.walk(&mut |node| {
        let mut varies = !node.blocks().is_empty();
        node.operands(&mut |operand| varies |= varying.contains(operand));
        varying.extend(node.outputs().chain(node.parameters()).filter(|&own| varies && own != reduction.index));
    });
    varying
}

/// Whether a reduction fills buckets, by keys that are the same at every position of the map.
fn shares_keys(path: &[&Loop], reduction: &Loop) -> bool {
    let (varying, mut keys) = (varying_with(path, reduction), Vec::new());
    reduction.body.walk(&mut |node| match &node.op {
        Op::Emit { sink, indices, .. } if reduction.sinks.iter().any(|own| own.id == *sink) => keys.push(indices),
        _ => {}
    });
    keys.iter().all(|cell| matches!(cell[..], [key] if !varying.contains(&key)))
}

fn compares_with(reduction: &Loop, index: Value, values: &Values) -> bool {
    reduction
        .body
        .any(&mut |node| matches!(node.results[..], [result] if compared_with(result, index, values).is_some()))
}

/// For each level, the nodes that must be repeated for `target`, provided that they are cheap. Where it `keeps` what the
/// outermost level's other nodes give, those need only be slight beside `target`.
fn prerequisites<'a>(
    path: &[&'a Loop],
    target: &Node,
    keeps: bool,
    values: &Values,
) -> Option<Vec<(&'a Loop, Vec<&'a Node>)>> {
    let mut needed: FxHashSet<_> = target.free_values(values).into_iter().map(|value| values.owner(value)).collect();
    let mut child = target.as_loop()?.index;
    let mut levels = Vec::new();
    for &level in path.iter().rev() {
        let earlier =
            level.body.nodes.iter().take_while(|node| node.as_loop().is_none_or(|inner| inner.index != child));
        let mut nodes = Vec::new();
        for node in earlier.collect_vec().into_iter().rev() {
            if matches!(node.op, Op::Check { .. }) || node.outputs().any(|output| needed.contains(&output)) {
                if !(is_cheap(node)
                    || (keeps && level.index == path[0].index && is_keepable(node, target, level, values)))
                {
                    return None;
                }
                node.uses(&mut |value| _ = needed.insert(values.owner(value)));
                nodes.insert(0, node);
            }
        }
        levels.insert(0, (level, nodes));
        child = level.index;
    }
    Some(levels)
}

/// Whether a node's results could be stored for each position of a map, ahead of a far longer reduction.
fn is_keepable(node: &Node, target: &Node, map: &Loop, values: &Values) -> bool {
    let work = |node: &Node| Work::of(std::slice::from_ref(node), values, &|_| true).estimate(values);
    let is_small = |array: Value| values.cells(&values[array].shape).is_some_and(|cells| cells <= KEPT_CELLS);
    is_short(map, values)
        && node.outputs().chain(target.outputs()).all(is_small)
        && work(node) * SLIGHT_SHARE <= work(target)
        && !node.any(&mut Node::is_running)
        && node.overwrites().is_empty()
        && values.firm_estimate(map.extent).is_some()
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
    fn reduce_all(&self, rewriter: &mut Rewriter) -> Vec<Value> {
        let kept = self.keep_costly(rewriter);
        let mut open = vec![rewriter.begin_bare_loop(self.reduction)];
        let mut totals = Vec::new();
        for sink in &self.reduction.sinks {
            let shape = self.beside(&self.levels.iter().map(|(level, _)| level.extent).collect_vec(), &sink.shape);
            totals.extend(rewriter.copy_sink(&mut Plain, &open[0], sink, &rewriter.get_all(&shape)).results);
        }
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
struct LookUp<'a> {
    nest: &'a Nest<'a>,
    totals: Vec<Value>,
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
