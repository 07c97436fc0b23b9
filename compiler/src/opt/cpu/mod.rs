//! Passes for a CPU's registers and caches.

pub mod columns;
pub mod dots;
pub mod enclose;
pub mod interior;
pub mod outer_products;
pub mod segments;
pub mod transposes;
