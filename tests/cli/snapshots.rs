//! `ipusim test`.

use serde_json::json;

use crate::sandbox::Sandbox;

const GRAPH: &str = "params = { cost = 1000, len = 8 }
    tensors.x = { type = 'f32', shape = ['len'], map.tile = 0 }
    compute_sets.work = [{ codelet = 'Stub', tile = 0, fields.out = 'x', cycles = 'cost' }]
    program = [{ op = 'execute', compute_set = 'work' }]\n";

#[test]
fn a_change_fails_until_it_is_recorded() {
    let sandbox = Sandbox::with_graph(GRAPH);
    assert_eq!(sandbox.fail("test .", 1, "snapshot-differs")["tests"][0]["status"], "missing");
    assert_eq!(sandbox.list("."), ["g.toml"]);
    sandbox.succeed("test . --update");
    sandbox.succeed("test g.toml");

    sandbox.write("g.toml", sandbox.read("g.toml").replace("1000", "1020"));
    let recorded = sandbox.read("g.toml.snap");
    let change = &sandbox.fail("test .", 1, "snapshot-differs")["tests"][0]["changes"][1];
    assert_eq!(change["name"], "execute(work)");
    assert_eq!(change["after"].as_u64().unwrap() - change["before"].as_u64().unwrap(), 20 * 6);
    let shown = sandbox.run("test .").stdout;
    assert!(
        shown.lines().any(|line| line.contains("+120") && line.ends_with("execute(work)")),
        "{shown}"
    );
    sandbox.succeed("test . --tolerance 2");
    sandbox.fail("test . --tolerance 1.5", 1, "snapshot-differs");
    sandbox.fail("test . --tolerance 50 --param len=16", 1, "snapshot-differs");
    assert_eq!(sandbox.read("g.toml.snap"), recorded);
    sandbox.succeed("test . --update");
    sandbox.succeed("test .");
}

#[test]
fn each_listed_test_has_a_snapshot_of_its_own() {
    let tests = "[[tests]]\nname = 'plain'\n[[tests]]\nname = 'old'\nmachine = 'gc2'\nset.workers = 4\nparams.cost = '2 * len'";
    let sandbox = Sandbox::with_graph(&format!("{GRAPH}{tests}"));
    sandbox.succeed("test . --update");
    assert_eq!(sandbox.list("."), ["g.toml", "g.toml.old.snap", "g.toml.plain.snap"]);
    let settings =
        "ipusim snapshot 1\nmachine gc2\nset workers = 4\nparam cost = 16\nparam len = 8\n";
    assert!(sandbox.read("g.toml.old.snap").starts_with(settings));
    let cycles = &sandbox.json("estimate g.toml --machine gc2 --set workers=4 --param cost=16")["cycles"]
        ["total"];
    assert!(sandbox.read("g.toml.old.snap").contains(&format!(" {cycles}\n")));
    assert!(sandbox.succeed("test .").ends_with("2 passed\n"));
    sandbox.write("g.toml", sandbox.read("g.toml").replace("'old'", "'../old'"));
    sandbox.fail("test . --update", 2, "bad-value");
}

#[test]
fn only_graphs_are_tested_and_a_broken_one_is_not_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.copy_in("configs", "configs");
    sandbox.write("Cargo.toml", "[package]\nname = 'kernels'");
    sandbox.write("notes.json", "{ not JSON");
    sandbox.write("result.json", r#"{"version": 1, "outputs": [], "steps": []}"#);
    sandbox.write("target/g.toml", format!("version = 1\n{GRAPH}"));
    sandbox.fail("test .", 2, "bad-value");
    sandbox.fail("test absent", 2, "io");

    sandbox.write("a/b/g.json", r#"{"version": 1, "program": []}"#);
    sandbox.write("a/broken.toml", "version = 1\n[[program]\n");
    let result = sandbox.fail("test a a/b --update", 2, "syntax");
    let tests = result["tests"].as_array().unwrap().iter().map(|x| [&x["graph"], &x["status"]]);
    assert_eq!(
        json!(Vec::from_iter(tests)),
        json!([["a/b/g.json", "written"], ["a/broken.toml", "failed"]])
    );
}

#[test]
fn a_graph_whose_cycles_need_values_is_run() {
    let sandbox = Sandbox::with_graph(
        "tensors.queue = { type = 'i32', shape = [4], init.values = [1, 1, 1, 0] }
        program = [{ op = 'while', cond = 'queue[0]', body = { op = 'copy', in = 'queue[1:]', out = 'queue[:3]' } }]",
    );
    sandbox.fail("estimate g.toml", 2, "needs-values");
    sandbox.succeed("check g.toml");
    sandbox.succeed("test . --update");
    assert!(sandbox.read("g.toml.snap").contains(" 3  copy(queue[:3])"));
}

#[test]
fn a_snapshot_survives_an_editor_but_not_damage() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.succeed("test . --update");
    let snapshot = sandbox.read("g.toml.snap");
    sandbox.write("g.toml.snap", format!("\u{feff}{}", snapshot.replace('\n', " \r\n")));
    sandbox.succeed("test .");
    for (text, code) in [
        (snapshot.replace("snapshot 1", "snapshot 2"), "unsupported"),
        (snapshot.clone() + "<<<<<<< HEAD\n", "syntax"),
        (String::new(), "syntax"),
    ] {
        sandbox.write("g.toml.snap", text);
        sandbox.fail("test .", 2, code);
    }
    sandbox.succeed("test . --update");
    assert_eq!(sandbox.read("g.toml.snap"), snapshot);
}
