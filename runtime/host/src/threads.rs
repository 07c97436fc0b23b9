//! Runs the chunks of a parallel loop.
//!
//! Rayon starts, parks and wakes the threads. Waking one takes longer than a small loop runs, so a helper that has
//! been woken lingers, watching for the next job, and goes back to Rayon only after a pause in the work.
//!
//! Each thread starts on a share of its own, so that a repeated loop finds its data in that thread's cache. Then it helps
//! with the others' shares.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{hint, mem, process, ptr, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::float_mode::FloatMode;
use crate::{Error, lock};

/// Address space, not memory, for each thread that runs generated code.
pub const STACK_BYTES: usize = 64 << 20;

const LINGER: Duration = Duration::from_millis(2);

const BYTES_PER_COPY_CHUNK: usize = 2 << 20;

/// How often a waiting thread looks before it starts to offer its processor to others.
const SPINS: u32 = 200;

pub struct Threads {
    helpers: usize,
    /// Started by the first loop that can use it.
    team: Option<Team>,
    /// Whether the helpers note their stints.
    pub is_timed: bool,
    stints: Stints,
}

/// A helper's number, and when it joined and left a job.
type Stint = (usize, Instant, Instant);
type Stints = Mutex<Vec<Stint>>;

struct Team {
    pool: ThreadPool,
    board: Arc<Board>,
    process: u32,
    /// For each thread's share, the next chunk.
    cursors: Box<[CacheLine<AtomicUsize>]>,
}

#[derive(Default)]
struct Board {
    /// Counts the jobs posted.
    posted: CacheLine<AtomicU64>,
    /// A [`Job`] on the caller's stack, or null.
    job: AtomicPtr<()>,
    /// Helpers that may be reading `job`.
    visitors: AtomicUsize,
    /// Helpers that are sure to see the next job.
    lingering: AtomicUsize,
}

#[derive(Default)]
#[repr(align(128))]
struct CacheLine<T>(T);

struct Job<'a> {
    /// Says whether the chunks after this one are still wanted.
    chunk: &'a (dyn Fn(usize) -> bool + Sync),
    count: usize,
    cursors: &'a [CacheLine<AtomicUsize>],
    /// The first chunk that is not wanted.
    limit: AtomicUsize,
    stints: Option<&'a Stints>,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self { helpers: count - 1, team: None, is_timed: false, stints: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.helpers + 1
    }

    /// Runs `chunk` on `0..count`. All the chunks before one that gives `false` are run.
    pub fn run(&mut self, count: usize, chunk: &(dyn Fn(usize) -> bool + Sync)) -> Result<(), Error> {
        let wanted = self.helpers.min(count.saturating_sub(1));
        let stints = self.is_timed.then_some(&self.stints);
        match &mut self.team {
            _ if wanted == 0 => _ = (0..count).all(chunk),
            Some(team) => team.share(chunk, count, wanted, stints),
            empty => empty.insert(Team::start(self.helpers)?).share(chunk, count, wanted, stints),
        }
        Ok(())
    }

    /// # Safety
    /// `to` has room for the bytes, and does not overlap them.
    pub unsafe fn copy(&mut self, to: *mut u8, from: &[u8]) -> Result<(), Error> {
        let to = to.expose_provenance();
        self.run(from.len().div_ceil(BYTES_PER_COPY_CHUNK), &|chunk| {
            let start = chunk * BYTES_PER_COPY_CHUNK;
            let piece = &from[start..from.len().min(start + BYTES_PER_COPY_CHUNK)];
            // SAFETY: the caller's promise, and each chunk writes its own part.
            unsafe { piece.as_ptr().copy_to(ptr::with_exposed_provenance_mut(to + start), piece.len()) };
            true
        })
    }

    /// Ends the timing.
    pub fn take_stints(&mut self) -> impl Iterator<Item = Stint> {
        self.is_timed = false;
        self.stints.get_mut().into_iter().flat_map(|stints| stints.drain(..))
    }

    /// A forked process has none of its parent's threads, and must not touch the locks that they may have held.
    pub fn notice_fork(&mut self) {
        mem::forget(self.team.take_if(|team| team.process != process::id()));
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.notice_fork();
    }
}

impl Team {
    fn start(helpers: usize) -> Result<Self, Error> {
        let builder = ThreadPoolBuilder::new().num_threads(helpers).stack_size(STACK_BYTES);
        let pool = builder.thread_name(|index| format!("raddle-{index}")).build();
        let pool = pool.map_err(|error| Error::Threads(error.to_string()))?;
        let cursors = (0..=helpers).map(|_| CacheLine::default()).collect();
        Ok(Self { pool, board: Arc::default(), process: process::id(), cursors })
    }

    fn share(&self, chunk: &(dyn Fn(usize) -> bool + Sync), count: usize, wanted: usize, stints: Option<&Stints>) {
        let job = &Job { chunk, count, cursors: &self.cursors[..=wanted], limit: count.into(), stints };
        job.cursors.iter().enumerate().for_each(|(share, cursor)| cursor.0.store(job.border(share), Relaxed));
        self.board.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.board.posted.0.fetch_add(1, SeqCst);
        for _ in self.board.lingering.load(SeqCst)..wanted {
            self.board.lingering.fetch_add(1, SeqCst);
            let board = Arc::clone(&self.board);
            self.pool.spawn(move || board.linger());
        }
        job.work(0);
        self.board.job.store(ptr::null_mut(), SeqCst);
        wait_until(|| self.board.visitors.load(SeqCst) == 0, Duration::MAX);
    }
}

impl Board {
    fn linger(&self) {
        let _mode = FloatMode::for_kernels();
        loop {
            let seen = self.posted.0.load(SeqCst);
            self.visit();
            if !wait_until(|| self.posted.0.load(SeqCst) != seen, LINGER) {
                break;
            }
        }
        self.lingering.fetch_sub(1, SeqCst);
        // A job posted just now may have counted on this helper.
        self.visit();
    }

    fn visit(&self) {
        self.visitors.fetch_add(1, SeqCst);
        // SAFETY: `share` withdraws its job, and then waits for every visitor who may have seen it, before it returns.
        if let Some(job) = unsafe { self.job.load(SeqCst).cast::<Job>().as_ref() } {
            let thread = rayon::current_thread_index().map_or(0, |helper| helper + 1);
            let timing = job.stints.map(|stints| (stints, Instant::now()));
            job.work(thread);
            timing.into_iter().for_each(|(stints, start)| lock(stints).push((thread, start, Instant::now())));
        }
        self.visitors.fetch_sub(1, SeqCst);
    }
}

impl Job<'_> {
    fn border(&self, share: usize) -> usize {
        self.count * share / self.cursors.len()
    }

    fn work(&self, thread: usize) {
        for share in (thread..thread + self.cursors.len()).map(|share| share % self.cursors.len()) {
            let (cursor, end) = (&self.cursors[share].0, || self.border(share + 1).min(self.limit.load(Relaxed)));
            // Looking first leaves a finished share's line in every cache.
            while cursor.load(Relaxed) < end()
                && let chunk = cursor.fetch_add(1, Relaxed)
                && chunk < end()
            {
                if !(self.chunk)(chunk) {
                    self.limit.fetch_min(chunk, Relaxed);
                }
            }
        }
    }
}

/// Says whether `ready` came true within `limit`.
fn wait_until(ready: impl Fn() -> bool, limit: Duration) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > limit {
            return false;
        }
        thread::yield_now();
    }
    true
}
