//! The passes from staged IR to generated source, in order.

use std::num::NonZeroUsize;

use raddle_value::Scalar;

use crate::effort::{self, Effort};
use crate::emit::{c, scala};
use crate::ir::{Interface, Node, Program, Values};
use crate::lower::lower;
use crate::opt::Appetite;
use crate::schedule::{Schedule, obstacle};
use crate::span::Span;
use crate::target::Target;
use crate::{Sources, opt, work};

/// What is known about one of [`Interface::inputs`] when compiling.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Known {
    #[default]
    Nothing,
    Scalar(Scalar),
    Shape(Vec<Option<usize>>),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// One for each input; missing ones are `Nothing`.
    pub known: Vec<Known>,
    /// Makes a constant of all that is known, as `build` does. Otherwise only small sizes become constants, and the
    /// code also serves other row counts. Either way it takes every input.
    pub fix_all: bool,
}

pub struct Compiled {
    pub interface: Interface,
    /// C++ that defines `raddle_main`, or Scala.
    pub host: String,
    /// Present for CUDA, even with no kernels.
    pub device: Option<DeviceCode>,
    pub schedule: Vec<Placement>,
    /// The scheduled graph, for Graphviz.
    pub graph: String,
    pub effort: Effort,
}

impl Compiled {
    /// How many of a GPU's streams it uses.
    pub fn streams(&self) -> NonZeroUsize {
        NonZeroUsize::MIN.saturating_add(self.schedule.iter().filter_map(|node| node.stream).max().unwrap_or(0))
    }
}

