//! The 8-bit floats. They have no infinity and no −0, whose bits are the one NaN.

use std::cmp::Ordering;
use std::fmt;

use crate::{DType, Element};

pub(crate) const NAN: u8 = 0x80;
const SIGN: u8 = 0x80;
const GREATEST: u8 = 0x7f;

/// The bits after a format's point, and the bias of its exponent.
const fn format(dtype: DType) -> (i32, i32) {
    if matches!(dtype, DType::F8_143) { (3, 8) } else { (2, 16) }
}

pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

const fn values(dtype: DType) -> [f32; 256] {
    let ((places, bias), mut all, mut bits) = (format(dtype), [f32::NAN; 256], 0);
    while bits <= GREATEST as i32 {
        let exponent = if bits >> places == 0 { 1 } else { bits >> places };
        let digits = bits - ((exponent - 1) << places);
        let value = (digits as f64 * power_of_two(exponent - bias - places)) as f32;
        all[bits as usize] = value;
        all[bits as usize | SIGN as usize] = if bits == 0 { f32::NAN } else { -value };
        bits += 1;
    }
    all
}

/// What each byte of a format stands for, at a scale of 0.
pub(crate) fn table(dtype: DType) -> &'static [f32; 256] {
    static TABLES: [[f32; 256]; 2] = [values(DType::F8_143), values(DType::F8_152)];
    &TABLES[usize::from(dtype == DType::F8_152)]
}

/// The bits of the nearest value, ties to even. For a finite one that is past the format's range,
/// the error has those of the greatest with its sign.
#[inline]
pub(crate) fn nearest(dtype: DType, value: f64) -> Result<u8, u8> {
    if !value.is_finite() {
        return Ok(NAN);
    }
    let ((places, bias), size) = (format(dtype), value.abs());
    let exponent = ((size.to_bits() >> 52) as i32 - 1023).clamp(1 - bias, 2 * bias);
    // Adding 2⁵² rounds to a whole number. Digits that round up to a further place carry into the exponent.
    let digits = (size * power_of_two(places - exponent) + power_of_two(52)) - power_of_two(52);
    let bits = f64::from((exponent + bias - 1) << places) + digits;
    let sign = if value < 0.0 && bits > 0.0 { SIGN } else { 0 };
    if bits <= GREATEST.into() { Ok(bits as u8 | sign) } else { Err(GREATEST | sign) }
}

/// `f8_143` and `f8_152`. An element stands for its own value times 2 to its tensor's scale.
pub trait Float8: Element {
    /// What it stands for in a tensor of this scale, exactly.
    #[inline]
    fn widen(self, scale: i8) -> f32 {
        widen_f8(self.to_word() as u8, Self::DTYPE, scale)
    }
}

// The counter knows this name: on a tile it is two conversions.
#[cfg_attr(ipusim_counting, inline(never))]
#[cfg_attr(not(ipusim_counting), inline)]
fn widen_f8(bits: u8, dtype: DType, scale: i8) -> f32 {
    table(dtype)[usize::from(bits)] * power_of_two(scale.into()) as f32
}

macro_rules! floats {
    ($($(#[$doc:meta])+ $name:ident: $dtype:ident;)+) => {$(
        $(#[$doc])+
        #[allow(non_camel_case_types, reason = "it is a number, as `f16` is")]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The number with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }
        }

        impl Float8 for $name {}

        impl From<$name> for f64 {
            fn from(number: $name) -> Self {
                table(DType::$dtype)[usize::from(number.0)].into()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                f64::from(*self) == f64::from(*other)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                f64::from(*self).partial_cmp(&f64::from(*other))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f64::from(*self).fmt(f)
            }
        }
    )+};
}

floats! {
    /// An 8-bit float with 4 bits of exponent, from 2⁻¹⁰ to 240: ONNX's FLOAT8E4M3FNUZ.
    f8_143: F8_143;
    /// An 8-bit float with 5 bits of exponent, from 2⁻¹⁷ to 57,344: ONNX's FLOAT8E5M2FNUZ.
    f8_152: F8_152;
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn every_half_goes_to_the_nearest_value_or_the_even_one() {
        for (dtype, least, greatest) in [(DType::F8_143, -10, 240.0), (DType::F8_152, -17, 57344.0)]
        {
            let all = table(dtype).map(f64::from);
            assert_eq!([all[0], all[1], all[0x7f]], [0.0, 2f64.powi(least), greatest]);
            // The value after the greatest stands for all that overflow.
            let sizes = [&all[..0x80], &[2.0 * all[0x7f] - all[0x7e]]].concat();
            for value in (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f64()) {
                let key = |&bits: &usize| ((sizes[bits] - value.abs()).abs(), bits % 2);
                let best = (0..=0x80)
                    .min_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal));
                let sign = if value < 0.0 { SIGN } else { 0 };
                let expected = match best.unwrap() as u8 {
                    _ if !value.is_finite() => Ok(NAN),
                    0 => Ok(0),
                    0x80 => Err(GREATEST | sign),
                    bits => Ok(bits | sign),
                };
                assert_eq!(nearest(dtype, value), expected, "{value} in {dtype}");
            }
            assert_eq!([1e300, -1e-300].map(|x| nearest(dtype, x)), [Err(GREATEST), Ok(0)]);
        }
    }
}
