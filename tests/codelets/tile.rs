//! What a tile would catch, or keep, that a host would not.

use crate::sandbox::{BINARY, Ran, Sandbox, floats};
use crate::{assert_has, message};

const OWN: &str = "--codelets own/tile.cpp";

fn one_vertex(codelet: &str) -> Sandbox {
    Sandbox::with_sources(&format!(
        r#"outputs = ["y"]
        params = {{ n = 2, tile = 0 }}
        tensors.y = {{ type = "f32", shape = [6], map = {{ tile = 0 }}, init = "iota" }}
        compute_sets.s = [{{ codelet = "{codelet}", tile = "tile", cycles = 1, fields = {{ y = "y", n = "n" }} }}]
        program = [{{ op = "execute", compute_set = "s" }}]"#
    ))
}

#[test]
fn a_vector_must_be_aligned() {
    let sandbox = one_vertex("Pairs");
    assert_eq!(sandbox.outputs(OWN).values("y"), floats([0, 1, 4, 6, 4, 5]));
    let result = sandbox.fail(&format!("run g.toml {OWN} --param n=3"), 1, "codelet-failed");
    assert_has(message(&result), "a misaligned access at tile.cpp:10: 8 bytes");
    assert_has(message(&result), "at `y[3]`");
}

#[test]
fn a_bad_index_has_its_line() {
    let run = format!("run g.toml {OWN} --param n=1000");
    let result = one_vertex("Inner").fail(&run, 1, "codelet-failed");
    assert_has(message(&result), "index 6 is outside `y`, of length 6 at tile.cpp:30");
}

#[test]
fn each_workers_stack_takes_memory() {
    let live = |words: u64| {
        let result =
            one_vertex(&format!("Scratch<{words}>")).json(&format!("estimate g.toml {OWN}"));
        result["memory"]["max_tile_live_bytes"].as_u64().unwrap()
    };
    assert_eq!(live(20_000) - live(10_000), 6 * 4 * 10_000);
    let result =
        one_vertex("Scratch<30000>").fail(&format!("run g.toml {OWN}"), 1, "out-of-memory");
    assert_has(&result["diagnostics"][0].to_string(), "local variables");
}

#[test]
fn an_output_keeps_what_is_not_written_only_in_place() {
    let sandbox = one_vertex("Inner");
    let result = sandbox.json(&format!("run g.toml {OWN} --param n=5 --out o.npz"));
    assert_eq!(result["diagnostics"][0]["code"], "partial-output");
    assert_eq!(sandbox.saved("o.npz").values("y"), floats([0, 9, 9, 9, 9, 5]));
    sandbox.fail(&format!("run g.toml {OWN} --param n=5 --param tile=1"), 1, "uninitialised-read");
}

#[test]
fn maths_on_floats_stays_in_single_precision() {
    assert_eq!(one_vertex("Precision").outputs(OWN).values("y")[..3], floats([4, 4, 8]));
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn the_cycle_counter_advances_within_a_vertex() {
    let sandbox = one_vertex("Timer");
    let [short, middle, long] =
        [10, 20, 30].map(|n| sandbox.outputs(&format!("{OWN} --param n={n}")).values("y")[0]);
    assert!(middle - short >= 60.0 && long - middle == middle - short, "{short} {middle} {long}");
    let sine = sandbox.outputs(OWN).values("y")[2];
    assert!((0.0..60.0).contains(&(sine - 6.0 * 2304.0)), "{sine}");
}

#[test]
fn assembly_and_unknown_builtins_are_refused_by_name() {
    let result = one_vertex("Assembly").fail(&format!("run g.toml {OWN}"), 2, "unsupported");
    assert_has(message(&result), "`f32v2mac`");

    let sandbox = one_vertex("Timer");
    sandbox.write("k.cpp", sandbox.read("own/tile.cpp").replace("get_scount_l", "f64v9frob"));
    let result = sandbox.run("run g.toml --codelets k.cpp");
    assert_eq!(result.status, 2);
    assert_has(&result.stderr, "error[unsupported]");
    assert_has(&result.stderr, "__builtin_ipu_f64v9frob");
}

#[test]
fn the_summary_says_whether_code_for_a_tile_ran() {
    let sandbox = one_vertex("Inner");
    assert!(!sandbox.succeed(&format!("run g.toml {OWN}")).contains("__IPU__"));
    let source = sandbox
        .read("own/tile.cpp")
        .replace("y[i] = 9;", "\n#ifdef __IPU__\ny[i] = 8;\n#else\ny[i] = 9;\n#endif\n");
    sandbox.write("k.cpp", source);
    for (flags, words, value) in [("", "code does not run", 9.0), ("-D__IPU__", "code runs", 8.0)] {
        let mut command = sandbox.command(BINARY);
        command.env("CXXFLAGS", flags).args("run g.toml --codelets k.cpp --out o.npz".split(' '));
        assert_has(&Ran::from(command.output().unwrap()).stdout, &format!("`__IPU__` {words}"));
        assert_eq!(sandbox.saved("o.npz").values("y")[1], value);
    }
}
