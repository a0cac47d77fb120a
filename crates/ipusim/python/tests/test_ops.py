import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, evaluate, small

import ipusim
from ipusim import _registry, ops


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


CASES = [
    (lambda a, b: ops.reduce(a, dims=[0]), lambda a, b: a.sum(0)),
    (lambda a, b: ops.reduce(a, dims=(0, 1), operation="max"), lambda a, b: a.max()),
    (lambda a, b: ops.reduce(a, dims=1, scale=b[0, 0]), lambda a, b: a.sum(1) * b[0, 0]),
    (lambda a, b: ops.map(a, b[0], expr="relu(_1 + _2)"), lambda a, b: np.maximum(a + b[0], 0)),
    (lambda a, b: ops.map([a, b], expr="_1 * _2"), lambda a, b: a * b),
    (lambda a, b: ops.matmul(a, b.T), lambda a, b: a @ b.T),
    (lambda a, b: ops.softmax(a), lambda a, b: softmax(a)),
    (lambda a, b: ops.arg_max(a, dim=np.int64(0)), lambda a, b: a.argmax(0)),
    (lambda a, b: ops.sort(a, dim=0), lambda a, b: np.sort(a, 0)),
    (lambda a, b: ops.top_k(a, k=3)[1], lambda a, b: np.argsort(-a)[:, :3]),
    (lambda a, b: ops.cumsum(a), lambda a, b: a.cumsum(1)),
    (lambda a, b: ops.cast(a, type=np.float16), lambda a, b: a.astype(np.float16)),
    (lambda a, b: ops.clip(a, min=-np.inf, max=0.5), lambda a, b: a.clip(None, 0.5)),
    (lambda a, b: ops.scaled_add(a, b, scale=np.float32(2), out=a), lambda a, b: a + 2 * b),
    (lambda a, b: ops.copy(a[::-1], out="named"), lambda a, b: a[::-1]),
    (lambda a, b: ops.gather(a, ops.arg_min(b, dim=0)), lambda a, b: a[b.argmin(0)]),
    (lambda a, b: ops.norm_statistics(a)[0], lambda a, b: a.mean(0)),
    (lambda a, b: ops.fill(graph=a.graph, shape=a.shape, value=3), lambda a, b: 0 * a + 3),
    (
        lambda a, b: ops.reduce_many(reductions=[dict(in_=a, dims=[0]), {"in": b, "dims": 1}])[1],
        lambda a, b: b.sum(1),
    ),
]


@pytest.mark.parametrize(("op", "reference"), CASES)
def test_values_are_numpys_and_the_saved_file_agrees(g, rng, op, reference):
    a, b = rng.normal(size=(2, 7, 13)).astype(np.float32)
    result = op(g.tensor("a", "f32", a.shape, init=a), g.tensor("b", "f32", b.shape, init=b))
    wanted = reference(a.astype(float), b.astype(float))
    assert result.shape == np.shape(wanted)
    np.testing.assert_allclose(evaluate(result), wanted, rtol=1e-5, atol=1e-5)
    g.save("graph.json")
    assert cli("run", "graph.json") == g.run().json


def test_a_convolution(g, rng):
    x, w = rng.normal(size=(1, 3, 6, 5)), rng.normal(size=(4, 3, 3, 3))
    y = ops.conv(g.tensor("x", "f32", x.shape, init=x), g.tensor("w", "f32", w.shape, init=w))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    np.testing.assert_allclose(evaluate(y), np.einsum("nchwij,ocij->nohw", windows, w), atol=1e-4)


def test_replicas_have_values_of_their_own():
    g = ipusim.Graph(set={"ipus": 2, "tiles_per_ipu": 4}, replicas=2)
    x = g.tensor("x", "f32", (3,), init=[[1, 2, 3], [10, 20, 30]])
    for op in (ops.all_reduce, ops.reduce_scatter, ops.all_gather):
        g.output(op.__name__, op(x))
    report = g.run()
    assert report["all_reduce"].tolist() == [[11, 22, 33]] * 2
    assert report["reduce_scatter"].tolist() == [[11, 22], [33, 0]]
    assert report["all_gather"].tolist() == [[[1, 2, 3], [10, 20, 30]]] * 2


def test_a_scope_moves_an_op_to_another_chip():
    g = ipusim.Graph(set={"ipus": 2, "tiles_per_ipu": 4})
    x = g.tensor("x", "f32", (3,), init=[1, 2, 3], map={"tile": 0})
    g.output("y", ops.map(x, expr="_1 * 2", scope={"ipu": 1}))
    report = g.run()
    assert report["y"].tolist() == [2, 4, 6]
    assert report.json["ipus"][1]["link_bytes_received"] == 12


def test_a_name_labels_the_step(g):
    x = g.tensor("x", "f32", (64,), init=1)
    first, second = (ops.cast(x, type="f16", name="narrow") for _ in range(2))
    assert first.name != second.name
    names = {step["name"] for step in g.estimate().steps if step["kind"] == "compute"}
    assert {name.split("/")[0] for name in names} == {"narrow"}


def test_every_step_of_the_command_is_a_function_or_a_method():
    methods = {"while": "repeat_while", "if": "if_"}
    for op in cli("ops")["ops"]:
        if op["name"] not in dir(ops):
            assert hasattr(ipusim.Graph, methods.get(op["name"], op["name"]))
            continue
        function = getattr(ops, op["name"])
        assert " ".join(function.__doc__.split()).startswith(op["doc"].split()[0])
        keys = {name.rstrip("_") for name in inspect.signature(function).parameters}
        assert {key["name"] for key in op["keys"]} - {"in"} <= keys
    assert str(inspect.signature(ops.matmul)).startswith("(in1: 'Tensor', in2: 'Tensor', /, *")


def test_the_stubs_are_fresh():
    stubs = Path(ipusim.__file__).with_name("ops.pyi").read_text()
    assert stubs == _registry.stubs(), "run `cargo xtask stubs`"


def test_the_stubs_catch_mistakes():
    Path("user.py").write_text(
        "import ipusim\n"
        "from ipusim import ops\n"
        "x = ipusim.Graph().tensor('x', 'f32', (4, 4), map='linear')\n"
        "mean, _ = ops.norm_statistics(ops.reduce(x[0], dims=[0], operation='max').T)\n"
        "ops.reduce(x, dims=[0], operation='sum')\n"
        "ops.matmul(x)\n"
    )
    done = subprocess.run([sys.executable, "-m", "mypy", "user.py"], capture_output=True, text=True)
    lines = [line.split(":")[1] for line in done.stdout.splitlines() if ": error:" in line]
    assert lines == ["5", "6"], done.stdout


def test_the_seed_decides_random_values():
    g = small(seed=3)
    g.output("x", g.tensor("x", "f32", (100,), init={"uniform": [2, 3]}))
    first = g.run()["x"]
    assert 2 <= first.min() < first.max() < 3
    assert np.array_equal(first, g.run(seed=3)["x"])
    assert not np.array_equal(first, g.run(seed=4)["x"])
