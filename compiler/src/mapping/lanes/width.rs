//! How many lanes a loop can use before it runs out of registers.

use raddle_value::ScalarType;

use super::Planner;
use crate::ir::{Node, Op, Value};
use crate::mapping::work::own_cost;
use crate::mapping::{Spread, Spreads};

/// The values that an expression holds while it is evaluated.
const TEMPORARIES: usize = 3;

const LONG_CHAIN: f64 = 16.0;

/// An array of at most this many cells stays in registers.
const SHORT_ROW: usize = 8;

/// A longer body would run out of registers if it took a whole register of bytes at a time.
const SHORT_BODY: usize = 48;

impl Planner<'_> {
    /// The bytes in a lane of the type that most of the arithmetic has.
    pub(super) fn main_width(&self, nodes: &[&Node], spreads: &Spreads) -> usize {
        let mut lead_of_wide = 0;
        for node in nodes {
            node.walk(&mut |node| match (&node.op, &node.results[..]) {
                (Op::Scalar(_) | Op::Read { .. }, &[result])
                    if spreads.get(result) == Spread::Varying && self.values.unwidened(result) == result =>
                {
                    lead_of_wide += match self.values[result].element {
                        ScalarType::F64 => 4,
                        ScalarType::F32 => -4,
                        ScalarType::Bool => 0,
                        element if element.bytes() == 8 => 1,
                        _ => -1,
                    };
                }
                _ => {}
            });
        }
        if lead_of_wide > 0 { 8 } else { 4 }
    }

    /// The lanes that suit straight-line work on bytes, which may get 16 bits each. For other work, none.
    pub(super) fn lanes_for_bytes(&self, nodes: &[&Node]) -> usize {
        let mut elements = nodes.iter().flat_map(|node| &node.results).map(|&value| self.values[value].element);
        match (elements.clone().any(|element| element == ScalarType::U8), nodes.len() <= SHORT_BODY) {
            (true, true) => self.cpu.vector_bytes,
            (true, false) if !elements.any(ScalarType::is_float) => self.cpu.vector_bytes / 2,
            _ => 0,
        }
    }

    /// The bytes of the arrays that one lane makes.
    pub(super) fn local_bytes(&self, nodes: &[&Node]) -> usize {
        let arrays = nodes.iter().flat_map(|node| node.definitions(self.values)).map(|array| &self.values[array]);
        arrays.filter_map(|array| Some(self.values.estimated_cells(&array.shape)? * array.element.bytes())).sum()
    }

    /// Several registers hide the latency of a carried value, until the body is long enough to run out of them.
    pub(super) fn registers_per_value(&self, nodes: &[&Node], lane_bytes: usize, carries: bool) -> usize {
        let (mut hottest, mut longest) = ((0.0, 0.0), 0.0_f64);
        let mut blocks = vec![(nodes.to_vec(), 1.0)];
        while let Some((nodes, runs)) = blocks.pop() {
            let straight: f64 = nodes.iter().map(|node| own_cost(node)).sum();
            longest = longest.max(straight);
            hottest = if runs * straight > hottest.0 { (runs * straight, straight) } else { hottest };
            for node in nodes {
                blocks
                    .extend(node.blocks().iter().map(|block| (block.nodes.iter().collect(), runs * self.trips(node))));
            }
        }
        let live = nodes.iter().map(|node| self.live_values(node, lane_bytes)).max().unwrap_or(0) + TEMPORARIES;
        let most = (1 << (self.cpu.vector_registers / live).max(2).ilog2()).min(self.cpu.vector_registers / 8);
        // The rounds of a sequential loop cannot overlap, so only more lanes hide their latency. That is worth some spills.
        let calls_function = |node: &Node| matches!(node.op, Op::Scalar(expr) if expr.is_function());
        let has_chain = nodes.iter().any(|node| {
            let Op::Repeat(repeat) = &node.op else { return false };
            let is_long = self.values.integer(repeat.body.results[0]) == Some(0) && self.trips(node) >= LONG_CHAIN;
            is_long || repeat.body.nodes.iter().any(calls_function)
        });
        match (hottest.1, longest) {
            // The processor does not look far enough ahead to overlap two such tiles by itself.
            (96.0..320.0, _) if !carries && !self.cpu.on_jvm => self.cpu.vector_registers / 16,
            _ if !carries => 1,
            (..96.0, _) if has_chain => self.cpu.vector_registers / 8,
            (..32.0, ..96.0) => most,
            (..96.0, _) => most / 2,
            (..320.0, _) if nodes.iter().any(|node| matches!(node.op, Op::Repeat(_))) => self.cpu.vector_registers / 16,
            _ => 1,
        }
    }

    /// How many values the busiest loop carries or keeps in short arrays, once its short inner loops are written out.
    fn live_values(&self, node: &Node, lane_bytes: usize) -> usize {
        let inner = || node.blocks().into_iter().flat_map(|block| &block.nodes);
        let is_short = |node: &Node| {
            node.as_loop().is_some_and(|inner| {
                self.trips(node) <= SHORT_ROW as f64 && inner.body.nodes.iter().all(|node| node.blocks().is_empty())
            })
        };
        if node.is_rare(self.values) {
            return 0;
        }
        if inner().any(|node| !node.blocks().is_empty() && !is_short(node)) {
            return inner().map(|node| self.live_values(node, lane_bytes)).max().unwrap_or(0);
        }
        let held = node.outputs().chain(inner().filter(|node| !node.blocks().is_empty()).flat_map(Node::outputs));
        let registers = |value: Value| {
            let cells = self.values.cells(&self.values[value].shape).filter(|&cells| cells <= SHORT_ROW)?;
            Some(cells * self.values[value].element.bytes().div_ceil(lane_bytes))
        };
        held.filter_map(registers).sum()
    }
}
