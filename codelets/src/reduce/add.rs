//! `ReduceAdd`, `ReduceAddSingle` and `ReduceAddFast`: sum arrays of convolution partials.
//!
//! Each is a supervisor vertex that sums equal arrays of floats, first to last in f32, and rounds
//! once. They differ in how they find the arrays: see [`ArraySource`].

use std::sync::Arc;

use ipusim_vertex::{
    Basis, Codelet, DType, Family, Fault, Field, Kind, Shape, Signature, Vertex, field_ids,
};

use super::kernel::{Reducer, Rows};
use super::spec::VECTOR_BYTES;
use super::{Operation, Spec, accumulator_width};
use crate::{arguments, check};

field_ids!(pub PARTIALS, OUT, FIRST);

// From PopLibs. The supervisor's are tile cycles, the others worker cycles.
const LIST_WORKER_ENTRY: u64 = 32;
/// Fetching an array's pointer, then loading and adding a block of it.
const LIST_PER_ARRAY: u64 = 3;
const LIST_NARROW_PER_ARRAY: u64 = 2;
const SINGLE_SUPERVISOR_ENTRY: u64 = 33;
const SINGLE_WORKER_ENTRY: u64 = 20;

/// Where the arrays are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ArraySource {
    /// Each is an entry of the list `partials`.
    List,
    /// One is `first`, and the others lie end to end in `partials`. Their length is a multiple of
    /// the accumulators' width.
    Single,
    /// As `Single`, with 128-bit loads.
    Fast,
}

impl ArraySource {
    fn name(self) -> &'static str {
        match self {
            Self::List => "ReduceAdd",
            Self::Single => "ReduceAddSingle",
            Self::Fast => "ReduceAddFast",
        }
    }
}

/// A sum of arrays, shared among all the workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReduceAdd {
    /// The type of the arrays: f32 or f16.
    pub input: DType,
    /// The type of `out`: f32 or f16.
    pub output: DType,
    /// Where the arrays are.
    pub source: ArraySource,
}

impl ReduceAdd {
    /// The tile cycles for summing `arrays` arrays of `len` elements.
    pub fn cost(self, arrays: u64, len: u64, workers: u64) -> u64 {
        let width = accumulator_width(self.input);
        // Reading the accumulators out and storing them, for a full block and for a narrow one.
        let (store, narrow_store) = if self.input == DType::F32 { (6, 13) } else { (8, 11) };
        let store = store + u64::from(self.output == DType::F32);
        let loads_per_array = match self.source {
            ArraySource::Single => 2,
            ArraySource::Fast => 1,
            ArraySource::List => {
                let blocks = len / width + u64::from((len % width).count_ones());
                let full = LIST_PER_ARRAY * arrays + store;
                let last_round = match (blocks % workers, len % width) {
                    (0, _) => 0,
                    (_, 0) => full,
                    _ => LIST_NARROW_PER_ARRAY * arrays + narrow_store,
                };
                return workers * (LIST_WORKER_ENTRY + blocks / workers * full + last_round);
            }
        };
        let per_block = 1 + loads_per_array * arrays.saturating_sub(1) + store;
        let per_worker = SINGLE_WORKER_ENTRY + len.div_ceil(workers * width) * per_block;
        SINGLE_SUPERVISOR_ENTRY + workers * per_worker
    }
}

