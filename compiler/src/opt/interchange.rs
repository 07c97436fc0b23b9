//! Turns a map of long reductions into one reduction of arrays, so that the long axis is walked once and can fuse.
//!
//! Where the reduction keeps only `key == j`, the map over `j` then shrinks to that one `j`, which leaves a bucket.

use itertools::Itertools;
use raddle_value::ScalarType;
use rustc_hash::FxHashSet;

use super::apply;
use crate::ir::{BinaryOp, Block, Def, Expr, Loop, Node, Op, Pass, Plain, Program, Rewriter, Value, Values};

/// A map this small cannot keep a machine busy, so any long reduction inside it goes outside.
const FEW_CELLS: usize = 64;

/// An extent above this is long.
const SHORT: i128 = 4096;

pub fn interchange(program: &mut Program) -> bool {
    let mut pass = Interchange { in_kernel: false, changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Interchange {
    in_kernel: bool,
    changed: bool,
}

/// A reduction, and the loops around it with the nodes of each that it needs.
struct Nest<'a> {
    levels: Vec<(&'a Loop, Vec<&'a Node>)>,
    reduction: &'a Loop,
}

impl Pass for Interchange {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(parallel) = &node.op else { return rewriter.copy(self, node) };
        if self.in_kernel {
            return match sole_iteration(parallel, &rewriter.build.values) {
                Some(key) => self.run_one(rewriter, parallel, key),
                None => rewriter.copy(self, node),
            };
        }
        self.in_kernel = true;
        let values = &rewriter.build.values;
        match find(&mut vec![parallel], &node.definitions(), values).filter(|_| !node.prints()) {
            Some(nest) => {
                self.changed = true;
                let totals = nest.reduce_all(rewriter);
                rewriter.copy(&mut LookUp { nest: &nest, totals }, node);
            }
            None => rewriter.copy(self, node),
        }
        self.in_kernel = false;
    }
}

impl Interchange {
    /// Builds only the iteration whose index is `key`.
    fn run_one(&mut self, rewriter: &mut Rewriter, parallel: &Loop, key: Value) {
        self.changed = true;
        let (extent, zero) = (rewriter.get(parallel.extent), rewriter.build.integer(0));
        let has_any = rewriter.build.binary(BinaryOp::Lt, zero, extent);
        let (varying, fixed) = partition_by_index(parallel);
        rewriter.branch(has_any, |rewriter, taken| {
            if taken {
                rewriter.splice_nodes(self, fixed.iter().copied());
                let key = rewriter.build.cast(ScalarType::I64, rewriter.get(key));
                let in_bounds = rewriter.build.in_bounds(key, extent);
                rewriter.bind(parallel.index, key);
                rewriter.branch(in_bounds, |rewriter, taken| {
                    rewriter.splice_nodes(self, varying.iter().copied().filter(|_| taken));
                    Vec::new()
                });
            }
            Vec::new()
        });
    }
}

/// A loop's nodes that depend on its index or emit, and the others.
fn partition_by_index(parallel: &Loop) -> (Vec<&Node>, Vec<&Node>) {
    let mut varying = FxHashSet::from_iter([parallel.index]);
    parallel.body.nodes.iter().partition(|node| {
        let mut varies = !node.outer_sinks().is_empty();
        node.uses(&mut |value| varies |= varying.contains(&value));
        varying.extend(node.outputs().filter(|_| varies));
        varies
    })
}

/// The key, if the loop does nothing but in the iteration whose index equals it.
fn sole_iteration(parallel: &Loop, values: &Values) -> Option<Value> {
    let (last, rest) = parallel.body.nodes.split_last()?;
    let is_pure = |node: &Node| matches!(node.op, Op::Scalar(_) | Op::Read { .. });
    let key =
        guarded_key(last, parallel.index, values).filter(|_| parallel.sinks.is_empty() && rest.iter().all(is_pure))?;
    partition_by_index(parallel).0.iter().all(|node| node.outputs().all(|output| output != key)).then_some(key)
}

/// The key, if `node` is `if key == index { ... }`.
fn guarded_key(node: &Node, index: Value, values: &Values) -> Option<Value> {
    let Op::If { condition, otherwise: Block { nodes, results }, .. } = &node.op else { return None };
    let Def::Scalar(Expr::Binary(BinaryOp::Eq, a, b)) = values[*condition].def else { return None };
    let is_index = |side: Value| values.unwidened(side) == index;
    let key = if is_index(a) { b } else { Some(a).filter(|_| is_index(b))? };
    (nodes.is_empty() && results.is_empty()).then_some(key)
}

