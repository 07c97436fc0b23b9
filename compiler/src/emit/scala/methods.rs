//! Divides a body into methods that the JVM accepts and compiles: it refuses one of 64 KB, and by default only
//! interprets one of 8,000 bytes.

use itertools::Itertools;

use crate::lir::{Expr, ExprKind, For, Kernel, Printed, Stmt, Var};

/// The most operands and operations in a run of statements. Each takes about three bytes, and a method can hold the
/// two runs of an `if`.
const MAX_WEIGHT: usize = 1000;

/// One class's code. LIR has no jumps, so any run of statements can be a method, if it shares its variables as fields.
pub struct Methods<'a> {
    pub main: Vec<Step<'a>>,
    pub parts: Vec<Vec<Step<'a>>>,
    kernels: &'a [Kernel],
}

pub enum Step<'a> {
    Plain(&'a Stmt),
    If(&'a Expr, Vec<Step<'a>>, Vec<Step<'a>>),
    For(&'a For, Vec<Step<'a>>),
    /// Runs this many chunks of the kernel of this number, with these arguments.
    Run(&'a Expr, usize, &'a [Var]),
    /// Calls one of [`Methods::parts`].
    Call(usize),
}

impl<'a> Methods<'a> {
    pub fn new(body: &'a [Stmt], kernels: &'a [Kernel]) -> Self {
        // Arrays of fixed size are made first, so that no loop allocates them.
        let mut arrays = Vec::new();
        fixed_arrays(body, &mut arrays);
        let arrays = arrays.into_iter().map(Step::Plain);
        let mut methods = Self { main: Vec::new(), parts: Vec::new(), kernels };
        let steps = arrays.chain(methods.steps(body)).collect();
        methods.main = methods.lighten(steps);
        methods
    }

    /// The variables that more than one method mentions. The main method is given `argument`.
    pub fn shared(&self, argument: Option<Var>) -> Vec<Var> {
        let mentioned = |steps: &[Step], mut vars: Vec<Var>| {
            steps.iter().for_each(|step| step.visit(&mut |var| vars.extend(var)));
            vars.into_iter().unique()
        };
        let in_parts = self.parts.iter().flat_map(|part| mentioned(part, Vec::new()));
        mentioned(&self.main, Vec::from_iter(argument)).chain(in_parts).duplicates().collect()
    }

    fn steps(&mut self, block: &'a [Stmt]) -> Vec<Step<'a>> {
        let kernels = self.kernels;
        let mut nested = |block| {
            let steps = self.steps(block);
            self.lighten(steps)
        };
        let steps = block.iter().filter(|stmt| !matches!(stmt, Stmt::Array { .. })).map(|stmt| match stmt {
            Stmt::If { condition, then, otherwise } => Step::If(condition, nested(then), nested(otherwise)),
            Stmt::For(header) => Step::For(header, nested(&header.body)),
            Stmt::Run { kernel, chunks } => Step::Run(chunks, *kernel, &kernels[*kernel].parameters),
            _ => Step::Plain(stmt),
        });
        steps.collect()
    }

    /// Replaces steps that weigh too much by calls.
    fn lighten(&mut self, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
        if steps.iter().map(Step::weight).sum::<usize>() <= MAX_WEIGHT {
            return steps;
        }
        let (first, mut room) = (self.parts.len(), 0);
        for step in steps {
            let weight = step.weight();
            match self.parts[first..].last_mut() {
                Some(part) if weight <= room => part.push(step),
                _ => {
                    self.parts.push(vec![step]);
                    room = MAX_WEIGHT;
                }
            }
            room = room.saturating_sub(weight);
        }
        self.lighten((first..self.parts.len()).map(Step::Call).collect())
    }
}

fn fixed_arrays<'a>(block: &'a [Stmt], found: &mut Vec<&'a Stmt>) {
    for stmt in block {
        match stmt {
            Stmt::Array { .. } => found.push(stmt),
            Stmt::If { then, otherwise, .. } => [then, otherwise].iter().for_each(|block| fixed_arrays(block, found)),
            Stmt::For(header) => fixed_arrays(&header.body, found),
            _ => {}
        }
    }
}

/// Sees each operand and operation, with its variable if it has one.
type Visitor<'v> = &'v mut dyn FnMut(Option<Var>);

impl Step<'_> {
    fn weight(&self) -> usize {
        let mut weight = 0;
        self.visit(&mut |_| weight += 1);
        weight
    }

    fn visit(&self, see: Visitor) {
        match self {
            Self::Plain(Stmt::Source(_)) => {}
            Self::Plain(stmt) => visit_statement(stmt, see),
            Self::If(condition, then, otherwise) => {
                visit_all([], [*condition], see);
                then.iter().chain(otherwise).for_each(|step| step.visit(see));
            }
            Self::For(For { index, start, end, step, until, .. }, body) => {
                visit_all([*index; 4].into_iter().chain(*until), [start, end, step], see);
                body.iter().for_each(|step| step.visit(see));
            }
            Self::Run(chunks, _, arguments) => visit_all(arguments.iter().copied(), [*chunks], see),
            Self::Call(_) => see(None),
        }
    }
}

fn visit_statement(stmt: &Stmt, see: Visitor) {
    match stmt {
        Stmt::Let(var, value) | Stmt::Assign(var, value) => visit_all([*var], [value], see),
        Stmt::Declare(var, value) => visit_all([*var], value, see),
        Stmt::Store { to, at, value } => visit_all([*to], [at, value], see),
        Stmt::Fault { order, values, .. } => {
            // Building the exception and each of its words takes code too.
            (0..4 + 3 * values.len()).for_each(|_| see(None));
            visit_all([], values.iter().chain([order]), see);
        }
        Stmt::Print { order, items, .. } => {
            visit_all([], [order], see);
            items.iter().for_each(|item| match item {
                Printed::Scalar(value) => visit_all([], [value], see),
                Printed::Array { pointer, sizes } => visit_all([*pointer], sizes, see),
            });
        }
        Stmt::Allocate { var, sizes } => visit_all([*var], sizes, see),
        Stmt::Array { var, .. } | Stmt::Release(var) | Stmt::Input { var, .. } => visit_all([*var], [], see),
        Stmt::Duplicate { var, of } | Stmt::Open { var, buffer: of, .. } => visit_all([*var, *of], [], see),
        Stmt::Output { value, .. } => visit_all([], [value], see),
        Stmt::Source(_)
        | Stmt::If { .. }
        | Stmt::For(_)
        | Stmt::Run { .. }
        | Stmt::Do(..)
        | Stmt::Stream(_)
        | Stmt::Native { .. } => {}
    }
}

fn visit_all<'a>(vars: impl IntoIterator<Item = Var>, exprs: impl IntoIterator<Item = &'a Expr>, see: Visitor) {
    see(None);
    vars.into_iter().for_each(|var| see(Some(var)));
    exprs.into_iter().for_each(|expr| visit_expr(expr, see));
}

fn visit_expr(expr: &Expr, see: Visitor) {
    match &expr.kind {
        ExprKind::Var(var) => see(Some(*var)),
        ExprKind::Load { from, at } => visit_all([*from], [&**at], see),
        ExprKind::Op { op, .. } => {
            see(None);
            (**op).as_ref().map(|operand| visit_expr(operand, see));
        }
        ExprKind::Constant(_) | ExprKind::Extern { .. } | ExprKind::Intrinsic(..) => see(None),
    }
}
