//! One call: on the GPU if it can be, and else on the CPU.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use raddle_host::{Error, FreshLines, Machine};
use raddle_value::{Array, Dictionary};

use crate::loaded::{Choice, Loaded};
use crate::manifest::Variant;
use crate::operands::{self, Results};
use crate::{Failure, Request, Status};

/// # Safety
/// The request's words are as the manifest describes them, and its pointers are live.
pub unsafe fn call(loaded: &Loaded, request: &mut Request) -> Result<(), Failure> {
    let threads = usize::try_from(request.threads).map_err(|_| (Status::Misuse, "`threads` is negative".to_owned()))?;
    if let Some((_, gpu)) = loaded.gpu.as_ref().filter(|_| !request.stream.is_null()) {
        // SAFETY: the caller's promise.
        unsafe { gpu.wait_for(request.stream) }.map_err(classify)?;
    }
    // SAFETY: the caller's promise.
    let (leaves, mut results) =
        unsafe { (operands::arguments(loaded, request.arguments)?, Results::new(loaded, request)?) };
    let uses_gpu_memory = leaves.iter().any(|leaf| leaf.gpu_address().is_some()) || results.has_room_on_gpu();
    if let Some((_, gpu)) = loaded.gpu.as_ref().filter(|_| uses_gpu_memory && request.stream.is_null()) {
        // SAFETY: null is the default stream.
        unsafe { gpu.wait_for(request.stream) }.map_err(classify)?;
    }

    let (printer, warner) = (&mut Listener { request, is_warning: false }, Listener { request, is_warning: true });
    let (leaves, threads) = (leaves.iter().collect(), NonZeroUsize::new(threads));
    let mut call = Call { loaded, leaves, threads, lines: FreshLines::new(printer), warner, warned: BTreeSet::new() };
    let may_fall_back = !uses_gpu_memory && !request.require_gpu;
    let outcome = match &loaded.on_gpu {
        Ok(choices) => match call.attempt(choices, &mut results) {
            Err(Setback::GpuFull(why)) if may_fall_back && !loaded.on_cpu.is_empty() => {
                call.warner
                    .say(&format!("{why}. Going on with the CPU"))
                    .map_err(|why| classify(Error::Output(why)))?;
                call.lines.rewind();
                call.attempt(&loaded.on_cpu, &mut results)
            }
            outcome => outcome,
        },
        Err(why) if may_fall_back => call.attempt(loaded.cpu_instead(why)?, &mut results),
        Err(why) => return Err((Status::Unavailable, format!("the call needs a GPU, but {why}"))),
    };
    outcome.map_err(|setback| match setback {
        Setback::GpuFull(why) => (Status::Fault, why),
        Setback::Failed(failure) => failure,
    })?;
    (request.on_device, request.owner) = results.finish();
    Ok(())
}

pub enum Setback {
    GpuFull(String),
    Failed(Failure),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        if error.is_lack_of_gpu_memory() { Self::GpuFull(error.to_string()) } else { Self::Failed(classify(error)) }
    }
}

pub fn classify(error: Error) -> Failure {
    (if error.is_environmental() { Status::Unavailable } else { Status::Fault }, error.to_string())
}

struct Call<'a> {
    loaded: &'a Loaded,
    leaves: Vec<&'a Array>,
    threads: Option<NonZeroUsize>,
    lines: FreshLines<'a>,
    warner: Listener<'a>,
    /// The places that have given a warning.
    warned: BTreeSet<&'a str>,
}

impl<'a> Call<'a> {
    fn attempt(&mut self, choices: &[Choice], results: &mut Results) -> Result<(), Setback> {
        let choice = self.loaded.best(choices, &self.leaves)?;
        let (loaded, mut worker) = (self.loaded, self.loaded.worker(choice, self.threads)?);
        let outcome = self.run(&mut worker.machine, choice, &loaded.manifest.variants[choice.variant], results);
        worker.machine.rest();
        // Such a worker holds memory that others need, or a device that may be broken.
        if !matches!(outcome, Err(Setback::GpuFull(_) | Setback::Failed((Status::Unavailable, _)))) {
            loaded.keep(worker);
        }
        outcome
    }

    fn run(
        &mut self,
        machine: &mut Machine,
        choice: &Choice,
        variant: &'a Variant,
        results: &mut Results,
    ) -> Result<(), Setback> {
        let dictionary = Dictionary::new(&variant.sources, &self.leaves);
        machine.bind(&dictionary.inputs(&variant.sources, &self.leaves));
        let types: Vec<_> = self.loaded.manifest.results.iter().map(|leaf| (leaf.element, leaf.rank)).collect();
        let mut sink = |site: usize, words: &[u64]| {
            let site = &variant.prints[site];
            let line = dictionary.line(&site.arguments, words).ok_or(io::ErrorKind::InvalidData)?;
            match &site.warns_at {
                None => self.lines.write_all((line + "\n").as_bytes()),
                Some(place) if self.warned.insert(place) => self.warner.say(&format!("{place}: {line}")),
                Some(_) => Ok(()),
            }
        };
        // SAFETY: the variant was compiled for these inputs and results, and the glue passes each size once.
        match unsafe { machine.call(choice.entry, &choice.externs, &types, &mut sink) } {
            Err(Error::Fault { site, values }) => {
                let site = &variant.faults[site];
                let message = dictionary.fault_message(&site.template, &site.types, &values);
                Err(Setback::Failed((Status::Fault, message + &site.place)))
            }
            outcome => results.receive(outcome.map(|()| machine)?, &dictionary),
        }
    }
}

/// One of the caller's two functions.
struct Listener<'a> {
    request: &'a Request,
    is_warning: bool,
}

impl Listener<'_> {
    fn say(&self, line: &str) -> io::Result<()> {
        let line = CString::new(line.replace('\0', "\\0"))?;
        // SAFETY: the glue's function takes the options that came with it.
        let is_heard = unsafe { (self.request.say)(self.request.options, self.is_warning, line.as_ptr()) };
        if is_heard { Ok(()) } else { Err(io::Error::other("a listener threw an exception")) }
    }
}

impl Write for Listener<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.say(&String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line))).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
