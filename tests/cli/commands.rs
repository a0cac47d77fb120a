//! The commands, their flags and the JSON result.

use serde_json::{Value, json};

use crate::sandbox::{BINARY, Ran, Sandbox};

const GRAPH: &str = "outputs = ['y']
    tensors.x = { type = 'f32', shape = [4, 1000], init = 'iota', map.tile = 0 }
    tensors.y = { type = 'f16', shape = [4, 1000], map = [{ view = 'y[t]', tile = 't + 1', each = { t = 4 } }] }
    program = [{ op = 'cast', name = 'narrow', in = 'x', out = 'y' }]";

fn keys(object: &Value) -> String {
    Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str)).join(" ")
}

fn step<'a>(result: &'a Value, kind: &str) -> &'a Value {
    result["steps"].as_array().unwrap().iter().find(|step| step["kind"] == kind).unwrap()
}

#[test]
fn the_json_result_has_its_fixed_shape_and_adds_up() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let result = sandbox.json("run g.toml");
    assert_eq!(
        keys(&result),
        "basis cycles diagnostics machine memory outputs seconds steps tile_mean version"
    );
    assert_eq!(
        keys(&result["memory"]),
        "fits max_tile max_tile_bytes max_tile_live_bytes total_bytes"
    );
    assert_eq!(keys(step(&result, "compute")), "basis codelets cycles kind name op runs tiles");
    assert_eq!(keys(step(&result, "exchange")), "basis bytes cycles kind name op runs tiles");
    assert_eq!(result["outputs"], json!([{ "name": "y", "type": "f16", "shape": [4, 1000] }]));
    assert_eq!(step(&result, "exchange")["bytes"], 4 * 1000 * 4);
    let machine =
        ["name", "ipus", "tiles_per_ipu", "bytes_per_tile"].map(|key| &result["machine"][key]);
    assert_eq!(json!(machine), json!(["gc200", 1, 1472, 638_976]));

    let mut total = 0;
    for kind in ["compute", "exchange", "sync", "host"] {
        let steps = result["steps"].as_array().unwrap().iter().filter(|step| step["kind"] == kind);
        let cycles: u64 = steps.map(|step| step["cycles"].as_u64().unwrap()).sum();
        assert!(result["cycles"][kind] == cycles && result["tile_mean"][kind].is_f64());
        total += cycles;
    }
    assert_eq!(result["cycles"]["total"], total);
    assert_eq!(sandbox.json("estimate g.toml"), result);
    assert_eq!(keys(&sandbox.json("check g.toml")), "diagnostics machine version");
    assert_eq!(
        sandbox.succeed("run g.toml --threads 1"),
        sandbox.succeed("run g.toml --threads 5")
    );
}

#[test]
fn flags_add_to_the_result() {
    let result =
        Sandbox::with_graph(GRAPH).json("run g.toml --per-tile --timings --set tiles_per_ipu=6");
    assert_eq!(keys(&result["timings"]), "build load replay");
    let fullest = result["memory"]["max_tile"].as_u64().unwrap() as usize;
    assert_eq!(result["memory"]["by_tile"][fullest], result["memory"]["max_tile_bytes"]);
    assert!(result["memory"]["by_category"].is_object());
    for step in result["steps"].as_array().unwrap() {
        assert!(
            step["cycles_by_tile"].as_array().unwrap().len() == 6 && step["live_bytes"].is_u64()
        );
    }
}

#[test]
fn the_summary_shows_the_figures_of_the_result() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let (text, result) = (sandbox.succeed("run g.toml"), sandbox.json("run g.toml"));
    let plain = text.replace(',', "");
    assert!(plain.contains(&format!("{} cycles", result["cycles"]["total"])), "{text}");
    assert!(
        plain.contains(&format!("{} of 638976 bytes", result["memory"]["max_tile_bytes"])),
        "{text}"
    );
    assert!(
        text.contains("narrow") && text.contains("[0.0, 1.0, 2.0, …") && !text.contains('\x1b'),
        "{text}"
    );
    assert_eq!(sandbox.succeed("check g.toml"), "g.toml: no errors, 0 warnings\n");
}

#[test]
fn advice_on_memory_follows_what_fills_the_tile() {
    let help = |graph: &str, flags: &str| {
        let arguments = format!("estimate g.toml --set tiles_per_ipu=4 {flags}");
        let error = Sandbox::with_graph(graph).fail(&arguments, 1, "out-of-memory");
        error["diagnostics"][0]["help"].to_string()
    };
    let product = "outputs = ['y']
        tensors.a = { type = 'f32', shape = [480, 480] }
        program = [{ op = 'matmul', in = ['a', 'a'], out = 'y' }]";
    for ipus in [1, 4] {
        let help = help(product, &format!("--set ipus={ipus} --set bytes_per_tile=100000"));
        assert!(help.contains("smaller batch"), "{help}");
    }
    let vertices = "tensors.x = { type = 'f32', shape = [4], map.tile = 0, init = 1 }
        compute_sets.s = [{ codelet = 'Stub', each.v = 5000, tile = 0, fields.in = 'x', cycles = 1 }]
        program = [{ op = 'execute', compute_set = 's' }]";
    let help = help(vertices, "--set bytes_per_tile=20000");
    assert!(help.contains("share steps with `repeat`"), "{help}");
}

