//! Maps a repeated stencil on a matrix to a GPU, several steps to a launch.
//!
//! Each thread keeps a patch of cells in registers. A warp's patches lie side by side, and a block's warps one above
//! the other. With each step the cells at a block's rim go stale, so neighbouring blocks overlap by that much.

mod near;

use itertools::Itertools;
use rustc_hash::FxHashSet;

pub use self::near::{Inland, MARGIN, Neighbourhood};
use super::blocks::SHARED_BYTES;
use super::{Stencil, WARP, unrolled_size};
use crate::ir::{BinaryOp, Expr, Loop, Node, Op, Repeat, UnaryOp, Value, Values};

pub const WARPS: usize = 8;

/// A thread's patch takes at most half of its registers, and this many operations for each step.
const PATCH_BYTES: usize = 256;
const PATCH_WORK: usize = 4096;

/// A division or a root ends in a branch, past which a thread cannot work ahead. More threads then beat larger patches,
/// and a stale cell wastes more time than its operations suggest.
const BRANCHING_CELLS: usize = 32;
const BRANCHING_WEIGHT: usize = 5;

const MOST_REACH: usize = 2;
const MOST_STEPS: usize = 16;

/// On a narrower matrix, most of a block would work on nothing.
const LEAST_SIZE: i128 = 48;

/// The operations that a GPU does while a byte comes from memory and goes back.
const OPERATIONS_PER_BYTE: f64 = 22.0;

/// A stencil whose step is one nest over the cells of matrices of one shape.
pub struct Sweep<'a> {
    pub stencil: Stencil<'a>,
    pub columns: &'a Loop,
    /// The nodes that run for each cell.
    pub nodes: Vec<&'a Node>,
    /// From the loops' indices to the cell that they write.
    pub shift: [i128; 2],
    pub neighbourhood: Neighbourhood,
    pub patches: Patches,
}

#[derive(Clone, Copy)]
pub struct Patches {
    /// A thread's rows and columns.
    pub own: [usize; 2],
    /// How far a cell looks along each axis.
    pub reach: [usize; 2],
    pub looks_diagonally: bool,
    /// The most steps in a launch.
    pub steps: usize,
    /// The blocks on a multiprocessor. One loads or stores while another computes.
    pub resident: usize,
}

impl<'a> Sweep<'a> {
    pub fn find(repeat: &'a Repeat, values: &Values) -> Option<Self> {
        let stencil = Stencil::find(repeat, values)?;
        let read = stencil.fields.iter().flat_map(|field| [field.current].into_iter().chain(field.earlier));
        let read = read.map(|at| repeat.state[at]).collect_vec();
        let (rows, (last, before)) = (stencil.parallel, stencil.parallel.body.nodes.split_last()?);
        let columns = last.as_loop().filter(|inner| inner.sinks.is_empty() && before.iter().all(Node::is_straight))?;
        let shape =
            rows.sinks.iter().map(|sink| &sink.shape).all_equal_value().ok().filter(|shape| shape.len() == 2)?;
        let is_wide =
            |&size: &Value| values.fits_i32(size) && values.estimate(size).is_some_and(|size| size >= LEAST_SIZE);
        (shape.iter().all(is_wide) && !stencil.node.definitions(values).contains(&columns.extent)).then_some(())?;

        let nodes = before.iter().chain(&columns.body.nodes).collect_vec();
        let neighbourhood = Neighbourhood::of(stencil.node, [rows.index, columns.index], shape, values);
        let near = |cell: &[Value], axis: usize| neighbourhood.near.get(&cell[axis]).filter(|near| near.axis == axis);
        let (emits, others): (Vec<&Node>, Vec<_>) = nodes.iter().partition(|node| matches!(node.op, Op::Emit { .. }));
        let cells =
            emits.iter().filter_map(|emit| if let Op::Emit { indices, .. } = &emit.op { Some(indices) } else { None });
        let cell = cells.into_iter().all_equal_value().ok().filter(|_| emits.len() == rows.sinks.len())?;
        let shift = |axis| near(cell, axis).filter(|near| near.unwrapped.is_none() && near.offsets.0 == near.offsets.1);
        let shift = [shift(0)?.offsets.0, shift(1)?.offsets.0];

        let (mut reads, mut uses) = (Vec::new(), 0);
        rows.body.uses(&mut |value| uses += usize::from(repeat.state.contains(&value)));
        rows.body.walk(&mut |node| match &node.op {
            Op::Read { array, indices } if read.contains(array) => {
                let reach = |axis: usize| {
                    near(indices, axis)
                        .map(|near| (shift[axis] - near.offsets.0).max(near.offsets.1 - shift[axis]) as usize)
                };
                reads.extend(reach(0).zip(reach(1)));
            }
            _ => {}
        });
        let is_plain = uses == reads.len() && others.iter().all(|node| node.outer_sinks().is_empty());
        (is_plain && can_run_on_stale_cells(rows, repeat, values)).then_some(())?;
        let bytes = read.iter().map(|&array| values[array].element.bytes()).collect_vec();
        // Most of a loop over neighbours is index arithmetic, which is gone once it is written out.
        let has_loops = columns.body.any(&mut |node| node.as_loop().is_some());
        let mut branching = 0;
        columns.body.walk(&mut |node| {
            if let Op::Scalar(expr @ (Expr::Binary(BinaryOp::Div, ..) | Expr::Unary(UnaryOp::Sqrt, _))) = node.op {
                branching += expr.cost();
            }
        });
        let patches = Patches::plan(
            &reads,
            &bytes,
            branching,
            unrolled_size(&columns.body, values)?.div_ceil(if has_loops { 3 } else { 1 }),
        )?;
        Some(Self { stencil, columns, nodes, shift, neighbourhood, patches })
    }

