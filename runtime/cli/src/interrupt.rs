//! Ctrl-C, and a request to terminate: the process removes its unfinished files, and then ends by that signal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, io, mem, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

use crate::progress;

const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

pub struct Watch {
    is_interrupted: Arc<AtomicBool>,
    /// Holds every temporary file of the process. Without it, whatever needs one says why it cannot have it.
    _scratch: Option<TempDir>,
}

impl Watch {
    pub fn start() -> io::Result<Self> {
        let scratch = TempDir::with_prefix("raddle-").ok();
        let scratch = scratch.filter(|folder| tempfile::env::override_temp_dir(folder.path()).is_ok());
        let folder = scratch.as_ref().map(|folder| folder.path().to_owned());
        let (is_interrupted, mut signals) = (Arc::new(AtomicBool::new(false)), Signals::new(SIGNALS)?);
        for signal in SIGNALS {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
        }
        thread::Builder::new().spawn(move || {
            let Some(signal) = signals.forever().next() else { return };
            progress::abandon();
            raddle_data::abandon_drafts();
            mem::drop(folder.map(fs::remove_dir_all));
            // It returns only for a signal that it does not know.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        })?;
        Ok(Self { is_interrupted, _scratch: scratch })
    }
}

impl Drop for Watch {
    /// The signal also ends a compiler that is running, which must not be reported as its failure.
    fn drop(&mut self) {
        while self.is_interrupted.load(SeqCst) {
            thread::park();
        }
    }
}
