//! Spreads the prefetching of the next rows over the arithmetic on the present ones, so that the two overlap.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::work::UNKNOWN_TRIPS;
use super::{Lanes, Work};
use crate::ir::{BinaryOp, Def, Expr, Loop, Node, Op, Value, Values};

const CACHE_LINE: usize = 64;

/// More rows than this would push each other out of the second-level cache before they are used.
const MOST_BYTES: usize = 256 << 10;

/// A loop with less work than this for each line is bound by memory, however it is fetched.
const LEAST_WORK_PER_LINE: f64 = 4.0;

/// The most lines that one round of the carrier asks for.
const MOST_LINES: usize = 8;

/// Rows are asked for at least this far ahead.
const LEAST_DISTANCE: usize = 4096;

pub struct Lookahead {
    /// The index of the inner loop that prefetches.
    pub carrier: Value,
    pub streams: Vec<Stream>,
}

/// A matrix that the outermost loop reads from top to bottom. All figures count elements.
pub struct Stream {
    pub matrix: Value,
    /// How far one iteration of the outermost loop moves.
    pub pace: usize,
    pub distance: usize,
    /// How far one round of the carrier moves.
    pub step: usize,
    pub line: usize,
}

impl Lookahead {
    pub fn plan(node: &Node, rows: &Loop, values: &Values, lanes: &FxHashMap<Value, Lanes>) -> Option<Self> {
        let (own, inside, mut matrices) = (lanes.get(&rows.index), node.definitions(values), Vec::new());
        rows.body.walk(&mut |node| match &node.op {
            Op::Read { array, indices }
                if indices.len() > 1 && !inside.contains(array) && values.cells(&values[*array].shape).is_none() =>
            {
                let width = values.cells(&values[*array].shape[1..]).filter(|&width| width > 0);
                matrices.extend(
                    width.zip(pace(indices[0], rows.index, values)).map(|(width, rows)| (*array, width * rows)),
                );
            }
            _ => {}
        });
        let (matrices, count) = (matrices.into_iter().unique().collect_vec(), own.map_or(1, |lanes| lanes.count));
        let bytes: usize = matrices.iter().map(|&(matrix, pace)| pace * count * values[matrix].element.bytes()).sum();
        let lines = bytes.div_ceil(CACHE_LINE);
        let mut nodes = own.map_or(rows.body.nodes.iter().collect(), |own| own.stages.early(&rows.body).collect_vec());
        let (mut rounds, mut tile, mut carrier) = (1_usize, own, None);
        // Down the heaviest nest, until there is a round for every line or two.
        while let Some((inner, work)) = heaviest(&nodes, values).filter(|_| carrier.is_none() || 2 * rounds < lines) {
            let own = lanes.get(&inner.index).filter(|_| tile.is_none());
            let registers = tile.map_or(1, |tile| tile.count / tile.native);
            let is_busy = work * (rounds * registers) as f64 >= LEAST_WORK_PER_LINE * lines as f64;
            let trips = usual_trips(inner, values).div_ceil(own.map_or(1, |lanes| lanes.count));
            (rounds, tile) = (rounds.saturating_mul(trips).clamp(1, 1 << 32), tile.or(own));
            carrier = (own.is_none() && is_busy).then_some((inner.index, rounds)).or(carrier);
            nodes = own.map_or(inner.body.nodes.iter().collect(), |own| own.stages.early(&inner.body).collect());
        }
        let (carrier, rounds) =
            carrier.filter(|&(_, rounds)| (1..=MOST_BYTES).contains(&bytes) && lines <= MOST_LINES * rounds)?;
        let streams = matrices.into_iter().map(|(matrix, pace)| {
            let (bytes, cells) = (values[matrix].element.bytes(), pace * count);
            let distance = cells.max(LEAST_DISTANCE / bytes);
            Stream { matrix, pace, distance, step: cells.div_ceil(rounds), line: CACHE_LINE / bytes }
        });
        Some(Self { carrier, streams: streams.collect() })
    }

    pub fn covers(&self, array: Value) -> bool {
        self.streams.iter().any(|stream| stream.matrix == array)
    }
}

/// How many rows further on `row` is in each iteration: one, or the length of a batch.
fn pace(row: Value, index: Value, values: &Values) -> Option<usize> {
    let Def::Scalar(Expr::Binary(BinaryOp::Add, first, _)) = values[row].def else {
        return (row == index).then_some(1);
    };
    match values[first].def {
        Def::Scalar(Expr::Binary(BinaryOp::Mul, batch, length)) if batch == index => values.cells(&[length]),
        _ => None,
    }
}

fn usual_trips(inner: &Loop, values: &Values) -> usize {
    let (least, most) = values[inner.extent].range;
    values.estimated_cells(&[inner.extent]).unwrap_or(((least + most) / 2).clamp(1, UNKNOWN_TRIPS as i128) as usize)
}

/// The loop with the most work, looking into the first side of branches.
fn heaviest<'a>(nodes: &[&'a Node], values: &Values) -> Option<(&'a Loop, f64)> {
    let loops = nodes.iter().filter(|node| !node.is_rare(values)).filter_map(|node| match &node.op {
        Op::Loop(inner) => Some((inner, Work::of(std::slice::from_ref(node), values, &|_| true).estimate(values))),
        Op::If { then, .. } => heaviest(&then.nodes.iter().collect_vec(), values),
        _ => None,
    });
    loops.max_by(|a, b| a.1.total_cmp(&b.1))
}
