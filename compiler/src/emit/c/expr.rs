//! Types and expressions.

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};

use super::Printer;
use crate::ir::{self, BinaryOp, UnaryOp};
use crate::lir::{Expr, ExprKind, Intrinsic, Short, SortStep, Type, Var};

/// How tightly an expression holds together. Comparisons and bitwise operators are always put in brackets.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Loose,
    Sum,
    Product,
    Prefix,
    Atom,
}

pub fn element_name(element: ScalarType) -> &'static str {
    if element == ScalarType::Str { "i32" } else { element.name() }
}

impl Printer<'_> {
    pub(super) fn type_name(&mut self, ty: Type) -> String {
        let element = element_name(ty.element());
        self.uses_lanes |= ty.lanes().is_some();
        match ty {
            Type::Scalar(_) => element.to_owned(),
            Type::Vector(ScalarType::Bool, lanes) => format!("rd_mask<i32, {lanes}>"),
            Type::Vector(_, lanes) => format!("rd_lanes<{element}, {lanes}>"),
            Type::Pointer(_) => format!("{element}*"),
            Type::Buffer(_) => format!("rd_array<{element}>"),
        }
    }

    /// Text that has exactly the expression's type.
    pub(super) fn expr(&mut self, expr: &Expr) -> String {
        self.bound(expr).0
    }

    /// Text for where C++ converts to the right type, so that an integer needs no suffix.
    pub(super) fn number(&mut self, expr: &Expr) -> String {
        self.operand(expr, Binding::Loose)
    }

    pub(super) fn arguments(&mut self, arguments: &[Expr]) -> String {
        arguments.iter().map(|argument| self.expr(argument)).join(", ")
    }

    pub(super) fn address(&mut self, pointer: Var, at: &Expr) -> String {
        let name = self.names.get(pointer).to_owned();
        if at.as_integer() == Some(0) { name } else { format!("{name} + {}", self.operand(at, Binding::Product)) }
    }

    fn operand(&mut self, expr: &Expr, least: Binding) -> String {
        let plain =
            expr.as_integer().filter(|value| expr.ty.element() == ScalarType::I64 && (0..1 << 31).contains(value));
        match plain.map_or_else(|| self.bound(expr), |value| (value.to_string(), Binding::Atom)) {
            (text, binding) if binding >= least => text,
            (text, _) => format!("({text})"),
        }
    }

    fn bound(&mut self, expr: &Expr) -> (String, Binding) {
        self.uses_lanes |= expr.ty.lanes().is_some();
        let text = match &expr.kind {
            ExprKind::Constant(scalar) => return constant(*scalar),
            ExprKind::Op { op, wraps } => return self.operation(op, *wraps, expr.ty),
            ExprKind::Intrinsic(Intrinsic::Offset, arguments) => {
                return (
                    format!("{} + {}", self.expr(&arguments[0]), self.operand(&arguments[1], Binding::Product)),
                    Binding::Sum,
                );
            }
            ExprKind::Intrinsic(intrinsic, arguments) => self.intrinsic(*intrinsic, expr.ty, arguments),
            ExprKind::Var(var) => self.names.get(*var).to_owned(),
            ExprKind::Load { from, at } => match (from.ty, expr.ty) {
                (Type::Buffer(_), _) => {
                    format!("rd_peek(rd_run, {}, {})", self.names.get(*from).to_owned(), self.number(at))
                }
                (_, Type::Vector(..)) => format!("{}({})", reader("rd_load", expr.ty), self.address(*from, at)),
                _ => format!("{}[{}]", self.names.get(*from).to_owned(), self.number(at)),
            },
            ExprKind::Extern { function, arguments } => {
                let ir::Extern { parameters, result, .. } = &self.interface.externs[*function];
                let signature = format!(
                    "{} (*)({})",
                    element_name(*result),
                    parameters.iter().map(|&ty| element_name(ty)).join(", ")
                );
                format!("(({signature})rd_run->externs[{function}])({})", self.arguments(arguments))
            }
        };
        (text, Binding::Atom)
    }

    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, ty: Type, arguments: &[Expr]) -> String {
        let (element, lanes) = (element_name(ty.element()), ty.lanes().unwrap_or(1));
        self.uses_lanes |= matches!(intrinsic, Intrinsic::Columns(_) | Intrinsic::Rows(_));
        let function = match intrinsic {
            Intrinsic::Threads => return "rd_run->threads".to_owned(),
            Intrinsic::Thread => return "i64(threadIdx.x)".to_owned(),
            Intrinsic::Splat if ty.element() == ScalarType::Bool => format!("rd_splat_mask<{lanes}>"),
            Intrinsic::Splat => format!("rd_splat<{element}, {lanes}>"),
            Intrinsic::Iota => format!("rd_iota<{element}, {lanes}>"),
            Intrinsic::FirstLanes => format!("rd_first_lanes<{lanes}>"),
            Intrinsic::Alternate(first) => format!("rd_alternate<{first}>"),
            Intrinsic::Part(number) => format!("rd_part<{number}, {lanes}>"),
            Intrinsic::Shift(by) => format!("rd_shift<{by}>"),
            Intrinsic::LoadMasked => reader("rd_load", ty),
            Intrinsic::LoadByHalves => reader("rd_load_by_halves", ty),
            Intrinsic::Lookup(cells) => format!("rd_lookup<{cells}, {lanes}>"),
            Intrinsic::Gather => reader("rd_gather", ty),
            Intrinsic::PrefetchLane => "rd_prefetch_lane".into(),
            Intrinsic::Columns(turn) => format!("rd_columns<{}, {}, {}>", turn.lanes, turn.width, turn.prefetches),
            Intrinsic::Rows(turn) => format!("rd_rows<{}, {}>", turn.lanes, turn.width),
            Intrinsic::Atomic(op) => format!("rd_atomic_{}", op.name()),
            Intrinsic::Sort(step) => match step {
                SortStep::Network { is_ordered, threads } => format!("rd_{}<{is_ordered}, {threads}>", step.name()),
                SortStep::Count { threads } => format!("rd_{}<{threads}>", step.name()),
                SortStep::Sweep { is_ordered, threads, items } => {
                    format!("rd_{}<{is_ordered}, {threads}, {items}>", step.name())
                }
            },
            Intrinsic::Short(operation) => {
                self.uses_shorts = true;
                match operation {
                    Short::Splat | Short::Load => format!("rd_short_{operation:?}<{lanes}>").to_lowercase(),
                    Short::Store | Short::Select => format!("rd_short_{operation:?}").to_lowercase(),
                    Short::Widen { is_signed } => format!("rd_short_widen<{is_signed}>"),
                    Short::Binary { op, is_signed } => format!("rd_short_{}<{is_signed}>", op.name()),
                }
            }
            Intrinsic::Across(op) => format!("rd_across_{}", op.name()),
            Intrinsic::Peers(bits) => format!("rd_peers<{bits}>"),
            Intrinsic::Split { apart } => format!("rd_split<{apart}>"),
            Intrinsic::Multiply { columns, rows } => {
                self.uses_tensor_cores = true;
                format!("rd_multiply<{columns}, {rows}>")
            }
            Intrinsic::Extreme(op) => format!("rd_any_{}", op.name()),
            Intrinsic::BySize(op) => format!("rd_{}_by_size", op.name()),
            Intrinsic::ScaledReciprocal => "rd_scaled_reciprocal".to_owned(),
            Intrinsic::QuotientToSquare => {
                return self.call("quotient_to_square", !self.is_cuda, &arguments.iter().collect_vec()).0;
            }
            Intrinsic::Await => return format!("rd_await<{element}>(rd_run, {})", self.arguments(arguments)),
            Intrinsic::FlushedRsqrt => "rd_flushed_rsqrt".to_owned(),
            Intrinsic::StoreMasked => "rd_store".to_owned(),
            Intrinsic::StoreStreaming => "rd_store_streaming".to_owned(),
            Intrinsic::FirstLane => "rd_first_lane".to_owned(),
            _ => format!("rd_{intrinsic:?}").to_lowercase(),
        };
        format!("{function}({})", self.arguments(arguments))
    }

    fn operation(&mut self, op: &ir::Expr<Expr>, wraps: bool, ty: Type) -> (String, Binding) {
        let (element, in_lanes) = (ty.element(), ty.lanes().is_some());
        // NVRTC cannot be told that signed integers wrap.
        let must_call = wraps && self.is_cuda && matches!(element, ScalarType::I32 | ScalarType::I64);
        if self.is_cuda
            && let Some(operands) = tests_a_range(op)
        {
            return self.call("is_index", false, &operands);
        }
        let (text, binding) = match op {
            ir::Expr::Unary(UnaryOp::Neg, a) if !must_call => {
                (format!("-{}", self.operand(a, Binding::Atom)), Binding::Prefix)
            }
            ir::Expr::Unary(UnaryOp::Not, a) => (
                format!("{}{}", if element == ScalarType::Bool { "!" } else { "~" }, self.operand(a, Binding::Atom)),
                Binding::Prefix,
            ),
            ir::Expr::Unary(op, a) => {
                self.call(&op.name(), element.is_float() && !matches!(op, UnaryOp::Neg | UnaryOp::Abs), &[a])
            }
            ir::Expr::Binary(op, a, b)
                if divides(*op)
                    && !wraps
                    && self.is_cuda
                    && element == ScalarType::I64
                    && b.as_constant().is_none() =>
            {
                self.call(&format!("natural_{}", op.name()), false, &[a, b])
            }
            ir::Expr::Binary(op, a, b) if divides(*op) && must_call && b.as_integer().is_some_and(|by| by > 0) => {
                self.call(&format!("{}_by_positive", op.name()), false, &[a, b])
            }
            ir::Expr::Binary(BinaryOp::Mul, a, b) if in_lanes && is_widened_u32(a) && is_widened_u32(b) => {
                self.call("narrow_mul", false, &[a, b])
            }
            ir::Expr::Binary(op, a, b) => match infix(*op).filter(|_| {
                !(must_call && matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul))
                    && !(divides(*op) && (wraps || in_lanes))
            }) {
                Some((symbol, binding)) => self.infix(symbol, binding, a, b),
                None => self.call(&op.name(), matches!(op, BinaryOp::Fmod | BinaryOp::Pow | BinaryOp::Atan2), &[a, b]),
            },
            ir::Expr::Select(condition, a, b) if in_lanes => self.call("select", false, &[condition, a, b]),
            // g++ would choose between floats by a branch.
            ir::Expr::Select(condition, a, zero) if !self.is_cuda && is_float_zero(zero) => {
                self.call("or_zero", false, &[condition, a])
            }
            ir::Expr::Select(condition, a, b) => {
                let [a, b] = [a, b]
                    .map(|side| self.bound(side))
                    .map(|(text, binding)| if binding == Binding::Loose { format!("({text})") } else { text });
                (format!("{} ? {a} : {b}", self.operand(condition, Binding::Sum)), Binding::Loose)
            }
            ir::Expr::Cast(ScalarType::Bool, a) => {
                self.infix("!=", Binding::Loose, a, &Scalar::from_word(a.ty.element(), 0).into())
            }
            ir::Expr::Cast(to, a) if a.ty.element().is_float() && !to.is_float() => {
                self.call(&format!("truncate<{}>", element_name(*to)), false, &[a])
            }
            ir::Expr::Cast(to, a) if in_lanes => self.call(&format!("convert<{}>", element_name(*to)), false, &[a]),
            ir::Expr::Cast(to, a) => (format!("{}({})", element_name(*to), self.expr(a)), Binding::Atom),
            ir::Expr::Bitcast(to, a) => self.call(&format!("bitcast<{}>", element_name(*to)), false, &[a]),
        };
        // C++ would widen the result to `int`.
        if element == ScalarType::U8 && !in_lanes && binding != Binding::Atom {
            (format!("u8({text})"), Binding::Atom)
        } else {
            (text, binding)
        }
    }

    /// One operand of an operator on lanes may stay a scalar.
    fn infix(&mut self, symbol: &str, binding: Binding, a: &Expr, b: &Expr) -> (String, Binding) {
        fn unsplat(expr: &Expr) -> Option<&Expr> {
            match &expr.kind {
                ExprKind::Intrinsic(Intrinsic::Splat, scalar) if expr.ty.element() != ScalarType::Bool => {
                    scalar.first()
                }
                _ => None,
            }
        }
        let (a, b) = match (unsplat(a), unsplat(b)) {
            (_, Some(scalar)) => (a, scalar),
            (Some(scalar), None) => (scalar, b),
            (None, None) => (a, b),
        };
        let (left, right) = match binding {
            Binding::Sum => (Binding::Sum, Binding::Product),
            Binding::Product => (Binding::Product, Binding::Atom),
            _ => (Binding::Sum, Binding::Sum),
        };
        (format!("{} {symbol} {}", self.operand(a, left), self.operand(b, right)), binding)
    }

    fn call(&mut self, name: &str, is_math: bool, arguments: &[&Expr]) -> (String, Binding) {
        self.double_math.extend((is_math && arguments[0].ty.element() == ScalarType::F64).then(|| name.to_owned()));
        let name = format!("rd_{name}");
        self.math.extend(is_math.then(|| (name.clone(), arguments.len() == 2)));
        (format!("{name}({})", arguments.iter().map(|argument| self.expr(argument)).join(", ")), Binding::Atom)
    }
}

