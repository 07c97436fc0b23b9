//! How each variable of a `for` loop changes in a round, and which others that needs.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Block, Def, Expr, Node, Op, Repeat, Value, Values};

/// Some of a loop's variables, with a bit for each position in its state.
pub type Variables = u64;

pub enum Step {
    /// Under any conditions, terms are combined with it by `op`, or it is set to a value that it has no part in.
    Fold { op: Option<BinaryOp>, is_ever_set: bool, versions: FxHashSet<Value> },
    /// `if candidate < state { state = candidate }`, or the other way round.
    Improve { candidate: Value, greatest: bool },
    /// Beside the improvement of the state at `leader`: `state = label`, which the round's index decides.
    Follow { leader: usize, label: Value },
    /// An array, of which each round writes a cell of its own.
    Write { cell: Vec<Value>, value: Value },
}

pub struct Analysis {
    pub steps: Vec<Step>,
    /// Those that the body uses for more than their own next values.
    pub running: Variables,
    pub needs: Needs,
}

/// The variables that must be known before each value, or each node, can be worked out.
#[derive(Default)]
pub struct Needs {
    values: FxHashMap<Value, Variables>,
    /// To start it, and to finish it. The two differ for a branch, whose arms can run in part.
    nodes: FxHashMap<*const Node, (Variables, Variables)>,
    /// Those of the checks so far, which may guard any later read.
    guards: Variables,
    /// Those of all nodes that are more than arithmetic.
    of_effects: Variables,
}

impl Needs {
    pub fn of(&self, value: Value) -> Variables {
        self.values.get(&value).copied().unwrap_or(0)
    }

    pub fn of_node(&self, node: &Node) -> Variables {
        self.nodes[&std::ptr::from_ref(node)].1
    }

    pub fn of_entry(&self, node: &Node) -> Variables {
        self.nodes[&std::ptr::from_ref(node)].0
    }

    fn follow(&mut self, block: &Block, own_writes: &[Value], values: &Values) -> Variables {
        let mut of_block = 0;
        for node in &block.nodes {
            let mut needs = if matches!(node.op, Op::Scalar(_)) { 0 } else { self.guards };
            let mut of_arms = 0;
            if let Op::If { condition, then, otherwise } = &node.op {
                needs |= self.of(*condition);
                let inside = self.follow(then, &[], values) | self.follow(otherwise, &[], values);
                let sides = then.results.iter().zip(&otherwise.results).map(|(&a, &b)| needs | self.of(a) | self.of(b));
                let sides = sides.collect_vec();
                self.values.extend(node.results.iter().copied().zip(sides.iter().copied()));
                self.of_effects |= needs;
                of_arms = sides.into_iter().fold(inside, |all, own| all | own);
            } else {
                node.uses(&mut |value| needs |= self.of(values.owner(value)));
                self.values.extend(node.outputs().map(|output| (output, needs)));
                let is_own_write = node.results.first().is_some_and(|result| own_writes.contains(result));
                self.of_effects |= if is_own_write || matches!(node.op, Op::Scalar(_)) { 0 } else { needs };
                self.guards |= if node.may_fail() { needs } else { 0 };
            }
            self.nodes.insert(node, (needs, needs | of_arms));
            of_block |= needs | of_arms;
        }
        of_block
    }
}

pub fn analyse(node: &Node, repeat: &Repeat, values: &Values) -> Option<Analysis> {
    let (&stop, next) = repeat.body.results.split_first()?;
    (values.integer(stop) == Some(0) && next.len() < Variables::BITS as usize).then_some(())?;
    let mut makers = FxHashMap::default();
    repeat.body.walk(&mut |node| makers.extend(node.results.iter().map(|&result| (result, node))));
    let mut needs = Needs {
        values: repeat.state.iter().zip(0..).map(|(&state, at)| (state, 1 << at)).collect(),
        ..Needs::default()
    };
    needs.follow(&repeat.body, &next.iter().copied().filter(|&next| values.is_array(next)).collect_vec(), values);

    let reader = Reader { node, repeat, values, needs: &needs, makers };
    let (steps, inputs): (Vec<_>, Vec<_>) = (0..next.len()).map(|at| reader.step(at)).collect::<Option<_>>()?;
    let running = inputs.iter().fold(needs.of_effects, |all, own| all | own);
    // A loop can be split among threads only while no scan's terms need a running total.
    let can_run = |at: usize| running >> at & 1 == 0 || (inputs[at] == 0 && matches!(steps[at], Step::Fold { .. }));
    (0..steps.len()).all(can_run).then_some(Analysis { steps, running, needs })
}

struct Reader<'a> {
    node: &'a Node,
    repeat: &'a Repeat,
    values: &'a Values,
    needs: &'a Needs,
    makers: FxHashMap<Value, &'a Node>,
}

