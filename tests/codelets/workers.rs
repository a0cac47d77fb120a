//! Workers that run side by side, and the variables that a tile's vertices share.

use crate::sandbox::{Sandbox, floats};
use crate::{assert_has, message};

const OWN: &str = "--codelets own/workers.cpp";

/// A vertex on each of many tiles, with six numbers.
fn on_each_tile(codelet: &str, values: [i32; 6], more: &str) -> Sandbox {
    let values = [values; 40];
    Sandbox::with_sources(&format!(
        r#"outputs = ["y"]
        tensors.y = {{ type = "u32", shape = [40, 6], init = {{ values = {values:?} }}, map = [{{ view = "y[t]", tile = "t", each = {{ t = 40 }} }}] }}
        compute_sets.s = [{{ codelet = "{codelet}", each = {{ t = 40 }}, tile = "t", cycles = 1, fields = {{ y = "y[t]"{more} }} }}]
        program = [{{ op = "execute", compute_set = "s" }}]"#
    ))
}

#[track_caller]
fn assert_gives(sandbox: &Sandbox, expected: [i32; 6]) {
    for threads in [1, 3] {
        let mut saved = sandbox.outputs(&format!("{OWN} --threads {threads} --deny-warnings"));
        assert_eq!(saved.values("y"), floats(expected.repeat(40)));
    }
}

#[test]
fn workers_can_wait_for_each_other() {
    assert_gives(&on_each_tile("Scan", [3, 1, 4, 1, 5, 9], ""), [3, 4, 8, 9, 14, 23]);
}

#[test]
fn a_barrier_orders_what_comes_before_it_and_after() {
    assert_gives(&on_each_tile("Late<false>", [0; 6], ""), [25, 24, 23, 22, 21, 20]);
}

#[test]
#[ignore = "needs clang: `cargo xtask cpp` runs it"]
fn workers_can_race_after_a_barrier_and_within_a_line() {
    on_each_tile("Late<true>", [0; 6], "").fail(&format!("run g.toml {OWN}"), 1, "write-conflict");
    assert_gives(&on_each_tile("LostUpdate", [0; 6], ""), [7; 6]);
}

#[test]
fn the_summary_says_that_rusts_statics_are_shared() {
    let sandbox = Sandbox::new();
    sandbox.succeed("new codelet Axpy --dir k");
    let says =
        || sandbox.succeed("run k/graph.toml --codelets k").contains("all tiles share its statics");
    assert!(!says());
    let counter = "static RUNS: std::sync::Mutex<u32> = std::sync::Mutex::new(0); *RUNS.lock().unwrap() += 1; Ok(())";
    sandbox.write("k/axpy.rs", sandbox.read("k/axpy.rs").replace("Ok(())", counter));
    assert!(says());
}

#[test]
fn the_worker_with_the_least_to_do_comes_first() {
    assert_gives(&on_each_tile("Queue", [16, 2, 32, 1, 8, 4], ""), [4, 1, 5, 0, 3, 2]);
}

#[test]
fn a_tiles_vertices_share_its_variables() {
    let sandbox = Sandbox::with_sources(
        r#"outputs = ["y"]
        tensors.y = { type = "u32", shape = [2, 3], map = [{ view = "y[t]", tile = "t", each = { t = 2 } }], init = 0 }
        compute_sets.first = [{ codelet = "Visit", each = { t = 2 }, tile = "t", cycles = 1, fields.y = "y[t, 0]" }]
        compute_sets.again = [{ codelet = "Visit", tile = 1, cycles = 1, fields.y = "y[1, 1]" }]
        compute_sets.look = [{ codelet = "Look<2>", each = { t = 2 }, tile = "t", cycles = 1, fields.y = "y[t, 2]" }]
        program = [
            { op = "execute", compute_set = "first" },
            { op = "repeat", times = 3, body = [{ op = "execute", compute_set = "again" }] },
            { op = "execute", compute_set = "look" },
        ]"#,
    );
    assert_eq!(sandbox.outputs(OWN).values("y"), floats([101, 0, 202, 101, 104, 208]));
}

#[test]
fn workers_may_not_write_different_values_to_one_place() {
    let cases = [
        ("Claim<unsigned, false>", "", "`y[2]`"),
        ("ClaimState<unsigned>", ", last = 0", "`last`"),
    ];
    for (codelet, more, place) in cases {
        let sandbox = on_each_tile(codelet, [0; 6], more);
        let result = sandbox.fail(&format!("run g.toml {OWN}"), 1, "write-conflict");
        assert_has(message(&result), &format!("workers 0 and 1 write different values to {place}"));
    }
    assert_gives(&on_each_tile("Claim<unsigned, true>", [0; 6], ""), [0, 0, 50, 0, 0, 0]);
    assert_gives(&on_each_tile("Claim<Shared, false>", [0; 6], ""), [0, 0, 55, 0, 0, 0]);
    assert_gives(&on_each_tile("ClaimState<Shared>", [0; 6], ", last = 0"), [0; 6]);
}
