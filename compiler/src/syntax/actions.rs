//! The grammar's actions that are too long to stand in it.

use rustc_hash::FxHashSet;

use super::ast::{Argument, BinaryOp, Expr, ExprKind, Name};
use super::error::{SyntaxError, SyntaxErrorKind};

pub fn binary(left: Expr, op: BinaryOp, right: Expr) -> ExprKind {
    ExprKind::Binary(op, left.into(), right.into())
}

/// What stands between round brackets with a comma or a name: a tuple or a record.
pub fn tuple_or_record(fields: Vec<Argument>) -> Result<ExprKind, SyntaxError> {
    if fields.iter().all(|field| field.name.is_none()) {
        return Ok(ExprKind::Tuple(fields.into_iter().map(|field| field.value).collect()));
    }
    distinct(fields.iter().flat_map(|field| &field.name))?;
    let named = fields.into_iter().map(|Argument { name, value }| match name {
        Some(name) => Ok((name, value)),
        None => Err(SyntaxError { span: value.span, kind: SyntaxErrorKind::MixedFields }),
    });
    named.collect::<Result<_, _>>().map(ExprKind::Record)
}

pub fn call(callee: Expr, arguments: Vec<Argument>) -> Result<ExprKind, SyntaxError> {
    distinct(arguments.iter().flat_map(|argument| &argument.name))?;
    match arguments.iter().skip_while(|argument| argument.name.is_none()).find(|argument| argument.name.is_none()) {
        Some(late) => Err(SyntaxError { span: late.value.span, kind: SyntaxErrorKind::PositionAfterName }),
        None => Ok(ExprKind::Call(callee.into(), arguments)),
    }
}

pub fn distinct<'a>(mut names: impl Iterator<Item = &'a Name>) -> Result<(), SyntaxError> {
    let mut seen = FxHashSet::default();
    match names.find(|name| name.text != "_" && !seen.insert(&name.text)) {
        Some(name) => Err(SyntaxError { span: name.span, kind: SyntaxErrorKind::RepeatedName(name.text.clone()) }),
        None => Ok(()),
    }
}
