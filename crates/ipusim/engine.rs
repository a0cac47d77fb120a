//! A simulated machine with an executable loaded.

use std::time::Instant;

use ipusim_diagnostic::diagnostic;
use ipusim_graph::internal::*;
use ipusim_replay::{Observer, Replay};
use ipusim_schedule::{History, ProgramId};

use crate::{
    Array, Diagnostic, Event, Executable, Failure, HostSeconds, OutputValues, Report, Tensor,
    Timing,
};

/// What a stream's callback may fail with. A [`Diagnostic`] comes out of the run as it is, and any
/// other error as one with the code `io`.
pub type CallbackError = Box<dyn std::error::Error + Send + Sync>;

/// The memories of a machine's tiles, which last from one run of its programs to the next.
///
/// A run that fails or is cancelled leaves the tensors as far as it got. The engine can still be
/// used, and its report leaves that run out.
///
/// ```
/// use ipusim::ops::{Map, Op};
/// use ipusim::{Array, DType, Graph, Machine, Simulator};
///
/// let mut graph = Graph::new(Machine::default());
/// let x = graph.tensor("x", DType::I32, &[2])?;
/// graph.expose("x", &x)?;
/// Map::new([x.clone()], "2 * _1").out(&x).add_to(&mut graph)?;
///
/// let mut engine = Simulator::new().compile(graph)?.load()?;
/// engine.write(&x, &Array::new(&[2], &[1, 5])?)?;
/// engine.run("main")?;
/// engine.run("main")?;
/// assert_eq!(engine.read(&x)?.values().to_f64(), [4.0, 20.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine {
    executable: Executable,
    replay: Replay,
    seconds: HostSeconds,
    /// For each program, whether it is known to end.
    is_timed: Vec<bool>,
    /// How often the main program has run.
    runs: u64,
}

impl Engine {
    pub(crate) fn new(executable: Executable) -> Result<Self, Diagnostic> {
        let (start, simulator, mut seconds) =
            (Instant::now(), &executable.simulator, executable.seconds);
        let schedule = executable.schedule.clone();
        let mut replay = Replay::load(schedule, simulator.seed, simulator.host_memory)?;
        replay.counts_all = simulator.count_declared;
        seconds.load += start.elapsed().as_secs_f64();
        let is_timed = vec![false; executable.programs().count()];
        Ok(Self { executable, replay, seconds, is_timed, runs: 0 })
    }

    /// What it runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Runs `main`, or one of the graph's entry points.
    pub fn run(&mut self, program: &str) -> Result<(), Diagnostic> {
        let (program, schedule) = (self.executable.program(program)?, &self.executable.schedule);
        if !self.is_timed[program.0] && !schedule.tree().program(program).decides {
            // A run that is too long to count is never begun.
            schedule.timing(&History::expected(program), false)?;
            self.is_timed[program.0] = true;
        }
        self.replay(program)
    }

    /// Sets the elements of an exposed tensor, or of any view of such tensors, at no cost in
    /// cycles. `values` have its type and shape, or a further leading dimension of replicas.
    pub fn write(&mut self, tensor: &Tensor, values: &Array) -> Result<(), Diagnostic> {
        self.replay.write(tensor, values)
    }

    /// The elements of an exposed tensor, or of any view of such tensors, at no cost in cycles.
    /// If the graph is replicated, they have a leading dimension of replicas.
    pub fn read(&self, tensor: &Tensor) -> Result<Array, Diagnostic> {
        self.replay.read(tensor)
    }

    /// Sets a row of one replica's remote buffer, at no cost in cycles. `values` have the buffer's
    /// type and shape, or a further leading dimension for consecutive rows.
    pub fn write_remote(
        &mut self,
        buffer: &str,
        replica: u32,
        row: u64,
        values: &Array,
    ) -> Result<(), Diagnostic> {
        self.replay.write_remote(buffer, replica, row, values)
    }

    /// Consecutive rows of one replica's remote buffer, along a leading dimension.
    pub fn read_remote(
        &self,
        buffer: &str,
        replica: u32,
        rows: std::ops::Range<u64>,
    ) -> Result<Array, Diagnostic> {
        self.replay.read_remote(buffer, replica, rows)
    }

