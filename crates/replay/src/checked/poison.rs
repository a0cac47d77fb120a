//! Values that stand for none.

use ipusim_vertex::{DType, Vector, VectorMut, f16};

/// Signalling NaNs, which no arithmetic makes. Arithmetic on one sets its quiet bit and perhaps its
/// sign, and keeps the rest: so a result that was computed from poison is poison too.
const F32: [u32; 2] = [0x7fa5_a5a5, 0x7f93_c3c3];
const F32_KEPT: u32 = 0x7fbf_ffff;
const F16: [u16; 2] = [0x7da5, 0x7cc3];
const F16_KEPT: u16 = 0x7dff;
/// Each byte of an integer.
const INTEGER: [u8; 2] = [0xa5, 0x5a];
const BOOL: [u8; 2] = [1, 0];
/// Each byte round a run: NaN or -1, and then a number that is large in every type.
const MARGIN: [u8; 2] = [0xff, 0x76];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Poison {
    First,
    Second,
}

impl Poison {
    pub fn spread(self, dtype: DType, bytes: &mut [u8]) {
        let which = self as usize;
        match dtype {
            DType::F32 => {
                VectorMut::from_bytes(dtype, bytes).into_slice().fill(f32::from_bits(F32[which]))
            }
            DType::F16 => {
                VectorMut::from_bytes(dtype, bytes).into_slice().fill(f16::from_bits(F16[which]))
            }
            DType::Bool => bytes.fill(BOOL[which]),
            _ => bytes.fill(INTEGER[which]),
        }
    }

    pub fn margin(self) -> u8 {
        MARGIN[self as usize]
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
        match (dtype, dtype.size()) {
            (DType::F32, _) => any(bytes, |x| u32::from_ne_bytes(x) & F32_KEPT == F32[0]),
            (DType::F16, _) => any(bytes, |x| u16::from_ne_bytes(x) & F16_KEPT == F16[0]),
            (DType::Bool, _) => bytes.contains(&BOOL[0]),
            (_, 4) => any(bytes, |x| x == [INTEGER[0]; 4]),
            (_, 2) => any(bytes, |x| x == [INTEGER[0]; 2]),
            _ => bytes.contains(&INTEGER[0]),
        }
    }
}
