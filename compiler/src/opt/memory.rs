//! Gives every array one owner, so that writes happen in place and memory is freed at its last use.
//!
//! An operand that is overwritten or leaves its block must be owned by that block and dead afterwards. Otherwise it is
//! copied first. An `if` passes the arrays that die in it on to its branches; a loop's body owns only its state.

use rustc_hash::FxHashMap;

use crate::ir::{Block, Node, Op, Program, SinkKind, Value, Values};
use crate::span::Span;

pub fn plan_memory(program: &mut Program) {
    plan(&mut program.body, Vec::new(), &mut program.values, Span::default());
}

fn plan(block: &mut Block, mut owned: Vec<Value>, values: &mut Values, mut span: Span) {
    let nodes = std::mem::take(&mut block.nodes);
    // For each array, the last node that uses it and how often that node does.
    let mut last_uses = FxHashMap::<Value, (usize, usize)>::default();
    for (at, node) in nodes.iter().enumerate() {
        node.uses(&mut |value| {
            if values.is_array(value) {
                let last = last_uses.entry(value).or_insert((at, 0));
                *last = (at, if last.0 == at { last.1 + 1 } else { 1 });
            }
        });
    }
    last_uses.extend(block.results.iter().map(|&result| (result, (nodes.len(), 1))));

    let free = |block: &mut Block, arrays: Vec<Value>, span| {
        block.nodes.extend(arrays.into_iter().map(|array| Node { op: Op::Free(array), results: Vec::new(), span }));
    };
    free(block, owned.extract_if(.., |array| !last_uses.contains_key(array)).collect(), span);
    for (at, mut node) in nodes.into_iter().enumerate() {
        span = node.span;
        let mut dying: Vec<_> = owned.extract_if(.., |array| last_uses[array].0 == at).collect();
        let mut consume = |array: &mut Value| {
            let is_spare = |other: &Value| other == array && last_uses[other].1 == 1;
            let position = dying.iter().position(is_spare);
            take_or_copy(array, position.map(|at| dying.remove(at)), &mut block.nodes, values, span);
        };
        match &mut node.op {
            Op::Update { array, .. } => consume(array),
            Op::Repeat(repeat) => repeat.initial.iter_mut().for_each(consume),
            Op::Loop(parallel) => {
                for sink in &mut parallel.sinks {
                    if let SinkKind::Write { base: Some(base) } = &mut sink.kind {
                        consume(base);
                    }
                }
            }
            _ => {}
        }
        let inherited = match &node.op {
            Op::If { .. } => std::mem::take(&mut dying),
            Op::Repeat(repeat) => repeat.state.iter().copied().filter(|&state| values.is_array(state)).collect(),
            _ => Vec::new(),
        };
        node.blocks_mut().into_iter().for_each(|inner| plan(inner, inherited.clone(), values, span));
        for output in node.outputs().filter(|&output| values.is_array(output)) {
            if last_uses.contains_key(&output) { &mut owned } else { &mut dying }.push(output);
        }
        block.nodes.push(node);
        free(block, dying, span);
    }
    for result in &mut block.results {
        let position = owned.iter().position(|array| array == result);
        take_or_copy(result, position.map(|at| owned.remove(at)), &mut block.nodes, values, span);
    }
}

fn take_or_copy(operand: &mut Value, taken: Option<Value>, nodes: &mut Vec<Node>, values: &mut Values, span: Span) {
    if taken.is_none() && values.is_array(*operand) {
        let copy = values.add(values[*operand].element, values[*operand].shape.clone());
        values[copy].name = values[*operand].name.clone();
        nodes.push(Node { op: Op::Copy(*operand), results: vec![copy], span });
        *operand = copy;
    }
}
