//! What an inference server would do: fold batch norms, sum in f16, and stream from the host.

use ipusim::{Code, DType, OnnxOptions, Report, Simulator, StepKind, Workload, load_onnx};
use prost::Message;

use crate::gradients::CONVOLUTIONAL;
use crate::reference::Values;
use crate::sandbox::Sandbox;
use crate::text::{Model, tensor};
use crate::{half, options, values};

const NORM: &str = "
    weight gamma f32 [6] -2..2; weight beta f32 [6]; weight mean f32 [6]; weight var f32 [6] 0.1..3
    y = BatchNormalization c gamma beta mean var";

fn codelets(report: &Report) -> impl Iterator<Item = &String> {
    report.timing.steps.iter().flat_map(|step| step.codelets.keys())
}

fn multiplies_activations(report: &Report) -> bool {
    codelets(report).any(|name| name.starts_with("Map") && name.contains('*'))
}

#[test]
fn a_batch_norm_costs_what_a_convolutions_bias_does() {
    const GIVEN: &str = "input x f32 [2,4,5,7]; weight b f32 [6]";
    for (kernel, keys) in [("[6,4,3,3]", "pads=[1,1,1,1]"), ("[6,2,1,2]", "group=2 strides=[2,1]")]
    {
        let conv = |bias| format!("{GIVEN}; weight w f32 {kernel}; c = Conv x w {bias} {keys}");
        for (options, tolerance) in [(options(), 1e-5), (half(), 4e-3)] {
            let plain = Model::new(&conv("b")).run(options.clone());
            for bias in ["", "b"] {
                let folded = Model::new(&(conv(bias) + NORM)).check(options.clone(), tolerance);
                assert_eq!(folded.timing.total, plain.timing.total);
                assert_eq!(folded.memory.total_bytes, plain.memory.total_bytes);
            }
        }
    }
}

#[test]
fn a_batch_norm_is_folded_into_a_kernel_of_f16() {
    let text = format!("input x f16 [1,3,4,4]; weight w f16 [6,3,2,2]; c = Conv x w {NORM}");
    assert!(!multiplies_activations(&Model::new(&text).check(options(), 4e-3)));
}

#[test]
fn a_batch_norm_stays_if_folding_would_cost_more_or_cannot_be_done_on_the_host() {
    let layer = |kernel: &str, more: &str| {
        format!("input x f32 [1,3,4,4]; {kernel} w f32 [6,3,2,2]; c = Conv x w {NORM}; {more}")
    };
    let scales =
        |text: &str, options| multiplies_activations(&Model::new(text).check(options, 1e-5));
    assert!(!scales(&layer("weight", ""), options()));
    assert!(scales(&layer("weight", "output y c"), options()));
    assert!(scales(&layer("weight", "z = Add y c"), options()));
    assert!(scales(&layer("input", ""), options()));
    assert!(scales(&layer("weight", "").replace("weight mean", "input mean"), options()));
}

/// Values past their type's range give a warning when they are read, and only then.
#[test]
fn an_estimate_folds_a_batch_norm_without_reading_a_weight() {
    let text = format!("input x f32 [1,3,4,4]; weight w f32 [6,3,2,2]; c = Conv x w {NORM}");
    let sandbox = Model::new(&text).sandbox();
    for (name, shape, value) in
        [("x", vec![1, 3, 4, 4], 1.0), ("w", vec![6, 3, 2, 2], 1e300), ("mean", vec![6], 1e300)]
    {
        let values = Values { values: vec![value; shape.iter().product()], shape };
        sandbox.write(&format!("{name}.pb"), tensor(name, "f64", &values).encode_to_vec());
    }
    let [estimate, run] = ["estimate", "run"].map(|command| {
        sandbox.json(&format!("{command} m.onnx --input x.pb --input w.pb --input mean.pb"))
    });
    let warnings = run["diagnostics"].to_string();
    assert!(warnings.contains("the input `w`") && warnings.contains("the input `mean`"));
    assert_eq!(estimate["diagnostics"], serde_json::json!([]));
    assert_eq!(estimate["steps"], run["steps"]);
}

#[test]
fn partials_of_f16_are_quicker_and_round_the_running_sums() {
    for text in [
        "input x f32 [64,512]; weight w f32 [512,64]; y = MatMul x w",
        "input x f32 [1,64,12,12]; weight w f32 [32,64,3,3]; y = Conv x w",
    ] {
        let model = Model::new(text);
        let (wide, narrow) = (model.check(half(), 2e-3), half().partials(DType::F16));
        let narrow = model.check(narrow, 1e-2);
        assert!(narrow.timing.total < wide.timing.total, "{text}");
        assert!(values(&narrow, "y") != values(&wide, "y") && narrow.warnings.is_empty());
    }
}

