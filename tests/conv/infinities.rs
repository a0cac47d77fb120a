//! An infinity among the operands: either the result is the definition's, or a warning says why not.

use ipusim::ops::{ConvKind, ConvMethod, ConvStep, Matmul, MultiConv, Op};
use ipusim::{Code, DType, Machine, Simulator};
use rayon::prelude::*;

use crate::bench::{Bench, plans};
use crate::layer::Layer;

/// Runs one pass with `odd` at one place of an operand. Gives the number of NaNs that the
/// definition lacks, and whether that was warned of.
fn spread(
    mut bench: Bench,
    layer: &Layer,
    (kind, method): (ConvKind, Option<ConvMethod>),
    odd: f64,
) -> Option<(usize, bool)> {
    let shapes = [layer.x_shape(), layer.w_shape(), layer.y_shape()];
    let (result, operands) = match kind {
        ConvKind::Forward => (0, [0, 1]),
        ConvKind::InputGrad => (1, [2, 1]),
        _ => (2, [2, 0]),
    };
    let mut values = shapes.each_ref().map(|x| vec![1.0; x.iter().product::<u64>() as usize]);
    let chosen = &mut values[if bench.is_messy { bench.dice.pick(&operands) } else { operands[0] }];
    let place = bench.dice.below(chosen.len() as u64) as usize;
    chosen[place] = odd;
    let wanted = &layer.passes(&values[0], &values[1], &values[2])[result];
    let tensors = operands.map(|x| bench.operand_of("", &shapes[x], values[x].clone()).tensor);
    let step = (ConvStep::new(tensors).op(kind).method(method).groups(layer.groups))
        .stride(layer.stride.clone())
        .dilation(layer.dilation.clone())
        .input_dilation(layer.input_dilation.clone())
        .padding_lower(layer.lower.clone())
        .padding_upper(layer.upper.clone());
    let step = match kind {
        ConvKind::Forward => step,
        ConvKind::InputGrad => step.field(layer.field.clone()),
        _ => step.kernel(layer.kernel.clone()),
    };
    let out = MultiConv::new([step]).add_to(&mut bench.graph).ok()?;
    bench.graph.output("out", &out[0]).unwrap();
    let report = Simulator::new().allow_oom(true).run(bench.graph).unwrap();
    let ours = report.values("out").unwrap().values().to_f64();
    let extra = ours.iter().zip(wanted).filter(|(ours, wanted)| ours.is_nan() && !wanted.is_nan());
    Some((extra.count(), report.warnings.iter().any(|warning| warning.code == Code::NanSpread)))
}

#[test]
fn a_warning_comes_just_when_padding_makes_nans() {
    use {ConvKind::*, ConvMethod::*};
    let outcomes = (0..400).into_par_iter().filter_map(|seed| {
        let mut bench = Bench::new(seed, None);
        let layer = Layer::random(&mut bench.dice);
        let kind = bench.dice.pick(&[Forward, Forward, InputGrad, WeightGrad]);
        let method = bench.dice.pick(&[None, None, Some(Amp), Some(Slic), Some(HorizontalMac)]);
        let odd = bench.dice.pick(&[f64::INFINITY, f64::NAN]);
        let (extra, is_warned) = spread(bench, &layer, (kind, method), odd)?;
        Some((seed, extra > 0, is_warned))
    });
    let outcomes: Vec<_> = outcomes.collect();
    let wrong = Vec::from_iter(outcomes.iter().filter(|(_, has_spread, x)| has_spread != x));
    assert!(wrong.is_empty(), "(seed, has spread, is warned): {wrong:?}");
    let warned = outcomes.iter().filter(|(.., is_warned)| *is_warned).count();
    assert!(warned > 30 && outcomes.len() - warned > 30, "{warned} of {}", outcomes.len());
}

#[test]
fn a_depthwise_layer_on_a_whole_chip_is_warned_of() {
    let layer = Layer::square([96, 4, 1, 1], [28, 3, 1, 1]);
    let mut bench = Bench::new(0, Some(Machine::named("gc200").unwrap()));
    (bench.dtype, bench.is_messy) = (DType::F16, false);
    let pass = (ConvKind::Forward, Some(ConvMethod::Slic));
    let (extra, is_warned) = spread(bench, &layer, pass, f64::INFINITY).unwrap();
    assert!(extra > 0 && is_warned, "{extra}");
}

#[test]
fn a_plan_says_when_one_pass_narrows_the_partials() {
    for (depth, is_narrowed) in [(16, true), (32, false)] {
        let mut bench = Bench::new(0, Some(crate::support::small_machine(2)));
        (bench.dtype, bench.is_messy) = (DType::F16, false);
        let operands = [[256, depth], [depth, 256]].map(|shape| bench.operand("", &shape).tensor);
        Matmul::new(operands).add_to(&mut bench.graph).unwrap();
        let plan = plans(&Simulator::new().estimate(bench.graph).unwrap()).concat();
        assert_eq!(plan.contains("into f16"), is_narrowed, "{plan}");
        assert_eq!(plan.contains("since one pass sums everything"), is_narrowed, "{plan}");
    }
}
