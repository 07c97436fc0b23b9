//! On a terminal, a line that shows what a command is doing once it has run for a second.

use std::io::{self, IsTerminal};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use raddle_driver::profile::Rounds;

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
const BAR_STEPS: f64 = 1000.0;

pub static READING: LazyLock<raddle_data::Progress> = LazyLock::new(Default::default);
pub static ROUNDS: LazyLock<Rounds> = LazyLock::new(Default::default);

static LINE: Mutex<Line> = Mutex::new(Line { activity: None, bar: None });

pub struct Line {
    activity: Option<(Activity, Instant)>,
    bar: Option<ProgressBar>,
}

pub enum Activity {
    Reading(String),
    Compiling,
    Running,
    Writing(String),
}

/// Shows an activity for as long as `work` takes.
pub fn during<T>(activity: Activity, work: impl FnOnce() -> T) -> T {
    static TICKER: Once = Once::new();
    TICKER.call_once(|| {
        // A command works without its progress line.
        let _ = io::stderr().is_terminal().then(|| thread::Builder::new().spawn(tick));
    });
    line().activity = Some((activity, Instant::now()));
    let outcome = work();
    hide().activity = None;
    outcome
}

/// Takes the line off the screen, and keeps it away while the guard lives.
pub fn hide() -> MutexGuard<'static, Line> {
    let mut line = line();
    line.bar.take().inspect(|bar| bar.finish_and_clear());
    line
}

/// Takes the line away for good. A thread that waits to write to a full pipe has hidden it already.
pub fn abandon() {
    for _ in 0..10 {
        if let Ok(mut line) = LINE.try_lock() {
            line.bar.take().inspect(|bar| bar.finish_and_clear());
            return std::mem::forget(line);
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn line() -> MutexGuard<'static, Line> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tick() {
    thread::sleep(PATIENCE);
    loop {
        line().draw();
        thread::sleep(TICK);
    }
}

impl Line {
    fn draw(&mut self) {
        let Some((activity, start)) = &self.activity else { return };
        let (message, share) = match (activity, ROUNDS.get()) {
            (Activity::Reading(file), _) => (format!("reading {file}"), READING.share()),
            (Activity::Compiling, _) => ("compiling".into(), None),
            (Activity::Running, Some((done, Some(all)))) => {
                (format!("step {} of {all}", done + 1), Some(done as f64 / all as f64))
            }
            (Activity::Running, Some((done, None))) => (format!("step {}", done + 1), None),
            (Activity::Running, None) => ("running".into(), None),
            (Activity::Writing(file), _) => (format!("writing {file}"), None),
        };
        let template = if share.is_some() { "[{bar:30}] {percent:>3}% {wide_msg}" } else { "{spinner} {wide_msg}" };
        let bar = self.bar.get_or_insert_with(|| ProgressBar::new(BAR_STEPS as u64));
        ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style.progress_chars("=> ")));
        bar.update(|state| state.set_pos((share.unwrap_or(0.0) * BAR_STEPS) as u64));
        bar.set_message(format!("{message}, {} s", start.elapsed().as_secs()));
    }
}
