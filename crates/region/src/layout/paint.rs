//! Layouts from claims that may overlap, where the last claim wins.
//!
//! The claims become boxes in one radix. The whole tensor is cut along their faces until each cell
//! has one box on top, or none, which is the error. Cuts that turned out not to matter are then
//! undone by joining neighbours, so the layout's size follows the picture and not the claims.

use std::ops::{ControlFlow, Range};

use crate::boxes::intersects;
use crate::cover::Tiling;
use crate::digits::PerAxis;
use crate::{Layout, Pattern, Piece, TileId};

/// Why claims make no layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayoutError {
    /// No claim names the element at this index.
    Unclaimed(u64),
}

type Cell = (TileId, PerAxis<Range<i64>>);

impl Layout {
    /// Gives each of `len` elements to the tile of the last claim that names its index.
    /// A tile keeps its elements in row-major order as far as they form boxes.
    pub fn painted(len: u64, claims: &[(TileId, Pattern)]) -> Result<Self, LayoutError> {
        if len == 0 {
            return Ok(Self::from_pieces(Vec::new()));
        }
        let whole = Pattern::run([0], len as i64);
        let patterns = claims.iter().map(|(_, pattern)| pattern);
        let tiling = Tiling::new(patterns.chain([&whole]), 0);
        let claimed = tiling.owners.partition_point(|&owner| owner < claims.len());

        let mut cells: Vec<Cell> = Vec::new();
        for part in claimed..tiling.boxes.len() {
            let region = tiling.boxes.get(part);
            let layers = (0..claimed).filter(|&layer| intersects(tiling.boxes.get(layer), region));
            let hole =
                tiling.boxes.overlay(region, &layers.collect::<Vec<_>>(), &mut |cell, top| {
                    let Some(top) = top else {
                        return ControlFlow::Break(
                            tiling.index_of(cell.iter().map(|side| side.start)),
                        );
                    };
                    cells.push((claims[tiling.owners[top]].0, cell.iter().cloned().collect()));
                    ControlFlow::Continue(())
                });
            if let ControlFlow::Break(index) = hole {
                return Err(LayoutError::Unclaimed(index as u64));
            }
        }

        join_neighbours(&mut cells, tiling.digits.rank());
        let mut pieces: Vec<(TileId, Piece)> = Vec::with_capacity(cells.len());
        for (tile, sides) in cells {
            let corner = Piece::point([tiling.index_of(sides.iter().map(|side| side.start)); 2]);
            let piece = sides.iter().enumerate().fold(corner, |piece, (axis, side)| {
                piece.with_dim(side.end - side.start, [tiling.digits.place(axis); 2])
            });
            pieces.push((tile, piece));
        }
        pieces.sort_unstable_by_key(|(_, piece)| piece.base);
        Ok(Self::packed(pieces))
    }
}

/// Joins cells of one tile that together make a box, until none do.
fn join_neighbours(cells: &mut Vec<Cell>, rank: usize) {
    loop {
        let before = cells.len();
        for axis in (0..rank).rev() {
            let others = |cell: &Cell| {
                let sides = cell.1.iter().enumerate().filter(|&(other, _)| other != axis);
                (cell.0, sides.map(|(_, side)| (side.start, side.end)).collect::<PerAxis<_>>())
            };
            cells.sort_by_cached_key(|cell| (others(cell), cell.1[axis].start));
            cells.dedup_by(|next, cell| {
                let joins = cell.1[axis].end == next.1[axis].start && others(cell) == others(next);
                if joins {
                    cell.1[axis].end = next.1[axis].end;
                }
                joins
            });
        }
        if cells.len() == before || rank == 1 {
            return;
        }
    }
}
