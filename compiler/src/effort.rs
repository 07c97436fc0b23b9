//! How much a whole run will probably ask of each node, so that targets can be compared before either starts.

use rustc_hash::FxHashMap;

use crate::ir::{Block, Def, Expr, Node, Op, Program, Value, Values};
use crate::mapping::{Mapping, Processor, Sort, Split, UNKNOWN_TRIPS, Work};
use crate::pipeline::{Device, Known};

/// The operations of a native routine for each cell of an array that is not a matrix, as in a sort.
const ROUTINE_CELL: f64 = 80.0;

/// The multiplications and additions that a routine on matrices does at once.
const ROUTINE_LANES: f64 = 8.0;

/// The most operations for each byte of a node whose inner lengths depend on the data. Such loops tend to walk their
/// arrays once between them, which guesses at each length would miss by far.
const RAGGED_BYTE: f64 = 4.0;

/// The steps that share one pass over memory, where a CPU tiles them over time.
const TILED_STEPS: f64 = 4.0;

#[derive(Clone, Debug, Default)]
pub struct Effort {
    pub nodes: Vec<NodeEffort>,
    pub result_bytes: f64,
}

#[derive(Clone, Debug)]
pub struct NodeEffort {
    pub device: Device,
    /// Whether more than one thread works on it.
    pub is_parallel: bool,
    pub runs: f64,
    /// For one run. An operation on SIMD lanes counts once.
    pub operations: f64,
    pub bytes: f64,
}

struct Estimator<'a> {
    values: Values,
    mappings: &'a FxHashMap<Value, Mapping>,
    sorts: &'a FxHashMap<Value, Sort>,
}

pub fn estimate(
    program: &Program,
    known: &[Known],
    mappings: &FxHashMap<Value, Mapping>,
    sorts: &FxHashMap<Value, Sort>,
) -> Effort {
    // The code does not depend on counts of rounds, but its time does.
    let mut values = program.values.clone();
    for (input, known) in program.interface.inputs.iter().zip(known) {
        if let Known::Scalar(scalar) = known {
            values[input.value].expected = scalar.integer();
        }
    }
    let estimator = Estimator { values, mappings, sorts };
    let result_bytes = program.body.results.iter().map(|&result| estimator.bytes(result)).sum();
    Effort { nodes: estimator.block(&program.body, 1.0), result_bytes }
}

impl Estimator<'_> {
    fn block(&self, block: &Block, runs: f64) -> Vec<NodeEffort> {
        let efforts = block.nodes.iter().flat_map(|node| match &node.op {
            Op::Repeat(repeat) => {
                let may_stop = self.values.integer(repeat.body.results[0]) != Some(0);
                let most = if may_stop { UNKNOWN_TRIPS } else { f64::INFINITY };
                self.block(&repeat.body, runs * self.size(repeat.count).min(most))
            }
            // The usual way tends to come first.
            Op::If { condition, then, otherwise } => match (self.outcome(*condition), self.block(then, runs)) {
                (Some(true), first) => first,
                (None, first) if !first.is_empty() => first,
                _ => self.block(otherwise, runs),
            },
            _ => self.node(node, runs).into_iter().collect(),
        });
        efforts.collect()
    }

    fn node(&self, node: &Node, runs: f64) -> Option<NodeEffort> {
        let (on_gpu, is_parallel, operations) = match &node.op {
            Op::Loop(parallel) => {
                let Mapping { processor, split, speedup, .. } = &self.mappings[&parallel.index];
                let work = Work::of(std::slice::from_ref(node), &self.values, &|_| true).estimate(&self.values);
                (matches!(processor, Processor::Gpu(_)), !matches!(split, Split::Whole), work / speedup)
            }
            Op::Native { arguments, .. } => {
                let widest = arguments.iter().filter_map(|&array| self.values[array].shape.get(1));
                let width =
                    widest.map(|&size| self.size(size)).reduce(f64::max).filter(|_| Sort::keys_of(node).is_none());
                let each = width.map_or(ROUTINE_CELL, |width| width / ROUTINE_LANES);
                (self.sorts.contains_key(&node.results[0]), true, self.cells(*arguments.first()?) * each)
            }
            _ => return None,
        };
        let arrays = node.free_values(&self.values).into_iter().chain(node.outputs());
        let bytes = arrays.map(|array| self.bytes(array)).sum::<f64>();
        let is_ragged =
            node.any(&mut |node| node.as_loop().is_some_and(|inner| self.values.estimate(inner.extent).is_none()));
        let operations = if is_ragged { operations.min(RAGGED_BYTE * bytes) } else { operations };
        // A node may touch only a little of an array.
        let bytes = bytes.min(64.0 * operations);
        let is_tiled = node.as_loop().is_some_and(|it| matches!(self.mappings[&it.index].split, Split::Waves));
        let bytes = if is_tiled { bytes / TILED_STEPS } else { bytes };
        Some(NodeEffort {
            device: if on_gpu { Device::Gpu } else { Device::Cpu },
            is_parallel,
            runs,
            operations,
            bytes,
        })
    }

    fn outcome(&self, condition: Value) -> Option<bool> {
        let Def::Scalar(Expr::Binary(op, a, b)) = self.values[condition].def else { return None };
        let [a, b] = [self.values.estimate(a)?, self.values.estimate(b)?].map(|side| (side as i64).into());
        op.compares().then(|| Expr::Binary(op, a, b).evaluate().integer() == Some(1))
    }

    fn size(&self, size: Value) -> f64 {
        self.values.estimate(size).map_or(UNKNOWN_TRIPS, |size| size.max(0) as f64)
    }

    fn cells(&self, value: Value) -> f64 {
        self.values[value].shape.iter().map(|&size| self.size(size)).product()
    }

    fn bytes(&self, value: Value) -> f64 {
        self.cells(value) * self.values[value].element.bytes() as f64
    }
}