impl Reader<'_> {
    /// Also gives the variables that its terms and conditions need.
    fn step(&self, at: usize) -> Option<(Step, Variables)> {
        let (state, next) = (self.repeat.state[at], self.repeat.body.results[at + 1]);
        if self.values.is_array(state) {
            return self.write(state, next);
        }
        if let Some((test, candidate, greatest)) = self.improvement(at) {
            let is_followed = |other| other != at && self.label(other, test).is_some();
            if self.values[state].element.is_float() || (0..self.repeat.state.len()).any(is_followed) {
                return Some((Step::Improve { candidate, greatest }, self.needs.of(candidate)));
            }
        }
        let follow = (0..self.repeat.state.len())
            .filter(|&leader| leader != at)
            .find_map(|leader| Some((Step::Follow { leader, label: self.label(at, self.improvement(leader)?.0)? }, 0)));
        follow.or_else(|| self.fold(at, state, next))
    }

    /// The test and the new value, if it changes only under a test.
    fn guarded(&self, at: usize) -> Option<(Value, Value)> {
        match self.values[self.repeat.body.results[at + 1]].def {
            Def::Scalar(Expr::Select(test, taken, kept)) if kept == self.repeat.state[at] => Some((test, taken)),
            _ => None,
        }
    }

    fn improvement(&self, at: usize) -> Option<(Value, Value, bool)> {
        let ((test, candidate), state) = (self.guarded(at)?, self.repeat.state[at]);
        let is_less = |a, b| self.values[test].def == Def::Scalar(Expr::Binary(BinaryOp::Lt, a, b));
        let greatest = is_less(state, candidate);
        (greatest || is_less(candidate, state)).then_some((test, candidate, greatest))
    }

    fn label(&self, at: usize, test: Value) -> Option<Value> {
        let (_, label) = self.guarded(at).filter(|pair| pair.0 == test)?;
        let is_shifted = matches!(self.values[label].def,
            Def::Scalar(expr) if operand_on_path(expr, self.repeat.index, self.values).is_some());
        (label == self.repeat.index || is_shifted).then_some(label)
    }

    fn write(&self, state: Value, next: Value) -> Option<(Step, Variables)> {
        let writer = self.repeat.body.nodes.iter().find(|node| node.results == [next])?;
        let Op::Update { array, indices: cell, value } = &writer.op else { return None };
        let is_own = self.values.names_own_cell(cell, self.repeat.index, &self.node.definitions(self.values));
        let inputs = cell.iter().chain([value]).fold(0, |all, &input| all | self.needs.of(input));
        // The cell's checks must come first, and the array's own bit is always among the write's needs.
        let inputs = inputs | self.needs.of(next) & !self.needs.of(state);
        (*array == state && is_own).then(|| (Step::Write { cell: cell.clone(), value: *value }, inputs))
    }

    fn fold(&self, at: usize, state: Value, next: Value) -> Option<(Step, Variables)> {
        let is_version = |value: Value| self.needs.of(value) >> at & 1 == 1;
        let (mut versions, mut ops, mut inputs, mut is_ever_set) = (FxHashSet::default(), Vec::new(), 0, false);
        let mut pending = vec![next];
        while let Some(value) = pending.pop() {
            if !is_version(value) {
                is_ever_set = true;
                inputs |= self.needs.of(value);
                continue;
            }
            if !versions.insert(value) || value == state {
                continue;
            }
            let maker = self.makers.get(&value)?;
            match &maker.op {
                Op::Scalar(expr) => match as_extreme(*expr, self.values) {
                    Expr::Select(condition, a, b) => {
                        inputs |= self.needs.of(condition);
                        pending.extend([a, b]);
                    }
                    Expr::Binary(op, a, b) if op != BinaryOp::Sub || is_version(a) => {
                        let (earlier, term) = if is_version(a) { (a, b) } else { (b, a) };
                        ops.push(if op == BinaryOp::Sub { BinaryOp::Add } else { op });
                        inputs |= self.needs.of(term);
                        pending.push(earlier);
                    }
                    _ => return None,
                },
                Op::If { then, otherwise, .. } => {
                    let position = maker.results.iter().position(|&result| result == value)?;
                    inputs |= self.needs.of_entry(maker);
                    pending.extend([then.results[position], otherwise.results[position]]);
                }
                _ => return None,
            }
        }
        let op = ops.first().copied();
        let is_exact = op.is_none_or(|op| op.reduces_exactly(self.values[state].element));
        (is_exact && ops.iter().all_equal() && (is_ever_set || op.is_some()))
            .then_some((Step::Fold { op, is_ever_set, versions }, inputs))
    }
}

/// `min` or `max` for a choice between two integers by their order.
pub fn as_extreme(expr: Expr, values: &Values) -> Expr {
    let Expr::Select(test, taken, other) = expr else { return expr };
    match values[test].def {
        Def::Scalar(Expr::Binary(BinaryOp::Lt | BinaryOp::Le, low, high)) if values[low].element.is_integer() => {
            match (taken, other) {
                pair if pair == (low, high) => Expr::Binary(BinaryOp::Min, low, high),
                pair if pair == (high, low) => Expr::Binary(BinaryOp::Max, low, high),
                _ => expr,
            }
        }
        _ => expr,
    }
}

/// The operand that leads to `index`, if `expr` casts it or adds a constant to it.
pub fn operand_on_path(expr: Expr, index: Value, values: &Values) -> Option<Value> {
    match expr {
        Expr::Binary(BinaryOp::Add, operand, offset) if operand == index => values.constant(offset).map(|_| operand),
        Expr::Cast(_, operand) => match values[operand].def {
            Def::Scalar(inner @ Expr::Binary(..)) => operand_on_path(inner, index, values).map(|_| operand),
            _ => (operand == index).then_some(operand),
        },
        _ => None,
    }
}
