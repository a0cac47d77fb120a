//! Transfers, as a replay needs them.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use ipusim_machine::Bytes;
use ipusim_region::{Dim, KEY, Piece, TileId, VALUE};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::counting_sort::sort_by_number;
use crate::{BufferId, PerTile};

/// Multicasts are gathered on the host's cache lines, which suits the alignment of any built-in field.
const GATHERED_ALIGN: Bytes = Bytes(64);
const FEW_BUFFERS: usize = 6;

/// A buffer's block on one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The buffer.
    pub buffer: BufferId,
    /// The tile.
    pub tile: TileId,
}

/// One strided copy.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// The destination.
    pub to: Place,
    /// The source.
    pub from: Place,
    /// The first element's offset, in elements, into the destination and the source.
    pub base: [i64; 2],
}

/// Transfers to one tile, and the further tiles that listen to them.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The bytes in one element.
    pub element_size: u64,
    /// The bytes that its transfers move.
    pub bytes: Bytes,
    /// For a multicast: its place among the bytes of all the movement's multicasts.
    pub gathered_at: Bytes,
    transfers: Range<u32>,
    /// If there are any: the run that the transfers fill, and then each run that gets the same.
    multicast: Range<u32>,
}

/// One tile's part in a delivery.
#[derive(Clone, Copy, Debug)]
pub enum Reception<'a> {
    /// All of one that no other tile listens to.
    Unicast(&'a Delivery),
    /// The bytes of a multicast, which go to this offset in the tile's block of a buffer.
    Multicast(&'a Delivery, BufferId, Bytes),
}

/// Copies that happen at once. No destination overlaps another, or any source.
///
/// Steps that differ only in their buffers share the lists, which name buffers by number.
#[derive(Clone, Debug, Default)]
pub struct Movement {
    buffers: Vec<BufferId>,
    lists: Arc<Lists>,
}

/// A [`Place`] by the number of its buffer.
#[derive(Clone, Copy, Debug)]
struct End {
    buffer: u32,
    tile: TileId,
}

#[derive(Debug)]
struct Listed {
    ends: [End; 2],
    base: [i64; 2],
    dims: Range<u32>,
}

#[derive(Debug, Default)]
struct Lists {
    deliveries: Vec<Delivery>,
    transfers: Vec<Listed>,
    dims: Vec<Dim<2>>,
    runs: Vec<(End, Bytes)>,
    /// In order of tile: a delivery, and for a multicast the number of the tile's run.
    receptions: Vec<(TileId, u32, u32)>,
    /// Where each tile's start.
    receivers: PerTile<u32>,
    bytes: Bytes,
    multicast_bytes: Bytes,
}

impl Movement {
    /// The deliveries, which may be done in any order.
    pub fn deliveries(&self) -> &[Delivery] {
        &self.lists.deliveries
    }

    /// The transfers of a delivery, each with its loops over (destination, source), outermost first.
    pub fn transfers(&self, delivery: &Delivery) -> impl Iterator<Item = (Transfer, &[Dim<2>])> {
        self.lists.transfers[indices(&delivery.transfers)].iter().map(
            |Listed { ends, base, dims }| {
                let transfer =
                    Transfer { to: self.place(ends[0]), from: self.place(ends[1]), base: *base };
                (transfer, &self.lists.dims[indices(dims)])
            },
        )
    }

    /// For a multicast: where its transfers put a run of its bytes, and where else that run goes.
    pub fn multicast(&self, delivery: &Delivery) -> impl ExactSizeIterator<Item = (Place, Bytes)> {
        indices(&delivery.multicast).map(|run| self.run(run))
    }

    /// What one tile receives.
    pub fn receptions(&self, tile: TileId) -> impl Iterator<Item = Reception<'_>> {
        let all = &self.lists.receptions;
        let first = tile.find_in(&self.lists.receivers).map(|x| self.lists.receivers[x].1 as usize);
        let own = all[first.unwrap_or(all.len())..].iter();
        own.take_while(move |reception| reception.0 == tile).map(|&(_, delivery, run)| match &self
            .lists
            .deliveries[delivery as usize]
        {
            delivery if delivery.multicast.is_empty() => Reception::Unicast(delivery),
            delivery => {
                let (place, offset) = self.run(run as usize);
                Reception::Multicast(delivery, place.buffer, offset)
            }
        })
    }

    /// The room for gathering each of its multicasts once.
    pub fn multicast_bytes(&self) -> Bytes {
        self.lists.multicast_bytes
    }

    /// All the bytes that it writes.
    pub fn bytes(&self) -> Bytes {
        self.lists.bytes
    }

    /// What its lists take of the host.
    pub(crate) fn host_bytes(&self) -> usize {
        let Lists { deliveries, transfers, dims, runs, receptions, .. } = &*self.lists;
        size_of_val(&deliveries[..])
            + size_of_val(&transfers[..])
            + size_of_val(&dims[..])
            + size_of_val(&runs[..])
            + size_of_val(&receptions[..])
    }

    /// The buffers that it uses.
    pub(crate) fn buffers_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        self.buffers.iter_mut()
    }

    fn place(&self, end: End) -> Place {
        Place { buffer: self.buffers[end.buffer as usize], tile: end.tile }
    }

    fn run(&self, index: usize) -> (Place, Bytes) {
        let (end, offset) = self.lists.runs[index];
        (self.place(end), offset)
    }
}

