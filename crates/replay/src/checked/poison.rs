//! Values that stand for none.

use ipusim_vertex::{DType, Vector};

/// The first poison of each type is one byte over and over, which is much the quickest to write.
/// For floats it is a NaN that no arithmetic makes. Arithmetic on it may change its quiet bit and
/// its sign, but keeps the rest: so a result that was computed from poison is poison too.
const F32_BYTE: u8 = 0xff;
const F32_KEPT: u32 = 0x7fbf_ffff;
const F16_BYTE: u8 = 0x7d;
const F16_KEPT: u16 = 0x7dff;
const INTEGER_BYTE: u8 = 0xa5;
/// Each byte round a run: a number that is large in every type, and then NaN or -1.
const MARGIN: [u8; 2] = [0x76, 0xff];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Poison {
    First,
    /// It only has to differ.
    Second,
}

impl Poison {
    pub fn spread(self, dtype: DType, bytes: &mut [u8]) {
        bytes.fill(match (self, dtype) {
            (Self::First, DType::F32) => F32_BYTE,
            (Self::First, DType::F16) => F16_BYTE,
            (Self::First, DType::Bool) => 1,
            (Self::First, _) => INTEGER_BYTE,
            (Self::Second, _) => 0,
        });
    }

    /// A lenient vertex goes on with what it read there in its second run.
    pub fn margin(self, is_lenient: bool) -> u8 {
        if is_lenient && self == Self::Second { 0 } else { MARGIN[self as usize] }
    }

    /// Whether any of the values is the first poison.
    pub fn is_in(values: Vector) -> bool {
        Self::is(values.dtype(), values.as_bytes())
    }

    /// The same for their bytes, which need not be aligned.
    pub fn is(dtype: DType, bytes: &[u8]) -> bool {
        // A fold, unlike `any`, becomes vector instructions.
        fn any<const N: usize>(bytes: &[u8], is: impl Fn([u8; N]) -> bool) -> bool {
            bytes.as_chunks().0.iter().fold(false, |any, &element| any | is(element))
        }
        let (f32, f16) = (u32::from_ne_bytes([F32_BYTE; 4]), u16::from_ne_bytes([F16_BYTE; 2]));
        match (dtype, dtype.size()) {
            (DType::F32, _) => any(bytes, |x| (u32::from_ne_bytes(x) ^ f32) & F32_KEPT == 0),
            (DType::F16, _) => any(bytes, |x| (u16::from_ne_bytes(x) ^ f16) & F16_KEPT == 0),
            (DType::Bool, _) => bytes.contains(&1),
            (_, 4) => any(bytes, |x| x == [INTEGER_BYTE; 4]),
            (_, 2) => any(bytes, |x| x == [INTEGER_BYTE; 2]),
            _ => bytes.contains(&INTEGER_BYTE),
        }
    }
}
