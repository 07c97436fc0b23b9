//! The IR as text. Values are numbered in order of definition, as `%3` or, with the user's name, `points%3`.

use std::fmt;

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashMap;

use super::{Block, Expr, InputSource, Node, Op, Operator, Program, Sink, SinkId, SinkKind, Value};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Printer::new(self).text)
    }
}

/// A printed program. It also takes broken IR, so that the verifier can quote it.
pub(super) struct Printer<'a> {
    program: &'a Program,
    numbers: FxHashMap<Value, usize>,
    /// A sink goes by the name of its first result.
    sinks: FxHashMap<SinkId, String>,
    text: String,
    depth: usize,
}

impl<'a> Printer<'a> {
    pub fn new(program: &'a Program) -> Self {
        let (numbers, sinks) = Default::default();
        let mut printer = Self { program, numbers, sinks, text: String::new(), depth: 0 };
        printer.line(format!("fn {} {{", program.name));
        printer.depth += 1;
        for input in &program.interface.inputs {
            let source = match &input.source {
                InputSource::Argument => "argument".into(),
                InputSource::Literal(text) => format!("literal {text:?}"),
                InputSource::DictionaryBytes => "dictionary bytes".into(),
                InputSource::DictionaryOffsets => "dictionary offsets".into(),
            };
            let defined = printer.definitions(&[input.value]);
            printer.line(format!("{defined} = {source}"));
        }
        printer.depth -= 1;
        printer.block(&program.body);
        printer.line("}".into());
        printer
    }

    pub fn name(&mut self, value: Value) -> String {
        if let Some(scalar) = self.program.values.constant(value) {
            return constant(scalar);
        }
        let next = self.numbers.len();
        let number = self.numbers.entry(value).or_insert(next);
        format!("{}%{number}", self.program.values[value].name.as_deref().unwrap_or(""))
    }

    /// A node without its blocks.
    pub fn headline(&mut self, node: &Node) -> String {
        let defined = self.definitions(&node.results);
        let operation = self.operation(&node.op);
        if defined.is_empty() { operation } else { format!("{defined} = {operation}") }
    }

    fn block(&mut self, block: &Block) {
        self.depth += 1;
        block.nodes.iter().for_each(|node| self.node(node));
        if !block.results.is_empty() {
            let results = self.names(&block.results);
            self.line(format!("yield {results}"));
        }
        self.depth -= 1;
    }

    fn node(&mut self, node: &Node) {
        let headline = self.headline(node);
        let Some(&first) = node.blocks().first() else { return self.line(headline) };
        self.line(format!("{headline} {{"));
        if let Some(parallel) = node.as_loop() {
            self.depth += 1;
            parallel.sinks.iter().for_each(|sink| self.sink(sink));
            self.depth -= 1;
        }
        self.block(first);
        if let Op::If { otherwise, .. } = &node.op
            && !(otherwise.nodes.is_empty() && otherwise.results.is_empty())
        {
            self.line("} else {".into());
            self.block(otherwise);
        }
        self.line("}".into());
    }

    fn sink(&mut self, sink: &Sink) {
        let defined = self.definitions(&sink.results);
        let name = self.names(sink.results.get(..1).unwrap_or_default());
        self.sinks.insert(sink.id, name);
        let (operator, identity) = match &sink.kind {
            SinkKind::Write { base } => {
                let base = base.map(|base| format!(" over {}", self.name(base))).unwrap_or_default();
                return self.line(format!("sink {defined} = write{base}"));
            }
            SinkKind::Reduce { operator, identity } => (operator, self.names(identity)),
        };
        let name = match operator {
            Operator::Binary(op) => op.name(),
            Operator::Best { greatest, nan_wins } => {
                format!("{}{}", if *greatest { "argmax" } else { "argmin" }, if *nan_wins { " or nan" } else { "" })
            }
            Operator::Custom(lambda) => {
                let (left, right) = (self.definitions(&lambda.left), self.definitions(&lambda.right));
                let order = if lambda.commutative { "commutative" } else { "ordered" };
                self.line(format!("sink {defined} = {order} from {identity} by ({left}) ({right}) {{"));
                self.block(&lambda.body);
                return self.line("}".into());
            }
        };
        self.line(format!("sink {defined} = {name} from {identity}"));
    }

