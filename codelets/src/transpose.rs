//! `Transpose2D<type>`, `Transpose<type>` and `Transpose1D<type>`: transposes matrices.
//!
//! Each run of `in` holds whole matrices of `rows` by `columns`, end to end, and the matching run
//! of `out` gets their transposes. The 2D form takes any type and size. The other two are the fast
//! kernel, for 16-bit elements in blocks of 4 by 4.
//!
//! Not modelled: the device's 2D vertex has a pointer to each matrix, not one to each run.

use std::sync::Arc;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, Vector, VectorMut, field_ids};

use crate::{Variant, check};

field_ids!(pub IN, OUT, ROWS, COLUMNS);

/// The fast kernel's side, in elements.
const FAST_SIDE: u64 = 4;
/// The tile cycles of the 1D form's supervisor, which spares each worker as many (PopLibs).
const SUPERVISOR: u64 = 7;

/// A transposition of equal matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    /// The type of the elements.
    pub dtype: DType,
    /// Any of the three.
    pub variant: Variant,
}

/// Whether the fast kernel can transpose such matrices.
pub fn is_fast(dtype: DType, rows: u64, columns: u64) -> bool {
    dtype.size() == 2 && rows.is_multiple_of(FAST_SIDE) && columns.is_multiple_of(FAST_SIDE)
}

impl Spec {
    /// Its codelet.
    pub fn codelet(self) -> Arc<dyn Codelet> {
        match self.variant {
            Variant::Worker => Arc::new(Transpose::new(self.dtype)),
            Variant::OneD => Arc::new(Transpose1D::new(self.dtype)),
            Variant::TwoD => Arc::new(Transpose2D::new(self.dtype)),
        }
    }

    /// The cost of transposing `matrices` matrices, in the unit of the variant (PopLibs).
    pub fn cost(self, matrices: u64, rows: u64, columns: u64, workers: u64) -> u64 {
        match self.variant {
            Variant::TwoD => {
                let (entry, per_matrix) = self.general(rows, columns);
                entry + matrices * per_matrix
            }
            Variant::Worker => fast(matrices, rows, columns),
            Variant::OneD => {
                SUPERVISOR
                    + workers * (fast(matrices.div_ceil(workers), rows, columns) - SUPERVISOR)
            }
        }
    }

    /// The same for `len` elements.
    fn cost_of(self, len: u64, sides: [u32; 2], workers: u64) -> u64 {
        let [rows, columns] = sides.map(u64::from);
        self.cost(check::rows(len, rows * columns), rows, columns, workers)
    }

    fn check(self, from: &impl Lens, to: &impl Lens, sides: [u32; 2]) -> Result<(), String> {
        same_lens(("in", from), ("out", to))?;
        let [rows, columns] = sides.map(u64::from);
        if rows == 0 || columns == 0 || rows * columns > u32::MAX.into() {
            return Err(format!("a matrix cannot have {rows} rows and {columns} columns"));
        }
        if self.variant != Variant::TwoD && !is_fast(self.dtype, rows, columns) {
            return Err("`rows` and `columns` must be multiples of 4: use `Transpose2D`".into());
        }
        match from.lens().find(|len| !len.is_multiple_of(rows * columns)) {
            Some(len) => {
                Err(format!("`in` has {len} elements: not whole {rows} × {columns} matrices"))
            }
            None => Ok(()),
        }
    }

    /// The worker cycles of the 2D form: once, and for each matrix. Its vector loops hold their
    /// strides in narrow fields, which limits their sizes.
    fn general(self, rows: u64, columns: u64) -> (u64, u64) {
        const MOST_16_BIT: u64 = 680;
        if self.dtype.size() == 4 {
            let in_pairs = rows.is_multiple_of(2) && columns.is_multiple_of(2);
            return if in_pairs && rows < 512 && rows * columns.saturating_sub(2) < 1024 {
                (27, 11 + rows / 2 * (3 + 3 * columns / 2))
            } else {
                (13, 8 + columns * (5 + 2 * rows))
            };
        }
        match (is_fast(self.dtype, rows, columns), rows, columns) {
            (true, FAST_SIDE, FAST_SIDE) => (34, 15),
            (true, ..=MOST_16_BIT, FAST_SIDE) => (30, 29 + rows),
            (true, _, 8..=MOST_16_BIT) => (39, 12 + rows / FAST_SIDE * (7 + columns)),
            _ => (15, 8 + columns * (5 + 5 * rows / 2)),
        }
    }
}

