//! Gives a GPU thread a strip of a stencil's cells, one above the other, where the steps are not tiled over time.
//!
//! The cells share their index arithmetic and some of their reads. No branch or check stands between those reads, so
//! they are all in flight at once.

use itertools::Itertools;
use raddle_value::Scalar;

use crate::ir::{
    BinaryOp, Builder, Def, Expr, Loop, Node, Op, Operator, Pass, Plain, Program, Rewriter, Role, Sink, UnaryOp, Value,
    Values,
};
use crate::mapping::{MARGIN, Sweep, WARP, Work};
use crate::opt::apply;

const STRIP: i64 = 4;

/// With fewer, each cell should have a thread.
const LEAST_CELLS: usize = 1 << 15;
const LEAST_ROWS: i128 = 16;

/// A cell with more operations does not wait for memory, and gains nothing from running both sides of a branch.
const MOST_WORK: f64 = 320.0;

pub fn cut_into_strips(program: &mut Program) {
    apply(program, &mut Cutter);
}

struct Cutter;

impl Pass for Cutter {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let values = &rewriter.build.values;
        match &node.op {
            Op::Repeat(repeat) if Sweep::find(repeat, values).is_some_and(|sweep| sweep.is_whole()) => {
                rewriter.copy(&mut Plain, node)
            }
            Op::Loop(rows) => match Grid::of(node, rows, values) {
                Some(grid) => grid.cut(rewriter),
                None => rewriter.copy(&mut Plain, node),
            },
            _ => rewriter.copy(self, node),
        }
    }
}

/// A nest of maps with no other loop inside.
struct Grid<'a> {
    axes: Vec<&'a Loop>,
    /// The nodes that run for each cell.
    nodes: Vec<&'a Node>,
}

impl<'a> Grid<'a> {
    fn of(nest: &'a Node, rows: &'a Loop, values: &Values) -> Option<Self> {
        let (mut axes, mut nodes, mut last) = (vec![rows], Vec::new(), rows);
        while let Some((Node { op: Op::Loop(inner), .. }, before)) = last.body.nodes.split_last() {
            let is_pure = before.iter().all(|node| matches!(node.op, Op::Scalar(_) | Op::Read { .. }));
            (is_pure && inner.sinks.is_empty()).then_some(())?;
            nodes.extend(before);
            axes.push(inner);
            last = inner;
        }
        nodes.extend(&last.body.nodes);
        let (inside, extents) = (nest.definitions(values), axes.iter().map(|axis| axis.extent).collect_vec());
        let takes_any_order = |sink: &Sink| match sink.operator() {
            Some(operator) => matches!(operator, Operator::Binary(_)) && sink.shape.is_empty(),
            None => true,
        };
        let is_flat = !last.body.any(&mut |node| {
            let is_plain = matches!(node.op, Op::Scalar(_) | Op::Read { .. } | Op::Check { .. } | Op::If { .. });
            node.is_running()
                || node.outputs().any(|output| values.is_array(output))
                || !(is_plain || matches!(node.op, Op::Emit { .. }))
        });
        let is_large = values.estimated_cells(&extents)? >= LEAST_CELLS
            && values.estimate(rows.extent)? >= LEAST_ROWS
            && values.estimate(last.extent)? >= WARP as i128;
        let fits = axes.len() > 1
            && is_flat
            && is_large
            && extents.iter().all(|extent| !inside.contains(extent))
            && rows.sinks.iter().all(takes_any_order)
            && Work::of(&last.body.nodes, values, &|_| true).estimate(values) <= MOST_WORK;
        Some(Self { axes, nodes }).filter(|grid| fits && grid.is_stencil(last, values))
    }

    /// Whether it reads cells other than its own, and always along the rows of an array.
    fn is_stencil(&self, last: &Loop, values: &Values) -> bool {
        let (own, mut looks_aside, mut is_turned) =
            (self.axes.iter().map(|axis| axis.index).collect_vec(), false, false);
        last.body.walk(&mut |node| {
            if let Op::Read { indices, .. } | Op::Emit { indices, .. } = &node.op
                && let [first, .., column] = indices[..]
            {
                let moves = values.depends_on(first, own[0]) && values.depends_on(column, last.index);
                looks_aside |= moves && !indices.iter().all(|index| own.contains(index));
                is_turned |= indices.iter().rev().skip(1).any(|&index| values.depends_on(index, last.index));
            }
        });
        looks_aside && !is_turned
    }

