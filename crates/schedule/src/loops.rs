//! How often each loop went round, and what that took.

use std::ops::Range;
use std::sync::Arc;

use ipusim_graph::Layer;
use ipusim_machine::Cycles;

use crate::LoopId;

/// A `repeat` or a `while`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// Its label.
    pub name: String,
    /// The loop itself, or the op that it is inside.
    pub layer: Arc<Layer>,
    /// The innermost loop round it.
    pub within: Option<LoopId>,
    /// What it did in the whole run.
    pub tally: Tally,
    /// The moments of one round in the timeline: the second, as the first may overlap what came before.
    pub round: Range<usize>,
}

/// Sums over the times that a loop was entered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many those are.
    pub entries: u64,
    /// Their rounds.
    pub rounds: u64,
    /// Their cycles.
    pub cycles: Cycles,
}

impl Loop {
    pub(crate) fn new(name: String, layer: Arc<Layer>, within: Option<LoopId>) -> Self {
        Self { name, layer, within, tally: Tally::default(), round: 0..0 }
    }

    /// Whether the user wrote it, and not an op.
    pub fn is_users(&self) -> bool {
        matches!(self.layer.op, "repeat" | "while")
    }

    /// The mean cycles of a round.
    pub fn cycles_a_round(&self) -> u64 {
        (self.tally.cycles.0 as f64 / self.tally.rounds.max(1) as f64).round() as u64
    }
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self, times: u64) {
        self.entries = self.entries.saturating_add(other.entries.saturating_mul(times));
        self.rounds = self.rounds.saturating_add(other.rounds.saturating_mul(times));
        self.cycles += other.cycles * times;
    }
}
