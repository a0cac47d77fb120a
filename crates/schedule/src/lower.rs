//! From one task to its phases.

mod copy;
mod counted;
mod execute;
mod hazards;
mod host;
mod notes;
mod placement;
mod traffic;
mod twin;
pub(crate) mod workers;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use ipusim_diagnostic::{Diagnostics, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Directive, Graph, Tensor, VertexId};
use ipusim_machine::{Bytes, Direction};
use ipusim_region::{TileId, TileMap, bounded, bounded_with_others};
use ipusim_vertex::Basis;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::exchange::{Sync, latency_costs};
use crate::work::{Ipus, Load, Phase, Resident, ipus_of};
use crate::{
    Cost, Explanation, History, Measure, Options, SCRATCH_BUFFERS, Site, StepKind, Task,
    TaskBuffers, Tree, Use, Work,
};

/// Blocks start on whole vectors at the least.
const LEAST_ALIGN: Bytes = Bytes(8);
/// The graph knows only the least vertices of a recipe. This bounds those that are really made.
const MAX_VERTICES_MADE: usize = 4 * ipusim_graph::MAX_VERTICES;
/// However many threads there are, the steps that are being lowered have so many allowances of
/// pieces between them, which bounds their memory.
const ALLOWANCES_IN_USE: usize = 2;

/// What lowering any task needs.
pub(crate) struct Context<'a> {
    graph: &'a Graph,
    tree: &'a Tree,
    options: Options<'a>,
    /// Every block starts at a multiple of this, so an offset into one tells its alignment.
    pub align: Bytes,
    /// When explaining, the runs that are explained.
    pub history: Option<&'a History>,
    vertices_made: AtomicUsize,
    /// The host memory of the work so far.
    bytes_kept: AtomicU64,
}

/// One task on its way to being a [`Work`].
struct Lowering<'a> {
    graph: &'a Graph,
    options: Options<'a>,
    history: Option<&'a History>,
    /// What that has of the compute set at hand.
    measures: Option<&'a FxHashMap<VertexId, Measure>>,
    /// The first site of the task, which messages blame.
    site: &'a Site,
    buffers: TaskBuffers,
    scratch: [Space; SCRATCH_BUFFERS],
    constants: Space,
    resident: TileMap<Resident>,
    work: Work,
    vertices_made: usize,
    /// The host memory of its compute set, if that is kept.
    set_bytes: Bytes,
    diagnostics: Diagnostics,
    /// When explaining, one for each phase to come, with the tile to look at. Otherwise none.
    notes: Vec<Explanation>,
}

/// A buffer whose blocks grow as parts of them are handed out.
struct Space {
    align: Bytes,
    used: TileMap<Bytes>,
}

