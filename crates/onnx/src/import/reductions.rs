//! Ops that work along axes.

use ipusim_codelets::expression::Operator::{Log, Sqrt};
use ipusim_diagnostic::Result;
use ipusim_ops::Operation;

use super::call::{Call, axis};
use super::shapes::without;
use crate::net::Value;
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
    x.wide_square_sum(dims, 1.0)?.unary(Sqrt)?.cast(x.ty)
}

pub fn log_sum<'n>(x: Value<'n>, dims: &[usize]) -> Result<Value<'n>> {
    as_floats(x)?.sum(dims)?.unary(Log)?.cast(x.ty)
}

pub fn log_sum_exp<'n>(x: Value<'n>, dims: &[usize]) -> Result<Value<'n>> {
    as_floats(x)?.reduce(Operation::LogAdd, dims)?.cast(x.ty)
}

fn as_floats(x: Value<'_>) -> Result<Value<'_>> {
    if x.ty.is_float() { Ok(x) } else { x.cast(Type::Single) }
}

pub fn arg<'n>(c: &Call<'_, 'n>, least: bool) -> Result<Value<'n>> {
    let x = c.input(0)?;
    let dim = c.axis(x, 0)?;
    let indices = x.arg_reduce(dim, least, c.flag("select_last_index", false)?)?;
    if c.flag("keepdims", true)? { Ok(indices) } else { without(indices, &[dim]) }
}

/// Before opset 13 it is over `axis` and all that follow.
pub fn softmax<'n>(c: &Call<'_, 'n>, log: bool) -> Result<Value<'n>> {
    let x = c.input(0)?;
    if c.opset >= 13 {
        return x.softmax(c.axis(x, -1)?, log);
    }
    let dim = c.axis(x, if x.rank() == 1 { 0 } else { 1 })?;
    let rows = [&x.shape[..dim], &[x.shape[dim..].iter().product()]].concat();
    x.reshape(&rows)?.softmax(dim, log)?.reshape(&x.shape)
}
