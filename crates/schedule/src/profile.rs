//! The figures of a run, as plain data.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use ipusim_machine::{Bytes, Cycles};
use ipusim_region::TileId;
use serde::{Deserialize, Serialize};

/// What a tile's time goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    /// Vertices, and the copies within a tile.
    Compute,
    /// Moving data between tiles.
    Exchange,
    /// Barriers, and starting the run.
    Sync,
    /// Streams to and from the host.
    Host,
}

impl StepKind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Compute, Self::Exchange, Self::Sync, Self::Host];

    /// The name that results show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Exchange => "exchange",
            Self::Sync => "sync",
            Self::Host => "host",
        }
    }
}

/// One figure for each [`StepKind`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ByKind<T> {
    /// For [`StepKind::Compute`].
    pub compute: T,
    /// For [`StepKind::Exchange`].
    pub exchange: T,
    /// For [`StepKind::Sync`].
    pub sync: T,
    /// For [`StepKind::Host`].
    pub host: T,
}

impl<T> Index<StepKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: StepKind) -> &T {
        [&self.compute, &self.exchange, &self.sync, &self.host][kind as usize]
    }
}

impl<T> IndexMut<StepKind> for ByKind<T> {
    fn index_mut(&mut self, kind: StepKind) -> &mut T {
        match kind {
            StepKind::Compute => &mut self.compute,
            StepKind::Exchange => &mut self.exchange,
            StepKind::Sync => &mut self.sync,
            StepKind::Host => &mut self.host,
        }
    }
}

/// Where the cycles of a run go.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// From the start of the run until the last tile ends.
    pub total: Cycles,
    /// The sums of the steps of each kind. They add up to the total.
    pub cycles: ByKind<Cycles>,
    /// Means over the tiles of a replica, with waiting booked as sync. They too add up to the total.
    pub tile_mean: ByKind<f64>,
    /// The steps that ran, in program order.
    pub steps: Vec<StepTiming>,
    /// The order in which they ran, if per-tile figures were asked for.
    #[doc(hidden)]
    pub course: crate::Course,
}

/// One row of a [`Timing`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepTiming {
    /// What the time goes to.
    pub kind: StepKind,
    /// The label of the program's step, with a suffix for a move that the schedule added.
    pub name: String,
    /// How often it ran.
    pub runs: u64,
    /// The rise in the latest tile's clock that it causes, over all its runs.
    pub cycles: Cycles,
    /// The tiles that take part.
    pub tiles: u32,
    /// The number of vertices of each codelet, in a compute step.
    pub codelets: BTreeMap<String, u64>,
    /// What tiles receive from other tiles in one run of an exchange, or what a host step moves.
    pub bytes: Option<Bytes>,
    /// How long each tile of a replica works in one run, if per-tile figures were asked for.
    pub cycles_by_tile: Option<Vec<Cycles>>,
    /// The bytes alive during the step, summed over the tiles of a replica.
    pub live_bytes: Bytes,
    /// The plan that an op chose, on the compute step that carries it out.
    pub plan: Option<String>,
    /// Where the cycles of users' codelets come from, in a compute step.
    pub cycle_sources: Vec<CycleSource>,
}

/// Where the cycles of some vertices of a codelet come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct CycleSource {
    /// The codelet.
    pub codelet: String,
    /// What gave them.
    pub source: Estimator,
    /// If they were counted, the compiler whose code that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compiler: Option<String>,
}

impl CycleSource {
    /// The source, for people.
    #[doc(hidden)]
    pub fn words(&self) -> String {
        match (self.source, &self.compiler) {
            (_, Some(compiler)) => format!("counted as it ran ({compiler})"),
            (Estimator::Graph, _) => "the graph's `cycles`".to_owned(),
            _ => "its own `cycles`".to_owned(),
        }
    }
}

/// What gives a vertex its cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Estimator {
    /// The vertex's `cycles` in the graph.
    Graph,
    /// The codelet's own estimate.
    Codelet,
    /// The operations that it executed, weighted by the machine.
    Counted,
}

/// What the program needs of the tiles of one replica.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Memory {
    /// Whether every tile is within its memory.
    pub fits: bool,
    /// The fullest tile.
    pub max_tile: TileId,
    /// What it needs: its highest address, so gaps count.
    pub max_tile_bytes: Bytes,
    /// The peak, over the program, of the live bytes summed over the tiles.
    pub total_bytes: Bytes,
    /// What each tile needs, if per-tile figures were asked for.
    pub by_tile: Option<Vec<Bytes>>,
    /// `total_bytes` by what it holds.
    pub by_category: BTreeMap<&'static str, Bytes>,
}
