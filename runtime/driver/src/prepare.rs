//! From a request to a loaded program that can be called again and again.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use raddle_compiler::emit::scala::SUPPORT;
use raddle_compiler::ir::{Assumption, Interface};
use raddle_compiler::pipeline::{self, Compiled};
use raddle_compiler::target;
use raddle_host::{Cuda, Device, FreshLines, GpuInfo, GpuLimits, Machine};
use raddle_value::{Array, Dictionary, Tree, Value};

use crate::cache::{self, Cache};
use crate::config::{Config, Language};
use crate::debug::DebugFolder;
use crate::drafts::Drafts;
use crate::externs::Externs;
use crate::fit::Fit;
use crate::interpreted::Interpreted;
use crate::jvm::Jvm;
use crate::native::{Native, compile_both};
use crate::report::Reporter;
use crate::retreat::{self, Retreat};
use crate::spark::OnSpark;
use crate::staging::{Missing, Staged};
use crate::targets::{self, Accelerator};
use crate::toolchain::Cxx;
use crate::{Error, Forecast, Notes, Request, Target};

/// A loaded program with its arguments.
pub struct Prepared {
    /// Where it really runs: never [`Target::Auto`].
    pub target: Target,
    /// Staging, optimising, generating and compiling.
    pub compile_time: Duration,
    /// Starting the device, and loading the compiled code.
    pub load_time: Duration,
    /// The rank of each leaf of the result.
    pub result_ranks: Vec<usize>,
    pub(crate) runner: Box<dyn Runner>,
    pub(crate) reporter: Reporter,
    result: Tree<()>,
    fit: Fit,
    is_resting: bool,
}

/// What each target implements. It holds the program's inputs.
pub(crate) trait Runner: Send {
    fn call(&mut self, reporter: &Reporter, output: &mut dyn Write) -> Result<(), Error>;

    /// The leaves of the last call's result, if it succeeded and they have not been taken.
    fn take_results(&mut self, reporter: &Reporter) -> Result<Option<Vec<Array>>, Error>;

    fn write_on_executors(&mut self, _reporter: &Reporter, _notes: Notes) -> Result<Option<Value>, Error> {
        Ok(None)
    }

    /// Replaces the inputs, if it can.
    fn bind(&mut self, _inputs: Vec<Array>, _stop: Option<&'static AtomicBool>) -> bool {
        false
    }

    /// Lets go of the inputs, and of whatever other programs could use meanwhile.
    fn rest(&mut self) {}

    /// Present where the code is native.
    fn machine(&mut self) -> Option<&mut Machine> {
        None
    }

    fn can_leave_gpu(&self) -> bool {
        true
    }

    /// Makes later calls run on the CPU alone, and gives their interface, unless they already do.
    fn leave_gpu(&mut self) -> Result<Option<Interface>, Error> {
        Ok(None)
    }
}

impl Prepared {
    /// One whole call, which ends when every result is complete on the target. Printed lines go to `output`.
    ///
    /// If the GPU's memory runs out, this call and all later ones run on the CPU, and `notes` hears of it.
    pub fn call(&mut self, output: &mut dyn Write, notes: Notes) -> Result<(), Error> {
        if self.is_resting {
            return Err(Error::Usage("a resting program must be given arguments".into()));
        }
        let mut lines = FreshLines::new(output);
        let why = match self.runner.call(&self.reporter, &mut lines) {
            Err(Error::GpuFull(why)) if self.runner.can_leave_gpu() => why,
            outcome => return outcome,
        };
        notes(&retreat::notice(&why));
        self.reporter.interface = self.runner.leave_gpu()?.ok_or(Error::GpuFull(why))?;
        self.target = Target::Cpp;
        lines.rewind();
        self.runner.call(&self.reporter, &mut lines)
    }

    /// Whether the code is right and fast for other arguments, given the leaves of those that are inputs.
    pub fn serves(&self, leaves: &[&Array]) -> bool {
        let holds = |assumption: &Assumption| assumption.holds(leaves[assumption.input]);
        self.fit.admits(leaves) && self.reporter.interface.assumptions.iter().all(holds)
    }

