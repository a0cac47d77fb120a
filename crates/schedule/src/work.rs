//! What a task comes to once it is lowered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ipusim_graph::{CodeletRef, ConstantId, VertexId};
use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::{TensorId, TileId};
use ipusim_vertex::{Basis, Extent};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Access, Movement, PerTile, StepKind};

/// Something that has a block of memory on each of some tiles: a tensor, or one of a task's
/// [`TaskBuffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub(crate) u32);

impl From<TensorId> for BufferId {
    fn from(tensor: TensorId) -> Self {
        Self(tensor.0)
    }
}

impl BufferId {
    /// Its place in a table of buffers.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The scratch buffers of a task. The fields of a codelet that have placement rules take one
/// each after the first, in turn, and all its other fields share the first.
pub const SCRATCH_BUFFERS: usize = 8;

/// The buffers that a task has of its own: for what it moves, and then for its constants. They are
/// numbered after all the tensors.
#[derive(Clone, Copy, Debug)]
pub struct TaskBuffers(u32);

impl TaskBuffers {
    pub(crate) const COUNT: usize = SCRATCH_BUFFERS + 1;

    pub(crate) fn new(tensors: usize, task: usize) -> Self {
        Self((tensors + Self::COUNT * task) as u32)
    }

    /// One of the scratch buffers.
    pub fn scratch(self, number: usize) -> BufferId {
        BufferId(self.0 + number as u32)
    }

    pub(crate) fn constants(self) -> BufferId {
        self.scratch(SCRATCH_BUFFERS)
    }

    /// Whether `buffer`, which this task uses, is a tensor's and not one of its own.
    pub fn is_tensor(self, buffer: BufferId) -> bool {
        buffer.0 < self.0
    }

    /// The number of `buffer`, if it is one of the scratch buffers.
    pub fn scratch_number(self, buffer: BufferId) -> Option<usize> {
        Some(buffer.0.wrapping_sub(self.0) as usize).filter(|&number| number < SCRATCH_BUFFERS)
    }
}

/// What a vertex demands of the addresses of blocks on its tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Rule {
    /// It lies in the interleaved region.
    Interleaved(BufferId),
    /// They share no memory element.
    Apart([BufferId; 2]),
}

/// Where a vertex finds an edge, on its own tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EdgePlace {
    /// The buffer.
    pub buffer: BufferId,
    /// How far into its block.
    pub offset: Bytes,
    /// Whether the vertex writes these very elements too, as work in place does.
    pub overwritten: bool,
}

/// Some of a replica's chips, in order.
pub(crate) type Ipus = SmallVec<[u32; 4]>;

/// The chips of some tiles, which are in order.
pub(crate) fn ipus_of(machine: &Machine, tiles: impl IntoIterator<Item = TileId>) -> Ipus {
    let (mut ipus, mut end) = (Ipus::new(), 0);
    for tile in tiles.into_iter() {
        if tile.0 >= end {
            ipus.push(tile.0 / machine.tiles_per_ipu());
            end = (ipus[ipus.len() - 1] + 1) * machine.tiles_per_ipu();
        }
    }
    ipus
}

/// The chips whose tiles wait for the slowest before a phase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barrier {
    /// Which those are.
    pub ipus: Vec<u32>,
    /// Whether they wait for each other too, and not each for its own tiles.
    pub is_joint: bool,
}

/// How long a phase keeps each tile busy.
#[derive(Clone, Debug)]
pub(crate) enum Load {
    /// Every tile of some chips, for the same time, from a sync.
    All(Barrier, Cycles),
    Some(Shared<Cycles>),
}

/// A figure for each of some tiles, in order, which twins share.
pub(crate) type Shared<T> = Arc<[(TileId, T)]>;

/// What one chip's links do in an exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkUse {
    /// The time that they take.
    pub cycles: Cycles,
    /// The bytes that leave the chip.
    pub sent: Bytes,
    /// The bytes that reach it.
    pub received: Bytes,
}

/// A sync, an exchange, a compute set or a stream copy.
#[derive(Clone, Debug)]
pub(crate) struct Phase {
    pub kind: StepKind,
    /// Follows the site's label in the phase's name.
    pub suffix: &'static str,
    pub load: Load,
    pub basis: Basis,
    pub codelets: BTreeMap<String, u64>,
    pub bytes: Option<Bytes>,
    /// For each chip whose links take part.
    pub links: Vec<(u32, LinkUse)>,
    /// Whether it is a compute set's own vertices, not a move round them.
    pub runs_vertices: bool,
    /// Whether it only rearranges elements within tiles.
    pub only_moves: bool,
}

