//! What each step's cycles rest on.

use ipusim::ops::{Map as MapOp, Op};
use ipusim::vertex::prelude::*;
use ipusim::{Basis, CodeletRef, Cycles, DType, Graph, Map, Simulator, StepKind, TileId, Timing};
use ipusim_codelets::copy::CopyRuns;

use crate::support::{iota, small_machine};

codelet! {
    /// Does nothing, slowly.
    struct Idle {
        x: Input<f32>,
    }
}

impl Compute for Idle {
    fn cycles(_: &Sizes<Self>, _workers: u64) -> u64 {
        9
    }

    fn compute(_: &mut Fields<Self>, _: &mut Worker) -> Result<(), Fault> {
        Ok(())
    }
}

fn timing(graph: Graph) -> Timing {
    let timing = Simulator::new().estimate(graph).unwrap().timing;
    let sum: Cycles = Basis::ALL.iter().map(|&basis| timing.cycles_on(basis)).sum();
    assert_eq!(sum, timing.total);
    timing
}

fn last_basis(graph: Graph) -> Basis {
    timing(graph).steps.last().unwrap().basis
}

#[test]
fn an_expression_has_the_basis_of_the_loop_that_it_comes_to() {
    for (expression, basis) in
        [("_1 + _2", Basis::Silicon), ("_1 / _2", Basis::Model), ("exp(_1 - _2)", Basis::Derived)]
    {
        let mut graph = Graph::new(small_machine(1));
        let operands =
            ["a", "b"].map(|name| iota(&mut graph, name, DType::F32, &[96], Map::LINEAR));
        MapOp::new(operands.to_vec(), expression).add_to(&mut graph).unwrap();
        assert_eq!(last_basis(graph), basis, "{expression}");
    }
}

#[test]
fn the_weakest_vertex_of_a_compute_set_decides() {
    let basis = |given: Option<u64>, has_own: bool| {
        let mut graph = Graph::new(small_machine(1));
        let [x, y] = ["x", "y"].map(|name| iota(&mut graph, name, DType::F32, &[4], Map::LINEAR));
        let (copy, idle) = (CodeletRef::new(CopyRuns::new()), CodeletRef::new(Idle::new()));
        let mut set = graph.new_compute_set("both");
        if has_own {
            set.vertex(&idle, TileId(0)).connect("x", &x.index(0, 0).unwrap()).add().unwrap();
        }
        let vertex = set.vertex(&copy, TileId(0)).connect("in", &x).connect("out", &y);
        given.into_iter().fold(vertex, |vertex, cycles| vertex.cycles(cycles)).add().unwrap();
        graph.execute(set).unwrap();
        last_basis(graph)
    };
    assert_eq!(basis(None, false), Basis::Silicon);
    assert_eq!(basis(Some(7), false), Basis::User);
    assert_eq!(basis(None, true), Basis::User);
}

#[test]
fn moves_within_a_chip_are_checked_and_those_between_chips_are_not() {
    for (tile, basis) in [(2, Basis::Silicon), (6, Basis::Derived)] {
        let mut machine = small_machine(4);
        machine.set("ipus", "2").unwrap();
        let mut graph = Graph::new(machine);
        let [from, to] =
            [0, tile].map(|tile| iota(&mut graph, "t", DType::F32, &[8], Map::Tile(TileId(tile))));
        graph.copy(&from, &to).unwrap();
        let timing = timing(graph);
        assert_eq!(
            Vec::from_iter(timing.steps.iter().map(|step| (step.kind, step.basis))),
            [(StepKind::Sync, Basis::Model), (StepKind::Sync, basis), (StepKind::Exchange, basis)]
        );
        let moving = timing.total - timing.steps[0].cycles;
        assert_eq!(timing.unchecked_cycles(), moving * u64::from(basis == Basis::Derived));
    }
}
