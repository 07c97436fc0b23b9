//! Makes a repeated stencil write every cell of its state, so that a GPU can keep that in registers. It may have left
//! a border alone, or passed an array on as the step before.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::ir::{Node, Op, Pass, Plain, Program, Repeat, Rewriter, Value};
use crate::mapping::Sweep;
use crate::opt::apply;
use crate::opt::fusion::boxes::begin_whole;

pub fn widen_stencils(program: &mut Program) {
    if program
        .body
        .any(&mut |node| matches!(&node.op, Op::Repeat(repeat) if Sweep::find(repeat, &program.values).is_some()))
    {
        let mut used = FxHashSet::default();
        program.body.uses(&mut |value| _ = used.insert(value));
        apply(program, &mut Widener { used });
    }
}

struct Widener {
    used: FxHashSet<Value>,
}

impl Pass for Widener {
    fn visit(&mut self, rewriter: &mut Rewriter, node: &Node) {
        match &node.op {
            Op::Loop(_) => rewriter.copy(&mut Plain, node),
            Op::Repeat(repeat) => match Sweep::find(repeat, &rewriter.build.values) {
                Some(sweep) if !sweep.is_whole() && self.borders_agree(node, repeat, &sweep) => {
                    widen(rewriter, node, repeat, &sweep)
                }
                _ => rewriter.copy(self, node),
            },
            _ => rewriter.copy(self, node),
        }
    }
}

impl Widener {
    /// Whether each spare that is written over starts out like the rest of its field, and is of no use afterwards.
    fn borders_agree(&self, node: &Node, repeat: &Repeat, sweep: &Sweep) -> bool {
        sweep.stencil.fields.iter().all(|field| {
            field.spare.is_none_or(|spare| {
                field.ring().map(|at| repeat.initial[at]).all_equal() && !self.used.contains(&node.results[spare])
            })
        })
    }
}

fn widen(rewriter: &mut Rewriter, node: &Node, old: &Repeat, sweep: &Sweep) {
    let fields = &sweep.stencil.fields;
    let kept = fields.iter().map(|field| field.current).chain(fields.iter().filter_map(|field| field.earlier));
    let of_fields = |all: &[Value]| kept.clone().map(|at| all[at]).collect_vec();
    let (initial, shape) = (rewriter.get_all(&of_fields(&old.initial)), rewriter.get_all(sweep.shape()));
    let steps = rewriter.build.begin_repeat(rewriter.get(old.count), &initial, |_, _| true);
    rewriter.bind(old.index, steps.index);
    rewriter.bind_all(&of_fields(&old.state), &steps.state);
    rewriter.splice_nodes(&mut Plain, sweep.stencil.preamble.iter().copied());

    let levels = [sweep.stencil.parallel, sweep.columns].into_iter().zip(sweep.shift.map(|shift| shift as i64));
    let (loops, is_written) = begin_whole(rewriter, &shape, levels);
    let (cell, sinks) = (loops.iter().map(|open| open.index).collect_vec(), &sweep.stencil.parallel.sinks);
    let elements = rewriter.branch(is_written, |rewriter, is_written| {
        if !is_written {
            return steps.state[..fields.len()].iter().map(|&field| rewriter.build.read(field, &cell)).collect();
        }
        let (emits, others): (Vec<&Node>, Vec<_>) =
            sweep.nodes.iter().partition(|node| matches!(node.op, Op::Emit { .. }));
        rewriter.splice_nodes(&mut Plain, others);
        let emitted = sinks.iter().cartesian_product(emits).filter_map(|(sink, emit)| match &emit.op {
            Op::Emit { values, .. } if emit.emits_to(sink.id) => Some(rewriter.get(values[0])),
            _ => None,
        });
        emitted.collect()
    });
    let passed_on = fields.iter().zip(&steps.state).filter(|(field, _)| field.earlier.is_some());
    let passed_on = passed_on.map(|(_, &current)| rewriter.build.read(current, &cell)).collect_vec();
    let next = elements.into_iter().chain(passed_on).map(|element| {
        let whole = rewriter.build.write_sink(&loops[0], rewriter.build.element(element), &shape);
        rewriter.build.emit(whole.id, &cell, &[element]);
        whole.results[0]
    });
    let (next, stop) = (next.collect_vec(), rewriter.build.boolean(false));
    loops.into_iter().rev().for_each(|open| rewriter.build.end_loop(open));
    let results = rewriter.build.end_repeat(steps, stop, &next);
    rewriter.bind_all(&of_fields(&node.results), &results);
}
