//! `--input`, `init = { file }` and `--out`, with files that NumPy and safetensors wrote.

use std::fs;

use crate::sandbox::{Sandbox, floats};

fn sandbox(tensor: &str) -> Sandbox {
    let sandbox = Sandbox::with_graph(&format!("outputs = ['x']\ntensors.x = {{ {tensor} }}"));
    sandbox.copy_in("tests/cli/arrays", ".");
    sandbox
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
        let mut saved = sandbox.outputs("--input every_type.npz");
        for name in names {
            assert_eq!(saved.get(name), (vec![2, 3], floats(0..6)), "{name} as {dtype}");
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
    let header =
        format!("{{'descr': '<i4', 'fortran_order': True, 'shape': ({rows}, {columns})}}\n");
    let values =
        (0..rows * columns).flat_map(|n: i32| (n % rows * columns + n / rows).to_le_bytes());
    let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes()].concat();
    sandbox.write("large.npy", Vec::from_iter(start.into_iter().chain(values)));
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
