//! Finite values that become infinite in a tensor's type.

use std::fmt::Display;

use ipusim_diagnostic::{Diagnostic, diagnostic};
use ipusim_vertex::DType;

/// The first such value of an array.
#[derive(Debug)]
pub struct Overflow {
    value: f64,
    dtype: DType,
    /// Where it is, as [`at_index`] puts it.
    place: String,
}

impl Overflow {
    /// Looks among the row-major `values` of an array of this shape.
    pub fn find(values: &[f64], shape: &[u64], dtype: DType) -> Option<Self> {
        Self::find_placed(values, dtype, |position| at_index(position, shape, false))
    }

    pub(super) fn find_placed(
        values: &[f64],
        dtype: DType,
        place: impl FnOnce(usize) -> String,
    ) -> Option<Self> {
        let floats = if dtype.on_host().is_float() { values } else { &[] };
        let position = floats.iter().position(|&value| dtype.is_overflowed_by(value))?;
        Some(Self { value: values[position], dtype, place: place(position) })
    }

    /// The warning, in which the array is called `subject`.
    pub fn warning(&self, subject: impl Display) -> Diagnostic {
        let Self { value, dtype, place } = self;
        diagnostic!(
            Overflow,
            "{subject} holds {value:?}{place}, which is past {dtype}'s range and becomes infinite"
        )
        .with_help("scale the values, or work in a wider type")
    }
}

/// As in " at [1, 2]", for the element at a position in C or Fortran order. Nothing for a scalar.
pub(crate) fn at_index(position: usize, shape: &[u64], is_fortran: bool) -> String {
    let index = (0..shape.len()).map(|dim| {
        let faster = if is_fortran { &shape[..dim] } else { &shape[dim + 1..] };
        position as u64 / faster.iter().product::<u64>() % shape[dim]
    });
    if shape.is_empty() { String::new() } else { format!(" at {:?}", Vec::from_iter(index)) }
}
