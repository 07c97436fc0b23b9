//! Finds a loop that is a product, and cuts it into tiles for a GPU's blocks.
//!
//! A product reduces, for each row and column, terms whose reads are each the same for all rows or for all columns:
//! `a @ b`, distances, shortest paths. `opt/gpu/products` brings the other spellings to this form:
//!
//! ```text
//! loop batch { loop row { loop column { loop depth { emit total <- term }; use the total }; use the row's results } }
//! ```

mod term;

use itertools::Itertools;
use raddle_value::ScalarType;

pub use self::term::{COLUMN, DEPTH, ROW, Side, Stream, Term, needed};
use super::{BLOCK_ADDS, WARP};
use crate::ir::{BinaryOp, Def, Expr, Loop, Node, Op, Operator, Role, Sink, Value, Values};
use crate::target::Gpu;

/// How many terms of each cell a block takes between two barriers.
pub const STEP: usize = 16;

/// Two levels of `f32` sums are accurate for this many terms.
pub const MOST_DEPTH: usize = 16384;

/// Along a shorter axis, too little of a tile would be of use.
const LEAST_SIZE: i128 = 8;

/// With fewer cells than this to a matrix, a thread does better to keep its row in registers.
const LEAST_CELLS: i128 = 640;

/// However narrow a result of this many cells is, a block has no room for each warp's copy of it.
const CROWDED_CELLS: i128 = 2400;

const RESIDENT_THREADS: usize = 512;

const MOST_LINES: usize = 128;

/// With fewer blocks than this, smaller tiles keep more of a GPU busy.
const FEW_BLOCKS: usize = 200;

/// The totals of a tile take no more than a quarter of a multiprocessor's registers.
const TOTAL_BYTES: usize = 64 << 10;

pub struct Product<'a> {
    pub batch: Option<Level<'a>>,
    pub rows: Level<'a>,
    pub columns: Level<'a>,
    pub depth: &'a Loop,
    pub term: Term<'a>,
}

/// A loop, with the nodes around the one loop in it.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    pub parallel: &'a Loop,
    pub before: &'a [Node],
    pub after: &'a [Node],
}

pub struct Tiling {
    /// Whether tensor cores multiply. Otherwise each thread works out its own cells' terms.
    pub on_tensor_cores: bool,
    /// A block's rows and columns.
    pub tile: [usize; 2],
    /// A thread's rows and columns.
    pub own: [usize; 2],
    /// How many terms a sum takes before it moves to a second one, if it must.
    pub span: Option<usize>,
}

impl<'a> Level<'a> {
    fn of(parallel: &'a Loop) -> Option<(Self, &'a Loop)> {
        let nodes = &parallel.body.nodes;
        let at = nodes.iter().position(|node| !node.is_straight())?;
        Some((Self { parallel, before: &nodes[..at], after: &nodes[at + 1..] }, nodes[at].as_loop()?))
    }
}

impl<'a> Product<'a> {
    pub fn find(node: &'a Node, values: &Values) -> Option<Self> {
        let outermost = node.as_loop().filter(|_| !node.prints())?;
        outermost.sinks.iter().all(|sink| sink.operator().is_none()).then_some(())?;
        Self::within(None, outermost, values).or_else(|| {
            let (batch, rows) = Level::of(outermost)?;
            Self::within(Some(batch), rows, values).filter(|_| rows.sinks.is_empty() && batch.after.is_empty())
        })
    }

    fn within(batch: Option<Level<'a>>, rows: &'a Loop, values: &Values) -> Option<Self> {
        let (rows, columns) = Level::of(rows)?;
        let (columns, depth) = Level::of(columns)?;
        let (last, inner) = depth.body.nodes.split_last()?;
        let ([sink], Op::Emit { values: emitted, .. }) = (&depth.sinks[..], &last.op) else { return None };
        let is_made_in = |level: Level, value: Value| {
            value == level.parallel.index || level.before.iter().any(|node| node.results.contains(&value))
        };
        let sizes = [rows.parallel, columns.parallel, depth].map(|parallel| parallel.extent);
        let fits = last.emits_to(sink.id)
            && !last.is_running()
            && sink.shape.is_empty()
            && Self::can_reduce(sink, values)
            && inner.iter().all(Node::is_straight)
            && Self::can_consume(columns.parallel, columns.after, values)
            && rows.after.iter().all(is_flat)
            && sizes.iter().all(|&size| !is_made_in(rows, size) && !is_made_in(columns, size))
            && batch.is_none_or(|batch| sizes[..2].iter().all(|&size| !is_made_in(batch, size)))
            && Self::repays(sizes, values[depth.index].role == Role::Stepped, values)
            && values.estimate(depth.extent).is_some_and(|depth| depth <= MOST_DEPTH as i128);
        let before = fits.then(|| rows.before.iter().chain(columns.before).chain(inner).collect_vec())?;
        let given = [(rows.parallel.index, ROW), (columns.parallel.index, COLUMN), (depth.index, DEPTH)];
        Some(Self { batch, rows, columns, depth, term: Term::of(emitted[0], &before, given)? })
    }

    /// Whether a sink can take a product's terms.
    pub fn can_reduce(sink: &Sink, values: &Values) -> bool {
        matches!(sink.operator(), Some(Operator::Binary(_))) && values.constant(sink.identity()[0]).is_some()
    }