/// The worker cycles of the fast kernel: set-up, then each matrix, a strip of four rows at a time.
fn fast(matrices: u64, rows: u64, columns: u64) -> u64 {
    match (rows, columns) {
        (FAST_SIDE, FAST_SIDE) if matrices == 1 => 29,
        (FAST_SIDE, FAST_SIDE) => 29 + 4 * matrices,
        (_, FAST_SIDE) => 27 + matrices * (27 + rows),
        _ => 29 + matrices * (18 + rows / FAST_SIDE * (4 + columns)),
    }
}

fn check_fast(dtype: DType) -> Result<(), String> {
    match dtype.size() {
        2 => Ok(()),
        _ => Err(format!("it takes 16-bit types: use `Transpose2D` for {dtype}")),
    }
}

fn transpose(from: Vector, to: VectorMut, [rows, columns]: [u32; 2]) {
    let sized = match from.dtype().size() {
        4 => transpose_sized::<4>,
        2 => transpose_sized::<2>,
        _ => transpose_sized::<1>,
    };
    sized(from.as_bytes(), to.into_bytes(), rows as usize, columns as usize);
}

/// Transposes matrices whose elements have `SIZE` bytes.
fn transpose_sized<const SIZE: usize>(from: &[u8], to: &mut [u8], rows: usize, columns: usize) {
    let (from, to) = (from.as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
    for (from, to) in from.chunks_exact(rows * columns).zip(to.chunks_exact_mut(rows * columns)) {
        for (column, to) in to.chunks_exact_mut(rows).enumerate() {
            to.iter_mut().zip(from.chunks_exact(columns)).for_each(|(to, row)| *to = row[column]);
        }
    }
}

const CODE_BYTES: u32 = 360;
const TERMS: &str = "There are M matrices of R rows and C columns. From PopLibs.";

codelet! {
    /// Transposes matrices of 16-bit elements whose sides are multiples of 4.
    /// One region, on one worker.
    #[codelet(
        parameters = [("type", "f16")],
        cost = format!(
            "29 + M(18 + (R/4)(4 + C)) worker cycles; if C = 4, 27 + M(27 + R); for 4 × 4, \
             29 + 4M. {TERMS}"
        ),
        code_bytes = CODE_BYTES,
        apart = [["in", "out"]],
        only_moves = true,
        built_in = Basis::Model,
    )]
    pub struct Transpose(dtype: DType) {
        /// Matrices, end to end.
        r#in: Input<[AnyType], 8> as dtype,
        /// Their transposes.
        out: Output<[AnyType], 8> as dtype,
        /// The rows of a matrix of `in`.
        rows: u32,
        /// The columns of a matrix of `in`.
        columns: u32,
    }

    /// Transposes matrices of 16-bit elements whose sides are multiples of 4.
    /// One region, shared among all the workers.
    #[codelet(
        parameters = [("type", "f16")],
        cost = format!(
            "7 + 6(the cost of `Transpose` for ⌈M/6⌉ matrices − 7) tile cycles. {TERMS}"
        ),
        code_bytes = CODE_BYTES,
        apart = [["in", "out"]],
        only_moves = true,
        built_in = Basis::Model,
    )]
    pub struct Transpose1D(dtype: DType) {
        /// Matrices, end to end.
        r#in: Input<[AnyType], 8> as dtype,
        /// Their transposes.
        out: Output<[AnyType], 8> as dtype,
        /// The rows of a matrix of `in`.
        rows: u32,
        /// The columns of a matrix of `in`.
        columns: u32,
    }

    /// Transposes matrices of any type and size. A list of regions, on one worker.
    #[codelet(
        parameters = [("type", "f16")],
        cost = format!(
            "Worker cycles. 32-bit: 27 + M(11 + (R/2)(3 + 3C/2)) if small and even, else 13 + \
             M(8 + C(5 + 2R)). 16-bit: about 39 + M(12 + (R/4)(7 + C)) for multiples of 4, else \
             15 + M(8 + C(5 + ⌊5R/2⌋)), which bytes pay too (derived). {TERMS}"
        ),
        code_bytes = CODE_BYTES,
        apart = [["in", "out"]],
        only_moves = true,
        built_in = if dtype.size() == 1 { Basis::Derived } else { Basis::Model },
    )]
    pub struct Transpose2D(dtype: DType) {
        /// Matrices, end to end.
        r#in: Vec<Input<[AnyType], 8>> as dtype,
        /// Their transposes.
        out: Vec<Output<[AnyType], 8>> as dtype,
        /// The rows of a matrix of `in`.
        rows: u32,
        /// The columns of a matrix of `in`.
        columns: u32,
    }
}

