//! `--input`, `init = { file }` and `--out`, with files that NumPy and safetensors wrote.

use std::fs;
use std::io::Write;

use serde_json::json;

use crate::sandbox::{Sandbox, floats};

fn sandbox(tensor: &str) -> Sandbox {
    let sandbox = Sandbox::with_graph(&format!("outputs = ['x']\ntensors.x = {{ {tensor} }}"));
    sandbox.copy_in("tests/cli/arrays", ".");
    sandbox
}

/// A `.npy` file of version 1.0.
fn npy(header: &str, values: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let len = (header.len() as u16 + 1).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &len[..], header.as_bytes(), b"\n", &Vec::from_iter(values)].concat()
}

#[test]
fn every_stored_type_converts_to_every_tensor_type() {
    let sandbox = sandbox("");
    let file = ipusim_file::TensorFile::open(&sandbox.path("every_type.npz")).unwrap();
    let names = file.names().unwrap();
    assert_eq!(names.len(), 15);
    for dtype in ["f32", "f16", "i32", "u32", "i16", "u16", "i8", "u8"] {
        let tensors =
            names.iter().map(|name| format!("{name} = {{ type = '{dtype}', shape = [2, 3] }}\n"));
        sandbox.write(
            "g.toml",
            format!("version = 1\noutputs = {names:?}\n[tensors]\n{}", String::from_iter(tensors)),
        );
        for format in ["npz", "safetensors"] {
            let mut saved = sandbox.outputs(&format!("--input every_type.{format}"));
            for name in names {
                assert_eq!(saved.get(name), (vec![2, 3], floats(0..6)), "{name} as {dtype}");
            }
        }
    }
}

#[test]
fn every_format_replaces_init() {
    let sandbox = sandbox("type = 'f16', shape = [2, 3], init.file = 'absent.npy'");
    sandbox.write("a=b.npz", fs::read(sandbox.path("stored.npz")).unwrap());
    for input in [
        "x=f32.npy",
        "x=version_3.npy",
        "stored.npz",
        "x=stored.npz",
        "a=b.npz",
        "no_suffix.npz",
        "f16.safetensors",
        "bf16.safetensors",
    ] {
        assert_eq!(
            sandbox.outputs(&format!("--input {input}")).values("x"),
            floats(0..6),
            "{input}"
        );
    }
    sandbox.fail("estimate g.toml", 2, "io");
    assert_eq!(
        sandbox.json("run g.toml --input stored.npz")["diagnostics"][0]["severity"],
        "warning"
    );
}

#[test]
fn fortran_order_and_scalars_are_read() {
    let mut saved =
        sandbox("type = 'i16', shape = [2, 3, 4]").outputs("--input x=fortran_2x3x4.npy");
    assert_eq!(saved.values("x"), floats(0..24));
    assert_eq!(
        sandbox("type = 'u8', shape = []").outputs("--input x=scalar_7.npy").get("x"),
        (vec![], floats([7]))
    );
}

#[test]
fn a_large_fortran_array_is_transposed_in_blocks() {
    let (rows, columns) = (301, 203);
    let sandbox = sandbox(&format!("type = 'i32', shape = [{rows}, {columns}]"));
    let header = format!("{{'descr': '<i4', 'fortran_order': True, 'shape': ({rows}, {columns})}}");
    let values =
        (0..rows * columns).flat_map(|n: i32| (n % rows * columns + n / rows).to_le_bytes());
    sandbox.write("large.npy", npy(&header, values));
    assert_eq!(sandbox.outputs("--input x=large.npy").values("x"), floats(0..rows * columns));
}

#[test]
fn an_init_file_is_found_beside_the_graph() {
    let sandbox = sandbox("");
    sandbox.write("sub/x.npy", fs::read(sandbox.path("f32.npy")).unwrap());
    sandbox.write("sub/g.toml", "version = 1\noutputs = 'x'\ntensors.x = { type = 'f32', shape = [2, 3], init.file = 'x.npy' }");
    sandbox.succeed("run sub/g.toml --out saved");
    assert_eq!(
        fs::read(sandbox.path("saved/x.npy")).unwrap(),
        fs::read(sandbox.path("f32.npy")).unwrap()
    );
}

#[test]
fn wrong_inputs_are_refused() {
    let sandbox = sandbox("type = 'i32', shape = [2, 3]");
    sandbox.write("text.npy", "1, 2, 3");
    for (input, code) in [
        ("x=past_i32.npy", "bad-value"),
        ("x=pickled.npy", "unsupported"),
        ("x=pickled_field.npy", "unsupported"),
        ("bzip2.npz", "unsupported"),
        ("x=complex.npy", "bad-type"),
        ("x=scalar_7.npy", "bad-shape"),
        ("x=text.npy", "syntax"),
        ("x=absent.npy", "io"),
        ("y=f32.npy", "unknown-name"),
        ("every_type.npz", "unknown-name"),
        ("f32.npy", "bad-value"),
    ] {
        sandbox.fail(&format!("run g.toml --input {input}"), 2, code);
    }
    sandbox.fail("estimate g.toml --input x=scalar_7.npy", 2, "bad-shape");
}

