//! How far the command's views look into a schedule.

use ipusim_report::Profile;
use ipusim_schedule::{Schedule, Timing};

/// What is wanted besides the figures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inspection {
    /// Only the figures.
    Nothing,
    /// When each tile does what.
    Course,
    /// That, and an explanation of the steps whose names contain this.
    Steps(String),
    /// All that the profile page shows.
    Everything,
}

impl Inspection {
    pub(crate) fn profile(&self, schedule: &Schedule, timing: &Timing) -> Option<Box<Profile>> {
        let profile = match self {
            Self::Nothing | Self::Course => return None,
            Self::Steps(part) => Profile {
                explanations: schedule.explain(timing, &|step| step.name.contains(part)),
                ..Profile::default()
            },
            Self::Everything => Profile {
                explanations: schedule.explain(timing, &|_| true),
                inventory: schedule.inventory(timing),
                matrix_work: schedule.matrix_work(timing),
            },
        };
        Some(profile.into())
    }
}
