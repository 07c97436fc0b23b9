//! Finds the host's scalars that come from the GPU, and which of those the host has to read.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{self, BinaryOp, UnaryOp};
use crate::lir::{Access, Expr, ExprKind, Kernel, Stmt, Type, Var};

/// The most operations that each kernel repeats to get a scalar.
const MOST_REPEATED: usize = 24;

type Vars = FxHashSet<Var>;

#[derive(Default)]
pub struct Needs {
    /// The scalars that come from the GPU, and the buffers that it writes.
    pub remote: Vars,
    /// The buffers that hold the result of a scalar reduction.
    pub totals: Vars,
    /// The scalars that the host may have to read, and with them all that is computed from one.
    pub read: Vars,
    read_or_derived: Vars,
    /// The variables that the host reads while they may still change, and so keeps itself.
    hosted: Vars,
    /// The state of loops that have no early exit.
    counted: Vars,
    /// Values whose last bits depend on who computes them.
    pub inexact: Vars,
    /// Values that must be computed only once: elements of arrays, long formulas, and integers from inexact floats.
    pub once: Vars,
    /// The variables that are assigned, each with the lines of the loop that it is the state of.
    pub changing: FxHashMap<Var, Option<Range<usize>>>,
    /// Says of each GPU kernel whether it is launched from one place only, and so can take a prologue.
    pub adaptable: FxHashMap<usize, bool>,
}

/// A statement, without those inside it.
struct Line {
    role: Role,
    uses: Vec<Var>,
    /// Whether it reads or writes an array.
    touches_memory: bool,
    /// Whether it runs no more often than kernels do, and so may cost a launch.
    is_busy: bool,
    /// The line after its block.
    block_end: usize,
}

enum Role {
    Value(Var, Expr),
    Change(Var),
    /// Makes a buffer that is where the one that it uses is.
    Alias(Var),
    Store(Var),
    Check,
    Launch,
    Host,
}

impl Needs {
    pub fn of(main: &mut [Stmt], kernels: &[Kernel]) -> Self {
        let mut survey = Survey { needs: Self::default(), kernels, lines: Vec::new() };
        survey.block(main, true);
        let Survey { mut needs, lines, .. } = survey;
        needs.settle(|needs| lines.iter().for_each(|line| needs.follow_gpu(line)));
        needs.classify(&lines);
        needs.settle(|needs| needs.follow_host(&lines));
        needs
    }

    /// Whether an assigned variable lives on the GPU.
    pub fn is_resident(&self, var: Var) -> bool {
        is_scalar(var) && self.remote.contains(&var) && !self.hosted.contains(&var)
    }

    /// Whether the GPU reads an element for the host, which would otherwise wait once more, for the index.
    pub fn looks_up(&self, uses: &[Var]) -> bool {
        [false, true]
            .into_iter()
            .all(|kind| uses.iter().any(|&var| is_scalar(var) == kind && self.remote.contains(&var)))
    }

    /// Whether the GPU makes a check that uses these.
    pub fn moves_check(&self, uses: &[Var]) -> bool {
        uses.iter().any(|var| self.remote.contains(var)) && !uses.iter().any(|var| self.read_or_derived.contains(var))
    }

    /// Says whether it is the kernel's first.
    fn count_launch(&mut self, kernel: usize) -> bool {
        *self.adaptable.entry(kernel).and_modify(|is_first| *is_first = false).or_insert(true)
    }

    fn settle(&mut self, mut round: impl FnMut(&mut Self)) {
        let size = |needs: &Self| [&needs.remote, &needs.read, &needs.read_or_derived, &needs.hosted].map(Vars::len);
        let mut before = None;
        while before.replace(size(self)) != Some(size(self)) {
            round(self);
        }
    }

    fn follow_gpu(&mut self, line: &Line) {
        let made = match line.role {
            Role::Value(var, _) | Role::Store(var) if line.is_busy => var,
            Role::Change(var) | Role::Alias(var) => var,
            _ => return,
        };
        if line.uses.iter().any(|used| self.remote.contains(used)) {
            self.remote.insert(made);
        }
    }

