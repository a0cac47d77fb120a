//! Compiles a kernel for each kind of the host's vector instructions, and picks one as it runs.
//!
//! Kernels are plain loops that the compiler vectorises, so every choice gives the same bits.
#![allow(unsafe_code)]

use ipusim_vertex::Kernels;

/// Runs `kernel`, which must be `#[inline(always)]`, with the host's best vector instructions.
#[inline(always)]
pub(crate) fn vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    for_kernels(
        #[inline(always)]
        |_| kernel(),
    )
}

/// The same, for a kernel that suits itself to them.
#[inline(always)]
pub(crate) fn for_kernels<R>(kernel: impl FnOnce(Kernels) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    match Kernels::in_use() {
        // SAFETY: those are in use only if the processor has the function's features.
        Kernels::Avx512 => return unsafe { x86::with_avx512(kernel) },
        // SAFETY: likewise.
        Kernels::Avx2 => return unsafe { x86::with_avx2(kernel) },
        Kernels::Plain => {}
    }
    kernel(Kernels::Plain)
}

/// Turns the first `LANES` rows of `from`, each as long as `to`, into the columns of `to`. It is for
/// a kernel that is compiled for `kernels`.
#[inline(always)]
pub(crate) fn transpose<const LANES: usize>(
    kernels: Kernels,
    from: &[f32],
    to: &mut [[f32; LANES]],
) {
    let len = to.len();
    let from = &from[..LANES * len];
    let is_in_squares = LANES.is_multiple_of(8) && len.is_multiple_of(8);
    if kernels >= Kernels::Avx2 && is_in_squares && Kernels::in_use() >= Kernels::Avx2 {
        #[cfg(target_arch = "x86_64")]
        for (column, to) in to.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            for lane in (0..LANES).step_by(8) {
                // SAFETY: AVX2 is in use, so the processor has it.
                let square =
                    unsafe { x86::transpose_square(&from[lane * len + column * 8..], len) };
                for row in 0..8 {
                    to[row][lane..lane + 8].copy_from_slice(&square[row]);
                }
            }
        }
        return;
    }
    for (lane, row) in from.chunks_exact(len).enumerate() {
        to.iter_mut().zip(row).for_each(|(to, &weight)| to[lane] = weight);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        __m256, _mm256_permute2f128_ps, _mm256_setzero_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps,
    };
    use std::mem::transmute;

    use ipusim_vertex::Kernels;

    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt")]
    pub fn with_avx2<R>(kernel: impl FnOnce(Kernels) -> R) -> R {
        kernel(Kernels::Avx2)
    }

    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt")]
    #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl")]
    pub fn with_avx512<R>(kernel: impl FnOnce(Kernels) -> R) -> R {
        kernel(Kernels::Avx512)
    }

    /// Transposes eight rows of eight that start `stride` apart.
    ///
    /// # Safety
    /// The processor must have AVX.
    #[inline(always)]
    pub unsafe fn transpose_square(from: &[f32], stride: usize) -> [[f32; 8]; 8] {
        // SAFETY: the caller's promise. Each pair of types has one size, and any bits are a value
        // of both.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 8];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = transmute::<[f32; 8], __m256>(from[index * stride..].as_chunks().0[0]);
            }
            // Two rounds of interleaving transpose each quarter; then the quarters change places.
            for _ in 0..2 {
                let before = rows;
                for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                    rows[to] = _mm256_unpacklo_ps(before[from], before[from + 2]);
                    rows[to + 1] = _mm256_unpackhi_ps(before[from], before[from + 2]);
                }
            }
            let before = rows;
            for row in 0..4 {
                rows[row] = _mm256_permute2f128_ps::<0x20>(before[row], before[row + 4]);
                rows[row + 4] = _mm256_permute2f128_ps::<0x31>(before[row], before[row + 4]);
            }
            transmute::<[__m256; 8], [[f32; 8]; 8]>(rows)
        }
    }
}
