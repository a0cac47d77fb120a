//! The norms against plain f64 loops, and their gradients against finite differences.

use ipusim::ops::{
    BatchNorm, BatchNormGrad, GroupNorm, GroupNormGrad, LayerNorm, LayerNormGrad, NormStatistics,
    NormWhiten, Op, Out,
};
use ipusim::{Code, DType, Graph, Init, Machine, Map, Simulator, StepKind, Tensor};
use ipusim_graph::internal::*;

use crate::support::{Dice, assert_close, iota, rounded, small_machine};
use crate::{columns, epsilon, run};

const EPS: f64 = 0.25;

/// A norm layer in f64. `groups` is 0 for a batch norm.
pub struct Layer {
    channel_of: Vec<usize>,
    statistic_of: Vec<usize>,
    unbiased: bool,
}

impl Layer {
    pub fn new(shape: &[u64], groups: u64, unbiased: bool) -> Self {
        let others: Vec<i64> = (0..shape.len() as i64).filter(|&dim| dim != 1).collect();
        let channel_of = columns(shape, &others);
        let per_group = channel_of.len() / (shape[0] * groups).max(1) as usize;
        let statistic_of = if groups == 0 {
            channel_of.clone()
        } else {
            (0..channel_of.len()).map(|index| index / per_group).collect()
        };
        Self { channel_of, statistic_of, unbiased }
    }

    /// y, mean and inv_std.
    pub fn forward(&self, [x, gamma, beta]: &[Vec<f64>; 3]) -> [Vec<f64>; 3] {
        let statistics = self.statistic_of.iter().max().unwrap() + 1;
        let n = (x.len() / statistics) as f64;
        let (mut mean, mut variance) = (vec![0.0; statistics], vec![0.0; statistics]);
        self.statistic_of.iter().zip(x).for_each(|(&s, x)| mean[s] += x / n);
        self.statistic_of
            .iter()
            .zip(x)
            .for_each(|(&s, x)| variance[s] += (x - mean[s]).powi(2) / n);
        let scale = if self.unbiased && n > 1.0 { n / (n - 1.0) } else { 1.0 };
        let inv_std: Vec<f64> =
            variance.iter().map(|variance| 1.0 / ((variance + EPS) * scale).sqrt()).collect();
        let y = x
            .iter()
            .zip(&self.statistic_of)
            .zip(&self.channel_of)
            .map(|((x, &s), &c)| (x - mean[s]) * inv_std[s] * gamma[c] + beta[c]);
        [y.collect(), mean, inv_std]
    }

    /// The slope of Σ y × dy along one element of one input.
    pub fn slope(&self, inputs: &[Vec<f64>; 3], dy: &[f64], input: usize, index: usize) -> f64 {
        let loss = |step: f64| {
            let mut inputs = inputs.clone();
            inputs[input][index] += step;
            self.forward(&inputs)[0].iter().zip(dy).map(|(y, dy)| y * dy).sum::<f64>()
        };
        (loss(1e-5) - loss(-1e-5)) / 2e-5
    }
}

