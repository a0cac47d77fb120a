//! Ops that pick some of the elements, or add more round them.

use ipusim_codelets::expression::Operator::{Ge, Le};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::checked_len;

use super::call::{Call, distinct_axes};
use crate::net::Value;
use crate::stored::sizes;
use crate::types::Type;

pub fn gather<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let table = c.input(0)?;
    table.gather(c.input(1)?, c.axis(table, 0)?)
}

/// Bounds are clamped, so they may be as large as int64 allows.
pub fn slice<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (mut x, starts, ends) =
        (c.input(0)?, c.needed_list("starts", 1)?, c.needed_list("ends", 2)?);
    let axes = c.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = c.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) {
        return Err(diagnostic!(BadShape, "`starts`, `ends`, `axes` and `steps` differ in length"));
    }
    for (index, dim) in distinct_axes(&axes, x.rank())?.into_iter().enumerate() {
        let (len, step) = (x.shape[dim] as i64, steps[index]);
        let [start, end] =
            [starts[index], ends[index]].map(|at| if at < 0 { at + len } else { at });
        let (start, distance) = match step {
            0 => return Err(diagnostic!(BadValue, "a step is 0")),
            _ if len == 0 => continue,
            1.. => (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len)),
            _ => (start.clamp(0, len - 1), start.clamp(0, len - 1) - end.clamp(-1, len - 1)),
        };
        x = x.strided(
            dim,
            start as u64,
            (distance.max(0) as u64).div_ceil(step.unsigned_abs()),
            step,
        )?;
    }
    Ok(x)
}

pub fn split<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let (x, parts) = (c.input(0)?, c.output_count() as u64);
    let (dim, wanted) = (c.axis(x, 0)?, c.int("num_outputs")?);
    let len = x.shape[dim];
    let lens = match c.list("split", 1)?.filter(|lens| !lens.is_empty()) {
        Some(lens) => sizes(&lens)?,
        // Only the last may be shorter, and only with `num_outputs`.
        None => (0..parts)
            .map(|part| match wanted {
                Some(_) => len.div_ceil(parts).min(len.saturating_sub(part * len.div_ceil(parts))),
                None => len / parts,
            })
            .collect(),
    };
    if lens.len() as u64 != parts || wanted.is_some_and(|x| x as u64 != parts) {
        return Err(diagnostic!(
            BadShape,
            "cannot split axis {dim} of {x} into {parts} outputs of {lens:?}"
        ));
    }
    cut(x, dim, &lens)
}

/// Slices of these lengths, which make up all of a dimension.
pub fn cut<'n>(x: Value<'n>, dim: usize, lens: &[u64]) -> Result<Vec<Value<'n>>> {
    if lens.iter().fold(0, |total: u64, &len| total.saturating_add(len)) != x.shape[dim] {
        return Err(diagnostic!(BadShape, "cannot split axis {dim} of {x} into {lens:?}"));
    }
    let mut end = 0;
    let slices = lens.iter().map(|&len| {
        end += len;
        x.slice(dim, end - len, len)
    });
    slices.collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

pub fn pad<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    use Mode::*;
    let modes = [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
    let (mut x, mode, pads) = (c.input(0)?, c.choice("mode", &modes)?, c.needed_list("pads", 1)?);
    let value = match c.optional(2).filter(|value| value.len() > 0) {
        Some(value) => value.reshape(&[])?,
        None => c.net.number(x.ty, c.float_or("value", 0.0)?)?,
    };
    let dims = match c.list("axes", 3)? {
        Some(axes) => distinct_axes(&axes, x.rank())?,
        None => (0..x.rank()).collect(),
    };
    if pads.len() != 2 * dims.len() {
        return Err(diagnostic!(BadShape, "`pads` is {pads:?}, but there are {} axes", dims.len()));
    }
    for (index, &dim) in dims.iter().enumerate() {
        let ends = [pads[index], pads[dims.len() + index]];
        let [cuts, margins] =
            [ends.map(|x| x.min(0).unsigned_abs()), ends.map(|x| x.max(0) as u64)];
        checked_len(&[margins[0].max(margins[1])])?;
        let crop = |x: Value<'n>| match x.shape[dim].checked_sub(cuts[0].saturating_add(cuts[1])) {
            Some(len) => x.slice(dim, cuts[0], len),
            None => {
                Err(diagnostic!(BadShape, "`pads` {ends:?} take more than axis {dim} of {x} has"))
            }
        };
        x = if mode == Constant {
            crop(x.pad(dim, margins, value)?)?
        } else {
            let x = crop(x)?;
            let before = continued(x.reverse(dim)?, dim, margins[0], mode)?.reverse(dim)?;
            c.net.concat(&[before, x, continued(x, dim, margins[1], mode)?], dim)?
        };
    }
    Ok(x)
}

/// The `len` entries that follow those of `x` along `dim`.
fn continued<'n>(x: Value<'n>, dim: usize, len: u64, mode: Mode) -> Result<Value<'n>> {
    let period = match (mode, x.shape[dim]) {
        _ if len == 0 => return x.slice(dim, 0, 0),
        (_, 0) => return Err(diagnostic!(BadShape, "axis {dim} of {x} has nothing to repeat")),
        (Mode::Wrap, _) => x,
        (Mode::Reflect, own @ 2..) if len < own => x.strided(dim, own - 2, len, -1)?,
        (Mode::Reflect, own @ 2..) => x
            .net
            .concat(&[x.strided(dim, own - 2, own - 1, -1)?, x.slice(dim, 1, own - 1)?], dim)?,
        (_, own) => x.slice(dim, own - 1, 1)?,
    };
    let (copies, times) = (period.unsqueeze(dim)?, len.div_ceil(period.shape[dim]));
    let copies = copies.broadcast(&copies.shape_with(dim, times))?;
    copies.reshape(&x.shape_with(dim, times * period.shape[dim]))?.slice(dim, 0, len)
}

pub fn trilu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    let &[.., rows, columns] = &x.shape[..] else {
        return Err(diagnostic!(BadShape, "{x} has no rows and columns"));
    };
    let diagonal = c.net.iota(Type::I64, columns, 1)?.minus(c.net.iota(Type::I64, rows, 2)?)?;
    let first = c.scalar(1)?.map_or_else(|| c.net.ints(&[], [0]), Ok)?;
    x.when(diagonal.binary(if c.flag("upper", true)? { Ge } else { Le }, first)?, 0.0)
}

pub fn centre_crop_pad<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, shape) = (c.input(0)?, sizes(&c.needed_list("shape", 1)?)?);
    let dims = c
        .ints("axes")?
        .map_or(Ok((0..x.rank()).collect()), |axes| distinct_axes(&axes, x.rank()))?;
    if shape.len() != dims.len() {
        return Err(diagnostic!(
            BadShape,
            "`shape` is {shape:?}, but there are {} axes",
            dims.len()
        ));
    }
    dims.into_iter().zip(shape).try_fold(x, |x, (dim, len)| match len.checked_sub(x.shape[dim]) {
        Some(more) => x.pad_with_zeros(dim, [more / 2, more.div_ceil(2)]),
        None => x.slice(dim, (x.shape[dim] - len) / 2, len),
    })
}
