//! Ops that work on each element by itself.

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::DType;

use super::call::{Call, missing};
use crate::net::Value;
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
    let saturates = c.flag("saturate", true)?;
    // It applies only to a type that the device lacks.
    c.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())])?;
    let x = c.input(0)?;
    match x.dtype() {
        _ if ty.is_f8() && ty != x.ty => {
            let wide = x.cast(Type::Single)?;
            // Infinities saturate only from opset 24.
            let is_infinite = wide.unary(Abs)?.binary(Eq, f64::INFINITY)?;
            if c.opset < 24 { wide.unless(is_infinite, f64::NAN)? } else { wide }
                .narrowed(ty, saturates)
        }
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

pub fn modulo<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (divisor, rest) = (c.input(1)?, binary(c, Rem)?);
    if c.flag("fmod", false)? {
        return Ok(rest);
    }
    // The result has the divisor's sign.
    let differs = rest.binary(Lt, 0.0)?.binary(Ne, divisor.binary(Lt, 0.0)?)?;
    rest.plus(divisor.when(differs.binary(And, rest.binary(Ne, 0.0)?)?, 0.0)?)
}

/// The device's `sign` gives 0 for a NaN.
pub fn sign<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, sign) = (c.input(0)?, unary(c, Sign)?);
    if x.ty.is_float() { sign.when(x.binary(Eq, x)?, f64::NAN) } else { Ok(sign) }
}

pub fn bit_shift<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    c.text("direction")?.ok_or_else(|| missing("direction"))?;
    if c.input(0)?.ty == Type::I64 {
        return Err(diagnostic!(Unsupported, "int64 runs as i32, so it cannot be shifted"));
    }
    binary(c, c.choice("direction", &[("LEFT", ShiftLeft), ("RIGHT", ShiftRight)])?)
}

pub fn choose<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (condition, mut then, mut otherwise) = (c.input(0)?, c.input(1)?, c.input(2)?);
    if condition.is_known && then.is_known != otherwise.is_known {
        // The constant may hold what does not fit the device, where it is not chosen.
        let may_not_fit = |x: Value| {
            x.is_known
                && x.ty == Type::I64
                && !x.literal().is_ok_and(|x| x.is_some_and(|x| i32::try_from(x.0).is_ok()))
        };
        if may_not_fit(then) {
            then = then.when(condition, 0.0)?;
        } else if may_not_fit(otherwise) {
            otherwise = otherwise.unless(condition, 0.0)?;
        }
    }
    then.when(condition, otherwise)
}
