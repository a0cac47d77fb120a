//! An address for every block, such that blocks that are alive together do not overlap.

mod gaps;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ipusim_machine::Bytes;
use ipusim_region::TileId;
use rayon::prelude::*;

use crate::liveness::{Life, Time};
use crate::memory::Census;
use crate::{BufferId, PerTile, Place};
use gaps::Gaps;

/// With more blocks than this alive on a tile, an index of the gaps is quicker than a scan.
const MOST_BLOCKS_SCANNED: usize = 256;
/// A block that dies and lives again costs the index as much as so many cost the scan.
const COST_OF_RETURNING: usize = 16;
/// The search that is tried on a tile which does not fit is quadratic.
const MOST_BLOCKS_SEARCHED: usize = 4096;

/// A buffer that is on at least one in so many of the tiles that it spans gets an entry for each.
const DENSE: usize = 4;
/// The entry of a tile that has no block.
const NO_BLOCK: std::ops::Range<Bytes> = Bytes::MAX..Bytes::MAX;

/// The memory map of the tiles of one replica.
#[derive(Debug, Default)]
pub struct Allocation {
    /// For each tile in use: the addresses of its data, above its code and vertex state.
    tiles: PerTile<std::ops::Range<Bytes>>,
    /// For each buffer, the addresses of its block on each tile. Only in a schedule for replay.
    blocks: Vec<PerTile<std::ops::Range<Bytes>>>,
}

impl Allocation {
    /// The tiles in use, in order, each with the addresses that its buffers lie within.
    pub fn tiles(&self) -> &[(TileId, std::ops::Range<Bytes>)] {
        &self.tiles
    }

    /// Every block, with its addresses.
    pub fn blocks(&self) -> impl Iterator<Item = (Place, std::ops::Range<Bytes>)> {
        (0..).map(BufferId).zip(&self.blocks).flat_map(|(buffer, blocks)| {
            let blocks = blocks.iter().filter(|(_, block)| *block != NO_BLOCK);
            blocks.map(move |(tile, block)| (Place { buffer, tile: *tile }, block.clone()))
        })
    }

    /// The addresses of a block, if the buffer is ever alive and has one there.
    #[inline]
    pub fn block(&self, place: Place) -> Option<std::ops::Range<Bytes>> {
        let blocks = self.blocks.get(place.buffer.index())?;
        place
            .tile
            .find_in(blocks)
            .map(|index| blocks[index].1.clone())
            .filter(|block| *block != NO_BLOCK)
    }
}

#[derive(Clone, Copy)]
struct Block {
    buffer: BufferId,
    size: Bytes,
    address: Bytes,
}

pub(crate) fn allocate(census: &Census, align: Bytes, keep_blocks: bool) -> Allocation {
    let lives = &census.lives.of;
    // In order of birth; of those born together the longest-lived lie lowest, so that the others
    // leave no gap when they go.
    let mut order: Vec<BufferId> = census.buffers().collect();
    order.sort_by_key(|buffer| {
        (first(&lives[buffer.index()]), Reverse(last(&lives[buffer.index()])))
    });
    let mut on_tiles: Vec<Vec<Block>> = vec![Vec::new(); census.resident.len()];
    for buffer in order {
        census.for_each_block(buffer, &mut |tile, size| {
            let index = tile.find_in(&census.resident).expect("every tile with a block is in use");
            on_tiles[index].push(Block { buffer, size, address: Bytes::ZERO });
        });
    }

    let capacity = census.graph.machine().bytes_per_tile();
    let tiles = on_tiles.par_iter_mut().zip(&census.resident).with_min_len(16).map(
        |(blocks, (tile, resident))| {
            let base = resident.total().round_up(align);
            let mut top = place_in_time_order(blocks, lives, align);
            if base + top > capacity && blocks.len() <= MOST_BLOCKS_SEARCHED {
                let mut other = blocks.clone();
                let other_top = place_largest_first(&mut other, lives, align);
                if other_top < top {
                    (*blocks, top) = (other, other_top);
                }
            }
            (*tile, base..base + top)
        },
    );
    let tiles: PerTile<std::ops::Range<Bytes>> = tiles.collect();

    let mut blocks = vec![Vec::new(); if keep_blocks { lives.len() } else { 0 }];
    for ((tile, data), on_tile) in tiles.iter().zip(on_tiles).filter(|_| keep_blocks) {
        for block in on_tile {
            let start = data.start + block.address;
            blocks[block.buffer.index()].push((*tile, start..start + block.size));
        }
    }
    blocks.iter_mut().for_each(fill_gaps);
    Allocation { tiles, blocks }
}

