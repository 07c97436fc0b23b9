//! How a loop reaches what is outside it, and so what one block of its rows needs.
//!
//! A block has its own rows of each long array. It must ask for other rows, and for the running total of the blocks
//! before it. That takes a round, in which the loop runs only as far as it can without the answers. The *level* of a
//! value is how many rounds must come before it can be worked out.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lengths::Lengths;
use super::plan::Operand;
use crate::ir::{Block, Loop, Node, Op, Sink, SinkId, SinkKind, Value, Values};

pub struct Access<'a> {
    pub parallel: &'a Loop,
    /// Whether the loop is cut into blocks.
    pub is_long: bool,
    pub operands: Vec<Operand>,
    /// Each long array that every block needs all of, and why.
    pub wholes: Vec<(Value, &'static str)>,
    pub fetches: Vec<Fetch>,
    /// The sinks that go on from the blocks before, each with the round that finds its totals.
    pub scans: Vec<(&'a Sink, usize)>,
    pub rounds: usize,
    pub homes: FxHashMap<SinkId, Home>,
    levels: FxHashMap<Value, usize>,
    check_levels: FxHashMap<*const Node, usize>,
    sink_levels: FxHashMap<SinkId, usize>,
    /// Defined in the loop.
    inside: FxHashSet<Value>,
    values: &'a Values,
}

/// The rows of `array` that one round asks for.
pub struct Fetch {
    pub array: Value,
    pub round: usize,
    pub rows: Vec<Value>,
}

/// Where a block's emits to a sink go.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    /// To its own rows.
    Aligned,
    /// To the rows that it keeps, in order.
    Filtered,
    /// To a copy of its own.
    Partial,
    Anywhere,
}

const USED_WHOLE: &str = "the loop takes it as one value";
const SEARCHED: &str = "a sequential loop or an operator in each row chooses which of its rows to read";
const SWEPT: &str = "an inner loop runs along all of it";

impl<'a> Access<'a> {
    pub fn of(node: &'a Node, parallel: &'a Loop, values: &'a Values, lengths: &Lengths) -> Self {
        let mut access = Self {
            parallel,
            is_long: lengths.is_long(parallel.extent),
            operands: Vec::new(),
            wholes: Vec::new(),
            fetches: Vec::new(),
            scans: Vec::new(),
            rounds: 0,
            homes: FxHashMap::default(),
            levels: FxHashMap::default(),
            check_levels: FxHashMap::default(),
            sink_levels: FxHashMap::default(),
            inside: node.definitions(values),
            values,
        };
        if access.is_long {
            access.homes = parallel.sinks.iter().map(|sink| (sink.id, access.home(sink))).collect();
        }
        access.find_operands(node, lengths);
        access.trace(&parallel.body, 0);
        access
    }

    pub fn level(&self, value: Value) -> usize {
        self.levels.get(&self.values.owner(value)).copied().unwrap_or(0)
    }

    pub fn check_level(&self, check: &Node) -> usize {
        self.check_levels.get(&std::ptr::from_ref(check)).copied().unwrap_or(0)
    }

    pub fn sink_level(&self, sink: SinkId) -> usize {
        self.sink_levels.get(&sink).copied().unwrap_or(0)
    }

    pub fn is_inside(&self, value: Value) -> bool {
        self.inside.contains(&value)
    }

    pub fn reads_own_row(&self, array: Value, row: Value) -> bool {
        row == self.parallel.index && self.operands.contains(&Operand::Rows(array))
    }

    pub fn is_fetched(&self, array: Value, row: Value) -> bool {
        !self.is_inside(array) && !self.reads_own_row(array, row) && !self.operands.contains(&Operand::Whole(array))
    }

