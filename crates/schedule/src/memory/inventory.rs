//! Everything in memory, with its size, its life and its layout.

use std::sync::Arc;

use ipusim_machine::Bytes;
use ipusim_region::{Layout, TileId};
use ipusim_vertex::DType;

use super::{Census, Owner};
use crate::SiteId;
use crate::liveness::Time;

/// What the tiles of one replica hold.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// Each tensor, and the buffers and constants of each step.
    pub buffers: Vec<Held>,
    /// For each step, the time at which it has the most alive.
    pub times: Vec<Time>,
    /// For each step, what is alive on the fullest tile then.
    pub live_on_fullest: Vec<Bytes>,
    /// What that tile holds throughout, besides data.
    pub fixed_on_fullest: [(&'static str, Bytes); 4],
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

impl Census<'_> {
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
        let start = self.lives.sites.len().min(1) as Time;
        let times = sites.map(|site| peaks[site.index()].expect("the site ran"));
        let times = Vec::from_iter([start].into_iter().chain(times));
        let mut shown = times.clone();
        shown.sort_unstable();
        let has_a_step = |&[first, last]: &[Time; 2]| {
            shown.get(shown.partition_point(|&time| time < first)).is_some_and(|&time| time <= last)
        };

        let sized =
            everywhere.into_iter().zip(there).filter(|((_, bytes), _)| *bytes > Bytes::ZERO);
        let buffers = sized.map(|((buffer, bytes), (_, on_fullest))| {
            let (name, tensor) = match self.owner(buffer) {
                Owner::Tensor(id) => {
                    let (def, layout) = (self.graph.def(id), self.graph.layout(id).clone());
                    (def.name.clone(), Some((def.dtype, def.shape.clone(), layout)))
                }
                _ => (self.name(buffer), None),
            };
            let life = self.lives.of[buffer.index()].iter().map(|x| [*x.start(), *x.end()]);
            let (category, alive) = (self.category(buffer), life.filter(has_a_step).collect());
            Held { name, category, bytes, on_fullest, alive, tensor }
        });
        let fixed =
            fullest.find_in(&self.resident).map(|index| self.resident[index].1).unwrap_or_default();
        Inventory {
            buffers: buffers.collect(),
            live_on_fullest: times
                .iter()
                .map(|&time| fixed.total() + alive_there[time as usize])
                .collect(),
            fixed_on_fullest: fixed.parts(),
            times,
        }
    }
}
