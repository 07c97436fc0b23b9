//! Runs the chunks of a parallel loop.
//!
//! Rayon starts, parks and wakes the threads. Waking one takes longer than a small loop runs, so a helper that has
//! been woken lingers, watching for the next job, and goes back to Rayon only after a pause in the work.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};
use std::{hint, mem, process, ptr, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Error;
use crate::float_mode::FloatMode;

/// Address space, not memory, for each thread that runs generated code.
pub const STACK_BYTES: usize = 64 << 20;

const LINGER: Duration = Duration::from_millis(2);

/// How often a waiting thread looks before it starts to offer its processor to others.
const SPINS: u32 = 200;

pub struct Threads {
    helpers: usize,
    /// Started by the first loop that can use it.
    team: Option<Team>,
}

struct Team {
    pool: ThreadPool,
    board: Arc<Board>,
    process: u32,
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
    next: CacheLine<AtomicUsize>,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self { helpers: count - 1, team: None }
    }

    pub fn count(&self) -> usize {
        self.helpers + 1
    }

    /// Runs `chunk` on `0..count`. Chunks start in rising order, so all those before one that gives `false` are run.
    pub fn run(&mut self, count: usize, chunk: &(dyn Fn(usize) -> bool + Sync)) -> Result<(), Error> {
        let job = Job { chunk, count, next: CacheLine::default() };
        let wanted = self.helpers.min(count.saturating_sub(1));
        match &mut self.team {
            _ if wanted == 0 => job.work(),
            Some(team) => team.share(&job, wanted),
            empty => empty.insert(Team::start(self.helpers)?).share(&job, wanted),
        }
        Ok(())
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
        Ok(Self { pool, board: Arc::default(), process: process::id() })
    }

    fn share(&self, job: &Job, wanted: usize) {
        self.board.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.board.posted.0.fetch_add(1, SeqCst);
        for _ in self.board.lingering.load(SeqCst)..wanted {
            self.board.lingering.fetch_add(1, SeqCst);
            let board = Arc::clone(&self.board);
            self.pool.spawn(move || board.linger());
        }
        job.work();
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
            job.work();
        }
        self.visitors.fetch_sub(1, SeqCst);
    }
}

impl Job<'_> {
    fn work(&self) {
        while let chunk = self.next.0.fetch_add(1, Relaxed)
            && chunk < self.count
        {
            if !(self.chunk)(chunk) {
                self.next.0.fetch_max(self.count, Relaxed);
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