    /// One of the graph's outputs, as the last run of `main` left it.
    pub fn output(&self, name: &str) -> Option<&Array> {
        let outputs = self.executable.schedule.graph().outputs();
        self.replay.outputs().get(outputs.iter().position(|output| output.name == name)?)
    }

    /// Gives an incoming stream new data, as [`Graph::feed`](crate::Graph::feed) does. Its entries
    /// are taken in order, over as many runs as they last for.
    pub fn feed(&mut self, stream: &str, data: Array) -> Result<(), Diagnostic> {
        self.replay.feed(stream, data)
    }

    /// Has an incoming stream call `source` for each entry, with the number of the replica. The
    /// call is made on the thread of [`Engine::run`], when the program reaches the copy.
    pub fn connect_in(
        &mut self,
        stream: &str,
        mut source: impl FnMut(u32) -> Result<Array, CallbackError> + Send + 'static,
    ) -> Result<(), Diagnostic> {
        let name = stream.to_owned();
        let source = move |replica| source(replica).map_err(|error| failed(&name, error));
        self.replay.connect_in(stream, Box::new(source))
    }

    /// Has an outgoing stream call `sink` with the number of the replica and each entry, in the
    /// same way. Without this, the entries are kept for the report.
    pub fn connect_out(
        &mut self,
        stream: &str,
        mut sink: impl FnMut(u32, Array) -> Result<(), CallbackError> + Send + 'static,
    ) -> Result<(), Diagnostic> {
        let name = stream.to_owned();
        let sink = move |replica, x| sink(replica, x).map_err(|error| failed(&name, error));
        self.replay.connect_out(stream, Box::new(sink))
    }

    /// The figures of all the runs so far, one after another, each as long as its slowest replica.
    /// The outputs are those of the last run of `main`.
    pub fn report(&self) -> Result<Report, Failure> {
        self.report_with(None)
    }

    /// What its runs have warned of so far.
    #[doc(hidden)]
    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        self.replay.warnings()
    }

    /// `timing` is that of the runs, if it is known already.
    pub(crate) fn report_with(&self, timing: Option<Timing>) -> Result<Report, Failure> {
        let (executable, history) = (&self.executable, self.replay.history());
        let mut diagnostics = executable.diagnostics.clone();
        diagnostics.extend(self.replay.warnings());
        let timing = timing.or_else(|| diagnostics.keep(executable.timing(&history)));

        let own = executable.schedule.graph().outputs().iter().zip(self.replay.outputs());
        let own = own.map(|(output, values)| {
            (output.name.clone(), output.dtype, output.is_int64, values.clone())
        });
        let streamed = diagnostics.keep(self.replay.streamed()).into_iter().flatten();
        let streamed = streamed
            .map(|(name, values)| (format!("stream_{name}"), values.dtype(), false, values));
        let outputs = own.chain(streamed).map(|(name, dtype, is_int64, values)| OutputValues {
            name,
            dtype,
            shape: values.shape().to_vec(),
            is_int64,
            values: Some(values),
        });
        let mut report =
            executable.conclude(history, timing, diagnostics, outputs.collect(), self.seconds)?;
        report.context.samples = report.context.samples.map(|batch| batch * self.runs);
        Ok(report)
    }

    pub(crate) fn replay(&mut self, program: ProgramId) -> Result<(), Diagnostic> {
        let (start, simulator) = (Instant::now(), &self.executable.simulator);
        let observer = Observer {
            progress: &simulator.progress("running"),
            print: &|label, replica, values| {
                simulator.send(Event::Print { label: label.to_owned(), replica, values })
            },
            stamp: &|label, replica, clocks| {
                let (cycles, by_ipu) = (clocks.elapsed(), clocks.chips());
                simulator.send(Event::Stamp { label: label.to_owned(), replica, cycles, by_ipu })
            },
        };
        let ran = self.replay.run(program, observer);
        self.seconds.replay += start.elapsed().as_secs_f64();
        self.runs += u64::from(program == ProgramId::MAIN && ran.is_ok());
        ran
    }
}

fn failed(stream: &str, error: CallbackError) -> Diagnostic {
    match error.downcast() {
        Ok(diagnostic) => *diagnostic,
        Err(error) => diagnostic!(Io, "the callback of the stream `{stream}` failed: {error}"),
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("executable", &self.executable).finish_non_exhaustive()
    }
}
