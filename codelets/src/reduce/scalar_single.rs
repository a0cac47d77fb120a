//! `ReduceScalarSingle`: one run into one output, with no scale and no update.

use ipusim_vertex::{Basis, Codelet, DType, Family, Fault, Shape, Signature, Vertex};

use super::kernel::Reducer;
use super::{OUT, Operation, PARTIALS, Spec, VertexKind, spec};

// Worker cycles, from PopLibs.
const ENTRY: u64 = 26;
/// A run shorter than `SHORT` skips the vector loop, and costs `SHORT_RUN` in all.
const SHORT: u64 = 6;
const SHORT_RUN: u64 = 32;
const CONVERTING_THE_RESULT: u64 = 5;
const LOG_ADD_PER_VECTOR: u64 = 20;

/// The vertex for a single sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReduceScalarSingle(pub Spec);

/// The worker cycles for a run of `len` elements.
pub fn cycles(spec: Spec, len: u64) -> u64 {
    let per_vector = if spec.operation == Operation::LogAdd { LOG_ADD_PER_VECTOR } else { 1 };
    let width = spec.block_width().min(spec.input.vector_width());
    let run = if len < SHORT { SHORT_RUN } else { ENTRY + per_vector * len / width + len % width };
    run + if spec.output == DType::F32 { 0 } else { CONVERTING_THE_RESULT }
}

impl Codelet for ReduceScalarSingle {
    fn signature(&self) -> Signature {
        self.0.signature(VertexKind::ScalarSingle, ["The values.", "One element."], [])
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        match shape.total(OUT) {
            1 => Ok(()),
            len => Err(format!("`out` must have 1 element, not {len}")),
        }
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(cycles(self.0, shape.total(PARTIALS)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        if self.0.input.is_float() {
            Reducer::<f32>::unscaled(self.0, vertex).runs(vertex);
        } else {
            Reducer::<i64>::unscaled(self.0, vertex).runs(vertex);
        }
        Ok(())
    }
}

/// The registry's entry.
pub fn family() -> Family {
    let summary = "Takes the `add`, `square_add` or `log_add` of one run, with no scale or update.";
    spec::family(VertexKind::ScalarSingle, summary, ReduceScalarSingle).cost(
        "26 + ⌊kn/e⌋ + (n mod e) worker cycles for n elements, or 32 if n < 6; 5 more unless the \
         output is f32. e is 4 for f16, 2 for f32 and 1 for i32; k is 1, or 20 for `log_add`. From \
         PopLibs.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_are_those_of_poplibs() {
        let spec = Spec {
            operation: Operation::Add,
            input: DType::F16,
            output: DType::F16,
            update: false,
        };
        assert_eq!([5, 6, 127, 1024].map(|len| cycles(spec, len)), [37, 34, 65, 287]);
    }
}
