//! The syntax tree.

use std::fmt;

use crate::Span;

#[derive(Debug)]
pub enum Item {
    Import { path: String, span: Span },
    Define(Name, Definition),
}

#[derive(Debug)]
pub enum Definition {
    Function(Function),
    Extern(Extern),
    Const(Expr),
    Type(Type),
}

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Debug)]
pub struct Function {
    /// For a `pub fn`, the comment above it.
    pub public: Option<String>,
    pub parameters: Vec<Parameter>,
    pub result: Option<Type>,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Extern {
    pub library: String,
    pub parameters: Vec<(Name, Type)>,
    pub result: Type,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: Name,
    pub is_static: bool,
    /// `sizes...` takes the remaining positional arguments, as a tuple.
    pub is_rest: bool,
    pub ty: Option<Type>,
    /// With its source text.
    pub default: Option<(Expr, String)>,
}

#[derive(Debug)]
pub struct Type {
    pub kind: TypeKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum TypeKind {
    Named(String),
    Array(Box<Type>, Vec<Expr>),
    Tuple(Vec<Type>),
    Record(Vec<(Name, Type)>),
}

#[derive(Debug)]
pub enum Pattern {
    /// `_` is a name that binds nothing.
    Name(Name),
    Tuple(Vec<Pattern>, Span),
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Integer(i128),
    Float(f64),
    Bool(bool),
    Text(String),
    Name(String),
    Tuple(Vec<Expr>),
    Record(Vec<(Name, Expr)>),
    Array(Vec<Expr>),
    /// The first clause is a `for`.
    Comprehension(Box<Expr>, Vec<Clause>),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    Range(Box<Expr>, Box<Expr>),
    Call(Box<Expr>, Vec<Argument>),
    Index(Box<Expr>, Vec<Subscript>),
    /// A record's field, or a tuple's position in digits.
    Field(Box<Expr>, Name),
    If(Box<Expr>, Box<Expr>, Option<Box<Expr>>),
    Block(Vec<Statement>),
    Closure(Box<Closure>),
}

#[derive(Debug)]
pub struct Closure {
    pub parameters: Vec<(Pattern, Option<Type>)>,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

#[derive(Debug)]
pub enum Subscript {
    At(Expr),
    Slice(Option<Expr>, Option<Expr>),
}

#[derive(Debug)]
pub enum Clause {
    For(Pattern, Expr),
    If(Expr),
}

#[derive(Debug)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum StatementKind {
    Declare { mutable: bool, pattern: Pattern, ty: Option<Type>, value: Expr },
    Assign { target: Expr, op: Option<BinaryOp>, value: Expr },
    For { pattern: Pattern, over: Expr, body: Expr },
    While { condition: Expr, body: Expr },
    Break,
    Continue,
    Return(Option<Expr>),
    Expr(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Negate,
    Invert,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
    Product,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl fmt::Display for UnaryOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["-", "~", "not"][*self as usize])
    }
}

impl fmt::Display for BinaryOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SYMBOLS: [&str; 19] =
            ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">="];
        f.write_str(SYMBOLS[*self as usize])
    }
}

/// A long sum is a deep tree, which must not overflow the stack as it is freed.
impl Drop for Expr {
    fn drop(&mut self) {
        let kind = std::mem::replace(&mut self.kind, ExprKind::Bool(false));
        stacker::maybe_grow(128 << 10, 4 << 20, || drop(kind));
    }
}
