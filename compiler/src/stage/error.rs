//! Why a program cannot be staged.

use raddle_value::ScalarType;

use super::{MAX_BLOCK_DEPTH, MAX_CALL_DEPTH, MAX_EXPRESSION_DEPTH, MAX_STEPS, MAX_VALUES};
use crate::signature::MAX_PARTS;
use crate::syntax::ast::BinaryOp;
use crate::{Diagnostic, Span};

/// A `String` that stands for a value holds its type, as [`Stager::describe`](super::Stager::describe) gives it.
#[derive(Debug, thiserror::Error)]
pub enum StageError {
    // Names and calls.
    #[error("`{0}` is not defined")]
    UnknownName(String, Option<String>),
    #[error("{ty} has no field `{field}`")]
    NoField { ty: String, field: String, hint: Option<String> },
    #[error("the constant `{0}` depends on itself")]
    CyclicConstant(String),
    #[error("cannot call {0}")]
    NotCallable(String),
    #[error("`{0}` is not a function here")]
    HiddenFunction(String, Span),
    #[error("{callee} takes {takes} argument{}, but is given {given}", if *.takes == 1 { "" } else { "s" })]
    Arity { callee: String, takes: usize, given: usize },
    #[error("this call has no argument for `{0}`")]
    MissingArgument(String, Span, String),
    #[error("there is no parameter named `{0}`")]
    UnknownParameter(String, Option<String>),
    #[error("`{0}` is given twice")]
    RepeatedArgument(String),
    #[error("`{0}` is `static`, but its value is not known at compile time")]
    NotStatic(String, Span),
    #[error("an `extern` function cannot take or give a `str`")]
    ExternString,

