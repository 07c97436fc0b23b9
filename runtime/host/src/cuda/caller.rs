//! The GPU as the calling program uses it: its memory and its streams, in the primary context.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute as Attribute};

use super::handles::Context;
use super::{GpuInfo, failure};
use crate::{CallerState, Error, SharedContext};

pub struct CallerGpu(Context);

impl CallerGpu {
    /// As CUDA's runtime does, it leaves the primary context current on a thread that had none.
    pub fn open(gpu: &GpuInfo) -> Result<Self, Error> {
        Context::retain(gpu).and_then(|context| context.enter().map(|()| Self(context))).map_err(failure("start"))
    }

    /// The number of the GPU whose memory has this address. There is none for the host's memory.
    pub fn holder_of(&self, address: u64) -> Result<Option<usize>, Error> {
        let mut asked = [Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let mut answers = [0_u32; 2];
        let mut places = answers.each_mut().map(|answer| ptr::from_mut(answer).cast());
        // SAFETY: each of the two attributes is an `int`. The driver takes any address.
        let status = unsafe { sys::cuPointerGetAttributes(2, asked.as_mut_ptr(), places.as_mut_ptr(), address) };
        status.result().map_err(failure("place a pointer"))?;
        Ok((answers[0] == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32).then_some(answers[1] as usize))
    }

    /// Waits for all that is queued on a stream. Null is the default stream.
    ///
    /// # Safety
    /// Any other `stream` is a live `CUstream`.
    pub unsafe fn wait_for(&self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let waited = self.0.enter().and_then(|()| unsafe { result::stream::synchronize(stream.cast()) });
        waited.map_err(failure("finish the caller's work"))
    }
}

impl SharedContext for Context {
    fn wait_for_all(&self) -> Result<(), Error> {
        self.enter().and_then(|()| result::ctx::synchronize()).map_err(failure("finish the caller's work"))
    }

    fn free(&self, address: u64) {
        let _state = CallerState::set_aside();
        // SAFETY: after the wait, nothing uses the block.
        let _ = self.wait_for_all().map(|()| unsafe { result::free_sync(address) });
    }
}
