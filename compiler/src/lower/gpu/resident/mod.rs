//! Keeps the scalars between GPU nodes on the GPU, so that the host waits only for those that steer it.
//!
//! Such a scalar lives in a *cell*, a buffer of one element, or is a *formula* that each kernel works out again from
//! cells. Reads and writes of elements, checks and the next state of a loop are gathered into *steps*, which are kernels
//! of one thread. What the host does need, it reads as late as it can.

mod needs;

use std::mem;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use self::needs::{Needs, is_check, is_scalar, starts_nodes, uses_of};
use crate::lir::{Access, Expr, ExprKind, Kernel, Module, Stmt, Type, Var, walk};
use crate::lower::code::INDEX;

/// Keeps a step within the limit on a kernel's parameters.
const MOST_ACTIONS: usize = 32;

pub fn keep_scalars_on_gpu(module: &mut Module) {
    if module.kernels.iter().all(|kernel| kernel.threads.is_none()) {
        return;
    }
    module.prune(|_, _, _| {});
    let mut main = mem::take(&mut module.main);
    let needs = Needs::of(&mut main, &module.kernels);
    let (cells, formulas, read_cells, in_flux, open) = Default::default();
    let mut rewriter = Rewriter { module, needs, cells, formulas, read_cells, in_flux, open };
    let mut main = rewriter.block(main, true);
    rewriter.drop_unread_cells(&mut main);
    module.main = main;
}

struct Rewriter<'a> {
    module: &'a mut Module,
    needs: Needs,
    cells: FxHashMap<Var, Var>,
    formulas: FxHashMap<Var, Expr>,
    /// The scalars whose cells something loads.
    read_cells: FxHashSet<Var>,
    /// The state of the loops around the block.
    in_flux: FxHashSet<Var>,
    open: OpenBlock,
}

#[derive(Default)]
struct OpenBlock {
    code: Vec<Stmt>,
    is_busy: bool,
    /// The scalars with a cell or a formula that the host has too.
    fetched: FxHashSet<Var>,
    /// What the next step does, and the buffers that this uses.
    actions: Vec<Stmt>,
    buffers: Vec<Var>,
    /// A step makes these last and all at once, since formulas may read the old values.
    changes: Vec<(Var, Expr)>,
    /// The cells that end with the block.
    owned: Vec<Var>,
}

/// Statements for the start of a kernel.
#[derive(Default)]
struct Prologue {
    code: Vec<Stmt>,
    defined: FxHashSet<Var>,
    /// Each buffer with its pointer, and whether it is written.
    pointers: Vec<(Var, Var, bool)>,
}

