//! Every tile's memory, in one allocation that many threads work on at once.
//!
//! Each pointer is checked against its block. That threads keep apart is the schedule's guarantee:
//! it exists only if no stage of a step writes what another part of that stage uses.
#![allow(unsafe_code)]

use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::Tensor;
use ipusim_graph::internal::*;
use ipusim_machine::Bytes;
use ipusim_region::{KEY, Piece, TensorId, TileId};
use ipusim_schedule::{
    Allocation, BufferId, Delivery, Movement, Place, Reception, SCRATCH_BUFFERS, Schedule, Task,
    TaskBuffers, Transfer,
};
use memmap2::{MmapMut, MmapRaw};
use rayon::prelude::*;

use crate::WORTH_THREADS;
use crate::host::Budget;
use crate::placing::{self, BORROWED};
use crate::shared::Shared;

/// A smaller arena would take longer to clear as huge pages than to fault in as small ones.
#[cfg(target_os = "linux")]
const WORTH_HUGE_PAGES: Bytes = Bytes(8 << 20);

pub(crate) struct Arena {
    schedule: Arc<Schedule>,
    memory: MmapRaw,
    /// Where each block is within a replica, or else at [`BORROWED`].
    blocks: Allocation,
    replica_bytes: usize,
    /// Where, after the last replica, a step's multicasts wait for their receivers.
    gathered: Bytes,
}

/// A compute set's scratch buffers on one tile.
pub(crate) struct Scratch<'a> {
    buffers: TaskBuffers,
    blocks: [Option<Shared<'a>>; SCRATCH_BUFFERS],
}

impl<'a> Scratch<'a> {
    /// The tile's block of `buffer`, if that is one of them.
    #[inline]
    pub fn block(&self, buffer: BufferId) -> Option<Shared<'a>> {
        self.blocks[self.buffers.scratch_number(buffer)?]
    }
}

/// The multicasts of one tile that are still where they were gathered, in order of the buffer and
/// the offset that they stand for.
#[derive(Default)]
pub(crate) struct Uncopied(Vec<((BufferId, Bytes), Bytes, *mut u8)>);

impl Uncopied {
    /// Where a run is, if it is one of them.
    #[inline]
    pub fn find(&self, buffer: BufferId, offset: Bytes, len: Bytes) -> Option<*mut u8> {
        let found = self.0.binary_search_by_key(&(buffer, offset), |&(place, ..)| place).ok()?;
        assert!(len <= self.0[found].1, "a run is outside its multicast");
        Some(self.0[found].2)
    }
}

impl Arena {
    /// Room for every block, zeroed, but for those that are borrowed.
    pub fn new(schedule: &Arc<Schedule>, budget: &mut Budget) -> Result<Self> {
        let (blocks, replica) = placing::place(schedule);
        let tiles = replica * schedule.graph().replicas().into();
        let tree = schedule.tree();
        let launches = tree.sites().filter(|&site| matches!(tree.task(site), Task::Execute(_)));
        let gathered = launches.map(|site| schedule.work(site).before.multicast_bytes()).max();
        let total = tiles + gathered.unwrap_or_default();
        budget.spend(total, "the tiles' memories")?;
        let memory = MmapMut::map_anon(total.0.max(1) as usize)
            .map_err(|_| Budget::refused(total, "the tiles' memories"))?;
        #[cfg(target_os = "linux")]
        if total >= WORTH_HUGE_PAGES {
            // Only a hint: small pages are slower, not wrong.
            let _ = memory.advise(memmap2::Advice::HugePage);
        }
        let replica_bytes = replica.0 as usize;
        let (schedule, memory) = (schedule.clone(), memory.into());
        Ok(Self { schedule, memory, blocks, replica_bytes, gathered: tiles })
    }

