//! Each mistake that a codelet can make as it runs.

use crate::sandbox::{Sandbox, floats};
use crate::{assert_has, message};

/// Every tile but the first makes the mistake.
const GRAPH: &str = r#"
outputs = ["y"]
params = { mode = 0, tiles = 3, n = 4 }
tensors.x = { type = "f32", shape = ["tiles", "n"], init = "iota", map = [{ view = "x[t]", tile = "t", each = { t = "tiles" } }] }
tensors.y = { type = "f32", shape = ["tiles", "n"], map = { like = "x" } }
program = [{ op = "execute", compute_set = "work" }]

[[compute_sets.work]]
codelet = "Faulty<f32>"
each = { t = "tiles" }
tile = "t"
fields = { x = "x[t]", y = "y[t]", mode = "mode" }
cycles = 10
"#;

const IN_BOTH: [(u32, &str); 6] = [
    (2, "index 4 is outside `x`, of length 4"),
    (3, "it used a null pointer"),
    (5, "it did not return in 1 s"),
    (6, "it aborted"),
    (7, "it called `exit`"),
    (8, "overflowed its stack"),
];

fn run(source: &str, mode: u32) -> String {
    let timeout = if mode == 5 { 1 } else { 60 };
    format!("run g.toml --codelets own/{source} --param mode={mode} --codelet-timeout {timeout}")
}

fn check_faults(source: &str, own: &[(u32, &str)]) {
    let sandbox = Sandbox::with_sources(GRAPH);
    sandbox.write("out.npz", "as it was");
    for &(mode, reason) in IN_BOTH.iter().chain(own) {
        let result = sandbox.fail(&(run(source, mode) + " --out out.npz"), 1, "codelet-failed");
        assert_has(message(&result), "vertex 1 (`Faulty<f");
        assert_has(message(&result), "on tile 1) failed: ");
        assert_has(message(&result), reason);
        assert_eq!(result["diagnostics"][0]["file"], "g.toml");
    }
    assert_eq!(sandbox.read("out.npz"), "as it was");

    let result = sandbox.fail(&run(source, 1), 1, "uninitialised-read");
    assert_has(message(&result), "includes `y[1, 3]` on tile 1, which has no value");
    assert_has(message(&result), "field `y`) did not write it");

    let ran = sandbox.run(&(run(source, 9) + " --json"));
    assert_eq!(ran.stderr, "hello from a tile\n".repeat(2));
    serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap();

    // With many threads, many tiles crash at once.
    let crowded = run(source, 3) + " --param tiles=64 --param n=1024 --threads 8";
    assert_has(message(&sandbox.fail(&crowded, 1, "codelet-failed")), "on tile 1)");
}

#[test]
fn in_rust() {
    check_faults(
        "faulty.rs",
        &[(4, "it gave up"), (10, "it panicked at faulty.rs:42: on purpose")],
    );
    let sandbox = Sandbox::with_sources(&GRAPH.replace("cycles = 10", ""));
    for (mode, reason) in [
        (20, "gave no cycles: it panicked at faulty.rs:20: no idea"),
        (21, "failed in `cycles`"),
        (22, "failed in `check`"),
    ] {
        assert_has(message(&sandbox.fail(&run("faulty.rs", mode), 1, "codelet-failed")), reason);
    }
}

#[test]
fn in_cpp() {
    check_faults(
        "faulty.cpp",
        &[
            (4, "`compute` returned false"),
            (10, "the assertion `n < 2` failed at faulty.cpp:36"),
            (11, "index 4 is outside `y`, of length 4"),
            (12, "index -1 is outside `x`"),
            (13, "it wrote past the end of `y`"),
            (14, "a pointer went outside `y`"),
            (15, "it wrote to `x`, which is an input"),
            #[cfg(target_arch = "x86_64")]
            (16, "divided an integer by zero"),
            (17, "it threw an exception: too hard"),
        ],
    );
    let sandbox = Sandbox::with_sources(GRAPH);
    let result = sandbox.fail(&run("faulty.cpp", 18), 1, "codelet-failed");
    assert_has(message(&result), "the process that ran the codelets ended");
    let mut saved = sandbox.outputs("--codelets own/faulty.cpp --param mode=19");
    assert_eq!(saved.values("y"), floats(0..12));
}

