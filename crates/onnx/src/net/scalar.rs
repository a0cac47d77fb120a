//! What the operators do to one element on the host.

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::Operation;

use crate::types::{Type, Word};

/// `None` for an operator that is left to the device. A truth is 0 or 1.
pub(super) fn on_floats(operator: Operator, [x, y, z]: [f64; 3]) -> Option<f64> {
    let min = |x: f64, y: f64| if y < x || y.is_nan() { y } else { x };
    let max = |x: f64, y: f64| if y > x || y.is_nan() { y } else { x };
    Some(match operator {
        Neg => -x,
        Abs => x.abs(),
        Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        Square => x * x,
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Inverse => 1.0 / x,
        Exp => libm::exp(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Tanh => libm::tanh(x),
        Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Erf => libm::erf(x),
        Relu => max(x, 0.0),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Floor => x.floor(),
        Ceil => x.ceil(),
        RoundEven => x.round_ties_even(),
        // The cast that follows overflows to infinity on the host anyway.
        InfPastF16 => x,
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => x % y,
        Pow => libm::pow(x, y),
        Min => min(x, y),
        Max => max(x, y),
        Clamp => min(max(x, y), z),
        Select => [z, y][usize::from(x != 0.0)],
        _ => compare(operator, x, y)?.into(),
    })
}

/// `None` for an operator that integers do not have. The low 64 bits of the result are right.
pub(super) fn on_integers(operator: Operator, args: [i64; 3]) -> Option<i128> {
    let [x, y, z] = args.map(i128::from);
    Some(match operator {
        Neg => -x,
        Not => 1 - x,
        Abs => x.abs(),
        Sign => x.signum(),
        Square => x * x,
        Relu => x.max(0),
        Add => x + y,
        Sub => x - y,
        Mul | And => x * y,
        Div => x.checked_div(y).unwrap_or(0),
        Rem => x.checked_rem(y).unwrap_or(0),
        Pow if x.abs() <= 1 && y != 0 => x.pow(2 - y.rem_euclid(2) as u32),
        Pow if y < 0 => 0,
        Pow => {
            let power = y.try_into().unwrap_or(u32::MAX);
            x.checked_pow(power).unwrap_or(x.wrapping_pow(power) & u64::MAX as i128 | 1 << 64)
        }
        Min => x.min(y),
        Max | Or => x.max(y),
        Clamp => x.max(y).min(z),
        Select => [z, y][usize::from(x != 0)],
        _ => compare(operator, x, y)?.into(),
    })
}

fn compare<T: PartialOrd>(operator: Operator, x: T, y: T) -> Option<bool> {
    Some(match operator {
        Eq => x == y,
        Ne => x != y,
        Lt => x < y,
        Le => x <= y,
        Gt => x > y,
        Ge => x >= y,
        _ => return None,
    })
}

/// `operands` is the type of the arguments but for a condition, and `ty` that of the result.
pub(super) fn apply(operator: Operator, operands: Type, ty: Type, args: [Word; 3]) -> Result<Word> {
    if !operands.is_float() {
        return fit(on_integers(operator, args.map(|word| word.0)).expect("it was checked"), ty);
    }
    let mut floats = args.map(Word::float);
    if operator == Select {
        floats[0] = args[0].0 as f64;
    }
    Ok(ty.word(on_floats(operator, floats).expect("it was checked")))
}

pub(super) fn cast(word: Word, from: Type, to: Type) -> Result<Word> {
    match (from.is_float(), to) {
        (true, Type::I64) => fit(word.float() as i128, to),
        (false, _) if !to.is_float() && to != Type::BOOL => fit(word.0.into(), to),
        _ => Ok(to.word(from.number(word))),
    }
}

/// Narrow integers wrap round, as on the device.
fn fit(value: i128, ty: Type) -> Result<Word> {
    let Type::Own(dtype) = ty else {
        let error = |_| diagnostic!(Unsupported, "a constant is past the range of int64");
        return value.try_into().map(Word).map_err(error);
    };
    let least = dtype.limits().0 as i128;
    Ok(Word(((value.wrapping_sub(least)).rem_euclid(1 << (8 * dtype.size())) + least) as i64))
}

/// Combines `terms`, of type `from`, into one result of type `ty`.
pub(super) fn reduce(
    (operation, scale): (Operation, f64),
    terms: &[Word],
    from: Type,
    ty: Type,
) -> Result<Word> {
    let (operator, identity) = match operation {
        Operation::Add | Operation::SquareAdd => (Add, 0.0),
        Operation::Mul | Operation::LogicalAnd => (Mul, 1.0),
        Operation::Min => (Min, f64::INFINITY),
        Operation::Max => (Max, f64::NEG_INFINITY),
        Operation::LogicalOr => (Or, 0.0),
        Operation::LogAdd => {
            let terms = terms.iter().map(|term| term.float());
            let most = terms.clone().fold(f64::MIN, f64::max).min(f64::MAX);
            return Ok(ty.word(most + libm::log(terms.map(|x| libm::exp(x - most)).sum())));
        }
        _ => unreachable!("no ONNX op is spelt with {operation:?}"),
    };
    let wide = if from.is_float() { Type::F64 } else { from };
    let total = terms.iter().try_fold(wide.word(identity), |total, &term| {
        let term = match operation {
            Operation::SquareAdd => apply(Square, wide, wide, [term; 3])?,
            _ => term,
        };
        apply(operator, wide, wide, [total, term, term])
    })?;
    Ok(if from.is_float() { ty.word(total.float() * scale) } else { total })
}
