//! An NVIDIA GPU, through the driver's library, which is loaded only when one is asked for.

mod caller;
mod graphs;
mod handles;
mod info;
mod streams;
mod timer;
mod transfers;

use std::ffi::CString;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUresult};

pub use self::caller::CallerGpu;
use self::graphs::Graphs;
pub use self::handles::restore_context;
use self::handles::{Context, Module};
pub use self::info::{GpuInfo, HeadStart};
use self::streams::Streams;
use self::timer::Timer;
use self::transfers::Transfers;
use crate::profile::{Profile, Work};
use crate::{Action, Batch, Device, Error, SharedContext};

/// Its fields are dropped in this order, the context last.
pub struct Cuda {
    timer: Option<Timer>,
    graphs: Graphs,
    streams: Streams,
    transfers: Transfers,
    module: Option<Module>,
    context: Arc<Context>,
}

impl Cuda {
    pub fn open(gpu: &GpuInfo) -> Result<Self, Error> {
        let open = || {
            let context = Arc::new(Context::retain(gpu)?);
            context.enter()?;
            let (streams, transfers) = (Streams::new()?, Transfers::new()?);
            Ok(Self { timer: None, graphs: Graphs::default(), streams, transfers, module: None, context })
        };
        open().map_err(failure("start"))
    }

    /// Loads a compiled module, given the name of each kernel and the bytes of shared memory that it needs from a launch.
    ///
    /// # Safety
    /// `image` is the start of a whole cubin, or of PTX that ends in a zero byte.
    pub unsafe fn load(mut self, image: *const u8, kernels: &[(String, usize)]) -> Result<Self, Error> {
        let failure = failure("load the kernels");
        self.context.enter().map_err(failure)?;
        // SAFETY: the caller vouches for the image.
        let module = unsafe { result::module::load_data(image.cast()) }.map_err(failure)?;
        self.module = Some(Module(module));
        for &(ref name, shared_bytes) in kernels {
            let name = CString::new(name.as_str()).map_err(|_| Error::Contract("gave a kernel an impossible name"))?;
            // SAFETY: the module was just loaded.
            let kernel = unsafe { result::module::get_function(module, name) }.map_err(failure)?;
            if shared_bytes > 0 {
                let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: `kernel` came from the driver.
                unsafe { sys::cuFuncSetAttribute(kernel, limit, shared_bytes as i32) }.result().map_err(failure)?;
            }
            self.streams.kernels.push((kernel, shared_bytes as u32));
        }
        Ok(self)
    }
}

impl Device for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<u64, Error> {
        // SAFETY: a context is current.
        match self.context.enter().and_then(|()| unsafe { result::malloc_sync(bytes) }) {
            // The driver takes an absurd size for an invalid one.
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE)) => {
                let left = result::mem_get_info().ok().map(|(free, _)| free as u64);
                Err(Error::OutOfMemory { place: "GPU", bytes: bytes as u64, left })
            }
            other => other.map_err(failure("allocate memory")),
        }
    }

    fn free(&mut self, address: u64) {
        // SAFETY: after the wait, nothing uses the block. A failure here is the context's, and the next call meets it.
        let _ = self.read(&mut []).map(|()| unsafe { result::free_sync(address) });
    }

    fn submit(&mut self, batch: &Batch) -> Result<(), Error> {
        let known = self.streams.kernels.len();
        if batch.steps.iter().any(|step| step.action.kernel() >= Some(known)) {
            return Err(Error::Contract("launched an unknown kernel"));
        }
        self.context
            .enter()
            .and_then(|()| self.streams.submit(batch, &mut self.graphs, self.timer.as_mut()))
            .map_err(failure("take work"))
    }

    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let start = Instant::now();
        let sent = self.context.enter().and_then(|()| self.transfers.upload(&self.context, address, bytes));
        self.timer.iter_mut().for_each(|timer| timer.transferred(Work::Upload, bytes.len(), start));
        sent.map_err(failure("take data"))
    }

    fn read(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), Error> {
        let wanted = pieces.iter_mut().filter(|piece| !piece.1.is_empty());
        let (mut small, large): (Vec<_>, Vec<_>) = wanted.partition(|piece| piece.1.len() <= Action::LARGEST_WRITE);
        self.context.enter().and_then(|()| self.streams.read(&mut small)).map_err(failure("finish its work"))?;
        self.timer.iter_mut().try_for_each(Timer::collect).map_err(failure("time its work"))?;
        let fetched = large.into_iter().try_for_each(|(from, to)| {
            let start = Instant::now();
            self.transfers.download(&self.context, to, *from)?;
            self.timer.iter_mut().for_each(|timer| timer.transferred(Work::Download, to.len(), start));
            Ok(())
        });
        fetched.map_err(failure("give data back"))
    }

    fn start_profile(&mut self) -> Result<(), Error> {
        self.timer =
            Some(self.context.enter().and_then(|()| self.streams.start_timer()).map_err(failure("time its work"))?);
        Ok(())
    }

    fn end_call(&mut self) {
        self.timer.iter_mut().for_each(|timer| timer.free_steps = 0);
    }

    fn take_profile(&mut self) -> Profile {
        self.timer.take().map(|timer| timer.profile).unwrap_or_default()
    }

    fn shared_context(&self) -> Option<Arc<dyn SharedContext>> {
        Some(self.context.clone())
    }
}

impl Drop for Cuda {
    /// Makes the context current, and lets all work end before the handles go.
    fn drop(&mut self) {
        let _ = self.read(&mut []);
    }
}

fn failure(action: &'static str) -> impl Fn(DriverError) -> Error + Copy {
    move |error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::DeviceFull(action),
        _ => Error::Device(format!("the GPU failed to {action}: {}", describe(error))),
    }
}

fn describe(error: DriverError) -> String {
    let text = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
    format!("{text} (CUDA error {})", error.0 as u32)
}
