//! Models that are odd, but that onnxruntime runs.

use ipusim::Code;
use prost::Message;

use crate::reference::Values;
use crate::text::{Model, tensor};
use crate::{options, values};

#[test]
fn what_no_output_needs_is_not_checked() {
    for dead in [
        "a = NonZero x; b = Relu a",
        "a = Relu x unknown=1",
        "weight w f32 [5]; a = Add x w",
        "input words string [n]; a = StringNormalizer words",
        "input words string [2] [0,0]; a = StringNormalizer words",
    ] {
        let model = Model::new(&format!("input x f32 [2] [-1,2]; {dead}; y = Relu x"));
        for options in [options(), options().grad(true)] {
            assert_eq!(values(&model.run(options), "y"), [0.0, 2.0], "{dead}");
        }
    }
    let live = Model::new("input x f32 [2]; a = NonZero x; b = Det x; y = Relu b");
    assert_eq!(live.try_run(options()).unwrap_err()[0].message, "unsupported ops: Det");
}

#[test]
fn one_error_lists_every_node_that_is_refused() {
    let refusal = |nodes: &str| {
        let text = format!("input x f32 [2,2]; a = Relu x odd=1; b = Neg x even=2; {nodes}");
        let errors = Model::new(&text).try_run(options()).unwrap_err();
        assert_eq!(errors.len(), 1);
        (errors[0].message.clone(), errors[0].notes.join("\n"))
    };
    let (message, notes) = refusal("y = Add a b");
    assert!(message.contains("`odd`") && notes.contains("`even`"), "{message}\n{notes}");
    let (message, notes) = refusal("c = Det x; d = Relu c; y = Sum a b d");
    assert_eq!(message, "unsupported ops: Det");
    assert!(notes.contains("`odd`") && notes.contains("`even`"), "{notes}");
}

#[test]
fn each_dimension_named_minus_one_has_a_size_of_its_own() {
    let mut model = Model::new("input x f32 [a,a]; y = Relu x");
    let declared = model.graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    for dim in &mut declared.shape.as_mut().unwrap().dim {
        dim.dim_param = Some("-1".to_owned());
    }
    let (sandbox, x) = (model.sandbox(), Values { shape: vec![2, 3], values: vec![1.0; 6] });
    sandbox.write("x.pb", tensor("x", "f32", &x).encode_to_vec());
    for (command, shape) in [
        ("run m.onnx --input x.pb", [2, 3]),
        ("estimate m.onnx --param x.0=4 --param x.1=5", [4, 5]),
        ("estimate m.onnx --param=-1=6", [6, 6]),
    ] {
        assert_eq!(sandbox.json(command)["outputs"][0]["shape"], serde_json::json!(shape));
    }
}

/// The figures are those of onnxruntime 1.32.
#[test]
fn a_pooling_kernel_may_pass_its_input() {
    const COUNTED: &str = "AveragePool x count_include_pad=1";
    for (opset, op, window, wanted) in [
        (19, "MaxPool x", "[4] strides=[2]", Some(&[9.0][..])),
        (19, "MaxPool x", "[7] strides=[7] ceil_mode=1", Some(&[9.0])),
        (19, "MaxPool x", "[4]", Some(&[])),
        (19, "MaxPool x", "[6] strides=[2] ceil_mode=1", Some(&[])),
        (19, "MaxPool x", "[5]", None),
        (19, "AveragePool x", "[4] strides=[2] auto_pad=VALID", Some(&[4.0])),
        (19, "AveragePool x", "[7] strides=[2]", None),
        (19, COUNTED, "[4] strides=[2]", Some(&[4.0])),
        (12, COUNTED, "[4] strides=[2]", Some(&[3.0])),
        (12, COUNTED, "[4] strides=[2] ceil_mode=1", Some(&[4.0])),
        (12, COUNTED, "[6] strides=[3] pads=[1,1]", Some(&[2.0])),
    ] {
        let text =
            format!("opset {opset}; input x f32 [1,1,3] [1,2,9]; y = {op} kernel_shape={window}");
        let got = Model::new(&text).try_run(options()).map(|report| values(&report, "y"));
        assert_eq!(got.as_deref().map_err(|x| x[0].code), wanted.ok_or(Code::BadShape), "{text}");
    }
}
