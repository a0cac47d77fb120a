//! Ops that work along axes.

use ipusim_codelets::expression::Operator::{Abs, Eq, Log, Ne, Sqrt, Square};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::Operation;

use super::call::{Call, axis, missing};
use super::indexing::take_along;
use super::shapes::without;
use crate::net::{Op, Value};
use crate::types::Type;

/// `reduction` keeps the dimensions that it is given.
pub fn reduce<'n>(
    c: &Call<'_, 'n>,
    reduction: fn(Value<'n>, &[usize]) -> Result<Value<'n>>,
) -> Result<Value<'n>> {
    let (x, axes) = (c.input(0)?, c.list("axes", 1)?.unwrap_or_default());
    let mut dims = axes.iter().map(|&one| axis(one, x.rank())).collect::<Result<Vec<_>>>()?;
    if !c.flag("noop_with_empty_axes", false)? && dims.is_empty() {
        dims.extend(0..x.rank());
    }
    dims.sort_unstable();
    dims.dedup();
    let y = reduction(x, &dims)?;
    if c.flag("keepdims", true)? { Ok(y) } else { without(y, &dims) }
}

pub fn l2<'n>(x: Value<'n>, dims: &[usize]) -> Result<Value<'n>> {
    if !x.ty.is_float() {
        return x.cast(Type::I64)?.unary(Square)?.sum(dims)?.unary(Sqrt)?.cast(x.ty);
    }
    let squares = x.wide_square_sum(dims, 1.0)?;
    if !x.needs_grad {
        return squares.unary(Sqrt)?.cast(x.ty);
    }
    // As in PyTorch, a norm of 0 passes no gradient on, where its root's would be infinite.
    let is_some = squares.binary(Ne, 0.0)?;
    squares.when(is_some, 1.0)?.unary(Sqrt)?.when(is_some, 0.0)?.cast(x.ty)
}

pub fn log_sum<'n>(x: Value<'n>, dims: &[usize]) -> Result<Value<'n>> {
    x.sum(dims)?.unary(Log)
}

pub fn log_sum_exp<'n>(x: Value<'n>, dims: &[usize]) -> Result<Value<'n>> {
    if !x.ty.is_float() {
        return Err(diagnostic!(Unsupported, "`log` of {} is not supported", x.ty));
    }
    x.reduce(Operation::LogAdd, dims)
}

pub fn arg<'n>(c: &Call<'_, 'n>, least: bool) -> Result<Value<'n>> {
    let x = c.input(0)?;
    let dim = c.axis(x, 0)?;
    let indices = x.arg_reduce(dim, least, c.flag("select_last_index", false)?)?;
    if c.flag("keepdims", true)? { Ok(indices) } else { without(indices, &[dim]) }
}

/// `function` along `axis`. Before opset 13 that takes in all the axes that follow.
pub fn along_rows<'n>(
    c: &Call<'_, 'n>,
    function: fn(Value<'n>, usize) -> Result<Value<'n>>,
) -> Result<Value<'n>> {
    let x = c.input(0)?;
    if c.opset >= 13 {
        return function(x, c.axis(x, -1)?);
    }
    let dim = c.axis(x, if x.rank() == 1 { 0 } else { 1 })?;
    let rows = [&x.shape[..dim], &[x.shape[dim..].iter().product()]].concat();
    function(x.reshape(&rows)?, dim)?.reshape(&x.shape)
}

pub fn hardmax(x: Value, dim: usize) -> Result<Value> {
    let places = x.net.iota(Type::I64, x.shape[dim], x.rank() - dim)?;
    places.binary(Eq, x.arg_reduce(dim, false, false)?)?.cast(x.ty)
}

/// A norm of 0 leaves zeros.
pub fn lp_normalise<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, dim) = (c.input(0)?, c.axis(c.input(0)?, -1)?);
    x.must_be_float()?;
    let norm = match c.int("p")?.unwrap_or(2) {
        1 => x.unary(Abs)?.sum(&[dim])?,
        2 => l2(x, &[dim])?,
        p => return Err(diagnostic!(BadValue, "`p` is {p}, but must be 1 or 2")),
    };
    x.over(norm.when(norm.binary(Ne, 0.0)?, 1.0)?)
}

/// The axis of a running sum or product, and whether it is exclusive and whether it is reversed.
fn running(c: &Call) -> Result<(usize, bool, bool)> {
    let dim = axis(c.number(1)?.ok_or_else(|| missing("axis"))? as i64, c.input(0)?.rank())?;
    Ok((dim, c.flag("exclusive", false)?, c.flag("reverse", false)?))
}

pub fn running_sum<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (dim, exclusive, reverse) = running(c)?;
    c.input(0)?.cumsum(dim, exclusive, reverse)
}

/// Each step doubles the number of entries that have been multiplied into each result.
pub fn running_product<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, (dim, exclusive, reverse)) = (c.input(0)?, running(c)?);
    let turned = |x: Value<'n>| if reverse { x.reverse(dim) } else { Ok(x) };
    let (len, one) = (x.shape[dim], c.net.number(x.ty, 1.0)?);
    let delayed = |x: Value<'n>, by: u64| x.slice(dim, 0, len - by)?.pad(dim, [by, 0], one);
    let first = delayed(turned(x)?, u64::from(exclusive).min(len))?;
    turned(
        (0..len.next_power_of_two().ilog2())
            .try_fold(first, |x, step| x.times(delayed(x, 1 << step)?))?,
    )
}

/// The results are sorted whatever `sorted` says, which ONNX allows.
pub fn top_k<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    c.flag("sorted", true)?;
    let (x, dim, least) = (c.input(0)?, c.axis(c.input(0)?, -1)?, !c.flag("largest", true)?);
    let k = if c.opset < 10 { c.int("k")? } else { c.number(1)?.map(|k| k as i64) };
    let k = k.ok_or_else(|| missing("k"))?;
    if !(0..=x.shape[dim] as i64).contains(&k) {
        return Err(diagnostic!(
            BadValue,
            "`k` is {k}, but axis {dim} of {x} has {}",
            x.shape[dim]
        ));
    }
    let indices =
        c.net.add(Op::TopK { dim, least }, &[x], Type::I64, &x.shape_with(dim, k as u64))?;
    let values = match indices.is_known || x.needs_grad {
        true => take_along(x, indices, dim)?,
        false => c.net.add(Op::Further(0), &[indices], x.ty, &indices.shape)?,
    };
    Ok(vec![values, indices])
}
