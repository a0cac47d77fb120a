//! From a graph to supersteps: the moves that fields need, hazards, addresses and cycles.
//!
//! [`Schedule::new`] runs these passes:
//!
//! 1. `tree` lists the program's steps, with each loop body and function once.
//! 2. `lower` turns each step into phases (sync, exchange, compute) with a cost for each tile, and
//!    finds the hazards within it. Steps are independent, so this runs in parallel, and a step
//!    that repeats another on other tensors takes that one's result.
//! 3. `defined` finds reads of elements that nothing wrote.
//! 4. `liveness` and `allocate` give every buffer an address, and `memory` reads the figures off.
//!
//! `timing` then walks the phases with a clock for each tile, for an estimate and a run alike.
//! `inspect` looks into the result, for those who ask why.
//!
//! Invariant: knows no op and no codelet, and never computes a value.

mod access;
mod allocate;
mod counted;
mod course;
mod defined;
mod explanation;
mod inspect;
mod liveness;
mod lower;
mod memory;
mod movement;
mod profile;
mod timing;
mod tree;
mod work;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, diagnostic};
use ipusim_graph::{ComputeSet, Graph};
use ipusim_machine::Bytes;
use ipusim_region::{TensorId, TileId};

pub use access::{Access, Use, describe_vertex};
pub use allocate::Allocation;
pub use counted::CountedLog;
pub use course::{Course, Moment, Played};
pub use explanation::{
    Arrival, Cost, Explanation, Move, PlanEntry, TileCopy, VertexGroup, WorkerLoad,
};
pub use inspect::MatrixWork;
pub use memory::{Held, Inventory};
pub use movement::{Delivery, Movement, Place, Receipt, Transfer};
pub use profile::{ByKind, CycleSource, Estimator, Memory, StepKind, StepTiming, Timing};
pub use timing::Decisions;
pub use tree::{Block, Node, Site, SiteId, Task, Tree};
pub use work::{BufferId, Operand, Work};

/// The most tiles whose figures are listed: more than the largest pod has.
const MAX_TILES_LISTED: u32 = 1 << 21;

/// The codelet of the copies that a schedule adds.
#[derive(Clone, Copy, Debug)]
pub struct CopyCodelet {
    /// The name that results count its vertices under.
    pub name: &'static str,
    /// The size of its code.
    pub code_bytes: Bytes,
    /// The worker cycles for a piece of (runs, bytes in each, common alignment up to 8).
    pub worker_cycles: fn(u64, u64, u64) -> u64,
}

/// What a schedule is for.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Whether it will be replayed. If not, it keeps totals in place of transfers, and takes a
    /// tensor that no earlier step writes for an input. The figures are the same either way.
    pub for_replay: bool,
    /// Whether the figures list every tile.
    pub per_tile: bool,
    /// What on-tile copies cost.
    pub copy: CopyCodelet,
    /// Is told how many steps are lowered, and of how many.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// A graph that is free of hazards, with an address for everything and a cost for every phase.
#[derive(Debug)]
pub struct Schedule {
    graph: Graph,
    tree: Tree,
    works: Vec<Work>,
    watched: Vec<TensorId>,
    allocation: Allocation,
    memory: Memory,
    /// The most bytes alive during each site.
    live_bytes: Vec<Bytes>,
    warnings: Diagnostics,
    out_of_memory: Option<Diagnostic>,
    copy: CopyCodelet,
    per_tile: bool,
    for_replay: bool,
}

impl Schedule {
    /// Schedules `graph`. A tile over its memory is no error yet: see [`Schedule::out_of_memory`].
    /// On failure the graph's warnings come with the errors.
    pub fn new(mut graph: Graph, options: Options) -> Result<Self, Diagnostics> {
        let settled = graph.settle_all();
        let mut diagnostics = graph.warnings().clone();
        let Some(()) = diagnostics.keep(settled) else { return Err(diagnostics) };
        if options.per_tile && graph.num_tiles() > MAX_TILES_LISTED {
            diagnostics.push(too_many_figures(format_args!("{MAX_TILES_LISTED} tiles")));
            return Err(diagnostics);
        }
        let Some(tree) = diagnostics.keep(Tree::new(&graph)) else { return Err(diagnostics) };

        let context = lower::Context::new(&graph, &tree, options);
        let works = context.lower_all(&mut diagnostics);
        let Some(mut works) = diagnostics.keep(works) else { return Err(diagnostics) };

        let watched =
            defined::check(&graph, &tree, &mut works, options.for_replay, &mut diagnostics);
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }

        let lives = liveness::analyse(&graph, &tree, &works);
        let census = memory::Census::new(&graph, &tree, &works, &lives, options.copy);
        let allocation = allocate::allocate(&census, context.align, options.for_replay);
        let (memory, live_bytes, out_of_memory) = census.figures(&allocation, options.per_tile);
        Ok(Self {
            graph,
            tree,
            works,
            watched,
            allocation,
            memory,
            live_bytes,
            warnings: diagnostics,
            out_of_memory,
            copy: options.copy,
            per_tile: options.per_tile,
            for_replay: options.for_replay,
        })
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

    /// The buffer in which a site stages what it moves.
    pub fn scratch(&self, site: SiteId) -> BufferId {
        BufferId::of_task(self.graph.tensors().len(), self.tree.site(site).task_index())[0]
    }

    /// The tensors of which only a replay can tell whether they are written before they are read.
    pub fn watched(&self) -> &[TensorId] {
        &self.watched
    }

    /// Where everything is.
    pub fn allocation(&self) -> &Allocation {
        &self.allocation
    }

    /// The memory figures.
    pub fn memory(&self) -> &Memory {
        &self.memory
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
        self.for_replay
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

    /// The error for an `access` of a site that reads the unwritten element `serial`.
    pub fn uninitialised_read(&self, site: SiteId, access: &Access, serial: u64) -> Diagnostic {
        defined::uninitialised_read(&self.graph, &self.tree, site, access, serial)
    }
}

fn too_many_figures(limit: std::fmt::Arguments) -> Diagnostic {
    diagnostic!(Limit, "the figures of each tile are given for at most {limit}")
        .with_help("`run` and `estimate` need none without `--per-tile`, `--report` and `--trace`")
}

/// Something for each of a few tiles, in order of tile.
type PerTile<T> = Vec<(TileId, T)>;
