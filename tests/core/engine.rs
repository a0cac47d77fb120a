//! Compiling once, and running many times.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use ipusim::DType::{F32, I32};
use ipusim::ops::{Fill, Map as Each, Matmul, Op, Reduce};
use ipusim::{
    Array, Bytes, Code, Diagnostic, Engine, Executable, Failure, Graph, Init, Map, Report,
    Simulator, Tensor, Workload,
};

use crate::support::{array, iota, small_machine};

fn engine(graph: Graph) -> Engine {
    Simulator::new().profile(true).compile(graph).unwrap().load().unwrap()
}

fn values(array: &Array) -> Vec<f64> {
    array.values().to_f64()
}

/// `main` adds 1 to the exposed `x`, which starts as 0, 1, 2, 3.
fn counter() -> (Graph, Tensor) {
    let mut graph = Graph::new(small_machine(4));
    let x = iota(&mut graph, "x", I32, &[4], Map::LINEAR);
    graph.expose("x", &x).unwrap();
    Each::new([x.clone()], "_1 + 1").out(&x).add_to(&mut graph).unwrap();
    (graph, x)
}

/// `main` doubles an entry of the stream `in`, and sends it to `out`.
fn doubler(mut graph: Graph) -> Graph {
    let x = graph.tensor("x", I32, &[2]).unwrap();
    graph.stream_in("in", &x).unwrap();
    let y = Each::new([x.clone()], "2 * _1").add_to(&mut graph).unwrap();
    graph.stream_out(&y, "out").unwrap();
    graph
}

#[test]
fn programs_share_what_lasts_and_engines_share_nothing() {
    let (mut graph, x) = counter();
    let clear = graph.block(|graph| Fill::new(0.0).out(&x).add_to(graph).map(drop)).unwrap();
    graph.entry_point("clear", clear.clone()).unwrap();
    assert_eq!(graph.entry_point("main", clear).unwrap_err().code, Code::BadValue);
    let executable = Simulator::new().compile(graph).unwrap();
    assert_eq!(Vec::from_iter(executable.programs()), ["main", "clear"]);
    assert_eq!(executable.tensor("x").unwrap(), x);

    let [mut one, mut other] = [0; 2].map(|_| executable.load().unwrap());
    ["main", "main", "clear", "main"].iter().for_each(|name| one.run(name).unwrap());
    other.run("main").unwrap();
    assert_eq!(values(&one.read(&x).unwrap()), [1.0; 4]);
    assert_eq!(values(&other.read(&x).unwrap()), [1.0, 2.0, 3.0, 4.0]);
    let error = one.run("clean").unwrap_err();
    assert!(error.code == Code::UnknownName && format!("{error:?}").contains("`clear`"));
}

#[test]
fn a_report_adds_up_every_run() {
    let once = Simulator::new().run(counter().0).unwrap().timing;
    let mut engine = engine(counter().0);
    let idle = engine.report().unwrap();
    assert_eq!((idle.timing.total.0, idle.page("").unwrap_err().code), (0, Code::BadValue));
    assert!(!idle.summary("idle").to_string().contains("NaN") && !idle.json().contains("null"));
    for runs in [1, 2, 3, 1000] {
        let done = engine.report().unwrap().timing.steps[0].runs;
        (done..runs).for_each(|_| engine.run("main").unwrap());
        let report = engine.report().unwrap();
        assert_eq!(report.timing.total, once.total * runs);
        assert!(report.timing.steps.iter().all(|step| step.runs == runs));

        let (folder, page) = (tempfile::tempdir().unwrap(), report.page("counter").unwrap());
        assert!(
            page.contains("counter") && report.summary("a title").to_string().contains("a title")
        );
        let path = folder.path().join("trace.json");
        report.save_trace(&path, None).unwrap();
        let trace: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let ends = trace["traceEvents"].as_array().unwrap().iter();
        let ends = ends.filter_map(|event| Some(event["ts"].as_f64()? + event["dur"].as_f64()?));
        let seconds = report.machine.seconds(report.timing.total);
        assert!((ends.fold(0.0, f64::max) * 1e-6 - seconds).abs() <= 1e-3 * seconds, "{runs}");
    }
}

#[test]
fn each_run_lasts_as_long_as_its_own_slowest_replica() {
    let mut graph = Graph::replicated(small_machine(4).with("ipus", 2).unwrap(), 2).unwrap();
    let left = graph.tensor("left", I32, &[]).unwrap();
    graph.expose("left", &left).unwrap();
    let body =
        graph.block(|graph| Each::new([left.clone()], "_1 - 1").out(&left).add_to(graph).map(drop));
    graph.repeat_while(&left, body.unwrap(), 100, None).unwrap();
    let mut engine = engine(graph);
    for rounds in [[7, 2], [1, 5]] {
        engine.write(&left, &Array::new(&[2], &rounds).unwrap()).unwrap();
        engine.run("main").unwrap();
    }
    let report = engine.report().unwrap();
    assert_eq!(report.timing.steps.iter().find(|step| step.name == "map").unwrap().runs, 7 + 5);
    assert_eq!(engine.read(&left).unwrap(), Array::new(&[2], &[0, 0]).unwrap());
}

