use ipusim::ops::{ConvMethod, Matmul, Op, Pass};
use ipusim::{DType, Machine, Report, StepKind};
use rayon::prelude::*;

use crate::bench::{Bench, Coverage};
use crate::layer::Layer;

/// Trains `[groups, m, k] × [groups, k, n]` for one step.
fn train(
    mut bench: Bench,
    [groups, m, k, n]: [u64; 4],
    tune: impl Fn(Matmul, Pass) -> Matmul,
) -> Report {
    let lead = if groups == 1 && bench.dice.one_in(2) { vec![] } else { vec![groups] };
    let [x, w, dy] = [("x", [m, k]), ("w", [k, n]), ("dy", [m, n])]
        .map(|(name, sizes)| bench.operand(name, &[&lead[..], &sizes].concat()));
    // The right operand is the activations of a layer whose field is its columns.
    let layer = Layer { field: vec![1, n], ..Layer::square([groups, 1, k, m], [1, 1, 1, 0]) };
    let [y, dw, dx] = layer.passes(&w.values, &x.values, &dy.values);
    let updated = dw.iter().zip(&w.values).map(|(dw, w)| w - 0.5 * dw).collect();
    let order: &[usize] = if lead.is_empty() { &[1, 0] } else { &[0, 2, 1] };
    let [xt, wt] = [&x, &w].map(|known| known.tensor.transpose(order).unwrap());
    let update =
        Matmul::new([xt, dy.tensor.clone()]).out(&w.tensor).update(true).scale(Some((-0.5).into()));
    for (product, pass, expected) in [
        (Matmul::new([x.tensor, w.tensor]), Pass::TrainingFwd, y),
        (Matmul::new([dy.tensor, wt]), Pass::TrainingBwd, dx),
        (update, Pass::TrainingWu, updated),
    ] {
        let result = tune(product, pass).add_to(&mut bench.graph).unwrap();
        bench.expect(&result, expected);
    }
    bench.check(0.0, &[groups, m, k, n])
}

#[test]
fn every_pass_of_a_layer_is_the_definition() {
    let reports = (0..250).into_par_iter().map(|seed| {
        let mut bench = Bench::new(seed, None);
        let sizes = [1, 1, 2, 5, 8, 16, 24, 33, 64, 100];
        let sizes =
            [&[1, 1, 3][..], &sizes, &sizes, &sizes].map(|choices| bench.dice.pick(choices));
        let (is_hinted, memory) = (!bench.dice.one_in(3), bench.dice.pick(&[0.6, 0.6, 0.003]));
        let method = bench.dice.pick(&[
            None,
            None,
            None,
            Some(ConvMethod::Amp),
            Some(ConvMethod::HorizontalMac),
        ]);
        let partials = bench.dice.pick(&[DType::F32, bench.dtype]);
        train(bench, sizes, |product, pass| {
            product
                .pass(is_hinted.then_some(pass))
                .available_memory(memory)
                .method(method)
                .partials(partials)
        })
    });
    let mut coverage = Coverage::default();
    reports.collect::<Vec<_>>().iter().for_each(|report| coverage.add(report));
    coverage.assert_has(&["joint", "OuterProduct", "no transform", "serial in", "serial out"]);
}

#[test]
fn products_over_a_whole_chip() {
    (0..8).into_par_iter().for_each(|seed| {
        let machine = Machine::named(["gc2", "gc200"][seed % 2]).unwrap();
        let mut bench = Bench::new(seed as u64, Some(machine));
        bench.is_messy = seed >= 4;
        train(bench, [[1, 48, 400, 300], [6, 64, 32, 72]][seed / 2 % 2], |product, pass| {
            product.pass(pass)
        });
    });
}

#[test]
fn a_joint_plan_never_sends_the_weights() {
    let mut bench = Bench::new(0, Some(Machine::named("gc200").unwrap()));
    (bench.dtype, bench.is_messy) = (DType::F16, false);
    let report = train(bench, [1, 1, 1000, 1000], |product, pass| product.pass(pass));
    let steps = &report.timing.steps;
    assert_eq!(
        steps.iter().flat_map(|step| &step.plan).filter(|plan| plan.contains("joint")).count(),
        3
    );
    let exchanges = steps.iter().filter(|step| step.kind == StepKind::Exchange);
    assert!(
        exchanges.flat_map(|step| step.bytes).map(|bytes| bytes.0).sum::<u64>() < 2_000_000 / 2
    );
}
