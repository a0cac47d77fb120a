//! The addresses of the blocks of one tile.
//!
//! Each block in turn takes the tightest gap among those placed before it that it meets in time.
//! A rule only takes addresses away: those below the interleaved region, or the whole elements of
//! a partner that is placed already. So every order ends with all the rules met.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use ipusim_machine::{Bytes, MemoryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::gaps::{Gaps, Indexed, Listed};
use super::meetings::Meetings;
use crate::BufferId;
use crate::liveness::{Life, Time};
use crate::work::Rule;

/// With more blocks than this on a tile, the gaps may be too many to go through for each.
const MOST_BLOCKS_LISTED: usize = 8192;
/// So few of the blocks that return are sorted more quickly than all are gone through.
const FEW_RETURNING: usize = 24;

#[derive(Clone)]
struct Block<'a> {
    buffer: BufferId,
    life: &'a Life,
    birth: Time,
    size: Bytes,
    address: Option<Bytes>,
    is_interleaved: bool,
    /// The blocks that it may share no element with.
    partners: SmallVec<[u32; 4]>,
}

impl Block<'_> {
    fn has_rules(&self) -> bool {
        self.is_interleaved || !self.partners.is_empty()
    }
}

/// Which blocks a search places before the others.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Any,
    WithRules,
    /// Those that need not be interleaved.
    Plain,
}

impl Order {
    pub const ALL: [Self; 3] = [Self::Any, Self::WithRules, Self::Plain];
}

/// A block that has its addresses, with the first and the last time of its life.
type Placed<'a> = (Range<Bytes>, [Time; 2], &'a Life);

/// A tile's blocks, in order of birth.
#[derive(Clone)]
pub(super) struct Blocks<'a> {
    blocks: Vec<Block<'a>>,
    map: MemoryMap,
    /// The lowest address of data.
    base: Bytes,
    align: Bytes,
}

impl<'a> Blocks<'a> {
    pub fn new(
        sizes: &[(BufferId, Bytes)],
        rules: &[Rule],
        lives: &'a [Life],
        (map, base, align): (MemoryMap, Bytes, Bytes),
    ) -> Self {
        let mut blocks = Vec::from_iter(sizes.iter().map(|&(buffer, size)| Block {
            buffer,
            life: &lives[buffer.index()],
            birth: first(&lives[buffer.index()]),
            size,
            address: None,
            is_interleaved: false,
            partners: SmallVec::new(),
        }));
        let ruled = sizes.iter().map(|&(buffer, _)| buffer).take(sizes.len() * rules.len().min(1));
        let numbers = FxHashMap::<BufferId, u32>::from_iter(ruled.zip(0..));
        // The rules of a step that never runs may be about buffers that are never alive.
        for rule in rules {
            match *rule {
                Rule::Interleaved(buffer) => numbers.get(&buffer).into_iter().for_each(|&own| {
                    blocks[own as usize].is_interleaved = true;
                }),
                Rule::Apart(pair) => {
                    if let [Some(&one), Some(&other)] = pair.map(|buffer| numbers.get(&buffer)) {
                        blocks[one as usize].partners.push(other);
                        blocks[other as usize].partners.push(one);
                    }
                }
            }
        }
        Self { blocks, map, base, align }
    }

    pub fn addresses(&self) -> impl Iterator<Item = (BufferId, Range<Bytes>)> {
        self.blocks.iter().filter_map(|x| x.address.map(|start| (x.buffer, start..start + x.size)))
    }

    /// From the lowest address of data to the highest in use.
    pub fn span(&self) -> Range<Bytes> {
        self.base..self.addresses().map(|(_, block)| block.end).fold(self.base, Bytes::max)
    }

    pub fn place_in_time_order(&mut self, meetings: &Meetings) {
        // Blocks that will never be freed, and have no rules, need no search.
        let end_of_run = self.blocks.iter().map(|block| last(block.life)).max().unwrap_or(0);
        let (lasting, mut passing): (Vec<usize>, Vec<usize>) =
            (0..self.blocks.len()).partition(|&x| {
                self.blocks[x].life[..] == [0..=end_of_run] && !self.blocks[x].has_rules()
            });
        // Of those born together the interleaved go last, so as not to cut the free memory in two.
        for born in passing.chunk_by_mut(|&a, &b| self.blocks[a].birth == self.blocks[b].birth) {
            born.sort_by_key(|&own| self.blocks[own].is_interleaved);
        }
        let floor = lasting.into_iter().fold(self.base, |free, own| self.put(own, free).0.end);
        match passing.len() <= MOST_BLOCKS_LISTED {
            true => self.sweep(&passing, Listed::free_from(floor), meetings),
            false => self.sweep(&passing, Indexed::free_from(floor), meetings),
        }
    }

