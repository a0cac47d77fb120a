//! `Resize` and `Upsample`, an axis at a time. The host lists the entries that each result reads
//! and their weights, which depend on the shapes alone.

use ipusim_codelets::expression::Operator::{Ne, RoundEven};
use ipusim_diagnostic::{Result, diagnostic};

use super::call::{Call, distinct_axes, missing};
use super::shapes::without;
use crate::net::Value;
use crate::types::Type;

/// The most weights for one axis.
const MOST_WEIGHTS: f64 = (1 << 24) as f64;
/// Up to this many terms are added in one element-wise step, and more by a reduction.
const MOST_FUSED_TAPS: u64 = 8;

type Rounding = fn(f64) -> f64;
/// Which of two axes' scales both are to have, if the aspect ratio is kept.
type Policy = Option<fn(f64, f64) -> f64>;

#[derive(Clone, Copy)]
enum Filter {
    Nearest(Rounding),
    Linear,
    /// With its coefficient.
    Cubic(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    Symmetric,
    PyTorch,
    AlignCorners,
    Asymmetric,
    TensorFlowNearest,
    Crop,
}

struct Resize {
    filter: Filter,
    coordinates: Coordinates,
    antialias: bool,
    excludes_outside: bool,
    extrapolation: f64,
}

struct Axis {
    dim: usize,
    from: u64,
    to: u64,
    scale: f64,
    /// The start and the end of a crop, as shares of the axis.
    region: [f64; 2],
}

/// The weight of an entry at a distance of `t` in cubic interpolation, by Keys' kernel.
fn cubic(t: f64, a: f64) -> f64 {
    match t.abs() {
        t @ ..=1.0 => ((a + 2.0) * t - (a + 3.0)) * t * t + 1.0,
        t @ ..2.0 => (((t - 5.0) * t + 8.0) * t - 4.0) * a,
        _ => 0.0,
    }
}

pub fn resize<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    use Coordinates::*;
    if c.opset < 11 {
        return upsample(c);
    }
    let roundings: [(&str, Rounding); 4] = [
        ("round_prefer_floor", |x| (x - 0.5).ceil()),
        ("round_prefer_ceil", |x| (x + 0.5).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let filters = [
        ("nearest", Filter::Nearest(c.choice("nearest_mode", &roundings)?)),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(c.float_or("cubic_coeff_a", -0.75)?)),
    ];
    let coordinates = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", Symmetric),
        ("pytorch_half_pixel", PyTorch),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", TensorFlowNearest),
        ("tf_crop_and_resize", Crop),
    ];
    let resize = Resize {
        filter: c.choice("mode", &filters)?,
        coordinates: c.choice("coordinate_transformation_mode", &coordinates)?,
        antialias: c.flag("antialias", false)?,
        excludes_outside: c.flag("exclude_outside", false)?,
        extrapolation: c.float_or("extrapolation_value", 0.0)?,
    };
    let x = c.input(0)?;
    let dims = c
        .ints("axes")?
        .map_or(Ok((0..x.rank()).collect()), |axes| distinct_axes(&axes, x.rank()))?;
    let policies: [(&str, Policy); 3] =
        [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
    let policy = c.choice("keep_aspect_ratio_policy", &policies)?;
    let mut axes = match (numbers(c, 2, dims.len())?, numbers(c, 3, dims.len())?) {
        (Some(scales), None) => scaled(x, &dims, &scales)?,
        (None, Some(sizes)) => sized(x, &dims, &sizes, policy)?,
        _ => return Err(diagnostic!(BadValue, "it needs either `scales` or `sizes`")),
    };
    if resize.coordinates == Crop {
        let region = numbers(c, 1, 2 * dims.len())?.ok_or_else(|| missing("roi"))?;
        (0..dims.len()).for_each(|at| axes[at].region = [region[at], region[dims.len() + at]]);
    }
    resize.apply(x, axes)
}

/// And `Resize` in opset 10. They leave the coordinates unsaid, so those are onnxruntime's.
pub fn upsample<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, listed) =
        (c.input(0)?, c.floats("scales")?.map(|x| Vec::from_iter(x.iter().map(|&x| x.into()))));
    let scales = numbers(c, 1, x.rank())?.or(listed).filter(|scales| scales.len() == x.rank());
    let scales =
        scales.ok_or_else(|| diagnostic!(BadValue, "it needs a scale for each axis of {x}"))?;
    let is_linear =
        c.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    scaled(x, &Vec::from_iter(0..x.rank()), &scales)?.into_iter().try_fold(x, |x, axis| {
        let nearest = Filter::Nearest(if axis.scale < 1.0 { f64::ceil } else { f64::floor });
        let (filter, coordinates) =
            (if is_linear { Filter::Linear } else { nearest }, Coordinates::Asymmetric);
        let resize = Resize {
            filter,
            coordinates,
            antialias: false,
            excludes_outside: false,
            extrapolation: 0.0,
        };
        resize.apply(x, vec![axis])
    })
}

