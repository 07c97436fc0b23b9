//! Opens the buffers that a sequential loop of the host uses once, before it, in place of a test at each cell.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Access, ExprKind, Module, Stmt, Type, Var, walk};

impl Module {
    /// Only for a program with no GPU, from which opening a buffer would fetch all of it.
    pub(crate) fn open_around_loops(&mut self) {
        let mut main = std::mem::take(&mut self.main);
        self.open_in(&mut main);
        self.main = main;
    }

    fn open_in(&mut self, block: &mut Vec<Stmt>) {
        for mut statement in std::mem::take(block) {
            match origins(&mut statement) {
                Some(origins) => block.extend(self.use_pointers(&mut statement, &origins)),
                None => statement.blocks().into_iter().for_each(|inner| self.open_in(inner)),
            }
            block.push(statement);
        }
    }

    /// Gives the statements that open them.
    fn use_pointers(&mut self, repeat: &mut Stmt, origins: &FxHashMap<Var, Var>) -> Vec<Stmt> {
        let mut opened: Vec<(Var, Var, Access)> = Vec::new();
        let mut redirect = |var: &mut Var, access: Access| {
            if !is_buffer(*var) {
                return;
            }
            let buffer = *origins.get(var).unwrap_or(var);
            let at = opened.iter().position(|entry| entry.0 == buffer).unwrap_or_else(|| {
                let name = format!("{}_at", self.names[buffer.id as usize]);
                opened.push((buffer, self.add_var(&name, Type::Pointer(buffer.ty.element())), access));
                opened.len() - 1
            });
            opened[at].2 = if access == Access::Update { access } else { opened[at].2 };
            *var = opened[at].1;
        };
        walk(std::slice::from_mut(repeat), &mut |statement| {
            if let Stmt::Store { to, .. } = statement {
                redirect(to, Access::Update);
            }
            for expr in statement.exprs() {
                expr.walk(&mut |expr| {
                    if let ExprKind::Load { from, .. } = &mut expr.kind {
                        redirect(from, Access::Read);
                    }
                });
            }
        });
        opened.into_iter().map(|(buffer, var, access)| Stmt::Open { var, buffer, on_gpu: false, access }).collect()
    }
}

fn is_buffer(var: Var) -> bool {
    matches!(var.ty, Type::Buffer(_))
}

/// If it is a loop that only reads and writes cells, the buffer from before it that each of its own handles always holds.
fn origins(statement: &mut Stmt) -> Option<FxHashMap<Var, Var>> {
    let Stmt::For(range) = statement else { return None };
    let (mut origins, mut own, mut is_plain) = (FxHashMap::default(), FxHashSet::default(), true);
    walk(&mut range.body, &mut |statement| {
        own.extend(statement.declared());
        match statement {
            Stmt::Let(var, value) | Stmt::Declare(var, Some(value)) | Stmt::Assign(var, value) if is_buffer(*var) => {
                let ExprKind::Var(from) = value.kind else { return is_plain = false };
                let origin = *origins.get(&from).unwrap_or(&from);
                is_plain &= origin == if own.contains(var) { *origins.entry(*var).or_insert(origin) } else { *var };
            }
            Stmt::Let(..) | Stmt::Declare(..) | Stmt::Assign(..) | Stmt::Store { .. } => {}
            Stmt::Source(_) | Stmt::If { .. } | Stmt::For(_) | Stmt::Fault { .. } => {}
            _ => is_plain = false,
        }
    });
    is_plain.then_some(origins)
}
