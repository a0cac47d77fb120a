//! Set questions about patterns: do two overlap, and is one inside the union of others?
//!
//! Patterns can share an index only if their bounds meet, so a sweep over the bounds parts them into
//! clusters, and most are alone in theirs. Within a cluster every pattern is cut into boxes in one
//! mixed radix. An index has one set of digits, so two boxes share an index exactly when they meet
//! on every axis. The answer is exact in any radix; a good one only makes the boxes fewer.

use std::ops::{ControlFlow, Range};

use crate::boxes::Boxes;
use crate::digits::{Digits, PerAxis};
use crate::tree::Tree;
use crate::{KEY, Pattern};

/// Patterns as boxes in the coordinates that suit them best.
pub(crate) struct Tiling {
    pub digits: Digits,
    pub boxes: Boxes,
    /// The pattern that each box is part of, in rising order.
    pub owners: Vec<usize>,
}

impl Tiling {
    /// Coordinates count from the index `origin`, which no pattern is below.
    pub fn new<'a>(patterns: impl Iterator<Item = &'a Pattern> + Clone, origin: i64) -> Self {
        let digits = Digits::fitting(patterns.clone(), 0);
        let (mut boxes, mut owners) = (Boxes::empty(digits.rank(), 0), Vec::new());
        for (owner, pattern) in patterns.enumerate() {
            digits.boxes(pattern.track(KEY).shifted(KEY, -origin), 0, &mut |part| {
                boxes.push(&digits.bounds(&part, 0));
                owners.push(owner);
            });
        }
        Self { digits, boxes, owners }
    }

    pub fn index_of(&self, coordinates: impl Iterator<Item = i64>) -> i64 {
        coordinates.enumerate().map(|(axis, digit)| digit * self.digits.place(axis)).sum()
    }
}

/// Finds two patterns that share an index and for which `clash` holds, and gives their places in
/// `patterns` and that index. A pattern that visits an index twice shares it with itself.
/// Only pairs that include one of the first `subjects` patterns are looked at, so that any number
/// of readers, which may overlap each other freely, can follow a few writers.
pub fn first_overlap(
    patterns: &[Pattern],
    subjects: usize,
    mut clash: impl FnMut(usize, usize, i64) -> bool,
) -> Option<(usize, usize, i64)> {
    let mut spans: Vec<(Range<i64>, usize)> =
        patterns.iter().enumerate().map(|(place, pattern)| (pattern.bounds(KEY), place)).collect();
    spans.sort_unstable_by_key(|(bounds, place)| (bounds.start, *place));
    let mut rest = spans.as_slice();
    while let Some((first, _)) = rest.first() {
        // Patterns whose bounds chain together; usually one alone.
        let mut end = first.end;
        let chained = |(bounds, _): &&(Range<i64>, usize)| {
            bounds.start < end && {
                end = end.max(bounds.end);
                true
            }
        };
        let cluster;
        (cluster, rest) = rest.split_at(rest.iter().take_while(chained).count());
        if cluster.iter().all(|&(_, place)| place >= subjects)
            || matches!(cluster, [(_, place)] if is_nested(&patterns[*place]))
        {
            continue;
        }
        let found = if cluster.iter().all(|&(_, place)| patterns[place].is_run()) {
            overlap_of_runs(cluster, subjects, &mut clash)
        } else {
            let mut places: Vec<usize> = cluster.iter().map(|&(_, place)| place).collect();
            places.sort_unstable();
            overlap_within(patterns, &places, subjects, first.start, &mut clash)
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

/// Whether each loop steps past all that the loops after it reach, so that no index repeats.
fn is_nested(pattern: &Pattern) -> bool {
    let mut reach = 0;
    pattern.dims.iter().rev().all(|dim| {
        let clears = dim.step[KEY].abs() > reach;
        reach += (dim.len - 1) * dim.step[KEY].abs();
        clears
    })
}

/// A sweep over runs in order of their starts, which needs no boxes.
fn overlap_of_runs(
    runs: &[(Range<i64>, usize)],
    subjects: usize,
    clash: &mut dyn FnMut(usize, usize, i64) -> bool,
) -> Option<(usize, usize, i64)> {
    // The runs that may still be open: subjects, and others.
    let mut open: [PerAxis<(i64, usize)>; 2] = Default::default();
    for (run, place) in runs {
        let is_subject = *place < subjects;
        for earlier in &mut open[..if is_subject { 2 } else { 1 }] {
            earlier.retain(|&mut (end, _)| end > run.start);
            let mut pairs =
                earlier.iter().map(|&(_, other)| (other.min(*place), other.max(*place)));
            if let Some((one, other)) = pairs.find(|&(one, other)| clash(one, other, run.start)) {
                return Some((one, other, run.start));
            }
        }
        open[usize::from(!is_subject)].push((run.end, *place));
    }
    None
}

fn overlap_within(
    patterns: &[Pattern],
    places: &[usize],
    subjects: usize,
    origin: i64,
    clash: &mut dyn FnMut(usize, usize, i64) -> bool,
) -> Option<(usize, usize, i64)> {
    for &place in places.iter().take_while(|&&place| place < subjects) {
        let (pattern, index) = (&patterns[place], patterns[place].base[KEY]);
        if pattern.dims.iter().any(|dim| dim.step == [0]) && clash(place, place, index) {
            return Some((place, place, index));
        }
    }
    let tiling = Tiling::new(places.iter().map(|&place| &patterns[place]), origin);
    let tree = Tree::new(&tiling.boxes);
    let place_of = |index: usize| places[tiling.owners[index]];
    let mut found = None;
    for one in (0..tiling.boxes.len()).take_while(|&one| place_of(one) < subjects) {
        tree.search(&tiling.boxes, tiling.boxes.get(one), &mut |other| {
            if found.is_some() || other <= one {
                return;
            }
            let sides = tiling.boxes.get(one).iter().zip(tiling.boxes.get(other));
            let index = origin + tiling.index_of(sides.map(|(a, b)| a.start.max(b.start)));
            if clash(place_of(one), place_of(other), index) {
                found = Some((place_of(one), place_of(other), index));
            }
        });
        if found.is_some() {
            break;
        }
    }
    found
}

/// Finds an index of `needle` that none of `cover` visits.
pub fn first_uncovered(needle: &Pattern, cover: &[Pattern]) -> Option<i64> {
    let bounds = needle.bounds(KEY);
    let near = cover.iter().filter(|pattern| {
        let other = pattern.bounds(KEY);
        other.start < bounds.end && bounds.start < other.end
    });
    let patterns = std::iter::once(needle).chain(near);
    let origin = patterns.clone().map(|pattern| pattern.bounds(KEY).start).min()?;
    let tiling = Tiling::new(patterns, origin);
    let needle_boxes = tiling.owners.partition_point(|&owner| owner == 0);
    let tree = Tree::new(&tiling.boxes);
    (0..needle_boxes).find_map(|part| {
        let region: PerAxis<Range<i64>> = tiling.boxes.get(part).iter().cloned().collect();
        let mut layers = Vec::new();
        tree.search(&tiling.boxes, &region, &mut |layer| layers.push(layer));
        layers.retain(|&layer| layer >= needle_boxes);
        layers.sort_unstable();
        let hole = tiling.boxes.overlay(&region, &layers, &mut |cell, top| match top {
            Some(_) => ControlFlow::Continue(()),
            None => ControlFlow::Break(tiling.index_of(cell.iter().map(|side| side.start))),
        });
        hole.break_value().map(|index| origin + index)
    })
}
