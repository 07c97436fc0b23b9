//! The `raddle` command, for the executable and for the Python package's launcher.

mod command_line;
mod console;
mod explain;
mod help;
mod program;
mod run;

use std::ffi::OsString;

use raddle_driver::{Error, Options, Request, Source};

use command_line::{Call, Command, Invocation};
use console::{note, show};
use program::{Inputs, Program};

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
    match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench { run, runs } => run::bench(&run, runs),
        Command::Check(Call { file, bindings, entry: None }) if bindings.is_empty() => check(&Source::open(&file)?),
        Command::Check(call) => Program::load(&call, Inputs::Optional, Options::default())?.request().check(),
        Command::Explain { call, target, json } => {
            let options = Options { target: target.choice(), ..Options::default() };
            let explanation = Program::load(&call, Inputs::Optional, options)?.request().explain()?;
            show(if json { explain::as_json(&explanation).to_string() } else { explanation.to_string() })
        }
        Command::Build { call, target, out, no_fallback, config } => {
            let options = Options { target: target.choice(), no_fallback, ..config.options() };
            let files = Program::load(&call, Inputs::Optional, options)?.request().build(&out)?;
            files.iter().try_for_each(|file| show(file.display()))
        }
        Command::Doctor { config } => doctor(&config.options()),
        Command::Setup { target, config } => raddle_driver::setup(target, &config.options(), &note),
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