    fn cut(&self, rewriter: &mut Rewriter) {
        let (rows, extents) = (self.axes[0], self.axes.iter().map(|axis| rewriter.get(axis.extent)).collect_vec());
        let build = &mut rewriter.build;
        let (strips, one, height) = (build.pieces(extents[0], STRIP), build.integer(1), build.integer(STRIP));
        let plane = extents[1..].iter().fold(one, |cells, &extent| build.cells_of(cells, extent));
        let all = build.cells_of(strips, plane);
        let open = build.begin_loop_as(all, Role::Strips);
        let divide = |build: &mut Builder, whole, size| {
            let size = build.binary(BinaryOp::Max, size, one);
            [BinaryOp::FloorDiv, BinaryOp::Mod].map(|op| build.binary(op, whole, size))
        };
        let [strip, mut cell] = divide(build, open.index, plane);
        for (axis, &extent) in self.axes.iter().zip(&extents).skip(2).rev() {
            let [line, index] = divide(&mut rewriter.build, cell, extent);
            rewriter.bind(axis.index, index);
            cell = line;
        }
        rewriter.bind(self.axes[1].index, cell);
        for sink in &rows.sinks {
            rewriter.copy_sink(&mut Plain, &open, sink, &rewriter.get_all(&sink.shape));
        }
        // This changes nothing, but bounds it.
        let strip = rewriter.build.binary(BinaryOp::Min, strip, strips);
        let (first, count) = rewriter.build.piece(strip, extents[0], STRIP);
        let is_whole = rewriter.build.binary(BinaryOp::Eq, count, height);
        rewriter.branch(is_whole, |rewriter, is_whole| {
            if is_whole {
                self.whole_strip(rewriter, first);
            } else {
                let rest = rewriter.begin_span(rows, first, count);
                rewriter.splice_nodes(&mut Plain, self.nodes.iter().copied());
                rewriter.build.end_loop(rest);
            }
            Vec::new()
        });
        rewriter.build.end_loop(open);
    }

    fn whole_strip(&self, rewriter: &mut Rewriter, first: Value) {
        let always = rewriter.build.boolean(true);
        let mut cells = Straightener { grid: self, taken: always, is_sound: always, effects: Vec::new() };
        for row in 0..STRIP {
            let row = rewriter.build.integer(row);
            let row = rewriter.build.binary(BinaryOp::Add, first, row);
            rewriter.bind(self.axes[0].index, row);
            cells.is_sound = always;
            rewriter.splice_nodes(&mut cells, self.nodes.iter().copied());
        }
        for (taken, effect) in cells.effects {
            rewriter.branch(taken, |rewriter, is_taken| {
                rewriter.splice_nodes(&mut Plain, is_taken.then_some(&effect));
                Vec::new()
            });
        }
    }

    /// The axis whose indices all lie below `size`, if `moved` is its index plus a little, and perhaps plus `size`.
    fn near_ring(&self, moved: Value, size: Value, values: &Values) -> Option<(Value, i128)> {
        let (mut rest, mut offset) = (moved, 0);
        while let Def::Scalar(Expr::Binary(BinaryOp::Add, a, b)) = values[rest].def {
            let beyond = |term| values.distance(term, size).map(i128::from);
            let small = |term| values.integer(term).filter(|step| step.abs() <= MARGIN);
            let step = |(rest, term)| Some((rest, small(term).or_else(|| beyond(term))?));
            let (inner, step) = step((a, b)).or_else(|| step((b, a)))?;
            (rest, offset) = (inner, offset + step);
        }
        let is_index = self.axes.iter().any(|axis| axis.index == rest) && values.proves_at_most(rest, 1, size);
        (is_index && offset.abs() <= MARGIN && values.fits_i32(size)).then_some((rest, offset))
    }

