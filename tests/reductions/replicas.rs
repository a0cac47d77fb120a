//! Work across replicas.

use ipusim::ops::{
    AllGather, AllReduce, BatchNorm, BatchNormGrad, NormStatistics, Op, Operation, ReduceScatter,
};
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
fn large_tensors_go_round_a_ring_and_every_replica_gets_the_same_bits() {
    for seed in 0..40 {
        let mut dice = Dice::new(seed);
        let (group, groups) = (dice.pick(&[2, 3, 4, 6, 8]), dice.pick(&[1, 2]));
        let (mut graph, dtype) =
            (replicated(dice.pick(&[1, 3]), group * groups), dice.pick(&[DType::F16, DType::F32]));
        let shape = [dice.pick(&[1u64, 7, 24, 1001]), dice.pick(&[1, 3, 11])];
        let (len, part) =
            ((shape[0] * shape[1]) as usize, (shape[0].div_ceil(group) * shape[1]) as usize);
        let values =
            rounded(dtype, (0..len as u64 * group * groups).map(|_| dice.between(-1.0, 1.0)));
        let x = sharded(&mut dice, &mut graph, dtype, &shape, &values);
        let scattered = ReduceScatter::new(&x).group_size(group).add_to(&mut graph).unwrap();
        let gathered = AllGather::new(&x).group_size(group).add_to(&mut graph).unwrap();
        let summed = AllReduce::new(&x).group_size(group).out(&x).add_to(&mut graph).unwrap();

        let ([scattered, gathered, summed], group) = (
            <[_; 3]>::try_from(run(graph, &[scattered, gathered, summed]).0).unwrap(),
            group as usize,
        );
        for (place, values) in values.chunks(len * group).enumerate() {
            let sum =
                |index: usize| values.iter().skip(index).step_by(len).filter(|_| index < len).sum();
            let sums = Vec::from_iter((0..part * group).map(sum));
            let own =
                |all: &[f64], each: usize| all[place * group * each..][..group * each].to_vec();
            assert_close(&own(&scattered, part), &sums, |_| 30.0 * epsilon(dtype), &seed);
            assert_eq!(own(&gathered, len * group), values.repeat(group), "seed {seed}");
            let summed = own(&summed, len);
            assert_close(&summed[..len], &sums[..len], |_| 30.0 * epsilon(dtype), &seed);
            assert_eq!(summed, summed[..len].repeat(group), "seed {seed}");
        }
    }
}

#[test]
fn all_reduce_sends_and_keeps_no_more_than_a_ring_and_has_few_rounds_if_it_is_small() {
    let estimate = |len: u64| {
        let mut graph = replicated(64, 8);
        let x = iota(&mut graph, "x", DType::F32, &[len], Map::LINEAR);
        AllReduce::new(&x).out(&x).add_to(&mut graph).unwrap();
        assert_eq!(
            AllReduce::new(&x).group_size(3).add_to(&mut graph).unwrap_err().code,
            Code::BadValue
        );
        Simulator::new().estimate(graph).unwrap()
    };
    let (small, large, bytes) = (estimate(16), estimate(1 << 22), 4 << 22);
    assert_eq!(large.timing.chips[0].links.sent.0, 2 * 7 * bytes / 8);
    assert!(large.memory.total_bytes.0 - small.memory.total_bytes.0 < bytes + bytes / 4);
    let rounds = small.timing.steps.iter().filter(|step| step.kind == StepKind::Exchange);
    assert_eq!(rounds.map(|step| step.runs).sum::<u64>(), 3);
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
