//! The free addresses of a tile.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ipusim_machine::Bytes;

/// No two gaps touch, and the last has no end.
pub(super) trait Gaps {
    fn free_from(floor: Bytes) -> Self;

    /// The start of the lowest of the smallest gaps that hold `size`, without `barred`, which are in
    /// order of their starts.
    fn tightest(&mut self, size: Bytes, barred: &[Range<Bytes>]) -> Bytes;

    /// Takes a range that is free.
    fn take(&mut self, range: Range<Bytes>);

    /// Gives back a range that was taken.
    fn free(&mut self, range: Range<Bytes>);
}

/// In order of address: the quicker while they are few.
pub(super) struct Listed(Vec<Range<Bytes>>);

impl Gaps for Listed {
    fn free_from(floor: Bytes) -> Self {
        Self(Vec::from_iter(std::iter::once(floor..Bytes::MAX)))
    }

    fn tightest(&mut self, size: Bytes, barred: &[Range<Bytes>]) -> Bytes {
        let (mut best, mut barred, mut floor) = ((u64::MAX, u64::MAX), barred.iter().peekable(), 0);
        for gap in self.0.iter().filter(|gap| gap.end.0 - gap.start.0 >= size.0) {
            let mut start = gap.start.0.max(floor);
            loop {
                let next = barred.next_if(|next| next.start < gap.end);
                let room = next.map_or(gap.end, |next| next.start).0.saturating_sub(start);
                if room >= size.0 && (room, start) < best {
                    best = (room, start);
                }
                let Some(next) = next else { break };
                floor = floor.max(next.end.0);
                start = start.max(floor);
            }
        }
        Bytes(best.1)
    }

    fn take(&mut self, range: Range<Bytes>) {
        let at = self.0.partition_point(|gap| gap.end <= range.start);
        let Some(gap) = self.0.get_mut(at).filter(|_| !range.is_empty()) else { return };
        let above = range.end..std::mem::replace(&mut gap.end, range.start);
        match (gap.start == gap.end, above.is_empty()) {
            (true, true) => drop(self.0.remove(at)),
            (true, false) => *gap = above,
            (false, true) => {}
            (false, false) => self.0.insert(at + 1, above),
        }
    }

    fn free(&mut self, range: Range<Bytes>) {
        let at = self.0.partition_point(|gap| gap.start < range.start);
        let joins_below = at > 0 && self.0[at - 1].end == range.start;
        match (joins_below, self.0.get(at).is_some_and(|above| above.start == range.end)) {
            (true, true) => self.0[at - 1].end = self.0.remove(at).end,
            (true, false) => self.0[at - 1].end = range.end,
            (false, true) => self.0[at].start = range.start,
            (false, false) => self.0.insert(at, range),
        }
    }
}

/// By place and by size.
pub(super) struct Indexed {
    end_by_start: BTreeMap<Bytes, Bytes>,
    sizes_and_starts: BTreeSet<(Bytes, Bytes)>,
}

impl Gaps for Indexed {
    fn free_from(floor: Bytes) -> Self {
        let mut gaps = Self { end_by_start: BTreeMap::new(), sizes_and_starts: BTreeSet::new() };
        gaps.insert(floor..Bytes::MAX);
        gaps
    }

    fn tightest(&mut self, size: Bytes, barred: &[Range<Bytes>]) -> Bytes {
        let mut borrowed = Vec::new();
        barred.iter().for_each(|range| self.take_any(range, |part| borrowed.push(part)));
        let found = self.sizes_and_starts.range((size, Bytes::ZERO)..).next();
        let start = found.map_or(Bytes::MAX, |&(_, start)| start);
        borrowed.into_iter().for_each(|part| self.free(part));
        start
    }

    fn take(&mut self, range: Range<Bytes>) {
        self.take_any(&range, drop);
    }

    fn free(&mut self, mut range: Range<Bytes>) {
        if let Some(below) = self.last_before(range.start).filter(|gap| gap.end == range.start) {
            self.remove(&below);
            range.start = below.start;
        }
        if let Some(&end) = self.end_by_start.get(&range.end) {
            self.remove(&(range.end..end));
            range.end = end;
        }
        self.insert(range);
    }
}

impl Indexed {
    /// Takes whatever is free of `range`, and tells `taken` each part.
    fn take_any(&mut self, range: &Range<Bytes>, mut taken: impl FnMut(Range<Bytes>)) {
        while let Some(gap) = self.last_before(range.end).filter(|gap| gap.end > range.start) {
            self.remove(&gap);
            self.insert(gap.start..range.start);
            self.insert(range.end..gap.end);
            taken(gap.start.max(range.start)..gap.end.min(range.end));
        }
    }

    fn last_before(&self, address: Bytes) -> Option<Range<Bytes>> {
        self.end_by_start.range(..address).next_back().map(|(&start, &end)| start..end)
    }

    fn insert(&mut self, gap: Range<Bytes>) {
        if !gap.is_empty() {
            self.end_by_start.insert(gap.start, gap.end);
            self.sizes_and_starts.insert((gap.end - gap.start, gap.start));
        }
    }

    fn remove(&mut self, gap: &Range<Bytes>) {
        self.end_by_start.remove(&gap.start);
        self.sizes_and_starts.remove(&(gap.end - gap.start, gap.start));
    }
}
