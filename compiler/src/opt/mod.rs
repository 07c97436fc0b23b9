//! IR to IR passes. Each exports one function; `pipeline.rs` gives their order.

mod accumulate;
mod alternate;
mod best;
mod bucket;
mod columns;
mod cone;
mod cost;
mod crowded;
mod dead;
mod dots;
mod enclose;
mod farewell;
mod hoist;
mod inline;
mod interchange;
mod interior;
mod jam;
mod join;
mod linear;
mod localize;
mod memory;
mod merge;
mod offers;
mod outer;
mod parallelize;
mod path;
mod pieces;
mod products;
mod reciprocals;
mod remake;
mod running;
mod segments;
mod share;
mod specialize;
mod split;
mod store;
mod tables;
mod turns;
mod unguard;
mod unroll;
mod widen;
mod windows;

pub use best::tune_best;
pub use columns::store_by_column;
pub use crowded::relieve_crowded_buckets;
pub use dead::remove_dead;
pub use dots::sum_by_cell;
pub use enclose::enclose_small_steps;
pub use farewell::defer_farewells;
pub use inline::inline_views;
pub use interior::split_interiors;
pub use jam::jam;
pub use linear::join_indices;
pub use localize::localize;
pub use memory::plan_memory;
pub use offers::answer_offers;
pub use outer::tile_outer_products;
pub use pieces::{Appetite, cut_into_pieces};
pub use products::separate_products;
pub use reciprocals::multiply_by_reciprocals;
pub use segments::flatten_segments;
pub use specialize::{sizing_scalars, specialize};
pub use split::split_scans;
pub use tables::tabulate_invariants;
pub use turns::take_turns;
pub use unguard::unguard_uneven_loops;
pub use unroll::unroll_windows;
pub use widen::widen_stencils;
pub use windows::carry_windows;

use self::hoist::Worth;
use crate::ir::{Node, Pass, Plain, Program, Values};

/// Whether a loop, as it stands, would have to leave the device that its neighbours run on.
pub type Apart<'a> = &'a dyn Fn(&Node, &Values) -> bool;

/// Each round fuses one more level of nesting, and real programs settle in a dozen.
const MAX_ROUNDS: usize = 64;

/// Fuses until nothing changes. A loop for which `apart` holds is fused only with its like.
pub fn fuse(program: &mut Program, apart: Apart) {
    unroll::unroll_lists(program);
    parallelize::parallelize(program);
    accumulate::find_reductions(program);
    // A step waits until those before it have nothing to do. Views and sole reads hide the patterns that an interchange
    // looks for, and merging would bury them. A cheap map that is hoisted can no longer fuse with its consumer.
    for _ in 0..MAX_ROUNDS {
        let changed = (inline::inline_views(program) | hoist::hoist_invariants(program, Worth::Costly))
            || inline::inline_single_uses(program, apart)
            || interchange::interchange(program)
            || (merge::merge_loops(program, apart) | share::share_sinks(program))
            || remake::remake_for_readers(program, apart)
            || (hoist::hoist_invariants(program, Worth::Any) | alternate::alternate_buffers(program));
        if !changed {
            break;
        }
    }
}

/// Folds constants, shares equal expressions and removes unused work.
fn simplify(program: &mut Program) {
    apply(program, &mut Plain);
}

fn apply(program: &mut Program, pass: &mut dyn Pass) {
    program.rewrite(pass);
    dead::remove_dead(&mut program.body, &program.values, &program.interface);
}
