import contextlib
import pickle

import numpy as np
import pytest
from conftest import evaluate, small, this_line

import ipusim
from ipusim import ops

CAST = "Cast<f32, i32>"


def foreign():
    return small().tensor("x", "f32", (4, 8))


def enter(block):
    with block:
        pass


# Each is given the graph, `x` of f32 [4, 8], `y` of i32 [4, 8], and a compute set.
MISTAKES = [
    ("bad-value", lambda g, x, y, s: g.tensor("x", "f32", 1)),
    ("bad-value", lambda g, x, y, s: g.tensor("z[0]", "f32", 1)),
    ("bad-value", lambda g, x, y, s: g.tensor("z", "f32", (-1,))),
    ("bad-value", lambda g, x, y, s: g.tensor("z", "f32", (2**70,))),
    ("bad-type", lambda g, x, y, s: g.tensor(3, "f32", 1)),
    ("limit", lambda g, x, y, s: g.tensor("z", "f32", (2**40, 2**40))),
    ("unknown-name", lambda g, x, y, s: g.tensor("z", np.float64, 1)),
    ("unknown-name", lambda g, x, y, s: g.tensor("z", "f32", 1, mapping="linear")),
    ("bad-shape", lambda g, x, y, s: g.tensor("z", "f32", 3, init=np.zeros(4))),
    ("bad-value", lambda g, x, y, s: g.tensor("z", "u8", 1, init=[300])),
    ("bad-type", lambda g, x, y, s: g.tensor("z", "f32", 1, init=np.array([1j]))),
    ("bad-value", lambda g, x, y, s: g.tensor("z", "f32", 2, init=[[1], [2, 3]])),
    ("bad-value", lambda g, x, y, s: g.tensor("z", "f32", (4, 8), map={"like": foreign()})),
    ("bad-value", lambda g, x, y, s: x[4]),
    ("bad-value", lambda g, x, y, s: x[[0, 4]]),
    ("bad-value", lambda g, x, y, s: x[::0]),
    ("bad-shape", lambda g, x, y, s: x[0, 0, 0]),
    ("bad-type", lambda g, x, y, s: x[0.5]),
    ("bad-type", lambda g, x, y, s: x["a":]),
    ("bad-type", lambda g, x, y, s: x[y]),
    ("bad-type", lambda g, x, y, s: np.asarray(x)),
    ("bad-type", lambda g, x, y, s: bool(x)),
    ("bad-shape", lambda g, x, y, s: x.reshape(5, -1)),
    ("bad-type", lambda g, x, y, s: x.reshape(x)),
    ("bad-type", lambda g, x, y, s: ipusim.concat([x, y])),
    ("bad-value", lambda g, x, y, s: ipusim.concat([x, foreign()])),
    ("bad-value", lambda g, x, y, s: g.place(x, 16)),
    ("bad-value", lambda g, x, y, s: g.place(x[0], -1)),
    ("bad-shape", lambda g, x, y, s: g.place(x, [0, 1, 2])),
    ("bad-shape", lambda g, x, y, s: g.place(x[0], [0, 1, 2])),
    ("bad-value", lambda g, x, y, s: g.place(foreign(), 0)),
    ("bad-value", lambda g, x, y, s: g.init(x[0], 0)),
    ("bad-shape", lambda g, x, y, s: g.init(x, np.zeros(3))),
    ("unknown-name", lambda g, x, y, s: ops.reduse),
    ("unknown-name", lambda g, x, y, s: ops.reduce(x, dim=[0])),
    ("bad-value", lambda g, x, y, s: ops.reduce(x)),
    ("bad-value", lambda g, x, y, s: ops.reduce(x, dims=[2], out="z")),
    ("bad-value", lambda g, x, y, s: ops.reduce(x, dims=[0], out="z", name=3)),
    ("bad-type", lambda g, x, y, s: ops.reduce(np.zeros(3), dims=[0])),
    ("bad-type", lambda g, x, y, s: ops.reduce(x, dims=object())),
    ("bad-value", lambda g, x, y, s: ops.reduce(x, [0])),
    ("unsupported", lambda g, x, y, s: 2 * x),
    ("bad-shape", lambda g, x, y, s: ops.matmul(x, x)),
    ("bad-value", lambda g, x, y, s: ops.matmul(x, foreign().T)),
    ("bad-value", lambda g, x, y, s: ops.fill(value=0, shape=[1])),
    ("bad-type", lambda g, x, y, s: g.copy(x, y)),
    ("bad-value", lambda g, x, y, s: g.stream_in(y, "s", init=0.5)),
    ("unknown-name", lambda g, x, y, s: g.call("nothing")),
    ("bad-value", lambda g, x, y, s: g.execute(small().compute_set("work"))),
    ("bad-type", lambda g, x, y, s: g.execute("work")),
    ("bad-value", lambda g, x, y, s: g.compute_set("work")),
    ("bad-value", lambda g, x, y, s: g.repeat(-1)),
    ("bad-shape", lambda g, x, y, s: g.if_(x)),
    ("bad-value", lambda g, x, y, s: g.else_()),
    ("bad-type", lambda g, x, y, s: g.switch(x[0, 0])),
    ("bad-value", lambda g, x, y, s: g.switch(y[0, 0]).case(1)),
    ("bad-value", lambda g, x, y, s: g.output("y", x)),
    ("bad-value", lambda g, x, y, s: g.output("z", foreign())),
    ("unknown-name", lambda g, x, y, s: s.vertex("Cats", 0)),
    ("unknown-name", lambda g, x, y, s: s.vertex(CAST, 0, in_=x[1], output=y[1])),
    ("bad-value", lambda g, x, y, s: s.vertex(CAST, 0, in_=x[1])),
    ("bad-value", lambda g, x, y, s: s.vertex(CAST, 16, in_=x[1], out=y[1])),
    ("bad-type", lambda g, x, y, s: s.vertex(CAST, 0.5, in_=x[1], out=y[1])),
    ("bad-type", lambda g, x, y, s: s.vertex(CAST, 0, in_=y[2], out=y[1])),
    ("bad-shape", lambda g, x, y, s: s.vertex(CAST, 0, in_=x[1, :3], out=y[1])),
    ("bad-value", lambda g, x, y, s: s.vertex(CAST, 0, in_=foreign()[1], out=y[1])),
    ("bad-value", lambda g, x, y, s: s.vertex(CAST, 0, in_=x[1], out=g.view("fixed")[1])),
    ("bad-shape", lambda g, x, y, s: g.run({"x": np.zeros(32)})),
    ("unknown-name", lambda g, x, y, s: g.run({"w": np.zeros(32)})),
    ("bad-type", lambda g, x, y, s: g.run(np.zeros(32))),
    ("unknown-name", lambda g, x, y, s: g.run(sead=1)),
    ("bad-value", lambda g, x, y, s: g.run(seed=-1)),
    ("bad-value", lambda g, x, y, s: g.run(precision="f16")),
    ("bad-value", lambda g, x, y, s: g.run(machine="gc2")),
    ("unknown-name", lambda g, x, y, s: g.run()["z"]),
    ("needs-values", lambda g, x, y, s: g.estimate()["y"]),
    ("unknown-name", lambda g, x, y, s: g.explain("nothing")),
    ("bad-value", lambda g, x, y, s: g.compile(host=[foreign()])),
    ("io", lambda g, x, y, s: g.save("no/folder/graph.json")),
    ("bad-value", lambda g, x, y, s: g.save("graph.yaml")),
    ("unknown-name", lambda *_: ipusim.Graph("gc300")),
    ("unknown-name", lambda *_: ipusim.Graph(set={"tiles": 4})),
    ("bad-value", lambda *_: ipusim.Graph(replicas=2)),
    ("io", lambda *_: ipusim.Graph(codelets=["missing.rs"])),
    ("io", lambda *_: ipusim.load("missing.onnx")),
]


