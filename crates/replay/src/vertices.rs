//! Runs a compute set's vertices, tiles in parallel.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ipusim_diagnostic::{Diagnostic, Span, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, VertexId};
use ipusim_machine::{Bytes, Machine};
use ipusim_region::TileId;
use ipusim_schedule::{EdgePlace, Place, SCRATCH_BUFFERS, Schedule, SiteId, Work};
use ipusim_vertex::{
    Elements, Extent, F16Overflow, Fault, Role, Rounding, TileState, Vector, Vertex,
};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::WORTH_THREADS;
use crate::arena::{Arena, Uncopied};
use crate::checked::{Checked, Remark, States, Tiles};

/// Enough that no thread waits long for another at the end of a step.
const BATCHES_A_THREAD: usize = 64;
/// After so many edges of a vertex, the processor fetches the others by itself.
const EDGES_WARMED: usize = 4;

/// One run of a compute set on one replica.
pub(crate) struct Launch<'a> {
    pub schedule: &'a Schedule,
    pub site: SiteId,
    /// The state that its vertices have changed in earlier runs.
    pub states: Option<&'a States>,
    /// What the replica's tiles keep for users' codelets, and the seed of their generators.
    pub tiles: (&'a Tiles, u64),
    /// Whether users' vertices may use their large runs where those lie, outside the fence.
    pub is_trusted: bool,
    /// Whether to count users' vertices that have cycles of their own too.
    pub counts_all: bool,
    pub machine: &'a Machine,
    pub set: &'a ComputeSet,
    pub work: &'a Work,
    pub replica: u32,
    /// Differs for every launch of a run.
    pub seed: u64,
    pub rounds_stochastically: bool,
    pub f16_overflow: F16Overflow,
    /// Whether to look for infinities and NaNs, which costs a pass over the outputs.
    pub seeks_overflow: bool,
}

/// The first vertex, in order of tile, to which each thing happened.
#[derive(Default)]
pub(crate) struct Findings {
    pub fault: Option<(VertexId, Fault)>,
    pub overflow: Option<(VertexId, Overflow)>,
    pub spread_nan: Option<VertexId>,
    /// All that there is to keep of the runs of users' codelets.
    pub remarks: Vec<Remark>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overflow {
    PastF16,
    PastF8,
    NonFinite,
}

/// Buffers that a thread reuses from one vertex to the next.
#[derive(Default)]
struct Frame {
    extents: Vec<Extent>,
    pointers: Vec<*mut u8>,
    roles: Vec<Role>,
    snapshots: Vec<Elements>,
}

/// What a thread keeps from one step to the next.
#[derive(Default)]
struct Kept {
    frame: Frame,
    /// It is lent to one tile after another as scratch space.
    spare: [Vec<u64>; SCRATCH_BUFFERS],
    uncopied: Uncopied,
}

thread_local! {
    static KEPT: Cell<Option<Box<Kept>>> = const { Cell::new(None) };
}

impl Findings {
    fn then(mut self, later: Self) -> Self {
        self.remarks.extend(later.remarks);
        Self {
            fault: self.fault.or(later.fault),
            overflow: self.overflow.or(later.overflow),
            spread_nan: self.spread_nan.or(later.spread_nan),
            ..self
        }
    }
}

impl Launch<'_> {
    /// Brings each tile its fields, and runs its vertices.
    pub fn run(&self, arena: &mut Arena) -> Findings {
        arena.gather_multicasts(&self.work.before, self.replica);
        let arena = &*arena;
        // What is written in scratch space is moved out again. Users' code may write anything.
        let only_reads = self.work.after.deliveries().is_empty()
            && !self.set.codelets().iter().any(|codelet| codelet.signature().is_checked);
        let run_tiles = |tiles: &[(TileId, Range<u32>)]| {
            let (mut kept, mut findings) = (KEPT.take().unwrap_or_default(), Findings::default());
            self.warm(tiles);
            tiles
                .iter()
                .for_each(|tile| self.run_tile(arena, &mut kept, only_reads, tile, &mut findings));
            KEPT.set(Some(kept));
            findings
        };
        if self.work.vertex_bytes < WORTH_THREADS {
            return run_tiles(&self.work.tiles);
        }
        let batch = self.work.tiles.len().div_ceil(BATCHES_A_THREAD * rayon::current_num_threads());
        self.work.tiles.par_chunks(batch).map(run_tiles).reduce(Findings::default, Findings::then)
    }

