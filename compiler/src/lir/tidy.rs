//! Makes a module read as a person would write it, and gives each kernel its parameters.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Expr, ExprKind, Module, Printed, Stmt, Var};

/// The most operations that are nested into one expression.
const LARGEST_INLINED: usize = 12;

impl Module {
    /// Drops unused values and finds the parameters. Each body then goes to `finish`, with the uses of each variable.
    pub(crate) fn prune(&mut self, finish: fn(&mut Vec<Stmt>, &[usize], &[String])) {
        let mut uses = vec![0; self.names.len()];
        for kernel in &mut self.kernels {
            let mut own = vec![0; self.names.len()];
            drop_unused(&mut kernel.body, &mut own);
            let (mut used, mut declared) = (Vec::new(), FxHashSet::from_iter([kernel.chunk]));
            walk(&mut kernel.body, &mut |statement| {
                declared.extend(statement.declared());
                statement.used(&mut |var| used.push(var));
            });
            kernel.parameters = used.into_iter().unique().filter(|var| !declared.contains(var)).collect();
            // Counted twice, so that none is inlined.
            kernel.parameters.iter().for_each(|var| uses[var.id as usize] += 2);
            finish(&mut kernel.body, &own, &self.names);
        }
        drop_unused(&mut self.main, &mut uses);
        finish(&mut self.main, &uses, &self.names);
    }

    /// Prunes, and writes a temporary that is used once where it is used.
    pub(crate) fn tidy(&mut self) {
        self.prune(inline);
        let mut is_declared = vec![false; self.names.len()];
        for body in self.kernels.iter_mut().map(|kernel| &mut kernel.body).chain([&mut self.main]) {
            walk(body, &mut |statement| {
                statement.declared().into_iter().for_each(|var| is_declared[var.id as usize] = true)
            });
        }
        self.kernels.iter().for_each(|kernel| is_declared[kernel.chunk.id as usize] = true);
        for (name, is_declared) in self.names.iter_mut().zip(is_declared) {
            if !is_declared || name.is_empty() {
                *name = if is_declared { "t" } else { "unused" }.to_owned();
            }
        }
    }
}

/// Counts the uses of each variable in what is left.
fn drop_unused(block: &mut Vec<Stmt>, uses: &mut [usize]) {
    let mut kept = Vec::new();
    while let Some(mut statement) = block.pop() {
        statement.blocks().into_iter().for_each(|inner| drop_unused(inner, uses));
        let is_unused = match &statement {
            Stmt::Let(var, _) | Stmt::Input { var, .. } => uses[var.id as usize] == 0,
            Stmt::Source(_) => matches!(kept.last(), None | Some(Stmt::Source(_))),
            Stmt::If { then, otherwise, .. } => then.is_empty() && otherwise.is_empty(),
            _ => false,
        };
        if !is_unused {
            statement.used(&mut |var| uses[var.id as usize] += 1);
            kept.push(statement);
        }
    }
    block.extend(kept.into_iter().rev());
}

/// A temporary moves only past other `Let`s, which change nothing that it could read.
fn inline(block: &mut Vec<Stmt>, uses: &[usize], names: &[String]) {
    let (mut kept, mut movable) = (Vec::<Option<Stmt>>::new(), FxHashMap::<Var, usize>::default());
    for mut statement in block.drain(..) {
        if !matches!(statement, Stmt::For(_)) {
            for expr in statement.exprs() {
                expr.walk(&mut |expr| {
                    if let ExprKind::Var(var) = expr.kind
                        && let Some(Stmt::Let(_, value)) = movable.remove(&var).and_then(|at| kept[at].take())
                    {
                        *expr = value;
                    }
                });
            }
        }
        statement.blocks().into_iter().for_each(|inner| inline(inner, uses, names));
        match &mut statement {
            Stmt::Let(var, value) => {
                let mut size = 0;
                value.walk(&mut |expr| size += usize::from(!expr.is_atom()));
                if uses[var.id as usize] == 1 && names[var.id as usize].is_empty() && size <= LARGEST_INLINED {
                    movable.insert(*var, kept.len());
                }
            }
            Stmt::Source(_) => {}
            _ => movable.clear(),
        }
        kept.push(Some(statement));
    }
    block.extend(kept.into_iter().flatten());
}

