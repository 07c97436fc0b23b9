//! Runs every annotated program under `tests/cases/` on every target, through the built binary.
//! `tests/README.md` describes the annotations.

mod case;
mod json;
mod manual;
#[path = "../shim/mod.rs"]
mod shim;
mod toolchains;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs, io};

use libtest_mimic::{Arguments, Failed, Trial};

use case::{Case, Claim, Explain, Outcome, Run, programs};

const TARGETS: [&str; 4] = ["interp", "cpp", "cuda", "scala"];
/// The manual's examples run on only this many of the targets, the first and quickest.
const EXAMPLE_TARGETS: usize = 2;
/// The Scala compiler takes seconds to start, so these folders, and each case's later checks, wait for `--include-ignored`.
const NOT_ABOUT_SCALA: [&str; 3] = ["fusion/", "mapping/", "suite/"];
const SHIM_SEEDS: [u64; 2] = [1, 2];
const TIMEOUT: Duration = Duration::from_secs(600);

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cases").canonicalize()?;
    let mut trials = toolchains::trials(&root)?;
    let examples = manual::extract_examples(&root.join("../../docs"), Path::new(env!("CARGO_TARGET_TMPDIR")))?;
    for (folder, targets) in [(&root, &TARGETS[..]), (&examples, &TARGETS[..TARGETS.len().min(EXAMPLE_TARGETS)])] {
        for path in programs(folder)? {
            let name = path.strip_prefix(folder).unwrap_or(&path).with_extension("").display().to_string();
            match Case::parse(&fs::read_to_string(&path)?) {
                Ok(case) => trials.extend(trials_of(&name, &path, case, targets)),
                Err(why) => trials.push(Trial::test(format!("header::{name}"), || Err(why.into()))),
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn trials_of(name: &str, path: &Path, case: Case, targets: &[&'static str]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for &target in targets.iter().filter(|target| case.runs_on(target)) {
        let only_compiles = target == "cuda" && case.large && runs_on_real_gpu().is_none();
        let kind = if only_compiles { "cuda-compile-only" } else { target };
        let routine = match target {
            "scala" if NOT_ABOUT_SCALA.iter().any(|folder| name.starts_with(folder)) => 0,
            "scala" => 1,
            _ => case.runs.len(),
        };
        let (first, rest) = case.runs.split_at(routine);
        for (runs, is_extra) in
            [(first.to_vec(), false), (rest.to_vec(), true)].into_iter().filter(|part| !part.0.is_empty())
        {
            let (path, title) = (path.to_owned(), format!("{kind}::{name}{}", if is_extra { "::more" } else { "" }));
            let trial = Trial::test(title, move || {
                install_toolchain(target)?;
                let check = |run| if only_compiles { check_build(&path, run) } else { check_run(&path, target, run) };
                runs.iter().try_for_each(|run| check(run).map_err(|why| at(&run.arguments, why)))
            });
            trials.push(trial.with_ignored_flag(is_extra));
        }
    }
    if !case.explains.is_empty() {
        let path = path.to_owned();
        trials.push(Trial::test(format!("explain::{name}"), move || {
            let check = |explain: &Explain| check_explain(&path, explain).map_err(|why| at(&explain.arguments, why));
            case.explains.iter().try_for_each(check)
        }));
    }
    trials
}

fn at(arguments: &[String], why: String) -> Failed {
    format!("with `{}`: {why}", arguments.join(" ")).into()
}

fn install_toolchain(target: &str) -> Result<(), String> {
    static CUDA: OnceLock<Result<(), String>> = OnceLock::new();
    static SCALA: OnceLock<Result<(), String>> = OnceLock::new();
    let once = match target {
        "cuda" => &CUDA,
        "scala" => &SCALA,
        _ => return Ok(()),
    };
    once.get_or_init(|| Finished::of(raddle().args(["setup", target]))?.require_status(&[0])).clone()
}

fn runs_on_real_gpu() -> Option<NonZeroUsize> {
    env::var("RADDLE_TEST_GPU").ok().map(|runs| runs.parse().expect("RADDLE_TEST_GPU is a number of runs"))
}

fn check_build(path: &Path, run: &Run) -> Result<(), String> {
    let out = tempfile::tempdir().map_err(|why| why.to_string())?;
    let mut command = on_program("build", path, &run.arguments);
    // With the shim as its GPU, it builds for one architecture and not five.
    command.args(["--cuda", "--no-fallback", "--out"]).arg(out.path()).envs(shim::environment(0)?);
    Finished::of(&mut command)?.require_status(&[0])
}

fn check_run(path: &Path, target: &str, run: &Run) -> Result<(), String> {
    let environments = match (target, runs_on_real_gpu()) {
        ("cuda", Some(runs)) => vec![Vec::new(); runs.get()],
        ("cuda", None) => SHIM_SEEDS.into_iter().map(shim::environment).collect::<Result<_, _>>()?,
        _ => vec![Vec::new()],
    };
    let outputs = environments.into_iter().map(|environment| check_run_with(path, target, run, environment));
    let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    match outputs.iter().find(|output| **output != outputs[0]) {
        Some(other) => {
            Err(format!("the order of threads changes the output from\n{:.900}\nto\n{other:.900}", outputs[0]))
        }
        None => Ok(()),
    }
}

/// Gives what it printed.
fn check_run_with(path: &Path, target: &str, run: &Run, environment: Vec<(&str, OsString)>) -> Result<String, String> {
    let mut command = on_program("run", path, &run.arguments);
    let done = Finished::of(command.args(["--json", "--no-fallback", "--target", target]).envs(environment))?;
    check_outcome(path, run, &done).map(|()| done.stdout)
}

fn check_outcome(path: &Path, run: &Run, done: &Finished) -> Result<(), String> {
    let fails = matches!(run.outcome, Outcome::ErrorOnLine(_));
    done.require_status(&[fails.into()])?;
    let mut printed: Vec<_> = done.stdout.lines().collect();
    match &run.outcome {
        Outcome::Result(want) => {
            let last = printed.pop().unwrap_or_default();
            if !json::agrees(&json::parse(last)?, want) {
                return Err(format!("got {last:.900}\nnot {:.900}", want.to_string()));
            }
        }
        Outcome::ErrorOnLine(line) => {
            let place = format!("{}:{line}", path.file_name().unwrap_or_default().display());
            if !done.stderr.split(&place).skip(1).any(|after| !after.starts_with(|next: char| next.is_ascii_digit())) {
                return Err(format!("the message does not name {place}:\n{}", done.stderr));
            }
        }
    }
    if printed != run.prints && !(fails && run.prints.is_empty()) {
        return Err(format!("printed {:?}, not {:?}", &printed[..printed.len().min(20)], run.prints));
    }
    match run.stderr.iter().find(|text| !done.stderr.contains(*text)) {
        Some(text) => Err(format!("standard error does not say {text:?}:\n{}", done.stderr)),
        None => Ok(()),
    }
}

fn check_explain(path: &Path, explain: &Explain) -> Result<(), String> {
    let done = Finished::of(on_program("explain", path, &explain.arguments).arg("--json"))?;
    done.require_status(&[0])?;
    let report = json::parse(&done.stdout)?;
    let nodes = report["nodes"].as_array().ok_or("the report has no list of nodes")?;
    let holds = |claim: &&Claim| match claim {
        Claim::Count(count) => nodes.len() == *count,
        Claim::Devices(devices) => nodes.iter().map(|node| &node["device"]).eq(devices),
        Claim::SomeNode(pattern) => nodes.iter().any(|node| json::includes(node, pattern)),
    };
    match explain.claims.iter().find(|claim| !holds(claim)) {
        Some(claim) => Err(format!("{claim:?} does not hold of {report:#}")),
        None => Ok(()),
    }
}

fn raddle() -> assert_cmd::Command {
    let mut command =
        assert_cmd::Command::new(env::var_os("RADDLE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_raddle").into()));
    command.timeout(TIMEOUT);
    command
}

/// Runs in the program's folder, so that its header can name files beside it.
fn on_program(verb: &str, path: &Path, arguments: &[String]) -> assert_cmd::Command {
    let mut command = raddle();
    command.current_dir(path.parent().unwrap_or(path)).arg(verb).arg(path).args(arguments);
    command
}

struct Finished {
    status: std::process::ExitStatus,
    stdout: String,
    stderr: String,
}

impl Finished {
    fn of(command: &mut assert_cmd::Command) -> Result<Self, String> {
        let output = command.output().map_err(|why| why.to_string())?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    fn require_status(&self, allowed: &[i32]) -> Result<(), String> {
        if self.status.code().is_some_and(|code| allowed.contains(&code)) {
            return Ok(());
        }
        Err(format!("{}, not {allowed:?}:\n{:.3000}{:.600}", self.status, self.stderr, self.stdout))
    }
}
