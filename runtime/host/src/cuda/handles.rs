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

/// Work and its order, which can be made ready to launch as a whole.
///
/// It is built node by node. Capturing it from a stream would break any other thread that waits for the GPU meanwhile.
pub struct Draft(sys::CUgraph);

pub struct Graph {
    ready: Ready,
    /// Owns the nodes.
    _draft: Draft,
    nodes: Vec<Option<Node>>,
}

struct Ready(sys::CUgraphExec);

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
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
    Draft: result::graph::destroy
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

    pub fn replay(&self, graph: &Graph) -> Outcome {
        // SAFETY: both are live.
        unsafe { result::graph::launch(graph.ready.0, self.0) }
    }
}

impl Draft {
    pub fn new() -> Outcome<Self> {
        let mut graph = ptr::null_mut();
        // SAFETY: the output is live.
        unsafe { sys::cuGraphCreate(&mut graph, 0) }.result().map(|()| Self(graph))
    }

    pub fn launch(&self, launch: &Launch, after: &[Node]) -> Outcome<Node> {
        let (mut node, mut pointers) = (ptr::null_mut(), launch.pointers());
        let parameters = launch.parameters(&mut pointers);
        // SAFETY: as for a launch on a stream, and the nodes are of this graph.
        let status =
            unsafe { sys::cuGraphAddKernelNode_v2(&mut node, self.0, after.as_ptr().cast(), after.len(), &parameters) };
        status.result().map(|()| Node(node))
    }

    pub fn copy(&self, to: u64, from: u64, bytes: usize, after: &[Node]) -> Outcome<Node> {
        let (mut node, context) = (ptr::null_mut(), result::ctx::get_current()?.unwrap_or(ptr::null_mut()));
        let parameters = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: from,
            srcArray: ptr::null_mut(),
            reserved0: ptr::null_mut(),
            srcPitch: 0,
            srcHeight: 0,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: ptr::null_mut(),
            dstDevice: to,
            dstArray: ptr::null_mut(),
            reserved1: ptr::null_mut(),
            dstPitch: 0,
            dstHeight: 0,
            WidthInBytes: bytes,
            Height: 1,
            Depth: 1,
        };
        // SAFETY: no host memory is involved, the driver checks the addresses, and the nodes are of this graph.
        let status = unsafe {
            sys::cuGraphAddMemcpyNode(&mut node, self.0, after.as_ptr().cast(), after.len(), &parameters, context)
        };
        status.result().map(|()| Node(node))
    }

    /// `nodes` are those that may be amended, by position.
    pub fn finish(self, nodes: Vec<Option<Node>>) -> Outcome<Graph> {
        let mut ready = ptr::null_mut();
        // SAFETY: both are live.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut ready, self.0, 0) }.result()?;
        Ok(Graph { ready: Ready(ready), _draft: self, nodes })
    }
}

impl Graph {
    /// Changes the arguments and the grid of the launch at this position, for later replays.
    pub fn amend(&self, position: usize, launch: &Launch) -> Outcome {
        let (node, mut pointers) = (self.nodes[position].expect("a launch has a node"), launch.pointers());
        let parameters = launch.parameters(&mut pointers);
        // SAFETY: as for a launch, and the node is of this graph.
        unsafe { sys::cuGraphExecKernelNodeSetParams_v2(self.ready.0, node.0, &parameters) }.result()
    }
}

impl Launch<'_> {
    fn pointers(&self) -> Vec<*mut c_void> {
        self.words.iter().map(|word| ptr::from_ref(word).cast_mut().cast()).collect()
    }

    fn parameters(&self, pointers: &mut [*mut c_void]) -> sys::CUDA_KERNEL_NODE_PARAMS {
        sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.kernel,
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        }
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
