//! What a simulation gives.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ipusim_graph::Pipeline;
use ipusim_schedule::{History, Schedule};
use ipusim_vertex::Family;

use crate::{Array, DType, Diagnostic, Diagnostics, Machine, Memory, Stage, Timing};

/// The result of an estimate, of a run, or of all of an engine's runs.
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
    pub(crate) context: Context,
}

impl Report {
    /// The values of an output, after a run.
    pub fn values(&self, name: &str) -> Option<&Array> {
        self.outputs.iter().find(|output| output.name == name)?.values.as_ref()
    }

    /// For a model, the samples of its batch that it gets through in a second.
    pub fn samples_per_second(&self) -> Option<f64> {
        self.outcome().throughput().map(|throughput| throughput.samples_per_second)
    }

    /// For a model that is spread over chips or micro-batches, or is trained, its stages.
    pub fn stages(&self) -> Vec<Stage> {
        self.outcome().stages().unwrap_or_default()
    }

    /// The value that [`Workload::largest`](crate::Workload::largest) found.
    pub fn largest(&self) -> Option<u64> {
        self.context.largest.as_ref().map(|&(_, value)| value)
    }

    /// Its figures with its warnings, once some of those are errors.
    pub(crate) fn into_failure(self) -> Failure {
        let (timing, memory, seconds) = (Some(self.timing), Some(self.memory), self.host_seconds);
        Failure { timing, memory, seconds, ..self.context.failure(self.warnings) }
    }
}

/// What the views of a result need besides its figures.
#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    pub machine: Option<Machine>,
    pub replicas: Option<u32>,
    pub pipeline: Option<Arc<Pipeline>>,
    /// What the graph was built with, for a snapshot to record.
    pub params: Vec<(String, String)>,
    /// Those that a model has worked on.
    pub samples: Option<u64>,
    /// The parameter that was made as large as fits, and its value.
    pub largest: Option<(String, u64)>,
    pub per_tile: bool,
    pub timings: bool,
    /// It is only read, so a panic cannot leave it half changed.
    pub profiled: Option<Arc<AssertUnwindSafe<Profiled>>>,
}

impl Context {
    /// A failure with no figures.
    pub fn failure(self, diagnostics: Diagnostics) -> Failure {
        let seconds = HostSeconds::default();
        Failure { diagnostics, timing: None, memory: None, seconds, context: self }
    }
}

/// What lies behind a report, from which its views are worked out when they are asked for.
pub(crate) struct Profiled {
    pub schedule: Arc<Schedule>,
    pub history: History,
    pub codelets: Vec<Family>,
}

impl fmt::Debug for Profiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Profiled")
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
    /// Whether it is an int64 of a model, which the device holds as i32.
    pub is_int64: bool,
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
    pub(crate) seconds: HostSeconds,
    pub(crate) context: Context,
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Self {
        Context::default().failure(diagnostics)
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
    /// A `cycle_stamp` step with no `out` ran.
    #[non_exhaustive]
    Stamp {
        /// The step's label.
        label: String,
        /// The replica, if the graph is replicated.
        replica: Option<u32>,
        /// The cycles since the graph was loaded.
        cycles: crate::Cycles,
        /// The same by the clock of each of the replica's chips. `cycles` is the latest.
        by_ipu: Vec<crate::Cycles>,
    },
}
