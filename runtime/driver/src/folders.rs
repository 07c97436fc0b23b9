//! Where Raddle keeps things for its user, and how it puts a file there.

use std::env;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use directories::ProjectDirs;

pub fn configuration() -> Option<PathBuf> {
    Some(project()?.config_dir().into())
}

pub fn cache() -> Option<PathBuf> {
    from_environment("RADDLE_CACHE").or_else(|| Some(project()?.cache_dir().into()))
}

/// Not under `$RADDLE_CACHE`, whose kernels are cheap to make again.
pub fn toolchains() -> Option<PathBuf> {
    from_environment("RADDLE_TOOLCHAINS").or_else(|| Some(project()?.cache_dir().join("toolchains")))
}

pub fn from_environment(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Whoever reads the file, or has it loaded, sees the old contents or the new and never a mix.
pub fn replace_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(path.with_file_name("."))?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

fn project() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "raddle")
}