def outcome(mistake):
    g = small()
    x, y = g.tensor("x", "f32", (4, 8), init="iota"), g.tensor("y", "i32", (4, 8), init=0)
    g.tensor("fixed", "i32", (4, 8), init=0, constant=True)
    work = g.compute_set("work")
    work.vertex(CAST, 0, in_=x[0], out=y[0])
    g.execute(work)
    g.output("y", y)
    mistake(g, x, y, work)
    g.stream_in(g.tensor("z", "f32", (2,)), "s", init=1)
    ops.reduce(x, dims=[0])
    g.save("graph.json")
    with open("graph.json") as file:
        return file.read(), g.run().json


@pytest.mark.parametrize(("code", "call"), MISTAKES)
def test_a_mistake_is_raised_at_its_line_and_leaves_nothing_behind(code, call):
    def mistake(*arguments):
        with pytest.raises(ipusim.Error) as caught:
            call(*arguments)
        error, line = caught.value, call.__code__.co_firstlineno
        assert error.code == code, str(error)
        assert (error.diagnostics[0]["file"], error.diagnostics[0]["line"]) == (__file__, line)
        assert f"{__file__}:{line}" in str(error)
        assert "`--" not in str(error)

    assert outcome(mistake) == outcome(lambda *_: None)


def test_a_batched_vertex_is_blamed_later_and_dropped(g):
    x = g.tensor("x", "u8", (3, 4), init=0)
    work = g.compute_set("work")
    for row, value in enumerate([1, 300, 3]):
        line, _ = this_line(), work.vertex("Fill<u8>", row, out=x[row], value=value)
    with pytest.raises(ipusim.Error, match="300") as caught:
        g.execute(work)
    assert [x["line"] for x in caught.value.diagnostics] == [line]
    assert g.estimate().cycles["compute"] == 0
    g.close()
    g.execute(work)
    assert evaluate(x)[:, 0].tolist() == [1, 0, 3]


