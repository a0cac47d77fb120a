//! What exporters and quantisers write, and what a model's owner asks. `cargo xtask models` holds
//! the same ops to onnxruntime, with random attributes.

use ipusim::{Code, DType, Simulator, Workload};

use crate::sandbox::Sandbox;
use crate::support::array;
use crate::text::Model;
use crate::{assert_near, compute_steps, half, options, values};

#[test]
fn a_constant_that_is_out_of_range_is_an_error_only_if_it_is_used() {
    const TABLE: &str = "input x i64 [3] [7,7,7]; weight n f32 [3] [0,8,21]; l = Log n
        far = Cast l to=i64; next = Add far [1]; near = Less n 1; other = Not near";
    for (nodes, wanted) in [
        ("t = Where near [5] next; y = Add t x", Some([12.0, 10.0, 11.0])),
        ("y = Where near x next", Some([7.0, 3.0, 4.0])),
        ("y = Gather next [2,1,1]", Some([4.0, 3.0, 3.0])),
        ("t = Where other [5] next; y = Add t x", None),
        ("t = Min next [9]; y = Add t x", None),
        ("t = Cast next to=f32; y = ReduceSum t", None),
    ] {
        let got = Model::new(&format!("{TABLE}; {nodes}")).try_run(options());
        let got = got.map(|report| values(&report, "y")).map_err(|error| error[0].code);
        assert_eq!(got, wanted.map(Vec::from).ok_or(Code::Unsupported), "{nodes}");
    }
}

#[test]
fn constant_layers_are_folded_to_the_references_values() {
    for node in [
        "MatMul x m",
        "Softmax x axis=1",
        "Conv x w group=2 pads=[1,2,1,2] dilations=[1,2]",
        "MaxPool x kernel_shape=[2,3] pads=[1,1,1,1]",
        "AveragePool x kernel_shape=[3,2] strides=[1,2] pads=[1,1,1,1]",
        "LayerNormalization x row row",
        "Gelu x",
    ] {
        let given = "weight x f32 [2,4,3,5]; weight m f32 [4,5,2]; weight w f32 [6,2,2,3]; weight row f32 [5]";
        let report = Model::new(&format!("{given}; y = {node}")).check(options(), 1e-6);
        assert_eq!(compute_steps(&report), [""; 0], "{node}");
    }
}

#[test]
fn a_slice_that_is_assigned_to_and_an_image_that_is_doubled_are_views() {
    for (nodes, wanted) in [
        ("weight at i64 [1,1] [1]; s = Slice x [0] [1]; y = ScatterND x at s", &[1, 2, 1, 2][..]),
        ("weight by f32 [2] [1,2]; y = Resize x _ by", &[1, 1, 2, 2, 3, 3, 4, 4]),
        ("weight at i64 [2,2] [1,0,1,0]; y = GatherElements x at axis=1", &[2, 1, 4, 3]),
    ] {
        let report = Model::new(&format!("input x f32 [2,2] [1,2,3,4]; {nodes}")).run(options());
        assert_eq!(values(&report, "y"), Vec::from_iter(wanted.iter().map(|&x| f64::from(x))));
        assert_eq!(compute_steps(&report), [""; 0], "{nodes}");
    }
}

#[test]
fn an_index_outside_its_own_axis_never_reads_a_neighbour() {
    for role in ["input", "weight"] {
        for (at, node) in [
            ("[2,1] [3,0]", "GatherElements x at axis=1"),
            ("[2,1] [0,-4]", "GatherElements x at axis=1"),
            ("[1,2] [0,3]", "GatherND x at"),
            ("[1,2] [1,-4]", "GatherND x at"),
            ("[2,1] [3,0]", "GatherND x at batch_dims=1"),
            ("[2,3] [0,1,3,0,1,2]", "ScatterElements x at x axis=1"),
        ] {
            let model = Model::new(&format!("input x f32 [2,3]; {role} at i64 {at}; y = {node}"));
            assert_eq!(
                model.try_run(options()).unwrap_err()[0].code,
                Code::IndexOutOfRange,
                "{node}"
            );
        }
    }
}