/// A movement in the making.
#[derive(Default)]
pub(crate) struct MovementBuilder {
    buffers: Vec<BufferId>,
    numbers: FxHashMap<BufferId, u32>,
    /// By their hash.
    loops: FxHashMap<u64, Range<u32>>,
    lists: Lists,
}

impl MovementBuilder {
    /// Adds a transfer of (destination, source), in normal form, to the next delivery.
    /// `offset` is added to the destination.
    pub fn push_transfer(&mut self, (to, offset): (Place, i64), from: Place, piece: &Piece) {
        let (ends, dims) = ([self.end(to), self.end(from)], self.share(&piece.dims));
        let base = [piece.base[KEY] + offset, piece.base[VALUE]];
        self.lists.transfers.push(Listed { ends, base, dims });
    }

    /// Most transfers have the loops of an earlier one.
    fn share(&mut self, dims: &[Dim<2>]) -> Range<u32> {
        let all = &mut self.lists.dims;
        let known = self.loops.entry(FxBuildHasher.hash_one(dims)).or_default();
        if all[indices(known)] != *dims {
            *known = all.len() as u32..(all.len() + dims.len()) as u32;
            all.extend(dims);
        }
        known.clone()
    }

    /// Ends a delivery to `tile`. If its transfers fill a run, `runs` may list that one and others
    /// to get the same.
    pub fn end_delivery(
        &mut self,
        tile: TileId,
        element_size: u64,
        bytes: Bytes,
        runs: &[(Place, Bytes)],
    ) {
        let (number, first_run) =
            (self.lists.deliveries.len() as u32, self.lists.runs.len() as u32);
        let gathered_at = self.lists.multicast_bytes;
        if runs.len() > 1 {
            self.lists.multicast_bytes += bytes.round_up(GATHERED_ALIGN);
            for &(place, offset) in runs {
                let end = self.end(place);
                self.lists.receptions.push((place.tile, number, self.lists.runs.len() as u32));
                self.lists.runs.push((end, offset));
            }
        } else {
            self.lists.receptions.push((tile, number, 0));
        }
        let lists = &mut self.lists;
        lists.bytes += bytes * runs.len().max(1) as u64;
        let first_transfer = lists.deliveries.last().map_or(0, |last| last.transfers.end);
        lists.deliveries.push(Delivery {
            element_size,
            bytes,
            gathered_at,
            transfers: first_transfer..lists.transfers.len() as u32,
            multicast: first_run..lists.runs.len() as u32,
        });
    }

    pub fn finish(mut self) -> Movement {
        sort_by_number(&mut self.lists.receptions, |reception| reception.0.0);
        let Lists { receptions, receivers, .. } = &mut self.lists;
        receivers.extend(receptions.iter().map(|reception| reception.0).zip(0..));
        receivers.dedup_by_key(|&mut (tile, _)| tile);
        receivers.shrink_to_fit();
        self.lists.transfers.shrink_to_fit();
        self.lists.deliveries.shrink_to_fit();
        Movement { buffers: self.buffers, lists: self.lists.into() }
    }

    fn end(&mut self, Place { buffer, tile }: Place) -> End {
        // A step has few buffers, unless it joins many tensors.
        let mut first = self.buffers.iter().take(FEW_BUFFERS);
        if let Some(number) = first.position(|&known| known == buffer) {
            return End { buffer: number as u32, tile };
        }
        let number = self.numbers.entry(buffer).or_insert_with(|| {
            self.buffers.push(buffer);
            self.buffers.len() as u32 - 1
        });
        End { buffer: *number, tile }
    }
}

fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
