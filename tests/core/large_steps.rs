//! Steps that are large enough to be shared among threads, and the limit on a schedule's memory.

use ipusim::{Bytes, Code, DType, Graph, Map, Simulator};

use crate::support::{iota, small_machine};

/// Each of 700 tiles on two chips sends to most others, and some words go to whole buses.
fn all_to_all(copies: usize) -> Graph {
    let mut graph = Graph::new(small_machine(350).with("ipus", 2).unwrap());
    let x = iota(&mut graph, "x", DType::I32, &[601, 603], Map::LINEAR);
    let twice = x.transpose(&[1, 0]).unwrap().broadcast_to(&[2, 603, 601]).unwrap();
    let twice = twice.transpose(&[1, 0, 2]).unwrap();
    for copy in 0..copies {
        let y = graph.tensor(format!("y{copy}"), DType::I32, twice.shape()).unwrap();
        graph.map(&y, Map::LINEAR).unwrap();
        graph.copy(&twice, &y).unwrap();
        graph.output(format!("y{copy}"), &y).unwrap();
    }
    graph
}

#[test]
fn their_figures_do_not_depend_on_the_threads() {
    let simulator = Simulator::new().per_tile(true);
    let ran = simulator.run(all_to_all(1)).unwrap();
    let wanted = (0..603 * 2 * 601).map(|at| f64::from(at % 601 * 603 + at / 1202));
    assert!(ran.outputs[0].values.as_ref().unwrap().values().to_f64().into_iter().eq(wanted));
    for threads in [1, 3, 9] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let estimate = pool.install(|| simulator.estimate(all_to_all(1)).unwrap());
        assert!(
            estimate.timing == ran.timing && estimate.memory == ran.memory,
            "{threads} threads"
        );
    }
}

#[test]
fn a_schedule_keeps_to_its_limit_of_host_memory() {
    let simulator = Simulator::new().schedule_memory(Bytes(40 << 20));
    simulator.run(all_to_all(1)).unwrap();
    simulator.estimate(all_to_all(3)).unwrap();
    let failure = simulator.run(all_to_all(3)).unwrap_err();
    let error = &failure.diagnostics[0];
    assert_eq!(error.code, Code::Limit);
    assert_eq!(error.message, "the schedule needs more than 41943040 bytes of host memory");
    assert!(error.help.as_ref().unwrap().contains("`estimate`"));
}
