//! What each operator does to blocks of values.
//!
//! The functions are computed here or by `libm`, never by the host's library, so that their bits
//! are the same everywhere. Not modelled: the device's own last-bit errors in them.

use std::f32::consts::LOG2_E;

use super::Operator::{self, *};
use crate::simd::vectorised;

/// Sets each of `$x` to `$result`, with the other blocks' elements under the blocks' own names.
macro_rules! each {
    ($x:ident $(, $other:ident)* => $result:expr) => {
        vectorised(
            #[inline(always)]
            || {
                $(let $other = &$other[..$x.len()];)*
                for index in 0..$x.len() {
                    $x[index] = {
                        let $x = $x[index];
                        $(let $other = $other[index];)*
                        $result
                    };
                }
            },
        )
    };
}

/// Applies `operator` to floats or booleans, which are 0 and 1, and leaves the results in `x`.
pub(super) fn on_floats(operator: Operator, x: &mut [f32], y: &[f32], z: &[f32]) {
    let truth = |holds: bool| if holds { 1.0f32 } else { 0.0 };
    match operator {
        Neg => each!(x => -x),
        Not => each!(x => 1.0 - x),
        Abs => each!(x => x.abs()),
        Sign => each!(x => truth(x > 0.0) - truth(x < 0.0)),
        Square => each!(x => x * x),
        Sqrt => each!(x => x.sqrt()),
        Rsqrt => each!(x => 1.0 / x.sqrt()),
        Inverse => each!(x => 1.0 / x),
        Exp => each!(x => exp(x)),
        Expm1 => one_by_one(x, libm::expm1f),
        Log => one_by_one(x, libm::logf),
        Log1p => one_by_one(x, libm::log1pf),
        Tanh => each!(x => tanh(x)),
        Sigmoid => each!(x => sigmoid(x)),
        Erf => one_by_one(x, libm::erff),
        Gelu => each!(x => gelu(x)),
        GeluErf => each!(x => x * normal_cdf(x)),
        Softplus => one_by_one(x, |x| max(x, 0.0) + libm::log1pf(exp(-x.abs()))),
        Relu => each!(x => max(x, 0.0)),
        Sin => one_by_one(x, libm::sinf),
        Cos => one_by_one(x, libm::cosf),
        Floor => each!(x => x.floor()),
        Ceil => each!(x => x.ceil()),
        Round => each!(x => x.round()),
        RoundEven => each!(x => x.round_ties_even()),
        IsFinite => each!(x => truth(x.is_finite())),
        InfPastF16 => each!(x => if x.abs() >= 65_520.0 { x * f32::INFINITY } else { x }),
        Add => each!(x, y => x + y),
        Sub => each!(x, y => x - y),
        Mul | And => each!(x, y => x * y),
        Div => each!(x, y => x / y),
        Rem => pair_by_pair(x, y, libm::fmodf),
        Pow => pair_by_pair(x, y, libm::powf),
        Min => each!(x, y => min(x, y)),
        Max | Or => each!(x, y => max(x, y)),
        Atan2 => pair_by_pair(x, y, libm::atan2f),
        VarianceToInvStdDev => each!(x, y => 1.0 / (x + y).sqrt()),
        InvStdDevToVariance => each!(x, y => 1.0 / (x * x) - y),
        ReluGrad => each!(x, y => if y > 0.0 { x } else { 0.0 }),
        SigmoidGrad => each!(x, y => x * (y * (1.0 - y))),
        TanhGrad => each!(x, y => x * ((1.0 - y) * (1.0 + y))),
        Eq => each!(x, y => truth(x == y)),
        Ne => each!(x, y => truth(x != y)),
        Lt => each!(x, y => truth(x < y)),
        Le => each!(x, y => truth(x <= y)),
        Gt => each!(x, y => truth(x > y)),
        Ge => each!(x, y => truth(x >= y)),
        Clamp => each!(x, y, z => min(max(x, y), z)),
        Select => each!(x, y, z => if x != 0.0 { y } else { z }),
        Cast(ipusim_vertex::DType::Bool) => each!(x => truth(x != 0.0)),
        Cast(_) | Checked => {}
        PowerOf | BitwiseNot | BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight => {
            unreachable!("it was checked to be given integers")
        }
    }
}