    // Types.
    #[error("expected {expected}, found {found}")]
    Expected { expected: &'static str, found: String },
    #[error("expected {expected}, found {found}")]
    Mismatch { expected: String, found: String },
    #[error("{found} does not match the declared type")]
    NotAsDeclared { found: String, declared: Span },
    #[error("this must be a scalar type")]
    NotScalarType,
    #[error("expected a type, found {0}")]
    NeedsType(String),
    #[error("{0} exists only at compile time")]
    NotData(String),
    #[error("cannot take {1} apart into {0}")]
    Unpack(usize, String),
    #[error("`{0}` and `{1}` do not mix")]
    NoMix(ScalarType, ScalarType),
    #[error("`{0}` does not convert to `{1}`")]
    NoConversion(ScalarType, ScalarType),
    #[error("`{from}` does not become `{to}` by itself")]
    Narrowing { from: ScalarType, to: ScalarType, origin: Span },
    #[error("the literal {0} does not fit in `{1}`")]
    LiteralRange(i128, ScalarType, Span),
    #[error("this integer is too large for any type")]
    LiteralOverflow,
    #[error("`{0}` does not apply to {1}")]
    Operand(String, String),
    #[error("`{0}` does not apply to {1} and {2}")]
    Operands(BinaryOp, String, String),
    #[error("`{0}` needs a `bool`, not {1}")]
    NotCondition(&'static str, String),
    #[error("`{0}` needs one `bool`, not {1}")]
    ArrayCondition(&'static str, String),

    // Arrays.
    #[error("expected an integer, found {0}")]
    FloatIndex(String),
    #[error("an index cannot be negative")]
    NegativeIndex(i128),
    #[error("too many subscripts for {0}, which has {1} {axes}", axes = if *.1 == 1 { "axis" } else { "axes" })]
    TooManySubscripts(String, usize),
    #[error("a subscript of this tuple must be known at compile time, and within 0..{0}")]
    TupleIndex(usize),
    #[error("cannot loop over {0}")]
    NotIterable(String),

    // Statements.
    #[error("this value is not used, and has no effect")]
    Unused(&'static str),
    #[error("this cannot be assigned to")]
    NotAssignable,
    #[error("there is no variable named `{0}`")]
    Undeclared(String),
    #[error("`{0}` is not a variable")]
    Immutable(String, Span),
    #[error("a {inside} cannot assign to `{name}`, which is declared outside it")]
    SharedWrite { name: String, declared: Span, inside: &'static str },
    #[error("only `=` can write through an array of indices, since they may repeat")]
    UpdateThroughIndices,
    #[error("`{0}` cannot leave a comprehension")]
    LeavesComprehension(&'static str),
    #[error("`{0}` is outside any {what}", what = if *.0 == "return" { "function" } else { "loop" })]
    NothingToLeave(&'static str),
    #[error("`print` cannot be used in {0}")]
    PrintRefused(String),
    /// A run-time check that cannot pass.
    #[error("{0}")]
    Certain(String),
    /// The library's own message and hint.
    #[error("{0}")]
    Refused(String, String),

    // Limits.
    #[error("the recursion of `{0}` does not end at compile time")]
    EndlessRecursion(String),
    #[error("the program nests too deeply")]
    TooDeep,
    #[error("staging takes more than {MAX_STEPS} steps, or makes more than {MAX_VALUES} values")]
    TooMuchWork,
    #[error("this value has more than {MAX_PARTS} fields, counted at every depth")]
    TooManyParts,
}

impl StageError {
    /// `library_function` is the one that the user called, if the fault is inside it.
    pub fn diagnostic(self, chain: Vec<Span>, library_function: Option<&str>) -> Diagnostic {
        let names_function = matches!(
            self,
            Self::Refused(..)
                | Self::Certain(_)
                | Self::PrintRefused(_)
                | Self::ArrayCondition(..)
                | Self::NotCondition(..)
        );
        let message = match library_function {
            Some(function) if !names_function => format!("in `{function}`: {self}"),
            _ => self.to_string(),
        };
        let related = self.related().filter(|related| chain.first() != Some(&related.0));
        Diagnostic { message, chain, related: related.into_iter().collect(), hint: self.hint() }
    }

    fn related(&self) -> Option<(Span, String)> {
        Some(match self {
            Self::Narrowing { from, origin, .. } => (*origin, format!("the `{from}` comes from here")),
            Self::LiteralRange(.., origin) => (*origin, "it comes from here".to_owned()),
            Self::HiddenFunction(_, span) => (*span, "this hides the function".to_owned()),
            Self::MissingArgument(_, declared, _)
            | Self::NotStatic(_, declared)
            | Self::Immutable(_, declared)
            | Self::NotAsDeclared { declared, .. }
            | Self::SharedWrite { declared, .. } => (*declared, "declared here".to_owned()),
            _ => return None,
        })
    }

    fn hint(self) -> Option<String> {
        use ScalarType::{Bool, Str};
        let hint = match self {
            Self::UnknownName(_, hint) | Self::NoField { hint, .. } | Self::UnknownParameter(_, hint) => return hint,
            Self::Refused(_, hint) | Self::MissingArgument(_, _, hint) => {
                return Some(hint).filter(|hint| !hint.is_empty());
            }
            Self::Unused(hint) => hint,
            Self::NotCallable(_) => "an element of an array is `x[i]`",
            Self::HiddenFunction(..) => "give the value another name",
            Self::NotStatic(..) => {
                "literals, `const`s, `static` parameters and scalar operations on them are known; sizes are not"
            }
            Self::Mismatch { .. } => {
                "the branches of an `if`, the rows of an array and the values of a variable each have one type and rank"
            }
            Self::NotScalarType => {
                "only a scalar type converts or crosses to C; a record is built as `(lo = 1, hi = 2)`"
            }
            Self::NeedsType(_) => "the element type comes first: `zeros(f32, n, d)`",
            Self::NotData(_) => {
                "it cannot be in an array or a `var`, be printed or returned, or depend on a run-time condition"
            }
            Self::Unpack(..) => "a pattern has one part for each field of a tuple; to pair arrays, use `zip(a, b)`",
            Self::NoMix(Str, _) | Self::NoMix(_, Str) => return None,
            Self::Narrowing { from: Str, .. } | Self::Narrowing { to: Str, .. } => return None,
            Self::NoMix(..) => "neither holds all the values of the other; convert one, as in `i64(x)`",
            Self::Narrowing { to: Bool, .. } => "write `true` or `false`, or compare: `x != 0`",
            Self::Narrowing { from, to, .. } => {
                &format!("convert it with `{to}(...)`, or give the target the type `{from}`")
            }
            Self::LiteralRange(..) => {
                "a literal takes the type that it meets, or else `i64`; convert to a wider type first"
            }
            Self::LiteralOverflow => "write it as a float, such as `10.0 ** 40`",
            Self::Operands(BinaryOp::BitXor, ..) => "`^` is exclusive or; a power is `**`",
            Self::Operands(BinaryOp::BitAnd | BinaryOp::BitOr, ..) => "it takes integers and `bool`s",
            Self::Operands(_, a, b) if a.starts_with("`(") || b.starts_with("`(") => {
                "arithmetic applies to the fields of a tuple or record, not to the whole"
            }
            Self::Operands(_, a, _) if a == "`str`" => {
                "strings compare and match, but none can be made; `print` takes several values"
            }
            Self::NotCondition(..) => "compare it, as in `x != 0`",
            Self::ArrayCondition("and" | "or" | "not", _) => "on arrays, use `&`, `|` and `~`: `(a > 0) & (b > 0)`",
            Self::ArrayCondition(..) => "use `any(c)` or `all(c)`, or `where(c, a, b)` to choose for each element",
            Self::FloatIndex(_) => "`/` always gives a float; divide with `//`, or convert with `i64(x)`",
            Self::NegativeIndex(back) => {
                &format!("to count from the end, write `x[len(x) - {back}]` or `x[:len(x) - {back}]`")
            }
            Self::TupleIndex(_) => "a tuple's fields are `t.0`, `t.1` and so on; an array is `[a, b]`",
            Self::NotIterable(_) => "a loop runs over an array, a range such as `0..n`, or `zip(a, b)`",
            Self::NotAssignable => "a target is a variable, its elements or fields, or with `=` a tuple of those",
            Self::Undeclared(name) => {
                &format!("declare it: `var {name} = ...`, or `let {name} = ...` if it never changes")
            }
            Self::Immutable(name, _) => &format!("declare it with `var`, or copy it first: `var {name} = {name}`"),
            Self::SharedWrite { inside: "closure", .. } => "a closure captures values; have it give the new one",
            Self::SharedWrite { .. } => {
                "its rows run in parallel; use `sum`, `reduce` or `bucket_sum`, or a `for` statement"
            }
            Self::UpdateThroughIndices => "to add at each index, write `x += bucket_sum(len(x), indices, values)`",
            Self::LeavesComprehension(_) => "filter with an `if` clause, or use a `for` statement",
            Self::PrintRefused(_) => "how often it runs, and in what order, is not defined",
            Self::EndlessRecursion(_) => {
                &format!("calls are inlined, up to {MAX_CALL_DEPTH} deep; recurse on a `static` value, or use a loop")
            }
            Self::TooDeep => &format!(
                "the limits are {MAX_EXPRESSION_DEPTH} expressions, {MAX_CALL_DEPTH} calls and {MAX_BLOCK_DEPTH} loops or branches"
            ),
            Self::TooMuchWork => "every call is inlined; use a loop where a function is called very many times",
            Self::TooManyParts => "use an array",
            _ => return None,
        };
        Some(hint.to_owned())
    }
}
