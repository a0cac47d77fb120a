//! What a planner says of its choice.

use std::fmt;
use std::sync::LazyLock;

use ipusim_machine::{Bytes, Cycles};

type Ranking = Box<dyn FnOnce() -> Vec<RankedPlan> + Send>;

/// The plan that an op chose.
pub struct PlanNote {
    /// The plan in words.
    pub summary: String,
    /// Two for each multiplication that the op was asked for.
    pub flops: u64,
    /// The tile cycles, summed over the tiles, that those would take at the matrix units' peak.
    pub peak_tile_cycles: f64,
    ranking: LazyLock<Vec<RankedPlan>, Ranking>,
}

/// A plan with its planner's guesses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankedPlan {
    /// The plan in words.
    pub summary: String,
    /// Whether it is the one that was built.
    pub is_chosen: bool,
    /// The guess at its cycles.
    pub cycles: Cycles,
    /// The guess at the temporaries of a tile.
    pub bytes: Bytes,
}

impl PlanNote {
    /// `rank` searches again, so it is called only if somebody asks.
    pub fn new(
        summary: String,
        (flops, peak_tile_cycles): (u64, f64),
        rank: impl FnOnce() -> Vec<RankedPlan> + Send + 'static,
    ) -> Self {
        Self { summary, flops, peak_tile_cycles, ranking: LazyLock::new(Box::new(rank)) }
    }

    /// The plan, and then its runners-up.
    pub fn ranking(&self) -> &[RankedPlan] {
        &self.ranking
    }
}

impl fmt::Debug for PlanNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}
