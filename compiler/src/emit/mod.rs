//! Printers from LIR to source text. They decide nothing.

pub mod names;
pub mod writer;
