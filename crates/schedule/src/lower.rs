//! From one task to its phases.

mod copy;
mod execute;
mod hazards;
mod notes;
mod traffic;
mod twin;
pub(crate) mod workers;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use ipusim_diagnostic::{Diagnostics, Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::{TileId, bounded};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::work::{Load, Phase, Resident};
use crate::{BufferId, Explanation, Options, PerTile, Site, StepKind, Task, Tree, Use, Work};

/// Blocks start on whole vectors at the least.
const LEAST_ALIGN: Bytes = Bytes(8);
/// The graph knows only the least vertices of a recipe. This bounds those that are really made.
const MAX_VERTICES_MADE: usize = 4 * ipusim_graph::MAX_VERTICES;

/// What lowering any task needs.
pub(crate) struct Context<'a> {
    graph: &'a Graph,
    tree: &'a Tree,
    options: Options<'a>,
    /// Every block starts at a multiple of this, so an offset into one tells its alignment.
    pub align: Bytes,
    vertices_made: AtomicUsize,
}

/// One task on its way to being a [`Work`].
struct Lowering<'a> {
    graph: &'a Graph,
    options: Options<'a>,
    /// The first site of the task, which messages blame.
    site: &'a Site,
    scratch: Space,
    constants: Space,
    resident: FxHashMap<TileId, Resident>,
    work: Work,
    vertices_made: usize,
    diagnostics: Diagnostics,
    /// When explaining, one for each phase to come, with the tile to look at. Otherwise none.
    notes: Vec<Explanation>,
}

/// A buffer whose blocks grow as parts of them are handed out.
struct Space {
    buffer: BufferId,
    align: Bytes,
    used: FxHashMap<TileId, Bytes>,
}

impl Space {
    /// The offset of `bytes` more on a tile.
    fn take(&mut self, tile: TileId, bytes: Bytes) -> Bytes {
        let used = self.used.entry(tile).or_default();
        let offset = used.round_up(self.align);
        *used = offset + bytes;
        offset
    }
}

fn by_tile<T>(values: impl IntoIterator<Item = (TileId, T)>) -> PerTile<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by_key(|&(tile, _)| tile);
    values
}

impl<'a> Context<'a> {
    pub fn new(graph: &'a Graph, tree: &'a Tree, options: Options<'a>) -> Self {
        let codelets = tree.tasks().iter().flat_map(|(task, _)| match task {
            Task::Execute(set) => {
                graph.given_compute_set(*set).map_or(&[][..], |set| set.codelets())
            }
            _ => &[],
        });
        let fields = codelets.flat_map(|codelet| &codelet.signature().fields);
        let least = LEAST_ALIGN.max(graph.machine().atomic_store_bytes());
        let align = fields
            .map(|field| Bytes(field.align.next_power_of_two().into()))
            .fold(least, Bytes::max);
        Self { graph, tree, options, align, vertices_made: AtomicUsize::new(0) }
    }

    /// The work of each task, unless a limit is passed.
    pub fn lower_all(&self, diagnostics: &mut Diagnostics) -> Result<Vec<Work>> {
        let count = self.tree.tasks().len();
        // A twin comes in the wave after its original.
        let (mut waves, mut wave_of) = (Vec::<Vec<usize>>::new(), Vec::with_capacity(count));
        for task in 0..count {
            let wave = self.tree.twins.get(&task).map_or(0, |&(original, _)| wave_of[original] + 1);
            waves.resize(waves.len().max(wave + 1), Vec::new());
            waves[wave].push(task);
            wave_of.push(wave);
        }
        let mut lowered = Vec::<(Work, Diagnostics)>::new();
        lowered.resize_with(count, Default::default);
        let done = AtomicU64::new(0);
        // Only later tasks are skipped, so the same one is blamed with any number of threads.
        let first_over = AtomicUsize::new(usize::MAX);
        let has_too_many = || self.vertices_made.load(Ordering::Relaxed) > MAX_VERTICES_MADE;
        for wave in waves {
            let found = wave.par_iter().with_max_len(1).map(|&task| {
                let found = match self.tree.twins.get(&task) {
                    _ if task > first_over.load(Ordering::Relaxed) || has_too_many() => {
                        Default::default()
                    }
                    Some((original, renaming)) if lowered[*original].1.is_empty() => {
                        let work = &lowered[*original].0;
                        (self.twin_of(work, [*original, task], renaming), Diagnostics::default())
                    }
                    _ => bounded(|| self.lower(task)).unwrap_or_else(|error| {
                        first_over.fetch_min(task, Ordering::Relaxed);
                        let site = self.tree.site(self.tree.tasks()[task].1);
                        (Work::default(), error.at(site.origin.clone()).into())
                    }),
                };
                (self.options.progress)(done.fetch_add(1, Ordering::Relaxed) + 1, count as u64);
                found
            });
            let found: Vec<_> = found.collect();
            wave.into_iter().zip(found).for_each(|(task, found)| lowered[task] = found);
        }
        if has_too_many() {
            return Err(diagnostic!(
                Limit,
                "the steps have more than {MAX_VERTICES_MADE} vertices"
            ));
        }
        if let Some((_, over)) = lowered.get(first_over.into_inner()) {
            return Err(over[0].clone());
        }
        Ok(lowered.into_iter().map(|(work, found)| (diagnostics.extend(found), work).1).collect())
    }