    /// Slower, but leaves fewer gaps.
    pub fn place_largest_first(&mut self, first: Order) {
        self.blocks.iter_mut().for_each(|block| block.address = None);
        let mut order = Vec::from_iter(0..self.blocks.len());
        order.sort_by_key(|&own| {
            let block = &self.blocks[own];
            let is_early = match first {
                Order::Any => true,
                Order::WithRules => block.has_rules(),
                Order::Plain => !block.is_interleaved,
            };
            Reverse((is_early, block.size))
        });
        let mut placed = Vec::with_capacity(order.len());
        order.into_iter().for_each(|own| self.place_among(own, self.base, &mut placed));
    }

    fn put(&mut self, own: usize, address: Bytes) -> Placed<'a> {
        let block = &mut self.blocks[own];
        block.address = Some(address);
        (
            address..(address + block.size).round_up(self.align),
            [first(block.life), last(block.life)],
            block.life,
        )
    }

    /// The addresses that its rules forbid a block.
    fn barred(&self, own: usize) -> impl Iterator<Item = Range<Bytes>> {
        let block = &self.blocks[own];
        let plain = block.is_interleaved.then_some(Bytes::ZERO..self.map.interleaved);
        let partners = block.partners.iter().filter_map(|&other| {
            let other = &self.blocks[other as usize];
            other.address.map(|start| self.map.elements(start..start + other.size))
        });
        plain.into_iter().chain(partners).map(|range| range.start..range.end.round_up(self.align))
    }

    /// Places a block, and adds it to `placed`, which is in order of address.
    fn place_among(&mut self, own: usize, floor: Bytes, placed: &mut Vec<Placed<'a>>) {
        let Block { life, size, .. } = self.blocks[own];
        let mut barred = SmallVec::<[_; 4]>::from_iter(self.barred(own));
        barred.sort_unstable_by_key(|range| Reverse(range.start));
        let (birth, death) = (first(life), last(life));
        let mut fit = BestFit { free: floor, size, best: None };
        for (taken, [start, end], other) in placed.iter() {
            // Most lie under others that are in the way, and then change nothing.
            if (taken.end <= fit.free && size > Bytes::ZERO) || *start > death || birth > *end {
                continue;
            }
            if life.len() + other.len() == 2 || meet(other, life) {
                while let Some(range) = barred.last().filter(|range| range.start <= taken.start) {
                    fit.pass(range);
                    barred.pop();
                }
                fit.pass(taken);
            }
        }
        barred.iter().rev().for_each(|range| fit.pass(range));
        let block = self.put(own, fit.best.map_or(fit.free, |(_, start)| start));
        placed.insert(placed.partition_point(|other| other.0.start <= block.0.start), block);
    }

    /// Places blocks that are in order of birth. One with a single life is then in the way of a new
    /// block exactly until it dies, so `gaps` can hold those. The others are looked up for each block.
    fn sweep(&mut self, order: &[usize], mut gaps: impl Gaps, meetings: &Meetings) {
        let (mut deaths, mut barred) = (BinaryHeap::new(), Vec::new());
        let mut returning = Returning::default();
        for &own in order {
            let Block { buffer, life, size, .. } = self.blocks[own];
            while let Some(&Reverse((time, start, end))) = deaths.peek()
                && time < first(life)
            {
                deaths.pop();
                gaps.free(start..end);
            }
            barred.clear();
            returning.in_the_way(buffer, meetings, &mut barred);
            if self.blocks[own].has_rules() {
                barred.extend(self.barred(own).filter(|range| !range.is_empty()));
                barred.sort_by_key(|range| range.start);
            }
            let (block, ..) = self.put(own, gaps.tightest(size.max(Bytes(1)), &barred));
            match life.len() {
                _ if block.is_empty() => {}
                1 => {
                    deaths.push(Reverse((last(life), block.start, block.end)));
                    gaps.take(block);
                }
                _ => returning.add(meetings.number(buffer), block, meetings),
            }
        }
    }
}

/// The blocks of a tile that die and live again, as far as they are placed.
#[derive(Default)]
struct Returning {
    /// Each with its number among the [`Meetings`].
    by_address: Vec<(Range<Bytes>, usize)>,
    by_number: FxHashMap<usize, Range<Bytes>>,
    /// A bit for each number.
    placed: Vec<u64>,
}

impl Returning {
    fn add(&mut self, number: usize, block: Range<Bytes>, meetings: &Meetings) {
        let at = self.by_address.partition_point(|(other, _)| other.start <= block.start);
        self.by_address.insert(at, (block.clone(), number));
        self.by_number.insert(number, block);
        self.placed.resize(meetings.count().div_ceil(64), 0);
        self.placed[number / 64] |= 1 << (number % 64);
    }

