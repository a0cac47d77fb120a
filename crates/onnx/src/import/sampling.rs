//! Ops that sample an image at coordinates, and that make such coordinates.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::{Result, diagnostic};

use super::call::Call;
use super::products::product;
use super::windows::field_of;
use crate::net::Value;
use crate::stored::sizes;
use crate::types::Type;

const MOST_AXES: usize = 3;
/// The coefficient of the cubic kernel.
const A: f64 = -0.75;

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
struct Sampler {
    filter: Filter,
    outside: Outside,
    aligns_corners: bool,
}

/// An entry that each sample reads, and its weight.
type Tap<'n> = [Value<'n>; 2];

impl Sampler {
    /// The place inside an axis of `len` that stands for `place`.
    fn brought_in(self, place: Value, len: f64) -> Result<Value> {
        let (low, span) = if self.aligns_corners { (0.0, len - 1.0) } else { (-0.5, len) };
        if self.outside != Outside::Reflection || span == 0.0 {
            return place.clamp(0.0, len - 1.0);
        }
        let from_low = place.minus(low)?;
        let mirror = from_low.over(2.0 * span)?.unary(RoundEven)?.times(2.0 * span)?;
        from_low.minus(mirror)?.unary(Abs)?.plus(low)?.clamp(0.0, len - 1.0)
    }

    /// Along an axis of `len`, for coordinates from −1 to 1.
    fn taps<'n>(self, coordinate: Value<'n>, len: f64) -> Result<Vec<Tap<'n>>> {
        let span = if self.aligns_corners { len - 1.0 } else { len };
        let place = coordinate.plus(1.0)?.times(span)?.minus(span - (len - 1.0))?.times(0.5)?;
        let is_moved = self.outside != Outside::Zeros && self.filter != Filter::Cubic;
        let place = if is_moved { self.brought_in(place, len)? } else { place };
        let first = place.unary(if self.filter == Filter::Nearest { RoundEven } else { Floor })?;
        let past = place.minus(first)?;
        let before = past.unary(Neg)?.plus(1.0)?;
        let weights = match self.filter {
            Filter::Nearest => vec![(0.0, place.net.number(place.ty, 1.0)?)],
            Filter::Linear => vec![(0.0, before), (1.0, past)],
            Filter::Cubic => {
                let near =
                    |t: Value<'n>| t.times(A + 2.0)?.minus(A + 3.0)?.times(t)?.times(t)?.plus(1.0);
                let far = |t: Value<'n>, rest| t.times(A)?.times(rest)?.times(rest);
                vec![
                    (-1.0, far(past, before)?),
                    (0.0, near(past)?),
                    (1.0, near(before)?),
                    (2.0, far(before, past)?),
                ]
            }
        };
        let taps = weights.into_iter().map(|(offset, weight)| {
            let (place, zeros) = (first.plus(offset)?, self.outside == Outside::Zeros);
            let inside = self.brought_in(place, len)?;
            let weight = if zeros { weight.when(inside.binary(Eq, place)?, 0.0)? } else { weight };
            Ok([inside.cast(Type::I32)?, weight])
        });
        taps.collect()
    }
}

pub fn grid_sample<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    use {Filter::*, Outside::*};
    let filters = [
        ("linear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bilinear", Linear),
        ("bicubic", Cubic),
    ];
    let sampler = Sampler {
        filter: c.choice("mode", &filters)?,
        outside: c.choice(
            "padding_mode",
            &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)],
        )?,
        aligns_corners: c.flag("align_corners", false)?,
    };
    let (x, grid, field) = (c.input(0)?, c.input(1)?.widened()?, field_of(c.input(0)?)?);
    let (last, axes) = (x.rank() - 1, field.len());
    if !(1..=MOST_AXES).contains(&axes) {
        return Err(diagnostic!(Unsupported, "a field of {axes} dimensions is not supported"));
    }
    if grid.rank() != x.rank()
        || [grid.shape[0], grid.shape[last]] != [x.shape[0], axes as u64]
        || x.count(&field) == 0
    {
        return Err(diagnostic!(BadShape, "the grid {grid} does not fit {x}"));
    }
    // Each pixel's channels are a row of a table.
    let table = x.moved(1, last)?.reshape(&[x.shape[0] * x.count(&field), x.shape[1]])?;
    let mut corners =
        vec![[c.net.iota(Type::I32, x.shape[0], x.rank())?, c.net.number(grid.ty, 1.0)?]];
    for dim in field {
        let len = x.shape[dim] as f64;
        let taps = sampler.taps(grid.slice(last, (last - dim) as u64, 1)?, len)?;
        let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
        corners = pairs
            .map(|(a, b)| Ok([a[0].times(len)?.plus(b[0])?, a[1].times(b[1])?]))
            .collect::<Result<_>>()?;
    }
    let term = |&[row, weight]: &Tap<'n>| {
        table.gather(row.reshape(&grid.shape[..last])?, 0)?.cast(grid.ty)?.times(weight)
    };
    corners[1..]
        .iter()
        .try_fold(term(&corners[0])?, |sum, corner| sum.plus(term(corner)?))?
        .cast(x.ty)?
        .moved(last, 1)
}

pub fn affine_grid<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (theta, size, aligns) =
        (c.input(0)?, sizes(&c.needed_list("size", 1)?)?, c.flag("align_corners", false)?);
    let Some(field) = size.get(2..).filter(|field| (2..=MOST_AXES).contains(&field.len())) else {
        return Err(diagnostic!(BadShape, "`size` is {size:?}, but must have 4 or 5 entries"));
    };
    let (axes, wide) = (field.len(), theta.widened()?);
    let column = |x: Value<'n>| x.broadcast(field)?.unsqueeze(axes);
    // Each point's coordinates, the innermost first, and then a 1.
    let coordinates = field.iter().enumerate().rev().map(|(axis, &len)| {
        let span = if aligns { len.max(2) - 1 } else { len } as f64;
        let places = c.net.iota(wide.ty, len, axes - axis)?.plus(if aligns { 0.0 } else { 0.5 })?;
        column(places.times(2.0 / span)?.minus(1.0)?)
    });
    let columns =
        coordinates.chain([column(c.net.number(wide.ty, 1.0)?)]).collect::<Result<Vec<_>>>()?;
    let points = c.net.concat(&columns, axes)?.reshape(&[columns[0].len(), axes as u64 + 1])?;
    let matrices = wide.shaped(&[size[0], axes as u64, axes as u64 + 1])?.transpose_matrices()?;
    product(points, matrices)?
        .cast(theta.ty)?
        .reshape(&[&size[..1], field, &[axes as u64]].concat())
}
