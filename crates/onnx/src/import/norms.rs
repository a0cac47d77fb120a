//! The normalisations. Each is statistics, and then one element-wise step.

use ipusim_codelets::expression::Operator::{Add, Pow, Rsqrt, Sqrt, Square};
use ipusim_diagnostic::{Result, diagnostic};

use super::call::{Call, distinct_axes, missing};
use super::windows::{field_of, per_channel};
use crate::net::{Op, Value};
use crate::types::Type;

/// The most channels in the window of an `LRN`.
const WIDEST_WINDOW: i64 = 1024;

fn epsilon(c: &Call) -> Result<f64> {
    c.float_or("epsilon", 1e-5)
}

/// `w` × `scale` + `bias`, which must not make it larger.
fn affine<'n>(w: Value<'n>, scale: Value<'n>, bias: Option<Value<'n>>) -> Result<Value<'n>> {
    let scaled = w.cast(scale.ty)?.times(scale.broadcast(&w.shape)?)?;
    bias.map_or(Ok(scaled), |bias| scaled.plus(bias.broadcast(&w.shape)?))
}

pub fn batch<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (given, eps, momentum) = (c.input(0)?, epsilon(c)?, c.float_or("momentum", 0.9)?);
    given.must_be_float()?;
    let x = if given.rank() == 1 { given.unsqueeze(1)? } else { given };
    let dims = [vec![0], field_of(x)?].concat();
    let is_spatial = c.flag("spatial", true)?;
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|index| match c.input(index)? {
        vector if is_spatial => per_channel(vector, x),
        whole => whole.reshape(&x.shape[1..]),
    });
    let (scale, bias, mean, variance) = (scale?, bias?, mean?, variance?);
    if !c.flag("training_mode", false)? {
        // The factor and the shift are folded, unless the parameters are inputs or are trained.
        let wide =
            |value: Value<'n>| value.cast(if x.ty == Type::F64 { x.ty } else { Type::Single });
        let factor = wide(scale)?.times(wide(variance)?.plus(eps)?.unary(Rsqrt)?)?;
        let shift = wide(bias)?.minus(wide(mean)?.times(factor)?)?;
        if c.follows_conv
            && is_spatial
            && let Some(y) = folded_into_conv(x, factor, shift)?
        {
            return Ok(vec![y]);
        }
        return Ok(vec![
            affine(x, factor.cast(x.ty)?, Some(shift.cast(x.ty)?))?.reshape(&given.shape)?,
        ]);
    }

    let statistics = x.statistics(&dims, eps)?;
    let y = affine(x.whiten(statistics, &dims)?, scale.cast(x.ty)?, Some(bias.cast(x.ty)?))?;
    let running = |old: Value<'n>, new: Value<'n>| {
        let new = new.cast(old.ty)?.times(1.0 - momentum)?;
        old.times(momentum)?.plus(new)?.reshape(&x.shape[1..2])
    };
    let spread = x.minus(statistics[0])?.wide_square_sum(&dims, 1.0 / x.count(&dims) as f64)?;
    Ok(vec![y.reshape(&given.shape)?, running(mean, statistics[0])?, running(variance, spread)?])
}

/// `y` × `factor` + `shift` as one convolution and its bias, if the host can scale the kernel.
/// It cannot scale what is trained, so gradients are always those of the model as it is written.
fn folded_into_conv<'n>(
    y: Value<'n>,
    factor: Value<'n>,
    shift: Value<'n>,
) -> Result<Option<Value<'n>>> {
    let (conv, shift) = match (&y.op, &y.args[..]) {
        (Op::Map(Add), &[conv, bias]) => (conv, bias.cast(shift.ty)?.times(factor)?.plus(shift)?),
        _ => (y, shift),
    };
    let (Op::Conv(kind, window), &[x, kernel]) = (&conv.op, &conv.args[..]) else {
        return Ok(None);
    };
    // The host works on f32 in f32 whatever the precision, so only f16 needs widening.
    let wide = if kernel.ty == Type::F16 { factor.ty } else { kernel.ty };
    let factor = factor.cast(wide)?.unsqueeze(1)?;
    let scaled = kernel.cast(wide)?.times(factor)?.cast(kernel.ty)?;
    if !(scaled.is_known && shift.is_known) {
        return Ok(None);
    }
    scaled.name.get_or_init(|| kernel.title().into());
    let label = y.net.set_label(conv.label.clone());
    let conv = x.conv(scaled, (*kind, window), &conv.shape);
    y.net.set_label(label);
    conv?.plus(shift.cast(y.ty)?).map(Some)
}

