//! `Gather<type, index type>` and `DynamicSlice`: copies the picked rows out of a part of a table.
//!
//! A row that another part holds comes out as zeros; [`choose`](super::choose) then finds each row
//! among the parts' results.

use std::sync::Arc;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, Vector, VectorMut};

use super::picks::{self, CODE_BYTES, PARAMETERS, Rows};
use super::{Load, Picks, Spec};

codelet! {
    /// Copies the rows that `indices` name out of a part of a table.
    #[codelet(
        parameters = PARAMETERS,
        cost = "11 + 6(16 + w) tile cycles, from PopLibs. The workers share the indices, or each \
                row if that is quicker. w is 19 and 3 for each vector for a row that is held, and \
                8 and 1 for each vector for any other. Rows that are not whole words cost more \
                (derived).",
        code_bytes = CODE_BYTES,
        built_in = Basis::Model,
    )]
    pub struct Gather(dtype: DType, index: DType) {
        /// Consecutive rows of the table.
        table: Input<[AnyType]> as dtype,
        /// The picked rows; zeros for any not held.
        out: Output<[AnyType]> as dtype,
        /// A row of the table each.
        indices: Input<[AnyType]> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The row that this part of the table starts at.
        first_row: u32 = 0,
        /// Whether it is charged as if every index named one of its rows, not an even share.
        worst_case: bool = false,
    }

    /// Copies consecutive rows, from `offset`, out of a part of a table.
    #[codelet(
        parameters = PARAMETERS,
        cost = "25 + 6(41 + w) tile cycles, from PopLibs. For each row that the part could hold, w \
                is 27 and 1 for each vector of a worker's columns. Rows that are not whole words \
                cost more (derived).",
        code_bytes = CODE_BYTES,
        built_in = Basis::Model,
    )]
    pub struct DynamicSlice(dtype: DType, index: DType) {
        /// Consecutive rows of the table.
        table: Input<[AnyType]> as dtype,
        /// The picked rows; zeros for any not held.
        out: Output<[AnyType]> as dtype,
        /// The slice's first row.
        offset: Input<AnyType> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The row that this part of the table starts at.
        first_row: u32 = 0,
        /// The rows of the slice before this vertex's.
        skipped: u32 = 0,
        /// The rows of the slice after this vertex's.
        following: u32 = 0,
    }
}

impl Compute for Gather {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("table", v.table), ("out", v.out), v.width, Some(v.indices))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Listed };
        cost(spec, picks::load(v.table, v.out, v.width, v.rows, v.worst_case), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let rows = Rows::listed(v.indices, v.width, v.rows);
        gather(&rows, v.first_row, v.table, v.out.borrowed())
    }
}

impl Compute for DynamicSlice {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("table", v.table), ("out", v.out), v.width, None)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Slice };
        cost(spec, picks::load(v.table, v.out, v.width, v.rows, false), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let rows = Rows::slice(v.offset, v.width, v.rows, [v.skipped, v.following]);
        gather(&rows, v.first_row, v.table, v.out.borrowed())
    }
}

fn gather(rows: &Rows, first_row: u32, table: Vector, out: VectorMut) -> Result<(), Fault> {
    let (held, len) = (rows.held(first_row, table.len()), out.len());
    let bytes = rows.width * table.dtype().size() as usize;
    let (table, out) = (table.as_bytes(), out.into_bytes());
    out.fill(0);
    rows.for_each(len, |pick, row| {
        if held.contains(&row) {
            let from = &table[(row - held.start) * bytes..][..bytes];
            out[pick * bytes..][..bytes].copy_from_slice(from);
        }
    })
}

/// The tile cycles for `load`.
pub fn cost(spec: Spec, load: Load, workers: u64) -> u64 {
    spec.reading(load, 0, workers)
}

/// The codelet that `spec` names.
pub fn codelet(spec: Spec) -> Arc<dyn Codelet> {
    match spec.picks {
        Picks::Listed => Arc::new(Gather::new(spec.dtype, spec.index)),
        Picks::Slice => Arc::new(DynamicSlice::new(spec.dtype, spec.index)),
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    [Gather::family(), DynamicSlice::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    const LISTED: Gather = Gather::new(DType::U8, DType::I32);
    const SLICE: DynamicSlice = DynamicSlice::new(DType::U8, DType::I32);

    fn cost_of(picks: Picks, load: Load) -> u64 {
        cost(Spec { dtype: DType::U8, index: DType::I32, picks }, load, 6)
    }

    /// Rows 2 and 3 of a table of five.
    fn part(codelet: &dyn Codelet, picks: usize) -> Harness<'_> {
        let harness = Harness::new(codelet).vector("table", &[20u8, 21, 30, 31]);
        let harness = harness.vector("out", &vec![9u8; 2 * picks]).state("width", &[2u32]);
        harness.state("rows", &[5u32]).state("first_row", &[2u32])
    }

    #[test]
    fn rows_of_other_parts_are_zeros() {
        let mut listed = part(&LISTED, 4).vector("indices", &[3, 0, -3, 4]);
        listed.run().unwrap();
        assert_eq!(listed.read::<u8>("out", 0), [30, 31, 0, 0, 20, 21, 0, 0]);
        let mut slice = part(&SLICE, 2).vector("offset", &[2]).state("skipped", &[1u32]);
        slice.run().unwrap();
        assert_eq!(slice.read::<u8>("out", 0), [30, 31, 0, 0]);
    }

    #[test]
    fn rows_outside_the_table_are_faults() {
        let outside = |index| Err(Fault::IndexOutOfRange { index, len: 5 });
        for index in [5, -6, i32::MIN] {
            assert_eq!(part(&LISTED, 1).vector("indices", &[index]).run(), outside(index.into()));
        }
        let slice = |offset: i32| {
            part(&SLICE, 2).vector("offset", &[offset]).state("following", &[1u32]).run()
        };
        assert!(slice(2).is_ok());
        assert_eq!([slice(3), slice(-1), slice(7)], [outside(5), outside(-1), outside(7)]);
    }

    #[test]
    fn each_row_needs_an_index() {
        assert_eq!(
            refusal(part(&LISTED, 2).zeros("indices", 3)),
            "`out` has 2 rows but there are 3 indices"
        );
    }

    #[test]
    fn workers_share_the_indices_or_the_rows() {
        let load = |count, width| Load { count, width, held: 900, rows: 900, worst_case: false };
        assert_eq!(cost_of(Picks::Listed, load(60, 8)), 11 + 6 * (16 + 10 * (19 + 3)));
        assert_eq!(cost_of(Picks::Listed, load(1, 4800)), 11 + 6 * (16 + 19 + 3 * 100));
        assert_eq!(cost_of(Picks::Slice, load(2, 4800)), 25 + 6 * (41 + 2 * (27 + 100)));
    }

    #[test]
    fn a_part_expects_its_share_of_the_indices_or_all() {
        let load = |worst_case| Load { count: 60, width: 8, held: 2, rows: 10, worst_case };
        assert_eq!(cost_of(Picks::Listed, load(false)), 11 + 6 * (16 + 2 * (19 + 3) + 8 * (8 + 1)));
        assert_eq!(cost_of(Picks::Listed, load(true)), 11 + 6 * (16 + 10 * (19 + 3)));
    }
}
