//! `ReduceStrided`: one job whose rows are a constant stride apart in one block.
//!
//! `partials` runs from the first element of the first row to the last element of the last. The
//! rows and their stride are whole vectors, and the output is whole words.
//!
//! Not modelled: the device's 16-bit counts. [`ReduceStrided::fits`] keeps a planner within them.

use ipusim_vertex::{
    Basis, Codelet, DType, Family, Fault, Field, FieldId, Shape, Signature, Vertex,
};

use super::kernel::{Accumulator, Reducer, Rows};
use super::{OUT, Operation, PARTIALS, SCALE, Spec, VertexKind, spec};

/// The number of rows.
pub const ROWS: FieldId = FieldId(SCALE.0 + 1);
/// The elements from the start of one row to the start of the next.
pub const STRIDE: FieldId = FieldId(SCALE.0 + 2);

// Worker cycles, from PopLibs.
const ENTRY: u64 = 24;
const PER_OUTPUT_VECTOR: u64 = 6;
const LOG_ADD_PER_F16_VECTOR: u64 = 12;
const LOG_ADD_PER_F32_VECTOR: u64 = 23;

/// The vertex for rows a stride apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReduceStrided(pub Spec);

/// The worker cycles of a job.
pub fn cycles(spec: Spec, rows: u64, columns: u64) -> u64 {
    let per_vector = match (spec.operation, spec.input) {
        (Operation::LogAdd, DType::F16) => LOG_ADD_PER_F16_VECTOR,
        (Operation::LogAdd, _) => LOG_ADD_PER_F32_VECTOR,
        _ => 1,
    };
    let width = spec.input.vector_width();
    ENTRY + PER_OUTPUT_VECTOR * columns.div_ceil(width) + per_vector * rows * columns / width
}

impl ReduceStrided {
    /// Whether the device has this vertex, and it can take such a job.
    pub fn fits(self, rows: u64, columns: u64, stride: u64) -> bool {
        self.0.operation.has_vertex(VertexKind::Strided, self.0.output)
            && self.is_whole_vectors(columns, stride)
            && rows.max(columns).max(stride) <= u16::MAX.into()
    }

    /// A whole vector of any input makes whole words of any output.
    fn is_whole_vectors(self, columns: u64, stride: u64) -> bool {
        let width = self.0.input.vector_width();
        columns.is_multiple_of(width) && stride.is_multiple_of(width)
    }
}

fn reduce<T: Accumulator>(spec: Spec, vertex: &mut Vertex) {
    let [count, stride] = [ROWS, STRIDE].map(|field| vertex.state::<u32>(field) as usize);
    let rows = Rows { elements: vertex.input(PARTIALS, 0), count, stride };
    Reducer::<T>::new(spec, vertex).columns(vertex, 0, 0..1, |_, _| rows);
}

impl Codelet for ReduceStrided {
    fn signature(&self) -> Signature {
        let state = [
            Field::state("rows", DType::U32).doc("The number of rows."),
            Field::state("stride", DType::U32).doc("Elements from one row's start to the next's."),
        ];
        let docs =
            ["From the start of the first row to the end of the last.", "One for each column."];
        self.0.signature(VertexKind::Strided, docs, state)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.0.check_scale(shape)?;
        let [rows, stride] = [ROWS, STRIDE].map(|field| u64::from(shape.state::<u32>(field)));
        let (columns, len) = (shape.total(OUT), shape.total(PARTIALS));
        if !self.is_whole_vectors(columns, stride) {
            return Err(format!(
                "the length of `out` ({columns}) and `stride` ({stride}) must be multiples of {}: \
                 use `Reduce` otherwise",
                self.0.input.vector_width()
            ));
        }
        if rows > 1 && stride < columns {
            return Err(format!("`stride` is {stride}, less than the {columns} elements of a row"));
        }
        let spanned = if rows == 0 || columns == 0 {
            0
        } else {
            ((rows - 1) * stride).saturating_add(columns)
        };
        if len != spanned {
            return Err(format!(
                "`partials` has {len} elements, but {rows} rows of {columns} that are {stride} \
                 apart span {spanned}"
            ));
        }
        Ok(())
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(cycles(self.0, shape.state::<u32>(ROWS).into(), shape.total(OUT)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let reduce = if self.0.input.is_float() { reduce::<f32> } else { reduce::<i64> };
        reduce(self.0, vertex);
        Ok(())
    }
}

/// The registry's entry.
pub fn family() -> Family {
    let summary = "Combines rows that are a constant stride apart into one output a column. Rows \
                   and stride are multiples of 8 bytes.";
    spec::family(VertexKind::Strided, summary, ReduceStrided).cost(
        "24 + 6⌈columns/V⌉ + ⌊k × rows × columns / V⌋ worker cycles. V is the elements in 8 bytes; \
         k is 1, or for `log_add` 12 (f16) or 23 (f32). From PopLibs.",
    )
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    const ADD: Spec =
        Spec { operation: Operation::Add, input: DType::F16, output: DType::F32, update: false };

    #[test]
    fn cycles_are_those_of_poplibs() {
        assert_eq!([cycles(ADD, 21, 8), cycles(ADD, 100, 32)], [78, 872]);
        assert_eq!(cycles(Spec { operation: Operation::LogAdd, ..ADD }, 64, 4), 798);
    }

    #[test]
    fn only_whole_vectors_that_span_the_block_fit() {
        let codelet = ReduceStrided(ADD);
        let harness = |len, columns, rows: u32, stride: u32| {
            let harness = Harness::new(&codelet).zeros("partials", len).zeros("out", columns);
            harness.state("rows", &[rows]).state("stride", &[stride])
        };
        assert!(refusal(harness(16, 4, 2, 8)).ends_with("span 12"));
        assert!(refusal(harness(12, 6, 2, 6)).contains("multiples of 4"));
        assert!(refusal(harness(4, 4, 2, 0)).contains("less than the 4"));
        assert!(codelet.fits(2, 4, 8) && !codelet.fits(2, 4, 6) && !codelet.fits(1 << 16, 4, 8));
    }
}
