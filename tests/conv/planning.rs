//! What plans come to in cycles and memory.

use ipusim::ops::{Conv, ConvStep, MultiConv, Op};
use ipusim::{DType, Graph, Machine, Report, Simulator, Tensor};
use rayon::prelude::*;

use crate::layer::Layer;
use crate::support::{Dice, small_machine};

fn operands(graph: &mut Graph, dtype: DType, layer: &Layer) -> [Tensor; 2] {
    [layer.x_shape(), layer.w_shape()].map(|shape| graph.tensor("operand", dtype, &shape).unwrap())
}

fn estimate(mut graph: Graph, results: &[Tensor]) -> Report {
    (0..).zip(results).for_each(|(name, y): (u32, _)| graph.output(name.to_string(), y).unwrap());
    Simulator::new().estimate(graph).unwrap()
}

/// The cycles, without the start, of the layers in one step and then in a step each.
fn together_and_in_turn(dtype: DType, layers: &[Layer]) -> [u64; 2] {
    [layers.len(), 1].map(|each| {
        let mut graph = Graph::new(Machine::default());
        let steps = Vec::from_iter(layers.iter().map(|layer| {
            let step = ConvStep::new(operands(&mut graph, dtype, layer)).groups(layer.groups);
            step.stride(layer.stride.clone()).padding(layer.lower.clone())
        }));
        let add = |steps: &[ConvStep]| MultiConv::new(steps.to_vec()).add_to(&mut graph).unwrap();
        let results = Vec::from_iter(steps.chunks(each).flat_map(add));
        let timing = estimate(graph, &results).timing;
        (timing.total - timing.steps[0].cycles).0
    })
}

#[test]
fn convolutions_together_are_never_slower_than_in_turn() {
    let seeds = std::env::var("IPUSIM_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap()) * 24;
    let slower = (0..seeds).into_par_iter().filter_map(|seed| {
        let mut dice = Dice::new(seed);
        let mut layers = Vec::from_iter((0..2 + dice.below(3)).map(|_| {
            let [many, more] = [0; 2].map(|_| 1 + dice.below(70));
            let [groups, inputs, outputs] =
                dice.pick(&[[1, many, more], [1, 32, 64], [many, 1, 1]]);
            let field =
                [4 + dice.below(26), dice.pick(&[1, 2, 3]), dice.pick(&[1, 1, 2]), dice.below(2)];
            Layer::square([groups, 1 + dice.below(4), inputs, outputs], field)
        }));
        layers.extend(dice.one_in(3).then(|| layers[0].clone()));
        let [together, in_turn] =
            together_and_in_turn(dice.pick(&[DType::F16, DType::F32]), &layers);
        (together > in_turn).then(|| format!("{together} against {in_turn}: {layers:?}"))
    });
    assert_eq!(slower.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn small_convolutions_are_much_quicker_together() {
    let layers = [16, 24, 32, 48].map(|outputs| Layer::square([1, 1, 16, outputs], [8, 3, 1, 1]));
    let [together, in_turn] = together_and_in_turn(DType::F16, &layers);
    assert!(3 * together < 2 * in_turn, "{together} against {in_turn}");
}

#[test]
fn serial_rounds_are_one_loop_that_slices_on_the_tiles() {
    let layer = Layer::square([1, 4, 128, 256], [28, 3, 1, 1]);
    let mut graph = Graph::new(small_machine(64));
    let conv = Conv::new(operands(&mut graph, DType::F16, &layer)).padding([1, 1]);
    let y = conv.available_memory(0.05).add_to(&mut graph).unwrap();
    let steps = estimate(graph, &[y]).timing.steps;
    let [convolve] = &Vec::from_iter(steps.iter().filter(|step| step.plan.is_some()))[..] else {
        panic!("{steps:?}")
    };
    let (plan, rounds) = (convolve.plan.as_ref().unwrap(), convolve.runs);
    assert!(
        rounds > 1 && plan.contains("serial") && plan.ends_with(&format!(" {rounds}")),
        "{plan}"
    );
    let slices = Vec::from_iter(steps.iter().filter(|step| step.name.contains("slice")));
    assert!(!slices.is_empty() && slices.iter().all(|step| step.runs == rounds));
    // Only the counter crosses tiles.
    assert!(
        slices.iter().all(|step| step.bytes.is_none_or(|bytes| bytes.0 <= 4 * 64)),
        "{slices:?}"
    );
}

#[test]
fn a_round_is_put_in_place_though_a_tile_has_parts_of_two_images() {
    let mut graph = Graph::new(small_machine(47));
    let layer = Layer::square([1, 8, 64, 256], [20, 1, 1, 0]);
    let conv = Conv::new(operands(&mut graph, DType::F16, &layer)).partials(DType::F16);
    let y = conv.available_memory(0.05).add_to(&mut graph).unwrap();
    let names =
        Vec::from_iter(estimate(graph, &[y]).timing.steps.into_iter().map(|step| step.name));
    assert!(names.iter().any(|name| name.ends_with("/place")), "{names:?}");
    assert!(!names.iter().any(|name| name.contains("/place/")), "{names:?}");
}

#[test]
fn channels_that_end_within_a_vector_are_no_cliff() {
    let cycles = |channels: u64| {
        let (mut graph, layer) =
            (Graph::new(Machine::default()), Layer::square([channels, 4, 1, 1], [28, 3, 1, 1]));
        let conv = Conv::new(operands(&mut graph, DType::F16, &layer)).groups(channels);
        let y = conv.padding([1, 1]).add_to(&mut graph).unwrap();
        estimate(graph, &[y]).timing.total.0
    };
    let ([odd, in_words], round) = ([483, 506].map(cycles), cycles(512));
    assert!(2 * odd.max(in_words) < 3 * round, "{odd} and {in_words} against {round}");
}
