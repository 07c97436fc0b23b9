//! Runs a few heavy rows in turn, each on the whole machine: a model for each class, fold or rate.
//!
//! `pieces` can share out a row that is only a few long reductions. One that filters, stores or iterates over long
//! arrays, or has too many buckets for each piece to have a copy, would otherwise be left to a single thread.

use itertools::Itertools;
use raddle_value::Scalar;

use crate::ir::{Builder, Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkKind, Value, Values};
use crate::mapping::Feeds;
use crate::opt::{Appetite, apply};

/// An inner loop is long if it has this many iterations, and this many for each row.
const LONG: i128 = 1 << 15;
const LONG_FOR_EACH_ROW: i128 = 256;

pub fn take_turns(program: &mut Program, appetite: &Appetite) -> bool {
    let mut pass = Turner { most_rows: appetite.turns, changed: false };
    apply(program, &mut pass);
    pass.changed
}

struct Turner {
    most_rows: i128,
    changed: bool,
}

impl Pass for Turner {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let Op::Loop(rows) = &node.op else { return rewriter.copy(self, node) };
        let values = &rewriter.build.values;
        let count = values.firm_estimate(rows.extent).filter(|&count| count <= self.most_rows);
        if count.is_some_and(|count| resists_cutting(rows, LONG.max(LONG_FOR_EACH_ROW * count), values))
            && can_turn(rows)
        {
            self.changed = true;
            return turn(rewriter, rows);
        }
        rewriter.copy(&mut Plain, node);
    }
}

fn resists_cutting(rows: &Loop, long: i128, values: &Values) -> bool {
    let is_long = |node: &Node| {
        node.as_loop().is_some_and(|inner| values.firm_estimate(inner.extent).is_some_and(|length| length >= long))
    };
    // A row with a scan anywhere is not cut into pieces.
    let scans = rows.body.any(&mut Node::is_running);
    let stores = |node: &Node| {
        scans || node.as_loop().is_some_and(|inner| inner.sinks.iter().any(|sink| sink.operator().is_none()))
    };
    let has_many_buckets = |sink: &Sink| {
        sink.operator().is_some() && values.estimated_cells(&sink.shape).is_some_and(|cells| cells as i128 >= long)
    };
    rows.body.nodes.iter().any(|node| match &node.op {
        Op::Loop(inner) => (is_long(node) && stores(node)) || inner.sinks.iter().any(has_many_buckets),
        _ => node.any(&mut { is_long }),
    })
}

/// Whether each result comes from an emit in the row itself, or from one inner loop that writes the whole row.
fn can_turn(rows: &Loop) -> bool {
    let feeds = Feeds::of(&rows.body.nodes);
    let is_whole_row = |sink: &Sink| {
        matches!(sink.kind, SinkKind::Write { base: None })
            && feeds.to(sink.id).all(|feed| feed.indices.len() > 1 && feed.indices[0] == rows.index)
            && rows.body.nodes.iter().filter(|node| node.outer_sinks().contains(&sink.id)).count() == 1
    };
    rows.body.nodes.iter().all(|node| match &node.op {
        Op::Emit { .. } => !node.is_running(),
        Op::Loop(_) => fed(rows, node).all(is_whole_row),
        _ => node.outer_sinks().is_empty(),
    })
}

fn fed<'a>(rows: &'a Loop, node: &Node) -> impl Iterator<Item = &'a Sink> + use<'a> {
    let fed = node.outer_sinks();
    rows.sinks.iter().filter(move |sink| fed.contains(&sink.id))
}

/// What a node gives to the loop's sinks, each with the shape of one row's part.
fn gifts(rows: &Loop, node: &Node) -> Vec<(Value, Vec<Value>)> {
    match &node.op {
        Op::Emit { indices, values, .. } => indices.iter().chain(values).map(|&value| (value, Vec::new())).collect(),
        _ => fed(rows, node).map(|sink| (sink.results[0], sink.shape[1..].to_vec())).collect(),
    }
}

/// A sequential loop lists what each row gives, and a parallel one then makes the row's own emits from those lists.
fn turn(rewriter: &mut Rewriter, rows: &Loop) {
    let (count, nodes) = (rewriter.get(rows.extent), &rows.body.nodes);
    let lists = nodes.iter().flat_map(|node| gifts(rows, node)).map(|(value, shape)| {
        let zero = rewriter.build.constant(Scalar::from_word(rewriter.build.element(value), 0));
        rewriter.build.tabulate(&[vec![count], rewriter.get_all(&shape)].concat(), |_, _| zero)
    });
    let lists = lists.collect_vec();
    let round = rewriter.build.begin_repeat(count, &lists, |_, _| true);
    rewriter.bind(rows.index, round.index);
    let mut next = Vec::new();
    for node in nodes {
        rewriter.build.span = node.span;
        match &node.op {
            Op::Emit { .. } => {}
            Op::Loop(inner) => {
                let (open, sinks) = (rewriter.begin_loop(&mut Plain, inner), fed(rows, node).collect_vec());
                sinks.iter().for_each(|sink| {
                    drop(rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape[1..])))
                });
                rewriter.splice(&mut WithinRow(&sinks), &inner.body);
                rewriter.build.end_loop(open);
            }
            _ => rewriter.copy(&mut Plain, node),
        }
        for (value, _) in gifts(rows, node) {
            let part = rewriter.get(value);
            next.push(with_row(&mut rewriter.build, round.state[next.len()], round.index, part));
        }
    }
    let never = rewriter.build.boolean(false);
    let mut lists = rewriter.build.end_repeat(round, never, &next).into_iter();

    let open = rewriter.begin_loop(&mut Plain, rows);
    for node in nodes {
        let own = lists.by_ref().take(gifts(rows, node).len()).collect_vec();
        match &node.op {
            Op::Emit { sink, indices, .. } => {
                let mut words = own.iter().map(|&list| rewriter.build.read(list, &[open.index])).collect_vec();
                // A plain map stays one.
                indices.iter().positions(|&index| index == rows.index).for_each(|at| words[at] = open.index);
                rewriter.build.emit(rewriter.sink(*sink), &words[..indices.len()], &words[indices.len()..]);
            }
            _ => fed(rows, node).zip(own).for_each(|(sink, list)| rewriter.bind(sink.results[0], list)),
        }
    }
    rewriter.build.end_loop(open);
}

fn with_row(build: &mut Builder, list: Value, row: Value, part: Value) -> Value {
    let (shape, whole) = (build.shape(part).to_vec(), build.shape(list).to_vec());
    let Some((&first, rest)) = shape.split_first() else { return build.update(list, &[row], part) };
    let open = build.begin_loop(first);
    let sink = build.sink(&open, SinkKind::Write { base: Some(list) }, &[build.element(list)], &whole);
    build.each_cell(rest, |build, cell| {
        let cell = [&[open.index], cell].concat();
        let value = build.read(part, &cell);
        build.emit(sink.id, &[&[row], &cell[..]].concat(), &[value]);
    });
    build.end_loop(open);
    sink.results[0]
}

/// Drops the row's number from the emits to some sinks.
struct WithinRow<'a>(&'a [&'a Sink]);

impl Pass for WithinRow<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Emit { sink, indices, values } if self.0.iter().any(|own| own.id == *sink) => {
                rewriter.build.emit(rewriter.sink(*sink), &rewriter.get_all(&indices[1..]), &rewriter.get_all(values))
            }
            _ => rewriter.copy(self, node),
        }
    }
}
