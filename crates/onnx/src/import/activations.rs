//! Activations and trigonometric functions that the device has no single loop for.

use std::f64::consts::LN_2;

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::Result;

use super::call::Call;
use crate::net::Value;

/// Past this, 1 is lost beside a square in f32.
const FAR: f64 = 1e4;

/// `function` of the input, worked out in f32 and rounded once.
pub fn in_f32<'n>(
    c: &Call<'_, 'n>,
    function: fn(Value<'n>) -> Result<Value<'n>>,
) -> Result<Value<'n>> {
    function(c.input(0)?.widened()?)?.cast(c.input(0)?.ty)
}

pub fn tan(x: Value) -> Result<Value> {
    x.unary(Sin)?.over(x.unary(Cos)?)
}

/// √(1 − x²), which keeps its precision near ±1.
fn other_side(x: Value) -> Result<Value> {
    x.unary(Neg)?.plus(1.0)?.times(x.plus(1.0)?)?.unary(Sqrt)
}

pub fn asin(x: Value) -> Result<Value> {
    x.binary(Atan2, other_side(x)?)
}

pub fn acos(x: Value) -> Result<Value> {
    other_side(x)?.binary(Atan2, x)
}

/// The square of e^(x/2) would overflow before the result does, so it is halved first.
pub fn cosh(x: Value) -> Result<Value> {
    let half_square = |power: f64| {
        let root = x.times(power)?.unary(Exp)?;
        root.times(0.5)?.times(root)
    };
    half_square(0.5)?.plus(half_square(-0.5)?)
}

pub fn sinh(x: Value) -> Result<Value> {
    x.unary(Tanh)?.times(cosh(x)?)
}

/// `near` of `x`, or where that would overflow log 2x.
fn logarithmic<'n>(x: Value<'n>, near: fn(Value<'n>) -> Result<Value<'n>>) -> Result<Value<'n>> {
    let is_far = x.binary(Gt, FAR)?;
    x.when(is_far, FAR)?.unary(Log)?.plus(LN_2)?.when(is_far, near(x.unless(is_far, FAR)?)?)
}

pub fn asinh(x: Value) -> Result<Value> {
    // Unlike a magnitude, this has a slope at 0.
    let sign = x.net.number(x.ty, 1.0)?.unless(x.binary(Lt, 0.0)?, -1.0)?;
    let size = logarithmic(x.times(sign)?, |x| {
        let square = x.unary(Square)?;
        x.plus(square.over(square.plus(1.0)?.unary(Sqrt)?.plus(1.0)?)?)?.unary(Log1p)
    });
    size?.times(sign)
}

pub fn acosh(x: Value) -> Result<Value> {
    logarithmic(x, |x| {
        let above = x.minus(1.0)?;
        above.plus(above.unary(Sqrt)?.times(x.plus(1.0)?.unary(Sqrt)?)?)?.unary(Log1p)
    })
}

pub fn atanh(x: Value) -> Result<Value> {
    x.unary(Log1p)?.minus(x.unary(Neg)?.unary(Log1p)?)?.times(0.5)
}

pub fn mish(x: Value) -> Result<Value> {
    x.times(x.unary(Softplus)?.unary(Tanh)?)
}

pub fn softsign(x: Value) -> Result<Value> {
    x.must_be_float()?;
    x.over(x.unary(Abs)?.plus(1.0)?)
}

pub fn swish(x: Value, alpha: f64) -> Result<Value> {
    x.times(x.scaled(alpha)?.unary(Sigmoid)?)
}

/// x where it is positive, and elsewhere alpha (e^(rate x) − 1).
pub fn elu(x: Value, alpha: f64, rate: f64) -> Result<Value> {
    // The side that is not taken must not overflow, or its gradient would be NaN.
    let is_positive = x.binary(Gt, 0.0)?;
    x.when(is_positive, x.unless(is_positive, 0.0)?.scaled(rate)?.unary(Expm1)?.scaled(alpha)?)
}

pub fn celu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let alpha = c.float_or("alpha", 1.0)?;
    elu(c.input(0)?, alpha, 1.0 / alpha)
}

pub fn selu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (alpha, gamma) = if c.opset < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    elu(c.input(0)?, c.float_or("alpha", alpha)?, 1.0)?.scaled(c.float_or("gamma", gamma)?)
}

pub fn hard_sigmoid(x: Value, alpha: f64, beta: f64) -> Result<Value> {
    x.times(alpha)?.plus(beta)?.clamp(0.0, 1.0)
}

pub fn leaky_relu(x: Value, alpha: f64) -> Result<Value> {
    x.when(x.binary(Gt, 0.0)?, x.times(alpha)?)
}

pub fn prelu<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let x = c.input(0)?;
    x.when(x.binary(Gt, 0.0)?, x.times(c.input(1)?.broadcast(&x.shape)?)?)
}

pub fn thresholded_relu(x: Value, alpha: f64) -> Result<Value> {
    x.when(x.binary(Gt, alpha)?, 0.0)
}

pub fn shrink<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, bias, edge) = (c.input(0)?, c.float_or("bias", 0.0)?, c.float_or("lambd", 0.5)?);
    // An integer is past a fraction just if it is past the whole number below that.
    let edge = if x.ty.is_float() { edge } else { edge.floor() };
    let above = x.minus(bias)?.when(x.binary(Gt, edge)?, 0.0)?;
    if x.ty.number(x.ty.word(-1.0)) >= 0.0 {
        return Ok(above);
    }
    x.plus(bias)?.when(x.binary(Lt, -edge)?, above)
}
