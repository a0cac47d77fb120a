//! Strided boxes.

use std::ops::Range;

use smallvec::SmallVec;

use crate::spend;

/// The loops that a nest holds without the heap. With more, moving a [`Piece`] would take a call.
const INLINE_DIMS: usize = 4;

/// One loop of a [`Nest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim<const TRACKS: usize> {
    /// The number of rounds: at least 2.
    pub len: i64,
    /// What each round adds to each track.
    pub step: [i64; TRACKS],
}

/// Nested loops that step through `TRACKS` index spaces together. It stands for the *set* of
/// tuples that they visit, so the order and direction of the loops carry no meaning. Never empty.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Nest<const TRACKS: usize> {
    /// The first tuple.
    pub base: [i64; TRACKS],
    /// The loops.
    pub dims: SmallVec<[Dim<TRACKS>; INLINE_DIMS]>,
}

/// A strided set of indices: keys with no values.
pub type Pattern = Nest<1>;

/// The track that a [`Piece`] maps from, and the only one of a [`Pattern`].
pub const KEY: usize = 0;
/// The track that a [`Piece`] maps to.
pub const VALUE: usize = 1;

/// A strided part of a map between two index spaces, written (key, value). Views and layouts leave
/// the keys alone, for the caller to tell which element is which, and translate the values.
pub type Piece = Nest<2>;

impl<const T: usize> Clone for Nest<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.map(|same| same)
    }
}

impl<const T: usize> Nest<T> {
    /// One tuple.
    pub fn point(base: [i64; T]) -> Self {
        Self { base, dims: SmallVec::new() }
    }

    /// `len` tuples, at least one, that count up from `base` on every track.
    #[inline]
    pub fn run(base: [i64; T], len: i64) -> Self {
        debug_assert!(len >= 1);
        let dims = [Dim { len, step: [1; T] }; INLINE_DIMS];
        Self { base, dims: SmallVec::from_buf_and_len(dims, usize::from(len > 1)) }
    }

    /// Adds a loop of `len` rounds, at least one.
    #[must_use]
    pub fn with_dim(mut self, len: i64, step: [i64; T]) -> Self {
        debug_assert!(len >= 1);
        if len > 1 {
            self.dims.push(Dim { len, step });
        }
        self
    }

    /// The number of tuples.
    pub fn count(&self) -> i64 {
        self.dims.iter().map(|dim| dim.len).product()
    }

    /// The least range that holds a track.
    pub fn bounds(&self, track: usize) -> Range<i64> {
        let mut bounds = self.base[track]..self.base[track] + 1;
        for dim in &self.dims {
            let reach = (dim.len - 1) * dim.step[track];
            *if reach < 0 { &mut bounds.start } else { &mut bounds.end } += reach;
        }
        bounds
    }

    /// Applies a linear function to every tuple.
    #[inline]
    pub fn map<const U: usize>(&self, linear: impl Fn([i64; T]) -> [i64; U]) -> Nest<U> {
        let mapped = self.dims.iter().map(|dim| Dim { len: dim.len, step: linear(dim.step) });
        if self.dims.len() > INLINE_DIMS {
            return Nest { base: linear(self.base), dims: mapped.collect() };
        }
        // Filling an array is several times quicker than collecting.
        let mut dims = [Dim { len: 0, step: [0; U] }; INLINE_DIMS];
        dims.iter_mut().zip(mapped).for_each(|(place, dim)| *place = dim);
        Nest { base: linear(self.base), dims: SmallVec::from_buf_and_len(dims, self.dims.len()) }
    }

    /// Adds `offset` to a track.
    #[must_use]
    pub fn shifted(mut self, track: usize, offset: i64) -> Self {
        self.base[track] += offset;
        self
    }

    /// The indices that one track visits, in normal form, without its broadcast loops.
    pub fn track(&self, track: usize) -> Pattern {
        let mut visited = self.map(|at| [at[track]]);
        if visited.dims.iter().any(|dim| dim.step == [0]) {
            visited.dims.retain(|dim| dim.step != [0]);
        }
        visited.sorted_by(KEY)
    }

    /// The normal form for one track: its loops run upwards with the greatest step first, and
    /// neighbours that carry on from each other on every track are one loop.
    #[must_use]
    #[inline]
    pub fn sorted_by(mut self, track: usize) -> Self {
        self.sort_by(track);
        self
    }

