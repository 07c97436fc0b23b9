//! The inside of a padded kernel.
//!
//! A loop over a bounded size runs to the bound if its index must be a constant, as that of an array in registers must.
//! Its *spare* rounds are skipped, or where that would cost more they run, and change only cells that are spare too.

use itertools::Itertools;
use raddle_value::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{exists, is_padded, read_or_zero, room_for, zero_like};
use crate::ir::{BinaryOp, Def, Expr, Loop, Node, Op, Pass, Rewriter, Sink, SinkId, SinkKind, Value, Values};
use crate::mapping::Feeds;

/// A thread has no registers for a longer array.
const MOST_ROUNDS: i128 = 128;

/// The threads that add to totals would find a thread's copy of a row in shared memory, which has no room for a wider one.
const MOST_HANDED_COLUMNS: i128 = 16;

pub struct Kernel {
    row: Value,
    inside: FxHashSet<Value>,
    sinks: FxHashMap<SinkId, Sink>,
    /// The thread's copy of its row of each matrix that it reads again and again.
    rows: FxHashMap<Value, Value>,
    /// The open loops whose spare rounds run.
    overrun: Vec<Overrun>,
    is_adding_to_totals: bool,
}

struct Overrun {
    index: Value,
    size: Value,
    /// The sinks that outlive a round.
    fed: Vec<SinkId>,
    /// The scalars that are zero in every spare round.
    zeros: FxHashSet<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Spares {
    None,
    Skipped,
    Run,
}

impl Kernel {
    pub fn build(rewriter: &mut Rewriter, node: &Node, rows: &Loop) {
        let mut sinks = FxHashMap::default();
        node.walk(&mut |node| {
            sinks.extend(node.as_loop().iter().flat_map(|own| &own.sinks).map(|sink| (sink.id, sink.clone())))
        });
        let (row, inside, rows) = (rows.index, node.definitions(&rewriter.build.values), FxHashMap::default());
        Self { row, inside, sinks, rows, overrun: Vec::new(), is_adding_to_totals: false }.visit(rewriter, node);
    }

    fn spares(&self, node: &Node, inner: &Loop, values: &Values) -> Spares {
        if !is_short(inner.extent, values) {
            // A warp may have the registers for a longer array, if it shares out every loop over it.
            let makes_array = inner.sinks.iter().any(|sink| is_own_vector(sink, inner));
            let reads_array = inner.body.any(&mut |node| {
                matches!(&node.op, Op::Read { array, indices } if self.inside.contains(array) && indices[..] == [inner.index])
            });
            let is_shared = is_padded(&[inner.extent], values) && (makes_array || reads_array);
            return if is_shared { Spares::Skipped } else { Spares::None };
        }
        let is_innermost = !inner.body.any(&mut |node| matches!(node.op, Op::Loop(_) | Op::Repeat(_)));
        let names_own_cell = inner.body.any(&mut |node| match &node.op {
            Op::Read { array, indices } => indices.contains(&inner.index) && self.inside.contains(array),
            Op::Emit { sink, indices, .. } => {
                indices.contains(&inner.index) && is_padded(&self.sinks[sink].shape, values)
            }
            _ => false,
        });
        // Threads may share out the rounds of a loop that adds to totals, and would then gain nothing by a skip.
        match () {
            () if !is_innermost && !names_own_cell => Spares::None,
            () if (is_innermost || self.adds_to_totals(node)) && is_harmless(node, values) => Spares::Run,
            () => Spares::Skipped,
        }
    }

    fn adds_to_totals(&self, node: &Node) -> bool {
        let mut fed = node.outer_sinks().into_iter().map(|sink| &self.sinks[&sink]);
        fed.any(|sink| sink.operator().is_some() && !sink.shape.is_empty())
    }

