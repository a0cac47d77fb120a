//! From a graph to supersteps.

mod profile;

pub use profile::{ByKind, Memory, StepKind, StepTiming, Timing};
