//! `explain`, `--trace`, `--report` and `diff`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// Tile 2 gets 400 bytes from each of tiles 0 and 1, and every second element of its own `z`.
const GRAPH: &str = "params.cost = 100
    [tensors]
    x = { type = 'f32', shape = [2, 100], map = [{ view = 'x[t]', tile = 't', each = { t = 2 } }], init = 1 }
    z = { type = 'f16', shape = [40], map.tile = 2, init = 1 }
    [[compute_sets.work]]
    codelet = 'Stub'
    tile = 2
    fields.in = ['x', 'z[::2]']
    cycles = 'cost'
    [[compute_sets.work]]
    codelet = 'Stub'
    each = { v = 6 }
    tile = 2
    cycles = 10
    [[program]]
    op = 'execute'
    name = 'work'
    compute_set = 'work'";

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn int(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn explain_names_the_tile_its_senders_its_copies_and_its_workers() {
    let result = Sandbox::with_graph(GRAPH).json("explain g.toml work");
    let [_, exchange, copy, compute] = list(&result["steps"]) else { panic!("{result}") };
    assert_eq!(exchange["tile"], 2);
    assert_eq!(
        exchange["receives"],
        json!([{ "tensor": "x", "bytes": 800, "messages": 2, "from": [0, 1] }])
    );
    assert_eq!(exchange["costs"][1]["cycles"], 200);
    assert_eq!(exchange["moves"][0]["reason"], "it is on other tiles");
    assert_eq!(json!([copy["copies"][0]["tensor"], copy["copies"][0]["runs"]]), json!(["z", 20]));
    assert_eq!(copy["moves"][0]["reason"], "it is on the tile, but not contiguous");
    let loads = list(&compute["workers"]).iter().map(|load| int(&load["cycles"]));
    assert_eq!(Vec::from_iter(loads), [600, 121, 62, 63, 64, 66]);
    assert_eq!(compute["workers"][0]["vertices"][0]["given"], true);
}

#[test]
fn every_explanation_adds_up_to_its_tiles_time() {
    let sandbox = Sandbox::new();
    sandbox.copy_in("examples", ".");
    for graph in ["train.toml", "batch_norm_replicas.toml", "by_hand.toml", "bad_layout.toml"] {
        let result = sandbox.json(&format!("estimate {graph} --per-tile"));
        let all =
            sandbox.command(crate::sandbox::BINARY).args(["explain", graph, "", "--json"]).output();
        let explained: Value = serde_json::from_slice(&all.unwrap().stdout).unwrap();
        assert_eq!(list(&explained["steps"]).len(), list(&result["steps"]).len());
        for (why, step) in list(&explained["steps"]).iter().zip(list(&result["steps"])) {
            let counted = list(&why["costs"]).iter().filter(|cost| cost["counts"] == true);
            let sum: u64 = counted.map(|cost| int(&cost["cycles"])).sum();
            let tile = why["tile"].as_u64().unwrap_or(0) as usize;
            assert_eq!(sum, step["cycles_by_tile"][tile], "{why}");
            assert!(why["tile_cycles"] == sum && why["cycles"] == step["cycles"], "{why}");
            let mut costs = list(&why["costs"]).iter().map(|cost| cost["what"].as_str().unwrap());
            if let Some(cost) = costs.find(|what| what.starts_with("receiving ")) {
                let bytes: u64 = list(&why["receives"]).iter().map(|x| int(&x["bytes"])).sum();
                assert!(cost.starts_with(&format!("receiving {bytes} bytes")), "{why}");
            }
            if let [chosen, rivals @ ..] = list(&why["plans"]) {
                assert!(chosen["plan"] == step["plan"] && !rivals.is_empty(), "{why}");
                let is_joint = chosen["plan"].as_str().unwrap().contains("joint");
                assert!(
                    is_joint || rivals.iter().all(|x| int(&x["cycles"]) >= int(&chosen["cycles"]))
                );
            }
        }
    }
    let error = sandbox.fail("explain train.toml convolv_", 2, "unknown-name");
    assert!(error["diagnostics"][0]["message"].as_str().unwrap().contains("`convolve`"));
}

#[test]
fn each_track_of_a_trace_is_in_order_and_the_steps_fill_the_run() {
    let sandbox = Sandbox::new();
    sandbox.copy_in("examples", ".");
    for graph in
        ["train.toml --param steps=3", "train.toml --param steps=1000000", "halo_exchange.toml"]
    {
        let result = sandbox.json(&format!("estimate {graph} --trace t.json --trace-tiles 7,0-2"));
        assert_eq!(result, sandbox.json(&format!("estimate {graph}")));
        let trace: Value = serde_json::from_str(&sandbox.read("t.json")).unwrap();
        let named =
            list(&trace["traceEvents"]).iter().filter(|event| event["name"] == "thread_name");
        let tracks = Vec::from_iter(named.map(|event| (&event["args"]["name"], &event["tid"])));
        let names = Vec::from_iter(tracks.iter().map(|track| track.0));
        assert_eq!(json!(names), json!(["Steps", "Tile 0", "Tile 1", "Tile 2", "Tile 7"]));
        for (name, tid) in tracks {
            let (mut clock, mut microseconds) = (0, 0.0);
            for event in
                list(&trace["traceEvents"]).iter().filter(|x| x["ph"] == "X" && x["tid"] == *tid)
            {
                let [ts, dur] = ["ts", "dur"].map(|key| event[key].as_f64().unwrap());
                assert!(
                    event["args"]["start"] == clock && (ts - microseconds).abs() < 1e-4,
                    "{event}"
                );
                assert!(!event["name"].as_str().unwrap().starts_with("the rest"));
                (clock, microseconds) = (clock + int(&event["args"]["cycles"]), ts + dur);
            }
            assert!(name != "Steps" || result["cycles"]["total"] == clock);
            assert!((microseconds / 1e6 / result["seconds"].as_f64().unwrap() - 1.0).abs() < 0.1);
        }
    }
    sandbox.fail("estimate halo_exchange.toml --trace t.json --trace-tiles 1216", 2, "bad-value");
}

#[test]
fn slices_do_not_overlap_whether_a_viewer_adds_floats_or_truncates_them() {
    let sandbox = Sandbox::new();
    sandbox.copy_in("examples", ".");
    sandbox.succeed("estimate train.toml --trace t.json");
    let mut ends = std::collections::BTreeMap::new();
    // By default serde_json may read a float one unit off, which is what matters here.
    for event in sandbox.read("t.json").lines().filter(|line| line.contains(r#""ph":"X""#)) {
        let [tid, ts, dur] = ["tid", "ts", "dur"].map(|key| {
            let (_, rest) = event.split_once(&format!("\"{key}\":")).unwrap();
            rest.split([',', '}']).next().unwrap().parse::<f64>().unwrap()
        });
        let [start, len] = [ts, dur].map(|microseconds| (microseconds * 1e3) as u64);
        let last = ends.insert(tid as u32, (ts + dur, start + len)).unwrap_or_default();
        assert!(ts >= last.0 && start >= last.1, "{event}");
    }
    assert!(ends.len() > 1);
}

#[test]
fn a_page_is_written_when_the_graph_does_not_fit_and_keeps_names_as_text() {
    let sandbox = Sandbox::with_graph(&GRAPH.replace("name = 'work'", "name = '</script><b>'"));
    for command in ["run", "estimate"] {
        let arguments =
            format!("{command} g.toml --set bytes_per_tile=4400 --report {command}.html");
        sandbox.fail(&arguments, 1, "out-of-memory");
        let page = sandbox.read(&format!("{command}.html"));
        assert!(page.contains("Tile 2 is over its memory") && page.contains(r"\u003c/script>"));
        assert_eq!(page.matches("</script>").count(), 2);
    }
    sandbox.fail("run g.toml --report ./g.toml", 2, "bad-value");
    sandbox.fail("run g.toml --report absent/page.html --out out.npz", 2, "io");
    assert_eq!(sandbox.list("."), ["estimate.html", "g.toml", "run.html"]);
}

#[test]
fn diff_reads_results_and_snapshots_alike() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.succeed("test g.toml --update");
    sandbox.write("a.json", sandbox.succeed("run g.toml --json"));
    sandbox.write(
        "b.json",
        sandbox.succeed("estimate g.toml --json --param cost=150 --set sync_cycles=134"),
    );
    assert_eq!(sandbox.json("diff g.toml.snap a.json")["changes"], json!([]));
    let result = sandbox.json("diff a.json b.json");
    assert_eq!(result, sandbox.json("diff g.toml.snap b.json"));
    let moved = list(&result["changes"])
        .iter()
        .map(|x| json!([x["kind"], int(&x["after"]) - int(&x["before"])]));
    assert_eq!(
        json!(Vec::from_iter(moved)),
        json!([["total", 304], ["compute", 300], ["sync", 4]])
    );
    assert_eq!(result["settings"], json!(["+ set sync_cycles = 134"]));
    let status = |percent| sandbox.run(&format!("diff a.json b.json --tolerance {percent}")).status;
    assert_eq!([1, 100].map(status), [1, 0]);

    sandbox.write("check.json", sandbox.succeed("check g.toml --json"));
    sandbox.fail("diff a.json check.json", 2, "bad-value");
    for foreign in ["", "[1]", "{\"name\": \"x\"}", "{\"cycles\": 1, \"diagnostics\": []}", GRAPH] {
        sandbox.write("other.json", foreign);
        sandbox.fail("diff a.json other.json", 2, "syntax");
    }
}

#[test]
fn the_schema_and_the_completions_know_every_op_and_command() {
    let sandbox = Sandbox::new();
    let ops =
        list(&sandbox.json("ops")["ops"]).iter().map(|op| op["name"].clone()).collect::<Value>();
    let schema: Value = serde_json::from_str(&sandbox.succeed("schema")).unwrap();
    assert_eq!(schema["definitions"]["step"]["properties"]["op"]["anyOf"][0]["enum"], ops);
    for shell in ["bash", "zsh", "fish", "PowerShell"] {
        let script = sandbox.succeed(&format!("completions {shell}"));
        assert!(script.contains("sweep") && script.contains("trace-tiles"));
    }
}

#[test]
fn every_view_says_what_the_cycles_rest_on() {
    let sandbox = Sandbox::with_graph(
        r#"compute_sets.guess = [{ codelet = "Stub", tile = 0, cycles = 300 }]
        program = [{ op = "execute", compute_set = "guess" }]"#,
    );
    let run = |command: &str| sandbox.run(&format!("{command} --set run_start_cycles=600")).stdout;
    let result: serde_json::Value = serde_json::from_str(&run("estimate g.toml --json")).unwrap();
    let wanted =
        serde_json::json!({ "silicon": 0, "model": 600, "derived": 0, "counted": 0, "user": 1800 });
    assert_eq!(result["basis"], wanted);
    assert_eq!(result["steps"][1]["basis"], "user");
    let headline = "75.0% of the cycles are checked against nothing";
    assert!(run("estimate g.toml --report p.html").contains(headline));
    assert!(sandbox.read("p.html").contains(headline));
    assert!(run("explain g.toml guess").contains("Basis: user"));
}

/// The figures of the summary's row that ends in `name`.
fn row(summary: &str, name: &str) -> Vec<u64> {
    let line = summary.lines().find(|line| line.ends_with(&format!("  {name}"))).expect(summary);
    line.split_whitespace().filter_map(|word| word.replace(',', "").parse().ok()).collect()
}

#[test]
fn the_summary_has_each_loop_with_its_rounds_and_the_cost_of_one() {
    // A copy to another tile syncs, and with none no round does.
    for map in ["like = 'x'", "tile = 1"] {
        let sandbox = Sandbox::with_graph(&format!(
            "params = {{ outer = 7, inner = 100 }}
            tensors.x = {{ type = 'f32', shape = [64], init = 1, map.tile = 0 }}
            tensors.y = {{ type = 'f32', shape = [64], map = {{ {map} }} }}
            program = [{{ op = 'repeat', name = 'outer', times = 'outer', body = [
                {{ op = 'map', in = 'x', out = 'x', expr = '_1 + 1' }},
                {{ op = 'repeat', name = 'inner', times = 'inner', body = [{{ op = 'copy', in = 'x', out = 'y' }}] }},
            ] }}]"
        ));
        let total = |more: &str| {
            sandbox.json(&format!("estimate g.toml {more}"))["cycles"]["total"].as_u64().unwrap()
        };
        let (summary, all) = (sandbox.succeed("estimate g.toml"), total(""));
        let [outer, inner] =
            [all - total("--param outer=6"), (all - total("--param inner=99")) / 7];
        assert_eq!(row(&summary, "outer"), [7 * outer, 7, outer], "{summary}");
        assert_eq!(row(&summary, "inner"), [700 * inner, 700, inner], "{summary}");
    }
}

#[test]
fn the_summary_adds_up_ops_and_steps_that_are_alike() {
    let layers = (0..12).map(|layer| {
        format!(
            "{{ op = 'matmul', in = ['a', 'b'], out = 'y{layer}' }},
            {{ op = 'copy', name = 'turn{layer}', in = 'y{layer}.transpose(1, 0)', out = 'turned' }},"
        )
    });
    let sandbox = Sandbox::with_graph(&format!(
        "tensors.a = {{ type = 'f32', shape = [256, 1024], map = 'linear' }}
        tensors.b = {{ type = 'f32', shape = [1024, 256], map = 'linear' }}
        tensors.turned = {{ type = 'f32', shape = [256, 256], map = 'linear' }}
        program = [{}]",
        String::from_iter(layers)
    ));
    let command = "estimate g.toml --set tiles_per_ipu=64";
    let (summary, result) = (sandbox.succeed(command), sandbox.json(command));
    for (op, prefix) in [("matmul", "matmul(y"), ("copy", "turn")] {
        let steps = result["steps"].as_array().unwrap().iter();
        let own = Vec::from_iter(steps.filter(|x| x["name"].as_str().unwrap().starts_with(prefix)));
        assert!(own.iter().all(|step| step["op"] == op));
        let cycles = own.iter().map(|step| step["cycles"].as_u64().unwrap()).sum::<u64>();
        assert_eq!(row(&summary, op), [cycles, 12], "{summary}");
    }
    let costliest = summary.split("\n\n").find(|part| part.starts_with("Costliest")).unwrap();
    let products = costliest.lines().filter(|x| x.contains("compute") && x.contains("/convolve "));
    let [product] = Vec::from_iter(products)[..] else { panic!("{costliest}") };
    assert!(product.ends_with("/convolve and 11 like it"), "{costliest}");
}

#[test]
fn only_what_has_initial_values_is_alive_at_the_start() {
    let sandbox = Sandbox::with_graph(
        "tensors.x = { type = 'f32', shape = [1000], init = 1, map.tile = 0 }
        tensors.y = { type = 'f32', shape = [1000], map.tile = 1 }
        program = [{ op = 'copy', in = 'x', out = 'y' }]",
    );
    let result = sandbox.json("estimate g.toml --per-tile");
    let live = |step: usize| result["steps"][step]["live_bytes"].as_u64().unwrap();
    assert!(live(0) + 4000 <= live(1), "{} and {}", live(0), live(1));
}
