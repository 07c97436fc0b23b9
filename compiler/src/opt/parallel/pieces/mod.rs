//! Finds parallelism in a long inner loop, by cutting it into pieces that a loop of their own runs.
//!
//! That is needed where the outer loop has too few rows, or rows of very uneven length. Each piece gives a partial
//! result, and the outer loop then merges its row's pieces in order.

mod columns;
mod cut;
mod pairs;
mod turned;
mod uneven;

use rustc_hash::FxHashSet;

pub use self::columns::turn_column_totals;
use crate::ir::{Lambda, Loop, Node, Op, Pass, Plain, Program, Rewriter, Sink, SinkId, Values};
use crate::mapping::{Feeds, Product, Sweep, Waves, Work, can_help};
use crate::opt::apply;
use crate::opt::fusion::hoist::{Worth, hoist_invariants};

/// The deepest nest that is opened up.
const LEVELS: usize = 3;

/// What a processor needs from a loop.
pub struct Appetite {
    /// With fewer rows than this, some of it would be idle.
    pub rows: i128,
    /// The most heavy rows that run one after another.
    pub turns: i128,
    /// The rounds of a sequential loop for which parallel work is done at a time.
    pub stored_rounds: i64,
    /// The operations in a piece.
    pub piece_work: f64,
    /// Whether each element of a nest of maps should be a row, for neighbouring threads to touch neighbouring memory.
    pub flat_maps: bool,
    /// Whether it has tiles of its own for products, stencils and all pairs.
    pub has_tiles: bool,
    /// A reduction down the columns of a matrix this much wider than tall is shared out by column.
    pub columns_per_row: i128,
    /// The longest row that one thread keeps, where lengths depend on the data.
    pub short_row: Option<i64>,
    /// Without a `short_row`, whether loops of their own look for giant rows, and share those out.
    pub seeks_giants: bool,
}

/// The most operations that are repeated for each piece, before the inner loop.
const PREAMBLE_WORK: f64 = 64.0;

/// With so many rows, a row's own warp runs it up to this length.
const MANY_ROWS: i128 = 1 << 17;
const HELPED_ROW: i64 = 1024;

/// Rows this long fill lanes without being run together.
const WIDE_ROW: i128 = 64;

/// A thread's share of an uneven row that feeds the outer loop's sinks.
const FEEDING_PIECE: i64 = 16;

pub fn cut_into_pieces(program: &mut Program, appetite: &Appetite) {
    for level in 0..LEVELS {
        let mut cutter = Cutter { appetite, uneven: level == 0, in_waves: false, changed: false };
        apply(program, &mut cutter);
        if !cutter.changed {
            break;
        }
        // The list of pieces often depends only on offsets that a sequential loop never changes.
        hoist_invariants(program, Worth::Any);
    }
}

struct Cutter<'a> {
    appetite: &'a Appetite,
    uneven: bool,
    /// Whether the loops are the passes of a repeated stencil, which goes by rows.
    in_waves: bool,
    changed: bool,
}

/// A loop over rows, with its first inner loop.
struct Nest<'a> {
    rows: &'a Loop,
    /// The plain nodes before the inner loop.
    preamble: &'a [Node],
    node: &'a Node,
    inner: &'a Loop,
    rest: &'a [Node],
    /// The sinks of `rows` that the inner loop feeds.
    fed: Vec<SinkId>,
}

impl Pass for Cutter<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let Op::Repeat(repeat) = &node.op
            && self.appetite.has_tiles
            && Sweep::find(repeat, &rewriter.build.values).is_some_and(|sweep| sweep.is_whole())
        {
            return rewriter.copy(&mut Plain, node);
        }
        let Op::Loop(rows) = &node.op else {
            let in_waves =
                matches!(&node.op, Op::Repeat(repeat) if Waves::find(repeat, &rewriter.build.values).is_some());
            let outer = std::mem::replace(&mut self.in_waves, in_waves);
            rewriter.copy(self, node);
            self.in_waves = outer;
            return;
        };
        let values = &rewriter.build.values;
        let is_tiled = self.appetite.has_tiles && Product::find(node, values).is_some();
        let Some(nest) = Nest::of(node, rows, values).filter(|_| !is_tiled) else {
            return rewriter.copy(&mut Plain, node);
        };
        let work = Work::of(&nest.inner.body.nodes, values, &|_| true).estimate(values).max(1.0);
        let length = (self.appetite.piece_work / work).max(1.0) as u64;
        let length = (length.next_power_of_two() as i64).min(4096.max(self.appetite.piece_work as i64 / 8));
        let is_even = !node.definitions(values).contains(&nest.inner.extent);
        let (few, long) = (
            values.estimate(rows.extent).is_some_and(|rows| rows < self.appetite.rows),
            values.estimate(nest.inner.extent),
        );
        let is_unbounded = !is_even && self.uneven && values[nest.inner.extent].range.1 > length.into();
        if self.appetite.has_tiles
            && self.uneven
            && let Some(most) = nest.pairs_per_row(is_even, values)
        {
            self.changed = true;
            return nest.cut_pairs(rewriter, most);
        }
        let keeps_rows = self.in_waves && long.is_some_and(|long| long >= WIDE_ROW);
        match self.appetite.short_row {
            // Pieces keep the order of the iterations, and so the running totals.
            Some(_) if is_unbounded && nest.only_feeds() => {
                nest.run_long_rows(rewriter, None, 0, FEEDING_PIECE);
                nest.run_rows(rewriter, |_, _| Vec::new());
            }
            _ if node.any(&mut |node| node.is_running()) => return rewriter.copy(&mut Plain, node),
            _ if is_even
                && nest.reduces_columns()
                && values
                    .estimate(rows.extent)
                    .zip(long)
                    .is_some_and(|(rows, columns)| rows * self.appetite.columns_per_row <= columns) =>
            {
                nest.turn(rewriter);
            }
            _ if is_even && self.appetite.flat_maps && nest.is_map(values) && nest.reads_down_columns(values) => {
                nest.cut_into_patches(rewriter)
            }
            _ if is_even
                && (self.appetite.flat_maps || (nest.is_elementwise(values) && !keeps_rows))
                && nest.is_map(values) =>
            {
                nest.cut_evenly(rewriter, 1)
            }
            _ if is_even && few && long.is_some_and(|long| long >= 2 * i128::from(length)) => {
                nest.cut_evenly(rewriter, length)
            }
            Some(short) if is_unbounded && nest.fed.is_empty() => {
                let has_many_warps = values.estimate(rows.extent).is_none_or(|rows| rows >= MANY_ROWS);
                let short = if has_many_warps && can_help(nest.inner, values) { HELPED_ROW } else { short };
                nest.cut_long_rows(rewriter, short.min(length), length);
            }
            None if self.appetite.seeks_giants
                && is_unbounded
                && nest.fed.is_empty()
                && nest.may_have_giants(values) =>
            {
                nest.cut_giant_rows(rewriter, length)
            }
            _ => return rewriter.copy(&mut Plain, node),
        }
        self.changed = true;
    }
}

