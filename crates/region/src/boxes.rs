//! Plain boxes of coordinates, and what shows when they are laid over each other.

use std::ops::{ControlFlow, Range};

use crate::digits::PerAxis;

/// Boxes of one rank, side by side in one array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Boxes {
    rank: usize,
    sides: Vec<Range<i64>>,
}

#[inline]
pub(crate) fn intersects(a: &[Range<i64>], b: &[Range<i64>]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.start < b.end && b.start < a.end)
}

#[inline]
pub(crate) fn contains(outer: &Range<i64>, inner: &Range<i64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Is given a cell and the box on top of it, if any.
pub(crate) type VisitCell<'a, B> = dyn FnMut(&[Range<i64>], Option<usize>) -> ControlFlow<B> + 'a;

impl Boxes {
    /// `len` boxes that hold nothing.
    pub fn empty(rank: usize, len: usize) -> Self {
        Self { rank, sides: vec![0..0; rank * len] }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn len(&self) -> usize {
        self.sides.len() / self.rank
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[Range<i64>] {
        &self.sides[index * self.rank..][..self.rank]
    }

    pub fn get_mut(&mut self, index: usize) -> &mut [Range<i64>] {
        &mut self.sides[index * self.rank..][..self.rank]
    }

    pub fn push(&mut self, sides: &[Range<i64>]) {
        self.sides.extend_from_slice(sides);
    }

    /// Those `among` the boxes of rank one, which must be in order and apart, that touch `range`.
    pub fn touching_sorted(&self, range: &Range<i64>, among: Range<usize>) -> Range<usize> {
        let sides = &self.sides[..among.end];
        let first = among.start + sides[among.start..].partition_point(|x| x.end <= range.start);
        first..first + sides[first..].partition_point(|side| side.start < range.end)
    }

    /// Cuts `region` into cells, and visits each with the last of `layers` that covers it.
    /// `layers` is in rising order, and each of them touches `region`.
    pub fn overlay<B>(
        &self,
        region: &[Range<i64>],
        layers: &[usize],
        visit: &mut VisitCell<'_, B>,
    ) -> ControlFlow<B> {
        let covers =
            |&layer: &usize| self.get(layer).iter().zip(region).all(|(a, b)| contains(a, b));
        let layers = &layers[layers.iter().rposition(covers).unwrap_or(0)..];
        if layers.last().is_none_or(covers) {
            return visit(region, layers.last().copied());
        }
        // The top layer touches the region without covering it, so one of its faces is inside. Each
        // cut takes a face out of both halves' insides, so the recursion ends.
        let (axis, cut) = self.best_cut(region, layers);
        let mut half: PerAxis<Range<i64>> = region.iter().cloned().collect();
        for side in [region[axis].start..cut, cut..region[axis].end] {
            half[axis] = side;
            let touching =
                layers.iter().copied().filter(|&layer| intersects(self.get(layer), &half));
            self.overlay(&half, &touching.collect::<Vec<_>>(), visit)?;
        }
        ControlFlow::Continue(())
    }

    /// The median face inside `region`, on the axis where that leaves the fewest layers to the
    /// two sides. Taking the median keeps the recursion shallow.
    fn best_cut(&self, region: &[Range<i64>], layers: &[usize]) -> (usize, i64) {
        let cuts = (0..self.rank).filter_map(|axis| {
            let sides = || layers.iter().map(|&layer| &self.get(layer)[axis]);
            let mut faces: Vec<i64> = (sides().flat_map(|side| [side.start, side.end]))
                .filter(|&face| region[axis].start < face && face < region[axis].end)
                .collect();
            let middle = faces.len().checked_sub(1)? / 2;
            let cut = *faces.select_nth_unstable(middle).1;
            let cut_through = sides().filter(|side| side.start < cut && cut < side.end).count();
            Some((cut_through, axis, cut))
        });
        let (_, axis, cut) = cuts.min().expect("the top layer has a face inside the region");
        (axis, cut)
    }
}
