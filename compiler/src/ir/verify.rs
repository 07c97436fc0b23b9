//! Checks the invariants that every pass must keep:
//!
//! - A value is defined once, and used only after that, in the same block or one inside it. That holds for the sizes
//!   in its shape too, which are `i64` scalars. A loop's results are not visible in its own body.
//! - Only inputs, the results of an `if` and the state of a sequential loop have sizes of their own.
//! - Operands and results have the element types and ranks that their operation asks for. Sizes are not compared,
//!   since equal ones need not be one value; the interpreter compares them.
//! - An emit stands inside its sink's loop, with no sequential loop or operator in between. An operator does not print.
//! - A running emit feeds a scalar reduction, which has no other emit.
//! - A sink names only values from outside its loop, but for the first size of a filter's array.
//! - Checks, prints and extern calls match their entries in the interface.
//! - Once there is a copy or a free, [`Program::verify_memory`] holds too.

use raddle_value::ScalarType::{self, Bool, I32, I64};
use rustc_hash::FxHashSet;

use super::print::Printer;
use super::{
    BinaryOp, Block, Def, Expr, Lambda, Loop, Node, Op, Operator, Program, Repeat, Sink, SinkId, SinkKind, UnaryOp,
    Value,
};

/// The most values that a fault can carry out of a kernel.
const FAULT_VALUES: usize = 8;

/// An element type and a rank.
type Type = (ScalarType, usize);

type Verdict = Result<(), String>;

impl Program {
    pub fn verify(&self) -> Verdict {
        let mut verifier = Verifier {
            program: self,
            stages: vec![Stage::Undefined; self.values.count()],
            visible: Vec::new(),
            open: Vec::new(),
            sinks: FxHashSet::default(),
            in_operator: false,
            node: None,
        };
        verifier.program().map_err(|problem| self.quote(problem, verifier.node))?;
        let manages_memory = self.body.any(&mut |node| matches!(node.op, Op::Copy(_) | Op::Free(_)));
        if manages_memory { self.verify_memory() } else { Ok(()) }
    }

    /// Adds to a problem the line of the printed program that has it.
    pub(super) fn quote(&self, problem: String, node: Option<&Node>) -> String {
        let Some(node) = node else { return problem };
        format!("{problem}, in `{}`", Printer::new(self).headline(node))
    }

    /// Says something of a value, under its name in the printed program.
    pub(super) fn blame(&self, value: Value, problem: &str) -> Verdict {
        Err(format!("{} {problem}", Printer::new(self).name(value)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Undefined,
    Visible,
    OutOfScope,
}

struct OpenSink<'a> {
    sink: &'a Sink,
    emits: usize,
    is_running: bool,
}

struct Verifier<'a> {
    program: &'a Program,
    stages: Vec<Stage>,
    /// In order of definition, so that a block can hide its own again.
    visible: Vec<Value>,
    /// The sinks that an emit here may feed.
    open: Vec<OpenSink<'a>>,
    sinks: FxHashSet<SinkId>,
    in_operator: bool,
    /// The innermost node being checked.
    node: Option<&'a Node>,
}

impl<'a> Verifier<'a> {
    fn program(&mut self) -> Verdict {
        let program = self.program;
        for input in &program.interface.inputs {
            self.define(input.value, true)?;
        }
        let results = self.block(&program.body, &[])?;
        require(results.len() == program.result.leaves().len(), "the body has one result for each leaf")
    }

    /// Gives the types of the block's results.
    fn block(&mut self, block: &'a Block, parameters: &[Value]) -> Result<Vec<Type>, String> {
        let (mark, parent) = (self.visible.len(), self.node);
        parameters.iter().try_for_each(|&parameter| self.define(parameter, true))?;
        for node in &block.nodes {
            self.node = Some(node);
            let types = self.operation(node)?;
            self.declared(&node.results, &types)?;
            let may_own_sizes = matches!(node.op, Op::If { .. } | Op::Repeat(_));
            node.outputs().try_for_each(|value| self.define(value, may_own_sizes))?;
        }
        self.node = parent;
        let results = self.types(&block.results)?;
        for value in self.visible.drain(mark..) {
            self.stages[value.index()] = Stage::OutOfScope;
        }
        Ok(results)
    }

