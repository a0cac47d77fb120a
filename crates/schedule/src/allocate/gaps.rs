//! The free addresses of a tile, by place and by size.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ipusim_machine::Bytes;

/// No two gaps touch, and the last has no end.
pub(super) struct Gaps {
    end_by_start: BTreeMap<Bytes, Bytes>,
    sizes_and_starts: BTreeSet<(Bytes, Bytes)>,
}

impl Gaps {
    pub fn all_free() -> Self {
        let mut gaps = Self { end_by_start: BTreeMap::new(), sizes_and_starts: BTreeSet::new() };
        gaps.insert(Bytes::ZERO..Bytes::MAX);
        gaps
    }

    /// The start of the lowest of the smallest gaps that hold `size`.
    pub fn tightest(&self, size: Bytes) -> Bytes {
        let found = self.sizes_and_starts.range((size, Bytes::ZERO)..).next();
        found.map_or(Bytes::MAX, |&(_, start)| start)
    }

    /// Takes whatever is free of `range`, and tells `taken` each part.
    pub fn take(&mut self, range: Range<Bytes>, mut taken: impl FnMut(Range<Bytes>)) {
        while let Some(gap) = self.last_before(range.end).filter(|gap| gap.end > range.start) {
            self.remove(&gap);
            self.insert(gap.start..range.start);
            self.insert(range.end..gap.end);
            taken(gap.start.max(range.start)..gap.end.min(range.end));
        }
    }

    /// Gives back a range that was taken.
    pub fn free(&mut self, mut range: Range<Bytes>) {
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
