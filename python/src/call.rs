//! Runs prepared code without the GIL, until it ends or Ctrl-C stops it.

use std::cell::RefCell;
use std::io::{self, Write};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use raddle_driver::{Error, Prepared};
use raddle_host::{CallerGpu, FreshLines, GpuInfo};
use raddle_value::{Array, Value};

use crate::errors::{ToolchainError, raise, warn};
use crate::interrupt::Watch;

/// Gives the result, and whether the code can serve another call.
pub fn run(py: Python, prepared: &mut Prepared, leaves: &[&Array], process: u32) -> (PyResult<Value>, bool) {
    // A target that cannot be bound again was prepared just now, and has these arguments.
    let (watch, target) = (Watch::begin(process), prepared.target);
    let is_bound = prepared.bind(leaves, watch.as_ref().map(Watch::flag));
    let outcome = py.check_signals().map(|()| {
        py.detach(|| {
            let notes = RefCell::new(Vec::new());
            let value = until_done(prepared, watch.as_ref(), &|note| notes.borrow_mut().push(note.to_owned()));
            (value, notes.take())
        })
    });
    drop(watch);
    prepared.rest();
    let warnings = prepared.take_warnings();
    // After running out of the GPU's memory, let go of it, and let the next call try again.
    let is_sound =
        prepared.target == target && !matches!(outcome, Ok((Err(Error::GpuFull(_) | Error::Toolchain(_)), _)));
    let value = outcome.and_then(|(value, notes)| {
        notes.iter().chain(&warnings).try_for_each(|note| warn(py, note))?;
        value.map_err(raise)
    });
    (value, is_bound && is_sound)
}

/// If the program's own handler of Ctrl-C raises nothing, the call starts again.
fn until_done(prepared: &mut Prepared, watch: Option<&Watch>, notes: &dyn Fn(&str)) -> Result<Value, Error> {
    let mut stdout = Stdout;
    let mut lines = FreshLines::new(&mut stdout);
    loop {
        match prepared.call(&mut lines, notes) {
            Err(Error::Stopped) => {
                watch.iter().for_each(|watch| watch.flag().store(false, Relaxed));
                Python::attach(|py| py.check_signals()).map_err(|raised| Error::Output(io::Error::other(raised)))?;
                lines.rewind();
            }
            outcome => return outcome.and_then(|()| prepared.result()),
        }
    }
}

/// Waits for the work on the caller's streams.
pub fn wait_for(py: Python, streams: &[usize]) -> PyResult<()> {
    static GPU: PyOnceLock<CallerGpu> = PyOnceLock::new();
    if streams.is_empty() {
        return Ok(());
    }
    let open = || CallerGpu::open(&GpuInfo::find()?).map_err(|why| why.to_string());
    let gpu = GPU.get_or_try_init(py, open).map_err(ToolchainError::new_err)?;
    // SAFETY: each is the default stream, or one that its library holds as this thread's current one.
    let wait = |&stream: &usize| unsafe { gpu.wait_for(ptr::with_exposed_provenance_mut(stream)) };
    py.detach(|| streams.iter().try_for_each(wait)).map_err(|why| ToolchainError::new_err(why.to_string()))
}

/// Whatever `sys.stdout` is at the time.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let written = Python::attach(|py| {
            let stdout = py.import("sys")?.getattr("stdout")?;
            if stdout.is_none() {
                Ok(())
            } else {
                stdout.call_method1("write", (String::from_utf8_lossy(line),)).map(drop)
            }
        });
        written.map(|()| line.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