fn reader(function: &str, ty: Type) -> String {
    format!("{function}{}<{}>", if ty.element() == ScalarType::Bool { "_flags" } else { "" }, ty.lanes().unwrap_or(1))
}

fn is_widened_u32(expr: &Expr) -> bool {
    expr.ty.element() == ScalarType::U64
        && match &expr.kind {
            ExprKind::Op { op, .. } => matches!(&**op, ir::Expr::Cast(_, from) if from.ty.element() == ScalarType::U32),
            ExprKind::Intrinsic(Intrinsic::Splat, scalar) => scalar.iter().all(is_widened_u32),
            ExprKind::Constant(scalar) => scalar.integer().is_some_and(|value| value < 1 << 32),
            _ => false,
        }
}

/// The `index` and `size` of `(0 <= index) & (index < size)`.
fn tests_a_range(op: &ir::Expr<Expr>) -> Option<[&Expr; 2]> {
    fn sides(expr: &Expr, wanted: BinaryOp) -> Option<[&Expr; 2]> {
        let ExprKind::Op { op, .. } = &expr.kind else { return None };
        let ir::Expr::Binary(op, a, b) = &**op else { return None };
        (*op == wanted).then_some([a, b])
    }
    let ir::Expr::Binary(BinaryOp::And, lower, upper) = op else { return None };
    let ([zero, index], [same, size]) = (sides(lower, BinaryOp::Le)?, sides(upper, BinaryOp::Lt)?);
    let is_signed = matches!(index.ty.element(), ScalarType::I32 | ScalarType::I64);
    (is_signed && zero.as_integer() == Some(0) && index == same).then_some([index, size])
}

