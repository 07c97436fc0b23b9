//! Lets Ctrl-C stop a call. Python's handler only leaves a mark, which running code would never look at.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr};

use libc::{SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGINT, sigaction, siginfo_t};

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

// SAFETY: zeros are the default action.
static FORMER: Former = Former(UnsafeCell::new(unsafe { mem::zeroed() }));

struct Former(UnsafeCell<sigaction>);

// SAFETY: only the main thread writes it, and only while the handler that reads it is not installed.
unsafe impl Sync for Former {}

/// While it lives, SIGINT sets a flag before it goes to its former handler.
pub struct Watch {
    /// It is not in a call made from within another, nor in a child that was forked during one.
    has_installed: bool,
}

impl Watch {
    /// As in Python, only the main thread is interrupted, and only if the signal has a handler.
    pub fn begin(process: u32) -> Option<Self> {
        // SAFETY: the actions are live, and `FORMER` is this thread's until the handler is installed.
        unsafe {
            if libc::syscall(libc::SYS_gettid) != i64::from(process) {
                return None;
            }
            let mut former = mem::zeroed();
            sigaction(SIGINT, ptr::null(), &mut former);
            if [SIG_DFL, SIG_IGN].contains(&former.sa_sigaction) {
                return None;
            }
            INTERRUPTED.store(false, Relaxed);
            let has_installed = former.sa_sigaction != own_handler();
            if has_installed {
                *FORMER.0.get() = former;
                let own = sigaction { sa_sigaction: own_handler(), sa_flags: SA_SIGINFO | SA_ONSTACK, ..former };
                sigaction(SIGINT, &own, ptr::null_mut());
            }
            Some(Self { has_installed })
        }
    }

    pub fn flag(&self) -> &'static AtomicBool {
        &INTERRUPTED
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.has_installed {
            return;
        }
        // SAFETY: both are actions that the system gave.
        unsafe {
            let mut replaced = mem::zeroed();
            sigaction(SIGINT, FORMER.0.get(), &mut replaced);
            // Python code that ran meanwhile, such as a handler, may have chosen another action.
            if replaced.sa_sigaction != own_handler() {
                sigaction(SIGINT, &replaced, ptr::null_mut());
            }
        }
    }
}

fn own_handler() -> usize {
    notice as Handler as usize
}

unsafe extern "C" fn notice(signal: c_int, details: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: `begin` saw a function there, and one that takes only the signal ignores further arguments.
    unsafe { mem::transmute::<usize, Handler>((*FORMER.0.get()).sa_sigaction)(signal, details, context) };
    INTERRUPTED.store(true, Relaxed);
}

/// Undoes Python's handler, so that the command meets Ctrl-C as the executable does.
pub fn leave_to_the_system() {
    // SAFETY: neither action runs any code.
    unsafe {
        if libc::signal(SIGINT, SIG_DFL) == SIG_IGN {
            libc::signal(SIGINT, SIG_IGN);
        }
    }
}
