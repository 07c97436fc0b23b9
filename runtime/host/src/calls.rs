//! `rd_context` and `rd_calls`: the functions that generated code calls.
//!
//! Each trusts generated code to keep the contract in `abi.h`: its pointers are live, it holds no other reference to a
//! buffer that it passes, and it calls from a worker only what the header allows there.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::buffer::{Access, Buffer, Buffers};
use crate::float_mode::FloatMode;
use crate::gpu::Launch;
use crate::heap::Heap;
use crate::log::Lines;
use crate::native::{self, Routines};
use crate::profile::{Profile, Rounds};
use crate::threads::Threads;
use crate::{Error, Sink, lock};

#[repr(C)]
pub struct Context<'a> {
    calls: &'static Calls,
    externs: *const *const c_void,
    stop: &'a AtomicBool,
    watch: Option<extern "C" fn(&Context, c_int, u64)>,
    rounds: Option<&'a Rounds>,
    threads: i64,
    heap: &'a Heap,
    routines: Routines,
    caller: RefCell<Caller<'a>>,
    is_parallel: AtomicBool,
    lines: Mutex<Lines>,
    /// The failure of least order so far.
    failure: Mutex<Option<(i64, Error)>>,
}

/// What only the thread that called the entry point may touch.
pub struct Caller<'a> {
    pub buffers: &'a mut Buffers,
    pub threads: &'a mut Threads,
    pub sink: &'a mut Sink<'a>,
    pub profile: Option<&'a mut Profile>,
    pub rounds: Option<&'a Rounds>,
}

type Chunk = unsafe extern "C" fn(&Context, *const u64, i64) -> c_int;

#[repr(C)]
struct Calls {
    allocate: extern "C" fn(&Context, usize) -> NonNull<Buffer>,
    duplicate: extern "C" fn(&Context, &Buffer) -> Option<NonNull<Buffer>>,
    release: unsafe extern "C" fn(&Context, Option<NonNull<Buffer>>),
    on_host: extern "C" fn(&Context, &mut Buffer, c_int) -> *mut u8,
    on_device: extern "C" fn(&Context, &mut Buffer, c_int) -> u64,
    peek: unsafe extern "C" fn(&Context, &mut Buffer, usize, usize, *mut u8) -> c_int,
    poke: unsafe extern "C" fn(&Context, &mut Buffer, usize, usize, *const u8) -> c_int,
    parallel: unsafe extern "C" fn(&Context, Chunk, *const u64, i64) -> c_int,
    stream: extern "C" fn(&Context, c_int),
    launch: unsafe extern "C" fn(&Context, c_int, i64, c_int, *const u64, c_int, c_int) -> c_int,
    native: unsafe extern "C" fn(&Context, c_int, *const u64, c_int, c_int) -> c_int,
    allocate_local: extern "C" fn(&Context, usize) -> *mut u8,
    release_local: unsafe extern "C" fn(&Context, *mut u8),
    fault: unsafe extern "C" fn(&Context, i64, c_int, *const u64, c_int),
    print: unsafe extern "C" fn(&Context, i64, c_int, *const u64, i64) -> c_int,
}

static CALLS: Calls = Calls {
    allocate,
    duplicate,
    release,
    on_host,
    on_device,
    peek,
    poke,
    parallel,
    stream,
    launch,
    native,
    allocate_local,
    release_local,
    fault,
    print,
};

impl<'a> Context<'a> {
    pub fn new(
        externs: &'a [*const c_void],
        stop: &'a AtomicBool,
        heap: &'a Heap,
        routines: Routines,
        caller: Caller<'a>,
    ) -> Self {
        Self {
            calls: &CALLS,
            externs: externs.as_ptr(),
            stop,
            watch: caller.profile.is_some().then_some(watch),
            rounds: caller.rounds,
            threads: caller.threads.count() as i64,
            heap,
            routines,
            caller: RefCell::new(caller),
            is_parallel: AtomicBool::new(false),
            lines: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    pub fn into_failure(self) -> Option<Error> {
        lock(&self.failure).take().map(|(_, error)| error)
    }

    fn fail(&self, order: i64, error: Error) {
        let mut failure = lock(&self.failure);
        if failure.as_ref().is_none_or(|(least, _)| order < *least) {
            *failure = Some((order, error));
        }
    }

    /// Keeps the cause of a failure that has no place in the order of iterations.
    fn keep<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| self.fail(i64::MIN, error)).ok()
    }

