//! Puts the stages together: schedule, replay, timing.
#![allow(
    clippy::result_large_err,
    reason = "a failure is smaller than the report that it replaces"
)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ipusim_codelets::copy;
use ipusim_replay::{Replay, Results};
use ipusim_schedule::{CopyCodelet, Decisions, Schedule};
use ipusim_vertex::Codelet;

use crate::{
    Bytes, Diagnostic, Diagnostics, Event, Failure, Graph, HostSeconds, Inspection, OutputValues,
    Report, Severity, Timing,
};

const PROGRESS_EVERY_MILLIS: u64 = 50;

/// Checks, estimates and runs graphs, on the current rayon thread pool.
/// No result depends on the number of threads.
#[derive(Clone, Debug)]
pub struct Simulator {
    allow_oom: bool,
    per_tile: bool,
    inspection: Inspection,
    seed: u64,
    host_memory: Bytes,
    listener: Option<Listener>,
}

#[derive(Clone)]
struct Listener(Arc<dyn Fn(Event) + Send + Sync>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self {
            allow_oom: false,
            per_tile: false,
            inspection: Inspection::Nothing,
            seed: 0,
            host_memory: Bytes(16 << 30),
            listener: None,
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

    /// Adds the figures of every tile to the report.
    #[must_use]
    pub fn per_tile(self, per_tile: bool) -> Self {
        Self { per_tile, ..self }
    }

    /// Looks into the schedule, for the command's views.
    #[doc(hidden)]
    #[must_use]
    pub fn inspect(self, inspection: Inspection) -> Self {
        Self { per_tile: self.per_tile || inspection != Inspection::Nothing, inspection, ..self }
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
        Self { listener: Some(Listener(Arc::new(listener))), ..self }
    }

    /// Every error and warning that needs no values.
    pub fn check(&self, graph: Graph) -> Diagnostics {
        match self.schedule(graph, false) {
            Err(diagnostics) => diagnostics,
            Ok((schedule, mut diagnostics)) => {
                let error = schedule.timing(Decisions::Expected).err();
                diagnostics.extend(error.filter(|error| error.code != crate::Code::NeedsValues));
                diagnostics
            }
        }
    }

    /// The cycles and memory of [`Simulator::run`], exactly, without computing any values.
    pub fn estimate(&self, graph: Graph) -> Result<Report, Failure> {
        let start = Instant::now();
        let (schedule, mut diagnostics) = self.schedule(graph, false)?;
        let timing = diagnostics.keep(schedule.timing(Decisions::Expected));
        let graph = schedule.graph();
        let outputs = graph.outputs().iter().map(|output| OutputValues {
            name: output.name.clone(),
            dtype: output.tensor.dtype(),
            shape: graph
                .replica_dim()
                .map(u64::from)
                .iter()
                .chain(output.tensor.shape())
                .copied()
                .collect(),
            values: None,
        });
        let seconds =
            HostSeconds { build: start.elapsed().as_secs_f64(), ..HostSeconds::default() };
        conclude(&schedule, &self.inspection, diagnostics, timing, outputs.collect(), seconds)
    }

    /// The values, cycles and memory.
    pub fn run(&self, graph: Graph) -> Result<Report, Failure> {
        let start = Instant::now();
        let (mut schedule, mut diagnostics) = self.schedule(graph, true)?;
        // Known at once unless it depends on values, and a run that is too long is then never begun.
        let mut timing = match schedule.tree().main().decides {
            true => None,
            false => diagnostics.keep(schedule.timing(Decisions::Expected)),
        };
        let mut seconds =
            HostSeconds { build: start.elapsed().as_secs_f64(), ..HostSeconds::default() };

        let mut outputs = Vec::new();
        let replayed = (!diagnostics.has_errors()).then(|| self.replay(&schedule, &mut seconds));
        if let Some(results) = replayed.and_then(|results| diagnostics.keep(results)) {
            diagnostics.extend(results.overflow);
            schedule.settle_counted(&results.counted);
            timing =
                timing.or_else(|| diagnostics.keep(slowest_replica(&schedule, results.decisions)));
            outputs.extend(results.outputs.into_iter().map(|(name, values)| OutputValues {
                name,
                dtype: values.dtype(),
                shape: values.shape().to_vec(),
                values: Some(values),
            }));
        }
        conclude(&schedule, &self.inspection, diagnostics, timing, outputs, seconds)
    }

    /// The schedule with its warnings, and the error or warning if it does not fit.
    fn schedule(
        &self,
        graph: Graph,
        for_replay: bool,
    ) -> Result<(Schedule, Diagnostics), Diagnostics> {
        let code_bytes = Bytes(copy::CopyRuns.signature().code_bytes.into());
        let copy = CopyCodelet { name: "Copy", code_bytes, worker_cycles: copy::worker_cycles };
        let progress = &self.progress("scheduling");
        let schedule = Schedule::new(
            graph,
            ipusim_schedule::Options { for_replay, per_tile: self.per_tile, copy, progress },
        )?;
        let mut diagnostics = schedule.warnings().clone();
        diagnostics.extend(schedule.out_of_memory().cloned().map(|mut over| {
            if self.allow_oom {
                (over.severity, over.help) = (Severity::Warning, None);
            }
            over
        }));
        Ok((schedule, diagnostics))
    }

    fn replay(
        &self,
        schedule: &Schedule,
        seconds: &mut HostSeconds,
    ) -> Result<Results, Diagnostic> {
        let options = ipusim_replay::Options {
            seed: self.seed,
            host_memory: self.host_memory,
            progress: &self.progress("running"),
            print: &|label, replica, values| {
                self.send(Event::Print { label: label.to_owned(), replica, values })
            },
        };
        let start = Instant::now();
        let replay = Replay::load(schedule, options)?;
        seconds.load = start.elapsed().as_secs_f64();
        let results = replay.run();
        seconds.replay = start.elapsed().as_secs_f64() - seconds.load;
        results
    }

    /// Passes on a stage's progress, a few times a second.
    fn progress(&self, stage: &'static str) -> impl Fn(u64, u64) + Sync {
        let (start, last) = (Instant::now(), AtomicU64::new(0));
        move |done, total| {
            if self.listener.is_some() {
                let tick = start.elapsed().as_millis() as u64 / PROGRESS_EVERY_MILLIS;
                if last.fetch_max(tick, Ordering::Relaxed) < tick {
                    self.send(Event::Progress { stage, done, total });
                }
            }
        }
    }

    fn send(&self, event: Event) {
        if let Some(Listener(listener)) = &self.listener {
            listener(event);
        }
    }
}

fn slowest_replica(
    schedule: &Schedule,
    mut decisions: Vec<Vec<u64>>,
) -> Result<Timing, Diagnostic> {
    decisions.sort_unstable();
    decisions.dedup();
    let timings = decisions.iter().map(|decisions| schedule.timing(Decisions::Recorded(decisions)));
    let timings = timings.collect::<Result<Vec<_>, _>>()?;
    Ok(timings
        .into_iter()
        .max_by_key(|timing| timing.total)
        .expect("there is at least one replica"))
}

fn conclude(
    schedule: &Schedule,
    inspection: &Inspection,
    diagnostics: Diagnostics,
    timing: Option<Timing>,
    outputs: Vec<OutputValues>,
    host_seconds: HostSeconds,
) -> Result<Report, Failure> {
    let (machine, memory) = (schedule.graph().machine().clone(), schedule.memory().clone());
    let profile = timing.as_ref().and_then(|timing| inspection.profile(schedule, timing));
    match timing {
        Some(timing) if !diagnostics.has_errors() => Ok(Report {
            machine,
            timing,
            memory,
            outputs,
            warnings: diagnostics,
            host_seconds,
            profile,
        }),
        timing => Err(Failure { diagnostics, timing, memory: Some(memory), profile }),
    }
}
