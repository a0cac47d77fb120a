//! A graph that can be built any number of times, as the command builds it.

mod definition;
mod largest;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use ipusim_file::{GraphFile, Input, LoadOptions};
use ipusim_graph::{Fit, MAIN};
use ipusim_onnx::Model;
use ipusim_schedule::Purpose;
use ipusim_vertex::Family;

use crate::{
    Array, Code, Diagnostic, Diagnostics, Executable, Failure, Graph, OnnxOptions, Report,
    Simulator,
};
use definition::{Checks, Definition};

/// No more runs of vertices than this are made only to count what has its own cycles.
const MOST_VERTICES_COUNTED_BESIDE: u64 = 10_000_000;

/// A graph file, an ONNX model or a function that builds a graph, with the machine, the parameters
/// and the inputs to build it with. Cheap to clone.
///
/// Since it can build its graph again, a workload that does not fit is planned anew with choices
/// that take less memory. A mistake in what it is given is reported when it is built.
///
/// ```
/// use ipusim::{Simulator, Workload};
///
/// let model = Workload::open("examples/convnet.onnx")?.machine("gc2").set("tiles_per_ipu", 64);
/// let report = model.estimate(&Simulator::new())?;
/// assert!(report.memory.fits);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Workload {
    definition: Arc<Definition>,
    /// Its `codelets` are only the user's own.
    options: LoadOptions,
    test: Option<String>,
    onnx: Option<OnnxOptions>,
    /// The host time that went to parsing it.
    open_seconds: f64,
}

