//! Where a tile's addresses lie in the arena, which leaves out the gaps that are never used.

use std::ops::Range;

use ipusim_machine::Bytes;
use ipusim_region::TileId;
use smallvec::SmallVec;

/// Stretches start on cache lines, so that threads share none and addresses keep their alignment.
const LINE: Bytes = Bytes(64);
/// A smaller gap is not worth a further stretch to search through.
const LEAST_GAP: Bytes = Bytes(1024);

/// Addresses that are used, and the offset of the first.
type Stretch = (Range<Bytes>, Bytes);

/// The stretches of each tile, in order.
pub(crate) struct Packing(Vec<SmallVec<[Stretch; 4]>>);

impl Packing {
    /// The packing of some blocks, and its size.
    pub fn new(blocks: impl Iterator<Item = (TileId, Range<Bytes>)>) -> (Self, Bytes) {
        let mut tiles = Vec::<SmallVec<[Stretch; 4]>>::new();
        for (tile, block) in blocks {
            tiles.resize(tiles.len().max(tile.index() + 1), SmallVec::new());
            let (own, start) = (&mut tiles[tile.index()], Bytes(block.start.0 / LINE.0 * LINE.0));
            let first = own.partition_point(|(used, _)| used.end + LEAST_GAP < start);
            let near = own.partition_point(|(used, _)| used.start <= block.end + LEAST_GAP);
            if first == near {
                own.insert(first, (start..block.end, Bytes::ZERO));
            } else {
                own[first].0 = start.min(own[first].0.start)..block.end.max(own[near - 1].0.end);
                own.drain(first + 1..near);
            }
        }
        let mut size = Bytes::ZERO;
        for (used, offset) in tiles.iter_mut().flatten() {
            *offset = size;
            size += (used.end - used.start).round_up(LINE);
        }
        (Self(tiles), size)
    }

    /// The offset of the start of one of the blocks.
    #[inline]
    pub fn offset(&self, tile: TileId, address: Bytes) -> Bytes {
        let own = &self.0[tile.index()];
        let (used, offset) = &own[own.partition_point(|(used, _)| used.start <= address) - 1];
        *offset + (address - used.start)
    }
}