    pub fn shape(&self) -> &'a [Value] {
        &self.stencil.parallel.sinks[0].shape
    }

    /// Whether each step writes every cell of every array, as patches need.
    pub fn is_whole(&self) -> bool {
        self.stencil.fields.iter().all(|field| field.ring().count() == 1)
            && self.shift == [0, 0]
            && self.shape() == [self.stencil.parallel.extent, self.columns.extent]
    }
}

/// Whether a step keeps to registers, and whatever the cells hold, neither faults nor reads out of bounds.
fn can_run_on_stale_cells(rows: &Loop, repeat: &Repeat, values: &Values) -> bool {
    let (mut stale, mut is_safe): (FxHashSet<_>, _) = (repeat.state.iter().copied().collect(), true);
    rows.body.walk(&mut |node| {
        let mut is_stale = false;
        node.operands(&mut |operand| is_stale |= stale.contains(operand));
        is_safe &= match &node.op {
            Op::Read { indices, .. } => !indices.iter().any(|index| stale.contains(index)),
            Op::Scalar(_) | Op::Emit { .. } | Op::Check { .. } | Op::If { .. } | Op::Loop(_) => {
                !(is_stale && node.any(&mut |node| matches!(node.op, Op::Check { .. })))
            }
            _ => false,
        };
        is_safe &= !node.outputs().any(|output| values.is_array(output));
        node.uses(&mut |value| is_stale |= stale.contains(&value));
        if is_stale {
            stale.extend(node.outputs().chain(node.parameters().into_iter().skip(1)));
        }
    });
    is_safe
}

impl Patches {
    /// `reads` has how far each read looks, `bytes` the size of each field's cells, and `work` the nodes for one cell,
    /// of which divisions and roots make up `branching`.
    fn plan(reads: &[(usize, usize)], bytes: &[usize], branching: usize, work: usize) -> Option<Self> {
        let reach = reads.iter().fold([0, 0], |most, read| [most[0].max(read.0), most[1].max(read.1)]);
        let looks_diagonally = reads.iter().any(|read| read.0 > 0 && read.1 > 0);
        let (stored, held): (usize, usize) = (bytes.iter().sum(), bytes.iter().map(|bytes| *bytes.max(&4)).sum());
        let cells = (PATCH_BYTES / held).min(PATCH_WORK / work.max(1));
        let makes_room = branching > 0 && 2 * held * BRANCHING_CELLS <= PATCH_BYTES;
        let (cells, resident, work) = match makes_room {
            true => (cells.min(BRANCHING_CELLS), 3, work + BRANCHING_WEIGHT * branching),
            false => (cells, 2, work),
        };
        let fits =
            |&width: &usize| cells >= 4 * width && (4 * reach[0] + 1) * WARPS * WARP * width * stored <= SHARED_BYTES;
        let width = [4, 2].into_iter().find(fits).filter(|_| reach.iter().all(|&reach| reach <= MOST_REACH))?;
        let mut patches = Self { own: [cells / width, width], reach, looks_diagonally, steps: 1, resident };
        // Reads and most index arithmetic cost nothing in registers.
        let cost = |steps: usize| {
            let kept = [0, 1].map(|axis| 1.0 - (2 * steps * reach[axis]) as f64 / patches.tile()[axis] as f64);
            let operations = OPERATIONS_PER_BYTE * stored as f64 / steps as f64 + work as f64 / 3.0;
            (kept[0].min(kept[1]) > 0.25).then(|| operations / kept[0] / kept[1])
        };
        let costs = (1..=MOST_STEPS).filter_map(|steps| Some((steps, cost(steps)?)));
        patches.steps = costs.min_by(|a, b| a.1.total_cmp(&b.1))?.0;
        Some(patches)
    }

    /// A block's rows and columns.
    pub fn tile(&self) -> [usize; 2] {
        [self.own[0] * WARPS, self.own[1] * WARP]
    }

    pub(super) fn describe(&self) -> String {
        let ([rows, columns], steps) = (self.own, self.steps);
        format!("a patch of {rows} by {columns} cells in each thread's registers, for up to {steps} steps at a time")
    }
}
