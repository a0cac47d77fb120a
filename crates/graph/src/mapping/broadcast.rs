//! The layout of a tensor that is broadcast over another.
//!
//! It is that of the larger tensor's first copy of it, so each tile finds its part in the order that
//! it wants, in whole runs. If no other tile wants that part, it stays there. Otherwise it is shared
//! out in chunks, to tiles that want another part: the exchange puts what it brings in place, but a
//! chunk that a tile has already would take a copy.

use std::sync::Arc;

use ipusim_region::{KEY, Layout, Piece, Split, TileId, VALUE};
use ipusim_vertex::DType;

use crate::internal::*;
use crate::{Graph, Tensor};

/// Each chunk is a message for every tile that wants it, and each message takes exchange code.
const MOST_CHUNKS: u64 = 16;

#[doc(hidden)]
#[easy_ext::ext(GraphBroadcastExt)]
pub impl Graph {
    /// A layout for a vector of `dtype` that lies along dimension `dim` of `leader`, which is
    /// mapped. Entries that the same tiles want are shared out in whole vectors.
    fn broadcast_layout(&self, leader: &Tensor, dim: usize, dtype: DType) -> Arc<Layout> {
        let mut shape = vec![1; leader.rank()];
        shape[dim] = leader.shape()[dim];
        self.layout_across(leader, &shape, dtype, 1)
    }

    /// A layout for a tensor of `dtype` whose `shape` is that of `leader`, which is mapped, but for
    /// dimensions of 1. It is cut into no chunks of fewer than `least` elements.
    fn layout_across(
        &self,
        leader: &Tensor,
        shape: &[u64],
        dtype: DType,
        least: u64,
    ) -> Arc<Layout> {
        let len = shape.iter().product();
        if leader.is_empty() {
            return self.linear_layout(dtype, len);
        }
        let (repeated, kept): (Vec<usize>, Vec<usize>) =
            (0..shape.len()).partition(|&dim| shape[dim] == 1);
        let by_copy = leader.transpose(&[&repeated[..], &kept].concat()).expect("it is an order");
        let first = (0..repeated.len()).try_fold(by_copy.clone(), |view, _| view.index(0, 0));
        let first = self.layout_of(&first.expect("the leader is not empty"));

        let copies = leader.len() / len;
        let ways = u64::from(self.tiles().count) / first.blocks().len() as u64;
        let ways = ways.min(copies).min(MOST_CHUNKS);
        if ways <= 1 {
            return first;
        }
        let grain = dtype.vector_width().max(self.machine().store_unit_len(dtype));
        let mut pieces =
            Vec::from_iter(first.pieces().map(|(tile, piece)| (tile, piece.swapped())));
        pieces.sort_by_key(|&(tile, _)| tile);
        let map = by_copy.view().mapper();
        let tile_of = |copy: u64, index: i64| {
            let mut found = TileId(0);
            map(Piece::point([0, (copy * len) as i64 + index]), &mut |tensor, point| {
                self.layout(tensor).locate(point, &mut |tile, _| found = tile);
            });
            found
        };
        // Each chunk's slots and pieces, and a tile that wants it.
        let (mut chunks, mut homes, mut most, mut is_shared) = (Vec::new(), Vec::new(), 0, false);
        for on_tile in pieces.chunk_by(|a, b| a.0 == b.0) {
            let split = Split::new(first.slots_on(on_tile[0].0), grain, ways, least);
            most = most.max(split.count() as usize);
            for (number, slots) in (0..).zip(split.parts()) {
                let (slots, mut parts) = (slots.start as i64..slots.end as i64, Vec::new());
                for (_, piece) in on_tile {
                    piece.clip(KEY, slots.clone(), &mut |part| parts.push(part));
                }
                let Some(start) = parts.first().map(|part| part.base[VALUE]) else { continue };
                is_shared |= tile_of(copies - 1, start) != on_tile[0].0;
                homes.push(tile_of(number * copies / split.count(), start));
                chunks.push((slots, parts));
            }
        }
        if !is_shared {
            return first;
        }
        homes.rotate_left(most.min(chunks.len()));

        let (mut used, mut shared) = (vec![0; self.num_tiles() as usize], Vec::new());
        for ((slots, parts), home) in chunks.into_iter().zip(homes) {
            // A ragged chunk must not put a later one out of step.
            let used = &mut used[home.0 as usize];
            let shift = u64::next_multiple_of(*used, grain) as i64 - slots.start;
            *used = (slots.end + shift) as u64;
            shared.extend(parts.into_iter().map(|part| (home, part.shifted(KEY, shift))));
        }
        Arc::new(Layout::from_pieces(shared))
    }
}
