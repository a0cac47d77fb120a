//! The vertices that index a table at run time.
//!
//! A table has `rows` rows, and a tile holds a *part*: some consecutive rows, `width` columns of
//! each. Every part sees every index, and acts on those that fall in its own rows. The rows are
//! named by a list of indices, or counted from an offset: see [`Picks`]. All are supervisor
//! vertices with the arguments `<type, index type>`, and an index outside the whole table is a
//! fault.
//!
//! The cycles are PopLibs', and never depend on the indices: see [`Load`].

pub mod choose;
pub mod gather;
pub mod scatter;

mod cost;
mod picks;

use ipusim_vertex::{Family, FieldId, field_ids};

pub use cost::Load;
pub use picks::{Picks, Spec};

field_ids!(pub TABLE, PICKED, INDICES, WIDTH, ROWS, PART, SKIPPED, FOLLOWING);
/// Vertices for listed rows have this in place of a slice's two.
pub const WORST_CASE: FieldId = SKIPPED;

/// The registry's entries.
pub fn families() -> Vec<Family> {
    [&gather::families()[..], &choose::families(), &scatter::families()].concat()
}
