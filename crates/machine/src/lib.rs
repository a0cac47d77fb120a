//! The IPU as numbers: tiles, memory, exchange, sync, links and float behaviour.
//!
//! Invariant: knows nothing of graphs, and never opens a file.

mod builtin;
mod costs;
mod keys;
mod units;

pub use builtin::builtin_names;
pub use keys::{Machine, MachineKey, Setting};
pub use units::{Bytes, Cycles};