pub struct DeviceCode {
    pub source: String,
    /// The `extern "C"` name of each kernel, in the order of their numbers, and the bytes of shared memory that each
    /// launch must ask for.
    pub kernels: Vec<(String, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu,
    /// Of a Spark application.
    Driver,
    Executors,
}

/// One scheduled node.
#[derive(Clone, Debug)]
pub struct Placement {
    /// What it computes, such as `sums, counts`.
    pub name: String,
    pub device: Device,
    pub stream: Option<usize>,
    /// The source fused into it.
    pub spans: Vec<Span>,
    /// The earlier nodes whose results it uses.
    pub needs: Vec<usize>,
    /// Whether it is in a sequential loop.
    pub is_repeated: bool,
    /// Why it is not on the GPU or, for a CPU target, not vectorised.
    pub reason: Option<String>,
    /// Whether the GPU cannot run it, as opposed to it being too small to gain.
    pub declined: bool,
    /// The earlier nodes that it needs, by their numbers, each with why the two were not fused.
    pub unfused: Vec<(usize, &'static str)>,
    /// How it is mapped to the hardware, a phrase each.
    pub mapping: Vec<String>,
}

/// Sees the program after staging and after each pass, with the pass's name.
pub type Trace<'a> = &'a mut dyn FnMut(&str, &Program);

pub fn compile(mut program: Program, sources: &Sources, options: &Options, trace: Trace) -> Compiled {
    optimise(&mut program, options, trace);
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || {
        opt::join_indices(&mut program);
        let schedule = Schedule::new(&program, options.target);
        let mut module = lower(&program, &schedule.mappings, &schedule.sorts);
        if matches!(options.target, Target::Cpp(_)) {
            module.open_around_loops();
        }
        let interface = Interface { work: work::sites(&module, &schedule), ..program.interface.clone() };
        let (host, device) = match options.target {
            Target::Cpp(cpu) => (c::cpp(&module, &interface, sources, cpu), None),
            Target::Cuda(cpu, _) => {
                (c::cpp(&module, &interface, sources, cpu), Some(c::cuda(&module, &interface, sources)))
            }
            Target::Scala(cpu) => (scala::scala(&module, &interface, sources, cpu), None),
        };
        let effort = effort::estimate(&program, &options.known, &schedule.mappings, &schedule.sorts);
        Compiled { effort, interface, host, device, schedule: schedule.placements(), graph: schedule.dot() }
    })
}

/// Only what keeps slices from being copied, which would give the interpreter the wrong complexity.
pub fn prepare_to_interpret(program: &mut Program, trace: Trace) {
    let views = |program: &mut Program| _ = opt::inline_views(program);
    run(&[("stage", true, &|_| {}), ("windows", true, &opt::carry_windows), ("views", true, &views)], program, trace);
}

/// The passes that rewrite the IR. The interpreter can run the program after any of them.
pub fn optimise(program: &mut Program, options: &Options, trace: Trace) {
    let on_gpu = matches!(options.target, Target::Cuda(..));
    let needs_cpu = |node: &Node, values: &Values| on_gpu && obstacle(node, values).is_some();
    let cpu = if let Target::Cpp(cpu) | Target::Scala(Some(cpu)) = options.target { Some(cpu) } else { None };
    let (always, in_lanes) = (true, cpu.is_some());
    let has_fast_f64 = matches!(options.target, Target::Cuda(_, gpu) if gpu.has_fast_f64());
    let appetite = match options.target {
        Target::Cpp(_) => &CPU_APPETITE,
        Target::Cuda(..) => &GPU_APPETITE,
        Target::Scala(_) => &JVM_APPETITE,
    };
    let machine = if on_gpu { opt::Machine::Gpu } else { opt::Machine::Cpu };
    let fuse_if = |has_changed: bool, program: &mut Program| {
        if has_changed {
            opt::fuse(program, &needs_cpu, machine);
        }
    };
    let passes: &[Pass] = &[
        ("stage", always, &|_| {}),
        ("specialize", always, &|program| opt::specialize(program, &options.known, options.fix_all)),
        ("offers", always, &|program| opt::answer_offers(program, &|feature| options.target.has(feature))),
        ("windows", always, &opt::carry_windows),
        ("transposes", always, &opt::skip_transposes),
        ("fuse", always, &|program| opt::fuse(program, &needs_cpu, machine)),
        ("fission", always, &|program| fuse_if(opt::part_sequential_loops(program, appetite), program)),
        ("heavy-rows", always, &|program| fuse_if(opt::take_turns(program, appetite), program)),
        ("after-exit", always, &opt::defer_exit_work),
        ("tables", always, &opt::tabulate_invariants),
        ("gathered", !on_gpu, &opt::tabulate_by_key),
        ("kept-rows", on_gpu, &opt::make_kept_rows_apart),
        ("products", on_gpu, &opt::separate_products),
        ("pad", on_gpu, &opt::pad_small_sizes),
        ("widen", on_gpu, &opt::widen_stencils),
        ("buckets", on_gpu, &opt::relieve_crowded_buckets),
        ("carry", on_gpu, &opt::carry_through_sorts),
        ("unguard", on_gpu, &opt::unguard_uneven_loops),
        ("in-place", on_gpu, &opt::share_passes_in_place),
        ("strips", on_gpu, &opt::cut_into_strips),
        ("pieces", always, &|program| opt::cut_into_pieces(program, appetite)),
        ("split-scans", always, &|program| opt::split_scans(program, on_gpu)),
        ("segments", cpu.is_some_and(|cpu| !cpu.on_jvm), &opt::flatten_segments),
        ("dots", in_lanes, &opt::sum_by_cell),
        ("outer-products", in_lanes, &|program| cpu.into_iter().for_each(|cpu| opt::tile_outer_products(program, cpu))),
        ("columns", in_lanes, &opt::store_by_column),
        ("interiors", in_lanes, &opt::split_interiors),
        ("enclose", !on_gpu, &opt::enclose_small_steps),
        ("localize", always, &opt::localize),
        ("unroll", in_lanes, &opt::unroll_windows),
        ("tune-best", always, &|program| opt::tune_best(program, !on_gpu)),
        ("jam", always, &|program| opt::jam(program, !on_gpu, &needs_cpu)),
        ("reciprocals", has_fast_f64, &opt::multiply_by_reciprocals),
        ("memory", always, &opt::plan_memory),
    ];
    run(passes, program, trace);
}

pub(crate) fn run(passes: &[Pass], program: &mut Program, trace: Trace) {
    for (name, _, pass) in passes.iter().filter(|pass| pass.1) {
        stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || {
            pass(program);
            trace(name, program);
            debug_assert_eq!(program.verify(), Ok(()), "after the pass `{name}`");
        });
    }
}

/// Its name, whether it runs for this target, and what it does.
pub(crate) type Pass<'a> = (&'a str, bool, &'a dyn Fn(&mut Program));

/// Passes recurse once for each nested block, and staging limits the nesting.
pub(crate) const STACK_BYTES: usize = 64 << 20;

const CPU_APPETITE: Appetite = Appetite {
    rows: 128,
    turns: 32,
    stored_rounds: 1 << 15,
    piece_work: 262_144.0,
    flat_maps: false,
    has_tiles: false,
    columns_per_row: 64,
    short_row: None,
    seeks_giants: true,
};
/// Each further loop is slow until the JIT has come to it.
const JVM_APPETITE: Appetite = Appetite { seeks_giants: false, ..CPU_APPETITE };
const GPU_APPETITE: Appetite = Appetite {
    rows: 16384,
    turns: 1024,
    stored_rounds: 1 << 20,
    piece_work: 16384.0,
    flat_maps: true,
    has_tiles: true,
    columns_per_row: 1,
    short_row: Some(32),
    seeks_giants: false,
};
