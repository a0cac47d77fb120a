//! Quantised ops, with exact values.
//!
//! The chip has no matrix unit for integers, so their products are those of f32, which holds every
//! sum of up to 2²⁴ exactly. A longer sum is cut into parts, which are added as integers.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::{ConvKind, Operation};
use ipusim_vertex::DType;

use super::call::Call;
use super::products::product;
use super::windows::{conv_window, per_channel};
use crate::net::Value;
use crate::types::Type;

const EXACT_IN_F32: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
const U8: Type = Type::Own(DType::U8);

/// The least and the greatest of a type that values are quantised to.
fn range(ty: Type) -> Result<(f64, f64)> {
    match ty {
        Type::Own(dtype @ (DType::U8 | DType::I8 | DType::U16 | DType::I16)) => Ok(dtype.limits()),
        _ => Err(diagnostic!(Unsupported, "quantised values of {ty} are not supported")),
    }
}

/// The scale and any zero point, in shapes that broadcast over `x`: for all of it, along an axis,
/// or for blocks along an axis.
fn parameters<'n>(c: &Call<'_, 'n>, x: Value<'n>) -> Result<(Value<'n>, Option<Value<'n>>)> {
    let (axis, block) = (c.int("axis")?.unwrap_or(1), c.int("block_size")?.unwrap_or(0));
    let spread = |own: Value<'n>| {
        if own.len() == 1 {
            return own.reshape(&[]);
        }
        let dim = super::call::axis(axis, x.rank())?;
        match u64::try_from(block).map_err(|_| diagnostic!(BadValue, "`block_size` is {block}"))? {
            0 => own.shaped(&[x.shape[dim]])?.along(dim, x.rank()),
            block => own
                .shaped(&x.shape_with(dim, x.shape[dim].div_ceil(block)))?
                .repeat_each(dim, block.min(x.shape[dim]))?
                .slice(dim, 0, x.shape[dim]),
        }
    };
    Ok((spread(c.input(1)?)?, c.optional(2).map(spread).transpose()?))
}

/// `scaled` as the nearest whole number, from the zero point, within the range of `ty`.
fn rounded<'n>(scaled: Value<'n>, zero: Option<Value<'n>>, ty: Type) -> Result<Value<'n>> {
    range(ty)?;
    let whole = scaled.cast(Type::Single)?.unary(RoundEven)?;
    // The cast saturates.
    zero.map_or(Ok(whole), |zero| whole.plus(zero.cast(Type::Single)?))?.cast(ty)
}

/// `x` from its zero point, in f32.
fn centred<'n>(x: Value<'n>, zero: Option<Value<'n>>) -> Result<Value<'n>> {
    let wide = x.cast(Type::Single)?;
    match zero {
        Some(zero) if zero.ty != x.ty => {
            Err(diagnostic!(BadType, "{x} and {zero} must have one type"))
        }
        Some(zero) if zero.literal()?.is_none_or(|word| word.0 != 0) => {
            wide.minus(zero.cast(Type::Single)?.broadcast(&x.shape)?)
        }
        _ => Ok(wide),
    }
}

pub fn quantise<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let saturates = c.flag("saturate", true)?;
    let (x, (scale, zero)) = (c.input(0)?, parameters(c, c.input(0)?)?);
    let ty = c.element_type("output_dtype")?.or(zero.map(|zero| zero.ty)).unwrap_or(U8);
    let precision = c.element_type("precision")?.unwrap_or(scale.ty);
    let precision = if precision == Type::F16 { precision } else { Type::Single };
    let scaled = x.cast(precision)?.over(scale.cast(precision)?)?;
    match zero {
        _ if !ty.is_f8() => rounded(scaled, zero, ty),
        Some(zero) => scaled.plus(zero.cast(precision)?)?.narrowed(ty, saturates),
        None => scaled.narrowed(ty, saturates),
    }
}

pub fn dequantise<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, (scale, zero)) = (c.input(0)?, parameters(c, c.input(0)?)?);
    if !x.ty.is_f8() && x.must_be_indices().is_err() {
        return Err(diagnostic!(BadType, "{x} must be of integers or 8-bit floats"));
    }
    centred(x, zero)?
        .times(scale.cast(Type::Single)?)?
        .cast(c.element_type("output_dtype")?.unwrap_or(scale.ty))
}

pub fn quantise_dynamically<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (x, dims) = (c.input(0)?, Vec::from_iter(0..c.input(0)?.rank()));
    let extreme = |operation, operator| {
        x.reduce(operation, &dims)?.reshape(&[])?.widened()?.binary(operator, 0.0)
    };
    let (least, greatest) = (extreme(Operation::Min, Min)?, extreme(Operation::Max, Max)?);
    // As in onnxruntime, nothing but zeros has a scale of 1.
    let scale =
        greatest.minus(least)?.over(range(U8)?.1)?.unless(greatest.binary(Eq, least)?, 1.0)?;
    let zero = rounded(least.over(scale)?.unary(Neg)?, None, U8)?;
    Ok(vec![rounded(x.widened()?.over(scale)?, Some(zero), U8)?, scale.cast(x.ty)?, zero])
}

/// An operand of a product, from its zero point.
struct Factor<'n> {
    value: Value<'n>,
    /// The most that it can be from 0.
    bound: f64,
}

