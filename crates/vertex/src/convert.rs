//! Bulk conversion between f16 and f32, with instructions picked at run time.
//!
//! `half` converts slices too, but makes a call for every eight elements.
#![allow(unsafe_code)]

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::Vector;

/// Converts each element of `from` exactly.
///
/// # Panics
/// If the lengths differ.
pub fn widen(from: &[f16], to: &mut [f32]) {
    assert_eq!(from.len(), to.len());
    #[cfg(target_arch = "x86_64")]
    if f16c::is_present() {
        // SAFETY: the processor has the features that the function is compiled for.
        return unsafe { f16c::widen(from, to) };
    }
    from.convert_to_f32_slice(to);
}

/// Rounds each element of `from` to nearest even, and tells whether any came out infinite.
pub(crate) fn narrow(from: &[f32], to: &mut [f16]) -> bool {
    assert_eq!(from.len(), to.len());
    #[cfg(target_arch = "x86_64")]
    if f16c::is_present() {
        // SAFETY: the processor has the features that the function is compiled for.
        return unsafe { f16c::narrow(from, to) };
    }
    to.convert_from_f32_slice(from);
    any_infinite(to)
}

fn any_infinite(values: &[f16]) -> bool {
    !Vector::new(values).is_finite() && values.iter().any(|value| value.is_infinite())
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{
        __m128i, __m256, _MM_FROUND_TO_NEAREST_INT, _mm_and_si128, _mm_cmpgt_epi16, _mm_max_epi16,
        _mm_movemask_epi8, _mm_set1_epi16, _mm_setzero_si128, _mm256_cvtph_ps, _mm256_cvtps_ph,
    };
    use std::mem::transmute;

    use half::f16;

    pub fn is_present() -> bool {
        crate::Kernels::in_use() >= crate::Kernels::Avx2
    }

    #[target_feature(enable = "avx2,f16c")]
    pub fn widen(from: &[f16], to: &mut [f32]) {
        in_eights(from, to, |halves| {
            // SAFETY: each pair of types has one size, and any bits are a value of both.
            unsafe {
                transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(transmute::<[f16; 8], __m128i>(
                    halves,
                )))
            }
        });
    }

    #[target_feature(enable = "avx2,f16c")]
    pub fn narrow(from: &[f32], to: &mut [f16]) -> bool {
        // The greatest magnitude in each lane, as bits, saves a second pass over finite results.
        let (mut greatest, magnitude) = (_mm_setzero_si128(), _mm_set1_epi16(i16::MAX));
        in_eights(from, to, |floats| {
            // SAFETY: each pair of types has one size, and any bits are a value of both.
            unsafe {
                let floats = transmute::<[f32; 8], __m256>(floats);
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats);
                greatest = _mm_max_epi16(greatest, _mm_and_si128(halves, magnitude));
                transmute::<__m128i, [f16; 8]>(halves)
            }
        });
        let is_over = _mm_cmpgt_epi16(greatest, _mm_set1_epi16(f16::MAX.to_bits() as i16));
        _mm_movemask_epi8(is_over) != 0 && super::any_infinite(to)
    }

    #[inline(always)]
    fn in_eights<A: Copy + Default, B: Copy>(
        from: &[A],
        to: &mut [B],
        mut convert: impl FnMut([A; 8]) -> [B; 8],
    ) {
        let (from, from_tail) = from.as_chunks::<8>();
        let (to, to_tail) = to.as_chunks_mut::<8>();
        to.iter_mut().zip(from).for_each(|(to, from)| *to = convert(*from));
        if !from_tail.is_empty() {
            let padded = std::array::from_fn(|i| from_tail.get(i).copied().unwrap_or_default());
            to_tail.iter_mut().zip(convert(padded)).for_each(|(to, value)| *to = value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_as_in_software() {
        let halves: Vec<f16> = (3..=u16::MAX).map(f16::from_bits).collect();
        let mut floats = vec![0.0; halves.len()];
        widen(&halves, &mut floats);
        for (half, float) in halves.iter().zip(floats) {
            assert_eq!(half.to_f32_const().to_bits(), float.to_bits());
        }
    }

    #[test]
    fn floats_across_the_range_narrow_as_in_software() {
        let floats: Vec<f32> = (0..=u32::MAX).step_by(0x0fff).map(f32::from_bits).collect();
        let mut halves = vec![f16::ZERO; floats.len()];
        assert!(narrow(&floats, &mut halves));
        for (float, half) in floats.iter().zip(halves) {
            assert_eq!(f16::from_f32_const(*float).to_bits(), half.to_bits());
        }
    }

    #[test]
    fn a_lone_infinite_result_is_found_wherever_it_lies() {
        let cases = [(65519.0, false), (65520.0, true), (-65520.0, true), (f32::NAN, false)];
        for (len, place) in (1..20).flat_map(|len| (0..len).map(move |place| (len, place))) {
            for (value, is_infinite) in cases {
                let mut floats = vec![-65504.0; len];
                floats[place] = value;
                assert_eq!(narrow(&floats, &mut vec![f16::ZERO; len]), is_infinite, "{floats:?}");
            }
        }
    }
}
