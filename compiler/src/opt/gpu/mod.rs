//! Passes for a GPU alone.

pub mod carry;
pub mod crowded;
pub mod pad;
pub mod products;
pub mod reciprocals;
pub mod unguard;
pub mod widen;
