//! `Pow`, whose base and exponent may differ in type. Neither is ever narrowed to the other's.

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::{Result, diagnostic};

use super::call::Call;
use crate::net::Value;
use crate::types::Type;

/// From here on f32 has only even numbers.
const FIRST_SPARSE: f64 = (1u32 << 24) as f64;
/// In 32 bits the powers of any number repeat with this period, once the exponent is past it.
const PERIOD: f64 = (1u32 << 30) as f64;

/// `pow` takes hundreds of cycles an element, so the usual exponents become products and roots.
pub fn pow<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (x, y) = (c.input(0)?, c.input(1)?);
    let general = match (x.ty.is_float(), y.ty.is_float()) {
        _ if x.ty == y.ty => x.binary(Pow, y)?,
        (true, _) => of_float(x, y)?,
        (false, true) => of_integer_to_float(x, y)?,
        (false, false) => of_integer_to_integer(x, y)?,
    };
    let special = match y.literal()?.map(|word| y.ty.number(word)) {
        Some(1.0) => x,
        Some(2.0) => x.unary(Square)?,
        Some(3.0) => x.unary(Square)?.times(x)?,
        _ if !x.ty.is_float() => general,
        Some(0.5) => x.unary(Sqrt)?,
        Some(-0.5) => x.unary(Rsqrt)?,
        Some(-1.0) => x.unary(Inverse)?,
        _ => general,
    };
    special.broadcast(&general.shape)
}

fn of_float<'n>(x: Value<'n>, y: Value<'n>) -> Result<Value<'n>> {
    let wide = if x.ty == Type::F64 { x.ty } else { Type::Single };
    let (base, exponent) = (x.cast(wide)?, y.cast(wide)?);
    let power = base.binary(Pow, exponent)?;
    let is_small = y.literal()?.is_some_and(|word| y.ty.number(word).abs() < FIRST_SPARSE);
    if y.ty.is_float() || is_small || wide == Type::F64 {
        return power.cast(x.ty);
    }
    // A large odd exponent was rounded to an even one, which loses the sign.
    let is_odd = y.binary(Rem, 2.0)?.binary(Ne, 0.0)?;
    let was_odd = is_odd.binary(And, exponent.unary(Abs)?.binary(Ge, FIRST_SPARSE)?)?;
    power.unary(Neg)?.when(was_odd.binary(And, base.binary(Lt, 0.0)?)?, power)?.cast(x.ty)
}

fn of_integer_to_float<'n>(x: Value<'n>, y: Value<'n>) -> Result<Value<'n>> {
    let exponent = y.cast(Type::Single)?;
    if y.ty == Type::F64 && exponent.evaluate()? != y.evaluate()? {
        return Err(diagnostic!(Unsupported, "the exponent {y} does not fit f32"));
    }
    exponent.binary(PowerOf, x)
}

fn of_integer_to_integer<'n>(x: Value<'n>, y: Value<'n>) -> Result<Value<'n>> {
    let wide = if matches!(x.ty, Type::I64 | Type::U32) { Type::I64 } else { Type::I32 };
    // An exponent that may be past i32 is brought into it, with the same result.
    let within = |period: f64| y.binary(Rem, PERIOD)?.plus(period);
    let mut exponent = y;
    if y.ty == Type::U32 || y.ty == Type::I64 && y.is_known {
        exponent = within(PERIOD)?.when(y.binary(Gt, PERIOD)?, exponent)?;
    }
    if y.ty == Type::I64 && y.is_known {
        exponent = within(-PERIOD)?.when(y.binary(Lt, -PERIOD)?, exponent)?;
    }
    x.cast(wide)?.binary(Pow, exponent.cast(wide)?)?.cast(x.ty)
}
