//! Reductions, all-reduce and the norms, against plain f64 loops.

#[path = "../core/checker.rs"]
mod checker;
#[path = "../support/mod.rs"]
mod support;

mod norms;
mod random_reductions;
mod replicas;
mod rows;
mod rules;
mod wide;

use ipusim::{DType, Graph, Report, Simulator, Tensor};

/// Runs `graph` with these outputs.
fn run(mut graph: Graph, outputs: &[Tensor]) -> (Vec<Vec<f64>>, Report) {
    outputs
        .iter()
        .enumerate()
        .for_each(|(index, tensor)| graph.output(index.to_string(), tensor).unwrap());
    let report = Simulator::new().run(graph).unwrap_or_else(|failure| panic!("{failure}"));
    (
        report
            .outputs
            .iter()
            .map(|output| output.values.as_ref().unwrap().values().to_f64())
            .collect(),
        report,
    )
}

/// The relative error of one rounding.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-11),
        DType::F32 => 2f64.powi(-24),
        _ => 0.0,
    }
}

/// For each element of `shape`, its place among the results when `dims` are reduced.
fn columns(shape: &[u64], dims: &[i64]) -> Vec<usize> {
    let is_kept =
        |dim: usize| dims.iter().all(|gone| gone.rem_euclid(shape.len() as i64) as usize != dim);
    let column = |mut index: u64| {
        let (mut column, mut stride) = (0, 1);
        for dim in (0..shape.len()).rev() {
            if is_kept(dim) {
                (column, stride) = (column + index % shape[dim] * stride, stride * shape[dim]);
            }
            index /= shape[dim];
        }
        column as usize
    };
    (0..shape.iter().product()).map(column).collect()
}
