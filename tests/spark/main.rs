//! Runs the annotated programs and the apps on Spark's `local-cluster`, and holds them against the interpreter.
//!
//! Starting Spark takes seconds, so these call the driver in this process, and share one application.

#[allow(dead_code)]
#[path = "../harness/case.rs"]
mod case;
#[path = "../harness/json.rs"]
#[allow(dead_code)]
mod json;
mod texts;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use case::{Case, programs};
use libtest_mimic::{Arguments, Trial};
use raddle_driver::{Error, Options, Request, Source, SparkOptions, Target};
use raddle_value::json_form;

/// What Spark and the interpreter both give.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Agreed {
    Value,
    Error,
}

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
                let trial = Trial::test(name, move || Ok(compare(&path, &start, &words, &options).map(drop)?));
                trials.push(trial.with_ignored_flag(true));
            }
        }
    }
    let sound = texts::SOUND.iter().map(|&text| (text, Ok(Agreed::Value)));
    let faulty = texts::FAULTY.iter().map(|&text| (text, Ok(Agreed::Error)));
    let refused = texts::REFUSED.iter().map(|&(name, program, text, why)| ((name, program, text), Err(why)));
    for ((name, program, text), wanted) in sound.chain(faulty).chain(refused) {
        let mut options = folders[0].1.clone();
        options.spark.conf = vec!["spark.raddle.blockBytes=40".into()];
        let trial = Trial::test(format!("texts::{name}"), move || Ok(read_text(program, text, wanted, options)?));
        trials.push(trial.with_ignored_flag(true));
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

/// Has the executors read `text`, from a file whose name looks like a pattern.
fn read_text(program: &str, text: &str, wanted: Result<Agreed, &str>, mut options: Options) -> Result<(), String> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let [path, file] = ["p.rad", "data [1].csv"].map(|name| folder.path().join(name));
    fs::write(&path, program).and_then(|()| fs::write(&file, text)).map_err(|error| error.to_string())?;
    options.spark.inputs.push(("data".into(), file.display().to_string()));
    let outcome = compare(&path, folder.path(), &[format!("data={}", file.display())], &options);
    match (outcome, wanted) {
        (Err(difference), Err(refusal)) if difference.contains(refusal) => Ok(()),
        (Ok(agreed), wanted) if Ok(agreed) != wanted => Err(format!("both give {agreed:?}, not {wanted:?}")),
        (outcome, _) => outcome.map(drop),
    }
}

/// The line of the program, or else of the file, that an error names.
fn place(error: &Error) -> Option<String> {
    let message = error.to_string();
    let in_file = || message.split([',', ':']).find(|part| part.starts_with(" line "));
    message.lines().find(|line| line.contains("-->")).or_else(in_file).map(String::from)
}

fn compare(path: &Path, folder: &Path, words: &[String], options: &Options) -> Result<Agreed, String> {
    raddle_driver::setup(Target::Spark, options, &|_| {}).map_err(|error| error.to_string())?;
    let reference = Options { target: Target::Interp, ..Options::default() };
    let [(wanted_lines, wanted), (lines, got)] = [&reference, options].map(|options| {
        let mut lines = Vec::new();
        let outcome = run(path, folder, words, options, &mut lines);
        (String::from_utf8_lossy(&lines).into_owned(), outcome)
    });
    let agrees = match (&got, &wanted) {
        (Ok(got), Ok(wanted)) => json::agrees(&json::parse(got)?, &json::parse(wanted)?) && lines == wanted_lines,
        (Err(got), Err(wanted)) => got.exit_status() == wanted.exit_status() && place(got) == place(wanted),
        _ => false,
    };
    let agreed = if got.is_ok() { Agreed::Value } else { Agreed::Error };
    let [got, wanted] = [got, wanted].map(|outcome| outcome.unwrap_or_else(|error| error.to_string()));
    agrees.then_some(agreed).ok_or(format!(
        "with `{:.300}`: got\n{lines:.600}{got:.900}\nnot\n{wanted_lines:.600}{wanted:.900}",
        words.join(" ")
    ))
}

/// Gives the result as JSON.
fn run(path: &Path, folder: &Path, words: &[String], options: &Options, lines: &mut Vec<u8>) -> Result<String, Error> {
    let source = &Source::open(path)?;
    let entry = &source.entry(words.iter().skip_while(|word| *word != "--entry").nth(1).map(String::as_str))?;
    let arguments = entry.parameters.iter().map(|parameter| {
        if options.spark.inputs.iter().any(|input| input.0 == parameter.name) {
            return None;
        }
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
