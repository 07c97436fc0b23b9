//! The piece that runs one block of a loop's rows.
//!
//! It takes the block's count and first row, then the loop's operands, and then from each earlier round:
//!
//! - for each fetch, the fetched rows, the number of the first, and the number of each unless they are consecutive;
//! - for each scan, its total before this block.

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashMap;

use super::access::{Access, Home};
use super::pieces::{self, Open};
use super::plan::Operand;
use crate::ir::{BinaryOp, Node, Op, OpenLoop, Pass, Plain, Program, Rewriter, Sink, SinkId, SinkKind, Value};
use crate::span::Span;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Gives the lists of rows for this round's fetches, then the totals of its scans.
    Round(usize),
    /// Gives the results of each sink. For these sinks, it gives lists of what is emitted.
    Results { listed: &'a [SinkId] },
}

pub struct BlockPiece {
    pub program: Program,
    /// How many lists it gives for each fetch of its round, or else for each sink.
    pub lists: Vec<usize>,
}

pub fn block_piece(whole: &Program, access: &Access, span: Span, purpose: Purpose) -> BlockPiece {
    let mut lists = Vec::new();
    let program = pieces::piece(whole, |open| {
        open.rewriter.build.span = span;
        let mut cutter = Cutter::new(open, access, purpose);
        let rewriter = &mut *open.rewriter;
        for row in access.fetches.iter().flat_map(|fetch| &fetch.rows).copied().unique() {
            if !access.is_inside(row) || row == access.parallel.index {
                cutter.meet_row(rewriter, row);
            }
        }
        rewriter.splice(&mut cutter, &access.parallel.body);
        rewriter.build.end_loop(cutter.each);
        cutter.results(rewriter, &mut lists)
    });
    BlockPiece { program, lists }
}

struct Cutter<'a> {
    access: &'a Access<'a>,
    purpose: Purpose<'a>,
    /// How many rounds have come before.
    level: usize,
    each: OpenLoop,
    own_rows: FxHashMap<Value, Value>,
    /// By the fetch's position.
    fetched: FxHashMap<usize, Fetched>,
    /// For an array and a row, the fetched rows and the place among them.
    places: FxHashMap<(Value, Value), (Value, Value)>,
    /// The total of each scan before this block.
    offsets: FxHashMap<SinkId, Vec<Value>>,
    /// Each running total within this block.
    local_totals: FxHashMap<Value, Value>,
    /// The vectors of each list, by what it is for.
    lists: FxHashMap<Listed, Vec<Vec<Value>>>,
}

#[derive(Clone, Copy)]
struct Fetched {
    rows: Value,
    first: Value,
    numbers: Value,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Listed {
    Fetch(usize),
    Sink(SinkId),
}

impl<'a> Cutter<'a> {
    fn new(open: &mut Open, access: &'a Access<'a>, purpose: Purpose<'a>) -> Self {
        let (old, level) = (access.parallel, if let Purpose::Round(round) = purpose { round } else { access.rounds });
        let (count, start) = (open.take_count("rows"), open.take_new("first_row", ScalarType::I64, &[]));
        open.learn(start, old.index);
        let mut own_rows = FxHashMap::default();
        for &operand in &access.operands {
            match operand {
                Operand::Whole(value) => open.take_whole(value),
                Operand::Rows(array) => {
                    let rows = (open.rewriter.build.shape(array)[0] == old.extent).then_some(count);
                    own_rows.insert(array, open.take_rows(array, rows));
                }
            }
        }
        let (mut fetched, mut offsets) = (FxHashMap::default(), FxHashMap::default());
        for round in 0..level {
            for (at, fetch) in access.fetches.iter().enumerate().filter(|(_, fetch)| fetch.round == round) {
                let (rows, first) = (open.take_rows(fetch.array, None), open.take_new("first", ScalarType::I64, &[]));
                fetched
                    .insert(at, Fetched { rows, first, numbers: open.take_new("numbers", ScalarType::I64, &[None]) });
            }
            for (sink, _) in access.scans.iter().filter(|scan| scan.1 == round) {
                let elements = sink.results.iter().map(|&total| open.rewriter.build.element(total)).collect_vec();
                offsets.insert(sink.id, elements.into_iter().map(|ty| open.take_new("before", ty, &[])).collect());
            }
        }

        let rewriter = &mut *open.rewriter;
        let each = if access.is_long { rewriter.begin_span(old, start, count) } else { rewriter.begin_bare_loop(old) };
        let (places, local_totals, lists) = Default::default();
        let cutter = Self { access, purpose, level, each, own_rows, fetched, places, offsets, local_totals, lists };
        old.sinks.iter().filter(|sink| !cutter.is_listed(sink.id)).for_each(|sink| cutter.open_sink(rewriter, sink));
        cutter
    }

