//! `--train`, against the optimisers' formulas in f64 on differences of the reference.

use std::collections::BTreeMap;

use ipusim::{DType, OnnxOptions, Optimiser, OptimiserState, Report, Simulator, Workload};

use crate::pods::{convolutional, on_pod, spread, transformer};
use crate::support::{Dice, array, assert_close};
use crate::text::Model;
use crate::{assert_near, reference, values};

const RATE: f64 = 0.002;

/// The losses of three steps, and the weights after them.
fn trained(
    text: &str,
    optimiser: Optimiser,
    frozen: &[&str],
) -> (Vec<f64>, BTreeMap<String, Vec<f64>>) {
    let (mut model, mut losses) = (Model::new(text), Vec::new());
    let weights = model.graph.initializer.iter().map(|weight| weight.name.clone());
    let weights =
        Vec::from_iter(weights.filter(|name| text.contains(&format!("weight {name} f32"))));
    let mut moments = BTreeMap::<_, [f64; 2]>::new();
    for step in 1..=3 {
        let known = reference::run(&model, &model.values);
        losses.push(model.outputs().flat_map(|name| &known[name].values).sum());
        let free = weights.iter().filter(|name| !frozen.contains(&name.as_str()));
        for (name, gradient) in
            Vec::from_iter(free.map(|name| (name, reference::gradient(&model, name))))
        {
            for (place, slope) in gradient.into_iter().enumerate() {
                let [mean, power] = moments.entry((name, place)).or_default();
                (*mean, *power) =
                    (0.9 * *mean + 0.1 * slope, 0.999 * *power + 0.001 * slope * slope);
                let spread = (*power / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8;
                let change = match optimiser {
                    Optimiser::Adam => *mean / (1.0 - 0.9f64.powi(step)) / spread,
                    _ => slope,
                };
                model.values.get_mut(name).unwrap().values[place] -= RATE * change;
            }
        }
    }
    (losses, weights.iter().map(|name| (name.clone(), model.values[name].values.clone())).collect())
}

fn workload<T>(model: &Model, mut options: OnnxOptions, with: impl FnOnce(Workload) -> T) -> T {
    for name in model.inputs() {
        let given = &model.values[name];
        options = options.input(name, array(DType::F32, &given.sizes(), &given.values));
    }
    let sandbox = model.sandbox();
    with(Workload::open(sandbox.path("m.onnx")).unwrap().onnx(options))
}

fn run(model: &Model, options: OnnxOptions) -> Report {
    workload(model, options, |workload| workload.run(&Simulator::new()).unwrap())
}

#[test]
fn three_steps_give_the_weights_and_losses_of_the_formulas() {
    let models =
        [(convolutional(), ["mean", "variance", "bias2"]), (transformer(), ["wq", "wk", "wv"])];
    for ((text, frozen), pattern) in models.iter().zip(["bias?", "w*"]) {
        for optimiser in [Optimiser::Sgd, Optimiser::Adam] {
            let ((losses, weights), model) = (trained(text, optimiser, frozen), Model::new(text));
            for seed in 0..6 {
                let mut dice = Dice::new(seed);
                let options = if seed == 0 { on_pod() } else { spread(&mut dice, on_pod()) };
                let state = dice.pick(&[OptimiserState::Auto, OptimiserState::Remote]);
                let options = options.train(optimiser).steps(3).learning_rate(RATE).freeze(pattern);
                let report = run(&model, options.recompute(dice.one_in(2)).optimiser_state(state));
                assert_near(&report, "losses", &losses, 2e-5, text);
                for (name, wanted) in &weights {
                    assert_near(&report, &format!("trained_{name}"), wanted, 2e-5, text);
                }
                assert!(report.outputs.iter().all(|output| !output.name.starts_with("grad_")));
            }
        }
    }
}

/// The weights' gradients are some 10⁻⁶, and a step changes them by far less than f16 can tell.
const FAINT: &str = "
    input x f32 [6,4] 0.5..1; weight w f32 [4,2] 1..2
    a = MatMul x w; b = Mul a 0.001; c = Mul b 0.001; loss = ReduceMean c [0,1]";

#[test]
fn in_f16_small_gradients_and_small_changes_are_not_lost() {
    let model = Model::new(FAINT);
    let half = || on_pod().precision(DType::F16).train(Optimiser::Sgd).steps(3).learning_rate(10.0);
    let changes = |options| {
        let new = values(&run(&model, options), "trained_w");
        Vec::from_iter(model.values["w"].values.iter().zip(new).map(|(old, new)| old - new))
    };
    let wanted = Vec::from_iter(reference::gradient(&model, "w").iter().map(|slope| 30.0 * slope));
    assert_close(&changes(half().micro_batches(3).replicas(2)), &wanted, |_| 1.5e-6, &"scaled");
    assert!(wanted.iter().all(|&change| change > 1e-5), "{wanted:?}");
    assert_close(&changes(half().loss_scale(0.01)), &[0.0; 8], |_| 5e-7, &"too small a scale");
}

#[test]
fn an_engine_goes_on_training_from_run_to_run() {
    let (model, options) =
        (Model::new(&convolutional()), on_pod().train(Optimiser::Adam).stages(2));
    let compile = |workload: Workload| workload.compile(&Simulator::new()).unwrap();
    let mut engine = workload(&model, options.clone(), compile).load().unwrap();
    (0..3).for_each(|_| engine.run("main").unwrap());
    let (stepwise, at_once) = (engine.report().unwrap(), run(&model, options.steps(3)));
    assert_eq!(values(&stepwise, "losses"), values(&at_once, "losses")[2..]);
    assert_eq!(values(&stepwise, "trained_kernel1"), values(&at_once, "trained_kernel1"));
}

#[test]
fn recomputing_and_remote_state_trade_cycles_for_memory() {
    let layer =
        |n| format!("weight w{n} f32 [48,48]; m{n} = MatMul x{n} w{n}; x{} = Tanh m{n}\n", n + 1);
    let model =
        Model::new(&format!("input x0 f32 [128,48]\n{}", String::from_iter((0..16).map(layer))));
    let figures = |options: OnnxOptions| {
        let estimate = |workload: Workload| workload.estimate(&Simulator::new()).unwrap();
        let report = workload(&model, options.train(Optimiser::Adam), estimate);
        (report.timing, report.memory.total_bytes.0)
    };
    let (plain, bytes) = figures(on_pod());
    let (again, fewer) = figures(on_pod().recompute(true));
    assert!(again.total > plain.total && fewer + 6 * 128 * 48 * 4 < bytes, "{fewer} {bytes}");

    let (remote, fewer) = figures(on_pod().optimiser_state(OptimiserState::Remote));
    let (state, moved) =
        (16 * 48 * 48 * 8, remote.steps.iter().filter(|x| x.kind == ipusim::StepKind::Host));
    assert_eq!(moved.map(|step| step.bytes.unwrap().0).sum::<u64>(), 2 * state);
    assert!(plain.cycles.host.0 == 0 && fewer + state * 9 / 10 < bytes, "{fewer} {bytes}");
}
