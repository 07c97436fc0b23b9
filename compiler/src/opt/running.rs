//! What depends on a loop's running totals.

use rustc_hash::FxHashSet;

use crate::ir::{Block, Loop, Node, Op, Sink, Value};

pub struct Running<'a> {
    /// The loop's sinks that give a running total, and the count of a filter even if it never keeps a row.
    pub sinks: Vec<&'a Sink>,
    /// Whether what one of them adds up depends on a running total.
    pub is_chained: bool,
    dependent: FxHashSet<Value>,
}

impl<'a> Running<'a> {
    pub fn of(parallel: &'a Loop) -> Self {
        let is_running = |sink: &&Sink| {
            let is_count = parallel.sinks.iter().any(|other| sink.counts_rows_of(other));
            sink.shape.is_empty()
                && (is_count || parallel.body.any(&mut |node| node.is_running() && node.emits_to(sink.id)))
        };
        let sinks = parallel.sinks.iter().filter(is_running).collect();
        let mut running = Self { sinks, is_chained: false, dependent: FxHashSet::default() };
        if !running.sinks.is_empty() {
            running.trace(&parallel.body);
        }
        running
    }

    pub fn has(&self, sink: &Sink) -> bool {
        self.sinks.iter().any(|own| own.id == sink.id)
    }

    /// Whether `node` is, or holds, an emit to one of the running sinks.
    pub fn is_fed_by(&self, node: &Node) -> bool {
        node.any(&mut |node| self.sinks.iter().any(|sink| node.emits_to(sink.id)))
    }

    /// Whether `node` needs a running total for anything, even to choose the cell of an emit.
    pub fn reaches(&self, node: &Node) -> bool {
        let mut reached = false;
        node.uses(&mut |value| reached |= self.dependent.contains(&value));
        reached
    }

    /// Whether the results of `node` need a running total.
    pub fn affects(&self, node: &Node) -> bool {
        // Where a loop writes the rows of an outer array has no bearing on its own results.
        let passing = if node.as_loop().is_some() && !self.is_fed_by(node) { node.outer_sinks() } else { Vec::new() };
        let mut affected = false;
        node.walk(&mut |inner| {
            if !passing.iter().any(|&sink| inner.emits_to(sink)) {
                inner.operands(&mut |operand| affected |= self.dependent.contains(operand));
            }
            let mut results = inner.blocks().into_iter().flat_map(|block| &block.results);
            affected |= results.any(|result| self.dependent.contains(result));
        });
        affected
    }

    fn trace(&mut self, block: &Block) {
        for node in &block.nodes {
            let feeds = self.is_fed_by(node);
            if feeds {
                node.operands(&mut |operand| self.is_chained |= self.dependent.contains(operand));
                node.blocks().into_iter().for_each(|inner| self.trace(inner));
            }
            if self.affects(node) || (feeds && matches!(node.op, Op::Emit { .. })) {
                self.dependent.extend(node.outputs());
            }
        }
    }
}