impl Workload {
    /// Parses a TOML or JSON graph file, or an ONNX model.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let (path, start) = (path.as_ref(), Instant::now());
        let definition = match Model::is_at(path) {
            true => Definition::Model(Model::open(path)?),
            false => Definition::File(GraphFile::open(path)?),
        };
        Ok(Self { open_seconds: start.elapsed().as_secs_f64(), ..Self::new(definition) })
    }

    /// Parses `text` as if it were the graph file at `path`, which need not exist.
    pub fn from_text(path: impl Into<PathBuf>, text: &str) -> Result<Self, Diagnostics> {
        GraphFile::from_text(path, text).map(Self::from_file)
    }

    /// A function that is given an empty graph for the machine, and adds to it. It may be called
    /// several times, so its tensors are reached through [`Executable::tensor`].
    pub fn from_fn(
        build: impl Fn(&mut Graph) -> Result<(), Diagnostic> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Definition::Function(definition::Function(Box::new(build))))
    }

    /// Builds for the built-in machine of this name, or else for the machine file at this path.
    #[must_use]
    pub fn machine(mut self, machine: impl Into<String>) -> Self {
        self.options.machine = Some(machine.into());
        self
    }

    /// Changes one key of the machine.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.options.set.push((key.into(), value.to_string()));
        self
    }

    /// Sets a graph file's parameter to an expression, or a model's symbolic dimension to a size.
    #[must_use]
    pub fn param(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.params.push((name.into(), value.to_string()));
        self
    }

    /// Gives values to a tensor, a stream, or a model's input or weight. They are converted to its type,
    /// and win over any file's.
    #[must_use]
    pub fn input(mut self, name: impl Into<String>, values: Array) -> Self {
        self.options.arrays.push((name.into(), values));
        self
    }

    /// The same, from a tensor file. Without a `name`, the file's arrays go by their own.
    #[must_use]
    pub fn input_file(mut self, name: Option<&str>, path: impl Into<PathBuf>) -> Self {
        self.options.inputs.push(Input { name: name.map(str::to_owned), path: path.into() });
        self
    }

    /// Adds codelets that a graph file may name: the `family()` of a
    /// [`codelet!`](crate::vertex::codelet), or what [`load_codelets`](crate::load_codelets) gives.
    #[must_use]
    pub fn codelets(mut self, codelets: impl IntoIterator<Item = Family>) -> Self {
        self.options.codelets.extend(codelets);
        self
    }

    /// Builds one of a graph file's `[[tests]]`. A run then checks the values that it expects.
    #[must_use]
    pub fn test(self, name: impl Into<String>) -> Self {
        Self { test: Some(name.into()), ..self }
    }

    /// Sets what only a model has, such as its precision. The workload's own settings win.
    #[must_use]
    pub fn onnx(self, options: OnnxOptions) -> Self {
        Self { onnx: Some(options), ..self }
    }

    /// Exposes a view of a graph file's tensors, such as `x` or `y[0]`, under that text: see
    /// [`Graph::expose`]. A model's inputs are always exposed, under their own names.
    #[must_use]
    pub fn expose(mut self, view: impl Into<String>) -> Self {
        self.options.exposed.push(view.into());
        self
    }

    /// Makes one of a graph file's `programs` an entry point: see [`Graph::entry_point`].
    #[must_use]
    pub fn entry_point(mut self, program: impl Into<String>) -> Self {
        self.options.entry_points.push(program.into());
        self
    }

    /// The names that [`Workload::param`] can set.
    pub fn parameters(&self) -> Vec<String> {
        match &*self.definition {
            Definition::File(file) => file.parameters().into_iter().map(str::to_owned).collect(),
            Definition::Model(model) => model.dimensions(),
            Definition::Function(_) => Vec::new(),
        }
    }

    /// The names of a graph file's `[[tests]]`.
    pub fn tests(&self) -> Result<Vec<String>, Diagnostics> {
        Ok(self.test_cases()?.iter().map(|test| test.name.to_owned()).collect())
    }

    /// Builds the graph, with its values.
    pub fn graph(&self) -> Result<Graph, Diagnostics> {
        Ok(self.build(Purpose::OneRun, Fit::default())?.graph)
    }

    /// As [`Simulator::check`].
    pub fn check(&self, simulator: &Simulator) -> Diagnostics {
        self.checked(simulator).diagnostics
    }

    /// As [`Simulator::estimate`]. It needs no inputs, and reads values only for a model in 8-bit
    /// floats that is given some.
    pub fn estimate(&self, simulator: &Simulator) -> Result<Report, Failure> {
        self.schedule(simulator, Purpose::Estimate)?.0.estimate(MAIN)
    }

    /// As [`Simulator::run`].
    pub fn run(&self, simulator: &Simulator) -> Result<Report, Failure> {
        let (executable, Checks { fusions, expected }) =
            self.schedule(simulator, Purpose::OneRun)?;
        let mut report = executable.run_once()?;
        fusions.blame_node(&mut report.warnings, || {
            Some(simulator.clone().allow_oom(true).run(self.unfused()?).ok()?.warnings)
        });
        let misses = expected.check(|name| report.values(name));
        report.warnings.extend(misses);
        if report.warnings.has_errors() { Err(report.into_failure()) } else { Ok(report) }
    }

    /// The figures, as `ipusim test` finds them: by an estimate, or by a run if the test has values
    /// or the cycles depend on them. With [`Simulator::count_declared`], a run is tried too if it
    /// is not very long and would add counts.
    pub fn measure(&self, simulator: &Simulator) -> Result<Report, Failure> {
        if self.test_case().is_ok_and(|test| test.is_some_and(|test| test.needs_run())) {
            return self.run(simulator);
        }
        match self.estimate(simulator) {
            Ok(estimate) if simulator.count_declared && is_worth_counting(&estimate) => {
                let run = self.run(simulator).ok();
                Ok(run.filter(|run| run.timing.total == estimate.timing.total).unwrap_or(estimate))
            }
            Err(failure) if failure.diagnostics.iter().any(|x| x.code == Code::NeedsValues) => {
                self.run(simulator)
            }
            other => other,
        }
    }

    /// As [`Simulator::compile`]. Inputs that are exposed may be written to the engine later.
    pub fn compile(&self, simulator: &Simulator) -> Result<Executable, Failure> {
        self.schedule(simulator, Purpose::ManyRuns)?.0.accept()
    }

    /// A graph file that is parsed already.
    #[doc(hidden)]
    pub fn from_file(file: GraphFile) -> Self {
        Self::new(Definition::File(file))
    }

    /// Its graph file, if it is one.
    #[doc(hidden)]
    pub fn file(&self) -> Option<&GraphFile> {
        if let Definition::File(file) = &*self.definition { Some(file) } else { None }
    }

    /// What its builders have set.
    #[doc(hidden)]
    pub fn options(&self) -> &LoadOptions {
        &self.options
    }

    /// The same, to change.
    #[doc(hidden)]
    pub fn options_mut(&mut self) -> &mut LoadOptions {
        &mut self.options
    }

    /// What [`Workload::check`] finds, with the machine that it was found for.
    #[doc(hidden)]
    pub fn checked(&self, simulator: &Simulator) -> Failure {
        self.schedule(simulator, Purpose::Estimate).map_or_else(|x| x, |(x, _)| x.check())
    }

    fn new(definition: Definition) -> Self {
        let options = LoadOptions::default();
        Self { definition: definition.into(), options, test: None, onnx: None, open_seconds: 0.0 }
    }

    fn schedule(
        &self,
        simulator: &Simulator,
        purpose: Purpose,
    ) -> Result<(Executable, Checks), Failure> {
        let start = Instant::now();
        let built = self.build(purpose, Fit::default()).map_err(|errors| {
            let mut failure = simulator.context(self.target().ok()).failure(errors);
            failure.seconds.load = self.open_seconds;
            failure
        })?;
        let seconds = crate::HostSeconds {
            load: self.open_seconds + built.read_seconds,
            build: start.elapsed().as_secs_f64() - built.read_seconds,
            replay: 0.0,
        };
        let rebuild = |fit| Some(self.build(purpose, fit).ok()?.graph);
        let mut executable = simulator.schedule(built.graph, &rebuild, purpose, seconds)?;
        (executable.context.params, executable.context.samples) = (built.params, built.samples);
        executable.codelets.clone_from(&self.options.codelets);
        Ok((executable, built.checks))
    }
}

fn is_worth_counting(estimate: &Report) -> bool {
    let steps = &estimate.timing.steps;
    let vertices = steps.iter().map(|step| step.runs.saturating_mul(step.codelets.values().sum()));
    steps.iter().any(|step| !step.cycle_sources.is_empty())
        && vertices.fold(0, u64::saturating_add) <= MOST_VERTICES_COUNTED_BESIDE
}
