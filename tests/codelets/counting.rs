//! Cycles that are counted from what a codelet executes.

#[path = "sources/counted.rs"]
mod in_rust;

use ipusim::vertex::Declared;
use ipusim::{Code, Simulator};
use serde_json::Value;

use crate::assert_has;
use crate::sandbox::{Sandbox, floats};

const OWN: &str = "--codelets own/counted.cpp";
const RUST: &str = "--codelets own/counted.rs";

/// One vertex on `n` elements of `x` and of `y`.
fn one_vertex(codelet: &str, dtype: &str, fields: &str) -> Sandbox {
    Sandbox::with_sources(&format!(
        r#"outputs = ["y"]
        params.n = 1200
        tensors.x = {{ type = "{dtype}", shape = ["n"], map = {{ tile = 0 }}, init = 2 }}
        tensors.y = {{ type = "{dtype}", shape = ["n"], map = {{ tile = 0 }}, init = 1 }}
        compute_sets.s = [{{ codelet = "{codelet}", tile = 0, fields = {{ {fields} }} }}]
        program = [{{ op = "execute", name = "step", compute_set = "s" }}]"#
    ))
}

fn a_loop(dtype: &str, which: u32) -> Sandbox {
    one_vertex(&format!("Loop<{dtype}, {which}>"), dtype, r#"x = "x", y = "y""#)
}

fn compute_cycles(sandbox: &Sandbox, arguments: &str) -> u64 {
    sandbox.json(&format!("run g.toml {arguments}"))["cycles"]["compute"].as_u64().unwrap()
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn vectors_and_short_counts_make_an_axpy_quicker() {
    let cycles = |codelet: &str, dtype, fields| {
        let sandbox = one_vertex(codelet, dtype, fields);
        let cycles = compute_cycles(&sandbox, &format!("{OWN} --param n=4800 --out o.npz"));
        assert_eq!(sandbox.saved("o.npz").values("y"), floats([7; 4800]), "{codelet}");
        println!("{codelet}: {cycles}");
        cycles as f64
    };
    let [float, float2, half, half4] =
        [("f32", "float"), ("f32", "float2"), ("f16", "half"), ("f16", "half4")].map(
            |(dtype, lanes)| {
                ["unsigned", "rptsize_t"].map(|count| {
                    let codelet = format!("Axpy<{dtype}, {lanes}, {count}>");
                    cycles(&codelet, dtype, r#"x = "x", y = "y", scale = 3"#)
                })
            },
        );
    let order = [half[0], float[0], float[1], float2[0], float2[1], half4[0], half4[1]];
    assert!(order.is_sorted_by(|slow, quick| slow > quick), "{order:?}");
    // Each store of a half is a call, so that loop can be no `rpt`.
    assert!(half[1] > float[0] && half[1] < 1.01 * half[0], "{half:?}");

    for (dtype, best) in [("f32", float2[1]), ("f16", half4[1])] {
        let codelet = format!("ScaledAdd1D<add, {dtype}, {dtype}, const, false>");
        let built_in = cycles(&codelet, dtype, r#"a = "y", b = "x", scale = 3"#);
        assert!((best / built_in - 1.0).abs() <= 0.35, "{dtype}: {best} against {built_in}");
    }
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn the_same_loop_costs_the_same_in_rust_and_in_cpp() {
    let cases = (0..5).map(|which| ("f32", which)).chain((0..3).map(|which| ("f16", which)));
    for (dtype, which) in cases {
        let sandbox = a_loop(dtype, which);
        let [(cpp, values), (rust, same)] = [OWN, RUST].map(|own| {
            let cycles = compute_cycles(&sandbox, &format!("{own} --out o.npz"));
            (cycles as f64, sandbox.saved("o.npz").values("y"))
        });
        println!("loop {which} in {dtype}: {cpp} in C++, {rust} in Rust");
        assert!((rust / cpp - 1.0).abs() <= 0.2, "loop {which} in {dtype}: {rust} and {cpp}");
        assert_eq!(values, same);
    }
}

#[test]
fn rust_is_counted_without_its_bounds_checks() {
    let slots = |dtype, which, more: &str| {
        let sandbox = a_loop(dtype, which);
        let [short, long] =
            [100, 200].map(|n| compute_cycles(&sandbox, &format!("{RUST} --param n={n} {more}")));
        (long - short) as f64 / 600.0
    };
    // Two loads, the second beside the product; the sum; the store; and the branch.
    assert_eq!(slots("f32", 0, ""), 5.0);
    assert_eq!(slots("f32", 1, "--set weight_elementary=12") - slots("f32", 1, ""), 5.0);
    assert_eq!(slots("f32", 3, "--set weight_integer_divide=300") - slots("f32", 3, ""), 23.0);
    // A conversion is one instruction, whatever the host needs for it.
    assert!(slots("f16", 2, "") <= slots("f32", 2, "") + 2.0);

    let sandbox = a_loop("f32", 0);
    sandbox.fail(&format!("estimate g.toml {RUST}"), 2, "needs-values");
    sandbox.succeed(&format!("check g.toml {RUST}"));
    sandbox.succeed(&format!("test g.toml --update {RUST}"));
    assert_has(&sandbox.read("g.toml.snap"), "\ncounted with rustc ");
}

/// `lines` are those of the division and of the double in `source`.
fn check_explanations(source: &str, lines: [u64; 2]) {
    let (own, file) = (format!("--codelets own/{source}"), format!("own/{source}"));
    let cases = [
        (3, lines[0], "integer division", "Integer division takes"),
        (4, lines[1], "arithmetic on doubles", "Arithmetic on doubles takes"),
    ];
    for (which, line, operation, finding) in cases {
        let sandbox = a_loop("f32", which);
        let step = &sandbox.json(&format!("explain g.toml step {own}"))["steps"][0];
        assert_eq!(
            (&step["lines"][0]["file"], &step["lines"][0]["line"]),
            (&(*file).into(), &line.into())
        );
        for parts in ["lines", "operations"] {
            let each =
                step[parts].as_array().unwrap().iter().map(|x| x["cycles"].as_u64().unwrap());
            assert_eq!(step["cycles"], each.sum::<u64>(), "{parts}");
        }
        assert_eq!(step["operations"][0]["operation"], operation);
        assert_eq!(step["loops"][0]["rounds"], 1200);
        assert_has(step["loops"][0]["limit"].as_str().unwrap(), operation);

        let summary = sandbox.succeed(&format!("run g.toml {own} --deny-warnings --report r.html"));
        for text in [summary, sandbox.read("r.html")] {
            assert_has(&text, finding);
            assert_has(&text, &format!("{file}:{line}"));
        }
    }
    let summary = |dtype| a_loop(dtype, 0).succeed(&format!("run g.toml {own}"));
    assert_has(&summary("f16"), "Narrow stores take");
    assert!(!summary("f32").contains("Findings"));
}

#[test]
fn rust_is_explained_by_line() {
    check_explanations("counted.rs", [22, 23]);
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn cpp_is_explained_by_line() {
    check_explanations("counted.cpp", [39, 41]);
}

#[test]
fn a_declared_figure_stands_beside_the_counted_one() {
    let sandbox = a_loop("f32", 0);
    let counted = compute_cycles(&sandbox, RUST) / 6;
    sandbox.write(
        "g.toml",
        sandbox.read("g.toml").replace("tile = 0, fields", "tile = 0, cycles = 77, fields"),
    );
    let step = &sandbox.json(&format!("explain g.toml step {RUST}"))["steps"][0];
    assert_eq!(step["cycles"], 6 * 77);
    assert_eq!(step["workers"][0]["vertices"][0]["counted"], counted, "{step}");
}

const COLLATZ: &str = r#"
tensors.x = { type = "u32", shape = [2], map = { tile = 0 }, init = { values = [6, 27] } }
compute_sets.s = [{ codelet = "Collatz", tile = 0, fields.x = "x" }]
program = [{ op = "repeat", times = 2, body = [{ op = "execute", compute_set = "s" }] }]"#;

#[test]
fn a_charge_adds_to_the_declared_cycles_of_its_run() {
    // 6 and 27 take 8 and 111 steps, and the second run none.
    let (sandbox, expected) = (Sandbox::with_sources(COLLATZ), 6 * (2 * 4 + 10 * (8 + 111)));
    assert_eq!(compute_cycles(&sandbox, RUST), expected);
    sandbox.fail(&format!("estimate g.toml {RUST}"), 2, "needs-values");

    let graph = ipusim::load_graph_with(sandbox.path("g.toml"), [in_rust::Collatz::family()]);
    let report = Simulator::new().run(graph.unwrap()).unwrap();
    assert_eq!(report.timing.cycles.compute.0, expected);
}

#[test]
fn a_codelet_that_is_linked_in_cannot_be_counted() {
    let path = a_loop("f32", 0);
    let errors = ipusim::load_graph_with(path.path("g.toml"), [in_rust::Loop::<f32>::family()]);
    let error = &errors.unwrap_err()[0];
    assert_eq!(error.code, Code::BadValue);
    assert_has(&format!("{error:?}"), "load_codelets");
}

#[test]
fn a_new_codelet_is_counted_where_it_can_be() {
    let sandbox = Sandbox::new();
    sandbox.succeed("new codelet Axpy --dir rust");
    let result = sandbox.json("run rust/graph.toml --codelets rust");
    assert_eq!(result["steps"][1]["basis"], "counted");

    sandbox.succeed("new codelet Axpy --dir cpp --lang cpp");
    let has_clang = sandbox.succeed("codelets Axpy --codelets cpp").contains("Counted as it runs");
    let result = sandbox.json("run cpp/graph.toml --codelets cpp");
    assert_eq!(result["steps"][1]["basis"], if has_clang { "counted" } else { "user" });
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn the_slowest_worker_of_each_run_sets_the_time() {
    let sandbox = Sandbox::with_sources(
        r#"params = { times = 1, most = 1, others = 1 }
        tensors.x = { type = "f32", shape = [6], map = { tile = 0 }, init = 0 }
        compute_sets.s = [{ codelet = "Shrink", tile = 0, fields.x = "x" }]
        program = [
            { op = "fill", out = "x", value = "others" },
            { op = "fill", out = "x[3]", value = "most" },
            { op = "repeat", times = "times", body = [{ op = "execute", name = "shrink", compute_set = "s" }] },
        ]"#,
    );
    let step = |arguments: &str| -> Value {
        let result = sandbox.json(&format!("run g.toml {OWN} {arguments}"));
        result["steps"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["name"] == "shrink")
            .unwrap()
            .clone()
    };
    let cycles = |arguments| step(arguments)["cycles"].as_u64().unwrap();
    // A call; a constant, a product and a return; a constant, a comparison, its move and a branch.
    assert_eq!(cycles("--param most=1024") - cycles("--param most=512"), 6 * 8);
    assert_eq!(cycles("--param most=1024 --param others=256"), cycles("--param most=1024"));
    // After the first run, every value is 2.
    let (first, later) = (cycles("--param most=1024"), cycles("--param most=2 --param others=2"));
    assert_eq!(cycles("--param most=1024 --param times=100"), first + 99 * later);
    assert_eq!(step("")["cycle_sources"][0]["source"], "counted");
    assert_eq!(step("")["basis"], "counted");

    let explained = sandbox.json(&format!("explain g.toml shrink {OWN} --param most=1024"));
    let workers = explained["steps"][0]["by_worker"].as_array().unwrap().iter();
    let slowest = workers.max_by_key(|worker| worker["cycles"].as_u64()).unwrap();
    // The step has the three cycles more for which that worker waits for its first turn.
    assert_eq!((&slowest["worker"], &slowest["cycles"]), (&3.into(), &(first - 3).into()));
}

#[test]
#[ignore = "needs g++: `cargo xtask cpp` runs it"]
fn without_clang_the_error_says_what_to_do() {
    let sandbox = Sandbox::with_sources(
        r#"tensors.x = { type = "f32", shape = [6], init = 0 }
        compute_sets.s = [{ codelet = "Shrink", tile = 0, fields.x = "x" }]
        program = [{ op = "execute", compute_set = "s" }]"#,
    );
    let mut command = sandbox.command(crate::sandbox::BINARY);
    let ran =
        command.env("CXX", "g++").args(format!("run g.toml {OWN}").split(' ')).output().unwrap();
    assert_eq!(ran.status.code(), Some(2));
    for advice in ["clang", "add `cycles = ...`"] {
        assert_has(&String::from_utf8_lossy(&ran.stderr), advice);
    }
}
