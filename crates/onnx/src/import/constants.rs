//! Ops that make values from nothing, or from shapes.

use ipusim_codelets::expression::Operator::Eq;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::MAX_ELEMENTS;

use super::call::{Call, missing};
use crate::net::{Op, Value};
use crate::source::HostValues;
use crate::stored::sizes;
use crate::types::{Type, Word};

pub fn constant<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    if let Some(stored) = c.tensor("value")? {
        let (ty, shape) = (stored.ty, stored.shape.clone());
        c.net.add(Op::Weight(HostValues::stored(stored)), &[], ty, &shape)
    } else if let Some(float) = c.float("value_float")? {
        c.net.number(Type::F32, float)
    } else if let Some(floats) = c.floats("value_floats")? {
        let words = floats.iter().map(|&float| Word::of_float(float.into())).collect();
        c.net.add(Op::Words(words), &[], Type::F32, &[floats.len() as u64])
    } else if let Some(int) = c.int("value_int")? {
        c.net.ints(&[], [int])
    } else if let Some(ints) = c.ints("value_ints")? {
        c.net.ints(&[ints.len() as u64], ints)
    } else {
        Err(diagnostic!(Unsupported, "only constants of numbers are supported, and no sparse ones"))
    }
}

pub fn of_shape<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let shape = sizes(&c.needed_list("shape", 0)?)?;
    let (ty, word) = match c.tensor("value")? {
        None => (Type::F32, Word::of_float(0.0)),
        Some(value) if value.shape.iter().all(|&size| size == 1) => (value.ty, value.words()?[0]),
        Some(value) => {
            return Err(diagnostic!(
                BadShape,
                "`value` must be one element, not {:?}",
                value.shape
            ));
        }
    };
    c.net.add(Op::Uniform(word), &[], ty, &shape)
}

pub fn shape<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, rank) = (c.input(0)?, c.input(0)?.rank() as i64);
    let bound = |name, default| {
        let given = c.int(name).map(|given| given.unwrap_or(default));
        given.map(|given| (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize)
    };
    let sizes = x.shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    c.net.ints(&[sizes.len() as u64], sizes.iter().map(|&size| size as i64))
}

/// Only its length is needed to build the graph. The elements are start + index × delta.
pub fn range<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.stash_type()?;
    let [start, limit, delta] = [(0, "start"), (1, "limit"), (2, "delta")]
        .map(|(index, name)| c.scalar(index)?.ok_or_else(|| missing(name)));
    let (start, limit, delta) = (start?, limit?, delta?);
    // This checks that the three have one type of numbers.
    let ty = start.clamp(limit, delta)?.ty;
    let [first, last, step] = [start.evaluate()?[0], limit.evaluate()?[0], delta.evaluate()?[0]];
    if ty.number(step) == 0.0 {
        return Err(diagnostic!(BadValue, "`delta` is 0"));
    }
    let distance = match ty.is_float() {
        true => last.float() - first.float(),
        false => (i128::from(last.0) - i128::from(first.0)) as f64,
    };
    let len = (distance / ty.number(step)).ceil();
    if len.is_nan() || len > MAX_ELEMENTS as f64 {
        return Err(diagnostic!(Limit, "a range of {len} is past the limit of 2^40 elements"));
    }
    let wide = match ty {
        Type::F32 | Type::F16 => Type::Single,
        Type::Own(_) => Type::I32,
        _ => ty,
    };
    c.net.iota(wide, len as u64, 1)?.times(delta.cast(wide)?)?.plus(start.cast(wide)?)?.cast(ty)
}

pub fn eye_like<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, [rows, columns]) = (c.input(0)?, c.input(0)?.dims()?);
    let diagonal = c.net.iota(Type::I64, columns, 1)?.minus(c.net.iota(Type::I64, rows, 2)?)?;
    let is_one = diagonal.binary(Eq, c.net.ints(&[], [c.int("k")?.unwrap_or(0)])?)?;
    is_one.cast(c.element_type("dtype")?.unwrap_or(x.ty))
}
