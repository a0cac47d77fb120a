//! The settings of a simulation, and the way from a graph to its schedule.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ipusim_codelets::copy;
use ipusim_diagnostic::diagnostic;
use ipusim_graph::MAIN;
use ipusim_graph::internal::*;
use ipusim_schedule::{CopyCodelet, Options, Purpose};
use ipusim_vertex::Codelet;

use crate::fitting::{self, Rebuild};
use crate::outcome::Context;
use crate::{
    Bytes, Diagnostic, Diagnostics, Event, Executable, Failure, Graph, HostSeconds, Machine,
    Report, Severity,
};

const PROGRESS_EVERY_MILLIS: u64 = 50;

/// Checks, estimates, runs and compiles graphs, on the current rayon thread pool. Its settings
/// pass on to what it compiles. No result depends on the number of threads.
#[derive(Clone, Debug)]
pub struct Simulator {
    allow_oom: bool,
    is_lenient: bool,
    per_tile: bool,
    timings: bool,
    pub(crate) profile: bool,
    pub(crate) count_declared: bool,
    pub(crate) seed: u64,
    pub(crate) host_memory: Bytes,
    schedule_memory: Bytes,
    listener: Option<Callback<Event, ()>>,
    is_cancelled: Option<Callback<(), bool>>,
}

#[derive(Clone)]
struct Callback<In, Out>(Arc<dyn Fn(In) -> Out + Send + Sync>);

impl<In, Out> fmt::Debug for Callback<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self {
            allow_oom: false,
            is_lenient: false,
            per_tile: false,
            timings: false,
            profile: false,
            count_declared: false,
            seed: 0,
            host_memory: Bytes(16 << 30),
            schedule_memory: Bytes(8 << 30),
            listener: None,
            is_cancelled: None,
        }
    }
}

impl Simulator {
    /// A simulator with every setting at its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a tile over its memory a warning, not an error.
    #[must_use]
    pub fn allow_oom(self, allow_oom: bool) -> Self {
        Self { allow_oom, ..self }
    }

    /// In what it compiles, lets a step read what nothing wrote, and a vertex make the mistakes that
    /// Graphcore's model lets pass. Those are then warnings. An `Output` that a vertex leaves unwritten keeps its value if it was not moved.
    #[doc(hidden)]
    #[must_use]
    pub fn lenient(self, is_lenient: bool) -> Self {
        Self { is_lenient, ..self }
    }

    /// Adds the figures of every tile to the report.
    #[must_use]
    pub fn per_tile(self, per_tile: bool) -> Self {
        Self { per_tile, ..self }
    }

    /// Has reports keep what [`Report::explain`], [`Report::page`] and [`Report::save_trace`] need.
    /// That takes no time, but a report then holds on to the graph and its schedule.
    #[must_use]
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Has a run count the loaded codelets whose cycles are declared too, so that
    /// [`Report::explain`] shows both figures. It moves no cycles, but Rust is compiled once more.
    #[must_use]
    pub fn count_declared(self, count_declared: bool) -> Self {
        Self { count_declared, ..self }
    }

    /// Adds the host's time to a report's JSON and summary, which then differ from run to run.
    #[must_use]
    pub fn timings(self, timings: bool) -> Self {
        Self { timings, ..self }
    }

    /// Sets the seed of random initial values and of stochastic rounding. It is 0 by default.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Limits the host memory that a run's values may take. It is 16 GiB by default.
    #[must_use]
    pub fn host_memory(self, host_memory: Bytes) -> Self {
        Self { host_memory, ..self }
    }

    /// Limits the host memory that a schedule may keep: its steps, and for a run their vertices and
    /// transfers. It is 8 GiB by default.
    #[must_use]
    pub fn schedule_memory(self, schedule_memory: Bytes) -> Self {
        Self { schedule_memory, ..self }
    }