/// Replay looks a block up for every transfer, which needs no search in a list without gaps.
fn fill_gaps(blocks: &mut PerTile<std::ops::Range<Bytes>>) {
    let (Some(&(first, _)), Some(&(last, _))) = (blocks.first(), blocks.last()) else { return };
    if (blocks.len()..DENSE * blocks.len()).contains(&(last.index() - first.index())) {
        let mut all = Vec::from_iter((first.0..=last.0).map(|tile| (TileId(tile), NO_BLOCK)));
        blocks.drain(..).for_each(|(tile, block)| all[tile.index() - first.index()].1 = block);
        *blocks = all;
    }
}

fn first(life: &Life) -> Time {
    *life[0].start()
}

fn last(life: &Life) -> Time {
    *life[life.len() - 1].end()
}

fn meet(one: &Life, other: &Life) -> bool {
    let (few, many) = if one.len() <= other.len() { (one, other) } else { (other, one) };
    few.iter().any(|times| {
        let next = many.partition_point(|other| other.end() < times.start());
        many.get(next).is_some_and(|other| other.start() <= times.end())
    })
}

/// The start of the tightest gap of `size` among `taken`, which is in order of address, else its top.
fn best_fit(taken: impl Iterator<Item = Block>, size: Bytes, align: Bytes) -> Bytes {
    let (mut free, mut best) = (Bytes::ZERO, None);
    for block in taken {
        let gap = block.address - free;
        if gap >= size && best.is_none_or(|(least, _)| gap < least) {
            best = Some((gap, free));
        }
        free = free.max((block.address + block.size).round_up(align));
    }
    best.map_or(free, |(_, start)| start)
}

/// Gives each block, in order of birth, the tightest gap. Gives the highest address.
fn place_in_time_order(blocks: &mut [Block], lives: &[Life], align: Bytes) -> Bytes {
    let life = |block: &Block| &lives[block.buffer.index()];
    // Blocks that will never be freed need no search.
    let end_of_run = blocks.iter().map(|block| last(life(block))).max().unwrap_or(0);
    let lasting = blocks.iter().take_while(|block| life(block)[..] == [0..=end_of_run]).count();
    let (lasting, passing) = blocks.split_at_mut(lasting);
    let floor = stack(lasting, align);
    let most = most_scanned(passing, lives);
    if place_by_scan(passing, lives, align, most).is_none() {
        place_by_index(passing, lives, align);
    }
    passing.iter_mut().for_each(|block| block.address += floor);
    blocks.iter().map(|block| block.address + block.size).max().unwrap_or_default()
}

/// Puts blocks one above another, and gives the next free address.
fn stack(blocks: &mut [Block], align: Bytes) -> Bytes {
    blocks.iter_mut().fold(Bytes::ZERO, |free, block| {
        block.address = free;
        (free + block.size).round_up(align)
    })
}

/// The most open blocks that are worth scanning. Only a scan can place an empty block.
fn most_scanned(blocks: &[Block], lives: &[Life]) -> usize {
    if blocks.len() <= MOST_BLOCKS_SCANNED || blocks.iter().any(|block| block.size == Bytes::ZERO) {
        return usize::MAX;
    }
    let returning = blocks.iter().filter(|block| lives[block.buffer.index()].len() > 1);
    MOST_BLOCKS_SCANNED.max(returning.count() * COST_OF_RETURNING)
}

