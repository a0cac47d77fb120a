//! Convolutions and pooling.

use ipusim_codelets::expression::Operator;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{Combine, ConvKind, Operation, PoolKind};
use ipusim_region::checked_len;

use super::call::{Call, missing};
use super::shapes::without;
use crate::net::{Value, Window};
use crate::stored::sizes;
use crate::types::Type;

const MOST_FIELD_DIMENSIONS: usize = 3;
/// The greatest stride or dilation, and the greatest kernel, padding or number of groups.
const MOST_STEP: u64 = 1 << 16;
const MOST_SIZE: u64 = 1 << 32;
/// The largest window of a `MaxPool` that gives its indices.
const MOST_TAPS: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Listed,
    Valid,
    /// To make a field that the stride alone decides. An odd one goes at the end, or at the start.
    SameUpper,
    SameLower,
}

impl Padding {
    fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// How much of `total` goes at the start.
    fn lower(self, total: u64) -> u64 {
        if self == Self::SameUpper { total / 2 } else { total.div_ceil(2) }
    }
}

/// The dimensions after the batch and the channels.
pub fn field_of(x: Value) -> Result<Vec<usize>> {
    if x.rank() < 2 {
        return Err(diagnostic!(BadShape, "{x} must be [batch, channels, …]"));
    }
    Ok((2..x.rank()).collect())
}

/// A vector in the shape that broadcasts along the channels of `x`.
pub fn per_channel<'n>(vector: Value<'n>, x: Value) -> Result<Value<'n>> {
    if vector.len() != x.shape[1] {
        return Err(diagnostic!(BadShape, "{vector} must have an element for each channel of {x}"));
    }
    vector.reshape(&[&x.shape[1..2], &vec![1; x.rank() - 2]].concat())
}

/// An attribute of `len` numbers from `least` to `most`, if it is there.
fn numbers(c: &Call, name: &str, len: usize, [least, most]: [u64; 2]) -> Result<Option<Vec<u64>>> {
    let Some(given) = c.ints(name)?.filter(|given| !given.is_empty()) else { return Ok(None) };
    if given.len() != len {
        Err(diagnostic!(BadShape, "`{name}` is {given:?}, but must have {len} entries"))
    } else if given.iter().any(|&number| number < least as i64) {
        Err(diagnostic!(BadValue, "`{name}` is {given:?}, but none of it may be below {least}"))
    } else if given.iter().any(|&number| number as u64 > most) {
        Err(diagnostic!(Limit, "`{name}` is {given:?}, past the limit of {most}"))
    } else {
        Ok(Some(given.into_iter().map(|number| number as u64).collect()))
    }
}

/// The window as the attributes list it. A convolution's kernel is that of its `weights`.
fn listed_window(c: &Call, x: Value, weights: Option<Value>) -> Result<(Window, Padding)> {
    let axes = field_of(x)?.len();
    if axes == 0 || weights.is_some_and(|weights| weights.rank() != x.rank()) {
        return Err(diagnostic!(BadShape, "{x} must have a field, and any weights its rank"));
    }
    if axes > MOST_FIELD_DIMENSIONS {
        return Err(diagnostic!(Unsupported, "a field of {axes} dimensions is not supported"));
    }
    let kernel = match (numbers(c, "kernel_shape", axes, [1, MOST_SIZE])?, weights) {
        (listed, None) => listed.ok_or_else(|| missing("kernel_shape"))?,
        (listed, Some(w))
            if listed.as_ref().is_none_or(|x| *x == w.shape[2..]) && !w.shape[2..].contains(&0) =>
        {
            w.shape[2..].to_vec()
        }
        (_, Some(w)) => {
            return Err(diagnostic!(
                BadShape,
                "the kernel of {w} is empty, or is not `kernel_shape`"
            ));
        }
    };
    use Padding::*;
    let paddings = [
        ("NOTSET", Listed),
        ("VALID", Valid),
        ("SAME_UPPER", SameUpper),
        ("SAME_LOWER", SameLower),
    ];
    let padding = c.choice("auto_pad", &paddings)?;
    let mut lower = numbers(c, "pads", 2 * axes, [0, MOST_SIZE])?.unwrap_or(vec![0; 2 * axes]);
    if padding != Listed && lower.iter().any(|&pad| pad != 0) {
        return Err(diagnostic!(BadValue, "`pads` cannot be given with `auto_pad`"));
    }
    let groups = if weights.is_some() { c.int("group")?.unwrap_or(1) } else { 1 };
    if !(1..=MOST_SIZE as i64).contains(&groups) {
        return Err(diagnostic!(BadValue, "`group` is {groups}"));
    }
    let steps = |name| numbers(c, name, axes, [1, MOST_STEP]).map(|x| x.unwrap_or(vec![1; axes]));
    let (stride, dilation, upper) = (steps("strides")?, steps("dilations")?, lower.split_off(axes));
    let groups = groups as u64;
    Ok((Window { kernel, stride, dilation, lower, upper, groups, count_padding: false }, padding))
}