#[test]
fn long_sums_of_bytes_are_exact_in_either_precision() {
    for (terms, node, shapes) in [
        (1501, "MatMulInteger", ["[1,1501]", "[1501,1]"]),
        (900, "ConvInteger", ["[1,100,3,3]"; 2]),
        (1058, "ConvInteger", ["[1,2,23,23]"; 2]),
    ] {
        let [a, b] = shapes;
        let model = Model::new(&format!(
            "input a u8 {a} 240..256; weight b u8 {b} 240..256; y = {node} a b"
        ));
        let pairs = model.values["a"].values.iter().zip(&model.values["b"].values);
        let wanted = pairs.take(terms).map(|(a, b)| a * b).sum::<f64>();
        assert!(wanted > f64::from(1 << 25));
        for options in [options(), half()] {
            assert_eq!(values(&model.run(options), "y"), [wanted], "{node}");
        }
    }
}

#[test]
fn quantising_rounds_to_even_and_saturates() {
    let model = Model::new(
        "input x f32 [6] [0.25,0.75,-0.25,1000,-1000,1.3]; weight zero i8 [] [3]
        q = QuantizeLinear x 0.5 zero; y = DequantizeLinear q 0.5 zero; output q y",
    );
    let report = model.run(options());
    assert_eq!(values(&report, "q"), [3.0, 5.0, 3.0, 127.0, -128.0, 6.0]);
    assert_eq!(values(&report, "y"), [0.0, 1.0, 0.0, 62.0, -65.5, 1.5]);
}

#[test]
fn a_model_has_a_throughput_for_its_batch_and_for_each_run() {
    for (shape, params, samples) in [
        ("[5,8]", "", 5),
        ("[7,batch,8]", "--param batch=3", 3),
        ("[7,N]", "--param N=2", 2),
        ("[]", "", 1),
    ] {
        let sandbox = Model::new(&format!("input x f32 {shape}; y = Relu x")).sandbox();
        let result = sandbox.json(&format!("estimate m.onnx {params}"));
        let (throughput, seconds) = (&result["throughput"], result["seconds"].as_f64().unwrap());
        assert_eq!(throughput["samples"], samples);
        let rate = throughput["samples_per_second"].as_f64().unwrap();
        assert!((rate * seconds / f64::from(samples) - 1.0).abs() < 1e-12);
    }
    assert!(
        Sandbox::with_graph("program = []").json("estimate g.toml").get("throughput").is_none()
    );

    let sandbox = Model::new("weight x f32 [4]; y = Relu x").sandbox();
    let executable =
        Workload::open(sandbox.path("m.onnx")).unwrap().compile(&Simulator::new()).unwrap();
    let mut engine = executable.load().unwrap();
    (0..4).for_each(|_| engine.run("main").unwrap());
    let once = executable.estimate("main").unwrap().samples_per_second();
    assert!(once.is_some() && engine.report().unwrap().samples_per_second() == once);
}

#[test]
fn the_largest_value_fits_and_the_next_does_not() {
    let model = Model::new("input x f32 [n,3000]; y = Relu x").sandbox();
    let graph = Sandbox::with_graph(
        "params.n = 3\nprogram = []\noutputs = ['y']\ntensors.x = { type = 'f32', shape = ['n', 3001], init = 0 }\n\
         tensors.y = { type = 'f32', shape = ['n'], init = 0 }",
    );
    for (sandbox, file) in [(model, "m.onnx"), (graph, "g.toml")] {
        let command = format!("estimate {file} --set tiles_per_ipu=2");
        let found = sandbox.json(&format!("{command} --largest n --allow-oom"));
        let largest = found["largest"].as_u64().unwrap();
        let same = sandbox.json(&format!("{command} --param n={largest}"));
        assert_eq!((&found["cycles"], &found["memory"]), (&same["cycles"], &same["memory"]));
        sandbox.fail(&format!("{command} --param n={}", largest + 1), 1, "out-of-memory");
        sandbox.fail(&format!("{command} --largest m"), 2, "unknown-name");
    }
}