impl<'n> Factor<'n> {
    fn new(x: Value<'n>, zero: Option<Value<'n>>) -> Result<Self> {
        let (least, greatest) = match x.ty {
            ty if ty.size() == 1 => range(ty)?,
            _ => return Err(diagnostic!(BadType, "{x} must be of 8-bit integers")),
        };
        let bound = match zero.map_or(Ok(Some(Default::default())), |zero| zero.literal())? {
            Some(zero) => f64::max(greatest - zero.0 as f64, zero.0 as f64 - least),
            None => greatest - least,
        };
        Ok(Self { value: centred(x, zero)?, bound })
    }

    /// The most terms of a sum of products with `other` that are surely exact.
    fn most_terms(&self, other: &Self) -> u64 {
        (EXACT_IN_F32 / (self.bound * other.bound)) as u64
    }
}

/// The sum, in i32, of `part` of each (start, length) that cuts `len` evenly into at most `most`.
fn in_parts<'n>(
    len: u64,
    most: u64,
    part: &dyn Fn(u64, u64) -> Result<Value<'n>>,
) -> Result<Value<'n>> {
    // Whole groups of channels suit the matrix unit.
    let most = if most > 16 { most - most % 16 } else { most };
    let size = len.div_ceil(len.div_ceil(most).max(1)).next_multiple_of(16).clamp(1, most);
    let whole = |start: u64| part(start, size.min(len - start))?.cast(Type::I32);
    (size..len).step_by(size as usize).try_fold(whole(0)?, |sum, start| sum.plus(whole(start)?))
}

/// A zero point or a scale for the rows of a matrix, which a vector lists.
fn for_rows(own: Value) -> Result<Value> {
    if own.rank() == 1 && own.len() > 1 { own.unsqueeze(1) } else { for_columns(own) }
}

fn for_columns(own: Value) -> Result<Value> {
    if own.len() == 1 { own.reshape(&[]) } else { Ok(own) }
}

/// The inputs are at these places: the two matrices, and their zero points.
pub fn matmul<'n>(c: &Call<'_, 'n>, [a, b, a_zero, b_zero]: [usize; 4]) -> Result<Value<'n>> {
    let left = Factor::new(c.input(a)?, c.optional(a_zero).map(for_rows).transpose()?)?;
    let right = Factor::new(c.input(b)?, c.optional(b_zero).map(for_columns).transpose()?)?;
    let (a, b) = (left.value, right.value);
    // This checks the shapes.
    product(a, b)?;
    in_parts(a.shape[a.rank() - 1], left.most_terms(&right), &|start, len| {
        product(
            a.slice(a.rank() - 1, start, len)?,
            b.slice(b.rank().saturating_sub(2), start, len)?,
        )
    })
}

/// Likewise, for activations and weights.
pub fn conv<'n>(c: &Call<'_, 'n>, [x, w, x_zero, w_zero]: [usize; 4]) -> Result<Value<'n>> {
    let (x, w) = (c.input(x)?, c.input(w)?);
    let window = conv_window(c, x, w)?;
    let left = Factor::new(x, c.scalar(x_zero)?)?;
    let right =
        Factor::new(w, c.optional(w_zero).map(|zero| zero.along(0, w.rank())).transpose()?)?;
    let (shape, taps) = (window.result(x, w.shape[0])?, window.kernel.iter().product::<u64>());
    let by_group =
        left.value.reshape(&[&[x.shape[0], window.groups, w.shape[1]], &x.shape[2..]].concat())?;
    let part = |start, len, weights: Value<'n>| {
        let channels =
            by_group.slice(2, start, len)?.reshape(&x.shape_with(1, window.groups * len))?;
        channels.conv(weights.slice(1, start, len)?, (ConvKind::Forward, &window), &shape)
    };
    match left.most_terms(&right) {
        most if most >= taps => {
            in_parts(w.shape[1], most / taps, &|start, len| part(start, len, right.value))
        }
        // Even one channel's sum is too long, so each part has zeros for the other taps.
        most => in_parts(w.shape[1], 1, &|channel, channels| {
            let tap = c.net.iota(Type::I64, taps, 1)?.reshape(&window.kernel)?;
            in_parts(taps, most, &|start, len| {
                let is_own = tap
                    .binary(Ge, start as f64)?
                    .binary(And, tap.binary(Lt, (start + len) as f64)?)?;
                part(channel, channels, right.value.when(is_own, 0.0)?)
            })
        }),
    }
}

/// Integer `sums` of the products of operands with these scales, quantised by inputs 6 and 7.
fn requantised<'n>(c: &Call<'_, 'n>, sums: Value<'n>, scales: [Value<'n>; 2]) -> Result<Value<'n>> {
    let (scale, zero) = (c.input(6)?.reshape(&[])?, c.input(7)?.reshape(&[])?);
    let factor = scales[0].widened()?.times(scales[1].widened()?)?.over(scale.widened()?)?;
    rounded(sums.cast(Type::Single)?.times(factor.broadcast(&sums.shape)?)?, Some(zero), zero.ty)
}

pub fn linear_matmul<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    requantised(c, matmul(c, [0, 3, 2, 5])?, [for_rows(c.input(1)?)?, for_columns(c.input(4)?)?])
}

pub fn linear_conv<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let sums = conv(c, [0, 3, 2, 5])?;
    let sums = c.optional(8).map_or(Ok(sums), |bias| sums.plus(per_channel(bias, sums)?))?;
    requantised(c, sums, [c.input(1)?.reshape(&[])?, c.input(4)?.along(0, sums.rank() - 1)?])
}