#[test]
fn only_what_a_later_run_reads_keeps_its_memory() {
    let chain = || {
        let mut graph = Graph::new(small_machine(1));
        let mut x = iota(&mut graph, "x", F32, &[4096], Map::LINEAR);
        for _ in 0..8 {
            // Written in halves, so that no step shows the earlier values to be dead.
            let y = graph.tensor("y", F32, &[4096]).unwrap();
            for half in [0..2048, 2048..4096] {
                graph.copy(&x.slice(0, half.clone()).unwrap(), &y.slice(0, half).unwrap()).unwrap();
            }
            x = y;
        }
        graph.output("y", &x).unwrap();
        graph
    };
    let once = Simulator::new().run(chain()).unwrap();
    let mut engine = engine(chain());
    let more = engine.executable().memory().total_bytes - once.memory.total_bytes;
    assert_eq!(more, Bytes(4096 * 4));
    (0..2).for_each(|_| engine.run("main").unwrap());
    assert_eq!(engine.output("y"), once.values("y"));
}

#[test]
fn ops_give_the_right_values_on_every_run() {
    let mut graph = Graph::new(small_machine(16));
    let [a, b] = [[9, 33], [33, 5]].map(|shape| graph.tensor("t", F32, &shape).unwrap());
    graph.expose("a", &a).unwrap();
    graph.init(&b, Init::Iota).unwrap();
    let product = Matmul::new([a.clone(), b]).add_to(&mut graph).unwrap();
    let sums = Reduce::new(product, [1]).add_to(&mut graph).unwrap();
    graph.output("sums", &sums).unwrap();
    let mut engine = engine(graph);
    for run in 0..3 {
        let given = Vec::from_iter((0..9 * 33).map(|i| f64::from((i * 7 + run) % 5)));
        engine.write(&a, &array(F32, &[9, 33], &given)).unwrap();
        engine.run("main").unwrap();
        let row_of_b = |k: usize| (5 * k..5 * k + 5).sum::<usize>() as f64;
        let sum = |row: &[f64]| (0..33).map(|k| row[k] * row_of_b(k)).sum::<f64>();
        assert_eq!(
            values(engine.output("sums").unwrap()),
            Vec::from_iter(given.chunks(33).map(sum))
        );
    }
}

#[test]
fn the_host_is_refused_what_it_cannot_have() {
    let (mut graph, x) = counter();
    let [hidden, blank, fixed] =
        ["hidden", "blank", "fixed"].map(|x| graph.tensor(x, I32, &[4]).unwrap());
    graph.init(&fixed, Init::Iota).unwrap();
    graph.make_constant(&fixed).unwrap();
    graph.expose("blank", &blank).unwrap();
    graph.expose("fixed", &fixed).unwrap();
    assert_eq!(graph.expose("x", &blank).unwrap_err().code, Code::BadValue);
    let mut engine = engine(graph);

    let four = Array::new(&[4], &[9; 4]).unwrap();
    let repeated = x.slice(0, ..1).unwrap().broadcast_to(&[4]).unwrap();
    let cases = [
        (&hidden, four.clone(), Code::BadValue, "not exposed"),
        (&counter().1, four.clone(), Code::BadValue, "another graph"),
        (&fixed, four.clone(), Code::BadValue, "a constant"),
        (&repeated, four.clone(), Code::WriteConflict, "`x[0]` more than once"),
        (&x, Array::new(&[3], &[9; 3]).unwrap(), Code::BadShape, "[3]"),
        (&x, Array::new(&[4], &[9f32; 4]).unwrap(), Code::BadType, "f32"),
    ];
    for (tensor, array, code, words) in cases {
        let error = engine.write(tensor, &array).unwrap_err();
        assert!(error.code == code && error.message.contains(words), "{error}");
    }
    assert_eq!(values(&engine.read(&x).unwrap()), [0.0, 1.0, 2.0, 3.0]);
    assert_eq!(engine.read(&hidden).unwrap_err().code, Code::BadValue);
    engine.write(&blank.slice(0, ..3).unwrap(), &Array::new(&[3], &[9; 3]).unwrap()).unwrap();
    assert!(engine.read(&blank).unwrap_err().message.contains("the host reads `blank[3]`"));
    assert_eq!(engine.executable().tensor("hidden").unwrap_err().code, Code::UnknownName);
}

