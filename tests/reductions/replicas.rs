//! Work across replicas.

use ipusim::ops::{AllReduce, BatchNorm, BatchNormGrad, NormStatistics, Op, Operation};
use ipusim::{Code, DType, Graph, Init, Map, Simulator, StepKind, Tensor};

use crate::norms::Layer;
use crate::support::{Dice, array, assert_close, iota, rounded, small_machine};
use crate::{epsilon, run};

fn replicated(tiles: u32, replicas: u64) -> Graph {
    Graph::replicated(small_machine(tiles).with("ipus", replicas as u32).unwrap(), replicas as u32)
        .unwrap()
}

/// A tensor with values of each replica's own.
fn sharded(
    dice: &mut Dice,
    graph: &mut Graph,
    dtype: DType,
    shape: &[u64],
    values: &[f64],
) -> Tensor {
    let tensor = graph.tensor("t", dtype, shape).unwrap();
    dice.map(graph, &tensor);
    graph
        .init(
            &tensor,
            Init::Values(array(dtype, &[&[graph.replicas().into()], shape].concat(), values)),
        )
        .unwrap();
    tensor
}

#[test]
fn all_reduce_gives_each_group_its_own_result() {
    for seed in 0..120 {
        let mut dice = Dice::new(seed);
        let (group, groups) = (dice.pick(&[1, 2, 3, 4, 5, 6, 8]), dice.pick(&[1, 2]));
        let mut graph = replicated(dice.pick(&[1, 3, 8]), group * groups);
        let operation = dice.pick(&[
            Operation::Add,
            Operation::SquareAdd,
            Operation::Max,
            Operation::LogicalOr,
            Operation::LogAdd,
        ]);
        let (dtype, shape) = (dice.pick(operation.types()), dice.shape(0, 2));
        let len = shape.iter().product::<u64>() as usize;
        let values = rounded(
            dtype,
            (0..len * (group * groups) as usize)
                .map(|_| dice.below(4) as f64 * dice.between(0.0, 1.0).round()),
        );
        let x = sharded(&mut dice, &mut graph, dtype, &shape, &values);
        let op = AllReduce::new(&x).operation(operation).group_size(group);
        let y = if dice.one_in(3) { op.out(&x) } else { op }.add_to(&mut graph).unwrap();

        let (ours, report) = run(graph, &[y]);
        assert!(report.warnings.is_empty(), "seed {seed}: {}", report.warnings);
        for (ours, values) in
            ours[0].chunks(len * group as usize).zip(values.chunks(len * group as usize))
        {
            let expected = (0..len).map(|index| {
                let peers = values[index..].iter().step_by(len).copied();
                match operation {
                    Operation::Add => peers.sum(),
                    Operation::SquareAdd => peers.map(|x| x * x).sum(),
                    Operation::LogAdd => peers.map(f64::exp).sum::<f64>().ln(),
                    _ => peers.fold(0.0, f64::max),
                }
            });
            assert_close(
                &ours[..len],
                &expected.collect::<Vec<_>>(),
                |_| 30.0 * epsilon(dtype),
                &seed,
            );
            assert!(ours.chunks(len).all(|replica| replica == &ours[..len]), "seed {seed}");
        }
    }
}

#[test]
fn all_reduce_pays_for_the_links_in_each_round() {
    let mut graph = replicated(64, 4);
    let machine = graph.machine().clone();
    AllReduce::new(iota(&mut graph, "x", DType::F32, &[1 << 18], Map::LINEAR))
        .add_to(&mut graph)
        .unwrap();
    assert_eq!(
        AllReduce::new(graph.tensor("y", DType::F32, &[]).unwrap())
            .group_size(3)
            .add_to(&mut graph)
            .unwrap_err()
            .code,
        Code::BadValue
    );
    let cycles = Simulator::new().estimate(graph).unwrap().timing.cycles;
    assert_eq!(cycles.sync, machine.run_start_cycles() + machine.global_sync_cycles() * 2);
    assert_eq!(
        cycles.exchange,
        (machine.exchange_latency_cycles() + machine.link_time(ipusim::Bytes(1 << 20), 1)) * 2
    );
}

#[test]
fn a_training_step_on_four_replicas_is_that_of_one_with_four_times_the_batch() {
    for seed in 0..16 {
        let mut dice = Dice::new(seed);
        let (dtype, stable) = ([DType::F32, DType::F16][seed as usize % 2], seed % 4 < 2);
        let (mut graph, shape) = (replicated(5, 4), [2, 6, 7]);
        let [xs, dys, gammas] =
            [336, 336, 6].map(|len| rounded(dtype, (0..len).map(|_| dice.between(-1.0, 1.5))));
        let [x, dy] =
            [&xs, &dys].map(|values| sharded(&mut dice, &mut graph, dtype, &shape, values));
        let gamma = dice.tensor(&mut graph, "gamma", dtype, &[6], &gammas);
        let forward = BatchNorm::new([x.clone(), gamma.clone(), gamma.clone()])
            .eps(0.25)
            .stable(stable)
            .norm_size(8);
        let [y, mean, inv_std] = forward.add_to(&mut graph).unwrap();
        let [dx, dgamma, _] = BatchNormGrad::new([x, dy, gamma, mean.clone(), inv_std.clone()])
            .norm_size(8)
            .add_to(&mut graph)
            .unwrap();
        let dgamma = AllReduce::new(dgamma).add_to(&mut graph).unwrap();
        let (ours, report) = run(graph, &[y, mean, inv_std, dx, dgamma]);

        let (layer, inputs) = (Layer::new(&[8, 6, 7], 0, false), [xs, gammas.clone(), gammas]);
        let [y, mean, inv_std] = layer.forward(&inputs);
        let [dx, dgamma] = [0, 1].map(|input| {
            (0..inputs[input].len())
                .map(|index| layer.slope(&inputs, &dys, input, index))
                .collect::<Vec<_>>()
        });
        for (ours, expected) in
            ours.iter().zip([y, mean.repeat(4), inv_std.repeat(4), dx, dgamma.repeat(4)])
        {
            assert_close(
                ours,
                &expected,
                |index| (20.0 * epsilon(dtype) + 1e-5) * (2.0 + expected[index].abs()),
                &seed,
            );
        }
        let is_first_round = |step: &&ipusim::StepTiming| {
            step.kind == StepKind::Exchange && step.name.ends_with("all_reduce/round1")
        };
        assert_eq!(
            report.timing.steps.iter().filter(is_first_round).count(),
            3 + usize::from(stable)
        );
    }
}

#[test]
fn the_sum_across_replicas_is_a_callback() {
    let mut graph = replicated(2, 2);
    let x = iota(&mut graph, "x", DType::F32, &[2, 1], Map::LINEAR);
    let mut calls = Vec::new();
    let mut own_only = |_: &mut Graph, values: &Tensor, group| {
        calls.push((values.len(), group));
        Ok(values.clone())
    };
    let [mean, _] =
        NormStatistics::new(x).norm_size(4).build_with(&mut graph, &mut own_only).unwrap();
    assert_eq!((run(graph, &[mean]).0, calls), (vec![vec![0.25, 0.25]], vec![(2, 2)]));
}
