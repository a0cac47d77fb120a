//! `Map1D<expression, operands, out type, in place>` and `Map2D`: every element-wise vertex.
//!
//! The [`expression`](crate::expression) is evaluated for each element of `out`. The operands are
//! the fields `_1`, `_2`, …, and each may be shorter than `out` in the way that its [`Broadcast`]
//! says. A single operator costs what PopLibs' vertex for it does, and anything longer what one
//! fused loop would. `in place` changes the cost only, and so does the choice of `MapRows1D` or
//! `MapRows2D`, which go along one row after another.
//!
//! Not modelled: the extra cycles of a region that does not start on a whole vector, and how the
//! time of slow functions such as `sin` varies with the data.

mod arguments;
mod codelets;
mod cost;
mod inner;
mod rates;

use std::sync::Arc;

use ipusim_vertex::{Codelet, Declared, Family, FieldId, field_ids};

use crate::Variant;
use crate::expression::Expression;
use arguments::Arguments;
use codelets::{Map1D, Map2D, MapRows1D, MapRows2D};

field_ids!(pub OUT);

/// The field of an operand, counted from 0.
pub const fn operand(index: usize) -> FieldId {
    FieldId(OUT.0 + 1 + index as u16)
}

/// How an operand's elements are matched with those of a region of `out`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Broadcast {
    /// One for each.
    Full,
    /// One element, for every region.
    Scalar,
    /// The region is whole rows as long as the operand, which is applied to each row.
    Inner,
    /// The region is as many equal rows as the operand has elements, and each row has its own.
    Outer,
}

/// An element-wise vertex.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// What it computes.
    pub expression: Arc<Expression>,
    /// One for each operand of the expression.
    pub broadcasts: Vec<Broadcast>,
    /// Whether `out` is one of the operands.
    pub in_place: bool,
    /// Whether it takes lists of regions on one worker, and not one region on them all.
    pub list: bool,
    /// Whether it always goes along the rows, and never down them with part of an inner operand in
    /// registers. Workers then take whole rows or a share of each, whichever is quicker.
    pub by_rows: bool,
}

impl Map {
    /// Its codelet.
    pub fn codelet(self) -> Arc<dyn Codelet> {
        match (self.list, self.by_rows) {
            (false, false) => Arc::new(Map1D::new(Arguments::new(self))),
            (true, false) => Arc::new(Map2D::new(Arguments::new(self))),
            (false, true) => Arc::new(MapRows1D::new(Arguments::new(self))),
            (true, true) => Arc::new(MapRows2D::new(Arguments::new(self))),
        }
    }

    fn variant(&self) -> Variant {
        if self.list { Variant::TwoD } else { Variant::OneD }
    }

    /// The operands that the expression reads.
    fn used(&self) -> impl Iterator<Item = (usize, Broadcast)> {
        self.broadcasts
            .iter()
            .copied()
            .enumerate()
            .filter(|&(index, _)| self.expression.uses(index))
    }
}

/// The registry's entries.
pub fn families() -> [Family; 4] {
    [Map1D::family(), Map2D::family(), MapRows1D::family(), MapRows2D::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{DType, Harness};

    use super::*;
    use crate::testing::{Random, elements, refusal};

    fn member(given: &[&str], list: bool) -> Result<Arc<dyn Codelet>, String> {
        families()[usize::from(list)].member(given)
    }

    #[test]
    fn every_broadcast_matches_the_right_elements() {
        let mut random = Random::new(8);
        for _ in 0..80 {
            let dtype = random.pick(&[DType::F32, DType::F16, DType::I32]);
            let operands = format!("[{dtype}, Inner {dtype}, outer {dtype}, u8, scalar {dtype}]");
            let codelet =
                member(&["_1 + _2 * _3 - _5", &operands, dtype.name(), "false"], true).unwrap();
            let mut whole = |len| (0..len).map(|_| random.below(30) as f64).collect::<Vec<_>>();
            let scalar = whole(1);
            let mut sizes = Random::new(scalar[0] as u64);
            let mut harness = Harness::new(&*codelet).elements("_5", elements(dtype, &scalar));
            let mut wanted = Vec::new();
            for (rows, columns) in [(sizes.size(), sizes.below(9)), (sizes.below(9), sizes.size())]
            {
                let [full, inner, outer] = [rows * columns, columns, rows].map(&mut whole);
                let result =
                    |i: usize| full[i] + inner[i % columns] * outer[i / columns] - scalar[0];
                wanted.push((0..full.len()).map(result).collect::<Vec<_>>());
                harness = harness.zeros("out", full.len());
                for (field, values) in [("_1", full), ("_2", inner), ("_3", outer)] {
                    harness = harness.elements(field, elements(dtype, &values));
                }
            }
            harness.run().unwrap();
            assert!(harness.cycles() > Some(0));
            assert_eq!([0, 1].map(|region| harness.get("out", region).to_f64()), *wanted);
        }
    }

    #[test]
    fn operands_that_do_not_fit_are_refused() {
        let codelet = member(&["_1 + _2", "[f32, inner f32]", "f32", "false"], false).unwrap();
        let harness = |a, b| Harness::new(&*codelet).zeros("out", 6).zeros("_1", a).zeros("_2", b);
        assert_eq!(refusal(harness(3, 3)), "`_1` has 3 elements but `out` has 6");
        assert!(refusal(harness(6, 4)).contains("do not divide the 6"));
        assert!(refusal(harness(6, 0)).contains("do not divide the 6"));
        let error = member(&["_1 > 0", "f32", "f32", "false"], false).err().unwrap();
        assert_eq!(error, "the expression gives bool, not f32");
    }

    #[test]
    fn an_infinite_number_is_meant() {
        for (text, meant) in [("log(_1)", false), ("_1 - inf", true)] {
            let codelet = member(&[text, "f32", "f32", "false"], false).unwrap();
            let outcome = Harness::new(&*codelet).zeros("out", 1).zeros("_1", 1).run().unwrap();
            assert_eq!(outcome.expects_non_finite, meant);
        }
    }
}