/// Applies `operator` to integers and leaves the results, whose low 32 bits are right, in `x`.
pub(super) fn on_integers(operator: Operator, x: &mut [i64], y: &[i64], z: &[i64]) {
    match operator {
        Neg => one_by_one(x, |x| -x),
        Abs => one_by_one(x, i64::abs),
        Sign => one_by_one(x, i64::signum),
        Square => one_by_one(x, |x| x.wrapping_mul(x)),
        Sqrt => one_by_one(x, |x| x.max(0).isqrt()),
        Relu => one_by_one(x, |x| x.max(0)),
        Add => pair_by_pair(x, y, |x, y| x + y),
        Sub => pair_by_pair(x, y, |x, y| x - y),
        Mul => pair_by_pair(x, y, i64::wrapping_mul),
        Div => pair_by_pair(x, y, |x, y| x.checked_div(y).unwrap_or(0)),
        Rem => pair_by_pair(x, y, |x, y| x.checked_rem(y).unwrap_or(0)),
        Pow => pair_by_pair(x, y, |x, y| {
            if y < 0 && x.abs() != 1 { 0 } else { x.wrapping_pow(y.unsigned_abs() as u32) }
        }),
        Min => pair_by_pair(x, y, i64::min),
        Max => pair_by_pair(x, y, i64::max),
        Eq => pair_by_pair(x, y, |x, y| (x == y).into()),
        Ne => pair_by_pair(x, y, |x, y| (x != y).into()),
        Lt => pair_by_pair(x, y, |x, y| (x < y).into()),
        Le => pair_by_pair(x, y, |x, y| (x <= y).into()),
        Gt => pair_by_pair(x, y, |x, y| (x > y).into()),
        Ge => pair_by_pair(x, y, |x, y| (x >= y).into()),
        BitwiseNot => one_by_one(x, |x| !x),
        BitwiseAnd => pair_by_pair(x, y, |x, y| x & y),
        BitwiseOr => pair_by_pair(x, y, |x, y| x | y),
        BitwiseXor => pair_by_pair(x, y, |x, y| x ^ y),
        ShiftLeft => pair_by_pair(x, y, |x, y| x << (y as u64).min(32)),
        ShiftRight => pair_by_pair(x, y, |x, y| x >> (y as u64).min(32)),
        Clamp => each!(x, y, z => x.max(y).min(z)),
        Select => each!(x, y, z => if x != 0 { y } else { z }),
        Cast(ipusim_vertex::DType::Bool) => one_by_one(x, |x| (x != 0).into()),
        Cast(_) | Checked => {}
        _ => unreachable!("`{}` was checked not to be given integers", operator.name()),
    }
}

fn one_by_one<T: Copy>(x: &mut [T], function: impl Fn(T) -> T) {
    x.iter_mut().for_each(|x| *x = function(*x));
}

fn pair_by_pair<T: Copy>(x: &mut [T], y: &[T], function: impl Fn(T, T) -> T) {
    x.iter_mut().zip(y).for_each(|(x, &y)| *x = function(*x, y));
}

#[inline(always)]
fn min(x: f32, y: f32) -> f32 {
    if (y < x) | y.is_nan() { y } else { x }
}

#[inline(always)]
fn max(x: f32, y: f32) -> f32 {
    if (y > x) | y.is_nan() { y } else { x }
}

/// eˣ as 2ᵏ eʳ with |r| ≤ ½ ln 2, without a branch, so that it becomes vector instructions.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest whole number in the low bits.
    const SHIFTER: f32 = 1.5 * (1 << 23) as f32;
    // ln 2 in two parts, the first so short that k times it is exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    const INVERSE_FACTORIALS: [f32; 7] =
        [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    // Past these bounds the result is 0 or infinite anyway.
    let x = x.clamp(-104.0, 89.0);
    let shifted = x * LOG2_E + SHIFTER;
    let r = x - (shifted - SHIFTER) * LN_2.0 - (shifted - SHIFTER) * LN_2.1;
    let series = INVERSE_FACTORIALS.iter().fold(1.0 / 5040.0, |sum, term| sum * r + term);
    // 2ᵏ goes on in two halves, each of which is a normal number.
    let k = shifted.to_bits().wrapping_sub(SHIFTER.to_bits()) as i32;
    let two_to = |power: i32| f32::from_bits((power.wrapping_add(127) as u32) << 23);
    series * two_to(k >> 1) * two_to(k - (k >> 1))
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// Near 0 the exponentials would cancel, so the first levels of Lambert's continued fraction are used.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    let (square, small) = (x * x, exp(-2.0 * x.abs()));
    let (above, below) = if square < 0.5 {
        (x * (945.0 + square * (105.0 + square)), 945.0 + square * (420.0 + square * 15.0))
    } else {
        ((1.0 - small).copysign(x), 1.0 + small)
    };
    above / below
}

