//! The emits through which some nodes feed the sinks of enclosing loops.

use itertools::Itertools;
use raddle_value::ScalarType;

use crate::ir::{Def, Loop, Node, Op, Sink, SinkId, Value, Values};

/// How many terms a narrow sum takes before it is added to a wide one. So many keep an `f32` within about 1e-5.
pub const BLOCK_ADDS: usize = 256;

pub struct Feed<'a> {
    pub sink: SinkId,
    pub indices: &'a [Value],
    pub values: &'a [Value],
    pub is_running: bool,
    /// The loops around the emit, among the nodes.
    pub loops: Vec<&'a Loop>,
}

pub struct Feeds<'a> {
    pub all: Vec<Feed<'a>>,
}

impl<'a> Feeds<'a> {
    pub fn of(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut feeds = Self { all: Vec::new() };
        nodes.into_iter().for_each(|node| feeds.collect(node, &mut Vec::new()));
        feeds
    }

    pub fn sinks(&self) -> Vec<SinkId> {
        self.all.iter().map(|feed| feed.sink).unique().collect()
    }

    pub fn to(&self, sink: SinkId) -> impl Iterator<Item = &Feed<'a>> {
        self.all.iter().filter(move |feed| feed.sink == sink)
    }

    /// The most values that any one cell can get from one run of the nodes.
    pub fn adds(&self, sink: SinkId, values: &Values) -> usize {
        let repeats = |feed: &Feed| {
            let loops = feed.loops.iter().filter(|inner| !feed.indices.contains(&inner.index));
            loops.map(|inner| values[inner.extent].range.1.try_into().unwrap_or(0)).fold(1, usize::saturating_mul)
        };
        self.to(sink).map(repeats).fold(0, usize::saturating_add)
    }

    /// Whether every cell that they name is named by loop indices alone.
    pub fn is_dense(&self, sink: SinkId, values: &Values) -> bool {
        self.to(sink).all(|feed| {
            let is_inner = |index: &Value| feed.loops.iter().any(|inner| inner.index == *index);
            feed.indices.iter().all(|index| is_inner(index) || matches!(values[*index].def, Def::Constant(_)))
        })
    }

    /// The type in which [`BLOCK_ADDS`] terms of a sum can be added, if they should be.
    pub fn block_type(&self, sink: &Sink, values: &Values) -> Option<ScalarType> {
        let element = values[sink.results[0]].element;
        let is_small = |feed: &Feed| {
            let (low, high) = values[feed.values[0]].range;
            low.abs().max(high.abs()) < 1 << 16
        };
        match element {
            _ if !sink.is_sum() || self.to(sink.id).any(|feed| feed.is_running) => None,
            ScalarType::F32 | ScalarType::F64 => Some(element),
            ScalarType::I64 if self.to(sink.id).all(is_small) => Some(ScalarType::I32),
            _ => None,
        }
    }

    /// Whether emptying every cell once a block costs little beside the emits of that block.
    pub fn repays_blocks(&self, sink: &Sink, values: &Values) -> bool {
        let width = values.cells(sink.shape.get(1..).unwrap_or_default());
        let is_small =
            values.cells(&sink.shape).zip(width).is_some_and(|(cells, width)| cells <= width * BLOCK_ADDS / 2);
        is_small || self.is_dense(sink.id, values)
    }

    fn collect(&mut self, node: &'a Node, loops: &mut Vec<&'a Loop>) {
        let is_own = |sink: SinkId| loops.iter().flat_map(|inner| &inner.sinks).any(|own| own.id == sink);
        match &node.op {
            Op::Emit { sink, indices, values } if !is_own(*sink) => {
                self.all.push(Feed {
                    sink: *sink,
                    indices,
                    values,
                    is_running: node.is_running(),
                    loops: loops.clone(),
                });
            }
            Op::Loop(inner) => {
                loops.push(inner);
                inner.body.nodes.iter().for_each(|node| self.collect(node, loops));
                loops.pop();
            }
            Op::If { then, otherwise, .. } => {
                then.nodes.iter().chain(&otherwise.nodes).for_each(|node| self.collect(node, loops));
            }
            _ => {}
        }
    }
}
