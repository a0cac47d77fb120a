//! What takes memory, and the figures that are read off the allocation.

mod inventory;
mod overflow;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use ipusim_diagnostic::Diagnostic;
use ipusim_graph::Graph;
use ipusim_graph::internal::*;
use ipusim_machine::{Bytes, MemoryMap};
use ipusim_region::{TensorId, TileId, in_parts};
use ipusim_vertex::Kind;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::liveness::{Lives, Time};
use crate::{
    Allocation, BufferId, CopyCodelet, Memory, PerTile, SCRATCH_BUFFERS, TaskBuffers, Tree, Work,
};

pub use inventory::{Held, Inventory};

/// The code of a tile that streams: that of a tiny program in Graphcore's TensorFlow user guide.
const HOST_CODE: Bytes = Bytes(288);
/// About what each worker's stack has of `runtime_bytes`.
const USUAL_STACK: Bytes = Bytes(512);
/// Fewer blocks than this are gone through before another thread could wake.
const LEAST_BLOCKS_A_THREAD: usize = 1 << 14;

/// What a tile in use holds for the whole run, besides data.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fixed {
    runtime: Bytes,
    vertex_code: Bytes,
    vertex_state: Bytes,
    exchange_code: Bytes,
    streams: bool,
}

impl Fixed {
    fn parts(&self) -> [(&'static str, Bytes); 4] {
        [
            ("runtime", self.runtime),
            ("vertex_code", self.vertex_code),
            ("vertex_state", self.vertex_state),
            ("exchange_code", self.exchange_code),
        ]
    }

    /// The lowest address of data. A tile fetches instructions while it loads, stores, sends and
    /// receives, so no element holds both code and data. Vertex state fills up the last of code.
    pub fn end(&self, map: &MemoryMap) -> Bytes {
        map.next_element(self.total() - self.vertex_state).max(self.total())
    }

    pub fn total(&self) -> Bytes {
        self.parts().into_iter().map(|(_, bytes)| bytes).sum()
    }
}

/// Everything that needs memory.
pub(crate) struct Occupancy<'a> {
    pub graph: &'a Graph,
    tree: &'a Tree,
    pub works: &'a [Work],
    pub lives: &'a Lives,
    /// For each tile in use.
    pub resident: PerTile<Fixed>,
    /// The most that each tile has alive at any time, up to the last in use.
    pub peaks: Vec<Bytes>,
    /// The number of blocks of all the buffers.
    pub blocks: usize,
}

enum Owner {
    Tensor(TensorId),
    /// A task, and the number of one of its scratch buffers.
    Scratch(usize, usize),
    Constants(usize),
}

/// A buffer's blocks, in order of tile.
enum Blocks<'a> {
    /// With the size of a slot.
    Slots(&'a [(TileId, u64)], u64),
    Bytes(&'a [(TileId, Bytes)]),
}

/// The part of a list in order of tile that is about `tiles`.
pub(crate) fn within<'a, T>(
    list: &'a [T],
    tiles: &Range<TileId>,
    tile_of: impl Fn(&T) -> TileId,
) -> &'a [T] {
    let before = |list: &[T], tile: TileId| {
        // Most lists leave no tile out.
        let guess = tile.index().saturating_sub(list.first().map_or(0, |x| tile_of(x).index()));
        match list.get(guess) {
            Some(item) if tile_of(item) == tile => guess,
            _ => list.partition_point(|item| tile_of(item) < tile),
        }
    };
    let list = &list[before(list, tiles.start)..];
    &list[..before(list, tiles.end)]
}

