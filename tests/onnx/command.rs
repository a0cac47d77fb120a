//! Models on the command line: dimensions, inputs, outputs and external data.

use std::fs;

use ipusim_onnx::proto::{StringStringEntryProto, TensorProto};
use prost::Message;
use serde_json::json;

use crate::gradients::CONVOLUTIONAL;
use crate::reference::Values;
use crate::sandbox::{Sandbox, project};
use crate::text::{Model, tensor};

fn pb(name: &str, ty: &str, shape: &[usize], values: &[f64]) -> Vec<u8> {
    tensor(name, ty, &Values { shape: shape.to_vec(), values: values.to_vec() }).encode_to_vec()
}

#[test]
fn symbolic_dimensions_come_from_params_or_inputs() {
    let sandbox = Model::new("input x f32 [n,2]; input b f32 [n,1]; y = Add x b").sandbox();
    sandbox.write("x.pb", pb("x", "f64", &[1, 2], &[1.0, 2.0]));
    sandbox.write("b.pb", pb("", "f32", &[1, 1], &[10.0]));
    assert_eq!(sandbox.json("estimate m.onnx --param n=7")["outputs"][0]["shape"], json!([7, 2]));
    assert_eq!(sandbox.json("estimate m.onnx --param n=0")["outputs"][0]["shape"], json!([0, 2]));
    sandbox.succeed("run m.onnx --input x.pb --input b=b.pb --out o.npz");
    assert_eq!(sandbox.saved("o.npz").get("y"), (vec![1, 2], vec![11.0, 12.0]));

    assert!(sandbox.fail("estimate m.onnx", 2, "bad-value").to_string().contains("--param n="));
    assert!(
        sandbox
            .fail("run m.onnx --input x.pb", 1, "uninitialised-read")
            .to_string()
            .contains("`b`")
    );
    sandbox.fail("estimate m.onnx --param m=1", 2, "unknown-name");
    sandbox.fail("estimate m.onnx --param n=-1", 2, "bad-value");
    sandbox.fail("estimate m.onnx --param n=99999999999999", 2, "limit");
    sandbox.fail("estimate m.onnx --param n=2 --input x.pb", 2, "bad-shape");
    sandbox.fail("estimate m.onnx --input z=x.pb", 2, "unknown-name");
    sandbox.fail("estimate m.onnx --input b.pb", 2, "bad-value");
}

#[test]
fn an_input_that_decides_a_shape_is_read_even_by_an_estimate() {
    let sandbox = Model::new("input x f32 [6]; input to i64 [2]; y = Reshape x to").sandbox();
    sandbox.write("to.pb", pb("to", "i64", &[2], &[-1.0, 2.0]));
    let result = sandbox.json("estimate m.onnx --input to.pb");
    assert_eq!(result["outputs"][0]["shape"], json!([3, 2]));
    sandbox.fail("estimate m.onnx", 2, "needs-values");
}

#[test]
fn an_initializer_is_the_default_of_the_input_of_its_name() {
    let sandbox = Model::new("input w f32 [n]; weight w f32 [2] [1,2]; y = Neg w").sandbox();
    sandbox.write("2.pb", pb("w", "f32", &[2], &[3.0, 4.0]));
    sandbox.write("3.pb", pb("w", "f32", &[3], &[5.0, 6.0, 7.0]));
    sandbox.write("matrix.pb", pb("w", "f32", &[1, 2], &[3.0, 4.0]));
    for (input, wanted) in [
        ("", &[-1.0, -2.0][..]),
        ("--input 2.pb", &[-3.0, -4.0]),
        ("--input 3.pb", &[-5.0, -6.0, -7.0]),
    ] {
        sandbox.succeed(&format!("run m.onnx --out o.npz {input}"));
        assert_eq!(sandbox.saved("o.npz").values("y"), wanted);
    }
    sandbox.fail("run m.onnx --input matrix.pb", 2, "bad-shape");
}

#[test]
fn a_value_past_the_range_of_its_input_becomes_infinite_with_a_warning() {
    let header =
        b"\x93NUMPY\x01\x00\x38\x00{'descr': '<f8', 'fortran_order': False, 'shape': (2,)}\n";
    let npy = [&header[..], [1.0, 1e300].map(f64::to_le_bytes).as_flattened()].concat();
    // The weight's negation is folded.
    for (role, ty) in [("input", "f32"), ("input", "f16"), ("weight", "f32")] {
        let sandbox = Model::new(&format!("{role} x {ty} [2]; y = Neg x")).sandbox();
        sandbox.write("x.pb", pb("x", "f64", &[2], &[1.0, 1e300]));
        sandbox.write("x.npy", &npy);
        for file in ["x.pb", "x.npy"] {
            let result = sandbox.json(&format!("run m.onnx --input x={file} --out o.npz"));
            let wanted = format!(
                "the input `x` holds 1e300 at [1], which is past {ty}'s range and becomes infinite"
            );
            assert_eq!(result["diagnostics"][0]["message"], wanted, "{role} from {file}");
            assert_eq!(sandbox.saved("o.npz").values("y"), [-1.0, f64::NEG_INFINITY]);
        }
    }
}

