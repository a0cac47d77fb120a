//! Stages, micro-batches and replicas, against the reference on the whole batch.

use ipusim::{Code, OnnxOptions, Report, Simulator, Workload};

use crate::gradients::{CONVOLUTIONAL, TRANSFORMER};
use crate::support::{Dice, small_machine};
use crate::text::Model;
use crate::{assert_near, reference, values};

pub fn on_pod() -> OnnxOptions {
    OnnxOptions::new().machine(small_machine(6).with("ipus", 16).unwrap())
}

pub fn convolutional() -> String {
    CONVOLUTIONAL.replace("[2,3,8,8]", "[6,3,4,4]")
}

/// With a fixed batch in its reshapes, and a table that its first and last stages both read.
pub fn transformer() -> String {
    let text = TRANSFORMER.replace("probe f32 [2,4,8]", "probe f32 [4,8]").replace("[2,4", "[6,4");
    let text = text.replace("[2,1,1,4] [0,0,0,0,0,0,-100,-100]", "[6,1,1,4] -3..0");
    text + "; back = Transpose table perm=[1,0]; words = MatMul y back; z = Tanh words"
}

/// Each result of the whole batch that can be put together, one of which every sample waits for.
const TOTALS: &str = "
    input x f32 [6,5]; input gain f32 [] [0.7]; weight w f32 [5,3]; weight v f32 [3,3]
    a = MatMul x w; h = Tanh a; mean = ReduceMean h [0]; c = Sub h mean; b = MatMul c v
    y = Mul b gain; sum = ReduceSum y [0,1]; most = ReduceMax y [0]; norm = ReduceL2 h [0]
    turned = Transpose h perm=[1,0]; gram = MatMul turned y; decay = ReduceL1 w [0,1]
    output y sum most norm gram decay";

/// The batch is neither first nor in one run, and constants have its size.
const INTERLEAVED: &str = "
    input x f32 [6,2,4]; weight w f32 [4,3]; weight token f32 [1,1,4]
    first = Expand token [6,1,4]; joined = Concat first x axis=1; t = Transpose joined perm=[1,0,2]
    rows = Reshape t [18,4]; p = MatMul rows w; y = Sin p; steps = Reshape y [3,6,3]; z = Exp steps
    output y z";

/// Some way to spread a batch of 6.
pub fn spread(dice: &mut Dice, options: OnnxOptions) -> OnnxOptions {
    let (replicas, micro_batches) = dice.pick(&[(1, 1), (1, 2), (1, 6), (2, 1), (2, 3), (3, 2)]);
    options.stages(dice.pick(&[1, 2, 3])).replicas(replicas).micro_batches(micro_batches)
}

#[test]
fn outputs_and_gradients_are_those_of_the_whole_batch() {
    for text in [&convolutional(), &transformer(), TOTALS, INTERLEAVED] {
        let model = Model::new(text);
        let names = model.trained().into_iter();
        let wanted = Vec::from_iter(names.map(|name| (name, reference::gradient(&model, name))));
        for seed in 0..10 {
            let mut dice = Dice::new(seed);
            let options = spread(&mut dice, on_pod()).host_io(dice.one_in(3));
            println!("{:?}", Vec::from_iter(options.choices()));
            let outputs = model.check(options.clone(), 1e-5).outputs;
            assert!(outputs.iter().map(|output| &output.name).eq(model.outputs()), "{text}");
            let report = model.check(options.grad(true).recompute(dice.one_in(2)), 1e-5);
            for (name, wanted) in &wanted {
                assert_near(&report, &format!("grad_{name}"), wanted, 2e-5, text);
            }
        }
    }
}

#[test]
fn a_mean_loss_divides_by_the_labels_that_count_in_the_whole_batch() {
    let text = "input x f32 [6,3]; input labels i64 [6] [0,-1,-1,2,1,1]
        loss = SoftmaxCrossEntropyLoss x labels ignore_index=-1";
    let model = Model::new(text);
    let rows = model.values["x"].values.chunks(3).zip(&model.values["labels"].values);
    let each = rows.filter(|(_, label)| **label >= 0.0);
    let each =
        each.map(|(x, &label)| x.iter().map(|x| x.exp()).sum::<f64>().ln() - x[label as usize]);
    let report = model.run(on_pod().replicas(3).micro_batches(2));
    assert_near(&report, "loss", &[each.sum::<f64>() / 4.0], 1e-6, text);
}

/// With the `places` 0 to 5 of its samples, from the size of its batch.
fn counting(nodes: &str) -> Model {
    Model::new(&format!(
        "input x f32 [6,6]; input picks i64 [6] 0..6; weight table f32 [6,6]
        weight zero i64 [] [0]; weight one i64 [] [1]; weight six i64 [] [6]
        shape = Shape x; batch = Gather shape zero; places = Range zero batch one; {nodes}"
    ))
}

