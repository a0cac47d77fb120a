//! Ops that draw random numbers, from the tiles' own generators.

use ipusim_codelets::expression::Operator::Lt;
use ipusim_diagnostic::{Result, diagnostic};

use super::call::{Call, missing};
use crate::net::{Distribution, Op, Value};
use crate::stored::sizes;
use crate::types::Type;

/// Values of this type and shape, laid out as `like` is, if there is one.
fn draw<'n>(
    c: &Call<'_, 'n>,
    (distribution, seed): (Distribution, Option<u64>),
    (ty, shape): (Type, &[u64]),
    like: Option<Value<'n>>,
) -> Result<Value<'n>> {
    let words = |seed: u64| c.net.ints(&[2], [seed, seed >> 32].map(|word| (word as i32).into()));
    let args = Vec::from_iter(seed.map(words).transpose()?.into_iter().chain(like));
    c.net.add(Op::Random { distribution, has_seed: seed.is_some() }, &args, ty, shape)
}

/// These ops' seeds are floats.
fn seed(c: &Call) -> Result<Option<u64>> {
    Ok(c.float("seed")?.map(f64::to_bits))
}

/// In the shape of its input, or else of its attribute.
fn floats<'n>(c: &Call<'_, 'n>, distribution: Distribution) -> Result<Value<'n>> {
    let (ty, shape) = match c.optional(0) {
        Some(like) => (like.ty, like.shape.clone()),
        None => (Type::F32, sizes(&c.ints("shape")?.ok_or_else(|| missing("shape"))?)?),
    };
    let values =
        draw(c, (distribution, seed(c)?), (c.element_type("dtype")?.unwrap_or(ty), &shape), None)?;
    values.must_be_float().map(|()| values)
}

pub fn uniform<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    floats(c, Distribution::Uniform([c.float_or("low", 0.0)?, c.float_or("high", 1.0)?]))
}

pub fn normal<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    floats(c, Distribution::Normal([c.float_or("mean", 0.0)?, c.float_or("scale", 1.0)?]))
}

pub fn bernoulli<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (chances, distribution) = (c.input(0)?.widened()?, Distribution::Uniform([0.0, 1.0]));
    let drawn = draw(c, (distribution, seed(c)?), (chances.ty, &chances.shape), None)?;
    drawn.binary(Lt, chances)?.cast(c.element_type("dtype")?.unwrap_or(c.input(0)?.ty))
}

pub fn dropout<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    // Before opset 12 the ratio is an attribute, and the op never trains.
    c.float("ratio")?;
    let (x, seed) = (c.input(0)?, c.int("seed")?.map(|seed| seed as u64));
    let ratio = if c.number(2)?.unwrap_or(0.0) == 0.0 { 0.0 } else { c.number(1)?.unwrap_or(0.5) };
    if ratio == 0.0 {
        let mask = if c.opset < 10 { x.ty } else { Type::BOOL };
        return Ok(vec![x, c.net.add(Op::Uniform(mask.word(1.0)), &[], mask, &x.shape)?]);
    }
    if !(0.0..1.0).contains(&ratio) {
        return Err(diagnostic!(BadValue, "`ratio` is {ratio}, but must be from 0 up to 1"));
    }
    let like = Some(x).filter(|x| !x.is_known);
    let is_kept =
        draw(c, (Distribution::Bernoulli(1.0 - ratio), seed), (Type::BOOL, &x.shape), like)?;
    Ok(vec![x.times(1.0 / (1.0 - ratio))?.when(is_kept, 0.0)?, is_kept])
}
