//! Compiles a program for each kind of processor and GPU, and each class of sizes, that its library may meet.

use itertools::Itertools;
use raddle_compiler::ir::Extern;
use raddle_compiler::pipeline::Compiled;
use raddle_compiler::size_classes::{SizeClass, SizeClasses, size_classes};
use raddle_compiler::target::Target as Machine;
use raddle_compiler::{Diagnostic, Sources};
use raddle_host::{GpuInfo, processor_features};
use raddle_library::manifest::{self, Fault, Kernels, Print};
use raddle_value::Assumption;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::cache::Cache;
use crate::config::{Config, Language};
use crate::staging::Staged;
use crate::toolchain::{Arch, ArchSetting, Code, Cxx, Nvrtc};
use crate::{Error, Request, Target, targets};

/// The values of `-march`, the best first. The last runs everywhere.
const PROCESSORS: &[&str] =
    if cfg!(target_arch = "x86_64") { &["x86-64-v4", "x86-64-v3", "x86-64"] } else { &["armv8-a"] };

/// The oldest arch with tensor cores for floats, and the same instructions on a GPU whose `f64` is slow.
const PORTABLE: Arch = Arch(80);
const PORTABLE_TUNING: Arch = Arch(86);

/// More take minutes on a small machine.
const MANY_VARIANTS: usize = 40;

/// NVRTC recurses deeply.
const STACK_BYTES: usize = 128 << 20;

pub struct Variants {
    /// The best first.
    pub all: Vec<Variant>,
    pub objects: Vec<Vec<u8>>,
    /// Compiles for every processor.
    pub linker: Cxx,
}

pub struct Variant {
    pub compiled: Compiled,
    /// The position of its host code among the objects. Variants whose code is the same share one.
    pub object: usize,
    device: Option<DeviceImage>,
    class: String,
    conditions: Vec<Assumption>,
    processor: &'static str,
    cxx: Cxx,
}

struct DeviceImage {
    code: Code,
    image: Vec<u8>,
    toolkit: (u32, u32),
}

struct Gpus {
    nvrtc: Nvrtc,
    /// The oldest first.
    archs: Vec<Arch>,
    are_guessed: bool,
}

impl Request<'_> {
    pub(super) fn variants(self, staged: &Staged, config: &Config) -> Result<Variants, Error> {
        let cache = Cache::open();
        let gpu = (self.options.target == Target::Cuda).then(|| self.gpus(&cache)).transpose()?;
        let configured = Cxx::find(config, &cache, self.notes)?;
        let compiler_for = |&processor: &&'static str| {
            let compile_flags = [&config.compile_flags[..], &[format!("-march={processor}")]].concat();
            Ok((processor, Cxx::find(&Config { compile_flags, ..config.clone() }, &cache, &|_| {})?))
        };
        let (better, plainest) = PROCESSORS.split_at(PROCESSORS.len() - 1);
        let plainest = compiler_for(&plainest[0])?;
        let better: Vec<_> = match configured.has_chosen_processor {
            true => vec![("as-configured", configured)],
            false => better.iter().map(compiler_for).collect::<Result<_, Error>>()?,
        };

        let [on_cpu, on_gpu] = [false, true].map(|on_gpu| size_classes(&staged.program, &staged.known, on_gpu));
        let mut recipes = Vec::new();
        for (code, classes) in gpu.iter().flat_map(|gpu| gpu.codes(&on_gpu)) {
            // Beside a GPU, the processor matters only to the nodes that the GPU cannot take.
            let machine = machine(&plainest.1, Some(code));
            let is_mixed = staged.compile(machine, &mut |_, _| {}).schedule.iter().any(|node| node.declined);
            let compilers = better.iter().filter(|_| is_mixed).chain([&plainest]).collect_vec();
            recipes.extend(classes.iter().cartesian_product(compilers).map(|(class, cxx)| (Some(code), cxx, class)));
        }
        if gpu.is_none() || !self.options.no_fallback {
            // Code that is only a last resort is not worth the time to compile it for every class.
            let classes = on_cpu.narrow.iter().chain(&on_cpu.broad).collect_vec();
            let (tuned, general) = (if gpu.is_some() { 3 } else { usize::MAX }, 1);
            let last = |count: usize| classes[classes.len().saturating_sub(count)..].iter().copied();
            recipes.extend(better.iter().cartesian_product(last(tuned)).map(|(cxx, class)| (None, cxx, class)));
            recipes.extend(last(if better.is_empty() { tuned } else { general }).map(|class| (None, &plainest, class)));
        }
        if recipes.len() > MANY_VARIANTS {
            let count = recipes.len();
            (self.notes)(&format!("compiling {count} variants; fix the small sizes, as in d=3, for a quicker build"));
        }
        let mut all = side_by_side(&recipes, |&(code, &(processor, ref cxx), class)| {
            let compiled = staged.compile_for(class, machine(cxx, code));
            let device = gpu.as_ref().zip(code).zip(compiled.device.as_ref()).map(|((gpu, code), device)| {
                let image = gpu.nvrtc.compile(&device.source, code)?;
                Ok::<_, Error>(DeviceImage { code, image, toolkit: gpu.nvrtc.version })
            });
            let (device, cxx) = (device.transpose()?, cxx.clone());
            let (class, conditions) = (class.name.clone(), class.conditions(&staged.program));
            Ok(Variant { compiled, object: 0, device, class, conditions, processor, cxx })
        })?;
        let objects = compile_objects(&mut all)?;
        Ok(Variants { all, objects, linker: plainest.1 })
    }

    fn gpus(self, cache: &Cache) -> Result<Gpus, Error> {
        let (config, gpu) = (self.config(Language::Cuda)?, GpuInfo::find().ok());
        let find = |gpu| Nvrtc::find(&config, gpu, cache, self.notes);
        // Listed archs may be meant for other machines, so a toolkit that this GPU cannot use may still serve.
        let nvrtc =
            find(gpu.as_ref()).or_else(|error| if ArchSetting::is_auto(&config) { Err(error) } else { find(None) });
        let archs =
            ArchSetting::new(&config, nvrtc.as_ref().ok(), gpu.as_ref()).for_build().map_err(Error::Toolchain)?;
        let nvrtc = nvrtc?;
        let are_guessed = gpu.is_none() && ArchSetting::is_auto(&config);
        if are_guessed {
            let archs = archs.iter().join(", ");
            (self.notes)(&format!("there is no GPU to ask, so this builds for {archs}; <arch> in CUDA.xml chooses"));
        }
        Ok(Gpus { nvrtc, archs, are_guessed })
    }
}

