//! Moves a `for` loop inside the one map that is its body, where each cell's steps need no other cell. The vectors that
//! it carries become scalars, and the map can fuse with its neighbours.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::ir::{Loop, Node, Op, Pass, Plain, Program, Repeat, Rewriter, SinkId, SinkKind, Value, Values};
use crate::opt::apply;

/// Fewer cells would not keep the threads' lanes busy.
const LEAST_CELLS: i128 = 1024;

pub fn move_steps_inside(program: &mut Program) -> bool {
    let mut pass = Mover { changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Mover {
    changed: bool,
}

impl Pass for Mover {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Loop(_) => rewriter.copy(&mut Plain, node),
            Op::Repeat(steps) if !node.is_observable(&rewriter.build.interface) => {
                let Some(map) = sole_map(node, steps, &rewriter.build.values) else { return rewriter.copy(self, node) };
                self.changed = true;
                let results = step_each_cell(rewriter, steps, map);
                rewriter.bind_all(&node.results, &results);
            }
            _ => rewriter.copy(self, node),
        }
    }
}

fn sole_map<'a>(node: &Node, steps: &'a Repeat, values: &Values) -> Option<&'a Loop> {
    let is_scalar = |node: &&Node| matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Check { .. });
    let map = steps.body.nodes.iter().filter(|node| !is_scalar(node)).exactly_one().ok()?.as_loop()?;
    let (&stop, next) = steps.body.results.split_first()?;
    let is_vector = |array: Value| values[array].shape == [map.extent];
    let is_made_whole = map.sinks.iter().all(|sink| {
        matches!(sink.kind, SinkKind::Write { base: None })
            && is_vector(sink.results[0])
            && map.body.nodes.iter().any(|node| matches!(&node.op, Op::Emit { indices, .. } if node.emits_to(sink.id) && *indices == [map.index]))
    });
    let is_own = |value: &Value| steps.state.contains(value) || map.sinks.iter().any(|sink| sink.results == [*value]);
    let mut strays = 0;
    steps.body.uses(&mut |value| strays += usize::from(is_own(&value)));
    map.body.walk(&mut |node| {
        strays -=
            usize::from(matches!(&node.op, Op::Read { array, indices } if is_own(array) && *indices == [map.index]));
    });
    let is_sound = is_made_whole
        && values.integer(stop) == Some(0)
        && strays == next.len()
        && next.iter().all(is_own)
        && steps.state.iter().all(|&state| is_vector(state))
        && !node.definitions(values).contains(&map.extent);
    (is_sound && values.firm_estimate(map.extent)? >= LEAST_CELLS).then_some(map)
}

fn step_each_cell(rewriter: &mut Rewriter, steps: &Repeat, map: &Loop) -> Vec<Value> {
    let (initial, cells) = (rewriter.get_all(&steps.initial), rewriter.begin_bare_loop(map));
    let initial = initial.into_iter().map(|vector| rewriter.build.read(vector, &[cells.index])).collect_vec();
    let open = rewriter.build.begin_repeat(rewriter.get(steps.count), &initial, |_, _| true);
    rewriter.bind(steps.index, open.index);
    let mut cell = Cell {
        vectors: map.sinks.iter().map(|sink| (sink.id, sink.results[0])).collect(),
        scalars: steps.state.iter().copied().zip(open.state.iter().copied()).collect(),
    };
    for node in &steps.body.nodes {
        rewriter.splice_nodes(
            &mut cell,
            if node.as_loop().is_some() { &map.body.nodes[..] } else { std::slice::from_ref(node) },
        );
    }
    let (never, next) = (rewriter.build.boolean(false), steps.body.results[1..].iter().map(|next| cell.scalars[next]));
    let last = rewriter.build.end_repeat(open, never, &next.collect_vec());
    let vectors = last.into_iter().map(|scalar| rewriter.keep(&cells, scalar)).collect();
    rewriter.build.end_loop(cells);
    vectors
}

/// Copies a step for one cell.
struct Cell {
    vectors: FxHashMap<SinkId, Value>,
    /// What each vector has in this cell.
    scalars: FxHashMap<Value, Value>,
}

impl Pass for Cell {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Read { array, .. } if self.scalars.contains_key(array) => {
                rewriter.bind(node.results[0], self.scalars[array])
            }
            Op::Emit { sink, values, .. } if self.vectors.contains_key(sink) => {
                self.scalars.insert(self.vectors[sink], rewriter.get(values[0]));
            }
            _ => rewriter.copy(self, node),
        }
    }
}