    /// Gives the types that the node's results must have.
    fn operation(&mut self, node: &'a Node) -> Result<Vec<Type>, String> {
        let interface = &self.program.interface;
        Ok(match &node.op {
            Op::Scalar(expr) => vec![(self.scalar(*expr)?, 0)],
            Op::Read { array, indices } => vec![(self.element(*array, indices)?, 0)],
            Op::Vector(elements) => {
                let (element, _) = self.used(*elements.first().ok_or("a vector has an element")?)?;
                self.expect(elements, &vec![(element, 0); elements.len()])?;
                let cells = node.results.first().and_then(|&result| self.cells(result));
                require(cells == Some(elements.len()), "a vector's size is its count of elements")?;
                vec![(element, 1)]
            }
            Op::Update { array, indices, value } => {
                let element = self.element(*array, indices)?;
                self.expect(&[*value], &[(element, 0)])?;
                vec![(element, indices.len())]
            }
            Op::Loop(parallel) => self.parallel(parallel).map(|()| Vec::new())?,
            Op::Emit { sink, indices, values } => self.emit(*sink, indices, values, node.is_running())?,
            Op::If { condition, then, otherwise } => {
                self.expect(&[*condition], &[(Bool, 0)])?;
                let types = self.block(then, &[])?;
                require(types == self.block(otherwise, &[])?, "both branches give the same types")?;
                types
            }
            Op::Repeat(repeat) => self.repeat(repeat)?,
            Op::Check { condition, site, values } => {
                let site = interface.faults.get(*site).ok_or("there is no such fault site")?;
                require(values.len() <= FAULT_VALUES, "a check has at most eight values")?;
                let holes = site.message.replace("{{", "").matches("{}").count();
                require(holes == values.len(), "a check's message has a place for each value")?;
                self.expect(&[*condition], &[(Bool, 0)])?;
                self.expect(values, &scalars(&site.types)).map(|()| Vec::new())?
            }
            Op::Print { site, values } => {
                require(!self.in_operator, "an operator does not print")?;
                let site = interface.prints.get(*site).ok_or("there is no such print site")?;
                let types: Vec<_> = site.arguments.iter().flat_map(|argument| argument.leaves()).copied().collect();
                self.expect(values, &types).map(|()| Vec::new())?
            }
            Op::Extern { function, arguments } => {
                let function = interface.externs.get(*function).ok_or("there is no such extern function")?;
                self.expect(arguments, &scalars(&function.parameters))?;
                vec![(function.result, 0)]
            }
            Op::Offers { margin, .. } => self.integers(&[*margin]).map(|()| vec![(Bool, 0)])?,
            Op::Native { arguments, shapes, .. } => {
                arguments.iter().try_for_each(|&argument| self.array(argument).map(drop))?;
                shapes.iter().try_for_each(|shape| self.integers(shape))?;
                let elements = node.results.iter().map(|&result| self.program.values[result].element);
                elements.zip(shapes.iter().map(Vec::len)).collect()
            }
            Op::Copy(array) => vec![self.array(*array)?],
            Op::Free(array) => self.array(*array).map(|_| Vec::new())?,
        })
    }

    fn scalar(&self, expr: Expr) -> Result<ScalarType, String> {
        let mut operands = Vec::new();
        expr.map(|operand| operands.push(operand));
        require(self.types(&operands)?.iter().all(|ty| ty.1 == 0), "a scalar operation takes scalars")?;
        let typed = expr.map(|operand| self.program.values[operand].element);
        if is_defined_on(typed) { Ok(typed.result_type()) } else { Err(format!("there is no operation {typed:?}")) }
    }

