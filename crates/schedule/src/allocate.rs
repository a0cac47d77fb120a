//! An address for every block, such that blocks that are alive together do not overlap, and
//! the placement rules of the vertices hold.

mod gaps;
mod meetings;
mod tile;

use std::cmp::Reverse;
use std::mem::replace;
use std::ops::Range;

use ipusim_machine::{Bytes, MemoryMap};
use ipusim_region::{TileId, in_parts};
use rayon::prelude::*;

use crate::liveness::Life;
use crate::memory::{Occupancy, within};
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
/// The tiles whose blocks are listed at once, if every buffer is on all of them.
const TILES_LISTED_TOGETHER: usize = 32;

/// Fewer buffers are gone through before another thread could wake.
const BUFFERS_A_THREAD: usize = 256;

/// A buffer that is on at least one in so many of the tiles that it spans gets an entry for each.
const DENSE: usize = 4;
/// The entry of a tile that has no block.
const NO_BLOCK: Range<Bytes> = Bytes::MAX..Bytes::MAX;

/// The memory map of the tiles of one replica.
#[derive(Debug, Default)]
pub struct Allocation {
    /// For each tile in use: the addresses of its data, above its code and vertex state.
    tiles: PerTile<Range<Bytes>>,
    /// For each buffer, the addresses of its block on each tile. Only in a schedule for replay.
    blocks: Vec<PerTile<Range<Bytes>>>,
}

impl Allocation {
    /// The tiles in use, in order, each with the addresses that its buffers lie within.
    pub fn tiles(&self) -> &[(TileId, Range<Bytes>)] {
        &self.tiles
    }

    /// A copy of its blocks, to be given other addresses.
    #[must_use]
    pub fn without_tiles(&self) -> Self {
        let blocks =
            in_parts(self.blocks.len(), BUFFERS_A_THREAD, |part| self.blocks[part].to_vec());
        Self { tiles: Vec::new(), blocks: blocks.into_iter().flatten().collect() }
    }

    /// Lets `edit` change each buffer's blocks, which it is given in order of tile.
    pub fn edit<T: Send>(
        &mut self,
        edit: impl Fn(BufferId, &mut dyn Iterator<Item = &mut Range<Bytes>>) -> T + Sync,
    ) -> Vec<T> {
        let buffers = self.blocks.par_iter_mut().with_min_len(BUFFERS_A_THREAD).enumerate();
        let edited = buffers.map(|(index, blocks)| {
            let blocks = blocks.iter_mut().map(|(_, block)| block);
            edit(BufferId(index as u32), &mut blocks.filter(|block| **block != NO_BLOCK))
        });
        edited.collect()
    }

    /// The addresses of a block, if the buffer is ever alive and has one there.
    #[inline]
    pub fn block(&self, place: Place) -> Option<Range<Bytes>> {
        let blocks = self.blocks.get(place.buffer.index())?;
        place
            .tile
            .find_in(blocks)
            .map(|index| blocks[index].1.clone())
            .filter(|block| *block != NO_BLOCK)
    }
}

/// No addresses, and tiles that end where they would with no gaps.
pub(crate) fn at_peaks(occupancy: &Occupancy) -> Allocation {
    let end = |&(tile, _): &(TileId, _)| (tile, Bytes::ZERO..occupancy.peaks[tile.index()]);
    Allocation { tiles: occupancy.resident.iter().map(end).collect(), blocks: Vec::new() }
}

