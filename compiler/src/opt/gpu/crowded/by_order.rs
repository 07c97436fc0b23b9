//! Sorts the rows by their keys, so that each bucket is the reduction of a run.

use itertools::Itertools;
use raddle_value::Routine;
use raddle_value::ScalarType::{I64, U32, U64};
use rustc_hash::{FxHashMap, FxHashSet};

use super::replay::{Replay, can_store};
use crate::ir::BinaryOp::{Add, FloorDiv, Le, Max, Min, Mod, Mul, Sub};
use crate::ir::{Builder, Loop, Node, Op, Plain, Rewriter, Sink, Value, Values};
use crate::mapping::{Feed, Feeds};

/// Rows with columns are reduced in a tree. A node has up to this many children, and never two keys.
const FAN_IN: i64 = 64;

/// The tree has so many levels that a bucket with all the rows has at most this many roots.
const MOST_ROOTS: i128 = 512;
const UNKNOWN_ROWS: i128 = 1 << 27;

/// Sinks of one shape, each of which gets whole rows at the same key.
pub struct Grouping<'a> {
    rows: &'a Loop,
    sinks: Vec<&'a Sink>,
    key: Value,
    /// The axis of each inner loop that runs over columns, by its index.
    axes: FxHashMap<Value, usize>,
    /// Where the keys are the same in each round of a sequential loop, the nodes of the body that are too.
    lasting: Option<Vec<&'a Node>>,
}

/// The rows in the order of their keys.
struct Runs<'a> {
    replay: Replay<'a>,
    keys: Value,
    order: Value,
    /// Where each key's run starts. The key after the last is for rows whose own is out of range, which emit nothing.
    offsets: Value,
    /// For some reads of the body, an array of their results in that order.
    arranged: Vec<(Value, Value)>,
}

impl<'a> Grouping<'a> {
    /// `changing` is what the sequential loop around `rows` defines.
    pub fn of(
        rows: &'a Loop,
        first: &'a Sink,
        candidates: &[&'a Sink],
        changing: Option<&FxHashSet<Value>>,
        values: &Values,
    ) -> Option<Self> {
        let feeds = Feeds::of(&rows.body.nodes);
        let key = feeds.to(first.id).next()?.indices[0];
        let is_whole_row = |feed: &Feed| {
            let inner = feed.loops.iter().map(|inner| (inner.index, inner.extent, inner.sinks.is_empty()));
            let wanted = feed.indices.iter().zip(&first.shape).skip(1).map(|(&index, &size)| (index, size, true));
            feed.indices[0] == key && inner.eq(wanted)
        };
        let belongs = |sink: &&Sink| sink.shape == first.shape && feeds.to(sink.id).all(is_whole_row);
        let sinks = candidates.iter().copied().filter(belongs).collect_vec();
        let column_loops =
            sinks.iter().flat_map(|sink| feeds.to(sink.id)).flat_map(|feed| feed.loops.iter().enumerate());
        let axes: FxHashMap<_, _> = column_loops.map(|(axis, inner)| (inner.index, axis)).collect();
        // A thread for each column would repeat all of it.
        let is_shared_work = |node: &Node| {
            node.outputs().next().is_some() && !node.blocks().is_empty() && !matches!(node.op, Op::If { .. })
        };
        let repeats_work = rows.body.nodes.iter().any(|node| {
            !can_store(node, values)
                && !node.as_loop().is_some_and(|inner| inner.sinks.is_empty())
                && node.any(&mut { is_shared_work })
        });
        let has_key = rows.body.nodes.iter().any(|node| node.outputs().contains(&key));
        (belongs(&first) && has_key && (axes.is_empty() || !repeats_work)).then(|| {
            let lasting =
                changing.and_then(|changing| lasting(rows, [key, rows.extent, first.shape[0]], changing, values));
            Self { rows, sinks, key, axes, lasting }
        })
    }

    /// Whether one sort serves every round of a sequential loop.
    pub fn lasts(&self) -> bool {
        self.lasting.is_some()
    }

    pub fn build(&self, rewriter: &mut Rewriter) {
        let (runs, shape) = (self.sort(rewriter), rewriter.get_all(&self.sinks[0].shape));
        let totals = match shape.len() {
            1 => self.each_cell(rewriter, &shape, |rewriter, cell| {
                let [start, end] = runs.ends(&mut rewriter.build, cell[0]);
                let count = rewriter.build.binary(Sub, end, start);
                self.reduce(rewriter, count, |rewriter, step| {
                    let position = rewriter.build.binary(Add, start, step);
                    self.feed_row(rewriter, &runs, position, &[]);
                })
            }),
            _ => self.reduce_in_tree(rewriter, &runs, &shape),
        };
        rewriter.bind_all(&self.sinks.iter().flat_map(|sink| sink.results.clone()).collect_vec(), &totals);
    }

    fn sort(&self, rewriter: &mut Rewriter) -> Runs<'_> {
        let (length, buckets) = (rewriter.get(self.rows.extent), rewriter.get(self.sinks[0].shape[0]));
        let store_key = |rewriter: &mut Rewriter, open: &_| {
            let (key, build) = (rewriter.get(self.key), &mut rewriter.build);
            let is_in_range = build.in_bounds(key, buckets);
            let key = build.select(is_in_range, key, buckets);
            let key = build.cast(if build.values[buckets].range.1 <= u32::MAX.into() { U32 } else { U64 }, key);
            rewriter.keep(open, key)
        };
        let lasting_keys = self.lasting.as_ref().map(|nodes| {
            let open = rewriter.begin_bare_loop(self.rows);
            rewriter.splice_nodes(&mut Plain, nodes.iter().copied());
            let keys = store_key(rewriter, &open);
            rewriter.build.end_loop(open);
            keys
        });
        let (mut replay, open) = Replay::begin(rewriter, self.rows, &self.sinks);
        replay.first(rewriter, &open, 0, &mut |_, _, _, _| {});
        let keys = lasting_keys.unwrap_or_else(|| store_key(rewriter, &open));
        rewriter.build.end_loop(open);

        let order = rewriter.build.call_native(Routine::Order, vec![keys], [(I64, vec![length])])[0];
        let mut arranged = Vec::new();
        for node in self.lasting.iter().flatten() {
            if let Op::Read { array, indices } = &node.op
                && indices[..] == [self.rows.index]
            {
                let array = rewriter.get(*array);
                arranged.push((
                    node.results[0],
                    rewriter.build.tabulate(&[length], |build, at| read_through(build, array, order, at[0])),
                ));
            }
        }
        let (two, build) = (rewriter.build.integer(2), &mut rewriter.build);
        let borders = build.binary(Add, buckets, two);
        let borders = build.size(borders);
        let offsets = build.tabulate(&[borders], |build, key| {
            build.first_where(length, |build, position| {
                let found = read_through(build, keys, order, position);
                let found = build.cast(I64, found);
                build.binary(Le, key[0], found)
            })
        });
        Runs { replay, keys, order, offsets, arranged }
    }