    /// As [`Nest::sorted_by`], in place.
    #[inline]
    pub fn sort_by(&mut self, track: usize) {
        self.run_upwards(track);
        let joins =
            |outer: &Dim<T>, inner: &Dim<T>| outer.step == inner.step.map(|s| s * inner.len);
        let is_normal = |[outer, inner]: &[Dim<T>; 2]| {
            outer.step[track] > inner.step[track] && !joins(outer, inner)
        };
        if self.dims.array_windows().all(is_normal) {
            return;
        }
        self.dims.sort_unstable_by_key(|dim| std::cmp::Reverse((dim.step[track], dim.step)));
        self.dims.dedup_by(|inner, outer| {
            let joins = joins(outer, inner);
            if joins {
                *outer = Dim { len: outer.len * inner.len, step: inner.step };
            }
            joins
        });
    }

    /// Renumbers a track to count up from `first` without gaps, with the loops nested as it had them.
    #[must_use]
    pub fn packed_from(self, track: usize, first: i64) -> Self {
        let mut nest = self.sorted_by(track);
        nest.base[track] = first;
        let mut step = 1;
        for dim in nest.dims.iter_mut().rev() {
            dim.step[track] = step;
            step *= dim.len;
        }
        nest
    }

    /// The length of the runs that count up by one on every track: 1 if no loop does.
    /// The longest is found only in normal form.
    pub fn run_len(&self) -> i64 {
        self.dims.iter().find(|dim| dim.step == [1; T]).map_or(1, |dim| dim.len)
    }

    /// Whether, in normal form, it is a single run on every track.
    pub fn is_run(&self) -> bool {
        self.dims.len() <= 1 && self.dims.iter().all(|dim| dim.step == [1; T])
    }

    /// The first tuple of each run (see [`Nest::run_len`]).
    pub fn run_starts(&self) -> Self {
        let mut starts = self.clone();
        if let Some(run) = self.dims.iter().position(|dim| dim.step == [1; T]) {
            starts.dims.remove(run);
        }
        starts
    }

    /// Visits every tuple, with the last loop fastest.
    pub fn for_each(&self, visit: &mut impl FnMut([i64; T])) {
        fn walk<const T: usize>(
            mut at: [i64; T],
            dims: &[Dim<T>],
            visit: &mut impl FnMut([i64; T]),
        ) {
            let Some((outer, inner)) = dims.split_first() else { return visit(at) };
            for _ in 0..outer.len {
                if inner.is_empty() {
                    visit(at);
                } else {
                    walk(at, inner, visit);
                }
                at = std::array::from_fn(|track| at[track] + outer.step[track]);
            }
        }
        spend(self.count() as u64);
        walk(self.base, &self.dims, visit);
    }

    /// The rounds `range`, which is not empty, of one loop.
    pub fn slice(&self, dim: usize, range: Range<i64>) -> Self {
        let mut part = self.clone();
        part.narrow(dim, range);
        part
    }

    /// Emits the parts whose `track` lies in `range`.
    pub fn clip(&self, track: usize, range: Range<i64>, emit: &mut dyn FnMut(Self)) {
        let bounds = self.bounds(track);
        if bounds.start >= range.end || bounds.end <= range.start {
            return;
        }
        let mut nest = self.clone();
        nest.run_upwards(track);
        let start = nest.base[track];
        nest.clip_low_digits(track, i64::MAX, start, &range, emit);
    }

    /// Emits parts within which `track / radix` and `track % radix` are both affine, so that
    /// [`Nest::map`] may apply them. The track must not be negative.
    pub fn align(mut self, track: usize, radix: i64, emit: &mut dyn FnMut(Self)) {
        self.run_upwards(track);
        // Quotient and remainder are affine as long as the remainder never carries. A loop whose
        // step is a multiple of the radix leaves the remainder alone, so only the others count, and
        // if all their reach fits in what is left of the radix, nothing need be cut. Most steps
        // are settled without dividing.
        let carries = |dim: &Dim<T>| match dim.step[track] {
            step if step <= radix => 0 < step && step < radix,
            step => step % radix != 0,
        };
        let reach: i64 = self
            .dims
            .iter()
            .filter(|dim| carries(dim))
            .map(|dim| (dim.len - 1) * dim.step[track])
            .sum();
        let start = self.base[track] % radix;
        if start + reach < radix {
            return emit(self);
        }
        let outer = self.outermost(track, carries).expect("some loop reaches past the radix");
        let Dim { len, step } = self.dims[outer];
        let stride = step[track];
        let period = radix / num_integer::gcd(radix, stride);
        // After `period` rounds the remainder is back where it began. So a long loop becomes one
        // over periods, which cannot carry, round one of a period: the cuts do not grow with `len`.
        if len >= 2 * period {
            let whole = len - len % period;
            if whole < len {
                self.slice(outer, whole..len).align(track, radix, emit);
            }
            self.dims[outer].len = period;
            return self
                .with_dim(whole / period, step.map(|s| s * period))
                .align(track, radix, emit);
        }
        let inner_reach = reach - (len - 1) * stride;
        // Rounds that stay below the radix together are one part. A round that carries by itself
        // has one loop fewer, so the recursion ends.
        let mut round = 0;
        while round < len {
            let room = radix - 1 - inner_reach - (start + round * stride) % radix;
            let rounds = if room < 0 { 1 } else { (room / stride + 1).min(len - round) };
            let part = self.slice(outer, round..round + rounds);
            if room < 0 {
                part.align(track, radix, emit)
            } else {
                emit(part)
            }
            round += rounds;
        }
    }

