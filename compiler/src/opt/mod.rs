//! IR to IR passes, in the order that `pipeline.rs` gives. `cone`, `cost`, `path` and `running` are analyses that they share.

mod after_exit;
mod best;
mod cone;
mod cost;
mod cpu;
mod dead;
mod fusion;
mod gathered;
mod gpu;
mod jam;
mod linear;
mod localize;
mod memory;
mod offers;
mod parallel;
mod path;
mod running;
mod specialize;
mod tables;
mod unroll;
mod windows;

pub use after_exit::defer_exit_work;
pub use best::tune_best;
pub use cpu::columns::store_by_column;
pub use cpu::dots::sum_by_cell;
pub use cpu::enclose::enclose_small_steps;
pub use cpu::interior::split_interiors;
pub use cpu::outer_products::tile_outer_products;
pub use cpu::segments::flatten_segments;
pub use cpu::transposes::skip_transposes;
pub use dead::remove_dead;
pub use fusion::inline::inline_views;
pub use fusion::{Machine, fuse};
pub use gathered::tabulate_by_key;
pub use gpu::carry::carry_through_sorts;
pub use gpu::crowded::relieve_crowded_buckets;
pub use gpu::in_place::share_passes_in_place;
pub use gpu::kept_rows::make_kept_rows_apart;
pub use gpu::pad::pad_small_sizes;
pub use gpu::products::separate_products;
pub use gpu::reciprocals::multiply_by_reciprocals;
pub use gpu::strips::cut_into_strips;
pub use gpu::unguard::unguard_uneven_loops;
pub use gpu::widen::widen_stencils;
pub use jam::jam;
pub use linear::join_indices;
pub use localize::localize;
pub use memory::plan_memory;
pub use offers::answer_offers;
pub use parallel::fission::part_sequential_loops;
pub use parallel::heavy_rows::take_turns;
pub use parallel::pieces::{Appetite, cut_into_pieces};
pub use parallel::scans::split_scans;
pub use specialize::{sizing_scalars, specialize};
pub use tables::tabulate_invariants;
pub use unroll::unroll_windows;
pub use windows::carry_windows;

use crate::ir::{Node, Pass, Plain, Program, Values};

/// Whether a loop, as it stands, would have to leave the device that its neighbours run on.
pub type Apart<'a> = &'a dyn Fn(&Node, &Values) -> bool;

/// Folds constants, shares equal expressions and removes unused work.
fn simplify(program: &mut Program) {
    apply(program, &mut Plain);
}

fn apply(program: &mut Program, pass: &mut dyn Pass) {
    program.rewrite(pass);
    dead::remove_dead(&mut program.body, &program.values, &program.interface);
}
