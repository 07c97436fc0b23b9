//! Runs the annotated programs and the apps on Spark's `local-cluster`, and holds them against the interpreter.
//!
//! Starting Spark takes seconds, so these call the driver in this process, and share one application.

#[allow(dead_code)]
#[path = "../harness/case.rs"]
mod case;
#[path = "../harness/json.rs"]
#[allow(dead_code)]
mod json;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use case::{Case, programs};
use libtest_mimic::{Arguments, Trial};
use raddle_driver::{Error, Options, Request, Source, SparkOptions, Target};
use raddle_value::json_form;

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let least = cramped(0);
    // The apps take hundreds of steps, which would each be several shuffles.
    let folders = [("tests/cases", least.clone()), ("tests/spark/programs", least), ("apps", cramped(600))];
    let mut trials = Vec::new();
    for (folder, options) in &folders {
        for path in programs(&root.join(folder))? {
            let name = path.strip_prefix(&root).unwrap_or(&path).with_extension("").display().to_string();
            for (number, (start, words)) in calls(&root, &path)?.into_iter().enumerate() {
                let (path, options) = (path.clone(), options.clone());
                let name = format!("{}::{}", name.trim_start_matches("tests/"), number + 1);
                let trial = Trial::test(name, move || Ok(compare(&path, &start, &words, &options)?));
                trials.push(trial.with_ignored_flag(true));
            }
        }
    }
    let conclusion = libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials);
    drop(folders);
    conclusion.exit()
}

/// Even a few rows are cut into blocks, and whatever is over `small_bytes` is shuffled.
fn cramped(small_bytes: usize) -> Options {
    let settings = [("blockBytes", 1), ("maxBlocks", 3), ("smallBytes", small_bytes)];
    let conf = settings.iter().map(|(key, value)| format!("spark.raddle.{key}={value}")).collect();
    let master = Some(env::var("SPARK_MASTER").unwrap_or("local-cluster[2,1,1024]".into()));
    let spark = SparkOptions { master, conf, ..SparkOptions::default() };
    Options { target: Target::Spark, spark, ..Options::default() }
}

/// The arguments of each call in a program's header, and the folder that their paths start from.
fn calls(root: &Path, path: &Path) -> io::Result<Vec<(PathBuf, Vec<String>)>> {
    let text = fs::read_to_string(path)?;
    if let Some(command) = text.lines().next().and_then(|line| line.strip_prefix("# raddle run ")) {
        return Ok(vec![(root.into(), command.split_whitespace().skip(1).map(String::from).collect())]);
    }
    let case = Case::parse(&text).ok().filter(|case| case.runs_on("scala") && case.runs_on("interp"));
    let runs = case.into_iter().flat_map(|case| case.runs);
    Ok(runs.map(|run| (path.with_file_name(""), run.arguments)).collect())
}

fn compare(path: &Path, folder: &Path, words: &[String], options: &Options) -> Result<(), String> {
    raddle_driver::setup(Target::Spark, options, &|_| {}).map_err(|error| error.to_string())?;
    let reference = Options { target: Target::Interp, ..Options::default() };
    let [(wanted_lines, wanted), (lines, got)] = [&reference, options].map(|options| {
        let mut lines = Vec::new();
        let outcome = run(path, folder, words, options, &mut lines);
        (String::from_utf8_lossy(&lines).into_owned(), outcome)
    });
    let place = |error: &Error| error.to_string().lines().find(|line| line.contains("-->")).map(String::from);
    let agrees = match (&got, &wanted) {
        (Ok(got), Ok(wanted)) => json::agrees(&json::parse(got)?, &json::parse(wanted)?) && lines == wanted_lines,
        (Err(got), Err(wanted)) => got.exit_status() == wanted.exit_status() && place(got) == place(wanted),
        _ => false,
    };
    let [got, wanted] = [got, wanted].map(|outcome| outcome.unwrap_or_else(|error| error.to_string()));
    agrees.then_some(()).ok_or(format!(
        "with `{:.300}`: got\n{lines:.600}{got:.900}\nnot\n{wanted_lines:.600}{wanted:.900}",
        words.join(" ")
    ))
}

/// Gives the result as JSON.
fn run(path: &Path, folder: &Path, words: &[String], options: &Options, lines: &mut Vec<u8>) -> Result<String, Error> {
    let source = &Source::open(path)?;
    let entry = &source.entry(words.iter().skip_while(|word| *word != "--entry").nth(1).map(String::as_str))?;
    let arguments = entry.parameters.iter().map(|parameter| {
        let text = words.iter().find_map(|word| word.strip_prefix(&parameter.name)?.strip_prefix('='))?;
        let text = if folder.join(text).is_file() { folder.join(text).display().to_string() } else { text.into() };
        Some(raddle_data::read_value(&parameter.name, &text, &parameter.ty, 1).map(|input| input.value))
    });
    let arguments = arguments.map(Option::transpose).collect::<Result<Vec<_>, _>>();
    let arguments = &arguments.map_err(|error| Error::Data(error.to_string()))?;
    let mut prepared = Request { source, entry, arguments, sizes: &[], options, notes: &|_| {} }.prepare()?;
    prepared.call(lines, &|_| {})?;
    Ok(json_form(&prepared.result()?).to_string())
}