    fn home(&self, sink: &Sink) -> Home {
        let mut rows = Vec::new();
        self.parallel.body.walk(&mut |node| match &node.op {
            Op::Emit { sink: id, indices, .. } if *id == sink.id => rows.extend(indices.first()),
            _ => {}
        });
        let count = self.parallel.sinks.iter().find(|count| count.counts_rows_of(sink));
        let place = count.and_then(|count| self.running_results(count.id).first().copied());
        if sink.shape.first() == Some(&self.parallel.extent)
            && rows.iter().all(|&row: &Value| row == self.parallel.index)
        {
            Home::Aligned
        } else if count.is_some() && rows.iter().all(|&row| Some(row) == place) {
            Home::Filtered
        } else if matches!(sink.kind, SinkKind::Reduce { .. }) {
            Home::Partial
        } else {
            Home::Anywhere
        }
    }

    fn running_results(&self, sink: SinkId) -> Vec<Value> {
        let mut results = Vec::new();
        self.parallel.body.walk(&mut |node| results.extend(node.results.iter().filter(|_| node.emits_to(sink))));
        results
    }

    /// Whether the running total of one of the loop's own sinks does more than place the rows of a filter.
    fn is_scanned(&self, sink: SinkId) -> bool {
        let (results, mut uses, mut placings) = (self.running_results(sink), 0, 0);
        self.parallel.body.uses(&mut |value| uses += usize::from(results.contains(&value)));
        self.parallel.body.walk(&mut |node| {
            if let Op::Emit { sink, indices, .. } = &node.op {
                placings += usize::from(self.homes.get(sink) == Some(&Home::Filtered) && results.contains(&indices[0]));
            }
        });
        uses > placings
    }

    fn find_operands(&mut self, node: &Node, lengths: &Lengths) {
        let (mut obstacles, mut whole, mut own_rows) = (FxHashMap::default(), Vec::new(), Vec::new());
        self.find_obstacles(&self.parallel.body, None, lengths, &mut obstacles);
        let mut used_whole = |value: &Value| whole.push((*value, USED_WHOLE));
        for sink in &self.parallel.sinks {
            sink.lambda().into_iter().for_each(|lambda| lambda.body.uses(&mut |value| used_whole(&value)));
            match (sink.base(), self.homes.get(&sink.id)) {
                (Some(base), Some(Home::Aligned)) => own_rows.push(base),
                (Some(base), None) => used_whole(&base),
                _ => {}
            }
        }
        self.parallel.body.walk(&mut |inner| match &inner.op {
            Op::Read { array, indices } if self.is_long && indices[0] == self.parallel.index => own_rows.push(*array),
            Op::Read { array, indices } => {
                whole.extend(obstacles.get(&self.values.owner(indices[0])).map(|&why| (*array, why)));
                whole.extend((!lengths.has_long_axis(*array)).then_some((*array, USED_WHOLE)));
            }
            _ => {
                inner.operands(&mut |&value| whole.push((value, USED_WHOLE)));
                whole.extend(inner.blocks().iter().flat_map(|block| &block.results).map(|&value| (value, USED_WHOLE)));
            }
        });
        for value in node.free_values(self.values) {
            let why = whole.iter().find(|(used, _)| *used == value).map(|&(_, why)| why);
            self.operands.extend(own_rows.contains(&value).then_some(Operand::Rows(value)));
            self.operands.extend((why.is_some() || !self.values.is_array(value)).then_some(Operand::Whole(value)));
            self.wholes.extend(why.filter(|_| lengths.has_long_axis(value)).map(|why| (value, why)));
        }
    }

    /// Finds the values that cannot be listed as rows to fetch.
    fn find_obstacles(
        &self,
        block: &Block,
        around: Option<&'static str>,
        lengths: &Lengths,
        found: &mut FxHashMap<Value, &'static str>,
    ) {
        for node in &block.nodes {
            let within = around.or(match &node.op {
                Op::Repeat(_) => Some(SEARCHED),
                Op::Loop(inner) if lengths.is_long(inner.extent) => Some(SWEPT),
                _ => None,
            });
            found.extend(around.into_iter().flat_map(|why| node.outputs().map(move |value| (value, why))));
            for (position, value) in node.parameters().into_iter().enumerate() {
                found.extend(within.or((position > 0).then_some(SEARCHED)).map(|why| (value, why)));
            }
            for (position, inner) in node.blocks().into_iter().enumerate() {
                let is_operator = node.as_loop().is_some() && position > 0;
                self.find_obstacles(inner, within.or(is_operator.then_some(SEARCHED)), lengths, found);
            }
        }
    }

