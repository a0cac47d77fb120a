//! The figures of a run, as plain data.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ipusim_graph::Layer;
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::TileId;
use ipusim_vertex::Basis;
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
    pub timeline: crate::Timeline,
    /// Every loop of the program, in order.
    #[doc(hidden)]
    pub loops: Vec<crate::Loop>,
    /// Each chip of a replica.
    #[doc(hidden)]
    pub chips: Vec<ChipTiming>,
}

/// What one chip does in some runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChipTiming {
    /// The cycles in which it waits for no other chip.
    pub busy: Cycles,
    /// The part of those that its links take, and what they carry.
    pub links: crate::LinkUse,
}

impl Timing {
    /// The cycles of the steps that have this basis. Over all of them, they add up to the total.
    pub fn cycles_on(&self, basis: Basis) -> Cycles {
        self.steps.iter().filter(|step| step.basis == basis).map(|step| step.cycles).sum()
    }

    /// The cycles that are checked against no published figure.
    pub fn unchecked_cycles(&self) -> Cycles {
        self.steps.iter().filter(|step| !step.basis.is_checked()).map(|step| step.cycles).sum()
    }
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
    /// What those cycles rest on: the weakest of its parts.
    pub basis: Basis,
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
    /// Whether it only copies and transposes, within tiles.
    #[doc(hidden)]
    pub only_moves: bool,
    /// What its counted vertices could mostly do without.
    #[doc(hidden)]
    pub avoidable: Vec<crate::Avoidable>,
    /// The op that it is a part of.
    #[doc(hidden)]
    pub layer: Arc<Layer>,
    /// The innermost loop round it.
    #[doc(hidden)]
    pub within: Option<crate::LoopId>,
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
    /// What to know of the code that runs for it, such as that a part for `__IPU__` does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
}

impl CycleSource {
    /// The source, for people.
    #[doc(hidden)]
    pub fn words(&self) -> String {
        let source = match (self.source, &self.compiler) {
            (_, Some(compiler)) => format!("counted as it ran ({compiler})"),
            (Estimator::Graph, _) => "the graph's `cycles`".to_owned(),
            _ => "its own `cycles`".to_owned(),
        };
        self.caveat.iter().fold(source, |source, caveat| format!("{source}; {caveat}"))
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
    /// The most that any tile has alive at once, so gaps do not count.
    pub max_tile_live_bytes: Bytes,
    /// The peak, over the program, of the live bytes summed over the tiles.
    pub total_bytes: Bytes,
    /// What each tile needs, if per-tile figures were asked for.
    pub by_tile: Option<Vec<Bytes>>,
    /// `total_bytes` by what it holds.
    pub by_category: BTreeMap<&'static str, Bytes>,
    /// What the fullest tile of each chip needs.
    #[doc(hidden)]
    pub by_ipu: Vec<Bytes>,
    /// What is alive before the first step, summed over the tiles.
    pub(crate) start_bytes: Bytes,
}
