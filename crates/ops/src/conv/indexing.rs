//! Which element of an operand stands at each coordinate of a transformed convolution.
//!
//! No transform moves data. Each only changes an [`Indexing`], which turns a strided box of
//! coordinates into a few strided pieces of the operand and of zeros.

use std::ops::Range;

use ipusim_region::{Nest, Pattern, Piece};
use num_integer::Integer;

use super::axis::Axis;
use super::geometry::MAX_AXES;

/// The axes of an internal shape: see [`super::geometry::Geometry`].
pub(crate) const GROUPS: usize = 0;
/// The batch, or the weights' output channels.
pub(crate) const OUTER: usize = 1;
/// The channels that are summed over, or the output's channels.
pub(crate) const INNER: usize = 2;
/// The first field axis.
pub(crate) const FIELD: usize = 3;
pub(crate) const RANK: usize = FIELD + MAX_AXES;
/// A further source, of size 1: an element is on the diagonal of combined groups where it is 0.
const DIAGONAL: usize = RANK;
const SOURCES: usize = RANK + 1;
/// The track of [`Coordinates`] that tells its elements apart.
pub(crate) const PLACE: usize = SOURCES;

/// A track for each axis, and a last one for the place of each element in a run.
pub(crate) type Coordinates = Nest<{ PLACE + 1 }>;

/// Where a coordinate names an element: where `divisor` divides it and the quotient is in `range`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bound {
    pub divisor: i64,
    pub range: Range<u64>,
}

impl From<Range<u64>> for Bound {
    fn from(range: Range<u64>) -> Self {
        Self { divisor: 1, range }
    }
}

/// Places that hold zeros.
pub(crate) struct Padding {
    pub places: Pattern,
    /// Whether they stand for whole groups or output channels, whose results nobody reads.
    pub is_spare: bool,
}

impl Padding {
    /// The places of `nest`, which is out of bounds on `track`.
    fn of(nest: &Coordinates, track: usize) -> Self {
        Self { places: nest.track(PLACE), is_spare: track <= OUTER }
    }
}

/// Emits the parts of `nest` that are within `bounds` on the tracks from `track` on, with those
/// tracks divided, and gives the places of the rest to `zeros`.
pub(crate) fn confine(
    mut nest: Coordinates,
    bounds: &[Bound],
    track: usize,
    zeros: &mut Vec<Padding>,
    emit: &mut dyn FnMut(Coordinates, &mut Vec<Padding>),
) {
    let Some(Bound { divisor, range }) = bounds.get(track) else { return emit(nest, zeros) };
    if *divisor != 1 {
        if let Some(index) = nest.dims.iter().position(|dim| dim.step[track] % divisor != 0) {
            let dim = nest.dims.remove(index);
            let period = divisor.abs() / divisor.gcd(&dim.step[track]);
            for residue in 0..period.min(dim.len) {
                let base = std::array::from_fn(|t| nest.base[t] + residue * dim.step[t]);
                let rounds = (dim.len - residue - 1) / period + 1;
                let class = Nest { base, dims: nest.dims.clone() };
                let class = class.with_dim(rounds, dim.step.map(|step| step * period));
                confine(class, bounds, track, zeros, emit);
            }
            return;
        }
        if nest.base[track] % divisor != 0 {
            return zeros.push(Padding::of(&nest, track));
        }
        nest.base[track] /= divisor;
        nest.dims.iter_mut().for_each(|dim| dim.step[track] /= divisor);
    }
    let (reach, inside) = (nest.bounds(track), range.start as i64..range.end as i64);
    if inside.start <= reach.start && reach.end <= inside.end {
        return confine(nest, bounds, track + 1, zeros, emit);
    }
    for outside in [reach.start..inside.start, inside.end..reach.end] {
        nest.clip(track, outside, &mut |part| zeros.push(Padding::of(&part, track)));
    }
    nest.clip(track, inside, &mut |part| confine(part, bounds, track + 1, zeros, emit));
}

