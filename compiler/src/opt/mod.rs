//! IR to IR passes. Each exports one function; `pipeline.rs` gives their order.

mod best;
mod dead;
mod hoist;
mod inline;
mod interchange;
mod localize;
mod memory;
mod merge;
mod running;
mod specialize;
mod split;

pub use best::tune_best;
pub use localize::localize;
pub use memory::plan_memory;
pub use specialize::specialize;
pub use split::split_scans;

use crate::ir::{Node, Pass, Plain, Program};

/// Each round fuses one more level of nesting, and real programs settle in a handful.
const MAX_ROUNDS: usize = 24;

/// Fuses until nothing changes. A loop for which `apart` holds is fused only with its like.
pub fn fuse(program: &mut Program, apart: &dyn Fn(&Node) -> bool) {
    for _ in 0..MAX_ROUNDS {
        // Views go first: they hide the access patterns that the other steps look for.
        let mut changed = inline::inline_views(program);
        changed |= interchange::interchange(program);
        changed |= inline::inline_single_uses(program, apart);
        changed |= merge::merge_loops(program, apart);
        // Hoisting comes last, since a loop that has left its consumer's block can no longer fuse with it.
        if !changed && !hoist::hoist_invariants(program) {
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