/// Looks for a reduction to move outside `path`, whose outermost loop defines `inside`.
fn find<'a>(path: &mut Vec<&'a Loop>, inside: &FxHashSet<Value>, values: &Values) -> Option<Nest<'a>> {
    let is_outside = |value: &Value| !inside.contains(&values.owner(*value));
    for node in &path[path.len() - 1].body.nodes {
        let Some(inner) = node.as_loop().filter(|inner| is_outside(&inner.extent)) else { continue };
        let is_movable = !inner.sinks.is_empty()
            && inner.sinks.iter().all(|sink| {
                let mut captures = false;
                if let Some(lambda) = sink.lambda() {
                    let own: FxHashSet<_> = lambda.body.nodes.iter().flat_map(Node::definitions).collect();
                    let is_own =
                        |value| own.contains(&value) || lambda.left.contains(&value) || lambda.right.contains(&value);
                    lambda.body.uses(&mut |value| captures |= !is_outside(&value) && !is_own(values.owner(value)));
                }
                sink.operator().is_some()
                    && sink.is_commutative()
                    && !captures
                    && sink.shape.iter().chain(sink.identity()).all(is_outside)
            })
            && node.outer_sinks().is_empty()
            && !node.any(&mut Node::is_running);
        if is_movable
            && pays(path, inner, values)
            && let Some(levels) = prerequisites(path, node, values)
        {
            return Some(Nest { levels, reduction: inner });
        }
        path.push(inner);
        if let Some(nest) = find(path, inside, values) {
            return Some(nest);
        }
        path.pop();
    }
    None
}

fn pays(path: &[&Loop], reduction: &Loop, values: &Values) -> bool {
    let innermost = path[path.len() - 1].index;
    if reduction.body.nodes.last().is_some_and(|last| guarded_key(last, innermost, values).is_some()) {
        return true;
    }
    if values[reduction.extent].range.1 <= SHORT {
        return false;
    }
    let extents = path.iter().map(|level| level.extent).collect_vec();
    let sizes = reduction.sinks.iter().flat_map(|sink| &sink.shape).copied();
    if values.cells(&extents.into_iter().chain(sizes).collect_vec()).is_some_and(|cells| cells <= FEW_CELLS) {
        return true;
    }
    // Otherwise only where the reduction strides down columns that every level of the map picks.
    path.iter().all(|level| {
        let (mut by_column, mut by_row) = (false, false);
        reduction.body.walk(&mut |node| {
            if let Op::Read { indices, .. } = &node.op {
                let axis_of = |index| indices.iter().position(|&other| other == index);
                if let Some(own) = axis_of(level.index) {
                    by_column |= axis_of(reduction.index).is_some_and(|long| long < own);
                    by_row |= axis_of(reduction.index).is_some_and(|long| long > own);
                }
            }
        });
        by_column && !by_row
    })
}

/// For each level, the nodes that must be repeated for `target`, provided that they are cheap.
fn prerequisites<'a>(path: &[&'a Loop], target: &Node, values: &Values) -> Option<Vec<(&'a Loop, Vec<&'a Node>)>> {
    let mut needed: FxHashSet<_> = target.free_values(values).into_iter().map(|value| values.owner(value)).collect();
    let mut child = target.as_loop()?.index;
    let mut levels = Vec::new();
    for &level in path.iter().rev() {
        let earlier =
            level.body.nodes.iter().take_while(|node| node.as_loop().is_none_or(|inner| inner.index != child));
        let mut nodes = Vec::new();
        for node in earlier.collect_vec().into_iter().rev() {
            if matches!(node.op, Op::Check { .. }) || node.outputs().any(|output| needed.contains(&output)) {
                match node.op {
                    Op::Scalar(expr) if expr.cost() == 1 => {}
                    Op::Read { .. } | Op::Check { .. } => {}
                    _ => return None,
                }
                node.operands(&mut |&operand| _ = needed.insert(values.owner(operand)));
                nodes.insert(0, node);
            }
        }
        levels.insert(0, (level, nodes));
        child = level.index;
    }
    Some(levels)
}

impl Nest<'_> {
    fn position(&self, rewriter: &Rewriter) -> Vec<Value> {
        self.levels.iter().map(|(level, _)| rewriter.get(level.index)).collect()
    }

    /// Builds the reduction outermost, and gives for each of its results the array of that result at every position.
    fn reduce_all(&self, rewriter: &mut Rewriter) -> Vec<Value> {
        let mut open = vec![rewriter.begin_bare_loop(self.reduction)];
        let mut totals = Vec::new();
        for sink in &self.reduction.sinks {
            let shape = self.levels.iter().map(|(level, _)| level.extent).chain(sink.shape.iter().copied());
            totals.extend(
                rewriter.copy_sink(&mut Plain, &open[0], sink, &rewriter.get_all(&shape.collect_vec())).results,
            );
        }
        for (level, nodes) in &self.levels {
            open.push(rewriter.begin_bare_loop(level));
            rewriter.splice_nodes(&mut Plain, nodes.iter().copied());
        }
        rewriter.splice(&mut Widen(self), &self.reduction.body);
        open.into_iter().rev().for_each(|open| rewriter.build.end_loop(open));
        totals
    }
}

/// Puts the map's position before the indices of the reduction's emits.
struct Widen<'a>(&'a Nest<'a>);

impl Pass for Widen<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, indices, values } if self.0.reduction.sinks.iter().any(|own| own.id == *sink) => {
                let indices = [self.0.position(rewriter), rewriter.get_all(indices)].concat();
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
            let shape = rewriter.build.shape(total)[position.len()..].to_vec();
            let view = rewriter.build.tabulate(&shape, |build, cell| build.read(total, &[&position, cell].concat()));
            rewriter.bind(old, view);
        }
    }
}
