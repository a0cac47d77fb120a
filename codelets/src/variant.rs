//! The ways in which one kernel is wrapped as a vertex.

use ipusim_vertex::{Field, Kind};

/// How many regions a vertex takes, and which threads work on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// One region on one worker.
    Worker,
    /// One region that the supervisor shares among all the workers.
    OneD,
    /// A list of regions on one worker.
    TwoD,
}

impl Variant {
    /// The name of the codelet that wraps `kernel` in this way, as in `Cast2D`.
    pub(crate) fn name(self, kernel: &str) -> String {
        match self {
            Self::Worker => kernel.to_owned(),
            Self::OneD => format!("{kernel}1D"),
            Self::TwoD => format!("{kernel}2D"),
        }
    }

    /// Adds to the summary of a kernel what this variant does with it.
    pub(crate) fn summary(self, kernel: &str) -> String {
        match self {
            Self::Worker => format!("{kernel} One region, on one worker."),
            Self::OneD => format!("{kernel} One region, shared among all the workers."),
            Self::TwoD => format!("{kernel} A list of regions, on one worker."),
        }
    }

    pub(crate) fn kind(self) -> Kind {
        if self == Self::OneD { Kind::Supervisor } else { Kind::Worker }
    }

    /// `field` with one run for each region.
    pub(crate) fn regions(self, field: Field) -> Field {
        if self == Self::TwoD { field.list() } else { field }
    }
}
