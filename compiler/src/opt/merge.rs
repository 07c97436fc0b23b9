//! Joins loops of one block: siblings over one extent, a consumer with its producer, and a consumer with its filter.
//!
//! Branches on one condition are joined too, so that the loops in them can meet.
//!
//! The later loop's body goes where the earlier one makes each row, and reads that row in place of the array. So a
//! producer with several consumers runs once, and its array goes away with its last reader.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::running::Running;
use super::simplify;
use crate::ir::{Block, Expr, Loop, Node, Op, Program, Sink, SinkId, SinkKind, Value, Values};

/// How many nodes back a partner may be, which keeps the pass linear.
const REACH: usize = 256;

/// Joining stops at this many nodes, or sinks, for the same reason.
const MOST_NODES: usize = 4096;
const MOST_SINKS: usize = 96;

pub fn merge_loops(program: &mut Program, apart: &dyn Fn(&Node) -> bool) -> bool {
    let mut merger = Merger {
        values: &mut program.values,
        apart,
        reductions: FxHashSet::default(),
        sums: FxHashSet::default(),
        changed: false,
    };
    merger.block(&mut program.body);
    let changed = merger.changed;
    if changed {
        simplify(program);
    }
    changed
}

struct Merger<'a> {
    values: &'a mut Values,
    apart: &'a dyn Fn(&Node) -> bool,
    reductions: FxHashSet<SinkId>,
    /// Those whose emits may change places.
    sums: FxHashSet<SinkId>,
    changed: bool,
}

struct Entry {
    node: Node,
    /// The owners of its free values.
    uses: FxHashSet<Value>,
    outer_sinks: Vec<SinkId>,
    overwrites: Vec<Value>,
    prints: bool,
    is_full: bool,
}

