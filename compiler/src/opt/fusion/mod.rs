//! Joins loops, and reshapes them so that they can be joined. [`fuse`] repeats these passes until none changes anything.

mod accumulate;
mod alternate;
pub mod boxes;
mod bucket;
mod cover;
pub mod hoist;
pub mod inline;
mod interchange;
mod join;
pub mod merge;
mod own_rows;
mod pair_terms;
mod parallelize;
mod remake;
mod share;
mod stencil_terms;
mod steps_inside;
mod wide;

use self::hoist::Worth;
use super::{Apart, unroll};
use crate::ir::Program;

/// Each round fuses one more level of nesting, and real programs settle in a dozen.
const MAX_ROUNDS: usize = 64;

/// Where the loops will run. Some reshaping suits only one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    Cpu,
    Gpu,
    Cluster,
}

/// Fuses until nothing changes. A loop for which `apart` holds is fused only with its like.
pub fn fuse(program: &mut Program, apart: Apart, machine: Machine) {
    // On a cluster an array is shared out by its rows, which must stay as they are.
    let (on_cpu, is_one_machine) = (machine == Machine::Cpu, machine != Machine::Cluster);
    unroll::unroll_lists(program);
    parallelize::parallelize(program, on_cpu);
    accumulate::find_reductions(program);
    cover::drop_covered_bases(program);
    // A step waits until those before it have nothing to do. Views and sole reads hide the patterns that an interchange
    // looks for, and merging would bury them. A cheap map that is hoisted can no longer fuse with its consumer.
    let mut is_yet_to_turn = is_one_machine;
    for _ in 0..MAX_ROUNDS {
        let changed = (inline::inline_views(program) | hoist::hoist_invariants(program, Worth::Costly))
            || inline::inline_single_uses(program, apart)
            || (machine == Machine::Gpu && pair_terms::nest_all_pairs(program, apart))
            || (is_one_machine && boxes::fill_out_boxes(program))
            || (std::mem::take(&mut is_yet_to_turn) && wide::turn_wide_nests(program))
            || interchange::interchange(program, on_cpu)
            || (merge::merge_loops(program, apart, on_cpu) | share::share_sinks(program))
            || remake::remake_for_readers(program, apart, on_cpu)
            || (on_cpu && steps_inside::move_steps_inside(program))
            || stencil_terms::inline_into_stencils(program, apart)
            || (hoist::hoist_invariants(program, Worth::Any) | alternate::alternate_buffers(program));
        if !changed {
            break;
        }
    }
}
