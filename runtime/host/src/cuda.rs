//! An NVIDIA GPU, through the driver's library, which is loaded only when one is asked for.

use std::ffi::{CString, c_void};
use std::{ptr, slice};

use cudarc::driver::result::{self, DriverError, stream::StreamKind};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use crate::{Device, Error};

/// Small transfers pass through this much page-locked memory, which lets them be queued like kernels.
const STAGING_BYTES: usize = 1 << 20;
const SMALL_TRANSFER: usize = STAGING_BYTES / 8;

/// The first visible GPU. Finding it starts the driver, but makes no context.
#[derive(Clone, Debug)]
pub struct GpuInfo {
    pub name: String,
    /// The compute capability times ten: 90 for 9.0.
    pub arch: u32,
    pub multiprocessors: u32,
    pub memory: usize,
    /// The newest CUDA that the driver supports, as (major, minor).
    pub driver: (u32, u32),
}

impl GpuInfo {
    /// The error says why there is no GPU.
    pub fn find() -> Result<Self, String> {
        // SAFETY: this loads NVIDIA's own library. Every other call would panic without it.
        if !unsafe { sys::is_culib_present() } {
            return Err("no NVIDIA driver is installed".into());
        }
        Self::query().map_err(|error| format!("the NVIDIA driver says: {}", describe(error)))
    }

    fn query() -> Result<Self, DriverError> {
        result::init()?;
        let device = result::device::get(0)?;
        // SAFETY: `device` came from the driver.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) }.map(|value| value as u32);
        let mut version = 0;
        // SAFETY: likewise, and `version` is a live integer.
        let memory = unsafe {
            sys::cuDriverGetVersion(&mut version).result()?;
            result::device::total_mem(device)?
        };
        Ok(Self {
            name: result::device::get_name(device)?,
            arch: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory,
            driver: (version as u32 / 1000, version as u32 % 1000 / 10),
        })
    }
}

/// One stream in the GPU's primary context, which other libraries in the process share.
pub struct Cuda {
    device: sys::CUdevice,
    context: sys::CUcontext,
    stream: sys::CUstream,
    module: sys::CUmodule,
    /// Each with the shared memory that its launches ask for.
    kernels: Vec<(sys::CUfunction, u32)>,
    staging: *mut u8,
    /// How much of `staging` queued transfers may be using.
    staged: usize,
    parameters: Vec<*mut c_void>,
}

// SAFETY: the driver's handles serve any thread on which their context is current, and each method makes it so.
unsafe impl Send for Cuda {}

impl Cuda {
    /// Taking what [`GpuInfo::find`] gave proves that the driver is there and started.
    pub fn open(_: &GpuInfo) -> Result<Self, Error> {
        let open = || {
            let device = result::device::get(0)?;
            // SAFETY: `device` came from the driver, and `drop` releases the context.
            let context = unsafe { result::primary_ctx::retain(device) }?;
            let (stream, module, staging) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            let (kernels, parameters) = (Vec::new(), Vec::new());
            let mut cuda = Self { device, context, stream, module, kernels, staging, staged: 0, parameters };
            cuda.enter()?;
            cuda.stream = result::stream::create(StreamKind::NonBlocking)?;
            // SAFETY: a context is current, and `drop` frees the memory.
            cuda.staging = unsafe { result::malloc_host(STAGING_BYTES, 0) }?.cast();
            Ok(cuda)
        };
        open().map_err(failure("start"))
    }

    /// Loads a compiled module, given the name of each kernel and the bytes of shared memory that it needs from a launch.
    ///
    /// # Safety
    /// `image` is a whole cubin.
    pub unsafe fn load(mut self, image: &[u8], kernels: &[(String, usize)]) -> Result<Self, Error> {
        let failure = failure("load the kernels");
        self.enter().map_err(failure)?;
        // SAFETY: the caller vouches for the image.
        self.module = unsafe { result::module::load_data(image.as_ptr().cast()) }.map_err(failure)?;
        for &(ref name, shared_bytes) in kernels {
            let name = CString::new(name.as_str()).map_err(|_| Error::Contract("gave a kernel an impossible name"))?;
            // SAFETY: the module was just loaded.
            let kernel = unsafe { result::module::get_function(self.module, name) }.map_err(failure)?;
            if shared_bytes > 0 {
                let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: `kernel` came from the driver.
                unsafe { sys::cuFuncSetAttribute(kernel, limit, shared_bytes as i32) }.result().map_err(failure)?;
            }
            self.kernels.push((kernel, shared_bytes as u32));
        }
        Ok(self)
    }

    fn enter(&self) -> Result<(), DriverError> {
        // SAFETY: the context is retained until `drop`.
        unsafe { result::ctx::set_current(self.context) }
    }

