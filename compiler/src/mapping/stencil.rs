//! Finds a sequential loop that repeats one parallel loop over its state.

use itertools::Itertools;

use crate::ir::{Loop, Node, Op, Repeat, Value, Values};

pub struct Stencil<'a> {
    /// Checks and scalars that are the same in every step.
    pub preamble: Vec<&'a Node>,
    pub node: &'a Node,
    pub parallel: &'a Loop,
    /// One for each of the loop's sinks.
    pub fields: Vec<Field>,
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
    pub(super) fn find(repeat: &'a Repeat, values: &Values) -> Option<Self> {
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
        (is_plain && states.eq(0..repeat.state.len())).then_some(Self { preamble, node, parallel, fields })
    }
}
