//! `--precision f8`.

use ipusim::{Code, DType, Machine, OnnxOptions, Report, Simulator, Workload};

use crate::text::Model;
use crate::{array, compute_steps, options, reference, values};

fn in_f8() -> OnnxOptions {
    let machine = Machine::named("c600").unwrap().with("tiles_per_ipu", 16).unwrap();
    OnnxOptions::new().machine(machine).precision(DType::F8_143)
}

/// The steps that multiply 8-bit floats, up to the first `/`.
fn narrow_products(report: &Report) -> Vec<&str> {
    let is_narrow = |name: &String| name.starts_with("ConvAmp") && name.contains("<f8");
    let steps = report.timing.steps.iter().filter(|step| step.codelets.keys().any(is_narrow));
    steps.map(|step| step.name.split('/').next().unwrap()).collect()
}

#[test]
fn scales_follow_the_inputs_and_the_weights_however_small_or_large() {
    for (inputs, weights) in [(1.0, 0.2), (1e-3, 5.0), (900.0, 1e-3)] {
        let model = Model::new(&format!(
            "input x f32 [2,3,6,5] -{inputs}..{inputs}
            weight first f32 [40,3,1,1]; weight last f32 [30,7]
            weight w f32 [24,40,3,3] -{weights}..{weights}; weight v f32 [24,40,1,1] -{weights}..{weights}
            stem = Conv x first; a = Conv stem w pads=[1,1,1,1]; b = Conv stem v; sum = Add a b
            rows = Reshape sum [48,30]; y = MatMul rows last"
        ));
        let (report, exact) = (model.run(in_f8()), reference::run(&model, &model.values));
        let pairs = values(&report, "y").into_iter().zip(&exact["y"].values);
        let (wrong, all) =
            pairs.fold((0.0, 0.0), |(a, b), (x, y)| (a + (x - y).powi(2), b + y * y));
        // Four significant bits leave each operand about 2.6 % off.
        assert!((0.01..0.06).contains(&f64::sqrt(wrong / all)), "{wrong} of {all} for {inputs}");
        assert!(report.warnings.is_empty(), "{}", report.warnings);

        assert_eq!(narrow_products(&report), ["a", "b"]);
        let casts = compute_steps(&report).into_iter().filter(|name| name.ends_with("to_f8"));
        assert_eq!(Vec::from_iter(casts), ["a/to_f8"]);
    }
}

#[test]
fn the_product_that_gives_most_of_a_large_error_stays_in_f16() {
    // One of eight layers works on values that are raised, and then takes that part out again.
    let model = |culprit: usize, raise: f64| {
        let layers = (0..8).map(|layer| {
            let (from, raise) = (layer + 1, if layer == culprit { raise } else { 0.0 });
            format!(
                "weight w{layer} f32 [16,16] -0.43..0.43; r{layer} = Add h{from} {raise:?}
                p{layer} = MatMul r{layer} w{layer}; m{layer} = ReduceMean p{layer} [0]
                h{} = Sub p{layer} m{layer}",
                from + 1
            )
        });
        let layers = Vec::from_iter(layers).join("\n");
        Model::new(&format!(
            "input h1 f32 [24,16]; {layers}; weight last f32 [16,9]; y = MatMul h9 last"
        ))
    };
    let all = Vec::from_iter((0..8).map(|layer| format!("p{layer}")));
    let report = model(0, 0.0).run(in_f8());
    assert_eq!(narrow_products(&report), all);
    assert!(report.warnings.is_empty(), "{}", report.warnings);
    for culprit in [0, 3, 6, 7] {
        let report = model(culprit, 20.0).check(in_f8(), 0.15);
        let mut narrow = all.clone();
        let ending = format!("1 of 8 products: `{}`", narrow.remove(culprit));
        assert_eq!(narrow_products(&report), narrow);
        assert_eq!(report.warnings[0].code, Code::KeptInF16);
        assert!(report.warnings[0].message.ends_with(&ending), "{}", report.warnings);
    }

    let raised = model(2, 20.0);
    let (sandbox, given) = (raised.sandbox(), &raised.values["h1"]);
    let estimate = |options| {
        let workload = Workload::open(sandbox.path("m.onnx")).unwrap().onnx(options);
        workload.estimate(&Simulator::new()).unwrap()
    };
    let with_input = in_f8().input("h1", array(DType::F32, &given.sizes(), &given.values));
    assert_eq!(estimate(with_input).timing.total, raised.run(in_f8()).timing.total);
    assert_eq!(narrow_products(&estimate(in_f8())), all);
}

#[test]
fn a_model_with_nothing_to_narrow_says_so() {
    let report = Model::new("input x f32 [5,3]; weight w f32 [3,9]; y = MatMul x w").run(in_f8());
    assert!(narrow_products(&report).is_empty());
    assert_eq!(report.warnings[0].code, Code::KeptInF16);
}

#[test]
fn a_lone_product_is_narrowed_and_a_shared_weight_is_cast() {
    let model = Model::new(
        "input x f32 [5,64]; weight w f32 [9,64]; t = Transpose w perm=[1,0]; y = MatMul x t",
    );
    assert_eq!(narrow_products(&model.check(in_f8(), 0.06)), ["y"]);
    let model =
        Model::new("input x f32 [64,64]; weight w f32 [64,64]; y = MatMul x w; z = Add y w");
    assert_eq!(narrow_products(&model.check(in_f8(), 0.06)), ["y"]);

    for refused in [options().precision(DType::F8_143), in_f8().grad(true)] {
        assert_eq!(model.try_run(refused).unwrap_err()[0].code, Code::Unsupported);
    }
}
