//! `PrefixSum<type>` and `ColumnSums<type>`: running sums down the columns of some matrices, and
//! the totals from which another part of each column starts. Integers wrap round.
//!
//! PopLibs has no such vertices. Each is one worker's loop down a column, with a strided pointer.

use std::sync::Arc;

use ipusim_vertex::DType::{F32, I32, U32};
use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family};

const TYPES: [[DType; 1]; 3] = [[F32], [I32], [U32]];

// Worker cycles (derived).
/// Loading the state, and leaving.
const START: u64 = 12;
/// Setting the pointers, the first sum and the loop.
const PER_COLUMN: u64 = 6;

codelet! {
    /// Replaces each element by the sum of its column down to it.
    #[codelet(
        types = TYPES,
        parameters = [("type", "f32")],
        cost = "12 worker cycles, 6 for each column, and for each element 2 in f32 or else 3 (derived).",
        built_in = Basis::Derived,
    )]
    pub struct PrefixSum<T: Number> {
        /// Row-major matrices.
        values: InOut<[T]>,
        /// What each column's sum starts from; by default 0.
        starts: Option<Input<[T]>>,
        /// The rows of a matrix.
        rows: u32,
        /// Its columns.
        columns: u32 = 1,
        /// Whether an element is left out of its own sum.
        exclusive: bool = false,
        /// Whether the sums run up from the last row.
        reverse: bool = false,
    }

    /// The sum of each column.
    #[codelet(
        types = TYPES,
        parameters = [("type", "f32")],
        cost = "12 worker cycles, 6 for each column, and for each element 1 in f32 or else 2 (derived).",
        built_in = Basis::Derived,
    )]
    pub struct ColumnSums<T: Number> {
        /// Row-major matrices.
        values: Input<[T]>,
        /// One for each column of each matrix.
        sums: Output<[T]>,
        /// The rows of a matrix.
        rows: u32,
        /// Its columns.
        columns: u32 = 1,
    }
}

impl<T: Number> Compute for PrefixSum<T> {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.values.len(), [v.rows, v.columns], v.starts.map(|x| ("starts", x.len())))
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        cycles::<T>(v.values.len(), v.rows) + v.values.len()
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let (rows, columns) = (v.rows as usize, v.columns as usize);
        for (number, matrix) in v.values.chunks_mut(rows * columns).enumerate() {
            for column in 0..columns {
                let mut sum = v.starts.map_or_else(T::default, |x| x[number * columns + column]);
                for step in 0..rows {
                    let row = if v.reverse { rows - 1 - step } else { step };
                    let (value, before) = (&mut matrix[row * columns + column], sum);
                    sum = add(sum, *value);
                    *value = if v.exclusive { before } else { sum };
                }
            }
        }
        Ok(())
    }
}

impl<T: Number> Compute for ColumnSums<T> {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.values.len(), [v.rows, v.columns], Some(("sums", v.sums.len())))
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        cycles::<T>(v.values.len(), v.rows)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let (rows, columns) = (v.rows as usize, v.columns as usize);
        for (matrix, sums) in v.values.chunks(rows * columns).zip(v.sums.chunks_mut(columns)) {
            sums.fill(T::default());
            for row in matrix.chunks(columns) {
                sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum = add(*sum, value));
            }
        }
        Ok(())
    }
}

fn add<T: Number>(a: T, b: T) -> T {
    if T::DTYPE.is_float() { a + b } else { T::from_word(a.to_word().wrapping_add(b.to_word())) }
}

/// Without the stores. A float is added beside the next load, and an integer after it.
fn cycles<T: Number>(len: u64, rows: u32) -> u64 {
    let per_element = if T::DTYPE.is_float() { 1 } else { 2 };
    START + PER_COLUMN * (len / u64::from(rows)) + per_element * len
}

/// `by_column` is a field that has an element for each column, with its length.
fn check(
    len: u64,
    [rows, columns]: [u32; 2],
    by_column: Option<(&str, u64)>,
) -> Result<(), String> {
    let size = u64::from(rows) * u64::from(columns);
    if size == 0 || !len.is_multiple_of(size) {
        return Err(format!("{len} values are not whole matrices of {rows} × {columns}"));
    }
    let wanted = len / u64::from(rows);
    match by_column {
        Some((name, own)) if own != wanted => {
            Err(format!("`{name}` has {own} elements, not one for each of {wanted} columns"))
        }
        _ => Ok(()),
    }
}

/// `PrefixSum` and `ColumnSums` for f32, i32 or u32.
pub fn codelets(dtype: DType) -> [Arc<dyn Codelet>; 2] {
    fn both<T: Number>() -> [Arc<dyn Codelet>; 2] {
        [Arc::new(PrefixSum::<T>::new()), Arc::new(ColumnSums::<T>::new())]
    }
    match dtype {
        F32 => both::<f32>(),
        I32 => both::<i32>(),
        _ => both::<u32>(),
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    [PrefixSum::<f32>::family(), ColumnSums::<f32>::family()]
}
