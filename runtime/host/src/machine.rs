//! Calls a compiled entry point, any number of times, on inputs that stay where it last needed them.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use corosensei::stack::DefaultStack;
use raddle_value::{Array, RoutineError, Scalar, ScalarType};

use crate::buffer::{Buffer, Buffers, Place};
use crate::calls::{Caller, Context};
use crate::float_mode::FloatMode;
use crate::gpu::{Gpu, GpuLimits};
use crate::native::Routines;
use crate::profile::{Profile, Rounds};
use crate::threads::STACK_BYTES;
use crate::workplace::Workplace;
use crate::{Device, Error, Sink};

/// Results do not depend on the thread count, so asking for more than this can safely mean this.
const MAX_THREADS: usize = 1024;

const NO_RESULT: Error = Error::Contract("left out a result");

static NEVER: AtomicBool = AtomicBool::new(false);

/// `raddle_main`.
pub type Entry = unsafe extern "C" fn(context: *const c_void, inputs: *const u64, results: *mut u64) -> c_int;

pub struct Machine {
    buffers: Buffers,
    threads: usize,
    /// Taken by the first call, and kept until the machine rests.
    workplace: Option<Box<Workplace>>,
    routines: Routines,
    input_words: Vec<u64>,
    input_buffers: Vec<NonNull<Buffer>>,
    has_gpu_inputs: bool,
    stop: &'static AtomicBool,
    profile: Option<Profile>,
    rounds: Option<&'static Rounds>,
    /// Those of the last call, until they are taken.
    results: Option<Vec<Leaf>>,
}

enum Leaf {
    Scalar(Scalar),
    Array { element: ScalarType, shape: Vec<usize>, buffer: NonNull<Buffer>, bytes: usize },
}

// SAFETY: every pointer leads to a buffer that the machine alone owns.
unsafe impl Send for Machine {}

