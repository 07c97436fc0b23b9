//! The runtime that a built library calls: `raddle build` writes this crate's shared form beside the library.
//!
//! `support/glue.h` is the other side of the border. Nothing here prints, and no panic crosses it.

mod call;
mod loaded;
pub mod manifest;
mod operands;

use std::ffi::{c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::AtomicPtr;

use raddle_host::{CallerState, Entry};

use crate::loaded::Loaded;
use crate::operands::Owner;

/// The part of a built library's header that is the same in all.
pub const COMMON_HEADER: &str = include_str!("../support/common.h");
pub const GLUE: &str = include_str!("../support/glue.h");

/// `RD_MESSAGE_BYTES`.
type Message = [u8; 4096];

/// `rd_variant`.
#[repr(C)]
struct Code {
    entry: Entry,
    kernels: *const u8,
}

/// `rd_program`.
#[repr(C)]
struct Program {
    manifest: *const c_char,
    variants: *const Code,
    find: unsafe extern "C" fn(library: *const c_char, symbol: *const c_char) -> *const c_void,
    state: AtomicPtr<Loaded>,
}

/// `rd_request`.
#[repr(C)]
struct Request {
    arguments: *const u64,
    results: *mut u64,
    options: *const c_void,
    stream: *mut c_void,
    say: unsafe extern "C" fn(options: *const c_void, is_warning: bool, line: *const c_char) -> bool,
    threads: c_int,
    require_gpu: bool,
    has_rooms: bool,
    on_device: bool,
    owner: Option<Box<Owner>>,
}

/// `rd_runtime`.
#[repr(C)]
struct Runtime {
    call: unsafe extern "C" fn(&Program, &mut Request, &mut Message) -> c_int,
    describe: extern "C" fn(&Program, &mut Message),
    free: extern "C" fn(Option<Box<Owner>>),
    release: extern "C" fn(&Program),
}

#[unsafe(no_mangle)]
static RADDLE_RUNTIME: Runtime = Runtime { call, describe, free, release };

/// `raddle_status`.
#[derive(Clone, Copy)]
enum Status {
    Fault = 1,
    Misuse = 2,
    Unavailable = 3,
}

type Failure = (Status, String);

unsafe extern "C" fn call(program: &Program, request: &mut Request, message: &mut Message) -> c_int {
    // SAFETY: the header states what the caller must pass.
    let outcome = guarded(|| unsafe { call::call(Loaded::of(program)?, request) });
    let (status, text) = outcome.map_or_else(|(status, text)| (status as c_int, text), |()| (0, String::new()));
    write(message, &text);
    status
}

extern "C" fn describe(program: &Program, message: &mut Message) {
    write(message, &guarded(|| Loaded::of(program)?.describe()).unwrap_or_else(|failure| failure.1));
}

extern "C" fn free(owner: Option<Box<Owner>>) {
    let _ = guarded(|| {
        drop(owner);
        Ok(())
    });
}

extern "C" fn release(program: &Program) {
    let _ = guarded(|| {
        Loaded::current(program).into_iter().for_each(Loaded::release);
        raddle_host::release_idle_memory();
        Ok(())
    });
}

fn guarded<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    // This library has a copy of Rust's standard library to itself, so the hook is no one else's.
    static SILENCED: Once = Once::new();
    SILENCED.call_once(|| panic::set_hook(Box::new(|_| {})));
    let _state = CallerState::set_aside();
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|cause| {
        let why = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref::<&str>().copied());
        Err((Status::Unavailable, format!("internal error: {}", why.unwrap_or("a panic"))))
    })
}

/// Cuts a long text short, between two characters.
fn write(message: &mut Message, text: &str) {
    let length = (0..message.len().min(text.len() + 1)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    message[..length].copy_from_slice(&text.as_bytes()[..length]);
    message[length] = 0;
}