#[test]
fn layers_agree_with_plain_loops_and_their_gradients_with_finite_differences() {
    for seed in 0..240 {
        let mut dice = Dice::new(seed);
        let mut graph = Graph::new(dice.machine());
        let dtype = dice.pick(&[DType::F32, DType::F16]);
        let shape = std::iter::repeat_with(|| dice.shape(2, 4))
            .find(|shape| shape.iter().product::<u64>() < 3000)
            .unwrap();
        let divisors: Vec<u64> =
            (1..=shape[1]).filter(|&groups| shape[1].is_multiple_of(groups)).collect();
        let groups = [0, 1, dice.pick(&divisors)][seed as usize % 3];
        let (stable, unbiased) = (dice.one_in(2), dice.one_in(4));
        let partials = dice.pick(&[dtype, DType::F32]);

        let mut random = |graph: &mut Graph, name, shape: &[u64]| {
            let values =
                rounded(dtype, (0..shape.iter().product()).map(|_: u64| dice.between(-1.0, 1.5)));
            (dice.tensor(graph, name, dtype, shape, &values), values)
        };
        let [(x, xs), (dy, dys)] = ["x", "dy"].map(|name| random(&mut graph, name, &shape));
        let [(gamma, gammas), (beta, betas)] =
            ["gamma", "beta"].map(|name| random(&mut graph, name, &shape[1..2]));
        let inputs = [x.clone(), gamma.clone(), beta];
        macro_rules! build {
            ($forward:expr, $backward:expr) => {{
                let forward =
                    $forward.eps(EPS).stable(stable).unbiased(unbiased).partials(partials);
                let [y, mean, inv_std] = forward.add_to(&mut graph).unwrap();
                // Now and then the gradients overwrite what they come from.
                let outs = if seed % 5 == 0 {
                    [Out::from(&dy), Out::from(&gamma), Out::NEW]
                } else {
                    [Out::NEW; 3]
                };
                let gradients = $backward([x, dy, gamma, mean.clone(), inv_std.clone()])
                    .out(outs)
                    .add_to(&mut graph)
                    .unwrap();
                [[y, mean, inv_std], gradients].concat()
            }};
        }
        let outs = match seed % 3 {
            0 => build!(BatchNorm::new(inputs), BatchNormGrad::new),
            1 => build!(LayerNorm::new(inputs), LayerNormGrad::new),
            _ => {
                build!(GroupNorm::new(inputs, groups), |inputs| GroupNormGrad::new(inputs, groups))
            }
        };
        let ours = run(graph, &outs).0;

        let (layer, inputs) = (Layer::new(&shape, groups, unbiased), [xs, gammas, betas]);
        let tolerance = 40.0 * epsilon(dtype) + 2e-5;
        for (ours, expected) in ours.iter().zip(layer.forward(&inputs)) {
            assert_close(ours, &expected, |_| tolerance, &seed);
        }
        // As in PopLibs, the gradient of x takes the variance to be the biased one.
        for input in usize::from(unbiased)..3 {
            let terms = (inputs[0].len() / inputs[input].len()) as f64;
            for index in [0; 6].map(|_| dice.below(inputs[input].len() as u64) as usize) {
                let expected = layer.slope(&inputs, &dys, input, index);
                assert_close(
                    &ours[3 + input][index..=index],
                    &[expected],
                    |_| tolerance * (terms.sqrt() + expected.abs()),
                    &(seed, input),
                );
            }
        }
    }
}

#[test]
fn no_channels_an_empty_batch_and_single_elements_divide_by_nothing() {
    for (shape, mean) in [([2, 0, 3], 0.0), ([0, 3, 2], 0.0), ([1, 3, 1], 1.5)] {
        for stable in [false, true] {
            let mut graph = Graph::new(small_machine(3));
            let [x, gamma] = [&shape[..], &shape[1..2]]
                .map(|shape| iota(&mut graph, "t", DType::F16, shape, Map::LINEAR));
            graph.init(&x, Init::Fill(1.5)).unwrap();
            let forward = BatchNorm::new([x.clone(), gamma.clone(), gamma.clone()])
                .eps(EPS)
                .unbiased(true)
                .stable(stable);
            let [y, means, inv_std] = forward.add_to(&mut graph).unwrap();
            let [dx, dgamma, _] = BatchNormGrad::new([x, y, gamma, means.clone(), inv_std.clone()])
                .add_to(&mut graph)
                .unwrap();
            let (values, report) = run(graph, &[means, inv_std, dgamma, dx]);
            assert_eq!(values[..3], [mean, 2.0, 0.0].map(|value| vec![value; shape[1] as usize]));
            assert!(values[3].iter().all(|&dx| dx == 0.0) && report.warnings.is_empty());
        }
    }
}

#[test]
fn only_the_stable_form_survives_a_large_mean() {
    let [fast, stable] = [false, true].map(|stable| {
        let mut graph = Graph::new(small_machine(4));
        let x = iota(&mut graph, "x", DType::F32, &[64, 1, 64], Map::LINEAR);
        graph.init(&x, Init::Normal(30_000.0, 1.0)).unwrap();
        let [_, inv_std] = NormStatistics::new(x).stable(stable).add_to(&mut graph).unwrap();
        (run(graph, &[inv_std]).0[0][0] - 1.0).abs()
    });
    assert!(stable < 0.05 && fast > 0.5, "{stable} {fast}");
}

