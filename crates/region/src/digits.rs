//! Flat indices as mixed-radix numbers.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Nest;

/// A value for each axis.
pub(crate) type PerAxis<T> = SmallVec<[T; 6]>;

/// A way to read a flat index as coordinates. Splitting an axis (C into C/16 and 16) leaves
/// row-major indices as they are, so one tensor can be read in whichever way suits a layout.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digits {
    /// The worth of each axis, falling to 1, each a multiple of the next.
    places: PerAxis<i64>,
}

/// The loops of one stride, in many nests.
#[derive(Default)]
struct Loops {
    count: i64,
    rounds: i64,
    /// Those whose inner loops cross a multiple of the stride.
    cut: i64,
}

impl Loops {
    fn are_cut(&self) -> bool {
        4 * self.cut > self.count
    }

    fn are_better_unrolled(&self) -> bool {
        const MOST_ROUNDS_UNROLLED: i64 = 32;
        self.are_cut() && self.rounds <= MOST_ROUNDS_UNROLLED * self.count
    }
}

impl Digits {
    /// The axes of a row-major shape. Only the first may be 1.
    pub fn of_shape(shape: impl DoubleEndedIterator<Item = i64>) -> Self {
        let mut place = 1;
        let mut places: PerAxis<i64> = PerAxis::new();
        for len in shape.rev() {
            places.push(place);
            place *= len;
        }
        if places.is_empty() {
            places.push(1);
        }
        places.reverse();
        Self { places }
    }

    /// The axes along which most of the loops of `nests` move by one. Short loops get no axis if it
    /// would cut across the loops inside them: taking their rounds apart leaves those whole.
    pub fn fitting<'a, const T: usize>(
        nests: impl Iterator<Item = &'a Nest<T>>,
        track: usize,
    ) -> Self {
        let mut loops = FxHashMap::<i64, Loops>::default();
        for nest in nests {
            for dim in nest.dims.iter().filter(|dim| dim.step[track].abs() > 1) {
                let stride = dim.step[track].abs();
                let inside = nest.dims.iter().filter(|dim| dim.step[track].abs() < stride);
                let reach: i64 = inside.map(|dim| (dim.len - 1) * dim.step[track]).sum();
                let loops = loops.entry(stride).or_default();
                loops.count += 1;
                loops.rounds = loops.rounds.saturating_add(dim.len);
                loops.cut += i64::from(nest.base[track] % stride + reach >= stride);
            }
        }
        loops.retain(|_, loops| !loops.are_better_unrolled());
        let mut strides = Vec::from_iter(loops);
        strides.sort_unstable_by_key(|(stride, loops)| {
            (loops.are_cut(), std::cmp::Reverse(loops.rounds), *stride)
        });
        let mut places = PerAxis::from_elem(1, 1);
        for (stride, _) in strides {
            if places.iter().all(|&place| place.max(stride) % place.min(stride) == 0) {
                places.push(stride);
            }
        }
        places.sort_unstable_by(|a, b| b.cmp(a));
        Self { places }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn place(&self, axis: usize) -> i64 {
        self.places[axis]
    }

    /// The worth of the axis before this one.
    pub fn modulus(&self, axis: usize) -> i64 {
        if axis == 0 { i64::MAX } else { self.places[axis - 1] }
    }

    /// The coordinates of an index.
    #[inline]
    pub fn split(&self, mut index: i64) -> impl Iterator<Item = i64> {
        self.places.iter().map(move |&place| match place {
            1 => index,
            _ if (0..place).contains(&index) => 0,
            _ => {
                let digit = index / place;
                index %= place;
                digit
            }
        })
    }

    /// The axis that a positive step of an aligned nest moves along, and how far.
    #[inline]
    pub fn axis_of(&self, step: i64) -> (usize, i64) {
        let axis =
            self.places.iter().position(|&place| place <= step).expect("the last place is 1");
        (axis, if step == self.places[axis] { 1 } else { step / self.places[axis] })
    }

    /// Emits parts in which each loop runs upwards along one axis, and no axis carries over.
    pub fn align<const T: usize>(
        &self,
        mut nest: Nest<T>,
        track: usize,
        emit: &mut dyn FnMut(Nest<T>),
    ) {
        nest.run_upwards(track);
        align_to(&self.places[..self.rank() - 1], nest, track, emit);
    }

    /// The least box that holds an aligned nest.
    pub fn bounds<const T: usize>(&self, nest: &Nest<T>, track: usize) -> PerAxis<Range<i64>> {
        let mut bounds: PerAxis<_> =
            self.split(nest.base[track]).map(|digit| digit..digit + 1).collect();
        for dim in nest.dims.iter().filter(|dim| dim.step[track] != 0) {
            let (axis, step) = self.axis_of(dim.step[track]);
            bounds[axis].end += (dim.len - 1) * step;
        }
        bounds
    }

    /// Replaces the track of an aligned nest by `offset` + its coordinates · `strides`.
    pub fn restride<const T: usize>(
        &self,
        nest: &mut Nest<T>,
        track: usize,
        offset: i64,
        strides: &[i64],
    ) {
        let digits = self.split(nest.base[track]);
        nest.base[track] = offset + digits.zip(strides).map(|(a, b)| a * b).sum::<i64>();
        for dim in nest.dims.iter_mut().filter(|dim| dim.step[track] != 0) {
            let (axis, step) = self.axis_of(dim.step[track]);
            dim.step[track] = step * strides[axis];
        }
    }

    /// Emits parts that are boxes: aligned, with at most one loop, of step one, along each axis.
    pub fn boxes<const T: usize>(
        &self,
        nest: Nest<T>,
        track: usize,
        emit: &mut dyn FnMut(Nest<T>),
    ) {
        self.align(nest.sorted_by(track), track, &mut |part| self.unroll(part, track, emit));
    }

    fn unroll<const T: usize>(&self, nest: Nest<T>, track: usize, emit: &mut dyn FnMut(Nest<T>)) {
        let misfit = nest.dims.iter().enumerate().position(|(index, dim)| {
            !self.places.contains(&dim.step[track])
                || nest.dims[..index].iter().any(|earlier| earlier.step[track] == dim.step[track])
        });
        match misfit {
            None => emit(nest),
            Some(dim) => (0..nest.dims[dim].len)
                .for_each(|round| self.unroll(nest.slice(dim, round..round + 1), track, emit)),
        }
    }
}

fn align_to<const T: usize>(
    places: &[i64],
    nest: Nest<T>,
    track: usize,
    emit: &mut dyn FnMut(Nest<T>),
) {
    match places.split_first() {
        None => emit(nest),
        Some((&place, inner)) => {
            nest.align(track, place, &mut |part| align_to(inner, part, track, emit));
        }
    }
}
