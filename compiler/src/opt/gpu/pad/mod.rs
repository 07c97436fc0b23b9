//! Gives a GPU's kernels constant shapes, where a built library knows only a bound on a small size.
//!
//! Registers and shared memory take only arrays of constant size. So within a kernel each small array is as large as its
//! bounds allow. Operands are filled out with zeros before it, and results are cut back after it.

mod kernel;

use itertools::Itertools;
use raddle_value::Scalar;

use self::kernel::Kernel;
use crate::ir::{BinaryOp, Builder, Node, Op, Pass, Plain, Program, Rewriter, Value, Values};
use crate::mapping::Product;
use crate::opt::apply;
use crate::schedule::obstacle;

/// A larger array would not fit on the chip anyway.
const MOST_CELLS: usize = 8192;

pub fn pad_small_sizes(program: &mut Program) {
    if program.body.any(&mut |node| gains(node, &program.values)) {
        apply(program, &mut Host);
    }
}

struct Host;

impl Pass for Host {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        let (Op::Loop(rows), values) = (&node.op, &rewriter.build.values) else { return rewriter.copy(self, node) };
        if !gains(node, values) {
            return rewriter.copy(&mut Plain, node);
        }
        let operands = node.free_values(values).into_iter().filter(|&array| is_padded(&values[array].shape, values));
        let operands = operands.map(|old| (old, rewriter.get(old))).collect_vec();
        for &(old, array) in &operands {
            let shape = rewriter.build.shape(array).to_vec();
            let room = room_for(&mut rewriter.build, &shape);
            let padded = rewriter.build.tabulate(&room, |build, cell| read_or_zero(build, array, cell, &shape));
            rebind(rewriter, old, padded);
        }
        Kernel::build(rewriter, node, rows);
        operands.into_iter().for_each(|(old, array)| rebind(rewriter, old, array));
        for old in node.outputs() {
            let (shape, padded) = (rewriter.build.shape(old).to_vec(), rewriter.get(old));
            if is_padded(&shape, &rewriter.build.values) {
                let cropped = rewriter.build.tabulate(&shape, |build, cell| build.read(padded, cell));
                rewriter.bind(old, cropped);
            }
        }
    }
}

/// Whether it is a long loop on the GPU that reduces or keeps an array of a padded size, and never takes a size from an array.
fn gains(node: &Node, values: &Values) -> bool {
    let Some(rows) = node.as_loop() else { return false };
    let meets_bound = node.any(&mut |node| {
        node.as_loop().is_some_and(|inner| values[inner.extent].is_padded && !inner.sinks.is_empty())
            || node.outputs().any(|output| is_padded(&values[output].shape, values))
    });
    let measures = |node: &Node| {
        node.results.iter().chain(&node.parameters()).any(|&array| values.own_sizes(array).next().is_some())
    };
    meets_bound
        && values.padded_cells(&[rows.extent]).is_none()
        && !node.prints()
        && !node.any(&mut |node| measures(node))
        && obstacle(node, values).is_none()
        && Product::find(node, values).is_none()
}

/// The shape alone decides, so both sides of a branch and all rounds of a loop agree.
fn is_padded(shape: &[Value], values: &Values) -> bool {
    values.cells(shape).is_none() && values.padded_cells(shape).is_some_and(|cells| cells <= MOST_CELLS)
}

fn room_for(build: &mut Builder, shape: &[Value]) -> Vec<Value> {
    shape.iter().map(|&size| build.integer(build.values[size].range.1 as i64)).collect()
}

/// `index < size`. Where a loop is written out, its first rounds then need no test.
fn exists(build: &mut Builder, index: Value, size: Value) -> Value {
    let least = build.integer(build.values[size].range.0 as i64);
    let [surely, really] = [least, size].map(|end| build.binary(BinaryOp::Lt, index, end));
    build.binary(BinaryOp::Or, surely, really)
}

/// `sizes` are those of the last axes, past whose ends `cell` may lie.
fn read_or_zero(build: &mut Builder, array: Value, cell: &[Value], sizes: &[Value]) -> Value {
    let is_real = cell.iter().rev().zip(sizes.iter().rev()).fold(build.boolean(true), |all, (&index, &size)| {
        let exists = exists(build, index, size);
        build.binary(BinaryOp::And, all, exists)
    });
    let [real, spare] = [true, false].map(|is_real| {
        build.begin_block();
        let element = if is_real { build.read(array, cell) } else { zero_like(build, array) };
        build.end_block(vec![element])
    });
    build.branch(is_real, real, spare)[0]
}

fn zero_like(build: &mut Builder, value: Value) -> Value {
    build.constant(Scalar::from_word(build.element(value), 0))
}

/// Binds an array, but not the sizes that an input brings with it.
fn rebind(rewriter: &mut Rewriter, old: Value, new: Value) {
    rewriter.bind(old, new);
    let sizes = rewriter.build.values.own_sizes(old).collect_vec();
    sizes.into_iter().for_each(|(_, size)| rewriter.bind(size, size));
}
