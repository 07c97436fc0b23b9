//! The border between the host and a kernel, and the memory that each side allocates.

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use super::code::INDEX;
use super::place::Place;
use super::sinks::Store;
use crate::ir::{BinaryOp, Loop, Node, Sink, Value};
use crate::lir::{Access, Expr, Intrinsic, Kernel, Stmt, Type, Var};
use crate::mapping::{Bound, Mapping, PADDED_LANES, Split, capacity, padded_length};

pub struct OpenKernel<'a> {
    pub mapping: &'a Mapping,
    pub outermost: &'a Loop,
    /// Whether most of what it reads is expected to be in cache already.
    pub is_cached: bool,
    /// Whether the rows of a tile are now being taken one by one.
    pub is_late: bool,
    /// For each stream of the mapping's lookahead, the next cell to prefetch.
    pub cursors: Vec<Var>,
    pub inside: FxHashSet<Value>,
    pub chunk: Var,
    /// The shared memory that its warps' arrays have taken.
    pub team_bytes: usize,
    threads: Option<usize>,
    prints: bool,
    /// Where the host wants the arrays that the kernel makes.
    destinations: FxHashMap<Value, Place>,
    prologue: Vec<Stmt>,
    /// What the host has for the scalars that the loop uses.
    on_host: FxHashMap<Value, Expr>,
    /// Each divisor, and the variable in which the host leaves its reciprocal.
    reciprocals: Vec<(Expr, Var)>,
    /// The local arrays that are not on the stack, each with its cells for one thread.
    pub scratch: Vec<(Var, Vec<Expr>)>,
}

/// A kernel that has been written, and can be run.
pub struct Written {
    pub kernel: usize,
    /// What the host allocates for a GPU, with the cells for one block.
    scratch: Vec<(Var, Vec<Expr>)>,
}

/// One loop that the host runs.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub node: &'a Node,
    pub parallel: &'a Loop,
    pub mapping: &'a Mapping,
}

impl Launch<'_> {
    pub fn on_gpu(self) -> bool {
        self.mapping.on_gpu()
    }
}

impl OpenKernel<'_> {
    pub fn is_outer(&self, value: Value) -> bool {
        !self.inside.contains(&value)
    }
}

impl Written {
    /// As a float, which cannot overflow.
    pub fn scratch_bytes(&self) -> Expr {
        let bytes = self.scratch.iter().map(|(var, sizes)| {
            sizes.iter().fold(Expr::real(var.ty.element().bytes() as f64), |bytes, size| {
                bytes * size.clone().cast(ScalarType::F64)
            })
        });
        bytes.fold(Expr::real(1.0), |sum, bytes| sum + bytes)
    }
}

impl<'a> Lowering<'a> {
    /// Gives those of the `dying` arrays whose memory has gone to its results.
    pub(super) fn launch(&mut self, launch: Launch<'a>, dying: &[Value]) -> Vec<Value> {
        let Launch { node, parallel, .. } = launch;
        let owned = dying.iter().copied().filter(|array| self.arrays.get(array).is_some_and(|place| place.is_owned));
        self.recycled.extend(self.recyclable(launch, &owned.collect_vec()));
        let recycled = self.recycled.clone();
        let written_over = |sink: &Sink| recycled.iter().find(|pair| pair.0 == sink.id).map(|pair| pair.1);
        let spared = parallel.sinks.iter().filter_map(|sink| written_over(sink).and(sink.base())).collect_vec();
        self.code.extend(launch.on_gpu().then_some(Stmt::Stream(launch.mapping.stream)));
        let buffers = self.open_operands(node, launch.on_gpu(), |array| !spared.contains(&array));
        let mut results = Vec::new();
        for sink in &parallel.sinks {
            let base = written_over(sink).or(sink.base());
            let places = sink.results.iter().map(|&result| {
                if let Some((base, buffer)) = buffers.iter().find(|(array, _)| base == Some(*array)) {
                    results.push((result, buffer.clone()));
                    return self.arrays[base].clone();
                }
                let buffer = self.allocate(
                    &self.name_of(result, "result"),
                    self.values[result].element,
                    self.get_all(&sink.shape),
                );
                results.push((result, buffer.clone()));
                Place::whole(self.open(buffer.var, launch.on_gpu(), Access::Overwrite))
            });
            let store = Store::new(sink, places.collect());
            self.stores.insert(sink.id, store);
        }

        match &launch.mapping.split {
            Split::Whole => self.launch_whole(launch),
            Split::Chunks => self.launch_chunks(launch),
            Split::Blocks(blocks) => self.launch_blocks(launch, blocks),
            Split::Product(tiling) => self.launch_product(launch, tiling),
            Split::Waves | Split::Patches(_) => unreachable!("its sequential loop launches it"),
        }
        self.arrays.extend(buffers);
        for (result, buffer) in results {
            if self.values.is_array(result) {
                self.arrays.insert(result, buffer);
            } else {
                let var = self.snapshot(&self.name_of(result, "total"), buffer.read(0.into()));
                self.scalars.insert(result, var.into());
                self.release(&buffer);
            }
        }
        self.recycled.drain(..).map(|pair| pair.1).collect()
    }

