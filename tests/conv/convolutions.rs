use ipusim::ops::{Conv, ConvKind, ConvMethod, ConvStep, MultiConv, Op};
use ipusim::{Code, DType, Machine};
use rayon::prelude::*;

use crate::bench::{Bench, Coverage, plans};
use crate::layer::Layer;
use crate::support::{rounded, small_machine};

/// The three passes of `layer` on new operands, each with its result.
fn passes(bench: &mut Bench, layer: &Layer) -> [(ConvStep, Vec<f64>); 3] {
    let shapes = [("x", layer.x_shape()), ("w", layer.w_shape()), ("dy", layer.y_shape())];
    let [x, w, dy] = shapes.map(|(name, shape)| bench.operand(name, &shape));
    let [y, dx, mut dw] = layer.passes(&x.values, &w.values, &dy.values);
    let step = |a: &ipusim::Tensor, b: &ipusim::Tensor| {
        (ConvStep::new([a.clone(), b.clone()]).groups(layer.groups).stride(layer.stride.clone()))
            .dilation(layer.dilation.clone())
            .input_dilation(layer.input_dilation.clone())
            .padding_lower(layer.lower.clone())
            .padding_upper(layer.upper.clone())
    };
    let mut forward = step(&x.tensor, &w.tensor);
    if bench.dice.one_in(4) {
        forward = forward.out(bench.operand("y", &layer.y_shape()).tensor);
    }
    let backward = step(&dy.tensor, &w.tensor).op(ConvKind::InputGrad).field(layer.field.clone());
    let mut update =
        step(&dy.tensor, &x.tensor).op(ConvKind::WeightGrad).kernel(layer.kernel.clone());
    if bench.dice.one_in(2) {
        update = update.out(&w.tensor).update(true).scale(Some((-0.5).into()));
        dw = dw.iter().zip(&w.values).map(|(dw, w)| w - 0.5 * dw).collect();
    }
    [(forward, y), (backward, dx), (update, dw)]
}

/// Adds steps together, unless the method that they ask for cannot do them.
fn add(bench: &mut Bench, steps: Vec<(ConvStep, Vec<f64>)>) {
    let (steps, expected): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    match MultiConv::new(steps).add_to(&mut bench.graph) {
        Ok(results) => {
            results.iter().zip(expected).for_each(|(result, values)| bench.expect(result, values))
        }
        Err(error) => assert_eq!(
            (error.code, error.key.as_deref()),
            (Code::Unsupported, Some("method")),
            "{error}"
        ),
    }
}

#[test]
fn every_pass_by_every_vertex_is_the_definition() {
    use ConvMethod::*;
    let reports = (0..600).into_par_iter().map(|seed| {
        let mut bench = Bench::new(seed, None);
        let layer = Layer::random(&mut bench.dice);
        for (step, expected) in passes(&mut bench, &layer) {
            let methods = [
                None,
                None,
                Some(Amp),
                Some(Slic),
                Some(HorizontalMac),
                Some(VerticalMac),
                Some(OuterProduct),
            ];
            let step = (step
                .method(bench.dice.pick(&methods))
                .partials(bench.dice.pick(&[DType::F32, bench.dtype])))
            .available_memory(bench.dice.pick(&[0.6, 0.6, 0.004]));
            add(&mut bench, vec![(step, expected)]);
        }
        bench.check(0.0, &(seed, layer))
    });
    let mut coverage = Coverage::default();
    reports.collect::<Vec<_>>().iter().for_each(|report| coverage.add(report));
    coverage.assert_has(&[
        "ConvAmp1x1<f16, f16",
        "ConvAmp1x1<f32",
        "ConvAmpNx1<f16, f32, 8, 8, 4>",
        "ConvAmpNx1<f32",
        "ConvSlic<f32",
        "ConvSlic<f16, 4",
        "ConvHorizontalMac<f16, f16",
        "ConvHorizontalMac<f32",
        "ConvVerticalMac",
        "OuterProduct",
        "ReduceAdd<",
        "ReduceAddSingle",
        "Transpose",
        "swap",
        "expand",
        "fold",
        "combine",
        "serial in",
        "serial out",
        "kernel",
    ]);
}

#[test]
fn layers_over_a_whole_chip() {
    let layers = [
        Layer::square([1, 2, 32, 48], [14, 3, 1, 1]),
        Layer::square([1, 2, 3, 16], [32, 7, 2, 3]),
        Layer::square([1, 4, 64, 32], [14, 1, 2, 0]),
        Layer::square([32, 4, 1, 1], [20, 3, 2, 1]),
    ];
    (0..16).into_par_iter().for_each(|seed| {
        let (layer, machine) =
            (&layers[seed % 4], Machine::named(["gc2", "gc200"][seed / 4 % 2]).unwrap());
        let mut bench = Bench::new(seed as u64, Some(machine));
        bench.is_messy = seed >= 8;
        passes(&mut bench, layer).into_iter().for_each(|step| add(&mut bench, vec![step]));
        let report = bench.check(0.0, &(seed, layer));
        assert!(report.timing.steps.iter().any(|step| step.plan.is_some() && step.tiles > 500));
    });
}

