//! Prints a plan as Scala. Each step is a method, so that none grows past the JVM's limit.

use std::fmt::Display;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::plan::{Action, Body, Call, Operand, Outlet, Pass, Plan, Round, RowLoop, Step};
use crate::Sources;
use crate::emit::writer::Writer;
use crate::ir::{Def, Program, Value, Values};

pub fn scala(plan: &Plan, program: &Program, sources: &Sources, vector_bits: usize) -> String {
    let values = &program.values;
    let mut printer = Printer { values, sources, out: Writer::default(), steps: 0, numbers: FxHashMap::default() };
    printer.out.open("final class Steps extends _root_.raddle.spark.Plan");
    printer.out.line("import _root_.raddle.spark.Plan._\n");
    printer.out.line("def inputs = Seq(");
    for input in &program.interface.inputs {
        let (name, sizes) = (printer.name(input.value), printer.operands(&values[input.value].shape));
        printer.out.line(format_args!("  Input({name}, {sizes}),"));
    }
    printer.out.line(")");
    let body = printer.body(&plan.body);
    printer.out.line(format_args!("\n  def body = {body}\n"));
    for (number, piece) in plan.pieces.iter().enumerate() {
        let ranks = seq(&piece.ranks);
        printer.out.line(format_args!(
            "private def piece{number} = Piece(classOf[Piece{number}.Main], {ranks}, {vector_bits})"
        ));
    }
    printer.out.close();
    for (number, piece) in plan.pieces.iter().enumerate() {
        printer.out.open(format_args!("\nobject Piece{number}"));
        piece.classes.trim().lines().for_each(|line| printer.out.line(line));
        printer.out.close();
    }
    printer.out.finish()
}

struct Printer<'a> {
    values: &'a Values,
    sources: &'a Sources,
    out: Writer,
    steps: usize,
    numbers: FxHashMap<Value, usize>,
}

impl Printer<'_> {
    /// Writes the steps' methods, and gives the expression for the body.
    fn body(&mut self, body: &Body) -> String {
        let steps = body.steps.iter().map(|step| self.step(step)).collect_vec();
        format!("Body({}, {})", seq(steps), self.operands(&body.results))
    }

    fn step(&mut self, step: &Step) -> String {
        let (kind, arguments) = self.action(&step.action);
        let (name, forgets) = (format!("step{}", self.steps), self.names(&step.forgets));
        self.steps += 1;
        self.out.line("");
        if !step.span.in_prelude() {
            self.out.source(self.sources, step.span);
        }
        self.out.line(format_args!("private def {name}: Step = Step({kind}("));
        arguments.iter().for_each(|argument| self.out.line(format_args!("  {argument},")));
        self.out.line(format_args!("), forgets = {forgets})"));
        name
    }

    fn action(&mut self, action: &Action) -> (&'static str, Vec<String>) {
        match action {
            Action::OnDriver { call, results, site } => {
                ("OnDriver", vec![self.call(call), self.names(results), format!("site = {site}")])
            }
            Action::Element { array, indices, result } => {
                ("Element", vec![self.name(*array), self.operands(indices), self.name(*result)])
            }
            Action::Update { array, indices, value, result } => {
                ("Update", vec![self.name(*array), self.operands(indices), self.operand(*value), self.name(*result)])
            }
            Action::Sort { keys, results, gives_order } => {
                let is_unsigned = matches!(self.values[keys[0]].element.range(), Some((0, _)));
                let flags = format!("givesOrder = {gives_order}, isUnsigned = {is_unsigned}");
                ("Sort", vec![self.names(keys), self.names(results), flags])
            }
            Action::Branch { condition, arms: [then, otherwise], results } => {
                ("Branch", vec![self.operand(*condition), self.body(then), self.body(otherwise), self.names(results)])
            }
            Action::Repeat { count, index, state, initial, body, results } => {
                let head = [self.operand(*count), self.name(*index), self.names(state), self.operands(initial)];
                ("Repeat", vec![head.join(", "), self.body(body), self.names(results)])
            }
            Action::Loop(row_loop) => ("Loop", self.row_loop(row_loop)),
        }
    }

    fn row_loop(
        &mut self,
        RowLoop { extent, is_long, work, operands, rounds, pass, sparse_pass, site }: &RowLoop,
    ) -> Vec<String> {
        let work = seq(work
            .terms
            .iter()
            .map(|(factor, sizes)| format!("Work({:?}, {})", factor.min(f64::MAX), self.operands(sizes))));
        let operands = seq(operands.iter().map(|operand| match *operand {
            Operand::Whole(value) => format!("Whole({})", self.operand(value)),
            Operand::Rows(array) => format!("Rows({})", self.name(array)),
        }));
        let rounds = seq(rounds.iter().map(|Round { piece, fetches, scans }| {
            let fetches = seq(fetches.iter().map(|&(array, lists)| format!("Fetch({}, {lists})", self.name(array))));
            format!("Round(piece{piece}, {fetches}, {})", seq(scans.iter().map(|scan| self.call(scan))))
        }));
        vec![
            format!("{}, isLong = {is_long}, {work}", self.operand(*extent)),
            operands,
            rounds,
            self.pass(pass),
            option(sparse_pass.as_ref().map(|pass| self.pass(pass))),
            format!("site = {site}"),
        ]
    }

    fn pass(&mut self, Pass { piece, outlets }: &Pass) -> String {
        let outlets = outlets.iter().map(|outlet| match outlet {
            Outlet::Kept { results } => format!("Kept({})", self.names(results)),
            Outlet::Merged { results, shape, combiner } => {
                format!("Merged({}, {}, {})", self.names(results), self.operands(shape), self.call(combiner))
            }
            Outlet::Scattered { results, shape, base, lists, combiner, reduces } => {
                let (results, shape, combiner) = (self.names(results), self.operands(shape), self.call(combiner));
                let base = option(base.map(|base| self.name(base)));
                format!("Scattered({results}, {shape}, {base}, {lists}, {combiner}, reduces = {reduces})")
            }
        });
        format!("Pass(piece{piece}, {})", seq(outlets))
    }

    fn call(&mut self, Call { piece, operands }: &Call) -> String {
        format!("Call(piece{piece}, {})", self.operands(operands))
    }

    fn operands(&mut self, values: &[Value]) -> String {
        seq(values.iter().map(|&value| self.operand(value)))
    }

    fn operand(&mut self, value: Value) -> String {
        match self.values[value].def {
            Def::Constant(scalar) => format!("Word({}L)", scalar.word() as i64),
            Def::Size { array, axis } => format!("Size({}, {axis})", self.name(array)),
            _ => format!("Named({})", self.name(value)),
        }
    }

    fn names(&mut self, values: &[Value]) -> String {
        seq(values.iter().map(|&value| self.name(value)))
    }

    fn name(&mut self, value: Value) -> String {
        let next = self.numbers.len();
        let own = self.values[value].name.as_deref().unwrap_or_default();
        let own: String = own.chars().filter(|&letter| letter.is_alphanumeric() || letter == '_').collect();
        format!("\"{own}%{}\"", self.numbers.entry(value).or_insert(next))
    }
}

fn seq(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("Seq({})", items.into_iter().format(", "))
}

fn option(item: Option<String>) -> String {
    item.map_or("None".into(), |item| format!("Some({item})"))
}
