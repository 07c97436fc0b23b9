//! Keeps `a = a[1:]` in a sequential loop from copying: the loop carries a window on the array that it started with.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::apply;
use crate::ir::{BinaryOp, Block, Builder, Def, Expr, Node, Op, Pass, Program, Repeat, Rewriter, Value, Values};

pub fn carry_windows(program: &mut Program) {
    let mut finder = Finder { values: &program.values, makers: FxHashMap::default(), roles: FxHashMap::default() };
    program.body.walk(&mut |node| finder.makers.extend(node.outputs().map(|output| (output, node))));
    program.body.walk(&mut |node| finder.examine(node));
    let roles = finder.roles;
    if !roles.is_empty() {
        apply(program, &mut Carrier { roles, windows: FxHashMap::default() });
    }
}

/// What happens to the array under a variable's window while its loop runs.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    /// It is only read, so it stays outside the loop.
    Fixed,
    /// It is written or replaced, so the loop carries it too.
    Carried,
}

struct Finder<'a> {
    values: &'a Values,
    makers: FxHashMap<Value, &'a Node>,
    /// The arrays that become windows.
    roles: FxHashMap<Value, Base>,
}

/// The values that a variable takes in one round of a loop.
#[derive(Default)]
struct History {
    /// Whether each array is cut from the state.
    descends: FxHashMap<Value, bool>,
    has_slice: bool,
    has_write: bool,
}

impl Finder<'_> {
    fn examine(&mut self, node: &Node) {
        let Op::Repeat(repeat) = &node.op else { return };
        for (&state, &next) in repeat.state.iter().zip(&repeat.body.results[1..]) {
            if self.roles.contains_key(&state) || self.values.own_sizes(state).next().is_none() {
                continue;
            }
            let mut history = History { descends: [(state, true)].into_iter().collect(), ..History::default() };
            if self.descends(next, &mut history) && history.has_slice {
                let base = if history.has_write || history.descends.values().contains(&false) {
                    Base::Carried
                } else {
                    Base::Fixed
                };
                let arrays = history.descends.into_iter().filter(|entry| entry.1);
                self.roles.extend(arrays.map(|(array, _)| (array, base)));
            }
        }
    }

    fn descends(&self, array: Value, history: &mut History) -> bool {
        if let Some(&known) = history.descends.get(&array) {
            return known;
        }
        let position = |node: &Node| node.results.iter().position(|&result| result == array).unwrap_or(0);
        let descends =
            stacker::maybe_grow(1 << 16, 1 << 20, || match self.makers.get(&array).map(|node| (node, &node.op)) {
                Some((_, &Op::Update { array, .. })) => {
                    history.has_write = true;
                    self.descends(array, history)
                }
                Some((node, Op::If { then, otherwise, .. })) => {
                    let at = position(node);
                    self.descends(then.results[at], history) | self.descends(otherwise.results[at], history)
                }
                Some((node, Op::Repeat(inner))) => {
                    let at = position(node);
                    self.descends(inner.initial[at], history) && {
                        history.descends.insert(inner.state[at], true);
                        self.descends(inner.body.results[at + 1], history);
                        true
                    }
                }
                Some((node, _)) => as_slice(node, self.values).is_some_and(|(whole, _)| {
                    let descends = self.descends(whole, history);
                    history.has_slice |= descends;
                    descends
                }),
                None => false,
            });
        history.descends.insert(array, descends);
        descends
    }
}