impl<'a> Nest<'a> {
    fn of(outer: &'a Node, rows: &'a Loop, values: &Values) -> Option<Self> {
        let nodes = &rows.body.nodes;
        let is_plain =
            |node: &Node| matches!(node.op, Op::Scalar(_) | Op::Vector(_) | Op::Read { .. } | Op::Check { .. });
        let at = nodes.iter().position(|node| match &node.op {
            Op::If { .. } => node.any(&mut |node| !is_plain(node) && !matches!(node.op, Op::If { .. })),
            op => !is_plain(node) && !matches!(op, Op::Emit { .. }),
        })?;
        let (preamble, node, rest) = (&nodes[..at], &nodes[at], &nodes[at + 1..]);
        let (inner, fed, inside) = (node.as_loop()?, node.outer_sinks(), outer.definitions(values));
        let fed_elsewhere: FxHashSet<_> = preamble.iter().chain(rest).flat_map(Node::outer_sinks).collect();
        let is_closed = |lambda: &Lambda| {
            let mut is_closed = true;
            lambda.body.uses(&mut |value| {
                is_closed &= value != rows.index && !preamble.iter().any(|node| node.results.contains(&value))
            });
            is_closed
        };
        let is_partial = |sink: &Sink| {
            sink.operator().is_some()
                && sink.shape.iter().chain(sink.identity()).all(|&value| !inside.contains(&value))
                && sink.lambda().is_none_or(|lambda| lambda.is_plain() && is_closed(lambda))
        };
        let can_cut = inner.sinks.iter().all(is_partial)
            && fed.iter().all(|sink| !fed_elsewhere.contains(sink))
            && !outer.any(&mut |node| matches!(node.op, Op::Print { .. } | Op::Extern { .. }))
            && Work::of(preamble, values, &|_| true).estimate(values) <= PREAMBLE_WORK;
        can_cut.then_some(Self { rows, preamble, node, inner, rest, fed })
    }

    /// Whether the inner loop has no results, and no running total reaches it from the rest of its row.
    fn only_feeds(&self) -> bool {
        let mut others = self.preamble.iter().chain(self.rest);
        self.inner.sinks.is_empty() && !others.any(|node| node.any(&mut |node| node.is_running()))
    }

    /// Whether the inner loop only writes cells or adds to scalars, apart from any loops of its own.
    fn is_map(&self, values: &Values) -> bool {
        let is_plain = |sink: &Sink| !self.fed.contains(&sink.id) || sink.operator().is_none() || sink.shape.is_empty();
        let is_row = values.estimate(self.inner.extent).is_none_or(|length| length > 1);
        self.inner.sinks.is_empty()
            && self.rows.sinks.iter().all(is_plain)
            && is_row
            && Feeds::of(self.rest).all.is_empty()
    }

    /// Whether the two indices only ever name the same cell of matrices of the nest's own width.
    fn is_elementwise(&self, values: &Values) -> bool {
        let (pair, mut loose) = ([self.rows.index, self.inner.index], 0);
        self.rows.body.uses(&mut |value| loose += usize::from(pair.contains(&value)));
        for node in &self.inner.body.nodes {
            let (shape, indices) = match &node.op {
                Op::Read { array, indices } => (Some(&values[*array].shape), indices),
                Op::Emit { sink, indices, .. } => {
                    (self.rows.sinks.iter().find(|own| own.id == *sink).map(|own| &own.shape), indices)
                }
                _ => continue,
            };
            loose -= 2 * usize::from(indices[..] == pair && shape.is_some_and(|shape| shape[1] == self.inner.extent));
        }
        loose == 0
    }
}
