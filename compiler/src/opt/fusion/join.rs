//! Joins two loops, or two branches on one condition, into one.
//!
//! The later loop's body goes where the earlier one makes each row, and reads that row in place of the array. So a
//! producer with several consumers runs once, and its array goes away with its last reader.

use rustc_hash::FxHashMap;

use crate::ir::{Block, Expr, Loop, Node, Op, Sink, SinkId, SinkKind, Value, Values};
use crate::opt::running::Running;

pub fn can_join(values: &mut Values, first: &Node, second: &Node) -> bool {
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
        || join(values, first.clone(), second.clone()).as_loop().is_some_and(|both| !Running::of(both).is_chained)
}

pub fn join(values: &mut Values, mut first: Node, second: Node) -> Node {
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
        let row = *rows.entry(sink.id).or_insert_with(|| expose_row(values, site, sink));
        node.op = match &indices[1..] {
            [] => Op::Scalar(Expr::Cast(values[row].element, row)),
            rest => Op::Read { array: row, indices: rest.to_vec() },
        };
    });
    consumer.body.substitute(&mut |value| *value = if *value == consumer.index { position } else { *value });
    site.nodes.append(&mut consumer.body.nodes);
    producer.sinks.append(&mut consumer.sinks);
    first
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
pub fn reads_only_rows(first: &Node, second: &Node) -> bool {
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
