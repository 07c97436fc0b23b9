//! NVIDIA's run-time compiler: a library that turns CUDA source into GPU code, with or without a GPU.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use itertools::Itertools;
use libloading::Library;
use raddle_host::GpuInfo;

use super::{Arch, Code, fetched, first_lines, flags, home_of, stamp};
use crate::cache::Cache;
use crate::config::Config;
use crate::error::cause;
use crate::{Error, Notes, folders};

/// Warnings of unused support code would bury an error.
const FLAGS: &[&str] = &["--std=c++17", "--disable-warnings", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

/// The names that the loader knows it by, the newest first.
const NAMES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];

type Program = *mut c_void;

pub struct Nvrtc {
    /// Never unloaded, as it leaves handlers to run at exit.
    library: &'static Library,
    path: PathBuf,
    pub(crate) version: (u32, u32),
    pub(super) supported: Vec<Arch>,
    flags: Vec<String>,
    cache: Cache,
}

impl Nvrtc {
    pub const REMEDY: &str = "raddle setup cuda";

    /// The first that loads and, if there is a GPU, can make code that it runs.
    pub fn find(config: &Config, gpu: Option<&GpuInfo>, cache: &Cache, notes: Notes) -> Result<Self, Error> {
        let mut problem = None;
        for path in candidates(config) {
            match Self::load(&path, cache).and_then(|nvrtc| nvrtc.suiting(gpu)) {
                Ok(nvrtc) => return Ok(Self { flags: flags::for_nvrtc(config, notes), ..nvrtc }),
                Err(why) if path.is_absolute() => _ = problem.get_or_insert(format!("{} {why}", path.display())),
                Err(_) => {}
            }
        }
        let problem = problem.unwrap_or("no suitable NVRTC, NVIDIA's kernel compiler, was found".into());
        Err(Error::Toolchain(match gpu.map(|gpu| Arch(gpu.arch)).filter(|arch| arch.is_beyond_setup()) {
            Some(arch) => format!("{problem}: install a CUDA toolkit that knows arch {arch}, and set CUDA_HOME to it"),
            None => format!("{problem}: run `{}`", Self::REMEDY),
        }))
    }

    pub fn describe(&self) -> String {
        format!("NVRTC {}.{} ({})", self.version.0, self.version.1, self.path.display())
    }

    pub fn compile(&self, source: &str, code: Code) -> Result<Vec<u8>, Error> {
        let (target, kind) = match code {
            // Only this variant has Hopper's fastest products, and it runs on the same GPUs.
            Code::Cubin(Arch(90)) if self.version.0 >= 12 => ("--gpu-architecture=sm_90a".to_owned(), "CUBIN"),
            Code::Cubin(Arch(arch)) => (format!("--gpu-architecture=sm_{arch}"), "CUBIN"),
            Code::Ptx(Arch(arch)) => (format!("--gpu-architecture=compute_{arch}"), "PTX"),
        };
        // NVRTC refuses an option that is given twice.
        let fuse = (!self.flags.iter().any(|flag| flag.contains("fmad="))).then_some("--fmad=true");
        let flags = FLAGS.iter().copied().chain(fuse).chain(self.flags.iter().chain([&target]).map(String::as_str));
        let flags = flags.collect_vec();
        let key = [source, &stamp(&self.path), &self.describe(), &flags.join("\0")];
        let failure = |why| Error::Toolchain(format!("{} failed: {why}", self.describe()));
        Ok(self.cache.get(&kind.to_lowercase(), &key, || self.run(source, &flags, kind).map_err(failure))?.contents)
    }

    fn load(path: &Path, cache: &Cache) -> Result<Self, String> {
        // SAFETY: these are NVIDIA's libraries, whose start-up code is sound.
        let open = |path: &Path| unsafe { Library::new(path) }.map(|library| &*Box::leak(Box::new(library)));
        let library = open(path).map_err(|error| format!("does not load ({})", cause(&error)))?;
        let (path, supported, flags, cache) = (path.into(), Vec::new(), Vec::new(), cache.clone());
        let mut nvrtc = Self { library, path, version: (0, 0), supported, flags, cache };

        type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the types are those in `nvrtc.h`, and `archs` has the length that NVRTC asked for.
        unsafe {
            nvrtc.function::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion")?(
                &mut major, &mut minor,
            );
            nvrtc.function::<Query>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut archs = vec![0; count as usize];
            nvrtc.function::<Query>("nvrtcGetSupportedArchs")?(archs.as_mut_ptr());
            nvrtc.supported = archs.into_iter().map(|arch| Arch(arch as u32)).collect();
        }
        nvrtc.version = (major as u32, minor as u32);