    fn classify(&mut self, lines: &[Line]) {
        let mut sizes = FxHashMap::<Var, usize>::default();
        for line in lines {
            let Role::Value(var, ref value) = line.role else { continue };
            if !self.remote.contains(&var) {
                continue;
            }
            let size = 1 + line.uses.iter().filter_map(|used| sizes.get(used)).sum::<usize>();
            let is_inexact = may_round_otherwise(value) || line.uses.iter().any(|used| self.inexact.contains(used));
            if line.touches_memory || size > MOST_REPEATED || (is_inexact && !var.ty.element().is_float()) {
                self.once.insert(var);
            } else {
                sizes.insert(var, size);
                self.inexact.extend(is_inexact.then_some(var));
            }
        }
    }

    fn follow_host(&mut self, lines: &[Line]) {
        for line in lines {
            if let Role::Value(var, _) | Role::Change(var) = line.role
                && line.uses.iter().any(|used| self.read_or_derived.contains(used))
            {
                self.read_or_derived.insert(var);
            }
        }
        let mut next_access = usize::MAX;
        for (at, line) in lines.iter().enumerate().rev() {
            let stays = match line.role {
                Role::Host | Role::Alias(_) => true,
                Role::Launch => false,
                _ if !line.is_busy => true,
                Role::Value(..) if line.touches_memory && self.looks_up(&line.uses) => false,
                Role::Value(var, _) => {
                    // What the host can compute from values that it reads anyway is not worth a launch.
                    let is_cheaper = self.once.contains(&var) && self.read_or_derived.contains(&var);
                    !self.remote.contains(&var) || self.read.contains(&var) || (is_cheaper && !line.touches_memory)
                }
                Role::Change(var) => {
                    // Unless its loop is counted, the host has probably waited for the value already.
                    let is_cheaper = self.read_or_derived.contains(&var) && !self.counted.contains(&var);
                    is_cheaper || !self.is_resident(var)
                }
                Role::Store(buffer) => !self.remote.contains(&buffer),
                // The host runs on past a check on the GPU, and must not then use an index that it guards.
                Role::Check => !self.moves_check(&line.uses) || next_access < line.block_end,
            };
            if !stays {
                continue;
            }
            if line.touches_memory {
                next_access = at;
            }
            let made = if let Role::Value(var, _) | Role::Change(var) = line.role { Some(var) } else { None };
            line.uses.iter().copied().chain(made).for_each(|var| self.read_at(var, at));
        }
    }

    fn read_at(&mut self, var: Var, at: usize) {
        if !is_scalar(var) || !self.remote.contains(&var) {
            return;
        }
        self.read.insert(var);
        self.read_or_derived.insert(var);
        if self.changing.get(&var).is_some_and(|rounds| rounds.as_ref().is_none_or(|rounds| at < rounds.end)) {
            self.hosted.insert(var);
        }
    }
}

struct Survey<'a> {
    needs: Needs,
    kernels: &'a [Kernel],
    lines: Vec<Line>,
}

