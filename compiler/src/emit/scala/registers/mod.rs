//! Rewrites a module's lanes into what the JVM's optimising compiler keeps in registers.
//!
//! Afterwards every vector is exactly one register. Java 17 allocates an object for each result as soon as a program uses
//! two widths of one element type, so nothing is narrower: half a register's worth of 32-bit lanes lies in the low half
//! of a whole one, and still fewer lanes are scalars. What the vector module lacks goes through small scratch arrays.

mod carried;
mod math;
mod memory;
mod operations;
mod promote;
mod turns;

use itertools::Itertools;
use raddle_value::ScalarType::{self, *};
use rustc_hash::FxHashMap;

use super::weight;
use crate::lir::{Expr, ExprKind, For, Intrinsic, Kernel, Module, Stmt, Type, Var, walk};
use crate::target::Cpu;

/// A short loop is written out, so that the arrays that it indexes can become variables.
const UNROLLED_TRIPS: usize = 8;
const UNROLLED_WEIGHT: usize = weight::MAX * 2 / 5;

/// A loop over so few cells may fill a method, since sums that stay in memory are several times slower.
const FEW_TRIPS: usize = 4;

pub fn split(module: &Module, cpu: Cpu) -> Module {
    // Temporaries lose their names, and so may be inlined again.
    let names = module.names.iter().map(|name| if name == "t" { String::new() } else { name.clone() }).collect();
    let mut splitter = Splitter {
        module: Module { name: module.name.clone(), names, sizes: module.sizes.clone(), ..Module::default() },
        bytes: cpu.vector_bytes,
        code: Vec::new(),
        values: FxHashMap::default(),
        widened: FxHashMap::default(),
        products: FxHashMap::default(),
        scratch: Vec::new(),
        prefers_wide: false,
        is_unrolling: false,
    };
    for kernel in &module.kernels {
        let body = splitter.body(&kernel.body);
        splitter.module.kernels.push(Kernel { body, ..kernel.clone() });
    }
    splitter.module.main = splitter.body(&module.main);
    let mut module = splitter.module;
    module.tidy();
    module.kernels.iter_mut().for_each(|kernel| carried::settle(&mut kernel.body));
    module
}

struct Splitter {
    module: Module,
    /// Those of a register.
    bytes: usize,
    code: Vec<Stmt>,
    /// What stands for each variable, unless that is itself.
    values: FxHashMap<Var, Split>,
    /// Each immutable vector as a cast of another, or else as itself.
    widened: FxHashMap<Var, Expr>,
    /// The factors of the vectors that are products.
    products: FxHashMap<Var, [Expr; 2]>,
    /// Each array, with its number among those of its type and the cells that it needs.
    scratch: Vec<(Var, usize, usize)>,
    /// Whether masks are best kept in the form that selects 64-bit lanes.
    prefers_wide: bool,
    is_unrolling: bool,
}

/// A value as registers, or as scalars.
#[derive(Clone)]
struct Split {
    lanes: usize,
    pieces: Vec<Expr>,
    /// The same mask for lanes of the other width, where that is as cheap.
    other: Option<Vec<Expr>>,
    /// The scalar in every lane.
    uniform: Option<Expr>,
}

impl Split {
    fn new(lanes: usize, pieces: Vec<Expr>) -> Self {
        Self { lanes, pieces, other: None, uniform: None }
    }

    fn element(&self) -> ScalarType {
        self.pieces[0].ty.element()
    }

    fn lanes_each(&self) -> usize {
        self.pieces[0].ty.lanes().unwrap_or(1)
    }
}

impl Splitter {
    fn body(&mut self, body: &[Stmt]) -> Vec<Stmt> {
        let mut lead_of_wide = 0;
        walk(&mut body.to_vec(), &mut |statement| {
            lead_of_wide += match statement.declared().map(|var| var.ty) {
                Some(Type::Vector(F64, _)) => 1,
                Some(Type::Vector(F32, _)) => -1,
                _ => 0,
            }
        });
        self.prefers_wide = lead_of_wide > 0;
        let code = self.block(body);
        let scratch = self.scratch.drain(..).map(|(var, _, cells)| Stmt::Array { var, cells, shared: false });
        let mut body = scratch.chain(code).collect();
        promote::short_arrays(&mut body, &mut self.module);
        body
    }

