//! A program as a user writes it against the first release. Later ones must build it unchanged.
#![forbid(unsafe_code)]

use ipusim::ops::{Map as Elementwise, Op, Reduce};
use ipusim::vertex::prelude::*;
use ipusim::{Array, CodeletRef, DType, Diagnostic, Graph, Init, Machine, Map, TileId};

codelet! {
    /// The differences between neighbours.
    pub struct Differences<T: Float> {
        x: Input<[T]>,
        y: Output<[T]>,
    }
}

impl<T: Float> Compute for Differences<T> {
    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        6 + 2 * v.y.len()
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for (y, pair) in v.y.iter_mut().zip(v.x.windows(2)) {
            *y = worker.round(pair[1].to_f32() - pair[0].to_f32());
        }
        Ok(())
    }
}

/// The sum of the absolute differences along `values`, which are one more than a multiple of 8.
pub fn variation(values: &[f32]) -> Result<Graph, Diagnostic> {
    let mut graph = Graph::new(Machine::named("gc2")?.with("tiles_per_ipu", 16)?);
    let len = values.len() as u64;
    let x = graph.tensor("x", DType::F32, &[len])?;
    let steps = graph.tensor("steps", DType::F32, &[len - 1])?;
    graph.init(&x, Init::Values(Array::new(&[len], values)?))?;
    graph.map(&steps, Map::Linear { grain: Some(8), min_per_tile: Some(8) })?;

    let (mut set, codelet) =
        (graph.new_compute_set("differences"), CodeletRef::new(Differences::<f32>::new()));
    for (tile, first) in (0..).map(TileId).zip((0..len - 1).step_by(8)) {
        let (from, to) = (x.slice(0, first..first + 9)?, steps.slice(0, first..first + 8)?);
        set.vertex(&codelet, tile).connect("x", &from).connect("y", &to).add()?;
    }
    graph.execute(set)?;
    let sizes = Elementwise::new([steps], "abs(_1)").add_to(&mut graph)?;
    let total = Reduce::new(sizes, [0]).add_to(&mut graph)?;
    graph.output("total", &total)?;
    Ok(graph)
}

#[test]
fn it_is_right_and_costs_what_it_did() {
    let values = Vec::from_iter((0..33).map(|i| (i * i % 7) as f32));
    let expected: f32 = values.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
    let report = ipusim::Simulator::new().run(variation(&values).unwrap()).unwrap();
    assert_eq!(report.values("total").unwrap().values().to_f64(), [f64::from(expected)]);
    insta::assert_snapshot!(report.snapshot());
}
