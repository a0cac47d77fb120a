import numpy as np
import pytest
from conftest import ROOT, cli, small

import ipusim
from ipusim import ops


def accumulator(g):
    x, total = g.tensor("x", "f32", (4, 8)), g.tensor("total", "f32", (4, 8), init=0)
    ops.scaled_add(total, x, out=total)
    g.output("sum", ops.reduce(total, dims=[0, 1]))
    with g.program("clear"):
        ops.fill(out=total, value=0)
    return x, total


def test_memory_lasts_from_run_to_run(g, rng):
    x, total = accumulator(g)
    engine, other = g.compile(host=[x, total]), g.compile(host=total, inputs={x: np.ones((4, 8))})
    assert engine.programs == ["main", "clear"]
    batches = rng.integers(-9, 9, (3, 4, 8))
    for batch in batches:
        engine.write(x, batch)
        engine.run()
    np.testing.assert_array_equal(engine.read(total), batches.sum(0))
    np.testing.assert_array_equal(engine.read(total[1:, ::-2]), batches.sum(0)[1:, ::-2])
    assert engine.read("sum") == engine.report()["sum"] == batches.sum()
    engine.run("clear")
    engine.write(total[0, 0], 5)
    assert engine.read("total").sum() == 5

    main, clear = (engine.estimate(name).cycles["total"] for name in engine.programs)
    assert main == g.estimate().cycles["total"]
    assert engine.report().cycles["total"] == 3 * main + clear
    other.run()
    assert other.read(total).sum() == 32


def test_mistakes_leave_the_engine_usable(g):
    x, total = accumulator(g)
    engine = g.compile(host=[x])
    for code, call in [
        ("bad-shape", lambda: engine.write(x, np.zeros(3))),
        ("bad-type", lambda: engine.write(x, "text")),
        ("unknown-name", lambda: engine.read(total)),
        ("needs-values", lambda: engine.read("sum")),
        ("bad-value", lambda: engine.read(small().tensor("x", "f32", (4, 8)))),
        ("unknown-name", lambda: engine.run("claer")),
        ("unknown-name", lambda: engine.connect_in("rows", list)),
        ("unknown-name", lambda: engine.connect_out("rows", list)),
    ]:
        with pytest.raises(ipusim.Error) as caught:
            call()
        assert caught.value.code == code
        assert caught.value.diagnostics[0]["line"] == call.__code__.co_firstlineno
    engine.write(x, np.ones((4, 8)))
    engine.run()
    assert engine.read("sum") == 32
    engine.close()
    with pytest.raises(ipusim.Error, match="has ended"):
        engine.run()


def doubler(g):
    x = g.tensor("x", "i32", (2,))
    with g.repeat(3):
        g.stream_in(x, "source")
        g.stream_out(ops.map(x, expr="2 * _1"), "sink")
    return g.compile()


def test_streams_call_back_in_order(g):
    engine, seen = doubler(g), []
    engine.connect_in("source", lambda: [len(seen), 7])
    engine.connect_out("sink", lambda values: seen.append(values.tolist()))
    engine.run()
    engine.feed("source", [[1, 2], [3, 4], [5, 6]])
    engine.run()
    assert seen == [[0, 14], [2, 14], [4, 14], [2, 4], [6, 8], [10, 12]]


def test_callbacks_are_told_the_replica():
    engine, seen = doubler(ipusim.Graph(set={"ipus": 2, "tiles_per_ipu": 2}, replicas=2)), set()
    engine.connect_in("source", lambda replica: [replica, 1])
    engine.connect_out("sink", lambda values, replica: seen.add((replica, *values)))
    engine.run()
    assert seen == {(0, 0, 2), (1, 2, 2)}