    pub(super) fn launch_of(&self, node: &'a Node) -> Option<Launch<'a>> {
        node.as_loop().map(|parallel| Launch { node, parallel, mapping: &self.mappings[&parallel.index] })
    }

    /// Binds the arrays that a node uses to pointers, and gives back their buffers.
    pub(super) fn open_operands(
        &mut self,
        node: &Node,
        on_gpu: bool,
        is_wanted: impl Fn(Value) -> bool,
    ) -> Vec<(Value, Place)> {
        let (mut overwritten, used) = (node.overwrites(), node.free_values(self.values));
        overwritten.extend(self.recycled.iter().map(|pair| pair.1));
        let arrays = used.into_iter().filter(|&value| self.values.is_array(value) && is_wanted(value));
        let buffers = arrays.map(|array| (array, self.arrays[&array].clone())).collect_vec();
        for (array, buffer) in &buffers {
            let access = if overwritten.contains(array) { Access::Update } else { Access::Read };
            let pointer = self.open(buffer.var, on_gpu, access);
            self.arrays.insert(*array, Place::whole(pointer));
        }
        buffers
    }

    fn launch_whole(&mut self, launch: Launch<'a>) {
        let outputs = launch
            .parallel
            .sinks
            .iter()
            .flat_map(|sink| sink.results.iter().copied().zip(self.stores[&sink.id].places.clone()));
        let (arrays, scalars): (Vec<_>, Vec<_>) = outputs.partition(|&(result, _)| self.values.is_array(result));
        let written = self.write_kernel(launch, "", launch.on_gpu().then_some(1), |this, _| {
            this.kernel.iter_mut().for_each(|kernel| kernel.destinations.extend(arrays.iter().cloned()));
            this.inner_loop(launch.parallel);
            scalars.iter().for_each(|(result, place)| this.write(place, 0.into(), this.get(*result)));
        });
        self.run(written, 1.into());
    }

    /// The stores that hold the results of a launch's reductions.
    pub(super) fn reductions(&self, launch: Launch) -> Vec<Store<'a>> {
        let sinks = launch.parallel.sinks.iter().filter(|sink| sink.operator().is_some());
        sinks.map(|sink| self.stores[&sink.id].clone()).collect()
    }

