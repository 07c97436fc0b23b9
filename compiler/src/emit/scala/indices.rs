//! Works out the parts of an index in `Int`s. The JVM takes a check out of a loop only if no `Long` leads to the index.

use raddle_value::ScalarType::{I32, I64};
use rustc_hash::FxHashMap;

use crate::ir::{self, BinaryOp};
use crate::lir::{Expr, ExprKind, Module, Stmt, Type, Var};

/// Gives each named sum or product a twin with its low 32 bits, which are all that the printer takes of an index.
pub fn narrow(module: &mut Module) {
    let mut kernels = std::mem::take(&mut module.kernels);
    for kernel in &mut kernels {
        narrow_block(&mut kernel.body, &mut FxHashMap::default(), module);
    }
    module.kernels = kernels;
    module.prune(|_, _, _| {});
}

fn narrow_block(block: &mut Vec<Stmt>, twins: &mut FxHashMap<Var, Var>, module: &mut Module) {
    for mut statement in std::mem::take(block) {
        statement.blocks().into_iter().for_each(|inner| narrow_block(inner, twins, module));
        for expr in statement.exprs() {
            expr.walk(&mut |expr| {
                if let ExprKind::Load { at, .. } = &mut expr.kind {
                    use_twins(at, twins);
                }
            });
        }
        match &mut statement {
            Stmt::Store { at, .. } => use_twins(at, twins),
            Stmt::Let(var, value) if var.ty == Type::Scalar(I64) => {
                let mut low = value.clone();
                if terms(&mut low).is_some() {
                    use_twins(&mut low, twins);
                    let name = module.names[var.id as usize].clone();
                    let twin = *twins.entry(*var).or_insert_with(|| module.add_var(&name, Type::Scalar(I32)));
                    block.push(Stmt::Let(twin, low.cast(I32)));
                }
            }
            _ => {}
        }
        block.push(statement);
    }
}

fn use_twins(index: &mut Expr, twins: &FxHashMap<Var, Var>) {
    match index.kind {
        ExprKind::Var(var) if twins.contains_key(&var) => *index = Expr::from(twins[&var]).cast(I64),
        _ => terms(index).into_iter().flatten().for_each(|term| use_twins(term, twins)),
    }
}

/// The operands of an operation whose low bits depend only on theirs.
fn terms(expr: &mut Expr) -> Option<[&mut Expr; 2]> {
    let ExprKind::Op { op, .. } = &mut expr.kind else { return None };
    match &mut **op {
        ir::Expr::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, a, b) => Some([a, b]),
        _ => None,
    }
}
