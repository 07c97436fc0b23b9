//! The command line from end to end: options, files, messages and exit statuses.

mod arguments;
mod cache;
mod gpu;
mod guarantees;
mod insight;
mod jar;
mod library;
mod placement;
mod python;
mod residency;
mod running;
mod scala;
#[path = "../shim/mod.rs"]
mod shim;
mod shim_faults;
mod spark;
mod streams;
mod toolchains;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use assert_cmd::Command;
use tempfile::TempDir;

const SCALE: &str = "\
# Multiplies each row by the weights.
pub fn main(x: f32[n, d], w: f32[d], by: f32 = 1) = [row * w * by for row in x]
";

const KMEANS: &str = include_str!("../suite/programs/kmeans.rad");

/// A scratch folder to run `raddle` in, which holds `scale.rad` and its input `x.csv`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().expect("a scratch folder")).with("scale.rad", SCALE).with("x.csv", "a,b\n1,2\n3,4\n")
    }

    fn with(self, name: &str, contents: &str) -> Self {
        let path = self.path(name);
        path.parent().map(fs::create_dir_all);
        fs::write(path, contents).expect("a scratch file");
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn raddle(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_raddle"));
        command.current_dir(self.0.path()).args(words.split_whitespace()).timeout(Duration::from_secs(600));
        command
    }

    fn on_shim(&self, words: &str) -> Command {
        let mut command = self.raddle(words);
        command.args(["--cuda", "--no-fallback"]).envs(shim::environment(1).expect("the shim"));
        command
    }

    fn without_gpu(&self, words: &str) -> Command {
        let mut command = self.raddle(words);
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// The same command for the CPU and for the shim.
    fn compiled(&self, words: &str) -> [Command; 2] {
        [self.raddle(&format!("{words} --cpp")), self.on_shim(words)]
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }
}

trait Outcome {
    /// Gives standard output.
    fn succeeds(&mut self) -> String;

    /// Gives standard output. Standard error must contain each of `notes`.
    fn succeeds_noting(&mut self, notes: &[&str]) -> String;

    /// Gives standard error, which must contain each of `causes`.
    fn fails(&mut self, status: i32, causes: &[&str]) -> String;
}

impl Outcome for Command {
    #[track_caller]
    fn succeeds(&mut self) -> String {
        self.succeeds_noting(&[])
    }

    #[track_caller]
    fn succeeds_noting(&mut self, notes: &[&str]) -> String {
        let done = self.assert().success();
        assert_contains(&String::from_utf8_lossy(&done.get_output().stderr), notes);
        String::from_utf8_lossy(&done.get_output().stdout).into()
    }

    #[track_caller]
    fn fails(&mut self, status: i32, causes: &[&str]) -> String {
        let message = String::from_utf8_lossy(&self.assert().code(status).stdout("").get_output().stderr).into_owned();
        assert_contains(&message, causes);
        message
    }
}

/// The amounts on the lines of one kind in a `SHIM_TRACE` file.
fn traced(trace: &str, kind: &str) -> Vec<usize> {
    trace.lines().filter_map(|line| line.strip_prefix(kind)?.trim().parse().ok()).collect()
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
