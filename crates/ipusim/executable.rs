//! A graph that is compiled.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ipusim_diagnostic::unknown_name;
use ipusim_graph::internal::*;
use ipusim_schedule::{History, ProgramId, Schedule};
use ipusim_vertex::Family;

use crate::outcome::{Context, Profiled};
use crate::{
    Code, Diagnostic, Diagnostics, Engine, Failure, HostSeconds, Memory, OutputValues, Report,
    Simulator, Tensor, Timing,
};

/// A graph with an address for everything and a cost for every step, ready for any number of runs
/// of its programs. Cheap to clone.
///
/// What one run leaves to the next keeps its memory throughout, so an executable may need more
/// than [`Simulator::run`] does for one run. The cycles are the same.
#[derive(Clone)]
pub struct Executable {
    pub(crate) simulator: Simulator,
    pub(crate) schedule: Arc<Schedule>,
    /// One that users are given has only warnings.
    pub(crate) diagnostics: Diagnostics,
    pub(crate) seconds: HostSeconds,
    pub(crate) context: Context,
    /// The user's own, whose descriptions explanations quote.
    pub(crate) codelets: Vec<Family>,
}

impl Executable {
    /// The figures of one run of a program, without computing any values.
    pub fn estimate(&self, program: &str) -> Result<Report, Failure> {
        let (program, graph) = (self.program(program)?, self.schedule.graph());
        let outputs = graph.outputs().iter().filter(|_| program == ProgramId::MAIN);
        let outputs = outputs.map(|output| OutputValues {
            name: output.name.clone(),
            dtype: output.dtype,
            shape: graph.output_shape(output),
            is_int64: output.is_int64,
            values: None,
        });
        let (history, mut diagnostics) = (History::expected(program), self.diagnostics.clone());
        let timing = diagnostics.keep(self.timing(&history));
        self.conclude(history, timing, diagnostics, outputs.collect(), self.seconds)
    }

    /// An engine with the initial values in place. Engines share nothing that a run changes.
    pub fn load(&self) -> Result<Engine, Diagnostic> {
        Engine::new(self.clone())
    }

    /// The names of its programs: `main`, and then the entry points.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.schedule.graph().programs().map(|(name, _)| name)
    }

    /// The view that was exposed under `name`.
    pub fn tensor(&self, name: &str) -> Result<Tensor, Diagnostic> {
        let exposed = self.schedule.graph().exposed();
        let unknown = || unknown_name("exposed tensor", name, exposed.keys().map(|name| &**name));
        exposed.get(name).cloned().ok_or_else(unknown)
    }

    /// The graph that it was compiled from.
    #[doc(hidden)]
    pub fn graph(&self) -> &crate::Graph {
        self.schedule.graph()
    }

    /// What the tiles hold, for all the programs together.
    pub fn memory(&self) -> &Memory {
        self.schedule.memory()
    }

    /// What is worth a look, of building and compiling.
    pub fn warnings(&self) -> &Diagnostics {
        &self.diagnostics
    }

    pub(crate) fn program(&self, name: &str) -> Result<ProgramId, Diagnostic> {
        let place = self.programs().position(|known| known == name);
        place.map(ProgramId).ok_or_else(|| unknown_name("program", name, self.programs()))
    }

    pub(crate) fn timing(&self, history: &History) -> Result<Timing, Diagnostic> {
        self.schedule.timing(history, self.context.per_tile)
    }

    /// Every error and warning that needs no values.
    pub(crate) fn check(self) -> Failure {
        let error = self.timing(&History::expected(ProgramId::MAIN)).err();
        let mut diagnostics = self.diagnostics;
        diagnostics.extend(error.filter(|error| error.code != Code::NeedsValues));
        self.context.failure(diagnostics)
    }

    /// Itself, unless it does not fit.
    pub(crate) fn accept(self) -> Result<Self, Failure> {
        if !self.diagnostics.has_errors() {
            return Ok(self);
        }
        let history = History::expected(ProgramId::MAIN);
        let timing = self.timing(&history).ok();
        Err(self.fail(history, timing, self.diagnostics.clone(), self.seconds))
    }

    /// One run of the main program, on an engine of its own.
    pub(crate) fn run_once(self) -> Result<Report, Failure> {
        let (history, mut diagnostics) =
            (History::expected(ProgramId::MAIN), self.diagnostics.clone());
        // Known at once unless it depends on values, and a run that is too long is then never begun.
        let timing = match self.schedule.tree().program(ProgramId::MAIN).decides {
            true => None,
            false => diagnostics.keep(self.timing(&history)),
        };
        if !diagnostics.has_errors() {
            match self.load().and_then(|mut engine| engine.replay(ProgramId::MAIN).map(|()| engine))
            {
                Ok(engine) => return engine.report_with(timing),
                Err(error) => diagnostics.push(error),
            }
        }
        Err(self.fail(history, timing, diagnostics, self.seconds))
    }

    pub(crate) fn conclude(
        &self,
        history: History,
        timing: Option<Timing>,
        diagnostics: Diagnostics,
        outputs: Vec<OutputValues>,
        seconds: HostSeconds,
    ) -> Result<Report, Failure> {
        match timing {
            Some(timing) if !diagnostics.has_errors() => Ok(Report {
                machine: self.schedule.graph().machine().clone(),
                timing,
                memory: self.memory_figures(),
                outputs,
                warnings: diagnostics,
                host_seconds: seconds,
                context: self.context_of(history),
            }),
            timing => Err(self.fail(history, timing, diagnostics, seconds)),
        }
    }

    fn fail(
        &self,
        history: History,
        timing: Option<Timing>,
        diagnostics: Diagnostics,
        seconds: HostSeconds,
    ) -> Failure {
        let memory = Some(self.memory_figures());
        Failure { timing, memory, seconds, ..self.context_of(history).failure(diagnostics) }
    }

    /// Where there are too many tiles to list, the timing has said so.
    fn memory_figures(&self) -> Memory {
        let by_tile = self.context.per_tile.then(|| self.schedule.memory_by_tile().ok());
        by_tile.flatten().unwrap_or_else(|| self.memory().clone())
    }

    fn context_of(&self, history: History) -> Context {
        let profiled = || {
            let (schedule, codelets) = (self.schedule.clone(), self.codelets.clone());
            Arc::new(AssertUnwindSafe(Profiled { schedule, history, codelets }))
        };
        Context { profiled: self.simulator.profile.then(profiled), ..self.context.clone() }
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let programs = Vec::from_iter(self.programs());
        f.debug_struct("Executable").field("programs", &programs).finish_non_exhaustive()
    }
}
