//! Everything in memory, with its size, its life and its layout.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipusim_graph::internal::*;
use ipusim_machine::Bytes;
use ipusim_region::{Layout, TileId};
use ipusim_vertex::DType;

use super::{Fixed, Occupancy, Owner};
use crate::liveness::Time;
use crate::{BufferId, PerTile, SiteId};

/// What the tiles of one replica hold.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Each tensor, and the buffers and constants of each step.
    pub buffers: Vec<Held>,
    /// For each step, the time at which it has the most alive.
    pub times: Vec<Time>,
    /// For each step, what is alive on the fullest tile then.
    pub live_on_fullest: Vec<Bytes>,
    /// What the tiles hold throughout, besides data: each category, and its size on each tile.
    pub fixed: Vec<(&'static str, PerTile<Bytes>)>,
}

/// One thing in memory.
#[derive(Clone, Debug)]
pub struct Held {
    /// The tensor, or the step that it is for.
    pub name: String,
    /// As in `Memory::by_category`.
    pub category: &'static str,
    /// Its size on all the tiles.
    pub bytes: Bytes,
    /// Its size on the fullest.
    pub on_fullest: Bytes,
    /// Its size on each tile, unless it is a tensor, whose layout says.
    pub blocks: PerTile<Bytes>,
    /// The first and the last time of each stretch for which it is alive.
    pub alive: Vec<[Time; 2]>,
    /// The type, shape and layout of a tensor.
    pub tensor: Option<(DType, Vec<u64>, Arc<Layout>)>,
}

impl Held {
    /// Whether it takes memory at one of [`Inventory::times`].
    pub fn is_alive_at(&self, time: Time) -> bool {
        self.alive.iter().any(|&[first, last]| (first..=last).contains(&time))
    }
}

impl Occupancy<'_> {
    /// `sites` has the site of each step but the first.
    pub fn inventory(&self, fullest: TileId, sites: impl Iterator<Item = SiteId>) -> Inventory {
        let [everywhere, there] = [None, Some(fullest)].map(|tile| self.sizes(tile));
        let [alive, alive_there] = [&everywhere, &there].map(|sizes| self.alive_over_time(sizes));
        let mut peaks: Vec<Option<Time>> = vec![None; self.tree.sites().len()];
        for (time, site) in (1..).zip(&self.lives.sites) {
            let peak = peaks[site.index()].get_or_insert(time);
            if alive[time as usize] > alive[*peak as usize] {
                *peak = time;
            }
        }
        let times = sites.map(|site| peaks[site.index()].expect("the site ran"));
        let times = Vec::from_iter([0].into_iter().chain(times));
        let mut shown = times.clone();
        shown.sort_unstable();
        let has_a_step = |&[first, last]: &[Time; 2]| {
            shown.get(shown.partition_point(|&time| time < first)).is_some_and(|&time| time <= last)
        };

        let sized =
            everywhere.into_iter().zip(there).map(|((buffer, all), (_, own))| (buffer, all, own));
        let sized = Vec::from_iter(sized.filter(|&(_, bytes, _)| bytes > Bytes::ZERO));
        // A step's scratch buffers live and die together, and are shown as one.
        let alike = sized.chunk_by(|a, b| {
            matches!([a.0, b.0].map(|x| self.owner(x)), [Owner::Scratch(a, _), Owner::Scratch(b, _)] if a == b)
        });
        let buffers = alike.map(|parts| {
            let buffer = parts[0].0;
            let (name, tensor, blocks) = match self.owner(buffer) {
                Owner::Tensor(id) => {
                    let (def, layout) = (self.graph.def(id), self.graph.layout(id).clone());
                    (def.name.clone(), Some((def.dtype, def.shape.clone(), layout)), Vec::new())
                }
                _ => (self.name(buffer), None, self.blocks(parts.iter().map(|part| part.0))),
            };
            let life = self.lives.of[buffer.index()].iter().map(|x| [*x.start(), *x.end()]);
            let (category, alive) = (self.category(buffer), life.filter(has_a_step).collect());
            let (bytes, on_fullest) =
                (parts.iter().map(|part| part.1).sum(), parts.iter().map(|part| part.2).sum());
            Held { name, category, bytes, on_fullest, blocks, alive, tensor }
        });
        let categories =
            Fixed::default().parts().into_iter().enumerate().map(|(place, (name, _))| {
                (
                    name,
                    self.resident.iter().map(|(tile, own)| (*tile, own.parts()[place].1)).collect(),
                )
            });
        let fixed =
            fullest.find_in(&self.resident).map(|index| self.resident[index].1).unwrap_or_default();
        Inventory {
            buffers: buffers.collect(),
            live_on_fullest: times
                .iter()
                .map(|&time| fixed.total() + alive_there[time as usize])
                .collect(),
            fixed: categories.collect(),
            times,
        }
    }

    /// What some buffers take together on each tile.
    fn blocks(&self, buffers: impl Iterator<Item = BufferId>) -> PerTile<Bytes> {
        let mut sums = BTreeMap::<TileId, Bytes>::new();
        for buffer in buffers {
            self.for_each_block(buffer, |tile, bytes| *sums.entry(tile).or_default() += bytes);
        }
        sums.into_iter().collect()
    }
}
