//! Loops on a CPU: chunks for its threads, tiles for its SIMD lanes, and the use of its caches.

pub mod chunks;
pub mod outputs;
pub mod prefetch;
pub mod shorts;
mod slots;
pub mod tiles;
pub mod wavefront;
