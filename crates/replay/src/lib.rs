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
mod shared;
mod strided;
mod vertices;
mod watch;

use ipusim_diagnostic::{Diagnostic, Result};
use ipusim_graph::{Array, ComputeSetId, VertexId};
use ipusim_machine::Bytes;
use ipusim_schedule::Schedule;

use arena::Arena;
use host::Budget;
use watch::Watch;

/// How a replay is run and followed.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The seed of random initial values and of stochastic rounding.
    pub seed: u64,
    /// The most host memory that tile memories and results may take.
    pub host_memory: Bytes,
    /// Is told how many steps are done, and of about how many.
    pub progress: &'a dyn Fn(u64, u64),
    /// Is given the label, the replica and the values of each `print`.
    pub print: &'a dyn Fn(&str, Option<u32>, Array),
}

/// What a replay gives.
#[derive(Debug)]
pub struct Results {
    /// The graph's outputs, and then each outgoing stream as `stream_NAME`.
    pub outputs: Vec<(String, Array)>,
    /// For each replica, how its data-dependent control went.
    pub decisions: Vec<Vec<u64>>,
    /// The first step that overflowed, if any did.
    pub overflow: Option<Diagnostic>,
    /// The mean cycles of each vertex that was timed as it ran, on the first replica.
    pub counted: Vec<(ComputeSetId, VertexId, u64)>,
}

/// A machine's memory with the initial values in place, ready to run.
pub struct Replay<'a> {
    schedule: &'a Schedule,
    options: Options<'a>,
    arena: Arena<'a>,
    budget: Budget,
    replicas: Vec<Replica>,
    overflow: Option<Diagnostic>,
    steps_done: u64,
    steps_expected: u64,
}

/// What differs between replicas, besides memory.
struct Replica {
    watch: Watch,
    checked: checked::Record,
    decisions: Vec<u64>,
    /// For each stream, the entries that have been moved.
    stream_entries: Vec<u64>,
    /// For each outgoing stream, the bytes that have gone out.
    received: Vec<Vec<u8>>,
}

impl<'a> Replay<'a> {
    /// Sets up the tiles' memories. `schedule` must have been made for replay.
    pub fn load(schedule: &'a Schedule, options: Options<'a>) -> Result<Self> {
        assert!(schedule.is_for_replay(), "the schedule has no transfers");
        let graph = schedule.graph();
        let mut budget = Budget::new(options.host_memory);
        let mut arena = Arena::new(schedule, &mut budget)?;
        initial::place(schedule, &mut arena, options.seed);
        let replica = |_| Replica {
            watch: Watch::new(schedule),
            checked: checked::Record::default(),
            decisions: Vec::new(),
            stream_entries: vec![0; graph.streams().len()],
            received: vec![Vec::new(); graph.streams().len()],
        };
        Ok(Self {
            schedule,
            options,
            arena,
            budget,
            replicas: (0..graph.replicas()).map(replica).collect(),
            overflow: None,
            steps_done: 0,
            steps_expected: control::expected_steps(schedule.tree().main()),
        })
    }

    /// Runs the program.
    pub fn run(mut self) -> Result<Results> {
        let all: Vec<u32> = (0..self.schedule.graph().replicas()).collect();
        self.block(self.schedule.tree().main(), &all)?;
        let outputs = self.collect_outputs()?;
        let counted = self.replicas[0].checked.mean_cycles().collect();
        let decisions = self.replicas.into_iter().map(|replica| replica.decisions).collect();
        Ok(Results { outputs, decisions, overflow: self.overflow, counted })
    }
}

/// Less work than this is done on the calling thread: waking others would take longer.
const WORTH_THREADS: Bytes = Bytes(1 << 17);