    /// Brings what describes these tiles' work into the host's cache. It is scattered over several
    /// lists, and only in so tight a loop do the misses overlap.
    fn warm(&self, tiles: &[(TileId, Range<u32>)]) {
        let Self { set, work, .. } = *self;
        for (_, vertices) in tiles {
            for &vertex in &work.vertices[vertices.start as usize..vertices.end as usize] {
                black_box(set.fields_of(vertex).first().copied());
                for edge in set.edges_of(vertex).take(EDGES_WARMED) {
                    black_box((set.edges()[edge].extent().len, work.operands[edge].offset));
                }
            }
        }
        for &(tile, _) in tiles {
            work.before.receptions(tile).for_each(|reception| _ = black_box(reception));
        }
    }

    /// The words for a vertex in a message, and the text behind it.
    pub fn describe(&self, vertex: VertexId) -> (String, Option<Span>) {
        let (site, set) = (self.schedule.tree().site(self.site), self.set);
        let (tile, codelet) = (set.vertices()[vertex.0 as usize].tile, set.codelet_of(vertex));
        let replica = self.schedule.graph().replica_dim();
        let replica = replica.map_or_else(String::new, |_| format!(" of replica {}", self.replica));
        let text = format!(
            "in `{}`, vertex {} (`{codelet:?}` on tile {tile}{replica})",
            site.label, vertex.0
        );
        (text, set.origin(vertex).or(site.origin.as_ref()).cloned())
    }

    pub fn tile_state(&self, vertex: VertexId) -> impl std::ops::DerefMut<Target = TileState> {
        self.tiles.0.of(self.schedule, self.tiles.1, self.set.vertices()[vertex.0 as usize].tile)
    }

    pub fn blame(&self, vertex: VertexId, fault: &Fault) -> Diagnostic {
        let is_users = self.set.codelet_of(vertex).signature().is_checked;
        let step = &self.schedule.tree().site(self.site).label;
        let (vertex, origin) = self.describe(vertex);
        match fault {
            Fault::IndexOutOfRange { .. } => diagnostic!(IndexOutOfRange, "{vertex}: {fault}"),
            // A built-in codelet refuses only values, and its name would tell nothing more.
            Fault::Unsupported(_) if !is_users => diagnostic!(Unsupported, "in `{step}`: {fault}")
                .with_note("the device's widest integers have 32 bits"),
            Fault::Unsupported(_) => diagnostic!(Unsupported, "{vertex}: {fault}"),
            Fault::SharedUnit(_) => diagnostic!(SubwordRace, "{vertex}: {fault}")
                .with_note("a narrower store reads the whole unit and writes it back, so one worker can undo the other's")
                .with_help("give each worker whole units, and align the field to them"),
            Fault::Conflict(_) => diagnostic!(WriteConflict, "{vertex}: {fault}")
                .with_note("a tile's workers run side by side, so either value may be the one that stays")
                .with_help("give each worker elements of its own; in C++, a field that they share on purpose has `volatile` elements"),
            _ => diagnostic!(CodeletFailed, "{vertex} failed: {fault}"),
        }
        .at(origin)
    }

    fn run_tile(
        &self,
        arena: &Arena,
        Kept { frame, spare, uncopied }: &mut Kept,
        only_reads: bool,
        (tile, vertices): &(TileId, Range<u32>),
        findings: &mut Findings,
    ) {
        let buffers = (self.schedule.buffers(self.site), self.work.scratch_buffers());
        let scratch = arena.scratch((self.replica, *tile), buffers, spare);
        // SAFETY: only this thread works on this tile. The sources are what its vertices read,
        // and the schedule has shown that no vertex writes what another reads.
        unsafe {
            let uncopied = only_reads.then_some(&mut *uncopied);
            arena.receive(&self.work.before, self.replica, *tile, &scratch, uncopied)
        };
        let run = |EdgePlace { buffer, offset, .. }, len| match scratch.block(buffer) {
            Some(_) if only_reads && let Some(gathered) = uncopied.find(buffer, offset, len) => {
                gathered
            }
            Some(block) => block.run(offset, len),
            None => arena.block(self.replica, Place { buffer, tile: *tile }).run(offset, len),
        };
        for (place, &vertex) in
            (0..).zip(&self.work.vertices[vertices.start as usize..vertices.end as usize])
        {
            if let Err(fault) = self.run_vertex(run, frame, (vertex, place), findings) {
                findings.fault.get_or_insert((vertex, fault));
                return;
            }
        }
    }

