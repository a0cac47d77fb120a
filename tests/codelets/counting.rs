//! Cycles that are counted from what a C++ codelet executes.

use serde_json::Value;

use crate::assert_has;
use crate::sandbox::Sandbox;

const OWN: &str = "--codelets own/counted.cpp";

fn compute_cycles(sandbox: &Sandbox, arguments: &str) -> u64 {
    sandbox.json(&format!("run g.toml {OWN} {arguments}"))["cycles"]["compute"].as_u64().unwrap()
}

/// UCL-ARC's pi_examples ran one such vertex on each tile of a Bow, in 90 n + 84 cycles.
#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn the_pi_loop_takes_what_it_does_on_hardware() {
    let sandbox = Sandbox::with_sources(
        r#"outputs = ["parts"]
        machine = "bow"
        tensors.parts = { type = "f32", shape = ["num_tiles"], map = [{ view = "parts[t]", tile = "t", each = { t = "num_tiles" } }] }
        program = [{ op = "execute", compute_set = "pi" }]
        [[compute_sets.pi]]
        codelet = "Pi"
        each = { t = "num_tiles" }
        tile = "t"
        fields = { out = "parts[t]", first = "1000 * t", rounds = 1000, step = "0.001 / num_tiles" }"#,
    );
    let cycles = compute_cycles(&sandbox, "--out out.npz");
    println!("the pi loop is counted at {cycles} cycles; the hardware takes 90084");
    assert!((cycles as f64 / 90_084.0 - 1.0).abs() < 0.15, "{cycles}");
    let pi: f64 = sandbox.saved("out.npz").values("parts").iter().sum();
    assert!((pi - std::f64::consts::PI).abs() < 1e-4, "{pi}");
    assert_eq!(compute_cycles(&sandbox, "--set weight_divide=4"), cycles + 6 * 1000);

    sandbox.fail(&format!("estimate g.toml {OWN}"), 2, "needs-values");
    sandbox.succeed(&format!("check g.toml {OWN}"));
    sandbox.succeed(&format!("test g.toml --update {OWN}"));
    assert_has(&sandbox.read("g.toml.snap"), "\ncounted with clang ");
    let explained = sandbox.succeed(&format!("explain g.toml pi {OWN}"));
    assert_has(&explained, "Counted from the operations that it executes");
    assert_has(&explained, &format!("{},{:03}", cycles / 6000, cycles / 6 % 1000));
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn a_loop_costs_the_operations_in_its_source() {
    // Two loads, an add, a store, and the loop's own add, compare and branch.
    let cases = [
        ("f32", "f32", 1, 7),
        ("f32", "f32, float2", 2, 7),
        ("f16", "f16", 1, 10),
        ("f16", "f16, half4", 4, 7),
    ];
    for (dtype, arguments, lanes, slots) in cases {
        let sandbox = Sandbox::with_sources(&format!(
            r#"params.n = 1
            tensors.y = {{ type = "{dtype}", shape = ["n"], map = {{ tile = 0 }}, init = 1 }}
            compute_sets.s = [{{ codelet = "Add<{arguments}>", tile = 0, fields = {{ x = {{ fill = 2, len = "n" }}, y = "y" }} }}]
            program = [{{ op = "execute", compute_set = "s" }}]"#
        ));
        let [short, long] = [100, 200]
            .map(|rounds| compute_cycles(&sandbox, &format!("--param n={}", rounds * lanes)));
        assert_eq!(long - short, 6 * 100 * slots, "{arguments}");
    }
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
    // A round is a call, a multiply, a return, a compare and a branch.
    assert_eq!(cycles("--param most=1024") - cycles("--param most=512"), 6 * 5);
    assert_eq!(cycles("--param most=1024 --param others=256"), cycles("--param most=1024"));
    // After the first run, every value is 2.
    let (first, later) = (cycles("--param most=1024"), cycles("--param most=2 --param others=2"));
    assert_eq!(cycles("--param most=1024 --param times=100"), first + 99 * later);
    assert_eq!(step("")["cycle_sources"][0]["source"], "counted");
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
