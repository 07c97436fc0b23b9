//! Passes for a GPU alone.

pub mod carry;
pub mod crowded;
pub mod in_place;
pub mod kept_rows;
pub mod pad;
pub mod products;
pub mod reciprocals;
pub mod strips;
pub mod unguard;
pub mod widen;