#[test]
fn mistakes_blame_their_keys() {
    let mut graph = Graph::new(small_machine(4));
    let mut tensor = |dtype, shape: &[u64]| iota(&mut graph, "t", dtype, shape, Map::LINEAR);
    let (x, vector, short, ints) = (
        tensor(DType::F32, &[4, 6, 2]),
        tensor(DType::F32, &[6]),
        tensor(DType::F32, &[5]),
        tensor(DType::I32, &[4, 6]),
    );
    let layer = [x.clone(), vector.clone(), vector.clone()];
    let errors = [
        (NormStatistics::new(&vector).add_to(&mut graph).err(), Code::BadShape, "in"),
        (NormStatistics::new(&ints).add_to(&mut graph).err(), Code::BadType, "in"),
        (
            NormStatistics::new(&x).partials(DType::F16).add_to(&mut graph).err(),
            Code::BadType,
            "partials",
        ),
        (
            NormStatistics::new(&x).norm_size(6).add_to(&mut graph).err(),
            Code::BadValue,
            "norm_size",
        ),
        (
            NormStatistics::new(&x).norm_size(8).add_to(&mut graph).err(),
            Code::BadValue,
            "norm_size",
        ),
        (
            NormStatistics::new(&x).out([Out::NEW, short.clone().into()]).add_to(&mut graph).err(),
            Code::BadShape,
            "out.1",
        ),
        (
            NormWhiten::new([x.clone(), vector, short]).add_to(&mut graph).err(),
            Code::BadShape,
            "in.2",
        ),
        (GroupNorm::new(layer.clone(), 4u64).add_to(&mut graph).err(), Code::BadValue, "groups"),
        (GroupNorm::new(layer, 0u64).add_to(&mut graph).err(), Code::BadValue, "groups"),
    ];
    for (error, code, key) in errors {
        assert_eq!(
            error.map(|error| (error.code, error.key.clone())),
            Some((code, Some(key.to_owned())))
        );
    }
}

#[test]
fn statistics_and_unmapped_parameters_are_laid_out_to_be_broadcast() {
    let mut graph = Graph::new(small_machine(16));
    let x = iota(&mut graph, "x", DType::F16, &[1, 64, 100], Map::LINEAR);
    let [gamma, beta, like] =
        ["gamma", "beta", "like"].map(|name| graph.tensor(name, DType::F16, &[64]).unwrap());
    graph.map(&like, Map::BroadcastOf(x.clone(), 1)).unwrap();
    let [_, mean, inv_std] =
        BatchNorm::new([x, gamma.clone(), beta.clone()]).add_to(&mut graph).unwrap();
    assert!(
        [mean, inv_std, gamma, beta]
            .iter()
            .all(|tensor| graph.layout_of(tensor) == graph.layout_of(&like))
    );
    // Each tile has four channels, so nothing has to move.
    assert!(
        Simulator::new()
            .estimate(graph)
            .unwrap()
            .timing
            .steps
            .iter()
            .all(|step| step.kind != StepKind::Exchange)
    );
}

#[test]
fn a_whole_chip_gives_the_same_bits_on_one_thread_and_on_five() {
    let [one, five] = [1, 5].map(|threads| {
        let mut graph = Graph::new(Machine::default().with("stochastic_rounding", true).unwrap());
        let [x, gamma] = [&[4, 64, 28, 28][..], &[64]]
            .map(|shape| iota(&mut graph, "t", DType::F16, shape, Map::LINEAR));
        graph.init(&x, Init::Normal(0.5, 2.0)).unwrap();
        let outs: [Tensor; 3] =
            BatchNorm::new([x, gamma.clone(), gamma]).add_to(&mut graph).unwrap();
        let (values, report) = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
            .install(|| run(graph, &outs));
        (values, report.timing, report.memory)
    });
    assert!(one == five);
}