    /// A block that is not borrowed.
    #[inline]
    pub fn block(&self, replica: u32, place: Place) -> Shared<'_> {
        let block = self.blocks.block(place).expect("a buffer in use has an address");
        let replica = Bytes((replica as usize * self.replica_bytes) as u64);
        self.whole().part(replica + block.start, block.end - block.start)
    }

    /// The first `count` scratch buffers of a compute set on a tile. They may be in `spare`.
    pub fn scratch<'s>(
        &'s self,
        (replica, tile): (u32, TileId),
        (buffers, count): (TaskBuffers, usize),
        spare: &'s mut [Vec<u64>; SCRATCH_BUFFERS],
    ) -> Scratch<'s> {
        let mut blocks = [None; SCRATCH_BUFFERS];
        for (number, spare) in spare.iter_mut().enumerate().take(count) {
            let place = Place { buffer: buffers.scratch(number), tile };
            let Some(block) = self.blocks.block(place) else { continue };
            blocks[number] = Some(if block.start == BORROWED {
                let len = (block.end - block.start).0 as usize;
                spare.resize(spare.len().max(len.div_ceil(size_of::<u64>())), 0);
                Shared::of(&mut bytemuck::cast_slice_mut(spare)[..len])
            } else {
                self.block(replica, place)
            });
        }
        Scratch { buffers, blocks }
    }

    fn whole(&self) -> Shared<'_> {
        // SAFETY: the map is valid for as long as `self` is borrowed.
        unsafe { Shared::new(self.memory.as_mut_ptr(), self.memory.len()) }
    }

    /// Where a multicast is gathered.
    fn gathered(&self, delivery: &Delivery) -> Shared<'_> {
        self.whole().part(self.gathered + delivery.gathered_at, delivery.bytes)
    }

    /// Does a movement of the schedule for each pair of (replica, the replica that it reads).
    pub fn perform(&mut self, movement: &Movement, replicas: &[(u32, u32)]) {
        for &(to, from) in replicas {
            for_each_delivery(movement, |delivery| {
                let mut runs = movement.multicast(delivery);
                // SAFETY: no destination of a movement overlaps another or any source, `self` is
                // borrowed uniquely, and the first run is filled before it is read.
                unsafe {
                    self.transfer(movement, delivery, [to, from]);
                    if let Some(gathered) = runs.next() {
                        runs.for_each(|run| self.copy_run(to, delivery.bytes, [gathered, run]));
                    }
                }
            });
        }
    }

    /// Does the part of a compute set's first movement that comes before [`Arena::receive`].
    pub fn gather_multicasts(&mut self, movement: &Movement, replica: u32) {
        if movement.multicast_bytes() == Bytes::ZERO {
            return;
        }
        for_each_delivery(movement, |delivery| {
            if let Some((_, first)) = movement.multicast(delivery).next() {
                // SAFETY: each multicast has its own place, and `self` is borrowed uniquely.
                unsafe {
                    self.gather(movement, delivery, replica, (|_| self.gathered(delivery), first))
                };
            }
        });
    }

    /// Does the rest of that movement for one tile, just before its vertices need it in the cache.
    /// If there is a list for them, multicasts are not copied but left to be read where they are.
    ///
    /// # Safety
    /// No other thread may be using the tile's `scratch`, or writing what the movement reads.
    pub unsafe fn receive(
        &self,
        movement: &Movement,
        replica: u32,
        tile: TileId,
        scratch: &Scratch,
        mut uncopied: Option<&mut Uncopied>,
    ) {
        uncopied.iter_mut().for_each(|list| list.0.clear());
        let block = |buffer| scratch.block(buffer).expect("what a tile receives has a block");
        for reception in movement.receptions(tile) {
            // SAFETY: the caller's promise; no source is in scratch space; `run` checks the bounds.
            unsafe {
                match reception {
                    Reception::Unicast(delivery) => {
                        self.gather(movement, delivery, replica, (block, Bytes::ZERO))
                    }
                    Reception::Multicast(delivery, buffer, offset) => {
                        let from = self.gathered(delivery).run(Bytes::ZERO, delivery.bytes);
                        let to = block(buffer).run(offset, delivery.bytes);
                        match &mut uncopied {
                            Some(list) => list.0.push(((buffer, offset), delivery.bytes, from)),
                            None => to.copy_from_nonoverlapping(from, delivery.bytes.0 as usize),
                        }
                    }
                }
            }
        }
        uncopied.into_iter().for_each(|list| list.0.sort_unstable_by_key(|&(place, ..)| place));
    }

    /// Does the transfers of a delivery into what `target` gives for their block from `first` on.
    ///
    /// # Safety
    /// As [`Arena::transfer`].
    unsafe fn gather<'s>(
        &self,
        movement: &Movement,
        delivery: &Delivery,
        replica: u32,
        (target, first): (impl Fn(BufferId) -> Shared<'s>, Bytes),
    ) {
        let size = delivery.element_size;
        let skipped = (first.0 >> size.trailing_zeros()) as i64;
        for (Transfer { to: place, from, base: [to, start] }, dims) in movement.transfers(delivery)
        {
            let target = target(place.buffer);
            // SAFETY: the caller's promise, and no destination of a movement overlaps any source.
            unsafe {
                target.copy_from(self.block(replica, from), size, [to - skipped, start], dims)
            };
        }
    }

    /// # Safety
    /// No other thread may be using the destinations, or writing the sources.
    unsafe fn transfer(&self, movement: &Movement, delivery: &Delivery, [to, from]: [u32; 2]) {
        for (transfer, dims) in movement.transfers(delivery) {
            let (target, source) = (self.block(to, transfer.to), self.block(from, transfer.from));
            // SAFETY: the caller's promise, and no destination of a movement overlaps any source.
            unsafe { target.copy_from(source, delivery.element_size, transfer.base, dims) };
        }
    }

    /// Copies the first of two runs that are apart to the second.
    ///
    /// # Safety
    /// As [`Arena::transfer`].
    unsafe fn copy_run(&self, replica: u32, bytes: Bytes, runs: [(Place, Bytes); 2]) {
        let [from, to] = runs.map(|(place, offset)| self.block(replica, place).run(offset, bytes));
        // SAFETY: the caller's promise, and `run` checked the bounds.
        unsafe { to.copy_from_nonoverlapping(from, bytes.0 as usize) };
    }

    /// Copies the elements of `tensor` to `host`, in row-major order.
    pub fn read(&self, replica: u32, tensor: &Tensor, host: &mut [u8]) {
        let host = Shared::of(host);
        self.for_each_piece(tensor, |tile, stored, piece| {
            let (block, piece) =
                (self.block(replica, Place { buffer: stored.into(), tile }), piece.sorted_by(KEY));
            // SAFETY: `host` is borrowed uniquely, and each position is in one piece.
            unsafe { host.copy_from(block, tensor.dtype().size(), piece.base, &piece.dims) };
        });
    }

    /// Copies `host` to the elements of `tensor`, which the schedule has found to be all different.
    pub fn write(&mut self, replica: u32, tensor: &Tensor, host: &[u8]) {
        self.for_each_piece(tensor, |tile, stored, piece| {
            // SAFETY: the pieces name different elements, and `self` is borrowed uniquely.
            unsafe {
                self.store(
                    replica,
                    Place { buffer: stored.into(), tile },
                    tensor.dtype().size(),
                    &piece,
                    host,
                )
            };
        });
    }

    /// Fills a stored tensor in chunks of `chunk` elements, in parallel. `values` is given a chunk's
    /// number, and a function to call with each replica's bytes for it.
    pub fn fill(
        &mut self,
        tensor: TensorId,
        chunk: u64,
        values: impl Fn(u64, &mut dyn FnMut(u32, &[u8])) -> Result<()> + Sync,
    ) -> Result<()> {
        let graph = self.schedule.graph();
        let (layout, size) = (graph.layout(tensor), graph.def(tensor).dtype.size());
        (0..layout.len().div_ceil(chunk)).into_par_iter().try_for_each(|number| {
            let first = number * chunk;
            let mut pieces = Vec::new();
            let indices = Piece::run([0, first as i64], chunk.min(layout.len() - first) as i64);
            layout.locate(indices, &mut |tile, piece| {
                pieces.push((Place { buffer: tensor.into(), tile }, piece))
            });
            values(number, &mut |replica, host| {
                // SAFETY: chunks have different elements, and `self` is borrowed uniquely.
                pieces.iter().for_each(|(place, piece)| unsafe {
                    self.store(replica, *place, size, piece, host)
                });
            })
        })
    }

    /// Copies `host` into a block.
    pub fn put(&mut self, replica: u32, place: Place, offset: Bytes, host: &[u8]) {
        let to = self.block(replica, place).run(offset, Bytes(host.len() as u64));
        // SAFETY: the run is inside the arena, which is borrowed uniquely.
        unsafe { to.copy_from_nonoverlapping(host.as_ptr(), host.len()) };
    }

    /// Copies a piece of (position in `host`, slot) into a block.
    ///
    /// # Safety
    /// No other thread may be using those slots.
    unsafe fn store(&self, replica: u32, place: Place, size: u64, piece: &Piece, host: &[u8]) {
        let piece = piece.swapped().sorted_by(KEY);
        // SAFETY: the caller's promise; `host` is only read.
        unsafe {
            self.block(replica, place).copy_from(
                Shared::new(host.as_ptr(), host.len()),
                size,
                piece.base,
                &piece.dims,
            )
        };
    }

    fn for_each_piece(&self, tensor: &Tensor, visit: impl Fn(TileId, TensorId, Piece) + Sync) {
        let pieces = self.schedule.graph().placement(tensor);
        if Bytes(tensor.len() * tensor.dtype().size()) < WORTH_THREADS {
            pieces.into_iter().for_each(|(tile, stored, piece)| visit(tile, stored, piece));
        } else {
            pieces.into_par_iter().for_each(|(tile, stored, piece)| visit(tile, stored, piece));
        }
    }
}

fn for_each_delivery(movement: &Movement, visit: impl Fn(&Delivery) + Sync + Send) {
    if movement.bytes() < WORTH_THREADS {
        movement.deliveries().iter().for_each(visit);
    } else {
        movement.deliveries().par_iter().for_each(visit);
    }
}
