//! Prints C++ for the CPU and CUDA for the GPU, as two dialects of one printer.

mod expr;
mod polls;
mod stmt;
pub mod tables;
mod watch;

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::names::Names;
use super::writer::Writer;
use crate::Sources;
use crate::ir::Interface;
use crate::lir::{Intrinsic, Kernel, Module, SortStep, Stmt, Type, Var};
use crate::pipeline::DeviceCode;
use crate::target::Cpu;

const ABI: &str = include_str!("../../../support/abi.h");
const SCALAR: &str = include_str!("../../../support/scalar.h");
const HOST: &str = include_str!("../../../support/host.h");
const MATH: &str = concat!(
    include_str!("../../../support/math_basics.h"),
    include_str!("../../../support/math.h"),
    include_str!("../../../support/math_widths.h")
);
const LANES: &str = include_str!("../../../support/lanes.h");
const LANE_TRUTHS: &str = include_str!("../../../support/lane_truths.h");
const LANE_DIVISION: &str = include_str!("../../../support/lane_division.h");
const LANE_MASKS: &str = include_str!("../../../support/lane_masks.h");
const LANE_MEMORY: &str = include_str!("../../../support/lane_memory.h");
const LANE_SHORTS: &str = include_str!("../../../support/lane_shorts.h");
const LANE_TURNS: &str = include_str!("../../../support/lane_turns.h");
const DEVICE: &str = include_str!("../../../support/device.cuh");
const DOUBLES: &str = include_str!("../../../support/doubles.cuh");
const SORT: &str = include_str!("../../../support/sort.cuh");
const TENSOR: &str = include_str!("../../../support/tensor.cuh");

const RESERVED: [&str; 7] = ["u8", "i32", "u32", "i64", "u64", "f32", "f64"];

/// The time that a C++ compiler takes at `-O2` grows faster than a function's length, and past this it shows.
const LONG_FUNCTION: usize = 3000;

/// A kernel that needs more shared memory than this gets all of it from its launch.
const DECLARED_SHARED_BYTES: usize = 48 << 10;

/// Stands in the source of a program that should be compiled with less effort.
pub const LONG_PROGRAM: &str = "#define RD_LONG_PROGRAM";

/// Stands in the source of a program with several long chains of arithmetic side by side, which should be interleaved.
pub const LONG_CHAINS: &str = "#define RD_LONG_CHAINS";

/// The host's control flow and the CPU's kernels.
pub fn cpp(module: &Module, interface: &Interface, sources: &Sources, cpu: Cpu) -> String {
    let mut printer = Printer::new(module, interface, sources, false);
    for (number, kernel) in module.kernels.iter().enumerate().filter(|(_, kernel)| kernel.threads.is_none()) {
        printer.cpu_kernel(number, kernel);
    }
    printer.out.open("static void rd_main(rd_context* rd_run, const rd_word* rd_inputs, rd_word* rd_results)");
    printer.is_outermost = true;
    printer.block(&module.main);
    printer.out.close();
    printer.out.line("");
    printer.out.open("extern \"C\" int raddle_main(rd_context* run, const rd_word* inputs, rd_word* results)");
    printer.out.line("return rd_guarded([&] { rd_main(run, inputs, results); });");
    printer.out.close();

    let mut support = vec![ABI.to_owned(), SCALAR.to_owned(), HOST.to_owned()];
    if [&module.main]
        .into_iter()
        .chain(module.kernels.iter().map(|kernel| &kernel.body))
        .any(|body| count(body, |_| true) > LONG_FUNCTION)
    {
        support.insert(0, LONG_PROGRAM.to_owned());
    }
    support.extend(module.has_long_chains.then(|| LONG_CHAINS.to_owned()));
    support.extend((!printer.math.is_empty()).then(|| MATH.to_owned()));
    if printer.uses_lanes {
        support.extend([
            format!("#define RD_REGISTER_BYTES {}\n{LANES}", cpu.vector_bytes),
            LANE_TRUTHS.to_owned(),
            LANE_MASKS.to_owned(),
            LANE_DIVISION.to_owned(),
            LANE_MEMORY.to_owned(),
            LANE_TURNS.to_owned(),
        ]);
        support.extend(printer.uses_shorts.then(|| LANE_SHORTS.to_owned()));
        let lifted = printer.math.iter().map(|(name, is_binary)| match is_binary {
            true => format!("RD_BINARY({name}, {name}(a, b))\n"),
            false => format!("RD_UNARY({name}, {name}(a))\n"),
        });
        support.push(lifted.collect());
    }
    printer.finish(&support.join("\n"))
}

/// The GPU's kernels.
pub fn cuda(module: &Module, interface: &Interface, sources: &Sources) -> DeviceCode {
    let (mut printer, mut kernels) = (Printer::new(module, interface, sources, true), Vec::<(String, usize)>::new());
    let steps = module.kernels.iter().map(sort_step).collect_vec();
    for (number, kernel) in module.kernels.iter().enumerate() {
        let twin = steps[..number].iter().position(|step| step.is_some() && *step == steps[number]);
        if let Some(at) = twin.and_then(|twin| kernels.iter().position(|(name, _)| name == printer.names.kernel(twin)))
        {
            kernels.push(kernels[at].clone());
        } else if let Some(threads) = kernel.threads {
            printer.shared_used = (shared_bytes(&kernel.body) > DECLARED_SHARED_BYTES).then_some(0);
            printer.gpu_kernel(number, kernel, threads);
            kernels.push((printer.names.kernel(number).to_owned(), printer.shared_used.unwrap_or(0)));
        }
    }
    let rows = tables::definitions(|name| printer.double_math.contains(name));
    let mut support = vec![ABI, SCALAR, DEVICE];
    if !rows.is_empty() {
        support.extend([&rows, DOUBLES]);
    }
    support.extend(steps.iter().any(Option::is_some).then_some(SORT));
    support.extend(printer.uses_tensor_cores.then_some(TENSOR));
    DeviceCode { source: printer.finish(&support.join("\n")), kernels }
}

