//! `ScatterAdd<type, index type>` and `DynamicUpdate`: writes picked rows into a part of a table.
//!
//! `ScatterAdd` adds scale × each row of `updates` in turn, as `ScaledAdd1D` would, so repeated
//! indices all count and each sum is rounded. `DynamicUpdate` overwrites a slice. Rows that another
//! part holds are passed over.

use ipusim_vertex::{Codelet, DType, Family, Fault, Field, FieldId, Shape, Signature, Vertex};

use super::picks::{self, PER_INDEX, Rows};
use super::{PART, PICKED, Picks, Spec, TABLE};
use crate::scaled_add::Sums;

/// The factor of `ScatterAdd`'s updates.
pub const SCALE: FieldId = FieldId(PART.0 + 1);

const NAMES: [&str; 2] = ["ScatterAdd", "DynamicUpdate"];

// Worker cycles: those of PopLibs' scaled addition.
const PER_VECTOR: u64 = 3;
const PER_LONE_ELEMENT: u64 = 5;

/// Adds to listed rows of a table, or overwrites a slice of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scatter(pub Spec);

impl Scatter {
    /// The types that can be added to.
    pub const SUMMED: [DType; 3] = [DType::F32, DType::F16, DType::I32];

    /// The tile cycles for `count` rows of `width` elements, on a part that holds `held` rows.
    pub fn cost(self, count: u64, held: u64, width: u64, workers: u64) -> u64 {
        let Spec { dtype, picks, .. } = self.0;
        if picks == Picks::Slice {
            return self.0.copying(count.min(held), width, PER_INDEX, workers);
        }
        // All the indices may name one row, so the workers can share only its columns.
        let per_row = if dtype.is_float() && width.is_multiple_of(dtype.vector_width()) {
            PER_VECTOR * (width / dtype.vector_width()).div_ceil(workers)
        } else {
            PER_LONE_ELEMENT * width.div_ceil(workers)
        };
        picks::on_all_workers(count * (PER_INDEX + per_row), workers)
    }
}

impl Codelet for Scatter {
    fn signature(&self) -> Signature {
        let table = Field::in_out("table", self.0.dtype).doc("Consecutive rows of the table.");
        let updates = Field::input("updates", self.0.dtype).doc("A row for each that is picked.");
        let mut signature = self.0.signature(NAMES, table, updates, picks::first_row());
        if self.0.picks == Picks::Listed {
            let scale = Field::input("scale", DType::F32).scalar().optional();
            signature.fields.push(scale.doc("Multiplies the updates; 1 if absent."));
        }
        signature
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.0.check(shape, ["table", "updates"])
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let (count, width) = picks::picked(shape);
        Some(self.cost(count, picks::held_rows(shape).len() as u64, width, shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (rows, held) = (Rows::new(self.0.picks, vertex), picks::held_rows(vertex));
        let (width, updates) = (picks::picked(vertex).1 as usize, vertex.input(PICKED, 0));
        let mut sums = (self.0.picks == Picks::Listed)
            .then(|| Sums::new(1.0, crate::scaled_add::scale_or_one(vertex, SCALE)));
        let ([mut table], rounding) = vertex.outputs([(TABLE, 0)]);
        rows.for_each(|pick, row| {
            if held.contains(&row) {
                let elements = |row: usize| row * width..(row + 1) * width;
                let (to, from) =
                    (table.part(elements(row - held.start)), updates.part(elements(pick)));
                match &mut sums {
                    Some(sums) => sums.add(to, from, rounding),
                    None => to.into_bytes().copy_from_slice(from.as_bytes()),
                }
            }
        })
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let summaries = [
        "Adds scale × each row of `updates` to the row of a part of a table that its index names.",
        "Overwrites consecutive rows, from `offset`, in a part of a table.",
    ];
    let costs = [
        "For each index, w is 7 plus 3 for each vector of a worker's columns, or 5 for each element \
         unless rows are whole vectors of floats.",
        "w is that of `DynamicSlice`, for as many of the rows as the part could hold.",
    ];
    picks::families(NAMES, summaries, costs, |spec| {
        if spec.picks == Picks::Listed && !Scatter::SUMMED.contains(&spec.dtype) {
            return Err(format!("it adds f32, f16 or i32, not {}", spec.dtype));
        }
        Ok(Scatter(spec))
    })
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;

    const ADD: Scatter =
        Scatter(Spec { dtype: DType::F32, index: DType::I16, picks: Picks::Listed });
    const UPDATE: Scatter = Scatter(Spec { picks: Picks::Slice, ..ADD.0 });

    /// Rows 1 and 2 of a table of four, and three updates.
    fn part(codelet: &Scatter) -> Harness<'_> {
        let harness = Harness::new(codelet).vector("table", &[10f32, 20.0]);
        let harness = harness.vector("updates", &[1f32, 2.0, 4.0]).state("width", &[1u32]);
        harness.state("rows", &[4u32]).state("first_row", &[1u32])
    }

    #[test]
    fn repeated_indices_all_count() {
        let mut harness = part(&ADD).vector("indices", &[2i16, 3, -2]).vector("scale", &[0.5f32]);
        harness.run().unwrap();
        assert_eq!(harness.read::<f32>("table", 0), [10.0, 22.5]);
        assert_eq!(harness.cycles(), Some(11 + 6 * (32 + 3 * (7 + 5))));
    }

    #[test]
    fn a_slice_overwrites_the_rows_that_are_held() {
        let mut harness = part(&UPDATE).vector("offset", &[0i16]);
        harness.run().unwrap();
        assert_eq!(harness.read::<f32>("table", 0), [2.0, 4.0]);
        let outside = Fault::IndexOutOfRange { index: 4, len: 4 };
        assert_eq!(part(&UPDATE).vector("offset", &[2i16]).run(), Err(outside));
    }
}