    fn block(&mut self, block: &[Stmt]) -> Vec<Stmt> {
        self.nested(|this| block.iter().for_each(|statement| this.statement(statement)))
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Let(var, value) if var.ty.lanes().is_some() => self.let_vector(*var, value),
            Stmt::Declare(var, Some(value)) if var.ty.lanes().is_some() => {
                let (value, name) = (self.value(value), self.name(*var));
                let pieces = self.pieces_like(&value, var.ty.element().bytes() == 8 || self.prefers_wide);
                let declared = pieces.into_iter().map(|piece| self.declare(&name, piece).into()).collect();
                self.values.insert(*var, Split::new(value.lanes, declared));
            }
            Stmt::Assign(var, value) if var.ty.lanes().is_some() => {
                let (value, held) = (self.value(value), self.values[var].clone());
                let pieces = self.pieces_like(&value, held.lanes_each() * 8 == self.bytes);
                for (held, piece) in held.pieces.iter().zip(pieces) {
                    self.code.extend(as_var(held).map(|held| Stmt::Assign(held, piece)));
                }
            }
            Stmt::Store { to, at, value } if value.ty.lanes().is_some() => {
                let (at, value) = (self.scalar(at), self.value(value));
                self.store(self.renamed(*to), at, &value);
            }
            Stmt::Do(intrinsic, arguments) => self.perform(*intrinsic, arguments),
            Stmt::If { condition, then, otherwise } => {
                let (condition, then, otherwise) = (self.scalar(condition), self.block(then), self.block(otherwise));
                self.code.push(Stmt::If { condition, then, otherwise });
            }
            Stmt::For(header) => self.counted(header),
            _ => self.scalar_statement(statement.clone()),
        }
    }

    fn let_vector(&mut self, var: Var, value: &Expr) {
        let mut value = value.clone();
        if let Some(factors) = operations::factors(&value) {
            let [a, b] = factors.map(|factor| {
                let own = self.module.add_var("", factor.ty);
                self.let_vector(own, &factor);
                Expr::from(own)
            });
            self.products.insert(var, [a.clone(), b.clone()]);
            value = a * b;
        }
        let (split, name) = (self.value(&value), self.name(var));
        let mut keep = |pieces: Vec<Expr>| pieces.into_iter().map(|piece| self.bind(&name, piece)).collect_vec();
        let (pieces, other) = (keep(split.pieces), split.other.map(keep));
        let uniform = split.uniform.filter(|scalar| scalar.as_constant().is_some());
        if let ExprKind::Op { op, .. } = &value.kind
            && let crate::ir::Expr::Cast(_, source) = &**op
            && as_var(source).is_some_and(|source| self.widened.contains_key(&source))
        {
            self.widened.insert(var, value.clone());
        } else {
            self.widened.insert(var, var.into());
        }
        self.values.insert(var, Split { lanes: split.lanes, pieces, other, uniform });
    }

    fn scalar_statement(&mut self, mut statement: Stmt) {
        statement.exprs().into_iter().for_each(|expr| *expr = self.scalar(expr));
        match &mut statement {
            Stmt::Let(var, value) if self.is_unrolling && value.as_constant().is_some() => {
                self.values.insert(*var, Split::new(1, vec![value.clone()]));
                return;
            }
            // A register that is half full is loaded whole.
            Stmt::Array { var, cells, .. } => (*var, *cells) = (self.own(*var), *cells + self.bytes / 8),
            Stmt::Let(var, _) | Stmt::Declare(var, _) | Stmt::Allocate { var, .. } => *var = self.own(*var),
            Stmt::Assign(var, _) | Stmt::Store { to: var, .. } | Stmt::Release(var) => *var = self.renamed(*var),
            _ => {}
        }
        self.code.push(statement);
    }

    fn counted(&mut self, header: &For) {
        let [start, end, step] = [&header.start, &header.end, &header.step].map(|bound| self.scalar(bound));
        if let (Some(start), Some(end), Some(step)) = (start.as_integer(), end.as_integer(), step.as_integer())
            && let Some(code) = self.unrolled(header, (start..end).step_by(step as usize))
        {
            return self.code.extend(code);
        }
        let (until, index) = (header.until.map(|done| self.renamed(done)), self.own(header.index));
        let body = self.block(&header.body);
        self.code.push(Stmt::For(For { index, start, end, step, until, unroll: None, body }));
    }

    fn unrolled(&mut self, header: &For, indices: impl Iterator<Item = i128>) -> Option<Vec<Stmt>> {
        let indices = indices.take(UNROLLED_TRIPS + 1).collect_vec();
        (header.unroll == Some(indices.len()) && indices.len() <= UNROLLED_TRIPS).then_some(())?;
        let mut prints = false;
        walk(&mut header.body.clone(), &mut |statement| prints |= matches!(statement, Stmt::Print { .. }));
        (!prints).then_some(())?;
        let limit = if indices.len() <= FEW_TRIPS { weight::MAX } else { UNROLLED_WEIGHT };
        let was_unrolling = std::mem::replace(&mut self.is_unrolling, true);
        let rounds = indices.into_iter().flat_map(|index| {
            self.values.insert(header.index, Split::new(1, vec![Expr::integer(index)]));
            self.block(&header.body)
        });
        let code = rounds.collect_vec();
        self.is_unrolling = was_unrolling;
        (weight::of_block(&code) <= limit).then_some(code)
    }

    /// The variable to declare: a new one in each round of a loop that is written out.
    fn own(&mut self, var: Var) -> Var {
        let own = if self.is_unrolling { self.module.add_var(&self.name(var), var.ty) } else { var };
        self.values.insert(var, Split::new(1, vec![own.into()]));
        own
    }

    fn renamed(&self, var: Var) -> Var {
        self.values.get(&var).and_then(|split| as_var(&split.pieces[0])).unwrap_or(var)
    }

    fn name(&self, var: Var) -> String {
        self.module.names[var.id as usize].clone()
    }

    fn scalar(&mut self, expr: &Expr) -> Expr {
        self.value(expr).pieces.swap_remove(0)
    }

    fn value(&mut self, expr: &Expr) -> Split {
        let lanes = expr.ty.lanes().unwrap_or(1);
        match &expr.kind {
            ExprKind::Var(var) => self.values.get(var).cloned().unwrap_or_else(|| Split::new(1, vec![expr.clone()])),
            ExprKind::Constant(_) | ExprKind::Extern { .. } => Split::new(1, vec![expr.clone()]),
            ExprKind::Load { from, at } => {
                let at = self.scalar(at);
                self.load(self.renamed(*from), at, lanes)
            }
            ExprKind::Op { op, wraps } => self.operation(op, *wraps, lanes),
            ExprKind::Intrinsic(intrinsic, arguments) => self.intrinsic(*intrinsic, expr.ty, arguments),
        }
    }

    /// The type of each piece of a vector, and their number.
    fn layout(&self, element: ScalarType, lanes: usize, is_wide: bool) -> (Type, usize) {
        if lanes * 8 < self.bytes {
            return (Type::Scalar(element), lanes);
        }
        let is_wide = if element == Bool { is_wide } else { element.bytes() == 8 };
        let each = self.bytes / if is_wide { 8 } else { 4 };
        (Type::Vector(element, each), lanes.div_ceil(each))
    }

    fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.code);
        write(self);
        std::mem::replace(&mut self.code, outer)
    }

    fn either(&mut self, condition: Expr, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        match condition.as_integer() {
            Some(0) => otherwise(self),
            Some(_) => then(self),
            None => {
                let (then, otherwise) = (self.nested(then), self.nested(otherwise));
                self.code.push(Stmt::If { condition, then, otherwise });
            }
        }
    }

    fn each(&mut self, name: &str, count: impl Into<Expr>, write: impl FnOnce(&mut Self, Expr)) {
        let index = self.module.add_var(name, Type::Scalar(I64));
        let (start, end, step) = (0.into(), count.into(), 1.into());
        let body = self.nested(|this| write(this, index.into()));
        self.code.push(Stmt::For(For { index, start, end, step, until: None, unroll: None, body }));
    }

    /// The value as it is now.
    fn bind(&mut self, name: &str, value: Expr) -> Expr {
        let var = self.module.add_var(name, value.ty);
        self.code.push(Stmt::Let(var, value));
        var.into()
    }

    fn atom(&mut self, value: Expr) -> Expr {
        if value.is_atom() { value } else { self.bind("", value) }
    }

    fn declare(&mut self, name: &str, value: Expr) -> Var {
        let var = self.module.add_var(name, value.ty);
        self.code.push(Stmt::Declare(var, Some(value)));
        var
    }

    /// The array and the position of a pointer.
    fn address(&mut self, pointer: &Expr) -> (Var, Expr) {
        match &pointer.kind {
            ExprKind::Intrinsic(Intrinsic::Offset, parts) => (self.address(&parts[0]).0, self.scalar(&parts[1])),
            ExprKind::Var(var) => (self.renamed(*var), 0.into()),
            _ => unreachable!("lowering makes no other pointers"),
        }
    }
}

fn as_var(expr: &Expr) -> Option<Var> {
    if let ExprKind::Var(var) = expr.kind { Some(var) } else { None }
}