    fn parallel(&mut self, parallel: &'a Loop) -> Verdict {
        self.integers(&[parallel.extent])?;
        self.declared(&[parallel.index], &[(I64, 0)])?;
        for (at, sink) in parallel.sinks.iter().enumerate() {
            self.sink(sink, &parallel.sinks[..at])?;
        }
        let mark = self.open.len();
        self.open.extend(parallel.sinks.iter().map(|sink| OpenSink { sink, emits: 0, is_running: false }));
        let results = self.block(&parallel.body, &[parallel.index])?;
        self.open.truncate(mark);
        require(results.is_empty(), "the body of a parallel loop has no results")
    }

    fn sink(&mut self, sink: &'a Sink, earlier: &[Sink]) -> Verdict {
        require(self.sinks.insert(sink.id), "a sink belongs to one loop")?;
        let is_filtered = matches!(sink.kind, SinkKind::Write { base: None })
            && earlier.iter().any(|count| count.is_sum() && count.counts_rows_of(sink));
        self.integers(&sink.shape[usize::from(is_filtered)..])?;
        let elements: Vec<_> = sink.results.iter().map(|&result| self.program.values[result].element).collect();
        let types: Vec<_> = elements.iter().map(|&element| (element, sink.shape.len())).collect();
        self.declared(&sink.results, &types)?;
        match &sink.kind {
            SinkKind::Write { base } => {
                require(types.len() == 1, "a write has one result")?;
                base.map_or(Ok(()), |base| self.expect(&[base], &types))
            }
            SinkKind::Reduce { operator, identity } => {
                self.expect(identity, &scalars(&elements))?;
                match (operator, &elements[..]) {
                    (&Operator::Binary(op), &[ty]) if op.reduces() && is_defined_on(Expr::Binary(op, ty, ty)) => Ok(()),
                    (Operator::Best { .. }, [_, I32 | I64]) => Ok(()),
                    (Operator::Custom(lambda), [_, ..]) => self.operator(lambda, &scalars(&elements)),
                    _ => Err(format!("a sink's operator does not reduce {elements:?}")),
                }
            }
        }
    }

    fn operator(&mut self, lambda: &'a Lambda, types: &[Type]) -> Verdict {
        self.declared(&lambda.left, types)?;
        self.declared(&lambda.right, types)?;
        let was_in_operator = std::mem::replace(&mut self.in_operator, true);
        let results = self.closed_block(&lambda.body, &[&lambda.left[..], &lambda.right].concat())?;
        self.in_operator = was_in_operator;
        require(results == types, "an operator gives the types that it takes")
    }

    fn emit(&mut self, id: SinkId, indices: &[Value], values: &[Value], runs: bool) -> Result<Vec<Type>, String> {
        let open = self.open.iter_mut().rfind(|open| open.sink.id == id).ok_or("the sink is out of reach")?;
        open.emits += 1;
        open.is_running |= runs;
        require(!open.is_running || open.emits == 1, "a sink with a running emit has no other")?;
        let sink = open.sink;
        require(!runs || (sink.operator().is_some() && indices.is_empty()), "only a scalar reduction runs")?;
        require(indices.len() == sink.shape.len(), "an emit has an index for each axis")?;
        self.integers(indices)?;
        let types: Vec<_> = sink.results.iter().map(|&result| (self.program.values[result].element, 0)).collect();
        self.expect(values, &types)?;
        Ok(if runs { types } else { Vec::new() })
    }

    fn repeat(&mut self, repeat: &'a Repeat) -> Result<Vec<Type>, String> {
        self.integers(&[repeat.count])?;
        self.declared(&[repeat.index], &[(I64, 0)])?;
        let types = self.types(&repeat.initial)?;
        self.declared(&repeat.state, &types)?;
        let results = self.closed_block(&repeat.body, &[&[repeat.index], &repeat.state[..]].concat())?;
        require(results == [&[(Bool, 0)], &types[..]].concat(), "a round gives a bool and the next state")?;
        Ok(types)
    }

    /// A block that cannot emit outward.
    fn closed_block(&mut self, block: &'a Block, parameters: &[Value]) -> Result<Vec<Type>, String> {
        let outer = std::mem::take(&mut self.open);
        let results = self.block(block, parameters);
        self.open = outer;
        results
    }

