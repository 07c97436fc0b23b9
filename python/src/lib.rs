//! The native part of Raddle's Python package. `raddle/_native.pyi` declares it, and `raddle/` holds the rest.

mod arguments;
mod arrow;
mod call;
mod dlpack;
mod errors;
mod function;
mod interrupt;
mod results;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use raddle_driver::Options;
use raddle_host::CallerState;

use crate::errors::raise;

/// Address space, not memory. The thread's own stack may be too small for a compiler.
const STACK_BYTES: usize = 128 << 20;

/// A parsed program, with the options for all its entry points.
#[pyclass(frozen, module = "raddle._native")]
struct Source {
    parsed: Arc<raddle_driver::Source>,
    options: Options,
}

#[pymethods]
impl Source {
    #[new]
    fn new(
        path: PathBuf,
        text: Option<String>,
        target: &str,
        threads: Option<NonZeroUsize>,
        config: Option<PathBuf>,
        no_fallback: bool,
    ) -> PyResult<Self> {
        let target = target.parse().map_err(PyValueError::new_err)?;
        let parsed = compiling(|| match text {
            Some(text) => raddle_driver::Source::from_text(&path, text),
            None => raddle_driver::Source::open(&path),
        });
        let options = Options { target, threads, config, no_fallback, ..Options::default() };
        Ok(Self { parsed: Arc::new(parsed.map_err(raise)?), options })
    }

    fn entry_names(&self) -> Vec<&str> {
        self.parsed.entry_names()
    }
}

fn compiling<T>(work: impl FnOnce() -> T) -> T {
    let _state = CallerState::set_aside();
    stacker::grow(STACK_BYTES, work)
}

/// Runs the `raddle` command on `sys.argv`, and gives its exit status.
#[pyfunction]
fn command(py: Python) -> PyResult<u8> {
    let mut words: Vec<OsString> = py.import("sys")?.getattr("argv")?.extract()?;
    words.splice(..words.len().min(1), ["raddle".into()]);
    interrupt::leave_to_the_system();
    Ok(py.detach(|| raddle::main(words)))
}

#[pyfunction]
fn release_idle_memory() {
    raddle_host::release_idle_memory();
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Source, command, dlpack::GpuArray, function::Function, release_idle_memory};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