    /// Adds the addresses of those that meet `buffer`, in order.
    fn in_the_way(&self, buffer: BufferId, meetings: &Meetings, barred: &mut Vec<Range<Bytes>>) {
        if let Some(row) = meetings.row(buffer) {
            let words = row.iter().zip(&self.placed).map(|(meets, placed)| meets & placed);
            if words.clone().map(u64::count_ones).sum::<u32>() as usize <= FEW_RETURNING {
                for (place, mut word) in words.enumerate() {
                    while word != 0 {
                        barred.push(
                            self.by_number[&(64 * place + word.trailing_zeros() as usize)].clone(),
                        );
                        word &= word - 1;
                    }
                }
                return barred.sort_unstable_by_key(|range| range.start);
            }
        }
        for (block, _) in self.by_address.iter().filter(|(_, other)| meetings.meet(buffer, *other))
        {
            match barred.last_mut() {
                Some(last) if block.start <= last.end => last.end = last.end.max(block.end),
                _ => barred.push(block.clone()),
            }
        }
    }
}

pub(super) fn first(life: &Life) -> Time {
    *life[0].start()
}

pub(super) fn last(life: &Life) -> Time {
    *life[life.len() - 1].end()
}

pub(super) fn meet(one: &Life, other: &Life) -> bool {
    let (few, many) = if one.len() <= other.len() { (one, other) } else { (other, one) };
    few.iter().any(|times| {
        let next = many.partition_point(|other| other.end() < times.start());
        many.get(next).is_some_and(|other| other.start() <= times.end())
    })
}

/// The search for the tightest gap of `size` among ranges that come in order of address.
struct BestFit {
    /// The top of those so far.
    free: Bytes,
    size: Bytes,
    /// A gap, and its start.
    best: Option<(Bytes, Bytes)>,
}

impl BestFit {
    #[inline]
    fn pass(&mut self, taken: &Range<Bytes>) {
        let gap = taken.start - self.free;
        if gap >= self.size && self.best.is_none_or(|(least, _)| gap < least) {
            self.best = Some((gap, self.free));
        }
        self.free = self.free.max(taken.end);
    }
}

#[cfg(test)]
mod tests {
    use ipusim_machine::Machine;

    use super::*;

    #[test]
    fn every_order_keeps_blocks_and_partners_apart_and_the_sweeps_agree_with_a_plain_search() {
        let mut state = 1u64;
        let mut below = |bound: u32| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as u32 % bound
        };
        // Banks of 32 bytes, interleaved from 416 on.
        let map = Machine::default().with("bytes_per_tile", 39 * 32).unwrap().memory_map();
        let element = |at: u64| if at < 416 { at / 32 } else { 13 + (at - 416) / 64 };
        for floor in [Bytes(32), Bytes::ZERO].repeat(150) {
            let mut lives = Vec::from_iter((0..80).map(|_| {
                let (mut life, mut start) = (Life::new(), below(60).saturating_sub(10));
                while life.is_empty() || below(4) == 0 {
                    life.push(start..=start + below(20));
                    start = last(&life) + 1 + below(20);
                }
                life
            }));
            lives.sort_by_key(first);
            let sizes =
                Vec::from_iter((0..80).map(|id| (BufferId(id), Bytes(1 + u64::from(below(60))))));
            let rules = Vec::from_iter((0..below(40)).map(|_| match (below(80), below(3)) {
                (own, 0) => Rule::Interleaved(BufferId(own)),
                (own, _) => Rule::Apart([own, (own + 1 + below(79)) % 80].map(BufferId)),
            }));
            let mut ways =
                [(); 6].map(|()| Blocks::new(&sizes, &rules, &lives, (map, floor, Bytes(8))));
            let order = Vec::from_iter(0..80);
            let (mut placed, meetings) = (Vec::new(), Meetings::new(&lives));
            order.iter().for_each(|&own| ways[0].place_among(own, floor, &mut placed));
            ways[1].sweep(&order, Listed::free_from(floor), &meetings);
            ways[2].sweep(&order, Indexed::free_from(floor), &meetings);
            ways[3..].iter_mut().zip(Order::ALL).for_each(|(way, x)| way.place_largest_first(x));
            let ways =
                ways.map(|way| Vec::from_iter(way.addresses().map(|(_, x)| x.start.0..x.end.0)));
            assert_eq!([&ways[0]; 2], [&ways[1], &ways[2]], "{lives:?} {rules:?}");
            for blocks in &ways[2..] {
                for (one, other) in (0..80).flat_map(|one| (0..one).map(move |other| (one, other)))
                {
                    let overlap = blocks[one].start < blocks[other].end
                        && blocks[other].start < blocks[one].end;
                    assert!(
                        !(overlap && meet(&lives[one], &lives[other]))
                            && blocks[one].start >= floor.0
                    );
                }
                assert!(rules.iter().all(|rule| match *rule {
                    Rule::Interleaved(own) => blocks[own.index()].start >= 416,
                    Rule::Apart(pair) => {
                        let [a, b] = pair.map(|own| blocks[own.index()].clone());
                        element(a.end - 1) < element(b.start)
                            || element(b.end - 1) < element(a.start)
                    }
                }));
            }
        }
    }
}
