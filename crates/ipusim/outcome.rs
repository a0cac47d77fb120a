//! What a simulation gives.

use std::fmt;

use ipusim_report::Profile;

use crate::{Array, DType, Diagnostic, Diagnostics, Machine, Memory, Timing};

/// The result of a run or an estimate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The machine that was simulated.
    pub machine: Machine,
    /// Where the cycles go.
    pub timing: Timing,
    /// What the tiles hold.
    pub memory: Memory,
    /// The graph's outputs, and after a run each outgoing stream as `stream_NAME`.
    pub outputs: Vec<OutputValues>,
    /// What is worth a look, though the results stand.
    pub warnings: Diagnostics,
    /// How long the host took.
    pub host_seconds: HostSeconds,
    /// What was inspected.
    #[doc(hidden)]
    pub profile: Option<Box<Profile>>,
}

impl Report {
    /// The values of an output, after a run.
    pub fn values(&self, name: &str) -> Option<&Array> {
        self.outputs.iter().find(|output| output.name == name)?.values.as_ref()
    }

    /// The cycles of each step and the memory, in the text that `ipusim test` keeps: for a
    /// snapshot test of your own.
    pub fn snapshot(&self) -> String {
        ipusim_report::Snapshot::new(&self.machine, &[], &self.timing, &self.memory).to_string()
    }
}

/// One output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OutputValues {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape, after a dimension of replicas if the graph is replicated.
    pub shape: Vec<u64>,
    /// Its values, after a run.
    pub values: Option<Array>,
}

/// Time on the host, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct HostSeconds {
    /// Placing initial values.
    pub load: f64,
    /// Scheduling.
    pub build: f64,
    /// The supersteps.
    pub replay: f64,
}

/// A simulation that ended in errors, with what could be worked out all the same.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The errors, and any warnings.
    pub diagnostics: Diagnostics,
    /// The cycles, if they are known.
    pub timing: Option<Timing>,
    /// The memory figures, if they are known.
    pub memory: Option<Memory>,
    /// What was inspected.
    #[doc(hidden)]
    pub profile: Option<Box<Profile>>,
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Self {
        Self { diagnostics, timing: None, memory: None, profile: None }
    }
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Diagnostics::from(error).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostics.fmt(f)
    }
}

impl std::error::Error for Failure {}

/// Something that happens while a simulation is under way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// How far a stage has got. A stage that is quick sends none.
    #[non_exhaustive]
    Progress {
        /// "scheduling" or "running".
        stage: &'static str,
        /// The steps that are done.
        done: u64,
        /// About how many there are.
        total: u64,
    },
    /// A `print` step ran.
    #[non_exhaustive]
    Print {
        /// The step's label.
        label: String,
        /// The replica, if the graph is replicated.
        replica: Option<u32>,
        /// The values.
        values: Array,
    },
}
