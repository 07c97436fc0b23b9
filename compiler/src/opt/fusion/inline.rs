//! Replaces a read of a mapped array by the work that makes that element.
//!
//! A view (a row, slice, transpose, gather or range) costs no more than the read, so it goes everywhere. Other work
//! moves only to a sole read that takes each element at most once or, if it is cheap, to the few reads of one stencil.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::interchange::is_short;
use crate::ir::{
    BinaryOp, Block, Builder, Def, Expr, Loop, Node, Op, Pass, Plain, Program, Rewriter, SinkKind, Value, Values,
};
use crate::opt::dead::slice;
use crate::opt::{Apart, apply};

/// The most index arithmetic, reads and checks in a view.
const VIEW_COST: usize = 20;
const VIEW_READS: usize = 3;

/// The most float operations that move from a row to its elements, as those of an outer product's first factor do.
const SLIGHT_OPERATIONS: usize = 2;

/// The most nodes moved to a sole read. Bounds the copying in a long chain, which merging then finishes.
const MOVED_NODES: usize = 96;

/// The most nodes, times sinks, in a loop whose sinks are each considered on their own.
const SEPARATED_NODES: usize = 4096;

pub fn inline_views(program: &mut Program) -> bool {
    inline(program, FxHashMap::default(), false, &|_, _| false)
}

pub fn inline_single_uses(program: &mut Program, apart: Apart) -> bool {
    let uses = program.body.use_counts();
    inline(program, uses, false, apart)
}

/// `uses` counts those of the arrays that may move.
pub(super) fn inline(program: &mut Program, uses: FxHashMap<Value, usize>, may_repeat: bool, apart: Apart) -> bool {
    let (sources, overwritten, borders, around) = Default::default();
    let mut pass =
        Inliner { uses, may_repeat, apart, sources, overwritten, borders, around, apart_from: None, changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Inliner<'a> {
    uses: FxHashMap<Value, usize>,
    /// Whether the maps that move are so cheap that a clamped or wrapped index may take an element again.
    may_repeat: bool,
    apart: Apart<'a>,
    sources: FxHashMap<Value, Rc<Source>>,
    overwritten: Overwrites,
    /// Each new value that a loop reads at its own index, and so may be where its segment starts, with that index.
    borders: FxHashMap<Value, Value>,
    /// The old index of each enclosing loop, and whether that loop is parallel.
    around: Vec<(Value, bool)>,
    /// Inside a loop that is kept apart, how many loops enclose that one. Work from outside it stays outside.
    apart_from: Option<usize>,
    changed: bool,
}

/// The arrays overwritten on the way to this point. To move a read of one past that would cost a copy of it.
#[derive(Default)]
struct Overwrites {
    clock: usize,
    /// When each array was last overwritten.
    times: FxHashMap<Value, usize>,
    /// Each change to `times`, with what it replaced.
    history: Vec<(Value, usize)>,
}

impl Overwrites {
    fn extend(&mut self, arrays: impl IntoIterator<Item = Value>) {
        self.clock += 1;
        for array in arrays {
            self.history.push((array, self.times.insert(array, self.clock).unwrap_or(0)));
        }
    }

    fn is_intact_since(&self, array: Value, time: usize) -> bool {
        self.times.get(&array).is_none_or(|&last| last <= time)
    }

    /// Goes back to when `history` had `length`, and gives the arrays overwritten since.
    fn undo(&mut self, length: usize) -> Vec<Value> {
        let undone = self.history.split_off(length);
        self.times.extend(undone.iter().rev().copied());
        undone.into_iter().map(|(array, _)| array).unique().collect()
    }
}

/// How an array's elements can be had without the array. All its values are new ones.
struct Source {
    form: Form,
    /// The arrays that it reads.
    arrays: Vec<Value>,
    is_view: bool,
    /// How many loops enclose it.
    depth: usize,
    /// By the clock of [`Overwrites`].
    made_at: usize,
}

enum Form {
    Map(Loop),
    Either { condition: Value, sides: [Side; 2] },
}

enum Side {
    /// An array that outlives the `if`.
    Outer(Value),
    /// A map made in the branch, after these scalars.
    Made(Vec<Node>, Loop),
}

impl Pass for Inliner<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let Op::Read { array, indices } = &node.op {
            let element = self.read(rewriter, rewriter.get(*array), &rewriter.get_all(indices));
            if let ([index], Some(level)) = (&indices[..], self.around.last())
                && *index == level.0
            {
                self.borders.insert(element, rewriter.get(*index));
            }
            return rewriter.bind(node.results[0], element);
        }
        let made_at = self.overwritten.clock;
        self.overwritten.extend(rewriter.get_all(&node.overwrites()));
        let depth = self.around.len();
        match &node.op {
            Op::Loop(parallel) => self.around.push((parallel.index, true)),
            Op::Repeat(repeat) => self.around.push((repeat.index, false)),
            _ => {}
        }
        let built = rewriter.build.nodes().len();
        let outer = self.apart_from;
        self.apart_from =
            outer.or_else(|| (node.as_loop().is_some() && (self.apart)(node, &rewriter.build.values)).then_some(depth));
        self.copy(rewriter, node);
        self.apart_from = outer;
        self.around.truncate(depth);
        let Some(new) = rewriter.build.nodes()[built..].last() else { return };
        let is_sole_use = |new: Value| {
            let mut old = node.outputs().filter(|&old| rewriter.get(old) == new);
            old.all(|old| self.uses.get(&old) == Some(&1))
        };
        match (&node.op, &new.op) {
            (Op::Loop(_), Op::Loop(Loop { sinks, .. }))
                if sinks.len() == 1 || sinks.len() * new.size() <= SEPARATED_NODES =>
            {
                // Sinks of one loop may share work, which only a view is cheap enough to repeat.
                let maps = sinks.iter().filter(|sink| matches!(sink.kind, SinkKind::Write { base: None }));
                let sources = maps.map(|sink| sink.results[0]).filter_map(|array| {
                    Some((
                        array,
                        Rc::new(self.as_map(
                            new,
                            array,
                            sinks.len() == 1 && is_sole_use(array),
                            made_at,
                            &rewriter.build,
                        )?),
                    ))
                });
                let sources = sources.collect_vec();
                self.sources.extend(sources);
            }
            (Op::If { .. }, Op::If { then, otherwise, .. }) => {
                let arrays =
                    new.results.iter().enumerate().filter(|(_, result)| rewriter.build.values.is_array(**result));
                for (at, result, is_sole_use) in
                    arrays.map(|(at, &result)| (at, result, is_sole_use(result))).collect_vec()
                {
                    match self.as_choice(new, at, is_sole_use, made_at) {
                        Some(source) => _ = self.sources.insert(result, Rc::new(source)),
                        None => self.overwritten.extend([then.results[at], otherwise.results[at]]),
                    }
                }
            }
            _ => {}
        }
    }
}