impl<'a> Occupancy<'a> {
    pub fn new(
        graph: &'a Graph,
        tree: &'a Tree,
        works: &'a [Work],
        lives: &'a Lives,
        copy: CopyCodelet,
    ) -> Self {
        let (resident, peaks) = Default::default();
        let mut occupancy = Self { graph, tree, works, lives, resident, peaks, blocks: 0 };
        let mut last = works.iter().filter_map(|work| work.resident.last().map(|x| x.0)).max();
        for buffer in occupancy.buffers() {
            let (count, highest) = match occupancy.blocks_of(buffer) {
                Blocks::Slots(blocks, _) => (blocks.len(), blocks.last().map(|x| x.0)),
                Blocks::Bytes(blocks) => (blocks.len(), blocks.last().map(|x| x.0)),
            };
            (occupancy.blocks, last) = (occupancy.blocks + count, last.max(highest));
        }
        let events = occupancy.events();
        let parts = occupancy.in_parts(last.map_or(0, |tile| tile.index() + 1), |tiles| {
            let tiles = TileId(tiles.start as u32)..TileId(tiles.end as u32);
            let mut fixed = occupancy.fixed_on(&tiles, copy);
            let peaks = occupancy.peaks_on(&tiles, &events, &mut fixed);
            (Vec::from_iter((tiles.start.0..).map(TileId).zip(fixed)), peaks)
        });
        for (fixed, peaks) in parts {
            occupancy.resident.extend(fixed.into_iter().filter_map(|(tile, x)| Some((tile, x?))));
            occupancy.peaks.extend(peaks);
        }
        occupancy
    }

    /// Shares so many tiles among the threads, if their blocks are many. Each part searches the
    /// list of every buffer, so it must have several blocks of each.
    pub fn in_parts<T: Send>(
        &self,
        tiles: usize,
        part: impl Fn(Range<usize>) -> T + Sync,
    ) -> Vec<T> {
        let most_parts = self.blocks / LEAST_BLOCKS_A_THREAD.max(self.lives.of.len());
        in_parts(tiles, tiles.div_ceil(most_parts.max(1)), part)
    }

    /// What each of `range` holds for the whole run, if it has anything but data.
    fn fixed_on(&self, range: &Range<TileId>, copy: CopyCodelet) -> Vec<Option<Fixed>> {
        let Self { graph, works, .. } = *self;
        let mut tiles = vec![None; range.end.index() - range.start.index()];
        let (place, count) = (|tile: TileId| tile.index() - range.start.index(), tiles.len());

        // A codelet's code is on a tile once, however many compute sets use it there.
        let mut has_code = FxHashMap::<&str, Vec<bool>>::default();
        let mut add_code =
            |tiles: &mut [Option<Fixed>], name, bytes, users: &mut dyn Iterator<Item = TileId>| {
                let mut users = users.map(place).peekable();
                if users.peek().is_some() {
                    let has_code = has_code.entry(name).or_insert_with(|| vec![false; count]);
                    for tile in users.filter(|&x| !std::mem::replace(&mut has_code[x], true)) {
                        tiles[tile].get_or_insert_default().vertex_code += bytes;
                    }
                }
            };
        for work in works {
            let residents = within(&work.resident, range, |x| x.0);
            for (tile, resident) in residents {
                let fixed: &mut Fixed = tiles[place(*tile)].get_or_insert_default();
                fixed.vertex_state += resident.vertex_state;
                fixed.exchange_code += resident.exchange_code;
                if resident.needs_host_code && !std::mem::replace(&mut fixed.streams, true) {
                    fixed.exchange_code += HOST_CODE;
                }
            }
            let copying = residents.iter().filter(|(_, resident)| resident.needs_copy_code);
            add_code(&mut tiles, copy.name, copy.code_bytes, &mut copying.map(|&(tile, _)| tile));
            for (codelet, users) in &work.code {
                let users = within(users, range, |&tile| tile);
                let (name, bytes) = (&codelet.signature().name, codelet.signature().code_bytes);
                add_code(&mut tiles, name, Bytes(bytes.into()), &mut users.iter().copied());
                for (name, bytes) in &codelet.signature().variables {
                    add_code(&mut tiles, name, Bytes(*bytes), &mut users.iter().copied());
                }
                // Any worker may be the one to run a vertex, so each has the deepest stack.
                let stacks = if codelet.signature().kind == Kind::Supervisor {
                    1
                } else {
                    graph.machine().workers()
                };
                let more = Bytes(codelet.codelet().stack_bytes().saturating_sub(USUAL_STACK.0))
                    .round_up(Bytes(8))
                    * stacks.into();
                for &tile in users.iter().filter(|_| more > Bytes::ZERO) {
                    let own = &mut tiles[place(tile)].get_or_insert_default().runtime;
                    *own = more.max(*own);
                }
            }
        }
        tiles
    }

