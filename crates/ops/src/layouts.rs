//! Layouts and placements that several ops choose, or derive from others.

mod blocks;
mod passes;

use std::sync::Arc;

use ipusim_codelets::copy;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_machine::Machine;
use ipusim_region::{KEY, Layout, Piece, Split, TensorId, TileId, VALUE};
use ipusim_vertex::DType;

pub(crate) use blocks::{layout_for, settle_for};
pub(crate) use passes::{Dims, Pass, moving};

/// With fewer tiles, the others would have too much more to do.
const LEAST_TILES_TO_SPARE_ONE: u32 = 16;

/// Roughly the cycles for a tile to copy `len` elements in runs of `run`, whose addresses differ by
/// multiples of `stride` bytes.
pub(crate) fn copy_cycles(machine: &Machine, dtype: DType, len: u64, run: u64, stride: u64) -> u64 {
    let (workers, bytes) = (u64::from(machine.workers()), run * dtype.size());
    let align = 1 << (bytes | stride | 8).trailing_zeros();
    copy::worker_cycles(len.div_ceil(run), bytes, align)
        .max(workers * copy::worker_cycles(0, 0, align))
}

/// The linear layout, but with whatever is left of a vector on a tile of its own, if one is spare.
/// Only those few elements then need the slow vertices that take any length.
pub(crate) fn in_whole_vectors(graph: &Graph, dtype: DType, len: u64) -> Arc<Layout> {
    let (tail, tiles) = (len % dtype.vector_width(), graph.tiles().count);
    let linear = graph.linear_layout(dtype, len);
    if tail == 0 || tiles < LEAST_TILES_TO_SPARE_ONE {
        return linear;
    }
    let most = (linear.blocks().len() as u64).min(u64::from(tiles) - 1);
    let parts = Split::new(len - tail, dtype.vector_width(), most, 1).parts();
    let lens = parts.map(|part| part.end - part.start).chain([tail]);
    Arc::new(Layout::from_runs(graph.tiles().iter().zip(lens)))
}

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
            Some(piece.swapped().packed_from(KEY, *next - piece.count()))
        });
        (on_tile[0].0, pieces.collect())
    });
    shares.collect()
}

/// How many of the first elements of `tensor`, which is mapped, are neighbours in memory.
pub(crate) fn first_run(graph: &Graph, tensor: &Tensor) -> u64 {
    let mut pieces = graph.placement(tensor).into_iter().map(|(.., piece)| piece.sorted_by(KEY));
    pieces.find(|piece| piece.base[KEY] == 0).as_ref().map_or(1, Piece::run_len) as u64
}

/// Puts pieces of (anything, slot) in order of tile, tensor and first slot.
pub(crate) fn sort_by_address(placed: &mut [(TileId, TensorId, Piece)]) {
    let address =
        |(tile, tensor, piece): &(_, _, Piece)| (*tile, *tensor, piece.bounds(VALUE).start);
    if !placed.is_sorted_by_key(address) {
        placed.sort_by_cached_key(address);
    }
}
