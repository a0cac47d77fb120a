//! The fast loop over rows: strips of columns whose running values stay in registers.

use super::Operation;
use super::kernel::Accumulator;

/// A way to read stored elements as running values, in a loop compiled to suit.
pub(super) trait Load<T>: Copy {
    type Stored;

    fn load<const N: usize>(self, stored: &[Self::Stored; N]) -> [T; N];

    /// Runs `kernel`, which must be `#[inline(always)]`.
    fn vectorised(self, kernel: impl FnOnce());
}

/// Reads values that are wide already.
#[derive(Clone, Copy)]
pub(super) struct AsTheyAre;

impl<T: Copy> Load<T> for AsTheyAre {
    type Stored = T;

    #[inline(always)]
    fn load<const N: usize>(self, stored: &[T; N]) -> [T; N] {
        *stored
    }

    #[inline(always)]
    fn vectorised(self, kernel: impl FnOnce()) {
        crate::simd::vectorised(kernel);
    }
}

/// Takes `rows` rows of `block`, `stride` apart, into `running`, which has a value for each column.
pub(super) fn take<T: Accumulator, L: Load<T>>(
    loader: L,
    operation: Operation,
    running: &mut [T],
    (block, rows, stride): (&[L::Stored], usize, usize),
) {
    macro_rules! widest_first {
        ($operation:ident) => {
            loader.vectorised(
                #[inline(always)]
                || {
                    let pass = Pass { loader, operation: Operation::$operation, rows, stride };
                    let left = pass.strips::<T, 32>((running, block));
                    let left = pass.strips::<T, 16>(left);
                    let left = pass.strips::<T, 8>(left);
                    let left = pass.strips::<T, 4>(left);
                    pass.strips::<T, 1>(left);
                },
            )
        };
    }
    match operation {
        _ if rows == 0 => {}
        Operation::Add => widest_first!(Add),
        Operation::SquareAdd => widest_first!(SquareAdd),
        Operation::Mul => widest_first!(Mul),
        Operation::Min | Operation::LogicalAnd => widest_first!(Min),
        Operation::Max | Operation::LogicalOr => widest_first!(Max),
        Operation::LogAdd => unreachable!("`log_add` gains nothing from registers"),
    }
}

#[derive(Clone, Copy)]
struct Pass<L> {
    loader: L,
    operation: Operation,
    rows: usize,
    stride: usize,
}

impl<L> Pass<L> {
    /// Does as many strips of `WIDTH` columns as fit, and returns the columns that are left.
    #[inline(always)]
    fn strips<'a, T: Accumulator, const WIDTH: usize>(
        self,
        (running, mut block): (&'a mut [T], &'a [L::Stored]),
    ) -> (&'a mut [T], &'a [L::Stored])
    where
        L: Load<T>,
    {
        let (strips, left) = running.as_chunks_mut::<WIDTH>();
        for strip in strips {
            let mut registers = *strip;
            for row in 0..self.rows {
                let stored = block[row * self.stride..].first_chunk::<WIDTH>();
                let values = self.loader.load(stored.expect("the rows lie within the block"));
                for column in 0..WIDTH {
                    registers[column] = registers[column].step(self.operation, values[column]);
                }
            }
            *strip = registers;
            block = &block[WIDTH..];
        }
        (left, block)
    }
}

/// Converting f16 inside the loop is several times faster than a pass of its own.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
pub(super) mod f16c {
    use std::arch::x86_64::{__m128i, __m256, _mm256_cvtph_ps};
    use std::mem::transmute;

    use ipusim_vertex::{Kernels, f16};

    /// Proof that the processor has AVX2 and F16C.
    #[derive(Clone, Copy)]
    pub struct F16c(());

    impl F16c {
        pub fn detect() -> Option<Self> {
            (Kernels::in_use() >= Kernels::Avx2).then_some(Self(()))
        }
    }

    impl super::Load<f32> for F16c {
        type Stored = f16;

        #[inline(always)]
        fn load<const N: usize>(self, stored: &[f16; N]) -> [f32; N] {
            let mut floats = [0.0; N];
            for eight in 0..N.div_ceil(8) {
                let (start, len) = (8 * eight, (N - 8 * eight).min(8));
                let mut halves = [f16::ZERO; 8];
                halves[..len].copy_from_slice(&stored[start..start + len]);
                // SAFETY: `self` proves that the instruction exists. Each pair of types has one
                // size, and any bits are a value of both.
                let wide = unsafe {
                    let halves = transmute::<[f16; 8], __m128i>(halves);
                    transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(halves))
                };
                floats[start..start + len].copy_from_slice(&wide[..len]);
            }
            floats
        }

        #[inline(always)]
        fn vectorised(self, kernel: impl FnOnce()) {
            #[target_feature(enable = "avx2,f16c")]
            fn run(kernel: impl FnOnce()) {
                kernel();
            }
            // SAFETY: `self` proves that the processor has these features.
            unsafe { run(kernel) }
        }
    }
}
