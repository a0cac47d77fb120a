//! `GatherChoose<type, index type>` and `DynamicSliceChoose`: the second stage of a gather.
//!
//! When a table's rows are cut into parts of `part_rows`, each part gives a candidate for every
//! pick. `candidates` holds those results one after another, and this vertex keeps, for each pick,
//! the row from the part that held it.

use std::sync::Arc;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, Vector, VectorMut};

use super::picks::{self, CODE_BYTES, PARAMETERS, Rows};
use super::{Load, Picks, Spec};
use crate::check;

/// Dividing an index by the rows in a part, with a multiplication and a shift (derived).
const FINDING_THE_PART: u64 = 3;

codelet! {
    /// Keeps, of the results of `Gather` on each part of a table, the rows that were held.
    #[codelet(
        parameters = PARAMETERS,
        cost = "As `Gather` with every row held, and 3 more worker cycles for each (derived).",
        code_bytes = CODE_BYTES,
        built_in = Basis::Model,
    )]
    pub struct GatherChoose(dtype: DType, index: DType) {
        /// For each part of the table in turn, as many rows as `out` has.
        candidates: Input<[AnyType]> as dtype,
        /// The picked rows.
        out: Output<[AnyType]> as dtype,
        /// A row of the table each.
        indices: Input<[AnyType]> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The rows in each part but the last.
        part_rows: u32,
    }

    /// Keeps, of the results of `DynamicSlice` on each part of a table, the rows that were held.
    #[codelet(
        parameters = PARAMETERS,
        cost = "As `DynamicSlice` with every row held, and 3 more worker cycles for each (derived).",
        code_bytes = CODE_BYTES,
        built_in = Basis::Model,
    )]
    pub struct DynamicSliceChoose(dtype: DType, index: DType) {
        /// For each part of the table in turn, as many rows as `out` has.
        candidates: Input<[AnyType]> as dtype,
        /// The picked rows.
        out: Output<[AnyType]> as dtype,
        /// The slice's first row.
        offset: Input<AnyType> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The rows in each part but the last.
        part_rows: u32,
        /// The rows of the slice before this vertex's.
        skipped: u32 = 0,
        /// The rows of the slice after this vertex's.
        following: u32 = 0,
    }
}

impl Compute for GatherChoose {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("candidates", v.candidates), ("out", v.out), v.width, Some(v.indices))?;
        check_parts(v.candidates, v.out, v.rows, v.part_rows)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Listed };
        cost(spec, check::rows(v.out.len(), v.width.into()), v.width.into(), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let rows = Rows::listed(v.indices, v.width, v.rows);
        choose(&rows, v.part_rows as usize, v.candidates, v.out.borrowed())
    }
}

impl Compute for DynamicSliceChoose {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("candidates", v.candidates), ("out", v.out), v.width, None)?;
        check_parts(v.candidates, v.out, v.rows, v.part_rows)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Slice };
        cost(spec, check::rows(v.out.len(), v.width.into()), v.width.into(), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let rows = Rows::slice(v.offset, v.width, v.rows, [v.skipped, v.following]);
        choose(&rows, v.part_rows as usize, v.candidates, v.out.borrowed())
    }
}

fn check_parts(candidates: Len, out: Len, rows: u32, part_rows: u32) -> Result<(), String> {
    if part_rows == 0 {
        return Err("`part_rows` must not be 0".into());
    }
    let (parts, len, each) = (u64::from(rows.div_ceil(part_rows)), candidates.len(), out.len());
    if Some(len) != parts.checked_mul(each) {
        return Err(format!(
            "`candidates` has {len} elements, not {each} for each of {parts} parts"
        ));
    }
    Ok(())
}

fn choose(rows: &Rows, part_rows: usize, candidates: Vector, out: VectorMut) -> Result<(), Fault> {
    let (len, bytes) = (out.len(), rows.width * candidates.dtype().size() as usize);
    let (candidates, out) = (candidates.as_bytes(), out.into_bytes());
    rows.for_each(len, |pick, row| {
        let from = &candidates[row / part_rows * out.len() + pick * bytes..][..bytes];
        out[pick * bytes..][..bytes].copy_from_slice(from);
    })
}

/// The tile cycles for `count` rows of `width` elements.
pub fn cost(spec: Spec, count: u64, width: u64, workers: u64) -> u64 {
    let load = Load { count, width, held: count, rows: count, worst_case: true };
    spec.reading(load, FINDING_THE_PART, workers)
}

/// The codelet that `spec` names.
pub fn codelet(spec: Spec) -> Arc<dyn Codelet> {
    match spec.picks {
        Picks::Listed => Arc::new(GatherChoose::new(spec.dtype, spec.index)),
        Picks::Slice => Arc::new(DynamicSliceChoose::new(spec.dtype, spec.index)),
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    [GatherChoose::family(), DynamicSliceChoose::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    #[test]
    fn each_row_comes_from_its_part() {
        let codelet = GatherChoose::new(DType::F32, DType::U32);
        let harness = |part_rows: u32| {
            let harness = Harness::new(&codelet).vector("candidates", &[1f32, 2.0, 3.0, 4.0]);
            let harness = harness.vector("indices", &[3u32, 2]).zeros("out", 2);
            harness.state("width", &[1u32]).state("rows", &[5u32]).state("part_rows", &[part_rows])
        };
        let mut two_parts = harness(3);
        two_parts.run().unwrap();
        assert_eq!(two_parts.read::<f32>("out", 0), [3.0, 2.0]);
        assert!(refusal(harness(2)).ends_with("for each of 3 parts"));
        assert_eq!(refusal(harness(0)), "`part_rows` must not be 0");
    }
}
