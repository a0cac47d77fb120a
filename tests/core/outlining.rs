//! Equal ops that share their code.

use ipusim::ops::{Map, Matmul, Op};
use ipusim::{DType, Graph, Init, OnnxOptions, Optimiser, Report, Simulator, load_onnx};
use ipusim_graph::Fit;
use ipusim_graph::internal::*;

use crate::checker;
use crate::support::small_machine;

fn layers(count: usize, shares: bool) -> Graph {
    let mut graph = Graph::new(small_machine(64));
    graph.set_fit(Fit { outlines_all: true, ..Fit::default() });
    if !shares {
        graph.never_reuse();
    }
    let random = |graph: &mut Graph| {
        let tensor = graph.tensor("x", DType::F32, &[96, 96]).unwrap();
        graph.init(&tensor, Init::Uniform(-0.2, 0.2)).map(|()| tensor).unwrap()
    };
    let mut x = random(&mut graph);
    for layer in 0..count {
        let w = random(&mut graph);
        let add = |graph: &mut Graph| {
            let y = Matmul::new([x.clone(), w]).add_to(graph)?;
            Map::new([y, x.clone()], "tanh(_1 + _2)").add_to(graph)
        };
        x = graph.named(&format!("layer{layer}"), add).unwrap();
    }
    graph.output("y", &x).map(|()| graph).unwrap()
}

#[test]
fn sharing_code_saves_memory_and_costs_real_copies() {
    let run = |count, shares| Simulator::new().per_tile(true).run(layers(count, shares)).unwrap();
    let (apart, shared) = (run(12, false), run(12, true));
    assert!(shared.outputs == apart.outputs);
    let code = |report: &Report| report.memory.by_category["exchange_code"];
    assert!(code(&shared) * 5 < code(&apart) && code(&shared) == code(&run(24, true)));
    let copying = |report: &Report| {
        report
            .timing
            .steps
            .iter()
            .filter(|step| step.only_moves)
            .map(|step| step.cycles.0)
            .sum::<u64>()
    };
    assert!(shared.timing.total > apart.timing.total && copying(&shared) > copying(&apart));
    assert_eq!(
        Simulator::new().per_tile(true).estimate(layers(12, true)).unwrap().timing,
        shared.timing
    );
    assert_eq!(checker::verify(layers(5, true)), Ok(()));
}

#[test]
fn a_pipeline_and_a_training_step_keep_every_live_byte() {
    let pod = || OnnxOptions::new().machine(small_machine(4).with("ipus", 2).unwrap());
    let trains = pod().train(Optimiser::Adam).steps(2).recompute(true);
    for options in [pod().stages(2), trains] {
        let options = options.micro_batches(2).input_file(None, "examples/convnet_image.pb");
        assert_eq!(checker::verify(load_onnx("examples/convnet.onnx", &options).unwrap()), Ok(()));
    }
}
