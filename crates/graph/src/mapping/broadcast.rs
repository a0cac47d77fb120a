//! The layout of a vector that is broadcast along another tensor.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipusim_region::{Layout, Split, TileId};
use ipusim_vertex::DType;

use crate::{Graph, Tensor};

impl Graph {
    /// A layout for a vector of `dtype` that lies along dimension `dim` of `leader`, which is
    /// mapped. Entries that the same tiles want are dealt out over those tiles, in whole vectors.
    #[doc(hidden)]
    pub fn broadcast_layout(&self, leader: &Tensor, dim: usize, dtype: DType) -> Arc<Layout> {
        let len = leader.shape()[dim];
        if leader.is_empty() {
            return self.linear_layout(dtype, len);
        }
        let grain = dtype.vector_width().max(self.machine().store_unit_len(dtype));
        let inner: u64 = leader.shape()[dim + 1..].iter().product();

        // Where each tile starts (+1) and stops (-1) wanting entries.
        let mut changes: Vec<(u64, TileId, i32)> = Vec::new();
        for (tile, _, piece) in self.placement(leader) {
            piece.track(0).blocks(inner as i64, &mut |rows| {
                rows.align(0, len as i64, &mut |rows| {
                    let entries = rows.map(|[row]| [row % len as i64]).bounds(0);
                    changes.push((entries.start as u64 / grain * grain, tile, 1));
                    changes.push(((entries.end as u64).next_multiple_of(grain).min(len), tile, -1));
                });
            });
        }
        changes.sort_unstable();

        let mut wanting = BTreeMap::<TileId, i32>::new();
        let (mut runs, mut done) = (Vec::new(), 0);
        for (entry, tile, change) in changes {
            if entry > done {
                let split = Split::new(entry - done, grain, wanting.len() as u64, grain);
                let tiles = wanting.keys().step_by(wanting.len() / split.count() as usize);
                runs.extend(
                    split.parts().zip(tiles).map(|(part, &tile)| (tile, part.end - part.start)),
                );
                done = entry;
            }
            let count = wanting.entry(tile).or_default();
            *count += change;
            if *count == 0 {
                wanting.remove(&tile);
            }
        }
        Arc::new(Layout::from_runs(runs))
    }
}
