//! Writes a program's generated sources and compiled kernels into a folder.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use raddle_compiler::emit::scala;
use raddle_compiler::pipeline::Compiled;
use raddle_compiler::target;
use raddle_host::GpuInfo;

use crate::cache::Cache;
use crate::config::Language;
use crate::folders::replace_file;
use crate::native::compile_both;
use crate::staging::{Missing, Staged};
use crate::toolchain::{ArchSetting, Code, Cxx, Nvrtc};
use crate::{Error, Request, Target, targets};

/// A name and contents.
type File = (String, Vec<u8>);

impl Request<'_> {
    /// Lists the files written. It writes none until all have been made.
    pub fn build(self, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let staged = self.stage(Missing::Open)?;
        let files = match self.options.target {
            Target::Auto | Target::Interp => {
                return Err(Error::Usage("build needs --target cpp, cuda, scala or spark".into()));
            }
            Target::Cpp | Target::Cuda => self.build_native(&staged)?,
            Target::Scala => self.build_scala(&staged)?,
            Target::Spark => return Err(Error::Usage("build cannot make a jar for Spark".into())),
        };
        let written = files.into_iter().map(|(name, contents)| {
            let path = folder.join(name);
            let outcome = fs::create_dir_all(folder).and_then(|()| replace_file(&path, &contents, 0o666));
            outcome.map_err(|error| Error::Data(format!("cannot write {}: {error}", path.display())))?;
            Ok(path)
        });
        written.collect()
    }

    fn build_scala(self, staged: &Staged) -> Result<Vec<File>, Error> {
        let (compiled, stem) = (staged.compile(target::Target::Scala(None), &mut |_, _| {}), &self.source.stem);
        let mut files = sources(stem, target::Target::Scala(None), &compiled);
        files.extend(scala::SUPPORT.iter().map(|&(name, text)| (format!("raddle-{name}"), text.into())));
        files.push((format!("{stem}.jar"), self.compile_scala(&compiled)?.1));
        Ok(files)
    }

    fn build_native(self, staged: &Staged) -> Result<Vec<File>, Error> {
        let (cache, stem) = (Cache::open(), &self.source.stem);
        let gpu = (self.options.target == Target::Cuda).then(|| self.device_codes(&cache)).transpose()?;
        let cxx = Cxx::find(&self.config(Language::Cpp)?, &cache, self.notes)?;
        let cpu = targets::cpu(Some(&cxx));
        let codes = gpu.as_ref().map_or(&[][..], |(_, codes)| codes);
        let target = codes.first().map_or(target::Target::Cpp(cpu), |oldest| targets::cuda(cpu, Some(oldest.arch())));
        let compiled = staged.compile(target, &mut |_, _| {});
        let (library, images) = compile_both(&compiled, &cxx, gpu.as_ref().map(|(nvrtc, _)| (nvrtc, codes)))?;

        let mut files = sources(stem, target, &compiled);
        files.push((format!("lib{stem}.so"), library.contents));
        files.extend(codes.iter().map(|code| format!("{stem}.sm_{}.cubin", code.arch().0)).zip(images));
        Ok(files)
    }

    /// The oldest first.
    fn device_codes(self, cache: &Cache) -> Result<(Nvrtc, Vec<Code>), Error> {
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
        Ok((nvrtc, archs.into_iter().map(Code::Cubin).collect()))
    }
}

pub fn sources(stem: &str, target: target::Target, compiled: &Compiled) -> Vec<File> {
    let host = (if matches!(target, target::Target::Scala(_)) { "scala" } else { "cpp" }, &compiled.host);
    let texts = [host].into_iter().chain(compiled.device.as_ref().map(|device| ("cu", &device.source)));
    texts.map(|(extension, text)| (format!("{stem}.{extension}"), text.clone().into())).collect()
}
