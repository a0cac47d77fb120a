//! The library does all that the command does, with the same results.

use ipusim::ops::{Conv, Op};
use ipusim::{
    Array, Code, DType, Graph, Init, Map, OnnxOptions, Simulator, TileId, Workload, load_array,
    load_machine, save_arrays,
};

use crate::sandbox::{Sandbox, project};

const GRAPH: &str = r#"
    params.n = 8
    outputs = ["total"]
    tensors.x = { type = "f32", shape = ["n"] }
    tensors.total = { type = "f32", shape = [], init = 0 }
    program = [{ op = "reduce", name = "sum", in = "x", out = "total", dims = [0], update = true }]
    programs.clear = [{ op = "fill", out = "total", value = 0 }]
    tests = [{ name = "wrong", params = { n = 3 }, inputs = { x = "x.npy" }, expect = { total = 7 } }]"#;

/// The graph, a machine file and an input of 1, 2, 3.
fn sandbox() -> (Sandbox, Workload) {
    let sandbox = Sandbox::with_graph(GRAPH);
    sandbox.write("small.toml", "version = 1\ntiles_per_ipu = 8");
    save_arrays(sandbox.path(""), &[("x", &Array::new(&[3], &[1, 2, 3]).unwrap())]).unwrap();
    let workload = Workload::open(sandbox.path("g.toml")).unwrap();
    (sandbox, workload)
}

#[test]
fn every_view_is_the_commands() {
    let (sandbox, workload) = sandbox();
    let machine = sandbox.path("small.toml").display().to_string();
    let workload = workload.machine(&machine).set("workers", 4).param("n", "1 + 2");
    let workload = workload.input_file(Some("x"), sandbox.path("x.npy"));
    let flags = "g.toml --machine small.toml --set workers=4 --param n=3 --input x=x.npy";
    let report = workload.run(&Simulator::new().profile(true)).unwrap();
    assert_eq!(report.values("total").unwrap().values().to_f64(), [6.0]);
    assert_eq!(load_machine(&machine).unwrap().with("workers", 4).unwrap(), report.machine);

    let printed = |command: &str| sandbox.succeed(&command.replace("G", flags));
    assert_eq!(printed("run G --json"), report.json() + "\n");
    let summary = printed("run G --report p.html --trace t.json --trace-tiles 1 --out o.npz");
    assert_eq!(summary, report.summary("g.toml").to_string());
    assert!(sandbox.read("p.html") == report.page("g.toml").unwrap());
    report.save_trace(sandbox.path("ours.json"), Some(&[TileId(1)])).unwrap();
    assert_eq!(sandbox.read("t.json"), sandbox.read("ours.json"));
    let explanation = report.explain("sum").unwrap();
    assert_eq!(printed("explain G sum"), explanation.to_string());
    assert_eq!(printed("explain G sum --json"), explanation.json() + "\n");
    report.save_outputs(sandbox.path("ours.npz")).unwrap();
    for file in ["o.npz", "ours.npz"] {
        let saved = load_array(sandbox.path(file), "total", DType::F32).unwrap();
        assert_eq!(Some(&saved), report.values("total"));
    }
    let plain = workload.estimate(&Simulator::new()).unwrap();
    assert_eq!(plain.page("").unwrap_err().code, Code::BadValue);
    assert_eq!(plain.save_outputs(sandbox.path("none.npz")).unwrap_err().code, Code::NeedsValues);
}

#[test]
fn a_snapshot_is_the_commands() {
    let sandbox = Sandbox::with_graph(GRAPH.split("tests =").next().unwrap());
    sandbox.succeed("test g.toml --update");
    let (workload, path) =
        (Workload::open(sandbox.path("g.toml")).unwrap(), sandbox.path("g.toml.snap"));
    let report = workload.measure(&Simulator::new()).unwrap();
    assert_eq!(report.snapshot(), sandbox.read("g.toml.snap"));
    report.check_snapshot(&path, 0.0).unwrap();
    let other = workload.param("n", 4000).measure(&Simulator::new()).unwrap();
    let error = other.check_snapshot(&path, 0.0).unwrap_err();
    assert!(error.code == Code::SnapshotDiffers && error.notes.iter().any(|x| x.contains("sum")));
}

