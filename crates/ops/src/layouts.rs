//! Layouts and placements that several ops derive from others.

use std::sync::Arc;

use ipusim_graph::{Graph, Tensor};
use ipusim_region::{Layout, Piece, TensorId, TileId};

/// `rows` tensors of one layout, one after another on each tile.
pub(crate) fn stacked(layout: &Layout, rows: u64) -> Arc<Layout> {
    let pieces = layout.pieces().map(|(tile, piece)| {
        (
            tile,
            piece
                .swapped()
                .with_dim(rows as i64, [layout.slots_on(tile) as i64, layout.len() as i64]),
        )
    });
    Arc::new(Layout::from_pieces(pieces.collect()))
}

/// The elements of `tensor` on each tile, as pieces of (order in that memory, position).
pub(crate) fn in_memory_order(graph: &Graph, tensor: &Tensor) -> Vec<(TileId, Vec<Piece>)> {
    let mut placed = graph.placement(tensor);
    sort_by_address(&mut placed);
    let shares = placed.chunk_by(|a, b| a.0 == b.0).map(|on_tile| {
        let pieces = on_tile.iter().scan(0, |next, (.., piece)| {
            *next += piece.count();
            Some(piece.swapped().packed_from(0, *next - piece.count()))
        });
        (on_tile[0].0, pieces.collect())
    });
    shares.collect()
}

/// Puts pieces of (anything, slot) in order of tile, tensor and first slot.
pub(crate) fn sort_by_address(placed: &mut [(TileId, TensorId, Piece)]) {
    let address = |(tile, tensor, piece): &(_, _, Piece)| (*tile, *tensor, piece.bounds(1).start);
    if !placed.is_sorted_by_key(address) {
        placed.sort_by_cached_key(address);
    }
}
