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
fn a_sum_past_i32_is_told_in_plain_words() {
    let model = Model::new("input x i64 [3] [1900000000,1100000000,-5]; y = CumSum x [0]");
    let error = &model.try_run(options()).unwrap_err()[0];
    let wanted = "in `y`: the result, or a step on the way, does not fit i32: one is 3000000000";
    assert_eq!(error.message, wanted);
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

/// The values of the last node of a model, or the code of its error.
fn result(text: &str) -> Result<Vec<f64>, Code> {
    let report = Model::new(text).try_run(options()).map_err(|errors| errors[0].code)?;
    Ok(values(&report, "y"))
}

#[test]
fn a_power_of_integers_is_exact_whatever_the_exponents_type() {
    for (base, exponent, wanted) in [
        ("[4097,5001,-30001]", "f32 [] [2]", [16_785_409, 25_010_001, 900_060_001]),
        ("[1290,-73,3]", "f32 [3] [3,5,19]", [2_146_689_000, -2_073_071_593, 1_162_261_467]),
        ("[1999967840,1999967841,16]", "f32 [3] [0.5,0.5,0.25]", [44_720, 44_721, 2]),
        ("[1000001,16777217,7]", "f16 [3] [1.5,1,-1]", [1_000_001_500, 16_777_217, 0]),
        ("[-1,-1,3]", "i32 [3] [16777217,-3,19]", [-1, -1, 1_162_261_467]),
        ("[-1,0,3]", "u8 [3] [255,0,19]", [-1, 1, 1_162_261_467]),
    ] {
        // As inputs, on the device; and as weights, on the host.
        for roles in [["input", "input"], ["input", "weight"], ["weight", "weight"]] {
            for ty in ["i32", "i64"] {
                let [x, e] = roles;
                let text = format!("{x} x {ty} [3] {base}; {e} e {exponent}; y = Pow x e");
                assert_eq!(result(&text), Ok(wanted.map(f64::from).into()), "{text}");
            }
        }
    }
    let past_i32 = "input x i32 [3] [-1,0,1]; weight e i64 [3] [4294967297,4294967296,-4294967296]";
    assert_eq!(result(&format!("{past_i32}; y = Pow x e")), Ok(vec![-1.0, 0.0, 1.0]));
    for (role, base) in [("input", 70_000), ("input", -4), ("weight", 70_000), ("weight", -4)] {
        let text = format!("{role} x i64 [1] [{base}]; weight e f32 [1] [2.5]; y = Pow x e");
        assert_eq!(result(&text), Err(Code::Unsupported), "{text}");
    }
}

#[test]
fn an_exponent_is_not_narrowed_to_a_float_bases_type() {
    for (text, wanted) in [
        ("input x f16 [1] [-1]; input e i32 [1] [2049]", -1.0),
        ("input x f32 [1] [-1]; input e i64 [1] [16777217]", -1.0),
        ("input x f32 [1] [-1]; weight e i64 [] [4294967297]", -1.0),
        ("input x f32 [1] [-1]; input e i64 [1] [16777218]", 1.0),
        // 2¹³·⁰⁰³ is 8209.05, but in f16 the exponent would be 13.
        ("input x f16 [1] [2]; input e f32 [1] [13.003]", 8208.0),
    ] {
        assert_eq!(result(&format!("{text}; y = Pow x e")), Ok(vec![wanted]), "{text}");
    }
}

#[test]
fn other_arithmetic_on_integers_is_exact_or_unsupported() {
    const REFUSED: Result<&[i32], Code> = Err(Code::Unsupported);
    for (given, node, wanted) in [
        // The squares add up to one less than 19,603².
        ("i32 [2] [19602,198]", "ReduceL2 x", Ok(&[19_602][..])),
        ("i64 [2] [19602,198]", "ReduceL2 x", Ok(&[19_602])),
        ("i32 [2] [16777217,0]", "ReduceL2 x", REFUSED),
        ("i32 [2] [24154952,0]", "ReduceLogSum x", REFUSED),
        ("i64 [2] [16777217,0]", "ReduceLogSumExp x", REFUSED),
        ("i8 [3] [100,101,105]", "ReduceMean x", Ok(&[102])),
        ("i32 [2] [16777217,16777221]", "ReduceMean x", Ok(&[16_777_219])),
        ("i32 [2] [1500000000,1500000000]", "ReduceMean x", REFUSED),
        ("i32 [2] [16777217,-2]", "ReduceL1 x", Ok(&[16_777_219])),
        ("i32 [2] [4097,2]", "ReduceSumSquare x", Ok(&[16_785_413])),
        ("i32 [2] [4097,4099]", "ReduceProd x", Ok(&[16_793_603])),
        ("i32 [2] [16777216,16777217]", "ReduceMax x", Ok(&[16_777_217])),
        ("i32 [2] [16777216,16777217]", "ArgMax x", Ok(&[1])),
        ("i32 [2] [4097,2]", "MatMul x x", Ok(&[16_785_413])),
        ("u32 [1,1] [3]", "Gemm x x alpha=-1.0", REFUSED),
        ("i32 [1] [-300]", "LeakyRelu x", REFUSED),
        ("i64 [1] [1]", "Pad x [0,1] [16777217]", Ok(&[1, 16_777_217])),
        ("i64 [1] [1]", "Clip x [16777217] [16777219]", Ok(&[16_777_217])),
        ("i64 [1] [-50331652]", "Mod x [16777217]", Ok(&[16_777_216])),
        ("i64 [1] [50331651]", "Div x [3]", Ok(&[16_777_217])),
    ] {
        let wanted = wanted.map(|x| Vec::from_iter(x.iter().copied().map(f64::from)));
        assert_eq!(result(&format!("input x {given}; y = {node}")), wanted, "{node} of {given}");
    }
}

#[test]
fn sign_keeps_a_nan() {
    for given in ["input x f32", "input x f16", "weight x f32"] {
        let signs = result(&format!("{given} [4] [nan,-2,0,inf]; y = Sign x")).unwrap();
        assert!(signs[0].is_nan() && signs[1..] == [-1.0, 0.0, 1.0], "{given}: {signs:?}");
    }
}