#[test]
fn outputs_keep_their_names_and_int64() {
    let sandbox = Model::new("input x i64 [2]; ../y:0 = Neg x").sandbox();
    sandbox.write("x.pb", pb("x", "i64", &[2], &[3.0, -4.0]));
    let result = sandbox.json("run m.onnx --input x.pb --out out");
    assert_eq!(result["outputs"], json!([{ "name": "../y:0", "type": "i64", "shape": [2] }]));
    let saved = fs::read(sandbox.path("out/..%2Fy%3A0.npy")).unwrap();
    assert!(String::from_utf8_lossy(&saved).contains("i8'"));
    assert!(saved.ends_with([-3i64, 4].map(i64::to_ne_bytes).as_flattened()));

    sandbox.write("x.pb", pb("x", "i64", &[2], &[3.0, 5e9]));
    sandbox.fail("run m.onnx --input x.pb", 2, "unsupported");
}

#[test]
fn the_flags_are_for_models_and_a_snapshot_records_them() {
    let sandbox = Model::new("input x f32 [n]; y = Exp x").sandbox();
    sandbox.succeed("test . --param n=9 --precision F16 --grad --loss y --update");
    let snapshot = sandbox.read("m.onnx.snap");
    assert!(["n = 9", "--precision = f16", "--loss = y"].iter().all(|x| snapshot.contains(x)));
    assert_eq!(sandbox.run("test m.onnx --param n=9").status, 1);
    assert_eq!(sandbox.run("estimate m.onnx --param n=9 --loss y").status, 2);
    Sandbox::with_graph("program = []").fail("run g.toml --grad", 2, "bad-value");
}

/// `model/m.onnx`, whose one weight of two floats is 4 bytes into the file at `location`: of two
/// offsets, the later counts.
fn with_external_weight(sandbox: &Sandbox, location: &str) {
    let mut model = Model::new("weight w f32 [2]; y = Neg w");
    let entries = [("offset", "0"), ("location", location), ("offset", "4"), ("length", "8")]
        .map(|(key, value)| StringStringEntryProto { key: key.into(), value: value.into() });
    let weight = &mut model.graph.initializer[0];
    (weight.external_data, weight.data_location) = (entries.into(), TensorProto::EXTERNAL);
    weight.raw_data.clear();
    sandbox.write("model/m.onnx", model.bytes());
}

#[test]
fn external_data_is_read_only_from_the_models_folder() {
    let (sandbox, floats) = (Sandbox::new(), [0f32, 1.0, 2.0].map(f32::to_le_bytes));
    sandbox.write("model/data/w.bin", floats.as_flattened());
    sandbox.write("model/short.bin", &floats.as_flattened()[..11]);
    sandbox.write("model/pointer.bin", "version https://git-lfs.github.com/spec/v1\n");
    sandbox.write("outside.bin", floats.as_flattened());
    for location in ["data/w.bin", "./data/../data/w.bin"] {
        with_external_weight(&sandbox, location);
        sandbox.succeed("run model/m.onnx --out o.npz");
        assert_eq!(sandbox.saved("o.npz").values("y"), [-1.0, -2.0]);
    }

    let outside = sandbox.path("outside.bin");
    let mut refused = vec![
        ("../outside.bin", "bad-value", "outside the model's folder"),
        ("data/../../outside.bin", "bad-value", "outside the model's folder"),
        (outside.to_str().unwrap(), "bad-value", "outside the model's folder"),
        ("absent.bin", "io", "absent.bin"),
        ("data", "io", "not a plain file"),
        ("short.bin", "syntax", "truncated"),
        ("pointer.bin", "syntax", "Git LFS"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, sandbox.path("model/link.bin")).unwrap();
        refused.push(("link.bin", "bad-value", "outside the model's folder"));
    }
    for (location, code, cause) in refused {
        with_external_weight(&sandbox, location);
        let result = sandbox.fail("run model/m.onnx", 2, code).to_string();
        assert!(result.contains(cause), "{result}");
    }
}

/// `INSTA_UPDATE=always` rewrites the files, as it does the snapshots.
#[test]
fn the_example_is_the_network_whose_gradients_are_tested() {
    let model = Model::new(CONVOLUTIONAL);
    let image = tensor("image", "f32", &model.values["image"]).encode_to_vec();
    for (name, bytes) in [("convnet.onnx", model.bytes()), ("convnet_image.pb", image)] {
        let path = project("examples").join(name);
        if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
            fs::write(&path, &bytes).unwrap();
        }
        assert!(fs::read(&path).unwrap() == bytes, "{name} differs");
    }
}