fn is_float_zero(expr: &Expr) -> bool {
    expr.ty.element().is_float() && expr.as_constant() == Some(Scalar::from_word(expr.ty.element(), 0))
}

fn divides(op: BinaryOp) -> bool {
    matches!(op, BinaryOp::FloorDiv | BinaryOp::Mod)
}

fn infix(op: BinaryOp) -> Option<(&'static str, Binding)> {
    use BinaryOp::*;
    Some(match op {
        Add => ("+", Binding::Sum),
        Sub => ("-", Binding::Sum),
        Mul => ("*", Binding::Product),
        Div | FloorDiv => ("/", Binding::Product),
        Mod => ("%", Binding::Product),
        And => ("&", Binding::Loose),
        Or => ("|", Binding::Loose),
        Xor => ("^", Binding::Loose),
        Eq => ("==", Binding::Loose),
        Ne => ("!=", Binding::Loose),
        Lt => ("<", Binding::Loose),
        Le => ("<=", Binding::Loose),
        Min | Max | Fmod | Pow | Atan2 | Shl | Shr => return None,
    })
}

fn constant(scalar: Scalar) -> (String, Binding) {
    let (ty, name) = (scalar.ty(), element_name(scalar.ty()));
    let suffix = match ty {
        ScalarType::I64 => "LL",
        ScalarType::U32 => "u",
        ScalarType::U64 => "ULL",
        _ => "",
    };
    let text = match scalar.integer() {
        Some(value) if ty == ScalarType::Bool => (value != 0).to_string(),
        Some(value) if ty == ScalarType::U8 => format!("u8({value})"),
        // The literal for the least value's magnitude would not fit its type.
        Some(value) if value < 0 && ty.range().is_some_and(|range| range.0 == value) => {
            format!("({}{suffix} - 1)", value + 1)
        }
        Some(value) => format!("{value}{suffix}"),
        None => match scalar.float() {
            value if value.is_nan() => format!("{name}(RD_NAN)"),
            value if value.is_infinite() => format!("{name}({}RD_INFINITY)", if value < 0.0 { "-" } else { "" }),
            value if ty == ScalarType::F32 => format!("{:?}f", value as f32),
            value => format!("{value:?}"),
        },
    };
    let binding = if text.starts_with('-') { Binding::Prefix } else { Binding::Atom };
    (text, binding)
}
