//! `inputs` and `expect` in `[[tests]]`.

use crate::sandbox::Sandbox;

/// A graph whose output `x` is its input, with one test of these keys.
fn sandbox(tensor: &str, keys: &str) -> Sandbox {
    let sandbox = Sandbox::with_graph(&format!(
        "outputs = ['x']\nparams.n = 3\ntensors.x = {{ {tensor} }}\n[[tests]]\nname = 't'\n{keys}"
    ));
    sandbox.copy_in("tests/cli/arrays", ".");
    sandbox
}

fn message(sandbox: &Sandbox, flags: &str, status: i32, code: &str) -> String {
    let result = sandbox.fail(&format!("test g.toml --update {flags}"), status, code);
    assert_eq!(result["tests"][0]["status"], "failed");
    result["diagnostics"][0]["message"].as_str().unwrap().to_owned()
}

#[test]
fn each_element_is_held_to_the_rule() {
    for (dtype, actual, expected, tolerance, passes) in [
        ("f32", "100", "100", "", true),
        ("f32", "100", "100.0001", "", false),
        ("f32", "101", "100", "rtol = 0.01", true),
        ("f32", "100", "99", "rtol = 0.01", false),
        ("f32", "-101.5", "-100", "rtol = 0.01\natol = 0.5", true),
        ("f32", "-101.75", "-100", "rtol = 0.01\natol = 0.5", false),
        ("f32", "1e-9", "0", "rtol = 1000", false),
        ("f32", "-0.0", "0", "", true),
        ("f16", "0.1", "0.1", "", true),
        ("f16", "2048", "2050", "", false),
        ("f16", "inf", "1e6", "rtol = 1", false),
        ("f32", "inf", "inf", "", true),
        ("f32", "-inf", "inf", "rtol = 1e300", false),
        ("f32", "1", "inf", "rtol = 1", false),
        ("f32", "nan", "nan", "", true),
        ("f32", "nan", "1", "atol = 1e300", false),
        ("f32", "1", "nan", "atol = 1e300", false),
        ("u32", "4294967295", "4294967295", "", true),
        ("u32", "4294967295", "4294967294", "rtol = 0.1\natol = 0.5", false),
        ("i32", "2", "2.25", "", false),
        ("i8", "127", "128", "", false),
        ("i8", "126", "127", "atol = 1", true),
        ("bool", "true", "true", "", true),
        ("bool", "true", "false", "atol = 1", false),
        ("i32", "6", "'2 * n'", "", true),
    ] {
        let sandbox = Sandbox::with_graph(&format!(
            "outputs = ['x']\nparams.n = 3\ntensors.x = {{ type = '{dtype}', shape = [] }}
            [[tests]]\nname = 't'\ninputs.x = {actual}\nexpect.x = {expected}\n{tolerance}"
        ));
        let ran = sandbox.run("test . --update");
        let verdict = (ran.status, ran.stderr.contains("values-differ"));
        assert_eq!(verdict, (i32::from(!passes), !passes), "{actual} for {expected}: {ran:?}");
    }
}

#[test]
fn the_worst_element_is_named_and_update_accepts_nothing() {
    let keys =
        "inputs.x = [[1000, 1, 2], [3, 4, 5]]\nexpect.x = [1010, 1, 2, 3, 4.5, 5]\nrtol = 1e-3";
    let sandbox = sandbox("type = 'f32', shape = [2, 3]", keys);
    assert_eq!(
        message(&sandbox, "", 1, "values-differ"),
        "`x` at [1, 1] is 4.0, but 4.5 is expected"
    );
    assert!(sandbox.run("test g.toml").stderr.contains("2 of 6"));
    assert!(!sandbox.path("g.toml.t.snap").exists());
    sandbox.write("g.toml", sandbox.read("g.toml").replace("1e-3", "0.2"));
    sandbox.fail("test g.toml", 1, "snapshot-differs");
    sandbox.succeed("test g.toml --update");
    sandbox.succeed("test g.toml");
    let from_flag = message(&sandbox, "--input x=f32.npy", 1, "values-differ");
    assert_eq!(from_flag, "`x` at [0, 0] is 0.0, but 1010.0 is expected");
}

#[test]
fn a_miss_is_found_at_the_end_of_a_long_output() {
    let keys = "expect.x = 0";
    let sandbox = Sandbox::with_graph(&format!(
        "outputs = ['x']\ntensors.x = {{ type = 'i32', shape = [40001], init = 0 }}
        program = [{{ op = 'fill', out = 'x[-1]', value = 7 }}]\n[[tests]]\nname = 't'\n{keys}"
    ));
    assert_eq!(message(&sandbox, "", 1, "values-differ"), "`x` at [40000] is 7, but 0 is expected");
}

