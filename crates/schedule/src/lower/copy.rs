//! Copies from view to view.

use ipusim_graph::Tensor;
use ipusim_machine::Bytes;
use ipusim_region::{Piece, TensorId, TileId, foresee};

use super::Lowering;
use super::traffic::{Parcel, Traffic};
use crate::Place;

impl Lowering<'_> {
    /// `sources` names the replica that each replica copies from, unless it is its own.
    pub(super) fn copy(&mut self, from: &Tensor, to: &Tensor, sources: Option<&[Option<u32>]>) {
        let (graph, size) = (self.graph, to.dtype().size());
        if sources.map_or(from.same_elements(to), |sources| sources.iter().all(Option::is_none)) {
            return;
        }
        // Every transfer reads memory as it was, so a copy onto its own source goes by way of scratch.
        let is_staged = from.overlaps(to);
        let (mut first, mut second) = (Traffic::new(self, sources), Traffic::new(self, None));
        let map = from.view().mapper();
        let sources_of = |piece, emit: &mut dyn FnMut(Parcel)| {
            map(piece, &mut |tensor, piece| {
                graph
                    .layout(tensor)
                    .locate(piece, &mut |tile, piece| emit(parcel(tensor, tile, piece)));
            });
        };
        let (destinations, mut parcels) = (graph.placement(to), Vec::new());
        foresee(destinations.len(), |index| sources_of(destinations[index].2.swapped(), &mut drop));
        for (tile, tensor, piece) in destinations {
            let mut place = Place { buffer: tensor.into(), tile };
            let mut piece = piece.swapped();
            if is_staged {
                let offset = self.scratch.take(tile, Bytes(piece.count() as u64 * size));
                let staged = piece
                    .map(|[slot, position]| [slot, position, slot])
                    .packed_from(0, (offset.0 / size) as i64);
                let scratch = Place { buffer: self.scratch.buffer, tile };
                second.send(
                    place,
                    size,
                    &[Parcel::new(scratch, staged.map(|[at, _, slot]| [slot, at]))],
                );
                (place, piece) = (scratch, staged.map(|[at, position, _]| [at, position]));
            }
            parcels.clear();
            sources_of(piece, &mut |parcel| parcels.push(parcel));
            first.send(place, size, &parcels);
        }
        self.work.before = first.finish(self, "", "");
        self.work.after = second.finish(self, "/unstage", "/unstage");
    }
}

pub(super) fn parcel(tensor: TensorId, tile: TileId, piece: Piece) -> Parcel {
    Parcel::new(Place { buffer: tensor.into(), tile }, piece)
}