    /// Emits the parts whose `track % modulus`, which is `start` for the first tuple, lies in
    /// `range`. The nest runs upwards on the track and is aligned to the modulus.
    pub(crate) fn clip_low_digits(
        mut self,
        track: usize,
        modulus: i64,
        start: i64,
        range: &Range<i64>,
        emit: &mut dyn FnMut(Self),
    ) {
        let is_low = |dim: &Dim<T>| dim.step[track] < modulus;
        let reach: i64 = self
            .dims
            .iter()
            .filter(|dim| is_low(dim))
            .map(|dim| (dim.len - 1) * dim.step[track])
            .sum();
        if start >= range.end || start + reach < range.start || range.is_empty() {
            return;
        }
        if start >= range.start && start + reach < range.end {
            return emit(self);
        }
        let outer = self.outermost(track, is_low).expect("some loop crosses the range's end");
        let (len, stride) = (self.dims[outer].len, self.dims[outer].step[track]);
        let inner_reach = reach - (len - 1) * stride;
        let first_at = |value: i64| match value - start {
            ..=0 => 0,
            distance if stride == 1 => distance.min(len),
            distance => ((distance + stride - 1) / stride).min(len),
        };
        // Round r covers `start + r * stride` and `inner_reach` more, and both ends rise with r. So
        // the rounds that are wholly in the range are consecutive, and are one part. Only those at
        // its two ends are cut further, each with one loop fewer.
        let touching = first_at(range.start - inner_reach)..first_at(range.end);
        let inside = first_at(range.start)..first_at(range.end - inner_reach);
        let mut round = touching.start;
        while round < touching.end {
            if !inside.contains(&round) {
                let part = self.slice(outer, round..round + 1);
                part.clip_low_digits(track, modulus, start + round * stride, range, emit);
                round += 1;
            } else if inside.end < touching.end {
                emit(self.slice(outer, inside.clone()));
                round = inside.end;
            } else {
                self.narrow(outer, inside);
                return emit(self);
            }
        }
    }

    /// Reverses the loops that run downwards on `track`.
    pub(crate) fn run_upwards(&mut self, track: usize) {
        for dim in self.dims.iter_mut().filter(|dim| dim.step[track] < 0) {
            self.base = std::array::from_fn(|t| self.base[t] + (dim.len - 1) * dim.step[t]);
            dim.step = dim.step.map(|step| -step);
        }
    }

    /// The loop with the greatest step on `track` among the `eligible` ones.
    pub(crate) fn outermost(
        &self,
        track: usize,
        eligible: impl Fn(&Dim<T>) -> bool,
    ) -> Option<usize> {
        let dims = self.dims.iter().enumerate().filter(|(_, dim)| eligible(dim));
        dims.max_by_key(|(_, dim)| dim.step[track]).map(|(index, _)| index)
    }

    fn narrow(&mut self, dim: usize, range: Range<i64>) {
        spend(1);
        let step = self.dims[dim].step;
        self.base = std::array::from_fn(|track| self.base[track] + range.start * step[track]);
        match range.end - range.start {
            1 => drop(self.dims.remove(dim)),
            len => self.dims[dim].len = len,
        }
    }
}

impl Pattern {
    /// The blocks of `size` indices that it touches, as patterns of block numbers.
    pub fn blocks(&self, size: i64, emit: &mut dyn FnMut(Pattern)) {
        self.clone().align(KEY, size, &mut |part| {
            // A loop that is no multiple of the size stays inside one block.
            emit(part.map(|[index]| [index / size]).track(KEY));
        });
    }
}

impl Piece {
    /// The same pairs, the other way round.
    #[must_use]
    pub fn swapped(&self) -> Self {
        self.map(|[first, second]| [second, first])
    }
}