/// The window of an op that shrinks the field, with any automatic padding.
fn window(c: &Call, x: Value, weights: Option<Value>) -> Result<Window> {
    let (mut window, padding) = listed_window(c, x, weights)?;
    for (axis, &len) in x.shape[2..].iter().enumerate().filter(|_| padding.is_same()) {
        let stride = window.stride[axis];
        let total =
            (len.saturating_sub(1) / stride * stride + window.span(axis)).saturating_sub(len);
        (window.lower[axis], window.upper[axis]) =
            (padding.lower(total), total - padding.lower(total));
    }
    Ok(window)
}

fn with_bias<'n>(c: &Call<'_, 'n>, y: Value<'n>) -> Result<Value<'n>> {
    c.optional(2).map_or(Ok(y), |bias| y.plus(per_channel(bias, y)?))
}

/// The window of a convolution of `x` by `w`, whose channels must agree.
pub fn conv_window(c: &Call, x: Value, w: Value) -> Result<Window> {
    let window = window(c, x, Some(w))?;
    let groups = window.groups;
    if w.shape[1].checked_mul(groups) != Some(x.shape[1]) || !w.shape[0].is_multiple_of(groups) {
        return Err(diagnostic!(
            BadShape,
            "the channels of {x} and {w} do not make {groups} group(s)"
        ));
    }
    Ok(window)
}

pub fn conv<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, w) = (c.input(0)?, c.input(1)?);
    let window = conv_window(c, x, w)?;
    with_bias(c, x.conv(w, (ConvKind::Forward, &window), &window.result(x, w.shape[0])?)?)
}

/// It is the input gradient of the convolution that would make x from the result.
pub fn conv_transpose<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, w) = (c.input(0)?, c.input(1)?);
    let (mut window, padding) = listed_window(c, x, Some(w))?;
    let (axes, groups) = (window.kernel.len(), window.groups);
    if w.shape[0] != x.shape[1] || !x.shape[1].is_multiple_of(groups) || x.shape[1..].contains(&0) {
        return Err(diagnostic!(
            BadShape,
            "the channels of {x} and {w} do not make {groups} group(s)"
        ));
    }
    let extra = numbers(c, "output_padding", axes, [0, MOST_SIZE])?.unwrap_or(vec![0; axes]);
    // Some exporters list the batch and the channels too.
    let listed = c.ints("output_shape")?.map_or(axes, |shape| shape.len().clamp(axes, axes + 2));
    let asked =
        numbers(c, "output_shape", listed, [1, MOST_SIZE])?.map(|x| x[listed - axes..].to_vec());

    let (mut shape, mut margins) = (vec![x.shape[0], w.shape[1] * groups], Vec::new());
    for (axis, &len) in x.shape[2..].iter().enumerate() {
        let stride = window.stride[axis];
        let reach = (len - 1) * stride + window.span(axis);
        let fixed =
            asked.as_ref().map(|asked| asked[axis]).or(padding.is_same().then_some(len * stride));
        let size = match fixed {
            Some(size) => {
                window.lower[axis] = padding.lower((reach + extra[axis]).saturating_sub(size));
                size
            }
            None => (reach + extra[axis]).saturating_sub(window.lower[axis] + window.upper[axis]),
        };
        let left = reach.saturating_sub(window.lower[axis]);
        if size == 0 || left == 0 {
            return Err(diagnostic!(BadShape, "the padding leaves nothing of the result"));
        }
        // What lies a whole stride or more past the kernel's reach is padded on afterwards.
        let computed = size.min(left + stride - 1);
        window.upper[axis] = left.saturating_sub(computed);
        shape.push(computed);
        margins.push(size - computed);
    }
    let y = x.conv(w, (ConvKind::InputGrad, &window), &shape)?;
    let padded = (2..).zip(margins).try_fold(y, |y, (dim, len)| y.pad_with_zeros(dim, [0, len]));
    with_bias(c, padded?)
}

/// The padding that a last window needs, if it starts within the field. There is such a window
/// with `ceil_mode`; and, as in onnxruntime, if the kernel passes the field by less than a stride.
fn overhang(c: &Call, x: Value, window: &Window) -> Result<Vec<u64>> {
    let rounds_up = c.flag("ceil_mode", false)?;
    let overhangs = x.shape[2..].iter().enumerate().map(|(axis, len)| {
        let (inside, span) = (window.lower[axis] + len, window.span(axis));
        let (padded, stride) = (inside + window.upper[axis], window.stride[axis]);
        let start = padded.saturating_sub(span).next_multiple_of(stride);
        let overhang = (start + span).saturating_sub(padded);
        let is_kept = (rounds_up || span > padded) && start < inside && overhang < stride;
        if is_kept { overhang } else { 0 }
    });
    Ok(overhangs.collect())
}