impl Space {
    /// The offset of `bytes` more on a tile.
    fn take(&mut self, tile: TileId, bytes: Bytes) -> Bytes {
        let used = self.used.at(tile);
        let offset = used.round_up(self.align);
        *used = offset + bytes;
        offset
    }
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
        let (vertices_made, bytes_kept) = Default::default();
        Self { graph, tree, options, align, history: None, vertices_made, bytes_kept }
    }

    /// The work of each task, unless a limit is passed.
    pub fn lower_all(&self, diagnostics: &mut Diagnostics) -> Result<Vec<Work>> {
        let count = self.tree.tasks().len();
        // A twin comes in the wave after its original.
        let original = |task: &usize| self.tree.twins.get(task).map(|&(original, _)| original);
        let mut waves = Vec::<Vec<usize>>::new();
        for task in 0..count {
            let wave = std::iter::successors(original(&task), original).count();
            waves.resize(waves.len().max(wave + 1), Vec::new());
            waves[wave].push(task);
        }
        let mut lowered = Vec::<(Work, Diagnostics)>::new();
        lowered.resize_with(count, Default::default);
        let done = AtomicU64::new(0);
        // Only later tasks are skipped, so the same one is blamed with any number of threads.
        let first_over = AtomicUsize::new(usize::MAX);
        let stopped = OnceLock::new();
        for wave in waves {
            // `None` if it takes more than its part of an allowance that so many steps share.
            let attempt = |task: usize, steps: usize| {
                let found = match self.tree.twins.get(&task) {
                    _ if stopped.get().is_some() || self.check_limits().is_err() => {
                        Default::default()
                    }
                    _ if task > first_over.load(Ordering::Relaxed) => Default::default(),
                    Some((original, renaming))
                        if lowered[*original].1.is_empty() && self.can_twin(renaming) =>
                    {
                        let twin = self.twin_of(&lowered[*original].0, [*original, task], renaming);
                        self.keep(twin.host_bytes(renaming.shift() == 0));
                        (twin, Diagnostics::default())
                    }
                    _ if steps > 1 => bounded_with_others(steps, || self.lower(task))?,
                    _ => bounded(|| self.lower(task)).unwrap_or_else(|error| {
                        first_over.fetch_min(task, Ordering::Relaxed);
                        let site = self.tree.site(self.tree.tasks()[task].1);
                        (Work::default(), error.at(site.origin.clone()).into())
                    }),
                };
                let done = done.fetch_add(1, Ordering::Relaxed) + 1;
                if let Err(error) = (self.options.progress)(done, count as u64) {
                    stopped.get_or_init(|| error);
                }
                Some(found)
            };
            let together = rayon::current_num_threads().div_ceil(ALLOWANCES_IN_USE);
            let found = wave.par_iter().with_max_len(1).map(|&task| attempt(task, together));
            let found = found.collect::<Vec<_>>().into_iter().zip(&wave);
            // The few that are too large to be in memory with others take turns.
            let found =
                Vec::from_iter(found.map(|(found, &task)| found.or_else(|| attempt(task, 1))));
            for (task, found) in wave.into_iter().zip(found) {
                lowered[task] = found.expect("it had a whole allowance");
            }
        }
        stopped.into_inner().map_or(Ok(()), Err)?;
        self.check_limits()?;
        if let Some((_, over)) = lowered.get(first_over.into_inner()) {
            return Err(over[0].clone());
        }
        let (works, found): (Vec<_>, Vec<_>) = lowered.into_iter().unzip();
        diagnostics.extend(found.into_iter().flatten());
        Ok(works)
    }

    fn keep(&self, bytes: Bytes) {
        self.bytes_kept.fetch_add(bytes.0, Ordering::Relaxed);
    }

    /// Sums only grow, so the verdict at the end is the same in whatever order steps were lowered.
    fn check_limits(&self) -> Result<()> {
        if self.vertices_made.load(Ordering::Relaxed) > MAX_VERTICES_MADE {
            return Err(diagnostic!(
                Limit,
                "the steps have more than {MAX_VERTICES_MADE} vertices"
            ));
        }
        let limit = self.options.host_memory;
        if Bytes(self.bytes_kept.load(Ordering::Relaxed)) <= limit {
            return Ok(());
        }
        let error = diagnostic!(Limit, "the schedule needs more than {limit} bytes of host memory");
        Err(error.with_help(match self.options.for_replay() {
            true => "`estimate` gives the same cycles and memory, and keeps no transfers",
            false => "put steps that repeat in a `repeat` or a function, which is kept once",
        }))
    }

    /// Explains each phase of a task, on the tile that is given for it.
    pub fn explain(&self, task: usize, tiles: Vec<Option<TileId>>) -> Vec<Explanation> {
        let about = |tile: Option<TileId>| Explanation {
            tile: tile.map(|tile| tile.0),
            ..Explanation::default()
        };
        self.lowered(task, tiles.into_iter().map(about).collect()).notes
    }

    pub fn lower(&self, task: usize) -> (Work, Diagnostics) {
        let lowering = self.lowered(task, Vec::new());
        self.vertices_made.fetch_add(lowering.vertices_made, Ordering::Relaxed);
        let last = lowering.scratch.iter().rposition(|space| !space.used.is_empty());
        let scratch = lowering.scratch.into_iter().take(last.map_or(0, |last| last + 1));
        let work = Work {
            scratch: scratch.map(|space| space.used.into_vec().into()).collect(),
            constant_space: lowering.constants.used.into_vec(),
            resident: lowering.resident.into_vec().into(),
            ..lowering.work
        };
        self.keep(work.host_bytes(false) + lowering.set_bytes);
        (work, lowering.diagnostics)
    }

    fn lowered(&self, index: usize, notes: Vec<Explanation>) -> Lowering<'a> {
        let (task, site) = &self.tree.tasks()[index];
        let space = || Space { align: self.align, used: TileMap::default() };
        let mut lowering = Lowering {
            graph: self.graph,
            options: self.options,
            history: self.history,
            measures: None,
            site: self.tree.site(*site),
            buffers: TaskBuffers::new(self.graph.tensors().len(), index),
            scratch: std::array::from_fn(|_| space()),
            constants: space(),
            resident: TileMap::default(),
            work: Work::default(),
            vertices_made: 0,
            set_bytes: Bytes::ZERO,
            diagnostics: Diagnostics::default(),
            notes,
        };
        lowering.lower(task, self.tree.tested.get(&index));
        lowering
    }
}