    /// Pointers, not yet allocated, to a partial result for each chunk.
    pub(super) fn partials(&mut self, sink: &'a Sink) -> Store<'a> {
        let is_long = self.is_float_sum(sink);
        let places = sink.results.iter().zip(self.total_types(sink, is_long)).map(|(&result, element)| {
            Place::whole(self.var(&format!("{}_partials", self.name_of(result, "total")), Type::Pointer(element)))
        });
        Store { is_long, ..Store::new(sink, places.collect()) }
    }

    /// Gives a pointer its memory, and returns the buffer to release.
    pub(super) fn provide(&mut self, pointer: Var, sizes: Vec<Expr>, on_gpu: bool) -> Place {
        let buffer = self.allocate(&self.module.names[pointer.id as usize].clone(), pointer.ty.element(), sizes);
        self.push(Stmt::Open { var: pointer, buffer: buffer.var, on_gpu, access: Access::Overwrite });
        buffer
    }

    /// `write` gets the number of the chunk. The kernel's parameters are whatever it uses of the host's variables.
    pub(super) fn write_kernel(
        &mut self,
        launch: Launch<'a>,
        role: &str,
        threads: Option<usize>,
        write: impl FnOnce(&mut Self, Expr),
    ) -> Written {
        let (chunk, prints) = (self.var("chunk", INDEX), role.is_empty() && launch.node.prints());
        let used = launch.node.free_values(self.values).into_iter();
        let on_host = used.filter_map(|value| Some((value, self.scalars.get(&value)?.clone()))).collect();
        self.kernel = Some(OpenKernel {
            mapping: launch.mapping,
            outermost: launch.parallel,
            is_cached: false,
            is_late: false,
            cursors: Vec::new(),
            inside: launch.node.definitions(self.values),
            chunk,
            team_bytes: 0,
            threads,
            prints,
            destinations: FxHashMap::default(),
            prologue: Vec::new(),
            on_host,
            reciprocals: Vec::new(),
            scratch: Vec::new(),
        });
        let body = self.nested(|this| write(this, chunk.into()));
        let OpenKernel { mut prologue, mut scratch, reciprocals, .. } =
            self.kernel.take().expect("it was opened above");
        self.code.extend(reciprocals.into_iter().map(|(divisor, var)| Stmt::Let(var, reciprocal_of(divisor))));
        let mut epilogue = Vec::new();
        match threads {
            Some(threads) => scratch.iter_mut().for_each(|(_, sizes)| sizes.push(threads.into())),
            None => scratch.drain(..).for_each(|(var, sizes)| {
                prologue.push(Stmt::Allocate { var, sizes });
                epilogue.push(Stmt::Release(var));
            }),
        }
        let name = format!("{role} {} kernel", launch.node.title(self.values));
        let body = [prologue, body, epilogue].concat();
        if launch.mapping.has_brief_chunks(launch.node, launch.parallel, self.values) {
            self.module.brief.push(chunk.id..self.module.names.len() as u32);
        }
        self.module.kernels.push(Kernel { prints, ..Kernel::new(name, threads, chunk, body) });
        Written { kernel: self.module.kernels.len() - 1, scratch }
    }

    pub(super) fn run(&mut self, Written { kernel, scratch }: Written, chunks: Expr) {
        let buffers = scratch
            .into_iter()
            .map(|(pointer, sizes)| self.provide(pointer, [sizes, vec![chunks.clone()]].concat(), true));
        let buffers = buffers.collect_vec();
        self.push(Stmt::Run { kernel, chunks });
        buffers.iter().for_each(|buffer| self.release(buffer));
    }

    pub(super) fn keep_resident(&mut self, written: &Written, blocks: usize) {
        self.module.kernels[written.kernel].resident = Some(blocks.max(1));
    }

    /// On a GPU, a quotient or remainder of an index by a size that the host knows, without a division.
    pub(super) fn divide_by_size(&mut self, op: BinaryOp, index: Value, size: Value) -> Option<Expr> {
        let (values, kernel) = (self.values, self.kernel.as_ref().filter(|kernel| kernel.mapping.on_gpu())?);
        let is_natural =
            values[index].element == ScalarType::I64 && values[index].range.0 >= 0 && values[size].range.0 > 0;
        let is_known = values.constant(size).is_some() || kernel.on_host.contains_key(&size);
        (is_natural && is_known && values.fits_i32(size) && !values.fits_i32(index)).then_some(())?;
        let divisor = kernel.on_host.get(&size).cloned().unwrap_or_else(|| self.get(size));
        let reciprocal = match kernel.reciprocals.iter().find(|known| known.0 == divisor) {
            _ if divisor.as_constant().is_some() => reciprocal_of(divisor),
            Some(&(_, var)) => var.into(),
            None => {
                let var = self.var("reciprocal", Type::Scalar(ScalarType::U64));
                self.kernel.as_mut()?.reciprocals.push((divisor, var));
                var.into()
            }
        };
        Some(Expr::intrinsic(INDEX, Intrinsic::BySize(op), vec![self.get(index), self.get(size), reciprocal]))
    }

    /// A quotient that is only squared, by a reciprocal that is found once. On a CPU, the C++ compiler hoists that.
    pub(super) fn quotient_to_square(&mut self, a: Value, b: Value, quotient: Value) -> Option<Expr> {
        let kernel = self.kernel.as_ref().filter(|kernel| kernel.mapping.quotients.squared.contains(&quotient))?;
        if !kernel.mapping.on_gpu() {
            let (a, b) = (self.get(a), self.get(b));
            return a
                .ty
                .lanes()
                .map(|_| Expr::intrinsic(a.ty, Intrinsic::QuotientToSquare, vec![a.clone(), b.spread(a.ty)]));
        }
        let divisor = self.values.constant(b).map(Expr::from).or_else(|| kernel.on_host.get(&b).cloned())?;
        let (ty, reciprocal) = (divisor.ty, self.var("reciprocal", divisor.ty));
        let found = Expr::intrinsic(ty, Intrinsic::ScaledReciprocal, vec![divisor.clone()]);
        self.kernel.as_mut()?.prologue.push(Stmt::Let(reciprocal, found));
        Some(Expr::intrinsic(ty, Intrinsic::QuotientToSquare, vec![self.get(a), divisor, reciprocal.into()]))
    }

    pub(super) fn kernel(&self) -> &OpenKernel<'a> {
        self.kernel.as_ref().expect("only code in a kernel asks")
    }

