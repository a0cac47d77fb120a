//! The vertices that index a table at run time.
//!
//! A table has `rows` rows, and a tile holds a *part*: some consecutive rows, `width` columns of
//! each. Every part sees every index, and acts on those that fall in its own rows. The rows are
//! named by a list of indices, or counted from an offset: see [`Picks`]. All are supervisor
//! vertices with the arguments `<type, index type>`, and an index outside the whole table is a
//! fault.
//!
//! The cycles are derived, and are those of the worst case, in which every index falls in the part.

pub mod choose;
pub mod gather;
pub mod scatter;

mod picks;

use ipusim_vertex::{Family, field_ids};

pub use choose::Choose;
pub use gather::Gather;
pub use picks::{Picks, Spec};
pub use scatter::Scatter;

field_ids!(pub TABLE, PICKED, INDICES, WIDTH, ROWS, PART, SKIPPED, FOLLOWING);

/// The registry's entries.
pub fn families() -> Vec<Family> {
    [gather::families(), choose::families(), scatter::families()].concat()
}