    /// Replaces the arguments, and says whether it could. Setting `stop` then ends a call with [`Error::Stopped`].
    pub fn bind(&mut self, leaves: &[&Array], stop: Option<&'static AtomicBool>) -> bool {
        if !self.serves(leaves) {
            return false;
        }
        let Reporter { interface, dictionary, .. } = &mut self.reporter;
        let merged = Dictionary::new(interface.sources(), leaves);
        let is_bound = self.runner.bind(merged.inputs(interface.sources(), leaves), stop);
        if is_bound {
            (*dictionary, self.is_resting) = (merged, false);
        }
        is_bound
    }

    /// Lets go of the arguments, and leaves its threads and host memory to other programs until it is bound again.
    pub fn rest(&mut self) {
        self.is_resting = true;
        self.runner.rest();
    }

    /// Takes the warnings given since this was last called: the first from each place in the program.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.reporter.take_warnings()
    }

    /// Has Spark's executors write the longest arrays of a large result to [`SparkOptions::out`](crate::SparkOptions),
    /// and gives the rest of it. Otherwise the result is still to be taken.
    pub fn write_on_executors(&mut self, notes: Notes) -> Result<Option<Value>, Error> {
        self.runner.write_on_executors(&self.reporter, notes)
    }

    /// Takes the last call's result, bringing it from the GPU if it is there.
    pub fn result(&mut self) -> Result<Value, Error> {
        let absent = || Error::Usage("there is no result: each successful call gives one".into());
        let mut leaves = self.runner.take_results(&self.reporter)?.ok_or_else(absent)?.into_iter();
        self.result.try_map(&mut |()| Ok(self.reporter.dictionary.attach(leaves.next().ok_or_else(absent)?)))
    }
}

impl Request<'_> {
    /// Compiles, or finds in the cache, and loads.
    pub fn prepare(self) -> Result<Prepared, Error> {
        let started = Instant::now();
        let (staged, debug) = (self.stage(Missing::Refused)?, DebugFolder::open(self));
        let mut preparation = Preparation { request: self, staged, debug, load_time: Duration::ZERO };
        let mut prepared = match self.options.target {
            Target::Interp => preparation.interpreted(),
            Target::Scala => preparation.on_jvm(),
            Target::Spark => preparation.on_spark(),
            Target::Auto | Target::Cpp | Target::Cuda => preparation.native(),
        }?;
        prepared.compile_time = started.elapsed().saturating_sub(prepared.load_time);
        Ok(prepared)
    }
}

struct Preparation<'a> {
    request: Request<'a>,
    staged: Staged<'a>,
    debug: DebugFolder<'a>,
    load_time: Duration,
}

