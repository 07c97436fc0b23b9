//! Finds work for every thread where the outermost loop has too few rows, uneven rows or a running total.

pub mod fission;
pub mod heavy_rows;
pub mod pieces;
mod scan_terms;
pub mod scans;