#[test]
fn a_samples_place_is_in_the_whole_batch_unless_it_indexes_the_batch() {
    let cases = [
        "y = SoftmaxCrossEntropyLoss x places",
        "rows = Gather table places; y = Add x rows",
        "column = Unsqueeze places [1]; y = GatherElements x column axis=1",
        "y = Equal places picks",
        "size = Cast batch to=1; sum = ReduceSum x [0,1]; y = Div sum size",
        "sum = ReduceSum picks [0]; y = Div sum batch",
        "starts = Mul places six; at = Add starts picks; flat = Reshape x [-1]; y = Gather flat at",
        "y = Gather x places",
        "y = Mul x table",
        "weight labels i64 [6] 0..6; y = SoftmaxCrossEntropyLoss x labels",
        "weight state f32 [6,1] [2,2,2,2,2,2]; wide = Expand state shape; y = Add x wide",
    ];
    for nodes in cases {
        let model = counting(nodes);
        let wanted = values(&model.run(on_pod()), "y");
        for options in [on_pod().replicas(3), on_pod().micro_batches(3).replicas(2)] {
            assert_near(&model.run(options), "y", &wanted, 1e-6, nodes);
        }
    }
}

fn layers(count: usize, batch: u64) -> Model {
    let layer =
        |n| format!("weight w{n} f32 [64,64]; m{n} = MatMul x{n} w{n}; x{} = Relu m{n}\n", n + 1);
    Model::new(&format!("input x0 f32 [{batch},64]\n{}", String::from_iter((0..count).map(layer))))
}

fn estimate(model: &Model, options: OnnxOptions) -> Report {
    let sandbox = model.sandbox();
    Workload::open(sandbox.path("m.onnx"))
        .unwrap()
        .onnx(options)
        .estimate(&Simulator::new())
        .unwrap()
}

#[test]
fn equal_layers_are_shared_out_evenly_and_their_stages_overlap() {
    let model = layers(8, 32 * 16);
    let cycles = |report: &Report| report.timing.total.0 as f64;
    let alone = estimate(&model, on_pod().micro_batches(32));
    let piped = estimate(&model, on_pod().micro_batches(32).stages(4));
    let stages = piped.stages();
    assert!(stages.iter().all(|stage| stage.nodes.len() == 4), "{stages:?}");
    // Each stage has a quarter of the work, for 32 rounds of 35.
    let (busiest, least) =
        (stages.iter().map(|x| x.cycles.0).max().unwrap() as f64, cycles(&alone) / 4.0);
    assert!(busiest > least && busiest < 1.25 * least, "{busiest} {least}");
    assert!((cycles(&piped) / busiest - 35.0 / 32.0).abs() < 0.02, "{}", cycles(&piped) / busiest);
    assert_eq!(model.run(on_pod().micro_batches(32).stages(4)).timing, piped.timing);
}

#[test]
fn a_cut_by_hand_names_a_node() {
    let model = layers(3, 4);
    let stages = model.check(on_pod().cut("m2").cut("x1"), 1e-5).stages();
    let nodes = Vec::from_iter(stages.iter().map(|stage| stage.nodes.join(" ")));
    assert_eq!(nodes, ["m0", "x1 m1 x2", "m2 x3"]);
}

#[test]
fn a_loop_stays_in_one_stage() {
    let model = Model::new(
        "input x f32 [6,4]; weight w f32 [4,4]; weight rounds i64 [] [5]
        a = MatMul x w; b = Loop rounds _ a; y = MatMul b w",
    );
    let body = "input i i64 []; input go bool []; input s f32 [n,4]; t = Cos s; output go t";
    let model = model.with("b", "body", body);
    let (whole, split) = (model.run(on_pod()), model.run(on_pod().stages(3).micro_batches(3)));
    assert_near(&split, "y", &values(&whole, "y"), 1e-6, &model.text);
}

#[test]
fn what_cannot_be_done_says_what_would_work() {
    let pod4 = || OnnxOptions::new().machine(small_machine(6).with("ipus", 4).unwrap());
    let mixing =
        |node: &str| Model::new(&format!("input x f32 [6,6]; weight each f32 [6,1]; {node}"));
    let cases = [
        (layers(8, 6), pod4().stages(5), "the machine `pod16`, or at most `stages = 4`"),
        (layers(8, 6), pod4().stages(2).replicas(3), "at most `replicas = 2`"),
        (
            layers(8, 6),
            pod4().micro_batches(4),
            "a batch of 8 or any multiple of 4, or `micro_batches = 3`",
        ),
        (layers(8, 6), pod4().micro_batches(0), "from 1 to"),
        (layers(1, 6), pod4().stages(3), "at most `stages = 2`"),
        (layers(2, 6), pod4().cut("m3"), "`m3`"),
        (layers(2, 6), pod4().cut("m0"), "starts at that node already"),
        (layers(2, 6), pod4().cut("m1").stages(3), "1 cut(s) make 2 stages"),
        (layers(2, 6), pod4().steps(3), "add `train = sgd`"),
        (layers(2, 6), pod4().grad(true).freeze("v*"), "`*` stands for any text"),
        (mixing("y = Softmax x axis=0"), pod4().replicas(2), "mixes the samples"),
        (mixing("t = Transpose x; y = MatMul x t"), pod4().replicas(2), "mixes the samples"),
        (mixing("y = Concat x x axis=0"), pod4().replicas(2), "mixes the samples"),
        (mixing("y = Slice x [-1] [-7] [0] [-1]"), pod4().replicas(2), "mixes the samples"),
        (mixing("y = Slice x [0] [1] [0]"), pod4().replicas(2), "mixes the samples"),
        (mixing("y = Reshape x [9,4]"), pod4().replicas(2), "over several axes"),
        (
            mixing("y = Add x each"),
            pod4().micro_batches(6).grad(true),
            "`each` has weights of its own",
        ),
        (mixing("y = Trilu x"), pod4().replicas(2), "mixes the samples"),
        (mixing("weight d i64 [] [0]; y = CumProd x d"), pod4().replicas(2), "mixes the samples"),
        (
            counting("back = Slice places [-1] [-7] [0] [-1]; y = Gather x back"),
            pod4().replicas(2),
            "mixes the samples",
        ),
        (counting("y = Add places picks"), pod4().replicas(2), "`y` depends on the place"),
        (
            counting("s = Add places picks; y = Cast s to=1"),
            pod4().replicas(2),
            "`y` depends on the place",
        ),
    ];
    for (model, options, advice) in cases {
        let errors = model.try_run(options).expect_err(advice);
        let text = format!("{} {:?} {:?}", errors[0].message, errors[0].notes, errors[0].help);
        assert!(text.contains(advice), "{text}");
    }
}