impl Codelet for ReduceAdd {
    fn signature(&self) -> Signature {
        let Self { input, output, source } = *self;
        let partials = Field::input("partials", input).aligned(VECTOR_BYTES);
        let others = "The other arrays, end to end.";
        let mut fields = vec![
            match source {
                ArraySource::List => partials.list().doc("The arrays, each as long as `out`."),
                ArraySource::Single => partials.doc(others),
                ArraySource::Fast => partials.aligned(2 * VECTOR_BYTES).doc(others),
            },
            Field::output("out", output).aligned(VECTOR_BYTES).doc("Their sum."),
        ];
        if source != ArraySource::List {
            fields.push(Field::input("first", input).aligned(VECTOR_BYTES).doc("The first array."));
        }
        let name = format!("{}<{input}, {output}>", source.name());
        let signature = Signature::new(name, Kind::Supervisor, fields).code_bytes(320);
        if source == ArraySource::Fast { signature.interleaved(PARTIALS) } else { signature }
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let (len, width) = (shape.total(OUT), accumulator_width(self.input));
        if self.source == ArraySource::List {
            return match shape.lens(PARTIALS).find(|&other| other != len) {
                Some(other) => {
                    Err(format!("an entry of `partials` has {other} elements but `out` has {len}"))
                }
                None => Ok(()),
            };
        }
        if !len.is_multiple_of(width) {
            return Err(format!(
                "`out` has {len} elements, not a multiple of {width}: use `ReduceAdd`"
            ));
        }
        check::same_lens(shape, (FIRST, "first"), (OUT, "out"))?;
        check::whole_rows("partials", shape.total(PARTIALS), len).map(drop)
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let len = shape.total(OUT);
        let arrays = match self.source {
            ArraySource::List => shape.count(PARTIALS) as u64,
            ArraySource::Single | ArraySource::Fast => 1 + check::rows(shape.total(PARTIALS), len),
        };
        Some(self.cost(arrays, len, shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let Self { input, output, source } = *self;
        let (len, firsts) = (vertex.total(OUT) as usize, usize::from(source != ArraySource::List));
        let spec = Spec { operation: Operation::Add, input, output, update: false };
        let pieces = 0..firsts + vertex.count(PARTIALS);
        Reducer::<f32>::plain(spec).columns(vertex, 0, pieces, |vertex, piece| {
            let (field, index) = piece.checked_sub(firsts).map_or((FIRST, 0), |i| (PARTIALS, i));
            Rows::dense(vertex.input(field, index), len)
        });
        Ok(())
    }
}

/// The registry's entries.
pub fn families() -> [Family; 3] {
    let terms = "There are R arrays of C elements; A is 4 for f32 and 8 for f16; h is 6 for f32 and \
                 8 for f16, and 1 more if the output is f32. From PopLibs.";
    [
        (
            ArraySource::List,
            "Sums a list of equal arrays, on all the workers.",
            "6(32 + ⌊b/6⌋(3R + h) + z) tile cycles, where b is ⌊C/A⌋ plus the set bits of C mod A. z \
             is 0 if 6 divides b, else 3R + h if A divides C, else 2R + 13 (f32) or 2R + 11 (f16).",
        ),
        (
            ArraySource::Single,
            "Sums one array and a block of others, on all the workers.",
            "33 + 6(20 + ⌈C/6A⌉(2(R − 1) + h + 1)) tile cycles.",
        ),
        (
            ArraySource::Fast,
            "Sums one array and a block of others, on all the workers, with 128-bit loads.",
            "33 + 6(20 + ⌈C/6A⌉(R + h)) tile cycles.",
        ),
    ]
    .map(|(source, summary, cost)| {
        Family::new(source.name(), summary, move |given| {
            let (input, output) = (arguments::float(given[0])?, arguments::float(given[1])?);
            Ok(Arc::new(ReduceAdd { input, output, source }))
        })
        .parameter("partials type", "f32")
        .parameter("out type", "f16")
        .cost(format!("{cost} {terms}"))
    })
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::DType::{F16, F32};
    use ipusim_vertex::{Elements, Harness};

    use super::*;
    use crate::testing::{Random, assert_near, elements, refusal};

    #[test]
    fn every_form_sums_from_first_to_last() {
        let mut random = Random::new(4);
        for _ in 0..60 {
            let source = random.pick(&[ArraySource::List, ArraySource::Single, ArraySource::Fast]);
            let (input, output) = (random.pick(&[F16, F32]), random.pick(&[F16, F32]));
            let len =
                if source == ArraySource::List { random.size() } else { random.size() / 8 * 8 };
            let arrays: Vec<Vec<f64>> = (0..1 + random.below(5))
                .map(|_| random.elements(input, len, -1.0, 1.0).as_vector().to_f64())
                .collect();
            let codelet = ReduceAdd { input, output, source };
            let mut harness = Harness::new(&codelet).zeros("out", len);
            if source == ArraySource::List {
                harness =
                    arrays.iter().fold(harness, |h, a| h.elements("partials", elements(input, a)));
            } else {
                harness = harness.elements("first", elements(input, &arrays[0]));
                harness = harness.elements("partials", elements(input, &arrays[1..].concat()));
            }
            harness.run().unwrap();
            let (got, column) =
                (harness.get("out", 0).to_f64(), |i| arrays.iter().map(move |a: &Vec<f64>| a[i]));
            let twin = (0..len).map(|i| column(i).fold(0f32, |sum, x: f64| sum + x as f32).into());
            assert_eq!(got, Elements::from_f64(output, twin).as_vector().to_f64());
            assert_near(&got, &(0..len).map(|i| column(i).sum()).collect::<Vec<_>>(), output, 1e-6);
        }
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        let cost = |input, source, len, arrays| {
            ReduceAdd { input, output: F16, source }.cost(arrays, len, 6)
        };
        assert_eq!(
            [cost(F32, ArraySource::List, 48, 2), cost(F32, ArraySource::List, 1000, 8)],
            [336, 7752]
        );
        assert_eq!(cost(F16, ArraySource::List, 50, 4), 426);
        assert_eq!(
            [ArraySource::Single, ArraySource::Fast].map(|s| cost(F32, s, 960, 16)),
            [9033, 5433]
        );
    }

    #[test]
    fn unequal_arrays_are_refused() {
        let list = ReduceAdd { input: F32, output: F32, source: ArraySource::List };
        let single = ReduceAdd { source: ArraySource::Single, ..list };
        let harness = |codelet| Harness::new(codelet).zeros("partials", 6).zeros("out", 4);
        assert!(refusal(harness(&list)).contains("has 6 elements but `out` has 4"));
        assert!(refusal(harness(&single).zeros("first", 4)).contains("rows of 4"));
    }
}
