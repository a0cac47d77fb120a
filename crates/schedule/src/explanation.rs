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
    /// The senders, in order. The tile is one itself, where that is quicker than a copy.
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
    /// Whether the graph gave those in place of the codelet's own.
    pub given: bool,
    /// Whether each must run after another that writes the same store unit.
    pub takes_turns: bool,
    /// The elements of each field.
    pub fields: Vec<(String, u64)>,
    /// How many there are.
    pub count: u64,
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