impl Inliner<'_> {
    /// What one branch overwrites, the other may still read.
    fn copy(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::If { condition, then, otherwise } = &node.op else { return rewriter.copy(self, node) };
        let (start, mut by_either) = (self.overwritten.history.len(), Vec::new());
        let results = rewriter.branch(rewriter.get(*condition), |rewriter, taken| {
            let results = rewriter.splice(self, if taken { then } else { otherwise });
            by_either.extend(self.overwritten.undo(start));
            results
        });
        self.overwritten.extend(by_either);
        rewriter.bind_all(&node.results, &results);
    }

    fn read(&mut self, rewriter: &mut Rewriter, array: Value, indices: &[Value]) -> Value {
        let Some(source) = self.sources.get(&array).cloned() else { return rewriter.build.read(array, indices) };
        let is_intact = source.arrays.iter().all(|&array| self.overwritten.is_intact_since(array, source.made_at));
        let may_move = self.apart_from.is_none_or(|depth| source.depth > depth);
        if !is_intact || !(source.is_view || may_move && self.reads_once(rewriter, indices, source.depth)) {
            return rewriter.build.read(array, indices);
        }
        self.changed = true;
        let (condition, sides) = match &source.form {
            Form::Map(nest) => return element(rewriter, nest, indices),
            Form::Either { condition, sides } => (*condition, sides),
        };
        let side = |rewriter: &mut Rewriter, taken: bool| match &sides[usize::from(!taken)] {
            Side::Outer(array) => vec![rewriter.build.read(*array, indices)],
            Side::Made(scalars, nest) => {
                rewriter.splice_nodes(&mut Plain, scalars);
                vec![element(rewriter, nest, indices)]
            }
        };
        rewriter.branch(condition, side)[0]
    }

    /// Whether each loop entered since `depth` moves one of the indices, or its segment, and no parallel work would run in sequence.
    /// With `may_repeat`, the index may also be clamped or wrapped.
    fn reads_once(&self, rewriter: &Rewriter, indices: &[Value], depth: usize) -> bool {
        let values = &rewriter.build.values;
        let moves = |index: Value, by: Value| match values[index].def {
            _ if index == by => true,
            Def::Scalar(Expr::Binary(BinaryOp::FloorDiv | BinaryOp::Shr, ..)) => false,
            _ if self.may_repeat => values.depends_on(index, by),
            Def::Scalar(Expr::Binary(BinaryOp::Add, a, b)) => {
                let is_in_segment = |(start, step): (Value, Value)| {
                    let row = self.borders.get(&values.unwidened(start));
                    matches!(values[step].def, Def::Index { .. }) && row.is_some_and(|&row| [row, step].contains(&by))
                };
                (a == by && values.constant(b).is_some()) || [(a, b), (b, a)].into_iter().any(is_in_segment)
            }
            _ => false,
        };
        let in_kernel = self.around[..depth].iter().any(|level| level.1);
        let is_stencil = || self.around.len() - depth <= indices.len();
        (!self.may_repeat || is_stencil())
            && self.around[depth..].iter().all(|&(by, is_parallel)| {
                (is_parallel || in_kernel) && indices.iter().any(|&index| moves(index, rewriter.get(by)))
            })
    }

    fn as_choice(&self, node: &Node, at: usize, is_sole_use: bool, made_at: usize) -> Option<Source> {
        let Op::If { condition, then, otherwise } = &node.op else { return None };
        let (mut arrays, mut is_view) = (vec![node.results[at]], true);
        let mut side = |block: &Block| {
            let (array, source) = (block.results[at], self.sources.get(&block.results[at]));
            let (maker, scalars): (Vec<_>, Vec<_>) =
                block.nodes.iter().partition(|node| node.outputs().contains(&array));
            match (maker.is_empty(), source.map(|source| &source.form)) {
                // A chain of choices would double at each link.
                (_, Some(Form::Either { .. })) | (false, None) => None,
                (true, _) => {
                    arrays.push(array);
                    Some(Side::Outer(array))
                }
                (false, Some(Form::Map(nest))) => {
                    for node in &scalars {
                        match node.op {
                            Op::Read { array, .. } if !maker[0].outputs().contains(&array) => arrays.push(array),
                            Op::Scalar(_) | Op::Check { .. } => {}
                            _ => return None,
                        }
                    }
                    arrays.extend(&source?.arrays);
                    is_view &= source?.is_view;
                    let is_small = scalars.len() <= VIEW_COST && maker[0].outputs().count() == 1;
                    is_small.then(|| Side::Made(scalars.into_iter().cloned().collect(), nest.clone()))
                }
            }
        };
        let form = Form::Either { condition: *condition, sides: [side(then)?, side(otherwise)?] };
        (is_view || is_sole_use).then_some(Source { form, arrays, is_view, depth: self.around.len(), made_at })
    }

    fn as_map(&self, node: &Node, array: Value, is_sole_use: bool, made_at: usize, build: &Builder) -> Option<Source> {
        let values = &build.values;
        if node.is_observable(&build.interface) || !node.outer_sinks().is_empty() {
            return None;
        }
        let node = slice(node, &[array], values, &build.interface)?;
        let mut levels = vec![node.as_loop().filter(|nest| nest.sinks.len() == 1)?];
        let mut work = Vec::new();
        loop {
            let (last, rest) = levels[levels.len() - 1].body.nodes.split_last()?;
            work.push(rest);
            match &last.op {
                Op::Loop(inner) if inner.sinks.is_empty() => levels.push(inner),
                Op::Emit { indices, .. } if levels.iter().map(|level| &level.index).eq(indices) => break,
                _ => return None,
            }
        }
        if work.iter().copied().flatten().any(|node| !node.outer_sinks().is_empty()) {
            return None;
        }
        let (innermost, outer) = work.split_last()?;
        let is_view = is_view(work.iter().copied().flatten(), values);
        // A small table of long reductions costs nothing to store, and must stay whole for an interchange.
        let is_long = |node: &Node| node.as_loop().is_some_and(|inner| !is_short(inner, values));
        let is_table_of_totals = self.around.iter().all(|level| !level.1)
            && values.cells(&values[array].shape).is_some()
            && innermost.iter().any(is_long);
        let can_move = is_sole_use
            && !is_table_of_totals
            && innermost.iter().map(Node::size).sum::<usize>() <= MOVED_NODES
            && is_slight(outer.iter().copied().flatten(), values)
            && !(self.apart)(&node, values);
        let arrays = node.free_values(values).into_iter().filter(|&value| values.is_array(value)).collect();
        let depth = self.around.len();
        (is_view || can_move).then(|| Source { form: Form::Map(levels[0].clone()), arrays, is_view, depth, made_at })
    }
}