/// Input `index`, which must have `len` elements unless it has none.
fn numbers(c: &Call, index: usize, len: usize) -> Result<Option<Vec<f64>>> {
    let Some(input) = c.optional(index).filter(|input| input.len() > 0) else { return Ok(None) };
    Ok(Some(
        input
            .shaped(&[len as u64])?
            .evaluate()?
            .iter()
            .map(|&word| input.ty.number(word))
            .collect(),
    ))
}

fn scaled(x: Value, dims: &[usize], scales: &[f64]) -> Result<Vec<Axis>> {
    let axes = dims.iter().zip(scales).map(|(&dim, &scale)| {
        if !(scale > 0.0 && scale.is_finite()) {
            return Err(diagnostic!(BadValue, "a scale is {scale}, but must be above 0"));
        }
        // The product is rounded to f32, as in ONNX's own inference of shapes.
        let (from, region) = (x.shape[dim], [0.0, 1.0]);
        Ok(Axis {
            dim,
            from,
            to: if scale == 1.0 { from } else { (from as f64 * scale) as f32 as u64 },
            scale,
            region,
        })
    });
    axes.collect()
}

fn sized(x: Value, dims: &[usize], sizes: &[f64], policy: Policy) -> Result<Vec<Axis>> {
    if sizes.iter().any(|&size| size < 0.0) {
        return Err(diagnostic!(BadShape, "`sizes` has a negative size"));
    }
    let scales =
        Vec::from_iter(dims.iter().zip(sizes).map(|(&dim, size)| size / x.shape[dim] as f64));
    let shared = policy.and_then(|choose| scales.iter().copied().reduce(choose));
    let axes = dims.iter().zip(sizes).zip(scales).map(|((&dim, &size), scale)| {
        let (from, scale) = (x.shape[dim], shared.unwrap_or(scale));
        let to = if shared.is_some() { (scale * from as f64).round() } else { size } as u64;
        Axis { dim, from, to, scale, region: [0.0, 1.0] }
    });
    Ok(axes.collect())
}

