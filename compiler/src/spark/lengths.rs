//! Which sizes may be too long for one machine. A wrong guess costs time, or is refused when it is run.

use rustc_hash::FxHashSet;

use crate::ir::{Block, Def, InputSource, Node, Op, Program, Value, Values};

/// No size up to this is worth sharing out.
const SHORT: i128 = 1024;

/// A parameter that is known to be no greater counts things such as clusters or steps, and not rows.
const SHORT_PARAMETER: i128 = 1 << 16;

pub struct Lengths<'a> {
    values: &'a Values,
    long: FxHashSet<Value>,
}

impl<'a> Lengths<'a> {
    pub fn of(program: &'a Program) -> Self {
        let values = &program.values;
        let mut lengths = Self { values, long: FxHashSet::default() };
        for input in program.interface.inputs.iter().filter(|input| input.source == InputSource::Argument) {
            match values[input.value].shape.first() {
                Some(&rows) => lengths.add(rows),
                None if values[input.value].expected.is_some_and(|size| size <= SHORT_PARAMETER) => {}
                None => lengths.add(input.value),
            }
        }
        // A loop's state may become long only in a later round.
        loop {
            let known = lengths.long.len();
            lengths.trace(&program.body, false);
            if lengths.long.len() == known {
                return lengths;
            }
        }
    }

    pub fn is_long(&self, size: Value) -> bool {
        self.long.contains(&size)
    }

    pub fn has_long_axis(&self, array: Value) -> bool {
        self.values[array].shape.first().is_some_and(|&rows| self.is_long(rows))
    }

    /// Whether it is, or its control flow reaches, a loop over a long axis or a sort.
    pub fn has_long_work(&self, node: &Node) -> bool {
        match &node.op {
            Op::Loop(parallel) => self.is_long(parallel.extent),
            Op::Native { .. } => true,
            _ => node.blocks().iter().flat_map(|block| &block.nodes).any(|inner| self.has_long_work(inner)),
        }
    }

    fn add(&mut self, value: Value) {
        let info = &self.values[value];
        if self.values.constant(value).is_none() && info.range.1 > SHORT {
            self.long.insert(value);
        }
    }

    /// What a sequential loop reads from an array, such as the length of one segment, is taken to be short.
    fn trace(&mut self, block: &Block, in_repeat: bool) {
        for node in &block.nodes {
            match &node.op {
                Op::Scalar(expr) if !expr.all(|operand| !self.is_long(operand)) => self.add(node.results[0]),
                Op::Read { array, .. } if !in_repeat && self.has_long_axis(*array) => self.add(node.results[0]),
                Op::Loop(parallel) if self.is_long(parallel.extent) => {
                    node.outputs().filter(|&total| !self.values.is_array(total)).for_each(|total| self.add(total));
                }
                Op::If { then, otherwise, .. } => {
                    for arm in [then, otherwise] {
                        self.trace(arm, in_repeat);
                        self.pass_on(&arm.results, &node.results);
                    }
                }
                Op::Repeat(repeat) => {
                    self.pass_on(&repeat.initial, &repeat.state);
                    self.trace(&repeat.body, true);
                    self.pass_on(&repeat.body.results[1..], &repeat.state);
                    self.pass_on(&repeat.state, &node.results);
                }
                _ => {}
            }
        }
    }

    fn pass_on(&mut self, sources: &[Value], targets: &[Value]) {
        let length = |value: Value| self.values[value].shape.first().copied().unwrap_or(value);
        for (&source, &target) in sources.iter().zip(targets) {
            let is_own =
                length(target) == target || self.values[length(target)].def == Def::Size { array: target, axis: 0 };
            if is_own && self.is_long(length(source)) {
                self.add(length(target));
            }
        }
    }
}
