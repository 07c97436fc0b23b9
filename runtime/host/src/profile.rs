//! Where the time of calls goes. Work that is too short to time at no cost is counted always, and timed now and then.

use std::mem;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// Work on the CPU is timed for this many calls, while it takes this long, and otherwise once in so many calls.
const FIRST_CALLS: u64 = 256;
const LONG: Duration = Duration::from_micros(10);
const SAMPLE_BITS: u32 = 5;

/// More would take long to write and to open.
const MOST_SPANS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// One of the program's sites. One on the GPU is only counted here.
    Site(usize),
    /// A kernel, by its number among the GPU's.
    Kernel(usize),
    /// From one place on the GPU to another.
    Copy,
    /// A small upload, which is queued like a kernel.
    Write,
    Upload,
    Download,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    /// The caller is 0.
    Thread(usize),
    Stream(usize),
    Transfers,
}

pub struct Span {
    pub work: Work,
    pub track: Track,
    pub start: Instant,
    pub len: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub calls: u64,
    pub bytes: u64,
    timed: Duration,
    /// The calls since the last one that was timed, and how long that took.
    untimed: u64,
    last: Option<Duration>,
}

#[derive(Default)]
pub struct Profile {
    pub totals: FxHashMap<Work, Total>,
    pub spans: Vec<Span>,
    /// The site that is being timed, the calls that it stands for, and its start.
    open: Option<(Work, u64, Instant)>,
    random: u64,
}

impl Total {
    pub fn time(&self) -> Duration {
        self.timed + self.last.unwrap_or_default().mul_f64(self.untimed as f64)
    }

    pub(crate) fn last(&self) -> Option<Duration> {
        self.last
    }

    /// The number of calls that the timing which starts now stands for.
    pub(crate) fn claim(&mut self) -> u64 {
        mem::take(&mut self.untimed)
    }
}

impl Profile {
    /// Whether some work is missing from the spans.
    pub fn has_gaps(&self) -> bool {
        let on_own_track = self.spans.iter().filter(|span| !matches!(span.track, Track::Thread(1..))).count();
        let timed = self.totals.values().filter(|total| total.last.is_some());
        timed.map(|total| total.calls).sum::<u64>() > on_own_track as u64
    }

    pub(crate) fn count(&mut self, work: Work, bytes: u64) -> &mut Total {
        let total = self.totals.entry(work).or_default();
        (total.calls, total.untimed, total.bytes) =
            (total.calls + 1, total.untimed + 1, total.bytes.saturating_add(bytes));
        total
    }

    pub(crate) fn record(&mut self, span: Span, calls: u64) {
        let total = self.totals.entry(span.work).or_default();
        (total.timed, total.last) = (total.timed + span.len.mul_f64(calls as f64), Some(span.len));
        self.keep(span);
    }

    fn keep(&mut self, span: Span) {
        if self.spans.len() < MOST_SPANS {
            self.spans.push(span);
        }
    }

    /// Says whether this call is timed. Chance picks the samples, since a fixed step could fall in with a loop's.
    pub(crate) fn begin(&mut self, site: usize, bytes: u64) -> bool {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1);
        let is_sample = self.random >> (64 - SAMPLE_BITS) == 0;
        let total = self.count(Work::Site(site), bytes);
        let is_timed = total.calls <= FIRST_CALLS || total.last >= Some(LONG) || is_sample;
        self.open = is_timed.then(|| (Work::Site(site), total.claim(), Instant::now()));
        is_timed
    }

    /// Takes the start and the end of each helper thread's part in the work.
    pub(crate) fn end(&mut self, stints: impl IntoIterator<Item = (usize, Instant, Instant)>) {
        let Some((work, calls, start)) = self.open.take() else { return };
        self.record(Span { work, track: Track::Thread(0), start, len: start.elapsed() }, calls);
        for (thread, start, end) in stints {
            self.keep(Span { work, track: Track::Thread(thread), start, len: end - start });
        }
    }

    /// The two must have no work in common.
    pub(crate) fn merge(&mut self, other: Self) {
        self.totals.extend(other.totals);
        self.spans.extend(other.spans);
    }
}

/// `rd_rounds`: where the program's outermost sequential loop is, for another thread to read.
#[derive(Default)]
#[repr(C)]
pub struct Rounds {
    index: AtomicI64,
    end: AtomicI64,
    may_stop: AtomicI64,
}

impl Rounds {
    /// The rounds that are done, and how many there will be if that is known. There are none outside a loop.
    pub fn get(&self) -> Option<(u64, Option<u64>)> {
        let [index, end, may_stop] = [&self.index, &self.end, &self.may_stop].map(|word| word.load(Relaxed) as u64);
        (end > 0).then_some((index, (may_stop == 0).then_some(end)))
    }
}
