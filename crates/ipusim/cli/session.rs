//! The flags as settings of the library, and what comes of a simulation as an exit status.

use std::path::Path;

use ipusim::vertex::Family;
use ipusim::{DType, Failure, OnnxOptions, Report, Simulator, Workload};
use ipusim_diagnostic::{Diagnostic, Diagnostics, Severity, diagnostic};

use super::args::{OnnxArgs, Settings};
use super::console::reword;
use super::progress::with_progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode<'a> {
    Check,
    Estimate,
    /// An estimate for the largest value of this parameter that fits.
    Largest(&'a str),
    Run,
    /// An estimate if that will do, and else a run.
    Measure,
}

/// What could be found out about a graph.
#[derive(Debug)]
pub struct Findings {
    /// A check has no report, even if it finds no error.
    pub result: Result<Report, Failure>,
    /// Whether `--deny-warnings` turned the warnings into the only errors.
    denied: bool,
}

impl From<Diagnostics> for Findings {
    fn from(errors: Diagnostics) -> Self {
        Self::new(Err(errors.into()))
    }
}

impl Findings {
    fn new(result: Result<Report, Failure>) -> Self {
        let mut findings = Self { result, denied: false };
        reword(findings.diagnostics_mut());
        findings
    }

    pub fn diagnostics(&self) -> &Diagnostics {
        self.result.as_ref().map_or_else(|failure| &failure.diagnostics, |report| &report.warnings)
    }

    pub fn diagnostics_mut(&mut self) -> &mut Diagnostics {
        self.result.as_mut().map_or_else(|x| &mut x.diagnostics, |report| &mut report.warnings)
    }

    /// The figures, if they are known, whatever the errors.
    pub fn figures(&self) -> Option<std::borrow::Cow<'_, Report>> {
        match &self.result {
            Ok(report) => Some(std::borrow::Cow::Borrowed(report)),
            Err(failure) => failure.report().map(std::borrow::Cow::Owned),
        }
    }

    pub fn exit_status(&self) -> u8 {
        if self.denied { 1 } else { self.diagnostics().exit_status() }
    }

    pub fn deny_warnings(&mut self) {
        self.denied |= deny_warnings(self.diagnostics_mut());
    }
}

/// Turns warnings into errors unless there are errors already, and says whether it turned any.
pub fn deny_warnings(diagnostics: &mut Diagnostics) -> bool {
    if diagnostics.has_errors() {
        return false;
    }
    for warning in diagnostics.iter_mut() {
        warning.severity = Severity::Error;
        warning.notes.push("`--deny-warnings` makes this an error".to_owned());
    }
    !diagnostics.is_empty()
}

#[derive(Clone)]
pub struct Session<'a> {
    settings: &'a Settings,
    codelets: Vec<Family>,
    simulator: Simulator,
    /// Whether it shows neither progress nor what `print` steps print.
    is_quiet: bool,
}

impl<'a> Session<'a> {
    /// Starts the host's threads, so there is one session in a process.
    pub fn start(settings: &'a Settings) -> Result<Self, Diagnostics> {
        Self::on_threads(settings, rayon::ThreadPoolBuilder::new())
    }

    /// The same, for a command that does all its work from the calling thread. That is then one of
    /// the threads, and need not sleep and wake whenever it has a few milliseconds' work to share.
    pub fn start_here(settings: &'a Settings) -> Result<Self, Diagnostics> {
        Self::on_threads(settings, rayon::ThreadPoolBuilder::new().use_current_thread())
    }

    fn on_threads(
        settings: &'a Settings,
        pool: rayon::ThreadPoolBuilder,
    ) -> Result<Self, Diagnostics> {
        let threads = super::cases::helper_threads().or(settings.threads.map(usize::from));
        pool.num_threads(threads.unwrap_or(0)).build_global().map_err(|error| {
            diagnostic!(Limit, "cannot start the host's threads: {error}")
                .with_help("lower `--threads`")
        })?;
        Ok(Self::with_codelets(settings, ipusim::load_codelets(&settings.own.codelets)?))
    }