    /// Tells `listener` of progress, and of what `print` steps show. It may be called on any
    /// thread, and the simulation waits for it.
    ///
    /// ```
    /// use ipusim::{DType, Event, Graph, Init, Machine, Simulator};
    ///
    /// let mut graph = Graph::new(Machine::default());
    /// let x = graph.tensor("x", DType::I32, &[3])?;
    /// graph.init(&x, Init::Iota)?;
    /// graph.print(&x);
    ///
    /// let (sender, printed) = std::sync::mpsc::channel();
    /// let simulator = Simulator::new().on_event(move |event| {
    ///     if let Event::Print { values, .. } = event {
    ///         sender.send(values).unwrap();
    ///     }
    /// });
    /// simulator.run(graph)?;
    /// assert_eq!(printed.try_recv()?.values().to_f64(), [0.0, 1.0, 2.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn on_event(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Callback(Arc::new(listener))), ..self }
    }

    /// Calls `is_cancelled` between the steps of scheduling and of running, on any thread. Once it
    /// says so, the work ends with the error `cancelled`.
    #[must_use]
    pub fn cancel_when(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_cancelled: Some(Callback(Arc::new(move |()| is_cancelled()))), ..self }
    }

    /// Every error and warning that needs no values.
    pub fn check(&self, graph: Graph) -> Diagnostics {
        self.as_given(graph, Purpose::Estimate).map_or_else(|x| x, Executable::check).diagnostics
    }

    /// The cycles and memory of [`Simulator::run`], exactly, without computing any values.
    pub fn estimate(&self, graph: Graph) -> Result<Report, Failure> {
        self.as_given(graph, Purpose::Estimate)?.estimate(MAIN)
    }

    /// The values, cycles and memory of one run of the graph's own steps. Nothing is kept for
    /// another, so its entry points and what it exposes are left out.
    pub fn run(&self, graph: Graph) -> Result<Report, Failure> {
        self.as_given(graph, Purpose::OneRun)?.run_once()
    }

    /// Makes the graph ready for any number of runs.
    pub fn compile(&self, graph: Graph) -> Result<Executable, Failure> {
        self.as_given(graph, Purpose::ManyRuns)?.accept()
    }

    fn as_given(&self, graph: Graph, purpose: Purpose) -> Result<Executable, Failure> {
        self.schedule(graph, &|_| None, purpose, HostSeconds::default())
    }

    /// Its diagnostics are the warnings, and the error or warning if it does not fit. `seconds`
    /// are those that the graph has taken.
    pub(crate) fn schedule(
        &self,
        graph: Graph,
        rebuild: Rebuild,
        purpose: Purpose,
        mut seconds: HostSeconds,
    ) -> Result<Executable, Failure> {
        let start = Instant::now();
        let mut context = Context {
            replicas: graph.replica_dim(),
            ..self.context(Some(graph.machine().clone()))
        };
        let copy = CopyCodelet {
            name: "Copy",
            code_bytes: Bytes(copy::CopyRuns::new().signature().code_bytes.into()),
            basis: copy::CopyRuns::new().basis(),
            worker_cycles: copy::worker_cycles,
        };
        let is_lenient = self.is_lenient && purpose == Purpose::ManyRuns;
        let options = Options {
            purpose,
            is_lenient,
            host_memory: self.schedule_memory,
            copy,
            progress: &self.progress("scheduling"),
        };
        let scheduled = fitting::schedule(graph, rebuild, options);
        seconds.build += start.elapsed().as_secs_f64();
        let schedule = match scheduled {
            Ok(schedule) => Arc::new(schedule),
            Err(errors) => return Err(Failure { seconds, ..context.failure(errors) }),
        };
        context.pipeline = schedule.graph().pipeline().cloned().map(Arc::new);
        let mut diagnostics = schedule.warnings().clone();
        diagnostics.extend(schedule.out_of_memory().cloned().map(|mut over| {
            if self.allow_oom {
                (over.severity, over.help) = (Severity::Warning, None);
            }
            over
        }));
        let (simulator, codelets) = (self.clone(), Vec::new());
        Ok(Executable { simulator, schedule, diagnostics, seconds, context, codelets })
    }

    pub(crate) fn context(&self, machine: Option<Machine>) -> Context {
        Context { machine, per_tile: self.per_tile, timings: self.timings, ..Context::default() }
    }

    /// Passes on a stage's progress, a few times a second, and ends it if it is cancelled.
    pub(crate) fn progress(
        &self,
        stage: &'static str,
    ) -> impl Fn(u64, u64) -> Result<(), Diagnostic> + Sync {
        let (start, last) = (Instant::now(), AtomicU64::new(0));
        move |done, total| {
            if self.listener.is_some() {
                let tick = start.elapsed().as_millis() as u64 / PROGRESS_EVERY_MILLIS;
                if last.fetch_max(tick, Ordering::Relaxed) < tick {
                    self.send(Event::Progress { stage, done, total });
                }
            }
            match &self.is_cancelled {
                Some(Callback(is_cancelled)) if is_cancelled(()) => {
                    Err(diagnostic!(Cancelled, "it was cancelled while {stage}"))
                }
                _ => Ok(()),
            }
        }
    }

    pub(crate) fn send(&self, event: Event) {
        if let Some(Callback(listener)) = &self.listener {
            listener(event);
        }
    }
}
