//! An address for every block, such that blocks that are alive together do not overlap, and
//! the placement rules of the vertices hold.

mod gaps;
mod meetings;
mod tile;

use std::cmp::Reverse;

use ipusim_machine::Bytes;
use ipusim_region::TileId;
use rayon::prelude::*;

use crate::memory::Occupancy;
use crate::work::Rule;
use crate::{BufferId, PerTile, Place};
use meetings::Meetings;
use tile::{Blocks, Order, first, last};

/// The search that is tried on a tile which does not fit is quadratic.
const MOST_BLOCKS_SEARCHED: usize = 4096;
/// With so few it is cheap enough to try wherever rules may have left gaps.
const FEW_BLOCKS: usize = 16;

/// Once a graph is known not to fit, only so many pairs of blocks are compared to better its figures.
const MOST_PAIRS_IN_VAIN: usize = 1 << 28;
/// The tiles that are searched at once.
const TILES_SEARCHED_TOGETHER: usize = 64;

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

pub(crate) fn allocate(occupancy: &Occupancy, align: Bytes, keep_blocks: bool) -> Allocation {
    let lives = &occupancy.lives.of;
    // In order of birth; of those born together the longest-lived lie lowest, so that the others
    // leave no gap when they go.
    let mut order: Vec<BufferId> = occupancy.buffers().collect();
    order.sort_by_key(|buffer| {
        (first(&lives[buffer.index()]), Reverse(last(&lives[buffer.index()])))
    });
    let mut on_tiles: Vec<Vec<(BufferId, Bytes)>> = vec![Vec::new(); occupancy.resident.len()];
    let index = |tile: TileId| tile.find_in(&occupancy.resident).expect("the tile is in use");
    for buffer in order {
        occupancy.for_each_block(buffer, |tile, size| on_tiles[index(tile)].push((buffer, size)));
    }
    let mut rules: Vec<Vec<Rule>> = vec![Vec::new(); occupancy.resident.len()];
    for (rule, tiles) in occupancy.works.iter().flat_map(|work| &work.rules) {
        tiles.iter().for_each(|&tile| rules[index(tile)].push(*rule));
    }

    let machine = occupancy.graph.machine();
    let (capacity, map) = (machine.bytes_per_tile(), machine.memory_map());
    let meetings = Meetings::new(lives);
    let blocks_of = |index: usize| {
        let (sizes, fixed) = (&on_tiles[index], &occupancy.resident[index].1);
        // A tile that has no data needs no room for it.
        let base = if sizes.is_empty() { fixed.total() } else { fixed.end(&map) }.round_up(align);
        Blocks::new(sizes, &rules[index], lives, (map, base, align))
    };
    let outcome = |index: usize, blocks: &Blocks| {
        let kept = if keep_blocks { blocks.addresses().collect() } else { Vec::new() };
        ((occupancy.resident[index].0, blocks.span()), kept)
    };
    // The search stops at the first order that is `enough`.
    let searched = |index: usize, (top, enough): (Bytes, Bytes)| {
        let (mut blocks, mut best, mut least) = (blocks_of(index), None, top);
        for order in Order::ALL {
            blocks.place_largest_first(order);
            if blocks.span().end < least {
                (least, best) = (blocks.span().end, Some(outcome(index, &blocks)));
            }
            if least <= enough {
                break;
            }
        }
        best
    };
    let placed = (0..on_tiles.len()).into_par_iter().with_min_len(16).map(|index| {
        let mut blocks = blocks_of(index);
        blocks.place_in_time_order(&meetings);
        let is_cheap = on_tiles[index].len() <= FEW_BLOCKS && !rules[index].is_empty();
        let better = is_cheap.then(|| searched(index, (blocks.span().end, Bytes::ZERO))).flatten();
        better.unwrap_or_else(|| outcome(index, &blocks))
    });
    let (mut tiles, mut kept): (PerTile<std::ops::Range<Bytes>>, Vec<_>) = placed.unzip();

    // The fullest tiles are searched first, so it soon shows if the search is in vain.
    let mut over = Vec::from_iter((0..tiles.len()).filter(|&index| tiles[index].1.end > capacity));
    over.retain(|&index| on_tiles[index].len() <= MOST_BLOCKS_SEARCHED);
    over.sort_by_key(|&index| Reverse(tiles[index].1.end));
    let (mut is_in_vain, mut pairs) = (occupancy.peaks.iter().any(|&peak| peak > capacity), 0);
    for some in over.chunks(TILES_SEARCHED_TOGETHER) {
        pairs +=
            some.iter().filter(|_| is_in_vain).map(|&x| on_tiles[x].len().pow(2)).sum::<usize>();
        if pairs > MOST_PAIRS_IN_VAIN {
            break;
        }
        let found = some.par_iter().map(|&index| searched(index, (tiles[index].1.end, capacity)));
        for (&index, better) in some.iter().zip(found.collect::<Vec<_>>()) {
            if let Some(better) = better {
                (tiles[index], kept[index]) = better;
            }
            is_in_vain |= tiles[index].1.end > capacity;
        }
    }

    let mut blocks = vec![Vec::new(); if keep_blocks { lives.len() } else { 0 }];
    for ((tile, _), on_tile) in tiles.iter().zip(kept) {
        on_tile.into_iter().for_each(|(buffer, block)| blocks[buffer.index()].push((*tile, block)));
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
