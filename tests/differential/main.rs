//! Runs batches of generated programs on each back end, and compares them with the interpreter on the staged IR.
//! `tests/README.md` says how to choose the programs, and how to take them to a machine with a GPU.

mod generate;
#[path = "../shim/mod.rs"]
mod shim;

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use raddle_data::Output;
use raddle_value::Tree;
use serde_json::json;

use generate::Batch;

const TARGETS: [&str; 3] = ["cpp", "cuda", "scala"];
const PROGRAM: &str = "batch.rad";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    let (export, mut trials) = (env::var_os("EXPORT").map(PathBuf::from), Vec::new());
    for batch in Batch::chosen(10, 20) {
        let (first, batch) = (batch.programs[0].seed, Arc::new(batch));
        if let Some(folder) = export.clone() {
            trials.push(Trial::test(format!("export::{first}"), move || Ok(export_to(&folder, &batch)?)));
            continue;
        }
        for target in TARGETS {
            let batch = Arc::clone(&batch);
            trials.push(Trial::test(format!("{target}::{first}"), move || Ok(check(&batch, target)?)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn check(batch: &Batch, target: &str) -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let variables = match target {
        "cuda" => shim::environment(batch.programs[0].seed)?,
        "scala" => install_scala().map(|()| Vec::new())?,
        _ => Vec::new(),
    };
    for arguments in write(batch, folder.path())? {
        let [wanted, found] = ["interp", target].map(|target| outcome(folder.path(), &arguments, target, &variables));
        let (wanted, found) = (wanted?, found.unwrap_or_else(|why| why.to_string()));
        if found != wanted {
            let (difference, folder) = (first_difference(&found, &wanted), folder.keep());
            return Err(format!("{difference}\nin {}, with {}", folder.display(), arguments.join(" ")).into());
        }
    }
    Ok(())
}

fn install_scala() -> Result<()> {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    let install = || raddle().args(["setup", "scala"]).output().is_ok_and(|output| output.status.success());
    INSTALLED.get_or_init(install).then_some(()).ok_or("`raddle setup scala` fails".into())
}

fn export_to(root: &Path, batch: &Batch) -> Result<()> {
    let folder = root.join(batch.programs[0].seed.to_string());
    fs::create_dir_all(&folder)?;
    let runs = write(batch, &folder)?
        .into_iter()
        .map(|arguments| Ok(json!({"outcome": outcome(&folder, &arguments, "interp", &[])?, "arguments": arguments})));
    fs::write(folder.join("runs.json"), json!(runs.collect::<Result<Vec<_>>>()?).to_string())?;
    Ok(fs::write(root.join("check.py"), include_str!("check.py"))?)
}

/// Writes one program that calls all those of the batch, and its inputs. Gives the arguments of each run.
fn write(batch: &Batch, folder: &Path) -> Result<Vec<Vec<String>>> {
    let inputs = batch.inputs.arguments(None);
    let names: Vec<_> = inputs.iter().map(|input| input.0).collect();
    let mut files = Vec::new();
    for (name, array) in inputs.iter().filter(|input| input.0 != "trip") {
        Output::new(&folder.join(format!("{name}.npy")))?.write(&Tree::Leaf(array.clone()))?;
        files.push(format!("{name}={name}.npy"));
    }
    let (mut text, mut fields) = (String::new(), String::new());
    for program in &batch.programs {
        text += &program.text;
        fields += &format!("    p{0} = p{0}({1}),\n", program.seed, names.join(", "));
    }
    fs::write(folder.join(PROGRAM), format!("{text}pub fn main({}) = (\n{fields})\n", batch.inputs.parameters()))?;
    let trips = batch.programs.iter().filter(|program| program.can_trip).map(|program| program.seed as i64);
    Ok([-1].into_iter().chain(trips).map(|trip| [&files[..], &[format!("trip={trip}")]].concat()).collect())
}

/// What a run prints, with its result, or else the line of its fault. `check.py` does the same.
fn outcome(folder: &Path, arguments: &[String], target: &str, variables: &[(&str, OsString)]) -> Result<String> {
    let mut command = raddle();
    command.args(["run", PROGRAM, "--json", "--no-fallback", "--target", target]).args(arguments);
    let output = command.current_dir(folder).envs(variables.iter().cloned()).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    let place = message.split_once(&format!("{PROGRAM}:")).and_then(|(_, rest)| rest.split_once(':'));
    match (output.status.code(), place) {
        (Some(0), _) => Ok(String::from_utf8(output.stdout)?.replace("-0.0", "0.0")),
        (Some(1), Some((line, _))) if !arguments.contains(&"trip=-1".into()) => Ok(format!("a fault on line {line}")),
        _ => Err(format!("on {target}, {}: {message:.2000}", output.status).into()),
    }
}

fn raddle() -> Command {
    Command::new(env::var_os("RADDLE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_raddle").into()))
}

fn first_difference(found: &str, wanted: &str) -> String {
    let at = found.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count();
    let program = wanted[..at].rsplit_once("\"p").and_then(|(_, rest)| rest.split_once('"'));
    let (place, start) = (program.map_or("the output".into(), |(seed, _)| format!("p{seed}")), at.saturating_sub(40));
    let shown = if at > 0 { 120 } else { 2000 };
    format!("{place} differs:\n  found  {:.shown$}\n  wanted {:.120}", &found[start..], &wanted[start..])
}
