//! Makes a map of an assignment to nearly all of an array from that same array, such as `u[1:] -= down`.
//!
//! The assignment needs a temporary and a second pass, since it must read before it writes. A map that takes the
//! border from the old array needs neither, and fuses with the next one.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Block, Loop, Node, Op, OpenLoop, Pass, Plain, Program, Repeat, Rewriter, Value, Values};
use crate::opt::apply;

/// The most cells along an axis that the assignment may leave alone.
const MOST_BORDER: i64 = 16;

/// Shorter rows would be mostly edges, which take no SIMD lanes. A row of unknown length may be one.
const LEAST_ROW: i128 = 64;

pub fn fill_out_boxes(program: &mut Program) -> bool {
    let mut chosen = FxHashSet::default();
    choose(&program.body, None, &program.values, &mut chosen);
    let changed = !chosen.is_empty();
    if changed {
        apply(program, &mut Filler { chosen });
    }
    changed
}

/// Opens a loop for each axis of `shape`, in which each of `levels` runs so far behind. Gives whether they all exist.
pub fn begin_whole<'a>(
    rewriter: &mut Rewriter,
    shape: &[Value],
    levels: impl IntoIterator<Item = (&'a Loop, i64)>,
) -> (Vec<OpenLoop>, Value) {
    let (mut loops, mut is_written) = (Vec::new(), rewriter.build.boolean(true));
    for ((level, shift), &size) in levels.into_iter().zip(shape) {
        let (extent, build) = (rewriter.get(level.extent), &mut rewriter.build);
        let (open, back) = (build.begin_loop(size), build.integer(-shift));
        let index = build.binary(BinaryOp::Add, open.index, back);
        let is_inside = build.in_bounds(index, extent);
        is_written = build.binary(BinaryOp::And, is_written, is_inside);
        rewriter.bind(level.index, index);
        loops.push(open);
    }
    (loops, is_written)
}

/// A nest that writes one cell of `base` in each iteration.
struct Assignment<'a> {
    base: Value,
    /// Each with the position of its first cell.
    levels: Vec<(&'a Loop, i64)>,
    work: Vec<&'a Node>,
    element: Value,
}

impl<'a> Assignment<'a> {
    fn of(node: &'a Node, values: &Values) -> Option<Self> {
        let mut level = node.as_loop()?;
        let sink = level.sinks.iter().exactly_one().ok()?;
        let (base, mut levels, mut work) = (sink.base()?, vec![level], Vec::new());
        let (cell, element) = loop {
            let (last, rest) = level.body.nodes.split_last()?;
            work.extend(rest);
            match &last.op {
                Op::Loop(inner) if inner.sinks.is_empty() => level = inner,
                Op::Emit { indices, values, .. } => break (indices, values[0]),
                _ => return None,
            }
            levels.push(level);
        };
        let is_plain = work.iter().all(|node| matches!(node.op, Op::Scalar(_) | Op::Read { .. }));
        (is_plain && levels.len() == cell.len()).then_some(())?;
        let shifted = levels.into_iter().zip(cell).zip(&sink.shape).map(|((level, &index), &size)| {
            let border = values.distance(values.unclamped(size), values.unclamped(level.extent))?;
            values.distance(index, level.index).filter(|_| border <= MOST_BORDER).map(|shift| (level, shift))
        });
        Some(Self { base, levels: shifted.collect::<Option<_>>()?, work, element })
    }
}

fn choose(block: &Block, steps: Option<&Repeat>, values: &Values, chosen: &mut FxHashSet<Value>) {
    let mut sources = FxHashMap::<Value, Vec<Value>>::default();
    for node in &block.nodes {
        let Some(parallel) = node.as_loop() else {
            let steps = if let Op::Repeat(repeat) = &node.op { Some(repeat) } else { None };
            node.blocks().into_iter().for_each(|inner| choose(inner, steps, values, chosen));
            continue;
        };
        if let Some(Assignment { base, .. }) = Assignment::of(node, values) {
            let made = parallel.sinks[0].results[0];
            // Two arrays in turn serve that better.
            let is_whole_step =
                steps.is_some_and(|steps| steps.state.iter().zip(&block.results[1..]).contains(&(&base, &made)));
            let reads_base = |array: &Value| sources.get(array).is_some_and(|read| read.contains(&base));
            let shape = &values[base].shape;
            let is_large = values.cells(shape).is_none() && values.estimate(shape[shape.len() - 1]) >= Some(LEAST_ROW);
            if is_large && !is_whole_step && node.free_values(values).iter().any(reads_base) {
                chosen.insert(parallel.index);
            }
        } else if let [sink] = &parallel.sinks[..]
            && sink.operator().is_none()
            && sink.base().is_none()
        {
            sources.insert(sink.results[0], node.free_values(values));
        }
    }
}

struct Filler {
    chosen: FxHashSet<Value>,
}

impl Pass for Filler {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let is_chosen = node.as_loop().is_some_and(|parallel| self.chosen.contains(&parallel.index));
        let Some(assignment) = is_chosen.then(|| Assignment::of(node, &rewriter.build.values)).flatten() else {
            return rewriter.copy(self, node);
        };
        let (sink, base) = (&assignment.levels[0].0.sinks[0], rewriter.get(assignment.base));
        let (loops, is_written) = begin_whole(rewriter, &rewriter.get_all(&sink.shape), assignment.levels);
        let old = rewriter.build.read(base, &loops.iter().map(|open| open.index).collect_vec());
        let element = rewriter.branch(is_written, |rewriter, is_written| {
            rewriter.splice_nodes(&mut Plain, assignment.work.iter().copied().filter(|_| is_written));
            vec![if is_written { rewriter.get(assignment.element) } else { old }]
        });
        let whole = rewriter.build.end_table(loops, element[0]);
        rewriter.bind(sink.results[0], whole);
    }
}