        // NVRTC asks the loader for this by its bare name, which finds a library that is already loaded.
        let builtins = nvrtc.path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        open(&builtins).map_err(|error| format!("lacks its builtins ({})", cause(&error)))?;
        Ok(nvrtc)
    }

    fn suiting(self, gpu: Option<&GpuInfo>) -> Result<Self, String> {
        match gpu {
            Some(GpuInfo { driver: (major, minor), .. }) if self.version.0 > *major => {
                Err(format!("needs a newer NVIDIA driver than this one, which supports CUDA {major}.{minor}"))
            }
            Some(gpu) if !self.supported.contains(&Arch(gpu.arch)) => {
                let ((major, minor), arch) = (self.version, Arch(gpu.arch));
                let age = if self.supported.iter().all(|&known| known > arch) { "new" } else { "old" };
                Err(format!("is of CUDA {major}.{minor}, which is too {age} for this {}, of arch {arch}", gpu.name))
            }
            _ => Ok(self),
        }
    }

    /// `kind` is the output wanted, as NVRTC's functions spell it.
    fn run(&self, source: &str, flags: &[&str], kind: &str) -> Result<Vec<u8>, String> {
        type Texts = *const *const c_char;
        type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> c_int;
        type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

        let c_string = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (source, flags) =
            (c_string(source)?, flags.iter().map(|flag| c_string(flag)).collect::<Result<Vec<_>, _>>()?);
        let flags = flags.iter().map(|flag| flag.as_ptr()).collect_vec();
        let mut program = ptr::null_mut();
        // SAFETY: the types are those in `nvrtc.h`, the strings outlive the calls, and the program is destroyed last.
        unsafe {
            let (create, compile) =
                (self.function::<Create>("nvrtcCreateProgram")?, self.function::<Compile>("nvrtcCompileProgram")?);
            let destroy = self.function::<Destroy>("nvrtcDestroyProgram")?;
            check(create(&mut program, source.as_ptr(), c"kernels.cu".as_ptr(), 0, ptr::null(), ptr::null()))?;
            let output = match check(compile(program, flags.len() as c_int, flags.as_ptr())) {
                Ok(()) => self.fetch(program, kind),
                Err(status) => {
                    let log = self.fetch(program, "ProgramLog").unwrap_or_default();
                    Err(status + &first_lines(String::from_utf8_lossy(&log).trim_end_matches('\0')))
                }
            };
            destroy(&mut program);
            output
        }
    }

    /// # Safety
    /// `program` is live.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>, String> {
        type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;
        let mut size = 0;
        // SAFETY: every output of NVRTC has this pair of functions, and `bytes` has the size that it asked for.
        unsafe {
            check(self.function::<Get<usize>>(&format!("nvrtcGet{what}Size"))?(program, &mut size))?;
            let mut bytes = vec![0; size];
            check(self.function::<Get<u8>>(&format!("nvrtcGet{what}"))?(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller's promise, and the library stays loaded.
        unsafe { self.library.get::<F>(name) }
            .map(|symbol| *symbol)
            .map_err(|_| format!("is too old, as it lacks {name}"))
    }
}

fn check(status: c_int) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("status {status}")) }
}

/// Installed toolkits, then the loader's own search, then what `setup cuda` fetched.
fn candidates(config: &Config) -> Vec<PathBuf> {
    let homes = ["CUDA_HOME", "CUDA_PATH"].map(folders::from_environment).into_iter();
    let homes = homes.chain([config.compiler.as_deref().and_then(home_of), Some("/usr/local/cuda".into())]).flatten();
    let installed = homes.flat_map(|home| [home.join("lib64"), home.join("lib")]);
    let within = |folder: PathBuf| NAMES.into_iter().filter_map(move |name| folder.join(name).canonicalize().ok());
    let on_path = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
        .filter(|path| path.is_absolute())
        .collect_vec();
    installed
        .chain(on_path)
        .flat_map(within)
        .chain(NAMES.map(PathBuf::from))
        .chain(fetched("nvrtc-").flat_map(within))
        .unique()
        .collect()
}
