//! What a compiler would do: folding, fusion, patterns, work in place, and layouts for weights.

use ipusim::{OnnxOptions, Report, Simulator, StepKind, load_onnx};

use crate::gradients::CONVOLUTIONAL;
use crate::text::Model;
use crate::{compute_steps, half, options, values};

fn uses(report: &Report, codelet: &str) -> bool {
    report.timing.steps.iter().flat_map(|step| step.codelets.keys()).any(|x| x.contains(codelet))
}

#[test]
fn a_chain_is_one_step_with_the_names_of_its_nodes() {
    let model = Model::new(
        "input x f32 [64,64]; weight b f32 [64]; s = Add x b; g = Sigmoid s; y = Mul s g",
    );
    let (fused, apart) = (model.check(options(), 1e-6), model.run(options().unfused()));
    assert_eq!(compute_steps(&fused), ["s+g+y"]);
    assert_eq!(compute_steps(&apart), ["s", "g", "y"]);
    assert_eq!(values(&fused, "y"), values(&apart, "y"));
}

#[test]
fn shape_arithmetic_constants_and_dead_nodes_take_no_steps() {
    let model = Model::new(
        "input x f32 [2,3,2] [1,2,3,4,5,6,7,8,9,10,11,12]; weight w f32 [1] [4]
        s = Shape x; n = Gather s [1]; twice = Mul n [2]; to = Concat [-1] twice axis=0
        r = Reshape x to; root = Sqrt w; dead = Exp x; y = Mul r root",
    );
    let report = model.run(options());
    assert_eq!(compute_steps(&report), ["y"]);
    assert_eq!(report.outputs[0].shape, [2, 6]);
    assert_eq!(values(&report, "y"), Vec::from_iter((1..=12).map(|x| f64::from(2 * x))));
}

#[test]
fn spellings_of_gelu_are_recognised_and_look_alikes_are_not() {
    let tanh = "p = Pow x 3; q = Mul p 0.044715; r = Add x q; s = Mul r 0.7978845608; e = Tanh s";
    for (gate, codelet) in [
        ("s = Div x 1.4142135; e = Erf s", Some("gelu_erf(_1)")),
        ("s = Mul 0.70710678 x; e = Erf s", Some("gelu_erf(_1)")),
        (tanh, Some("gelu(_1)")),
        ("s = Div x 1.41; e = Erf s", None),
    ] {
        for product in ["h = Mul x a; y = Mul h 0.5", "h = Mul x 0.5; y = Mul h a"] {
            let text = format!("input x f32 [99] -5..5; {gate}; a = Add e 1; {product}");
            let report = Model::new(&text).check(options(), 1e-6);
            assert_eq!(uses(&report, codelet.unwrap_or("gelu")), codelet.is_some(), "{text}");
        }
    }
}

#[test]
fn half_precision_takes_the_quick_gelu() {
    let model = Model::new("input x f32 [999] -5..5; y = Gelu x");
    assert!(uses(&model.check(half(), 2e-3), "gelu(f16(_1))"));
}

#[test]
fn an_input_that_is_cast_is_laid_out_by_its_reader() {
    let model = Model::new("input x f32 [40,64]; weight w f32 [64,48]; y = MatMul x w");
    let steps = compute_steps(&model.check(half(), 5e-3)).join(" ");
    assert!(steps.contains("cast(x)") && !steps.contains("rearrange"), "{steps}");
}

#[test]
fn three_projections_are_one_product() {
    const GIVEN: &str = "input x f32 [2,5,8]; weight wq f32 [8,6]; weight wk f32 [8,3]
        weight wv f32 [8,4]; weight bq f32 [6]; weight bk f32 [3]; weight bv f32 [4]
        q = MatMul x wq; a = Add bq q; k = MatMul x wk; b = Add k bk; v = MatMul x wv";
    for (rest, sums) in [("c = Add v bv; output a b c k", "a+b+c"), ("output a b v", "a")] {
        let model = Model::new(&format!("{GIVEN}; {rest}"));
        let report = model.check(options(), 1e-5);
        let planned = report.timing.steps.iter().filter(|step| step.plan.is_some());
        assert_eq!(Vec::from_iter(planned.map(|step| &*step.name)), ["q+k+v/convolve"]);
        assert!(compute_steps(&report).contains(&sums), "{rest}");
    }
}

