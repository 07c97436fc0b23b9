//! Keeps one of the sinks of a loop that are fed alike. With merging, this shares all work that is written twice.

use std::collections::hash_map::Entry;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BinaryOp, Block, Node, Op, Operator, Program, SinkId, SinkKind, Value};
use crate::opt::simplify;

pub fn share_sinks(program: &mut Program) -> bool {
    let mut twins = Twins::default();
    program.body.walk(&mut |node| twins.describe(node));
    twins.find(&program.body);
    if twins.dropped.is_empty() {
        return false;
    }
    twins.remove(&mut program.body);
    program.body.substitute(&mut |value| *value = twins.replacements.get(value).copied().unwrap_or(*value));
    simplify(program);
    true
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Rule {
    Write,
    Binary(BinaryOp),
    Best(bool, bool),
}

#[derive(Default)]
struct Twins {
    /// For each sink that could be shared: its rule; its loop's index, shape and identity; and its results.
    sinks: FxHashMap<SinkId, (Rule, Vec<Value>, Vec<Value>)>,
    fed: FxHashSet<SinkId>,
    dropped: FxHashSet<SinkId>,
    replacements: FxHashMap<Value, Value>,
}

impl Twins {
    fn describe(&mut self, node: &Node) {
        if let Op::Emit { sink, .. } = node.op
            && !self.fed.insert(sink)
        {
            self.sinks.remove(&sink);
        }
        let Some(parallel) = node.as_loop() else { return };
        for sink in &parallel.sinks {
            let rule = match sink.kind {
                SinkKind::Write { base: None } => Rule::Write,
                SinkKind::Reduce { operator: Operator::Binary(op), .. } => Rule::Binary(op),
                SinkKind::Reduce { operator: Operator::Best { greatest, nan_wins }, .. } => {
                    Rule::Best(greatest, nan_wins)
                }
                _ => continue,
            };
            let names = [&[parallel.index], &sink.shape[..], sink.identity()].concat();
            self.sinks.insert(sink.id, (rule, names, sink.results.clone()));
        }
    }

    fn find(&mut self, block: &Block) {
        let mut firsts = FxHashMap::default();
        for node in &block.nodes {
            node.blocks().into_iter().for_each(|inner| self.find(inner));
            let Op::Emit { sink, indices, values } = &node.op else { continue };
            let Some((rule, names, totals)) = self.sinks.get(sink).cloned() else { continue };
            let results = totals.into_iter().chain(node.results.iter().copied()).collect_vec();
            match firsts.entry((rule, names, indices, values, node.is_running())) {
                Entry::Vacant(first) => _ = first.insert(results),
                Entry::Occupied(first) => {
                    self.dropped.insert(*sink);
                    self.replacements.extend(results.into_iter().zip(first.get().iter().copied()));
                }
            }
        }
    }

    fn remove(&self, block: &mut Block) {
        block.nodes.retain(|node| !matches!(&node.op, Op::Emit { sink, .. } if self.dropped.contains(sink)));
        for node in &mut block.nodes {
            if let Op::Loop(parallel) = &mut node.op {
                // A count stays ahead of the arrays that it sizes.
                parallel.sinks.retain(|sink| !self.dropped.contains(&sink.id));
                parallel.sinks.sort_by_key(|sink| !sink.shape.is_empty());
            }
            node.blocks_mut().into_iter().for_each(|inner| self.remove(inner));
        }
    }
}
