//! Compiles a program for each kind of processor and GPU, and each class of sizes, that its library may meet.

use itertools::Itertools;
use raddle_compiler::ir::Extern;
use raddle_compiler::pipeline::Compiled;
use raddle_compiler::size_classes::size_classes;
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
    pub cubin: Option<Vec<u8>>,
    class: String,
    conditions: Vec<Assumption>,
    arch: Option<Arch>,
    processor: &'static str,
    cxx: Cxx,
}

impl Request<'_> {
    pub(super) fn variants(self, staged: &Staged, config: &Config) -> Result<Variants, Error> {
        let cache = Cache::open();
        let gpu = (self.options.target == Target::Cuda).then(|| self.device_archs(&cache)).transpose()?;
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

        let classes = size_classes(&staged.program, &staged.known);
        let general = &classes[classes.len() - 1..];
        let mut recipes = Vec::new();
        for &arch in gpu.iter().flat_map(|(_, archs)| archs).rev() {
            // Beside a GPU, the processor matters only to the nodes that the GPU cannot take.
            let machine = targets::cuda(targets::cpu(Some(&plainest.1)), Some(arch));
            let is_mixed = staged.compile(machine, &mut |_, _| {}).schedule.iter().any(|node| node.declined);
            let compilers = better.iter().filter(|_| is_mixed).chain([&plainest]).collect_vec();
            recipes.extend(classes.iter().cartesian_product(compilers).map(|(class, cxx)| (Some(arch), cxx, class)));
        }
        if gpu.is_none() || !self.options.no_fallback {
            // Code that is only a last resort is not worth the time to compile it for every class.
            let tuned = if gpu.is_some() { &classes[classes.len().saturating_sub(3)..] } else { &classes };
            recipes.extend(better.iter().cartesian_product(tuned).map(|(cxx, class)| (None, cxx, class)));
            recipes
                .extend(if better.is_empty() { tuned } else { general }.iter().map(|class| (None, &plainest, class)));
        }
        let mut all = side_by_side(&recipes, |&(arch, &(processor, ref cxx), class)| {
            let cpu = targets::cpu(Some(cxx));
            let compiled =
                staged.compile_for(class, arch.map_or(Machine::Cpp(cpu), |arch| targets::cuda(cpu, Some(arch))));
            let kernels = gpu.as_ref().zip(arch).zip(compiled.device.as_ref());
            let cubin = kernels.map(|(((nvrtc, _), arch), device)| nvrtc.compile(&device.source, Code::Cubin(arch)));
            let (class, conditions) = (class.name.clone(), class.conditions(&staged.program));
            Ok(Variant {
                compiled,
                object: 0,
                cubin: cubin.transpose()?,
                class,
                conditions,
                arch,
                processor,
                cxx: cxx.clone(),
            })
        })?;
        let objects = compile_objects(&mut all)?;
        Ok(Variants { all, objects, linker: plainest.1 })
    }

    /// The oldest first.
    fn device_archs(self, cache: &Cache) -> Result<(Nvrtc, Vec<Arch>), Error> {
        let (config, gpu) = (self.config(Language::Cuda)?, GpuInfo::find().ok());
        let find = |gpu| Nvrtc::find(&config, gpu, cache, self.notes);
        // Listed archs may be meant for other machines, so a toolkit that this GPU cannot use may still serve.
        let nvrtc =
            find(gpu.as_ref()).or_else(|error| if ArchSetting::is_auto(&config) { Err(error) } else { find(None) });
        let archs =
            ArchSetting::new(&config, nvrtc.as_ref().ok(), gpu.as_ref()).for_build().map_err(Error::Toolchain)?;
        let nvrtc = nvrtc?;
        if gpu.is_none() && ArchSetting::is_auto(&config) {
            let archs = archs.iter().join(", ");
            (self.notes)(&format!("there is no GPU to ask, so this builds for {archs}; <arch> in CUDA.xml chooses"));
        }
        Ok((nvrtc, archs))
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
        match self.arch {
            Some(Arch(arch)) if PROCESSORS.ends_with(&[self.processor]) => format!("sm_{arch}"),
            Some(Arch(arch)) => format!("sm_{arch}.{}", self.processor),
            None => self.processor.into(),
        }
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
            kernels: self.arch.zip(device.as_ref()).map(|(arch, code)| Kernels {
                arch: arch.0,
                list: code.kernels.clone(),
                streams,
            }),
            sources: interface.sources().cloned().collect(),
            faults: faults.collect(),
            prints: prints.collect(),
            externs: interface.externs.iter().map(|function| (library_of(function), function.symbol.clone())).collect(),
        }
    }
}
