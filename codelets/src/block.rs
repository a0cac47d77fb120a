//! Kernels work on blocks of wide numbers on the stack, so that each is compiled twice and not
//! once for every element type.

use std::ops::Range;

use ipusim_vertex::{Element, Rounding, Vector, VectorMut, with_element};

/// Elements in a block: enough to hide the cost of a call, and quick to clear for a tiny vertex.
pub(crate) const BLOCK: usize = 512;

/// `0..len` in steps of `size`.
pub(crate) fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

/// A number that holds any element of its class exactly: `f32` for floats, `i64` for the rest.
pub(crate) trait Wide: Copy + Default + PartialOrd {
    /// Converts `from` into `to`, which has its length.
    fn read(from: Vector, to: &mut [Self]);

    /// The elements of `from`, converted into the front of `buffer` unless they are wide already.
    fn load<'a>(from: Vector<'a>, buffer: &'a mut [Self]) -> &'a [Self] {
        let buffer = &mut buffer[..from.len()];
        Self::read(from, buffer);
        buffer
    }

    /// Stores `from` as elements of any type. A float is cut towards zero and clamped to make an
    /// integer; an integer loses the high bits that do not fit.
    fn store(from: &[Self], to: VectorMut, rounding: &mut Rounding);
}

impl Wide for f32 {
    fn read(from: Vector, to: &mut [Self]) {
        from.read_f32(to);
    }

    fn load<'a>(from: Vector<'a>, buffer: &'a mut [Self]) -> &'a [Self] {
        from.as_f32(buffer)
    }

    fn store(from: &[Self], to: VectorMut, rounding: &mut Rounding) {
        to.write_f32(from, rounding);
    }
}

impl Wide for i64 {
    fn read(from: Vector, to: &mut [Self]) {
        with_element!(from.dtype(), T => {
            to.iter_mut().zip(from.as_slice::<T>()).for_each(|(to, x)| *to = x.to_f64() as i64);
        });
    }

    fn store(from: &[Self], mut to: VectorMut, rounding: &mut Rounding) {
        match to.as_vector().dtype() {
            dtype if dtype.on_host().is_float() => {
                // f16 is not rounded twice: an integer that f32 cannot hold is past its range.
                let mut floats = [0.0; BLOCK];
                for range in blocks(from.len(), BLOCK) {
                    let floats = &mut floats[..range.len()];
                    floats.iter_mut().zip(&from[range.clone()]).for_each(|(to, &x)| *to = x as f32);
                    to.part(range).write_f32(floats, rounding);
                }
            }
            dtype => with_element!(dtype, T => {
                let to = to.into_slice::<T>();
                to.iter_mut().zip(from).for_each(|(to, &x)| *to = T::from_word(x as u32));
            }),
        }
    }
}