    fn open_sink(&self, rewriter: &mut Rewriter, old: &Sink) {
        if self.is_dropped(old) {
            return;
        }
        let mut shape = rewriter.get_all(&old.shape);
        let is_aligned = self.access.homes.get(&old.id) == Some(&Home::Aligned);
        if is_aligned {
            shape[0] = self.each.extent;
        }
        match old.base().filter(|_| is_aligned) {
            Some(base) => {
                let (kind, element) =
                    (SinkKind::Write { base: Some(self.own_rows[&base]) }, rewriter.build.element(base));
                let new = rewriter.build.sink(&self.each, kind, &[element], &shape);
                rewriter.bind_sink(old, &new);
            }
            None => drop(rewriter.copy_sink(&mut Plain, &self.each, old, &shape)),
        }
    }

    /// A round needs no sink but those that may give a running total.
    fn is_dropped(&self, sink: &Sink) -> bool {
        matches!(self.purpose, Purpose::Round(_)) && !sink.shape.is_empty()
    }

    fn is_listed(&self, sink: SinkId) -> bool {
        matches!(self.purpose, Purpose::Results { listed } if listed.contains(&sink))
    }

    /// Where a row's number becomes known, asks for the row, or finds it among those that were fetched.
    fn meet_row(&mut self, rewriter: &mut Rewriter, old_row: Value) {
        let row = rewriter.get(old_row);
        for (at, fetch) in self.access.fetches.iter().enumerate().filter(|(_, fetch)| fetch.rows.contains(&old_row)) {
            if let Some(&Fetched { rows, first, numbers }) = self.fetched.get(&at) {
                let (count, zero) = (rewriter.build.shape(numbers)[0], rewriter.build.integer(0));
                let is_run = rewriter.build.binary(BinaryOp::Eq, count, zero);
                let place = rewriter.branch(is_run, |rewriter, is_run| match is_run {
                    true => vec![rewriter.build.binary(BinaryOp::Sub, row, first)],
                    false => vec![rewriter.build.first_where(count, |build, place| {
                        let number = build.read(numbers, &[place]);
                        build.binary(BinaryOp::Le, row, number)
                    })],
                });
                self.places.insert((fetch.array, old_row), (rows, place[0]));
            } else if fetch.round == self.level {
                self.list(rewriter, Listed::Fetch(at), &[row]);
            }
        }
    }

    fn meet(&mut self, rewriter: &mut Rewriter, defined: Value) {
        let rows = self.access.fetches.iter().flat_map(|fetch| &fetch.rows).copied();
        for row in rows.filter(|&row| rewriter.build.values.owner(row) == defined).unique().collect_vec() {
            self.meet_row(rewriter, row);
        }
    }

    /// Appends to a new list, which is a filter with a vector for each of `scalars`.
    fn list(&mut self, rewriter: &mut Rewriter, what: Listed, scalars: &[Value]) {
        let build = &mut rewriter.build;
        let (count, one) = (build.reduce_sink(&self.each, BinaryOp::Add, ScalarType::I64, &[]), build.integer(1));
        let place = build.emit_running(count.id, &[one]);
        let vectors = scalars.iter().map(|&scalar| {
            let vector = build.write_sink(&self.each, build.element(scalar), &count.results);
            build.emit(vector.id, &place, &[scalar]);
            vector.results[0]
        });
        self.lists.entry(what).or_default().push(vectors.collect());
    }

