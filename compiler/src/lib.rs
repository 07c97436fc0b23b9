//! Raddle's compiler: source text in, generated text out. It touches no file, process or device.

mod diagnostic;
pub mod effort;
pub mod emit;
pub mod interp;
pub mod ir;
pub mod lir;
mod lower;
mod mapping;
mod module;
mod opt;
pub mod pipeline;
mod schedule;
mod signature;
pub mod size_classes;
mod sources;
mod span;
pub mod spark;
mod stage;
mod streams;
mod syntax;
pub mod target;
mod unfused;
pub mod work;

pub use diagnostic::Diagnostic;
pub use module::{Module, load};
pub use signature::{Parameter, Signature};
pub use sources::{Location, Sources};
pub use span::Span;
pub use stage::{Argument, stage, stage_default};
