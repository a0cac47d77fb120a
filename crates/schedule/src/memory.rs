//! What takes memory, and the figures that are read off the allocation.

mod inventory;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_diagnostic::{Diagnostic, diagnostic};
use ipusim_graph::Graph;
use ipusim_machine::Bytes;
use ipusim_region::{TensorId, TileId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::liveness::{Lives, Time};
use crate::{Allocation, BufferId, CopyCodelet, Memory, PerTile, Site, Task, Tree, Work};

pub use inventory::{Held, Inventory};

const LARGEST_NAMED: usize = 5;

/// What a tile in use holds for the whole run, besides data.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fixed {
    runtime: Bytes,
    vertex_code: Bytes,
    vertex_state: Bytes,
    exchange_code: Bytes,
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

    pub fn total(&self) -> Bytes {
        self.parts().into_iter().map(|(_, bytes)| bytes).sum()
    }
}

/// Everything that needs memory.
pub(crate) struct Census<'a> {
    pub graph: &'a Graph,
    tree: &'a Tree,
    works: &'a [Work],
    pub lives: &'a Lives,
    /// For each tile in use.
    pub resident: PerTile<Fixed>,
}

enum Owner {
    Tensor(TensorId),
    Scratch(usize),
    Constants(usize),
}

impl<'a> Census<'a> {
    pub fn new(
        graph: &'a Graph,
        tree: &'a Tree,
        works: &'a [Work],
        lives: &'a Lives,
        copy: CopyCodelet,
    ) -> Self {
        let mut census = Self { graph, tree, works, lives, resident: Vec::new() };
        let mut tiles = Vec::<Option<Fixed>>::new();
        fn fixed(tiles: &mut Vec<Option<Fixed>>, tile: TileId) -> &mut Fixed {
            tiles.resize(tiles.len().max(tile.index() + 1), None);
            tiles[tile.index()].get_or_insert_default()
        }
        for buffer in census.buffers() {
            census.for_each_block(buffer, &mut |tile, _| _ = fixed(&mut tiles, tile));
        }

        // A codelet's code is on a tile once, however many compute sets use it there.
        let mut has_code = FxHashMap::<&str, Vec<bool>>::default();
        let mut add_code = |tiles: &mut _, name, bytes, users: &mut dyn Iterator<Item = TileId>| {
            let has_code = has_code.entry(name).or_default();
            for tile in users {
                has_code.resize(has_code.len().max(tile.index() + 1), false);
                if !std::mem::replace(&mut has_code[tile.index()], true) {
                    fixed(tiles, tile).vertex_code += bytes;
                }
            }
        };
        for work in works {
            for (tile, resident) in &work.resident {
                let fixed = fixed(&mut tiles, *tile);
                fixed.vertex_state += resident.vertex_state;
                fixed.exchange_code += resident.exchange_code;
            }
            let copying = work.resident.iter().filter(|(_, resident)| resident.needs_copy_code);
            add_code(&mut tiles, copy.name, copy.code_bytes, &mut copying.map(|&(tile, _)| tile));
            for (codelet, users) in &work.code {
                let (name, bytes) = (&codelet.signature().name, codelet.signature().code_bytes);
                add_code(&mut tiles, name, Bytes(bytes.into()), &mut users.iter().copied());
            }
        }

        let runtime = graph.machine().runtime_bytes();
        let in_use = (0..)
            .map(TileId)
            .zip(tiles)
            .filter_map(|(tile, fixed)| Some((tile, Fixed { runtime, ..fixed? })));
        census.resident = in_use.collect();
        census
    }

