//! Operations. Each is one parameter struct, which the Rust API, graph files and `ipusim ops` share.
//!
//! Invariant: an op only adds tensors, vertices and copies to a graph. It computes no value and
//! no cycle count of its own, and knows nothing of files.

mod cast;
mod fill;
mod op;
mod operands;
mod params;
mod spread;

pub use cast::Cast;
pub use fill::Fill;
pub use op::{Op, OpEntry, Results};
pub use operands::{Out, Scale};
pub use params::{Key, Kind, Param, Value};

/// Every op, in order of name.
pub fn registry() -> Vec<OpEntry> {
    let mut ops = vec![OpEntry::of::<Cast>(), OpEntry::of::<Fill>()];
    ops.sort_by_key(|op| op.name);
    ops
}
