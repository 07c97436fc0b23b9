//! Makes an array again where it is read, when that lets it fuse away.
//!
//! This serves readers that cannot join the loop that makes it: those in a branch, and those that first need a total
//! over the same rows. A filter that is stored must test every row twice anyway, and a cheap map is slower stored.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::interchange::has_heavy_rows;
use super::join::{can_join, join, reads_only_rows};
use crate::ir::{Block, Def, Interface, Loop, Node, Op, Program, SinkKind, Value, Values};
use crate::opt::cost::{REPEATABLE_COST, cost};
use crate::opt::dead::slice;
use crate::opt::{Apart, simplify};

const MOST_READERS: usize = 3;
const MOST_NODES: usize = 256;

/// So many operations take as long as storing a byte and reading it back.
const OPERATIONS_PER_BYTE: usize = 3;

/// A loop moves in by one branch for each round of fusion, so a deep nest would use up all the rounds.
const DEEPEST: usize = 3;

pub fn remake_for_readers(program: &mut Program, apart: Apart, on_cpu: bool) -> bool {
    let changed = Remaker { values: &mut program.values, interface: &program.interface, apart, on_cpu }
        .block(&mut program.body, 0);
    if changed {
        simplify(program);
    }
    changed
}

struct Remaker<'a> {
    values: &'a mut Values,
    interface: &'a Interface,
    apart: Apart<'a>,
    on_cpu: bool,
}

impl Remaker<'_> {
    fn block(&mut self, block: &mut Block, depth: usize) -> bool {
        let mut readers = FxHashMap::<Value, Vec<usize>>::default();
        for (at, node) in block.nodes.iter().enumerate() {
            node.free_values(self.values).into_iter().for_each(|value| readers.entry(value).or_default().push(at));
        }
        block.results.iter().for_each(|&result| readers.entry(result).or_default().push(block.nodes.len()));

        // A node takes part in one move at a time. A map must reach its readers before the filter that feeds both does.
        let mut touched = FxHashSet::default();
        for at in (0..block.nodes.len()).rev() {
            let arrays = block.nodes[at].as_loop().map(written).unwrap_or_default();
            let mut choices = [&arrays[..]].into_iter().chain(arrays.chunks(1).filter(|_| arrays.len() > 1));
            let Some((maker, users)) = choices.find_map(|arrays| self.plan(&block.nodes, at, arrays, &readers)) else {
                continue;
            };
            if !touched.contains(&at) && users.iter().all(|user| !touched.contains(user)) {
                touched.extend(users.iter().copied().chain([at]));
                for user in users {
                    self.serve(&maker, &mut block.nodes[user]);
                }
            }
        }
        let is_open = |node: &&mut Node| node.as_loop().is_none() || (self.on_cpu && has_heavy_rows(node, self.values));
        let outside_kernels =
            block.nodes.iter_mut().filter(|node| depth < DEEPEST && is_open(node)).collect_vec().into_iter();
        !touched.is_empty()
            || outside_kernels.flat_map(Node::blocks_mut).fold(false, |any, inner| self.block(inner, depth + 1) | any)
    }

    /// The part of the loop at `at` that makes `arrays`, and the positions of their readers, if each can have its own.
    fn plan(
        &mut self,
        nodes: &[Node],
        at: usize,
        arrays: &[Value],
        readers: &FxHashMap<Value, Vec<usize>>,
    ) -> Option<(Node, Vec<usize>)> {
        let (node, parallel) = (&nodes[at], nodes[at].as_loop()?);
        let readers_of = |values: &[Value]| {
            values.iter().flat_map(|value| readers.get(value)).flatten().copied().sorted().dedup().collect_vec()
        };
        let users = readers_of(arrays);
        let between =
            nodes.get(at..=*users.last()?).filter(|_| users.len() <= MOST_READERS && node.size() <= MOST_NODES)?;
        let maker = slice(node, arrays, self.values, self.interface).filter(|_| !node.is_observable(self.interface))?;
        let is_plain = |node: &Node| match &node.op {
            Op::Loop(inner) => inner.sinks.iter().all(|sink| sink.lambda().is_none()),
            Op::Repeat(_) => false,
            _ => node.results.iter().all(|&result| self.values.own_sizes(result).next().is_none()),
        };
        let fuses = |reader: &Node| {
            let reads = reader.free_values(self.values).iter().any(|value| arrays.contains(value));
            reads
                && reads_only_rows(&maker, reader)
                && !reader.prints()
                && (self.apart)(reader, self.values) == (self.apart)(&maker, self.values)
        };
        let is_alone = users.len() == 1 && maker.outputs().count() == node.outputs().count();
        let row_cost =
            maker.as_loop()?.body.nodes.iter().map(|node| cost(node, self.values)).fold(0, usize::saturating_add);
        let stored = self.row_bytes(arrays.iter().copied(), parallel.extent);
        let fetched = users.iter().map(|&user| {
            let own = nodes[user].free_values(self.values);
            self.row_bytes(
                maker.free_values(self.values).into_iter().filter(|source| !own.contains(source)),
                parallel.extent,
            )
        });
        let saves_traffic = fetched.sum::<usize>() <= stored * users.len()
            && row_cost <= OPERATIONS_PER_BYTE * stored
            && !maker.any(&mut |node| self.gathers(node));
        let is_filter = maker.any(&mut Node::is_running);
        let gains = |user: &Node| match &user.op {
            Op::Loop(reader) => {
                (!is_alone || (self.on_cpu && is_filter))
                    && (reader.extent != parallel.extent || saves_traffic)
                    && fuses(user)
            }
            // A filter whose rows are stored in the branch too would be run once more for nothing.
            Op::If { then, otherwise, .. } => [then, otherwise].into_iter().any(|side| {
                let stores =
                    |node: &Node| node.as_loop().into_iter().flat_map(written).any(|own| side.results.contains(&own));
                side.nodes.iter().any(|node| fuses(node) && (is_alone || !is_filter || !stores(node)))
            }),
            _ => false,
        };
        let is_only_moved = is_alone && readers_of(&node.outputs().collect_vec()) == users;
        let sources = maker.free_values(self.values);
        let mut spoils = |node: &Node| node.overwrites().iter().any(|array| sources.contains(array));
        // A stored filter runs twice, so one reader can have it for less.
        let pays = (is_only_moved
            || (self.on_cpu && is_filter && users.len() == 1)
            || saves_traffic
            || row_cost < REPEATABLE_COST)
            && !maker.any(&mut |node| !is_plain(node))
            && users.iter().all(|&user| gains(&nodes[user]))
            && !between.iter().any(|node| node.any(&mut spoils));
        let mut loops = users.iter().map(|&user| &nodes[user]).filter(|user| user.as_loop().is_some());
        (pays && loops.all(|reader| can_join(self.values, &maker, reader))).then_some((maker, users))
    }

    /// The bytes in a row of those among `values` that are arrays of so many rows.
    fn row_bytes(&self, values: impl Iterator<Item = Value>, rows: Value) -> usize {
        let arrays = values.map(|value| &self.values[value]).filter(|info| info.shape.first() == Some(&rows));
        let cells = |shape: &[Value]| self.values.cells(shape).map_or(REPEATABLE_COST, |cells| cells.min(1 << 20));
        arrays.map(|info| cells(&info.shape[1..]) * info.element.bytes()).sum()
    }

    /// Whether a node reads a long array anywhere but at a loop's index.
    fn gathers(&self, node: &Node) -> bool {
        matches!(&node.op, Op::Read { array, indices }
            if !matches!(self.values[indices[0]].def, Def::Index { .. }) && self.values.cells(&self.values[*array].shape).is_none())
    }

    fn serve(&mut self, maker: &Node, reader: &mut Node) {
        if reader.as_loop().is_some() {
            // Left apart, the copy would join its original again.
            let copy = self.remake(maker, std::slice::from_mut(reader), &mut []);
            *reader = join(self.values, copy, reader.clone());
            return;
        }
        for side in reader.blocks_mut() {
            let copy = self.remake(maker, &mut side.nodes, &mut side.results);
            side.nodes.insert(0, copy);
        }
    }

    /// Gives a copy of `maker`, and makes `readers` and `results` use it.
    fn remake(&mut self, maker: &Node, readers: &mut [Node], results: &mut [Value]) -> Node {
        let (twin, copies) = duplicate(maker, self.values);
        let is_array = |value: Value| self.values.is_array(value);
        let copy = |value: &mut Value| *value = copies.get(value).copied().unwrap_or(*value);
        let mut block = Block { nodes: readers.to_vec(), results: results.to_vec() };
        block.substitute(&mut |value| {
            if is_array(*value) {
                copy(value);
            }
        });
        // A filter's count is equal in both. Rows go by the copy's, so that they fuse; a value needs the first, which is ready.
        block.walk_mut(&mut |node| {
            if let Op::Loop(Loop { extent, sinks, .. }) = &mut node.op
                && copies.contains_key(extent)
            {
                let written = sinks.iter_mut().filter(|sink| matches!(sink.kind, SinkKind::Write { base: None }));
                written.flat_map(|sink| sink.shape.first_mut()).chain([extent]).for_each(copy);
            }
        });
        readers.swap_with_slice(&mut block.nodes);
        results.copy_from_slice(&block.results);
        twin
    }
}

