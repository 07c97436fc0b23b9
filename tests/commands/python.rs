//! Runs `tests/python` on the package as Cargo has built it: once as it is, and once with the shim as its GPU.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs, iter};

use crate::{Folder, shim};

const WHY: &str = "run `cargo build --workspace` first, with the packages of .ci/requirements.txt on PATH";

fn pytest(arguments: &[&str], variables: Vec<(&str, std::ffi::OsString)>) {
    let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), Folder::new());
    let (command, package) = (Path::new(env!("CARGO_BIN_EXE_raddle")), folder.path("raddle"));
    fs::create_dir(&package).expect("a scratch folder");
    for file in fs::read_dir(root.join("python/raddle")).expect("the package's folder").flatten() {
        symlink(file.path(), package.join(file.file_name())).expect("a link");
    }
    let native = command.with_file_name("libraddle_native.so").canonicalize().expect(WHY);
    symlink(native, package.join("_native.abi3.so")).expect("a link");

    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(command.with_file_name("")).chain(env::split_paths(&inherited)));
    let mut python = Command::new("python3");
    python.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).args(arguments).current_dir(root).envs(variables);
    python.env("PYTHONPATH", folder.path("")).env("PATH", path.expect("a PATH"));
    assert!(python.status().expect(WHY).success(), "{WHY}");
}

#[test]
#[ignore = "needs Python's packages: .ci/run runs it"]
fn the_package_and_the_embedding_manual() {
    pytest(&["tests/python", "--ignore=tests/python/gpu"], Vec::new());
}

#[test]
#[ignore = "needs Python's packages: .ci/run runs it"]
fn the_package_on_the_shim() {
    pytest(&["tests/python/gpu/test_dlpack.py"], shim::environment(1).expect("the shim"));
}