#[test]
fn a_spelt_out_layer_norm_costs_what_the_op_does() {
    const GIVEN: &str = "input x f32 [8,8] 3..5; weight g f32 [8]; weight b f32 [8]";
    let spelt = |axis: i64, more: &str| {
        let text = format!(
            "{GIVEN}; m = ReduceMean x [-1]; c = Sub x m; p = Pow c 2; v = ReduceMean p [{axis}]
            e = Add v 1e-5; s = Sqrt e; w = Div c s; t = Mul w g; y = Add t b; {more}"
        );
        Model::new(&text).check(options(), 1e-5)
    };
    let op = Model::new(&format!("{GIVEN}; y = LayerNormalization x g b")).check(options(), 1e-5);
    assert_eq!(spelt(-1, "").timing.total, op.timing.total);
    assert!(uses(&spelt(-1, "output y c s"), "InverseStdDeviation"));
    assert!(!uses(&spelt(0, ""), "InverseStdDeviation"));
}

#[test]
fn a_dead_value_is_overwritten_and_a_live_one_is_not() {
    const BYTES: u64 = 4 * 256 * 256;
    let peak = |rest: &str| {
        let model = Model::new(&format!("input x f32 [256,256]; {rest}"));
        model.check(options(), 1e-5).memory.total_bytes.0
    };
    assert!(peak("y = Relu x; output y x") >= peak("y = Relu x") + BYTES);
    assert!(peak("y = Softmax x; output y x") >= peak("y = Softmax x") + BYTES);
    // Each of these would give wrong values in place.
    peak("t = Transpose x perm=[1,0]; y = Add x t");
    peak("t = Transpose x perm=[1,0]; r = Relu x; y = MatMul r t");
    peak("t = Slice x [0] [1] [0] [1]; y = Sub x t");
}

#[test]
fn weights_are_laid_out_for_their_reader_through_a_transposition() {
    let moved = |nodes: &str| {
        let model = Model::new(&format!("input x f32 [1,256]; weight w f32 [256,256]; {nodes}"));
        let steps = model.check(options(), 1e-5).timing.steps.into_iter();
        steps.filter(|x| x.kind == StepKind::Exchange).map(|x| x.bytes.unwrap().0).sum::<u64>()
    };
    let plain = moved("y = MatMul x w");
    assert!(plain < 4 * 256 * 256 / 8, "{plain}");
    assert_eq!(moved("t = Transpose w perm=[1,0]; y = MatMul x t"), plain);
}

#[test]
fn an_estimate_gives_the_figures_of_a_run_and_every_step_has_a_nodes_name() {
    let model = Model::new(CONVOLUTIONAL);
    for options in [options(), options().grad(true), crate::half()] {
        let path = model.sandbox();
        let graph = load_onnx(path.path("m.onnx"), &options.clone().skip_values(true)).unwrap();
        let (estimate, run) = (Simulator::new().estimate(graph).unwrap(), model.run(options));
        assert_eq!((estimate.timing, estimate.memory), (run.timing, run.memory));
    }
    for step in compute_steps(&model.run(OnnxOptions::new())) {
        let first = step.split(['/', '+']).next().unwrap();
        assert!(model.graph.node.iter().any(|node| node.name == first), "{step}");
    }
}

#[test]
fn an_output_may_be_an_input_a_weight_or_another_output() {
    Model::new(
        "input x f32 [3]; weight w f32 [3]; a = Identity x; b = Neg w; c = Relu x; d = Identity c
        e = Expand w [2,3]; output x w a b c d e",
    )
    .check(options(), 0.0);
}

#[test]
fn nodes_may_come_in_any_order_and_chains_may_be_long() {
    const LEN: usize = 3000;
    for (step, wanted) in [("Add @ 1", [3001.0, 3002.0]), ("Slice @ [1] [-3] [0] [-1]", [1.0, 2.0])]
    {
        let nodes = (1..=LEN)
            .rev()
            .map(|at| format!("v{at} = {}\n", step.replace('@', &format!("v{}", at - 1))));
        let text = format!("input v0 f32 [2] [1,2]; output v{LEN}; {}", String::from_iter(nodes));
        assert_eq!(values(&Model::new(&text).run(options()), &format!("v{LEN}")), wanted);
    }
}

#[test]
fn a_view_of_many_views_is_copied_before_it_grows_too_deep() {
    for step in [
        "a@ = Transpose v# perm=[1,0]; v@ = Reshape a@ [2,3]",
        "a@ = Concat v# v0 axis=1; v@ = Slice a@ [1] [4] [1] [1]",
    ] {
        let nodes = (1..=300).map(|at: u32| {
            step.replace('@', &at.to_string()).replace('#', &(at - 1).to_string()) + "\n"
        });
        Model::new(&format!("input v0 f32 [2,3]; {}", String::from_iter(nodes)))
            .check(options(), 0.0);
    }
}