impl Merger<'_> {
    fn block(&mut self, block: &mut Block) {
        for node in &mut block.nodes {
            let sinks = node.as_loop().into_iter().flat_map(|parallel| &parallel.sinks);
            self.sums.extend(sinks.clone().filter(|sink| sink.is_sum()).map(|sink| sink.id));
            self.reductions.extend(sinks.filter(|sink| sink.operator().is_some()).map(|sink| sink.id));
            node.blocks_mut().into_iter().for_each(|inner| self.block(inner));
        }
        if block.nodes.iter().all(|node| node.blocks().is_empty()) {
            return;
        }
        let nodes = self.lift_filter_consumers(std::mem::take(&mut block.nodes));
        let mut pending: VecDeque<_> = nodes.into_iter().map(|node| self.entry(node)).collect();
        let mut done: Vec<Entry> = Vec::new();
        while let Some(entry) = pending.pop_front() {
            let Some((at, follows)) = self.partner(&done, &entry) else {
                done.push(entry);
                continue;
            };
            let between = done.split_off(at + 1);
            let (after, before): (Vec<_>, Vec<_>) = between.into_iter().zip(follows).partition(|pair| pair.1);
            let first = done.remove(at);
            done.extend(before.into_iter().map(|pair| pair.0));
            after.into_iter().rev().for_each(|pair| pending.push_front(pair.0));
            let joined = self.join(first.node, entry.node);
            pending.push_front(self.entry(joined));
            self.changed = true;
        }
        block.nodes = done.into_iter().map(|entry| entry.node).collect();
    }

    fn entry(&self, node: Node) -> Entry {
        let uses = node.free_values(self.values).into_iter().map(|value| self.values.owner(value)).collect();
        let mut overwrites = Vec::new();
        node.walk(&mut |node| overwrites.extend(node.overwrites()));
        let is_full =
            node.size() > MOST_NODES || node.as_loop().is_some_and(|parallel| parallel.sinks.len() > MOST_SINKS);
        Entry { uses, outer_sinks: node.outer_sinks(), overwrites, prints: node.prints(), is_full, node }
    }

    /// Moves a filter's consumers out of `if len(kept) > 0`: over no rows they do nothing, and outside they can fuse.
    fn lift_filter_consumers(&mut self, nodes: Vec<Node>) -> Vec<Node> {
        let mut lifted: Vec<Node> = Vec::new();
        for mut node in nodes {
            if let Op::If { then, otherwise, .. } = &mut node.op {
                for side in [then, otherwise] {
                    let mut inside = FxHashSet::default();
                    let mut guarded = false;
                    for inner in std::mem::take(&mut side.nodes) {
                        let is_filter = |first: &Node| match (first.as_loop(), inner.as_loop()) {
                            (Some(a), Some(b)) => a.extent != b.extent && reads_only_rows(first, &inner),
                            _ => false,
                        };
                        let is_total = |node: &Node| {
                            node.as_loop()
                                .is_some_and(|consumer| consumer.sinks.iter().all(|sink| sink.operator().is_some()))
                                && !node.any(&mut |node| {
                                    !matches!(node.op, Op::Loop(_) | Op::Scalar(_) | Op::Emit { .. } | Op::Read { .. })
                                })
                                && node.outer_sinks().is_empty()
                        };
                        let free = || inner.free_values(self.values).into_iter();
                        let filter = lifted.iter().rev().take(REACH).find(|first| is_filter(first));
                        let can_lift = !guarded
                            && filter.is_some_and(|filter| {
                                is_total(&inner)
                                    && free().all(|value| !inside.contains(&self.values.owner(value)))
                                    && free().all(|value| {
                                        !self.values.is_array(value) || filter.outputs().any(|own| own == value)
                                    })
                            });
                        if can_lift {
                            lifted.push(inner);
                            self.changed = true;
                        } else {
                            guarded |= matches!(inner.op, Op::Check { .. });
                            inside.extend(inner.outputs());
                            side.nodes.push(inner);
                        }
                    }
                }
            }
            lifted.push(node);
        }
        lifted
    }

    /// The nearest loop that `second` can join, and which of the nodes between must stay after that loop.
    fn partner(&mut self, done: &[Entry], second: &Entry) -> Option<(usize, Vec<bool>)> {
        if second.prints || !matches!(second.node.op, Op::Loop(_) | Op::If { .. }) {
            return None;
        }
        let candidates = done.iter().enumerate().rev().take(REACH).take_while(|(_, entry)| !entry.prints);
        // What `second` needs by way of the nodes passed so far. It cannot join what makes any of that.
        let mut upstream = FxHashSet::<Value>::default();
        for (at, first) in candidates {
            let is_upstream = first.node.outputs().any(|output| upstream.contains(&output));
            if is_upstream || first.node.outputs().any(|output| second.uses.contains(&output)) {
                upstream.extend(&first.uses);
            }
            let may_join = match (&first.node.op, &second.node.op) {
                _ if is_upstream || first.is_full => false,
                (Op::Loop(a), Op::Loop(b)) => {
                    (a.extent == b.extent || first.node.outputs().any(|output| output == b.extent))
                        && self.pays(first, second)
                }
                (Op::If { condition: a, .. }, Op::If { condition: b, .. }) => {
                    a == b && first.node.outputs().all(|output| self.values.own_sizes(output).next().is_none())
                }
                _ => false,
            };
            if may_join
                && let Some(follows) = self.reorder(first, &done[at + 1..], second)
                && self.is_legal(&first.node, &second.node)
            {
                return Some((at, follows));
            }
        }
        None
    }

    fn reorder(&self, first: &Entry, between: &[Entry], second: &Entry) -> Option<Vec<bool>> {
        let mut made: FxHashSet<_> = first.node.outputs().collect();
        let mut made_between = FxHashSet::default();
        let mut read = first.uses.clone();
        let mut sinks = first.outer_sinks.clone();
        let conflicts = |entry: &Entry, read: &FxHashSet<Value>, sinks: &[SinkId]| {
            entry.overwrites.iter().any(|array| read.contains(array))
                || entry.outer_sinks.iter().any(|sink| sinks.contains(sink) && !self.sums.contains(sink))
        };
        let mut follows = Vec::new();
        for entry in between {
            let must_follow = !entry.uses.is_disjoint(&made) || conflicts(entry, &read, &sinks);
            if must_follow {
                // The check may guard anything after it.
                if matches!(entry.node.op, Op::Check { .. }) {
                    return None;
                }
                made.extend(entry.node.outputs());
                made_between.extend(entry.node.outputs());
                read.extend(&entry.uses);
                sinks.extend(&entry.outer_sinks);
            }
            follows.push(must_follow);
        }
        (second.uses.is_disjoint(&made_between) && !conflicts(second, &read, &sinks)).then_some(follows)
    }

    fn pays(&self, first: &Entry, second: &Entry) -> bool {
        let shares = |value: &Value| self.values.is_array(*value) && first.uses.contains(value);
        let is_related = first.node.outputs().any(|output| second.uses.contains(&output))
            || second.uses.iter().any(shares)
            || first.outer_sinks.iter().any(|sink| self.sums.contains(sink) && second.outer_sinks.contains(sink));
        // Accumulating into an outer loop's cells may need a mapping of its own, which would hold the rest back.
        let accumulates = |entry: &Entry| entry.outer_sinks.iter().any(|sink| self.reductions.contains(sink));
        // A GPU cannot keep an order while its threads share cells.
        let sinks =
            || [first, second].into_iter().filter_map(|entry| entry.node.as_loop()).flat_map(|each| &each.sinks);
        let clashes = || {
            sinks().any(|sink| !sink.is_commutative())
                && sinks().any(|sink| sink.operator().is_some() && !sink.shape.is_empty())
        };
        is_related
            && !clashes()
            && accumulates(first) == accumulates(second)
            && (self.apart)(&first.node) == (self.apart)(&second.node)
    }

    fn is_legal(&mut self, first: &Node, second: &Node) -> bool {
        let has_running = |node: &Node| node.as_loop().is_some_and(|parallel| !Running::of(parallel).sinks.is_empty());
        // Splitting a scan takes every result of a node that feeds it to depend on its totals.
        let feeds_scan = |node: &Node| {
            let outer = node.outer_sinks();
            node.any(&mut |node| node.is_running() && outer.iter().any(|&sink| node.emits_to(sink)))
        };
        if first.outputs().chain(second.outputs()).next().is_some() && (feeds_scan(first) || feeds_scan(second)) {
            return false;
        }
        if first.as_loop().is_none() {
            return true;
        }
        if !reads_only_rows(first, second) {
            return false;
        }
        // A scan runs in parallel only if what it adds up does not depend on a running total.
        !(has_running(first) && has_running(second))
            || self.join(first.clone(), second.clone()).as_loop().is_some_and(|both| !Running::of(both).is_chained)
    }

    fn join(&mut self, mut first: Node, second: Node) -> Node {
        if first.as_loop().is_none() {
            return join_branches(first, second);
        }
        let (Op::Loop(producer), Op::Loop(mut consumer)) = (&mut first.op, second.op) else {
            unreachable!("a loop is joined with a loop")
        };
        let (counter, position) = meeting_point(producer, &consumer).expect("the loops meet");
        let outputs: FxHashMap<_, _> = producer.sinks.iter().map(|sink| (sink.results[0], sink.clone())).collect();
        let site = site_mut(&mut producer.body, counter).expect("a counter has its emit");
        let mut rows = FxHashMap::default();
        consumer.body.walk_mut(&mut |node| {
            let Op::Read { array, indices } = &node.op else { return };
            let Some(sink) = outputs.get(array) else { return };
            let row = *rows.entry(sink.id).or_insert_with(|| expose_row(self.values, site, sink));
            node.op = match &indices[1..] {
                [] => Op::Scalar(Expr::Cast(self.values[row].element, row)),
                rest => Op::Read { array: row, indices: rest.to_vec() },
            };
        });
        consumer.body.substitute(&mut |value| *value = if *value == consumer.index { position } else { *value });
        site.nodes.append(&mut consumer.body.nodes);
        producer.sinks.append(&mut consumer.sinks);
        first
    }
}

