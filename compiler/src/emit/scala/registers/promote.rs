//! Turns a local array that is indexed only by constants into a variable for each cell.

use std::collections::BTreeMap;

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lir::{Expr, ExprKind, Module, Stmt, Type, Var, walk};

/// More would not stay in registers.
const MOST_CELLS: usize = 16;

pub fn short_arrays(body: &mut Vec<Stmt>, module: &mut Module) {
    let (mut arrays, mut mentions) = (Vec::new(), FxHashMap::<Var, usize>::default());
    let mut accesses = FxHashMap::<Var, Vec<(i128, Type)>>::default();
    walk(body, &mut |statement| {
        statement.used(&mut |var| *mentions.entry(var).or_default() += 1);
        let mut note =
            |array: Var, at: &Expr, ty| accesses.entry(array).or_default().extend(at.as_integer().zip(Some(ty)));
        match statement {
            Stmt::Array { var, .. } => arrays.push(*var),
            Stmt::Store { to, at, value } => note(*to, at, value.ty),
            _ => {}
        }
        for expr in statement.exprs() {
            expr.walk(&mut |expr| {
                if let ExprKind::Load { from, at } = &expr.kind {
                    note(*from, at, expr.ty);
                }
            });
        }
    });

    let mut cells = FxHashMap::<Var, BTreeMap<i128, Var>>::default();
    for array in arrays {
        let (own, name) = (accesses.remove(&array).unwrap_or_default(), module.names[array.id as usize].clone());
        let positions: FxHashSet<_> = own.iter().map(|access| access.0).collect();
        let is_regular = own.iter().map(|access| access.1).all_equal()
            && own.iter().all(|(at, ty)| at % ty.lanes().unwrap_or(1) as i128 == 0);
        if is_regular && positions.len() <= MOST_CELLS && own.len() == mentions.get(&array).copied().unwrap_or(0) {
            let distinct = own.into_iter().unique();
            cells.insert(array, distinct.map(|(at, ty)| (at, module.add_var(&name, ty))).collect());
        }
    }
    replace(body, &cells);
}

fn replace(block: &mut Vec<Stmt>, cells: &FxHashMap<Var, BTreeMap<i128, Var>>) {
    let cell = |array: &Var, at: &Expr| cells.get(array)?.get(&at.as_integer()?).copied();
    for mut statement in std::mem::take(block) {
        statement.blocks().into_iter().for_each(|inner| replace(inner, cells));
        for expr in statement.exprs() {
            expr.walk(&mut |expr| {
                if let ExprKind::Load { from, at } = &expr.kind
                    && let Some(var) = cell(from, at)
                {
                    *expr = var.into();
                }
            });
        }
        match statement {
            Stmt::Array { var, .. } if cells.contains_key(&var) => block.extend(cells[&var].values().map(|&var| {
                Stmt::Declare(var, Some(Expr::from(Scalar::from_word(var.ty.element(), 0)).spread(var.ty)))
            })),
            Stmt::Store { to, at, value } => block.push(match cell(&to, &at) {
                Some(var) => Stmt::Assign(var, value),
                None => Stmt::Store { to, at, value },
            }),
            _ => block.push(statement),
        }
    }
}