    /// Whether it is one of the checks that come with a remainder by a size which has an index below it.
    fn is_needless(&self, condition: Value, values: &Values) -> bool {
        let is_positive = |size| self.axes.iter().any(|axis| values.proves_at_most(axis.index, 1, size));
        match values[condition].def {
            Def::Scalar(Expr::Binary(BinaryOp::Ne, size, zero)) => values.integer(zero) == Some(0) && is_positive(size),
            Def::Scalar(Expr::Binary(BinaryOp::Lt, index, size)) => {
                matches!(values[index].def, Def::Scalar(Expr::Binary(BinaryOp::Mod, _, by)) if by == size)
                    && is_positive(size)
            }
            _ => false,
        }
    }
}

/// Runs both sides of each branch, and makes only the reads conditional.
struct Straightener<'a> {
    grid: &'a Grid<'a>,
    /// Whether the program as written comes here.
    taken: Value,
    /// Whether the cell's checks have held so far.
    is_sound: Value,
    /// The checks and emits, which follow all reads, each with whether it is reached.
    effects: Vec<(Value, Node)>,
}

impl Pass for Straightener<'_> {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        if let Op::Scalar(Expr::Binary(BinaryOp::Mod, moved, size)) = node.op
            && let Some((index, offset)) = self.grid.near_ring(moved, size, &rewriter.build.values)
        {
            let wrapped = around_ring(rewriter, index, offset, size);
            return rewriter.bind(node.results[0], wrapped);
        }
        match &node.op {
            Op::Scalar(_) => rewriter.copy(self, node),
            Op::Read { array, indices } => {
                let is_wanted = rewriter.build.binary(BinaryOp::And, self.taken, self.is_sound);
                let element = rewriter.branch(is_wanted, |rewriter, is_wanted| {
                    let (array, indices) = (rewriter.get(*array), rewriter.get_all(indices));
                    let nothing = rewriter.build.constant(Scalar::from_word(rewriter.build.element(array), 0));
                    vec![if is_wanted { rewriter.build.read(array, &indices) } else { nothing }]
                });
                rewriter.bind_all(&node.results, &element);
            }
            Op::If { condition, then, otherwise } => {
                let (condition, taken) = (rewriter.get(*condition), self.taken);
                let sides = [(condition, then), (rewriter.build.unary(UnaryOp::Not, condition), otherwise)];
                let [then, otherwise] = sides.map(|(holds, side)| {
                    self.taken = rewriter.build.binary(BinaryOp::And, taken, holds);
                    rewriter.splice(self, side)
                });
                self.taken = taken;
                for ((&result, a), b) in node.results.iter().zip(then).zip(otherwise) {
                    let chosen = rewriter.build.select(condition, a, b);
                    rewriter.bind(result, chosen);
                }
            }
            &Op::Check { condition, .. } if self.grid.is_needless(condition, &rewriter.build.values) => {}
            op => {
                if let &Op::Check { condition, .. } = op {
                    let (holds, always) = (rewriter.get(condition), rewriter.build.boolean(true));
                    let holds = rewriter.build.select(self.taken, holds, always);
                    self.is_sound = rewriter.build.binary(BinaryOp::And, self.is_sound, holds);
                }
                let mut effect = node.clone();
                effect.operands_mut(&mut |operand| *operand = rewriter.get(*operand));
                self.effects.push((self.taken, effect));
            }
        }
    }
}

/// `(index + offset) % size` with no division.
fn around_ring(rewriter: &mut Rewriter, index: Value, offset: i128, size: Value) -> Value {
    let (index, size, build) = (rewriter.get(index), rewriter.get(size), &mut rewriter.build);
    let [zero, back, step] = [0, -1, offset.signum() as i64].map(|number| build.integer(number));
    let last = build.binary(BinaryOp::Add, size, back);
    let (end, start) = if offset > 0 { (last, zero) } else { (zero, last) };
    (0..offset.abs()).fold(index, |index, _| {
        let (wraps, next) = (build.binary(BinaryOp::Eq, index, end), build.binary(BinaryOp::Add, index, step));
        build.select(wraps, start, next)
    })
}
