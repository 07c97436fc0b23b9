//! Divides the control flow into steps: one for each node that may need Spark, and one for each run of nodes between.

use itertools::Itertools;
use raddle_value::{Routine, ScalarType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::{Access, Home};
use super::blocks::{BlockPiece, Purpose, block_piece};
use super::lengths::Lengths;
use super::plan::{Action, Body, Call, Outlet, Pass, Piece, Plan, Round, RowLoop, Step};
use super::{explain, pieces};
use crate::ir::{Block, FaultSite, Loop, Node, Op, Program, Sink, SinkId, Value};
use crate::mapping::Work;
use crate::span::Span;

/// `generate` gives the Scala classes of a piece.
pub fn plan(program: &Program, generate: &mut dyn FnMut(Program) -> String) -> Plan {
    let body = Body { steps: Vec::new(), results: Vec::new() };
    let plan = Plan { body, pieces: Vec::new(), interface: program.interface.clone(), schedule: Vec::new() };
    let mut planner = Planner { program, lengths: Lengths::of(program), generate, plan };
    let body = planner.body(&program.body, &[]);
    Plan { body, ..planner.plan }
}

struct Planner<'a> {
    program: &'a Program,
    lengths: Lengths<'a>,
    generate: &'a mut dyn FnMut(Program) -> String,
    plan: Plan,
}

