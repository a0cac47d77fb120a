//! `--grad`, against differences of the reference.

use ipusim::{Code, OnnxOptions};

use crate::support::Dice;
use crate::text::Model;
use crate::{assert_near, half, options, reference, values};

pub const CONVOLUTIONAL: &str = "
    input image f32 [2,3,8,8]
    weight kernel1 f32 [4,3,3,3] -0.4..0.4; weight kernel2 f32 [4,1,3,3]; weight bias2 f32 [4]
    weight gamma f32 [4]; weight beta f32 [4]; weight mean f32 [4]; weight variance f32 [4] 0.5..2
    weight matrix f32 [5,4]; weight bias f32 [5]
    conv1 = Conv image kernel1 pads=[1,1,1,1]
    norm = BatchNormalization conv1 gamma beta mean variance
    relu = Relu norm
    pool = MaxPool relu kernel_shape=[2,2] strides=[2,2]
    conv2 = Conv pool kernel2 bias2 pads=[1,1,1,1] group=4
    skip = Add conv2 pool
    clip = Clip skip 0 6
    average = GlobalAveragePool clip
    features = Flatten average
    logits = Gemm features matrix bias transB=1
    scores = LogSoftmax logits";

pub const TRANSFORMER: &str = "
    input ids i64 [2,4] 0..6; input mask f32 [2,1,1,4] [0,0,0,0,0,0,-100,-100]
    weight table f32 [6,8]; weight gamma f32 [8]; weight beta f32 [8]; weight probe f32 [2,4,8]
    weight wq f32 [8,8]; weight wk f32 [8,8]; weight wv f32 [8,8]
    weight up f32 [8,12]; weight down f32 [12,8]
    x = Gather table ids; n = LayerNormalization x gamma beta
    q1 = MatMul n wq; q2 = Reshape q1 [2,4,2,4]; q = Transpose q2 perm=[0,2,1,3]
    k1 = MatMul n wk; k2 = Reshape k1 [2,4,2,4]; k = Transpose k2 perm=[0,2,3,1]
    v1 = MatMul n wv; v2 = Reshape v1 [2,4,2,4]; v = Transpose v2 perm=[0,2,1,3]
    s1 = MatMul q k; s2 = Div s1 2; s3 = Add s2 mask; s = Softmax s3
    a1 = MatMul s v; a2 = Transpose a1 perm=[0,2,1,3]; a = Reshape a2 [2,4,8]; r = Add x a
    h = MatMul r up; g1 = Div h 1.4142135; g2 = Erf g1; g3 = Add g2 1; g4 = Mul h g3; g = Mul g4 0.5
    d = MatMul g down; t = Add r d
    m = ReduceMean t [-1]; c = Sub t m; p = Pow c 2; u = ReduceMean p [-1]; e = Add u 1e-5
    o = Sqrt e; w = Div c o; y = Mul w probe";

/// Holds the outputs and every gradient to the reference, with each of the options.
fn check_gradients(text: &str, runs: &[(OnnxOptions, f64)]) {
    let model = Model::new(text);
    let wanted = model.trained().into_iter().map(|name| (name, reference::gradient(&model, name)));
    let wanted = Vec::from_iter(wanted);
    for (options, tolerance) in runs {
        let report = model.check(options.clone().grad(true), *tolerance);
        assert_eq!(report.outputs.len(), model.outputs().count() + wanted.len(), "{text}");
        for (name, wanted) in &wanted {
            let gradient = format!("grad_{name}");
            assert_eq!(report.values(&gradient).unwrap().shape(), model.values[*name].sizes());
            assert_near(&report, &gradient, wanted, *tolerance, text);
        }
    }
}

#[test]
fn a_convolutional_network_and_a_transformer_block() {
    for text in [CONVOLUTIONAL, TRANSFORMER] {
        check_gradients(text, &[(options(), 1e-5), (OnnxOptions::new(), 1e-5), (half(), 3e-2)]);
    }
}

