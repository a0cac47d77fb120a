//! Where each block lies in the arena.
//!
//! A buffer's blocks lie side by side, in order of tile, and buffers that are never alive together
//! take turns in the same room. So a step streams through a few megabytes that the steps before it
//! left in the host's cache. At the tiles' own addresses it would touch a little of every tile.

use std::ops::Range;

use ipusim_machine::Bytes;
use ipusim_schedule::{Allocation, BufferId, Schedule, Task};
use rustc_hash::FxHashSet;

/// Where a block is said to start if it borrows memory of its thread.
pub(crate) const BORROWED: Bytes = Bytes(1 << 62);
/// Larger scratch space stays in the arena: the host's caches could not hold it anyway.
const MOST_BORROWED: Bytes = Bytes(4 << 20);
const LINE: Bytes = Bytes(64);
/// From this size on a block starts on a cache line. Smaller ones keep their own alignment.
const LEAST_ON_A_LINE: Bytes = Bytes(256);

/// The blocks of one replica, and the room that they take.
pub(crate) fn place(schedule: &Schedule) -> (Allocation, Bytes) {
    let passing = passing(schedule);
    let mut blocks = schedule.allocation().without_tiles();
    let sizes = blocks.edit(|buffer, blocks| {
        let (may_borrow, mut end) = (passing.contains(&buffer), Bytes::ZERO);
        for block in blocks {
            let len = block.end - block.start;
            if may_borrow && len <= MOST_BORROWED {
                *block = BORROWED..BORROWED + len;
            } else {
                let start = end.round_up(alignment(block));
                (*block, end) = (start..start + len, start + len);
            }
        }
        end
    });
    let (starts, size) = schedule.overlay(&sizes, LINE);
    blocks.edit(|buffer, blocks| {
        let start = starts[buffer.index()];
        for block in blocks.filter(|block| block.start != BORROWED) {
            *block = block.start + start..block.end + start;
        }
    });
    (blocks, size)
}

fn alignment(block: &Range<Bytes>) -> Bytes {
    match block.end - block.start < LEAST_ON_A_LINE {
        true => Bytes(1 << (block.start.0 | LINE.0).trailing_zeros()),
        false => LINE,
    }
}

/// The scratch buffers that are dead once a tile's vertices have run, as nothing is moved out.
/// They can borrow memory of their thread, which is in the host's cache already.
fn passing(schedule: &Schedule) -> FxHashSet<BufferId> {
    let tree = schedule.tree();
    let launches = tree.sites().filter(|&site| matches!(tree.task(site), Task::Execute(_)));
    let passing = launches.filter(|&site| schedule.work(site).after.deliveries().is_empty());
    let buffers = passing.flat_map(|site| {
        let own = schedule.buffers(site);
        (0..schedule.work(site).scratch_buffers()).map(move |number| own.scratch(number))
    });
    buffers.collect()
}