/// The array that a loop cuts a block from, and where the block starts on each axis, if not at 0.
fn as_slice(node: &Node, values: &Values) -> Option<(Value, Vec<Option<Value>>)> {
    let mut levels = vec![
        node.as_loop()
            .filter(|nest| matches!(&nest.sinks[..], [sink] if sink.base().is_none() && sink.operator().is_none()))?,
    ];
    loop {
        let work = levels[levels.len() - 1].body.nodes.iter().filter(|node| !matches!(node.op, Op::Scalar(_)));
        match work.map(|node| (&node.op, &node.results)).collect_vec()[..] {
            [(Op::Loop(inner), _)] if inner.sinks.is_empty() => levels.push(inner),
            [(Op::Read { array, indices }, read), (Op::Emit { indices: cell, values: written, .. }, _)]
                if read == written
                    && indices.len() == levels.len()
                    && levels.iter().map(|level| &level.index).eq(cell) =>
            {
                let inside = node.definitions(values);
                let start = |(&index, &own): (&Value, &Value)| match values[index].def {
                    _ if index == own => Some(None),
                    Def::Scalar(Expr::Binary(BinaryOp::Add, a, b)) if a == own || b == own => {
                        Some(if a == own { b } else { a }).filter(|start| !inside.contains(start)).map(Some)
                    }
                    _ => None,
                };
                return Some((*array, indices.iter().zip(cell).map(start).collect::<Option<_>>()?));
            }
            _ => return None,
        }
    }
}

/// The cells of `base` from `starts` on. The old array's sizes say how many.
#[derive(Clone)]
struct Window {
    base: Value,
    starts: Vec<Value>,
}

impl Window {
    fn cell(&self, build: &mut Builder, indices: &[Value]) -> Vec<Value> {
        self.starts.iter().zip(indices).map(|(&start, &index)| build.binary(BinaryOp::Add, start, index)).collect()
    }
}

struct Carrier {
    roles: FxHashMap<Value, Base>,
    windows: FxHashMap<Value, Window>,
}

impl Pass for Carrier {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let made = node.outputs().next().filter(|output| self.roles.contains_key(output));
        match (&node.op, made) {
            (Op::Read { array, indices }, _) if self.windows.contains_key(array) => {
                let (window, indices) = (&self.windows[array], rewriter.get_all(indices));
                let cell = window.cell(&mut rewriter.build, &indices);
                let element = rewriter.build.read(window.base, &cell);
                rewriter.bind(node.results[0], element);
            }
            (Op::Update { array, indices, value }, Some(made)) => {
                let (window, indices) = (self.window(rewriter, *array), rewriter.get_all(indices));
                let cell = window.cell(&mut rewriter.build, &indices);
                let base = rewriter.build.update(window.base, &cell, rewriter.get(*value));
                self.windows.insert(made, Window { base, ..window });
            }
            (Op::If { condition, then, otherwise }, _) => {
                let parts = rewriter.branch(rewriter.get(*condition), |rewriter, taken| {
                    self.splice(rewriter, if taken { then } else { otherwise }, &node.results)
                });
                self.bind_parts(rewriter, &node.results, parts);
            }
            (Op::Repeat(repeat), _) => self.repeat(rewriter, repeat, &node.results),
            _ => match made.zip(as_slice(node, &rewriter.build.values)) {
                Some((made, (whole, starts))) => {
                    let (window, zero) = (self.window(rewriter, whole), rewriter.build.integer(0));
                    let starts = starts.iter().map(|start| rewriter.get(start.unwrap_or(zero))).collect_vec();
                    self.windows.insert(made, Window { starts: window.cell(&mut rewriter.build, &starts), ..window });
                }
                None => {
                    node.operands(&mut |&operand| self.materialise(rewriter, operand));
                    rewriter.copy(self, node);
                }
            },
        }
    }
}