#[test]
fn each_op() {
    const GIVEN: &str = "
        input x f32 [2,4,3,5] -2..2; input p f32 [3,5] 0.5..2; input at i64 [2,3] -4..4
        weight row f32 [5]; weight g f32 [4]; weight b f32 [4]; weight w f32 [6,2,2,3]
        weight m f32 [4,5,2]; weight low f32 [] [-0.5]; weight high f32 [] [1]";
    const CASES: &str = "
        Neg x | Abs x | Exp x | Sin x | Cos x | Tanh x | Erf x | Relu x | LeakyRelu x | Elu x
        Sigmoid x | Softplus x | HardSwish x | Gelu x | Gelu x approximate=tanh | Identity x
        Sqrt p | Log p | Reciprocal p | Pow p x | Pow x 3 | Pow p -0.5 | Add x row | Sub row x
        Mul x x | Div x p | Min x p | Max row x | PRelu x row | Clip x low high
        ReduceSum x [0,2] | ReduceMean x [1,-1] keepdims=0 | ReduceL1 x [3] | ReduceL2 x [1]
        ReduceMax x [2] | ReduceProd x [1] | ReduceLogSumExp x [0,3] | GlobalAveragePool x
        Softmax x axis=1 | LogSoftmax x | InstanceNormalization x g b | RMSNormalization x row
        LayerNormalization x p row axis=2 | GroupNormalization x g b num_groups=2
        BatchNormalization x g b g b training_mode=1 | MatMul x m
        Gemm p p row transA=1 alpha=0.5 beta=2.0
        Conv x w group=2 strides=[2,1] pads=[1,2,1,2] dilations=[1,2]
        MaxPool x kernel_shape=[2,3] pads=[1,1,1,1]
        AveragePool x kernel_shape=[3,2] strides=[1,2] pads=[1,1,1,1]
        Gather x at axis=1 | Gather x [2,0] axis=2 | Transpose x perm=[2,0,3,1] | Flatten x
        Expand p [2,3,5] | Concat x x axis=2 | Slice x [4] [0] [3] [-3] | Pad x [0,1,0,2,1,0,0,-1]";
    for case in CASES.split(['\n', '|']).filter(|case| !case.trim().is_empty()) {
        // Through a sine, so that each element of the result has a gradient of its own.
        check_gradients(&format!("{GIVEN}; y = {case}; z = Sin y"), &[(options(), 3e-5)]);
    }
}

#[test]
fn random_graphs_on_random_machines() {
    const STEPS: &str = "Tanh @ | Gelu @ | Sin @ | Sigmoid @ | Add @ @ | Sub @ @ | Mul @ @ \
        | Add @ row | MatMul @ @ | MatMul @ w | Softmax @ axis=1 | Transpose @ perm=[0,2,1] \
        | LayerNormalization @ row row epsilon=0.5 | Gather @ at axis=2 | Identity @ \
        | Gather @ [3,2,1,0] axis=1";
    for seed in 0..40 {
        let (dice, mut text) = (&mut Dice::new(seed), String::new());
        let (count, steps) = (2 + dice.below(9), Vec::from_iter(STEPS.split('|')));
        for made in 1..=count {
            let mut step = dice.pick(&steps).to_owned();
            while step.contains('@') {
                step = step.replacen('@', &format!("v{}", made - 1 - dice.below(made.min(3))), 1);
            }
            text += &format!("v{made} = {step}\n");
        }
        text +=
            "input v0 f32 [2,4,4]; input at i64 [4] 0..4; weight w f32 [4,4]; weight row f32 [4]";
        text += &format!("; output v{count} v{}", dice.below(count));
        let options = options().machine(dice.machine());
        Model::new(&text).check(options.clone(), 1e-4);
        check_gradients(&text, &[(options, 1e-4)]);
    }
}