pub fn average_pool<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let mut x = c.input(0)?;
    let mut window = window(c, x, None)?;
    let overhangs = overhang(c, x, &window)?;
    window.count_padding = c.flag("count_include_pad", false)?;
    // onnxruntime divides these by the whole kernel.
    let counts_overhang = c.opset < 19 && !c.flag("ceil_mode", false)?;
    if window.count_padding && !counts_overhang && overhangs.iter().any(|&overhang| overhang > 0) {
        // The listed padding counts, but the overhang does not.
        for axis in 0..overhangs.len() {
            let margins =
                [&mut window.lower, &mut window.upper].map(|x| std::mem::take(&mut x[axis]));
            x = x.pad_with_zeros(2 + axis, margins)?;
        }
        window.count_padding = false;
    }
    window.upper.iter_mut().zip(overhangs).for_each(|(upper, overhang)| *upper += overhang);
    x.pool(PoolKind::Average, &window)
}

pub fn max_pool<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let given = c.input(0)?;
    // The device pools only floats, and f16 holds every 8-bit integer.
    let x = if given.ty.size() == 1 { given.cast(Type::F16)? } else { given };
    let mut window = window(c, x, None)?;
    let (overhangs, by_columns) = (overhang(c, x, &window)?, c.flag("storage_order", false)?);
    window.upper.iter_mut().zip(overhangs).for_each(|(upper, overhang)| *upper += overhang);
    let y = x.pool(PoolKind::Max, &window)?;
    let indices = c.wants_output(1).then(|| indices_of(x, y, &window, by_columns)).transpose()?;
    Ok([y.cast(given.ty)?].into_iter().chain(indices).collect())
}

/// Where in all of `x` each maximum in `y` first occurs.
fn indices_of<'n>(
    x: Value<'n>,
    y: Value<'n>,
    window: &Window,
    by_columns: bool,
) -> Result<Value<'n>> {
    let net = x.net;
    if y.len() == 0 {
        return y.cast(Type::I64);
    }
    if window
        .kernel
        .iter()
        .try_fold(1u64, |taps, &len| taps.checked_mul(len))
        .is_none_or(|x| x > MOST_TAPS)
    {
        return Err(diagnostic!(
            Limit,
            "indices are given for windows of at most {MOST_TAPS} elements"
        ));
    }
    let (mut taps, field) = (x.unsqueeze(0)?, &x.shape[2..]);
    let planes =
        net.iota(Type::I64, x.shape[0] * x.shape[1], 1)?.times(x.count(&field_of(x)?) as f64)?;
    let mut starts = planes.reshape(&[&x.shape[..2], &vec![1; field.len()]].concat())?;
    let mut offsets = vec![0];
    for axis in (0..field.len()).rev() {
        let place =
            if by_columns { &field[..axis] } else { &field[axis + 1..] }.iter().product::<u64>();
        let (dim, len, stride) = (3 + axis, y.shape[2 + axis], window.stride[axis]);
        let margins = [window.lower[axis], window.upper[axis]];
        let padded = taps.pad(dim, margins, net.number(x.ty, f64::NEG_INFINITY)?)?;
        let shifts =
            Vec::from_iter((0..window.kernel[axis]).map(|tap| tap * window.dilation[axis]));
        let shifted = shifts.iter().map(|&shift| padded.strided(dim, shift, len, stride as i64));
        taps = net.concat(&shifted.collect::<Result<Vec<_>>>()?, 0)?;
        let moves = shifts.iter().map(|shift| shift.saturating_mul(place) as i64);
        offsets = moves.flat_map(|by| offsets.iter().map(move |x| by.saturating_add(*x))).collect();
        let along = net.iota(Type::I64, len, field.len() - axis)?.times(stride as f64)?;
        starts = starts.plus(along.minus(margins[0] as f64)?.times(place as f64)?)?;
    }
    let tap = without(taps.arg_reduce(0, false, false)?, &[0])?;
    starts.plus(net.ints(&[offsets.len() as u64], offsets)?.gather(tap, 0)?)
}

pub fn global_max_pool<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, field) = (c.input(0)?, field_of(c.input(0)?)?);
    let greatest = x.reduce(Operation::Max, &field)?;
    if !x.needs_grad {
        return Ok(greatest);
    }
    // As in any pooling, the first of equals takes all the gradient. In a reduction they share it.
    let rows = x.reshape(&[x.shape[0], x.shape[1], x.count(&field)])?;
    let places = c.net.iota(Type::I64, rows.shape[2], 1)?;
    let is_first = places.binary(Operator::Eq, rows.arg_reduce(2, false, false)?)?;
    rows.when(is_first, 0.0)?.sum(&[2])?.reshape(&greatest.shape)
}

