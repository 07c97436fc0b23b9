//! Keeps in registers the vectors that loops and branches assign.
//!
//! Java 17 allocates such a vector on the heap unless two things hold. What a loop hands to its next round must come
//! straight from an operation, and not through an inner loop or a branch. And its class must be known before any branch
//! uses it, which asking for its species brings about.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::FxHashSet;

use super::as_var;
use crate::ir::BinaryOp;
use crate::lir::{Expr, Intrinsic, OnJvm, Stmt, Var, walk};

pub fn settle(block: &mut Vec<Stmt>) {
    for mut statement in std::mem::take(block) {
        statement.blocks().into_iter().for_each(settle);
        let assigned =
            statement.blocks().into_iter().flat_map(|inner| assigned_from_outside(inner)).unique().collect_vec();
        let pins = || assigned.iter().map(|&var| Stmt::Do(Intrinsic::Jvm(OnJvm::Pin), vec![var.into()]));
        if let Stmt::For(header) = &mut statement {
            let fresh = freshly_assigned(&mut header.body);
            header.body.splice(..0, pins());
            header.body.extend(assigned.iter().filter(|var| !fresh.contains(var)).map(|&var| renewal(var)));
        }
        block.push(statement);
        block.extend(pins());
    }
}

fn assigned_from_outside(block: &mut [Stmt]) -> Vec<Var> {
    let (mut declared, mut assigned) = (FxHashSet::default(), Vec::new());
    walk(block, &mut |statement| match statement {
        Stmt::Assign(var, _) if var.ty.lanes().is_some() && !declared.contains(var) => assigned.push(*var),
        _ => declared.extend(statement.declared()),
    });
    assigned
}

/// The variables that end the block with the result of one of its own operations.
fn freshly_assigned(block: &mut [Stmt]) -> FxHashSet<Var> {
    let mut fresh = FxHashSet::default();
    for statement in block {
        match statement {
            Stmt::Let(var, value) | Stmt::Declare(var, Some(value)) | Stmt::Assign(var, value) => {
                let is_fresh = as_var(value).is_none_or(|source| fresh.contains(&source));
                _ = if is_fresh { fresh.insert(*var) } else { fresh.remove(var) };
            }
            _ => {
                for var in statement.blocks().into_iter().flat_map(|inner| assigned_from_outside(inner)) {
                    fresh.remove(&var);
                }
            }
        }
    }
    fresh
}

/// An operation that changes nothing.
fn renewal(var: Var) -> Stmt {
    let (element, value) = (var.ty.element(), Expr::from(var));
    let renewed = match element.is_float() {
        true => value * Scalar::from_float(element, 1.0),
        false => value.clone().binary(BinaryOp::And, value),
    };
    Stmt::Assign(var, renewed)
}
