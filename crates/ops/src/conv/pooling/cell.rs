//! The boxes of activations that a pooling's tiles work on, and the choice of those tiles.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use ipusim_codelets::conv::pool::AXES;
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, Graph, RegionPiece, Tensor};
use ipusim_region::{Layout, Piece, Split, TileId, in_parts};
use rustc_hash::FxHashMap;

use super::plan::Band;
use crate::conv::axis::len;

/// Fewer cells are located before another thread could wake.
const CELLS_A_THREAD: usize = 64;

/// A box of a tensor of `[batch, channels, x, y, z]`.
#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub band: Band,
    pub samples: Range<u64>,
    pub field: [Range<u64>; AXES],
}

impl Cell {
    pub fn groups(&self) -> u64 {
        len(&self.band.channels) / self.band.width
    }

    /// Itself in at most so many parts, cut along its longest side.
    pub fn cut(self, parts: u64) -> impl Iterator<Item = Self> {
        let axis = (0..AXES).max_by_key(|&axis| len(&self.field[axis])).expect("it has axes");
        let (first, side) = (self.field[axis].start, len(&self.field[axis]));
        Split::new(side, 1, parts, 1).parts().map(move |part| {
            let mut cell = self.clone();
            cell.field[axis] = first + part.start..first + part.end;
            cell
        })
    }

    /// Its elements as (place in `[group][sample][x][y][z][channel]`, position in the tensor).
    fn piece(&self, shape: &[u64]) -> Piece {
        let stride = |dim: usize| shape[dim + 1..].iter().product::<u64>();
        let ([x, y, z], Band { channels, width }) = (&self.field, &self.band);
        let sides = [&self.samples, channels, x, y, z];
        let first: u64 = sides.iter().enumerate().map(|(dim, side)| side.start * stride(dim)).sum();
        let loops = [4, 3, 2, 0].map(|dim| (len(sides[dim]), stride(dim)));
        let loops = [(*width, stride(1))].into_iter().chain(loops);
        loops.chain([(self.groups(), width * stride(1))]).fold(
            Piece::point([0, first as i64]),
            |piece, (len, stride)| {
                let inner = piece.count();
                piece.with_dim(len as i64, [inner, stride as i64])
            },
        )
    }

    /// Its elements of `tensor`, in the order in which a vertex takes them.
    pub fn edge(&self, set: &mut ComputeSet, tensor: &Tensor) -> Edge {
        let mut pieces = Vec::new();
        tensor.view().map(self.piece(tensor.shape()), &mut |tensor, piece| {
            pieces.push(RegionPiece { tensor, tile: None, piece });
        });
        set.region(tensor.dtype(), pieces)
    }
}

/// The layout that keeps each of `cells`, which cover `shape`, on its tile.
pub(super) fn layout(
    cells: impl Iterator<Item = Cell>,
    tiles: &[TileId],
    shape: &[u64],
) -> Arc<Layout> {
    let cells = tiles.iter().zip(cells);
    let filled = cells.filter(|(_, cell)| cell.field.iter().all(|side| !side.is_empty()));
    Arc::new(Layout::packed(filled.map(|(&tile, cell)| (tile, cell.piece(shape))).collect()))
}

/// For each of `cells` in turn, the free one of `tiles` that holds most of it in
/// `tensor`; or else the free one that holds least of `tensor` (PopLibs).
pub(super) fn nearest_tiles(
    graph: &Graph,
    tensor: &Tensor,
    cells: impl Iterator<Item = Cell>,
    tiles: &[TileId],
) -> Vec<TileId> {
    let (whole, cells) = (graph.layout_of(tensor), Vec::from_iter(cells));
    let holders =
        in_parts(cells.len(), CELLS_A_THREAD, |part| holders(graph, tensor, &cells[part]));
    let mut emptiest = tiles.to_vec();
    emptiest.sort_by_key(|&tile| whole.slots_on(tile));
    let mut spare = emptiest.iter().copied();
    let mut is_free = vec![false; tiles.last().map_or(0, |last| last.index() + 1)];
    tiles.iter().for_each(|tile| is_free[tile.index()] = true);
    let nearest = |held: Vec<(TileId, i64)>| {
        let free = held.into_iter().filter(|(tile, _)| is_free.get(tile.index()) == Some(&true));
        let fullest = free.max_by_key(|&(tile, count)| (count, Reverse(tile))).map(|most| most.0);
        // Only the bands of a plan that cuts nothing can outnumber the tiles.
        let tile = fullest.or_else(|| spare.find(|tile| is_free[tile.index()]));
        let tile = tile.unwrap_or(emptiest[0]);
        is_free[tile.index()] = false;
        tile
    };
    holders.into_iter().flatten().map(nearest).collect()
}

/// For each of `cells`, the tiles that hold some of it in `tensor`, and how many elements.
fn holders(graph: &Graph, tensor: &Tensor, cells: &[Cell]) -> Vec<Vec<(TileId, i64)>> {
    let (map, mut held) = (tensor.view().mapper(), FxHashMap::<TileId, i64>::default());
    let of_cell = |cell: &Cell| {
        map(cell.piece(tensor.shape()), &mut |id, piece| {
            let mut count = |tile, piece: Piece| *held.entry(tile).or_default() += piece.count();
            graph.layout(id).locate(piece, &mut count);
        });
        held.drain().collect()
    };
    cells.iter().map(of_cell).collect()
}
