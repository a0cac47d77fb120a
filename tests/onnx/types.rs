//! Half precision, and int64 on a device that has only i32.

use ipusim::{Code, DType};
use prost::Message;

use crate::gradients::CONVOLUTIONAL;
use crate::text::{Model, tensor};
use crate::{half, options, values};

#[test]
fn half_precision_rounds_inside_and_keeps_the_types_outside() {
    let model = Model::new(CONVOLUTIONAL);
    let (full, halved) = (model.check(options(), 1e-6), model.check(half(), 3e-3));
    assert_eq!(halved.outputs[0].dtype, DType::F32);
    assert_ne!(values(&halved, "scores"), values(&full, "scores"));
    let third = Model::new("input x f32 [1] [1]; y = Div x 3").run(half());
    assert_eq!(values(&third, "y"), [1365.0 / 4096.0]);
}

#[test]
fn partials_are_f32() {
    // A sum in f16 would stop at 2048.
    for node in ["ReduceSum x [1]", "MatMul x w"] {
        let text =
            format!("input x f32 [1,4096] 1..1.0001; weight w f32 [4096,1] 1..1.0001; y = {node}");
        let options = half().machine(crate::small_machine(1));
        assert_eq!(values(&Model::new(&text).run(options), "y"), [4096.0]);
    }
}

#[test]
fn the_overflow_warning_names_the_first_node_to_leave_the_range() {
    for (nodes, culprit) in [
        ("a = Add x 1; b = Mul a a; c = Mul b 2; d = Tanh c", "b"),
        ("a = Relu x; b = MatMul a a; c = Mul b b", "b/"),
        ("a = Relu x; b = Mul a 1e5; c = Neg b", "b"),
        ("weight w f32 [2] [1,1e5]; a = Relu x; b = Min a w", "b"),
    ] {
        let model = Model::new(&format!("input x f32 [2,2] 300..400; {nodes}"));
        let sandbox = model.sandbox();
        sandbox.write("x.pb", tensor("x", "f32", &model.values["x"]).encode_to_vec());
        sandbox.succeed("run m.onnx --input x.pb --deny-warnings");
        let result = sandbox.json("run m.onnx --input x.pb --precision f16");
        let [warning] = &result["diagnostics"].as_array().unwrap()[..] else { panic!("{result}") };
        let step = warning["message"].as_str().unwrap().split('`').nth(1).unwrap();
        assert_eq!(warning["code"], "overflow");
        assert_eq!(step.split_inclusive('/').next(), Some(culprit), "{warning}");
    }
}

#[test]
fn an_attention_mask_is_no_overflow() {
    const SCORES: &str = "input x f32 [3] [-90,-90,-500]";
    for mask in [
        "input keep f32 [3] [1,1,0]; drop = Sub 1 keep; mask = Mul drop -3.4028235e38",
        "weight mask f32 [3] [0,0,-3.4028235e38]",
    ] {
        let report =
            Model::new(&format!("{SCORES}; {mask}; s = Add x mask; y = Softmax s")).run(half());
        assert_eq!(values(&report, "y"), [0.5, 0.5, 0.0]);
        assert!(report.warnings.is_empty(), "{}", report.warnings);
    }
    let bounded = Model::new("input x f32 [1] [-60000]; y = Max x -3.4028235e38").run(half());
    assert_eq!(values(&bounded, "y"), [-60000.0]);
}

#[test]
fn clip_in_f16_makes_infinities_finite() {
    let model = Model::new("opset 6; input x f16 [3] [-inf,1,inf]; y = Clip x min=-1e9");
    assert_eq!(values(&model.run(options()), "y"), [-65504.0, 1.0, 65504.0]);
}

#[test]
fn int64_never_wraps_round() {
    for nodes in [
        "y = Add x x",
        "y = Mul x [3]",
        "n = Neg x; y = Sub n x",
        "y = Pow x [2]",
        "y = ReduceSum x",
        "y = ReduceProd x",
        "y = ReduceL1 x",
        "y = ReduceMean x",
        "y = MatMul x x",
        "y = Max x [5000000000]",
        "weight w i64 [2] [1,5000000000]; y = Min x w",
        "y = Add [2000000000] [2000000000]",
        "f = Cast x to=f32; g = Mul f 2; y = Cast g to=i64",
    ] {
        let model = Model::new(&format!("input x i64 [2] [1500000000,1600000000]; {nodes}"));
        let errors = model.try_run(options()).expect_err(nodes);
        assert_eq!(errors[0].code, Code::Unsupported, "{errors}");
    }
}

#[test]
fn int64_that_fits_is_exact_and_slice_bounds_are_clamped() {
    let model = Model::new(
        "input x i64 [3] [1000000001,1000000002,-7]
        s = Slice x [-9223372036854775808] [9223372036854775807]; y = ReduceSum s",
    );
    assert_eq!(values(&model.run(options()), "y"), [1_999_999_996.0]);
}

#[test]
fn empty_reductions_follow_onnx() {
    for (op, wanted) in [("LogSumExp", f64::NEG_INFINITY), ("L1", 0.0), ("Prod", 1.0)] {
        let model = Model::new(&format!("input x f32 [2,0]; y = Reduce{op} x [1]"));
        assert_eq!(values(&model.run(options()), "y"), [wanted; 2]);
    }
}