fn join_branches(mut first: Node, mut second: Node) -> Node {
    let results = first.results.clone();
    for (side, later) in first.blocks_mut().into_iter().zip(second.blocks_mut()) {
        let own: FxHashMap<_, _> = results.iter().copied().zip(side.results.iter().copied()).collect();
        later.substitute(&mut |value| *value = own.get(value).copied().unwrap_or(*value));
        side.nodes.append(&mut later.nodes);
        side.results.append(&mut later.results);
    }
    first.results.append(&mut second.results);
    first
}

/// The counter, if `consumer` runs over what `producer` keeps, and the position of a row where it is made.
fn meeting_point(producer: &Loop, consumer: &Loop) -> Option<(Option<SinkId>, Value)> {
    if producer.extent == consumer.extent {
        return Some((None, producer.index));
    }
    let counter = producer.sinks.iter().find(|sink| sink.results == [consumer.extent])?;
    producer.sinks.iter().find(|sink| sink.shape.first() == Some(&consumer.extent))?;
    let emit = site(&producer.body, Some(counter.id))?.nodes.iter().find(|node| node.emits_to(counter.id))?;
    Some((Some(counter.id), *emit.results.first()?))
}

/// The block that holds the counter's emit, or with no counter the whole body.
fn site(body: &Block, counter: Option<SinkId>) -> Option<&Block> {
    if counter.is_none_or(|counter| body.nodes.iter().any(|node| node.emits_to(counter))) {
        return Some(body);
    }
    body.nodes.iter().flat_map(Node::blocks).find_map(|inner| site(inner, counter))
}