pub(crate) fn walk(block: &mut [Stmt], visit: &mut impl FnMut(&mut Stmt)) {
    for statement in block {
        visit(statement);
        statement.blocks().into_iter().for_each(|inner| walk(inner, visit));
    }
}

impl Expr {
    /// Visits the operands first.
    pub(crate) fn walk(&mut self, visit: &mut impl FnMut(&mut Self)) {
        use crate::ir::Expr::*;
        let operands = match &mut self.kind {
            ExprKind::Constant(_) | ExprKind::Var(_) => Vec::new(),
            ExprKind::Load { at, .. } => vec![&mut **at],
            ExprKind::Extern { arguments, .. } | ExprKind::Intrinsic(_, arguments) => arguments.iter_mut().collect(),
            ExprKind::Op { op, .. } => match &mut **op {
                Unary(_, a) | Cast(_, a) | Bitcast(_, a) => vec![a],
                Binary(_, a, b) => vec![a, b],
                Select(a, b, c) => vec![a, b, c],
            },
        };
        operands.into_iter().for_each(|operand| operand.walk(visit));
        visit(self);
    }
}

impl Stmt {
    pub(crate) fn blocks(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::For(range) => vec![&mut range.body],
            _ => Vec::new(),
        }
    }

    pub(crate) fn declared(&self) -> Option<Var> {
        match self {
            Self::Let(var, _) | Self::Declare(var, _) | Self::Array { var, .. } | Self::Allocate { var, .. } => {
                Some(*var)
            }
            Self::Input { var, .. } | Self::Duplicate { var, .. } | Self::Open { var, .. } => Some(*var),
            Self::For(range) => Some(range.index),
            _ => None,
        }
    }

    /// Its own expressions, without those in its blocks.
    pub(crate) fn exprs(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Let(_, value) | Self::Assign(_, value) | Self::Output { value, .. } => vec![value],
            Self::If { condition: value, .. } | Self::Run { chunks: value, .. } => vec![value],
            Self::Declare(_, value) => value.iter_mut().collect(),
            Self::Store { at, value, .. } => vec![at, value],
            Self::For(range) => vec![&mut range.start, &mut range.end, &mut range.step],
            Self::Fault { order, values, .. } => values.iter_mut().chain([order]).collect(),
            Self::Do(_, values) | Self::Allocate { sizes: values, .. } => values.iter_mut().collect(),
            Self::Native { operands, .. } => operands.iter_mut().flat_map(|operand| &mut operand.1).collect(),
            Self::Print { order, items, .. } => {
                let items = items.iter_mut().flat_map(|item| match item {
                    Printed::Scalar(value) => std::slice::from_mut(value),
                    Printed::Array { sizes, .. } => sizes,
                });
                items.chain([order]).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Visits each variable that it names itself, but for the one that it declares.
    pub(crate) fn used(&mut self, visit: &mut impl FnMut(Var)) {
        match self {
            Self::Assign(var, _) | Self::Store { to: var, .. } | Self::Release(var) => visit(*var),
            Self::Duplicate { of: var, .. } | Self::Open { buffer: var, .. } => visit(*var),
            Self::For(range) => range.until.into_iter().for_each(&mut *visit),
            Self::Native { operands, .. } => operands.iter().for_each(|operand| visit(operand.0)),
            Self::Print { items, .. } => items.iter().for_each(|item| {
                if let Printed::Array { pointer, .. } = item {
                    visit(*pointer);
                }
            }),
            _ => {}
        }
        for expr in self.exprs() {
            expr.walk(&mut |expr| {
                if let ExprKind::Var(var) | ExprKind::Load { from: var, .. } = expr.kind {
                    visit(var);
                }
            });
        }
    }
}