    /// A node of a level starts at a multiple of its size, and ends with the next one or with its first row's run. So a
    /// run is a few rows, then a few nodes of each level, and no list of nodes has to be made.
    fn reduce_in_tree(&self, rewriter: &mut Rewriter, runs: &Runs, shape: &[Value]) -> Vec<Value> {
        let length = rewriter.get(self.rows.extent);
        let expected = rewriter.build.values.estimate(length).unwrap_or(UNKNOWN_ROWS);
        let height = (1..4).find(|&level| expected / i128::from(FAN_IN.pow(level)) <= MOST_ROOTS).unwrap_or(4);
        let (fan_in, mut levels) = (rewriter.build.integer(FAN_IN), Vec::<Vec<Value>>::new());
        let feed = |rewriter: &mut Rewriter,
                    levels: &[Vec<Value>],
                    level: u32,
                    [first, end]: [Value; 2],
                    columns: &[Value]| {
            let count = rewriter.build.binary(Sub, end, first);
            let count = if level < height { rewriter.build.binary(Min, count, fan_in) } else { count };
            let count = rewriter.build.size(count);
            let open = rewriter.build.begin_loop(count);
            let at = rewriter.build.binary(Add, first, open.index);
            match level.checked_sub(1) {
                None => self.feed_row(rewriter, runs, at, columns),
                Some(below) => self.feed_totals(rewriter, &levels[below as usize], &[&[at], columns].concat()),
            }
            rewriter.build.end_loop(open);
        };
        let once = rewriter.build.integer(1);
        for level in 0..height {
            let nodes = rewriter.build.pieces(length, FAN_IN.pow(level + 1));
            let totals = self.each_cell(rewriter, &[&[nodes], &shape[1..]].concat(), |rewriter, cell| {
                let (size, build) = (rewriter.build.integer(FAN_IN.pow(level + 1)), &mut rewriter.build);
                let (position, first) = (build.binary(Mul, cell[0], size), build.binary(Mul, cell[0], fan_in));
                let key = read_through(build, runs.keys, runs.order, position);
                let key = build.cast(I64, key);
                let end = runs.ends(build, key)[1];
                let end = build.pieces(end, FAN_IN.pow(level));
                self.reduce(rewriter, once, |rewriter, _| feed(rewriter, &levels, level, [first, end], &cell[1..]))
            });
            levels.push(totals);
        }
        self.each_cell(rewriter, shape, |rewriter, cell| {
            let [start, end] = runs.ends(&mut rewriter.build, cell[0]);
            self.reduce(rewriter, once, |rewriter, _| {
                for level in 0..=height {
                    let build = &mut rewriter.build;
                    let [first, mut end] = [start, end].map(|border| build.pieces(border, FAN_IN.pow(level)));
                    if level < height {
                        let parent = build.pieces(first, FAN_IN);
                        let adopted = build.binary(Mul, parent, fan_in);
                        end = build.binary(Min, end, adopted);
                    }
                    feed(rewriter, &levels, level, [first, end], &cell[1..]);
                }
            })
        })
    }