impl Survey<'_> {
    fn block(&mut self, block: &mut [Stmt], is_busy: bool) {
        let (is_busy, mut own, mut declared) = (is_busy || starts_nodes(block), Vec::new(), Vars::default());
        for statement in block {
            let first = self.lines.len();
            own.push(first);
            let line = self.line(statement, is_busy);
            let is_whole = matches!(line.role, Role::Check);
            self.lines.push(line);
            match statement {
                Stmt::Declare(var, _) => _ = declared.insert(*var),
                Stmt::If { then, otherwise, .. } if !is_whole => {
                    [then, otherwise].into_iter().for_each(|arm| self.block(arm, is_busy));
                }
                Stmt::For(range) => {
                    self.block(&mut range.body, false);
                    for line in &self.lines[first..] {
                        if let Role::Change(var) = line.role
                            && declared.contains(&var)
                        {
                            self.needs.changing.insert(var, Some(first..self.lines.len()));
                            self.needs.counted.extend(range.until.is_none().then_some(var));
                        }
                    }
                }
                _ => {}
            }
        }
        own.into_iter().for_each(|at| self.lines[at].block_end = self.lines.len());
    }

    fn line(&mut self, statement: &mut Stmt, is_busy: bool) -> Line {
        let mut uses = uses_of(statement, self.kernels);
        let (mut touches_memory, mut calls_out) = (false, false);
        for expr in statement.exprs() {
            expr.walk(&mut |expr| match expr.kind {
                ExprKind::Load { from, .. } => touches_memory |= !self.needs.totals.contains(&from),
                ExprKind::Extern { .. } => calls_out = true,
                _ => {}
            });
        }
        let role = match *statement {
            _ if is_check(statement) => Role::Check,
            Stmt::Let(var, ref value) if is_scalar(var) && !calls_out => Role::Value(var, value.clone()),
            Stmt::Declare(var, _) | Stmt::Assign(var, _) if is_scalar(var) => {
                self.needs.changing.entry(var).or_default();
                Role::Change(var)
            }
            Stmt::Let(var, _) | Stmt::Assign(var, _) | Stmt::Duplicate { var, .. } if !is_scalar(var) => {
                Role::Alias(var)
            }
            Stmt::Store { to: to @ Var { ty: Type::Buffer(_), .. }, .. } => Role::Store(to),
            Stmt::Run { kernel, .. } if self.kernels[kernel].threads.is_some() && self.needs.count_launch(kernel) => {
                let count = uses.split_off(self.kernels[kernel].parameters.len());
                self.lines.push(Line { role: Role::Host, uses: count, touches_memory, is_busy, block_end: 0 });
                Role::Launch
            }
            _ => Role::Host,
        };
        match *statement {
            Stmt::Allocate { var, ref sizes } if sizes.is_empty() => _ = self.needs.totals.insert(var),
            Stmt::Open { buffer, on_gpu: true, access: Access::Overwrite | Access::Update, .. } => {
                self.needs.remote.insert(buffer);
            }
            Stmt::Run { kernel, .. } => touches_memory |= self.kernels[kernel].threads.is_none(),
            Stmt::Store { .. } | Stmt::Native { .. } => touches_memory = true,
            // An assignment does not read its variable.
            Stmt::Assign(..) => _ = uses.remove(0),
            _ => {}
        }
        Line { role, uses, touches_memory, is_busy, block_end: 0 }
    }
}

/// The variables that a statement needs: a kernel's parameters first, and for a check also the values that it reports.
pub fn uses_of(statement: &mut Stmt, kernels: &[Kernel]) -> Vec<Var> {
    let mut uses =
        if let Stmt::Run { kernel, .. } = statement { kernels[*kernel].parameters.clone() } else { Vec::new() };
    statement.used(&mut |var| uses.push(var));
    if is_check(statement) {
        statement.blocks()[0][0].used(&mut |var| uses.push(var));
    }
    uses
}

pub fn is_check(statement: &Stmt) -> bool {
    matches!(statement, Stmt::If { then, otherwise, .. } if matches!(then[..], [Stmt::Fault { .. }]) && otherwise.is_empty())
}

pub fn is_scalar(var: Var) -> bool {
    matches!(var.ty, Type::Scalar(_))
}

/// Whether a block puts work on the GPU whichever way its branches go.
pub fn starts_nodes(block: &[Stmt]) -> bool {
    block.iter().any(|statement| match statement {
        Stmt::Stream(_) => true,
        Stmt::For(range) => starts_nodes(&range.body),
        Stmt::If { then, otherwise, .. } => starts_nodes(then) && starts_nodes(otherwise),
        _ => false,
    })
}

/// A sum may be fused with a product, and each target has functions of its own.
fn may_round_otherwise(value: &Expr) -> bool {
    let ExprKind::Op { op, .. } = &value.kind else { return false };
    value.ty.element().is_float()
        && match **op {
            ir::Expr::Unary(op, _) => !matches!(op, UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sqrt),
            ir::Expr::Binary(op, ..) => !matches!(op, BinaryOp::Mul | BinaryOp::Div | BinaryOp::Min | BinaryOp::Max),
            _ => false,
        }
}