/// One place of a mixed-radix coordinate, and what it adds to each of the operand's own axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Digit {
    len: u64,
    steps: [i64; SOURCES],
}

impl Digit {
    fn along(source: usize, len: u64, step: i64) -> Self {
        Self { len, steps: std::array::from_fn(|own| if own == source { step } else { 0 }) }
    }

    /// The operand's axis that it moves along.
    fn source(&self) -> usize {
        self.steps.iter().position(|&step| step != 0).expect("every digit moves something")
    }
}

/// A map from the coordinates of a transformed operand to those of the operand itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Indexing {
    /// The digits of each transformed axis, most significant first.
    axes: [Vec<Digit>; RANK],
    origin: [i64; SOURCES],
    bounds: [Bound; SOURCES],
    /// Whether elements are repeated, skipped, or moved from the field into the channels.
    is_expanded: bool,
}

impl Indexing {
    /// The operand of this internal shape, as it is.
    pub fn of(shape: &[u64]) -> Self {
        let size = |axis: usize| shape.get(axis).copied().unwrap_or(1);
        Self {
            axes: std::array::from_fn(|axis| vec![Digit::along(axis, size(axis), 1)]),
            origin: [0; SOURCES],
            bounds: std::array::from_fn(|axis| (0..size(axis)).into()),
            is_expanded: false,
        }
    }

    pub fn is_expanded(&self) -> bool {
        self.is_expanded
    }

    /// The size of a transformed axis.
    pub fn size(&self, axis: usize) -> u64 {
        self.axes[axis].iter().map(|digit| digit.len).product()
    }

    /// The digits of a transformed axis that have more than one value.
    pub fn digits_of(&self, axis: usize) -> usize {
        self.axes[axis].iter().filter(|digit| digit.len > 1).count()
    }

    /// The size of one of the operand's own axes.
    pub fn source_size(&self, source: usize) -> u64 {
        self.bounds[source].range.end
    }

    /// The operand's axis that the fastest digit of `axis` steps through one by one, and how far.
    pub fn innermost(&self, axis: usize) -> Option<(usize, u64)> {
        let digit = self.axes[axis].iter().rfind(|digit| digit.len > 1)?;
        let source = digit.source();
        (source < RANK && digit.steps[source] == self.bounds[source].divisor)
            .then_some((source, digit.len))
    }

    /// The length and the source of each digit, in the order of the transformed axes.
    pub fn digits(&self) -> impl Iterator<Item = (u64, usize, i64)> {
        let digits = self.axes.iter().flatten();
        digits.map(|digit| (digit.len, digit.source(), digit.steps[digit.source()]))
    }

    /// Puts an axis of size 1 before the field, which has room for it.
    pub fn add_axis(&mut self) {
        self.axes[FIELD..].rotate_right(1);
    }

    pub fn swap(&mut self, one: usize, other: usize) {
        self.axes.swap(one, other);
    }

    /// Makes all of one axis the most significant part of another.
    pub fn merge(&mut self, from: usize, into: usize) {
        let digits = std::mem::take(&mut self.axes[from]);
        self.axes[into].splice(0..0, digits);
    }

    /// Moves a kernel axis into the channels.
    pub fn expand_kernel(&mut self, axis: usize) {
        self.is_expanded |= self.size(axis) > 1;
        self.merge(axis, INNER);
    }

    /// Replaces an input axis by its outputs, with channels for each kernel position.
    pub fn expand_input(&mut self, axis: usize, equation: &Axis) {
        let source = self.axes[axis][0].source();
        self.origin[source] = -equation.offset;
        self.bounds[source].divisor = equation.input_step;
        self.axes[axis] = vec![Digit::along(source, equation.output, equation.stride)];
        self.axes[INNER].insert(0, Digit::along(source, equation.kernel, equation.kernel_step));
        self.is_expanded = true;
    }

    /// Moves each `factor` groups into the channels of `axis`.
    pub fn combine_groups(&mut self, factor: u64, axis: usize) {
        let groups = self.size(GROUPS).div_ceil(factor);
        self.axes[GROUPS] = vec![Digit::along(GROUPS, groups, factor as i64)];
        self.axes[axis].insert(0, Digit::along(GROUPS, factor, 1));
    }

