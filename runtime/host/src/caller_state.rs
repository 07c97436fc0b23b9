//! What a call from another program must not depend on, and must leave as it was.

use crate::cuda;
use crate::float_mode::FloatMode;

/// Gives the thread exact arithmetic. When dropped, puts back its floating-point mode and its current CUDA context.
pub struct CallerState {
    _mode: FloatMode,
}

impl CallerState {
    pub fn set_aside() -> Self {
        Self { _mode: FloatMode::exact() }
    }
}

impl Drop for CallerState {
    fn drop(&mut self) {
        cuda::restore_context();
    }
}
