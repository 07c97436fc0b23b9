//! The kernel cache, as whole processes meet it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::thread;
use std::time::SystemTime;

use assert_cmd::Command;

use crate::{Folder, Outcome};

/// Its compiler leaves a line in `compilations` for each program.
fn folder() -> Folder {
    let compiler = "case \"$*\" in *program.cpp*) echo >>compilations;; esac; exec g++ \"$@\"";
    let folder = Folder::new().with("main.rad", "import \"factor.rad\"\npub fn main(x: i64) = x * FACTOR");
    let folder = folder.with("factor.rad", "const FACTOR = 2").with("compilations", "").with("tmp/empty", "");
    let folder = folder.with("counting-g++", &format!("#!/bin/sh\n{compiler}\n"));
    fs::set_permissions(folder.path("counting-g++"), fs::Permissions::from_mode(0o755)).expect("a script");
    folder
}

fn run(folder: &Folder) -> Command {
    let mut command = folder.raddle("run main.rad x=21 --cpp");
    command.env("RADDLE_CACHE", folder.path("cache")).env("TMPDIR", folder.path("tmp"));
    command.env("CXX", folder.path("counting-g++"));
    command
}

fn compilations(folder: &Folder) -> usize {
    folder.read("compilations").len()
}

fn children(path: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(path).expect("a folder").flatten().map(|entry| entry.path()).collect()
}

fn kernels(folder: &Folder) -> PathBuf {
    children(folder.path("cache")).remove(0)
}

#[test]
fn eight_processes_leave_whole_entries_that_only_their_user_can_read() {
    let folder = folder();
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| assert_eq!(run(&folder).succeeds(), "42\n"))));
    let before = compilations(&folder);
    assert_eq!((run(&folder).succeeds().as_str(), compilations(&folder)), ("42\n", before));
    let mode = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&kernels(&folder)), 0o700);
    assert_eq!(children(kernels(&folder)).iter().map(mode).collect::<Vec<_>>(), [0o600; 2]);
}

#[test]
fn an_edited_import_is_noticed_and_a_changed_time_is_not() {
    let folder = folder();
    run(&folder).succeeds();
    File::open(folder.path("factor.rad")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!((run(&folder).succeeds().as_str(), compilations(&folder)), ("42\n", 1));
    let folder = folder.with("factor.rad", "const FACTOR = 3");
    File::open(folder.path("factor.rad")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!((run(&folder).succeeds().as_str(), compilations(&folder)), ("63\n", 2));
}

#[test]
fn half_written_entries_are_made_again() {
    let folder = folder();
    run(&folder).succeeds();
    for entry in children(kernels(&folder)) {
        let whole = fs::read(&entry).unwrap();
        fs::write(&entry, &whole[..whole.len() / 2]).unwrap();
        fs::write(entry.with_extension("draft"), &whole[..100]).unwrap();
    }
    for _ in 0..2 {
        assert_eq!((run(&folder).succeeds().as_str(), compilations(&folder)), ("42\n", 2));
    }
}

#[test]
fn with_a_home_that_cannot_be_written_code_is_still_compiled_once() {
    let folder = folder();
    for _ in 0..2 {
        let mut command = run(&folder);
        command.env_remove("RADDLE_CACHE").env_remove("XDG_CACHE_HOME").env("HOME", folder.path("x.csv"));
        assert_eq!((command.succeeds().as_str(), compilations(&folder)), ("42\n", 1));
    }
}

#[test]
fn past_the_limit_the_oldest_entry_goes() {
    let folder = folder();
    run(&folder).succeeds();
    let old = kernels(&folder).join("old.so");
    let (file, long_ago) = (File::create(&old).unwrap(), SystemTime::UNIX_EPOCH);
    file.set_len(1 << 30).unwrap();
    file.set_times(fs::FileTimes::new().set_accessed(long_ago).set_modified(long_ago)).unwrap();
    let folder = folder.with("factor.rad", "const FACTOR = 3");
    assert_eq!(run(&folder).succeeds(), "63\n");
    assert_eq!((old.exists(), children(kernels(&folder)).len()), (false, 3));
}
