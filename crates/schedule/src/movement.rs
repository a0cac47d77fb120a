//! Transfers, as a replay needs them.

use std::ops::Range;

use ipusim_machine::Bytes;
use ipusim_region::{Dim, Piece, TileId};

use crate::BufferId;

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
    dims: Range<u32>,
}

/// Transfers that a replay does together, and the further tiles that listen to them.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The bytes in one element.
    pub element_size: u64,
    /// The bytes that its transfers move.
    pub bytes: Bytes,
    transfers: Range<u32>,
    /// If there are any: the run that the transfers fill, and then each run that gets the same.
    multicast: Range<u32>,
}

/// Copies that happen at once. No destination overlaps another, or any source.
#[derive(Clone, Debug, Default)]
pub struct Movement {
    deliveries: Vec<Delivery>,
    transfers: Vec<Transfer>,
    dims: Vec<Dim<2>>,
    runs: Vec<(Place, Bytes)>,
    bytes: Bytes,
}

impl Movement {
    /// The deliveries, which may be done in any order.
    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    /// The transfers of a delivery, each with its loops over (destination, source), outermost first.
    pub fn transfers(&self, delivery: &Delivery) -> impl Iterator<Item = (&Transfer, &[Dim<2>])> {
        let transfers = self.transfers[indices(&delivery.transfers)].iter();
        transfers.map(|transfer| (transfer, &self.dims[indices(&transfer.dims)]))
    }

    /// For a multicast: where its transfers put a run of its bytes, and where else that run goes.
    pub fn multicast(&self, delivery: &Delivery) -> &[(Place, Bytes)] {
        &self.runs[indices(&delivery.multicast)]
    }

    /// All the bytes that it writes.
    pub fn bytes(&self) -> Bytes {
        self.bytes
    }

    /// Every mention of a buffer.
    pub(crate) fn buffers_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        let ends = self.transfers.iter_mut().flat_map(|one| [&mut one.to, &mut one.from]);
        ends.chain(self.runs.iter_mut().map(|(place, _)| place)).map(|place| &mut place.buffer)
    }

    /// Adds a transfer of (destination, source), in normal form, to the next delivery.
    /// `offset` is added to the destination.
    pub(crate) fn push_transfer(&mut self, (to, offset): (Place, i64), from: Place, piece: &Piece) {
        let first = self.dims.len() as u32;
        self.dims.extend(&piece.dims);
        self.transfers.push(Transfer {
            to,
            from,
            base: [piece.base[0] + offset, piece.base[1]],
            dims: first..self.dims.len() as u32,
        });
    }

    /// Ends a delivery. If its transfers fill a run, `runs` may list that one and others to get the same.
    pub(crate) fn end_delivery(
        &mut self,
        element_size: u64,
        bytes: Bytes,
        runs: &[(Place, Bytes)],
    ) {
        let first_transfer = self.deliveries.last().map_or(0, |last| last.transfers.end);
        let first_run = self.runs.len() as u32;
        if runs.len() > 1 {
            self.runs.extend(runs);
        }
        self.bytes += bytes * runs.len().max(1) as u64;
        self.deliveries.push(Delivery {
            element_size,
            bytes,
            transfers: first_transfer..self.transfers.len() as u32,
            multicast: first_run..self.runs.len() as u32,
        });
    }
}

fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
