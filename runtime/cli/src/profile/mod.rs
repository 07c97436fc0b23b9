//! `--profile`: the time of each phase and of each source line, as a table and as a trace.

mod table;
mod trace;

use std::path::Path;
use std::time::{Duration, Instant};

use raddle_driver::profile::Work;
use raddle_driver::{Error, Prepared, Site, Timings};

use crate::console::{note, tell};
use crate::program::data_fault;

/// The phases of one command, on its main thread.
pub struct Timeline {
    origin: Instant,
    phases: Vec<Phase>,
    pub loaded_bytes: usize,
}

struct Phase {
    name: &'static str,
    start: Instant,
    len: Duration,
}

impl Timeline {
    pub fn start() -> Self {
        Self { origin: Instant::now(), phases: Vec::new(), loaded_bytes: 0 }
    }

    pub fn time<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), work());
        self.phases.push(Phase { name, start, len: start.elapsed() });
        outcome
    }

    /// Gives the end of the last phase another name.
    pub fn split_last(&mut self, name: &'static str, len: Duration) {
        if let Some(last) = self.phases.last_mut() {
            last.len = last.len.saturating_sub(len);
            let start = last.start + last.len;
            self.phases.push(Phase { name, start, len });
        }
    }

    fn total(&self, name: &str) -> Duration {
        self.phases.iter().filter(|phase| phase.name == name).map(|phase| phase.len).sum()
    }

    pub fn report(&self, prepared: &mut Prepared, path: &Path) -> Result<(), Error> {
        let timings = prepared.take_timings();
        tell(&table::render(self, timings.as_ref(), prepared.target));
        if timings.is_none() {
            note(&format!("{} gives no times by line; cpp and cuda do", prepared.target));
        }
        raddle_data::replace_file(path, &trace::render(self, timings.as_ref())).map_err(data_fault)?;
        let has_gaps = timings.is_some_and(|timings| timings.profile.has_gaps());
        let gaps = if has_gaps { "; it has a sample of the work that is short and frequent" } else { "" };
        note(&format!("{} is the trace, for https://ui.perfetto.dev{gaps}", path.display()));
        Ok(())
    }
}

/// Each site with the work that has its time, which on a GPU is that of its kernel.
fn timed_sites(timings: &Timings) -> impl Iterator<Item = (Work, &Site)> {
    let mut kernels = 0..;
    timings.sites.iter().enumerate().map(move |(number, site)| {
        (site.on_gpu.then(|| kernels.next()).flatten().map_or(Work::Site(number), Work::Kernel), site)
    })
}

fn transfer_name(work: Work) -> &'static str {
    match work {
        Work::Download => "transfer from GPU",
        Work::Copy => "copy on GPU",
        _ => "transfer to GPU",
    }
}

/// A file's name without its folder, and a line.
fn place(line: &raddle_driver::SourceLine) -> String {
    format!("{}:{}", line.file.rsplit('/').next().unwrap_or_default(), line.number)
}
