//! `Gather<type, index type>` and `DynamicSlice`: copies the picked rows out of a part of a table.
//!
//! A row that another part holds comes out as zeros; [`Choose`](super::Choose) then finds each row
//! among the parts' results.

use ipusim_vertex::{Codelet, Family, Fault, Field, Shape, Signature, Vertex};

use super::picks::{self, PER_INDEX, Rows};
use super::{PICKED, Spec, TABLE};

const NAMES: [&str; 2] = ["Gather", "DynamicSlice"];

/// Reads rows of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather(pub Spec);

impl Gather {
    /// The tile cycles for `count` rows of `width` elements.
    pub fn cost(self, count: u64, width: u64, workers: u64) -> u64 {
        self.0.copying(count, width, PER_INDEX, workers)
    }
}

impl Codelet for Gather {
    fn signature(&self) -> Signature {
        let table = Field::input("table", self.0.dtype).doc("Consecutive rows of the table.");
        let out =
            Field::output("out", self.0.dtype).doc("The picked rows; zeros for any not held.");
        self.0.signature(NAMES, table, out, picks::first_row())
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.0.check(shape, ["table", "out"])
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let (count, width) = picks::picked(shape);
        Some(self.cost(count, width, shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (rows, held) = (Rows::new(self.0.picks, vertex), picks::held_rows(vertex));
        let bytes = (picks::picked(vertex).1 * self.0.dtype.size()) as usize;
        let table = vertex.input(TABLE, 0).as_bytes();
        let out = vertex.output(PICKED, 0).into_bytes();
        out.fill(0);
        rows.for_each(|pick, row| {
            if held.contains(&row) {
                let from = &table[(row - held.start) * bytes..][..bytes];
                out[pick * bytes..][..bytes].copy_from_slice(from);
            }
        })
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let summaries = [
        "Copies the rows that `indices` name out of a part of a table.",
        "Copies consecutive rows, from `offset`, out of a part of a table.",
    ];
    let costs = [
        "w is 7 for each index plus a cycle for each 8 bytes, more if rows are not whole vectors; \
         the workers share the indices or each row, whichever is quicker.",
        "w is 7 plus a cycle for each 8 bytes of a worker's share, more if rows are not whole vectors.",
    ];
    picks::families(NAMES, summaries, costs, |spec| Ok(Gather(spec)))
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{DType, Harness};

    use super::super::Picks;
    use super::*;
    use crate::testing::refusal;

    const LISTED: Gather =
        Gather(Spec { dtype: DType::U8, index: DType::I32, picks: Picks::Listed });
    const SLICE: Gather = Gather(Spec { picks: Picks::Slice, ..LISTED.0 });

    /// Rows 2 and 3 of a table of five.
    fn part(codelet: &Gather, picks: usize) -> Harness<'_> {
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
        assert_eq!(LISTED.cost(60, 8, 6), 11 + 6 * (32 + 10 * (7 + 1)));
        assert_eq!(LISTED.cost(1, 4800, 6), 11 + 6 * (32 + 7 + 100));
        assert_eq!(SLICE.cost(600, 8, 6), 11 + 6 * (32 + 7 + 100));
    }
}
