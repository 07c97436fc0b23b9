//! A GPU for tests: one library that stands in for NVIDIA's driver and NVRTC. `tests/README.md` describes it.

use std::error::Error;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

macro_rules! with_contents {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

const SOURCES: &[(&str, &str)] = &with_contents![
    "compiler.cpp",
    "driver.cpp",
    "kernel.h",
    "kernel_calls.h",
    "memory.cpp",
    "shim.h",
    "streams.cpp",
    "threads.cpp",
    "words.h"
];

type Variables = Vec<(&'static str, OsString)>;

/// With these variables set, `raddle` finds the shim as its GPU. The seed orders the threads.
pub fn environment(seed: u64) -> Result<Variables, String> {
    static INSTALLED: OnceLock<Result<Variables, String>> = OnceLock::new();
    let installed = INSTALLED.get_or_init(|| install().map_err(|why| format!("cannot set up the CUDA shim: {why}")));
    Ok([installed.clone()?, vec![("SHIM_SEED", seed.to_string().into())]].concat())
}

fn install() -> Result<Variables, Box<dyn Error>> {
    let raddle = |words: &[&str]| output_of(Command::new(env!("CARGO_BIN_EXE_raddle")).args(words));
    raddle(&["setup", "cuda"])?;
    let report = raddle(&["doctor"])?;
    let path_in = |text: &str| Some(text.split_once('(')?.1.split_once(')')?.0.to_owned());
    let nvrtc = report.split("NVRTC ").skip(1).filter_map(path_in).find(|path| path.contains("libnvrtc"));
    let nvrtc = nvrtc.ok_or(format!("`raddle doctor` names no NVRTC:\n{report}"))?;

    let home = build()?;
    let inherited = env::var_os("LD_LIBRARY_PATH");
    let libraries = env::join_paths([home.clone()].into_iter().chain(inherited.iter().flat_map(env::split_paths)))?;
    Ok(vec![("CUDA_HOME", home.into()), ("LD_LIBRARY_PATH", libraries), ("SHIM_NVRTC", nvrtc.into())])
}

/// The folder is named after the sources, since Raddle's cache knows NVRTC by its path.
fn build() -> Result<PathBuf, Box<dyn Error>> {
    let (parent, mut hasher) = (Path::new(env!("CARGO_TARGET_TMPDIR")), DefaultHasher::new());
    SOURCES.hash(&mut hasher);
    let home = parent.join(format!("shim-{:x}", hasher.finish()));
    if home.join("libcuda.so").exists() {
        return Ok(home);
    }
    let scratch = tempfile::tempdir_in(parent)?;
    let within = |name: &str| scratch.path().join(name);
    SOURCES.iter().try_for_each(|(name, text)| fs::write(within(name), text))?;
    let units = SOURCES.iter().map(|(name, _)| name).filter(|name| name.ends_with(".cpp"));
    let mut compiler = Command::new(env::var_os("CXX").unwrap_or("c++".into()));
    compiler.args(["-std=c++17", "-O2", "-fPIC", "-fno-semantic-interposition", "-shared"]);
    compiler.args(units).args(["-ldl", "-Wl,-soname,libcuda.so", "-o", "libcuda.so"]);
    output_of(compiler.current_dir(scratch.path()))?;
    fs::create_dir(within("lib"))?;
    symlink("../libcuda.so", within("lib/libnvrtc.so.13"))?;
    symlink("libcuda.so", within("libnvrtc-builtins.so.13.0"))?;
    match fs::rename(scratch.path(), &home) {
        // Unless another process got there first.
        Err(error) if !home.join("libcuda.so").exists() => Err(error.into()),
        _ => Ok(home),
    }
}

fn output_of(command: &mut Command) -> Result<String, Box<dyn Error>> {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}