#[test]
fn a_stage_that_does_not_fit_is_named_with_the_flags_that_would_help() {
    let flags =
        "--machine pod4 --set tiles_per_ipu=2 --set bytes_per_tile=65536 --train adam --stages 2";
    let result =
        layers(4, 512).sandbox().fail(&format!("estimate m.onnx {flags}"), 1, "out-of-memory");
    let text = result.to_string();
    for words in [
        "stage 0 does not fit",
        "--recompute",
        "--micro-batches 2",
        "--stages 4",
        "--precision f16",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_batch_norm_in_training_says_that_its_statistics_are_split() {
    let model = Model::new(
        "input x f32 [6,2,3]; weight g f32 [2]; weight b f32 [2]; weight m f32 [2]; weight v f32 [2]
        y = BatchNormalization x g b m v training_mode=1",
    );
    let warnings = model.run(on_pod().replicas(2)).warnings;
    assert_eq!(Vec::from_iter(warnings.iter().map(|x| x.code)), [Code::SplitStatistics]);
    assert!(model.check(on_pod().stages(1), 1e-5).warnings.is_empty());
}

#[test]
fn the_result_and_the_summary_show_the_chips() {
    let sandbox = layers(4, 8).sandbox();
    let command =
        "estimate m.onnx --machine pod4 --set tiles_per_ipu=8 --stages 2 --micro-batches 2";
    let result = sandbox.json(command);
    assert_eq!(result["stages"][1]["nodes"], serde_json::json!(["m2", "x3", "m3", "x4"]));
    assert_eq!(result["stages"][1]["ipu"], 1);
    let fullest = (0..2).map(|stage| result["stages"][stage]["max_tile_bytes"].as_u64()).max();
    assert_eq!(fullest.flatten(), result["memory"]["max_tile_bytes"].as_u64());
    assert_eq!(result["ipus"][0]["link_bytes_sent"], 8 * 64 * 4);
    assert_eq!(result["ipus"][1]["link_bytes_received"], 8 * 64 * 4);
    let summary = sandbox.succeed(command);
    for words in [
        "a bubble of 1 in 3 rounds",
        "4 from m2",
        "Filling and draining",
        "2 of 4 chips have no work",
    ] {
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn a_model_that_no_one_chip_holds_is_spread_though_it_is_not_split() {
    let small = |ipus| small_machine(1).with("bytes_per_tile", 131_072).unwrap().with("ipus", ipus);
    let (model, on) = (layers(8, 2), |ipus: u32| OnnxOptions::new().machine(small(ipus).unwrap()));
    let sandbox = model.sandbox();
    let workload = |ipus| Workload::open(sandbox.path("m.onnx")).unwrap().onnx(on(ipus));
    assert!(workload(1).estimate(&Simulator::new()).is_err());
    assert!(workload(16).estimate(&Simulator::new()).unwrap().memory.fits);
}

#[test]
fn a_sweep_varies_how_a_model_is_spread() {
    let (sandbox, flags) =
        (layers(4, 8).sandbox(), "m.onnx --machine pod4 --set tiles_per_ipu=8 --train sgd");
    let axes = "--vary stages=2,x --vary micro_batches=4 --vary replicas=2,3";
    let points = &sandbox.json(&format!("sweep {flags} {axes}"))["points"];
    let alone =
        sandbox.json(&format!("estimate {flags} --stages 2 --micro-batches 4 --replicas 2"));
    assert_eq!(points[0]["cycles"], alone["cycles"]["total"]);
    assert!(points[1]["error"].as_str().unwrap().contains("need 6 chips"), "{points}");
    assert!(points[2]["error"].as_str().unwrap().contains("not `x`"), "{points}");
}
