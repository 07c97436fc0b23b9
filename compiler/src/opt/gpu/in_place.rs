//! Makes a map of a `for` loop that changes a row's own long arrays in place, so that a warp can share it out.
//!
//! Each round must change one cell of each array, and read only that cell or those that later rounds change:
//! `for j in 0..i { v[j] = f(v[j], v[j + 1]) }`. The map finds all new values, and a second loop then stores them.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Def, Node, Op, Pass, Plain, Program, Repeat, Rewriter, SinkKind, Value, Values};
use crate::mapping::{is_long_state, most_cells, shares_arrays};
use crate::opt::apply;

pub fn share_passes_in_place(program: &mut Program) {
    let mut all = Converter { kernels: Vec::new(), wanted: None, inside: None };
    if !program.body.any(&mut |node| node.as_loop().is_some_and(|rows| rows.body.any(&mut |node| is_update(node)))) {
        return;
    }
    // One thread would only be slower for it, so it is first seen which kernels then get warps.
    let mut trial = program.clone();
    trial.rewrite(&mut all);
    if all.kernels.contains(&true) {
        apply(program, &mut Converter { kernels: Vec::new(), wanted: Some(all.kernels), inside: None });
    }
}

fn is_update(node: &Node) -> bool {
    matches!(node.op, Op::Update { .. })
}

struct Converter {
    /// For each kernel so far, whether its warps now share its arrays.
    kernels: Vec<bool>,
    wanted: Option<Vec<bool>>,
    /// What the kernel at hand defines.
    inside: Option<FxHashSet<Value>>,
}

impl Pass for Converter {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let values = &rewriter.build.values;
        match (&node.op, &self.inside) {
            (Op::Loop(_), None) => {
                self.inside = Some(node.definitions(values));
                match self.wanted.as_ref().is_none_or(|wanted| wanted.get(self.kernels.len()) == Some(&true)) {
                    true => rewriter.copy(self, node),
                    false => rewriter.copy(&mut Plain, node),
                }
                let (made, values) = (rewriter.build.nodes().last(), &rewriter.build.values);
                self.kernels.push(made.is_some_and(|made| shares_arrays(made, values)));
                self.inside = None;
            }
            (Op::Repeat(repeat), Some(inside)) => match InPlace::of(node, repeat, inside, values) {
                Some(pass) => pass.convert(rewriter, node),
                None => rewriter.copy(self, node),
            },
            _ => rewriter.copy(self, node),
        }
    }
}

struct InPlace<'a> {
    repeat: &'a Repeat,
    /// For each array of the state, the cell that a round changes and its new value.
    changes: Vec<(Value, Value)>,
    /// The reads of a cell that the round has just changed, each with its value.
    read_back: FxHashMap<Value, Value>,
}

impl<'a> InPlace<'a> {
    fn of(node: &Node, repeat: &'a Repeat, inside: &FxHashSet<Value>, values: &Values) -> Option<Self> {
        let (next, own) = (&repeat.body.results[1..], node.definitions(values));
        let is_long = |&state: &Value| values[state].shape.len() == 1 && is_long_state(state, inside, values);
        let is_fit = !next.is_empty() && repeat.state.iter().all(is_long) && !node.prints();
        (is_fit && values.integer(repeat.body.results[0]) == Some(0)).then_some(())?;
        most_cells(&[repeat.count], inside, values)?;
        let rises = |cell: Value| values.names_own_cell(&[cell], repeat.index, &own);
        let changes = repeat.state.iter().zip(next).map(|(state, next)| {
            match &repeat.body.nodes.iter().find(|node| node.results == [*next])?.op {
                Op::Update { array, indices, value } if array == state && rises(indices[0]) => {
                    Some((indices[0], *value))
                }
                _ => None,
            }
        });
        let changes: Vec<_> = changes.collect::<Option<_>>()?;

        let (mut read_back, mut uses, mut harmless) = (FxHashMap::default(), 0, 2 * next.len());
        repeat.body.uses(&mut |value| uses += usize::from(repeat.state.contains(&value) || next.contains(&value)));
        repeat.body.walk(&mut |node| {
            let Op::Read { array, indices } = &node.op else { return };
            let Some(at) = [&repeat.state[..], next].iter().find_map(|all| all.iter().position(|own| own == array))
            else {
                return;
            };
            let ahead = values.distance(indices[0], changes[at].0);
            harmless += usize::from(ahead.is_some_and(|ahead| ahead >= 0));
            read_back.extend((ahead == Some(0) && *array == next[at]).then_some((node.results[0], changes[at].1)));
        });
        (uses == harmless).then_some(Self { repeat, changes, read_back })
    }

    fn convert(mut self, rewriter: &mut Rewriter, node: &Node) {
        let (repeat, count, initial) =
            (self.repeat, rewriter.get(self.repeat.count), rewriter.get_all(&self.repeat.initial));
        let count = rewriter.build.size(count);
        let open = rewriter.build.begin_loop(count);
        rewriter.bind(repeat.index, open.index);
        rewriter.bind_all(&repeat.state, &initial);
        rewriter.bind_all(&repeat.body.results[1..], &initial);
        rewriter.splice(&mut self, &repeat.body);
        let new_values = self.changes.iter().map(|change| rewriter.keep(&open, change.1)).collect_vec();
        rewriter.build.end_loop(open);

        let open = rewriter.build.begin_loop(count);
        rewriter.bind(repeat.index, open.index);
        for (((&(cell, _), new_values), base), &result) in
            self.changes.iter().zip(new_values).zip(initial).zip(&node.results)
        {
            let cell = match rewriter.build.values[cell].def {
                Def::Scalar(expr) => rewriter.build.scalar(expr.map(|operand| rewriter.get(operand))),
                _ => open.index,
            };
            let build = &mut rewriter.build;
            let (element, shape) = (build.element(base), build.shape(base).to_vec());
            let sink = build.sink(&open, SinkKind::Write { base: Some(base) }, &[element], &shape);
            let value = build.read(new_values, &[open.index]);
            build.emit(sink.id, &[cell], &[value]);
            rewriter.bind(result, sink.results[0]);
        }
        rewriter.build.end_loop(open);
    }
}

impl Pass for InPlace<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match node.results[..] {
            [result] if self.repeat.body.results[1..].contains(&result) => {}
            [result] if self.read_back.contains_key(&result) => {
                rewriter.bind(result, rewriter.get(self.read_back[&result]))
            }
            _ => rewriter.copy(self, node),
        }
    }
}