#[test]
fn out_of_memory_keeps_its_figures_and_can_be_allowed() {
    let sandbox = Sandbox::with_graph(GRAPH);
    for command in ["run", "estimate"] {
        let small = format!("{command} g.toml --set bytes_per_tile=10_000");
        assert_eq!(sandbox.fail(&small, 1, "out-of-memory")["memory"]["fits"], false);
        let allowed = sandbox.json(&format!("{small} --allow-oom"));
        assert_eq!(allowed["diagnostics"][0]["severity"], "warning");
        assert_eq!(allowed["cycles"], sandbox.json("run g.toml")["cycles"]);
        sandbox.fail(&format!("{small} --allow-oom --deny-warnings"), 1, "out-of-memory");
    }
    sandbox.fail("check g.toml --set bytes_per_tile=10000", 1, "out-of-memory");
}

#[test]
fn the_machine_comes_from_the_flag_else_the_graph() {
    let sandbox = Sandbox::new();
    sandbox.write("sub/g.toml", format!("version = 1\nmachine = 'small.toml'\n{GRAPH}"));
    sandbox.write(
        "sub/small.toml",
        "version = 1\nbase = 'GC2'\ntiles_per_ipu = 8 # a guess\nf16_overflow = 'NaN'",
    );
    sandbox.copy_in("configs", "configs");
    let machine = |flags: &str| {
        let result = sandbox.json(&format!("estimate sub/g.toml {flags}"));
        json!(["name", "tiles_per_ipu", "bytes_per_tile"].map(|key| &result["machine"][key]))
    };
    assert_eq!(machine(""), json!(["small", 8, 262_144]));
    assert_eq!(
        machine("--set tiles_per_ipu=9 --set tiles_per_ipu=16"),
        json!(["small", 16, 262_144])
    );
    assert_eq!(machine("--machine Bow"), json!(["bow", 1472, 638_976]));
    for name in ipusim_machine::builtin_names() {
        let [file, builtin] =
            [&format!("configs/{name}.toml"), name].map(|x| sandbox.json(&format!("machines {x}")));
        assert_eq!(file, builtin);
    }
    let sources = &sandbox.json("machines sub/small.toml")["machine"]["sources"];
    assert_eq!(sources["tiles_per_ipu"], "a guess");
    assert!(sources["workers"].as_str().unwrap().starts_with("as on GC2; as on gc200; documented"));

    sandbox.write("keys.json", r#"{"base": "gc2", "tiles_per_ipu": 8}"#);
    sandbox.write("quoted.toml", "'base' = 'gc2'\n\"tiles_per_ipu\" = 8\ndescription = '#1'");
    for file in ["keys.json", "quoted.toml"] {
        let sources = &sandbox.json(&format!("machines {file}"))["machine"]["sources"];
        assert_eq!(sources["tiles_per_ipu"], "no source is given");
        assert!(sources["clock_hz"].as_str().unwrap().starts_with("as on gc2; "));
    }

    sandbox.write("empty.toml", "");
    sandbox.fail("run sub/g.toml --machine empty.toml", 2, "bad-value");
    sandbox.write("bad.toml", "version = 1.0\nworkers = 0");
    let error =
        &sandbox.fail("run sub/g.toml --machine bad.toml", 2, "bad-value")["diagnostics"][0];
    assert_eq!(json!([error["file"], error["line"]]), json!(["bad.toml", 2]));
}

#[test]
fn a_wrong_command_is_one_json_object_too() {
    let sandbox = Sandbox::with_graph(GRAPH);
    for (arguments, code) in [
        ("run", "bad-value"),
        ("walk g.toml", "unknown-name"),
        ("run g.toml --colour", "unknown-name"),
        ("estimate g.toml --out x", "unknown-name"),
        ("run g.toml --threads 0", "bad-value"),
        ("run g.toml --set ipus", "bad-value"),
        ("run g.toml --set tiles=4", "unknown-name"),
        ("run g.toml --set atomic_store_bytes=3", "bad-value"),
        ("run g.toml --param n=4", "unknown-name"),
        ("run g.toml --machine gc300", "unknown-name"),
        ("run g.toml --machine absent.toml", "io"),
        ("run absent.toml", "io"),
        ("run .", "io"),
        ("run absent.onnx", "io"),
        ("test g.toml --tolerance=-1", "bad-value"),
        ("machines gc300", "unknown-name"),
        ("codelets Nothing", "unknown-name"),
        ("ops nothing", "unknown-name"),
    ] {
        assert_eq!(sandbox.fail(arguments, 2, code)["version"], 1);
        let ran = sandbox.run(arguments);
        assert!(
            ran.status == 2 && ran.stdout.is_empty() && ran.stderr.starts_with("error"),
            "{ran:?}"
        );
    }
    assert!(sandbox.succeed("--help").contains("estimate"));
}

#[test]
fn everything_that_is_listed_can_be_described() {
    let sandbox = Sandbox::new();
    for (command, one) in [("machines", "machine"), ("codelets", "codelet"), ("ops", "op")] {
        let (text, listed) = (sandbox.succeed(command), sandbox.json(command));
        for name in listed[command].as_array().unwrap().iter().map(|x| x["name"].as_str().unwrap())
        {
            assert!(
                text.contains(name)
                    && sandbox.succeed(&format!("{command} {name}")).starts_with(name)
            );
            assert_eq!(
                sandbox.json(&format!("{command} {}", name.to_uppercase()))[one]["name"],
                name
            );
        }
    }
    let fields = &sandbox.json("codelets Cast<half,i32>")["codelet"]["fields"];
    assert_eq!(json!([fields[0]["type"], fields[1]["type"]]), json!(["f16", "i32"]));
    assert!(sandbox.succeed("ops while").contains("max_rounds"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::with_graph(GRAPH);
    for (arguments, status) in
        [("run g.toml", 0), ("run g.toml --json", 0), ("ops", 0), ("run absent.toml", 2)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(BINARY);
        command.args(arguments.split(' ')).stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(Ran::from(command.output().unwrap()).status, status, "{arguments}");
    }
}

#[test]
fn the_library_loads_a_file_to_the_same_cycles() {
    let sandbox = Sandbox::with_graph(GRAPH);
    let graph = ipusim::load_graph(sandbox.path("g.toml")).unwrap();
    let report = ipusim::Simulator::new().estimate(graph).unwrap();
    assert_eq!(sandbox.json("run g.toml")["cycles"]["total"], report.timing.total.0);
}

const LARGE_OUTPUT: &str = "outputs = ['x']
    tensors.x = { type = 'f32', shape = [40_000_000], init = 1 }";

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_old_file() {
    let sandbox = Sandbox::with_graph(GRAPH);
    for (flag, file) in
        [("--out", "out.npz"), ("--report", "page.html"), ("--trace-tiles all --trace", "t.json")]
    {
        sandbox.write(file, "old");
        let script = format!("ulimit -f 4; exec \"$0\" run g.toml {flag} {file}");
        let ran = Ran::from(sandbox.command("sh").args(["-c", &script, BINARY]).output().unwrap());
        assert!(
            ran.status == 2 && ran.stderr.contains(&format!("cannot write `{file}`")),
            "{ran:?}"
        );
        assert_eq!(sandbox.read(file), "old");
    }
    assert_eq!(sandbox.list("."), ["g.toml", "out.npz", "page.html", "t.json"]);
}

#[test]
#[cfg(unix)]
fn an_interrupt_leaves_no_half_written_file() {
    let sandbox = Sandbox::with_graph(LARGE_OUTPUT);
    sandbox.write("out/x.npy", "old");
    let mut child = sandbox
        .command(BINARY)
        .args(["run", "g.toml", "--out", "out"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    while sandbox.list("out").len() == 1 && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    sandbox.command("sh").args(["-c", &format!("kill {}", child.id())]).output().unwrap();
    child.wait().unwrap();
    assert_eq!(sandbox.list("out"), ["x.npy"]);
    let len = sandbox.path("out/x.npy").metadata().unwrap().len();
    assert!(len == 3 || len > 160_000_000, "{len}");
}

#[test]
fn saving_no_outputs_is_a_warning() {
    let sandbox = Sandbox::with_graph(&GRAPH.replace("outputs = ['y']", ""));
    sandbox.fail("run g.toml --out out.npz --deny-warnings", 1, "bad-value");
    assert_eq!(sandbox.list("."), ["g.toml"]);
    assert_eq!(sandbox.json("run g.toml --out out.npz")["diagnostics"][0]["severity"], "warning");
}

#[test]
fn less_available_memory_changes_a_models_plans() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.copy_in("examples", ".");
    let [roomy, tight] = ["0.6", "0.001"].map(|share| {
        let flags = format!("--set tiles_per_ipu=1 --available-memory {share}");
        let result = sandbox.json(&format!("estimate convnet.onnx {flags}"));
        [&result["memory"]["max_tile_bytes"], &result["cycles"]["total"]]
            .map(|x| x.as_u64().unwrap())
    });
    assert!(tight[0] != roomy[0] && tight[1] > roomy[1], "{tight:?}, {roomy:?}");
    sandbox.fail("run g.toml --available-memory 0.1", 2, "bad-value");
}

#[test]
fn a_page_or_a_trace_replaces_no_other_file_of_its_command() {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.write("m.json", r#"{"workers": 4}"#);
    sandbox.write("x.npy", "values");
    for arguments in [
        "run g.toml --machine m.json --trace ./m.json",
        "estimate g.toml --input x=x.npy --report x.npy",
        "run g.toml --report both --trace ./both",
        "run g.toml --out o.npz --report o.npz",
        "sweep g.toml --vary workers=1,2 --csv s.csv --report s.csv",
    ] {
        sandbox.fail(arguments, 2, "bad-value");
    }
    assert_eq!(sandbox.list(""), ["g.toml", "m.json", "x.npy"]);
    assert_eq!([sandbox.read("m.json"), sandbox.read("x.npy")], [r#"{"workers": 4}"#, "values"]);
}
