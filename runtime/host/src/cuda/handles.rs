//! The driver's handles, each released when it is dropped. Nobody is left then to tell of a failure.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use cudarc::driver::result::{self, DriverError, stream::StreamKind};
use cudarc::driver::sys;

use super::GpuInfo;

pub type Outcome<T = ()> = Result<T, DriverError>;

/// The first GPU's primary context, which other libraries in the process share. Every other handle needs it current.
pub struct Context(sys::CUdevice, sys::CUcontext);

pub struct Stream(pub sys::CUstream);

pub struct Event(sys::CUevent);

/// Page-locked memory, which the GPU can reach by itself.
pub struct Pinned(pub *mut u8);

pub struct Module(pub sys::CUmodule);

/// Recorded work, ready to launch as a whole.
pub struct Graph {
    ready: Ready,
    /// Owns the nodes.
    _recording: Recording,
    nodes: Vec<Node>,
}

struct Ready(sys::CUgraphExec);
struct Recording(sys::CUgraph);

#[derive(Clone, Copy)]
pub struct Node(sys::CUgraphNode);

// SAFETY: like the handles below.
unsafe impl Send for Node {}

/// A launch, whose `words` have one for each of the kernel's parameters.
pub struct Launch<'a> {
    pub kernel: sys::CUfunction,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub words: &'a [u64],
}

macro_rules! released_by {
    ($($handle:ident: $release:expr),*) => {$(
        impl Drop for $handle {
            fn drop(&mut self) {
                // SAFETY: the handle is live, and is released only here.
                let _ = unsafe { $release(self.0 as _) };
            }
        }

        // SAFETY: the driver's handles serve any thread on which their context is current.
        unsafe impl Send for $handle {}
        // SAFETY: and the driver does its own locking.
        unsafe impl Sync for $handle {}
    )*};
}

released_by!(
    Context: result::primary_ctx::release,
    Stream: result::stream::destroy,
    Event: result::event::destroy,
    Pinned: result::free_host,
    Module: result::module::unload,
    Ready: result::graph::exec_destroy,
    Recording: result::graph::destroy
);

thread_local! {
    /// The context, of another GPU perhaps, that was current on this thread before Raddle's.
    static DISPLACED: Cell<Option<sys::CUcontext>> = const { Cell::new(None) };
}

pub fn restore_context() {
    // SAFETY: it came from the driver, and its owner is waiting for this call to return.
    let _ = DISPLACED.take().map(|former| unsafe { result::ctx::set_current(former) });
}

impl Context {
    /// Taking what [`GpuInfo::find`] gave proves that the driver is there and started.
    pub fn retain(_: &GpuInfo) -> Outcome<Self> {
        let device = result::device::get(0)?;
        // SAFETY: `device` came from the driver.
        Ok(Self(device, unsafe { result::primary_ctx::retain(device) }?))
    }

    pub fn enter(&self) -> Outcome {
        match result::ctx::get_current()? {
            Some(current) if current == self.1 => return Ok(()),
            former => DISPLACED.set(former),
        }
        // SAFETY: the context is retained.
        unsafe { result::ctx::set_current(self.1) }
    }
}

impl Stream {
    pub fn new() -> Outcome<Self> {
        result::stream::create(StreamKind::NonBlocking).map(Self)
    }

    /// Makes the event stand for all that is queued here so far.
    pub fn record(&self, event: &Event) -> Outcome {
        // SAFETY: both are live.
        unsafe { result::event::record(event.0, self.0) }
    }

    /// Holds back later work until what the event now stands for has ended.
    pub fn follow(&self, event: &Event) -> Outcome {
        // SAFETY: both are live.
        unsafe { result::stream::wait_event(self.0, event.0, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT) }
    }

    pub fn wait(&self) -> Outcome {
        // SAFETY: it is live.
        unsafe { result::stream::synchronize(self.0) }
    }

    /// # Safety
    /// `from` holds `bytes` bytes, which stay as they are until the copy has ended.
    pub unsafe fn send(&self, to: u64, from: *const u8, bytes: usize) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.0) }.result()
    }

    /// # Safety
    /// `to` has room for `bytes` bytes, which nothing else uses until the copy has ended.
    pub unsafe fn fetch(&self, to: *mut u8, from: u64, bytes: usize) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.0) }.result()
    }

    pub fn launch(&self, launch: &Launch) -> Outcome {
        let (grid, block) = ((launch.blocks, 1, 1), (launch.threads, 1, 1));
        // SAFETY: there is a pointer for each parameter, and the driver copies the words at once.
        unsafe {
            result::launch_kernel(launch.kernel, grid, block, launch.shared_bytes, self.0, &mut launch.pointers())
        }
    }

    /// Records what `queue` gives to this stream and to those that follow it, and runs none of it.
    pub fn capture(&self, queue: impl FnOnce() -> Outcome<Vec<Node>>) -> Outcome<Graph> {
        // SAFETY: the capture always ends.
        unsafe {
            result::stream::begin_capture(self.0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let (nodes, recording, mut ready) =
                (queue(), Recording(result::stream::end_capture(self.0)?), ptr::null_mut());
            let nodes = nodes?;
            sys::cuGraphInstantiateWithFlags(&mut ready, recording.0, 0).result()?;
            Ok(Graph { ready: Ready(ready), _recording: recording, nodes })
        }
    }

    /// In a capture, the node of the work that it has just been given.
    pub fn last_node(&self) -> Outcome<Node> {
        let (mut status, mut nodes, mut count) =
            (sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, ptr::null(), 0);
        // SAFETY: the outputs are live or optional, and `nodes` then holds `count` handles.
        unsafe {
            sys::cuStreamGetCaptureInfo_v2(
                self.0,
                &mut status,
                ptr::null_mut(),
                ptr::null_mut(),
                &mut nodes,
                &mut count,
            )
            .result()?;
            Ok(Node(if count > 0 { *nodes } else { ptr::null_mut() }))
        }
    }

    pub fn replay(&self, graph: &Graph) -> Outcome {
        // SAFETY: both are live.
        unsafe { result::graph::launch(graph.ready.0, self.0) }
    }
}

impl Graph {
    /// Changes the arguments and the grid of the launch at this position, for later replays.
    pub fn amend(&self, position: usize, launch: &Launch) -> Outcome {
        let mut pointers = launch.pointers();
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: launch.kernel,
            gridDimX: launch.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        // SAFETY: as for a launch, and the node is of this graph.
        unsafe { sys::cuGraphExecKernelNodeSetParams_v2(self.ready.0, self.nodes[position].0, &parameters) }.result()
    }
}

impl Launch<'_> {
    fn pointers(&self) -> Vec<*mut c_void> {
        self.words.iter().map(|word| ptr::from_ref(word).cast_mut().cast()).collect()
    }
}

impl Event {
    pub fn new() -> Outcome<Self> {
        result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map(Self)
    }

    pub fn timed() -> Outcome<Self> {
        result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).map(Self)
    }

    /// Both must be timed, and have happened.
    pub fn until(&self, later: &Self) -> Outcome<Duration> {
        // SAFETY: both are live.
        let milliseconds = unsafe { result::event::elapsed(self.0, later.0) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Pinned {
    pub fn new(bytes: usize) -> Outcome<Self> {
        // SAFETY: the memory is used only through its address.
        unsafe { result::malloc_host(bytes, 0) }.map(|start| Self(start.cast()))
    }
}