/// All that tells one kernel of a sort from another.
fn sort_step(kernel: &Kernel) -> Option<(SortStep, Vec<Type>)> {
    let Stmt::Do(Intrinsic::Sort(step), arguments) = kernel.body.last()? else { return None };
    Some((*step, arguments.iter().map(|argument| argument.ty).collect()))
}

fn count(block: &[Stmt], test: fn(&Stmt) -> bool) -> usize {
    let inner = |statement: &Stmt| match statement {
        Stmt::If { then, otherwise, .. } => count(then, test) + count(otherwise, test),
        Stmt::For(range) => count(&range.body, test),
        _ => 0,
    };
    block.iter().map(|statement| usize::from(test(statement)) + inner(statement)).sum()
}

fn shared_bytes(block: &[Stmt]) -> usize {
    let own = |statement: &Stmt| match statement {
        Stmt::If { then, otherwise, .. } => shared_bytes(then) + shared_bytes(otherwise),
        Stmt::For(range) => shared_bytes(&range.body),
        Stmt::Array { var, cells, shared: true } => (cells * var.ty.element().bytes()).next_multiple_of(16),
        _ => 0,
    };
    block.iter().map(own).sum()
}

struct Printer<'a> {
    module: &'a Module,
    interface: &'a Interface,
    sources: &'a Sources,
    names: Names,
    out: Writer,
    is_cuda: bool,
    uses_lanes: bool,
    uses_shorts: bool,
    /// The bytes laid out so far, in a kernel that gets its shared memory from its launch.
    shared_used: Option<usize>,
    uses_tensor_cores: bool,
    /// The functions called from `math.h`, and whether each takes two arguments.
    math: BTreeSet<(String, bool)>,
    /// Those of them that are called on an `f64`.
    double_math: BTreeSet<String>,
    /// The buffer that each of the host's pointers was opened from.
    buffers: FxHashMap<Var, Var>,
    /// Whether this is the host's code, outside every loop.
    is_outermost: bool,
}

impl<'a> Printer<'a> {
    fn new(module: &'a Module, interface: &'a Interface, sources: &'a Sources, is_cuda: bool) -> Self {
        let (names, out) = (Names::new(module, &RESERVED), Writer::default());
        Self {
            module,
            interface,
            sources,
            names,
            out,
            is_cuda,
            uses_lanes: false,
            uses_shorts: false,
            uses_tensor_cores: false,
            shared_used: None,
            math: BTreeSet::new(),
            double_math: BTreeSet::new(),
            buffers: FxHashMap::default(),
            is_outermost: false,
        }
    }

    fn finish(self, support: &str) -> String {
        let title = "// Generated by Raddle. The program follows its support code, from the line \"The program\".";
        format!("{title}\n\n{support}\n// The program\n\n{}", self.out.finish())
    }

    fn cpu_kernel(&mut self, number: usize, kernel: &Kernel) {
        self.name_node(kernel.chunk);
        let parameters = self.parameters("rd_context* rd_run", [&kernel.chunk].into_iter().chain(&kernel.parameters));
        self.out
            .open(format_args!("__attribute__((noinline)) static void {}({parameters})", self.names.kernel(number)));
        if count(&kernel.body, |statement| matches!(statement, Stmt::Allocate { .. })) > 0 {
            self.out.line("rd_locals rd_own{rd_run};");
        }
        self.block(&kernel.body);
        self.out.close();
        self.out.line("");
    }

    fn gpu_kernel(&mut self, number: usize, kernel: &Kernel, threads: usize) {
        self.name_node(kernel.chunk);
        let (name, parameters) =
            (self.names.kernel(number).to_owned(), self.parameters("rd_device_state* rd_run", &kernel.parameters));
        let bounds = std::iter::once(threads).chain(kernel.resident).join(", ");
        self.out.open(format_args!("extern \"C\" __global__ void __launch_bounds__({bounds}) {name}({parameters})"));
        // A kernel that prints starts only on a sound device, and must not lose the lines before its own fault.
        if !kernel.prints {
            // Another stream may fault at any time, and threads that share memory must all stay or all leave.
            let test =
                if shared_bytes(&kernel.body) > 0 { "__syncthreads_count(rd_run->faulted)" } else { "rd_run->faulted" };
            self.out.line(format_args!("if ({test}) return;"));
        }
        self.out.line(format_args!("const i64 {} = blockIdx.x;", self.names.get(kernel.chunk)));
        for &pointer in kernel.parameters.iter().filter(|var| matches!(var.ty, Type::Pointer(_))) {
            self.out.line(format_args!("{0} = rd_aligned({0});", self.names.get(pointer)));
        }
        self.block(&kernel.body);
        self.out.close();
        self.out.line("");
    }

    fn parameters<'v>(&mut self, first: &str, rest: impl IntoIterator<Item = &'v Var>) -> String {
        let rest = rest.into_iter().map(|&var| {
            let restrict = if matches!(var.ty, Type::Pointer(_)) { " __restrict__" } else { "" };
            format!("{}{restrict} {}", self.type_name(var.ty), self.names.get(var))
        });
        [first.to_owned()].into_iter().chain(rest).join(", ")
    }
}
