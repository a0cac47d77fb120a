//! A layout with no gaps, from a view that may have some.

use ipusim_region::{KEY, Layout, Pattern, Piece, TensorId, TileId, first_overlap};

/// Renumbers the slots of pieces of (slot, index) so that each tile's count from 0. The pieces
/// of one tensor keep their exact order if they leave no gap, since work that then pairs the
/// old memory with the new needs no copy.
pub(super) fn compact(mut pieces: Vec<(TileId, TensorId, Piece)>) -> Layout {
    pieces.sort_by_cached_key(|(tile, tensor, piece)| (*tile, *tensor, piece.bounds(KEY).start));
    let mut renumbered = Vec::with_capacity(pieces.len());
    for on_tile in pieces.chunk_by(|a, b| a.0 == b.0) {
        let mut next = 0;
        for group in on_tile.chunk_by(|a, b| a.1 == b.1) {
            let shift = is_solid(group).then(|| next - group[0].2.bounds(KEY).start);
            for (tile, _, piece) in group {
                let moved = match shift {
                    Some(shift) => piece.clone().shifted(KEY, shift),
                    None => with_repeats_outermost(piece).packed_from(KEY, next),
                };
                next += piece.count();
                renumbered.push((*tile, moved));
            }
        }
    }
    Layout::from_pieces(renumbered)
}

/// Each repeat of a broadcast then keeps its runs.
fn with_repeats_outermost(piece: &Piece) -> Piece {
    let (mut piece, slots) = (piece.clone(), piece.bounds(KEY));
    let repeats = piece.dims.iter_mut().filter(|dim| dim.step[KEY] == 0);
    repeats.for_each(|dim| dim.step[KEY] = (slots.end - slots.start).max(2));
    piece
}

/// Whether the pieces, in order of their first slots, fill a range of slots, each once.
fn is_solid(group: &[(TileId, TensorId, Piece)]) -> bool {
    let slots: Vec<Pattern> =
        group.iter().map(|(.., piece)| piece.map(|[slot, _]| [slot])).collect();
    let end = slots.iter().map(|slots| slots.bounds(KEY).end).max().unwrap_or(0);
    slots.iter().map(Pattern::count).sum::<i64>() == end - slots[0].bounds(KEY).start
        && first_overlap(&slots, slots.len(), |_, _, _| true).is_none()
}
