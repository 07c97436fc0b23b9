//! What the runtime keeps for one library: the variants that suit this machine, and machines that are ready to run them.

use std::ffi::{CStr, CString, c_void};
use std::num::NonZeroUsize;
use std::process;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use raddle_host::{CallerGpu, Cuda, Device, Entry, Error, GpuInfo, GpuLimits, Machine, Shelf, processor_features};
use raddle_value::Array;

use crate::manifest::{Manifest, Variant};
use crate::{Failure, Program, Status};

pub struct Loaded {
    pub manifest: Manifest,
    /// Present if the library has kernels and the machine has a GPU, even one that they do not suit.
    pub gpu: Option<(GpuInfo, CallerGpu)>,
    /// The error says why the CPU must do.
    pub on_gpu: Result<Vec<Choice>, String>,
    pub on_cpu: Vec<Choice>,
    idle: Shelf<Box<Worker>>,
    process: u32,
}

pub struct Choice {
    /// A position among the manifest's variants.
    pub variant: usize,
    pub entry: Entry,
    pub externs: Vec<*const c_void>,
    kernels: *const u8,
}

/// Serves one call at a time.
pub struct Worker {
    pub machine: Machine,
    variant: usize,
    threads: Option<NonZeroUsize>,
}

impl Loaded {
    /// The first calls may race, and all but one then drop what they loaded. It is never freed.
    pub fn of(program: &Program) -> Result<&Self, Failure> {
        let former = program.state.load(Acquire);
        if let Some(loaded) = Self::current(program) {
            return Ok(loaded);
        }
        let fresh = Box::into_raw(Box::new(Self::new(program)?));
        // SAFETY: each pointer in `state` came from a box, and only one that was never there is freed.
        unsafe {
            let winner = program.state.compare_exchange(former, fresh, AcqRel, Acquire).err();
            Ok(&*winner.inspect(|_| drop(Box::from_raw(fresh))).unwrap_or(fresh))
        }
    }

    /// A forked child cannot use its parent's GPU, and so starts again.
    pub fn current(program: &Program) -> Option<&Self> {
        // SAFETY: it is null, or lives for ever.
        unsafe { program.state.load(Acquire).as_ref() }.filter(|loaded| loaded.process == process::id())
    }

    fn new(program: &Program) -> Result<Self, Failure> {
        // SAFETY: the glue holds a string there.
        let manifest = serde_json::from_slice(unsafe { CStr::from_ptr(program.manifest) }.to_bytes());
        let manifest: Manifest =
            manifest.map_err(|why| (Status::Unavailable, format!("the library is damaged: {why}")))?;
        let features = processor_features();
        let has = |wanted: &String| features.contains(&(wanted, true));
        let choose = |suits: &dyn Fn(&Variant) -> bool| {
            let all = manifest.variants.iter().enumerate();
            let suitable = all.filter(|(_, variant)| suits(variant) && variant.features.iter().all(has));
            suitable.map(|(position, variant)| Choice::new(program, position, variant)).collect::<Result<Vec<_>, _>>()
        };

        let has_kernels = manifest.variants.iter().any(|variant| variant.kernels.is_some());
        let found = if has_kernels { GpuInfo::find() } else { Err("the library was built for the CPU".into()) };
        let gpu = found.and_then(|info| Ok((CallerGpu::open(&info).map_err(|why| why.to_string())?, info)));
        let on_gpu = match &gpu {
            Ok((_, info @ GpuInfo { name, arch, .. })) => {
                let choices = choose(&|variant| variant.kernels.as_ref().is_some_and(|kernels| kernels.suit(info)))?;
                let takes_all = |choice: &Choice| manifest.variants[choice.variant].conditions.is_empty();
                let arch = format!("{}.{}", arch / 10, arch % 10);
                let absent =
                    format!("the library has no code for this {name}: build it with {arch} in <arch> of CUDA.xml");
                if choices.iter().any(takes_all) { Ok(choices) } else { Err(absent) }
            }
            Err(why) => Err(why.clone()),
        };
        let (gpu, on_cpu) = (gpu.ok().map(|(gpu, info)| (info, gpu)), choose(&|variant| variant.kernels.is_none())?);
        Ok(Self { manifest, gpu, on_gpu, on_cpu, idle: Shelf::new(), process: process::id() })
    }