fn site_mut(body: &mut Block, counter: Option<SinkId>) -> Option<&mut Block> {
    if counter.is_none_or(|counter| body.nodes.iter().any(|node| node.emits_to(counter))) {
        return Some(body);
    }
    body.nodes.iter_mut().flat_map(Node::blocks_mut).find_map(|inner| site_mut(inner, counter))
}

/// Whether each iteration of `second` needs no more of `first` than the row that is made at their meeting point.
fn reads_only_rows(first: &Node, second: &Node) -> bool {
    let (Some(producer), Some(consumer)) = (first.as_loop(), second.as_loop()) else { return false };
    let Some((counter, position)) = meeting_point(producer, consumer) else { return false };
    let Some(site) = site(&producer.body, counter) else { return false };
    let outputs: FxHashMap<_, _> =
        producer.sinks.iter().flat_map(|sink| sink.results.iter().map(move |&result| (result, sink))).collect();
    let makes_row = |sink: &Sink| {
        let mut emits = Vec::new();
        first.walk(&mut |node| emits.extend(node.emits_to(sink.id).then_some(node)));
        let holds_emit = |node: &Node| match sink.shape.len() {
            1 => node.emits_to(sink.id),
            _ => node.as_loop().is_some() && node.any(&mut |node| node.emits_to(sink.id)),
        };
        matches!(sink.kind, SinkKind::Write { base: None })
            && matches!(emits[..], [Node { op: Op::Emit { indices, .. }, .. }] if indices[0] == position)
            && site.nodes.iter().any(holds_emit)
    };
    let is_sized_by_count = |sink: &&Sink| {
        matches!(sink.kind, SinkKind::Write { base: None }) && sink.shape.first() == Some(&consumer.extent)
    };
    let mut allowed = counter.map_or(0, |_| 1 + consumer.sinks.iter().filter(is_sized_by_count).count());
    consumer.body.walk(&mut |node| {
        if let Op::Read { array, indices } = &node.op {
            allowed +=
                usize::from(indices[0] == consumer.index && outputs.get(array).is_some_and(|sink| makes_row(sink)));
        }
    });
    let mut uses = 0;
    second.uses(&mut |value| uses += usize::from(outputs.contains_key(&value)));
    uses == allowed
}

/// The row that one visit to `site` writes to `sink`, as a value of its own.
fn expose_row(values: &mut Values, site: &mut Block, sink: &Sink) -> Value {
    let holder = site.nodes.iter_mut().find(|node| node.any(&mut |node| node.emits_to(sink.id)));
    match &mut holder.expect("the site makes the row").op {
        Op::Loop(inner) => {
            let (id, shape) = (values.add_sink(), sink.shape[1..].to_vec());
            let row = values.add(values[sink.results[0]].element, shape.clone());
            values[row].name = values[sink.results[0]].name.clone();
            inner.sinks.push(Sink { id, kind: sink.kind.clone(), shape, results: vec![row] });
            let block = site_mut(&mut inner.body, Some(sink.id)).expect("the loop holds the emit");
            let twin = block.nodes.iter().find_map(|node| match &node.op {
                Op::Emit { indices, values, .. } if node.emits_to(sink.id) => {
                    let op = Op::Emit { sink: id, indices: indices[1..].to_vec(), values: values.clone() };
                    Some(Node { op, results: Vec::new(), span: node.span })
                }
                _ => None,
            });
            block.nodes.extend(twin);
            row
        }
        Op::Emit { values, .. } => values[0],
        _ => unreachable!("a row is made by an emit or a loop"),
    }
}
