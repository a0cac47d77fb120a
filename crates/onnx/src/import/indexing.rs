//! Ops that read or write at indices, as lookups of the rows of a table.
//!
//! The indexed axis is made the outermost, so a negative index still counts from the end of the
//! table, and one that is outside its axis is outside the table.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::Combine;

use super::call::{Call, axis, missing};
use crate::net::Value;
use crate::stored::sizes;
use crate::types::Type;

/// A tensor as a table, and the row for each index.
struct Rows<'n> {
    table: Value<'n>,
    rows: Value<'n>,
    /// The order that the tensor's dimensions were put in, and its shape then.
    order: Vec<usize>,
    turned: Vec<u64>,
}

/// The rows that `indices` name along `dim`, from a table whose dimensions are `dim`, then those
/// that the indices vary along, and then in each row those that they do not.
fn rows_along<'n>(x: Value<'n>, indices: Value<'n>, dim: usize) -> Result<Rows<'n>> {
    let fits = |own: usize| own == dim || indices.shape[own] <= x.shape[own];
    if indices.rank() != x.rank() || !(0..x.rank()).all(fits) {
        return Err(diagnostic!(BadShape, "the indices {indices} do not fit {x}"));
    }
    let least = indices.unstretched()?;
    least.places(x.shape[dim])?;
    let (whole, varied): (Vec<usize>, Vec<usize>) = (0..x.rank())
        .filter(|&own| own != dim)
        .partition(|&own| least.shape[own] == 1 && indices.shape[own] == x.shape[own]);
    let (order, indexed) = ([&[dim], &varied[..], &whole].concat(), 1 + varied.len());
    let (turned, shape) =
        (x.transpose(&order)?, Vec::from_iter(order.iter().map(|&own| indices.shape[own])));
    let mut offsets = x.net.ints(&[], [0])?;
    for (own, &len) in (1..).zip(&shape[1..indexed]) {
        let along = x.net.iota(Type::I64, len, indexed - own)?;
        offsets = offsets.times(turned.shape[own] as f64)?.plus(along)?;
    }
    let least = least.transpose(&order)?;
    let mut rows = least.reshape(&least.shape[..indexed])?;
    if x.count(&varied) > 1 {
        rows = rows.cast(Type::I64)?.times(x.count(&varied) as f64)?.plus(offsets)?;
    }
    Ok(Rows {
        table: turned.reshape(&[x.shape[dim] * x.count(&varied), x.count(&whole)])?,
        rows: rows.broadcast(&shape[..indexed])?,
        order,
        turned: turned.shape.clone(),
    })
}

/// NumPy's `take_along_axis`.
pub fn take_along<'n>(x: Value<'n>, indices: Value<'n>, dim: usize) -> Result<Value<'n>> {
    let Rows { table, rows, order, .. } = rows_along(x, indices, dim)?;
    table.gather(rows, 0)?.reshape(&indices.transpose(&order)?.shape)?.transpose_back(&order)
}

/// The reverse.
pub fn put_along<'n>(
    [x, indices, updates]: [Value<'n>; 3],
    dim: usize,
    combine: Option<Combine>,
) -> Result<Value<'n>> {
    let Rows { table, rows, order, turned } = rows_along(x, indices, dim)?;
    let updates = updates.shaped(&indices.shape)?.transpose(&order)?;
    let updates = updates.reshape(&[rows.len(), table.shape[1]])?;
    table
        .scatter(rows.reshape(&[rows.len()])?, updates, combine)?
        .reshape(&turned)?
        .transpose_back(&order)
}

fn reduction(c: &Call) -> Result<Option<Combine>> {
    use Combine::*;
    let choices = [
        ("none", Some(Replace)),
        ("add", None),
        ("mul", Some(Mul)),
        ("min", Some(Min)),
        ("max", Some(Max)),
    ];
    c.choice("reduction", &choices)
}

pub fn gather_elements<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    take_along(c.input(0)?, c.input(1)?, c.axis(c.input(0)?, 0)?)
}

pub fn scatter_elements<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    put_along([c.input(0)?, c.input(1)?, c.input(2)?], c.axis(c.input(0)?, 0)?, reduction(c)?)
}