/// If all that matters is `whether_it_fits`, the search ends once it is known not to.
pub(crate) fn allocate(
    occupancy: &Occupancy,
    align: Bytes,
    keep_blocks: bool,
    whether_it_fits: bool,
) -> Allocation {
    let lives = &occupancy.lives.of;
    let order = in_order_of_birth(occupancy.buffers(), lives);
    let machine = occupancy.graph.machine();
    let (capacity, map) = (machine.bytes_per_tile(), machine.memory_map());
    let meetings = Meetings::new(lives);
    let blocks_of = |index: usize, Contents { sizes, rules }: &Contents| {
        let fixed = &occupancy.resident[index].1;
        // A tile that has no data needs no room for it.
        let base = if sizes.is_empty() { fixed.total() } else { fixed.end(&map) }.round_up(align);
        Blocks::new(sizes, rules, lives, (map, base, align))
    };
    let outcome = |index: usize, blocks: &Blocks| {
        let kept = if keep_blocks { blocks.addresses().collect() } else { Vec::new() };
        ((occupancy.resident[index].0, blocks.span()), kept)
    };
    // The search stops at the first order that is `enough`.
    let searched = |index: usize, contents: &Contents, (top, enough): (Bytes, Bytes)| {
        let (mut blocks, mut best, mut least) = (blocks_of(index, contents), None, top);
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
    let place = |index: usize, contents: &Contents| {
        let mut blocks = blocks_of(index, contents);
        blocks.place_in_time_order(&meetings);
        let is_cheap = contents.sizes.len() <= FEW_BLOCKS && !contents.rules.is_empty();
        let limits = (blocks.span().end, Bytes::ZERO);
        let better = is_cheap.then(|| searched(index, contents, limits)).flatten();
        better.unwrap_or_else(|| outcome(index, &blocks))
    };
    let parts = occupancy.in_parts(occupancy.resident.len(), |part| {
        let (mut placed, mut over) = (Vec::new(), Vec::new());
        for_each_tile(occupancy, &order, part, &mut |index, contents| {
            let found = place(index, contents);
            let is_over = found.0.1.end > capacity && contents.sizes.len() <= MOST_BLOCKS_SEARCHED;
            over.extend(is_over.then(|| (index, contents.clone())));
            placed.push(found);
        });
        (placed, over)
    });
    let (placed, over): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let (mut tiles, mut kept): (PerTile<Range<Bytes>>, Vec<_>) =
        placed.into_iter().flatten().unzip();

    // The fullest tiles are searched first, so it soon shows if the search is in vain.
    let mut over = Vec::from_iter(over.into_iter().flatten());
    over.sort_by_key(|&(index, _)| Reverse(tiles[index].1.end));
    let (mut is_in_vain, mut pairs) = (occupancy.peaks.iter().any(|&peak| peak > capacity), 0);
    for some in over.chunks(TILES_SEARCHED_TOGETHER) {
        pairs += some.iter().filter(|_| is_in_vain).map(|x| x.1.sizes.len().pow(2)).sum::<usize>();
        if pairs > MOST_PAIRS_IN_VAIN || is_in_vain && whether_it_fits {
            break;
        }
        let found = (some.par_iter())
            .map(|(index, contents)| searched(*index, contents, (tiles[*index].1.end, capacity)));
        for (&(index, _), better) in some.iter().zip(found.collect::<Vec<_>>()) {
            if let Some(better) = better {
                (tiles[index], kept[index]) = better;
            }
            is_in_vain |= tiles[index].1.end > capacity;
        }
    }

    let blocks = if keep_blocks { by_buffer(occupancy, &tiles, &kept) } else { Vec::new() };
    Allocation { tiles, blocks }
}

/// Turns the blocks that each of `tiles` has into those of each buffer.
fn by_buffer(
    occupancy: &Occupancy,
    tiles: &[(TileId, Range<Bytes>)],
    on_tiles: &[Vec<(BufferId, Range<Bytes>)>],
) -> Vec<PerTile<Range<Bytes>>> {
    let buffers = occupancy.lives.of.len();
    // Each part lists its blocks buffer by buffer, as places in `on_tiles`.
    let parts = occupancy.in_parts(tiles.len(), |part| {
        let mut ends = vec![0; buffers + 1];
        on_tiles[part.clone()].iter().flatten().for_each(|(id, _)| ends[id.index() + 1] += 1);
        let count = ends.iter_mut().fold(0, |before, own| before + replace(own, before));
        let mut places = vec![[0; 2]; count];
        for tile in part {
            for (own, (id, _)) in (0..).zip(&on_tiles[tile]) {
                places[ends[id.index() + 1]] = [tile as u32, own];
                ends[id.index() + 1] += 1;
            }
        }
        (ends, places)
    });
    let blocks_of = |buffer: usize| {
        let lists = parts.iter().map(|(ends, places)| &places[ends[buffer]..ends[buffer + 1]]);
        let mut blocks = Vec::with_capacity(lists.clone().map(<[_]>::len).sum());
        blocks.extend(lists.flatten().map(|&[tile, own]| {
            (tiles[tile as usize].0, on_tiles[tile as usize][own as usize].1.clone())
        }));
        fill_gaps(&mut blocks);
        blocks
    };
    let lists = in_parts(buffers, BUFFERS_A_THREAD, |part| Vec::from_iter(part.map(blocks_of)));
    lists.into_iter().flatten().collect()
}

/// Of those born together the longest-lived lie lowest, so that the others leave no gap when they go.
fn in_order_of_birth(buffers: impl Iterator<Item = BufferId>, lives: &[Life]) -> Vec<BufferId> {
    let mut order = Vec::from_iter(buffers);
    order.sort_by_key(|buffer| {
        (first(&lives[buffer.index()]), Reverse(last(&lives[buffer.index()])))
    });
    order
}

/// Places whole buffers of these `sizes` as if they were one tile's blocks, but for those that must
/// be `apart` from all others. Gives the start of each, and the end of all.
pub(crate) fn overlay(
    (sizes, lives): (&[Bytes], &[Life]),
    apart: &[BufferId],
    (map, align): (MemoryMap, Bytes),
) -> (Vec<Bytes>, Bytes) {
    let (mut starts, mut base) = (vec![Bytes::ZERO; sizes.len()], Bytes::ZERO);
    for buffer in apart {
        starts[buffer.index()] = base;
        base += sizes[buffer.index()].round_up(align);
    }
    let buffers = (0..sizes.len() as u32).map(BufferId);
    let shared =
        buffers.filter(|x| sizes[x.index()] > Bytes::ZERO && apart.binary_search(x).is_err());
    let order = in_order_of_birth(shared, lives).into_iter();
    let sizes = Vec::from_iter(order.map(|buffer| (buffer, sizes[buffer.index()])));
    let mut blocks = Blocks::new(&sizes, &[], lives, (map, base, align));
    blocks.place_in_time_order(&Meetings::new(lives));
    blocks.addresses().for_each(|(buffer, block)| starts[buffer.index()] = block.start);
    (starts, blocks.span().end.round_up(align))
}

/// What one tile has to place.
#[derive(Clone, Default)]
struct Contents {
    sizes: Vec<(BufferId, Bytes)>,
    rules: Vec<Rule>,
}

/// Visits some of the tiles in use, by their places among those, with their blocks in `order`.
fn for_each_tile(
    occupancy: &Occupancy,
    order: &[BufferId],
    places: Range<usize>,
    visit: &mut dyn FnMut(usize, &Contents),
) {
    // A few tiles at a time stay in the host's cache, if each look at a buffer finds some of its blocks.
    let few = TILES_LISTED_TOGETHER * order.len().max(1) * occupancy.resident.len();
    let few = few.div_ceil(occupancy.blocks.max(1)).clamp(1, places.len().max(1));
    let mut contents = vec![Contents::default(); few];
    for first in places.clone().step_by(few) {
        let resident = &occupancy.resident[first..places.end.min(first + few)];
        let tiles = resident[0].0..TileId(resident[resident.len() - 1].0.0 + 1);
        let index = |tile: TileId| tile.find_in(resident).expect("the tile is in use");
        for &buffer in order {
            occupancy.for_each_block_on(&tiles, buffer, |tile, size| {
                contents[index(tile)].sizes.push((buffer, size));
            });
        }
        for (rule, holders) in occupancy.works.iter().flat_map(|work| &work.rules) {
            let holders = within(holders, &tiles, |&tile| tile);
            holders.iter().for_each(|&tile| contents[index(tile)].rules.push(*rule));
        }
        for (own, contents) in contents.iter_mut().enumerate().take(resident.len()) {
            visit(first + own, contents);
            contents.sizes.clear();
            contents.rules.clear();
        }
    }
}

/// Replay looks a block up for every transfer, which needs no search in a list without gaps.
fn fill_gaps(blocks: &mut PerTile<Range<Bytes>>) {
    let (Some(&(first, _)), Some(&(last, _))) = (blocks.first(), blocks.last()) else { return };
    if (blocks.len()..DENSE * blocks.len()).contains(&(last.index() - first.index())) {
        let mut all = Vec::from_iter((first.0..=last.0).map(|tile| (TileId(tile), NO_BLOCK)));
        blocks.drain(..).for_each(|(tile, block)| all[tile.index() - first.index()].1 = block);
        *blocks = all;
    }
}