    /// Explains each phase of a task, on the tile that is given for it.
    pub fn explain(&self, task: usize, tiles: Vec<Option<TileId>>) -> Vec<Explanation> {
        let about = |tile: Option<TileId>| Explanation {
            tile: tile.map(|tile| tile.0),
            ..Explanation::default()
        };
        self.lowered(task, tiles.into_iter().map(about).collect()).notes
    }

    fn lower(&self, task: usize) -> (Work, Diagnostics) {
        let lowering = self.lowered(task, Vec::new());
        self.vertices_made.fetch_add(lowering.vertices_made, Ordering::Relaxed);
        let work = Work {
            scratch: by_tile(lowering.scratch.used),
            constant_space: by_tile(lowering.constants.used),
            resident: by_tile(lowering.resident),
            ..lowering.work
        };
        (work, lowering.diagnostics)
    }

    fn lowered(&self, index: usize, notes: Vec<Explanation>) -> Lowering<'a> {
        let (task, site) = &self.tree.tasks()[index];
        let [scratch, constants] = BufferId::of_task(self.graph.tensors().len(), index)
            .map(|buffer| Space { buffer, align: self.align, used: FxHashMap::default() });
        let mut lowering = Lowering {
            graph: self.graph,
            options: self.options,
            site: self.tree.site(*site),
            scratch,
            constants,
            resident: FxHashMap::default(),
            work: Work::default(),
            vertices_made: 0,
            diagnostics: Diagnostics::default(),
            notes,
        };
        lowering.lower(task);
        lowering
    }
}

impl Lowering<'_> {
    fn lower(&mut self, task: &Task) {
        for (how, view) in task.views() {
            // A dead element may be named twice, and then counting would not tell what is dead.
            let is_countable = how != Use::Undefine || view.repeated_element().is_none();
            view.view().pieces_in(0..view.len(), &mut |tensor, piece| {
                let footprint = self.work.footprints.entry(tensor).or_default();
                footprint.reads |= how == Use::Read;
                footprint.written +=
                    if how != Use::Read && is_countable { piece.count() as u64 } else { 0 };
            });
            if how == Use::Write {
                self.check_written_once(view);
            }
        }
        match task {
            Task::Execute(set) => {
                match self.graph.make_compute_set(*set, self.options.for_replay) {
                    Ok(set) => {
                        self.vertices_made = set.vertices().len();
                        self.execute(&set);
                    }
                    Err(error) => self.diagnostics.push(error),
                }
            }
            Task::Copy(from, to, sources) => self.copy(from, to, sources.as_deref()),
            Task::StreamIn(_, tensor) | Task::StreamOut(tensor, _) | Task::Print(tensor) => {
                self.stream(tensor)
            }
            Task::Test(_) => self.broadcast_word(),
            Task::WriteUndef(_) | Task::Output(_) => {}
        }
    }

    /// Each chip has its own way to the host, and every tile waits for the whole copy.
    fn stream(&mut self, tensor: &Tensor) {
        let machine = self.graph.machine();
        let mut by_ipu = BTreeMap::<u32, Bytes>::new();
        for (tile, _, piece) in self.graph.placement(tensor) {
            *by_ipu.entry(tile.0 / machine.tiles_per_ipu()).or_default() +=
                Bytes(piece.count() as u64 * tensor.dtype().size());
        }
        let Some(&most) = by_ipu.values().max() else { return };
        self.sync("", self.spans_ipus());
        let phase = Phase::new(StepKind::Host, "", Load::All(machine.host_time(most)));
        self.work.phases.push(Phase { bytes: Some(by_ipu.into_values().sum()), ..phase });
    }

    /// The tile that holds a condition sends it to all the others.
    fn broadcast_word(&mut self) {
        let (machine, others) = (self.graph.machine(), self.graph.num_tiles() - 1);
        let word = machine.exchange_word_bytes();
        self.sync("", self.spans_ipus());
        if others > 0 {
            let last_ipu = others / machine.tiles_per_ipu();
            let link = if last_ipu > 0 {
                machine.link_time(word, machine.hops(0, last_ipu))
            } else {
                Cycles::ZERO
            };
            let time = machine.exchange_latency_cycles() + machine.exchange_time(word).max(link);
            let phase = Phase::new(StepKind::Exchange, "", Load::All(time));
            self.work.phases.push(Phase { bytes: Some(word * others.into()), ..phase });
        }
    }

    fn sync(&mut self, suffix: &'static str, across_ipus: bool) {
        let machine = self.graph.machine();
        let cycles = if across_ipus { machine.global_sync_cycles() } else { machine.sync_cycles() };
        self.work.phases.push(Phase::new(StepKind::Sync, suffix, Load::All(cycles)));
    }

    fn spans_ipus(&self) -> bool {
        self.graph.num_tiles() > self.graph.machine().tiles_per_ipu()
    }
}