    /// As [`Indexing::combine_groups`] for weights, which become block-diagonal.
    pub fn combine_weight_groups(&mut self, factor: u64) {
        self.combine_groups(factor, OUTER);
        self.axes[OUTER][0].steps[DIAGONAL] = 1;
        self.axes[INNER].insert(0, Digit::along(DIAGONAL, factor, -1));
    }

    /// The same map, with the field axes that it walks whole and together taken as one, so that
    /// pieces are not cut at the end of each row. Its sources are no longer the operand's axes.
    pub fn fused(&self) -> Self {
        let mut fused = self.clone();
        let is_whole = |digit: &Digit| {
            let source = digit.source();
            let users = self.axes.iter().flatten().filter(|other| other.steps[source] != 0).count();
            (FIELD..RANK).contains(&source)
                && *digit == Digit::along(source, self.source_size(source), 1)
                && (users, self.origin[source], self.bounds[source].divisor) == (1, 0, 1)
        };
        for (digits, own) in self.axes.iter().zip(&mut fused.axes) {
            own.clear();
            let mut follows_whole = false;
            for digit in digits.iter().filter(|digit| digit.len > 1) {
                let source = digit.source();
                match own
                    .pop_if(|last| follows_whole && is_whole(digit) && last.source() + 1 == source)
                {
                    Some(last) => {
                        fused.bounds[source - 1] = (0..1).into();
                        fused.bounds[source] = (0..last.len * digit.len).into();
                        own.push(Digit::along(source, last.len * digit.len, 1));
                    }
                    None => own.push(*digit),
                }
                follows_whole = is_whole(digit);
            }
        }
        fused
    }

    /// Emits pieces of (place, position in the operand), and gives the places of the zeros.
    pub fn map(&self, nest: Coordinates, zeros: &mut Vec<Padding>, emit: &mut dyn FnMut(Piece)) {
        let sizes: [Bound; RANK] = std::array::from_fn(|axis| (0..self.size(axis)).into());
        confine(nest, &sizes, 0, zeros, &mut |nest, zeros| {
            self.align(nest, 0, 0, &mut |nest| {
                let mut own = nest.map(|coordinates| self.own_coordinates(coordinates));
                own.base.iter_mut().zip(self.origin).for_each(|(at, origin)| *at += origin);
                confine(own, &self.bounds, 0, zeros, &mut |own, _| {
                    emit(own.map(|own| {
                        let position = |at, axis| at * self.source_size(axis) as i64 + own[axis];
                        [own[PLACE], (0..RANK).fold(0, position)]
                    }));
                });
            });
        });
    }

    /// Cuts `nest` so that each digit, from this one of this axis on, is affine.
    fn align(
        &self,
        nest: Coordinates,
        axis: usize,
        digit: usize,
        emit: &mut dyn FnMut(Coordinates),
    ) {
        let Some(digits) = self.axes.get(axis) else { return emit(nest) };
        let worth: u64 = digits.iter().skip(digit + 1).map(|digit| digit.len).product();
        if worth == 1 {
            return self.align(nest, axis + 1, 0, emit);
        }
        nest.align(axis, worth as i64, &mut |part| self.align(part, axis, digit + 1, emit));
    }

    fn own_coordinates(&self, coordinates: [i64; PLACE + 1]) -> [i64; PLACE + 1] {
        let mut own = [0; PLACE + 1];
        own[PLACE] = coordinates[PLACE];
        for (digits, mut rest) in self.axes.iter().zip(coordinates).filter(|&(_, at)| at != 0) {
            for (index, digit) in digits.iter().enumerate().rev() {
                let value = if index == 0 { rest } else { rest % digit.len as i64 };
                rest /= digit.len as i64;
                own.iter_mut().zip(digit.steps).for_each(|(own, step)| *own += value * step);
            }
        }
        own
    }
}