    fn wait(&mut self) -> Result<(), DriverError> {
        self.staged = 0;
        // SAFETY: the stream lives until `drop`.
        unsafe { result::stream::synchronize(self.stream) }
    }

    /// Page-locked room for a small transfer, which is its own until the next `wait`.
    fn stage(&mut self, bytes: usize) -> Option<*mut u8> {
        let start = self.staged;
        if bytes > SMALL_TRANSFER || start + bytes > STAGING_BYTES {
            return None;
        }
        self.staged = (start + bytes).next_multiple_of(64);
        Some(self.staging.wrapping_add(start))
    }

    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), DriverError> {
        self.enter()?;
        // SAFETY: the source is either staged, or outlives the wait.
        unsafe {
            match self.stage(bytes.len()) {
                Some(room) => {
                    room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                    result::memcpy_htod_async(address, slice::from_raw_parts(room, bytes.len()), self.stream)
                }
                None => result::memcpy_htod_async(address, bytes, self.stream).and(self.wait()),
            }
        }
    }

    /// Queues every piece, waits once, and then moves the staged pieces home.
    fn download(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), DriverError> {
        let Some(((address, into), rest)) = pieces.split_first_mut() else { return self.wait() };
        if into.is_empty() {
            return self.download(rest);
        }
        // SAFETY: the destination is either staged, or outlives the wait that ends the recursion.
        unsafe {
            let Some(room) = self.stage(into.len()) else {
                return result::memcpy_dtoh_async(into, *address, self.stream).and(self.download(rest));
            };
            sys::cuMemcpyDtoHAsync_v2(room.cast(), *address, into.len(), self.stream).result()?;
            self.download(rest)?;
            into.copy_from_slice(slice::from_raw_parts(room, into.len()));
        }
        Ok(())
    }
}

impl Device for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<u64, Error> {
        // SAFETY: a context is current.
        match self.enter().and_then(|()| unsafe { result::malloc_sync(bytes) }) {
            // The driver takes an absurd size for an invalid one.
            Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY | sys::CUresult::CUDA_ERROR_INVALID_VALUE)) => {
                let left = result::mem_get_info().ok().map(|(free, _)| free as u64);
                Err(Error::OutOfMemory { place: "GPU", bytes: bytes as u64, left })
            }
            other => other.map_err(failure("allocate memory")),
        }
    }

    fn free(&mut self, address: u64) {
        // SAFETY: after the wait, nothing uses the block. A failure here is the context's, and the next call meets it.
        let _ = self.enter().and_then(|()| self.wait()).and_then(|()| unsafe { result::free_sync(address) });
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() { Ok(()) } else { self.upload(address, bytes).map_err(failure("take data")) }
    }

    fn read(&mut self, pieces: &mut [(u64, &mut [u8])]) -> Result<(), Error> {
        self.enter().and_then(|()| self.download(pieces)).map_err(failure("finish its work"))
    }

    fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<(), Error> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: no host memory is involved, and the driver checks the addresses.
        let copy = |()| unsafe { result::memcpy_dtod_async(to, from, bytes, self.stream) };
        self.enter().and_then(copy).map_err(failure("copy data"))
    }

    fn launch(&mut self, kernel: usize, blocks: u32, threads: u32, state: u64, arguments: &[u64]) -> Result<(), Error> {
        let (kernel, shared) = *self.kernels.get(kernel).ok_or(Error::Contract("launched an unknown kernel"))?;
        self.parameters.clear();
        self.parameters.extend([&state].into_iter().chain(arguments).map(|word| ptr::from_ref(word).cast_mut().cast()));
        // SAFETY: there is a word for each of the kernel's parameters, and the driver copies them before it returns.
        let launched = self.enter().and_then(|()| unsafe {
            result::launch_kernel(kernel, (blocks, 1, 1), (threads, 1, 1), shared, self.stream, &mut self.parameters)
        });
        launched.map_err(failure("launch a kernel"))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: each handle is released once, after all work has ended. Nobody is left to tell of a failure.
        unsafe {
            let _ = self.enter();
            if !self.stream.is_null() {
                let _ = (self.wait(), result::stream::destroy(self.stream));
            }
            if !self.module.is_null() {
                let _ = result::module::unload(self.module);
            }
            if !self.staging.is_null() {
                let _ = result::free_host(self.staging.cast());
            }
            let _ = result::primary_ctx::release(self.device);
        }
    }
}

fn failure(action: &'static str) -> impl Fn(DriverError) -> Error + Copy {
    move |error| Error::Device(format!("the GPU failed to {action}: {}", describe(error)))
}

fn describe(error: DriverError) -> String {
    let text = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
    format!("{text} (CUDA error {})", error.0 as u32)
}