impl Gpus {
    /// The best first. The narrow classes are too many to compile for every family that a library might meet.
    fn codes<'a>(&self, classes: &'a SizeClasses) -> Vec<(Code, &'a [SizeClass])> {
        let cubins = self.archs.iter().rev().map(|&arch| Code::Cubin(arch)).collect_vec();
        let is_portable = self.are_guessed && self.archs.contains(&PORTABLE);
        let narrow = if is_portable { vec![Code::Ptx(PORTABLE)] } else { cubins.clone() };
        let narrow = narrow.into_iter().map(|code| (code, &classes.narrow[..]));
        narrow.chain(cubins.into_iter().map(|code| (code, &classes.broad[..]))).collect()
    }
}

fn machine(cxx: &Cxx, code: Option<Code>) -> Machine {
    let cpu = targets::cpu(Some(cxx));
    match code {
        None => Machine::Cpp(cpu),
        Some(Code::Cubin(arch)) => targets::cuda(cpu, Some(arch)),
        Some(Code::Ptx(_)) => targets::cuda(cpu, Some(PORTABLE_TUNING)),
    }
}

fn compile_objects(variants: &mut [Variant]) -> Result<Vec<Vec<u8>>, Error> {
    let mut units: Vec<(usize, &str, &str, &Cxx)> = Vec::new();
    for Variant { compiled, object, processor, cxx, .. } in variants {
        *object = units.iter().position(|unit| (unit.1, unit.2) == (*processor, &compiled.host)).unwrap_or(units.len());
        units.extend((*object == units.len()).then_some((*object, *processor, &*compiled.host, &*cxx)));
    }
    side_by_side(&units, |(number, _, source, cxx)| {
        // The namespace keeps the linker from taking one processor's copy of a template for another's.
        cxx.compile_object(&format!("#define raddle_main rd_main_{number}\nnamespace rd_{number} {{\n{source}\n}}\n"))
    })
}

fn side_by_side<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U, Error> + Sync) -> Result<Vec<U>, Error> {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
    let pool = pool.map_err(|why| Error::Toolchain(format!("cannot start the compilers' threads: {why}")))?;
    pool.install(|| items.par_iter().with_max_len(1).map(&work).collect())
}

impl Variant {
    /// The machine that it is for.
    pub fn machine(&self) -> String {
        let gpu = match self.device.as_ref().map(|device| device.code) {
            Some(Code::Cubin(Arch(arch))) => format!("sm_{arch}"),
            Some(Code::Ptx(Arch(arch))) => format!("compute_{arch}"),
            None => return self.processor.into(),
        };
        if PROCESSORS.ends_with(&[self.processor]) { gpu } else { format!("{gpu}.{}", self.processor) }
    }

    /// The name and contents of its kernels' file.
    pub fn kernels(&self, library: &str) -> Option<(String, &[u8])> {
        let DeviceImage { code, image, .. } = self.device.as_ref()?;
        Some((self.file_name(library, if let Code::Ptx(_) = code { "ptx" } else { "cubin" }), image))
    }

    pub fn takes_all_sizes(&self) -> bool {
        self.class.is_empty()
    }

    pub fn file_name(&self, library: &str, extension: &str) -> String {
        match self.takes_all_sizes() {
            true => format!("{library}.{}.{extension}", self.machine()),
            false => format!("by-size/{library}.{}.{}.{extension}", self.machine(), self.class),
        }
    }

    pub fn describe(&self, sources: &Sources, library_of: &dyn Fn(&Extern) -> String) -> manifest::Variant {
        let Compiled { interface, device, .. } = &self.compiled;
        let features = processor_features().into_iter().filter(|(name, _)| self.cxx.defines(name));
        let faults = interface.faults.iter().map(|site| {
            let report = sources.render(&Diagnostic::new("", site.chain.iter().copied()), false);
            let place = report.trim_end().lines().skip(1).map(|line| format!("\n{line}")).join("");
            Fault { template: site.message.clone(), types: site.types.clone(), place }
        });
        let prints = interface.prints.iter().map(|site| {
            let place = site.warns_at.map(|span| sources.location(span));
            Print { arguments: site.arguments.clone(), warns_at: place.map(|at| format!("{}:{}", at.file, at.line)) }
        });
        let streams = self.compiled.streams().get();
        manifest::Variant {
            machine: self.machine(),
            conditions: self.conditions.clone(),
            features: features.map(|(name, _)| name.into()).collect(),
            kernels: self.device.as_ref().zip(device.as_ref()).map(|(image, device)| Kernels {
                arch: image.code.arch().0,
                least_driver: matches!(image.code, Code::Ptx(_)).then_some(image.toolkit),
                list: device.kernels.clone(),
                streams,
            }),
            sources: interface.sources().cloned().collect(),
            faults: faults.collect(),
            prints: prints.collect(),
            externs: interface.externs.iter().map(|function| (library_of(function), function.symbol.clone())).collect(),
        }
    }
}
