//! The Rust types of elements, and their bytes.
#![allow(unsafe_code)]

use std::fmt::Debug;

use half::f16;

use crate::{DType, Vector, VectorMut, f8, f8_143, f8_152};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element:
    Copy + Debug + Default + PartialOrd + Send + Sync + sealed::Sealed + 'static
{
    /// Its run-time type.
    const DTYPE: DType;

    /// The same value, exactly.
    fn to_f64(self) -> f64;

    /// The nearest float, or for integers the value cut towards zero and clamped.
    fn from_f64(value: f64) -> Self;

    /// The value as one word of vertex state.
    fn to_word(self) -> u32;

    /// The reverse of [`Element::to_word`].
    fn from_word(word: u32) -> Self;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $from_f64:expr, $to_word:expr, $from_word:expr;)+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from_f64(value)
            }

            #[inline]
            fn to_word(self) -> u32 {
                $to_word(self)
            }

            #[inline]
            fn from_word(word: u32) -> Self {
                $from_word(word)
            }
        }
    )+};
}

elements! {
    f32: F32, |x| x as f32, f32::to_bits, f32::from_bits;
    f16: F16, nearest_f16, |x: f16| x.to_bits().into(), |word| f16::from_bits(word as u16);
    i32: I32, |x| x as i32, |x| x as u32, |word| word as i32;
    u32: U32, |x| x as u32, u32::from, u32::from;
    i16: I16, |x| x as i16, |x| x as u32, |word| word as i16;
    u16: U16, |x| x as u16, u32::from, |word| word as u16;
    i8: I8, |x| x as i8, |x| x as u32, |word| word as i8;
    u8: U8, |x| x as u8, u32::from, |word| word as u8;
    bool: Bool, |x| x != 0.0, u32::from, |word| word != 0;
    f8_143: F8_143, nearest_f8, |x: f8_143| x.to_bits().into(), |word| f8_143::from_bits(word as u8);
    f8_152: F8_152, nearest_f8, |x: f8_152| x.to_bits().into(), |word| f8_152::from_bits(word as u8);
}

fn nearest_f8<T: Element>(value: f64) -> T {
    T::from_word(f8::nearest(T::DTYPE, value).unwrap_or(f8::NAN).into())
}

/// Rounds once. `f16::from_f64` may go through `f32` and round twice, differently from one host
/// to the next; rounding the middle step to odd makes the second rounding exact.
fn nearest_f16(value: f64) -> f16 {
    let near = value as f32;
    if !near.is_finite() || f64::from(near) == value {
        return f16::from_f32(near);
    }
    let towards_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f16::from_f32(f32::from_bits(towards_zero | 1))
}

pub(crate) fn bytes_of<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: no element type has padding, and bytes need no alignment.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

pub(crate) fn cast<T: Element>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() {
        return &[];
    }
    assert!(bytes.as_ptr().cast::<T>().is_aligned(), "elements are misaligned");
    assert!(T::DTYPE != DType::Bool || bytes.iter().all(|&byte| byte <= 1), "a bool is not 0 or 1");
    // SAFETY: the pointer is aligned, the length is rounded down, bools were just checked, and
    // any bits are a value of the other element types.
    unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) }
}

pub(crate) fn cast_mut<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() {
        return &mut [];
    }
    assert!(bytes.as_ptr().cast::<T>().is_aligned(), "elements are misaligned");
    if T::DTYPE == DType::Bool {
        // An output holds whatever its memory held before.
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    // SAFETY: as in `cast`; the borrow of `bytes` keeps the result unique.
    unsafe {
        std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len() / size_of::<T>())
    }
}

/// An owned run of elements whose type is known at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Elements {
    dtype: DType,
    len: usize,
    /// Words, so that every element type is aligned.
    words: Vec<u32>,
}

impl Elements {
    /// `len` zeros.
    pub fn zeros(dtype: DType, len: usize) -> Self {
        Self { dtype, len, words: vec![0; (len * dtype.size() as usize).div_ceil(4)] }
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(values: &[T]) -> Self {
        let mut elements = Self::zeros(T::DTYPE, values.len());
        elements.as_vector_mut().into_bytes().copy_from_slice(bytes_of(values));
        elements
    }

    /// `values`, each converted by [`Element::from_f64`].
    pub fn from_f64(dtype: DType, values: impl ExactSizeIterator<Item = f64>) -> Self {
        let mut elements = Self::zeros(dtype, values.len());
        crate::with_any_element!(dtype, T => {
            let slots = elements.as_vector_mut().into_slice::<T>();
            slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = T::from_f64(value));
        });
        elements
    }

    /// Borrows the elements.
    pub fn as_vector(&self) -> Vector<'_> {
        let bytes = self.len * self.dtype.size() as usize;
        Vector::from_bytes(self.dtype, &bytes_of(&self.words)[..bytes])
    }

    /// Borrows the elements for writing.
    pub fn as_vector_mut(&mut self) -> VectorMut<'_> {
        let bytes = self.len * self.dtype.size() as usize;
        assert!(bytes <= size_of_val(self.words.as_slice()));
        // SAFETY: the words hold at least `bytes` bytes, and any bytes make valid words.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), bytes) };
        VectorMut::from_bytes(self.dtype, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f64_rounds_to_f16_once() {
        let tie = 1.0 + 2f64.powi(-11);
        assert_eq!(nearest_f16(tie).to_f64(), 1.0);
        assert_eq!(nearest_f16(tie + 2f64.powi(-40)).to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(nearest_f16(-tie + 2f64.powi(-40)).to_f64(), -1.0);
        assert_eq!(nearest_f16(1e-300).to_f64(), 0.0);
        assert_eq!(nearest_f16(1e300), f16::INFINITY);
    }
}