    pub fn describe(&self) -> Result<String, Failure> {
        let machine = |choices: &[Choice]| {
            let variants = choices.iter().map(|choice| &self.manifest.variants[choice.variant]);
            let mut own =
                variants.filter(|variant| variant.kernels.as_ref().is_none_or(|own| own.least_driver.is_none()));
            own.next().map_or("", |variant| &variant.machine)
        };
        Ok(match &self.on_gpu {
            Ok(choices) => format!("cuda {}", machine(choices)),
            Err(why) => format!("cpp {}, since {why}", machine(self.cpu_instead(why)?)),
        })
    }

    /// `why` says what keeps a call from the GPU.
    pub fn cpu_instead(&self, why: &str) -> Result<&[Choice], Failure> {
        let absent = || (Status::Unavailable, format!("{why}, and the library has no code for this processor alone"));
        Some(&self.on_cpu[..]).filter(|choices| !choices.is_empty()).ok_or_else(absent)
    }

    pub fn best<'a>(&self, choices: &'a [Choice], leaves: &[&Array]) -> Result<&'a Choice, Error> {
        let conditions = |choice: &Choice| self.manifest.variants[choice.variant].conditions.iter();
        let found = choices.iter().find(|choice| conditions(choice).all(|wanted| wanted.holds(leaves[wanted.input])));
        found.ok_or(Error::Contract("has no variant for these sizes"))
    }

    pub fn worker(&self, choice: &Choice, threads: Option<NonZeroUsize>) -> Result<Box<Worker>, Error> {
        if let Some(idle) = self.idle.take(|idle| (idle.variant, idle.threads) == (choice.variant, threads)) {
            return Ok(idle);
        }
        let kernels = self.manifest.variants[choice.variant].kernels.as_ref();
        let device = kernels.zip(self.gpu.as_ref()).map(|(kernels, (gpu, _))| {
            // SAFETY: the glue holds a whole cubin there, or PTX.
            Ok(Box::new(unsafe { Cuda::open(gpu)?.load(choice.kernels, &kernels.list) }?) as Box<dyn Device>)
        });
        let limits =
            GpuLimits { memory: None, streams: kernels.and_then(|kernels| NonZeroUsize::new(kernels.streams)) };
        let machine = Machine::new(threads, device.transpose()?).with_routines(raddle_routines::run);
        Ok(Box::new(Worker { machine: machine.with_gpu_limits(limits), variant: choice.variant, threads }))
    }

    pub fn keep(&self, worker: Box<Worker>) {
        self.idle.put(worker);
    }

    pub fn release(&self) {
        while self.idle.take(|_| true).is_some() {}
    }
}

impl Choice {
    fn new(program: &Program, position: usize, variant: &Variant) -> Result<Self, Failure> {
        let externs = variant.externs.iter().map(|(library, symbol)| {
            let names = CString::new(library.as_str()).ok().zip(CString::new(symbol.as_str()).ok());
            // SAFETY: a program that declares an extern function vouches for its library.
            let address = names.map(|names| unsafe { (program.find)(names.0.as_ptr(), names.1.as_ptr()) });
            let absent = || (Status::Unavailable, format!("cannot load the extern function `{symbol}` from {library}"));
            address.filter(|address| !address.is_null()).ok_or_else(absent)
        });
        // SAFETY: the glue lists the code of each variant.
        let code = unsafe { &*program.variants.add(position) };
        Ok(Self {
            variant: position,
            entry: code.entry,
            externs: externs.collect::<Result<_, _>>()?,
            kernels: code.kernels,
        })
    }
}