    /// An array of each scalar that `totals` gives. Neighbouring iterations have neighbouring columns.
    fn each_cell(
        &self,
        rewriter: &mut Rewriter,
        shape: &[Value],
        totals: impl FnOnce(&mut Rewriter, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (one, build) = (rewriter.build.integer(1), &mut rewriter.build);
        let cells = shape.iter().fold(one, |cells, &size| build.binary(Mul, cells, size));
        let cells = build.size(cells);
        let open = build.begin_loop(cells);
        let mut cell = vec![open.index];
        for &size in shape[1..].iter().rev() {
            let (rest, size) = (cell.remove(0), build.binary(Max, size, one));
            cell.splice(..0, [build.binary(FloorDiv, rest, size), build.binary(Mod, rest, size)]);
        }
        let arrays = totals(rewriter, &cell).into_iter().map(|total| {
            let sink = rewriter.build.write_sink(&open, rewriter.build.element(total), shape);
            rewriter.build.emit(sink.id, &cell, &[total]);
            sink.results[0]
        });
        let arrays = arrays.collect();
        rewriter.build.end_loop(open);
        arrays
    }

    /// A loop with a scalar copy of each sink.
    fn reduce(&self, rewriter: &mut Rewriter, count: Value, feed: impl FnOnce(&mut Rewriter, Value)) -> Vec<Value> {
        let count = rewriter.build.size(count);
        let open = rewriter.build.begin_loop(count);
        let totals =
            self.sinks.iter().flat_map(|sink| rewriter.copy_sink(&mut Plain, &open, sink, &[]).results).collect();
        feed(rewriter, open.index);
        rewriter.build.end_loop(open);
        totals
    }

    fn feed_row(&self, rewriter: &mut Rewriter, runs: &Runs, position: Value, cell: &[Value]) {
        let row = rewriter.build.read(runs.order, &[position]);
        let known =
            runs.arranged.iter().map(|&(read, array)| (read, rewriter.build.read(array, &[position]))).collect();
        let columns = self.axes.iter().map(|(&index, &axis)| (index, cell[axis])).collect();
        runs.replay.again(rewriter, row, (&columns, &known), &mut |rewriter, at, _, values| {
            rewriter.build.emit(rewriter.sink(self.sinks[at].id), &[], values);
        });
    }

    fn feed_totals(&self, rewriter: &mut Rewriter, arrays: &[Value], cell: &[Value]) {
        let mut arrays = arrays.iter();
        for sink in &self.sinks {
            let values =
                arrays.by_ref().take(sink.results.len()).map(|&array| rewriter.build.read(array, cell)).collect_vec();
            rewriter.build.emit(rewriter.sink(sink.id), &[], &values);
        }
    }
}

impl Runs<'_> {
    fn ends(&self, build: &mut Builder, key: Value) -> [Value; 2] {
        let one = build.integer(1);
        [key, build.binary(Add, key, one)].map(|key| {
            let offset = build.read(self.offsets, &[key]);
            build.size(offset)
        })
    }
}

fn read_through(build: &mut Builder, array: Value, order: Value, position: Value) -> Value {
    let row = build.read(order, &[position]);
    build.read(array, &[row])
}

/// The nodes of a body that use nothing `changing`, if `wanted` and all checks come from those.
fn lasting<'a>(
    rows: &'a Loop,
    wanted: [Value; 3],
    changing: &FxHashSet<Value>,
    values: &Values,
) -> Option<Vec<&'a Node>> {
    let (mut settled, mut nodes) = (FxHashSet::from_iter([rows.index]), Vec::new());
    let is_settled = |value: &Value, settled: &FxHashSet<Value>| {
        settled.contains(&values.owner(*value)) || !changing.contains(value)
    };
    for node in &rows.body.nodes {
        if node.outer_sinks().is_empty()
            && !node.prints()
            && node.free_values(values).iter().all(|value| is_settled(value, &settled))
        {
            settled.extend(node.outputs());
            nodes.push(node);
        } else if node.any(&mut |node| matches!(node.op, Op::Check { .. })) {
            return None;
        }
    }
    wanted.iter().all(|value| is_settled(value, &settled)).then_some(nodes)
}
