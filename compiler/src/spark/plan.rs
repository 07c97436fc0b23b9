//! A plan, as `support/spark/Plan.scala` takes it. That file says what each part means.

use crate::ir::{Interface, Value};
use crate::mapping::Work;
use crate::pipeline::Placement;
use crate::span::Span;

pub struct Plan {
    pub body: Body,
    pub pieces: Vec<Piece>,
    /// The program's, with a fault site for each place that may need too much on the driver.
    pub interface: Interface,
    pub schedule: Vec<Placement>,
}

#[derive(PartialEq)]
pub struct Piece {
    pub classes: String,
    /// Of each result.
    pub ranks: Vec<usize>,
}

pub struct Body {
    pub steps: Vec<Step>,
    pub results: Vec<Value>,
}

pub struct Step {
    pub action: Action,
    pub span: Span,
    /// The arrays that no later step needs.
    pub forgets: Vec<Value>,
}

pub enum Action {
    OnDriver { call: Call, results: Vec<Value>, site: usize },
    Element { array: Value, indices: Vec<Value>, result: Value },
    Update { array: Value, indices: Vec<Value>, value: Value, result: Value },
    Sort { keys: Vec<Value>, results: Vec<Value>, gives_order: bool },
    Branch { condition: Value, arms: [Body; 2], results: Vec<Value> },
    Repeat { count: Value, index: Value, state: Vec<Value>, initial: Vec<Value>, body: Body, results: Vec<Value> },
    Loop(Box<RowLoop>),
}

/// A piece, and the values that it takes first.
#[derive(Clone)]
pub struct Call {
    pub piece: usize,
    pub operands: Vec<Value>,
}

pub struct RowLoop {
    pub extent: Value,
    /// Whether it is shared out. Otherwise the driver runs it whole, on the rows that it fetches.
    pub is_long: bool,
    /// Of one iteration.
    pub work: Work,
    pub operands: Vec<Operand>,
    pub rounds: Vec<Round>,
    pub pass: Pass,
    /// The same, for when buckets are too many for each block to have a copy.
    pub sparse_pass: Option<Pass>,
    pub site: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Whole(Value),
    Rows(Value),
}

/// A pass that only finds out what later ones need: first the rows of each fetch, then the totals of each scan.
pub struct Round {
    pub piece: usize,
    /// An array, and how many lists name its rows.
    pub fetches: Vec<(Value, usize)>,
    pub scans: Vec<Call>,
}

pub struct Pass {
    pub piece: usize,
    pub outlets: Vec<Outlet>,
}

/// What becomes of the results that a block gives for one sink.
pub enum Outlet {
    Kept {
        results: Vec<Value>,
    },
    Merged {
        results: Vec<Value>,
        shape: Vec<Value>,
        combiner: Call,
    },
    Scattered {
        results: Vec<Value>,
        shape: Vec<Value>,
        base: Option<Value>,
        lists: usize,
        combiner: Call,
        reduces: bool,
    },
}