    /// `start_of` gives the start of a run of so many bytes on the vertex's tile.
    fn run_vertex(
        &self,
        start_of: impl Fn(EdgePlace, Bytes) -> *mut u8,
        frame: &mut Frame,
        (id, place): (VertexId, u32),
        Findings { overflow, spread_nan, remarks, .. }: &mut Findings,
    ) -> Result<(), Fault> {
        let Frame { extents, pointers, roles, snapshots } = frame;
        pointers.clear();
        roles.clear();
        snapshots.clear();
        for (field, edge) in self.set.connections(id) {
            let (operand, extent) = (self.work.operands[edge], self.set.edges()[edge].extent());
            let mut pointer = match extent.len {
                0 => std::ptr::dangling_mut::<u64>().cast(),
                len => start_of(operand, Bytes(len * extent.dtype.size())),
            };
            if operand.overwritten && field.role == Role::Input {
                // Work in place: the codelet must not hold two references to the same bytes.
                let mut snapshot = Elements::zeros(extent.dtype, extent.len as usize);
                // SAFETY: the run is inside its block, and only this thread works on this tile.
                snapshot
                    .as_vector_mut()
                    .into_bytes()
                    .copy_from_slice(unsafe { run(pointer, extent) }.as_bytes());
                snapshots.push(snapshot);
                pointer = snapshots
                    .last_mut()
                    .map_or(pointer, |kept| kept.as_vector_mut().into_bytes().as_mut_ptr());
            }
            pointers.push(pointer);
            roles.push(field.role);
        }

        let shape = self.set.shape(id, extents);
        let edges = &self.set.edges()[self.set.edges_of(id)];
        let all_finite = |wanted: &dyn Fn(Role) -> bool| {
            let mut runs = (0..edges.len()).filter(|&index| wanted(roles[index]));
            // SAFETY: as above, and the codelet is not running.
            runs.all(|index| unsafe { run(pointers[index], edges[index].extent()) }.is_finite())
        };
        let was_finite = self.seeks_overflow && all_finite(&|role| role == Role::InOut);

        let seed = FxBuildHasher.hash_one((self.seed, self.replica, id));
        let stochastic = self.rounds_stochastically.then_some(seed);
        let mut rounding = Rounding::new(self.f16_overflow, stochastic);
        rounding.seed(seed);
        let codelet = self.set.codelet_of(id);
        // SAFETY: every run is inside a block of this tile, on which no other thread works, or is a
        // multicast that is only read. The schedule has shown that no two written runs overlap, and has marked each input that
        // overlaps one, which is then a snapshot.
        let compute = || unsafe {
            match codelet.signature().is_checked {
                true => {
                    Checked::new(self, (id, place), codelet, shape, rounding).run(pointers, remarks)
                }
                false => Vertex::from_raw(codelet.signature(), shape, pointers, rounding)
                    .run(codelet.codelet()),
            }
        };
        let outcome = catch_unwind(AssertUnwindSafe(compute)).map_err(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Fault::Failed(format!("it panicked: {}", text.unwrap_or("with no message")))
        })??;

        let made_non_finite = || {
            was_finite
                && !outcome.expects_non_finite
                && !all_finite(&Role::writes)
                && all_finite(&|role| role == Role::Input)
        };
        if outcome.overflowed {
            let writes_f8 = self.set.connections(id).any(|(field, edge)| {
                field.role.writes() && self.set.edges()[edge].extent().dtype.is_f8()
            });
            overflow
                .get_or_insert((id, if writes_f8 { Overflow::PastF8 } else { Overflow::PastF16 }));
        } else if made_non_finite() {
            overflow.get_or_insert((id, Overflow::NonFinite));
        }
        if outcome.spread_nan {
            spread_nan.get_or_insert(id);
        }
        Ok(())
    }
}

/// # Safety
/// The run must be valid, and nothing may write it while the result is in use.
unsafe fn run<'a>(pointer: *mut u8, extent: Extent) -> Vector<'a> {
    // SAFETY: the caller's promise.
    let bytes =
        unsafe { std::slice::from_raw_parts(pointer, (extent.len * extent.dtype.size()) as usize) };
    Vector::from_bytes(extent.dtype, bytes)
}
