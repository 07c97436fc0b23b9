//! Finds the GPU, or says why there is none and what would mend that.

use std::env;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::describe;
use super::handles::Context;

const OLDEST_CUDA: u32 = 12;
const OLDEST_DRIVER: u32 = 525;

/// Whether any thread may have entered the driver.
static IS_ASKED: AtomicBool = AtomicBool::new(false);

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
    /// Has the driver open a hardware queue for each of so many streams, since each of its usual eight costs a process
    /// about 13 ms. It does nothing once the driver has been asked for, or if the user has chosen a number.
    ///
    /// # Safety
    /// Other threads are not reading the environment, except through Rust's library or inside the driver.
    pub unsafe fn expect_streams(streams: NonZeroUsize) {
        const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
        if !IS_ASKED.load(SeqCst) && env::var_os(QUEUES).is_none() {
            // SAFETY: the caller's promise, and no thread is inside the driver.
            unsafe { env::set_var(QUEUES, streams.to_string()) };
        }
    }

    /// Without one, every call to the driver would panic.
    pub fn has_driver() -> bool {
        IS_ASKED.store(true, SeqCst);
        // SAFETY: this loads NVIDIA's own library.
        unsafe { sys::is_culib_present() }
    }

    /// The error says why there is no GPU.
    pub fn find() -> Result<Self, String> {
        if !Self::has_driver() {
            return Err("no NVIDIA driver is installed".into());
        }
        let gpu = Self::query().map_err(why_absent)?;
        if gpu.driver.0 < OLDEST_CUDA {
            let (major, minor) = gpu.driver;
            return Err(format!(
                "the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and {OLDEST_CUDA}.0 is needed. \
                 Install driver {OLDEST_DRIVER} or later"
            ));
        }
        Ok(gpu)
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

/// Starts the driver and the GPU's context on another thread, and keeps them for whoever opens the GPU meanwhile.
#[derive(Default)]
pub struct HeadStart(Option<JoinHandle<Option<Context>>>);

impl HeadStart {
    /// It reports no failure, since the next to ask for the GPU meets the same one.
    pub fn begin() -> Self {
        IS_ASKED.store(true, SeqCst);
        Self(thread::Builder::new().spawn(|| Context::retain(&GpuInfo::find().ok()?).ok()).ok())
    }
}

impl Drop for HeadStart {
    /// A thread that is still inside the driver when the process exits may abort it.
    fn drop(&mut self) {
        drop(self.0.take().map(JoinHandle::join));
    }
}

fn why_absent(error: DriverError) -> String {
    const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
    match (error.0, env::var_os(VISIBLE)) {
        (CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE, Some(list)) => {
            format!("{VISIBLE} is {list:?}, which hides every GPU. Unset it, or give it a number from `nvidia-smi -L`")
        }
        (CUresult::CUDA_ERROR_NO_DEVICE, None) => {
            "the NVIDIA driver finds no GPU. Check that `nvidia-smi` lists one; a container needs `--gpus all`".into()
        }
        (CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH | CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, _) => {
            "the NVIDIA driver's library and its kernel module differ in version. Reboot, or reinstall the driver"
                .into()
        }
        _ => format!("the NVIDIA driver says: {}", describe(error)),
    }
}
