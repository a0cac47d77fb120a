//! Finds which axis of an operand lies innermost in memory, and changes it by transposing blocks.

use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::{ComputeSet, Edge, Graph, RegionPiece, Tensor};
use ipusim_region::{Layout, Piece, Split, TileId, View};
use num_integer::Integer;

use super::homes::{id_of, signed};
use crate::layouts::in_memory_order;
use crate::regroup::add_transposes;

/// The longest side of a block that is transposed whole, and what a longer one is cut down to.
const LONGEST_SIDE: u64 = 64;
const USUAL_SIDE: u64 = 16;

/// An axis, and how many of its entries are neighbours in memory.
pub(crate) type Run = (usize, u64);

/// The grouping of each of `axes`, innermost first, judged by the start of `tensor`, which is mapped.
pub(crate) fn groupings<const N: usize>(
    graph: &Graph,
    tensor: &Tensor,
    axes: [usize; N],
) -> [u64; N] {
    let shape = tensor.shape();
    let mut group = Piece::point([0, 0]);
    axes.map(|axis| {
        let (area, stride) = (group.count(), shape[axis + 1..].iter().product::<u64>() as i64);
        if tensor.is_empty() {
            return 1;
        }
        let line = group.clone().with_dim(shape[axis] as i64, [area, stride]);
        let grouping =
            (contiguous_prefix(graph, tensor, line) / area as u64).max(1).gcd(&shape[axis]);
        group = group.clone().with_dim(grouping as i64, [area, stride]);
        grouping
    })
}

/// How many of the first places of a piece of (place, position) are in consecutive slots.
fn contiguous_prefix(graph: &Graph, tensor: &Tensor, line: Piece) -> u64 {
    let (mut found, mut prefix) = (Vec::new(), line.count());
    tensor.view().map(line, &mut |id, piece| {
        graph
            .layout(id)
            .locate(piece, &mut |tile, piece| found.push((id, tile, piece.sorted_by(0))));
    });
    found.sort_unstable_by_key(|(.., piece)| piece.base[0]);
    let home = |(id, tile, piece): &(_, _, Piece)| (*id, *tile, piece.base[1] - piece.base[0]);
    for part in &found {
        let (.., piece) = part;
        let astray =
            piece.dims.iter().filter(|dim| dim.step[0] != dim.step[1]).map(|dim| dim.step[0]);
        let first_astray = if home(part) == home(&found[0]) { astray.min() } else { Some(0) };
        prefix = first_astray.map_or(prefix, |offset| prefix.min(piece.base[0] + offset));
    }
    prefix as u64
}

/// The axis that lies innermost in `tensor`, which is mapped, if any does.
pub(crate) fn innermost(graph: &Graph, tensor: &Tensor) -> Option<Run> {
    let runs = (0..tensor.rank()).map(|axis| (axis, groupings(graph, tensor, [axis])[0]));
    runs.into_iter().find(|&(_, len)| len > 1)
}

/// Where blocks are transposed.
#[derive(Clone, Copy)]
pub(crate) enum Venue<'a> {
    /// Each on the tile that has its first element.
    Home,
    /// Evenly over these tiles.
    Spread(&'a [TileId]),
}