    /// `around` is the level of what decides whether the block runs.
    fn trace(&mut self, block: &'a Block, around: usize) {
        for node in &block.nodes {
            let mut level = around;
            node.operands(&mut |&operand| level = level.max(self.level(operand)));
            match &node.op {
                Op::Read { array, indices } if self.is_fetched(*array, indices[0]) => {
                    level = level.max(self.fetch(*array, indices[0]) + 1);
                }
                Op::Check { .. } => _ = self.check_levels.insert(node, level),
                Op::Emit { sink, .. } => {
                    level = level.max(self.sink_level(*sink));
                    self.sink_levels.insert(*sink, level);
                    let own = self.parallel.sinks.iter().find(|own| own.id == *sink);
                    if let Some(own) = own.filter(|_| self.is_long && node.is_running() && self.is_scanned(*sink)) {
                        self.scans.push((own, level));
                        level += 1;
                        self.rounds = self.rounds.max(level);
                    }
                }
                Op::If { then, otherwise, .. } => {
                    for arm in [then, otherwise] {
                        self.trace(arm, level);
                    }
                    for (at, &result) in node.results.iter().enumerate() {
                        let arms = [then, otherwise].map(|arm| self.level(arm.results[at]));
                        self.levels.insert(result, level.max(arms[0]).max(arms[1]));
                    }
                    continue;
                }
                Op::Loop(inner) => {
                    self.trace_loop(inner, around.max(self.level(inner.extent)));
                    continue;
                }
                Op::Repeat(repeat) => level = self.trace_cycle(&repeat.body, &node.parameters(), level),
                _ => {}
            }
            self.levels.extend(node.results.iter().map(|&result| (result, level)));
        }
    }

    fn trace_loop(&mut self, inner: &'a Loop, around: usize) {
        self.levels.insert(inner.index, around);
        for sink in &inner.sinks {
            let named = sink.shape.iter().chain(sink.identity()).copied().chain(sink.base());
            let mut level = named.map(|value| self.level(value)).fold(around, usize::max);
            if let Some(lambda) = sink.lambda() {
                level = self.trace_cycle(&lambda.body, &[], level);
            }
            self.sink_levels.insert(sink.id, level);
        }
        self.trace(&inner.body, around);
        for sink in &inner.sinks {
            let level = sink.shape.iter().map(|&size| self.level(size)).fold(self.sink_level(sink.id), usize::max);
            self.sink_levels.insert(sink.id, level);
            self.levels.extend(sink.results.iter().map(|&result| (result, level)));
        }
    }

    /// All of a block whose results feed it again has one level, which this gives.
    fn trace_cycle(&mut self, block: &'a Block, parameters: &[Value], around: usize) -> usize {
        let mut level = around;
        block.uses(&mut |value| level = level.max(self.level(value)));
        let mut reads = Vec::new();
        block.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if self.is_fetched(*array, indices[0]) => reads.push((*array, indices[0])),
            _ => {}
        });
        let level = reads.into_iter().map(|(array, row)| self.fetch(array, row) + 1).fold(level, usize::max);
        self.levels.extend(parameters.iter().map(|&parameter| (parameter, level)));
        self.trace(block, level);
        level
    }

    /// Gives the round that asks for the row.
    fn fetch(&mut self, array: Value, row: Value) -> usize {
        let round = self.level(row);
        self.rounds = self.rounds.max(round + 1);
        match self.fetches.iter_mut().find(|fetch| (fetch.array, fetch.round) == (array, round)) {
            Some(fetch) => fetch.rows = fetch.rows.iter().copied().chain([row]).unique().collect(),
            None => self.fetches.push(Fetch { array, round, rows: vec![row] }),
        }
        round
    }
}