    /// The buffers that are ever alive.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> + use<'a> {
        let lives = self.lives;
        (0..lives.of.len() as u32)
            .map(BufferId)
            .filter(|buffer| !lives.of[buffer.index()].is_empty())
    }

    pub fn for_each_block(&self, buffer: BufferId, visit: &mut dyn FnMut(TileId, Bytes)) {
        let blocks = match self.owner(buffer) {
            Owner::Tensor(tensor) => {
                let (blocks, size) =
                    (self.graph.layout(tensor).blocks(), self.graph.def(tensor).dtype.size());
                return blocks.iter().for_each(|&(tile, slots)| visit(tile, Bytes(slots * size)));
            }
            Owner::Scratch(task) => &self.works[task].scratch,
            Owner::Constants(task) => &self.works[task].constant_space,
        };
        blocks.iter().for_each(|&(tile, bytes)| visit(tile, bytes));
    }

    /// The figures, the most bytes alive during each site, and the error if a tile is over.
    pub fn figures(
        &self,
        allocation: &Allocation,
        per_tile: bool,
    ) -> (Memory, Vec<Bytes>, Option<Diagnostic>) {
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
        let by_tile = per_tile.then(|| {
            let mut by_tile = vec![Bytes::ZERO; self.graph.num_tiles() as usize];
            needs().for_each(|(tile, bytes)| by_tile[tile.index()] = bytes);
            by_tile
        });
        let memory = Memory {
            fits: over == 0,
            max_tile,
            max_tile_bytes,
            total_bytes: fixed + peak,
            by_tile,
            by_category,
        };
        (memory, live_bytes, (over > 0).then(|| self.out_of_memory(max_tile, max_tile_bytes, over)))
    }

    fn out_of_memory(&self, tile: TileId, needed: Bytes, tiles_over: usize) -> Diagnostic {
        let sizes = self.sizes(Some(tile));
        let mut alive = self.alive_over_time(&sizes);
        // What is alive at the start is best blamed on the first step, if it is still alive there.
        if alive.get(1) >= alive.first() {
            alive[0] = Bytes::ZERO;
        }
        let (time, _) = first_peak(&alive);
        let site = time.checked_sub(1).map(|index| self.lives.sites[index as usize]);
        let step = site
            .filter(|&site| !matches!(self.tree.task(site), Task::Output(_)))
            .map(|site| self.tree.site(site));

        let mut largest: Vec<(BufferId, Bytes)> =
            self.alive_at(time, &sizes).filter(|&(_, bytes)| bytes > Bytes::ZERO).collect();
        largest.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let declared = largest.first().and_then(|&(buffer, _)| match self.owner(buffer) {
            Owner::Tensor(tensor) => self.graph.def(tensor).origin.clone(),
            _ => None,
        });
        let fixed = tile.find_in(&self.resident).map(|index| self.resident[index].1);
        let fixed = fixed.unwrap_or_default();
        let is_full_of_code = (fixed.exchange_code + fixed.vertex_state) * 3 > needed;
        let mut things: Vec<(String, Bytes)> = largest
            .iter()
            .take(LARGEST_NAMED)
            .map(|&(buffer, bytes)| (self.name(buffer), bytes))
            .collect();
        things.push(("stacks, code and vertex state".to_owned(), fixed.total()));
        things.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let things: Vec<String> =
            things.iter().map(|(name, bytes)| format!("{name} ({bytes})")).collect();

        let when = match step {
            Some(step) => format!("during `{}`", step.label),
            None if time == 0 => "at the start".to_owned(),
            None => "at the end".to_owned(),
        };
        let capacity = self.graph.machine().bytes_per_tile();
        let error = diagnostic!(
            OutOfMemory,
            "tile {tile} needs {needed} bytes but has {capacity}; {when} it holds {}",
            things.join(", ")
        );
        let error = if tiles_over > 1 {
            error.with_note(format!("{tiles_over} tiles are over their memory"))
        } else {
            error
        };
        let origin = step.and_then(|step: &Site| step.origin.clone()).or(declared);
        // Ops keep to one chip of several where they can, so a chip is what fills up.
        let is_chip_full = 2 * tiles_over > self.graph.machine().tiles_per_ipu() as usize;
        let remedy = if is_full_of_code {
            format!(
                "exchange code ({}) and vertex state ({}) grow with the number of different steps: \
                 share steps with `repeat` or `call`, or give convolutions more available memory, \
                 so that they take fewer rounds",
                fixed.exchange_code, fixed.vertex_state
            )
        } else if is_chip_full {
            "use a smaller batch or f16, or give convolutions less available memory".to_owned()
        } else {
            "spread the largest over more tiles".to_owned()
        };
        error.with_help(format!("{remedy}; `--report` shows what is alive, and `--allow-oom` gives the figures anyway")).at(origin)
    }

    /// The size of each live buffer: on one tile, or on all.
    fn sizes(&self, only: Option<TileId>) -> Vec<(BufferId, Bytes)> {
        let size = |buffer| {
            let mut total = Bytes::ZERO;
            self.for_each_block(buffer, &mut |tile, bytes| {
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
            Some(index) if index % 2 == 0 => Owner::Scratch(index / 2),
            Some(index) => Owner::Constants(index / 2),
        }
    }

    fn category(&self, buffer: BufferId) -> &'static str {
        match self.owner(buffer) {
            Owner::Tensor(tensor) if !self.graph.def(tensor).constant => "tensors",
            Owner::Tensor(_) | Owner::Constants(_) => "constants",
            Owner::Scratch(_) => "exchange_buffers",
        }
    }

    fn name(&self, buffer: BufferId) -> String {
        let label = |task: usize| &self.tree.site(self.tree.tasks()[task].1).label;
        match self.owner(buffer) {
            Owner::Tensor(tensor) => format!("`{}`", self.graph.def(tensor).name),
            Owner::Scratch(task) => format!("the exchange buffers of `{}`", label(task)),
            Owner::Constants(task) => format!("the constants of `{}`", label(task)),
        }
    }
}

fn first_peak(alive: &[Bytes]) -> (Time, Bytes) {
    (0..).zip(alive.iter().copied()).min_by_key(|&(_, bytes)| Reverse(bytes)).unwrap_or_default()
}
