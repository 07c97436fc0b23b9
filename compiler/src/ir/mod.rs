//! The dataflow IR: SSA values, and nodes in nested blocks.
//!
//! There is one parallel construct, the [`Loop`]. Its results are its [`Sink`]s, and its body feeds them with
//! [`Op::Emit`] from any depth. A map, filter, reduction, scan and bucket differ only in where the emit stands and
//! which cell it names:
//!
//! ```text
//! map      loop i < n { emit out[i] <- f(i) }
//! sum      loop i < n { loop t < d { emit total[t] <- x[i, t] } }
//! bucket   loop i < n { emit counts[key[i]] <- 1 }
//! filter   loop i < n { if keep(i) { at = emit kept <- 1; emit out[at] <- x[i] } }
//! ```
//!
//! So fusing loops is joining their bodies, and lowering needs to know only how each sink combines values.

mod build;
mod estimate;
mod expr;
mod print;
mod range;
mod rewrite;
mod values;
mod verify;
mod verify_memory;
mod walk;

pub use build::{Builder, OpenLoop, OpenRepeat, Scope};
pub use expr::{BinaryOp, Expr, UnaryOp};
pub use raddle_value::{Assumption, InputSource};
use raddle_value::{Routine, ScalarType, Tree};
pub use rewrite::{Pass, Plain, Rewriter};
pub use values::{Def, Role, SinkId, Value, ValueInfo, Values};
pub use walk::trace_overwrites;

use crate::span::Span;

/// One staged entry point.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub values: Values,
    pub interface: Interface,
    /// Its results are the leaves of `result`.
    pub body: Block,
    pub result: Tree<()>,
}

/// What a program needs from whoever runs it.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub inputs: Vec<Input>,
    pub faults: Vec<FaultSite>,
    pub prints: Vec<PrintSite>,
    pub externs: Vec<Extern>,
    /// What the optimised program takes to be true of its inputs, beyond their types.
    pub assumptions: Vec<Assumption>,
    /// Whether its long loops on the CPU watch the flag that stops a call.
    pub is_stoppable: bool,
    /// What generated C++ announces to a profile, by number.
    pub work: Vec<crate::work::WorkSite>,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub value: Value,
    pub source: InputSource,
}

impl Interface {
    pub fn sources(&self) -> impl Iterator<Item = &InputSource> {
        self.inputs.iter().map(|input| &input.source)
    }
}

#[derive(Clone, Debug)]
pub struct FaultSite {
    /// Each `{}` stands for the next of the check's values, of which there are at most eight. `{{` and `}}` are braces.
    pub message: String,
    pub types: Vec<ScalarType>,
    /// The failing expression, then each call that led to it.
    pub chain: Vec<Span>,
    /// An `assert` runs even if no result depends on it.
    pub is_assert: bool,
}

#[derive(Clone, Debug)]
pub struct PrintSite {
    /// The element type and rank of each leaf of each argument.
    pub arguments: Vec<Tree<(ScalarType, usize)>>,
    /// Set where the line is not output, but a warning about this place.
    pub warns_at: Option<Span>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Extern {
    pub library: String,
    pub symbol: String,
    pub parameters: Vec<ScalarType>,
    pub result: ScalarType,
    pub span: Span,
}

/// Nodes that run in order. They see the values of enclosing blocks.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub nodes: Vec<Node>,
    pub results: Vec<Value>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    /// Empty for a [`Loop`], whose sinks hold its results.
    pub results: Vec<Value>,
    /// In the user's own source, even for a node staged from the library.
    pub span: Span,
}