/// Uses (1 + tanh u) / 2 = sigmoid 2u, which keeps its precision where x is very negative.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    const TWICE_ROOT_TWO_OVER_PI: f32 = 1.595_769;
    x * sigmoid(TWICE_ROOT_TWO_OVER_PI * x * (1.0 + 0.044715 * x * x))
}

/// (1 + erf(x / √2)) / 2, without a branch. erfc z is t exp(p(t) − z²) with t = 2 / (2 + z), where p
/// is a Chebyshev fit, so the lower tail keeps its precision.
#[inline(always)]
fn normal_cdf(x: f32) -> f32 {
    const FIT: [f32; 10] = [
        0.159_103_13,
        -0.757_416_9,
        1.335_334_4,
        -0.931_416_45,
        0.111_748_44,
        -0.099_208_16,
        0.068_157_904,
        0.379_770_64,
        0.999_412_24,
        -1.265_485_3,
    ];
    let t = 2.0 / (2.0 + x.abs() * std::f32::consts::FRAC_1_SQRT_2);
    let fitted = FIT.iter().fold(0.0, |sum, term| sum * t + term);
    let tail = 0.5 * t * exp(fitted - 0.5 * x * x);
    if x < 0.0 { tail } else { 1.0 - tail }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_distribution_keeps_its_precision_in_the_tail() {
        for x in (-9_000..9_000).map(|i| i as f32 / 1000.0) {
            let wanted = libm::erfc(-f64::from(x) / std::f64::consts::SQRT_2) / 2.0;
            let error = (f64::from(normal_cdf(x)) / wanted - 1.0).abs();
            assert!(error < 2e-7 * f64::from(3.0 + x * x), "{x}: {error}");
        }
        assert_eq!([f32::NEG_INFINITY, f32::INFINITY].map(normal_cdf), [0.0, 1.0]);
    }

    #[test]
    fn exp_is_within_two_units_in_the_last_place_over_the_whole_range() {
        for x in (-110_000..95_000).map(|i| i as f32 / 1000.0) {
            let wanted = f64::from(x).exp() as f32;
            assert!(exp(x).to_bits().abs_diff(wanted.to_bits()) <= 2, "exp({x})");
        }
        assert_eq!([0.0, f32::NEG_INFINITY, f32::INFINITY].map(exp), [1.0, 0.0, f32::INFINITY]);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn tanh_is_within_four_units_in_the_last_place_over_the_whole_range() {
        for x in (0..=f32::INFINITY.to_bits()).step_by(0x2000).map(f32::from_bits) {
            let wanted = f64::from(x).tanh() as f32;
            assert!(tanh(x).to_bits().abs_diff(wanted.to_bits()) <= 4, "tanh({x})");
            assert_eq!(tanh(-x), -tanh(x));
        }
        assert!(tanh(f32::NAN).is_nan());
    }

    #[test]
    fn a_block_has_the_bits_of_its_elements_one_at_a_time() {
        let values: Vec<f32> = (0..203).map(|i| (i - 100) as f32 * 0.37).collect();
        let (y, z) = (&values[2..], &values[1..]);
        let is_of_integers = |x: &&Operator| x.domain() == super::super::operator::Domain::Integers;
        for &operator in Operator::ALL.iter().filter(|x| !is_of_integers(x)) {
            let (mut block, mut singly) = (values[..200].to_vec(), values[..200].to_vec());
            on_floats(operator, &mut block, y, z);
            (0..200).for_each(|i| on_floats(operator, &mut singly[i..=i], &y[i..], &z[i..]));
            let same =
                |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            assert!(block.iter().zip(&singly).all(same), "{operator:?}");
        }
    }
}