/// Whether work that was done once for a row may be done again for each of its elements.
fn is_slight<'a>(nodes: impl Iterator<Item = &'a Node> + Clone, values: &Values) -> bool {
    let is_simple = |node: &&Node| {
        matches!(node.op, Op::Scalar(expr) if expr.cost() == 1) && values[node.results[0]].element.is_float()
    };
    nodes.clone().filter(is_simple).count() <= SLIGHT_OPERATIONS
        && is_view(nodes.filter(|node| !is_simple(node)), values)
}

fn is_view<'a>(nodes: impl Iterator<Item = &'a Node>, values: &Values) -> bool {
    let (mut cost, mut reads) = (0, 0);
    for node in nodes {
        match node.op {
            Op::Scalar(expr @ Expr::Cast(..)) => cost += expr.cost(),
            Op::Scalar(expr) if !values[node.results[0]].element.is_float() => cost += expr.cost(),
            Op::Read { .. } => reads += 1,
            Op::Check { .. } => cost += 1,
            _ => return false,
        }
    }
    cost <= VIEW_COST && reads <= VIEW_READS
}

fn element(rewriter: &mut Rewriter, level: &Loop, indices: &[Value]) -> Value {
    rewriter.bind(level.index, indices[0]);
    let (last, rest) = level.body.nodes.split_last().expect("a map ends in its emit");
    rewriter.splice_nodes(&mut Plain, rest);
    match &last.op {
        Op::Loop(inner) => element(rewriter, inner, &indices[1..]),
        Op::Emit { values, .. } => rewriter.get(values[0]),
        _ => unreachable!("a map ends in its emit"),
    }
}
