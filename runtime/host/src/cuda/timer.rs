//! Times the steps of batches with events, for a profile. A timed batch cannot be a graph, so most short ones are only counted.

use std::time::{Duration, Instant};

use super::handles::{Event, Outcome, Stream};
use crate::device::{Action, Step};
use crate::profile::{Profile, Span, Track, Work};

/// About what timing adds to a step, and how many times as long the work must take.
const STEP_COST: Duration = Duration::from_micros(10);
const SLOWDOWN_LIMIT: u32 = 50;
/// The first call is slow to start anyway, and the host queues its work before it knows how long any takes.
const FIRST_CALL_STEPS: u32 = 1024;

pub struct Timer {
    pub profile: Profile,
    /// An event, and when the host saw it happen.
    origin: (Event, Instant),
    /// When the share of the time that may go on timing will have paid for the steps so far.
    paid_at: Instant,
    pub free_steps: u32,
    pending: Vec<Pending>,
    spare: Vec<Event>,
}

struct Pending {
    work: Work,
    calls: u64,
    stream: usize,
    events: [Event; 2],
}

fn work(step: &Step) -> Option<(Work, u64)> {
    match &step.action {
        Action::Launch { kernel, .. } => Some((Work::Kernel(*kernel), 0)),
        Action::Copy { bytes, .. } => Some((Work::Copy, 2 * *bytes as u64)),
        Action::Write { bytes, .. } => Some((Work::Write, bytes.len() as u64)),
        Action::Wait(_) => None,
    }
}

impl Timer {
    pub fn start(stream: &Stream) -> Outcome<Self> {
        let event = Event::timed()?;
        stream.record(&event)?;
        stream.wait()?;
        let (now, profile, pending, spare) = (Instant::now(), Profile::default(), Vec::new(), Vec::new());
        Ok(Self { profile, origin: (event, now), paid_at: now, free_steps: FIRST_CALL_STEPS, pending, spare })
    }

    /// Says whether to time a batch. If not, it has been counted.
    pub fn takes(&mut self, steps: &[Step]) -> bool {
        let (count, now) = (steps.len() as u32, Instant::now());
        let totals = steps.iter().filter_map(work).map(|(work, _)| self.profile.totals.get(&work));
        let expected = totals.map(|total| Some(total?.last().unwrap_or_default())).sum::<Option<Duration>>();
        let price = STEP_COST * count * SLOWDOWN_LIMIT;
        if self.free_steps > 0 || expected.is_none_or(|expected| expected >= price) || self.paid_at <= now {
            (self.free_steps, self.paid_at) = (self.free_steps.saturating_sub(count), now + price);
            return true;
        }
        steps.iter().filter_map(work).for_each(|(work, bytes)| _ = self.profile.count(work, bytes));
        false
    }

    pub fn around(&mut self, step: &Step, stream: &Stream, issue: impl FnOnce() -> Outcome) -> Outcome {
        let Some((work, bytes)) = work(step) else { return issue() };
        let mut event = || self.spare.pop().map_or_else(Event::timed, Ok);
        let events = [event()?, event()?];
        stream.record(&events[0])?;
        issue()?;
        stream.record(&events[1])?;
        self.pending.push(Pending {
            work,
            calls: self.profile.count(work, bytes).claim(),
            stream: step.stream,
            events,
        });
        Ok(())
    }

    /// All queued work must have ended.
    pub fn collect(&mut self) -> Outcome {
        for Pending { work, calls, stream, events } in self.pending.drain(..) {
            let (start, len) = (self.origin.1 + self.origin.0.until(&events[0])?, events[0].until(&events[1])?);
            self.profile.record(Span { work, track: Track::Stream(stream), start, len }, calls);
            self.spare.extend(events);
        }
        Ok(())
    }

    /// Records a large transfer, which the host has waited for since `start`.
    pub fn transferred(&mut self, work: Work, bytes: usize, start: Instant) {
        self.profile.count(work, bytes as u64).claim();
        self.profile.record(Span { work, track: Track::Transfers, start, len: start.elapsed() }, 1);
    }
}