    /// A further session, on the threads of the first.
    pub fn with_codelets(settings: &'a Settings, codelets: Vec<Family>) -> Self {
        let simulator = Simulator::new().allow_oom(settings.allow_oom).seed(settings.seed);
        Self { settings, codelets, simulator, is_quiet: false }
    }

    /// The user's own.
    pub fn codelets(&self) -> &[Family] {
        &self.codelets
    }

    pub fn simulator(&self) -> &Simulator {
        &self.simulator
    }

    /// A session with other settings of the simulator.
    pub fn with(self, change: impl FnOnce(Simulator) -> Simulator) -> Self {
        Self { simulator: change(self.simulator), ..self }
    }

    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// The graph at `path`, with the flags.
    pub fn open(&self, path: &Path) -> Result<Workload, Diagnostics> {
        Workload::open(path).map(|workload| self.configure(workload))
    }

    pub fn configure(&self, mut workload: Workload) -> Workload {
        let Settings { machine, set, param, input, onnx, .. } = self.settings;
        workload = machine.iter().fold(workload, |workload, name| workload.machine(name));
        workload = set.iter().fold(workload, |workload, (key, value)| workload.set(key, value));
        workload = param.iter().fold(workload, |workload, (name, x)| workload.param(name, x));
        for input in input {
            workload = workload.input_file(input.name.as_deref(), &input.path);
        }
        if flag_for_models(onnx).is_some() {
            workload = workload.onnx(model_options(onnx));
        }
        workload.codelets(self.codelets.clone())
    }

    /// Refuses the flags that `workload` would ignore.
    pub fn check_flags(&self, workload: &Workload) -> Result<(), Diagnostic> {
        workload.file().and_then(|_| flag_for_models(&self.settings.onnx)).map_or(Ok(()), Err)
    }

    #[allow(
        clippy::result_large_err,
        reason = "a failure is smaller than the report that it replaces"
    )]
    pub fn simulate(&self, workload: &Workload, mode: Mode) -> Findings {
        if let Err(error) = self.check_flags(workload) {
            return Diagnostics::from(error).into();
        }
        let simulate = |simulator| match mode {
            Mode::Check => Err(workload.checked(&simulator)),
            Mode::Estimate => workload.estimate(&simulator),
            Mode::Largest(param) => workload.largest(param, &simulator),
            Mode::Run => workload.run(&simulator),
            Mode::Measure => workload.measure(&simulator),
        };
        let mut findings = Findings::new(match self.is_quiet {
            true => simulate(self.simulator.clone()),
            false => with_progress(self.simulator.clone(), simulate),
        });
        if self.settings.deny_warnings {
            findings.deny_warnings();
        }
        findings
    }
}

/// If one of the flags for models is given, the error for giving it to a graph file.
fn flag_for_models(onnx: &OnnxArgs) -> Option<Diagnostic> {
    let flags = [
        (onnx.grad, "--grad", None),
        (onnx.precision.is_some(), "--precision", None),
        (onnx.partials.is_some(), "--partials", Some("give a step the key `partials`")),
        (onnx.host_io, "--host-io", Some("add `stream_in` and `stream_out` steps")),
        (
            onnx.available_memory.is_some(),
            "--available-memory",
            Some("give a step the key `available_memory`"),
        ),
    ];
    let of_pods = onnx.pods.given().into_iter().map(|(flag, _)| match flag {
        "--replicas" => (true, flag, Some("set the key `replicas`")),
        "--stages" | "--cut" => (true, flag, Some("give steps the key `scope`")),
        _ => (true, flag, None),
    });
    let (_, flag, instead) = flags.into_iter().chain(of_pods).find(|&(is_given, ..)| is_given)?;
    let mut error = diagnostic!(BadValue, "`{flag}` is for ONNX models, not for graph files");
    error.help = instead.map(|instead| format!("in a graph file, {instead}"));
    Some(error)
}

pub fn model_options(onnx: &OnnxArgs) -> OnnxOptions {
    let options = OnnxOptions::new()
        .precision(onnx.precision.unwrap_or(DType::F32))
        .partials(onnx.partials.unwrap_or(DType::F32))
        .host_io(onnx.host_io)
        .available_memory(onnx.available_memory)
        .grad(onnx.grad);
    onnx.loss.iter().fold(onnx.pods.apply(options), |options, loss| options.loss(loss))
}
