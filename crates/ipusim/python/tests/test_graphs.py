"""Control, vertices, mappings and saving."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import KERNELS, cli, evaluate, small

import ipusim
from ipusim import ops


def add(x, amount):
    ops.map(x, expr=f"_1 + {amount}", out=x)


def test_loops_branches_and_calls_do_what_pythons_do(g):
    n, steps = g.tensor("n", "i32", ()), g.tensor("steps", "i32", (), init=0)
    with g.program("count"):
        add(steps, 1)
    going = ops.map(n, expr="_1 != 1")
    with g.repeat_while(going):
        with g.if_(ops.map(n, expr="_1 % 2")):
            ops.map(n, expr="3 * _1 + 1", out=n)
        with g.else_():
            ops.map(n, expr="_1 / 2", out=n)
        with g.repeat(2):
            g.call("count")
        ops.map(n, expr="_1 != 1", out=going)
    g.output("steps", steps)
    for start in (1, 6, 27):
        value, count = start, 0
        while value != 1:
            value, count = 3 * value + 1 if value % 2 else value // 2, count + 2
        assert g.run({n: start})["steps"] == count


def test_a_switch(g):
    on, x = g.tensor("on", "i32", ()), g.tensor("x", "i32", (), init=0)
    with g.switch(on, expect=2) as switch:
        for value in (1, 2):
            with switch.case(value):
                add(x, 10 * value)
        with switch.default():
            add(x, -1)
    g.output("x", x)
    assert [g.run({"on": on})["x"] for on in range(4)] == [-1, 10, 20, -1]
    assert g.estimate().cycles == g.run({"on": 2}).cycles


def test_streams_and_prints(g, capsys):
    x = g.tensor("x", "f32", (2,))
    with g.repeat(3):
        g.stream_in(x, "rows")
        add(x, 1)
        g.stream_out(x)
    g.print(x, name="last")
    g.write_undef(x)
    rows = np.arange(6).reshape(3, 2)
    np.testing.assert_array_equal(g.run({"rows": rows})["stream_x"], rows + 1)
    assert capsys.readouterr().err == "last: f32 [2] = [5.0, 6.0]\n"


def test_a_result_can_be_used_before_the_file_would_create_it(g):
    x, y = g.tensor("x", "f32", (4,), init="iota"), g.tensor("y", "i32", (4,))
    with g.program("square"):
        squares = ops.map(x, expr="_1 * _1")
    work = g.compute_set("work")
    with g.repeat(0):
        g.execute(work)
    g.call("square")
    work.vertex("Cast<f32, i32>", 0, in_=squares, out=y)
    g.execute(work)
    like = g.tensor("like", "f32", (4,), map={"like": squares})
    g.copy(squares, like)
    assert evaluate(y).tolist() == [0, 1, 4, 9]


def test_many_vertices_of_several_forms(rng):
    g = small(codelets=KERNELS)
    cuts = np.cumsum([0, *rng.integers(1, 6, 1000)])
    a, b, scales = *rng.normal(size=(2, cuts[-1])), rng.normal(size=1000)
    x, y = g.tensor("x", "f32", a.shape, init=a), g.tensor("y", "f32", b.shape, init=b)
    work = g.compute_set("100% work")
    g.execute(work)
    for v, scale in enumerate(scales):
        part = slice(cuts[v], cuts[v + 1])
        work.vertex("Axpy<f32>", tile=v % 16, x=x[part], y=y[part], scale=scale)
    np.testing.assert_allclose(evaluate(y), np.repeat(scales, np.diff(cuts)) * a + b, atol=1e-5)


def test_fields_take_lists_and_constants(g):
    x, y = g.tensor("x", "f32", (2, 2), init="iota"), g.tensor("y", "i32", (3, 2))
    work = g.compute_set("work")
    work.vertex("Cast2D<f32, i32>", 1, fields={"in": list(x)}, out=[y[1], y[0]], cycles=1000)
    work.vertex("Cast<f32, i32>", 2, in_=np.array([7.5, -8]), out=y[2])
    g.execute(work)
    assert evaluate(y).tolist() == [[2, 3], [0, 1], [7, -8]]
    assert g.estimate().cycles["compute"] >= 6000


def tiles_that_work(g):
    (step,) = [step for step in g.estimate(per_tile=True).steps if step["kind"] == "compute"]
    return set(np.flatnonzero(step["cycles_by_tile"]))


@pytest.mark.parametrize(
    ("place", "tiles"),
    [
        (lambda g, x: g.place(x, 5), {5}),
        (lambda g, x: g.place(x, np.array([3, 3, 9, 1])), {1, 3, 9}),
        (lambda g, x: g.place(x, np.arange(128).reshape(4, 32) // 64 + 6), {6, 7}),
        (lambda g, x: g.place(x[1], 9), {0, 2, 3, 9}),
        (lambda g, x: g.place(x[::2], [8, 9]), {1, 3, 8, 9}),
        (lambda g, x: [g.place(x[row], row + 10) for row in range(4)], {10, 11, 12, 13}),
        (lambda g, x: [g.place(x, [4, 5, 6, 7]), g.place(x[1:3], 0)], {0, 4, 7}),
        (lambda g, x: [g.place(x[0], 9), g.place(x, 2)], {2}),
    ],
)
def test_work_runs_where_a_tensor_is_placed(g, place, tiles):
    x = g.tensor("x", "f32", (4, 32), map="linear", init="iota")
    add(x, 1)
    place(g, x)
    assert tiles_that_work(g) == tiles
    np.testing.assert_array_equal(evaluate(x).ravel(), np.arange(128) + 1)
    g.save("graph.json")
    assert cli("run", "graph.json") == g.run().json


def test_a_result_can_be_placed(g):
    x = g.tensor("x", "f32", (128,), map=3)
    g.place(ops.map(x, expr="2 * _1"), 7)
    g.init(x, 1)
    assert tiles_that_work(g) == {7}


@pytest.mark.parametrize("name", ["graph.json", "my graph.TOML"])
def test_a_saved_graph_stands_alone(rng, name):
    Path("mine.toml").write_text('base = "gc2"\ntiles_per_ipu = 8\nipus = 2\n')
    g = ipusim.Graph("mine.toml", set={"exchange_bytes_per_cycle": 8}, replicas=2)
    values = rng.normal(size=(8, 50))
    x = g.tensor('a "b"/\\c\x7f', "f16", (8, 50), init=values, map=rng.integers(0, 8, 8))
    with g.program("more"), g.repeat(3):
        ops.clip(x, min=-np.inf, max=1e-7, out=x)
    g.call("more")
    g.output("sums", ops.reduce(x, dims=[1], type="f32"))
    report = g.run()
    Path("first").mkdir()
    g.save(Path("first", name))
    shutil.move("first", "second")
    Path("mine.toml").unlink()

    assert cli("run", Path("second", name), "--out", "out.npz") == report.json
    assert report.json["machine"]["name"] == "mine"
    np.testing.assert_array_equal(np.load("out.npz")["sums"], report["sums"])
    cli("test", "second", "--update")
    assert Path("second", name + ".snap").read_text() == report.snapshot()
