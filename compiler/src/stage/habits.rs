//! Hints for what people bring from NumPy and Python.

use crate::signature::foreign_type;
use crate::syntax::ast::{BinaryOp, Expr, ExprKind, UnaryOp};

pub fn did_you_mean(name: &str) -> String {
    format!("did you mean `{name}`?")
}

/// For a name that is not defined.
pub fn name(name: &str) -> Option<String> {
    let hint = match name {
        "np" | "numpy" | "jnp" | "math" | "torch" | "scipy" | "linalg" | "random" => {
            return Some(format!("the library is always in scope: write `sum(x)`, not `{name}.sum(x)`"));
        }
        "_" => "`_` only discards a value, and cannot be read",
        "True" => "write `true`",
        "False" => "write `false`",
        "NaN" => "write `nan`",
        "newaxis" => "write `None`",
        "arange" => "write `a..b` or `range(a, b, step)`",
        "array" | "asarray" | "list" | "stack" | "vstack" => "an array is `[1, 2, 3]` or `[f(x) for x in xs]`",
        "map" | "filter" | "vmap" => "use a comprehension: `[f(x) for x in xs if keep(x)]`",
        "concatenate" | "hstack" | "append" => "write `concat(a, b)`",
        "matmul" => "write `a @ b`",
        "pow" | "power" | "square" => "write `x ** 2`",
        "mod" | "fmod" => "write `a % b`",
        "sorted" => "write `sort(xs)`",
        "reversed" | "flip" => "write `reverse(xs)`",
        "ravel" => "write `flatten(x)`",
        "bincount" | "histogram" => "write `bucket_count(k, keys)`",
        "count_nonzero" => "write `count(x)`",
        "identity" => "write `eye(f32, n)`",
        "empty" | "zeros_like" | "ones_like" => "write `zeros(f32, n, d)` or `ones(f32, n, d)`",
        "arcsin" | "arccos" | "arctan" | "arctan2" => return Some(did_you_mean(&name.replace("arc", "a"))),
        "rand" | "randn" | "randint" | "shuffle" | "seed" | "default_rng" => {
            "there is no state: write `random_uniform(seed, 0..n)`, `random_normal`, `random_int` or `permutation`"
        }
        "argwhere" | "flatnonzero" => "write `nonzero(x)`",
        "logical_and" | "logical_or" | "logical_not" => "on arrays, use `&`, `|` and `~`",
        "cumprod" => "write `scan(x, 1, |a, b| a * b)`",
        "diff" => "write `x[1:] - x[:len(x) - 1]`",
        "trace" => "write `sum(diag(a))`",
        "tile" | "repeat" | "broadcast_to" => "`full(row, n)` repeats a value or a row",
        "expand_dims" | "unsqueeze" => "write `x[:, None]`",
        "lstsq" => "write `solve(transpose(a) @ a, transpose(a) @ b)`, or use `svd`",
        "lexsort" => "tuples sort field by field: `argsort(zip(a, b))`",
        "percentile" | "quantile" => "there is `median(x)`; for another rank, index `sort(x)`",
        "nansum" | "nanmean" | "nanmin" | "nanmax" | "nanstd" | "nanmedian" => {
            return Some(format!("filter first: `{}(x[~isnan(x)])`", &name["nan".len()..]));
        }
        "roll" => "write `x[((0..len(x)) - shift) % len(x)]`",
        "sinh" => "write `(expm1(x) - expm1(-x)) / 2`",
        "cosh" => "write `(exp(x) + exp(-x)) / 2`",
        "ln" => "write `log(x)`",
        "pass" => "an empty block is `{}`",
        _ => return foreign_type(name).map(did_you_mean),
    };
    Some(hint.to_owned())
}

/// For a field that a value does not have.
pub fn attribute(name: &str, is_function: bool) -> Option<String> {
    let hint = match name {
        "shape" | "ndim" => "write `len(x)` or `shape(x, axis)`, or name the sizes in the type: `x: f32[n, d]`",
        "size" | "length" => "write `len(x)`",
        "T" => "write `transpose(x)`",
        "astype" => "a type's name converts: `f32(x)`",
        "copy" | "clone" => "arrays are values, so `var y = x` is already a copy",
        "append" | "push" => "build the array with a comprehension, or write `xs = concat(xs, [x])`",
        "var" => "write `variance(x)`",
        _ if is_function => return Some(format!("there are no methods: write `{name}(x)`")),
        _ => return self::name(name),
    };
    Some(hint.to_owned())
}

/// For a named argument that a function does not take.
pub fn parameter(name: &str) -> Option<String> {
    let hint = match name {
        "keepdims" => "add the axis back with `None`: `sum(x, axis = 1)[:, None]`",
        "dtype" => "a type comes first, as in `zeros(f32, n)`, or converts, as in `f32(x)`",
        "key" => "write `sort_by(xs, |x| ...)`",
        "reverse" | "descending" => "write `reverse(sort(xs))` or `top_k(xs, k)`",
        "return_counts" => "`group_count(xs)` gives the distinct values and their counts",
        "dim" => "write `axis`",
        _ => return None,
    };
    Some(hint.to_owned())
}

/// For a call that leaves out a parameter.
pub fn missing(function: &str, parameter: &str) -> Option<String> {
    let hint = match (function, parameter) {
        ("where", "a") => "write `where(c, a, b)` to choose, or `nonzero(c)` for the positions",
        ("concat", "b") => "the arrays are separate arguments: `concat(a, b)`",
        _ => return None,
    };
    Some(hint.to_owned())
}

/// For a statement that does nothing.
pub fn unused(statement: &Expr) -> &'static str {
    let mut first = statement;
    while let ExprKind::Binary(_, left, _) = &first.kind {
        first = left;
    }
    match (&statement.kind, &first.kind) {
        (_, ExprKind::Unary(UnaryOp::Negate, _)) => "to continue the line above, put the `-` at its end",
        (ExprKind::Binary(BinaryOp::Equal, ..), _) => "to assign, write `=`",
        (ExprKind::Call(..), _) => "a function never changes its arguments; keep its result, as in `xs = sort(xs)`",
        _ => "only a block's last expression gives its value, and an `if` has one only with `else`",
    }
}
