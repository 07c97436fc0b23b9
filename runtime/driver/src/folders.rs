//! Where Raddle keeps things for its user.

use std::env;
use std::path::PathBuf;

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

fn project() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "raddle")
}
