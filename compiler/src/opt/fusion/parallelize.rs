//! Turns a nest of `for` loops into a parallel loop, where each round only changes cells of its own or adds to a tally.
//!
//! The answer stays the same in every bit, so a float sum or product is left to run in its written order.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::interchange::filters_long_rows;
use super::own_rows::OwnRows;
use crate::ir::{
    BinaryOp, Block, Def, Expr, Node, Op, Pass, Program, Repeat, Rewriter, SinkId, SinkKind, Value, Values,
};
use crate::mapping::Work;
use crate::opt::apply;
use crate::opt::cost::repays_a_pass;

/// With fewer rounds, the parallel loops within are the ones to share out.
const LEAST_ROUNDS: i128 = 64;

/// A loop that may have its array copied does at least so many operations for each cell.
const WORK_PER_CELL: f64 = 2.0;

pub fn parallelize(program: &mut Program, on_cpu: bool) {
    apply(program, &mut Parallelizer { on_cpu, is_repeated: false, in_kernel: false });
}

struct Parallelizer {
    on_cpu: bool,
    is_repeated: bool,
    in_kernel: bool,
}

/// Follows one variable of the loop's state through the body.
struct Thread<'a> {
    values: &'a Values,
    uses: &'a FxHashMap<Value, usize>,
    /// The `for` loops around the present node, with what each defines.
    levels: Vec<(Value, FxHashSet<Value>)>,
    plan: Plan,
}

/// How one variable changes.
#[derive(Clone, Default)]
struct Plan {
    /// Each value that it takes.
    versions: FxHashSet<Value>,
    /// By the version that each makes.
    changes: FxHashMap<Value, Change>,
    /// The sinks of inner loops that write over it.
    overwriters: Vec<SinkId>,
    reads_own_cell: bool,
}

#[derive(Clone)]
struct Change {
    /// None for a plain write.
    op: Option<BinaryOp>,
    cell: Vec<Value>,
    value: Value,
}

impl Plan {
    fn operators(&self) -> impl Iterator<Item = Option<BinaryOp>> {
        self.changes.values().map(|change| change.op).chain(self.overwriters.iter().map(|_| None))
    }

    fn op(&self) -> Option<BinaryOp> {
        self.operators().next().flatten()
    }
}

impl Pass for Parallelizer {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let values = &rewriter.build.values;
        let repeat = if let Op::Repeat(repeat) = &node.op { Some(repeat) } else { None };
        // As a map, a model for each class may become one pass that fills buckets.
        let is_by_class = repeat.is_some_and(|repeat| {
            self.on_cpu && filters_long_rows(&repeat.body, values) && values.cells(&[repeat.count]).is_some()
        });
        let repeat =
            repeat.filter(|repeat| is_fit(node, repeat, values) && (is_by_class || is_best_shared_out(repeat, values)));
        let plan = repeat.and_then(|repeat| self.plan(node, repeat, values));
        let has_many_rounds =
            |repeat: &&Repeat| !self.in_kernel && plan.is_none() && (is_by_class || has_many_rounds(repeat, values));
        let own_rows = repeat.filter(has_many_rounds).and_then(|repeat| OwnRows::of(node, repeat, values));
        let outer = (self.is_repeated, self.in_kernel);
        self.is_repeated |= matches!(node.op, Op::Repeat(_) | Op::Loop(_));
        self.in_kernel |= plan.is_some() || node.as_loop().is_some();
        match (repeat, plan, own_rows) {
            (Some(repeat), Some(plan), _) => self.convert(rewriter, node, repeat, plan),
            (Some(repeat), _, Some(own_rows)) => own_rows.convert(rewriter, node, repeat),
            _ => rewriter.copy(self, node),
        }
        (self.is_repeated, self.in_kernel) = outer;
    }
}

fn has_many_rounds(repeat: &Repeat, values: &Values) -> bool {
    values.firm_estimate(repeat.count).is_some_and(|rounds| rounds >= LEAST_ROUNDS)
}

fn is_best_shared_out(repeat: &Repeat, values: &Values) -> bool {
    !repeat.body.any(&mut Node::is_bulk) || has_many_rounds(repeat, values)
}

fn is_fit(node: &Node, repeat: &Repeat, values: &Values) -> bool {
    repeat.state.iter().any(|&state| values.is_array(state))
        && !node.any(&mut |node| matches!(node.op, Op::Print { .. } | Op::Native { .. }))
}