#[test]
fn an_unwritten_element_matters_only_if_it_is_read() {
    let graph = GRAPH.replace(
        "compute_set = \"work\" }",
        r#"compute_set = "work" }, { op = "fill", out = "y[1:, 3]", value = 9 }"#,
    );
    let mut saved = Sandbox::with_sources(&graph)
        .outputs("--codelets own/faulty.rs --param mode=1 --deny-warnings");
    assert_eq!(saved.values("y"), floats([0, 1, 2, 3, 4, 5, 6, 9, 8, 9, 10, 9]));
}

/// A crash, an endless loop, an end that the sentry cannot see, and then no mistake.
const MODES: [(u32, &str); 4] =
    [(3, "null pointer"), (5, "did not return"), (18, "ended with"), (0, "")];

#[test]
fn a_crash_fails_one_graph_of_a_test() {
    let sandbox = Sandbox::with_sources("");
    for (place, (mode, _)) in MODES.iter().enumerate() {
        sandbox.write(&format!("graphs/{place}.toml"), format!("version = 1\n{}", running(*mode)));
    }
    let ran =
        sandbox.run("test graphs --codelets own/faulty.cpp --codelet-timeout 1 --update --json");
    let result: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let statuses = result["tests"].as_array().unwrap().iter().map(|test| &test["status"]);
    assert_eq!(Vec::from_iter(statuses), ["failed", "failed", "failed", "written"]);
    assert_eq!(ran.status, 1);
    for (place, (_, reason)) in MODES[..3].iter().enumerate() {
        assert_has(result["diagnostics"][place]["message"].as_str().unwrap(), reason);
    }
    assert_eq!(result["diagnostics"][1]["file"], "graphs/1.toml");
    sandbox.succeed("test graphs/3.toml --codelets own/faulty.cpp");
}

#[test]
fn a_crash_fails_one_point_of_a_sweep() {
    let sandbox = Sandbox::with_sources(&running(0));
    for threads in [1, 3] {
        let result = sandbox.json(&format!(
            "sweep g.toml --vary mode=3,5,18,0 --codelets own/faulty.cpp --codelet-timeout 1 --threads {threads}"
        ));
        for (point, (mode, reason)) in result["points"].as_array().unwrap().iter().zip(MODES) {
            assert_has(point["error"].as_str().unwrap_or_default(), reason);
            assert_eq!(point["cycles"].is_u64(), mode == 0, "{point}");
        }
    }
}

/// The graph with a condition that depends on values, so that its figures take a run.
fn running(mode: u32) -> String {
    let branch = r#""work" }, { op = "if", cond = "flag", then = [] }]
        tensors.flag = { type = "bool", shape = [], init = true }"#;
    GRAPH.replace("mode = 0", &format!("mode = {mode}")).replace(r#""work" }]"#, branch)
}

#[test]
fn a_test_with_values_runs_its_codelets() {
    let case = |mode| format!("[[tests]]\nname = 'm{mode}'\nparams.mode = {mode}\nexpect = {{}}\n");
    let wrong = "[[tests]]\nname = 'wrong'\nexpect.y = -1\n";
    let sandbox =
        Sandbox::with_sources(&format!("{GRAPH}{}{}{}{wrong}", case(0), case(1), case(3)));
    let ran = sandbox.run("test g.toml --codelets own/faulty.cpp --update --json");
    let result: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let codes = result["diagnostics"].as_array().unwrap().iter().map(|error| &error["code"]);
    assert_eq!(Vec::from_iter(codes), ["uninitialised-read", "codelet-failed", "values-differ"]);
    assert_eq!((ran.status, &result["tests"][0]["status"]), (1, &"written".into()));
}