#[test]
fn the_backward_pass_has_the_same_partials() {
    let model = Model::new("input x f32 [2,16,8,8]; weight w f32 [16,16,3,3]; y = Conv x w");
    let report = model.check(half().partials(DType::F16).grad(true), 1e-2);
    let products = Vec::from_iter(codelets(&report).filter(|name| name.starts_with("Conv")));
    assert!(products.len() >= 3 && products.iter().all(|x| !x.contains("f32")), "{products:?}");
}

#[test]
fn operands_of_f32_keep_their_partials_with_one_warning() {
    let model = Model::new(CONVOLUTIONAL);
    let report = model.check(options().partials(DType::F16), 1e-5);
    assert_eq!(Vec::from_iter(report.warnings.iter().map(|x| x.code)), [Code::AccumulatorIgnored]);
    assert_eq!(report.timing, model.run(options()).timing);
    assert_eq!(model.try_run(options().partials(DType::I32)).unwrap_err()[0].code, Code::BadValue);
}

#[test]
fn inputs_and_outputs_are_streamed_and_weights_are_not() {
    let model = Model::new(
        "input x f32 [5,8]; input at i64 [3] 0..5; input unread f32 [9]; weight w f32 [8,2]
        g = Gather x at; y = MatMul g w; t = Transpose x perm=[1,0]; output y t at",
    );
    for (options, tolerance, size) in [(options(), 1e-6, 4), (half(), 2e-3, 2)] {
        let report = model.check(options.clone().host_io(true), tolerance);
        let streams = report.timing.steps.iter().filter(|step| step.kind == StepKind::Host);
        assert_eq!(
            Vec::from_iter(streams.map(|step| (&*step.name, step.bytes.unwrap().0))),
            [
                ("stream_in(x)", 40 * size),
                ("stream_in(at)", 12),
                ("stream_out(y)", 6 * size),
                ("stream_out(t)", 40 * size),
                ("stream_out(at)", 12)
            ]
        );
        let resident = model.run(options);
        assert_eq!(report.outputs, resident.outputs);
        assert!(resident.timing.cycles.host.0 == 0 && report.timing.cycles.host.0 > 0);
    }
}

#[test]
fn streams_change_no_layout_and_an_estimate_charges_them_too() {
    let (model, streamed) = (Model::new(CONVOLUTIONAL), OnnxOptions::new().host_io(true));
    let graph = load_onnx(model.sandbox().path("m.onnx"), &streamed.clone().skip_values(true));
    let (estimate, run) = (Simulator::new().estimate(graph.unwrap()).unwrap(), model.run(streamed));
    assert_eq!(run.timing.cycles.compute, model.run(OnnxOptions::new()).timing.cycles.compute);
    assert_eq!((estimate.timing, estimate.memory), (run.timing, run.memory));
}

#[test]
fn the_command_has_the_flags_and_a_snapshot_records_them() {
    let sandbox = Model::new(CONVOLUTIONAL).sandbox();
    sandbox.succeed("test m.onnx --precision f16 --partials f16 --host-io --update");
    let snapshot = sandbox.read("m.onnx.snap");
    for part in ["--partials = f16", "--host-io = true", "stream_in(image)"] {
        assert!(snapshot.contains(part), "{snapshot}");
    }
    for flag in ["--partials f16", "--host-io"] {
        Sandbox::with_graph("program = []").fail(&format!("run g.toml {flag}"), 2, "bad-value");
        sandbox.succeed("sweep m.onnx --vary tiles_per_ipu=4 --csv s.csv");
        let again = format!("sweep m.onnx --vary tiles_per_ipu=4 --csv s.csv {flag}");
        sandbox.fail(&again, 2, "bad-value");
    }
}

#[test]
fn an_engine_takes_each_input_later() {
    let sandbox = Model::new("input x f32 [4]; y = Relu x").sandbox();
    for host_io in [false, true] {
        let model =
            Workload::open(sandbox.path("m.onnx")).unwrap().onnx(options().host_io(host_io));
        let mut engine = model.compile(&Simulator::new()).unwrap().load().unwrap();
        assert!(engine.run("main").unwrap_err().message.contains("`x"));
        for given in [[-1.0, 2.0, -3.0, 4.0], [5.0, -6.0, 7.0, -8.0]] {
            let array = crate::support::array(DType::F32, &[4], &given);
            match engine.executable().tensor("x") {
                Ok(x) => engine.write(&x, &array).unwrap(),
                Err(_) => engine.feed("x", array).unwrap(),
            }
            engine.run("main").unwrap();
            assert_eq!(engine.output("y").unwrap().values().to_f64(), given.map(|x| x.max(0.0)));
        }
    }
}
