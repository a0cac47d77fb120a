//! `Fill<type>` and `Fill2D<type>`: sets every element of `out` to `value`.
//!
//! Both are worker vertices. Not modelled: the extra cycles of a region that does not start on a
//! whole vector.

use std::sync::Arc;

use ipusim_vertex::{
    Codelet, DType, Element, Family, Fault, Field, Kind, Shape, Signature, Vertex, field_ids,
    with_element,
};

use crate::{Variant, arguments};

field_ids!(pub OUT, VALUE);

/// A fill of any type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// The type of `out` and `value`.
    pub dtype: DType,
    /// Whether `out` is a list of regions: `Fill2D`.
    pub list: bool,
}

impl Fill {
    /// The worker cycles for regions of these lengths (PopLibs).
    pub fn cost(self, lens: impl IntoIterator<Item = u64>) -> u64 {
        let lens = lens.into_iter();
        if !self.list {
            return self.one_region(lens.sum());
        }
        // The list's entry code replaces some of each region's.
        let (entry, saved) = if self.dtype.size() < 4 { (5, 2) } else { (6, 3) };
        entry + lens.map(|len| self.one_region(len) - saved).sum::<u64>()
    }

    fn one_region(self, len: u64) -> u64 {
        if self.dtype.size() == 4 {
            // Set-up, then a vector a cycle.
            return 23 + len.div_ceil(2);
        }
        // Less than a vector leaves early.
        match (len * self.dtype.size()).div_ceil(2) {
            0 | 1 => 15,
            2 => 21,
            halves => 26 + halves / 4,
        }
    }

    fn variant(self) -> Variant {
        if self.list { Variant::TwoD } else { Variant::Worker }
    }
}

impl Codelet for Fill {
    fn signature(&self) -> Signature {
        let fields = [
            self.variant().regions(Field::output("out", self.dtype)).doc("The elements to set."),
            Field::state("value", self.dtype).doc("What they are set to."),
        ];
        let name = format!("{}<{}>", self.variant().name("Fill"), self.dtype);
        Signature::new(name, Kind::Worker, fields)
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(self.cost(shape.lens(OUT)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        with_element!(self.dtype, T => {
            let value: T = vertex.state(VALUE);
            if !value.to_f64().is_finite() {
                vertex.expect_non_finite();
            }
            (0..vertex.count(OUT)).for_each(|run| vertex.output(OUT, run).into_slice().fill(value));
        });
        Ok(())
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let one = "one(n) is 23 + ⌈n/2⌉ for 32-bit types; for 16-bit types 15 if n = 1, 21 if n = 2, \
               else 26 + ⌊n/4⌋ (PopLibs). Two bytes cost what one 16-bit element does (derived).";
    [
        (Variant::Worker, "one(n) worker cycles."),
        (Variant::TwoD, "6 + Σ (one(n) − 3) worker cycles; below 32 bits 5 + Σ (one(n) − 2)."),
    ]
    .map(|(variant, cost)| {
        let summary = variant.summary("Sets every element to one value.");
        Family::new(variant.name("Fill"), summary, move |given| {
            Ok(Arc::new(Fill {
                dtype: arguments::dtype(given[0])?,
                list: variant == Variant::TwoD,
            }))
        })
        .parameter("type", "f16")
        .cost(format!("{cost} {one}"))
    })
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::with_runs;

    #[test]
    fn fills_every_region() {
        let codelet = Fill { dtype: DType::I16, list: true };
        let harness = Harness::new(&codelet).state("value", &[-3i16]);
        let mut harness = with_runs(harness, &["out"], &[0, 3]);
        assert!(!harness.run().unwrap().expects_non_finite);
        assert_eq!(harness.read::<i16>("out", 1), [-3; 3]);
    }

    #[test]
    fn an_infinite_value_is_meant() {
        let codelet = Fill { dtype: DType::F32, list: false };
        let mut harness = Harness::new(&codelet).zeros("out", 1).state("value", &[f32::INFINITY]);
        assert!(harness.run().unwrap().expects_non_finite);
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        let cost = |dtype, list, lens: &[u64]| Fill { dtype, list }.cost(lens.to_vec());
        assert_eq!([1, 2, 257].map(|n| cost(DType::F16, false, &[n])), [15, 21, 90]);
        assert_eq!([DType::F16, DType::F32].map(|t| cost(t, true, &[16, 5, 64])), [98, 109]);
    }
}
