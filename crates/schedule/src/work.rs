//! What a task comes to once it is lowered.

use std::collections::BTreeMap;
use std::ops::Range;

use ipusim_graph::{CodeletRef, ConstantId, VertexId};
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::{TensorId, TileId};
use ipusim_vertex::Extent;
use rustc_hash::FxHashMap;

use crate::{Access, Movement, PerTile, StepKind};

/// Something that has a block of memory on each of some tiles: a tensor, or a task's scratch
/// space, or its constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub(crate) u32);

impl From<TensorId> for BufferId {
    fn from(tensor: TensorId) -> Self {
        Self(tensor.0)
    }
}

impl BufferId {
    /// The scratch space and the constants of a task, which come after all the tensors.
    pub(crate) fn of_task(tensors: usize, task: usize) -> [Self; 2] {
        [0, 1].map(|which| Self((tensors + 2 * task + which) as u32))
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a vertex finds an edge, on its own tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// The buffer.
    pub buffer: BufferId,
    /// How far into its block.
    pub offset: Bytes,
    /// Whether the vertex writes these very elements too, as work in place does.
    pub overwritten: bool,
}

/// How long a phase keeps each tile busy.
#[derive(Clone, Debug)]
pub(crate) enum Load {
    /// Every tile, for the same time, from a sync.
    All(Cycles),
    Some(PerTile<Cycles>),
}

/// A sync, an exchange, a compute set or a stream copy.
#[derive(Clone, Debug)]
pub(crate) struct Phase {
    pub kind: StepKind,
    /// Follows the site's label in the phase's name.
    pub suffix: &'static str,
    pub load: Load,
    pub codelets: BTreeMap<String, u64>,
    pub bytes: Option<Bytes>,
}

impl Phase {
    /// Whether it is a compute set's own vertices, not a move round them.
    pub fn runs_vertices(&self) -> bool {
        self.kind == StepKind::Compute && self.suffix.is_empty()
    }

    pub fn new(kind: StepKind, suffix: &'static str, load: Load) -> Self {
        Self { kind, suffix, load, codelets: BTreeMap::new(), bytes: None }
    }
}

/// What a task does to one tensor.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub reads: bool,
    /// The number of elements that it writes, or for `write_undef` that it kills.
    pub written: u64,
}

/// What a task keeps on a tile for the whole run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Resident {
    pub vertex_state: Bytes,
    pub exchange_code: Bytes,
    pub needs_copy_code: bool,
}

/// A lowered task. The public fields are filled only in a schedule for replay.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// The moves before any vertices run. A copy is these alone, or these and `after`.
    pub before: Movement,
    /// The vertices, by tile.
    pub vertices: Vec<VertexId>,
    /// The part of `vertices` that each tile runs.
    pub tiles: Vec<(TileId, Range<u32>)>,
    /// One for each edge of the compute set.
    pub operands: Vec<Operand>,
    /// The constants that must be in place before a run.
    pub constants: Vec<(TileId, Operand, ConstantId, Extent)>,
    /// The moves after the vertices.
    pub after: Movement,
    /// Its uses of the schedule's watched tensors, reads first.
    pub watched: Vec<Access>,
    /// Roughly the bytes that its vertices touch, to tell whether threads would pay.
    pub vertex_bytes: Bytes,

    pub(crate) phases: Vec<Phase>,
    pub(crate) footprints: BTreeMap<TensorId, Footprint>,
    pub(crate) scratch: PerTile<Bytes>,
    pub(crate) constant_space: PerTile<Bytes>,
    pub(crate) resident: PerTile<Resident>,
    /// Each of the compute set's codelets, with its tiles.
    pub(crate) code: Vec<(CodeletRef, Vec<TileId>)>,
    /// If some vertices are timed as they run: the first of the group of each that takes turns.
    pub(crate) counted: Option<FxHashMap<VertexId, VertexId>>,
}

impl Work {
    /// The tiles that each exchange phase keeps busy, in order.
    pub fn exchanges(&self) -> impl Iterator<Item = Vec<TileId>> {
        let exchanges = self.phases.iter().filter(|phase| phase.kind == StepKind::Exchange);
        exchanges.map(|phase| match &phase.load {
            Load::All(_) => Vec::new(),
            Load::Some(tiles) => tiles.iter().map(|&(tile, _)| tile).collect(),
        })
    }
}