impl Parallelizer {
    fn plan(&self, node: &Node, repeat: &Repeat, values: &Values) -> Option<Vec<Plan>> {
        let uses = repeat.body.use_counts();
        let plans = repeat.state.iter().enumerate().map(|(at, &state)| {
            let mut thread = Thread { values, uses: &uses, levels: Vec::new(), plan: Plan::default() };
            thread.through_loop(node, repeat, at)?;
            let op = thread.plan.operators().all_equal_value().ok()?;
            // A tally is cleared and merged as a whole.
            let repays = repays_a_pass(repeat, state, values);
            // So is an array that is read where it is written, on a target that must copy it.
            let repays_copy = || {
                let work = Work::of(std::slice::from_ref(node), values, &|_| true).estimate(values);
                let cells = values.estimated_cells(&values[state].shape);
                !self.in_kernel
                    && (!self.is_repeated || cells.is_some_and(|cells| WORK_PER_CELL * cells as f64 <= work))
            };
            let is_sound = match op {
                Some(_) => repays || !self.is_repeated,
                None => thread.plan.operators().count() == 1 && (!thread.plan.reads_own_cell || repays_copy()),
            };
            (is_sound && values.own_sizes(state).next().is_none()).then_some(thread.plan)
        });
        let plans: Vec<_> = plans.collect::<Option<_>>()?;
        // An inner `for` that carries a variable becomes parallel too, so it may carry nothing else.
        let is_own = |state: &Value| plans.iter().any(|plan| plan.versions.contains(state));
        let is_mixed =
            |node: &Node| matches!(&node.op, Op::Repeat(inner) if !inner.state.iter().map(is_own).all_equal());
        (!node.any(&mut { is_mixed })).then_some(plans)
    }

    fn convert(&mut self, rewriter: &mut Rewriter, node: &Node, repeat: &Repeat, plans: Vec<Plan>) {
        let (initial, open) =
            (rewriter.get_all(&repeat.initial), rewriter.build.begin_loop(rewriter.get(repeat.count)));
        rewriter.bind(repeat.index, open.index);
        let sinks = plans.iter().zip(&initial).map(|(plan, &start)| {
            let build = &mut rewriter.build;
            let (element, shape) = (build.element(start), build.shape(start).to_vec());
            match plan.op() {
                Some(op) => build.reduce_sink(&open, op, element, &shape),
                None => build.sink(&open, SinkKind::Write { base: Some(start) }, &[element], &shape),
            }
        });
        let sinks = sinks.collect_vec();
        for (plan, &start) in plans.iter().zip(&initial) {
            plan.versions.iter().sorted().for_each(|&version| rewriter.bind(version, start));
        }
        let targets = sinks.iter().map(|sink| sink.id).zip(&plans).collect();
        rewriter.splice(&mut Emitter { outer: self, targets }, &repeat.body);
        rewriter.build.end_loop(open);
        for (((plan, sink), start), &result) in plans.iter().zip(sinks).zip(initial).zip(&node.results) {
            let total = plan.op().map_or(sink.results[0], |op| {
                rewriter.build.tabulate(&sink.shape, |build, cell| {
                    let [before, added] = [start, sink.results[0]].map(|array| build.read(array, cell));
                    build.binary(op, before, added)
                })
            });
            rewriter.bind(result, total);
        }
    }
}

