//! Loops on a GPU: its blocks, warps and threads.

pub mod atomics;
pub mod blocks;
pub mod chains;
pub mod exits;
pub mod patches;
pub mod products;
pub mod resident;
pub mod rows;
pub mod sorts;
pub mod team_arrays;
pub mod teams;
pub mod warps;
