//! Ops that keep every element and give it another place.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::checked_len;

use super::call::{Call, axis, distinct_axes, missing};
use crate::net::{Value, broadcast_shape};
use crate::stored::sizes;

pub fn concat<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let dim = axis(c.int("axis")?.ok_or_else(|| missing("axis"))?, c.input(0)?.rank())?;
    c.net.concat(&c.inputs()?, dim)
}

pub fn expand<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, shape) = (c.input(0)?, sizes(&c.needed_list("shape", 1)?)?);
    x.broadcast(&broadcast_shape(&x.shape, &shape).unwrap_or(shape))
}

pub fn flatten<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, given) = (c.input(0)?, c.int("axis")?.unwrap_or(1));
    let dim = if given == x.rank() as i64 { x.rank() } else { axis(given, x.rank())? };
    x.reshape(&[x.shape[..dim].iter().product(), x.shape[dim..].iter().product()])
}

pub fn reshape<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, given) = (c.input(0)?, c.needed_list("shape", 1)?);
    let copies_zeros = !c.flag("allowzero", false)?;
    let misfit = || diagnostic!(BadShape, "cannot reshape {x} to {given:?}");
    let open = given.iter().position(|&size| size == -1);
    let shape = given.iter().enumerate().map(|(dim, &size)| match size {
        0 if copies_zeros => x.shape.get(dim).copied(),
        _ if open == Some(dim) => Some(1),
        _ => size.try_into().ok(),
    });
    let mut shape = shape.collect::<Option<Vec<u64>>>().ok_or_else(misfit)?;
    if let Some(dim) = open {
        shape[dim] = x.len().checked_div(checked_len(&shape)?).ok_or_else(misfit)?;
    }
    if checked_len(&shape)? != x.len() {
        return Err(misfit());
    }
    x.reshape(&shape)
}

pub fn squeeze<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    let gone = match c.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => distinct_axes(&axes, x.rank())?,
        None => (0..x.rank()).filter(|&dim| x.shape[dim] == 1).collect(),
    };
    if let Some(dim) = gone.iter().find(|&&dim| x.shape[dim] != 1) {
        return Err(diagnostic!(BadShape, "axis {dim} of {x} cannot go, as its size is not 1"));
    }
    without(x, &gone)
}

/// `x` without `dims`, which have a size of 1.
pub fn without<'n>(x: Value<'n>, dims: &[usize]) -> Result<Value<'n>> {
    let kept = (0..x.rank()).filter(|dim| !dims.contains(dim));
    x.reshape(&Vec::from_iter(kept.map(|dim| x.shape[dim])))
}

pub fn unsqueeze<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, axes) = (c.input(0)?, c.needed_list("axes", 1)?);
    checked_len(&vec![1; x.rank() + axes.len()])?;
    let mut added = distinct_axes(&axes, x.rank() + axes.len())?;
    added.sort_unstable();
    added.into_iter().try_fold(x, |x, dim| x.unsqueeze(dim))
}

pub fn tile<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, repeats) = (c.input(0)?, sizes(&c.needed_list("repeats", 1)?)?);
    if repeats.len() != x.rank() {
        return Err(diagnostic!(BadShape, "`repeats` is {repeats:?}, but the input is {x}"));
    }
    repeats.into_iter().enumerate().try_fold(x, |x, (dim, times)| {
        let copies = x.unsqueeze(dim)?;
        let copies = copies.broadcast(&copies.shape_with(dim, times))?;
        copies.reshape(&x.shape_with(dim, times * x.shape[dim]))
    })
}

pub fn transpose<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    match c.ints("perm")? {
        Some(order) => x.transpose(&distinct_axes(&order, x.rank())?),
        None => x.transpose(&Vec::from_iter((0..x.rank()).rev())),
    }
}

/// The side of a block, and whether each channel's block is together.
fn block(c: &Call) -> Result<(u64, bool)> {
    let side = c.int("blocksize")?.ok_or_else(|| missing("blocksize"))?;
    if !(1..=1 << 16).contains(&side) {
        return Err(diagnostic!(BadValue, "`blocksize` is {side}"));
    }
    Ok((side as u64, c.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

/// The order of [batch, channels in their three parts, rows, columns] that makes an image.
fn into_space(channels: u64, (side, is_together): (u64, bool)) -> ([u64; 3], [usize; 6]) {
    match is_together {
        true => ([channels, side, side], [0, 1, 4, 2, 5, 3]),
        false => ([side, side, channels], [0, 3, 4, 1, 5, 2]),
    }
}

pub fn depth_to_space<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, block @ (side, _)) = (c.input(0)?, block(c)?);
    let [batch, depth, rows, columns] = x.dims()?;
    let (channels, (parts, order)) =
        (depth / (side * side), into_space(depth / (side * side), block));
    let cut = x.reshape(&[&[batch], &parts[..], &[rows, columns]].concat())?;
    cut.transpose(&order)?.reshape(&[batch, channels, rows * side, columns * side])
}

pub fn space_to_depth<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, block @ (side, _)) = (c.input(0)?, block(c)?);
    let [batch, channels, rows, columns] = x.dims()?;
    let (rows, columns) = (rows / side, columns / side);
    let cut = x.reshape(&[batch, channels, rows, side, columns, side])?;
    cut.transpose_back(&into_space(channels, block).1)?.reshape(&[
        batch,
        channels * side * side,
        rows,
        columns,
    ])
}
