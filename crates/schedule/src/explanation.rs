//! Why a step costs what it does, as plain data. Scripts read these names.

use ipusim_machine::{Bytes, Cycles};
use serde::Serialize;

/// The causes behind one row of a `Timing`. The lists are of `tile`, but for `moves` and `plans`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// The tile that is the last to end the step, unless all end it together.
    pub tile: Option<u32>,
    /// How long one run of the step keeps that tile.
    pub tile_cycles: Cycles,
    /// What those cycles are made of.
    pub costs: Vec<Cost>,
    /// What it receives in an exchange.
    pub receives: Vec<Arrival>,
    /// What it copies within itself.
    pub copies: Vec<TileCopy>,
    /// What its workers run.
    pub workers: Vec<WorkerLoad>,
    /// The lines of source that its slowest worker spends its counted cycles on, costliest first.
    pub lines: Vec<LineCost>,
    /// The same cycles by the kind of operation.
    pub operations: Vec<OperationCost>,
    /// The part of them that is in loops.
    pub loops: Vec<LoopCost>,
    /// The counted cycles of each worker, in the vertices that use them all.
    pub by_worker: Vec<WorkerCost>,
    /// The fields, on all the tiles, that could not be used where they are.
    pub moves: Vec<Move>,
    /// The plan and its runners-up.
    pub plans: Vec<PlanEntry>,
}

/// One term of a tile's time.
#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    /// Its cycles.
    pub cycles: Cycles,
    /// Whether it adds to the time, or goes on beside something longer.
    pub counts: bool,
    /// What it is, with the machine key behind it.
    pub what: String,
}

/// The part of one tensor that a tile receives.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Arrival {
    /// The tensor.
    pub tensor: String,
    /// The bytes, with any that only fill up words.
    pub bytes: Bytes,
    /// The strided pieces that they come in.
    pub messages: u64,
    /// The senders, in order.
    pub from: Vec<u32>,
}

/// The part of one tensor that a tile copies for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct TileCopy {
    /// The tensor.
    pub tensor: String,
    /// The bytes.
    pub bytes: Bytes,
    /// The contiguous runs that they are in.
    pub runs: u64,
    /// Why the exchange does not put them in place.
    pub reason: &'static str,
}

/// What one worker runs, or what all run together.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WorkerLoad {
    /// The worker, or none for all.
    pub worker: Option<u32>,
    /// How long that takes, in tile cycles.
    pub cycles: Cycles,
    /// The vertices, with those that are alike as one entry.
    pub vertices: Vec<VertexGroup>,
}

/// Vertices of one codelet, size and cost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct VertexGroup {
    /// The codelet.
    pub codelet: String,
    /// The cycles of each: worker cycles on one worker, else tile cycles.
    pub cycles: u64,
    /// If those are declared: what they were counted at, in the same unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<u64>,
    /// Whether the graph gave those in place of the codelet's own.
    pub given: bool,
    /// Whether each must run after another that writes the same store unit.
    pub takes_turns: bool,
    /// The elements of each field.
    pub fields: Vec<(String, u64)>,
    /// How many there are.
    pub count: u64,
}

/// A line of a user's source.
#[derive(Clone, Debug, Serialize)]
pub struct LineCost {
    /// Its file.
    pub file: String,
    /// Its number, from 1.
    pub line: u32,
    /// Its tile cycles in one run of the step.
    pub cycles: Cycles,
}

/// A kind of operation in a user's code.
#[derive(Clone, Debug, Serialize)]
pub struct OperationCost {
    /// The kind, in words.
    pub operation: &'static str,
    /// Its tile cycles in one run of the step.
    pub cycles: Cycles,
}

/// A loop in a user's code, without the loops inside it.
#[derive(Clone, Debug, Serialize)]
pub struct LoopCost {
    /// Its file.
    pub file: String,
    /// The line of its test.
    pub line: u32,
    /// Its tile cycles in one run of the step.
    pub cycles: Cycles,
    /// Its rounds in one run of the step.
    pub rounds: u64,
    /// The mean slots of a round.
    pub slots: f64,
    /// How it goes round: `rpt`, `brnzdec` or `test`.
    pub form: &'static str,
    /// Why it is no `rpt`.
    pub not_rpt: Option<&'static str>,
    /// What keeps it from being quicker.
    pub limit: String,
}

/// One worker's part in the vertices that use them all.
#[derive(Clone, Debug, Serialize)]
pub struct WorkerCost {
    /// The worker.
    pub worker: u32,
    /// Its tile cycles in one run of the step.
    pub cycles: Cycles,
}

/// A field of many vertices that the schedule moves for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Move {
    /// The codelet.
    pub codelet: String,
    /// Its field.
    pub field: String,
    /// The tensor that the field starts in.
    pub tensor: String,
    /// Why it cannot be used where it is.
    pub reason: &'static str,
    /// The vectors that are moved.
    pub vectors: u64,
    /// Their bytes.
    pub bytes: Bytes,
}

/// A plan, with its planner's guesses.
#[derive(Clone, Debug, Serialize)]
pub struct PlanEntry {
    /// The plan in words.
    pub plan: String,
    /// Whether it is the one that was built.
    pub chosen: bool,
    /// The guess at the cycles of the whole op.
    pub cycles: Cycles,
    /// The guess at the temporaries of a tile.
    pub bytes: Bytes,
}

impl Cost {
    pub(crate) fn new(cycles: Cycles, what: impl Into<String>) -> Self {
        Self { cycles, counts: true, what: what.into() }
    }
}
