//! From a graph to supersteps: the moves that fields need, hazards, addresses and cycles.
//!
//! [`Schedule::new`] runs these passes:
//!
//! 1. `tree` lists the program's steps, with each loop body and function once.
//! 2. `lower` turns each step into phases (sync, exchange, compute) with a cost for each tile, and
//!    finds the hazards within it; `exchange` prices what crosses tiles. Steps are independent, so this runs in parallel, and a step
//!    that repeats another on other tensors takes that one's result.
//! 3. `outline` lets equal ops share their code, and `tested` finds the chips that each test is for.
//! 4. `defined` finds reads of elements that nothing wrote, and the tensors that last between runs.
//! 5. `liveness` and `allocate` give every buffer an address, and `memory` reads the figures off.
//!
//! `timing` then walks the phases with a clock for each tile, for an estimate and a run alike.
//! `inspect` looks into the result, for those who ask why.
//!
//! Invariant: knows no op and no codelet, and never computes a value.

mod access;
mod allocate;
mod clocks;
mod counted;
mod counting_sort;
mod defined;
mod exchange;
mod explanation;
mod history;
mod inspect;
mod liveness;
mod loops;
mod lower;
mod measures;
mod memory;
mod movement;
mod outline;
mod profile;
mod stopwatch;
mod tested;
mod timeline;
mod timing;
mod tree;
mod work;

use std::sync::OnceLock;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Knob, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Graph, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::{TensorId, TileId};
use ipusim_vertex::Basis;

pub use access::{Access, Use, describe_vertex};
pub use allocate::Allocation;
pub use counted::CountedLog;
pub use defined::forgiven;
pub use explanation::{
    Arrival, Cost, Explanation, LineCost, LoopCost, Move, OperationCost, PlanEntry, TileCopy,
    VertexGroup, WorkerCost, WorkerLoad,
};
pub use history::History;
pub use inspect::MatrixWork;
pub use loops::{Loop, Tally};
pub use measures::{Avoidable, Measure, Measures};
pub use memory::{Held, Inventory};
pub use movement::{Delivery, Movement, Place, Reception, Transfer};
pub use profile::{
    ByKind, ChipTiming, CycleSource, Estimator, Memory, StepKind, StepTiming, Timing,
};
pub use stopwatch::Stopwatch;
pub use timeline::{Moment, Played, Timeline};
pub use tree::{Body, LoopId, Node, ProgramId, Site, SiteId, Task, Tree};
pub use work::{Barrier, BufferId, EdgePlace, LinkUse, SCRATCH_BUFFERS, TaskBuffers, Work};

/// The most tiles whose figures are listed: more than the largest pod has.
const MAX_TILES_LISTED: u32 = 1 << 21;

/// The codelet of the copies that a schedule adds.
#[derive(Clone, Copy, Debug)]
pub struct CopyCodelet {
    /// The name that results count its vertices under.
    pub name: &'static str,
    /// The size of its code.
    pub code_bytes: Bytes,
    /// What its cycles rest on.
    pub basis: Basis,
    /// The worker cycles for a piece of (runs, bytes in each, common alignment up to 8).
    pub worker_cycles: fn(u64, u64, u64) -> u64,
}

/// What a schedule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The figures of [`Purpose::OneRun`]. It keeps totals in place of transfers, and takes a
    /// tensor that no earlier step writes for an input.
    Estimate,
    /// One replay of the main program, after which all but its outputs are dead.
    OneRun,
    /// Any number of replays of any of the programs.
    ManyRuns,
}

/// How a schedule is made.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// What it is for.
    pub purpose: Purpose,
    /// Whether what a device would let pass is only a warning: a read of what nothing wrote, which
    /// gives what memory holds, and a `compute` that returns `false`. Users' vertices may then
    /// also share elements of their own tile.
    pub is_lenient: bool,
    /// The most that its steps, with their vertices and transfers, may take of the host.
    pub host_memory: Bytes,
    /// What on-tile copies cost.
    pub copy: CopyCodelet,
    /// Is told how many steps are lowered, and of how many. An error of its own ends the work.
    pub progress: &'a (dyn Fn(u64, u64) -> Result<()> + Sync),
}

impl Options<'_> {
    pub(crate) fn for_replay(&self) -> bool {
        self.purpose != Purpose::Estimate
    }
}