impl Planner<'_> {
    fn body(&mut self, block: &Block, parameters: &[Value]) -> Body {
        let values = &self.program.values;
        let is_step = block.nodes.iter().map(|node| self.is_step(node)).collect_vec();
        let mut runs: Vec<(bool, &[Node])> = Vec::new();
        let mut start = 0;
        for run in is_step.chunk_by(|a, b| !a && !b) {
            runs.push((run[0], &block.nodes[start..start + run.len()]));
            start += run.len();
        }
        let mut last_uses = FxHashMap::default();
        for (at, (_, nodes)) in runs.iter().enumerate() {
            nodes.iter().for_each(|node| node.uses(&mut |value| _ = last_uses.insert(values.owner(value), at)));
        }
        last_uses.extend(block.results.iter().map(|&result| (values.owner(result), runs.len())));

        let (mut held, mut steps) = (parameters.to_vec(), Vec::new());
        for (at, &(is_step, nodes)) in runs.iter().enumerate() {
            let is_needed = |value: &Value| last_uses.get(value).is_some_and(|&last| last > at);
            let made = nodes.iter().flat_map(Node::outputs).filter(|value| is_step || is_needed(value)).collect_vec();
            held.extend(&made);
            let action = if is_step { self.step(&nodes[0]) } else { self.on_driver(nodes, made) };
            let forgets = held.extract_if(.., |value| !is_needed(value)).filter(|&value| values.is_array(value));
            steps.push(Step { action, span: nodes[0].span, forgets: forgets.collect() });
        }
        Body { steps, results: block.results.clone() }
    }

    fn is_step(&self, node: &Node) -> bool {
        let lengths = &self.lengths;
        match &node.op {
            Op::Read { array, .. } | Op::Update { array, .. } => lengths.has_long_axis(*array),
            Op::Loop(parallel) if !lengths.is_long(parallel.extent) => {
                !Access::of(node, parallel, &self.program.values, lengths).fetches.is_empty()
            }
            Op::If { then, otherwise, .. } => {
                node.results.iter().any(|&result| lengths.has_long_axis(result))
                    || then.nodes.iter().chain(&otherwise.nodes).any(|inner| self.is_step(inner))
            }
            _ => lengths.has_long_work(node),
        }
    }

    fn step(&mut self, node: &Node) -> Action {
        let results = node.results.clone();
        match &node.op {
            Op::Read { array, indices } => {
                Action::Element { array: *array, indices: indices.clone(), result: results[0] }
            }
            Op::Update { array, indices, value } => {
                Action::Update { array: *array, indices: indices.clone(), value: *value, result: results[0] }
            }
            Op::Loop(parallel) => Action::Loop(Box::new(self.row_loop(node, parallel))),
            Op::Native { routine, arguments, .. } => {
                self.plan.schedule.push(explain::sort(node, &self.program.values));
                Action::Sort { keys: arguments.clone(), results, gives_order: *routine == Routine::Order }
            }
            Op::If { condition, then, otherwise } => Action::Branch {
                condition: *condition,
                arms: [then, otherwise].map(|arm| self.body(arm, &[])),
                results,
            },
            Op::Repeat(repeat) => Action::Repeat {
                count: repeat.count,
                index: repeat.index,
                state: repeat.state.clone(),
                initial: repeat.initial.clone(),
                body: self.body(&repeat.body, &repeat.state),
                results,
            },
            _ => self.on_driver(std::slice::from_ref(node), results),
        }
    }

    fn on_driver(&mut self, nodes: &[Node], results: Vec<Value>) -> Action {
        let (program, operands) = (self.program, pieces::operands(self.program, nodes.iter()));
        let long = operands.iter().copied().filter(|&operand| self.lengths.has_long_axis(operand)).collect_vec();
        let reader = nodes.iter().find(|node| node.free_values(&program.values).iter().any(|used| long.contains(used)));
        let site = self.site(&long, reader.unwrap_or(&nodes[0]).span);
        self.plan.schedule.extend(explain::on_driver(nodes, &program.values, &self.lengths));
        let piece = self.piece(pieces::on_driver(program, nodes, &operands, &results));
        Action::OnDriver { call: Call { piece, operands }, results, site }
    }

    fn row_loop(&mut self, node: &Node, parallel: &Loop) -> RowLoop {
        let (program, values) = (self.program, &self.program.values);
        let access = Access::of(node, parallel, values, &self.lengths);
        let rounds = (0..access.rounds).map(|round| {
            let BlockPiece { program, lists } = block_piece(program, &access, node.span, Purpose::Round(round));
            let arrays = access.fetches.iter().filter(|fetch| fetch.round == round).map(|fetch| fetch.array);
            let scans = access.scans.iter().filter(|scan| scan.1 == round).map(|scan| self.combiner(scan.0)).collect();
            Round { piece: self.piece(program), fetches: arrays.zip(lists).collect(), scans }
        });
        let rounds = rounds.collect();

        let having = |test: &dyn Fn(&Sink, Option<&Home>) -> bool| {
            parallel
                .sinks
                .iter()
                .filter(|sink| test(sink, access.homes.get(&sink.id)))
                .map(|sink| sink.id)
                .collect_vec()
        };
        let scattered = having(&|_, home| home == Some(&Home::Anywhere));
        let sparse = having(&|sink, home| {
            home == Some(&Home::Partial) && sink.is_commutative() && self.lengths.has_long_axis(sink.results[0])
        });
        let pass = self.pass(&access, node.span, &scattered);
        let sparse_pass = (!sparse.is_empty()).then(|| self.pass(&access, node.span, &[scattered, sparse].concat()));

        let known: FxHashSet<_> = node.free_values(values).into_iter().collect();
        let needed = access.wholes.iter().map(|whole| whole.0).chain(access.fetches.iter().map(|fetch| fetch.array));
        self.plan.schedule.push(explain::row_loop(node, &access, values));
        RowLoop {
            extent: parallel.extent,
            is_long: access.is_long,
            work: Work::of(&parallel.body.nodes, values, &|size| known.contains(&size)),
            site: self.site(&needed.unique().collect_vec(), node.span),
            operands: access.operands,
            rounds,
            pass,
            sparse_pass,
        }
    }

    fn pass(&mut self, access: &Access, span: Span, listed: &[SinkId]) -> Pass {
        let BlockPiece { program, lists } = block_piece(self.program, access, span, Purpose::Results { listed });
        let outlets = access.parallel.sinks.iter().zip(lists).map(|(sink, lists)| {
            let results = sink.results.clone();
            if listed.contains(&sink.id) {
                let (shape, base, reduces) = (sink.shape.clone(), sink.base(), sink.operator().is_some());
                Outlet::Scattered { results, shape, base, lists, reduces, combiner: self.combiner(sink) }
            } else if access.homes.get(&sink.id) == Some(&Home::Partial) {
                Outlet::Merged { results, shape: sink.shape.clone(), combiner: self.combiner(sink) }
            } else {
                Outlet::Kept { results }
            }
        });
        Pass { outlets: outlets.collect(), piece: self.piece(program) }
    }

    fn combiner(&mut self, sink: &Sink) -> Call {
        let operands = pieces::combiner_operands(self.program, sink);
        Call { piece: self.piece(pieces::combiner(self.program, sink, &operands)), operands }
    }

    fn piece(&mut self, program: Program) -> usize {
        let ranks = program.body.results.iter().map(|&result| program.values[result].shape.len()).collect();
        let (piece, pieces) = (Piece { classes: (self.generate)(program), ranks }, &mut self.plan.pieces);
        pieces.iter().position(|other| *other == piece).unwrap_or_else(|| {
            pieces.push(piece);
            pieces.len() - 1
        })
    }

    /// Where to report that `arrays` do not fit on the driver.
    fn site(&mut self, arrays: &[Value], span: Span) -> usize {
        let message = format!(
            "this needs {{}} MB of {} on Spark's driver, which can take {{}} MB. `raddle explain --target spark` says \
             why; spark.driver.memory and spark.driver.maxResultSize set the limit",
            explain::names(arrays, &self.program.values)
        );
        let faults = &mut self.plan.interface.faults;
        faults.push(FaultSite { message, types: vec![ScalarType::I64; 2], chain: vec![span], is_assert: false });
        faults.len() - 1
    }
}