    fn copy_loop(&mut self, rewriter: &mut Rewriter, node: &Node, old: &Loop) {
        let (spares, size) = (self.spares(node, old, &rewriter.build.values), rewriter.get(old.extent));
        let sinks = old.sinks.iter().map(|sink| with_spares_filled(rewriter, sink, old, spares)).collect_vec();
        let extent = if spares == Spares::None { size } else { room_for(&mut rewriter.build, &[size])[0] };
        let open = rewriter.build.begin_loop_as(extent, rewriter.build.values[old.index].role);
        rewriter.bind(old.index, open.index);
        let mut vectors = Vec::new();
        for sink in &sinks {
            let shape = match is_padded(&sink.shape, &rewriter.build.values) {
                true => room_for(&mut rewriter.build, &sink.shape),
                false => rewriter.get_all(&sink.shape),
            };
            let new = rewriter.copy_sink(self, &open, sink, &shape);
            vectors.extend(is_own_vector(sink, old).then_some(new));
        }
        if old.index == self.row {
            self.copy_rows(rewriter, old);
        }
        let (depth, was_adding) = (self.overrun.len(), self.is_adding_to_totals);
        self.is_adding_to_totals |= self.adds_to_totals(node);
        if spares == Spares::Run {
            let fed = Feeds::of(&old.body.nodes).sinks();
            self.overrun.push(Overrun { index: old.index, size, fed, zeros: FxHashSet::default() });
        }
        let runs = match spares {
            Spares::Skipped => exists(&mut rewriter.build, open.index, size),
            _ => rewriter.build.boolean(true),
        };
        rewriter.branch(runs, |rewriter, is_real| {
            if is_real {
                rewriter.splice_nodes(self, &old.body.nodes);
            } else {
                for vector in &vectors {
                    let zeros = vector.results.iter().map(|&cells| zero_like(&mut rewriter.build, cells)).collect_vec();
                    rewriter.build.emit(vector.id, &[open.index], &zeros);
                }
            }
            Vec::new()
        });
        self.overrun.truncate(depth);
        self.is_adding_to_totals = was_adding;
        rewriter.build.end_loop(open);
    }

    fn copy_rows(&mut self, rewriter: &mut Rewriter, rows: &Loop) {
        let (values, mut matrices) = (&rewriter.build.values, Vec::new());
        let middles = rows.body.nodes.iter().flat_map(Node::blocks).flat_map(|block| &block.nodes);
        for inner in middles.filter(|node| !node.blocks().is_empty()) {
            inner.walk(&mut |node| {
                if let Op::Read { array, indices } = &node.op
                    && let (&[row, column], &[height, width]) = (&indices[..], &values[*array].shape[..])
                    && row == self.row
                    && is_short(width, values)
                    && values[column].def == (Def::Index { extent: width })
                    && !self.inside.contains(array)
                    && values.proves_at_most(row, 1, height)
                {
                    matrices.push((*array, width));
                }
            });
        }
        for (old, width) in matrices.into_iter().unique() {
            let (matrix, row, room) =
                (rewriter.get(old), rewriter.get(self.row), room_for(&mut rewriter.build, &[width]));
            let copy = rewriter.build.tabulate(&room, |build, at| read_or_zero(build, matrix, &[row, at[0]], &[width]));
            self.rows.insert(old, copy);
        }
    }

    fn read(&mut self, rewriter: &mut Rewriter, array: Value, indices: &[Value], element: Value) {
        let (values, mut cell) = (&rewriter.build.values, rewriter.get_all(indices));
        let shape = values[array].shape.clone();
        let own_row = self.rows.get(&array).copied().filter(|_| {
            let is_handy = !self.is_adding_to_totals || values[shape[1]].range.1 <= MOST_HANDED_COLUMNS;
            is_handy && indices[0] == self.row && values[indices[1]].def == (Def::Index { extent: shape[1] })
        });
        let has_spare_cells = own_row.is_some() || is_padded(&shape, values);
        for Overrun { index, size, zeros, .. } in &mut self.overrun {
            for axis in indices.iter().positions(|own| own == index) {
                if shape[axis] == *size && has_spare_cells {
                    zeros.extend((!self.inside.contains(&array)).then_some(element));
                } else {
                    // A padded size is never 0.
                    let (is_real, first) = (exists(&mut rewriter.build, cell[axis], *size), rewriter.build.integer(0));
                    cell[axis] = rewriter.build.select(is_real, cell[axis], first);
                }
            }
        }
        let (array, cell) = own_row.map_or((rewriter.get(array), &cell[..]), |row| (row, &cell[1..]));
        let new = rewriter.build.read(array, cell);
        rewriter.bind(element, new);
    }