    /// Whether threads that each hold some columns of a row can run these nodes of the loop over columns.
    pub fn can_consume<'n>(columns: &Loop, nodes: impl IntoIterator<Item = &'n Node>, values: &Values) -> bool {
        let is_constant = |sink: &Sink| sink.identity().iter().all(|&start| values.constant(start).is_some());
        let merges = |sink: &Sink| {
            sink.shape.is_empty() && sink.operator().is_some() && sink.lambda().is_none() && is_constant(sink)
        };
        let is_redirected = |sink: &Sink| sink.operator().is_none() && sink.base().is_none();
        columns.sinks.iter().all(|sink| merges(sink) || is_redirected(sink)) && nodes.into_iter().all(is_flat)
    }

    /// Whether tiles are expected to pay, for so many rows, columns and terms.
    /// `is_shared` says that the terms are dealt out among blocks, which must otherwise each keep a copy of the result.
    pub fn repays(sizes: [Value; 3], is_shared: bool, values: &Values) -> bool {
        let [rows, columns, depth] = sizes.map(|size| values.estimate(size).unwrap_or(0));
        let is_crowded = is_shared && depth >= LEAST_SIZE && rows * columns >= CROWDED_CELLS;
        is_crowded || rows.min(columns).min(depth) >= LEAST_SIZE && (rows * columns).min(columns * depth) >= LEAST_CELLS
    }

    pub fn sink(&self) -> &'a Sink {
        &self.depth.sinks[0]
    }

    /// Whether a block runs through all columns, because it reduces its rows.
    pub fn sweeps_columns(&self) -> bool {
        !self.columns.parallel.sinks.is_empty() || !self.rows.after.is_empty()
    }
}

/// Whether a node has no loop, array or running total in it.
fn is_flat(node: &Node) -> bool {
    !node.any(&mut |node| {
        node.is_running() || !(node.is_straight() || matches!(node.op, Op::Emit { .. } | Op::If { .. }))
    })
}

impl Tiling {
    pub(super) fn plan(product: &Product, values: &Values, gpu: Gpu) -> Option<Self> {
        product.columns.parallel.sinks.iter().all(|sink| sink.operator().is_some()).then_some(())?;
        let (element, sides) = (values[product.term.value].element, [ROW, COLUMN].map(|axis| product.term.side(axis)));
        let may_regroup = values[product.depth.index].role != Role::InOrder;
        let is_float_sum = element.is_float() && product.sink().is_sum() && may_regroup;
        let on_tensor_cores = gpu.has_tensor_cores()
            && is_float_sum
            && matches!(values[product.term.value].def, Def::Scalar(Expr::Binary(BinaryOp::Mul, ..)))
            && product.term.joint().count() == 1;
        // Tensor cores round their sums towards zero.
        let span = if on_tensor_cores { BLOCK_ADDS / 2 } else { BLOCK_ADDS };
        let is_long =
            is_float_sum && element == ScalarType::F32 && values[product.depth.extent].range.1 > BLOCK_ADDS as i128;

        let size = |parallel: &Loop| values.estimate(parallel.extent).unwrap_or(1).clamp(1, 1 << 30) as usize;
        let sizes = [product.rows, product.columns].map(|level| size(level.parallel));
        let blocks = |tile: [usize; 2]| {
            let across = if product.sweeps_columns() { 1 } else { sizes[1].div_ceil(tile[1]) };
            (sizes[0].div_ceil(tile[0]) * across).saturating_mul(product.batch.map_or(1, |batch| size(batch.parallel)))
        };
        let operand_bytes = sides.map(|side| side.operands.iter().map(|&at| values[at].element.bytes()).sum::<usize>());
        let fits = |tile: [usize; 2]| {
            let staged = (0..2).map(|side| 2 * STEP * Self::pitch(tile[side]) * operand_bytes[side]).sum::<usize>();
            let staged = if on_tensor_cores { 2 * STEP * tile[1] * 8 } else { staged };
            let totals = tile[0] * tile[1] * element.bytes();
            totals <= TOTAL_BYTES && staged + totals * usize::from(is_long) <= gpu.shared_bytes()
        };
        let mut tile = [lines(sizes[0]).max(WARP), lines(sizes[1])];
        while !fits(tile) || (blocks(tile) < FEW_BLOCKS && tile.iter().any(|&lines| lines > MOST_LINES / 2)) {
            let larger = usize::from(tile[1] >= tile[0]);
            tile[larger] = Some(tile[larger] / 2).filter(|&lines| lines >= [WARP, STEP][larger])?;
        }
        let own = match on_tensor_cores {
            true => [2, tile[1] / 4],
            false => tile.map(|lines| if lines == MOST_LINES { 8 } else { 4 }),
        };
        Some(Self { on_tensor_cores, tile, own, span: is_long.then_some(span) })
    }

    /// The room for one term of each line. It keeps vectors aligned, and spreads a line's terms over the banks.
    pub fn pitch(lines: usize) -> usize {
        lines + 4
    }

    /// How many threads share the rows, and how many the columns.
    pub fn grid(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.tile[axis] / self.own[axis])
    }

    pub fn threads(&self) -> usize {
        self.grid().iter().product()
    }

    /// How many blocks should fit a multiprocessor, so that one can load while another multiplies.
    pub fn resident(&self) -> usize {
        RESIDENT_THREADS / self.threads()
    }

    pub(super) fn describe(&self) -> String {
        let [rows, columns] = self.tile;
        let engine = if self.on_tensor_cores { "on tensor cores" } else { "in registers" };
        format!("a product in tiles of {rows} by {columns}, {engine}")
    }
}

/// The longest side of a tile that wastes little on an axis of this size.
fn lines(size: usize) -> usize {
    let padded = |lines: usize| size.next_multiple_of(lines);
    let longest = size.next_power_of_two().clamp(STEP, MOST_LINES);
    if longest == MOST_LINES && 5 * padded(longest / 2) <= 4 * padded(longest) { longest / 2 } else { longest }
}