    fn define(&mut self, value: Value, may_own_sizes: bool) -> Verdict {
        let values = &self.program.values;
        let has_no_node = matches!(values[value].def, Def::Constant(_) | Def::Size { .. });
        if has_no_node || self.stages[value.index()] != Stage::Undefined {
            return self.program.blame(value, "is defined twice");
        }
        if !may_own_sizes && values.own_sizes(value).next().is_some() {
            return self.program.blame(value, "has a size that nothing defines");
        }
        self.stages[value.index()] = Stage::Visible;
        self.visible.push(value);
        self.integers(&values[value].shape)
    }

    fn used(&self, value: Value) -> Result<Type, String> {
        let values = &self.program.values;
        let is_visible = match values[value].def {
            Def::Constant(_) => true,
            Def::Size { array, axis } if values[array].shape.get(axis) != Some(&value) => false,
            _ => self.stages[values.owner(value).index()] == Stage::Visible,
        };
        if !is_visible {
            self.program.blame(value, "is not visible")?;
        }
        Ok(self.type_of(value))
    }

    fn types(&self, operands: &[Value]) -> Result<Vec<Type>, String> {
        operands.iter().map(|&operand| self.used(operand)).collect()
    }

    fn expect(&self, operands: &[Value], types: &[Type]) -> Verdict {
        self.types(operands)?;
        self.declared(operands, types)
    }

    fn integers(&self, operands: &[Value]) -> Verdict {
        self.expect(operands, &vec![(I64, 0); operands.len()])
    }

    /// Compares types without using the values.
    fn declared(&self, values: &[Value], types: &[Type]) -> Verdict {
        if values.len() != types.len() {
            return Err(format!("there are {} values where {} belong", values.len(), types.len()));
        }
        match values.iter().zip(types).find(|&(&value, &ty)| self.type_of(value) != ty) {
            Some((&value, (element, rank))) => self.program.blame(value, &format!("is not {element} of rank {rank}")),
            None => Ok(()),
        }
    }

    fn array(&self, array: Value) -> Result<Type, String> {
        let ty = self.used(array)?;
        require(ty.1 > 0, "the operand is an array").map(|()| ty)
    }

    fn element(&self, array: Value, indices: &[Value]) -> Result<ScalarType, String> {
        let (element, rank) = self.array(array)?;
        require(indices.len() == rank, "there is an index for each axis")?;
        self.integers(indices).map(|()| element)
    }

    fn cells(&self, array: Value) -> Option<usize> {
        self.program.values.cells(&self.program.values[array].shape)
    }

    fn type_of(&self, value: Value) -> Type {
        let info = &self.program.values[value];
        (info.element, info.shape.len())
    }
}

fn is_defined_on(expr: Expr<ScalarType>) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match expr {
        Expr::Binary(_, a, b) | Expr::Select(_, a, b) if a != b => false,
        Expr::Unary(Neg | Abs, ty) | Expr::Binary(Add | Sub | Mul, ty, _) => ty.is_integer() || ty.is_float(),
        Expr::Unary(Not, ty) | Expr::Binary(And | Or | Xor, ty, _) => ty.is_integer() || ty == Bool,
        Expr::Unary(Popcount, ty) | Expr::Binary(FloorDiv | Mod, ty, _) => ty.is_integer(),
        Expr::Unary(_, ty) | Expr::Binary(Div | Fmod | Pow | Atan2, ty, _) => ty.is_float(),
        Expr::Binary(Shl | Shr, ty, _) => ty.is_integer() && ty.bytes() >= 4,
        Expr::Binary(Min | Max | Eq | Ne | Lt | Le, ..) | Expr::Cast(..) => true,
        Expr::Select(condition, ..) => condition == Bool,
        Expr::Bitcast(to, from) => to.bytes() == from.bytes(),
    }
}

fn scalars(elements: &[ScalarType]) -> Vec<Type> {
    elements.iter().map(|&element| (element, 0)).collect()
}

fn require(holds: bool, rule: &str) -> Verdict {
    if holds { Ok(()) } else { Err(format!("this rule is broken: {rule}")) }
}
