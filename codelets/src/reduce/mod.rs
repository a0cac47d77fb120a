//! The vertices that reduce.
//!
//! A *job* combines rows of columns into one output for each column. All but [`ReduceAdd`] are
//! worker vertices with the arguments of a [`Spec`], and share the ids of their first fields.
//! Floats are combined in f32, scaled, combined with the old output if there is an update, and
//! rounded once. Integers wrap round.

pub mod add;
pub mod continuous;
pub mod general;
pub mod scalar_single;
pub mod strided;

mod kernel;
mod operation;
mod spec;
mod strips;
#[cfg(test)]
mod tests;

use ipusim_vertex::{Family, field_ids};

pub use add::ReduceAdd;
pub use continuous::ReduceContinuous;
pub use general::{Reduce, ReduceScalarRegions};
pub use operation::{Operation, VertexKind, accumulator_width};
pub use scalar_single::ReduceScalarSingle;
pub use spec::Spec;
pub use strided::ReduceStrided;

field_ids!(pub PARTIALS, OUT, F16_ACCUMULATOR, SCALE);

/// The registry's entries.
pub fn families() -> Vec<Family> {
    let mut families = vec![continuous::family(), scalar_single::family(), strided::family()];
    families.extend(general::families());
    families.extend(add::families());
    families
}