impl Lowering<'_> {
    /// The outcome of a test goes to the chips that it is `for_ipus`, if the graph has several.
    fn lower(&mut self, task: &Task, for_ipus: Option<&Ipus>) {
        if let Task::Handover(pairs) = task {
            return self.hand_over(pairs);
        }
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
            Task::Execute(id) => match self.graph.make_compute_set(*id) {
                Ok(mut set) => {
                    self.measures = self.history.and_then(|history| history.measures.of(*id));
                    for (&vertex, measure) in self.measures.into_iter().flatten() {
                        set.to_mut().set_cycles(vertex, measure.mean(measure.cycles));
                    }
                    self.vertices_made = set.vertices().len();
                    self.execute(&set);
                    if let Cow::Owned(made) = set
                        && self.options.for_replay()
                    {
                        self.set_bytes = self.graph.keep_vertices(*id, made).host_bytes();
                    }
                }
                Err(error) => self.diagnostics.push(error),
            },
            Task::Copy(from, to, sources) => self.copy(from, to, sources.as_deref()),
            Task::StreamIn(_, tensor) => self.stream(tensor, Direction::FromHost, Basis::Silicon),
            Task::StreamOut(tensor, _) | Task::Print(tensor) => {
                self.stream(tensor, Direction::ToHost, Basis::Silicon)
            }
            Task::Remote(copy) => self.copy_remote(copy),
            Task::Test(scalar) => {
                let ipus = for_ipus.into_iter().flatten().copied();
                self.broadcast(scalar, ipus, "telling every tile the condition")
            }
            Task::Directive(Directive::Sync(tiles)) => {
                self.sync_whole(ipus_of(self.graph.machine(), tiles.iter()).into_vec());
            }
            Task::WriteUndef(_) | Task::Reserve(_) | Task::Output(_) | Task::Directive(_) => {}
            Task::Handover(_) => unreachable!("it is lowered above"),
        }
    }

    /// The tile that holds some words sends them to all the others of its chip and of `ipus`.
    fn broadcast(&mut self, words: &Tensor, ipus: impl Iterator<Item = u32>, purpose: &str) {
        let (machine, holders) = (self.graph.machine(), self.graph.placement(words));
        let holders = Vec::from_iter(holders.iter().map(|x| x.0.0 / machine.tiles_per_ipu()));
        let ipus = Vec::from_iter(BTreeSet::from_iter(ipus.chain(holders.iter().copied())));
        let others = ipus.len() as u64 * u64::from(machine.tiles_per_ipu()) - 1;
        let bytes = machine.exchange_word_bytes() * words.len();
        let sync = self.sync_whole(ipus.clone());
        if others > 0 {
            let routes =
                ipus.iter().map(|&to| machine.route(holders[0], to)).filter(|x| !x.is_empty());
            let over_links = routes.map(|route| {
                machine.link_latency(&route)
                    + machine.link_time(bytes, None)
                    + machine.sync_cycles()
            });
            let distance = machine.widest_distance();
            let rest = machine.exchange_time(bytes) + over_links.max().unwrap_or_default();
            self.note_for_all(|| {
                let telling = Cost::new(rest, purpose);
                latency_costs(machine, distance).chain([telling]).collect()
            });
            let load =
                Load::All(sync.of(ipus), machine.exchange_latency_cycles() + distance + rest);
            let phase = Phase::new(StepKind::Exchange, "", load).resting_on(sync.basis());
            self.work.phases.push(Phase { bytes: Some(bytes * others), ..phase });
        }
    }

    /// Makes all the tiles of some chips wait for the slowest.
    fn sync_whole(&mut self, ipus: Vec<u32>) -> Sync {
        let reach = self.graph.machine().widest_distance();
        let sync = if ipus.len() > 1 { Sync::Across } else { Sync::Within(reach) };
        self.sync("", sync, ipus);
        sync
    }

    fn sync(&mut self, suffix: &'static str, sync: Sync, ipus: Vec<u32>) {
        let machine = self.graph.machine();
        let time = sync.time(machine);
        self.note_for_all(|| vec![Cost::new(time, sync.describe(machine))]);
        self.work.phases.push(
            Phase::new(StepKind::Sync, suffix, Load::All(sync.of(ipus), time))
                .resting_on(sync.basis()),
        );
    }
}
