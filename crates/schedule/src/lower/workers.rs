//! How long a tile takes over its vertices.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_graph::VertexId;
use ipusim_machine::Cycles;
use ipusim_vertex::Kind;
use smallvec::{SmallVec, smallvec};

/// One tile's vertices in a compute set.
#[derive(Default)]
pub(crate) struct TileWork {
    /// Starting all the workers needs all of them idle, so such vertices run one after another.
    serial: Cycles,
    single: Vec<u64>,
    chains: BTreeMap<VertexId, u64>,
}

impl TileWork {
    /// Adds a vertex, which may take turns with the others of the group that `first` begins.
    pub fn add(&mut self, kind: Kind, first: Option<&VertexId>, cycles: u64) {
        match (kind, first) {
            (Kind::Worker, None) => self.single.push(cycles),
            (Kind::Worker, Some(&first)) => {
                let chain = self.chains.entry(first).or_default();
                *chain = chain.saturating_add(cycles);
            }
            _ => self.serial += Cycles(cycles),
        }
    }

    /// The time for the vertices so far, which are then forgotten.
    pub fn take_time(&mut self, workers: u32) -> Cycles {
        self.single.extend(std::mem::take(&mut self.chains).into_values());
        let time = std::mem::take(&mut self.serial) + tile_time(&mut self.single, workers);
        self.single.clear();
        time
    }
}

/// The tile cycles for vertices of these worker cycles. The costliest goes first, and each takes
/// the first worker that is free.
pub(super) fn tile_time(vertices: &mut [u64], workers: u32) -> Cycles {
    vertices.sort_unstable_by_key(|&cycles| Reverse(cycles));
    let loads = deal(vertices.iter().copied(), workers, |_, _| ());
    (0..).zip(loads).map(|(worker, load)| finish(worker, load, workers)).max().unwrap_or_default()
}

/// The load of each worker that gets any. `assign` is told each vertex's place and its worker.
pub(super) fn deal(
    vertices: impl ExactSizeIterator<Item = u64>,
    workers: u32,
    mut assign: impl FnMut(usize, usize),
) -> SmallVec<[u64; 8]> {
    let mut loads: SmallVec<[u64; 8]> = smallvec![0; vertices.len().min(workers as usize)];
    for (vertex, cycles) in vertices.enumerate() {
        if let Some((worker, load)) = loads.iter_mut().enumerate().min_by_key(|(_, load)| **load) {
            *load = load.saturating_add(cycles);
            assign(vertex, worker);
        }
    }
    loads
}

/// When worker number `worker` ends `load` worker cycles. Workers issue in turn, so each is a
/// cycle behind the one before; the last holds the supervisor's slot, which then loses a cycle.
pub(crate) fn finish(worker: u32, load: u64, workers: u32) -> Cycles {
    let blocks_supervisor = worker + 1 == workers && workers > 1;
    Cycles(load) * workers.into() + Cycles(u64::from(worker) + u64::from(blocks_supervisor))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures that Graphcore's model gives for equal vertices.
    #[test]
    fn equal_vertices_take_the_published_time() {
        let time = |count| tile_time(&mut vec![100; count], 6).0;
        assert_eq!([0, 1, 2, 6, 7, 12, 14].map(time), [0, 600, 601, 606, 1200, 1206, 1801]);
    }

    #[test]
    fn a_long_vertex_is_not_left_until_last() {
        assert_eq!(tile_time(&mut [10, 10, 10, 10, 10, 10, 50], 6), Cycles(300));
    }
}
