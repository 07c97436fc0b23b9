//! Turns a `for` loop into a parallel one where each round keeps to one row of its arrays, whatever it does there, as
//! `c[i, j] += a[i, k] * b[k, j]` does. The round works on a copy of that row.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Def, Node, Op, Pass, Repeat, Rewriter, SinkId, SinkKind, Value, Values};
use crate::mapping::Work;

/// A round must do this many operations for each cell that it copies.
const WORK_PER_CELL: f64 = 4.0;

pub(super) struct OwnRows {
    row: Value,
    /// Each value that one of the loop's arrays takes, with that array.
    versions: FxHashMap<Value, Value>,
    /// Those that write over a version.
    sinks: FxHashSet<SinkId>,
}

impl OwnRows {
    pub fn of(node: &Node, repeat: &Repeat, values: &Values) -> Option<Self> {
        let mut own = Self {
            row: repeat.index,
            versions: repeat.state.iter().map(|&state| (state, state)).collect(),
            sinks: FxHashSet::default(),
        };
        let mut rows = Vec::new();
        let known_uses: usize = repeat.body.nodes.iter().map(|node| own.follow(node, &mut rows)).sum::<Option<_>>()?;
        own.row = rows.into_iter().all_equal_value().ok()?;
        let mut uses = 0;
        repeat.body.uses(&mut |value| uses += usize::from(own.versions.contains_key(&value)));

        let has_row = |&state: &Value| {
            let has_fixed_shape = values.is_array(state) && values.own_sizes(state).next().is_none();
            has_fixed_shape && values[own.row].range.0 >= 0 && values.proves_at_most(own.row, 1, values[state].shape[0])
        };
        let (&stop, next) = repeat.body.results.split_first()?;
        let is_sound = uses == known_uses + next.len()
            && next.iter().zip(&repeat.state).all(|(next, state)| own.versions.get(next) == Some(state))
            && values.integer(stop) == Some(0)
            && repeat.state.iter().all(has_row)
            && values.names_own_cell(&[own.row], repeat.index, &node.definitions(values));
        is_sound.then_some(())?;
        let cells: usize =
            repeat.state.iter().map(|&state| values.estimated_cells(&values[state].shape[1..])).sum::<Option<_>>()?;
        (Work::of(&repeat.body.nodes, values, &|_| true).estimate(values) >= WORK_PER_CELL * cells as f64)
            .then_some(own)
    }

    /// Adds the versions that a node makes and the rows that it names, and counts its uses of versions that do no more.
    /// Fails where a version meets another array.
    fn follow(&mut self, node: &Node, rows: &mut Vec<Value>) -> Option<usize> {
        let mut uses = 0;
        let mut inherit = |own: &mut Self, old: Value, heirs: &[Value]| {
            let array = own.versions.get(&old).copied();
            own.versions.extend(heirs.iter().filter_map(|&heir| Some((heir, array?))));
            uses += usize::from(array.is_some());
            array.is_some()
        };
        match &node.op {
            Op::Read { array, indices } => rows.extend(inherit(self, *array, &[]).then_some(indices[0])),
            Op::Update { array, indices, .. } => {
                rows.extend(inherit(self, *array, &node.results).then_some(indices[0]))
            }
            Op::Emit { sink, indices, .. } if self.sinks.contains(sink) => rows.push(indices[0]),
            Op::Loop(inner) => {
                for sink in &inner.sinks {
                    let is_over = sink.base().is_some_and(|base| inherit(self, base, &sink.results));
                    self.sinks.extend(is_over.then_some(sink.id));
                }
            }
            Op::Repeat(inner) => inner
                .initial
                .iter()
                .zip(&inner.state)
                .for_each(|(&initial, &state)| _ = inherit(self, initial, &[state])),
            _ => {}
        }
        let inside = node.blocks().into_iter().flat_map(|block| &block.nodes);
        let inside: usize = inside.map(|inner| self.follow(inner, rows)).sum::<Option<_>>()?;
        let (first, second) = match &node.op {
            Op::Repeat(inner) => (&inner.state[..], &inner.body.results[1..]),
            Op::If { then, otherwise, .. } => (&then.results[..], &otherwise.results[..]),
            _ => return Some(uses + inside),
        };
        for ((&a, &b), &result) in first.iter().zip(second).zip(&node.results) {
            (self.versions.get(&a) == self.versions.get(&b)).then_some(())?;
            inherit(self, b, &[result]);
            if matches!(node.op, Op::If { .. }) {
                inherit(self, a, &[]);
            }
        }
        Some(uses + inside)
    }

    pub fn convert(mut self, rewriter: &mut Rewriter, node: &Node, repeat: &Repeat) {
        let (initial, open) =
            (rewriter.get_all(&repeat.initial), rewriter.build.begin_loop(rewriter.get(repeat.count)));
        rewriter.bind(repeat.index, open.index);
        let row = match rewriter.build.values[self.row].def {
            Def::Scalar(expr) => rewriter.build.scalar(expr.map(|operand| rewriter.get(operand))),
            _ => open.index,
        };
        let in_row = |first: Value, cell: &[Value]| [&[first], &cell[1..]].concat();
        for (&state, &array) in repeat.state.iter().zip(&initial) {
            let shape = in_row(rewriter.build.integer(1), rewriter.build.shape(array));
            let copy = rewriter.build.tabulate(&shape, |build, cell| build.read(array, &in_row(row, cell)));
            rewriter.bind(state, copy);
        }
        let changed = rewriter.splice(&mut self, &repeat.body).split_off(1);
        for ((array, changed), &result) in initial.into_iter().zip(changed).zip(&node.results) {
            let build = &mut rewriter.build;
            let [whole, shape] = [array, changed].map(|array| build.shape(array).to_vec());
            let (sink, zero) = (
                build.sink(&open, SinkKind::Write { base: Some(array) }, &[build.element(array)], &whole),
                build.integer(0),
            );
            build.each_cell(&shape[1..], |build, cell| {
                let value = build.read(changed, &[&[zero], cell].concat());
                build.emit(sink.id, &[&[row], cell].concat(), &[value]);
            });
            rewriter.bind(result, sink.results[0]);
        }
        rewriter.build.end_loop(open);
    }
}

impl Pass for OwnRows {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let mut node = match &node.op {
            Op::Read { array, .. } | Op::Update { array, .. } if self.versions.contains_key(array) => node.clone(),
            Op::Emit { sink, .. } if self.sinks.contains(sink) => node.clone(),
            Op::Loop(inner) => {
                let open = rewriter.begin_bare_loop(inner);
                for sink in &inner.sinks {
                    let shape = sink.base().map_or_else(
                        || rewriter.get_all(&sink.shape),
                        |base| rewriter.build.shape(rewriter.get(base)).to_vec(),
                    );
                    rewriter.copy_sink(self, &open, sink, &shape);
                }
                rewriter.splice(self, &inner.body);
                return rewriter.build.end_loop(open);
            }
            _ => return rewriter.copy(self, node),
        };
        if let Op::Read { indices, .. } | Op::Update { indices, .. } | Op::Emit { indices, .. } = &mut node.op {
            indices[0] = rewriter.build.integer(0);
        }
        rewriter.copy(self, &node);
    }
}