def test_what_only_the_whole_graph_shows_names_its_line(g):
    line, x = this_line(), g.tensor("x", "f32", (2, 4))
    g.place(x[0], 1)
    with pytest.raises(ipusim.Error, match=r"`x\[1, 0\]` without a tile") as caught:
        g.estimate()
    assert caught.value.diagnostics[0]["line"] == line + 1
    g.place(x[1], 2)

    line, y = this_line(), ops.map(x, expr="-_1")
    g.output("y", y)
    with pytest.raises(ipusim.Error) as caught:
        g.run()
    assert (caught.value.code, caught.value.diagnostics[0]["line"]) == ("uninitialised-read", line)
    assert g.run({"x": np.ones((2, 4))})["y"].sum() == -8


def test_a_block_that_ends_in_an_exception_adds_nothing(g):
    x = g.tensor("x", "i32", (), init=1)
    ops.map(x, expr="_1 + 1", out=x)
    before = g.estimate().json
    for block in (g.repeat(5), g.if_(x), g.program("extra")):
        with pytest.raises(ZeroDivisionError), block:
            ops.map(ops.map(x, expr="_1 * 7"), expr="_1", out=x)
            raise ZeroDivisionError
    assert g.estimate().json == before
    assert evaluate(x) == 2
    enter(g.program("extra"))


def test_blocks_nest_as_deep_as_in_a_file(g):
    x = g.tensor("x", "i32", (), init=1)
    with contextlib.ExitStack() as blocks:
        for _ in range(64):
            blocks.enter_context(g.repeat(1))
        ops.fill(out=x, value=2)
        with pytest.raises(ipusim.Error, match="64 deep"):
            g.repeat(1)
    assert evaluate(x) == 2


def test_a_step_past_the_limit_of_pieces_spoils_nothing():
    g = ipusim.Graph()
    x = g.tensor("x", "f32", (10**5, 10**5 + 3), map="linear")
    with pytest.raises(ipusim.Error) as caught:
        ops.map(x.T.reshape(10**5, -1).T.reshape(10**5, -1), x, expr="_1 + _2")
    assert caught.value.code == "limit"
    assert ops.reduce(g.tensor("y", "f32", (3, 2)), dims=[0]).shape == (2,)


def test_a_graph_that_does_not_fit_still_has_figures(g):
    x = g.tensor("x", "f32", (200_000,), map=0, init=1)
    g.output("y", ops.map(x, expr="-_1"))
    with pytest.raises(ipusim.Error, match="allow_oom") as caught:
        g.estimate()
    assert caught.value.code == "out-of-memory"
    assert not caught.value.report.memory["fits"]
    assert "<html" in caught.value.report.page()
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics == caught.value.diagnostics
    with pytest.warns(ipusim.SimulationWarning, match="out-of-memory"):
        assert g.estimate(allow_oom=True).cycles == caught.value.report.cycles


def test_a_warning_is_pythons_own_at_its_line(g):
    line, x = this_line(), g.tensor("x", "f16", (2,), init=[1e9, 0])
    with pytest.warns(ipusim.SimulationWarning, match="overflow") as caught:
        evaluate(x)
    assert caught[0].filename == __file__
    assert caught[0].lineno == line
    with pytest.raises(ipusim.Error) as error:
        g.run(deny_warnings=True)
    assert error.value.code == "overflow"


def test_a_block_that_fails_can_be_run_again():
    g = small()
    x = g.tensor("x", "f32", 4, init=1)

    def cell(**keys):
        with g.repeat(2):
            step = g.tensor("step", "f32", 4, init=3)
            g.output("y", ops.reduce(ops.map(x, step, expr="_1 + _2", out=x), **keys))

    with pytest.raises(ipusim.Error):
        cell(dim=[0])
    cell(dims=[0])
    assert g.run()["y"] == 28


def test_a_comparison_is_no_condition():
    x = small().tensor("x", "f32", 4)
    for compare in [lambda: x[0] == 0, lambda: x != 0.5, lambda: x > 0]:
        with pytest.raises(ipusim.Error, match="no operators"):
            compare()
    assert x in [None, x] and x in {x}


def test_a_stream_may_be_named_by_its_tensor():
    g = small()
    x = g.tensor("x", "f32", 2)
    g.stream_in(x)
    g.output("y", x)
    engine = g.compile()
    for stream, value in [(x, 1), ("x", 2), (x, 3)]:
        engine.connect_in(stream, lambda value=value: np.full(2, value))
        engine.run()
        assert engine.read("y").tolist() == [value, value]
