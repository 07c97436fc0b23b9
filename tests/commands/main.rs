//! The command line from end to end: options, files, messages and exit statuses.

mod arguments;
mod scala;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use assert_cmd::Command;
use tempfile::TempDir;

const SCALE: &str = "\
# Multiplies each row by the weights.
pub fn main(x: f32[n, d], w: f32[d], by: f32 = 1) = [row * w * by for row in x]
";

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
}

trait Outcome {
    /// Gives standard output.
    fn succeeds(&mut self) -> String;

    /// Gives standard error, which must contain each of `causes`.
    fn fails(&mut self, status: i32, causes: &[&str]) -> String;
}

impl Outcome for Command {
    #[track_caller]
    fn succeeds(&mut self) -> String {
        String::from_utf8_lossy(&self.assert().success().get_output().stdout).into()
    }

    #[track_caller]
    fn fails(&mut self, status: i32, causes: &[&str]) -> String {
        let message = String::from_utf8_lossy(&self.assert().code(status).stdout("").get_output().stderr).into_owned();
        for cause in causes {
            assert!(message.contains(cause), "{cause:?} is not in:\n{message}");
        }
        message
    }
}