/// `x` as a table, and the row that each tuple in the last dimension of `indices` names, after so
/// many dimensions of batch.
fn rows_of_tuples<'n>(x: Value<'n>, indices: Value<'n>, batch: usize) -> Result<[Value<'n>; 2]> {
    let misfit = || diagnostic!(BadShape, "the indices {indices} do not fit {x}");
    let (&count, each) = indices.shape.split_last().ok_or_else(misfit)?;
    let end = batch.saturating_add(count as usize);
    if end > x.rank() || each.len() < batch || each[..batch] != x.shape[..batch] {
        return Err(misfit());
    }
    indices.must_be_indices()?;
    let (samples, rows) = (x.shape[..batch].iter().product(), x.shape[..end].iter().product());
    let first = [&each[..batch], &vec![1; each.len() - batch]].concat();
    let (mut row, mut is_outside) = (x.net.iota(Type::I64, samples, 1)?.reshape(&first)?, None);
    for dim in batch..end {
        let (len, index) =
            (x.shape[dim], indices.slice(each.len(), (dim - batch) as u64, 1)?.reshape(each)?);
        index.places(len)?;
        let index = index.cast(Type::I64)?;
        if x.shape[..dim].iter().all(|&size| size == 1) {
            row = index;
            continue;
        }
        let place = index.plus(len as f64)?.when(index.binary(Lt, 0.0)?, index)?;
        let misses = place.binary(Lt, 0.0)?.binary(Or, place.binary(Ge, len as f64)?)?;
        is_outside =
            Some(is_outside.map_or(Ok(misses), |so_far: Value<'n>| so_far.binary(Or, misses))?);
        row = row.times(len as f64)?.plus(place)?;
    }
    let row = is_outside.map_or(Ok(row), |is_outside| row.unless(is_outside, rows as f64))?;
    Ok([x.reshape(&[&[rows], &x.shape[end..]].concat())?, row.broadcast(each)?])
}

pub fn gather_nd<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let batch = sizes(&[c.int("batch_dims")?.unwrap_or(0)])?[0] as usize;
    let [table, rows] = rows_of_tuples(c.input(0)?, c.input(1)?, batch)?;
    table.gather(rows, 0)
}

pub fn scatter_nd<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let [table, rows] = rows_of_tuples(c.input(0)?, c.input(1)?, 0)?;
    let updates = c.input(2)?.shaped(&[&rows.shape, &table.shape[1..]].concat())?;
    let updates = updates.reshape(&table.shape_with(0, rows.len()))?;
    table.scatter(rows.reshape(&[rows.len()])?, updates, reduction(c)?)?.reshape(&c.input(0)?.shape)
}

pub fn tensor_scatter<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (cache, update) = (c.input(0)?, c.input(1)?);
    let (dim, wraps) =
        (c.axis(cache, -2)?, c.choice("mode", &[("linear", false), ("circular", true)])?);
    if dim == 0 || update.rank() != cache.rank() {
        return Err(diagnostic!(BadShape, "axis {dim} of {cache} cannot be updated with {update}"));
    }
    let mut places = c.net.iota(Type::I64, update.shape[dim], cache.rank() - dim)?;
    if let Some(starts) = c.optional(2) {
        places = places.plus(starts.shaped(&cache.shape[..1])?.along(0, cache.rank())?)?;
    }
    if wraps {
        places = places.binary(Rem, cache.shape[dim] as f64)?;
    }
    put_along([cache, places.broadcast(&update.shape)?, update], dim, Some(Combine::Replace))
}

pub fn reverse_sequence<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    let [batch, time] = [("batch_axis", 1), ("time_axis", 0)]
        .map(|(name, default)| axis(c.int(name)?.unwrap_or(default), x.rank()));
    let (batch, time) = (batch?, time?);
    let lens = c.input(1)?.shaped(&[x.shape[batch]])?.along(batch, x.rank())?;
    let steps = c.net.iota(Type::I64, x.shape[time], x.rank() - time)?;
    let mirrored = lens.minus(1.0)?.minus(steps)?.when(steps.binary(Lt, lens)?, steps)?;
    take_along(x, mirrored.broadcast(&x.shape)?, time)
}

pub fn one_hot<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (indices, values) = (c.input(0)?.cast(Type::I64)?, c.input(2)?.reshape(&[2])?);
    let depth = sizes(&[c.number(1)?.ok_or_else(|| missing("depth"))? as i64])?[0];
    let dim = axis(c.int("axis")?.unwrap_or(-1), indices.rank() + 1)?;
    let mut places = indices.unsqueeze(dim)?;
    if c.opset >= 11 {
        places = places.plus(depth as f64)?.when(places.binary(Lt, 0.0)?, places)?;
    }
    let is_hot = places.binary(Eq, c.net.iota(Type::I64, depth, places.rank() - dim)?)?;
    values.slice(0, 1, 1)?.when(is_hot, values.slice(0, 0, 1)?)
}

/// The places of the elements that are not zero, which must be constant.
fn non_zeros(x: Value) -> Result<Vec<u64>> {
    if !x.is_known {
        return Err(diagnostic!(
            Unsupported,
            "its shape depends on the data in {x}, but the device needs static shapes"
        ));
    }
    Ok((0..)
        .zip(&*x.evaluate()?)
        .filter(|(_, word)| x.ty.number(**word) != 0.0)
        .map(|x| x.0)
        .collect())
}

pub fn non_zero<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, places) = (c.input(0)?, &non_zeros(c.input(0)?)?);
    let coordinates = (0..x.rank()).flat_map(|dim| {
        let inner = x.shape[dim + 1..].iter().product::<u64>();
        places.iter().map(move |place| (place / inner % x.shape[dim]) as i64)
    });
    c.net.ints(&[x.rank() as u64, places.len() as u64], coordinates)
}

pub fn compress<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (given, places) = (c.input(0)?, non_zeros(c.input(1)?)?);
    let x = if c.int("axis")?.is_some() { given } else { given.reshape(&[given.len()])? };
    x.gather(c.net.ints(&[places.len() as u64], places.iter().map(|&x| x as i64))?, c.axis(x, 0)?)
}
