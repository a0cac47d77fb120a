//! Results as people and scripts read them: a summary, JSON, diagnostics, snapshots,
//! explanations, a profile page and a trace.
//!
//! Text for people carries ANSI styles, which the caller strips where there is no terminal.
//! Whatever a user wrote is escaped first.
//!
//! Invariant: opens no file, and only adds up the figures that it is given.

mod avoidable;
mod basis;
mod chips;
mod diagnostics;
pub mod explain;
mod explain_counted;
mod findings;
pub mod json;
pub mod page;
mod snapshot;
mod summary;
pub mod text;
mod totals;
mod trace;
mod values;

use ipusim_diagnostic::Diagnostic;
use ipusim_graph::{Array, Pipeline};
use ipusim_machine::Machine;
use ipusim_schedule::{Explanation, Inventory, MatrixWork, Memory, Timing};
use serde::Serialize;

pub use chips::Stage;
pub use diagnostics::render_diagnostics;
pub use snapshot::{Change, Comparison, Snapshot};
pub use summary::summary;
pub use trace::trace;
pub use values::show_values;

/// What a command found out about a graph. After an error, parts are missing.
#[derive(Clone, Debug, Default)]
pub struct Outcome<'a> {
    /// The machine.
    pub machine: Option<&'a Machine>,
    /// The number of replicas, if the graph is replicated.
    pub replicas: Option<u32>,
    /// How a model is spread over chips and micro-batches, if it is.
    pub pipeline: Option<&'a Pipeline>,
    /// The cycles.
    pub timing: Option<&'a Timing>,
    /// The memory.
    pub memory: Option<&'a Memory>,
    /// The samples that a model has worked on.
    pub samples: Option<u64>,
    /// The parameter that was made as large as fits, and its value.
    pub largest: Option<(&'a str, u64)>,
    /// The outputs.
    pub outputs: Option<Vec<Output<'a>>>,
    /// The errors and warnings.
    pub diagnostics: &'a [Diagnostic],
    /// Time on the host, if it was asked for.
    pub host_seconds: Option<HostSeconds>,
    /// Whether JSON lists the figures of every tile.
    pub per_tile: bool,
}

/// How quickly a model gets through its samples.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Throughput {
    /// Those that the cycles are for.
    pub samples: u64,
    /// At the machine's clock.
    pub samples_per_second: f64,
}

impl Outcome<'_> {
    /// That of a model that has run, or been estimated.
    pub fn throughput(&self) -> Option<Throughput> {
        let (samples, seconds) = (self.samples?, self.machine?.seconds(self.timing?.total));
        (seconds > 0.0)
            .then(|| Throughput { samples, samples_per_second: samples as f64 / seconds })
    }
}

/// What lies behind the figures of an [`Outcome`].
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// For each step that was asked about, why it costs what it does.
    pub explanations: Vec<Option<Explanation>>,
    /// What is in memory.
    pub inventory: Inventory,
    /// The work of the matrix units.
    pub matrix_work: MatrixWork,
}

/// One output of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// Its name.
    pub name: &'a str,
    /// The name of its elements' type.
    pub dtype: &'a str,
    /// Its shape on the host.
    pub shape: &'a [u64],
    /// Its values, after a run.
    pub values: Option<&'a Array>,
}

/// Time on the host, in seconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct HostSeconds {
    /// Reading files and placing initial values.
    pub load: f64,
    /// Planning and scheduling.
    pub build: f64,
    /// The supersteps.
    pub replay: f64,
}
