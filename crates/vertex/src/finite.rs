//! The search for infinities and NaNs, which replay makes in every output.
#![allow(unsafe_code)]

use crate::DType;

/// Whether no element of these bytes is infinite or NaN.
pub(crate) fn all_finite(dtype: DType, bytes: &[u8]) -> bool {
    let exponents = match dtype {
        DType::F32 => 0x7f80_0000_7f80_0000,
        DType::F16 => 0x7c00_7c00_7c00_7c00,
        _ => return !(dtype.is_f8() && bytes.contains(&crate::f8::NAN)),
    };
    #[cfg(target_arch = "x86_64")]
    if crate::Kernels::in_use() >= crate::Kernels::Avx2 {
        #[target_feature(enable = "avx2")]
        fn with_avx2(exponents: u64, bytes: &[u8]) -> bool {
            none_is_full(exponents, bytes)
        }
        // SAFETY: the processor has the feature that the function is compiled for.
        return unsafe { with_avx2(exponents, bytes) };
    }
    none_is_full(exponents, bytes)
}

/// Adding one to an exponent that is all ones, and to no other, carries into the sign.
#[inline(always)]
fn none_is_full(exponents: u64, bytes: &[u8]) -> bool {
    let (ones, signs) = (exponents & !(exponents << 1), (exponents << 1) & !exponents);
    let raised = |word: [u8; 8]| (u64::from_ne_bytes(word) & exponents).wrapping_add(ones);
    let (words, tail) = bytes.as_chunks::<8>();
    let last = std::array::from_fn(|byte| tail.get(byte).copied().unwrap_or(0));
    words.iter().fold(raised(last), |all, &word| all | raised(word)) & signs == 0
}

#[cfg(test)]
mod tests {
    use half::f16;

    use crate::Vector;

    #[test]
    fn each_value_is_judged_alone_wherever_it_lies() {
        for bits in 0..=u16::MAX {
            let (len, place) = (1 + usize::from(bits % 83), usize::from(bits / 7));
            let (half, float) = (f16::from_bits(bits), f32::from_bits(u32::from(bits) * 0x1_0001));
            let (mut halves, mut floats) = (vec![f16::MIN; len], vec![f32::MIN; len]);
            (halves[place % len], floats[place % len]) = (half, float);
            assert_eq!(Vector::new(&halves).is_finite(), half.is_finite(), "{bits:#x}");
            assert_eq!(Vector::new(&floats).is_finite(), float.is_finite(), "{bits:#x}");
        }
    }
}
