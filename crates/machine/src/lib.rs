//! The IPU as numbers: tiles, memory, exchange, sync, links and float behaviour.
//!
//! Invariant: knows nothing of graphs, and never opens a file.

mod builtin;
mod costs;
mod keys;
mod links;
mod memory;
mod topology;
mod units;

pub use builtin::builtin_names;
pub use costs::Direction;
pub use keys::{Machine, MachineKey, Setting};
pub use links::Link;
pub use memory::MemoryMap;
pub use topology::Position;
pub use units::{Bytes, Cycles};