    fn read(&self, rewriter: &mut Rewriter, array: Value, indices: &[Value]) -> Value {
        let source = match self.access.reads_own_row(array, indices[0]) {
            true => Some((self.own_rows[&array], self.each.index)),
            false => self.places.get(&(array, indices[0])).copied(),
        };
        match source {
            Some((rows, place)) => {
                rewriter.build.read(rows, &[&[place], &rewriter.get_all(&indices[1..])[..]].concat())
            }
            // It is not fetched yet, and nothing that this round gives depends on it.
            None => rewriter.build.constant(Scalar::from_word(rewriter.build.element(array), 0)),
        }
    }

    fn emit(&mut self, rewriter: &mut Rewriter, node: &Node, sink: &Sink, old_indices: &[Value], values: &[Value]) {
        let (mut indices, values) = (rewriter.get_all(old_indices), rewriter.get_all(values));
        if node.is_running() {
            let local = rewriter.build.emit_running(rewriter.sink(sink.id), &values);
            self.local_totals.extend(node.results.iter().copied().zip(local.iter().copied()));
            let totals =
                self.offsets.get(&sink.id).map_or(local.clone(), |before| rewriter.combine(sink, before, &local));
            rewriter.bind_all(&node.results, &totals);
        } else if self.is_listed(sink.id) {
            let axes = indices.iter().zip(rewriter.get_all(&sink.shape)).skip(1);
            let cell = axes.fold(indices[0], |outer, (&index, size)| {
                let first = rewriter.build.binary(BinaryOp::Mul, outer, size);
                rewriter.build.binary(BinaryOp::Add, first, index)
            });
            self.list(rewriter, Listed::Sink(sink.id), &[&[cell], &values[..]].concat());
        } else if !self.is_dropped(sink) {
            match self.access.homes.get(&sink.id) {
                Some(Home::Aligned) => indices[0] = self.each.index,
                Some(Home::Filtered) => indices[0] = self.local_totals[&old_indices[0]],
                _ => {}
            }
            rewriter.build.emit(rewriter.sink(sink.id), &indices, &values);
        }
    }

    fn results(&mut self, rewriter: &mut Rewriter, counts: &mut Vec<usize>) -> Vec<Value> {
        let (access, mut results) = (self.access, Vec::new());
        let mut take_lists = |what, results: &mut Vec<Value>| {
            let lists = self.lists.remove(&what).unwrap_or_default();
            counts.push(lists.len());
            results.extend(lists.concat());
        };
        let as_arrays = |rewriter: &mut Rewriter, sink: &Sink| {
            let is_wrapped = access.is_long && sink.shape.is_empty();
            let totals = rewriter.get_all(&sink.results).into_iter();
            totals.map(|total| if is_wrapped { rewriter.build.vector(vec![total]) } else { total }).collect_vec()
        };
        match self.purpose {
            Purpose::Round(round) => {
                for at in access.fetches.iter().positions(|fetch| fetch.round == round) {
                    take_lists(Listed::Fetch(at), &mut results);
                }
                for (sink, _) in access.scans.iter().filter(|scan| scan.1 == round) {
                    results.extend(as_arrays(rewriter, sink));
                }
            }
            Purpose::Results { listed } => {
                for sink in &access.parallel.sinks {
                    take_lists(Listed::Sink(sink.id), &mut results);
                    if !listed.contains(&sink.id) {
                        results.extend(as_arrays(rewriter, sink));
                    }
                }
            }
        }
        results
    }
}

impl Pass for Cutter<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let access = self.access;
        let own_sink = access.parallel.sinks.iter().find(|sink| node.emits_to(sink.id));
        match (&node.op, own_sink) {
            (Op::Read { array, indices }, _)
                if access.reads_own_row(*array, indices[0]) || access.is_fetched(*array, indices[0]) =>
            {
                let element = self.read(rewriter, *array, indices);
                rewriter.bind(node.results[0], element);
            }
            (Op::Check { .. }, _) if access.check_level(node) > self.level => {}
            (Op::Print { .. }, _) if self.level < access.rounds => {}
            (Op::Emit { indices, values, .. }, Some(sink)) => self.emit(rewriter, node, sink, indices, values),
            (Op::Loop(inner), _) => {
                let open = rewriter.begin_loop(self, inner);
                self.meet(rewriter, inner.index);
                rewriter.splice(self, &inner.body);
                rewriter.build.end_loop(open);
            }
            _ => rewriter.copy(self, node),
        }
        node.outputs().for_each(|output| self.meet(rewriter, output));
    }
}