impl Preparation<'_> {
    fn native(&mut self) -> Result<Prepared, Error> {
        let Request { options, notes, .. } = self.request;
        let (config, cache) = (self.request.config(Language::Cpp)?, Cache::open());
        if let (Target::Auto, Err(why)) = (options.target, Cxx::is_installed(&config)) {
            notes(&format!("{why}. Until then the interpreter is used, which is far slower"));
            return self.interpreted();
        }
        let cxx = Cxx::find(&config, &cache, notes)?;
        let cpu = targets::cpu(Some(&cxx));

        let mut drafts = Drafts::new(cpu);
        if let Some(gpu) = self.wanted_gpu(&drafts)
            && let Some(prepared) = self.on_gpu(gpu, &mut drafts, &cxx, &config, &cache)?
        {
            return Ok(prepared);
        }
        let compiled = self.draft_or_generate(&mut drafts, target::Target::Cpp(cpu));
        self.load_native(&compiled, &cxx.compile(&compiled.host)?, &cxx, &config, None)
    }

    /// The GPU, or why there is none, if the target calls for one.
    fn wanted_gpu(&mut self, drafts: &Drafts) -> Option<Result<GpuInfo, String>> {
        let options = self.request.options;
        let forecast = (options.target == Target::Auto).then(|| Forecast::new(&self.staged, drafts, options));
        if !forecast.map_or(options.target == Target::Cuda, Forecast::favours_gpu) {
            return None;
        }
        if options.owns_process {
            // SAFETY: the process's other threads only read inputs, show progress and wait for Ctrl-C.
            unsafe { GpuInfo::expect_streams(options.gpu.streams_for(drafts.for_gpu(&self.staged).streams())) };
        }
        self.loading(|| match forecast {
            Some(forecast) => targets::worthwhile_gpu(forecast, options.gpu.memory),
            None => Some(GpuInfo::find()),
        })
    }

    /// Gives nothing where the program must run on the CPU alone, and has then said why.
    fn on_gpu(
        &mut self,
        gpu: Result<GpuInfo, String>,
        drafts: &mut Drafts,
        cxx: &Cxx,
        config: &Config,
        cache: &Cache,
    ) -> Result<Option<Prepared>, Error> {
        let (request, cpu) = (self.request, targets::cpu(Some(cxx)));
        let accelerator = match self.loading(|| request.accelerator(gpu, cache))? {
            Ok(accelerator) => accelerator,
            Err(why) => {
                if request.options.target == Target::Cuda && request.options.debug.is_some() {
                    self.generate(targets::cuda(cpu, None));
                }
                return self.do_without_gpu(&why);
            }
        };
        let Accelerator { gpu, nvrtc, code, .. } = &accelerator;
        let compiled = self.draft_or_generate(drafts, targets::cuda(cpu, Some(code.arch())));
        let (library, image) = compile_both(&compiled, cxx, nvrtc, *code)?;
        let cuda = match self.loading(|| Cuda::open(gpu)) {
            Ok(cuda) => cuda,
            Err(error) => return self.do_without_gpu(&error.to_string()),
        };
        let kernels = compiled.device.as_ref().map_or(&[][..], |device| &device.kernels);
        // SAFETY: NVRTC made the image, and the cache has checked it.
        let cuda = match self.loading(|| unsafe { cuda.load(image.as_ptr(), kernels) }) {
            Ok(cuda) => cuda,
            Err(error) if error.is_lack_of_gpu_memory() => {
                (request.notes)(&retreat::notice(&error.to_string()));
                return Ok(None);
            }
            Err(error) => return Err(Error::Toolchain(error.to_string())),
        };
        self.note_declined(&compiled);
        self.load_native(&compiled, &library, cxx, config, Some(Box::new(cuda))).map(Some)
    }

    fn do_without_gpu(&self, why: &str) -> Result<Option<Prepared>, Error> {
        let Request { options, notes, .. } = self.request;
        if options.target == Target::Cuda && options.no_fallback {
            return Err(Error::Toolchain(format!("there is no usable GPU, and --no-fallback forbids the CPU: {why}")));
        }
        notes(&format!("running on the CPU, since there is no usable GPU: {why}"));
        Ok(None)
    }

    fn loading<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (started, outcome) = (Instant::now(), work());
        self.load_time += started.elapsed();
        outcome
    }

    fn note_declined(&self, compiled: &Compiled) {
        let (declined, all) = (compiled.schedule.iter().filter(|node| node.declined).count(), compiled.schedule.len());
        if declined > 0 {
            let (runs, them) = if declined == 1 { ("runs", "it") } else { ("run", "them") };
            (self.request.notes)(&format!(
                "{declined} of {all} nodes {runs} on the CPU, since the GPU cannot take {them}: \
                 `raddle explain --cuda` says why"
            ));
        }
    }

    fn load_native(
        &mut self,
        compiled: &Compiled,
        library: &cache::Entry,
        cxx: &Cxx,
        config: &Config,
        device: Option<Box<dyn Device>>,
    ) -> Result<Prepared, Error> {
        let (externs, started) = (self.externs(&compiled.interface, config)?, Instant::now());
        let target = if device.is_some() { Target::Cuda } else { Target::Cpp };
        let retreat = device.is_some().then(|| {
            let generate = self.staged.compile_later(target::Target::Cpp(targets::cpu(Some(cxx))));
            Retreat { generate: Box::new(generate), cxx: cxx.clone() }
        });
        let (reporter, inputs) = self.bind(&compiled.interface);
        let options = self.request.options;
        let limits = GpuLimits { streams: Some(options.gpu.streams_for(compiled.streams())), ..options.gpu };
        let mut machine =
            Machine::new(options.threads, device).with_routines(raddle_routines::run).with_gpu_limits(limits);
        machine.bind(&inputs);
        // SAFETY: the library was generated for this interface and these kernels, and staging checked the inputs.
        let runner = unsafe { Native::new(machine, cxx.load(library)?, externs, self.staged.result_types(), retreat) }?;
        self.load_time += started.elapsed();
        Ok(self.finish(target, runner, reporter))
    }

    fn interpreted(&mut self) -> Result<Prepared, Error> {
        let mut program = self.staged.program.clone();
        pipeline::prepare_to_interpret(&mut program, &mut |name, program| self.debug.write_pass(name, program));
        let externs = self.externs(&program.interface, &self.request.config(Language::Cpp)?)?;
        let (reporter, inputs) = self.bind(&program.interface);
        Ok(self.finish(Target::Interp, Interpreted { program, inputs, externs, results: None, stop: None }, reporter))
    }

    fn on_jvm(&mut self) -> Result<Prepared, Error> {
        let (scala, bits) =
            (self.request.scala_for(&self.staged.program.interface)?, self.request.vector_bits(&self.staged)?);
        let compiled = self.generate(target::Target::Scala(bits.map(target::Cpu::jvm)));
        let (jar, started) = (scala.compile(&compiled.host, SUPPORT)?, Instant::now());
        let mut runner =
            Jvm::start(scala.command(&jar, bits)?, self.request.options.threads, self.staged.result_types())?;
        let (reporter, inputs) = self.bind(&compiled.interface);
        runner.bind(&inputs, &reporter)?;
        self.load_time += started.elapsed();
        Ok(self.finish(Target::Scala, runner, reporter))
    }

    fn on_spark(&mut self) -> Result<Prepared, Error> {
        let started = Instant::now();
        let (runner, reporter, compile_time) = OnSpark::start(self.request, &self.staged, &mut self.debug)?;
        self.load_time += started.elapsed().saturating_sub(compile_time);
        Ok(self.finish(Target::Spark, runner, reporter))
    }

    /// A draft has left no trace for `--debug`.
    fn draft_or_generate(&mut self, drafts: &mut Drafts, target: target::Target) -> Compiled {
        drafts.take(target).filter(|_| self.request.options.debug.is_none()).unwrap_or_else(|| self.generate(target))
    }

    fn generate(&mut self, target: target::Target) -> Compiled {
        let compiled = self.staged.compile(target, &mut |pass, program| self.debug.write_pass(pass, program));
        self.debug.write_outcome(target, &compiled);
        compiled
    }

    fn externs(&self, interface: &Interface, config: &Config) -> Result<Externs, Error> {
        let source = self.request.source;
        Externs::resolve(&interface.externs, &source.sources, &config.library_paths).map_err(|why| source.fault(why))
    }

    /// The means to report what the program does, and a value for each of its inputs.
    fn bind(&self, interface: &Interface) -> (Reporter, Vec<Array>) {
        let dictionary = Dictionary::new(interface.sources(), &self.staged.leaves);
        let inputs = dictionary.inputs(interface.sources(), &self.staged.leaves);
        (Reporter::new(self.request.source.sources.clone(), interface.clone(), dictionary), inputs)
    }

    fn finish(&self, target: Target, runner: impl Runner + 'static, reporter: Reporter) -> Prepared {
        let (runner, result) = (Box::new(runner), self.staged.program.result.clone());
        let result_ranks = self.staged.result_types().into_iter().map(|(_, rank)| rank).collect();
        Prepared {
            target,
            compile_time: Duration::ZERO,
            load_time: self.load_time,
            result_ranks,
            runner,
            reporter,
            result,
            fit: Fit::new(&self.staged.program),
            is_resting: false,
        }
    }
}
