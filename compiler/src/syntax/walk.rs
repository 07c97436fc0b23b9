//! What an expression mentions and assigns, by name alone.

use super::ast::{Clause, Expr, ExprKind, StatementKind, Subscript, Type, TypeKind};

impl Expr {
    /// Every name used inside, with repeats, whether or not it is also bound inside.
    pub fn mentioned_names(&self) -> impl Iterator<Item = &str> {
        self.descendants().filter_map(|expr| match &expr.kind {
            ExprKind::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The variable of every assignment inside, with repeats.
    pub fn assigned_names(&self) -> Vec<&str> {
        let mut targets = Vec::new();
        for expr in self.descendants() {
            let ExprKind::Block(statements) = &expr.kind else { continue };
            targets.extend(statements.iter().filter_map(|statement| match &statement.kind {
                StatementKind::Assign { target, .. } => Some(target),
                _ => None,
            }));
        }
        let mut names = Vec::new();
        while let Some(target) = targets.pop() {
            match &target.kind {
                ExprKind::Name(name) => names.push(name.as_str()),
                ExprKind::Index(inner, _) | ExprKind::Field(inner, _) => targets.push(inner),
                ExprKind::Tuple(parts) => targets.extend(parts),
                _ => {}
            }
        }
        names
    }

    fn descendants(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|expr| expr.push_children(&mut pending)))
    }

    fn push_children<'a>(&'a self, out: &mut Vec<&'a Expr>) {
        use ExprKind::*;
        match &self.kind {
            Integer(_) | Float(_) | Bool(_) | Text(_) | Name(_) => {}
            Tuple(items) | Array(items) => out.extend(items),
            Record(fields) => out.extend(fields.iter().map(|field| &field.1)),
            Unary(_, a) | Field(a, _) => out.push(a),
            Binary(_, a, b) | And(a, b) | Or(a, b) | Range(a, b) => out.extend([&**a, b]),
            If(condition, then, otherwise) => out.extend([&**condition, then].into_iter().chain(otherwise.as_deref())),
            Call(callee, arguments) => {
                out.push(callee);
                out.extend(arguments.iter().map(|argument| &argument.value));
            }
            Comprehension(element, clauses) => {
                out.push(element);
                out.extend(clauses.iter().map(|(Clause::For(_, expr) | Clause::If(expr))| expr));
            }
            Closure(closure) => {
                out.push(&closure.body);
                out.extend(closure.parameters.iter().flat_map(|parameter| &parameter.1).flat_map(Type::sizes));
            }
            Index(array, subscripts) => {
                out.push(array);
                for subscript in subscripts {
                    match subscript {
                        Subscript::At(index) => out.push(index),
                        Subscript::Slice(start, end) => out.extend(start.iter().chain(end)),
                    }
                }
            }
            Block(statements) => statements.iter().for_each(|statement| statement.kind.push_children(out)),
        }
    }
}

impl StatementKind {
    fn push_children<'a>(&'a self, out: &mut Vec<&'a Expr>) {
        match self {
            Self::Declare { ty, value, .. } => out.extend(ty.iter().flat_map(Type::sizes).chain([value])),
            Self::Assign { target: a, value: b, .. }
            | Self::For { over: a, body: b, .. }
            | Self::While { condition: a, body: b } => out.extend([a, b]),
            Self::Return(value) => out.extend(value),
            Self::Expr(value) => out.push(value),
            Self::Break | Self::Continue => {}
        }
    }
}

impl Type {
    pub fn sizes(&self) -> Vec<&Expr> {
        match &self.kind {
            TypeKind::Named(_) => Vec::new(),
            TypeKind::Array(element, sizes) => sizes.iter().chain(element.sizes()).collect(),
            TypeKind::Tuple(items) => items.iter().flat_map(Self::sizes).collect(),
            TypeKind::Record(fields) => fields.iter().flat_map(|field| field.1.sizes()).collect(),
        }
    }
}
