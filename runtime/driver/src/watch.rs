//! What can be learnt of a program besides its result: where its time goes, how far it is, and what it never reads.

use itertools::Itertools;
use raddle_compiler::ir::InputSource;
use raddle_compiler::work;
use raddle_host::profile::{Profile, Rounds};

use crate::config::Language;
use crate::staging::Missing;
use crate::toolchain::Cxx;
use crate::{Error, Prepared, Request, SourceLine, Target, native};

pub struct Timings {
    pub profile: Profile,
    /// Those on the GPU are its kernels, in their order.
    pub sites: Vec<Site>,
}

pub struct Site {
    /// Its number in `explain`.
    pub node: Option<usize>,
    pub title: String,
    pub on_gpu: bool,
    /// Its own line, then those that are fused into it.
    pub lines: Vec<SourceLine>,
}

impl Prepared {
    /// Only native code counts them.
    pub fn count_rounds_in(&mut self, rounds: &'static Rounds) {
        self.runner.machine().into_iter().for_each(|machine| machine.count_rounds_in(rounds));
    }

    pub fn start_profile(&mut self) -> Result<(), Error> {
        let started = self.runner.machine().map_or(Ok(()), |machine| machine.start_profile());
        started.map_err(|error| native::explain(error, &self.reporter))
    }

    /// Those of all calls since the profile started. Only native code has any.
    pub fn take_timings(&mut self) -> Option<Timings> {
        let profile = self.runner.machine()?.take_profile()?;
        let sites = self.reporter.interface.work.iter().map(|site| {
            let lines = site.spans.iter().map(|&span| SourceLine::new(span, &self.reporter.sources)).unique().collect();
            Site { node: site.node, title: site.title.clone(), on_gpu: site.on_gpu, lines }
        });
        Some(Timings { profile, sites: sites.collect() })
    }
}

/// What a reader of large inputs can use to spare work.
#[derive(Default)]
pub struct Needs {
    /// For each leaf of each parameter, whether the program ignores its elements. One that is no input has no leaves here.
    pub unread: Vec<Vec<bool>>,
    /// The program's strings. An input whose dictionary has them all need not be given other codes.
    pub literals: Vec<String>,
}

impl Request<'_> {
    /// For a request that has no arguments yet, and will have those that `is_given`. It fails if one of those is `static`.
    pub fn needs(self, is_given: &[bool]) -> Result<Needs, Error> {
        let mut entry = self.entry.clone();
        entry
            .parameters
            .iter_mut()
            .zip(is_given)
            .filter(|pair| *pair.1)
            .for_each(|(parameter, _)| parameter.default = None);
        let program = Request { entry: &entry, ..self }.stage(Missing::Defaulted)?.program;
        let literals = program.interface.sources().filter_map(|source| match source {
            InputSource::Literal(text) => Some(text.clone()),
            _ => None,
        });
        let literals = literals.collect();
        // The interpreter also does the work whose result is never used, and its checks might fail on zeros.
        let is_compiled = match self.options.target {
            Target::Auto => Cxx::is_installed(&self.config(Language::Cpp)?).is_ok(),
            target => target != Target::Interp,
        };
        let mut unread = work::unread_arguments(program).into_iter().map(|is_unread| is_unread && is_compiled);
        let counts = entry.parameters.iter().map(|parameter| {
            if parameter.is_static || parameter.default.is_some() { 0 } else { parameter.ty.leaves().len() }
        });
        Ok(Needs { unread: counts.map(|count| unread.by_ref().take(count).collect()).collect(), literals })
    }
}
