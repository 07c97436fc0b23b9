//! Printers from LIR to source text. They decide nothing.

pub mod c;
pub mod names;
pub mod scala;
pub mod writer;
