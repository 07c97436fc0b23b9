//! What can be learnt of a program besides its result: where its time goes, how far it is, and what it never reads.

use itertools::Itertools;
use raddle_compiler::target::Target;
use raddle_compiler::work;
use raddle_host::profile::{Profile, Rounds};

use crate::staging::Missing;
use crate::{Error, Prepared, Request, SourceLine, native, targets};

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

impl Request<'_> {
    /// For each leaf of each parameter, whether the program ignores its elements, whatever its inputs are. A `static`
    /// parameter is no input, and has none. The answer holds only for the `static` arguments of this request.
    pub fn unread_leaves(self) -> Result<Vec<Vec<bool>>, Error> {
        let staged = self.stage(Missing::Open)?;
        let options = staged.options(Target::Cpp(targets::cpu(None)));
        let mut unread = work::unread_arguments(staged.program, &options).into_iter();
        let counts = self
            .entry
            .parameters
            .iter()
            .map(|parameter| if parameter.is_static { 0 } else { parameter.ty.leaves().len() });
        Ok(counts.map(|count| unread.by_ref().take(count).collect()).collect())
    }
}