#[test]
fn convolutions_side_by_side_and_joined() {
    let counts = (1000..1060).into_par_iter().map(|seed| {
        let mut bench = Bench::new(seed, None);
        let [one, other] = [0; 2].map(|_| Layer::random(&mut bench.dice));
        let layers = [one.clone(), other, Layer { groups: 2, ..one }];
        let steps = layers.iter().flat_map(|layer| passes(&mut bench, layer)).collect();
        add(&mut bench, steps);
        let tiles = bench.graph.machine().tiles_per_ipu();
        let plans = plans(&bench.check(0.0, &(seed, &layers)));
        assert!(tiles < 12 || plans.len() == 1, "{plans:?}");
        plans.iter().map(|plan| plan.split(" | ").count()).sum::<usize>()
    });
    let counts: Vec<usize> = counts.collect();
    assert!(counts.contains(&9) && counts.iter().any(|&plans| plans < 9), "{counts:?}");
}

#[test]
fn a_prime_count_of_channels_is_padded_for_serial_rounds() {
    let reports = (0..12).into_par_iter().map(|seed| {
        let sizes = [[1, 2, 16, 131], [1, 2, 131, 16], [1, 67, 16, 16]][seed % 3];
        let layer = Layer::square(sizes, [6, 3, 1, 1]);
        let mut bench = Bench::new(seed as u64, Some(small_machine(2)));
        for (step, expected) in passes(&mut bench, &layer) {
            add(&mut bench, vec![(step.available_memory(0.01), expected)]);
        }
        bench.check(0.0, &(seed, layer))
    });
    let plans = Vec::from_iter(reports.collect::<Vec<_>>().iter().map(|x| plans(x).remove(0)));
    // 131 and 67 have no such factors.
    let rounds = ["serial out 3", "serial out 9", "serial out 18", "serial in 9", "serial in 3"];
    assert!(plans.iter().any(|plan| rounds.iter().any(|x| plan.ends_with(x))), "{plans:?}");
    assert!(plans.iter().all(|plan| plan.contains("AMP") || plan.contains("SLIC")), "{plans:?}");
}

#[test]
fn rows_too_wide_for_the_stride_field_take_several_vertices() {
    let layer = Layer {
        field: vec![8, 300],
        kernel: vec![4, 3],
        ..Layer::square([1, 1, 4, 8], [0, 0, 1, 0])
    };
    let vertices = [10, 12].map(|bits| {
        let mut bench = Bench::new(0, Some(small_machine(1).with("stride_bits", bits).unwrap()));
        (bench.dtype, bench.is_messy) = (DType::F16, false);
        let [forward, ..] = passes(&mut bench, &layer);
        add(&mut bench, vec![forward]);
        let steps = bench.check(0.0, &bits).timing.steps;
        steps.iter().find(|step| step.plan.is_some()).unwrap().codelets.values().sum::<u64>()
    });
    assert_eq!(vertices, [2, 1]);
}

#[test]
fn f16_partials_are_quicker_and_less_exact() {
    let layer = Layer::square([1, 1, 128, 16], [8, 3, 1, 1]);
    let [wide, narrow] = [DType::F32, DType::F16].map(|partials| {
        let mut bench = Bench::new(0, Some(small_machine(2)));
        (bench.dtype, bench.is_messy) = (DType::F16, false);
        let [x, w] = [layer.x_shape(), layer.w_shape()].map(|shape| {
            let values = (0..shape.iter().product()).map(|_: u64| bench.dice.between(-1.0, 1.0));
            let values = rounded(DType::F16, values);
            bench.operand_of("operand", &shape, values)
        });
        let [exact, ..] = layer.passes(&x.values, &w.values, &[0.0; 16 * 64]);
        let conv = Conv::new([x.tensor, w.tensor]).padding([1, 1]).partials(partials);
        let y = conv.add_to(&mut bench.graph).unwrap();
        bench.expect(&y, exact.clone());
        let report = bench.check(0.3, &partials);
        let errors = report.values("0").unwrap().values().to_f64().into_iter().zip(exact);
        (report.timing.total, errors.map(|(ours, exact)| (ours - exact).abs()).sum::<f64>())
    });
    assert!(narrow.0 < wide.0 && narrow.1 > 2.0 * wide.1, "{narrow:?} against {wide:?}");
}

#[test]
fn a_convolution_of_nothing_is_a_fill() {
    let only_padding = Layer::square([1, 2, 4, 4], [1, 1, 2, 1]);
    let plain = Layer::square([1, 2, 4, 4], [3, 1, 1, 0]);
    for layer in [only_padding, Layer { inputs: 0, ..plain.clone() }, Layer { batch: 0, ..plain }] {
        let mut bench = Bench::new(1, Some(small_machine(4)));
        bench.is_messy = false;
        passes(&mut bench, &layer).into_iter().for_each(|step| add(&mut bench, vec![step]));
        assert!(plans(&bench.check(0.0, &layer)).is_empty());
    }
}
