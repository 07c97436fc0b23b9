//! Compiles and calls generated C++ and CUDA.

use std::io::Write;
use std::{panic, thread};

use libloading::Library;
use raddle_compiler::pipeline::Compiled;
use raddle_host::{Entry, Machine};
use raddle_value::{Array, ScalarType};

use crate::error::cause;
use crate::externs::Externs;
use crate::prepare::Runner;
use crate::report::Reporter;
use crate::toolchain::{Code, Cxx, Nvrtc};
use crate::{Error, cache};

/// Runs the two compilers at once. Gives the host's library, and an image of the kernels for each code.
pub fn compile_both(
    compiled: &Compiled,
    cxx: &Cxx,
    gpu: Option<(&Nvrtc, &[Code])>,
) -> Result<(cache::Entry, Vec<Vec<u8>>), Error> {
    let Some((device, (nvrtc, codes))) = compiled.device.as_ref().zip(gpu) else {
        return Ok((cxx.compile(&compiled.host)?, Vec::new()));
    };
    thread::scope(|scope| {
        // NVRTC recurses deeply, so it keeps this thread's larger stack.
        let library = scope.spawn(|| cxx.compile(&compiled.host));
        let images: Result<_, _> = codes.iter().map(|&code| nvrtc.compile(&device.source, code)).collect();
        Ok((library.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?, images?))
    })
}

pub struct Native {
    machine: Machine,
    entry: Entry,
    externs: Externs,
    results: Vec<(ScalarType, usize)>,
    _library: Library,
}

impl Native {
    /// # Safety
    /// `library` was generated for the machine's inputs and kernels, these externs and these results.
    pub unsafe fn new(
        machine: Machine,
        library: Library,
        externs: Externs,
        results: Vec<(ScalarType, usize)>,
    ) -> Result<Self, Error> {
        // SAFETY: `abi.h` gives the entry point this type.
        let entry = *unsafe { library.get::<Entry>("raddle_main") }
            .map_err(|error| Error::Toolchain(format!("the compiled program has no entry point: {}", cause(&error))))?;
        Ok(Self { machine, entry, externs, results, _library: library })
    }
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
}

fn explain(error: raddle_host::Error, reporter: &Reporter) -> Error {
    use raddle_host::Error as Host;
    match error {
        Host::Fault { site, values } => reporter.fault(site, &values),
        Host::Output(error) => Error::Output(error),
        Host::OutOfMemory { .. } | Host::DeviceFull(_) => Error::Data(error.to_string()),
        Host::Threads(_) | Host::Device(_) | Host::Contract(_) => Error::Toolchain(error.to_string()),
    }
}
