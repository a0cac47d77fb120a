//! A model that is wrong gets an error that names the cause, and never a panic.

use ipusim::{Code, Simulator, load_onnx};

use crate::gradients::CONVOLUTIONAL;
use crate::options;
use crate::sandbox::Sandbox;
use crate::support::Dice;
use crate::text::Model;

#[test]
fn a_file_that_is_no_model() {
    let (sandbox, whole) = (Sandbox::new(), Model::new(CONVOLUTIONAL).bytes());
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (&whole[..whole.len() / 2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04", "zip"),
        (&Model::new("").bytes(), "no outputs"),
    ] {
        sandbox.write("m.ONNX", bytes);
        let result = sandbox.fail("run m.ONNX", 2, "syntax").to_string();
        assert!(result.contains(cause) && result.contains("m.ONNX"), "{result}");
    }
    sandbox.fail("run absent.onnx", 2, "io");
}

#[test]
fn a_model_that_is_wrong_or_unsupported() {
    use Code::*;
    for (nodes, code, cause) in [
        ("a = Add x b; b = Relu a", BadValue, "cycle through `b` and `a`"),
        ("y = Add x lost", UnknownName, "`lost` is missing"),
        ("y = Relu x; output z", UnknownName, "output `z` is missing"),
        ("y = Relu x; y = Neg x", BadValue, "more than once"),
        ("input x f32 [2,3]; y = Neg x", BadValue, "input `x` is defined more than once"),
        ("weight w f32 [1]; weight w f32 [1]; y = Neg w", BadValue, "initializer `w` is defined"),
        ("y = Add x", BadValue, "input number 2 is missing"),
        ("y = Relu x x", BadValue, "at most 1"),
        ("a = Det x; b = Relu a; c = RoiAlign b; d = Det c", Unsupported, "ops: Det, RoiAlign"),
        ("a = NonZero x; y = Det a", Unsupported, "Det, NonZero (its shape depends on data"),
        ("y = Unique x", Unsupported, "static shapes"),
        ("y = Einsum x x equation=ij,jk", BadValue, "`ij,jk` does not fit"),
        ("y = SequenceConstruct x", BadType, "is not a tensor"),
        ("opset 6; y = Add x x", Unsupported, "Add (in opset 6)"),
        ("opset 99; y = Relu x", Unsupported, "opset 99"),
        ("y = Relu x alpha=0.5", Unsupported, "attribute `alpha`"),
        ("y = Gelu x approximate=sigmoid", Unsupported, "`sigmoid`"),
        ("y,z = Relu x", Unsupported, "output `z`"),
        ("y = Cast x to=f64", Unsupported, "double"),
        ("y = Cast x to=string", Unsupported, "string"),
        ("weight t bool [] [1]; y = Dropout x 1.5 t", BadValue, "`ratio` is 1.5"),
        ("n = ArgMax x axis=1 keepdims=0; y = Reshape x n", Unsupported, "static shapes"),
        ("y = Softmax x axis=0.5", BadType, "`axis` must be an integer"),
        ("y = Softmax x axis=2", BadValue, "axis 2"),
        ("y = Add x [1,2,3]", BadType, "one type"),
        ("y = MatMul x x", BadShape, "node `y` (MatMul): cannot multiply"),
        ("y = Reshape x [4,-1]", BadShape, "cannot reshape"),
        ("y = Slice x [0] [1] [0] [0]", BadValue, "step is 0"),
        ("y = Gather x [2]", IndexOutOfRange, "index 2"),
        ("input at i64 [1] [2]; y = Gather x at", IndexOutOfRange, "index 2"),
        ("y = Expand x [1000000000,1000000000,1,1]", Limit, "elements"),
    ] {
        let model = Model::new(&format!("input x f32 [2,3]; {nodes}"));
        let errors = model.try_run(options()).expect_err(nodes);
        assert_eq!((errors.len(), errors[0].code), (1, code), "{errors}");
        assert!(errors[0].message.contains(cause), "{errors}");
    }
}

/// Whether the bytes are a model that can be estimated.
fn is_accepted(sandbox: &Sandbox, bytes: &[u8], grad: bool) -> bool {
    sandbox.write("m.onnx", bytes);
    let graph = load_onnx(sandbox.path("m.onnx"), &options().grad(grad).skip_values(true));
    graph.is_ok_and(|graph| Simulator::new().estimate(graph).is_ok())
}

#[test]
fn no_truncation_is_accepted_and_no_damage_panics() {
    let (sandbox, whole) = (Sandbox::new(), Model::new(CONVOLUTIONAL).bytes());
    assert!(is_accepted(&sandbox, &whole, false));
    for len in 0..whole.len() {
        assert!(!is_accepted(&sandbox, &whole[..len], false), "{len}");
    }
    for seed in 0..500 {
        let (dice, mut bytes) = (&mut Dice::new(seed), whole.clone());
        bytes[dice.below(whole.len() as u64) as usize] = dice.pick(&[0, 1, 2, 7, 0x7f, 0xff]);
        is_accepted(&sandbox, &bytes, dice.one_in(4));
    }
}

#[test]
fn no_shape_type_or_number_makes_an_op_panic() {
    const NODES: &str = "Add a b | Pow a b | Mod a b | Where c a b | PRelu a b | Clip a b b \
        | ArgMax a axis=# | Softmax a axis=# | ReduceMean a [#] | ReduceMax a [#,#] | ReduceL2 a \
        | ReduceLogSumExp a [#] | ReduceProd a [#] | MatMul a b | Gemm a b b transA=# \
        | Conv a b group=# | Conv a a strides=[#] pads=[#,#] | ConvTranspose a a strides=[#] \
        | ConvTranspose a a output_shape=[#] pads=[#,#] | Conv a a auto_pad=SAME_LOWER \
        | MaxPool a kernel_shape=[#] pads=[#,#] ceil_mode=1 | GlobalMaxPool a | LRN a size=# \
        | AveragePool a kernel_shape=[#] strides=[#] dilations=[#] | GlobalAveragePool a \
        | BatchNormalization a b b b b training_mode=# | LayerNormalization a b axis=# \
        | InstanceNormalization a b b | GroupNormalization a b b num_groups=# | Trilu a [#] \
        | RMSNormalization a b | Concat a b axis=# | Expand a [#,#] | Flatten a axis=# \
        | Gather a b axis=# | Gather a [#,#] | Pad a [#,#] | Pad a [#,#,#,#] mode=reflect \
        | Pad a [#,#] mode=wrap | Reshape a [#,#] | Slice a [#] [#] [#] [#] | Split a [#] \
        | Squeeze a [#] | Unsqueeze a [#] | Tile a [#] | Tile a [#,#] | Transpose a perm=[#,#] \
        | Range [#] [#] [#] | ConstantOfShape [#,#] | Shape a start=# end=# | Cast a to=# \
        | GatherElements a b axis=# | GatherND a b batch_dims=# | ScatterND a b a | OneHot a [#] b \
        | ScatterElements a b a axis=# reduction=mul | Resize a _ _ [#,#] mode=cubic antialias=# \
        | Resize a _ b | Resize a b _ [#] coordinate_transformation_mode=tf_crop_and_resize \
        | CumSum a [#] exclusive=# | CumProd a [#] reverse=# | Einsum a b equation=...i,ii->... \
        | Einsum a b equation=ab,bc | DepthToSpace a blocksize=# | SpaceToDepth a blocksize=# \
        | Attention a a a c q_num_heads=# kv_num_heads=# | RotaryEmbedding a b b num_heads=# \
        | Attention a b b _ a a [#] q_num_heads=1 kv_num_heads=1 | CausalConvWithState a b \
        | LinearAttention a a b q_num_heads=# kv_num_heads=# update_rule=linear | RNN a b b \
        | SoftmaxCrossEntropyLoss a [#,#] ignore_index=# | LpNormalization a axis=# | Hardmax a \
        | TopK a [#] axis=# largest=# | LSTM a b b | Bernoulli a seed=1.0 \
        | RandomUniform shape=[#,#] seed=1.0 \
        | QuantizeLinear a b axis=# block_size=# | DequantizeLinear a 0.5 b axis=# | NonZero a \
        | DynamicQuantizeLinear a | MatMulInteger a b a | ConvInteger a b _ b | BitwiseNot a \
        | BitShift a b direction=LEFT | Shrink a | Asinh a | EyeLike a k=# | GridSample a b \
        | AffineGrid a [#,#,#,#] | DFT a [#] [#] inverse=# onesided=# | STFT a [#] _ [#] \
        | HannWindow [#] | Col2Im a [#] [#] | MaxUnpool a b kernel_shape=[#] | Compress a c \
        | LpPool a kernel_shape=[#] p=# | CenterCropPad a [#] | ReverseSequence a [#,#] \
        | TensorScatter a b [#,#] axis=# | MeanVarianceNormalization a axes=[#]";
    const NUMBERS: [i64; 14] = [0, 0, 1, 1, 1, 2, 2, 3, -1, -2, 9, 1 << 41, i64::MAX, i64::MIN];
    let (nodes, mut accepted) = (Vec::from_iter(NODES.split('|')), 0);
    for seed in 0..8000 {
        let dice = &mut Dice::new(seed);
        let (mut text, ty) =
            (String::new(), dice.pick(&["f32", "f32", "f16", "i64", "u8", "bool"]));
        for (name, ty) in [("a", ty), ("b", if dice.one_in(6) { "i32" } else { ty }), ("c", "bool")]
        {
            let shape =
                Vec::from_iter((0..dice.below(4)).map(|_| dice.pick(&["0", "1", "2", "2"])));
            let role = dice.pick(&["input", "input", "weight"]);
            text += &format!("{role} {name} {ty} [{}] 0..2; ", shape.join(","));
        }
        text += &format!("y = {}", dice.pick(&nodes));
        while text.contains('#') {
            text = text.replacen('#', &dice.pick(&NUMBERS).to_string(), 1);
        }
        let options = if dice.one_in(3) { crate::half() } else { options() }.grad(dice.one_in(3));
        let run = std::panic::AssertUnwindSafe(|| Model::new(&text).try_run(options).is_ok());
        accepted += u32::from(std::panic::catch_unwind(run).expect(&text));
    }
    assert!(accepted > 700, "{accepted}");
}