pub fn instance<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, dims) = (c.input(0)?, field_of(c.input(0)?)?);
    let w = x.whiten(x.statistics(&dims, epsilon(c)?)?, &dims)?;
    affine(w, per_channel(c.input(1)?, x)?, Some(per_channel(c.input(2)?, x)?))
}

/// The scale and the bias are for each group in opset 18, and for each channel from opset 21.
pub fn group<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.stash_type()?;
    let (x, field) = (c.input(0)?, field_of(c.input(0)?)?);
    let groups = c.int("num_groups")?.ok_or_else(|| missing("num_groups"))?;
    if groups <= 0 || !x.shape[1].is_multiple_of(groups as u64) {
        return Err(diagnostic!(BadValue, "the channels of {x} do not make {groups} groups"));
    }
    let (groups, width) = (groups as u64, x.shape[1] / groups as u64);
    let (grouped, dims) = (x.reshape(&[x.shape[0], groups, width, x.count(&field)])?, [2, 3]);
    let w = grouped.whiten(grouped.statistics(&dims, epsilon(c)?)?, &dims)?;
    let shape = [groups, if c.opset < 21 { 1 } else { width }, 1];
    affine(w, c.input(1)?.reshape(&shape)?, Some(c.input(2)?.reshape(&shape)?))?.reshape(&x.shape)
}

pub fn layer<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (x, stash) = (c.input(0)?, c.stash_type()?);
    let dims = Vec::from_iter(c.axis(x, -1)?..x.rank());
    let [mean, inv_std] = x.statistics(&dims, epsilon(c)?)?;
    let y = affine(x.whiten([mean, inv_std], &dims)?, c.input(1)?, c.optional(2))?;
    Ok(vec![y, mean.cast(stash)?, inv_std.cast(stash)?])
}

pub fn rms<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.stash_type()?;
    let x = c.input(0)?;
    affine(x.over_rms(&Vec::from_iter(c.axis(x, -1)?..x.rank()), epsilon(c)?)?, c.input(1)?, None)
}

/// The squares are in f32, since the activations of these networks are in the hundreds.
pub fn local_response<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, size) = (c.input(0)?, c.int("size")?.ok_or_else(|| missing("size"))?);
    x.must_be_float()?;
    field_of(x)?;
    match size {
        ..=0 => return Err(diagnostic!(BadValue, "`size` is {size}")),
        1..=WIDEST_WINDOW => {}
        _ => return Err(diagnostic!(Limit, "`size` is past the limit of {WIDEST_WINDOW}")),
    }
    let (size, channels) = (size as u64, x.shape[1]);
    let padded = x.pad_with_zeros(1, [(size - 1) / 2, size / 2])?;
    let square = |shift| padded.slice(1, shift, channels)?.cast(Type::Single)?.unary(Square);
    let sum = (1..size).try_fold(square(0)?, |sum, shift| sum.plus(square(shift)?))?;
    let base =
        sum.times(c.float_or("alpha", 1e-4)? / size as f64)?.plus(c.float_or("bias", 1.0)?)?;
    x.times(base.binary(Pow, -c.float_or("beta", 0.75)?)?.cast(x.ty)?)
}

pub fn mean_variance<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?.widened()?;
    let mut dims = distinct_axes(&c.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    dims.sort_unstable();
    let centred = x.minus(x.mean(&dims)?)?;
    centred.over(centred.unary(Square)?.mean(&dims)?.unary(Sqrt)?.plus(1e-9)?)?.cast(c.input(0)?.ty)
}
