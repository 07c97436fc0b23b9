//! `raddle run` and `raddle bench`.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;
use std::{io, mem};

use raddle_data::Output;
use raddle_driver::{Error, Prepared, SparkOptions, Target};
use raddle_value::{Value, json_form, summary_form};

use crate::command_line::Run;
use crate::console::{Printer, note, show, warn};
use crate::plot;
use crate::profile::Timeline;
use crate::program::{Inputs, Program, data_fault};
use crate::progress::{self, Activity};

pub fn run(arguments: &Run) -> Result<(), Error> {
    // A profile times loading and compiling apart.
    let inputs = if arguments.profile.is_some() { Inputs::Required } else { Inputs::WhileCompiling };
    let mut job = Job::call_once(arguments, inputs)?;
    let result = job.save_result()?;
    job.report()?;
    // The GPU is idle by now, and the system takes it back sooner than the driver does.
    if job.prepared.target == Target::Cuda {
        mem::forget(job);
    }
    if arguments.json {
        show(json_form(&result))
    } else if result.leaves().is_empty() {
        Ok(())
    } else {
        show(summary_form(&result))
    }
}

pub fn bench(arguments: &Run, runs: NonZeroUsize) -> Result<(), Error> {
    let (mut job, mut runs_s) = (Job::call_once(arguments, Inputs::Required)?, Vec::new());
    let timed_calls = || {
        (0..runs.get()).try_for_each(|_| {
            let started = Instant::now();
            job.prepared.call(&mut io::sink(), &note).map(|()| runs_s.push(started.elapsed().as_secs_f64()))
        })
    };
    job.timeline.time("run", || progress::during(Activity::Running, timed_calls))?;
    if job.has_files_to_write() {
        job.save_result()?;
    }
    job.report()?;
    let prepared = &job.prepared;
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

/// A program that has been called, and what is still owed for it.
struct Job<'a> {
    arguments: &'a Run,
    prepared: Prepared,
    output: Option<Output>,
    /// Kept only for a plot.
    inputs: Vec<(String, Value)>,
    timeline: Timeline,
}

impl<'a> Job<'a> {
    /// Makes the first call, the only one whose printed lines are shown. Reading the inputs counts as loading.
    fn call_once(arguments: &'a Run, inputs: Inputs) -> Result<Self, Error> {
        let mut timeline = Timeline::start();
        let unusable = |refusal: raddle_data::Error| Error::Usage(refusal.to_string());
        let options = arguments.options();
        if options.target != Target::Spark && (options.spark.master.is_some() || !options.spark.conf.is_empty()) {
            return Err(Error::Usage("--master and --conf need --target spark".into()));
        }
        let is_folder =
            options.target == Target::Spark && options.spark.out.as_deref().is_some_and(SparkOptions::must_write);
        let mut output =
            arguments.out.as_deref().filter(|_| !is_folder).map(Output::new).transpose().map_err(unusable)?;
        arguments
            .plot
            .iter()
            .chain(&arguments.profile)
            .try_for_each(|path| Output::check_destination(path))
            .map_err(unusable)?;
        let mut program = timeline.time("compile", || Program::load(&arguments.call, inputs, options))?;
        timeline.split_last("load", program.reading_time);
        timeline.loaded_bytes =
            program.inputs().flat_map(|(_, value)| value.leaves()).map(|leaf| leaf.byte_count()).sum();
        let mut prepared = timeline.time("compile", || progress::during(Activity::Compiling, || program.prepare()))?;
        timeline.split_last("start", prepared.load_time);
        prepared.load_time += program.reading_time;
        if let Some(output) = &mut output {
            output.picture = program.picture;
            output.can_hold(&prepared.result_ranks).map_err(data_fault)?;
        }
        prepared.count_rounds_in(&progress::ROUNDS);
        if arguments.profile.is_some() {
            prepared.start_profile()?;
        }
        let inputs =
            program.inputs().filter(|_| arguments.plot.is_some()).map(|(name, value)| (name.into(), value.clone()));
        let mut job = Self { arguments, prepared, output, inputs: inputs.collect(), timeline };
        let mut printer = Printer { outlives_reader: job.has_files_to_write() || arguments.profile.is_some() };
        let outcome =
            job.timeline.time("run", || progress::during(Activity::Running, || job.prepared.call(&mut printer, &note)));
        job.prepared.take_warnings().iter().for_each(|warning| warn(warning));
        outcome.map(|()| job)
    }

    fn has_files_to_write(&self) -> bool {
        self.arguments.out.is_some() || self.arguments.plot.is_some()
    }

    fn save_result(&mut self) -> Result<Value, Error> {
        let result = self.timeline.time("fetch", || {
            let Some(rest) = self.prepared.write_on_executors(&note)? else { return self.prepared.result() };
            self.output = None;
            Ok(rest)
        })?;
        let writing = |path: &Path| Activity::Writing(path.display().to_string());
        if let Some((output, path)) = self.output.as_ref().zip(self.arguments.out.as_deref()) {
            self.timeline
                .time("write", || progress::during(writing(path), || output.write(&result)))
                .map_err(data_fault)?;
        }
        if let Some(path) = &self.arguments.plot {
            self.timeline
                .time("write", || progress::during(writing(path), || save_plot(path, &result, &self.inputs)))?;
        }
        Ok(result)
    }

    fn report(&mut self) -> Result<(), Error> {
        self.arguments.profile.iter().try_for_each(|path| self.timeline.report(&mut self.prepared, path))
    }
}

/// A result with nothing to draw is still shown, so that is only a note.
fn save_plot(path: &Path, result: &Value, inputs: &[(String, Value)]) -> Result<(), Error> {
    let (panels, left_out) = plot::panels(result, inputs);
    if panels.is_empty() {
        note(&format!("{} is not written: a plot needs numbers with at most three axes", path.display()));
        return Ok(());
    }
    if !left_out.is_empty() {
        note(&format!("the plot leaves out `{}`", left_out.join("`, `")));
    }
    let svg = plot::svg(&panels).map_err(|why| Error::Data(format!("{}: {why}", path.display())))?;
    raddle_data::replace_file(path, svg.as_bytes()).map_err(data_fault)
}