    fn operation(&mut self, op: &Op) -> String {
        let interface = &self.program.interface;
        match op {
            Op::Scalar(Expr::Unary(op, a)) => format!("{} {}", op.name(), self.name(*a)),
            Op::Scalar(Expr::Binary(op, a, b)) => format!("{} {}", op.name(), self.names(&[*a, *b])),
            Op::Scalar(Expr::Select(condition, a, b)) => format!("select {}", self.names(&[*condition, *a, *b])),
            Op::Scalar(Expr::Cast(_, a)) => format!("cast {}", self.name(*a)),
            Op::Scalar(Expr::Bitcast(_, a)) => format!("bitcast {}", self.name(*a)),
            Op::Read { array, indices } => self.name(*array) + &self.subscript(indices),
            Op::Vector(elements) => self.subscript(elements),
            Op::Update { array, indices, value } => {
                format!("update {}{} <- {}", self.name(*array), self.subscript(indices), self.name(*value))
            }
            Op::Loop(parallel) => format!("loop {} < {}", self.name(parallel.index), self.name(parallel.extent)),
            Op::Emit { sink, indices, values } => {
                let sink = self.sinks.get(sink).cloned().unwrap_or_else(|| format!("{sink:?}"));
                format!("emit {sink}{} <- {}", self.subscript(indices), self.names(values))
            }
            Op::If { condition, .. } => format!("if {}", self.name(*condition)),
            Op::Repeat(repeat) => {
                let rounds = format!("repeat {} < {}", self.name(repeat.index), self.name(repeat.count));
                format!("{rounds} with ({}) from ({})", self.definitions(&repeat.state), self.names(&repeat.initial))
            }
            Op::Check { condition, site, values } => {
                let site = interface.faults.get(*site);
                let word = if site.is_some_and(|site| site.is_assert) { "assert" } else { "check" };
                let message = site.map_or("?", |site| &site.message);
                format!("{word} {} else {message:?} ({})", self.name(*condition), self.names(values))
            }
            Op::Print { values, .. } => format!("print ({})", self.names(values)),
            Op::Extern { function, arguments } => {
                let symbol = interface.externs.get(*function).map_or("?", |function| &function.symbol);
                format!("extern {symbol}({})", self.names(arguments))
            }
            Op::Offers { feature, margin } => format!("offers {} by {}", feature.name(), self.name(*margin)),
            Op::Native { routine, arguments, .. } => format!("native {}({})", routine.name(), self.names(arguments)),
            Op::Copy(array) => format!("copy {}", self.name(*array)),
            Op::Free(array) => format!("free {}", self.name(*array)),
        }
    }

    fn definitions(&mut self, values: &[Value]) -> String {
        let table = &self.program.values;
        let mut define =
            |value| format!("{}: {}{}", self.name(value), table[value].element, self.subscript(&table[value].shape));
        values.iter().map(|&value| define(value)).join(", ")
    }

    fn names(&mut self, values: &[Value]) -> String {
        values.iter().map(|&value| self.name(value)).join(", ")
    }

    fn subscript(&mut self, values: &[Value]) -> String {
        if values.is_empty() { String::new() } else { format!("[{}]", self.names(values)) }
    }

    fn line(&mut self, line: String) {
        self.text.extend(["  ".repeat(self.depth), line, "\n".into()]);
    }
}

/// Bare for `bool`, `i64` and `f64`, and with its type as a suffix otherwise.
fn constant(scalar: Scalar) -> String {
    match (scalar.ty(), scalar.integer()) {
        (ScalarType::Bool, _) => (scalar.word() == 1).to_string(),
        (ScalarType::I64, Some(integer)) => integer.to_string(),
        (ty, Some(integer)) => format!("{integer}_{ty}"),
        (ScalarType::F32, None) => format!("{:?}_f32", scalar.float() as f32),
        (_, None) => format!("{:?}", scalar.float()),
    }
}