impl Resize {
    fn apply<'n>(&self, given: Value<'n>, mut axes: Vec<Axis>) -> Result<Value<'n>> {
        axes.retain(|axis| {
            axis.from != axis.to || axis.from > 0 && (axis.scale, axis.region) != (1.0, [0.0, 1.0])
        });
        // What shrinks goes first. Of the rest, an inner axis is the costlier to look up along.
        axes.sort_by_key(|axis| (axis.to > axis.from, (axis.to > axis.from).then_some(!axis.dim)));
        let is_exact =
            given.ty.is_float() || matches!(self.filter, Filter::Nearest(_)) || axes.is_empty();
        let x = if is_exact { given } else { given.cast(Type::Single)? };
        let mut y = axes.iter().try_fold(x, |x, axis| self.along(x, axis))?;
        for axis in axes.iter().filter(|_| self.coordinates == Coordinates::Crop) {
            let is_inside = |to| (0.0..=axis.from as f64 - 1.0).contains(&self.source(axis, to));
            if !(0..axis.to).all(is_inside) {
                let inside = y.net.ints(&[axis.to], (0..axis.to).map(|to| is_inside(to).into()))?;
                let outside = y.net.number(y.ty, self.extrapolation)?;
                y = y.when(inside.along(axis.dim, y.rank())?.binary(Ne, 0.0)?, outside)?;
            }
        }
        if is_exact { Ok(y) } else { y.unary(RoundEven)?.cast(given.ty) }
    }

    /// Where in the input a result lies.
    fn source(&self, axis: &Axis, to: u64) -> f64 {
        let (at, scale, last) = (to as f64, axis.scale, axis.from as f64 - 1.0);
        let (width, [start, end]) = (scale * axis.from as f64, axis.region);
        let source = match self.coordinates {
            Coordinates::PyTorch | Coordinates::AlignCorners if axis.to == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PyTorch => (at + 0.5) / scale - 0.5,
            Coordinates::Symmetric => (at + 0.5 + (width - axis.to as f64) / 2.0) / scale - 0.5,
            Coordinates::AlignCorners => at * last / (width - 1.0),
            Coordinates::Asymmetric => at / scale,
            Coordinates::TensorFlowNearest => (at + 0.5) / scale,
            Coordinates::Crop if axis.to == 1 => (start + end) * last / 2.0,
            Coordinates::Crop => start * last + at * (end - start) * last / (width - 1.0),
        };
        // Scales are rounded, so a place that is meant to be a tie may only be near one.
        let tie = (2.0 * source).round() / 2.0;
        if (source - tie).abs() < 1e-7 * (1.0 + tie.abs()) { tie } else { source }
    }

    fn along<'n>(&self, x: Value<'n>, axis: &Axis) -> Result<Value<'n>> {
        let (dim, last) = (axis.dim, axis.from as f64 - 1.0);
        if axis.to == 0 {
            return x.slice(dim, 0, 0);
        }
        if axis.from == 0 {
            return Err(diagnostic!(BadShape, "axis {dim} of {x} has nothing to resize"));
        }
        let squeeze = if self.antialias { axis.scale.min(1.0) } else { 1.0 };
        let reach =
            (if matches!(self.filter, Filter::Cubic(_)) { 2.0 } else { 1.0 } / squeeze).ceil();
        if 2.0 * reach * axis.to as f64 > MOST_WEIGHTS {
            return Err(diagnostic!(
                Limit,
                "resizing an axis to {} takes more than {MOST_WEIGHTS} weights",
                axis.to
            ));
        }
        let sources = Vec::from_iter((0..axis.to).map(|to| self.source(axis, to)));
        let inside = |place: f64| place.clamp(0.0, last) as u64;
        let weight = |place: f64, source: f64| match (self.filter, (place - source) * squeeze) {
            _ if self.excludes_outside && !(0.0..=last).contains(&place) => 0.0,
            (Filter::Cubic(a), distance) => cubic(distance, a),
            (_, distance) => (1.0 - distance.abs()).max(0.0),
        };
        if let Filter::Nearest(round) = self.filter {
            return x.pick(dim, &Vec::from_iter(sources.iter().map(|&x| inside(round(x)))));
        }
        let taps = 2 * reach as u64;
        let place = |tap: u64, source: f64| source.floor() - reach + 1.0 + tap as f64;
        let total = |&source: &f64| (0..taps).map(|tap| weight(place(tap, source), source)).sum();
        let totals: Vec<f64> = sources.iter().map(total).collect();
        let (mut places, mut weights) = (Vec::new(), Vec::new());
        for tap in 0..taps {
            for (&source, &total) in sources.iter().zip(&totals) {
                places.push(inside(place(tap, source)));
                weights.push(if total == 0.0 {
                    0.0
                } else {
                    weight(place(tap, source), source) / total
                });
            }
        }
        let shape = [&x.shape[..dim], &[taps, axis.to], &x.shape[dim + 1..]].concat();
        let entries = x.pick(dim, &places)?.reshape(&shape)?;
        let weights = x.net.floats(
            x.ty,
            &[&[taps, axis.to], &vec![1; x.rank() - dim - 1][..]].concat(),
            weights,
        )?;
        let term = |tap| entries.slice(dim, tap, 1)?.times(weights.slice(0, tap, 1)?);
        let sum = match taps {
            ..=MOST_FUSED_TAPS => (1..taps).try_fold(term(0)?, |sum, tap| sum.plus(term(tap)?))?,
            _ => entries.times(weights)?.sum(&[dim])?,
        };
        without(sum, &[dim])
    }
}
