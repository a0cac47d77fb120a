//! Finds which way a tensor runs in memory.

use std::collections::BTreeMap;

use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_region::{Dim, KEY, Piece, VALUE};

/// A longer run is not the width of a layout's groups, but just as much as a tile has.
pub(super) const LONGEST_GROUP: u64 = 64;

/// The positions of a tensor that are neighbours in memory: `len` of them, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grouping {
    pub step: u64,
    pub len: u64,
    /// The runs start afresh after so many steps, which need not be a multiple of `len`.
    pub extent: u64,
    /// The step from one run to the next in memory, and the runs that follow each other so.
    pub stack: Option<(u64, u64)>,
}

impl Grouping {
    /// Runs of `len` along one axis of `tensor`.
    pub fn along(tensor: &Tensor, axis: usize, len: u64) -> Self {
        let (step, extent) = (tensor.shape()[axis + 1..].iter().product(), tensor.shape()[axis]);
        Self { step, len, extent, stack: None }
    }

    /// That of most of `tensor`, which is mapped, unless most of it is not contiguous.
    pub fn of(graph: &Graph, tensor: &Tensor) -> Option<Self> {
        let pieces = graph.placement(tensor).into_iter().map(|(.., piece)| piece.sorted_by(VALUE));
        let is_run = |dim: &Dim<2>| dim.step[VALUE] == 1 && dim.step[KEY] > 0;
        let mut pieces =
            Vec::from_iter(pieces.filter(|piece| piece.dims.last().is_some_and(is_run)));
        if 2 * pieces.iter().map(|piece| piece.count() as u64).sum::<u64>() < tensor.len() {
            return None;
        }
        let run = |piece: &Piece| piece.dims[piece.dims.len() - 1];
        let step = keep_commonest(&mut pieces, |piece| run(piece).step[KEY] as u64)?;
        let len = keep_commonest(&mut pieces, |piece| run(piece).len as u64)?;

        // Groups may run on across dimensions, as when a product has flattened its rows.
        let places = (0..tensor.rank()).map(|dim| tensor.shape()[dim..].iter().product::<u64>());
        let extents = places.filter(|place| place.is_multiple_of(step)).map(|place| place / step);
        let in_phase = |&extent: &u64| {
            let starts = pieces.iter().map(|piece| piece.base[KEY] as u64 / step % extent);
            (
                starts.filter(|start| len <= LONGEST_GROUP && start.is_multiple_of(len)).count(),
                extent,
            )
        };
        let extent = extents.filter(|&extent| extent >= len).max_by_key(in_phase)?;
        let stack = match pieces[0].dims[..] {
            [.., next, _] if next.step[VALUE] == len as i64 && next.step[KEY] > 0 => {
                Some((next.step[KEY] as u64, next.len as u64))
            }
            _ => None,
        };
        Some(Self { step, len, extent, stack })
    }
}

/// The key that the most elements have. The pieces with other keys go.
fn keep_commonest(pieces: &mut Vec<Piece>, key: impl Fn(&Piece) -> u64) -> Option<u64> {
    let mut elements = BTreeMap::<u64, i64>::new();
    pieces.iter().for_each(|piece| *elements.entry(key(piece)).or_default() += piece.count());
    let (commonest, _) = elements.into_iter().max_by_key(|&(_, count)| count)?;
    pieces.retain(|piece| key(piece) == commonest);
    Some(commonest)
}

#[cfg(test)]
mod tests {
    use ipusim_diagnostic::Result;
    use ipusim_graph::Map;
    use ipusim_machine::Machine;
    use ipusim_region::TileId;
    use ipusim_vertex::DType::F16;

    use super::*;

    #[test]
    fn groupings_are_read_off_the_storage() -> Result<()> {
        let mut graph = Graph::new(Machine::named("gc2")?);
        let stored = graph.tensor("t", F16, &[5, 7, 100, 16])?;
        graph.map(&stored, Map::Tile(TileId(0)))?;
        let grouped = stored.transpose(&[0, 1, 3, 2])?.reshape(&[5, 112, 100])?;
        let of = |view: &Tensor| Grouping::of(&graph, view).map(|x| (x.step, x.len, x.stack));
        assert_eq!(of(&grouped), Some((100, 16, Some((1, 100)))));
        assert_eq!(of(&grouped.slice(1, ..101)?), of(&grouped));
        assert_eq!(of(&grouped.slice(0, 0..0)?), None);
        assert_eq!(of(&stored.index(3, 0)?), None);
        Ok(())
    }
}