impl Phase {
    /// Its basis is [`Basis::Derived`] until [`Phase::resting_on`] claims more.
    pub fn new(kind: StepKind, suffix: &'static str, load: Load) -> Self {
        Self {
            kind,
            suffix,
            load,
            basis: Basis::Derived,
            codelets: BTreeMap::new(),
            bytes: None,
            links: Vec::new(),
            runs_vertices: false,
            only_moves: false,
        }
    }

    pub fn resting_on(self, basis: Basis) -> Self {
        Self { basis, ..self }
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
    pub needs_host_code: bool,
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
    pub operands: Vec<EdgePlace>,
    /// The constants that must be in place before a run.
    pub constants: Vec<(TileId, EdgePlace, ConstantId, Extent)>,
    /// The moves after the vertices.
    pub after: Movement,
    /// Its uses of the schedule's watched tensors, reads first.
    pub watched: Vec<Access>,
    /// Roughly the bytes that its vertices touch, to tell whether threads would pay.
    pub vertex_bytes: Bytes,

    pub(crate) phases: Vec<Phase>,
    pub(crate) footprints: BTreeMap<TensorId, Footprint>,
    /// The size of each scratch buffer, up to the last that it uses.
    pub(crate) scratch: Vec<Shared<Bytes>>,
    /// Each with the tiles that it holds on, in order.
    pub(crate) rules: Vec<(Rule, Arc<[TileId]>)>,
    pub(crate) constant_space: PerTile<Bytes>,
    pub(crate) resident: Shared<Resident>,
    /// Each of the compute set's codelets, with its tiles.
    pub(crate) code: Vec<(CodeletRef, Arc<[TileId]>)>,
    /// The tensors that users' vertices have as outputs where they are.
    pub(crate) outputs_in_place: BTreeSet<TensorId>,
    /// If some vertices are timed as they run: the first of the group of each that takes turns.
    pub(crate) counted: Option<FxHashMap<VertexId, VertexId>>,
}

impl Work {
    /// How many of its scratch buffers it may use.
    pub fn scratch_buffers(&self) -> usize {
        self.scratch.len()
    }

    /// About what it takes of the host, with the addresses of its blocks. A twin `shares` most of its
    /// lists with its original.
    pub(crate) fn host_bytes(&self, shares: bool) -> Bytes {
        let blocks = self.scratch.iter().map(|sizes| sizes.len()).sum::<usize>();
        let blocks = blocks + self.constant_space.len();
        let own = size_of::<Self>()
            + blocks * size_of::<(TileId, Range<Bytes>)>()
            + size_of_val(&self.vertices[..])
            + size_of_val(&self.tiles[..])
            + size_of_val(&self.operands[..])
            + size_of_val(&self.constants[..])
            + size_of_val(&self.phases[..]);
        let loads = self.phases.iter().map(|phase| match &phase.load {
            Load::All(..) => 0,
            Load::Some(loads) => size_of_val(&loads[..]),
        });
        let moves = self.before.host_bytes() + self.after.host_bytes();
        let shared = loads.sum::<usize>() + size_of_val(&self.resident[..]) + moves;
        Bytes((own + if shares { 0 } else { shared }) as u64)
    }

    /// The chips that take part in any phase, some of them more than once.
    pub(crate) fn ipus(&self, machine: &Machine) -> impl Iterator<Item = u32> {
        self.phases.iter().flat_map(|phase| match &phase.load {
            Load::All(barrier, _) => Ipus::from_slice(&barrier.ipus),
            Load::Some(loads) => ipus_of(machine, loads.iter().map(|&(tile, _)| tile)),
        })
    }

    /// The tiles that each exchange phase keeps busy, in order.
    pub fn exchanges(&self) -> impl Iterator<Item = Vec<TileId>> {
        let exchanges = self.phases.iter().filter(|phase| phase.kind == StepKind::Exchange);
        exchanges.map(|phase| match &phase.load {
            Load::All(..) => Vec::new(),
            Load::Some(tiles) => tiles.iter().map(|&(tile, _)| tile).collect(),
        })
    }
}