#[test]
fn a_failure_has_its_figures_and_names_no_flag() {
    let (sandbox, workload) = sandbox();
    let simulator = Simulator::new().profile(true);
    let big = workload.clone().set("tiles_per_ipu", 1).param("n", 1 << 20);
    let failure = big.estimate(&simulator).unwrap_err();
    assert!(failure.report().unwrap().page("big").unwrap().contains("out-of-memory"));
    let ran = sandbox.run("estimate g.toml --set tiles_per_ipu=1 --param n=1048576");
    assert!(ran.stderr.contains("`--allow-oom`") && failure.json().contains("`allow_oom`"));

    let three = Array::new(&[3], &[1, 2, 3]).unwrap();
    let model = Workload::open(project("examples/convnet.onnx")).unwrap();
    let cases = [
        (workload.clone(), Code::UninitialisedRead),
        (workload.clone().param("n", "1 +"), Code::Syntax),
        (workload.clone().param("workers", 1), Code::UnknownName),
        (workload.clone().input("z", three.clone()), Code::UnknownName),
        (workload.clone().input("x", three), Code::BadShape),
        (workload.clone().input_file(None, sandbox.path("x.npy")), Code::BadValue),
        (workload.clone().expose("z"), Code::UnknownName),
        (workload.clone().entry_point("z"), Code::UnknownName),
        (workload.clone().test("z"), Code::UnknownName),
        (workload.clone().test("wrong"), Code::ValuesDiffer),
        (workload.onnx(OnnxOptions::new()), Code::BadValue),
        (model.clone().param("batch", "many"), Code::BadValue),
        (model.clone().expose("x"), Code::BadValue),
        (model, Code::UninitialisedRead),
    ];
    for (workload, code) in cases {
        let failure = workload.run(&simulator).unwrap_err();
        assert!(
            failure.diagnostics[0].code == code && !failure.json().contains("`--"),
            "{failure:?}"
        );
    }
}

#[test]
fn a_graph_file_runs_on_an_engine() {
    let workload = sandbox().1.param("n", 3).expose("x[1:]").expose("total").entry_point("clear");
    let workload = workload.input("x", Array::new(&[3], &[1, 2, 3]).unwrap());
    let executable = workload.compile(&Simulator::new()).unwrap();
    let [tail, total] = ["x[1:]", "total"].map(|name| executable.tensor(name).unwrap());
    let mut engine = executable.load().unwrap();
    ["main", "clear", "main"].iter().for_each(|name| engine.run(name).unwrap());
    engine.write(&tail, &Array::new(&[2], &[10f32, 20.0]).unwrap()).unwrap();
    engine.run("main").unwrap();
    assert_eq!(engine.read(&total).unwrap().values().to_f64(), [6.0 + 31.0]);
}

#[test]
fn a_function_is_planned_again_until_it_fits() {
    let build = |kept: u64| {
        move |graph: &mut Graph| {
            let x = graph.tensor("x", DType::F16, &[2, 64, 16, 16])?;
            let w = graph.tensor("w", DType::F16, &[128, 64, 3, 3])?;
            let other = graph.tensor("other", DType::U8, &[8, kept])?;
            graph.map(&other, Map::LINEAR)?;
            graph.init(&other, Init::Iota)?;
            let y = Conv::new([x, w]).padding([1, 1]).add_to(graph)?;
            graph.output("y", &y).and_then(|()| graph.output("other", &other))
        }
    };
    let workload = |kept| {
        Workload::from_fn(build(kept)).set("tiles_per_ipu", 8).set("bytes_per_tile", 262_144)
    };
    let roomy = workload(0).estimate(&Simulator::new()).unwrap();
    let tight = workload(262_144 + 8192 - roomy.memory.max_tile_live_bytes.0);
    let as_asked = Simulator::new().estimate(tight.graph().unwrap()).unwrap_err();
    assert_eq!(as_asked.diagnostics[0].code, Code::OutOfMemory);
    assert!(tight.estimate(&Simulator::new()).unwrap().memory.fits);
}