impl Machine {
    /// By default there is a thread for each processor that this process may use.
    pub fn new(threads: Option<NonZeroUsize>, device: Option<Box<dyn Device>>) -> Self {
        let threads = threads.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from).min(MAX_THREADS);
        Self {
            buffers: Buffers::new(device.map(Gpu::new)),
            threads,
            workplace: None,
            routines: |_| Err(RoutineError::Misused),
            input_words: Vec::new(),
            input_buffers: Vec::new(),
            has_gpu_inputs: false,
            stop: &NEVER,
            profile: None,
            rounds: None,
            results: None,
        }
    }

    /// Supplies the native routines. They live in a crate of their own, which keeps this one light.
    pub fn with_routines(mut self, routines: Routines) -> Self {
        self.routines = routines;
        self
    }

    pub fn with_gpu_limits(mut self, limits: GpuLimits) -> Self {
        self.buffers.gpu().into_iter().for_each(|gpu| gpu.limit(limits));
        self
    }

    /// Setting the flag ends a call with [`Error::Stopped`], at its next chunk or `rd_poll`.
    pub fn stop_on(&mut self, flag: Option<&'static AtomicBool>) {
        self.stop = flag.unwrap_or(&NEVER);
    }

    pub fn count_rounds_in(&mut self, rounds: &'static Rounds) {
        self.rounds = Some(rounds);
    }

    /// Makes later calls add to a profile.
    pub fn start_profile(&mut self) -> Result<(), Error> {
        self.profile = Some(Profile::default());
        self.buffers.gpu().map_or(Ok(()), |gpu| gpu.device().start_profile())
    }

    pub fn take_profile(&mut self) -> Option<Profile> {
        let mut profile = self.profile.take()?;
        self.buffers.gpu().into_iter().for_each(|gpu| profile.merge(gpu.device().take_profile()));
        Some(profile)
    }

    /// Such a machine keeps its results there, and cannot leave the GPU.
    pub fn has_gpu_inputs(&self) -> bool {
        self.has_gpu_inputs
    }

    /// Lets go of the inputs and results, and leaves the threads and host memory for whichever machine is called next.
    pub fn rest(&mut self) {
        self.bind(&[]);
        self.workplace.take().into_iter().for_each(Workplace::leave);
    }

    /// Gives up the GPU and all that is on it. The inputs stay bound, for code that uses only the CPU.
    pub fn leave_gpu(&mut self) {
        self.keep_only_inputs();
        self.buffers.leave_gpu();
        // The other code has other sites.
        self.profile = self.profile.take().map(|_| Profile::default());
    }

    /// Replaces the inputs, sharing their memory. An array of rank 0 is a scalar.
    pub fn bind(&mut self, inputs: &[Array]) {
        self.input_words.clear();
        self.input_buffers.clear();
        self.keep_only_inputs();
        self.has_gpu_inputs = inputs.iter().any(|input| input.gpu_address().is_some());
        for input in inputs {
            if input.shape().is_empty() {
                self.input_words.push(input.get(0).word());
                continue;
            }
            let buffer = self.buffers.borrow(input);
            self.input_buffers.push(buffer);
            self.input_words.push(buffer.as_ptr().expose_provenance() as u64);
            self.input_words.extend(input.shape().iter().map(|&size| size as u64));
        }
    }

    /// Returns when every result is complete, on the host or the GPU. `results` gives each one's type and rank.
    ///
    /// # Safety
    /// `entry` keeps the contract in `abi.h`, and was compiled for these inputs, externs, results and kernels.
    pub unsafe fn call(
        &mut self,
        entry: Entry,
        externs: &[*const c_void],
        results: &[(ScalarType, usize)],
        sink: &mut Sink,
    ) -> Result<(), Error> {
        self.keep_only_inputs();
        let Workplace { heap, threads, stack } =
            &mut **self.workplace.get_or_insert_with(|| Workplace::take(self.threads));
        threads.notice_fork();
        heap.collect_loans();
        self.buffers.gpu().into_iter().try_for_each(Gpu::collect_loans)?;
        let stack = match stack {
            Some(stack) => stack,
            empty => empty.insert(DefaultStack::new(STACK_BYTES).map_err(|error| Error::Threads(error.to_string()))?),
        };
        self.buffers.gpu().into_iter().for_each(|gpu| gpu.start_node(None));
        let mut words = vec![0; results.iter().map(|(_, rank)| 1 + rank).sum()];
        let sink = &mut |site, values: &[u64]| sink(site, values);
        let (profile, rounds) = (self.profile.as_mut(), self.rounds);
        let caller = Caller { buffers: &mut self.buffers, threads, sink, profile, rounds };
        let context = Context::new(externs, self.stop, heap, self.routines, caller);
        let status = corosensei::on_stack(stack, || {
            let _mode = FloatMode::for_kernels();
            // SAFETY: the caller's promise.
            unsafe { entry(ptr::from_ref(&context).cast(), self.input_words.as_ptr(), words.as_mut_ptr()) }
        });
        let failure = context.into_failure().or((status != 0).then_some(Error::Contract("failed without a cause")));
        heap.end_call();
        let leaves = failure.map_or_else(|| self.leaves(&words, results), Err);
        // A queued kernel's fault came before whatever the host met since.
        self.buffers.finish()?;
        if self.profile.is_some() {
            self.buffers.gpu().into_iter().for_each(|gpu| gpu.device().end_call());
        }
        self.results = Some(leaves.map_err(|error| if self.stop.load(Relaxed) { Error::Stopped } else { error })?);
        Ok(())
    }

    /// Results that will stay on the GPU are made ready now, so that the call's one wait serves them all.
    fn leaves(&mut self, words: &[u64], results: &[(ScalarType, usize)]) -> Result<Vec<Leaf>, Error> {
        let leaves = read_results(words, results)?;
        for leaf in leaves.iter().filter(|_| self.has_gpu_inputs) {
            if let &Leaf::Array { buffer, bytes, .. } = leaf {
                // SAFETY: the call gave this buffer to the machine.
                self.buffers.offer_on_gpu(unsafe { &mut *buffer.as_ptr() }, bytes)?;
            }
        }
        Ok(leaves)
    }

    /// Gives away the last call's results: on the host or, with an input on the GPU, there. A failed call has none.
    pub fn take_results(&mut self) -> Result<Option<Vec<Array>>, Error> {
        let Some(count) = self.results.as_ref().map(Vec::len) else { return Ok(None) };
        let arrays = (0..count).map(|position| self.take_result(position)).collect::<Result<_, _>>();
        self.results = None;
        arrays.map(Some)
    }

    /// The same for one of them, which must not have been taken yet.
    pub fn take_result(&mut self, position: usize) -> Result<Array, Error> {
        let (element, shape, buffer, bytes) = match self.result(position)? {
            &Leaf::Scalar(scalar) => return Ok(scalar.into()),
            Leaf::Array { element, shape, buffer, bytes } => {
                // SAFETY: the call gave this buffer to the machine.
                (*element, shape.clone(), unsafe { &mut *buffer.as_ptr() }, *bytes)
            }
        };
        // Strings are of no use without their dictionary, which is on the host.
        if self.has_gpu_inputs && element != ScalarType::Str {
            return Ok(Array::new(element, shape, self.buffers.take_on_gpu(buffer, bytes)?));
        }
        let heap = &self.workplace.as_ref().ok_or(NO_RESULT)?.heap;
        Ok(Array::new(element, shape, self.buffers.take(buffer, bytes, heap)?))
    }

    pub fn result_shape(&self, position: usize) -> Result<&[usize], Error> {
        Ok(if let Leaf::Array { shape, .. } = self.result(position)? { shape } else { &[] })
    }

    /// Copies an array among the last call's results, and waits.
    ///
    /// # Safety
    /// `to` has room for its elements, and nothing else uses that memory meanwhile.
    pub unsafe fn copy_result(&mut self, position: usize, to: Place) -> Result<(), Error> {
        let &Leaf::Array { buffer, bytes, .. } = self.result(position)? else { return Err(NO_RESULT) };
        let threads = &mut self.workplace.as_mut().ok_or(NO_RESULT)?.threads;
        // SAFETY: the caller's promise, and the call gave this buffer to the machine.
        unsafe { self.buffers.copy_out(&mut *buffer.as_ptr(), bytes, to, threads) }
    }

    fn result(&self, position: usize) -> Result<&Leaf, Error> {
        self.results.as_ref().and_then(|results| results.get(position)).ok_or(NO_RESULT)
    }

    fn keep_only_inputs(&mut self) {
        self.results = None;
        let heap = self.workplace.as_ref().map(|workplace| &workplace.heap);
        // SAFETY: no code is running, and the machine holds no other address.
        unsafe { self.buffers.release_all_but(&self.input_buffers, heap) };
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.bind(&[]);
    }
}

fn read_results(mut words: &[u64], results: &[(ScalarType, usize)]) -> Result<Vec<Leaf>, Error> {
    let leaves = results.iter().map(|&(element, rank)| {
        let (first, sizes) = (words[0], &words[1..=rank]);
        words = &words[1 + rank..];
        if rank == 0 {
            return Ok(Leaf::Scalar(Scalar::from_word(element, first)));
        }
        let buffer = NonNull::new(ptr::with_exposed_provenance_mut(first as usize));
        let buffer = buffer.ok_or(NO_RESULT)?;
        let shape: Vec<_> = sizes.iter().map(|&size| size as usize).collect();
        let bytes = shape.iter().fold(element.bytes(), |bytes, &size| bytes.saturating_mul(size));
        Ok(Leaf::Array { element, shape, buffer, bytes })
    });
    leaves.collect()
}
