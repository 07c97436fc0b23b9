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
    let compiler = r#"g++ "$@" || exit
        case "$*" in *program.cpp*) echo >>compilations; [ -z "$ROOM" ] || prlimit --pid $PPID --fsize=$ROOM;; esac"#;
    let folder = Folder::new().with("main.rad", "import \"factor.rad\"\npub fn main(x: i64) = x * FACTOR");
    let folder = folder.with("factor.rad", "const FACTOR = 2").with("compilations", "").with("tmp/empty", "");
    let folder = folder.with("counting-g++", &format!("#!/bin/sh\n{compiler}\n"));
    fs::set_permissions(folder.path("counting-g++"), fs::Permissions::from_mode(0o755)).expect("a script");
    folder
}

fn run(folder: &Folder) -> Command {
    in_folder(folder.raddle("run main.rad x=21 --cpp"), folder)
}

fn in_folder(mut command: Command, folder: &Folder) -> Command {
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

/// Once the compiler has ended, its caller may write only the start of a file. `trap` says what the signal then does.
fn with_little_room(folder: &Folder, trap: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -c 0; trap '{trap}' XFSZ; exec \"$0\" run main.rad x=21 --cpp")]);
    command.arg(env!("CARGO_BIN_EXE_raddle")).current_dir(folder.path("")).env("ROOM", "1000");
    in_folder(command, folder)
}

#[test]
fn a_process_that_is_killed_as_it_writes_an_entry_leaves_none() {
    let folder = folder();
    let killed = with_little_room(&folder, "-").output().unwrap().status;
    let lengths = |entry: &PathBuf| fs::metadata(entry).unwrap().len();
    let (drafts, entries): (Vec<_>, Vec<_>) =
        children(kernels(&folder)).into_iter().partition(|own| lengths(own) == 1000);
    assert_eq!((killed.code(), drafts.len()), (None, 1));
    assert!(drafts.iter().chain(&entries).all(|path| path.extension().is_none_or(|kind| kind != "so")));
    for _ in 0..2 {
        assert_eq!((run(&folder).succeeds().as_str(), compilations(&folder)), ("42\n", 2));
    }
}

#[test]
fn with_no_room_anywhere_a_run_says_so_and_leaves_no_part_of_an_entry() {
    let folder = folder();
    with_little_room(&folder, "").fails(3, &["File too large"]);
    assert_eq!(children(kernels(&folder)).len(), 1);
    assert_eq!(run(&folder).succeeds(), "42\n");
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
