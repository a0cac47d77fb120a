//! Building and simulating one graph as the flags say.

use std::time::Instant;

use ipusim::vertex::Family;
use ipusim::{Code, Inspection, Memory, OutputValues, Simulator, Timing};
use ipusim_diagnostic::{Diagnostics, Severity, diagnostic};
use ipusim_file::{LoadOptions, TestCase};
use ipusim_machine::Machine;
use ipusim_report::{HostSeconds, Outcome, Output, Profile};

use super::args::{OnnxArgs, Settings};
use super::progress::with_progress;
use super::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Check,
    Estimate,
    Run,
}

/// What could be found out about a graph.
#[derive(Debug, Default)]
pub struct Findings {
    pub machine: Option<Machine>,
    pub replicas: Option<u32>,
    pub params: Vec<(String, String)>,
    pub timing: Option<Timing>,
    pub memory: Option<Memory>,
    pub profile: Option<Box<Profile>>,
    pub outputs: Option<Vec<OutputValues>>,
    /// The outputs that are held as i32, but shown and saved as i64.
    pub int64_outputs: Vec<String>,
    pub diagnostics: Diagnostics,
    pub seconds: HostSeconds,
    /// Whether `--deny-warnings` turned the warnings into the only errors.
    denied: bool,
}

impl Findings {
    pub fn exit_status(&self) -> u8 {
        if self.denied { 1 } else { self.diagnostics.exit_status() }
    }

    pub fn outcome(&self, with_timings: bool, per_tile: bool) -> Outcome<'_> {
        let outputs = self.outputs.as_ref().map(|outputs| {
            let each = outputs.iter().map(|OutputValues { name, dtype, shape, values, .. }| {
                let dtype = if self.int64_outputs.contains(name) { "i64" } else { dtype.name() };
                Output { name, dtype, shape, values: values.as_ref() }
            });
            each.collect()
        });
        Outcome {
            machine: self.machine.as_ref(),
            replicas: self.replicas,
            timing: self.timing.as_ref(),
            memory: self.memory.as_ref(),
            outputs,
            diagnostics: &self.diagnostics,
            host_seconds: with_timings.then_some(self.seconds),
            per_tile,
        }
    }

    pub fn deny_warnings(&mut self) {
        if self.diagnostics.has_errors() {
            return;
        }
        for warning in self.diagnostics.iter_mut() {
            warning.severity = Severity::Error;
            warning.notes.push("`--deny-warnings` makes this an error".to_owned());
            self.denied = true;
        }
    }
}

#[derive(Clone)]
pub struct Session {
    options: LoadOptions,
    onnx: OnnxArgs,
    simulator: Simulator,
    deny_warnings: bool,
    /// Whether it shows neither progress nor what `print` steps print.
    is_quiet: bool,
}

impl Session {
    /// Starts the host's threads, so there is one session in a process.
    pub fn start(settings: &Settings, per_tile: bool) -> Result<Self, Diagnostics> {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(settings.threads.unwrap_or(0).into());
        pool.build_global().map_err(|error| {
            diagnostic!(Limit, "cannot start the host's threads: {error}")
                .with_help("lower `--threads`")
        })?;
        let mut options = LoadOptions::default();
        options.machine.clone_from(&settings.machine);
        options.set.clone_from(&settings.set);
        options.params.clone_from(&settings.param);
        options.inputs.clone_from(&settings.input);
        options.codelets = super::codelets::all(&settings.own)?;
        let simulator =
            Simulator::new().allow_oom(settings.allow_oom).per_tile(per_tile).seed(settings.seed);
        Ok(Self {
            options,
            onnx: settings.onnx.clone(),
            simulator,
            deny_warnings: settings.deny_warnings,
            is_quiet: false,
        })
    }

    pub fn inspecting(self, inspection: Inspection) -> Self {
        Self { simulator: self.simulator.inspect(inspection), ..self }
    }

    pub fn allowing_oom(self) -> Self {
        Self { simulator: self.simulator.allow_oom(true), ..self }
    }

    /// A session that shows nothing, with other options.
    pub fn quietly_with(&self, change: impl FnOnce(&mut LoadOptions)) -> Self {
        let mut session = Self { is_quiet: true, ..self.clone() };
        change(&mut session.options);
        session
    }

    pub fn options(&self) -> &LoadOptions {
        &self.options
    }

    pub fn codelets(&self) -> &[Family] {
        &self.options.codelets
    }

    /// An estimate, or a run if the cycles depend on values.
    pub fn figures(&self, file: &Source, test: Option<TestCase>) -> Findings {
        let found = self.simulate(file, test, Mode::Estimate);
        match found.diagnostics.iter().any(|diagnostic| diagnostic.code == Code::NeedsValues) {
            true => self.simulate(file, test, Mode::Run),
            false => found,
        }
    }

    pub fn simulate(&self, file: &Source, test: Option<TestCase>, mode: Mode) -> Findings {
        let find_out = |simulator| self.find_out(file, test, mode, simulator);
        let mut findings = match self.is_quiet {
            true => find_out(self.simulator.clone()),
            false => with_progress(self.simulator.clone(), find_out),
        };
        if self.deny_warnings {
            findings.deny_warnings();
        }
        findings
    }

    fn find_out(
        &self,
        file: &Source,
        test: Option<TestCase>,
        mode: Mode,
        simulator: Simulator,
    ) -> Findings {
        let mut options = self.options.clone();
        options.skip_values = mode != Mode::Run;
        let start = Instant::now();
        let loaded = match file.build(&options, &self.onnx, test) {
            Ok(loaded) => loaded,
            Err(diagnostics) => {
                let machine = file.machine(&options, test).ok();
                return Findings { machine, diagnostics, ..Findings::default() };
            }
        };
        let (graph, load) = (loaded.graph, loaded.read_seconds);
        let mut found = Findings {
            machine: Some(graph.machine().clone()),
            replicas: graph.replica_dim(),
            params: loaded.params,
            int64_outputs: loaded.int64_outputs,
            seconds: HostSeconds { load, build: start.elapsed().as_secs_f64() - load, replay: 0.0 },
            ..Findings::default()
        };
        let result = match mode {
            Mode::Run => simulator.run(graph),
            Mode::Estimate => simulator.estimate(graph),
            Mode::Check => Err(simulator.check(graph).into()),
        };
        match result {
            Ok(report) => {
                (found.timing, found.memory) = (Some(report.timing), Some(report.memory));
                (found.outputs, found.diagnostics) = (Some(report.outputs), report.warnings);
                found.profile = report.profile;
                found.seconds.load += report.host_seconds.load;
                found.seconds.build += report.host_seconds.build;
                found.seconds.replay = report.host_seconds.replay;
                loaded.fusions.blame_node(&mut found.diagnostics, || {
                    let graph = file.build_unfused(&options, &self.onnx)?;
                    Some(simulator.allow_oom(true).run(graph).ok()?.warnings)
                });
            }
            Err(partial) => {
                (found.timing, found.memory) = (partial.timing, partial.memory);
                (found.diagnostics, found.profile) = (partial.diagnostics, partial.profile);
                found.seconds.build = start.elapsed().as_secs_f64() - load;
            }
        }
        found
    }
}
