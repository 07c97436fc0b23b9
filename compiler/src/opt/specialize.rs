//! Turns small sizes into constants, so that rows fit in registers. Long axes stay symbolic, and gain only a bound.

use raddle_value::{Scalar, ScalarType};
use rustc_hash::FxHashSet;

use super::dead::remove_dead;
use crate::ir::{Assumption, Def, InputSource, Op, Plain, Program, Value};
use crate::pipeline::Known;

/// The largest size that becomes a constant unasked.
const SMALL: i128 = 1024;

/// A matrix is taken to hold its data by column if it is wider than this, and so many times as wide as it is tall.
const WIDEST_ROW: i128 = 8192;
const BY_COLUMN: i128 = 16;

pub fn specialize(program: &mut Program, known: &[Known], fix_all: bool) {
    let sizing = sizing_scalars(program);
    let inputs: Vec<_> = program.interface.inputs.iter().map(|input| input.value).zip(known).collect();
    let values = &mut program.values;
    let (mut sizes, mut fixed) = (Vec::new(), Vec::new());
    let mut rows = Vec::new();
    for &(input, known) in &inputs {
        match known {
            Known::Scalar(scalar) if fix_all && scalar.ty() != ScalarType::Str => {
                fixed.push((input, values.intern(*scalar)))
            }
            Known::Scalar(scalar) if sizing.contains(&input) => {
                sizes.extend(scalar.integer().map(|size| (input, size)))
            }
            Known::Shape(shape) => {
                let axes = values[input].shape.iter().zip(shape).map(|(&size, known)| Some((size, (*known)? as i128)));
                let (first, last) = (axes.clone().next().flatten(), axes.clone().next_back().flatten());
                rows.extend(
                    last.filter(|last| first.is_some_and(|first| last.1 > WIDEST_ROW.max(BY_COLUMN * first.1)))
                        .or(first),
                );
                let width = axes.clone().skip(1).next_back().flatten();
                sizes.extend(axes.flatten());
                width.into_iter().for_each(|(size, known)| values[size].is_aligned = known % 4 == 0);
            }
            _ => {}
        }
    }
    // The longest first axis, or last of data held by column, counts the rows. It must be free to change without a new compilation.
    let longest = rows.iter().max_by_key(|(size, known)| (*known, std::cmp::Reverse(*size))).map(|row| row.1);
    let is_row_count = |size: Value| rows.iter().find(|row| Some(row.1) == longest).is_some_and(|row| row.0 == size);
    for (size, known) in sizes {
        if values.constant(size).is_some() {
            continue;
        }
        let is_fixed = fix_all || ((0..=SMALL).contains(&known) && !is_row_count(size));
        values[size].expected = Some(if is_fixed { known } else { Assumption::typical(known) });
        if is_fixed {
            let constant = Scalar::from_integer(values[size].element, known);
            fixed.push((size, values.intern(constant)));
        } else if (0..=i32::MAX.into()).contains(&known) {
            values[size].range = (0, values[size].range.1.min(i32::MAX.into()));
        }
    }
    let arguments = program.interface.inputs.iter().filter(|input| input.source == InputSource::Argument);
    for (position, input) in arguments.map(|input| input.value).enumerate() {
        let axes = values[input].shape.iter().enumerate().map(|(axis, &size)| (Some(axis), size));
        program.interface.assumptions.extend(axes.chain([(None, input)]).filter_map(|(axis, size)| {
            let (known, multiple) = (values[size].expected?, if values[size].is_aligned { 4 } else { 1 });
            let range = if fixed.iter().any(|pair| pair.0 == size) { known..=known } else { Assumption::near(known) };
            Some(Assumption { input: position, axis, range, multiple })
        }));
        for size in &mut values[input].shape {
            *size = fixed.iter().find(|pair| pair.0 == *size).map_or(*size, |pair| pair.1);
        }
    }
    program.rewrite_with(&mut Plain, |rewriter| fixed.iter().for_each(|&(old, new)| rewriter.bind(old, new)));
    remove_dead(&mut program.body, &program.values, &program.interface);
}

/// The scalars that the extent of some parallel loop is computed from.
pub fn sizing_scalars(program: &Program) -> FxHashSet<Value> {
    let mut pending = Vec::new();
    program.body.walk(&mut |node| {
        if let Op::Loop(parallel) = &node.op {
            pending.push(parallel.extent);
            pending.extend(parallel.sinks.iter().flat_map(|sink| &sink.shape));
        }
    });
    let mut sizing = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if let (true, Def::Scalar(expr)) = (sizing.insert(value), program.values[value].def) {
            expr.map(|operand| pending.push(operand));
        }
    }
    sizing
}