def test_a_callback_that_fails_stops_only_the_run(g):
    engine = doubler(g)
    for source, error in [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: [1, 2, 3], ipusim.Error),
        (lambda: [0.5, 1], ipusim.Error),
        (lambda: None, ipusim.Error),
        (lambda: engine.read("x"), ipusim.Error),
    ]:
        engine.connect_in("source", source)
        with pytest.raises(error):
            engine.run()
    engine.connect_in("source", lambda: [1, 2])
    engine.run()
    assert engine.report()["stream_sink"].tolist() == [[2, 4]] * 3


def test_a_graph_file_is_loaded_with_the_commands_flags():
    path = ROOT / "examples/norm_statistics.toml"
    model = ipusim.load(path, machine="gc2", set={"tiles_per_ipu": 256})
    flags = ["--machine=gc2", "--set=tiles_per_ipu=256"]
    assert model.estimate(per_tile=True).json == cli("estimate", path, *flags, "--per-tile")
    assert model.machine["tiles_per_ipu"] == 256


def test_a_loaded_file_has_parameters_and_an_engine(tmp_path):
    (tmp_path / "g.toml").write_text(
        "version = 1\nparams = { n = 2, more = 1 }\n"
        'tensors.x = { type = "i32", shape = ["n"], init = "more" }\n'
        'programs.twice = { op = "map", in = "x", out = "x", expr = "2 * _1" }\n'
    )
    model = ipusim.load("g.toml", params={"n": 3})
    assert model.parameters == ["n", "more"]
    engine = model.compile(host=["x"], params={"more": 5})
    engine.run("twice")
    assert engine.read("x[1:]").tolist() == [10, 10]
    with pytest.raises(ipusim.Error, match="did you mean `more`"):
        ipusim.load("g.toml", params={"mor": 3})


def test_a_model_gives_what_the_command_does(rng):
    path = ROOT / "examples/convnet.onnx"
    model = ipusim.load(path, precision="f16", set={"tiles_per_ipu": 32})
    engine = model.compile()
    shape = engine.host["image"]["shape"]
    for image in rng.normal(size=(2, *shape)):
        np.save("image.npy", image)
        flags = ["--precision=f16", "--set=tiles_per_ipu=32", "--input=image=image.npy"]
        result = cli("run", path, *flags, "--out=out.npz")
        report = model.run({"image": image})
        assert report.json == result == model.run({"image": "image.npy"}).json
        np.testing.assert_array_equal(report["scores"], np.load("out.npz")["scores"], strict=True)
        engine.write("image", image)
        engine.run()
        np.testing.assert_array_equal(engine.read("scores"), report["scores"])
    with pytest.raises(ipusim.Error) as caught:
        model.run({"image": np.zeros(3)})
    assert caught.value.code == "bad-shape"


def test_remote_buffers_are_shared_with_the_host(g, rng):
    table = rng.standard_normal((5, 2, 3)).astype(np.float32)
    with pytest.raises(ipusim.Error, match="shape"):
        g.remote_buffer("table", "f32", (2, 3), rows=4, init=table)
    g.remote_buffer("table", "f32", (2, 3), rows=5, init=table)
    at = g.tensor("at", "i32", (2,), init=[4, 1])
    rows = ops.remote_load(buffer="table", row=at)
    assert ops.remote_store(ops.reduce(rows, dims=[0]), buffer="table", row=0) is None
    g.output("first", ops.remote_load(buffer="table", graph=g))
    g.save("far.json")
    np.testing.assert_array_equal(ipusim.load("far.json").run()["first"], table[4] + table[1])
    np.testing.assert_array_equal(g.run({"table": -table})["first"], -table[4] - table[1])

    engine = g.compile()
    engine.write_remote("table", np.ones((2, 3)), row=4)
    engine.run()
    np.testing.assert_array_equal(engine.read_remote("table"), 1 + table[1])
    np.testing.assert_array_equal(engine.read_remote("table", row=1, rows=3), table[1:4])
    with pytest.raises(ipusim.Error, match="5 rows"):
        engine.read_remote("table", row=5)