#[test]
fn every_format_serves_both_ways() {
    let files = ["f32.npy", "version_3.npy", "stored.npz", "f16.safetensors", "bf16.safetensors"];
    for file in files {
        let tensor = "type = 'f16', shape = [2, 3], init.file = 'absent.npy'";
        sandbox(tensor, &format!("inputs.x = '{file}'\nexpect.x = [0, 1, 2, 3, 4, 5]"))
            .succeed("test g.toml --update");
        sandbox(tensor, &format!("inputs.x = 'iota'\nexpect.x.file = '{file}'"))
            .succeed("test g.toml --update");
        let wrong = sandbox(tensor, &format!("inputs.x = 1\nexpect.x = '{file}'"));
        assert!(message(&wrong, "", 1, "values-differ").starts_with("`x` at [1, 2] is 1.0, but 5"));
    }
    sandbox("type = 'i32', shape = [2, 3, 4], init = 'iota'", "expect.x = 'fortran_2x3x4.npy'")
        .succeed("test g.toml --update");
}

#[test]
fn what_a_run_saved_is_found_from_the_graphs_folder() {
    let sandbox = Sandbox::new();
    let graph = "version = 1\noutputs = ['x']\ntensors.x = { type = 'f32', shape = [2, 3] }
        program = [{ op = 'repeat', times = 2, body = [
            { op = 'stream_in', out = 'x' }, { op = 'stream_out', in = 'x[1]' }] }]
        [[tests]]\nname = 't'\ninputs = 'f16.safetensors'\nexpect = 'out.npz'
        [[tests]]\nname = 'u'\ninputs.x = 'f32.npy'\nexpect.stream_x = [[3, 4, 5], [3, 4, 5]]";
    sandbox.write("deep/g.toml", graph);
    sandbox.copy_in("tests/cli/arrays", "deep");
    sandbox.succeed("run deep/g.toml --input x=deep/f32.npy --out deep/out.npz");
    sandbox.succeed("test deep --update");
    sandbox.write("deep/g.toml", graph.replace("'x[1]'", "'x[0]'"));
    let ran = sandbox.run("test deep");
    assert_eq!(ran.stderr.matches("error[values-differ]: `stream_x`").count(), 2, "{ran:?}");
}

#[test]
fn replicas_are_held_to_one_array_or_to_their_own() {
    let graph = |expected: &str| {
        Sandbox::with_graph(&format!(
            "replicas = 2\noutputs = ['x']\ntensors.x = {{ type = 'i32', shape = [2] }}
            [[tests]]\nname = 't'\nset.ipus = 2\ninputs.x = [[1, 2], [1, 3]]\nexpect.x = {expected}"
        ))
    };
    graph("[[1, 2], [1, 3]]").succeed("test . --update");
    let shared = message(&graph("[1, 2]"), "", 1, "values-differ");
    assert_eq!(shared, "`x` at [1, 1] is 3, but 2 is expected");
}

#[test]
fn mistakes_are_told_from_misses() {
    for (keys, code, part) in [
        ("expect.z = 1", "unknown-name", "unknown output `z`"),
        ("inputs.z = 1", "unknown-name", "unknown tensor `z`"),
        ("expect.x = 'absent.npy'", "io", "absent.npy"),
        ("inputs.x = 'absent.npy'", "io", "absent.npy"),
        ("expect.x = '2 * m'", "unknown-name", "unknown parameter `m`"),
        ("expect.x = 'f32.npy'", "bad-shape", "[2, 3], but the output `x` has [3, 2]"),
        ("expect.x = [1, 2]", "bad-shape", "[2], but"),
        ("expect.x = [[0, 1, 2], [3, 4, 5]]", "bad-shape", "[2, 3], but"),
        ("expect.x = []", "bad-shape", "[0], but"),
        ("expect.x = 'pickled.npy'", "unsupported", "pickled"),
        ("expect = 'f32.npy'", "bad-value", "no array with a name"),
        ("inputs = 'f32.npy'", "bad-value", "no name"),
        ("expect = 3", "bad-value", "as a table"),
        ("expect.x = 0\nrtol = -1", "bad-value", "a tolerance"),
        ("expect.x = 0\natol = nan", "bad-value", "a tolerance"),
        ("rtol = 0.1", "bad-value", "needs `expect`"),
        ("expects.x = 0\nrtol = 0.1", "unknown-name", "did you mean `expect`"),
    ] {
        let sandbox = sandbox("type = 'f32', shape = [3, 2], init = 0", keys);
        let message = message(&sandbox, "", 2, code);
        assert!(message.contains(part), "{keys}: {message}");
    }
    let hidden =
        "tensors.x = { type = 'f32', shape = [], init = 0 }\n[[tests]]\nname = 't'\nexpect.x = 0";
    assert!(message(&Sandbox::with_graph(hidden), "", 2, "unknown-name").contains("not an output"));
}

#[test]
fn a_test_with_values_finds_what_only_a_run_finds() {
    let tensor = "type = 'f32', shape = [2]";
    sandbox(tensor, "").succeed("test g.toml --update");
    message(&sandbox(tensor, "expect = {}"), "", 1, "uninitialised-read");
}
