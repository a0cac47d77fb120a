//! `ReduceContinuous`: one output for each of several equal runs that lie end to end.
//!
//! PopLibs' model charges for one output fewer than there are, so that a lone run of any length
//! would be nearly free. Here every output is charged.
//!
//! Not modelled: the device's 16-bit counts.

use ipusim_vertex::{Basis, Codelet, Family, Fault, Shape, Signature, Vertex};

use super::kernel::Reducer;
use super::{OUT, Operation, PARTIALS, Spec, VertexKind, accumulator_width, spec};
use crate::check;

// Worker cycles, from PopLibs.
const ENTRY: u64 = 17;
const ODD_LENGTH: u64 = 2;
const PER_OUTPUT: u64 = 12;
const LOG_ADD_PER_ELEMENT: u64 = 20;

/// The vertex for reducing an innermost dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReduceContinuous(pub Spec);

/// The worker cycles for `outputs` runs of `len` elements.
pub fn cycles(spec: Spec, outputs: u64, len: u64) -> u64 {
    let per_run = match spec.operation {
        Operation::LogAdd => LOG_ADD_PER_ELEMENT * len,
        _ => len / accumulator_width(spec.input).min(spec.input.vector_width()),
    };
    ENTRY + u64::from(spec.update) + ODD_LENGTH * (len % 2) + outputs * (PER_OUTPUT + per_run)
}

impl Codelet for ReduceContinuous {
    fn signature(&self) -> Signature {
        let docs = ["Equal runs, end to end.", "One element for each run."];
        self.0.signature(VertexKind::Continuous, docs, [])
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.0.check_scale(shape)?;
        let (len, outputs) = (shape.total(PARTIALS), shape.total(OUT));
        if len.is_multiple_of(outputs) {
            return Ok(());
        }
        Err(format!("`partials` has {len} elements, which {outputs} outputs cannot share equally"))
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let outputs = shape.total(OUT);
        Some(cycles(self.0, outputs, check::rows(shape.total(PARTIALS), outputs)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        if self.0.input.is_float() {
            Reducer::<f32>::new(self.0, vertex).runs(vertex);
        } else {
            Reducer::<i64>::new(self.0, vertex).runs(vertex);
        }
        Ok(())
    }
}

/// The registry's entry.
pub fn family() -> Family {
    let summary = "Combines each of several equal runs, which lie end to end, into one output.";
    spec::family(VertexKind::Continuous, summary, ReduceContinuous).cost(
        "17 + update + 2(n mod 2) + outputs × (12 + ⌊n/e⌋) worker cycles for runs of n elements. e \
         is 4 for f16, 2 for f32 and 1 for i32; `log_add` takes 20 an element. From PopLibs, which \
         leaves one output uncharged.",
    )
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::DType::{F16, F32};
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    const ADD: Spec = Spec { operation: Operation::Add, input: F16, output: F32, update: false };

    #[test]
    fn cycles_are_those_of_poplibs_for_one_more_output() {
        assert_eq!([cycles(ADD, 1, 128), cycles(ADD, 6, 33)], [61, 139]);
        assert_eq!(cycles(Spec { input: F32, output: F16, update: true, ..ADD }, 63, 16), 1278);
    }

    #[test]
    fn unequal_runs_are_refused() {
        let codelet = ReduceContinuous(ADD);
        for outputs in [0, 2] {
            let harness = Harness::new(&codelet).zeros("partials", 5).zeros("out", outputs);
            assert!(refusal(harness).contains("cannot share equally"));
        }
    }
}