impl Rewriter<'_> {
    fn block(&mut self, block: Vec<Stmt>, is_busy: bool) -> Vec<Stmt> {
        let (is_busy, fetched) = (is_busy || starts_nodes(&block), self.open.fetched.clone());
        let outer = mem::replace(&mut self.open, OpenBlock { is_busy, fetched, ..OpenBlock::default() });
        block.into_iter().for_each(|statement| self.statement(statement));
        self.take_step(true);
        let OpenBlock { mut code, owned, .. } = mem::replace(&mut self.open, outer);
        code.extend(owned.into_iter().map(Stmt::Release));
        code
    }

    fn statement(&mut self, mut statement: Stmt) {
        let uses = uses_of(&mut statement, &self.module.kernels);
        let is_remote = |var: &Var| self.needs.remote.contains(var);
        match statement {
            Stmt::Release(buffer) if self.needs.totals.contains(&buffer) && is_remote(&buffer) => {
                self.open.owned.push(buffer);
            }
            Stmt::Let(var, ref value) if is_scalar(var) && is_remote(&var) => match value.kind {
                ExprKind::Load { from, .. } if self.needs.totals.contains(&from) => _ = self.cells.insert(var, from),
                _ if !self.needs.once.contains(&var) => self.add_formula(var, statement),
                _ if !self.needs.read.contains(&var) || self.needs.looks_up(&uses) => {
                    self.add_cell(var);
                    self.add_action(statement, &uses);
                }
                _ if uses.iter().copied().all(is_scalar) => self.add_formula(var, statement),
                _ => self.leave_on_host(statement, &uses),
            },
            Stmt::Declare(var, ref start) if self.needs.is_resident(var) => {
                self.add_cell(var);
                start.clone().into_iter().for_each(|start| self.add_change(var, start));
            }
            Stmt::Assign(var, value) if self.needs.is_resident(var) => self.add_change(var, value),
            Stmt::Store { to, .. } if self.open.is_busy && is_remote(&to) => self.add_action(statement, &uses),
            _ if is_check(&statement) && self.needs.moves_check(&uses) => self.add_action(statement, &uses),
            _ => self.leave_on_host(statement, &uses),
        }
    }

    fn leave_on_host(&mut self, mut statement: Stmt, uses: &[Var]) {
        let is_light = matches!(
            statement,
            Stmt::Source(_)
                | Stmt::Let(..)
                | Stmt::Declare(..)
                | Stmt::Assign(..)
                | Stmt::Allocate { .. }
                | Stmt::Release(_)
        );
        if !is_light || uses.iter().any(|used| self.open.buffers.contains(used)) {
            self.take_step(!is_light);
        }
        match &mut statement {
            Stmt::Run { kernel, .. } if self.needs.adaptable.get(kernel) == Some(&true) => {
                let (kernel, mut prologue) = (*kernel, Prologue::default());
                let (parameters, count) = uses.split_at(self.module.kernels[kernel].parameters.len());
                count.iter().for_each(|&used| self.fetch(used));
                parameters.iter().for_each(|&used| self.provide(used, &mut prologue));
                self.open_pointers(&prologue);
                self.module.kernels[kernel].body.splice(..0, prologue.code);
            }
            _ => uses.iter().for_each(|&used| self.fetch(used)),
        }
        match &mut statement {
            Stmt::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|arm| *arm = self.block(mem::take(arm), self.open.is_busy));
            }
            Stmt::For(range) => {
                let outer = self.in_flux.clone();
                self.enter_rounds(&mut range.body);
                range.body = self.block(mem::take(&mut range.body), false);
                self.in_flux = outer;
            }
            _ => {}
        }
        self.open.code.push(statement);
    }

    /// Reads once, before a loop, what its rounds would each wait for. Values from inside have no cell or formula yet.
    fn enter_rounds(&mut self, body: &mut [Stmt]) {
        let mut used = Vec::new();
        walk(body, &mut |statement| {
            used.extend(uses_of(statement, &self.module.kernels));
            self.in_flux.extend(if let Stmt::Assign(var, _) = statement { Some(*var) } else { None });
        });
        used.retain(|var| self.needs.read.contains(var) && !self.in_flux.contains(var));
        used.into_iter().for_each(|var| self.fetch(var));
    }

    fn add_cell(&mut self, var: Var) {
        let cell = self.var_like(var, "cell", Type::Buffer(var.ty.element()));
        self.open.code.push(Stmt::Allocate { var: cell, sizes: Vec::new() });
        self.open.owned.push(cell);
        self.cells.insert(var, cell);
    }

    fn add_formula(&mut self, var: Var, mut definition: Stmt) {
        // An action that uses it will have the host compute it, from cells that must be filled by then.
        if self.is_for_host(var) {
            self.take_step(false);
        }
        self.freeze(&mut definition);
        self.formulas.extend(definition.exprs().pop().map(|value| (var, value.clone())));
    }

    fn add_action(&mut self, mut action: Stmt, uses: &[Var]) {
        walk(std::slice::from_mut(&mut action), &mut |statement| self.freeze(statement));
        self.open.buffers.extend(uses.iter().filter(|&&used| !is_scalar(used)));
        self.open.actions.push(action);
        if self.open.actions.len() == MOST_ACTIONS {
            self.take_step(false);
        }
    }

    fn add_change(&mut self, var: Var, value: Expr) {
        let mut change = Stmt::Assign(var, value);
        self.freeze(&mut change);
        self.open.changes.extend(change.exprs().pop().map(|value| (var, value.clone())));
    }

    /// Makes a statement that is put off use copies of the host's variables, which may be assigned meanwhile.
    fn freeze(&mut self, statement: &mut Stmt) {
        for expr in statement.exprs() {
            expr.walk(&mut |expr| {
                if let ExprKind::Var(var) = expr.kind
                    && self.needs.changing.contains_key(&var)
                    && !self.cells.contains_key(&var)
                {
                    let copy = self.var_like(var, "now", var.ty);
                    self.open.code.push(Stmt::Let(copy, mem::replace(expr, copy.into())));
                }
            });
        }
    }

    /// Launches what has been gathered.
    fn take_step(&mut self, with_changes: bool) {
        let changes = if with_changes { mem::take(&mut self.open.changes) } else { Vec::new() };
        let (actions, mut step) = (mem::take(&mut self.open.actions), Prologue::default());
        if actions.is_empty() && changes.is_empty() {
            return;
        }
        let only_starts_state = actions.is_empty();
        for mut action in actions {
            uses_of(&mut action, &[]).into_iter().for_each(|used| self.provide(used, &mut step));
            if let Stmt::Store { to, .. } = &mut action {
                *to = self.pointer(*to, true, &mut step);
            }
            for expr in action.exprs() {
                expr.walk(&mut |expr| {
                    if let ExprKind::Load { from, .. } = &mut expr.kind {
                        *from = self.pointer(*from, false, &mut step);
                    }
                });
            }
            let made = action.declared();
            step.code.push(action);
            step.defined.extend(made);
            made.into_iter().for_each(|var| self.store(var, var.into(), &mut step));
        }
        changes.iter().flat_map(|change| operands(&change.1)).for_each(|used| self.provide(used, &mut step));
        // Constants need nothing, and must not hold a new loop up behind the last node.
        let is_free = only_starts_state && step.pointers.is_empty();
        self.open.code.extend(is_free.then_some(Stmt::Stream(None)));
        changes.into_iter().for_each(|(var, value)| self.store(var, value, &mut step));

        self.open.buffers.clear();
        self.open_pointers(&step);
        self.open.code.push(Stmt::Run { kernel: self.module.kernels.len(), chunks: 1.into() });
        let chunk = self.module.add_var("chunk", INDEX);
        self.module.kernels.push(Kernel::new("scalars kernel".into(), Some(1), chunk, step.code));
    }

    fn store(&mut self, var: Var, value: Expr, step: &mut Prologue) {
        let to = self.pointer(self.cells[&var], true, step);
        step.code.push(Stmt::Store { to, at: 0.into(), value });
    }

    /// Makes a scalar known in a kernel: as a parameter where the host has it or must have it, and else by its own work.
    fn provide(&mut self, var: Var, kernel: &mut Prologue) {
        if kernel.defined.contains(&var) {
            return;
        }
        if self.is_at_hand(var) || self.is_for_host(var) {
            return self.fetch(var);
        }
        let value = if let Some(formula) = self.formulas.get(&var).cloned() {
            operands(&formula).into_iter().for_each(|operand| self.provide(operand, kernel));
            formula
        } else {
            self.read_cells.insert(var);
            Expr::load(var.ty, self.pointer(self.cells[&var], false, kernel), 0.into())
        };
        kernel.code.push(Stmt::Let(var, value));
        kernel.defined.insert(var);
    }

    /// Whether it is a formula that the host needs, and that a kernel should not work out again.
    fn is_for_host(&self, var: Var) -> bool {
        let is_repeatable = !self.needs.inexact.contains(&var) && !self.needs.once.contains(&var);
        self.needs.read.contains(&var) && !is_repeatable && !self.cells.contains_key(&var)
    }

    /// Whether the host can have a scalar without waiting.
    fn is_at_hand(&self, var: Var) -> bool {
        let is_plain = |formula| operands(formula).into_iter().all(|operand| self.is_at_hand(operand));
        self.open.fetched.contains(&var)
            || (!self.cells.contains_key(&var)
                && self.formulas.get(&var).is_none_or(|formula| !self.needs.once.contains(&var) && is_plain(formula)))
    }

    /// Makes a scalar known on the host.
    fn fetch(&mut self, var: Var) {
        let value = match (self.formulas.get(&var), self.cells.get(&var)) {
            _ if self.open.fetched.contains(&var) => return,
            (Some(formula), _) => formula.clone(),
            (None, Some(&cell)) => Expr::load(var.ty, cell, 0.into()),
            (None, None) => return,
        };
        if self.open.actions.iter().any(|action| action.declared() == Some(var)) {
            self.take_step(false);
        }
        operands(&value).into_iter().for_each(|operand| self.fetch(operand));
        self.open.code.push(Stmt::Let(var, value));
        self.open.fetched.insert(var);
        self.read_cells.insert(var);
    }

    fn pointer(&mut self, buffer: Var, writes: bool, kernel: &mut Prologue) -> Var {
        if let Some((_, pointer, is_written)) = kernel.pointers.iter_mut().find(|known| known.0 == buffer) {
            *is_written |= writes;
            return *pointer;
        }
        let pointer = self.var_like(buffer, "at", Type::Pointer(buffer.ty.element()));
        kernel.pointers.push((buffer, pointer, writes));
        pointer
    }

    fn open_pointers(&mut self, kernel: &Prologue) {
        self.open.code.extend(kernel.pointers.iter().map(|&(buffer, var, writes)| Stmt::Open {
            var,
            buffer,
            on_gpu: true,
            access: if writes { Access::Update } else { Access::Read },
        }));
    }

    fn var_like(&mut self, model: Var, role: &str, ty: Type) -> Var {
        let name = format!("{} {role}", self.module.names[model.id as usize]);
        self.module.add_var(&name, ty)
    }

    /// A value that only its own step uses needs no cell.
    fn drop_unread_cells(&mut self, main: &mut Vec<Stmt>) {
        let unread =
            self.cells.iter().filter(|(var, _)| self.needs.once.contains(var) && !self.read_cells.contains(var));
        let mut unused: FxHashSet<_> = unread.map(|pair| *pair.1).collect();
        for body in [main].into_iter().chain(self.module.kernels.iter_mut().map(|kernel| &mut kernel.body)) {
            retain(body, &mut |statement| match *statement {
                Stmt::Open { var, buffer, .. } if unused.contains(&buffer) => !unused.insert(var),
                Stmt::Allocate { var, .. } | Stmt::Release(var) | Stmt::Store { to: var, .. } => !unused.contains(&var),
                _ => true,
            });
        }
    }
}

fn operands(value: &Expr) -> Vec<Var> {
    uses_of(&mut Stmt::Output { word: 0, value: value.clone() }, &[])
        .into_iter()
        .filter(|&var| is_scalar(var))
        .collect_vec()
}

fn retain(block: &mut Vec<Stmt>, keep: &mut impl FnMut(&Stmt) -> bool) {
    block.retain_mut(|statement| {
        statement.blocks().into_iter().for_each(|inner| retain(inner, keep));
        keep(statement)
    });
}