#[test]
fn clip_gives_nothing_on_a_bound_and_reduce_l1_nothing_at_zero() {
    let gradient = |node: &str, options: OnnxOptions| {
        let model = Model::new(&format!("input x f32 [6] [-3,-1,0,0.1,2,3]; {node}"));
        values(&model.run(options.grad(true)), "grad_x")
    };
    for options in [options(), half()] {
        for (node, wanted) in [
            ("y = Clip x -1 2", [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]),
            ("y = Clip x _ 0.1", [1.0, 1.0, 1.0, 0.0, 0.0, 0.0]),
            ("opset 1; y = Clip x min=0.0 consumed_inputs=[0]", [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]),
            ("opset 6; y = Clip x min=-1.0 max=2.0", [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]),
            ("y = ReduceL1 x [0] keepdims=0", [-1.0, -1.0, 0.0, 1.0, 1.0, 1.0]),
            ("opset 1; y = ReduceL1 x axes=[0]", [-1.0, -1.0, 0.0, 1.0, 1.0, 1.0]),
        ] {
            assert_eq!(gradient(node, options.clone()), wanted, "{node}");
        }
    }
}

/// The figures are those of PyTorch 2.16, with which `cargo xtask pytorch ties` compares more.
#[test]
fn ties_are_settled_as_in_pytorch() {
    for (given, node, wanted) in [
        ("[1,1,2,2] [1,3,3,3]", "GlobalMaxPool x", &[0.0, 1.0, 0.0, 0.0][..]),
        ("[1,1,2,2] [0,0,0,0]", "MaxPool x kernel_shape=[2,2]", &[1.0, 0.0, 0.0, 0.0]),
        ("[1,1,4] [1,3,3,3]", "MaxPool x kernel_shape=[2] pads=[1,1]", &[1.0, 2.0, 1.0, 1.0]),
        (
            "[1,1,4] [-inf,-inf,nan,7]",
            "MaxPool x kernel_shape=[2] strides=[2]",
            &[1.0, 0.0, 1.0, 0.0],
        ),
        ("[1,4] [1,3,3,0]", "ReduceMax x", &[0.0, 0.5, 0.5, 0.0]),
        ("[2,2] [0,0,0,2]", "ReduceL2 x [1]", &[0.0, 0.0, 0.0, 1.0]),
        ("[4] [0,1,2,nan]", "Max x 1", &[0.0, 0.5, 1.0, 1.0]),
        ("[4] [0,1,2,nan]", "Min 1 x", &[1.0, 0.5, 0.0, 1.0]),
        ("[3] [-1,0,1]", "Pow 0 x", &[f64::NEG_INFINITY, 0.0, 0.0]),
        ("[2] [-3,3]", "HardSwish x", &[0.0, 1.0]),
        ("[2] [0,nan]", "Sign x", &[0.0, 0.0]),
    ] {
        let model = Model::new(&format!("input x f32 {given}; y = {node}"));
        for options in [options(), half()] {
            assert_eq!(values(&model.run(options.grad(true)), "grad_x"), wanted, "{node}");
        }
    }
}

#[test]
fn a_nan_survives_the_gradient_of_clip() {
    let model =
        Model::new("input x f32 [2] [5,5]; input k f32 [2] [nan,1]; c = Clip x 0 1; y = Mul c k");
    let gradient = values(&model.run(options().grad(true)), "grad_x");
    assert!(gradient[0].is_nan() && gradient[1] == 0.0, "{gradient:?}");
}

#[test]
fn the_loss_is_the_named_output_or_all_that_are_floats() {
    let model = Model::new(
        "input x f32 [2]; weight unused f32 [2]; a = Mul x 2; b = Mul x 3; c = ArgMax x; output a b c",
    );
    assert_eq!(values(&model.run(options().grad(true)), "grad_x"), [5.0, 5.0]);
    let report = model.run(options().loss("b"));
    assert_eq!(values(&report, "grad_x"), [3.0, 3.0]);
    assert_eq!(values(&report, "grad_unused"), [0.0, 0.0]);
    assert_eq!(model.try_run(options().loss("c")).unwrap_err()[0].code, Code::BadType);
    assert_eq!(model.try_run(options().loss("d")).unwrap_err()[0].code, Code::UnknownName);
}