    fn as_caller<T>(&self, work: impl FnOnce(&mut Caller<'a>) -> Result<T, Error>) -> Option<T> {
        self.keep(work(&mut self.caller.borrow_mut()))
    }
}

extern "C" fn watch(context: &Context, site: c_int, bytes: u64) {
    let Caller { profile: Some(profile), threads, .. } = &mut *context.caller.borrow_mut() else { return };
    match usize::try_from(site) {
        Ok(site) => threads.is_timed = profile.begin(site, bytes),
        Err(_) => profile.end(threads.take_stints()),
    }
}

extern "C" fn allocate(context: &Context, bytes: usize) -> NonNull<Buffer> {
    context.caller.borrow_mut().buffers.allocate(bytes)
}

extern "C" fn duplicate(context: &Context, buffer: &Buffer) -> Option<NonNull<Buffer>> {
    context.as_caller(|caller| caller.buffers.duplicate(buffer, context.heap, caller.threads))
}

unsafe extern "C" fn release(context: &Context, buffer: Option<NonNull<Buffer>>) {
    if let Some(buffer) = buffer {
        // SAFETY: generated code releases a buffer once.
        unsafe { context.caller.borrow_mut().buffers.release(buffer, Some(context.heap)) };
    }
}

extern "C" fn on_host(context: &Context, buffer: &mut Buffer, code: c_int) -> *mut u8 {
    context.as_caller(|caller| caller.buffers.on_host(buffer, access(code), context.heap)).unwrap_or_default()
}

extern "C" fn on_device(context: &Context, buffer: &mut Buffer, code: c_int) -> u64 {
    context.as_caller(|caller| caller.buffers.on_device(buffer, access(code))).map_or(0, |block| block.address)
}

unsafe extern "C" fn peek(context: &Context, buffer: &mut Buffer, offset: usize, bytes: usize, into: *mut u8) -> c_int {
    // SAFETY: `into` has room for the element, and is filled before it is borrowed.
    let into = unsafe {
        into.write_bytes(0, bytes);
        slice::from_raw_parts_mut(into, bytes)
    };
    status(context.as_caller(|caller| caller.buffers.peek(buffer, offset, into, context.heap)))
}

unsafe extern "C" fn poke(context: &Context, buffer: &mut Buffer, offset: usize, bytes: usize, at: *const u8) -> c_int {
    // SAFETY: `at` holds the element.
    let element = unsafe { items(at, bytes as i64) };
    status(context.as_caller(|caller| caller.buffers.poke(buffer, offset, element, context.heap)))
}

unsafe extern "C" fn parallel(context: &Context, chunk: Chunk, arguments: *const u64, count: i64) -> c_int {
    struct Shared<'a, 'b>(&'a Context<'b>, *const u64);
    // SAFETY: a chunk only reads its arguments, and makes no call that touches `caller`.
    unsafe impl Sync for Shared<'_, '_> {}

    let shared = &Shared(context, arguments);
    let run = move |index: usize| {
        // SAFETY: the function and its arguments belong together.
        let succeeded = !shared.0.stop.load(Relaxed) && unsafe { chunk(shared.0, shared.1, index as i64) } == 0;
        if !succeeded {
            shared.0.fail(i64::MAX, Error::Contract("failed without a cause"));
        }
        succeeded
    };
    context.as_caller(|caller| {
        caller.buffers.flush()?;
        context.is_parallel.store(true, Relaxed);
        let ran = caller.threads.run(count.max(0) as usize, &run);
        context.is_parallel.store(false, Relaxed);
        ran?;
        // The chunks that were cut short have left gaps among the lines.
        if context.stop.load(Relaxed) {
            return Err(Error::Stopped);
        }
        let mut lines = lock(&context.lines);
        if !lines.words.is_empty() {
            caller.buffers.finish()?;
            let last = lock(&context.failure).as_ref().map_or(i64::MAX, |(order, _)| *order);
            lines.flush(last, caller.sink)?;
        }
        Ok(())
    });
    lock(&context.failure).is_some().into()
}

extern "C" fn stream(context: &Context, number: c_int) {
    context.as_caller(|caller| caller.buffers.gpu().map(|gpu| gpu.start_node(number.try_into().ok())));
}

unsafe extern "C" fn launch(
    context: &Context,
    kernel: c_int,
    blocks: i64,
    threads: c_int,
    arguments: *const u64,
    count: c_int,
    prints: c_int,
) -> c_int {
    // SAFETY: there are `count` arguments.
    let arguments = unsafe { items(arguments, count.into()) };
    let launch = Launch { kernel: kernel as usize, blocks, threads: threads as u32, arguments };
    status(context.as_caller(|caller| match prints {
        0 => caller.buffers.gpu()?.launch(launch),
        _ => caller.buffers.gpu()?.launch_printing(launch, caller.sink),
    }))
}

unsafe extern "C" fn native(
    context: &Context,
    routine: c_int,
    operands: *const u64,
    arguments: c_int,
    results: c_int,
) -> c_int {
    let counts = [arguments, results].map(|count| count as usize);
    // SAFETY: generated code describes that many live arrays, and each result is a new one.
    let call = unsafe { native::read_call(routine as usize, operands, counts) };
    status(match context.is_parallel.load(Relaxed) {
        true => context.keep(call.and_then(|call| native::run(context.routines, call))),
        false => context.as_caller(|caller| native::run_on_all_threads(caller, context.routines, call?)),
    })
}

extern "C" fn allocate_local(context: &Context, bytes: usize) -> *mut u8 {
    context.keep(context.heap.allocate_scratch(bytes)).unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn release_local(context: &Context, address: *mut u8) {
    if !address.is_null() {
        // SAFETY: generated code releases a block once.
        unsafe { context.heap.release_scratch(address) };
    }
}

unsafe extern "C" fn fault(context: &Context, order: i64, site: c_int, values: *const u64, count: c_int) {
    // SAFETY: there are `count` values.
    context.fail(order, Error::Fault { site: site as usize, values: unsafe { items(values, count.into()) }.into() });
}

unsafe extern "C" fn print(context: &Context, order: i64, site: c_int, values: *const u64, count: i64) -> c_int {
    // SAFETY: there are `count` values.
    let values = unsafe { items(values, count) };
    if context.is_parallel.load(Relaxed) {
        let pushed = lock(&context.lines).push(order, site as usize, values);
        return status(context.keep(pushed));
    }
    status(context.as_caller(|caller| {
        caller.buffers.finish()?;
        let _mode = FloatMode::exact();
        (caller.sink)(site as usize, values).map_err(Error::Output)
    }))
}

fn access(code: c_int) -> Access {
    match code {
        0 => Access::Read,
        1 => Access::Overwrite,
        _ => Access::Update,
    }
}

fn status(outcome: Option<()>) -> c_int {
    outcome.is_none().into()
}

/// # Safety
/// `start` points to `count` items. With none, it may be null.
unsafe fn items<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { slice::from_raw_parts(start, count as usize) } } else { &[] }
}
