//! Finds a sequential loop that repeats one stencil, which can take several steps over rows while they are in cache.

use itertools::Itertools;

use super::Work;
use crate::ir::{BinaryOp, Def, Expr, Loop, Node, Op, Repeat, Value, Values};

/// The farthest that a row may look for its neighbours.
const MOST_REACH: i128 = 16;

/// The most operations for each cell of a light step.
const LIGHT_CELL: f64 = 512.0;

pub struct Stencil<'a> {
    /// Checks and scalars that are the same in every step.
    pub preamble: Vec<&'a Node>,
    pub node: &'a Node,
    pub parallel: &'a Loop,
    /// One for each of the loop's sinks.
    pub fields: Vec<Field>,
    /// A row reads no row farther from it than this.
    pub reach: usize,
}

/// Positions in the sequential loop's state.
#[derive(Clone, Copy)]
pub struct Field {
    /// The array that a step reads, and that its result replaces.
    pub current: usize,
    /// The array that keeps the step before, as in a wave equation.
    pub earlier: Option<usize>,
    /// The array that it writes over, unless it writes every cell.
    pub spare: Option<usize>,
}

impl Field {
    /// From the newest array to the oldest.
    pub fn ring(&self) -> impl Iterator<Item = usize> + use<> {
        [self.current].into_iter().chain(self.earlier).chain(self.spare)
    }
}

impl<'a> Stencil<'a> {
    pub fn find(repeat: &'a Repeat, values: &Values) -> Option<Self> {
        let outline = Self::outline(repeat, values)?;
        Some(Self { reach: reach(outline.parallel, &repeat.state, values)?, ..outline })
    }

    /// Whether memory could be what limits it. Heavier rows are better shared out by their work than by their bytes.
    pub fn is_light(&self, values: &Values) -> bool {
        let work = Work::of(std::slice::from_ref(self.node), values, &|_| true).estimate(values);
        let cells = |array: Value| values[array].shape.iter().map(|&size| Work::trips(size, values)).product::<f64>();
        work <= LIGHT_CELL * self.node.outputs().map(cells).sum::<f64>()
    }

    /// Leaves the cells that a step reads unexamined, and so the reach unbounded.
    pub(super) fn outline(repeat: &'a Repeat, values: &Values) -> Option<Self> {
        let (body, next) = (&repeat.body, &repeat.body.results[1..]);
        let node = body.nodes.iter().filter(|node| node.as_loop().is_some()).exactly_one().ok()?;
        let parallel = node.as_loop()?;
        let preamble = body.nodes.iter().filter(|node| !matches!(node.op, Op::Loop(_) | Op::Free(_))).collect_vec();
        let is_invariant = |other: &&Node| {
            let is_fixed = |value: &Value| {
                *value != repeat.index && !node.outputs().contains(value) && !repeat.state.contains(value)
            };
            matches!(other.op, Op::Scalar(_) | Op::Check { .. }) && other.free_values(values).iter().all(is_fixed)
        };
        let fields = parallel.sinks.iter().map(|sink| {
            let current =
                next.iter().position(|&next| next == sink.results[0]).filter(|_| sink.operator().is_none())?;
            let spare = sink.base().map(|base| repeat.state.iter().position(|&state| state == base));
            let follower = |at: usize| next.iter().position(|&next| next == repeat.state[at]);
            let earlier = follower(current).filter(|&earlier| Some(earlier) != spare.flatten());
            let swaps = spare.is_none_or(|spare| spare.is_some() && spare == follower(earlier.unwrap_or(current)));
            let field = Field { current, earlier, spare: spare.flatten() };
            (swaps && field.ring().all(|at| values[repeat.state[at]].shape == sink.shape)).then_some(field)
        });
        let fields: Vec<_> = fields.collect::<Option<_>>()?;
        let states = fields.iter().flat_map(Field::ring).sorted();
        let is_plain =
            values.integer(body.results[0]) == Some(0) && !node.prints() && preamble.iter().all(is_invariant);
        (is_plain && states.eq(0..repeat.state.len())).then_some(Self {
            preamble,
            node,
            parallel,
            fields,
            reach: usize::MAX,
        })
    }
}

/// How far apart the rows are that an iteration reads from the state, and writes.
fn reach(parallel: &Loop, state: &[Value], values: &Values) -> Option<usize> {
    let (mut read, mut written, mut uses) = (Vec::new(), Vec::new(), 0);
    parallel.body.uses(&mut |value| uses += usize::from(state.contains(&value)));
    parallel.body.walk(&mut |node| match &node.op {
        Op::Read { array, indices } if state.contains(array) => {
            read.push(offsets(indices[0], parallel.index, values, 4))
        }
        Op::Emit { sink, indices, .. } if parallel.sinks.iter().any(|own| own.id == *sink) => {
            written.push(indices.first().and_then(|&row| offsets(row, parallel.index, values, 4)));
        }
        _ => {}
    });
    let (own, _) =
        written.into_iter().all_equal_value().ok()?.filter(|(low, high)| low == high && uses == read.len())?;
    let farthest =
        read.into_iter().try_fold(0, |farthest, row| row.map(|(low, high)| farthest.max(own - low).max(high - own)))?;
    (farthest <= MOST_REACH).then_some(farthest as usize)
}

/// Bounds on `row - index`.
fn offsets(row: Value, index: Value, values: &Values, depth: usize) -> Option<(i128, i128)> {
    let Def::Scalar(Expr::Binary(op, a, b)) = values[row].def else { return (row == index).then_some((0, 0)) };
    [(a, b), (b, a)].into_iter().find_map(|(moving, fixed)| {
        let (low, high) = offsets(moving, index, values, depth.checked_sub(1)?)?;
        match op {
            BinaryOp::Add => values.integer(fixed).map(|shift| (low + shift, high + shift)),
            BinaryOp::Min if values.proves_at_most(index, 0, fixed) => Some((low.min(0), high)),
            BinaryOp::Max if values.proves_at_most(fixed, 0, index) => Some((low, high.max(0))),
            _ => None,
        }
    })
}
