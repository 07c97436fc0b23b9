//! Removes work whose result is never used. A check stays as long as its loop does, since it may guard a read.

use rustc_hash::FxHashSet;

use crate::ir::{Block, Interface, Node, Op, SinkId, Value, Values};

pub fn remove_dead(block: &mut Block, values: &Values, interface: &Interface) {
    let mut live = Liveness { values, interface, used: FxHashSet::default(), sinks: FxHashSet::default(), again: true };
    block.results.iter().for_each(|&result| live.add(result));
    while std::mem::take(&mut live.again) {
        live.mark(block);
    }
    live.sweep(block);
}

/// What of `node` makes `outputs`.
pub fn slice(node: &Node, outputs: &[Value], values: &Values, interface: &Interface) -> Option<Node> {
    let mut block = Block { nodes: vec![node.clone()], results: outputs.to_vec() };
    remove_dead(&mut block, values, interface);
    block.nodes.pop()
}

struct Liveness<'a> {
    values: &'a Values,
    interface: &'a Interface,
    used: FxHashSet<Value>,
    sinks: FxHashSet<SinkId>,
    /// A loop's state has come alive after its body was marked.
    again: bool,
}

impl Liveness<'_> {
    fn add(&mut self, value: Value) {
        self.used.insert(self.values.owner(value));
    }

    fn needs(&self, node: &Node) -> bool {
        node.outputs().any(|output| self.used.contains(&output))
            || match &node.op {
                Op::Check { .. } | Op::Print { .. } => true,
                Op::Emit { sink, .. } => self.sinks.contains(sink),
                Op::If { then, otherwise, .. } => {
                    then.nodes.iter().chain(&otherwise.nodes).any(|node| self.needs(node))
                }
                Op::Loop(_) | Op::Repeat(_) => {
                    node.is_observable(self.interface)
                        || node.any(&mut |node| matches!(&node.op, Op::Emit { sink, .. } if self.sinks.contains(sink)))
                }
                _ => false,
            }
    }

    fn mark(&mut self, block: &Block) {
        for node in block.nodes.iter().rev() {
            if !self.needs(node) {
                continue;
            }
            match &node.op {
                Op::If { condition, then, otherwise } => {
                    self.add(*condition);
                    for side in [then, otherwise] {
                        self.add_where_used(&side.results, &node.results);
                        self.mark(side);
                    }
                }
                Op::Repeat(repeat) => {
                    [repeat.count, repeat.body.results[0]].into_iter().for_each(|value| self.add(value));
                    self.add_where_used(&repeat.state, &node.results);
                    let carried = |live: &Self| repeat.state.iter().filter(|state| live.used.contains(state)).count();
                    let before = carried(self);
                    self.add_where_used(&repeat.body.results[1..], &repeat.state);
                    self.mark(&repeat.body);
                    self.again |= carried(self) > before;
                    self.add_where_used(&repeat.initial, &repeat.state);
                }
                Op::Loop(parallel) => {
                    self.add(parallel.extent);
                    for sink in parallel.sinks.iter().rev() {
                        if sink.results.iter().any(|result| self.used.contains(result)) {
                            self.sinks.insert(sink.id);
                            sink.shape.iter().for_each(|&size| self.add(size));
                        }
                    }
                    self.mark(&parallel.body);
                    for sink in &parallel.sinks {
                        if self.sinks.contains(&sink.id) {
                            sink.identity().iter().chain(&sink.base()).for_each(|&value| self.add(value));
                            if let Some(lambda) = sink.lambda() {
                                lambda.body.results.iter().for_each(|&result| self.add(result));
                                self.mark(&lambda.body);
                            }
                        }
                    }
                }
                op => {
                    if let Op::Emit { sink, .. } = op {
                        self.sinks.insert(*sink);
                    }
                    node.operands(&mut |&operand| self.add(operand));
                }
            }
        }
    }

    fn add_where_used(&mut self, sources: &[Value], targets: &[Value]) {
        for (&source, target) in sources.iter().zip(targets) {
            if self.used.contains(target) {
                self.add(source);
            }
        }
    }

    fn sweep(&self, block: &mut Block) {
        block.nodes.retain(|node| self.needs(node));
        for node in &mut block.nodes {
            let flags = |values: &[Value]| values.iter().map(|value| self.used.contains(value)).collect::<Vec<_>>();
            let mut kept = flags(&node.results);
            match &mut node.op {
                Op::If { then, otherwise, .. } => {
                    [&mut then.results, &mut otherwise.results].into_iter().for_each(|results| keep(results, &kept));
                }
                Op::Repeat(repeat) => {
                    kept = flags(&repeat.state);
                    [&mut repeat.state, &mut repeat.initial].into_iter().for_each(|values| keep(values, &kept));
                    keep(&mut repeat.body.results, &[&[true], &kept[..]].concat());
                }
                Op::Loop(parallel) => parallel.sinks.retain(|sink| self.sinks.contains(&sink.id)),
                Op::Emit { .. } | Op::Native { .. } => kept = vec![kept.contains(&true); kept.len()],
                _ => {}
            }
            keep(&mut node.results, &kept);
            node.blocks_mut().into_iter().for_each(|inner| self.sweep(inner));
        }
    }
}

fn keep(values: &mut Vec<Value>, kept: &[bool]) {
    let mut flags = kept.iter();
    values.retain(|_| flags.next() == Some(&true));
}
