//! The commands and their options.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, StyledStr, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, ValueHint};
use clap_complete::Shell;
use raddle_driver::{GpuLimits, Options, SparkOptions, Target};

const DEBUG_FOLDER: &str = "raddle-debug";
const TRACE_FILE: &str = "raddle-profile.json";

pub enum Invocation {
    Execute(Command),
    /// `--help` after a program's name asks about that program.
    Describe(Call),
}

/// Exits by itself after a wrong command line, or after showing Raddle's own help.
pub fn parse(words: &[OsString]) -> Invocation {
    let refusal = match Command::try_parse_from(words) {
        Ok(command) => return Invocation::Execute(command),
        Err(refusal) => refusal,
    };
    let without_help = words.iter().filter(|word| *word != "--help" && *word != "-h");
    match (refusal.kind(), Command::try_parse_from(without_help)) {
        (ErrorKind::DisplayHelp, Ok(Command::Run(run) | Command::Bench { run, .. })) => Invocation::Describe(run.call),
        _ => with_tip(refusal).exit(),
    }
}

/// For a program with no command before it, and for a parameter that is written as an option.
fn with_tip(mut refusal: clap::Error) -> clap::Error {
    let word = |kind| refusal.get(kind).map(ContextValue::to_string).unwrap_or_default();
    let (command, option) = (word(ContextKind::InvalidSubcommand), word(ContextKind::InvalidArg));
    let is_unlike_any =
        refusal.kind() == ErrorKind::UnknownArgument && refusal.get(ContextKind::SuggestedArg).is_none();
    let tip = match option.strip_prefix("--") {
        Some(name) if is_unlike_any => format!("a program's parameter is given as `{name}=VALUE`"),
        _ if command.ends_with(".rad") => format!("to run it: raddle run {command}"),
        _ => return refusal,
    };
    refusal.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(tip)]));
    refusal
}

/// Compiles and runs data-parallel programs on CPUs, GPUs and the JVM
#[derive(Parser)]
#[command(name = "raddle", version)]
pub enum Command {
    /// Run a program; `raddle run FILE --help` shows its parameters
    Run(Run),
    /// Time whole calls of a program, after one warm-up
    Bench {
        #[command(flatten)]
        run: Run,
        /// How many calls to time
        #[arg(long, value_name = "N", default_value = "5")]
        runs: NonZeroUsize,
    },
    /// Find a program's errors without running it. `k=3` gives a static parameter its value
    Check(Call),
    /// Show what is fused, where each node runs, and why. Inputs are optional; `d=3` fixes a size
    Explain {
        #[command(flatten)]
        call: Call,
        #[command(flatten)]
        target: TargetChoice,
        /// Print the nodes as JSON
        #[arg(long)]
        json: bool,
        /// Write a page that links the source, the graph and the generated code
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Write the generated sources, and a library for other programs to call. Inputs are optional; `d=3` fixes a size
    #[command(mut_group("TargetChoice", |group| group.required(true)))]
    Build {
        #[command(flatten)]
        call: Call,
        #[command(flatten)]
        target: TargetChoice,
        /// The folder to write to
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// With the cuda target, leave out the code for machines with no usable GPU
        #[arg(long)]
        no_fallback: bool,
        #[command(flatten)]
        config: Config,
        /// For the JVM, the package of the generated classes [default: raddle.PROGRAM]
        #[arg(long, value_name = "NAME")]
        package: Option<String>,
    },
    /// Say which targets work, and how to mend the others
    Doctor {
        #[command(flatten)]
        config: Config,
    },
    /// Install a target's toolchain into your cache, unless you have one
    Setup {
        #[arg(value_parser = target_among(&[Target::Cuda, Target::Scala, Target::Spark]))]
        target: Target,
        #[command(flatten)]
        config: Config,
    },
    /// Print a script that completes Raddle's commands in a shell
    Completions { shell: Shell },
}

/// An entry point and its arguments, as typed.
#[derive(Args)]
pub struct Call {
    /// The program, a .rad file
    pub file: PathBuf,
    /// A parameter and its value: a literal (k=16, v=[1,2,3]), a file (x=points.csv), or - for standard input
    #[arg(value_name = "NAME=VALUE", value_hint = ValueHint::FilePath)]
    pub bindings: Vec<String>,
    /// The `pub fn` to call [default: main, or the only one]
    #[arg(long, value_name = "F")]
    pub entry: Option<String>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub call: Call,
    #[command(flatten)]
    target: TargetChoice,
    /// How many CPU threads to use [default: one for each processor]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Write the result to a .npz, .npy, .csv, .parquet, .json or .png file, or any other format that Raddle reads
    #[arg(long, value_name = "PATH")]
    pub out: Option<PathBuf>,
    /// Print the whole result (for bench, the times) as JSON, on the last line
    #[arg(long)]
    pub json: bool,
    /// Write the IR after each pass, the graph, the schedule and the generated sources to raddle-debug/
    #[arg(long)]
    debug: bool,
    /// Show the time of each source line, and write a trace for Perfetto [default: raddle-profile.json]
    #[arg(long, value_name = "TRACE", num_args = 0..=1, require_equals = true, default_missing_value = TRACE_FILE)]
    pub profile: Option<PathBuf>,
    /// Draw the result as a line, a heat map, bars or a scatter of clusters
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path, value_hint = ValueHint::FilePath)]
    pub plot: Option<PathBuf>,
    /// With the cuda target, fail if there is no usable GPU
    #[arg(long)]
    no_fallback: bool,
    /// The most GPU memory to use for arrays, in bytes or as 500M or 8G [default: all that is free]
    #[arg(long, value_name = "SIZE", value_parser = byte_count)]
    gpu_memory: Option<usize>,
    /// The most GPU streams to use; with 1, kernels run one after another [default: 8]
    #[arg(long, value_name = "N")]
    streams: Option<NonZeroUsize>,
    /// With the spark target, the cluster's master [default: local[*]]
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// With the spark target, a setting for Spark; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    conf: Vec<String>,
    #[command(flatten)]
    config: Config,
}

