//! From supersteps to values: tile memories, and host threads to run the tiles on.
//!
//! A step gathers its multicasts. After a barrier each tile takes its transfers and runs its
//! vertices, and after another come the transfers back. The schedule has shown that nothing within
//! one of those stages touches what another part of it writes, so the order, and with it the
//! number of threads, cannot change a result.
//!
//! Invariant: knows no op and no codelet, charges no cycles, and never opens a file.

mod arena;
mod checked;
mod control;
mod holes;
mod host;
mod initial;
mod placing;
mod remote;
mod shared;
mod streams;
mod strided;
mod vertices;
mod watch;

use std::sync::{Arc, OnceLock};

use ipusim_diagnostic::{Diagnostic, Result};
use ipusim_graph::Array;
use ipusim_graph::internal::*;
use ipusim_machine::Bytes;
use ipusim_schedule::{History, ProgramId, Schedule, Stopwatch, forgiven};
use ipusim_vertex::F16Overflow;

pub use streams::{Consumer, Producer};

use arena::Arena;
use control::Runner;
use host::Budget;
use streams::Channel;
use watch::Watch;

/// What a run tells of itself.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    /// Is told how many steps are done, and of about how many. An error of its own ends the run.
    pub progress: &'a dyn Fn(u64, u64) -> Result<()>,
    /// Is given the label, the replica and the values of each `print`.
    pub print: &'a dyn Fn(&str, Option<u32>, Array),
    /// Is given the label, the replica and the clocks of each `cycle_stamp` that has no tensor to write.
    pub stamp: &'a dyn Fn(&str, Option<u32>, &Stopwatch),
}

/// A machine's memory, and all else that lasts from one run to the next.
pub struct Replay {
    schedule: Arc<Schedule>,
    seed: u64,
    /// Whether users' vertices that have cycles of their own are counted too, for explaining them.
    pub counts_all: bool,
    arena: Arena,
    budget: Budget,
    replicas: Vec<Replica>,
    /// The host's end of each stream.
    channels: Vec<Channel>,
    remote_rows: remote::WrittenRows,
    /// The graph's outputs, as the last whole run of the main program left them.
    outputs: Vec<Array>,
    history: History,
    overflow: Option<Diagnostic>,
    spread_nan: Option<Diagnostic>,
    lapses: checked::Lapses,
    /// The first read of an unwritten element that was let pass.
    unwritten: OnceLock<Diagnostic>,
    /// In all the runs.
    steps_done: u64,
}

/// What differs between replicas, besides memory.
struct Replica {
    watch: Watch,
    checked: checked::Record,
    /// Those of the run that is under way.
    decisions: Vec<u64>,
    stopwatch: Option<Stopwatch>,
    rounds_stochastically: bool,
    f16_overflow: F16Overflow,
}

impl Replay {
    /// Sets up the tiles' memories, with the initial values in place. `schedule` must have been
    /// made for replay. The `seed` is that of random values and of stochastic rounding, and
    /// `host_memory` the most that tile memories and results may take.
    pub fn load(schedule: Arc<Schedule>, seed: u64, host_memory: Bytes) -> Result<Self> {
        assert!(schedule.is_for_replay(), "the schedule has no transfers");
        let graph = schedule.graph();
        let mut budget = Budget::new(host_memory);
        let mut arena = Arena::new(&schedule, &mut budget)?;
        initial::place(&schedule, &mut arena, seed)?;
        let replica = |_| Replica {
            watch: Watch::new(&schedule),
            checked: checked::Record::default(),
            decisions: Vec::new(),
            stopwatch: Stopwatch::for_stamps(&schedule),
            rounds_stochastically: graph.machine().stochastic_rounding(),
            f16_overflow: graph.machine().f16_overflow(),
        };
        Ok(Self {
            seed,
            counts_all: false,
            arena,
            budget,
            replicas: (0..graph.replicas()).map(replica).collect(),
            channels: graph.streams().iter().map(|x| Channel::new(x, graph.replicas())).collect(),
            remote_rows: Default::default(),
            outputs: Vec::new(),
            history: History::default(),
            overflow: None,
            spread_nan: None,
            lapses: checked::Lapses::default(),
            unwritten: OnceLock::new(),
            steps_done: 0,
            schedule,
        })
    }

    /// Runs a program. One that fails leaves memory as far as it got, and is no part of the history.
    pub fn run(&mut self, program: ProgramId, observer: Observer) -> Result<()> {
        for replica in &mut self.replicas {
            replica.decisions.clear();
            replica.checked.begin_run();
            replica.stopwatch.iter_mut().for_each(|watch| watch.begin_run(&self.schedule));
        }
        self.channels.iter_mut().for_each(|channel| self.budget.refund(channel.begin_run()));
        let schedule = self.schedule.clone();
        Runner::run(self, &schedule, program, observer)?;
        self.channels.iter().try_for_each(Channel::check_in_step)?;
        if program == ProgramId::MAIN {
            self.outputs = self.collect_outputs()?;
        }
        self.channels.iter_mut().for_each(Channel::end_run);
        let decisions = self.replicas.iter_mut().map(|x| std::mem::take(&mut x.decisions));
        self.history.push(program, decisions.collect());
        Ok(())
    }

    /// The runs so far.
    pub fn history(&self) -> History {
        let mut history = self.history.clone();
        history.measures = self.replicas[0].checked.measures.clone();
        history
    }

    /// The graph's outputs, in order, once the main program has run.
    pub fn outputs(&self) -> &[Array] {
        &self.outputs
    }

    /// The first step that overflowed, the first that spread a NaN, the first that relied on what
    /// an output held before, and the first of each mistake that was let pass.
    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        let partial = self.replicas.iter().find_map(|replica| replica.checked.holes.warning());
        self.overflow
            .iter()
            .chain(&self.spread_nan)
            .chain(partial)
            .chain(self.unwritten.get())
            .chain(self.lapses.warnings())
            .cloned()
    }

    /// Turns the error of an unwritten element into a warning, if the schedule is lenient.
    fn forgive(&self, read: Result<()>) -> Result<()> {
        match read {
            Err(error) if self.schedule.is_lenient() => {
                self.unwritten.get_or_init(|| forgiven(error));
                Ok(())
            }
            read => read,
        }
    }
}

/// Less work than this is done on the calling thread: waking others would take longer.
const WORTH_THREADS: Bytes = Bytes(1 << 17);