/// A copy of `tensor` with `wanted` innermost, made by vertices in `set`; or `tensor` itself if
/// that axis is innermost already, or either run is not whole vectors.
pub(crate) fn regrouped(
    graph: &mut Graph,
    set: &mut ComputeSet,
    tensor: &Tensor,
    mut wanted: Run,
    venue: Venue,
) -> Result<Tensor> {
    let (dtype, vector) = (tensor.dtype(), tensor.dtype().vector_width());
    let in_vectors = |len: u64| len.is_multiple_of(vector);
    let present = innermost(graph, tensor);
    let Some(mut present) =
        present.filter(|&(axis, len)| axis != wanted.0 && in_vectors(len) && in_vectors(wanted.1))
    else {
        return Ok(tensor.clone());
    };
    for side in [&mut present.1, &mut wanted.1].into_iter().filter(|side| **side > LONGEST_SIDE) {
        *side = side.gcd(&USUAL_SIDE);
    }
    match venue {
        Venue::Home => {
            let [_, stacked] = groupings(graph, tensor, [present.0, wanted.0]);
            wanted.1 =
                Some(wanted.1.gcd(&stacked)).filter(|&len| in_vectors(len)).unwrap_or(wanted.1);
        }
        // Smaller blocks, while that brings in more tiles.
        Venue::Spread(tiles) => {
            while 2 * tensor.len() / (present.1 * wanted.1) <= tiles.len() as u64 {
                let sides = [&mut present.1, &mut wanted.1].into_iter();
                let Some(side) = sides.filter(|side| side.is_multiple_of(2 * vector)).max() else {
                    break;
                };
                *side /= 2;
            }
        }
    }

    let area = (present.1 * wanted.1) as i64;
    let before = blocks(tensor.view(), wanted, present)?;
    let shares = share_blocks(graph, &Tensor::from_view(before.clone(), dtype), venue)?;
    let out = graph.tensor(graph.label("regrouped"), dtype, tensor.shape())?;
    let (after, mut placed) = (blocks(out.view(), present, wanted)?, Vec::new());
    let elements = |blocks: &Piece| blocks.map(|at| at.map(|n| n * area)).with_dim(area, [1, 1]);
    let (map_before, map_after) = (before.mapper(), after.mapper());
    for (tile, pieces) in shares {
        for piece in &pieces {
            map_after(elements(piece), &mut |_, piece| placed.push((tile, piece)));
        }
        let count = pieces.iter().map(|piece| piece.count() as u64).sum();
        add_transposes(graph, set, (tile, count), dtype, (wanted.1, present.1), |set, part| {
            let mut found = Vec::new();
            for piece in &pieces {
                piece.clip(0, signed(part), &mut |piece| {
                    map_before(
                        elements(&piece.shifted(0, -(part.start as i64))),
                        &mut |tensor, piece| {
                            found.push(RegionPiece { tensor, tile: None, piece });
                        },
                    );
                });
            }
            let [first, len] = [part.start, part.end - part.start].map(|n| n * area as u64);
            [set.region(dtype, found), Edge::slots(id_of(&out), dtype, tile, first, len)]
        })?;
    }
    graph.offer_layout(&out, &Arc::new(Layout::from_pieces(placed)));
    Ok(out)
}

/// `view` as `[blocks along each axis…, rows, columns]`.
fn blocks(view: &View, rows: Run, columns: Run) -> Result<View> {
    let side = |axis| [rows, columns].iter().find(|run| run.0 == axis).map_or(1, |run| run.1);
    let sizes =
        view.shape().iter().enumerate().flat_map(|(axis, len)| [len / side(axis), side(axis)]);
    let (rank, sides) = (view.shape().len(), [2 * rows.0 + 1, 2 * columns.0 + 1]);
    let order = Vec::from_iter((0..2 * rank).filter(|dim| !sides.contains(dim)).chain(sides));
    view.reshape(&Vec::from_iter(sizes))?.transpose(&order)
}

/// Each tile's blocks, as pieces of (order on the tile, number).
fn share_blocks(graph: &Graph, blocks: &Tensor, venue: Venue) -> Result<Vec<(TileId, Vec<Piece>)>> {
    let corners = blocks.index(blocks.rank() - 1, 0)?.index(blocks.rank() - 2, 0)?;
    Ok(match venue {
        Venue::Home => in_memory_order(graph, &corners),
        Venue::Spread(tiles) => {
            let parts = Split::new(corners.len(), 1, tiles.len() as u64, 1).parts();
            let runs = parts.map(|part| {
                vec![Piece::run([0, part.start as i64], (part.end - part.start) as i64)]
            });
            tiles.iter().copied().zip(runs).collect()
        }
    })
}

#[cfg(test)]
mod tests {
    use ipusim_graph::Map;
    use ipusim_machine::Machine;
    use ipusim_vertex::DType::F16;

    use super::*;
    use crate::conv::indexing::{GROUPS, INNER, OUTER};

    #[test]
    fn groupings_are_read_off_the_storage() -> Result<()> {
        let mut graph = Graph::new(Machine::named("gc2")?);
        let mut stored = |shape: &[u64]| {
            let tensor = graph.tensor("t", F16, shape)?;
            graph.map(&tensor, Map::Tile(TileId(0))).map(|()| tensor)
        };
        let activations =
            stored(&[5, 7, 100, 101, 102, 4, 16])?.transpose(&[0, 5, 2, 1, 6, 3, 4])?;
        let activations = activations.reshape(&[20, 100, 112, 101, 102])?;
        let weights = stored(&[5, 6, 7, 10, 11, 4, 8, 16])?.transpose(&[0, 5, 1, 6, 2, 7, 3, 4])?;
        let weights = weights.reshape(&[20, 48, 112, 10, 11])?;
        assert_eq!(groupings(&graph, &activations, [INNER, GROUPS]), [16, 4]);
        assert_eq!(groupings(&graph, &weights, [INNER, OUTER, GROUPS]), [16, 8, 4]);
        assert_eq!(innermost(&graph, &weights), Some((INNER, 16)));
        assert_eq!(groupings(&graph, &weights.slice(0, 0..0)?, [INNER]), [1]);
        Ok(())
    }
}
