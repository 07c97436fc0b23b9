//! `raddle run` and `raddle bench`.

use std::num::NonZeroUsize;
use std::time::Instant;
use std::{io, mem};

use raddle_data::Output;
use raddle_driver::{Error, HeadStart, Prepared, SparkOptions, Target};
use raddle_value::{json_form, summary_form};

use crate::command_line::Run;
use crate::console::{Printer, note, show, warn};
use crate::program::{Inputs, Program, data_fault};

pub fn run(arguments: &Run) -> Result<(), Error> {
    let (mut prepared, output) = call_once(arguments)?;
    let (result, output) = match prepared.write_on_executors(&note)? {
        Some(rest) => (rest, None),
        None => (prepared.result()?, output),
    };
    // The GPU is idle by now, and the system takes it back sooner than the driver does.
    if prepared.target == Target::Cuda {
        mem::forget(prepared);
    }
    output.map_or(Ok(()), |output| output.write(&result)).map_err(data_fault)?;
    if arguments.json {
        show(json_form(&result))
    } else if result.leaves().is_empty() {
        Ok(())
    } else {
        show(summary_form(&result))
    }
}

pub fn bench(arguments: &Run, runs: NonZeroUsize) -> Result<(), Error> {
    let (mut prepared, output) = call_once(arguments)?;
    let mut runs_s = Vec::new();
    for _ in 0..runs.get() {
        let started = Instant::now();
        prepared.call(&mut io::sink(), &note)?;
        runs_s.push(started.elapsed().as_secs_f64());
    }
    if let (None, Some(output)) = (prepared.write_on_executors(&note)?, output) {
        output.write(&prepared.result()?).map_err(data_fault)?;
    }
    let (compile_s, load_s) = (prepared.compile_time.as_secs_f64(), prepared.load_time.as_secs_f64());
    if arguments.json {
        let target = prepared.target.name();
        return show(serde_json::json!({"target": target, "compile_s": compile_s, "load_s": load_s, "runs_s": runs_s}));
    }
    runs_s.sort_by(f64::total_cmp);
    let runs = runs.get();
    let median = runs_s[(runs - 1) / 2].midpoint(runs_s[runs / 2]);
    let [compile, load, median, least, most] =
        [compile_s, load_s, median, runs_s[0], runs_s[runs - 1]].map(|seconds| seconds * 1e3);
    show(format_args!("target   {}\ncompile  {compile:.3} ms\nload     {load:.3} ms", prepared.target))?;
    show(format_args!("run      {median:.3} ms, the median of {runs} from {least:.3} to {most:.3}"))
}

/// Makes the first call, the only one whose printed lines are shown. Reading the inputs counts as loading.
fn call_once(arguments: &Run) -> Result<(Prepared, Option<Output>), Error> {
    let options = arguments.options();
    if options.target != Target::Spark && (options.spark.master.is_some() || !options.spark.conf.is_empty()) {
        return Err(Error::Usage("--master and --conf need --target spark".into()));
    }
    let is_folder =
        options.target == Target::Spark && options.spark.out.as_deref().is_some_and(SparkOptions::must_write);
    let output = arguments.out.as_deref().filter(|_| !is_folder).map(Output::new).transpose();
    let output = output.map_err(|refusal| Error::Usage(refusal.to_string()))?;
    let _start = (options.target == Target::Cuda).then(HeadStart::begin);
    let program = Program::load(&arguments.call, Inputs::Required, options)?;
    let mut prepared = program.request().prepare()?;
    output.iter().try_for_each(|output| output.can_hold(&prepared.result_ranks)).map_err(data_fault)?;
    prepared.load_time += program.reading_time;
    let outcome = prepared.call(&mut Printer { outlives_reader: output.is_some() }, &note);
    prepared.take_warnings().iter().for_each(|warning| warn(warning));
    outcome.map(|()| (prepared, output))
}