impl Thread<'_> {
    fn through_loop(&mut self, node: &Node, repeat: &Repeat, at: usize) -> Option<()> {
        self.levels.push((repeat.index, node.definitions(self.values)));
        self.through(&repeat.body, repeat.state[at], at + 1)?;
        self.levels.pop();
        (self.values.integer(repeat.body.results[0]) == Some(0)).then_some(())
    }

    /// Succeeds if each version has no use but to make the next, and the last is the block's result number `at`.
    fn through(&mut self, block: &Block, mut current: Value, at: usize) -> Option<()> {
        let mut pending = None;
        self.plan.versions.insert(current);
        for node in &block.nodes {
            let (mut uses_current, mut uses_old) = (0, false);
            node.operands(&mut |&operand| uses_current += usize::from(operand == current));
            let mut is_inside = false;
            node.blocks().iter().for_each(|inner| inner.uses(&mut |value| is_inside |= value == current));
            node.uses(&mut |value| uses_old |= value != current && self.plan.versions.contains(&value));
            current = match &node.op {
                _ if uses_old || uses_current > 1 => return None,
                _ if uses_current == 0 && !is_inside => continue,
                Op::Read { indices, .. } if pending.is_none() && self.values.is_array(current) => {
                    pending = Some((node.results[0], indices));
                    continue;
                }
                Op::Update { indices, value, .. } if self.values.is_array(current) => {
                    self.plan.reads_own_cell |= pending.is_some();
                    let write =
                        || self.is_private(indices).then(|| Change { op: None, cell: indices.clone(), value: *value });
                    let change = match pending.take() {
                        Some((read, cell)) if cell == indices => self.tally(read, *value, indices).or_else(write),
                        Some(_) => None,
                        None => write(),
                    };
                    self.plan.changes.insert(node.results[0], change?);
                    node.results[0]
                }
                _ if pending.is_some() => return None,
                Op::Scalar(_) => {
                    let (op, term) = self.step(current, node.results[0])?;
                    self.plan.changes.insert(node.results[0], Change { op: Some(op), cell: Vec::new(), value: term });
                    node.results[0]
                }
                Op::If { then, otherwise, .. } if uses_current == 0 => (0..node.results.len()).find_map(|at| {
                    let (before, depth) = (self.plan.clone(), self.levels.len());
                    let passes = [then, otherwise].into_iter().try_for_each(|side| self.through(side, current, at));
                    if passes.is_none() {
                        self.plan = before;
                        self.levels.truncate(depth);
                    }
                    passes.map(|()| node.results[at])
                })?,
                Op::Repeat(inner) if !is_inside => {
                    let at = inner.initial.iter().position(|&initial| initial == current)?;
                    self.through_loop(node, inner, at).map(|()| node.results[at])?
                }
                Op::Loop(inner) if !is_inside => {
                    let sink = inner.sinks.iter().find(|sink| sink.base() == Some(current))?;
                    let strays = |node: &Node| matches!(&node.op, Op::Emit { indices, .. } if node.emits_to(sink.id) && !self.is_private(indices));
                    (!node.any(&mut { strays })).then(|| self.plan.overwriters.push(sink.id))?;
                    sink.results[0]
                }
                _ => return None,
            };
            self.plan.versions.insert(current);
        }
        let results = block.results.iter().positions(|result| self.plan.versions.contains(result));
        (pending.is_none() && results.eq([at]) && block.results[at] == current).then_some(())
    }

    fn tally(&self, read: Value, next: Value, cell: &[Value]) -> Option<Change> {
        let (op, term) = self.step(read, next).filter(|_| self.uses[&read] == 1 && self.uses[&next] == 1)?;
        Some(Change { op: Some(op), cell: cell.to_vec(), value: term })
    }

    /// The operator and the term that make `next` of `held`, if their order cannot change the answer.
    fn step(&self, held: Value, next: Value) -> Option<(BinaryOp, Value)> {
        let Def::Scalar(Expr::Binary(op, a, b)) = self.values[next].def else { return None };
        let term = [(a, b), (b, a)].into_iter().find(|pair| pair.0 == held)?.1;
        op.reduces_exactly(self.values[held].element).then_some((op, term))
    }

    /// Whether no two rounds of the nest name this cell.
    fn is_private(&self, cell: &[Value]) -> bool {
        self.levels.iter().all(|(index, inside)| self.values.names_own_cell(cell, *index, inside))
    }
}

/// Copies the nest's body, with an emit for each change.
struct Emitter<'a> {
    outer: &'a mut Parallelizer,
    targets: Vec<(SinkId, &'a Plan)>,
}

impl Pass for Emitter<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let change = |&(sink, plan): &(SinkId, &Plan)| Some((sink, plan.changes.get(node.results.first()?)?.clone()));
        if let Some((sink, Change { cell, value, .. })) = self.targets.iter().find_map(change) {
            return rewriter.build.emit(sink, &rewriter.get_all(&cell), &[rewriter.get(value)]);
        }
        let is_own = |value: &Value| self.targets.iter().any(|target| target.1.versions.contains(value));
        let target_of =
            |old: SinkId| self.targets.iter().find(|target| target.1.overwriters.contains(&old)).map(|target| target.0);
        match &node.op {
            Op::Emit { sink, indices, values } if target_of(*sink).is_some() => {
                let target = target_of(*sink).unwrap_or(*sink);
                rewriter.build.emit(target, &rewriter.get_all(indices), &rewriter.get_all(values));
            }
            Op::Repeat(inner) if inner.state.iter().any(is_own) => {
                let open = rewriter.build.begin_loop(rewriter.get(inner.count));
                rewriter.bind(inner.index, open.index);
                rewriter.splice(self, &inner.body);
                rewriter.build.end_loop(open);
            }
            Op::Repeat(_) => self.outer.visit(rewriter, node),
            Op::Loop(inner) => {
                let (open, kept) =
                    (rewriter.begin_bare_loop(inner), inner.sinks.iter().filter(|sink| target_of(sink.id).is_none()));
                for sink in kept.collect_vec() {
                    rewriter.copy_sink(self.outer, &open, sink, &rewriter.get_all(&sink.shape));
                }
                rewriter.splice(self, &inner.body);
                rewriter.build.end_loop(open);
            }
            _ => rewriter.copy(self, node),
        }
    }
}