/// Looks at every open block for each new one. Gives up, with `None`, if more than `most` are open.
fn place_by_scan(blocks: &mut [Block], lives: &[Life], align: Bytes, most: usize) -> Option<()> {
    let life = |block: &Block| &lives[block.buffer.index()];
    let initial = blocks.partition_point(|block| first(life(block)) == 0);
    let (initial, later) = blocks.split_at_mut(initial);
    stack(initial, align);
    let mut open = initial.to_vec();
    for block in later {
        let (own, now) = (life(block), first(life(block)));
        open.retain(|other| last(life(other)) >= now);
        if open.len() > most {
            return None;
        }
        let in_the_way = open.iter().filter(|other| meet(life(other), own));
        block.address = best_fit(in_the_way.copied(), block.size, align);
        open.insert(open.partition_point(|other| other.address <= block.address), *block);
    }
    Some(())
}

/// Gives the addresses of [`place_by_scan`], looking only at the blocks that die and live again.
fn place_by_index(blocks: &mut [Block], lives: &[Life], align: Bytes) {
    let life = |block: &Block| &lives[block.buffer.index()];
    let span = |block: &Block| block.address..(block.address + block.size).round_up(align);
    let (mut gaps, mut deaths) = (Gaps::all_free(), BinaryHeap::new());
    let (mut returning, mut borrowed) = (Vec::<Block>::new(), Vec::new());
    for index in 0..blocks.len() {
        let own = life(&blocks[index]);
        while let Some(&Reverse((time, dead))) = deaths.peek()
            && time < first(own)
        {
            deaths.pop();
            gaps.free(span(&blocks[dead]));
        }
        returning.retain(|other| last(life(other)) >= first(own));
        for other in returning.iter().filter(|other| meet(life(other), own)) {
            gaps.take(span(other), |part| borrowed.push(part));
        }
        let block = &mut blocks[index];
        block.address = gaps.tightest(block.size);
        borrowed.drain(..).for_each(|part| gaps.free(part));
        if own.len() == 1 {
            gaps.take(span(block), drop);
            deaths.push(Reverse((last(own), index)));
        } else {
            returning.push(*block);
        }
    }
}

/// Slower, but leaves fewer gaps. Gives the highest address.
fn place_largest_first(blocks: &mut [Block], lives: &[Life], align: Bytes) -> Bytes {
    blocks.sort_by_key(|block| Reverse(block.size));
    let mut placed: Vec<Block> = Vec::with_capacity(blocks.len());
    for block in blocks.iter_mut() {
        let in_the_way = placed
            .iter()
            .filter(|other| meet(&lives[other.buffer.index()], &lives[block.buffer.index()]));
        block.address = best_fit(in_the_way.copied(), block.size, align);
        placed.insert(placed.partition_point(|other| other.address <= block.address), *block);
    }
    blocks.iter().map(|block| block.address + block.size).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_gives_the_addresses_of_the_scan() {
        let mut state = 1u64;
        let mut below = |bound: u32| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as u32 % bound
        };
        for _ in 0..300 {
            let mut lives = Vec::from_iter((0..80).map(|_| {
                let (mut life, mut start) = (Life::new(), below(60).saturating_sub(10));
                while life.is_empty() || below(4) == 0 {
                    life.push(start..=start + below(20));
                    start = last(&life) + 1 + below(20);
                }
                life
            }));
            lives.sort_by_key(first);
            let mut scanned = Vec::from_iter((0..80).map(|id| Block {
                buffer: BufferId(id),
                size: Bytes(1 + u64::from(below(60))),
                address: Bytes::ZERO,
            }));
            let mut indexed = scanned.clone();
            place_by_scan(&mut scanned, &lives, Bytes(8), usize::MAX).unwrap();
            place_by_index(&mut indexed, &lives, Bytes(8));
            assert!(scanned.iter().zip(&indexed).all(|(a, b)| a.address == b.address), "{lives:?}");
        }
    }
}
