//! Ops that work on each element by itself.

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::DType;

use super::call::{Call, missing};
use crate::net::{Op, Value};
use crate::types::Type;

pub fn unary<'n>(c: &Call<'_, 'n>, operator: Operator) -> Result<Value<'n>> {
    c.input(0)?.unary(operator)
}

pub fn binary<'n>(c: &Call<'_, 'n>, operator: Operator) -> Result<Value<'n>> {
    c.input(0)?.binary(operator, c.input(1)?)
}

/// Any number of inputs, from left to right.
pub fn combined<'n>(c: &Call<'_, 'n>, operator: Operator) -> Result<Value<'n>> {
    c.inputs()?[1..].iter().try_fold(c.input(0)?, |so_far, &next| so_far.binary(operator, next))
}

pub fn cast<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    cast_to(c, Type::from_code(c.int("to")?.ok_or_else(|| missing("to"))?)?)
}

pub fn cast_like<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    cast_to(c, c.input(1)?.ty)
}

fn cast_to<'n>(c: &Call<'_, 'n>, ty: Type) -> Result<Value<'n>> {
    // These two apply only to 8-bit floats.
    c.int("saturate")?;
    c.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())])?;
    let x = c.input(0)?;
    match x.dtype() {
        // ONNX overflows to infinity, where the device would saturate.
        Ok(dtype) if ty == Type::F16 && dtype.limits().1 > DType::F16.limits().1 => {
            x.cast(Type::Single)?.unary(InfPastF16)?.cast(ty)
        }
        _ => x.cast(ty),
    }
}

/// A bound that is left out is the extreme of the type, and none is past f16's range in f16.
pub fn clip<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    let (least, greatest) = x.dtype().map_or((f64::MIN, f64::MAX), DType::limits);
    let bound = |name: &str, index: usize, default: f64| {
        let number = match c.scalar(index)? {
            None => c.float(name)?.unwrap_or(default),
            Some(bound) => match bound.literal()? {
                Some(word) if bound.ty == x.ty && x.ty != Type::I64 => bound.ty.number(word),
                _ => return Ok(bound),
            },
        };
        let is_half = x.dtype() == Ok(DType::F16);
        c.net.number(x.ty, if is_half { number.clamp(least, greatest) } else { number })
    };
    match (x.ty, c.scalar(1)?, c.scalar(2)?) {
        // The extremes of int64 are not the device's.
        (Type::I64, low, high) if low.is_none() || high.is_none() => {
            let raised = low.map_or(Ok(x), |low| x.binary(Max, low))?;
            high.map_or(Ok(raised), |high| raised.binary(Min, high))
        }
        _ => x.clamp(bound("min", 1, least)?, bound("max", 2, greatest)?),
    }
}

pub fn dropout<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    // Neither matters when nothing is dropped.
    c.int("seed")?;
    c.float("ratio")?;
    let number = |index, default: f64| {
        c.scalar(index)?
            .map_or(Ok(default), |value| value.evaluate().map(|x| value.ty.number(x[0])))
    };
    if number(2, 0.0)? != 0.0 && number(1, 0.5)? != 0.0 {
        return Err(diagnostic!(
            Unsupported,
            "dropping at random, in training mode, is not supported"
        )
        .with_help("export the model in evaluation mode"));
    }
    let x = c.input(0)?;
    let mask = if c.opset < 10 { x.ty } else { Type::BOOL };
    Ok(vec![x, c.net.add(Op::Uniform(mask.word(1.0)), &[], mask, &x.shape)?])
}

pub fn elu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    // The side that is not taken must not overflow, or its gradient would be NaN.
    let is_positive = x.binary(Gt, 0.0)?;
    let negative = c.net.number(x.ty, 0.0)?.when(is_positive, x)?;
    x.when(is_positive, negative.unary(Expm1)?.scaled(c.float_or("alpha", 1.0)?)?)
}

pub fn hard_sigmoid<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (alpha, beta) = (c.float_or("alpha", 0.2)?, c.float_or("beta", 0.5)?);
    c.input(0)?.times(alpha)?.plus(beta)?.clamp(0.0, 1.0)
}

pub fn hard_swish<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    x.times(x.times(1.0 / 6.0)?.plus(0.5)?.clamp(0.0, 1.0)?)
}

pub fn is_inf<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    x.must_be_float()?;
    match (c.flag("detect_negative", true)?, c.flag("detect_positive", true)?) {
        (true, true) => x.unary(Abs)?.binary(Eq, f64::INFINITY),
        (true, false) => x.binary(Eq, f64::NEG_INFINITY),
        (false, true) => x.binary(Eq, f64::INFINITY),
        (false, false) => x.binary(Gt, f64::INFINITY),
    }
}

pub fn leaky_relu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    x.when(x.binary(Gt, 0.0)?, x.times(c.float_or("alpha", 0.01)?)?)
}

pub fn prelu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    x.when(x.binary(Gt, 0.0)?, x.times(c.input(1)?.broadcast(&x.shape)?)?)
}

pub fn modulo<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (divisor, rest) = (c.input(1)?, binary(c, Rem)?);
    if c.flag("fmod", false)? {
        return Ok(rest);
    }
    // The result has the divisor's sign.
    let differs = rest.binary(Lt, 0.0)?.binary(Ne, divisor.binary(Lt, 0.0)?)?;
    rest.plus(divisor.when(differs.binary(And, rest.binary(Ne, 0.0)?)?, 0.0)?)
}

/// `pow` takes hundreds of cycles an element, so the usual exponents become products and roots.
pub fn pow<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, y) = (c.input(0)?, c.input(1)?);
    if y.ty.is_float() && !x.ty.is_float() {
        return x.cast(Type::Single)?.binary(Pow, y.cast(Type::Single)?)?.cast(x.ty);
    }
    let general = x.binary(Pow, y.cast(x.ty)?)?;
    let special = match y.literal()?.map(|word| y.ty.number(word)) {
        Some(1.0) => x,
        Some(2.0) => x.unary(Square)?,
        Some(3.0) => x.unary(Square)?.times(x)?,
        Some(0.5) => x.unary(Sqrt)?,
        Some(-0.5) => x.unary(Rsqrt)?,
        Some(-1.0) if x.ty.is_float() => x.unary(Inverse)?,
        _ => general,
    };
    special.broadcast(&general.shape)
}
