//! Compiles a program for each kind of processor and GPU that its library may meet.

use std::{panic, thread};

use itertools::Itertools;
use raddle_compiler::ir::Extern;
use raddle_compiler::pipeline::Compiled;
use raddle_compiler::target::Target as Machine;
use raddle_compiler::{Diagnostic, Sources};
use raddle_host::{GpuInfo, processor_features};
use raddle_library::manifest::{self, Fault, Kernels, Print};

use crate::cache::Cache;
use crate::config::{Config, Language};
use crate::staging::Staged;
use crate::toolchain::{Arch, ArchSetting, Code, Cxx, Nvrtc};
use crate::{Error, Request, Target, targets};

/// The values of `-march`, the best first. The last runs everywhere.
const PROCESSORS: &[&str] =
    if cfg!(target_arch = "x86_64") { &["x86-64-v4", "x86-64-v3", "x86-64"] } else { &["armv8-a"] };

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

        let variant = |arch: Option<Arch>, &(processor, ref cxx): &(&'static str, Cxx)| {
            let cpu = targets::cpu(Some(cxx));
            let machine = arch.map_or(Machine::Cpp(cpu), |arch| targets::cuda(cpu, Some(arch)));
            let compiled = staged.compile(machine, &mut |_, _| {});
            Variant { compiled, object: 0, cubin: None, arch, processor, cxx: cxx.clone() }
        };
        let mut all = Vec::new();
        for &arch in gpu.iter().flat_map(|(_, archs)| archs).rev() {
            let plainest = variant(Some(arch), &plainest);
            // Beside a GPU, the processor matters only to the nodes that the GPU cannot take.
            if plainest.compiled.schedule.iter().any(|node| node.declined) {
                all.extend(better.iter().map(|compiler| variant(Some(arch), compiler)));
            }
            all.push(plainest);
        }
        if gpu.is_none() || !self.options.no_fallback {
            all.extend(better.iter().chain([&plainest]).map(|compiler| variant(None, compiler)));
        }
        let objects = compile(&mut all, gpu.as_ref().map(|(nvrtc, _)| nvrtc))?;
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

/// Runs all the compilers at once, and gives the objects.
fn compile(variants: &mut [Variant], nvrtc: Option<&Nvrtc>) -> Result<Vec<Vec<u8>>, Error> {
    let mut units: Vec<(&str, String, Cxx)> = Vec::new();
    for Variant { compiled, object, processor, cxx, .. } in variants.iter_mut() {
        *object = units.iter().position(|unit| unit.0 == *processor && unit.1 == compiled.host).unwrap_or(units.len());
        units.extend((*object == units.len()).then(|| (*processor, compiled.host.clone(), cxx.clone())));
    }
    thread::scope(|scope| {
        let objects = units.iter().enumerate().map(|(number, (_, source, cxx))| {
            // The namespace keeps the linker from taking one processor's copy of a template for another's.
            let source = format!("#define raddle_main rd_main_{number}\nnamespace rd_{number} {{\n{source}\n}}\n");
            scope.spawn(move || cxx.compile_object(&source))
        });
        let objects = objects.collect_vec();
        // NVRTC recurses deeply, so it keeps this thread's larger stack.
        for variant in variants {
            if let (Some(nvrtc), Some(arch), Some(device)) = (nvrtc, variant.arch, &variant.compiled.device) {
                variant.cubin = Some(nvrtc.compile(&device.source, Code::Cubin(arch))?);
            }
        }
        objects.into_iter().map(|object| object.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

impl Variant {
    pub fn name(&self) -> String {
        match self.arch {
            Some(Arch(arch)) if PROCESSORS.ends_with(&[self.processor]) => format!("sm_{arch}"),
            Some(Arch(arch)) => format!("sm_{arch}.{}", self.processor),
            None => self.processor.into(),
        }
    }

    pub fn cubin_name(&self, library: &str) -> Option<String> {
        self.cubin.as_ref().map(|_| format!("{library}.{}.cubin", self.name()))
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
            name: self.name(),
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
