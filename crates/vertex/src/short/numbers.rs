//! The sets of element types that a codelet can be generic over.

use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Rem, Sub, SubAssign,
};

use half::f16;

use crate::{Element, Rounding};

/// Every [`Element`] but `bool`.
pub trait Number:
    Element
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
}

/// `f32` and `f16`. The operators of `f16` round to nearest even and overflow to infinity;
/// [`Worker::round`](crate::Worker::round) does as the machine says.
pub trait Float: Number + Neg<Output = Self> {
    /// The same value, exactly.
    fn to_f32(self) -> f32;

    #[doc(hidden)]
    fn rounded(value: f32, rounding: &mut Rounding) -> Self;
}

/// The integers of 8, 16 and 32 bits.
pub trait Integer:
    Number + Ord + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    /// The value as an index. A negative one is past the end of anything.
    fn to_index(self) -> usize;
}

impl Number for f32 {}

impl Float for f32 {
    #[inline]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline]
    fn rounded(value: f32, _: &mut Rounding) -> Self {
        value
    }
}

impl Number for f16 {}

impl Float for f16 {
    #[inline]
    fn to_f32(self) -> f32 {
        self.into()
    }

    #[inline]
    fn rounded(value: f32, rounding: &mut Rounding) -> Self {
        rounding.to_f16(value)
    }
}

macro_rules! integers {
    ($($type:ty)+) => {$(
        impl Number for $type {}

        impl Integer for $type {
            #[inline]
            fn to_index(self) -> usize {
                self as usize
            }
        }
    )+};
}

integers!(i32 u32 i16 u16 i8 u8);
