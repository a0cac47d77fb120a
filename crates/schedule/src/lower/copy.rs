//! Copies from view to view.

use ipusim_graph::Tensor;
use ipusim_graph::internal::*;
use ipusim_machine::Bytes;
use ipusim_region::{KEY, Piece, TensorId, TileId, foresee};

use super::Lowering;
use super::traffic::{SourcePiece, Traffic};
use crate::Place;

/// A copy of fewer pieces is not worth cutting up, while there are other steps to lower.
const LEAST_PIECES_A_THREAD: usize = 1 << 16;

impl Lowering<'_> {
    /// `sources` names the replica that each replica copies from, unless it is its own.
    pub(super) fn copy(&mut self, from: &Tensor, to: &Tensor, sources: Option<&[Option<u32>]>) {
        let (graph, size) = (self.graph, to.dtype().size());
        if sources.map_or(from.same_elements(to), |sources| sources.iter().all(Option::is_none)) {
            return;
        }
        // Every transfer reads memory as it was, so a copy onto its own source goes by way of scratch.
        let is_staged = from.overlaps(to);
        let mut second = Traffic::new(self, None);
        let map = from.view().mapper();
        let sources_of = |piece, emit: &mut dyn FnMut(SourcePiece)| {
            map(piece, &mut |tensor, piece| {
                graph
                    .layout(tensor)
                    .locate(piece, &mut |tile, piece| emit(source_piece(tensor, tile, piece)));
            });
        };
        let destinations = graph.placement(to).into_iter();
        let mut destinations =
            Vec::from_iter(destinations.map(|(tile, tensor, piece)| {
                (Place { buffer: tensor.into(), tile }, piece.swapped())
            }));
        foresee(destinations.len(), |index| sources_of(destinations[index].1.clone(), &mut drop));
        if is_staged {
            for (place, piece) in &mut destinations {
                let tile = place.tile;
                let offset = self.scratch[0].take(tile, Bytes(piece.count() as u64 * size));
                let staged = piece
                    .map(|[slot, position]| [slot, position, slot])
                    .packed_from(KEY, (offset.0 / size) as i64);
                let scratch = Place { buffer: self.buffers.scratch(0), tile };
                second.send(
                    *place,
                    size,
                    &[SourcePiece::new(scratch, staged.map(|[at, _, slot]| [slot, at]))],
                );
                (*place, *piece) = (scratch, staged.map(|[at, position, _]| [at, position]));
            }
        }
        let (jobs, mut typical) = (destinations.len(), 1);
        if let Some((_, piece)) = destinations.get(jobs / 2) {
            sources_of(piece.clone(), &mut |_| typical += 1);
        }
        let least = LEAST_PIECES_A_THREAD.div_ceil(typical);
        let first = Traffic::of_jobs((self, sources), (jobs, least), |traffic, part| {
            let mut source_pieces = Vec::new();
            for (place, piece) in &destinations[part] {
                source_pieces.clear();
                sources_of(piece.clone(), &mut |source_piece| source_pieces.push(source_piece));
                traffic.send(*place, size, &source_pieces);
            }
        });
        self.work.before = first.finish(self, "", "");
        self.work.after = second.finish(self, "/unstage", "/unstage");
    }

    /// The two tensors of a pair have one layout, so each tile copies its block as one run.
    pub(super) fn hand_over(&mut self, pairs: &[[Tensor; 2]]) {
        let mut traffic = Traffic::new(self, None);
        for pair in pairs {
            let [from, to] = pair.each_ref().map(|x| x.view().whole_tensor().expect("it is whole"));
            let (layout, size) = (self.graph.layout(to), pair[0].dtype().size());
            self.work.footprints.entry(from).or_default().reads = true;
            self.work.footprints.entry(to).or_default().written = layout.len();
            for &(tile, slots) in layout.blocks() {
                let block = source_piece(from, tile, Piece::run([0, 0], slots as i64));
                traffic.send(Place { buffer: to.into(), tile }, size, &[block]);
            }
        }
        self.work.before = traffic.finish(self, "", "");
    }
}

pub(super) fn source_piece(tensor: TensorId, tile: TileId, piece: Piece) -> SourcePiece {
    SourcePiece::new(Place { buffer: tensor.into(), tile }, piece)
}
