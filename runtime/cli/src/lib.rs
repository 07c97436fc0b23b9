//! The `raddle` command, for the executable and for the Python package's launcher.

mod command_line;
mod console;
mod explain;
mod help;
mod interrupt;
mod page;
mod plot;
mod profile;
mod program;
mod progress;
mod run;

use std::ffi::OsString;

use clap::CommandFactory;
use raddle_data::Output;
use raddle_driver::{Error, Options, Request, Source};

use command_line::{Call, Command, Invocation};
use console::{note, show};
use program::{Inputs, Program, data_fault};
use progress::Activity;

/// Address space, not memory. With less, each call of a program would map and unmap a stack of its own.
const STACK_BYTES: usize = 128 << 20;

/// Takes the whole command line, and gives the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    match stacker::grow(STACK_BYTES, || execute(command_line::parse(&words))) {
        Ok(()) => 0,
        // Whoever reads the output has all that they want, as after `| head`.
        Err(Error::Output(why)) if console::is_closed_pipe(&why) => 0,
        Err(error) => {
            console::report(&error);
            error.exit_status()
        }
    }
}

fn execute(invocation: Invocation) -> Result<(), Error> {
    let command = match invocation {
        Invocation::Execute(command) => command,
        Invocation::Describe(call) => {
            let source = Source::open(&call.file)?;
            return show(help::describe(&call.file, &source, &source.entry(call.entry.as_deref())?));
        }
    };
    let _watch =
        interrupt::Watch::start().map_err(|why| Error::Toolchain(format!("cannot watch for Ctrl-C: {why}")))?;
    match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench { run, runs } => run::bench(&run, runs),
        Command::Check(Call { file, bindings, entry: None }) if bindings.is_empty() => check(&Source::open(&file)?),
        Command::Check(call) => Program::load(&call, Inputs::Optional, Options::default())?.request().check(),
        Command::Explain { call, target, json, html } => {
            html.iter()
                .try_for_each(|path| Output::check_destination(path))
                .map_err(|why| Error::Usage(why.to_string()))?;
            let options = Options { target: target.choice(), owns_process: true, ..Options::default() };
            let explanation = Program::load(&call, Inputs::Optional, options)?.request().explain()?;
            if let Some(path) = &html {
                let page = page::render(&call.file.display().to_string(), &explanation);
                raddle_data::replace_file(path, page.as_bytes()).map_err(data_fault)?;
            }
            match (json, html) {
                (true, _) => show(explain::as_json(&explanation)),
                (false, Some(path)) => show(path.display()),
                (false, None) => show(explanation),
            }
        }
        Command::Build { call, target, out, no_fallback, config, package } => {
            let options = Options { target: target.choice(), no_fallback, package, ..config.options() };
            let program = Program::load(&call, Inputs::Optional, options)?;
            let files = progress::during(Activity::Compiling, || program.request().build(&out))?;
            files.iter().try_for_each(|file| show(file.display()))
        }
        Command::Doctor { config } => doctor(&config.options()),
        Command::Setup { target, config } => raddle_driver::setup(target, &config.options(), &note),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "raddle", &mut script);
            show(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

fn check(source: &Source) -> Result<(), Error> {
    let names = source.entry_names();
    if names.is_empty() {
        note("the file parses, but has no `pub fn`: its functions are checked where a program calls them");
    }
    names.into_iter().try_for_each(|name| {
        let entry = &source.entry(Some(name))?;
        let arguments = &vec![None; entry.parameters.len()];
        Request { source, entry, arguments, sizes: &[], options: &Options::default(), notes: &note }.check()
    })
}

fn doctor(options: &Options) -> Result<(), Error> {
    for health in raddle_driver::doctor(options) {
        show(format_args!("{:8}{}", health.target, if health.works { "works" } else { "does not work" }))?;
        let remedy = health.remedy.map(|remedy| format!("to mend: {remedy}"));
        for line in health.details.iter().chain(&remedy).flat_map(|detail| detail.lines()) {
            show(format_args!("{:8}{line}", ""))?;
        }
    }
    Ok(())
}
