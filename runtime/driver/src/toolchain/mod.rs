//! Finds, installs and runs the compilers that turn generated source into code. None of it knows the language.

mod arch;
mod cxx;
mod flags;
mod install;
mod jvm;
mod nvrtc;
mod scala;
mod spark;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use arch::{Arch, ArchSetting, Code};
pub use cxx::Cxx;
pub(crate) use install::{install_jdk, install_nvrtc, install_scala, install_spark};
use itertools::Itertools;
pub use jvm::{Java, Scalac, VECTOR_BITS, listed_widths};
pub use nvrtc::Nvrtc;
pub use scala::{Scala, SourceFile};
pub use spark::Spark;

use crate::{Error, folders};

/// Tells one version of a program or library from another without running it.
pub(crate) fn stamp(path: &Path) -> String {
    let version = fs::metadata(path).map(|file| (file.len(), file.mtime(), file.mtime_nsec())).unwrap_or_default();
    format!("{:?} {version:?}", fs::canonicalize(path).unwrap_or_else(|_| path.into()))
}

/// Runs a tool to its end, and gives its standard output.
pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>, Error> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| Error::Toolchain(format!("cannot run {name}: {error}")))?;
    if !output.status.success() {
        let complaint = first_lines(&String::from_utf8_lossy(&output.stderr));
        return Err(Error::Toolchain(format!("{name} failed ({}){complaint}", output.status)));
    }
    Ok(output.stdout)
}

/// The start of a tool's complaint, indented to follow a message.
pub(crate) fn first_lines(log: &str) -> String {
    log.lines().take(20).map(|line| format!("\n  {line}")).join("")
}

/// The folder above the `bin` that a program is really in.
fn home_of(program: &str) -> Option<PathBuf> {
    Some(fs::canonicalize(which::which(program).ok()?).ok()?.ancestors().nth(2)?.into())
}

/// The folders that `setup` made for one toolchain, the newest first.
fn fetched(prefix: &str) -> impl Iterator<Item = PathBuf> {
    folders::toolchains().into_iter().flat_map(|folder| files_named(&folder, prefix, "")).rev()
}

/// What `folder` holds whose name has this start and end, in order of name.
fn files_named(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let fits = |name: &str| name.starts_with(prefix) && name.ends_with(suffix);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(fits)).map(|entry| entry.path()).sorted().collect()
}

pub(crate) fn scratch_failure(error: std::io::Error) -> Error {
    Error::Toolchain(format!("cannot use a temporary file in {}: {error}", std::env::temp_dir().display()))
}