#[test]
fn streams_go_on_from_run_to_run() {
    let mut engine = engine(doubler(Graph::new(small_machine(2))));
    let error = engine.run("main").unwrap_err();
    assert_eq!(
        error.help.as_deref(),
        Some("pass an input called `in`, or give the step an `init`")
    );
    engine.feed("in", Array::new(&[2, 2], &[1, 2, 3, 4]).unwrap()).unwrap();
    (0..2).for_each(|_| engine.run("main").unwrap());
    assert!(engine.run("main").unwrap_err().message.contains("has run out"));
    engine.feed("in", Array::new(&[1, 2], &[5, 6]).unwrap()).unwrap();
    engine.run("main").unwrap();
    let kept = Array::new(&[3, 2], &[2, 4, 6, 8, 10, 12]).unwrap();
    assert_eq!(engine.report().unwrap().values("stream_out"), Some(&kept));
    assert_eq!(engine.feed("out", kept).unwrap_err().code, Code::UnknownName);
}

#[test]
fn callbacks_feed_and_drain_each_replica() {
    let machine = small_machine(2).with("ipus", 2).unwrap();
    let mut engine = engine(doubler(Graph::replicated(machine, 2).unwrap()));
    let (mut calls, (sender, received)) = (0, mpsc::channel());
    let source = move |replica: u32| {
        calls += 1;
        Ok(Array::new(&[2], &[replica as i32, calls])?)
    };
    engine.connect_in("in", source).unwrap();
    engine.connect_out("out", move |replica, x| Ok(sender.send((replica, values(&x)))?)).unwrap();
    (0..2).for_each(|_| engine.run("main").unwrap());
    let expected = [(0, [0.0, 2.0]), (1, [2.0, 4.0]), (0, [0.0, 6.0]), (1, [2.0, 8.0])];
    assert_eq!(Vec::from_iter(received.try_iter()), expected.map(|(r, x)| (r, x.to_vec())));

    drop(received);
    let error = engine.run("main").unwrap_err();
    assert!(error.code == Code::Io && error.message.contains("the stream `out`"), "{error}");
    engine.connect_in("in", |_| Ok(Array::new(&[3], &[0; 3])?)).unwrap();
    assert_eq!(engine.run("main").unwrap_err().code, Code::BadShape);
    engine.connect_in("in", |_| Err(Diagnostic::new(Code::Cancelled, "enough").into())).unwrap();
    assert_eq!(engine.run("main").unwrap_err().message, "enough");
    assert_eq!(engine.report().unwrap().timing.steps[0].runs, 2);
}

#[test]
fn a_cancelled_run_leaves_the_engine_fit_for_more() {
    let (mut graph, x) = counter();
    graph.stream_out(&x, "seen").unwrap();
    let round = graph.block(|graph| {
        Each::new([x.clone()], "_1 + 1").out(&x).add_to(graph)?;
        graph.stream_out(&x, "seen")
    });
    let endless = graph.block(|graph| graph.repeat(1 << 40, round?)).unwrap();
    graph.entry_point("endless", endless).unwrap();
    let patience = Arc::new(AtomicU64::new(u64::MAX));
    let left = patience.clone();
    let simulator = Simulator::new().cancel_when(move || left.fetch_sub(1, Ordering::Relaxed) == 0);
    let mut engine = simulator.compile(graph).unwrap().load().unwrap();

    patience.store(20, Ordering::Relaxed);
    assert_eq!(engine.run("endless").unwrap_err().code, Code::Cancelled);
    engine.run("main").unwrap();
    let report = engine.report().unwrap();
    assert_eq!(
        report.values("stream_seen"),
        Some(&Array::new(&[1, 4], &[11, 12, 13, 14]).unwrap())
    );
    assert_eq!(report.timing, engine.executable().estimate("main").unwrap().timing);

    patience.store(0, Ordering::Relaxed);
    assert_eq!(simulator.compile(counter().0).unwrap_err().diagnostics[0].code, Code::Cancelled);
}

#[test]
fn many_runs_do_not_use_up_the_host_memory() {
    let (mut graph, x) = counter();
    graph.output("x", &x.broadcast_to(&[1000, 4]).unwrap()).unwrap();
    let simulator = Simulator::new().host_memory(Bytes(100_000));
    let mut engine = simulator.compile(graph).unwrap().load().unwrap();
    (0..100).for_each(|_| engine.run("main").unwrap());
    assert_eq!(values(engine.output("x").unwrap())[0], 100.0);
}

#[test]
fn results_and_engines_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    fn unwinds<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    shared::<(Executable, Workload, Report, Failure)>();
    sent::<Engine>();
    unwinds::<(Report, Failure)>();
    let (graph, x) = counter();
    let mut engine = engine(graph);
    let ran = std::thread::spawn(move || engine.run("main").and_then(|()| engine.read(&x)));
    assert_eq!(values(&ran.join().unwrap().unwrap()), [1.0, 2.0, 3.0, 4.0]);
}
