//! The element-wise and indexing ops, through the Rust API.

#[path = "../support/mod.rs"]
mod support;

mod clip;
mod index;
mod map;
mod random;
mod regroup;
mod scaled_add;
mod sequences;

use ipusim::ops::Out;
use ipusim::{Code, DType, Diagnostic, Graph, Init, Report, Simulator, StepKind, Tensor};
use ipusim_graph::internal::*;
use support::{Dice, array, rounded, small_machine};

fn graph() -> Graph {
    Graph::new(small_machine(16))
}

/// An unmapped tensor with these values.
fn given(graph: &mut Graph, dtype: DType, shape: &[u64], values: &[f64]) -> Tensor {
    let tensor = graph.tensor(format!("t{}", graph.tensors().len()), dtype, shape).unwrap();
    graph.init(&tensor, Init::Values(array(dtype, shape, values))).unwrap();
    tensor
}

fn vector(graph: &mut Graph, dtype: DType, values: &[f64]) -> Tensor {
    given(graph, dtype, &[values.len() as u64], values)
}

/// A view with any layout, and its values: whole numbers, so that f16 arithmetic is exact.
fn random(dice: &mut Dice, graph: &mut Graph, dtype: DType, shape: &[u64]) -> (Tensor, Vec<f64>) {
    let values = rounded(dtype, (0..shape.iter().product()).map(|_| dice.below(25) as f64 - 12.0));
    (dice.tensor(graph, &format!("t{}", graph.tensors().len()), dtype, shape, &values), values)
}

/// The values of `out` after a run, and the report.
#[track_caller]
fn run(mut graph: Graph, out: &Tensor) -> (Vec<f64>, Report) {
    graph.output("out", out).unwrap();
    let report =
        Simulator::new().per_tile(true).run(graph).unwrap_or_else(|failure| panic!("{failure}"));
    (report.values("out").unwrap().values().to_f64(), report)
}

/// Demands no warning, but for one about the layout of an `out` that the op did not choose.
#[track_caller]
fn assert_quiet(report: &Report, out: &Out) {
    let is_excused =
        |warning: &Diagnostic| warning.code == Code::SubwordWrite && out.existing().is_some();
    assert!(report.warnings.iter().all(is_excused), "{}", report.warnings);
}

/// Equality under which NaN is NaN.
#[track_caller]
fn assert_same(got: &[f64], wanted: &[f64]) {
    assert_eq!(format!("{got:?}"), format!("{wanted:?}"));
}

/// The codelets of each compute step that has vertices, without their arguments' detail.
fn codelets(report: &Report) -> Vec<Vec<&str>> {
    let steps = report.timing.steps.iter().filter(|step| step.kind == StepKind::Compute);
    let names = steps.map(|step| {
        step.codelets.keys().map(String::as_str).filter(|name| !name.starts_with("Copy"))
    });
    names.map(Vec::from_iter).filter(|names| !names.is_empty()).collect()
}

fn exchanged_bytes(report: &Report) -> u64 {
    report.timing.steps.iter().filter_map(|step| step.bytes).map(|bytes| bytes.0).sum()
}

/// The code of a refusal, and the key that it blames.
#[track_caller]
fn blamed(result: Result<Tensor, Diagnostic>) -> (Code, String) {
    let error = result.unwrap_err();
    (error.code, error.key.clone().unwrap_or_default())
}