    pub(super) fn open(&mut self, buffer: Var, on_gpu: bool, access: Access) -> Var {
        let name = format!("{}_at", self.module.names[buffer.id as usize]);
        let var = self.var(&name, Type::Pointer(buffer.ty.element()));
        self.push(Stmt::Open { var, buffer, on_gpu, access });
        var
    }

    pub(super) fn allocate(&mut self, name: &str, element: ScalarType, sizes: Vec<Expr>) -> Place {
        let var = self.var(name, if self.kernel.is_some() { Type::Pointer(element) } else { Type::Buffer(element) });
        self.push(Stmt::Allocate { var, sizes });
        Place::owned(var)
    }

    /// Room for an array, which is bound to it.
    pub(super) fn new_array(&mut self, array: Value) -> Place {
        let (info, lanes) = (&self.values[array], self.tile.as_ref().map(|tile| tile.count));
        let wanted = self.kernel.as_ref().and_then(|kernel| kernel.destinations.get(&array).cloned());
        let name = self.name_of(array, "array");
        let place = wanted.unwrap_or_else(|| match self.dealt_width(array) {
            Some(width) => self.new_dealt(&name, info.element, &info.shape, width),
            None if self.is_team_array(array) => self.new_team_array(array),
            None => self.new_local(&name, info.element, &info.shape, lanes),
        });
        self.arrays.insert(array, place.clone());
        place
    }

    pub(super) fn has_fixed_room(&self, array: Value) -> bool {
        self.capacities(&self.values[array].shape).is_some()
    }

    /// Small arrays go on the stack, those that a kernel can size in advance in scratch, and the rest on the heap.
    pub(super) fn new_local(
        &mut self,
        name: &str,
        element: ScalarType,
        shape: &[Value],
        lanes: Option<usize>,
    ) -> Place {
        let may_pad = lanes.is_none() && self.kernel.as_ref().is_some_and(|kernel| kernel.mapping.is_native_cpu());
        if let Some(length) = padded_length(shape, self.values).filter(|_| may_pad) {
            let room = vec![length.next_multiple_of(PADDED_LANES).into()];
            return Place { padded_from: Some(length), ..self.new_sized(name, element, room, None) };
        }
        match self.capacities(shape) {
            Some(sizes) => self.new_sized(name, element, sizes, lanes),
            None => self.allocate(name, element, self.get_all(shape)),
        }
    }

    pub(super) fn new_sized(
        &mut self,
        name: &str,
        element: ScalarType,
        mut sizes: Vec<Expr>,
        lanes: Option<usize>,
    ) -> Place {
        sizes.extend(lanes.map(Expr::from));
        let cells = sizes.iter().try_fold(1_usize, |cells, size| cells.checked_mul(size.as_integer()? as usize));
        let var = self.var(name, Type::Pointer(element));
        let place = Place { lanes, mask: self.mask(), ..Place::at(var, 0, lanes.unwrap_or(1)) };
        if let Some(cells) = cells.filter(|&cells| cells < self.kernel().mapping.stack_bytes() / element.bytes()) {
            self.push(Stmt::Array { var, cells: cells.max(1), shared: false });
            return place;
        }
        let start = self.var("start", INDEX);
        let Some(kernel) = &mut self.kernel else { return place };
        kernel.scratch.push((var, sizes.clone()));
        let Some(threads) = kernel.threads else { return place };
        // Neighbouring threads' cells lie side by side, unless an array may be printed, which needs it in one piece.
        let (cells, scale) = (Expr::product(sizes), if kernel.prints { 1 } else { threads });
        let own = if kernel.prints { Expr::thread() * cells.clone() } else { Expr::thread() };
        kernel.prologue.push(Stmt::Let(start, Expr::from(kernel.chunk) * cells * threads + own));
        Place::at(var, start, scale)
    }

    /// For each axis, a size that the kernel knows from its start and that is never exceeded.
    pub(super) fn capacities(&self, shape: &[Value]) -> Option<Vec<Expr>> {
        let kernel = self.kernel.as_ref()?;
        let sizes = capacity(shape, self.values, &|size| kernel.is_outer(size))?.into_iter().map(|bound| match bound {
            Bound::Constant(size) => size.into(),
            Bound::Outer(size, 0) => self.first_lane(size).max(0.into()),
            Bound::Outer(size, more) => {
                self.first_lane(size).max(0.into()).min(Expr::integer(1_i64 << 62)) + more as usize
            }
        });
        Some(sizes.collect())
    }
}

/// Just below 2^64 over a positive size.
fn reciprocal_of(size: Expr) -> Expr {
    Expr::from(Scalar::from_word(ScalarType::U64, u64::MAX)) / size.max(1.into()).cast(ScalarType::U64)
}
