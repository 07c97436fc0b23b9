//! Replaces a read of a mapped array by the work that makes that element.
//!
//! A view (a row, slice, transpose, gather or range) costs no more than the read, so it goes everywhere. Other work
//! moves only to a sole read that takes each element at most once.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::apply;
use super::dead::remove_dead;
use crate::ir::{BinaryOp, Block, Builder, Def, Expr, Loop, Node, Op, Pass, Plain, Program, Rewriter, Value, Values};

/// The most index arithmetic, reads and checks in a view.
const VIEW_COST: usize = 20;
const VIEW_READS: usize = 3;

/// The most nodes moved to a sole read. Bounds the copying in a long chain, which merging then finishes.
const MOVED_NODES: usize = 96;

pub fn inline_views(program: &mut Program) -> bool {
    inline(program, FxHashMap::default(), &|_| false)
}

pub fn inline_single_uses(program: &mut Program, apart: &dyn Fn(&Node) -> bool) -> bool {
    let mut uses = FxHashMap::default();
    program.body.uses(&mut |value| *uses.entry(value).or_default() += 1);
    inline(program, uses, apart)
}

fn inline(program: &mut Program, uses: FxHashMap<Value, usize>, apart: &dyn Fn(&Node) -> bool) -> bool {
    let (sources, overwritten) = Default::default();
    let mut pass = Inliner { uses, apart, sources, overwritten, around: Vec::new(), changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Inliner<'a> {
    uses: FxHashMap<Value, usize>,
    apart: &'a dyn Fn(&Node) -> bool,
    sources: FxHashMap<Value, Rc<Source>>,
    /// Reading one of these any later would cost a copy of it.
    overwritten: FxHashSet<Value>,
    /// The old index of each enclosing parallel loop, and `None` for a sequential one.
    around: Vec<Option<Value>>,
    changed: bool,
}

/// How an array's elements can be had without the array. All its values are new ones.
enum Source {
    Map {
        nest: Loop,
        arrays: Vec<Value>,
        is_view: bool,
        depth: usize,
    },
    /// One of two arrays that both outlive the `if`.
    Either {
        condition: Value,
        arrays: Vec<Value>,
    },
}

impl Pass for Inliner<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let Op::Read { array, indices } = &node.op {
            let element = self.read(rewriter, rewriter.get(*array), &rewriter.get_all(indices));
            return rewriter.bind(node.results[0], element);
        }
        self.overwritten.extend(rewriter.get_all(&node.overwrites()));
        let depth = self.around.len();
        match &node.op {
            Op::Loop(parallel) => self.around.push(Some(parallel.index)),
            Op::Repeat(_) => self.around.push(None),
            _ => {}
        }
        let built = rewriter.build.nodes().len();
        rewriter.copy(self, node);
        self.around.truncate(depth);
        let Some(new) = rewriter.build.nodes()[built..].last() else { return };
        match (&node.op, &new.op) {
            (Op::Loop(old), Op::Loop(_)) if old.sinks.len() == 1 => {
                let is_sole_use = self.uses.get(&old.sinks[0].results[0]) == Some(&1);
                let source = self.as_map(new, is_sole_use, &rewriter.build);
                self.sources.extend(new.outputs().zip(source.map(Rc::new)));
            }
            (Op::If { .. }, Op::If { condition, then, otherwise }) => {
                let inside: FxHashSet<_> = then.nodes.iter().chain(&otherwise.nodes).flat_map(Node::outputs).collect();
                for (at, &result) in new.results.iter().enumerate() {
                    let arrays = vec![then.results[at], otherwise.results[at]];
                    // A chain of choices would double at each link.
                    let is_choice =
                        |array| matches!(self.sources.get(array).map(|source| &**source), Some(Source::Either { .. }));
                    if arrays.iter().any(|array| inside.contains(array) || is_choice(array)) {
                        self.overwritten.extend(arrays);
                    } else {
                        self.sources.insert(result, Rc::new(Source::Either { condition: *condition, arrays }));
                    }
                }
            }
            _ => {}
        }
    }
}

impl Inliner<'_> {
    fn read(&mut self, rewriter: &mut Rewriter, array: Value, indices: &[Value]) -> Value {
        let intact = |arrays: &[Value]| arrays.iter().all(|array| !self.overwritten.contains(array));
        match self.sources.get(&array).cloned().as_deref() {
            Some(Source::Map { nest, arrays, is_view, depth })
                if intact(arrays) && (*is_view || self.reads_once(rewriter, indices, *depth)) =>
            {
                self.changed = true;
                element(rewriter, nest, indices)
            }
            Some(Source::Either { condition, arrays }) if intact(arrays) && !self.overwritten.contains(&array) => {
                self.changed = true;
                let side = |rewriter: &mut Rewriter, taken: bool| {
                    vec![rewriter.build.read(arrays[usize::from(!taken)], indices)]
                };
                rewriter.branch(*condition, side)[0]
            }
            _ => rewriter.build.read(array, indices),
        }
    }

    /// Whether each loop entered since `depth` moves one of the indices.
    fn reads_once(&self, rewriter: &Rewriter, indices: &[Value], depth: usize) -> bool {
        let values = &rewriter.build.values;
        let moves = |index: Value, by: Value| match values[index].def {
            Def::Scalar(Expr::Binary(BinaryOp::Add, a, b)) => a == by && values.constant(b).is_some(),
            _ => index == by,
        };
        let is_moved = |by: Value| indices.iter().any(|&index| moves(index, rewriter.get(by)));
        self.around[depth..].iter().all(|&index| index.is_some_and(is_moved))
    }

    fn as_map(&self, node: &Node, is_sole_use: bool, build: &Builder) -> Option<Source> {
        let (values, sink) = (&build.values, node.as_loop()?.sinks.first()?);
        if sink.operator().is_some() || sink.base().is_some() || node.is_observable(&build.interface) {
            return None;
        }
        if !node.outer_sinks().is_empty() {
            return None;
        }
        let mut block = Block { nodes: vec![node.clone()], results: sink.results.clone() };
        remove_dead(&mut block, values, &build.interface);
        let node = block.nodes.pop()?;
        let mut levels = vec![node.as_loop()?];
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
        let can_move = is_sole_use
            && innermost.iter().map(Node::size).sum::<usize>() <= MOVED_NODES
            && self::is_view(outer.iter().copied().flatten(), values)
            && !(self.apart)(&node);
        let arrays = node.free_values(values).into_iter().filter(|&value| values.is_array(value)).collect();
        (is_view || can_move).then(|| Source::Map {
            nest: levels[0].clone(),
            arrays,
            is_view,
            depth: self.around.len(),
        })
    }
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
