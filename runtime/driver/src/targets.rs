//! What a requested target comes to on this machine.

use raddle_compiler::target::{self, Cpu};
use raddle_host::{GpuInfo, HeadStart};

use crate::cache::Cache;
use crate::config::{Config, Language};
use crate::toolchain::{Arch, ArchSetting, Code, Cxx, Nvrtc};
use crate::{Error, Forecast, Request};

/// What code is generated for, when it is only to be read and there is no GPU to ask.
const TYPICAL_ARCH: Arch = Arch(90);

/// A GPU that is being started, and the means to compile for it meanwhile.
pub struct Accelerator {
    pub gpu: GpuInfo,
    _start: HeadStart,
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
        let start = gpu.is_ok().then(HeadStart::begin).unwrap_or_default();
        let (info, nvrtc) = (gpu.as_ref().ok(), Nvrtc::find(&config, gpu.as_ref().ok(), cache, self.notes));
        let asked = ArchSetting::new(&config, nvrtc.as_ref().ok(), info).for_run().unwrap_or_else(|complaint| {
            (self.notes)(&format!("{complaint}. Going on as if it were auto"));
            None
        });
        Ok(gpu.and_then(|gpu| {
            let nvrtc = nvrtc.map_err(|error| error.to_string())?;
            Ok(Accelerator { code: asked.unwrap_or(Code::Cubin(Arch(gpu.arch))), gpu, nvrtc, _start: start })
        }))
    }
}

/// The GPU that `auto` takes, or why one that it wants is out of reach. For little work it does not load the driver.
pub fn worthwhile_gpu(forecast: Forecast, limit: Option<usize>) -> Option<Result<GpuInfo, String>> {
    let gpu = (forecast.favours_gpu() && GpuInfo::has_driver()).then(GpuInfo::find)?;
    gpu.as_ref().map_or(true, |gpu| forecast.fits(gpu.memory.min(limit.unwrap_or(usize::MAX)))).then_some(gpu)
}

/// With no compiler to ask, the least that any processor has.
pub fn cpu(cxx: Option<&Cxx>) -> Cpu {
    let vector_bytes = cxx.map_or(16, Cxx::vector_bytes);
    let has_32_registers = vector_bytes == 64 || cxx.is_some_and(|cxx| cxx.defines("__aarch64__"));
    Cpu { vector_bytes, vector_registers: if has_32_registers { 32 } else { 16 }, on_jvm: false }
}

pub fn cuda(cpu: Cpu, arch: Option<Arch>) -> target::Target {
    target::Target::Cuda(cpu, target::Gpu { arch: arch.unwrap_or(TYPICAL_ARCH).0 })
}
