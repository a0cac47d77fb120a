//! Borrowed runs of elements whose type is known at run time.

use std::ops::Range;

use crate::element::{bytes_of, cast, cast_mut};
use crate::{DType, Element, Rounding, f8, widen, with_element};

/// Contiguous elements to read.
#[derive(Clone, Copy, Debug)]
pub struct Vector<'a> {
    dtype: DType,
    scale: i8,
    bytes: &'a [u8],
}

impl<'a> Vector<'a> {
    /// Borrows `values`.
    pub fn new<T: Element>(values: &'a [T]) -> Self {
        Self::from_bytes(T::DTYPE, bytes_of(values))
    }

    /// Elements in the host's byte order. Reading them as values panics if they are misaligned.
    pub fn from_bytes(dtype: DType, bytes: &'a [u8]) -> Self {
        Self { dtype, scale: 0, bytes }
    }

    /// The same 8-bit floats, standing for 2 to the `scale` times their own values.
    #[must_use]
    #[inline]
    pub fn with_scale(self, scale: i8) -> Self {
        Self { scale, ..self }
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The scale of 8-bit floats, which every conversion here applies. It is 0 for other types.
    pub fn scale(self) -> i8 {
        self.scale
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.bytes.len() / self.dtype.size() as usize
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements' bytes.
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The elements.
    ///
    /// # Panics
    /// If they are not of type `T`.
    pub fn as_slice<T: Element>(self) -> &'a [T] {
        assert_eq!(self.dtype, T::DTYPE, "the elements have another type");
        cast(self.bytes)
    }

    /// The elements in `range`.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Self {
        let size = self.dtype.size() as usize;
        Self { bytes: &self.bytes[range.start * size..range.end * size], ..self }
    }

    /// The elements as f32: themselves if they are, else converted into the front of `buffer`.
    #[inline]
    pub fn as_f32<'b>(self, buffer: &'b mut [f32]) -> &'b [f32]
    where
        'a: 'b,
    {
        if self.dtype == DType::F32 {
            return self.as_slice();
        }
        let buffer = &mut buffer[..self.len()];
        self.read_f32(buffer);
        buffer
    }

    /// Converts the elements into `to`, which has their length.
    pub fn read_f32(self, to: &mut [f32]) {
        assert_eq!(self.len(), to.len());
        match self.dtype {
            DType::F32 => to.copy_from_slice(self.as_slice()),
            DType::F16 => widen(self.as_slice(), to),
            DType::F8_143 | DType::F8_152 => {
                let (table, unit) =
                    (f8::table(self.dtype), f8::power_of_two(self.scale.into()) as f32);
                to.iter_mut()
                    .zip(self.bytes)
                    .for_each(|(to, &x)| *to = unit * table[usize::from(x)]);
            }
            dtype => with_element!(dtype, T => {
                let from = self.as_slice::<T>();
                to.iter_mut().zip(from).for_each(|(to, from)| *to = from.to_f64() as f32);
            }),
        }
    }

    /// The elements, each exactly.
    pub fn to_f64(self) -> Vec<f64> {
        if self.dtype.is_f8() {
            return Vector::new(self.as_f32(&mut vec![0.0; self.len()])).to_f64();
        }
        with_element!(self.dtype, T => self.as_slice::<T>().iter().map(|x| x.to_f64()).collect())
    }

    /// Whether no element is infinite or NaN.
    #[doc(hidden)]
    #[inline]
    pub fn is_finite(self) -> bool {
        crate::finite::all_finite(self.dtype, self.bytes)
    }
}

/// Contiguous elements to write.
#[derive(Debug)]
pub struct VectorMut<'a> {
    dtype: DType,
    scale: i8,
    bytes: &'a mut [u8],
}

impl<'a> VectorMut<'a> {
    /// Elements in the host's byte order. Using them as values panics if they are misaligned.
    pub fn from_bytes(dtype: DType, bytes: &'a mut [u8]) -> Self {
        Self { dtype, scale: 0, bytes }
    }

    /// The same 8-bit floats, standing for 2 to the `scale` times their own values.
    #[must_use]
    #[inline]
    pub fn with_scale(self, scale: i8) -> Self {
        Self { scale, ..self }
    }

    /// The same elements for a shorter time, to give to a method that consumes them.
    #[inline]
    pub fn borrowed(&mut self) -> VectorMut<'_> {
        VectorMut::from_bytes(self.dtype, self.bytes).with_scale(self.scale)
    }

    /// The elements as they stand.
    pub fn as_vector(&self) -> Vector<'_> {
        Vector::from_bytes(self.dtype, self.bytes).with_scale(self.scale)
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.as_vector().len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements' bytes.
    pub fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    /// The elements.
    ///
    /// # Panics
    /// If they are not of type `T`.
    pub fn into_slice<T: Element>(self) -> &'a mut [T] {
        assert_eq!(self.dtype, T::DTYPE, "the elements have another type");
        cast_mut(self.bytes)
    }

    /// The elements in `range`.
    #[inline]
    pub fn part(&mut self, range: Range<usize>) -> VectorMut<'_> {
        let size = self.dtype.size() as usize;
        VectorMut::from_bytes(self.dtype, &mut self.bytes[range.start * size..range.end * size])
            .with_scale(self.scale)
    }

    /// Stores `from`, which has their length: rounded for narrow floats, cut towards zero for integers.
    pub fn write_f32(self, from: &[f32], rounding: &mut Rounding) {
        assert_eq!(self.len(), from.len());
        match self.dtype {
            DType::F32 => self.into_slice().copy_from_slice(from),
            DType::F16 => rounding.narrow(from, self.into_slice()),
            DType::F8_143 | DType::F8_152 => {
                let pairs = self.bytes.iter_mut().zip(from);
                pairs.for_each(|(to, &from)| *to = rounding.to_f8(from, self.dtype, self.scale));
            }
            dtype => with_element!(dtype, T => {
                let to = self.into_slice::<T>();
                to.iter_mut().zip(from).for_each(|(to, &from)| *to = T::from_f64(from.into()));
            }),
        }
    }
}
