//! What the operators do to one element on the host.
//!
//! A result that its type cannot hold is [`Word::SPOILT`], and so is whatever is made from it.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ipusim_codelets::expression::Operator::{self, *};
use ipusim_ops::Operation;

use crate::types::{Type, Word};

/// `None` for an operator that floats do not have. A truth is 0 or 1.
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
        Log1p => libm::log1p(x),
        Gelu => 0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x))),
        GeluErf => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Softplus => max(x, 0.0) + libm::log1p(libm::exp(-x.abs())),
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
        Atan2 => libm::atan2(x, y),
        ReluGrad => [0.0, x][usize::from(y > 0.0)],
        SigmoidGrad => x * y * (1.0 - y),
        TanhGrad => x * (1.0 - y * y),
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
        Sqrt => x.max(0).isqrt(),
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
        PowerOf => match Word(args[0]).float() {
            whole if whole.fract() == 0.0 => on_integers(Pow, [args[1], whole as i64, 0])?,
            exponent => libm::pow(y as f64, exponent) as i128,
        },
        BitwiseNot => !x,
        BitwiseAnd => x & y,
        BitwiseOr => x | y,
        BitwiseXor => x ^ y,
        ShiftLeft => x << (y as u64).min(64),
        ShiftRight => x >> (y as u64).min(64),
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

/// How `a` ranks beside `b` among the greatest, or the `least`. A NaN comes first either way.
pub(super) fn order(a: Word, b: Word, ty: Type, least: bool) -> Ordering {
    let (x, y) = (a.float(), b.float());
    match if ty.is_float() { x.partial_cmp(&y) } else { Some(a.0.cmp(&b.0)) } {
        Some(order) if least => order.reverse(),
        Some(order) => order,
        None => x.is_nan().cmp(&y.is_nan()),
    }
}

/// `operands` is the type of the arguments but for a condition, and `ty` that of the result.
pub(super) fn apply(operator: Operator, operands: Type, ty: Type, args: [Word; 3]) -> Word {
    if operator == Select && args[0] != Word::SPOILT {
        return args[if args[0].0 != 0 { 1 } else { 2 }];
    }
    let is_no_number = operator == PowerOf && libm::pow(args[1].0 as f64, args[0].float()).is_nan();
    if is_no_number || args.contains(&Word::SPOILT) {
        Word::SPOILT
    } else if operands.is_float() {
        ty.word(on_floats(operator, args.map(Word::float)).expect("it was checked"))
    } else {
        fit(on_integers(operator, args.map(|word| word.0)).expect("it was checked"), ty)
    }
}

pub(super) fn cast(word: Word, from: Type, to: Type) -> Word {
    match (from.is_float(), to) {
        _ if word == Word::SPOILT => word,
        (true, Type::I64) if word.float().is_nan() => Word::SPOILT,
        (true, Type::I64) => fit(word.float() as i128, to),
        (false, _) if !to.is_float() && to != Type::BOOL => fit(word.0.into(), to),
        _ => to.word(from.number(word)),
    }
}

/// Narrow integers wrap round, as on the device.
fn fit(value: i128, ty: Type) -> Word {
    let Type::Own(dtype) = ty else { return value.try_into().map_or(Word::SPOILT, Word) };
    let least = dtype.limits().0 as i128;
    Word(((value.wrapping_sub(least)).rem_euclid(1 << (8 * dtype.size())) + least) as i64)
}

/// Combines `terms`, of type `from`, into one result of type `ty`.
pub(super) fn reduce(
    (operation, scale): (Operation, f64),
    terms: &[Word],
    from: Type,
    ty: Type,
) -> Word {
    if terms.contains(&Word::SPOILT) {
        return Word::SPOILT;
    }
    let (operator, identity) = match operation {
        Operation::Add | Operation::SquareAdd => (Add, 0.0),
        Operation::Mul | Operation::LogicalAnd => (Mul, 1.0),
        Operation::Min => (Min, f64::INFINITY),
        Operation::Max => (Max, f64::NEG_INFINITY),
        Operation::LogicalOr => (Or, 0.0),
        Operation::LogAdd => {
            let terms = terms.iter().map(|term| term.float());
            let most = terms.clone().fold(f64::MIN, f64::max).min(f64::MAX);
            return ty.word(most + libm::log(terms.map(|x| libm::exp(x - most)).sum()));
        }
        _ => unreachable!("no ONNX op is spelt with {operation:?}"),
    };
    let wide = if from.is_float() { Type::F64 } else { from };
    let total = terms.iter().fold(wide.word(identity), |total, &term| {
        let term = match operation {
            Operation::SquareAdd => apply(Square, wide, wide, [term; 3]),
            _ => term,
        };
        apply(operator, wide, wide, [total, term, term])
    });
    if from.is_float() { ty.word(total.float() * scale) } else { total }
}