/// A graph that is free of hazards, with an address for everything and a cost for every phase.
#[derive(Debug)]
pub struct Schedule {
    graph: Graph,
    tree: Tree,
    works: Vec<Work>,
    watched: Vec<TensorId>,
    /// The tensors whose values last from one run to the next.
    carried: Vec<TensorId>,
    kept: Vec<TensorId>,
    allocation: Allocation,
    /// When each buffer is alive. Only in a schedule for replay.
    lives: Vec<liveness::Life>,
    memory: Memory,
    /// The most bytes alive during each site.
    live_bytes: Vec<Bytes>,
    unshared_code: Bytes,
    /// The timing of one run of the main program.
    expected: OnceLock<Result<Timing>>,
    warnings: Diagnostics,
    out_of_memory: Option<Diagnostic>,
    copy: CopyCodelet,
    purpose: Purpose,
    is_lenient: bool,
}

impl Schedule {
    /// Schedules `graph`. A tile over its memory is no error yet: see [`Schedule::out_of_memory`].
    /// On failure the graph's warnings come with the errors.
    pub fn new(graph: Graph, options: Options) -> Result<Self, Diagnostics> {
        Self::with_addresses_if(graph, options, false)
    }

    /// The same, for a graph that is of no use unless it fits. If it does not, and would not
    /// with more of its code shared, it has no addresses and its figures of memory are rough.
    pub fn on_trial(graph: Graph, options: Options) -> Result<Self, Diagnostics> {
        Self::with_addresses_if(graph, options, true)
    }

    fn with_addresses_if(
        mut graph: Graph,
        options: Options,
        must_fit: bool,
    ) -> Result<Self, Diagnostics> {
        let settled = graph.settle_all();
        let mut diagnostics = graph.warnings().clone();
        let Some(()) = diagnostics.keep(settled) else { return Err(diagnostics) };
        let lowered = lower_and_share(&mut graph, options, &mut diagnostics);
        let Some((tree, mut works, unshared_code)) = diagnostics.keep(lowered) else {
            return Err(diagnostics);
        };

        let defined::Found { watched, carried, kept } =
            defined::check(&graph, &tree, &mut works, options, &mut diagnostics);
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }

        let lives = liveness::analyse(&graph, &tree, &works, &carried);
        let occupancy = memory::Occupancy::new(&graph, &tree, &works, &lives, options.copy);
        let align = lower::Context::new(&graph, &tree, options).align;
        let may_share = unshared_code * u64::from(!graph.fit().outlines_all);
        let most = graph.machine().bytes_per_tile() + may_share;
        let allocation = match must_fit && occupancy.peaks.iter().any(|&peak| peak > most) {
            true => allocate::at_peaks(&occupancy),
            false => allocate::allocate(
                &occupancy,
                align,
                options.for_replay(),
                must_fit && may_share == Bytes::ZERO,
            ),
        };
        let (memory, live_bytes, out_of_memory) = occupancy.figures(&allocation);
        Ok(Self {
            graph,
            tree,
            works,
            watched,
            carried,
            kept,
            allocation,
            lives: if options.for_replay() { lives.of } else { Vec::new() },
            memory,
            live_bytes,
            warnings: diagnostics,
            out_of_memory,
            copy: options.copy,
            purpose: options.purpose,
            is_lenient: options.is_lenient,
            unshared_code,
            expected: OnceLock::new(),
        })
    }

    /// The bytes that the mean tile would save if all equal ops shared their code.
    pub fn unshared_code(&self) -> Bytes {
        self.unshared_code
    }

    /// The graph, with every tensor mapped.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The program.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// What a site does.
    pub fn work(&self, site: SiteId) -> &Work {
        &self.works[self.tree.site(site).task_index()]
    }

    /// The buffers in which a site stages what it moves.
    pub fn buffers(&self, site: SiteId) -> TaskBuffers {
        TaskBuffers::new(self.graph.tensors().len(), self.tree.site(site).task_index())
    }

    /// Whether a buffer is a tensor's, and not a site's own.
    pub fn is_tensor(&self, buffer: BufferId) -> bool {
        buffer.index() < self.graph.tensors().len()
    }

    /// The tensors of which only a replay can tell whether they are written before they are read.
    pub fn watched(&self) -> &[TensorId] {
        &self.watched
    }

    /// In order, the tensors that users' vertices write in place as outputs, and that may have had
    /// values before. What such a vertex leaves out stays as it was, although the tensor is dead.
    pub fn kept(&self) -> &[TensorId] {
        &self.kept
    }

    /// Where everything is.
    pub fn allocation(&self) -> &Allocation {
        &self.allocation
    }

    /// Room in one memory for whole buffers of these `sizes`, which they share as they share a
    /// tile's: the start of each, and the end of all. Those that are [`Schedule::kept`] share none.
    pub fn overlay(&self, sizes: &[Bytes], align: Bytes) -> (Vec<Bytes>, Bytes) {
        let kept = Vec::from_iter(self.kept.iter().map(|&tensor| tensor.into()));
        allocate::overlay((sizes, &self.lives), &kept, (self.graph.machine().memory_map(), align))
    }

    /// The memory figures, without those of each tile.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The memory figures, with those of each tile.
    pub fn memory_by_tile(&self) -> Result<Memory> {
        self.check_tiles_listed()?;
        let mut by_tile = vec![Bytes::ZERO; self.graph.num_tiles() as usize];
        self.allocation.tiles().iter().for_each(|(tile, data)| by_tile[tile.index()] = data.end);
        Ok(Memory { by_tile: Some(by_tile), ..self.memory.clone() })
    }

    fn check_tiles_listed(&self) -> Result<()> {
        match self.graph.num_tiles() {
            ..=MAX_TILES_LISTED => Ok(()),
            _ => Err(too_many_figures(format_args!("{MAX_TILES_LISTED} tiles"))),
        }
    }

    /// The warnings of building and scheduling.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The error for the fullest tile, if it is over its memory.
    pub fn out_of_memory(&self) -> Option<&Diagnostic> {
        self.out_of_memory.as_ref()
    }

    /// Whether it has the transfers and addresses that a replay needs.
    pub fn is_for_replay(&self) -> bool {
        self.purpose != Purpose::Estimate
    }

    /// As [`Options::is_lenient`].
    pub fn is_lenient(&self) -> bool {
        self.is_lenient
    }

    /// A site's uses of the tensors that are `wanted`, reads first.
    pub fn accesses(&self, site: SiteId, wanted: &dyn Fn(TensorId) -> bool) -> Vec<Access> {
        if !self.work(site).footprints.keys().any(|&tensor| wanted(tensor)) {
            return Vec::new();
        }
        let mut accesses = self.tree.task(site).accesses(&self.graph, &|tensor, _| wanted(tensor));
        accesses.sort_by_key(|access| access.how);
        accesses
    }

    /// The host's use of those tensors under a view that are `wanted`.
    pub fn host_accesses(
        &self,
        how: Use,
        view: &Tensor,
        wanted: &dyn Fn(TensorId) -> bool,
    ) -> Vec<Access> {
        access::of_view(&self.graph, how, view, wanted)
    }

    /// Gives each element of an edge: its place in the edge, its tensor and its serial.
    pub fn elements_of(
        &self,
        set: &ComputeSet,
        edge: usize,
        visit: &mut dyn FnMut(usize, TensorId, usize),
    ) {
        access::locate_edge(&self.graph, set, &set.edges()[edge], &mut |tensor, tile, piece| {
            let before = self.graph.layout(tensor).slots_before(tile) as usize;
            piece.for_each(&mut |[at, slot]| visit(at as usize, tensor, before + slot as usize));
        });
    }

    /// The error for an `access` that reads the unwritten element `serial`: of a site, or else of
    /// the host.
    pub fn uninitialised_read(
        &self,
        site: Option<SiteId>,
        access: &Access,
        serial: u64,
    ) -> Diagnostic {
        defined::uninitialised_read(&self.graph, &self.tree, site, access, serial)
    }
}

/// The tree of a graph that is mapped, and the work of each of its tasks.
fn lower_and_share(
    graph: &mut Graph,
    options: Options,
    diagnostics: &mut Diagnostics,
) -> Result<(Tree, Vec<Work>, Bytes)> {
    let outlines = graph.outlines();
    let mut tree = Tree::new(graph, options.purpose, &outline::Calls::default())?;
    let mut works = lower::Context::new(graph, &tree, options).lower_all(diagnostics)?;
    let mut unshared_code = Bytes::ZERO;
    if !diagnostics.has_errors() {
        unshared_code = outline::share(graph, (&mut tree, &mut works), outlines, options)?;
    }
    if graph.ipus() > 1 {
        tree.tested = tested::ipus(graph, &tree, &works);
        let context = lower::Context::new(graph, &tree, options);
        tree.tested.keys().for_each(|&task| works[task] = context.lower(task).0);
    }
    Ok((tree, works, unshared_code))
}

fn too_many_figures(limit: std::fmt::Arguments) -> Diagnostic {
    diagnostic!(Limit, "the figures of each tile are given for at most {limit}").advising(
        [Knob::PerTile, Knob::Page, Knob::Trace],
        |[per_tile, page, trace]| {
            format!("`run` and `estimate` need none without {per_tile}, {page} and {trace}")
        },
    )
}

/// Something for each of a few tiles, in order of tile.
type PerTile<T> = Vec<(TileId, T)>;