impl Run {
    pub fn options(&self) -> Options {
        Options {
            target: self.target.choice(),
            threads: self.threads,
            debug: self.debug.then(|| DEBUG_FOLDER.into()),
            no_fallback: self.no_fallback,
            gpu: GpuLimits { memory: self.gpu_memory, streams: self.streams },
            owns_process: true,
            spark: SparkOptions {
                master: self.master.clone(),
                conf: self.conf.clone(),
                out: self.out.as_ref().and_then(|out| Some(out.to_str()?.into())),
                ..SparkOptions::default()
            },
            ..self.config.options()
        }
    }
}

#[derive(Args)]
#[group(multiple = false)]
pub struct TargetChoice {
    /// Where to run
    #[arg(long, value_name = "T", value_parser = target_among(&Target::ALL))]
    target: Option<Target>,
    /// Short for --target cpp
    #[arg(long)]
    cpp: bool,
    /// Short for --target cuda
    #[arg(long)]
    cuda: bool,
    /// Short for --target scala
    #[arg(long)]
    scala: bool,
}

impl TargetChoice {
    pub fn choice(&self) -> Target {
        let short_forms = [(self.cpp, Target::Cpp), (self.cuda, Target::Cuda), (self.scala, Target::Scala)];
        self.target.or(short_forms.into_iter().find_map(|(given, target)| given.then_some(target))).unwrap_or_default()
    }
}

#[derive(Args)]
pub struct Config {
    /// Where to look first for CPP.xml, CUDA.xml and Scala.xml
    #[arg(long, value_name = "DIR")]
    config: Option<PathBuf>,
}

impl Config {
    pub fn options(&self) -> Options {
        Options { config: self.config.clone(), ..Options::default() }
    }
}

fn byte_count(text: &str) -> Result<usize, &'static str> {
    let text = text.to_ascii_uppercase();
    let scaled = [("K", 1e3), ("M", 1e6), ("G", 1e9), ("", 1.0)].into_iter().find_map(|(unit, scale)| {
        Some(text.strip_suffix('B').unwrap_or(&text).strip_suffix(unit)?.parse::<f64>().ok()? * scale)
    });
    scaled.filter(|&bytes| bytes >= 0.0).map(|bytes| bytes as usize).ok_or("write a size like 4096, 500M or 1.5G")
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    text.to_lowercase().ends_with(".svg").then(|| text.into()).ok_or("a plot is SVG; end the name in .svg")
}

fn setting(text: &str) -> Result<String, &'static str> {
    text.contains('=').then(|| text.into()).ok_or("write a setting like spark.executor.memory=8g")
}

fn target_among(targets: &[Target]) -> impl TypedValueParser<Value = Target> + use<> {
    PossibleValuesParser::new(targets.iter().map(|target| target.name())).try_map(|name| name.parse::<Target>())
}