/// The p-norm, in f32, of what `sum` adds up.
fn p_norm<'n>(c: &Call<'_, 'n>, sum: &dyn Fn(Value<'n>) -> Result<Value<'n>>) -> Result<Value<'n>> {
    use Operator::{Abs, Pow, Sqrt, Square};
    let x = c.input(0)?.widened()?;
    let norm = match c.int("p")?.unwrap_or(2) {
        p @ ..=0 => return Err(diagnostic!(BadValue, "`p` is {p}")),
        1 => sum(x.unary(Abs)?)?,
        2 => sum(x.unary(Square)?)?.unary(Sqrt)?,
        p => sum(x.unary(Abs)?.binary(Pow, p as f64)?)?.binary(Pow, 1.0 / p as f64)?,
    };
    norm.cast(c.input(0)?.ty)
}

pub fn lp_pool<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let mut window = window(c, c.input(0)?, None)?;
    let overhangs = overhang(c, c.input(0)?, &window)?;
    window.upper.iter_mut().zip(overhangs).for_each(|(upper, overhang)| *upper += overhang);
    p_norm(c, &|powers| powers.pool(PoolKind::Sum, &window))
}

pub fn global_lp_pool<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    p_norm(c, &|powers| powers.sum(&field_of(powers)?))
}

pub fn max_unpool<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, (window, _)) = (c.input(0)?, listed_window(c, c.input(0)?, None)?);
    let field = x.shape[2..].iter().enumerate().map(|(axis, len)| {
        let reach = len.saturating_sub(1) * window.stride[axis] + window.span(axis);
        reach.saturating_sub(window.lower[axis] + window.upper[axis])
    });
    let shape = Vec::from_iter(x.shape[..2].iter().copied().chain(field));
    if c.list("output_shape", 2)?.is_some_and(|given| sizes(&given).as_ref() != Ok(&shape)) {
        return Err(diagnostic!(
            Unsupported,
            "ONNX and onnxruntime differ on an `output_shape` that is not the usual one"
        ));
    }
    let zeros = x.zeros(&[checked_len(&shape)?])?;
    let indices = c.input(1)?.shaped(&x.shape)?.reshape(&[x.len()])?;
    zeros.scatter(indices, x.reshape(&[x.len()])?, Some(Combine::Replace))?.reshape(&shape)
}

/// Each column is added to the pixel that it was taken from, in an image that still has its padding.
pub fn columns_to_image<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, image, block) = (
        c.input(0)?,
        sizes(&c.needed_list("image_shape", 1)?)?,
        sizes(&c.needed_list("block_shape", 2)?)?,
    );
    let ([batch, depth, blocks], axes, taps) = (x.dims()?, image.len(), checked_len(&block)?);
    checked_len(&image)?;
    let misfit = || diagnostic!(BadShape, "{x} is not the blocks {block:?} of an image {image:?}");
    if block.len() != axes || taps == 0 {
        return Err(misfit());
    }
    let steps = |name| numbers(c, name, axes, [1, MOST_STEP]).map(|x| x.unwrap_or(vec![1; axes]));
    let (stride, dilation) = (steps("strides")?, steps("dilations")?);
    let pads = numbers(c, "pads", 2 * axes, [0, MOST_SIZE])?.unwrap_or(vec![0; 2 * axes]);
    let padded = Vec::from_iter((0..axes).map(|axis| pads[axis] + image[axis] + pads[axes + axis]));
    let mut pixels = c.net.ints(&[], [0])?;
    for axis in 0..axes {
        let room =
            padded[axis].checked_sub((block[axis] - 1) * dilation[axis] + 1).ok_or_else(misfit)?;
        let offsets =
            c.net.iota(Type::I64, block[axis], 2 * axes - axis)?.times(dilation[axis] as f64)?;
        let starts = c
            .net
            .iota(Type::I64, room / stride[axis] + 1, axes - axis)?
            .times(stride[axis] as f64)?;
        pixels = pixels.times(padded[axis] as f64)?.plus(offsets)?.plus(starts)?;
    }
    if pixels.len() != taps.saturating_mul(blocks) || !depth.is_multiple_of(taps) {
        return Err(misfit());
    }
    let planes = batch * (depth / taps);
    let zeros = x.zeros(&[checked_len(&padded)?, planes])?;
    let columns = x.reshape(&[planes, pixels.len()])?.transpose_matrices()?;
    let sums =
        zeros.scatter(pixels.reshape(&[pixels.len()])?, columns, None)?.transpose_matrices()?;
    let whole = sums.reshape(&[&[batch, depth / taps], &padded[..]].concat())?;
    (0..axes).try_fold(whole, |y, axis| y.slice(2 + axis, pads[axis], image[axis]))
}