/// The values are those that `numpy.load` gives.
#[test]
fn a_header_is_read_in_the_forms_that_numpy_takes() {
    let sandbox = sandbox("type = 'f32', shape = [2]");
    let usual = |descr| format!("{{'descr': {descr}, 'fortran_order': False, 'shape': (2,), }}");
    for (header, bytes, wanted) in [
        (usual("'<?'"), &[1, 0][..], [1, 0]),
        (usual("'b'"), &[255, 2], [-1, 2]),
        (usual("'uint8'"), &[255, 2], [255, 2]),
        (usual("'>h'"), &[1, 0, 255, 254], [256, -2]),
        (usual("'<e'"), &[0, 0x3c, 0, 0xc0], [1, -2]),
        ("{u'shape': (2L,), u'fortran_order': True, u'descr': u'|i1'}".into(), &[3, 4], [3, 4]),
        (r#"{"shape":(2 , ),"descr" : "u1","fortran_order":False }"#.into(), &[3, 4], [3, 4]),
    ] {
        sandbox.write("x.npy", npy(&header, bytes.to_vec()));
        assert_eq!(sandbox.outputs("--input x=x.npy").values("x"), floats(wanted), "{header}");
    }
    for (bytes, code) in [
        (npy(&usual("'u1'").replace("False", "1"), [0; 2]), "syntax"),
        (npy(&usual("'u1'").replace("False", "true"), [0; 2]), "syntax"),
        (npy(&usual("'<>u1'"), [0; 2]), "bad-type"),
        (npy(&usual("'<bfloat2'"), [0; 4]), "bad-type"),
        (b"\x93NUMPY\x04\x00\x00\x00\x00\x00".into(), "unsupported"),
        (b"\x93NUMPY\x02\x00\x01\x00\x10\x00".into(), "limit"),
    ] {
        sandbox.write("x.npy", bytes);
        sandbox.fail("run g.toml --input x=x.npy", 2, code);
    }
}

#[test]
fn a_name_in_an_archive_is_unicode() {
    let sandbox = sandbox("");
    let graph = "version = 1\noutputs = 'größe/权重'\ntensors.'größe/权重' = { type = 'u8', shape = [2, 3] }";
    sandbox.write("g.toml", graph);
    assert_eq!(sandbox.outputs("--input unicode.npz").values("größe/权重"), floats(0..6));
    // Without bit 11 of a member's flags, Python reads its name as code page 437.
    assert_ne!(fs::read(sandbox.path("out.npz")).unwrap()[7] & 8, 0);
}

/// The verdicts are those of the safetensors library.
#[test]
fn the_arrays_of_a_safetensors_file_must_cover_it_exactly() {
    let sandbox = sandbox("type = 'u8', shape = [2]");
    let write = |space: &str, [x, y]: [[u8; 2]; 2]| {
        let entry = |[start, end]: [u8; 2]| json!({ "dtype": "U8", "shape": [end - start], "data_offsets": [start, end] });
        let header = format!("{space}{}{space}", json!({ "x": entry(x), "y": entry(y) }));
        let len = (header.len() as u64).to_le_bytes();
        sandbox.write("t", [&len[..], header.as_bytes(), &[5, 6, 7, 8]].concat());
    };
    for space in ["", " ", "\n", "\t"] {
        write(space, [[2, 4], [0, 2]]);
        assert_eq!(sandbox.outputs("--input x=t").values("x"), floats([7, 8]));
    }
    for ranges in [[[0, 2], [1, 4]], [[0, 2], [3, 4]], [[0, 2], [2, 3]], [[1, 3], [3, 4]]] {
        write("", ranges);
        sandbox.fail("run g.toml --input x=t", 2, "syntax");
    }

    let file = fs::File::create(sandbox.path("t")).unwrap();
    (&file).write_all(&[&100_000_001u64.to_le_bytes()[..], b"{"].concat()).unwrap();
    file.set_len(100_000_009).unwrap();
    sandbox.fail("run g.toml --input x=t", 2, "limit");
}

/// The message of the one `overflow` warning that a run must give.
fn overflow(sandbox: &Sandbox, arguments: &str) -> String {
    let result = sandbox.json(&format!("run g.toml --out out.npz {arguments}"));
    let [warning] = &result["diagnostics"].as_array().unwrap()[..] else { panic!("{result}") };
    assert_eq!([&warning["severity"], &warning["code"]], ["warning", "overflow"]);
    warning["message"].as_str().unwrap().to_owned()
}

/// The values are those of NumPy's `astype`.
#[test]
fn a_float_past_the_range_of_its_tensor_becomes_infinite_with_a_warning() {
    const INFINITY: f64 = f64::INFINITY;
    let doubles = |order: &str, values: [f64; 4]| {
        let header = format!("{{'descr': '<f8', 'fortran_order': {order}, 'shape': (2, 2)}}");
        npy(&header, values.into_iter().flat_map(f64::to_le_bytes))
    };
    for (dtype, rounds_down, greatest, past, text) in [
        ("f16", 65519.9, 65504.0, -65520.0, "-65520.0"),
        ("f32", 3.4028235e38, f32::MAX.into(), -1e300, "-1e300"),
    ] {
        let sandbox = sandbox(&format!("type = '{dtype}', shape = [2, 2]"));
        sandbox.write("x.npy", doubles("False", [rounds_down, INFINITY, f64::NAN, 0.0]));
        sandbox.succeed("run g.toml --input x=x.npy --deny-warnings");
        for (order, index) in [("True", "[0, 1]"), ("False", "[1, 0]")] {
            sandbox.write("x.npy", doubles(order, [rounds_down, INFINITY, past, 1.0]));
            let wanted = format!("`x.npy` holds {text} at {index}, which is past {dtype}'s range");
            assert!(overflow(&sandbox, "--input x=x.npy").starts_with(&wanted), "{wanted}");
        }
        assert_eq!(sandbox.saved("out.npz").values("x"), [greatest, INFINITY, -INFINITY, 1.0]);
        sandbox.fail("run g.toml --input x=x.npy --deny-warnings", 1, "overflow");
    }

    let stream = "shape = [2, 2] }\nprogram = [{ op = 'stream_in', out = 'x' }]\n#";
    for (rest, arguments, wanted) in [
        ("shape = [2, 2], init.file = 'x.npy'", "", "`x.npy` holds 70000.0 at [1, 1],"),
        (stream, "--input x=x.npy", "`x.npy` holds 70000.0 at [1, 1],"),
        (
            "shape = [2] }\nprogram = [{ op = 'fill', value = 7e4, out = 'x' }]\n#",
            "",
            "70000.0 is past",
        ),
        ("shape = [2], init = 7e4", "", "`init` holds 70000.0,"),
        ("shape = [2, 1], init.values = [[1], [7e4]]", "", "`init` holds 70000.0 at [1, 0],"),
    ] {
        let sandbox = sandbox(&format!("type = 'f16', {rest}"));
        sandbox.write("x.npy", doubles("False", [0.0, 0.0, 0.0, 7e4]));
        assert!(overflow(&sandbox, arguments).starts_with(wanted), "{rest}");
        assert_eq!(sandbox.saved("out.npz").values("x").last(), Some(&INFINITY));
    }
}

#[test]
fn a_constant_of_a_vertex_must_be_in_range() {
    for (codelet, field) in
        [("Fill<f16>", "value = 7e4"), ("Stub", "in = { fill = 7e4, len = 2, type = 'f16' }")]
    {
        let set =
            format!("{{ codelet = '{codelet}', tile = 0, fields = {{ out = 'x', {field} }} }}");
        let sandbox =
            sandbox(&format!("type = 'f16', shape = [2] }}\ncompute_sets.s = [{set}]\n#"));
        let result = sandbox.fail("check g.toml", 2, "bad-value").to_string();
        assert!(result.contains("past f16's range"), "{result}");
    }
}

#[test]
fn a_value_that_does_not_fit_is_named_with_its_index() {
    let sandbox = sandbox("type = 'u8', shape = [3, 10000]");
    let values = (0..30_000).flat_map(|n| if n == 20_007 { 300i16 } else { 1 }.to_le_bytes());
    let header = "{'descr': '<i2', 'fortran_order': False, 'shape': (3, 10000)}";
    sandbox.write("x.npy", npy(header, values));
    let result = sandbox.fail("run g.toml --input x=x.npy", 2, "bad-value").to_string();
    assert!(result.contains("300 at [2, 7]"), "{result}");
}

#[test]
fn a_failed_run_leaves_its_outputs_as_they_were() {
    let sandbox = sandbox("type = 'f32', shape = [2, 3]");
    sandbox.write("kept/out.npz", "old");
    sandbox.write("kept/x.npy", "old");
    for out in ["kept/out.npz", "kept", "kept/new"] {
        sandbox.fail(&format!("run g.toml --out {out}"), 1, "uninitialised-read");
        sandbox.fail(
            &format!("run g.toml --out {out} --input stored.npz --deny-warnings"),
            1,
            "unknown-name",
        );
    }
    sandbox.fail("run g.toml --input x=f32.npy --out kept/x.npy", 2, "io");
    sandbox.fail("run g.toml --input x=f32.npy --out absent/out.npz", 2, "io");

    // The second output cannot be written, so neither is the first.
    sandbox.write("g.toml", "version = 1\noutputs = ['x', 'y']\n[tensors]\nx = { type = 'u8', shape = [], init = 1 }\ny = { type = 'u8', shape = [], init = 1 }");
    fs::create_dir(sandbox.path("kept/y.npy")).unwrap();
    sandbox.fail("run g.toml --out kept", 2, "io");
    assert_eq!(sandbox.list("kept"), ["out.npz", "x.npy", "y.npy"]);
    assert_eq!([sandbox.read("kept/out.npz"), sandbox.read("kept/x.npy")], ["old", "old"]);
}