impl Carrier {
    fn repeat(&mut self, rewriter: &mut Rewriter, old: &Repeat, results: &[Value]) {
        let (mut initial, mut changing, mut fixed) = (Vec::new(), Vec::new(), Vec::new());
        for (&state, &start) in old.state.iter().zip(&old.initial) {
            let mut parts = self.parts(rewriter, start, state);
            let role = self.roles.get(&state);
            fixed.push((role == Some(&Base::Fixed)).then(|| parts.remove(0)));
            changing.extend(rewriter.build.values.own_sizes(state).map(|(axis, _)| (initial.len(), axis)));
            if role == Some(&Base::Carried) {
                changing.extend((0..rewriter.build.shape(state).len()).map(|axis| (initial.len(), axis)));
            }
            initial.extend(parts);
        }
        let open =
            rewriter.build.begin_repeat(rewriter.get(old.count), &initial, |at, axis| !changing.contains(&(at, axis)));
        rewriter.bind(old.index, open.index);
        let mut state = open.state.clone().into_iter();
        for (&array, &base) in old.state.iter().zip(&fixed) {
            self.bind(rewriter, array, array, &mut base.into_iter().chain(&mut state));
        }
        rewriter.splice_nodes(self, &old.body.nodes);
        let mut next = Vec::new();
        for ((&state, &result), base) in old.state.iter().zip(&old.body.results[1..]).zip(&fixed) {
            next.extend(&self.parts(rewriter, result, state)[base.iter().len()..]);
        }
        let mut last = rewriter.build.end_repeat(open, rewriter.get(old.body.results[0]), &next).into_iter();
        for ((&state, &result), &base) in old.state.iter().zip(results).zip(&fixed) {
            self.bind(rewriter, result, state, &mut base.into_iter().chain(&mut last));
        }
    }

    fn splice(&mut self, rewriter: &mut Rewriter, block: &Block, targets: &[Value]) -> Vec<Value> {
        rewriter.splice_nodes(self, &block.nodes);
        block.results.iter().zip(targets).flat_map(|(&result, &target)| self.parts(rewriter, result, target)).collect()
    }

    fn bind_parts(&mut self, rewriter: &mut Rewriter, targets: &[Value], parts: Vec<Value>) {
        let mut parts = parts.into_iter();
        targets.iter().for_each(|&target| self.bind(rewriter, target, target, &mut parts));
    }

    /// What stands for `value` where it becomes `target`: itself, or else its base, starts and changing sizes.
    fn parts(&self, rewriter: &mut Rewriter, value: Value, target: Value) -> Vec<Value> {
        if !self.roles.contains_key(&target) {
            self.materialise(rewriter, value);
            return vec![rewriter.get(value)];
        }
        let (Window { base, starts }, values) = (self.window(rewriter, value), &rewriter.build.values);
        let sizes = values.own_sizes(target).map(|(axis, _)| rewriter.get(values[value].shape[axis]));
        [base].into_iter().chain(starts).chain(sizes).collect()
    }

    /// Takes the [`Self::parts`] that were made for `model`.
    fn bind(&mut self, rewriter: &mut Rewriter, target: Value, model: Value, parts: &mut dyn Iterator<Item = Value>) {
        let Some(base) = parts.next() else { return };
        if !self.roles.contains_key(&model) {
            return rewriter.bind(target, base);
        }
        let starts = parts.take(rewriter.build.shape(model).len()).collect();
        let own = rewriter.build.values.own_sizes(target).collect_vec();
        for ((axis, _), size) in rewriter.build.values.own_sizes(model).collect_vec().into_iter().zip(parts) {
            let size = rewriter.build.size(size);
            own.iter().filter(|own| own.0 == axis).for_each(|own| rewriter.bind(own.1, size));
        }
        self.windows.insert(target, Window { base, starts });
        if !self.roles.contains_key(&target) {
            self.materialise(rewriter, target);
            self.windows.remove(&target);
        }
    }

    fn window(&self, rewriter: &mut Rewriter, array: Value) -> Window {
        let starts = vec![rewriter.build.integer(0); rewriter.build.shape(array).len()];
        self.windows.get(&array).cloned().unwrap_or(Window { base: rewriter.get(array), starts })
    }

    /// Makes an array of a window, at the very place that needs one.
    fn materialise(&self, rewriter: &mut Rewriter, array: Value) {
        let Some(window) = self.windows.get(&array) else { return };
        let shape = rewriter.get_all(rewriter.build.shape(array));
        let copy = rewriter.build.tabulate(&shape, |build, indices| {
            let cell = window.cell(build, indices);
            build.read(window.base, &cell)
        });
        rewriter.bind(array, copy);
    }
}
