//! Calls a compiled entry point, any number of times, on inputs that stay where it last needed them.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};
use std::thread;

use corosensei::stack::DefaultStack;
use raddle_value::{Array, RoutineError, Scalar, ScalarType};

use crate::buffer::{Buffer, Buffers};
use crate::calls::{Caller, Context};
use crate::float_mode::FloatMode;
use crate::gpu::{Gpu, GpuLimits};
use crate::heap::Heap;
use crate::native::Routines;
use crate::threads::{STACK_BYTES, Threads};
use crate::{Device, Error, Sink};

/// Results do not depend on the thread count, so asking for more than this can safely mean this.
const MAX_THREADS: usize = 1024;

/// `raddle_main`.
pub type Entry = unsafe extern "C" fn(context: *const c_void, inputs: *const u64, results: *mut u64) -> c_int;

pub struct Machine {
    buffers: Buffers,
    heap: Heap,
    threads: Threads,
    /// The caller's own may be small, and mapping one for each call would take longer than a small call does.
    stack: Option<DefaultStack>,
    routines: Routines,
    input_words: Vec<u64>,
    input_buffers: Vec<NonNull<Buffer>>,
    /// Those of the last call, until they are taken.
    results: Option<Vec<Leaf>>,
}

enum Leaf {
    Scalar(Scalar),
    Array { element: ScalarType, shape: Vec<usize>, buffer: NonNull<Buffer> },
}

// SAFETY: every pointer leads to a buffer that the machine alone owns.
unsafe impl Send for Machine {}

impl Machine {
    /// By default there is a thread for each processor that this process may use.
    pub fn new(threads: Option<NonZeroUsize>, device: Option<Box<dyn Device>>) -> Self {
        let threads = threads.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from).min(MAX_THREADS);
        Self {
            buffers: Buffers::new(device.map(Gpu::new)),
            heap: Heap::new(threads),
            threads: Threads::new(threads),
            stack: None,
            routines: |_| Err(RoutineError::Misused),
            input_words: Vec::new(),
            input_buffers: Vec::new(),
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

    /// Gives up the GPU and all that is on it. The inputs stay bound, for code that uses only the CPU.
    pub fn leave_gpu(&mut self) {
        self.keep_only_inputs();
        self.buffers.leave_gpu();
    }

    /// Replaces the inputs, sharing their memory. An array of rank 0 is a scalar.
    pub fn bind(&mut self, inputs: &[Array]) {
        self.input_words.clear();
        self.input_buffers.clear();
        self.keep_only_inputs();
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
        self.threads.notice_fork();
        self.keep_only_inputs();
        let stack = match &mut self.stack {
            Some(stack) => stack,
            empty => empty.insert(DefaultStack::new(STACK_BYTES).map_err(|error| Error::Threads(error.to_string()))?),
        };
        self.buffers.gpu().into_iter().for_each(|gpu| gpu.start_node(None));
        let mut words = vec![0; results.iter().map(|(_, rank)| 1 + rank).sum()];
        let sink = &mut |site, values: &[u64]| sink(site, values);
        let caller = Caller { buffers: &mut self.buffers, threads: &mut self.threads, routines: self.routines, sink };
        let context = Context::new(externs, &self.heap, caller);
        let status = corosensei::on_stack(stack, || {
            let _mode = FloatMode::for_kernels();
            // SAFETY: the caller's promise.
            unsafe { entry(ptr::from_ref(&context).cast(), self.input_words.as_ptr(), words.as_mut_ptr()) }
        });
        let failure = context.into_failure().or((status != 0).then_some(Error::Contract("failed without a cause")));
        self.heap.end_call();
        // A queued kernel's fault came before whatever the host met since.
        self.buffers.finish()?;
        failure.map_or(Ok(()), Err)?;
        self.results = Some(read_results(&words, results)?);
        Ok(())
    }

    /// Brings the last call's results to the host, and gives their memory away. There are none after a failed call.
    pub fn take_results(&mut self) -> Result<Option<Vec<Array>>, Error> {
        let Some(results) = self.results.take() else { return Ok(None) };
        let arrays = results.into_iter().map(|leaf| match leaf {
            Leaf::Scalar(scalar) => Ok(scalar.into()),
            Leaf::Array { element, shape, mut buffer } => {
                let bytes = shape.iter().fold(element.bytes(), |bytes, &size| bytes.saturating_mul(size));
                // SAFETY: the call gave this buffer to the machine.
                let storage = self.buffers.take(unsafe { buffer.as_mut() }, bytes, &self.heap)?;
                Ok(Array::new(element, shape, storage))
            }
        });
        arrays.collect::<Result<_, _>>().map(Some)
    }

    fn keep_only_inputs(&mut self) {
        self.results = None;
        // SAFETY: no code is running, and the machine holds no other address.
        unsafe { self.buffers.release_all_but(&self.input_buffers, &self.heap) };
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
        let buffer = buffer.ok_or(Error::Contract("left out a result"))?;
        Ok(Leaf::Array { element, shape: sizes.iter().map(|&size| size as usize).collect(), buffer })
    });
    leaves.collect()
}