    /// The buffers that are ever alive.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> + use<'a> {
        let lives = self.lives;
        (0..lives.of.len() as u32)
            .map(BufferId)
            .filter(|buffer| !lives.of[buffer.index()].is_empty())
    }

    pub fn for_each_block(&self, buffer: BufferId, visit: impl FnMut(TileId, Bytes)) {
        self.for_each_block_on(&(TileId(0)..TileId(u32::MAX)), buffer, visit);
    }

    #[inline]
    pub fn for_each_block_on(
        &self,
        tiles: &Range<TileId>,
        buffer: BufferId,
        mut visit: impl FnMut(TileId, Bytes),
    ) {
        match self.blocks_of(buffer) {
            Blocks::Slots(blocks, size) => (within(blocks, tiles, |x| x.0).iter())
                .for_each(|&(tile, slots)| visit(tile, Bytes(slots * size))),
            Blocks::Bytes(blocks) => {
                within(blocks, tiles, |x| x.0).iter().for_each(|&(tile, bytes)| visit(tile, bytes))
            }
        }
    }

    fn blocks_of(&self, buffer: BufferId) -> Blocks<'a> {
        match self.owner(buffer) {
            Owner::Tensor(tensor) => Blocks::Slots(
                self.graph.layout(tensor).blocks(),
                self.graph.def(tensor).dtype.size(),
            ),
            Owner::Scratch(task, number) => Blocks::Bytes(&self.works[task].scratch[number]),
            Owner::Constants(task) => Blocks::Bytes(&self.works[task].constant_space),
        }
    }

    /// The figures, the most bytes alive during each site, and the error if a tile is over.
    pub fn figures(&self, allocation: &Allocation) -> (Memory, Vec<Bytes>, Option<Diagnostic>) {
        let sizes = self.sizes(None);
        let alive = self.alive_over_time(&sizes);
        let (peak_time, peak) = first_peak(&alive);

        let mut by_category = BTreeMap::from(
            ["tensors", "constants", "exchange_buffers"].map(|name| (name, Bytes::ZERO)),
        );
        let data =
            self.alive_at(peak_time, &sizes).map(|(buffer, bytes)| (self.category(buffer), bytes));
        for (category, bytes) in
            data.chain(self.resident.iter().flat_map(|(_, fixed)| fixed.parts()))
        {
            *by_category.entry(category).or_default() += bytes;
        }
        let fixed: Bytes = self.resident.iter().map(|(_, fixed)| fixed.total()).sum();
        let mut live_bytes = vec![Bytes::ZERO; self.tree.sites().len()];
        for (site, &bytes) in self.lives.sites.iter().zip(&alive[1..]) {
            live_bytes[site.index()] = live_bytes[site.index()].max(fixed + bytes);
        }

        let needs = || allocation.tiles().iter().map(|(tile, data)| (*tile, data.end));
        let (max_tile, max_tile_bytes) =
            needs().min_by_key(|&(_, bytes)| Reverse(bytes)).unwrap_or_default();
        let over =
            needs().filter(|&(_, bytes)| bytes > self.graph.machine().bytes_per_tile()).count();
        let mut by_ipu = vec![Bytes::ZERO; self.graph.ipus() as usize];
        for (tile, bytes) in needs() {
            let fullest = &mut by_ipu[(tile.0 / self.graph.machine().tiles_per_ipu()) as usize];
            *fullest = bytes.max(*fullest);
        }
        let memory = Memory {
            by_ipu,
            fits: over == 0,
            max_tile,
            max_tile_bytes,
            max_tile_live_bytes: self.peaks.iter().copied().max().unwrap_or_default(),
            total_bytes: fixed + peak,
            by_tile: None,
            by_category,
            start_bytes: fixed + alive[0],
        };
        (memory, live_bytes, (over > 0).then(|| self.out_of_memory(max_tile, max_tile_bytes, over)))
    }

    /// The births and deaths of buffers, in order. Deaths come before the births of their time.
    fn events(&self) -> Vec<(Time, bool, BufferId)> {
        let mut events = Vec::from_iter(self.buffers().flat_map(|buffer| {
            let life = self.lives.of[buffer.index()].iter();
            life.flat_map(move |x| [(*x.start(), true, buffer), (*x.end() + 1, false, buffer)])
        }));
        events.sort_unstable();
        events
    }

    /// The most that each of `tiles` has alive. Those in use are given their runtime in `fixed`.
    fn peaks_on(
        &self,
        tiles: &Range<TileId>,
        events: &[(Time, bool, BufferId)],
        fixed: &mut [Option<Fixed>],
    ) -> Vec<Bytes> {
        // What is alive, and the most so far if it has had a block.
        let mut data = vec![(0u128, None); fixed.len()];
        for &(_, is_birth, buffer) in events {
            self.for_each_block_on(tiles, buffer, |tile, size| {
                let (alive, peak) = &mut data[tile.index() - tiles.start.index()];
                if is_birth {
                    *alive += u128::from(size.0);
                    *peak = Some(*alive).max(*peak);
                } else {
                    *alive -= u128::from(size.0);
                }
            });
        }
        let peaks = fixed.iter_mut().zip(data).map(|(fixed, (_, peak))| {
            if fixed.is_none() && peak.is_none() {
                return Bytes::ZERO;
            }
            let fixed = fixed.get_or_insert_default();
            fixed.runtime += self.graph.machine().runtime_bytes();
            fixed.total() + Bytes(u64::try_from(peak.unwrap_or(0)).unwrap_or(u64::MAX))
        });
        peaks.collect()
    }

    /// The size of each live buffer: on one tile, or on all.
    fn sizes(&self, only: Option<TileId>) -> Vec<(BufferId, Bytes)> {
        let size = |buffer| {
            let mut total = Bytes::ZERO;
            self.for_each_block(buffer, |tile, bytes| {
                total += bytes * u64::from(only.is_none_or(|only| only == tile))
            });
            (buffer, total)
        };
        Vec::from_iter(self.buffers()).into_par_iter().with_min_len(64).map(size).collect()
    }

    fn alive_over_time(&self, sizes: &[(BufferId, Bytes)]) -> Vec<Bytes> {
        let mut changes = vec![0i128; self.lives.sites.len() + 2];
        for &(buffer, size) in sizes {
            for times in &self.lives.of[buffer.index()] {
                changes[*times.start() as usize] += i128::from(size.0);
                changes[*times.end() as usize + 1] -= i128::from(size.0);
            }
        }
        changes.pop();
        let running = changes.into_iter().scan(0, |alive, change| {
            *alive += change;
            Some(Bytes(u64::try_from(*alive).unwrap_or(u64::MAX)))
        });
        running.collect()
    }

    fn alive_at(
        &self,
        time: Time,
        sizes: &[(BufferId, Bytes)],
    ) -> impl Iterator<Item = (BufferId, Bytes)> {
        sizes.iter().copied().filter(move |(buffer, _)| {
            self.lives.of[buffer.index()].iter().any(|times| times.contains(&time))
        })
    }

    fn owner(&self, buffer: BufferId) -> Owner {
        match buffer.index().checked_sub(self.graph.tensors().len()) {
            None => Owner::Tensor(TensorId(buffer.0)),
            Some(index) => match (index / TaskBuffers::COUNT, index % TaskBuffers::COUNT) {
                (task, SCRATCH_BUFFERS) => Owner::Constants(task),
                (task, number) => Owner::Scratch(task, number),
            },
        }
    }

    fn category(&self, buffer: BufferId) -> &'static str {
        match self.owner(buffer) {
            Owner::Tensor(tensor) if !self.graph.def(tensor).constant => "tensors",
            Owner::Tensor(_) | Owner::Constants(_) => "constants",
            Owner::Scratch(..) => "exchange_buffers",
        }
    }

    fn name(&self, buffer: BufferId) -> String {
        let label = |task: usize| &self.tree.site(self.tree.tasks()[task].1).label;
        match self.owner(buffer) {
            Owner::Tensor(tensor) => format!("`{}`", self.graph.def(tensor).name),
            Owner::Scratch(task, _) => format!("the exchange buffers of `{}`", label(task)),
            Owner::Constants(task) => format!("the constants of `{}`", label(task)),
        }
    }
}

fn first_peak(alive: &[Bytes]) -> (Time, Bytes) {
    (0..).zip(alive.iter().copied()).min_by_key(|&(_, bytes)| Reverse(bytes)).unwrap_or_default()
}
