//! From the scheduled IR to the LIR. It is written once: a mapping says how loops are wrapped, and nothing here asks
//! which language will be printed.

mod code;
mod control;
mod cpu;
mod gpu;
mod kernel;
mod loops;
mod nodes;
mod place;
mod scans;
mod sinks;

use rustc_hash::{FxHashMap, FxHashSet};

use self::cpu::tiles::Tile;
use self::gpu::atomics::Cache;
use self::gpu::chains::Chain;
use self::gpu::patches::Window;
use self::gpu::teams::Group;
use self::gpu::warps::Waiting;
use self::kernel::OpenKernel;
use self::place::Place;
use self::sinks::Store;
use crate::ir::{Program, SinkId, Value, Values};
use crate::lir::{Expr, Module, Stmt, Type};
use crate::mapping::{Mapping, Sort};

pub fn lower(program: &Program, mappings: &FxHashMap<Value, Mapping>, sorts: &FxHashMap<Value, Sort>) -> Module {
    let mut used = FxHashSet::default();
    program.body.uses(&mut |value| _ = used.insert(value));
    let mut lowering = Lowering {
        used,
        values: &program.values,
        mappings,
        sorts,
        module: Module { name: program.name.clone(), ..Module::default() },
        code: Vec::new(),
        scalars: FxHashMap::default(),
        arrays: FxHashMap::default(),
        kept_rows: FxHashMap::default(),
        stores: FxHashMap::default(),
        kernel: None,
        tile: None,
        group: None,
        window: None,
        chain: None,
        needless_copies: gpu::patches::needless_copies(program, mappings),
        recycled: Vec::new(),
        order: None,
        loaded: FxHashMap::default(),
        row_exists: None,
        waiting: Vec::new(),
        caches: FxHashMap::default(),
    };
    lowering.inputs(program);
    lowering.nodes(&program.body.nodes);
    lowering.outputs(&program.body.results);
    let mut module = Module { main: lowering.code, ..lowering.module };
    gpu::resident::keep_scalars_on_gpu(&mut module);
    module.tidy();
    module
}

struct Lowering<'a> {
    values: &'a Values,
    mappings: &'a FxHashMap<Value, Mapping>,
    /// The native routines that the GPU runs, by their first result.
    sorts: &'a FxHashMap<Value, Sort>,
    /// The values that some node or block names.
    used: FxHashSet<Value>,
    module: Module,
    /// The block being written.
    code: Vec<Stmt>,
    /// A variable or a constant for each scalar. A ramp has the value of its first lane.
    scalars: FxHashMap<Value, Expr>,
    arrays: FxHashMap<Value, Place>,
    /// A GPU thread's copies of rows, by the matrix and the index.
    kept_rows: FxHashMap<(Value, Value), Place>,
    stores: FxHashMap<SinkId, Store<'a>>,
    /// Absent on the host.
    kernel: Option<OpenKernel<'a>>,
    /// Present in the SIMD stage of a loop.
    tile: Option<Tile<'a>>,
    /// Present where a group of GPU threads all run the same row.
    group: Option<Group>,
    /// Present in the steps of a stencil on a GPU.
    window: Option<Window>,
    /// Present in a GPU kernel whose blocks pass running totals on.
    chain: Option<Chain>,
    needless_copies: FxHashSet<Value>,
    /// The sinks of the loop being launched that write over an operand, each with that array.
    recycled: Vec<(SinkId, Value)>,
    /// The iteration of the kernel's outermost loop.
    order: Option<Expr>,
    /// The results of the reads that a GPU thread has made ahead.
    loaded: FxHashMap<Value, Expr>,
    /// Present where a GPU thread may be running a row that is not its own, and must then emit nothing.
    row_exists: Option<Expr>,
    waiting: Vec<Waiting<'a>>,
    caches: FxHashMap<SinkId, Cache>,
}

impl Lowering<'_> {
    fn inputs(&mut self, program: &Program) {
        let mut word = 0;
        for input in &program.interface.inputs {
            let shape = &self.values[input.value].shape;
            for &value in std::iter::once(&input.value).chain(shape) {
                let (element, is_array) = (self.values[value].element, self.values.is_array(value));
                if self.values.constant(value).is_none() && !self.scalars.contains_key(&value) {
                    let var = self.var_for(value, if is_array { Type::Buffer(element) } else { Type::Scalar(element) });
                    self.push(Stmt::Input { var, word });
                    self.module.sizes.extend((value != input.value).then_some(var));
                    match is_array {
                        true => _ = self.arrays.insert(value, Place::whole(var)),
                        false => _ = self.scalars.insert(value, var.into()),
                    }
                }
                word += 1;
            }
        }
    }

    fn outputs(&mut self, results: &[Value]) {
        let words = results.iter().flat_map(|result| std::iter::once(result).chain(&self.values[*result].shape));
        for (word, &value) in words.enumerate() {
            let value = if self.values.is_array(value) { self.arrays[&value].var.into() } else { self.get(value) };
            self.push(Stmt::Output { word, value });
        }
    }
}
