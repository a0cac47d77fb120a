//! `GatherChoose<type, index type>` and `DynamicSliceChoose`: the second stage of a gather.
//!
//! When a table's rows are cut into parts of `part_rows`, each part gives a candidate for every
//! pick. `candidates` holds those results one after another, and this vertex keeps, for each pick,
//! the row from the part that held it.

use ipusim_vertex::{Codelet, DType, Family, Fault, Field, Shape, Signature, Vertex};

use super::picks::{self, PER_INDEX, Rows};
use super::{PART, PICKED, ROWS, Spec, TABLE};

const NAMES: [&str; 2] = ["GatherChoose", "DynamicSliceChoose"];

/// Dividing an index by the rows in a part, with a multiplication and a shift (derived).
const FINDING_THE_PART: u64 = 3;

/// Picks among the results of the parts of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choose(pub Spec);

impl Choose {
    /// The tile cycles for `count` rows of `width` elements.
    pub fn cost(self, count: u64, width: u64, workers: u64) -> u64 {
        self.0.copying(count, width, PER_INDEX + FINDING_THE_PART, workers)
    }
}

impl Codelet for Choose {
    fn signature(&self) -> Signature {
        let doc = "For each part of the table in turn, as many rows as `out` has.";
        let candidates = Field::input("candidates", self.0.dtype).doc(doc);
        let out = Field::output("out", self.0.dtype).doc("The picked rows.");
        let part = Field::state("part_rows", DType::U32).doc("The rows in each part but the last.");
        self.0.signature(NAMES, candidates, out, part)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.0.check(shape, ["candidates", "out"])?;
        let [rows, part_rows] = [ROWS, PART].map(|field| picks::state(shape, field));
        if part_rows == 0 {
            return Err("`part_rows` must not be 0".into());
        }
        let (parts, len, each) =
            (rows.div_ceil(part_rows), shape.total(TABLE), shape.total(PICKED));
        if Some(len) != parts.checked_mul(each) {
            return Err(format!(
                "`candidates` has {len} elements, not {each} for each of {parts} parts"
            ));
        }
        Ok(())
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let (count, width) = picks::picked(shape);
        Some(self.cost(count, width, shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (rows, part_rows) =
            (Rows::new(self.0.picks, vertex), picks::state(vertex, PART) as usize);
        let bytes = (picks::picked(vertex).1 * self.0.dtype.size()) as usize;
        let candidates = vertex.input(TABLE, 0).as_bytes();
        let out = vertex.output(PICKED, 0).into_bytes();
        rows.for_each(|pick, row| {
            let from = &candidates[row / part_rows * out.len() + pick * bytes..][..bytes];
            out[pick * bytes..][..bytes].copy_from_slice(from);
        })
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let summaries = [
        "Keeps, of the results of `Gather` on each part of a table, the rows that were held.",
        "Keeps, of the results of `DynamicSlice` on each part of a table, the rows that were held.",
    ];
    let costs = [
        "w is that of `Gather`, with 10 for each index.",
        "w is 3 more than that of `DynamicSlice`.",
    ];
    picks::families(NAMES, summaries, costs, |spec| Ok(Choose(spec)))
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::super::Picks;
    use super::*;
    use crate::testing::refusal;

    #[test]
    fn each_row_comes_from_its_part() {
        let codelet = Choose(Spec { dtype: DType::F32, index: DType::U32, picks: Picks::Listed });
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