/// Indices and sizes are `i64`. Reads, updates and emits are unchecked: a [`Op::Check`] comes before any that needs one.
#[derive(Clone, Debug)]
pub enum Op {
    Scalar(Expr),
    /// One element, by one index for each axis.
    Read {
        array: Value,
        indices: Vec<Value>,
    },
    /// A vector of one or more scalars.
    Vector(Vec<Value>),
    /// `array` with one element replaced. The memory pass makes it a write in place.
    Update {
        array: Value,
        indices: Vec<Value>,
        value: Value,
    },
    Loop(Loop),
    /// Feeds one cell of an enclosing loop's sink. To a scalar reduction it may have results, which makes a scan:
    /// they are the running total before these values.
    Emit {
        sink: SinkId,
        indices: Vec<Value>,
        values: Vec<Value>,
    },
    If {
        condition: Value,
        then: Block,
        otherwise: Block,
    },
    Repeat(Repeat),
    /// Stops the run unless `condition` holds. `site` indexes [`Interface::faults`].
    Check {
        condition: Value,
        site: usize,
        values: Vec<Value>,
    },
    /// `site` indexes [`Interface::prints`], and `values` are the leaves of its arguments.
    Print {
        site: usize,
        values: Vec<Value>,
    },
    /// `function` indexes [`Interface::externs`].
    Extern {
        function: usize,
        arguments: Vec<Value>,
    },
    /// A `bool`: whether the target has `feature`, and the `i64` `margin` is expected not to be negative. It chooses
    /// between equally right translations, and an early pass makes it a constant.
    Offers {
        feature: Feature,
        margin: Value,
    },
    /// Calls a routine that the target offers. Its arguments and results are arrays, and `shapes` has the sizes of each
    /// result. Only with [`Feature::Local`] may it stand in a [`Loop`].
    Native {
        routine: Routine,
        arguments: Vec<Value>,
        shapes: Vec<Vec<Value>>,
    },
    /// The same array in memory of its own. Only the memory pass makes this.
    Copy(Value),
    /// The end of an array's life. Only the memory pass makes this.
    Free(Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Routine(Routine),
    /// An iteration of a parallel loop may call a routine, which then runs on its thread.
    Local,
    Gpu,
    /// Long arrays may be spread over many machines.
    Cluster,
    /// Every target has it, so the margin alone decides.
    Any,
}

impl Feature {
    pub fn name(self) -> String {
        match self {
            Self::Routine(routine) => routine.name(),
            Self::Local => "local".to_owned(),
            Self::Gpu => "gpu".to_owned(),
            Self::Cluster => "cluster".to_owned(),
            Self::Any => "any".to_owned(),
        }
    }
}

/// Runs `body` for each `index` in `0..extent`, with the results of doing so in order. `extent` is not negative.
#[derive(Clone, Debug)]
pub struct Loop {
    pub extent: Value,
    pub index: Value,
    pub sinks: Vec<Sink>,
    pub body: Block,
}

/// Where emitted values go. All that it names is defined outside its loop, with one exception: the first size of a
/// written array may be the result of an earlier sink of the same loop, which counts the rows kept by a filter.
#[derive(Clone, Debug)]
pub struct Sink {
    pub id: SinkId,
    pub kind: SinkKind,
    pub shape: Vec<Value>,
    /// One for a write; one for each component of a reduction.
    pub results: Vec<Value>,
}

#[derive(Clone, Debug)]
pub enum SinkKind {
    /// With no base, each cell is emitted once. With one, a cell keeps its value there unless it is emitted, which it
    /// may be many times, always with the same value.
    Write { base: Option<Value> },
    /// Each cell starts as the scalars `identity`, and combines with what is emitted to it.
    Reduce { operator: Operator, identity: Vec<Value> },
}

#[derive(Clone, Debug)]
pub enum Operator {
    /// `Add`, `Mul`, `Min`, `Max`, `And`, `Or` or `Xor`, on one component.
    Binary(BinaryOp),
    /// On (value, position), emitted with positions that rise from 0: keeps the first NaN, else the first best.
    /// The identity is (the worst value, 0). Without `nan_wins`, a NaN is never taken.
    Best {
        greatest: bool,
        nan_wins: bool,
    },
    Custom(Box<Lambda>),
}

/// A user's associative operator over scalar components. It neither prints nor emits to outer sinks.
#[derive(Clone, Debug)]
pub struct Lambda {
    pub left: Vec<Value>,
    pub right: Vec<Value>,
    pub body: Block,
    pub commutative: bool,
}

/// A sequential loop: up to `count` rounds, each giving the next `state`. The node's results are the last state.
/// Its body does not emit to outer sinks.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub count: Value,
    pub index: Value,
    pub state: Vec<Value>,
    pub initial: Vec<Value>,
    /// Its results are a `bool` that ends the loop after this round, then the next state.
    pub body: Block,
}

impl Node {
    pub fn as_loop(&self) -> Option<&Loop> {
        match &self.op {
            Op::Loop(parallel) => Some(parallel),
            _ => None,
        }
    }
}

impl Lambda {
    /// The operator of each component, if each is a built-in reduction of its own.
    pub fn built_ins(&self, values: &Values) -> Option<Vec<BinaryOp>> {
        let built_in = |((&left, &right), &result): ((&Value, &Value), &Value)| match values[result].def {
            Def::Scalar(Expr::Binary(op, a, b)) if op.reduces() => {
                ([a, b] == [left, right] || [b, a] == [left, right]).then_some(op)
            }
            _ => None,
        };
        self.left.iter().zip(&self.right).zip(&self.body.results).map(built_in).collect()
    }

    pub fn is_plain(&self) -> bool {
        self.body.nodes.iter().all(|node| matches!(node.op, Op::Scalar(_)))
    }
}

impl Loop {
    /// Whether `sink` is the output of a filter, whose first size is a count that this same loop makes.
    pub fn is_filtered(&self, sink: &Sink) -> bool {
        self.sinks.iter().any(|count| count.counts_rows_of(sink))
    }
}

impl Sink {
    pub fn counts_rows_of(&self, other: &Self) -> bool {
        other.shape.first().is_some_and(|rows| self.results == [*rows])
    }

    pub fn operator(&self) -> Option<&Operator> {
        match &self.kind {
            SinkKind::Reduce { operator, .. } => Some(operator),
            SinkKind::Write { .. } => None,
        }
    }

    pub fn lambda(&self) -> Option<&Lambda> {
        match self.operator() {
            Some(Operator::Custom(lambda)) => Some(lambda),
            _ => None,
        }
    }

    /// Empty for a write.
    pub fn identity(&self) -> &[Value] {
        match &self.kind {
            SinkKind::Reduce { identity, .. } => identity,
            SinkKind::Write { .. } => &[],
        }
    }

    pub fn base(&self) -> Option<Value> {
        match self.kind {
            SinkKind::Write { base } => base,
            SinkKind::Reduce { .. } => None,
        }
    }

    pub fn is_sum(&self) -> bool {
        matches!(self.operator(), Some(Operator::Binary(BinaryOp::Add)))
    }

    /// Whether emits may arrive in any order, and the operator is straight-line arithmetic.
    pub fn is_plainly_commutative(&self) -> bool {
        self.lambda().is_none_or(|lambda| lambda.commutative && lambda.is_plain())
    }

    /// Whether emits may arrive in any order.
    pub fn is_commutative(&self) -> bool {
        self.lambda().is_none_or(|lambda| lambda.commutative)
    }
}
