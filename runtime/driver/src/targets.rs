//! What a requested target comes to on this machine.

use raddle_compiler::target::{self, Cpu};
use raddle_host::{Cuda, GpuInfo};

use crate::cache::Cache;
use crate::config::{Config, Language};
use crate::toolchain::{Arch, ArchSetting, Code, Cxx, Nvrtc};
use crate::{Error, Request};

/// Starting a GPU takes about half a second, in which the CPU makes many passes over anything smaller than this.
const BYTES_THAT_REPAY_A_GPU: usize = 64 << 20;

/// What code is generated for, when it is only to be read and there is no GPU to ask.
const TYPICAL_ARCH: Arch = Arch(90);

/// A started GPU, and the means to compile for it.
pub struct Accelerator {
    pub cuda: Cuda,
    pub nvrtc: Nvrtc,
    pub code: Code,
}

impl Request<'_> {
    pub(crate) fn config(self, language: Language) -> Result<Config, Error> {
        Config::load(language, self.options, self.notes)
    }

    /// The inner error says why no GPU is usable.
    pub(crate) fn accelerator(
        self,
        gpu: Result<GpuInfo, String>,
        cache: &Cache,
    ) -> Result<Result<Accelerator, String>, Error> {
        let config = self.config(Language::Cuda)?;
        if let (Err(why), true) = (&gpu, ArchSetting::is_auto(&config)) {
            return Ok(Err(why.clone()));
        }
        let (info, nvrtc) = (gpu.as_ref().ok(), Nvrtc::find(&config, gpu.as_ref().ok(), cache, self.notes));
        let asked = ArchSetting::new(&config, nvrtc.as_ref().ok(), info).for_run().unwrap_or_else(|complaint| {
            (self.notes)(&format!("{complaint}. Going on as if it were auto"));
            None
        });
        Ok(gpu.and_then(|gpu| {
            let nvrtc = nvrtc.map_err(|error| error.to_string())?;
            let cuda = Cuda::open(&gpu).map_err(|error| error.to_string())?;
            Ok(Accelerator { cuda, nvrtc, code: asked.unwrap_or(Code::Cubin(Arch(gpu.arch))) })
        }))
    }
}

/// The GPU that `auto` takes for inputs of this size. For small ones it does not so much as load the driver.
pub fn worthwhile_gpu(input_bytes: usize) -> Option<GpuInfo> {
    let gpu = (input_bytes >= BYTES_THAT_REPAY_A_GPU).then(GpuInfo::find)?.ok()?;
    (input_bytes < gpu.memory / 2).then_some(gpu)
}

/// With no compiler to ask, the least that any processor has.
pub fn cpu(cxx: Option<&Cxx>) -> Cpu {
    let vector_bytes = cxx.map_or(16, Cxx::vector_bytes);
    let has_32_registers = vector_bytes == 64 || cxx.is_some_and(|cxx| cxx.defines("__aarch64__"));
    Cpu { vector_bytes, vector_registers: if has_32_registers { 32 } else { 16 } }
}

pub fn cuda(cpu: Cpu, arch: Option<Arch>) -> target::Target {
    target::Target::Cuda(cpu, target::Gpu { arch: arch.unwrap_or(TYPICAL_ARCH).0 })
}
