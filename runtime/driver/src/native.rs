//! Compiles and calls generated C++ and CUDA.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::{panic, thread};

use libloading::Library;
use raddle_compiler::ir::Interface;
use raddle_compiler::pipeline::Compiled;
use raddle_host::{Entry, Machine};
use raddle_value::{Array, ScalarType};

use crate::error::cause;
use crate::externs::Externs;
use crate::prepare::Runner;
use crate::report::Reporter;
use crate::retreat::Retreat;
use crate::toolchain::{Code, Cxx, Nvrtc};
use crate::{Error, cache};

/// Runs the two compilers at once. Gives the host's library, and an image of the kernels.
pub fn compile_both(
    compiled: &Compiled,
    cxx: &Cxx,
    nvrtc: &Nvrtc,
    code: Code,
) -> Result<(cache::Entry, Vec<u8>), Error> {
    thread::scope(|scope| {
        // NVRTC recurses deeply, so it keeps this thread's larger stack.
        let library = scope.spawn(|| cxx.compile(&compiled.host));
        let image = nvrtc.compile(compiled.device.as_ref().map_or("", |device| &device.source), code);
        Ok((library.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?, image?))
    })
}

pub struct Native {
    machine: Machine,
    entry: Entry,
    externs: Externs,
    results: Vec<(ScalarType, usize)>,
    library: Library,
    /// Present while it uses a GPU.
    retreat: Option<Retreat>,
}

impl Native {
    /// # Safety
    /// `library` was generated for the machine's inputs and kernels, these externs and these results. So is what
    /// `retreat` generates, with no kernels.
    pub unsafe fn new(
        machine: Machine,
        library: Library,
        externs: Externs,
        results: Vec<(ScalarType, usize)>,
        retreat: Option<Retreat>,
    ) -> Result<Self, Error> {
        Ok(Self { machine, entry: entry_of(&library)?, externs, results, library, retreat })
    }
}

fn entry_of(library: &Library) -> Result<Entry, Error> {
    // SAFETY: `abi.h` gives the entry point this type.
    unsafe { library.get::<Entry>("raddle_main") }
        .map(|entry| *entry)
        .map_err(|error| Error::Toolchain(format!("the compiled program has no entry point: {}", cause(&error))))
}

impl Runner for Native {
    fn call(&mut self, reporter: &Reporter, output: &mut dyn Write) -> Result<(), Error> {
        let mut sink = |site, words: &[u64]| reporter.print(site, words, output);
        // SAFETY: the promise made to `new`.
        let outcome = unsafe { self.machine.call(self.entry, &self.externs.addresses, &self.results, &mut sink) };
        outcome.map_err(|error| explain(error, reporter))
    }

    fn take_results(&mut self, reporter: &Reporter) -> Result<Option<Vec<Array>>, Error> {
        self.machine.take_results().map_err(|error| explain(error, reporter))
    }

    fn bind(&mut self, inputs: Vec<Array>, stop: Option<&'static AtomicBool>) -> bool {
        self.machine.bind(&inputs);
        self.machine.stop_on(stop);
        true
    }

    fn rest(&mut self) {
        self.machine.rest();
    }

    fn machine(&mut self) -> Option<&mut Machine> {
        Some(&mut self.machine)
    }

    fn can_leave_gpu(&self) -> bool {
        !self.machine.has_gpu_inputs()
    }

    fn leave_gpu(&mut self) -> Result<Option<Interface>, Error> {
        let Some(Retreat { generate, cxx }) = self.retreat.take() else { return Ok(None) };
        let compiled = generate();
        let library = cxx.load(&cxx.compile(&compiled.host)?)?;
        (self.entry, self.library) = (entry_of(&library)?, library);
        self.machine.leave_gpu();
        Ok(Some(compiled.interface))
    }
}

pub fn explain(error: raddle_host::Error, reporter: &Reporter) -> Error {
    use raddle_host::Error as Host;
    match error {
        _ if error.is_lack_of_gpu_memory() => Error::GpuFull(error.to_string()),
        Host::Fault { site, values } => reporter.fault(site, &values),
        Host::Stopped => Error::Stopped,
        Host::Output(error) => Error::Output(error),
        _ if error.is_environmental() => Error::Toolchain(error.to_string()),
        _ => Error::Data(error.to_string()),
    }
}
