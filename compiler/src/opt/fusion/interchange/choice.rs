//! Finds a reduction inside a map that would be better outside it.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::nest::Nest;
use super::{Interchange, SHORT, is_cheap, is_short, strides};
use crate::ir::{Loop, Node, Op, Value, Values};
use crate::mapping::Work;
use crate::opt::fusion::bucket::{Keys, compared_with};
use crate::opt::fusion::wide::{MOST_TOTALS, rereads_long_rows};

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

/// Looks for a reduction to move outside `path`, whose outermost loop defines `inside`.
pub(super) fn find<'a>(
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
            let is_shared = |node: &&Node| matches!(&node.op, Op::Read { array, indices } if is_outside(array) && *indices == [inner.index] && values[*array].shape == [inner.extent]);
            let shared = inner.body.nodes.iter().filter(|node| pass.on_cpu && is_shared(node)).collect();
            return Some(Nest { levels, reduction: inner, shared, fills_rows: shares_keys(path, inner) });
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

pub(super) fn compares_with(reduction: &Loop, index: Value, values: &Values) -> bool {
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
    (is_short(map, values) || compares_with(map, map.index, values))
        && node.outputs().chain(target.outputs()).all(is_small)
        && work(node) * SLIGHT_SHARE <= work(target)
        && !node.any(&mut Node::is_running)
        && node.overwrites().is_empty()
        && values.firm_estimate(map.extent).is_some()
}