impl Compute for Transpose {
    fn check_arguments(&self) -> Result<(), String> {
        check_fast(self.dtype)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        let spec = Spec { dtype: v.dtype, variant: Variant::Worker };
        spec.check(&v.r#in, &v.out, [v.rows, v.columns])
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, variant: Variant::Worker };
        spec.cost_of(v.r#in.len(), [v.rows, v.columns], workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        transpose(v.r#in, v.out.borrowed(), [v.rows, v.columns]);
        Ok(())
    }
}

impl Compute for Transpose1D {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        check_fast(self.dtype)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        let spec = Spec { dtype: v.dtype, variant: Variant::OneD };
        spec.check(&v.r#in, &v.out, [v.rows, v.columns])
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, variant: Variant::OneD };
        spec.cost_of(v.r#in.len(), [v.rows, v.columns], workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        transpose(v.r#in, v.out.borrowed(), [v.rows, v.columns]);
        Ok(())
    }
}

impl Compute for Transpose2D {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        let spec = Spec { dtype: v.dtype, variant: Variant::TwoD };
        spec.check(&v.r#in, &v.out, [v.rows, v.columns])
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, variant: Variant::TwoD };
        spec.cost_of(v.r#in.lens().sum(), [v.rows, v.columns], workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        for (from, to) in v.r#in.iter().zip(v.out.iter_mut()) {
            transpose(from, to, [v.rows, v.columns]);
        }
        Ok(())
    }
}

/// The registry's entries.
pub fn families() -> [Family; 3] {
    [Transpose::family(), Transpose1D::family(), Transpose2D::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::DType::{F16, F32};
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::{Random, refusal, with_runs};

    fn sized(codelet: &dyn Codelet, rows: usize, columns: usize) -> Harness<'_> {
        Harness::new(codelet).state("rows", &[rows as u32]).state("columns", &[columns as u32])
    }

    #[test]
    fn every_type_is_transposed() {
        let mut random = Random::new(10);
        for &dtype in DType::ALL {
            let [matrices, rows, columns] = [3, 9, 9].map(|limit| 1 + random.below(limit));
            let (codelet, area) = (Transpose2D::new(dtype), rows * columns);
            let from = random.elements(dtype, matrices * area, 0.0, 100.0);
            let values = from.as_vector().to_f64();
            let mut harness =
                sized(&codelet, rows, columns).elements("in", from).zeros("out", values.len());
            harness.run().unwrap();
            let source = |i: usize| i / area * area + i % rows * columns + i % area / rows;
            let wanted: Vec<_> = (0..values.len()).map(|i| values[source(i)]).collect();
            assert_eq!(harness.get("out", 0).to_f64(), wanted);
        }
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        let cost = |dtype, variant, [m, r, c]: [u64; 3]| Spec { dtype, variant }.cost(m, r, c, 6);
        assert_eq!([F32, F16].map(|dtype| cost(dtype, Variant::TwoD, [3, 8, 16])), [384, 213]);
        assert_eq!([F32, F16].map(|dtype| cost(dtype, Variant::TwoD, [2, 6, 7])), [267, 311]);
        assert_eq!(
            [Variant::Worker, Variant::OneD].map(|v| cost(F16, v, [7, 16, 16])),
            [715, 1315]
        );
    }

    #[test]
    fn sizes_that_do_not_fit_are_refused() {
        let codelet = Transpose1D::new(F16);
        let reason = |rows, columns| {
            refusal(with_runs(sized(&codelet, rows, columns), &["in", "out"], &[24]))
        };
        assert!(reason(0, 4).contains("cannot have 0 rows"));
        assert!(reason(6, 4).contains("multiples of 4"));
        assert!(reason(4, 4).contains("not whole 4 × 4 matrices"));
    }
}
