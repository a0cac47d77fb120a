//! An op that comes round again is repeated, not built. Nothing may show that.

use ipusim::ops::{Conv, ConvWeightGrad, Map, Matmul, NormStatistics, Op, Out, Reduce};
use ipusim::{DType, Graph, Init, Scope, Simulator, Tensor};
use ipusim_graph::internal::*;
use rayon::prelude::*;

use crate::support::{Dice, small_machine};

const SHAPE: [u64; 4] = [2, 8, 4, 8];

fn random(graph: &mut Graph, dice: &mut Dice, dtype: DType, shape: &[u64]) -> Tensor {
    let tensor = graph.tensor("operand", dtype, shape).unwrap();
    graph.init(&tensor, Init::Uniform(-0.3, 0.3)).unwrap();
    if dice.one_in(5) {
        dice.map(graph, &tensor);
    }
    tensor
}

/// Layers from so few choices that many recur, on like tensors or on nearly like ones.
fn network(seed: u64, reuses: bool) -> Graph {
    let mut dice = Dice::new(seed);
    let machine =
        if seed % 3 == 2 { small_machine(8).with("ipus", 3).unwrap() } else { dice.machine() };
    let (mut graph, dtype) = (Graph::new(machine), dice.pick(&[DType::F16, DType::F32]));
    if !reuses {
        graph.never_reuse();
    }
    let mut live = vec![random(&mut graph, &mut dice, dtype, &SHAPE)];
    let kinds = [0; 2].map(|_| dice.below(6));
    for layer in 0..14 {
        let (x, other) = (live[live.len() - 1].clone(), dice.pick(&live));
        let name = format!("layer{layer}");
        let out = if dice.one_in(4) { Out::from(&x) } else { Out::from(&*name) };
        if seed % 3 == 2 {
            graph.ask_for(Some(graph.tiles_of(Scope::Ipu(layer / 5)).unwrap()));
        }
        let y = graph.named(&name, |graph| match dice.pick(&kinds) {
            0 => {
                let w = random(graph, &mut dice, dtype, &[8, 8, 3, 3]);
                Conv::new([x, w]).padding([1, 1]).out(out).add_to(graph)
            }
            1 => {
                let expr = dice.pick(&["tanh(_1 + _2)", "tanh(_1 - _2)"]);
                Map::new([x, other], expr).out(out).add_to(graph)
            }
            2 => {
                let w = random(graph, &mut dice, dtype, &[8, 8]);
                Matmul::new([x.reshape(&[64, 8])?, w]).add_to(graph)?.reshape(&SHAPE)
            }
            3 => {
                let scale = Some(dice.pick(&[0.125, 0.25]).into());
                let sums = Reduce::new(&x, [dice.pick(&[1, 3])]).scale(scale).add_to(graph)?;
                Map::new([x, sums.reshape(&[2, 8, 4, 1])?], "sin(_1 - _2)").out(out).add_to(graph)
            }
            4 => {
                let [mean, _] = NormStatistics::new(&x).add_to(graph)?;
                Map::new([x, mean.reshape(&[8, 1, 1])?], "_1 - _2").out(out).add_to(graph)
            }
            _ => {
                let dw = ConvWeightGrad::new([x.clone(), other], [1, 1]).add_to(graph)?;
                let w = Map::new([dw], "0.1 * tanh(_1)").add_to(graph)?;
                Conv::new([x, w]).out(out).add_to(graph)
            }
        });
        live.push(y.unwrap());
    }
    for (index, tensor) in live.iter().enumerate().step_by(7) {
        graph.output(index.to_string(), tensor).unwrap();
    }
    // Twins could also share their code on the device, which does show.
    graph.settle_all().map(|()| graph.outlines()).unwrap();
    graph
}

#[test]
fn repeating_an_op_changes_no_value_cycle_or_byte() {
    let twins = (0..60).into_par_iter().map(|seed| {
        let [reused, afresh] = [true, false].map(|reuses| network(seed, reuses));
        let twins = |graph: &Graph| {
            graph.program().steps().iter().filter(|step| step.twin.is_some()).count()
        };
        let names = |graph: &Graph| Vec::from_iter(graph.tensors().iter().map(|t| t.name.clone()));
        assert!(twins(&afresh) == 0 && names(&reused).starts_with(&names(&afresh)), "seed {seed}");
        let count = twins(&reused);

        let simulator = Simulator::new().allow_oom(true).per_tile(true);
        let estimate = simulator.estimate(network(seed, true)).unwrap();
        let [reused, afresh] = [reused, afresh].map(|graph| simulator.run(graph).unwrap());
        assert!(reused.outputs == afresh.outputs, "seed {seed}");
        for ours in [reused, estimate] {
            assert!(
                (ours.timing, ours.memory) == (afresh.timing.clone(), afresh.memory.clone()),
                "seed {seed}"
            );
        }
        count
    });
    assert!(twins.sum::<usize>() > 300);
}