    fn follow_zeros(&mut self, expr: Expr, result: Value, values: &Values) {
        for Overrun { zeros, .. } in &mut self.overrun {
            let mut is_known = true;
            let operands = expr.map(|operand| {
                is_known &= zeros.contains(&operand) || values.constant(operand).is_some();
                values.constant(operand).unwrap_or(Scalar::from_word(values[operand].element, 0))
            });
            zeros.extend((is_known && operands.evaluate().word() == 0).then_some(result));
        }
    }

    /// Whether an emit is of a real round, or does no harm if it is not.
    fn may_emit(&self, rewriter: &mut Rewriter, sink: &Sink, indices: &[Value], term: Value) -> Value {
        let values = &rewriter.build.values;
        let has_spare_cells = is_padded(&sink.shape, values) && sink.lambda().is_none();
        let adds_to_zero = sink.is_sum() && values.constant(sink.identity()[0]).is_some_and(|start| start.word() == 0);
        let risky = self.overrun.iter().filter(|Overrun { index, size, fed, zeros }| match indices.contains(index) {
            true => !has_spare_cells || indices.iter().zip(&sink.shape).any(|(own, axis)| own == index && axis != size),
            false => fed.contains(&sink.id) && !(adds_to_zero && zeros.contains(&term)),
        });
        risky.fold(rewriter.build.boolean(true), |all, spared| {
            let index = rewriter.get(spared.index);
            let is_real = exists(&mut rewriter.build, index, spared.size);
            rewriter.build.binary(BinaryOp::And, all, is_real)
        })
    }
}

impl Pass for Kernel {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Loop(old) => self.copy_loop(rewriter, node, old),
            Op::Read { array, indices } => self.read(rewriter, *array, indices, node.results[0]),
            Op::Scalar(expr) => {
                self.follow_zeros(*expr, node.results[0], &rewriter.build.values);
                rewriter.copy(self, node);
            }
            Op::Emit { sink, indices, values } => {
                let may_emit = self.may_emit(rewriter, &self.sinks[sink], indices, values[0]);
                when(rewriter, may_emit, |rewriter| rewriter.copy(self, node));
            }
            _ => rewriter.copy(self, node),
        }
    }
}

fn is_short(size: Value, values: &Values) -> bool {
    values[size].is_padded && values[size].range.1 <= MOST_ROUNDS
}

/// Whether a loop can run on any values: it checks nothing, and works out no index or size.
fn is_harmless(node: &Node, values: &Values) -> bool {
    let inside = node.definitions(values);
    let is_plain = |index: &Value| !inside.contains(index) || matches!(values[*index].def, Def::Index { .. });
    !node.any(&mut |node| match &node.op {
        Op::Scalar(_) => false,
        Op::Read { indices, .. } | Op::Emit { indices, .. } => node.is_running() || !indices.iter().all(is_plain),
        Op::Loop(inner) => {
            let is_odd = |sink: &Sink| sink.base().is_some() || values.padded_cells(&sink.shape).is_none();
            values.padded_cells(&[inner.extent]).is_none() || inner.sinks.iter().any(is_odd)
        }
        _ => true,
    })
}

/// Whether it is a new array with a cell for each round.
fn is_own_vector(sink: &Sink, owner: &Loop) -> bool {
    matches!(sink.kind, SinkKind::Write { base: None }) && sink.shape == [owner.extent]
}

/// Every cell needs a value, so an array whose own loop does not write the spare ones starts as zeros.
fn with_spares_filled(rewriter: &mut Rewriter, sink: &Sink, owner: &Loop, spares: Spares) -> Sink {
    let build = &mut rewriter.build;
    let leaves_spares = matches!(sink.kind, SinkKind::Write { base: None })
        && is_padded(&sink.shape, &build.values)
        && (spares == Spares::None || !is_own_vector(sink, owner));
    if !leaves_spares {
        return sink.clone();
    }
    let room = room_for(build, &sink.shape);
    let zeros = build.tabulate(&room, |build, _| zero_like(build, sink.results[0]));
    Sink { kind: SinkKind::Write { base: Some(zeros) }, ..sink.clone() }
}

fn when(rewriter: &mut Rewriter, condition: Value, mut build: impl FnMut(&mut Rewriter)) {
    rewriter.branch(condition, |rewriter, holds| {
        holds.then(|| build(rewriter));
        Vec::new()
    });
}