#[test]
fn a_parameter_may_have_no_largest_value_or_another_bound() {
    let command = "estimate g.toml --set tiles_per_ipu=1 --largest n";
    let with = |shape: &str, output: &str| {
        let tensor = format!("tensors.x = {{ type = 'f32', shape = {shape}, init = 0 }}");
        Sandbox::with_graph(&format!(
            "params.n = 4\noutputs = ['y']\n{tensor}\nprogram = [{{ op = 'cast', in = '{output}', out = 'y', type = 'f16' }}]"
        ))
    };
    with("[4]", "x").fail(command, 2, "bad-value");
    let fixed = Sandbox::with_graph("program = []").fail(command, 2, "unknown-name");
    assert!(fixed["diagnostics"][0]["help"].as_str().unwrap().contains("sizes are fixed"));
    with("['n', 1000000]", "x").fail(command, 1, "out-of-memory");
    let sliced = with("[37]", "x[0:n]").json(command);
    assert_eq!(
        (&sliced["largest"], &sliced["diagnostics"][0]["code"]),
        (&37.into(), &"bad-value".into())
    );
    let in_threes = with("['n', 1000]", "x.reshape(3, -1)").json(command);
    let (any, threes) =
        (with("['n', 1000]", "x").json(command), in_threes["largest"].as_u64().unwrap());
    assert_eq!(threes, any["largest"].as_u64().unwrap() / 3 * 3);
}

#[test]
fn dropout_in_training_drops_its_share_and_the_gradient_follows_the_mask() {
    let model = |seed: u32| {
        let node = format!("y,kept = Dropout x 0.25 trains seed={seed}");
        Model::new(&format!(
            "input x f32 [40,100] 1..2; weight trains bool [] [1]; {node}; output y kept"
        ))
    };
    let report = model(1).run(options().grad(true));
    let (kept, x) = (values(&report, "kept"), &model(1).values["x"].values);
    // Four standard deviations are 110.
    assert!((kept.iter().sum::<f64>() - 3000.0).abs() < 110.0);
    let factors = Vec::from_iter(kept.iter().map(|kept| kept / 0.75));
    assert_near(
        &report,
        "y",
        &Vec::from_iter(x.iter().zip(&factors).map(|(x, by)| x * by)),
        1e-6,
        "",
    );
    assert_near(&report, "grad_x", &factors, 1e-6, "");
    assert_ne!(values(&model(2).run(options()), "kept"), values(&model(1).run(options()), "kept"));
}

#[test]
fn random_ops_have_their_means_and_deviations() {
    for (node, mean, deviation) in [
        ("RandomNormal shape=[4000] mean=3.0 scale=2.0", 3.0, 2.0),
        ("RandomUniformLike p low=1.0 high=7.0", 4.0, 3f64.sqrt()),
        ("Bernoulli p", 0.2, 0.4),
    ] {
        let model = Model::new(&format!("input p f32 [4000] 0.1..0.3; y = {node} seed=5.0"));
        let y = values(&model.run(options()), "y");
        let moment =
            |power| y.iter().map(|y| ((y - mean) / deviation).powi(power)).sum::<f64>() / 4000.0;
        assert!(moment(1).abs() < 0.07 && (moment(2) - 1.0).abs() < 0.1, "{node}");
    }
}

#[test]
fn a_recurrent_layer_is_one_loop_and_agrees_with_its_unrolled_form() {
    let model = Model::new(
        "input x f32 [9,2,3]; weight w f32 [1,16,3]; weight r f32 [1,16,4]; weight b f32 [1,32]
        y,h,c = LSTM x w r b direction=reverse; output y h c",
    );
    let (looped, unrolled) = (model.run(options()), model.run(options().grad(true)));
    assert!(looped.timing.steps.iter().any(|step| step.runs == 9 && step.layer.op == "lstm"));
    for name in model.outputs() {
        assert_near(&looped, name, &values(&unrolled, name), 1e-6, "");
    }
}

#[test]
fn in_f8_each_activation_has_the_scale_of_its_own_range() {
    let model = Model::new(
        "input x f32 [8,32] 0..1; weight u f32 [32,32] 0..4; weight v f32 [32,32] 0..0.01
        weight w f32 [32,4]; a = MatMul x u; b = MatMul a v; y = MatMul b w; output b y",
    );
    let (sandbox, exact) = (model.sandbox(), model.run(options()));
    let x = array(DType::F32, &[8, 32], &model.values["x"].values);
    let narrow = Workload::open(sandbox.path("m.onnx")).unwrap().machine("c600").input("x", x);
    let narrow = narrow.set("tiles_per_ipu", 8).onnx(options().precision(DType::F8_143));
    let report = narrow.run(&Simulator::new()).unwrap();
    assert!(report.warnings.is_empty(), "{}", report.warnings);
    assert_near(&report, "b", &values(&exact, "b"), 0.05, "");
}