fn written(parallel: &Loop) -> Vec<Value> {
    let sinks = parallel.sinks.iter().filter(|sink| matches!(sink.kind, SinkKind::Write { base: None }));
    sinks.map(|sink| sink.results[0]).collect()
}

/// `node`, which holds no sequential loop, operator or size of its own, with new values and sinks, and what each value has become. The next rewrite gives them their shapes.
fn duplicate(node: &Node, values: &mut Values) -> (Node, FxHashMap<Value, Value>) {
    let mut copies = FxHashMap::default();
    for old in node.definitions(values).into_iter().sorted() {
        let copy = values.add(values[old].element, values[old].shape.clone());
        values[copy].name = values[old].name.clone();
        copies.insert(old, copy);
    }
    let rename = |value: &mut Value| *value = copies.get(value).copied().unwrap_or(*value);
    let (mut block, mut sinks) = (Block { nodes: vec![node.clone()], results: Vec::new() }, FxHashMap::default());
    block.substitute(&mut { rename });
    block.walk_mut(&mut |node| {
        node.results.iter_mut().for_each(rename);
        match &mut node.op {
            Op::Emit { sink, .. } => *sink = sinks[sink],
            Op::Loop(parallel) => {
                rename(&mut parallel.index);
                for sink in &mut parallel.sinks {
                    sink.results.iter_mut().for_each(rename);
                    sink.id = *sinks.entry(sink.id).or_insert_with(|| values.add_sink());
                }
            }
            _ => {}
        }
    });
    (block.nodes.remove(0), copies)
}
